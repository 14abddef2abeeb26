"""Error control for rates that vary within a subinterval: each chained row gets as many mesh steps as it needs."""

from collections.abc import Sequence

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.likelihood.term import TermLikelihood
from ordmark.model import MAX_SUBINTERVALS, EstimationProblem, LikelihoodTerm
from ordmark.numerics import build_magnus_nodes

MESH_TOLERANCE = 5e-7  # in the log-probability of one transition
MIN_DISCONTINUOUS_STEPS = 32  # for a transition whose rates may switch at an unknown time
CHECK_NODES_PER_STEP = 4  # the error check halves each step, and each half has two nodes
MAGNUS_ORDER = 4  # the error is proportional to this power of the step size
STEP_SAFETY_FACTOR = 1.2  # a slight excess of steps usually saves a round of refinement
MAX_STEP_GROWTH = 8  # the largest factor by which one round multiplies the steps
INFINITE_ERROR_SUBSTITUTE = 1e3  # the error of a row that is impossible on only one of the two meshes
MIN_CHAIN_DURATION = 1e-300  # avoids division by 0
ROUNDING_MARGIN = 1e-12  # keeps a rounding error from adding a step


class MeshRefiner:
    """A Magnus mesh that is only ever refined. It is fixed between refinements, so the likelihood is smooth.

    Attributes:
        likelihood: The term's likelihood on the current mesh.
        step_counts: The steps (chain,) of each row, which its subintervals share in proportion to their durations.
        max_error: The largest error of a row's log-probability at the last check.
    """

    def __init__(self, problem: EstimationProblem, term: LikelihoodTerm) -> None:
        """Build the coarsest mesh for ``term``, a term of ``problem``."""
        self.problem = problem
        self.term = term
        self.subintervals = term.transitions.subintervals
        self.chain_index = term.transitions.chain_index[self.subintervals.step_index]  # (subinterval,)

        duration = self.subintervals.duration
        chain_durations = np.maximum(np.bincount(self.chain_index, duration), MIN_CHAIN_DURATION)
        self.duration_fractions = duration / chain_durations[self.chain_index]
        chain_lengths = np.bincount(self.chain_index)
        self.max_step_counts = np.maximum(MAX_SUBINTERVALS // CHECK_NODES_PER_STEP - chain_lengths, 1)
        min_step_count = MIN_DISCONTINUOUS_STEPS if term.has_unknown_switch_times else 1
        self.step_counts = np.minimum(min_step_count, self.max_step_counts)

        # Two meshes that both miss a short-lived dose would agree, so the check refines the time just after one.
        if term.ode_inputs:
            time_since_dose = term.ode_inputs.time_since_discontinuity[self.subintervals.entry_index]
        else:
            time_since_dose = np.abs(self.subintervals.evaluation_time - duration)
        self.is_after_dose = time_since_dose < duration

        self.likelihood = self._build_likelihood(self._distribute_steps())
        self.max_error = 0.0

    def refine_to_tolerance(self, probes: Sequence[FloatArray], tolerance: float) -> bool:
        """Add steps until halving them changes no row's log-probability by more than ``tolerance``.

        The change is measured at each of ``probes`` (subject, param). Returns whether the mesh changed.
        """
        is_changed = False
        while self.likelihood.chained_indices.size:
            chained_indices = self.likelihood.chained_indices
            subinterval_steps = self._distribute_steps()
            errors = self._estimate_errors(subinterval_steps, probes)
            self.max_error = float(errors.max())
            needs_steps = (errors > tolerance) & (self.step_counts < self.max_step_counts)[chained_indices]
            if not needs_steps.any():
                break

            current_counts = np.maximum(np.bincount(self.chain_index, subinterval_steps), self.step_counts)
            growth = np.clip(STEP_SAFETY_FACTOR * (errors / tolerance) ** (1 / MAGNUS_ORDER), 1, MAX_STEP_GROWTH)
            required_counts = np.ceil(current_counts[chained_indices] * growth)
            allowed_counts = np.minimum(required_counts, self.max_step_counts[chained_indices])
            self.step_counts[chained_indices[needs_steps]] = allowed_counts[needs_steps]
            self.likelihood = self._build_likelihood(self._distribute_steps())
            is_changed = True
        return is_changed

    def _estimate_errors(self, subinterval_steps: IntArray, probes: Sequence[FloatArray]) -> FloatArray:
        """Return each chained row's largest change over ``probes`` when ``subinterval_steps`` are doubled."""
        finer_likelihood = self._build_likelihood(2 * subinterval_steps, refine_start=self.is_after_dose)
        with np.errstate(invalid="ignore"):
            changes = [
                finer_likelihood.compute_chained_log_probs(probe) - self.likelihood.compute_chained_log_probs(probe)
                for probe in probes
            ]
        return np.nan_to_num(np.abs(changes), posinf=INFINITE_ERROR_SUBSTITUTE).max(axis=0)

    def _distribute_steps(self) -> IntArray:
        """Return the number of steps (subinterval,) of each subinterval, rounded up."""
        fractional_steps = self.step_counts[self.chain_index] * self.duration_fractions
        return np.ceil(fractional_steps * (1 - ROUNDING_MARGIN)).astype(np.int64)

    def _build_likelihood(self, subinterval_steps: IntArray, refine_start: BoolArray | None = None) -> TermLikelihood:
        """Return the likelihood on ``subinterval_steps``, with a geometric first step where ``refine_start``."""
        if refine_start is None:
            refine_start = np.zeros(len(subinterval_steps), dtype=bool)
        nodes = build_magnus_nodes(self.term.program.predictors, self.subintervals, subinterval_steps, refine_start)
        return TermLikelihood(self.problem, self.term, nodes)
