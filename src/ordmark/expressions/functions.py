"""The operators and functions of the expression language, on NumPy or JAX arrays.

True is 1 and false is 0. NaN means unknown, and propagates to every result that depends on it.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from ordmark.arrays import Array, ArrayNamespace

# Called as ``function(xp, *arguments)``.
ArrayFunction = Callable[..., Array]

MAX_ARGUMENT_COUNT = 100  # of min() and max()
# Below this |z|, expm1(z) / z is replaced by its Taylor series, whose first omitted term z^4 / 120 is under 1e-18.
BOX_COX_SERIES_THRESHOLD = 1e-4


class BuiltinFunction(NamedTuple):
    """A function that expressions may call, with the number of arguments that it accepts."""

    implementation: ArrayFunction
    min_argument_count: int
    max_argument_count: int


def _make_ufunc(name: str) -> ArrayFunction:
    """Return the operation that calls the function ``name`` of the array namespace."""
    return lambda xp, *arguments: getattr(xp, name)(*arguments)


def _make_reduction(name: str) -> ArrayFunction:
    """Return the operation that folds the binary function ``name`` over any number of arguments."""
    return lambda xp, *arguments: reduce(getattr(xp, name), arguments)


def _make_comparison(compare: Callable[[Array, Array], Array]) -> ArrayFunction:
    """Return the operation that is 1 where ``compare`` holds, 0 where it does not, and NaN where an operand is NaN."""

    def compare_operands(xp: ArrayNamespace, left: Array, right: Array) -> Array:
        is_unknown = xp.isnan(left) | xp.isnan(right)
        return xp.where(is_unknown, xp.nan, xp.where(compare(left, right), 1.0, 0.0))

    return compare_operands


def _select_branch(xp: ArrayNamespace, condition: Array, if_true: Array, if_false: Array) -> Array:
    """Return ``if_true`` where ``condition`` is nonzero, ``if_false`` where it is 0, and NaN where it is NaN."""
    return xp.where(xp.isnan(condition), xp.nan, xp.where(condition != 0, if_true, if_false))


def _select_option(xp: ArrayNamespace, index: Array, *options: Array) -> Array:
    """Return ``options[index]`` elementwise, and NaN where ``index`` is not one of their indices."""
    selected = xp.nan
    for option_index, option in enumerate(options):
        selected = xp.where(index == option_index, option, selected)
    return selected


def _logical_and(xp: ArrayNamespace, left: Array, right: Array) -> Array:
    """Return ``left and right`` in three-valued logic: one false operand decides, even if the other is NaN."""
    is_false = (left == 0) | (right == 0)
    is_unknown = xp.isnan(left) | xp.isnan(right)
    return xp.where(is_false, 0.0, xp.where(is_unknown, xp.nan, 1.0))


def _logical_or(xp: ArrayNamespace, left: Array, right: Array) -> Array:
    """Return ``left or right`` by De Morgan's law: one true operand decides, even if the other is NaN."""
    return _logical_not(xp, _logical_and(xp, _logical_not(xp, left), _logical_not(xp, right)))


def _logical_not(xp: ArrayNamespace, operand: Array) -> Array:
    """Return 1 where ``operand`` is 0, NaN where it is NaN, and 0 elsewhere."""
    return _select_branch(xp, operand, if_true=0.0, if_false=1.0)


def _is_missing(xp: ArrayNamespace, value: Array) -> Array:
    """Return 1 where ``value`` is NaN, and 0 elsewhere."""
    return xp.where(xp.isnan(value), 1.0, 0.0)


def expit(xp: ArrayNamespace, x: Array) -> Array:
    """Return ``1 / (1 + exp(-x))`` without overflow."""
    return xp.exp(-xp.logaddexp(0.0, -x))


def _compute_logit(xp: ArrayNamespace, probability: Array) -> Array:
    """Return ``log(probability / (1 - probability))``."""
    return xp.log(probability) - xp.log1p(-probability)


def compute_box_cox(xp: ArrayNamespace, eta: Array, power: Array) -> Array:
    """Return ``(exp(power * eta) - 1) / power``, which tends to ``eta`` as ``power`` tends to 0."""
    z = power * eta
    is_near_zero = xp.abs(z) < BOX_COX_SERIES_THRESHOLD
    nonzero_z = xp.where(is_near_zero, 1.0, z)  # the unused branch must be finite, or the gradient is NaN
    series = 1 + z / 2 + z**2 / 6 + z**3 / 24
    return eta * xp.where(is_near_zero, series, xp.expm1(nonzero_z) / nonzero_z)


def _compute_john_draper(xp: ArrayNamespace, eta: Array, power: Array) -> Array:
    """Return ``sign(eta) * ((|eta| + 1)**power - 1) / power``, written so that its derivative at 0 is 1."""
    sign = xp.where(eta < 0, -1.0, 1.0)
    return sign * compute_box_cox(xp, xp.log1p(sign * eta), power)


def _compute_hill(xp: ArrayNamespace, x: Array, x50: Array, power: Array) -> Array:
    """Return ``x**power / (x50**power + x**power)`` without overflow, and its limit where ``x`` is 0."""
    limit_at_zero = (1 - xp.sign(power)) / 2
    ratio = xp.where(x == 0, 1.0, xp.divide(x, x50))  # two constants are Python floats, whose / raises at 0
    return xp.where(x == 0, limit_at_zero, expit(xp, power * xp.log(ratio)))


# The functions of one argument that have the same name in NumPy and JAX.
UNARY_UFUNC_NAMES = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt"),
    *("abs", "sign", "floor", "ceil"),
    *("sin", "cos", "tan", "tanh"),
)

BUILTIN_FUNCTIONS: dict[str, BuiltinFunction] = {
    **{name: BuiltinFunction(_make_ufunc(name), 1, 1) for name in UNARY_UFUNC_NAMES},
    "expit": BuiltinFunction(expit, 1, 1),
    "hill": BuiltinFunction(_compute_hill, 3, 3),
    "box_cox": BuiltinFunction(compute_box_cox, 2, 2),
    "john_draper": BuiltinFunction(_compute_john_draper, 2, 2),
    "logit": BuiltinFunction(_compute_logit, 1, 1),
    "min": BuiltinFunction(_make_reduction("minimum"), 2, MAX_ARGUMENT_COUNT),
    "max": BuiltinFunction(_make_reduction("maximum"), 2, MAX_ARGUMENT_COUNT),
    "missing": BuiltinFunction(_is_missing, 1, 1),
}

# Every operation that a `Call` node can name.
OPERATIONS: dict[str, ArrayFunction] = {
    **{name: function.implementation for name, function in BUILTIN_FUNCTIONS.items()},
    "+": _make_ufunc("add"),
    "-": _make_ufunc("subtract"),
    "*": _make_ufunc("multiply"),
    "/": _make_ufunc("divide"),
    "//": _make_ufunc("floor_divide"),
    "%": _make_ufunc("mod"),
    "**": _make_ufunc("power"),
    "negative": _make_ufunc("negative"),
    "<": _make_comparison(operator.lt),
    "<=": _make_comparison(operator.le),
    ">": _make_comparison(operator.gt),
    ">=": _make_comparison(operator.ge),
    "==": _make_comparison(operator.eq),
    "!=": _make_comparison(operator.ne),
    "and": _logical_and,
    "or": _logical_or,
    "not": _logical_not,
    "if": _select_branch,
    "index": _select_option,
}
