"""Rows packed into tiles of one shape, so that a model is compiled once however many rows each subject has.

A *row* runs from a score that is known exactly to a later score. A *plain* row is a single subinterval, and a *chained*
row is a sequence of them. A *tile* holds a fixed number of rows, all of one subject.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ordmark.arrays import Array, FloatArray, IntArray, compute_offsets, expand_counts

# The fields of a row.
ROW_PREVIOUS_FIELD = 0  # the code of the previous score
ROW_SCORE_FIELD = 1  # the code of the score
ROW_WEIGHT_FIELD = 2  # the weight of its log-probability
ROW_SUBINTERVAL_OFFSET = 3  # plain: the fields of its subinterval start here; chained: its first subinterval's index
ROW_CHAIN_LENGTH_FIELD = 4  # chained: the number of subintervals

# The fields of a subinterval.
SUBINTERVAL_DURATION_FIELD = 0  # the multiplier of the rates
SUBINTERVAL_ODE_STEP_FIELD = 1  # the ODE step at whose end it reads the states
SUBINTERVAL_INPUTS_OFFSET = 2  # the inputs of the predictors start here
# The last fields of a subinterval in a chain.
SUBINTERVAL_OBSERVED_FIELD = -3  # the code that is observed at its end, or UNOBSERVED_CODE
SUBINTERVAL_INSTANT_FIELD = -2  # 1 if it is the instant of an event
SUBINTERVAL_PARTNER_FIELD = -1  # the relative index of its Magnus partner

UNOBSERVED_CODE = -1
TILE_HEIGHTS = (1, 2, 4, 8, 16)  # the numbers of rows that a tile may have
TILE_OVERHEAD_ROWS = 1  # the approximate fixed cost of a tile, in rows


@dataclass(frozen=True)
class Tiles:
    """Packed rows. The tiles of each subject are consecutive."""

    table: FloatArray  # (tile, field, row) a row that only pads its tile has weight 0
    source_rows: IntArray  # (tile, row) the index of each row before packing
    tile_offsets: IntArray  # (subject,)
    tile_counts: IntArray  # (subject,)


def pack_tiles(
    rows: FloatArray,
    subject_index: IntArray,
    subject_count: int,
    costs: FloatArray | IntArray | None = None,
    heights: tuple[int, ...] = TILE_HEIGHTS,
) -> Tiles:
    """Pack rows into tiles of the height that is cheapest to evaluate.

    Args:
        rows: The rows (row, field), sorted by subject.
        subject_index: The subject (row,) of each row.
        subject_count: The number of subjects, including any without rows.
        costs: A key (row,) by which to sort each subject's rows. By default they keep their order.
        heights: The candidate numbers of rows in a tile.
    """
    row_counts = np.bincount(subject_index, minlength=subject_count)

    def estimate_cost(height: int) -> int:
        """Return the cost, in rows, of tiles of ``height``."""
        return int(divide_rounding_up(row_counts, height).sum()) * (height + TILE_OVERHEAD_ROWS)

    height = min(heights, key=estimate_cost)
    tile_counts = divide_rounding_up(row_counts, height)
    tile_subject, tile_number = expand_counts(tile_counts)

    # A subject's last tile is padded with copies of its last row.
    row_numbers = tile_number[:, None] * height + np.arange(height)
    last_row_number = row_counts[tile_subject, None] - 1
    source_rows = compute_offsets(row_counts)[tile_subject, None] + np.minimum(row_numbers, last_row_number)
    if costs is not None:
        source_rows = np.lexsort((costs, subject_index))[source_rows]
    table = rows[source_rows]
    is_real_row = row_numbers <= last_row_number
    table[..., ROW_WEIGHT_FIELD] *= is_real_row
    return Tiles(table.mT, source_rows, compute_offsets(tile_counts), tile_counts)


def group_identical_rows(rows: FloatArray, subject_index: IntArray) -> IntArray:
    """Return a group index that identical ``rows`` of one ``subject_index`` share, in order of first appearance."""
    group_index = pd.factorize(subject_index)[0]
    is_varying_field = (rows != rows[0]).any(axis=0)
    for column in rows.T[is_varying_field]:
        value_index = pd.factorize(column, use_na_sentinel=False)[0]
        group_index = pd.factorize(group_index * len(rows) + value_index)[0]
    return group_index.astype(np.int64)


def merge_identical_rows(rows: FloatArray, subject_index: IntArray) -> tuple[FloatArray, IntArray]:
    """Return the distinct ``rows`` of each ``subject_index``, weighted by their multiplicity, and their indices."""
    group_index = group_identical_rows(rows, subject_index)
    _, first_indices, multiplicities = np.unique(group_index, return_index=True, return_counts=True)
    merged_rows = rows[first_indices]
    merged_rows[:, ROW_WEIGHT_FIELD] *= multiplicities
    return merged_rows, first_indices


def pad_to_capacity(array: FloatArray, min_capacity: int, base: int = 2) -> FloatArray:
    """Return ``array`` padded with zeros to the length that `compute_capacity` gives for ``min_capacity``, ``base``."""
    padded = np.zeros((compute_capacity(len(array), min_capacity, base), *array.shape[1:]))
    padded[: len(array)] = array
    return padded


def compute_capacity(size: int, min_capacity: int, base: int) -> int:
    """Return the smallest ``min_capacity * base**n`` of at least ``size``, so that similar sizes share a kernel."""
    capacity = min_capacity
    while capacity < size:
        capacity *= base
    return capacity


def divide_rounding_up(numerator: Array, denominator: int) -> Array:
    """Return the ceiling of ``numerator / denominator``, for an integer or an array of integers."""
    return -(-numerator // denominator)
