"""Reading delimited text in the forms that spreadsheets, R and NONMEM write."""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.data.cells import CellRules
from ordmark.data.comments import COMMENT_PREFIX_PATTERN, drop_comments
from ordmark.data.decimals import has_number_with_comma, normalize_decimals
from ordmark.data.table import Table, validate_row_count
from ordmark.errors import InputError

SEPARATORS = (",", "\t", ";", "|", " ")
# The header is looked for in this many lines, and within this many characters, from the start of the file.
MAX_HEADER_LINE = 200
MAX_HEADER_OFFSET = 10_000_000
MAX_LINE_LENGTH = 100_000  # of a line that the csv module splits, which is below its limit on the size of a cell
ROW_NAME_SAMPLE_SIZE = 20  # the number of lines that are examined for R's row names
# If at least this proportion of rows have an empty last cell, the file may trim its lines, and short rows are accepted.
MIN_TRIMMED_PROPORTION = 1 / 5
# The apostrophe that ordmark writes before text that a spreadsheet would run as a formula.
FORMULA_ESCAPE_PATTERN = r"^'([=+\-@'])"


class _Header(NamedTuple):
    """One way to read a line as the header."""

    line_index: int
    separator: str
    names: list[str]


def read_delimited(
    text: str,
    source: str,
    *,
    expected_columns: Sequence[str],
    text_columns: Sequence[str],
    decimal: str | None,
    rules: CellRules,
) -> Table:
    """Return the rows of a delimited file, without its comments.

    Args:
        text: The contents of the file.
        source: The file's name in messages.
        expected_columns: The column names that identify the header.
        text_columns: The columns whose cells are never converted to numbers.
        decimal: The decimal mark, or None to infer it.
        rules: Which cells are missing, and which are data even if they look like a comment.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text[:MAX_HEADER_OFFSET].split("\n", MAX_HEADER_LINE + 1)[: MAX_HEADER_LINE + 1]
    header_index, separator, names = _find_header(lines[:MAX_HEADER_LINE], expected_columns)
    validate_row_count(text.count("\n") - header_index - 1, source)
    if not any(names):
        raise InputError(f"{source} is empty. It needs a header line and rows of data.")
    if _has_row_names(lines[header_index + 1 :], separator, len(names)):
        names = ["", *names]
    header_end = len("\n".join(lines[: header_index + 1]))
    body = text[header_end:] or "\n"  # starts with the line break that ends the header
    body, comment_count = _blank_ignored_lines(body, lines[header_index].strip())

    # A comma-separated file has to quote its decimal commas, so one without any has decimal points.
    has_commas = has_number_with_comma(body, separator) or (decimal == "," and separator != ",")
    text_names = {name.casefold() for name in text_columns}
    text_indices = [index for index, name in enumerate(names) if has_commas or name.casefold() in text_names]
    missing_texts = [rules.get_missing_texts(name) for name in [*names, ""]]
    frame = _parse_rows(body[1:], separator, missing_texts, text_indices, source, first_line=header_index + 2)

    table = Table.from_rows(frame, names, source)
    table = replace(table, excluded_counts={"comment": comment_count} if comment_count else {})
    table = drop_comments(table, rules)
    _validate_row_lengths(table, text, separator, len(names))
    if "'" in text:
        table = _unescape_formulas(table)
    return normalize_decimals(table, decimal, text_columns) if has_commas else table


def count_expected_columns(names: Sequence[str], expected: Sequence[str]) -> int:
    """Return how many of the ``expected`` column names are among ``names``, in any letter case."""
    return len({name.casefold() for name in expected} & {name.casefold() for name in names})


def _split_line(line: str, separator: str) -> list[str]:
    """Return the trimmed cells of ``line``. A space as the ``separator`` stands for any run of whitespace."""
    if separator == " ":
        line = " ".join(line.split())
    reader = csv.reader([line[:MAX_LINE_LENGTH]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def _find_header(lines: list[str], expected: Sequence[str]) -> _Header:
    """Return the one of ``lines`` and the separator that give the most ``expected`` names."""
    candidates = [
        _Header(index, separator, _split_line(line.lstrip("#@"), separator))
        for index, line in enumerate(lines)
        for separator in SEPARATORS
    ]

    def rank_header(header: _Header) -> tuple[int, bool, int]:
        """Return the sort key of ``header``. Spaces rank last among separators, as a title may mention the names."""
        has_visible_separator = header.separator != " " and len(header.names) > 1
        name_count = sum(1 for name in header.names if name)
        return count_expected_columns(header.names, expected), has_visible_separator, name_count

    return max(candidates, key=rank_header)


def _has_row_names(lines: list[str], separator: str, column_count: int) -> bool:
    """Return whether ``lines`` start with the distinct quoted row names that R's write.table gives no header cell.

    Split at ``separator``, each such line has one cell more than the header's ``column_count``.
    """
    lines = [line for line in lines[:ROW_NAME_SAMPLE_SIZE] if line.strip()]
    rows = [_split_line(line, separator) for line in lines]
    return (
        all(line.startswith('"') for line in lines)
        and all(len(row) == column_count + 1 for row in rows)
        and any(row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )


def _blank_ignored_lines(body: str, header: str) -> tuple[str, int]:
    """Return ``body`` without NONMEM titles, repeats of ``header`` and comment lines, and the number of comments.

    Lines are blanked, not removed, so that every row keeps its line number. Comment lines are blanked before parsing
    because they need not have the header's number of cells.
    """
    if "TABLE NO." in body or header in body:
        body = re.sub(rf"\n *(?:TABLE NO\..*|{re.escape(header)}[ \t]*(?=\n|$))", "\n", body)
    if "#" in body or "@" in body:
        return re.subn(rf"\n{COMMENT_PREFIX_PATTERN}.*", "\n", body)
    return body, 0


def _parse_rows(
    body: str, separator: str, missing_texts: list[list[str]], text_indices: list[int], source: str, first_line: int
) -> pd.DataFrame:
    """Return the rows of ``body``, indexed by their line numbers in the file.

    Args:
        body: The text below the header.
        separator: The separator of cells.
        missing_texts: The texts that mean missing in each column, and in one extra column that lets rows end in a
            separator.
        text_indices: The indices of the columns that are not converted to numbers.
        source: The file's name in messages.
        first_line: The line number at which ``body`` starts.
    """
    keys = [str(index) for index in range(len(missing_texts))]
    column_count = len(keys) - 1
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            frame = pd.read_csv(
                io.BytesIO(f"{separator.join(keys)}\n{body}".encode()),
                sep=r"\s+" if separator == " " else separator,
                index_col=False,
                dtype=dict.fromkeys(map(str, text_indices), str),
                na_values=dict(zip(keys, missing_texts, strict=True)),
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        line = first_line + _find_error_row(str(error))
        if "EOF inside string" in str(error):
            raise InputError(f"{source}, line {line}: a quotation mark is never closed. Close or remove it.") from None
        raise _make_long_row_error(source, line, column_count) from None
    line_counts = np.ones(len(frame), dtype=int)
    if '"' in body:  # a quoted cell may span lines
        for _, cells in frame.select_dtypes(exclude=["number", "bool"]).items():
            line_counts += cells.astype(str).str.count("\n").fillna(0).to_numpy(int)
    frame.index = pd.Index(first_line + np.cumsum(line_counts) - line_counts)
    is_long = frame.pop(keys[-1]).notna()
    if is_long.any():
        raise _make_long_row_error(source, frame.index[is_long][0], column_count)
    return frame


def _find_error_row(message: str) -> int:
    """Return the index of the data row that the parser's error ``message`` names, or 0 if it names none."""
    location = re.search(r"(line|row) (\d+)", message)
    if location is None:
        return 0
    # pandas counts lines from 1 and rows from 0, and includes the header in both.
    first_data_number = 2 if location[1] == "line" else 1
    return int(location[2]) - first_data_number


def _make_long_row_error(source: str, line: int, column_count: int) -> InputError:
    """Return the error for a ``line`` of the file ``source`` that has more than ``column_count`` cells."""
    return InputError(
        f"{source}, line {line}: the row has more cells than the header's {column_count}. Name every column, and put "
        "quotation marks around any cell that holds the separator. If R added row names, write row.names = FALSE."
    )


def _validate_row_lengths(table: Table, text: str, separator: str, column_count: int) -> None:
    """Raise `InputError` for a row of ``table`` with fewer than ``column_count`` cells, as they may be shifted.

    The row's line of ``text`` is split again at ``separator``. A file that trims the trailing empty cells of many rows
    is accepted, unless spaces separate its cells.
    """
    if len(table.columns) != column_count:
        return
    rows = np.flatnonzero(table.frame.iloc[:, -1].isna())
    may_trim_lines = separator != " " and rows.size > 1 and rows.size / len(table) >= MIN_TRIMMED_PROPORTION
    if not rows.size or may_trim_lines:
        return
    lines = text.split("\n")
    for row, line_number in zip(rows.tolist(), table.frame.index[rows], strict=True):
        line = lines[line_number - 1]
        continues_on_next_line = line.count('"') % 2 == 1
        if len(_split_line(line, separator)) < column_count and not continues_on_next_line:
            problem = f"the row has fewer cells than the header's {column_count}."
            table.raise_row_error([row], f"{problem} Write '.' for a missing value.")


def _unescape_formulas(table: Table) -> Table:
    """Return ``table`` without the apostrophe of `FORMULA_ESCAPE_PATTERN` in its cells and column names."""
    frame = table.frame.rename(columns=lambda name: re.sub(FORMULA_ESCAPE_PATTERN, r"\1", name))
    for index, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.StringDtype):
            frame.isetitem(index, frame.iloc[:, index].str.replace(FORMULA_ESCAPE_PATTERN, r"\1", regex=True).array)
    return replace(table, frame=frame)
