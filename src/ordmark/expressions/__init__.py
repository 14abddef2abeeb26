"""The expression language of model files: its trees, parser and functions, evaluated on NumPy or JAX arrays."""

from ordmark.expressions.builtins import (
    END_TIME_INPUT,
    EVALUATION_TIME_INPUT,
    HAZARD_TIME_INPUTS,
    PREVIOUS_SCORE_INPUT,
    START_TIME_INPUT,
    TIME_INPUT,
)
from ordmark.expressions.formulas import COMPARISON_OPERATIONS, PIECEWISE_OPERATIONS, ROUNDING_OPERATIONS, Formulas
from ordmark.expressions.functions import compute_box_cox, expit
from ordmark.expressions.parser import EXPRESSION_KEYWORDS, TOKEN_PATTERN, parse_expression
from ordmark.expressions.tree import (
    Call,
    Column,
    Expression,
    Leaf,
    Name,
    evaluate_expression,
    resolve_missing_tests,
    substitute_leaves,
    walk_expression,
)

__all__ = [
    "COMPARISON_OPERATIONS",
    "END_TIME_INPUT",
    "EVALUATION_TIME_INPUT",
    "EXPRESSION_KEYWORDS",
    "HAZARD_TIME_INPUTS",
    "PIECEWISE_OPERATIONS",
    "PREVIOUS_SCORE_INPUT",
    "ROUNDING_OPERATIONS",
    "START_TIME_INPUT",
    "TIME_INPUT",
    "TOKEN_PATTERN",
    "Call",
    "Column",
    "Expression",
    "Formulas",
    "Leaf",
    "Name",
    "compute_box_cox",
    "evaluate_expression",
    "expit",
    "parse_expression",
    "resolve_missing_tests",
    "substitute_leaves",
    "walk_expression",
]
