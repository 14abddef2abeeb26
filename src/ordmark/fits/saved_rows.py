"""The column types of a saved fit's data.csv, which fit.json lists so that loading restores them."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ordmark.data import Table, build_cell_rules, mask_missing
from ordmark.errors import InputError
from ordmark.fits.results import FitResults


def describe_columns(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the ``name`` and ``type`` of each column of ``rows``, and the ``categories`` of an ordered one."""
    columns = []
    for name, dtype in rows.dtypes.items():
        column: dict[str, Any] = {"name": name, "type": _get_type_name(dtype)}
        if isinstance(dtype, pd.CategoricalDtype):
            column["type"] = _get_type_name(dtype.categories.dtype)
            if dtype.ordered:
                is_number = column["type"] == "number"
                column["categories"] = (dtype.categories if is_number else dtype.categories.astype(str)).tolist()
        columns.append(column)
    return columns


def parse_saved_rows(text: str, columns: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return the rows in the CSV ``text``, typed as ``columns`` describes them."""
    text_indices = [index for index, column in enumerate(columns) if column["type"] != "number"]
    rows = pd.read_csv(
        io.StringIO(text),
        header=0,
        names=range(len(columns)),
        dtype=dict.fromkeys(text_indices, str),
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
    for index in text_indices:
        rows[index] = rows[index].str.removeprefix("'")  # the escape that `format_csv` adds to formulas
    for index, column in enumerate(columns):
        if "categories" in column:
            rows[index] = pd.Categorical(rows[index], column["categories"], ordered=True)
        elif column["type"] == "duration":
            rows[index] = pd.to_timedelta(rows[index])
    return rows.set_axis([column["name"] for column in columns], axis=1)


def restore_table(fit: FitResults) -> Table:
    """Return the rows of ``fit``, which are never filtered or stripped of comments a second time."""
    if fit.study_summary:
        raise InputError(
            "This is a shareable fit, which has no patient rows. To predict or simulate, give it a design or a data "
            "file. Other commands need the original fit."
        )
    # Masking is idempotent, and the rows of a format 1 fit can still hold texts that mean missing.
    table = mask_missing(Table.from_frame(fit.rows), build_cell_rules(fit.model))
    return replace(table, source=fit.account.source, excluded_counts=fit.account.excluded, is_selected=True)


def _get_type_name(dtype: Any) -> str:
    """Return the name of ``dtype`` in fit.json: "duration", "number" or "text"."""
    if pd.api.types.is_timedelta64_dtype(dtype):
        return "duration"
    return "number" if pd.api.types.is_numeric_dtype(dtype) else "text"
