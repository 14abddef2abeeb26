"""The values of expressions, and the errors for invalid ones."""

import math
import operator

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import boxcox
from studies import evaluate_ofv, make_mctmm_model, simulate_mctmm_data

from ordmark import InputError
from ordmark.expressions.parser import parse_expression
from ordmark.expressions.tree import evaluate_expression

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

ARITHMETIC_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def evaluate_text(text, **values):
    with np.errstate(all="ignore"):
        return float(evaluate_expression(np, parse_expression(text), lambda leaf: np.float64(values[leaf.name])))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2 ** 2 + 7 // 2 - 7 % 4 / 2", -2.5),
        ("1 < x <= 3 and not x == 2", 1),
        ("10 if x in [1, 2] else 20", 20),
        ("[5, 6, 7, 8][x]", 8),
        ("max(1, x, 2) * min(x, -1)", -3),
        ("expit(logit(0.2)) + LOG(exp(x))", 3.2),
        ("x +\n  1e-1  # a comment", 3.1),
        ("0 if missing(absent) else absent", 0),
        ("x > 5 and absent > 0", 0),
        ("x > 1 or absent > 0", 1),
        ("absent > 0", math.nan),
        ("hill(0, 10, -2)", 1),
        ("hill(0, 10, 0)", 0.5),
        ("hill(0, 10, 2)", 0),
        ("hill(2, 0, 1)", 1),
        ("hill(x, 6, -2)", 0.8),
        ("hill(0, 10, absent)", math.nan),
        ("lambda * `Body Weight`", 140),
    ],
)
def test_evaluate_expression_gives_expected_value(text, expected):
    values = {"x": 3, "absent": math.nan, "lambda": 2, "Body Weight": 70}
    assert evaluate_text(text, **values) == pytest.approx(expected, nan_ok=True)


def combine_operands(left, symbol, right):
    """Return the pair (text, value) that joins two such pairs with the operator ``symbol``."""
    left_text, left_value = left
    right_text, right_value = right
    return f"({left_text} {symbol} {right_text})", ARITHMETIC_OPERATORS[symbol](left_value, right_value)


ARITHMETIC_CASES = st.recursive(
    st.integers(1, 9).map(lambda digit: (str(digit), float(digit))),
    lambda operands: st.builds(combine_operands, operands, st.sampled_from("+-*"), operands),
)


@given(ARITHMETIC_CASES)
def test_evaluate_expression_matches_python_arithmetic(case):
    text, expected = case
    assert evaluate_text(text) == expected


@settings(max_examples=25)
@given(st.floats(-3, 3), st.sampled_from([-1.5, -1e-7, 0, 1e-5, 0.5, 1]))
def test_random_effect_transforms_match_scipy(eta, power):
    data = pd.DataFrame({"ID": [1], "DV": 1, "E": eta, "L": power})
    expected_by_function = {
        "box_cox": boxcox(np.exp(eta), power),
        "john_draper": np.sign(eta) * boxcox(abs(eta) + 1, power),
    }
    for function_name, expected_logit in expected_by_function.items():
        model = make_mctmm_model(f"{function_name}(E, L)", {"alpha_1": 0}, family="po", levels=[0, 1])
        assert evaluate_ofv(model, data) == pytest.approx(2 * np.logaddexp(0, -expected_logit), abs=1e-10)


@given(st.text("ab1 .+-*/()[]<=,'`\"#\n\\:_{}%") | st.text())
def test_parse_expression_accepts_or_rejects_any_text(text):
    try:
        tree = parse_expression(text)
    except ValueError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert tree == parse_expression(text)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("X ^ 2", "Write ** for a power"),
        ("X = 1", "Write == to compare"),
        ("X.GT.1 & X", "and, or"),
        ("exq(X)", "Did you mean 'exp'"),
        ("ifelse(X, 1, 0)", "a if condition else b"),
        ("exp(X, 2)", "one argument"),
        ("hill(X, 1)", "takes 3 arguments, not 2"),
        ("__import__('os').system('true')", "cannot read"),
        ("[x for x in X]", "cannot read"),
        ("'text' * 2", "only be compared"),
        ("-" * 400 + "X", "nests over"),
        ("(" * 400 + "X" + ")" * 400, "cannot read"),
        ("X + " * 3000, "longer than"),
        ("slop * X", "Did you mean 'slope'"),
        ("slope * [1, 2][prev]", "each of the 3 levels"),
        ("slope * log(X)", "must be a finite number"),
    ],
)
def test_evaluate_reports_location_and_hint_of_invalid_expression(text, hint):
    with pytest.raises(InputError) as error_info:
        evaluate_ofv(make_mctmm_model(text, first="condition"), simulate_mctmm_data())
    assert "[outcome.DV] effect" in str(error_info.value)
    assert hint in str(error_info.value)
