"""Estimates of the length of each plain row's uniformization series.

A block costs as much as its longest series, so rows and tiles of similar length are placed together.
"""

import numpy as np

from ordmark.arrays import FloatArray, IntArray
from ordmark.families import TermValues
from ordmark.likelihood.tiles import (
    ROW_PREVIOUS_FIELD,
    ROW_SCORE_FIELD,
    ROW_SUBINTERVAL_OFFSET,
    SUBINTERVAL_DURATION_FIELD,
    SUBINTERVAL_INPUTS_OFFSET,
)
from ordmark.model import Program
from ordmark.numerics import MAX_SERIES_TERMS, compute_series_length


def estimate_jump_counts(program: Program, values_by_name: TermValues, rows: FloatArray) -> FloatArray:
    """Return the approximate number of transitions in each of the plain ``rows`` (field, row).

    This is the duration times the largest rate, or inverse MET, among the predictors of ``program`` at
    ``values_by_name``.
    """
    subintervals = rows[ROW_SUBINTERVAL_OFFSET:]
    duration = subintervals[SUBINTERVAL_DURATION_FIELD]
    inputs = list(subintervals[SUBINTERVAL_INPUTS_OFFSET:])
    jump_counts = np.zeros(duration.shape)
    with np.errstate(all="ignore"):
        predictor_values = program.predictors.evaluate_expressions(np, values_by_name, inputs)
        for term, value in zip(program.predictor_terms, predictor_values, strict=True):
            if term.kind == "time":
                jump_counts = np.fmax(jump_counts, duration / value)
            elif term.kind == "rate":
                jump_counts = np.fmax(jump_counts, duration * value)
    return jump_counts


class SeriesLengthEstimator:
    """Sorts tiles by the estimated length of their series."""

    def __init__(self, program: Program, table: FloatArray) -> None:
        """Prepare for the tiles of ``program`` in ``table`` (tile, field, row), each with its fastest row last."""
        self.program = program
        self.last_rows = np.ascontiguousarray(table[..., -1].T)  # (field, tile)
        self.max_score_changes = np.abs(table[:, ROW_SCORE_FIELD] - table[:, ROW_PREVIOUS_FIELD]).max(axis=1)

    def argsort_tiles(self, tile_index: IntArray, pair_index: IntArray, params_and_etas: FloatArray) -> IntArray:
        """Return the order of ``tile_index`` from shortest to longest, at ``params_and_etas[pair_index]``."""
        values_by_name = {
            name: params_and_etas[:, self.program.params_and_etas.index(name)][pair_index]
            for name in self.program.predictors.params_and_etas
        }
        jump_counts = estimate_jump_counts(self.program, values_by_name, self.last_rows.take(tile_index, axis=1))
        term_counts = compute_series_length(np, jump_counts, self.max_score_changes[tile_index])
        sort_keys = np.minimum(term_counts, MAX_SERIES_TERMS).astype(np.int16)  # NumPy radix-sorts 16-bit keys
        return np.argsort(sort_keys, kind="stable")
