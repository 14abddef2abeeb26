"""Replacement of a subject's many plain rows by a few weighted ones, where they differ only in one smooth input.

A sum over such rows is an integral against the distribution of that input. Its Gauss rule of m nodes is exact for
polynomials of degree 2m - 1, so a year of daily exposures needs about a dozen rows. Each subject gets as many nodes as
it takes to match its exact likelihood, and keeps its own rows if no rule does.

If the input is an ODE state with estimated parameters, the rules are rebuilt at each value of those parameters. The
state's sensitivities are then projected on the rule's polynomials, which gives the sensitivities of the nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ordmark.arrays import FloatArray, IntArray
from ordmark.likelihood.kernel_runner import KernelRunner
from ordmark.likelihood.term import SharedReadings, TermLikelihood
from ordmark.likelihood.tiles import (
    ROW_SUBINTERVAL_OFFSET,
    ROW_WEIGHT_FIELD,
    SUBINTERVAL_INPUTS_OFFSET,
    SUBINTERVAL_ODE_STEP_FIELD,
    group_identical_rows,
    pad_to_capacity,
)
from ordmark.model import LikelihoodTerm
from ordmark.numerics import compute_gauss_rules, compute_recurrence_coefficients, to_device

GAUSS_RULE_SIZES = np.array([2, 3, 4, 6, 8, 12, 16, 24, 32])  # tried in turn
MIN_COMPRESSION_ROWS = 4000  # with fewer plain rows there is nothing to gain
MIN_COMPRESSION_RATIO = 2  # of plain rows to compressed rows, with rules of ASSUMED_RULE_SIZE
ASSUMED_RULE_SIZE = 4
INPUT_SAMPLE_ROWS = 2000  # the approximate number of rows sampled to find the input with the most distinct values
# Changing the rows costs a new integration, so existing rules are kept until their error is this many tolerances.
RECOMPRESSION_TOLERANCE_RATIO = 4
COMPRESSED_TILE_ROWS = 8  # the same for every size of rule, so that one compilation serves all

ROW_ODE_STEP_FIELD = ROW_SUBINTERVAL_OFFSET + SUBINTERVAL_ODE_STEP_FIELD
ROW_INPUTS_OFFSET = ROW_SUBINTERVAL_OFFSET + SUBINTERVAL_INPUTS_OFFSET


class _WeightedPoints(NamedTuple):
    source_rows: IntArray  # (point,) the plain row that supplies the other fields
    weights: FloatArray  # (point,)
    points: FloatArray  # (point, 1 + ODE param) the input, followed by any sensitivities


class RowCompressor:
    """Gauss rules that, like a mesh, are only ever refined and are fixed between refinements.

    A *group* is a set of one subject's plain rows that differ only in the compressed input. Each has its own rule.

    Attributes:
        likelihood: The term's likelihood on the current rules. It is exact until the first refinement.
        rule_size_index: Each subject's index into `GAUSS_RULE_SIZES`. One past the end means no compression.
        max_error: Always 0, since a subject that no rule matches keeps its own rows.
    """

    max_error = 0.0

    def __init__(self, term: LikelihoodTerm, exact: TermLikelihood, input_field: int, group_index: IntArray) -> None:
        """Prepare to compress ``exact``, the likelihood of ``term``, along ``input_field`` in each ``group_index``."""
        self.term = term
        self.input_field = input_field
        self.rows = exact.plain_rows.table
        self.subject_index = exact.plain_rows.subject_index
        self.group_index = group_index
        self.group_sizes = np.bincount(group_index)
        self.group_first_rows = np.unique(group_index, return_index=True)[1]
        self.rule_size_index = np.zeros(len(exact.subjects), dtype=np.int64)

        runner = exact.build_plain_runner(self.rows, self.subject_index, heights=(COMPRESSED_TILE_ROWS,))
        self.exact_likelihood = exact.replace_plain_runner(runner)
        self.likelihood: TermLikelihood | StateCompressedLikelihood = self.exact_likelihood
        if not exact.trajectories:
            self._fixed_coefficients = self._compute_coefficients(self.rows[:, [input_field]], GAUSS_RULE_SIZES[-1])

    @classmethod
    def create_if_beneficial(cls, term: LikelihoodTerm, exact: TermLikelihood) -> "RowCompressor | None":
        """Return a compressor for ``exact``, the likelihood of ``term``, or None if it would remove too few rows."""
        rows = exact.plain_rows.table
        if len(rows) < MIN_COMPRESSION_ROWS:
            return None
        input_field = _choose_input_field(exact)
        if input_field is None or not np.isfinite(rows[:, input_field]).all():
            return None

        group_keys = rows.copy()
        group_keys[:, [input_field, ROW_ODE_STEP_FIELD]] = 0
        group_keys[:, ROW_WEIGHT_FIELD] = np.sign(rows[:, ROW_WEIGHT_FIELD])  # a rule needs weights of one sign
        group_index = group_identical_rows(group_keys, exact.plain_rows.subject_index)
        compressed_row_count = np.minimum(np.bincount(group_index), ASSUMED_RULE_SIZE).sum()
        if compressed_row_count >= len(rows) / MIN_COMPRESSION_RATIO:
            return None
        return cls(term, exact, input_field, group_index)

    def refine_to_tolerance(self, probes: Sequence[FloatArray], tolerance: float) -> bool:
        """Add nodes until each subject's log-likelihood is within ``tolerance`` at all ``probes`` (subject, param).

        Returns whether the rows changed.
        """
        subject_count = len(self.rule_size_index)
        subject_index = np.tile(np.arange(subject_count), len(probes))
        params_and_etas = np.vstack(probes)
        exact_values = self.exact_likelihood(subject_index, params_and_etas)[:, 0]

        initial_likelihood = self.likelihood
        if self.likelihood is self.exact_likelihood:
            self.likelihood = self._build_compressed_likelihood()
        pairs = np.arange(len(subject_index))  # those that remain to be checked
        while pairs.size:
            with np.errstate(invalid="ignore"):
                values = self.likelihood(subject_index[pairs], params_and_etas[pairs])[:, 0]
                errors = np.abs(values - exact_values[pairs])
            errors = np.where(np.isfinite(exact_values[pairs]), np.nan_to_num(errors, nan=np.inf), 0)
            if self.likelihood is initial_likelihood and errors.max() < RECOMPRESSION_TOLERANCE_RATIO * tolerance:
                break

            is_inaccurate = np.bincount(subject_index[pairs], errors > tolerance, subject_count) > 0
            needs_nodes = is_inaccurate & (self.rule_size_index < len(GAUSS_RULE_SIZES))
            if needs_nodes.any():
                self.rule_size_index[needs_nodes] += 1
                self.likelihood = self._build_compressed_likelihood()
            pairs = np.flatnonzero(needs_nodes[subject_index])
        return self.likelihood is not initial_likelihood

    def compress_along_state(self, rule_sizes: IntArray, ode_params: FloatArray) -> TermLikelihood:
        """Return the likelihood on rules of ``rule_sizes`` (group,) for the ODE state solved at ``ode_params``."""
        readings = np.asarray(self.exact_likelihood.solve_shared_states(ode_params))
        points = readings[self.rows[:, ROW_ODE_STEP_FIELD].astype(int), 0]
        if not np.isfinite(points).all():
            return self.exact_likelihood
        max_rule_size = rule_sizes[rule_sizes < self.group_sizes].max(initial=1)
        compressed = self._apply_rules(rule_sizes, points, self._compute_coefficients(points, max_rule_size))
        node_readings = to_device(pad_to_capacity(compressed.points[:, None], len(readings)))
        return self.exact_likelihood.replace_runners(
            [self._build_runner(compressed)], SharedReadings(ode_params, node_readings)
        )

    def _build_compressed_likelihood(self) -> "TermLikelihood | StateCompressedLikelihood":
        """Return the likelihood on the rules that `rule_size_index` selects."""
        available_sizes = np.r_[GAUSS_RULE_SIZES, len(self.rows)]
        group_subjects = self.subject_index[self.group_first_rows]
        rule_sizes = available_sizes[self.rule_size_index[group_subjects]]
        if self.exact_likelihood.trajectories:
            return StateCompressedLikelihood(self, rule_sizes, self.exact_likelihood.tile_counts)
        compressed = self._apply_rules(rule_sizes, self.rows[:, [self.input_field]], self._fixed_coefficients)
        return self.exact_likelihood.replace_plain_runner(self._build_runner(compressed))

    def _compute_coefficients(self, points: FloatArray, degree_count: int) -> FloatArray:
        """Return ``degree_count`` recurrence coefficients of each group, for the rows' ``points``."""
        weights = np.abs(self.rows[:, ROW_WEIGHT_FIELD])
        return compute_recurrence_coefficients(points, weights, self.group_index, degree_count)

    def _apply_rules(self, rule_sizes: IntArray, points: FloatArray, coefficients: FloatArray) -> _WeightedPoints:
        """Return the nodes of the rules of ``rule_sizes`` (group,), given each group's recurrence ``coefficients``.

        A group that is no larger than its rule keeps its own ``points``.
        """
        row_weights = self.rows[:, ROW_WEIGHT_FIELD]
        group_weights = np.bincount(self.group_index, row_weights)
        is_compressed = self.group_sizes > rule_sizes
        kept_rows = np.flatnonzero(~is_compressed[self.group_index])
        parts = [_WeightedPoints(kept_rows, row_weights[kept_rows], points[kept_rows])]
        for rule_size in np.unique(rule_sizes[is_compressed]):
            groups = np.flatnonzero(is_compressed & (rule_sizes == rule_size))
            nodes, unit_weights = compute_gauss_rules(coefficients[:, :rule_size, groups])
            weights = group_weights[groups, None] * unit_weights
            source_rows = np.repeat(self.group_first_rows[groups], rule_size)
            parts.append(_WeightedPoints(source_rows, weights.ravel(), nodes.reshape(weights.size, -1)))
        return _WeightedPoints._make(np.concatenate(field) for field in zip(*parts, strict=True))

    def _build_runner(self, compressed: _WeightedPoints) -> KernelRunner:
        """Return a runner with a row for each point of ``compressed``. Its table has the shape of the exact one."""
        rows = self.rows[compressed.source_rows]
        rows[:, ROW_WEIGHT_FIELD] = compressed.weights
        rows[:, self.input_field] = compressed.points[:, 0]
        rows[:, ROW_ODE_STEP_FIELD] = np.arange(len(rows))  # indexes ``compressed.points``, if the input is a state
        subject_index = self.subject_index[compressed.source_rows]
        order = np.argsort(subject_index, kind="stable")
        return self.exact_likelihood.build_plain_runner(
            rows[order],
            subject_index[order],
            heights=(COMPRESSED_TILE_ROWS,),
            min_capacity=len(self.exact_likelihood.runners[0].device_table),
        )


@dataclass
class StateCompressedLikelihood:
    """A term's likelihood on rules for an ODE state, which are rebuilt whenever the state's parameters change."""

    compressor: RowCompressor
    rule_sizes: IntArray  # (group,)
    tile_counts: IntArray  # (subject,) an upper bound
    cache: tuple[FloatArray, TermLikelihood] | None = None  # the last ODE params, and the likelihood for them

    def __call__(self, subject_index: IntArray, params_and_etas: FloatArray) -> FloatArray:
        """Return the log-likelihood and gradient (pair, 1 + param) of ``subject_index`` at ``params_and_etas``."""
        exact_likelihood = self.compressor.exact_likelihood
        if len(subject_index) == 0:
            return exact_likelihood(subject_index, params_and_etas)
        ode_params = params_and_etas[0, exact_likelihood.ode_columns]
        if self.cache is None or not np.array_equal(ode_params, self.cache[0]):
            self.cache = (ode_params, self.compressor.compress_along_state(self.rule_sizes, ode_params))
        _, likelihood = self.cache
        return likelihood(subject_index, params_and_etas)


def _choose_input_field(exact: TermLikelihood) -> int | None:
    """Return the field of the plain rows of ``exact`` along which to compress, or None if there is none.

    This is the estimated ODE state if there is one, and otherwise the smooth input with the most distinct values.
    """
    predictors = exact.program.predictors
    # Rules for a state replace the table of readings, which chained rows and any other state would still need.
    if exact.trajectories and (
        exact.has_ode_random_effects or len(predictors.states) > 1 or exact.chained_indices.size
    ):
        return None
    candidates = predictors.states if exact.trajectories else predictors.inputs
    smooth_fields = [
        ROW_INPUTS_OFFSET + predictors.inputs.index(leaf) for leaf in candidates if predictors.is_smooth_in(leaf)
    ]
    if not smooth_fields:
        return None
    rows = exact.plain_rows.table
    sample = rows[:: len(rows) // INPUT_SAMPLE_ROWS]
    return max(smooth_fields, key=lambda field: len(np.unique(sample[:, field])))
