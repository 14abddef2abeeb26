"""Rows that a marker in their first column excludes, as with NONMEM's IGNORE option."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray
from ordmark.data.cells import CellRules
from ordmark.data.table import SPREADSHEET_ERROR_PATTERN, Table, factorize_cells, parse_number

COMMENT_PREFIX_PATTERN = rf"(?!#N/A|{SPREADSHEET_ERROR_PATTERN})[#@]"
C_WITH_REASON_PATTERN = r"C\.?(?:[\s:].*)?"  # such as C, or C outlier
C_WITH_NUMBER_PATTERN = r"C\d[\d.]*(?:[eE][+-]?\d+)?"  # such as C12


def drop_comments(table: Table, rules: CellRules) -> Table:
    """Return ``table`` without the rows whose first cell marks a comment. ``rules`` says which cells are data."""
    if not table.columns or not len(table) or table.frame.dtypes.iloc[0].kind in "biufmM":
        return table
    column = table.columns[0]
    if rules.is_covariate(column):
        return table
    codes, distinct_texts = factorize_cells(table.frame.iloc[:, 0])
    texts = pd.Series(distinct_texts, dtype=object)
    is_named = texts.str.casefold().isin(rules.get_labels(column)).to_numpy()
    has_prefix = texts.str.match(COMMENT_PREFIX_PATTERN).to_numpy(bool) & ~is_named
    texts = texts.mask(has_prefix | texts.isin(rules.get_missing_texts(column)), "")
    row_counts = np.bincount(codes, minlength=len(texts))
    has_marker, is_ambiguous = _find_c_markers(texts, row_counts, column, rules)
    if is_ambiguous and not has_marker[codes].all():
        first_column = replace(table, frame=table.frame.iloc[:, :1])
        first_column.validate_rows(
            has_marker[codes],
            column,
            f'could mark a comment or be a category. For a category, specify [data] covariates = ["{column}"]. '
            "For a comment, start the cell with #.",
        )
    is_comment = (has_prefix | has_marker)[codes]
    if is_comment.all() and column.casefold() != "c":  # every ID or category starts with the same character
        return table
    return table.filter_rows(~is_comment, "comment")


def _find_c_markers(texts: pd.Series, row_counts: np.ndarray, column: str, rules: CellRules) -> tuple[BoolArray, bool]:
    """Return whether each of the distinct ``texts`` of ``column`` is a C marker, and whether that is ambiguous.

    Args:
        texts: The distinct cells, with an empty text for a missing cell.
        row_counts: The number of rows that hold each of ``texts``.
        column: The name of the table's first column.
        rules: The column's role, and the cells that the model names, which are data.
    """
    no_markers = np.zeros(len(texts), dtype=bool)
    is_c_column = column.casefold() == "c"
    has_reason = texts.str.fullmatch(C_WITH_REASON_PATTERN).to_numpy(bool)
    has_number = texts.str.fullmatch(C_WITH_NUMBER_PATTERN).to_numpy(bool)
    has_marker = texts.str.match(r"C|c\b").to_numpy(bool) if is_c_column else has_reason | has_number
    labels = rules.get_labels(column)
    if not has_marker.any() or texts[has_marker].str.casefold().isin(labels).any():
        return no_markers, False

    numbers = np.array([parse_number(text) for text in texts])
    is_missing = (texts == "").to_numpy()
    is_category = np.isnan(numbers) & ~is_missing & ~has_marker
    if is_c_column:  # it may hold notes on a few rows that are not comments
        return has_marker, bool(row_counts[is_category].sum() > row_counts[is_missing].sum())
    if is_category.any() or any(isinstance(label, str) and label.isalpha() for label in labels):
        return no_markers, False
    if rules.is_time(column):
        return has_marker, False
    distinct_numbers = np.unique(numbers[~np.isnan(numbers)])
    if not distinct_numbers.size and not has_reason.any():  # categories such as C1 and C2
        return no_markers, False
    # A marker replaces a constant placeholder, or precedes one of the column's numbers.
    marked_numbers = [parse_number(text[1:]) for text in texts[has_number]]
    replaces_data = has_reason.any() and distinct_numbers.size > 1 and not rules.is_id(column)
    return has_marker, bool(replaces_data or not np.isin(marked_numbers, distinct_numbers).all())
