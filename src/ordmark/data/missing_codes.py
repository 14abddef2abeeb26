"""Detection of undeclared codes for a missing value, such as a weight of -99."""

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.data.table import Table
from ordmark.expressions import (
    COMPARISON_OPERATIONS,
    Call,
    Column,
    Formulas,
    Leaf,
    evaluate_expression,
    walk_expression,
)
from ordmark.spec import Data

CONVENTIONAL_MISSING_CODES = (-99, -999, -9999, -99999, 999, 9999, 99999)


def validate_no_missing_codes(
    table: Table, column: str, rows: BoolArray | bool, roles: Data, formulas: Formulas | None = None
) -> None:
    """Raise `InputError` if ``column`` of ``table`` holds a conventional code far outside its other values.

    Only the cells in the mask ``rows`` are examined. A code is accepted if ``roles.missing`` is empty, or if a
    comparison in ``formulas`` separates it from the other values.
    """
    if roles.missing == () or column.casefold() in (roles.id.casefold(), roles.time.casefold()):
        return
    values = table.parse_numbers(column, strict=False)
    is_code = np.isin(values, CONVENTIONAL_MISSING_CODES)
    if not (is_code & rows).any():
        return
    other_values = np.unique(values[~is_code & ~np.isnan(values)])
    codes = [code for code in np.unique(values[is_code & rows]).tolist() if _is_outlier(code, other_values)]
    if formulas:
        codes = [code for code in codes if not _is_tested(code, other_values, column, formulas)]
    if codes:
        declared_codes = roles.missing or ()
        suggested_codes = ", ".join(repr(code).removesuffix(".0") for code in (*declared_codes, *codes))
        table.validate_rows(
            np.isin(values, codes) & rows,
            column,
            f"is far outside its other values ({other_values[0]:g} to {other_values[-1]:g}). If it means missing, "
            f"specify [data] missing = [{suggested_codes}]. If it is a real value, specify missing = [].",
        )


def _is_outlier(code: float, other_values: FloatArray) -> bool:
    """Return whether ``code`` is further from the sorted ``other_values`` than their range, or alone is negative."""
    if not other_values.size:
        return False
    minimum = other_values[0]
    maximum = other_values[-1]
    is_only_negative = code < 0 <= minimum
    distance = max(minimum - code, code - maximum)
    return bool(is_only_negative or distance > maximum - minimum)


def _is_tested(code: float, other_values: FloatArray, column: str, formulas: Formulas) -> bool:
    """Return whether ``formulas`` compare ``column`` with a constant that separates ``code`` from ``other_values``."""
    values = np.r_[code, other_values]
    for node in formulas.walk_nodes():
        is_comparison = isinstance(node, Call) and node.operation in COMPARISON_OPERATIONS
        if is_comparison and {leaf for leaf in walk_expression(node) if isinstance(leaf, Leaf)} == {Column(column)}:
            with np.errstate(all="ignore"):
                results = evaluate_expression(np, node, lambda _: values)
            if (results[1:] != results[0]).all():
                return True
    return False
