"""The cell conventions that every data source shares: missing values, identifiers and duplicate columns.

They are applied once, on reading. After that only an empty cell is missing, so rows that are derived from a table
(saved, resampled or simulated) keep their meaning.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray
from ordmark.data.table import Table, factorize_cells, parse_number

MISSING_TEXTS = ("", ".", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A")
TYPE_SAMPLE_SIZE = 100  # most text columns show in this many cells that they are not numeric
SCIENTIFIC_ID_PATTERN = r"\d(\.\d+)?[eEdD]\+0?[01]\d"  # such as 2.0000E+00
DECIMAL_ID_PATTERN = r"\d{1,15}\.0+"  # such as 2.0, with no more digits than a float holds exactly


@dataclass(frozen=True)
class CellRules:
    """What a model specifies about the cells of its data. Column names match in any letter case."""

    id_column: str = ""
    time_column: str = ""
    missing_codes: Sequence[float | str] = ()  # in addition to `MISSING_TEXTS`
    labels: Mapping[str, Sequence[float | str]] = field(default_factory=dict)  # by column, cells that the model names
    covariates: Sequence[str] = ()  # columns that have no reserved role

    def is_id(self, column: str) -> bool:
        """Return whether ``column`` is the subject column."""
        return column.casefold() == self.id_column.casefold()

    def is_time(self, column: str) -> bool:
        """Return whether ``column`` is the time column."""
        return column.casefold() == self.time_column.casefold()

    def is_covariate(self, column: str) -> bool:
        """Return whether ``column`` is listed under [data] covariates."""
        return column.casefold() in map(str.casefold, self.covariates)

    def get_labels(self, column: str) -> list[float | str]:
        """Return the cells of ``column`` that the model names, with text in lower case."""
        return [
            label.strip().casefold() if isinstance(label, str) else label
            for name, labels in self.labels.items()
            if name.casefold() == column.casefold()
            for label in labels
        ]

    def get_missing_texts(self, column: str) -> list[str]:
        """Return the texts that mean missing in ``column``. A text that the model names is a category."""
        declared = [code.strip() for code in self.missing_codes if isinstance(code, str)]
        labels = self.get_labels(column)
        return [text for text in (*MISSING_TEXTS, *declared) if not text or text.casefold() not in labels]

    def get_missing_numbers(self, column: str) -> list[float]:
        """Return the numbers that mean missing in ``column``. A code such as 99 is a valid ID or time."""
        if self.is_id(column):
            return []
        labels = self.get_labels(column)
        codes = [parse_number(code) if isinstance(code, str) else code for code in self.missing_codes]
        return [code for code in codes if code not in labels and (code < 0 or not self.is_time(column))]


def mask_missing(table: Table, rules: CellRules) -> Table:
    """Return ``table`` with the cells that ``rules`` makes missing emptied, and without empty rows."""
    frame = table.frame.copy(deep=False)
    for index, column in enumerate(table.columns):
        cells = frame.iloc[:, index]
        is_missing = _find_missing(cells, rules.get_missing_texts(column), rules.get_missing_numbers(column))
        if not is_missing.any():
            continue
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.cat.remove_categories(list(cells[is_missing].unique()))
        else:
            cells = cells.mask(is_missing)
        frame.isetitem(index, cells.array)
    return replace(table, frame=frame.dropna(how="all"))


def _find_missing(cells: pd.Series, missing_texts: Sequence[str], missing_numbers: Sequence[float]) -> BoolArray:
    """Return whether each of ``cells`` holds one of ``missing_texts`` or ``missing_numbers``."""
    if cells.dtype.kind in "iuf":
        return cells.isin(missing_numbers).to_numpy(bool) if missing_numbers else np.zeros(len(cells), dtype=bool)
    if cells.dtype.kind in "bmM":
        return np.zeros(len(cells), dtype=bool)
    if isinstance(cells.dtype, pd.StringDtype) and not missing_numbers:  # no loop over the distinct texts
        return cells.str.strip().isin(missing_texts).to_numpy(bool)
    codes, texts = factorize_cells(cells)
    is_missing = pd.Series(texts).isin(missing_texts).to_numpy()
    if missing_numbers:
        is_missing = is_missing | np.array([parse_number(text) in missing_numbers for text in texts])
    return is_missing[codes] & cells.notna().to_numpy()


def drop_duplicate_columns(table: Table) -> Table:
    """Return ``table`` without any column whose name and cells repeat an earlier one, as DV does in a NONMEM table."""
    frame = table.frame
    names = table.columns
    is_duplicate = np.zeros(len(names), dtype=bool)
    for index, name in enumerate(names):
        first_index = names.index(name)
        is_duplicate[index] = first_index < index and frame.iloc[:, index].equals(frame.iloc[:, first_index])
    return replace(table, frame=frame.loc[:, ~is_duplicate]) if is_duplicate.any() else table


def normalize_ids(table: Table, rules: CellRules) -> Table:
    """Return ``table`` with the IDs that were formatted as floats (2.0000E+00, 1e+05, 2.0) written as integers.

    ``rules`` names the ID column. The form 2.0 is converted only if every ID has it, since 1.0 beside 1.1 is a label.
    """
    column = table.find_column(rules.id_column) if rules.id_column else None
    if column is None or pd.api.types.is_numeric_dtype(table.frame[column]):
        return table
    codes, texts = table.factorize_column(column)
    are_all_decimal = all(re.fullmatch(r"\d+\.0+", text) for text in texts if text)
    float_pattern = DECIMAL_ID_PATTERN if are_all_decimal else SCIENTIFIC_ID_PATTERN
    ids = [
        str(int(parse_number(text))) if re.fullmatch(float_pattern, text) and parse_number(text).is_integer() else text
        for text in texts
    ]
    if ids == texts:
        return table
    cells = pd.array([text or None for text in ids], dtype="str").take(codes)
    return replace(table, frame=table.frame.assign(**{column: cells}))


def infer_column_types(table: Table, text_columns: Sequence[str]) -> Table:
    """Return ``table`` with every untyped column as numbers if all its cells are numbers, and otherwise as text.

    The columns named in ``text_columns`` are always text.
    """
    frame = table.frame.copy(deep=False)
    always_text = {name.casefold() for name in (*text_columns, *table.number_parse_errors)}
    for index, column in enumerate(table.columns):
        cells = frame.iloc[:, index]
        if pd.api.types.is_numeric_dtype(cells):
            continue
        frame.isetitem(index, cells.astype("str").array)
        if column.casefold() in always_text or _convert_to_numbers(cells.head(TYPE_SAMPLE_SIZE)) is None:
            continue
        numbers = _convert_to_numbers(cells)
        if numbers is not None:
            frame.isetitem(index, numbers)
    return replace(table, frame=frame)


def _convert_to_numbers(cells: pd.Series) -> np.ndarray | None:
    """Return ``cells`` as integers or floats, or None if one of them is neither a number nor missing."""
    codes, values = pd.factorize(cells)
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce")
    if numbers.isna().any() or not pd.api.types.is_numeric_dtype(numbers):
        return None
    return numbers.array.take(codes, allow_fill=True).to_numpy()
