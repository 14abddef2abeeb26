"""The log of the converter's decisions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray
from ordmark.tools.daily_grades.tables import CdiscTable


class LogEntry(NamedTuple):
    """One row of the log. An entry about an entire table has no subject and no row."""

    subject: str
    table: str  # "ADSL" or "ADAE"
    row: int | None  # the line in the file, or the position in the data frame
    decision: str
    detail: str


@dataclass
class DecisionLog:
    """The entries so far, in the order in which they were added."""

    entries: list[LogEntry] = field(default_factory=list)

    def add_table_entry(self, table: CdiscTable, decision: str, detail: str) -> None:
        """Record a ``decision`` about all of ``table``, with its ``detail``."""
        self.entries.append(LogEntry(subject="", table=table.name, row=None, decision=decision, detail=detail))

    def add_row_entry(self, table: CdiscTable, row: int, decision: str, detail: str) -> None:
        """Record a ``decision`` about the row of ``table`` at index ``row``, with its ``detail``."""
        line_number = table.rows.frame.index[row]
        self.entries.append(LogEntry(table.subject_ids[row], table.name, line_number, decision, detail))

    def add_row_entries(
        self, table: CdiscTable, mask: BoolArray, decision: str, detail: str | Callable[[int], str]
    ) -> None:
        """Record a ``decision`` about each row of ``table`` in ``mask``. ``detail`` may be a function of its index."""
        for row in np.flatnonzero(mask).tolist():
            self.add_row_entry(table, row, decision, detail if isinstance(detail, str) else detail(row))

    def to_frame(self) -> pd.DataFrame:
        """Return the entries as rows, with those about entire tables first."""
        entries = sorted(self.entries, key=lambda entry: entry.row is not None)
        return pd.DataFrame(entries, columns=list(LogEntry._fields)).astype({"row": "Int64"})
