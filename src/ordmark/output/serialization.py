"""Conversion of tables to JSON types."""

import math
from typing import Any

import pandas as pd


def to_json_values(table: pd.DataFrame) -> pd.DataFrame:
    """Return ``table`` with Python objects as its cells, and None for each that is missing or infinite."""
    objects = table.astype(object)
    is_representable = table.notna() & ~objects.isin([math.inf, -math.inf])
    return objects.where(is_representable, None)


def to_json_records(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return the rows of ``table`` by index label, each a dictionary of JSON values by column."""
    return {str(name): row for name, row in to_json_values(table).to_dict("index").items()}  # type: ignore[misc]
