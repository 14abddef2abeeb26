"""Numbers written with a decimal comma or with grouped thousands."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ordmark.data.table import Table

NUMBER_WITH_COMMA_PATTERN = r"[+-]?[\d.]*\d,\d[\d,.]*(?:[eE][+-]?\d+)?"
THOUSANDS_SEPARATOR_BY_MARK = {",": ".", ".": ","}


def has_number_with_comma(body: str, separator: str) -> bool:
    """Return whether some cell of the text ``body``, delimited by ``separator``, may be a number with a comma in it."""
    if separator == ",":
        return '"' in body and bool(re.search(f'" *{NUMBER_WITH_COMMA_PATTERN} *"', body))
    return bool(re.search(r",(?<=\d,)\d", body))


def normalize_decimals(table: Table, decimal: str | None, text_columns: Sequence[str]) -> Table:
    """Return ``table`` with a decimal point in each number that is a text cell, except in ``text_columns``.

    Unless ``decimal`` is specified, the mark is the one that some cell proves: 0,5 does, and 1,234 does not. A column
    with a cell that could be read either way is left as it is, and is an error if the model uses its numbers.
    """
    skipped = {name.casefold() for name in text_columns}
    factorized = {
        index: pd.factorize(table.frame.iloc[:, index])
        for index, name in enumerate(table.columns)
        if name.casefold() not in skipped
    }
    texts = {
        index: pd.Series([value.strip() if isinstance(value, str) else None for value in values], dtype="str")
        for index, (_, values) in factorized.items()
    }
    proven_marks = {index: [mark for mark in ",." if _proves_mark(texts[index], mark)] for index in texts}
    file_marks = {mark for marks in proven_marks.values() for mark in marks}

    frame = table.frame.copy(deep=False)
    errors = {}
    for index, (codes, values) in factorized.items():
        uses_file_mark = len(file_marks) == 1 and not decimal
        marks = list(file_marks) if uses_file_mark else proven_marks[index]
        mark, ambiguous_separators = _choose_mark(marks, decimal)
        is_ambiguous = np.zeros(len(values), dtype=bool)
        for separator in ambiguous_separators:
            is_ambiguous |= texts[index].str.fullmatch(_get_thousands_pattern(separator)).to_numpy(bool)
        if is_ambiguous.any():
            code = int(is_ambiguous.argmax())
            column = table.columns[index]
            hint = "Use one decimal mark in the column." if decimal else 'Specify [data] decimal = "," or ".".'
            errors[column] = (
                f"{table.source}, line {frame.index[codes == code][0]}: {column} = {texts[index][code]!r} could be a "
                f"decimal or thousands. {hint}"
            )
            continue
        is_number = texts[index].str.fullmatch(_get_number_pattern(mark)).to_numpy(bool)
        normalized = texts[index].str.replace(THOUSANDS_SEPARATOR_BY_MARK[mark], "").str.replace(mark, ".")
        distinct_cells = np.where(is_number, normalized.to_numpy(object), values.to_numpy(object))
        cells = np.append(distinct_cells, [np.nan])[codes]  # a missing cell has the code -1
        frame.isetitem(index, pd.Series(cells, dtype=object).array)
    return replace(table, frame=frame, number_parse_errors=errors)


def _choose_mark(proven_marks: Sequence[str], decimal: str | None) -> tuple[str, list[str]]:
    """Return a column's decimal mark, and the thousands separators that would be ambiguous in it.

    ``proven_marks`` are the marks that some cell proves, and ``decimal`` is the one that the model specifies.
    """
    if decimal == "," and "." in proven_marks:  # some or all of the column was pasted from another source
        if "," in proven_marks:
            return ",", ["."]
        return ".", [","]
    if decimal:
        return decimal, []
    if len(proven_marks) == 1:
        return proven_marks[0], [THOUSANDS_SEPARATOR_BY_MARK[proven_marks[0]]]
    return ".", [",", "."]


def _get_thousands_pattern(separator: str) -> str:
    """Return the pattern of an integer whose digits are grouped in threes by ``separator``, such as 1,234."""
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{separator}]\d{{3}})+"


def _get_number_pattern(mark: str) -> str:
    """Return the pattern of a number whose decimal mark, if it has one, is ``mark``."""
    grouped_integer = _get_thousands_pattern(THOUSANDS_SEPARATOR_BY_MARK[mark])
    return rf"(?:[+-]?\d+|{grouped_integer})(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?"


def _proves_mark(texts: "pd.Series[str]", mark: str) -> bool:
    """Return whether one of ``texts`` is a number only if ``mark`` is the decimal mark."""
    marked = texts[texts.str.contains(mark, regex=False)]
    is_number = marked.str.fullmatch(_get_number_pattern(mark))
    return bool((is_number & ~marked.str.fullmatch(_get_thousands_pattern(mark))).any())
