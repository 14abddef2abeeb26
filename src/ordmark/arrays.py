"""Array type aliases, and NumPy helpers for sorted, grouped rows. A group is a run of consecutive equal indices."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]

# Model formulas are written once and run on NumPy or on JAX. ``xp`` is the module, and ``Array`` its array.
ArrayNamespace: TypeAlias = Any
Array: TypeAlias = Any

TIME_DECIMALS = 9  # computed times are rounded to this many decimals, so that 3 * 0.1 equals 0.3


def is_group_start(group: IntArray) -> BoolArray:
    """Return whether each element of ``group``, an array of non-negative indices, is the first of its group."""
    return np.diff(group, prepend=-1) != 0


def is_group_end(group: IntArray) -> BoolArray:
    """Return whether each element of ``group``, an array of non-negative indices, is the last of its group."""
    return np.diff(group, append=-1) != 0


def compute_offsets(counts: IntArray) -> IntArray:
    """Return the index at which each group starts, for groups of the sizes ``counts``: [2, 3, 1] gives [0, 2, 5]."""
    return np.cumsum(counts) - counts


def expand_counts(counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return each element's group and its index within that group, for groups of the sizes ``counts``.

    For example, [2, 0, 3] gives [0, 0, 2, 2, 2] and [0, 1, 0, 1, 2].
    """
    group_index = np.repeat(np.arange(len(counts)), counts)
    index_in_group = np.arange(len(group_index)) - compute_offsets(counts)[group_index]
    return group_index, index_in_group


def round_times(times: Array) -> FloatArray:
    """Return computed ``times`` without their rounding errors."""
    return np.asarray(np.round(times, TIME_DECIMALS), dtype=float)


def make_time_keys(subjects: IntArray, times: FloatArray) -> NDArray[np.complex128]:
    """Return keys that sort by ``subjects`` and then by ``times``, which are their real and imaginary parts."""
    return np.asarray(subjects + 1j * times, dtype=np.complex128)


def search_sorted_times(
    sorted_subjects: IntArray,
    sorted_times: FloatArray,
    subject: IntArray,
    time: FloatArray,
    side: Literal["left", "right"] = "left",
) -> IntArray:
    """Return the insertion index of each pair of ``subject`` and ``time``, among rows that are sorted by both.

    ``subjects`` and ``times`` describe the sorted rows. ``side`` is "left" to insert before equal rows, and "right" to
    insert after them.
    """
    return np.searchsorted(make_time_keys(sorted_subjects, sorted_times), make_time_keys(subject, time), side=side)


def compute_tail_sums(by_level: FloatArray) -> FloatArray:
    """Return the sum of ``by_level`` (..., level) over each level and those above it, for all levels but the lowest.

    For probabilities, these are P(Y >= 1), P(Y >= 2) and so on.
    """
    return by_level[..., :0:-1].cumsum(axis=-1)[..., ::-1]


def choose_where(condition: BoolArray, new: Array, old: Array) -> Array:
    """Return ``new`` where ``condition`` holds and ``old`` elsewhere, without a copy if it holds everywhere."""
    return new if condition.all() else np.where(condition, new, old)


def make_one_hot(indices: IntArray | FloatArray, size: int) -> FloatArray:
    """Return an array (``size``, item) in which each item's column is 1 at its one of ``indices`` and 0 elsewhere."""
    return (np.arange(size)[:, None] == indices).astype(float)
