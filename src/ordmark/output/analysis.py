"""The base class of the results of many fits, such as a bootstrap: tidy tables and notes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from ordmark.output.display import ExportableResult
from ordmark.output.serialization import to_json_values
from ordmark.output.text import format_bullet_list, format_number, format_table


class TextTable(NamedTuple):
    """A table of formatted cells, whose first ``left_column_count`` columns are aligned left."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_column_count: int = 1


@dataclass(frozen=True, repr=False)
class Analysis(ExportableResult, ABC):
    """The result of many fits.

    Attributes:
        kind: The name of the command, which is also the default subdirectory in a saved fit.
        title: The heading of the analysis in a report.
        about: A description of what was run.
        data_frames: The tables, by name.
        notes: Cautions about the result.
        source_fit_digest: The digest of the fit that the analysis started from, or "" if there was none.
    """

    kind: ClassVar[str]
    title: ClassVar[str]

    about: str
    data_frames: Mapping[str, pd.DataFrame]
    notes: tuple[str, ...]
    source_fit_digest: str = ""

    @abstractmethod
    def format_tables(self) -> list[TextTable]:
        """Return the tables that the text summary and the report show."""

    def _get_table(self, name: str) -> pd.DataFrame:
        """Return a copy of the table ``name``."""
        return self.data_frames[name].copy()

    def _get_tables(self) -> Mapping[str, pd.DataFrame]:
        return self.data_frames

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that ``--json`` prints, in which each table is a list of rows."""
        tables = {name: to_json_values(frame).to_dict("records") for name, frame in self.data_frames.items()}
        return {"about": self.about, **tables, "notes": list(self.notes)}

    def __repr__(self) -> str:
        tables = [
            format_table(table.header, table.rows, left_aligned_columns=range(table.left_column_count))
            for table in self.format_tables()
            if table.rows
        ]
        blocks = [self.about, *tables, format_bullet_list("Notes", self.notes)]
        return "\n\n".join(block for block in blocks if block)


def format_interval(lower: float, upper: float, significant_digits: int = 4) -> str:
    """Return "``lower`` to ``upper``" with ``significant_digits``, or a dash if both are NaN."""
    if np.isnan(lower) and np.isnan(upper):
        return "-"
    return f"{format_number(lower, significant_digits)} to {format_number(upper, significant_digits)}"
