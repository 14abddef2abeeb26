"""A table of cells that records the source line of each row, and the number of rows that were excluded."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.errors import MAX_QUOTED_LENGTH, InputError, format_list, suggest_name

MAX_TABLE_ROWS = 20_000_000
SPREADSHEET_ERROR_PATTERN = r"#[^\sa-z#,;]+[!?]"  # such as #REF!, #DIV/0! or #NAME?, in any language
NUMBER_BY_BOOLEAN_TEXT = {"true": "1", "false": "0"}


def validate_row_count(row_count: int, source: object) -> None:
    """Raise `InputError` if ``count``, the number of rows in ``source``, exceeds `MAX_TABLE_ROWS`."""
    if row_count > MAX_TABLE_ROWS:
        raise InputError(f"{source} has {row_count:,} rows; the limit is {MAX_TABLE_ROWS:,}. Use a subset.")


@dataclass(frozen=True)
class Table:
    """Rows of data. The frame's index holds each row's line in the file, or its position in the user's frame.

    Only an empty cell is missing: `read_table` empties the cells that hold a code for a missing value.
    """

    frame: pd.DataFrame
    source: str  # the name of the file or frame in messages
    row_noun: str = "line"  # what messages call a value of the frame's index
    excluded_counts: Mapping[str, int] = field(default_factory=dict)  # by reason
    number_parse_errors: Mapping[str, str] = field(default_factory=dict)  # why a column cannot be read as numbers
    warnings: tuple[str, ...] = ()
    subject_column: str | None = None  # if set, messages name the subject of a row
    is_selected: bool = False  # whether the rows have passed the model's filter already
    _factorized: dict[str, tuple[IntArray, list[str]]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "Table":
        """Return the user's ``frame`` as a table, with its named index levels as columns and without empty rows."""
        index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
        if index_names:
            frame = frame.reset_index(index_names)
        frame = frame.reset_index(drop=True).rename(columns=lambda name: str(name).strip())
        return cls(frame.dropna(how="all"), source="the data frame", row_noun="position")

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, names: Sequence[str], source: str) -> "Table":
        """Return the ``rows`` below the header ``names`` of the file ``source``, without empty rows or margins."""
        frame = rows.set_axis(list(names), axis="columns").dropna(how="all")
        has_name_or_value = (frame.columns != "") | frame.notna().any().to_numpy()
        return cls(frame.loc[:, has_name_or_value], source)

    def __post_init__(self) -> None:
        validate_row_count(len(self.frame), self.source)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def find_column(self, name: str) -> str | None:
        """Return the column called exactly ``name``, or else the one that differs only in letter case, or None."""
        matches = [column for column in self.columns if column == name]
        if not matches:
            matches = [column for column in self.columns if column.casefold() == name.casefold()]
        if len(matches) > 1:
            raise InputError(
                f"{self.source}: '{name}' could be any of the columns {format_list(matches)}. Rename all but one."
            )
        return matches[0] if matches else None

    def require_column(self, name: str, hint: str) -> str:
        """Return the column that `find_column` finds for ``name``, or raise an `InputError` that ends with ``hint``."""
        column = self.find_column(name)
        if column is None:
            hint = self._describe_wide_format() or f"{suggest_name(name, self.columns)} {hint}"
            raise InputError(f"{self.source} has no column '{name}'. {hint}")
        return column

    def _describe_wide_format(self) -> str:
        """Return a hint if the table has one row for each subject and a numbered column for each visit."""
        columns_by_stem = defaultdict(list)
        for column in self.columns:
            if re.search(r"\d", column):
                columns_by_stem[re.sub(r"\d+", "", column)].append(column)
        visit_columns = max(columns_by_stem.values(), key=len, default=[])
        if len(visit_columns) < 2 or not self.frame.iloc[:, 0].is_unique:
            return ""
        return (
            f"Its columns are {format_list(self.columns)}. If {format_list(visit_columns, max_items=3)} are one column "
            "per visit, reshape the data to one row per subject and visit, with pandas.melt or tidyr::pivot_longer."
        )

    def filter_rows(self, is_kept: BoolArray, reason: str) -> "Table":
        """Return the rows in the mask ``rows``, with the rest counted as excluded for ``reason``."""
        if is_kept.all():
            return self
        count = self.excluded_counts.get(reason, 0) + int((~is_kept).sum())
        return replace(self, frame=self.frame[is_kept], excluded_counts={**self.excluded_counts, reason: count})

    def factorize_column(self, column: str) -> tuple[IntArray, list[str]]:
        """Return `factorize_cells` of ``column``. The result is cached, so it must not be modified."""
        if column not in self._factorized:
            self._factorized[column] = factorize_cells(self.frame[column])
        return self._factorized[column]

    def get_texts(self, column: str) -> "pd.Series[str]":
        """Return the cells of ``column`` as trimmed text, which is empty for a missing cell."""
        codes, texts = self.factorize_column(column)
        return pd.Series(np.array(texts, dtype=object)[codes], dtype=object)

    def is_missing(self, column: str) -> BoolArray:
        """Return whether each cell of ``column`` is missing."""
        if pd.api.types.is_numeric_dtype(self.frame[column]):
            return self.frame[column].isna().to_numpy()
        codes, texts = self.factorize_column(column)
        return codes == texts.index("")

    def find_error_cells(self, column: str) -> BoolArray:
        """Return whether each cell of ``column`` holds a spreadsheet's error value."""
        if pd.api.types.is_numeric_dtype(self.frame[column]):
            return np.zeros(len(self), dtype=bool)
        codes, texts = self.factorize_column(column)
        return np.array([re.fullmatch(SPREADSHEET_ERROR_PATTERN, text) is not None for text in texts])[codes]

    def validate_no_error_cells(self, column: str, rows: BoolArray | bool = True) -> None:
        """Raise `InputError` if ``column`` holds a spreadsheet's error value in one of ``rows``."""
        self.validate_rows(self.find_error_cells(column) & rows, column, "is a spreadsheet error. Correct its formula.")

    def parse_numbers(self, column: str, *, strict: BoolArray | bool = True) -> FloatArray:
        """Return the cells of ``column`` as numbers, with NaN for a missing cell.

        A cell that is not a finite number raises `InputError` in the rows where ``strict`` is true, and is NaN in the
        rest.
        """
        if column in self.number_parse_errors:
            raise InputError(self.number_parse_errors[column])
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            values = cells.to_numpy(float, na_value=np.nan, copy=True)
            is_invalid = np.isinf(values)
        else:
            codes, texts = self.factorize_column(column)
            values = np.array([parse_number(text) for text in texts], dtype=float)[codes]
            is_invalid = ~np.isfinite(values) & ~self.is_missing(column)
        self.validate_rows(
            is_invalid & strict,
            column,
            "is not a finite number. Correct it, or leave the row out with [data] filter. "
            f"""Text can be used in a comparison, such as `{column}` == "text".""",
        )
        values[is_invalid] = np.nan
        return values

    def validate_rows(self, is_invalid: BoolArray, column: str, problem: str) -> None:
        """Raise `InputError` if the mask ``rows`` marks any row as invalid.

        The message quotes the first such row's cell in ``column``, continues with ``problem``, and counts the rest.
        """
        if not is_invalid.any():
            return
        first_row = int(is_invalid.argmax())
        cell = self.get_texts(column).iloc[first_row][:MAX_QUOTED_LENGTH]
        message = f"{column} = {cell!r} {problem}" if cell else f"{column} {problem}"
        remaining_count = int(is_invalid.sum()) - 1
        if remaining_count:
            noun = "row" if remaining_count == 1 else "rows"
            message += f" The same holds for {remaining_count:,} more {noun}."
        self.raise_row_error([first_row], message)

    def raise_row_error(self, rows: list[int], problem: str) -> NoReturn:
        """Raise `InputError` for ``problem``, with the lines of the row indices ``rows`` and the last one's subject."""
        noun = f"{self.row_noun}s" if len(rows) > 1 else self.row_noun
        line_numbers = " and ".join(map(str, self.frame.index[rows]))
        location = f"{self.source}, {noun} {line_numbers}"
        subject_id = self.get_texts(self.subject_column).iloc[rows[-1]] if self.subject_column else ""
        if subject_id:
            location += f", subject {subject_id}"
        raise InputError(f"{location}: {problem}")


def factorize_cells(cells: pd.Series) -> tuple[IntArray, list[str]]:
    """Return the index of each of ``cells`` among their distinct texts, and those texts.

    The texts are trimmed, and a float that is an integer has no decimal point. They always include the empty text,
    which stands for a missing cell.
    """
    try:
        codes, values = pd.factorize(cells)
    except TypeError:  # unhashable cells, such as lists
        codes, values = pd.factorize(cells.map(str, na_action="ignore"))
    texts = [
        str(int(value)) if isinstance(value, float) and value.is_integer() else normalize_text(str(value))
        for value in values.tolist()
    ]
    # The empty text is last, where the code -1 of a missing cell finds it.
    merged_codes, distinct_texts = pd.factorize(np.array([*texts, ""], dtype=object))
    return merged_codes[codes].astype(np.int64), distinct_texts.tolist()


def normalize_text(text: str) -> str:
    """Return ``text`` without surrounding spaces, and with each accent composed with its letter."""
    return unicodedata.normalize("NFC", text.strip())


def parse_number(text: str) -> float:
    """Return the number in ``text``, which may be Fortran's 1D3, TRUE or FALSE; or NaN if it is not a number."""
    normalized = text.lower().replace("\N{MINUS SIGN}", "-").replace("d", "e")
    if "_" in normalized:  # Python would read 1_2 as 12
        return np.nan
    try:
        return float(NUMBER_BY_BOOLEAN_TEXT.get(normalized, normalized))
    except ValueError:
        return np.nan
