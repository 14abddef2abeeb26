"""ADSL and ADAE, with their columns resolved by role."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray
from ordmark.data import Table
from ordmark.errors import InputError, format_list

SUBJECT_COLUMN = "USUBJID"
# The columns that may fill each role, in order of preference.
DEFAULT_COLUMNS = {
    "start": ("TRTSDT", "TRTSDTM", "RFXSTDTC", "RFSTDTC"),
    "reference_start": ("RFSTDTC", "RFSTDT"),
    "end": ("EOSDT", "EOSDY", "RFENDT", "RFENDTC", "LSTALVDT", "TRTEDT"),
    "treatment_end": ("TRTEDT", "TRTEDTM", "RFXENDTC"),
    "death": ("DTHDT", "DTHDTC", "DTHDY"),
    "term": ("AEDECOD", "AETERM"),
    "grade": ("ATOXGRN", "ATOXGR", "AETOXGRN", "AETOXGR", "ASEVN", "ASEV", "AESEV"),
    "onset": ("ASTDT", "ASTDY", "AESTDTC", "AESTDY"),
    "resolution": ("AENDT", "AENDY", "AEENDTC", "AEENDY"),
}


@dataclass(frozen=True)
class CdiscTable:
    """One of the two input tables."""

    name: str  # "ADSL" or "ADAE"
    rows: Table
    specified_columns: Mapping[str, str]  # the user's column for a role, which overrides `DEFAULT_COLUMNS`
    used_columns: dict[str, str] = field(default_factory=dict)  # by role, as they are resolved

    @property
    def subject_column(self) -> str:
        """The table's spelling of `SUBJECT_COLUMN`."""
        return self.rows.require_column(SUBJECT_COLUMN, "It links ADSL and ADAE.")

    @cached_property
    def subject_ids(self) -> list[str]:
        """Each row's subject ID."""
        return self.rows.get_texts(self.subject_column).tolist()

    def find_default_column(self, role: str) -> str | None:
        """Return the first default column of ``role`` that has a value, or else the first that exists."""
        existing = list(filter(None, map(self.rows.find_column, DEFAULT_COLUMNS[role])))
        populated = [column for column in existing if not self.rows.is_missing(column).all()]
        return next(iter(populated or existing), None)

    def find_column(self, role: str) -> str | None:
        """Return the column that fills ``role``, if there is one, and record it in `used_columns`."""
        column: str | None
        if role in self.specified_columns:
            column = self.rows.require_column(self.specified_columns[role], f"It is named as the {role}.")
        else:
            column = self.find_default_column(role)
        if column is not None:
            self.used_columns[role] = column
        return column

    def require_column(self, role: str) -> str:
        """Return the column that fills ``role``, or raise `InputError`."""
        column = self.find_column(role)
        if column is None:
            default_columns = format_list(DEFAULT_COLUMNS[role])
            raise InputError(
                f"{self.rows.source} has none of the usual columns for the {role} ({default_columns}). "
                f"Name one, as in --column {role}=NAME."
            )
        return column

    def read_codes(self, name: str) -> "pd.Series[str]":
        """Return the cells of the column ``name`` in upper case, or empty strings if there is no such column."""
        column = self.rows.find_column(name)
        if column is None:
            return pd.Series([""] * len(self.rows), dtype=object)
        return self.rows.get_texts(column).str.upper()

    def match_codes(self, name: str, *codes: str) -> BoolArray:
        """Return whether each cell of the column ``name`` is one of the upper-case ``codes``."""
        return np.array(self.read_codes(name).isin(codes), dtype=bool)
