"""Minimization of the OFV by a trust-region quasi-Newton method, and the OFV's Hessian.

Far from the optimum, the Hessian is approximated by the outer products of the subjects' gradients (BHHH). Near it, BFGS
updates improve that approximation. Steps are measured in the scales of `ParameterScaling`, so the path does not depend
on the units of time or of the covariates.
"""

import logging
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.estimation.scaling import ParameterScaling
from ordmark.estimation.trust_region import (
    INITIAL_RADIUS,
    MIN_RADIUS,
    QuadraticModel,
    make_positive_definite,
    update_bfgs,
    update_radius,
)
from ordmark.integration import Integrator, MarginalLikelihood, symmetrize_matrices
from ordmark.progress import report_progress

logger = logging.getLogger(__name__)

NEAR_OPTIMUM_DELTA_OFV = 2.0  # below this expected decrease, BFGS takes over from BHHH
BHHH_CORRECTION_COUNT = 2  # the latest secant pairs, which correct each BHHH matrix
MAX_BOUNDED_COORDINATE_STEP = 2.0  # such a coordinate is a log or a logit, on which a longer step is rarely useful
MAX_OVERSHOOT_RATIO = (
    3  # a step that raises the OFV by more than this times the predicted decrease gives no secant pair
)

NOISE_MULTIPLE = 3  # a difference of OFVs within this many times their noise may be noise alone
MIN_INTEGRATION_NOISE = 1e-6  # an OFV with less noise does not depend on where its integration nodes lie
SHORT_STEP_LENGTH = 0.1  # in scales; over a shorter step, the gradients must account for the change of the OFV

HESSIAN_DIFFERENCE_STEP = 3e-4  # in standard errors; this is safe because the gradient is exact to rounding
MIN_DIFFERENCE_CURVATURE = 0.08  # for the step's length, no standard error counts as more than 5 scales


@dataclass(frozen=True)
class OptimizerOptions:
    """When a search stops, and how it evaluates the OFV.

    Attributes:
        tolerance: Stop when a Newton step is expected to lower the OFV by less than this.
        max_iterations: Stop after this many steps, accepted or not.
        target_ofv: Stop as soon as the OFV is below this.
        renew_nodes: Place the integration nodes anew at each point, and do not carry them over from the last one.
    """

    tolerance: float
    max_iterations: int
    target_ofv: float = -np.inf
    renew_nodes: bool = False


class OptimizerStatus(Enum):
    """Why a search stopped."""

    CONVERGED = "converged"
    TARGET_REACHED = "reached its target"
    STALLED = "stalled"
    MAX_ITERATIONS = "reached the iteration limit"
    DIVERGED = "diverged"  # the SD of a random effect


class OptimizerResult(NamedTuple):
    """Where a search stopped."""

    point: MarginalLikelihood
    hessian: FloatArray  # (coordinate, coordinate): of the OFV, or an approximation to it
    expected_decrease: float  # of the OFV by a further Newton step
    iteration_count: int
    status: OptimizerStatus


class _SecantPair(NamedTuple):
    """A ``step`` (coordinate,), and the ``gradient_change`` over it."""

    step: FloatArray
    gradient_change: FloatArray


@dataclass
class _SearchState:
    """What a search carries from one iteration to the next."""

    point: MarginalLikelihood
    hessian: FloatArray
    is_free: BoolArray  # (coordinate,)
    scales: FloatArray  # (free coordinate,)
    uses_bhhh: bool
    radius: float = INITIAL_RADIUS
    secant_pairs: list[_SecantPair] = field(default_factory=list)


@dataclass(frozen=True)
class Optimizer:
    """Minimizes the OFV that ``integrator`` computes. ``progress_label`` names the work in reports and logs."""

    integrator: Integrator
    scaling: ParameterScaling
    progress_label: str = "Fitting"

    def run_trust_region(
        self,
        point: MarginalLikelihood,
        options: OptimizerOptions,
        *,
        hessian: FloatArray | None = None,
        is_free: BoolArray | None = None,
    ) -> OptimizerResult:
        """Minimize the OFV locally.

        Args:
            point: The start, as `integrator` evaluated it.
            options: When to stop.
            hessian: The initial approximation (coordinate, coordinate). Without one, the search starts with BHHH.
            is_free: Whether each coordinate may change. By default all may.
        """
        if is_free is None:
            is_free = np.ones(len(point.coordinates), dtype=bool)
        state = _SearchState(
            point=point,
            hessian=point.bhhh_hessian if hessian is None else hessian,
            is_free=is_free,
            scales=self.scaling.compute_scales(point.coordinates)[is_free],
            uses_bhhh=hessian is None,
        )
        iteration = 0
        while True:
            model = _build_model(state.point, state.hessian, state.scales, is_free)
            expected_decrease = model.compute_newton_decrease()
            self._log_iteration(state, iteration, expected_decrease)
            status = self._check_termination(state, options, iteration, expected_decrease)
            if status is OptimizerStatus.DIVERGED:
                expected_decrease = np.inf
            if status is not None:
                return OptimizerResult(state.point, state.hessian, expected_decrease, iteration, status)
            report_progress(f"{self.progress_label}: OFV {state.point.ofv:.3f}")
            state.uses_bhhh = state.uses_bhhh and expected_decrease > NEAR_OPTIMUM_DELTA_OFV
            self._take_step(state, model, options)
            iteration += 1

    def compute_expected_decrease(self, point: MarginalLikelihood, hessian: FloatArray, is_free: BoolArray) -> float:
        """Return the decrease of the OFV that ``hessian`` predicts for a Newton step from ``point`` in ``is_free``."""
        scales = self.scaling.compute_scales(point.coordinates)[is_free]
        return _build_model(point, hessian, scales, is_free).compute_newton_decrease()

    def compute_hessian(self, point: MarginalLikelihood, approximate_hessian: FloatArray) -> FloatArray:
        """Return the Hessian of the OFV at ``point``, by forward differences of the gradient.

        The differences are taken along the eigenvectors of ``approximate_hessian``, each over the same small proportion
        of a standard error. The result is NaN if the OFV is not finite at one of the steps.
        """
        logger.debug("Computing the Hessian at OFV %.4f", point.ofv)
        if not self.integrator.has_exact_gradient:
            point = self.integrator(point.coordinates, point)
        scales = self.scaling.compute_scales(point.coordinates)
        eigenvalues, eigenvectors = np.linalg.eigh(approximate_hessian * np.outer(scales, scales))
        standard_errors = np.sqrt(2 / np.maximum(np.abs(eigenvalues), MIN_DIFFERENCE_CURVATURE))
        lengths = max(HESSIAN_DIFFERENCE_STEP, self.integrator.space.min_difference_step) * standard_errors
        steps = (eigenvectors * lengths * scales[:, None]).T  # (step, coordinate)
        gradient_changes = np.full(steps.shape, np.nan)
        for index, step in enumerate(steps):
            report_progress("Standard errors", index, len(steps))
            shifted = self.integrator(point.coordinates + step, point, replace_stale_nodes=False)
            if np.isfinite(shifted.ofv + point.ofv):
                gradient_changes[index] = shifted.gradient - point.gradient
        hessian_in_steps = symmetrize_matrices(gradient_changes @ steps.T)
        dual_steps = (eigenvectors / lengths / scales[:, None]).T  # the inverse of steps.T
        return dual_steps.T @ hessian_in_steps @ dual_steps

    def _check_termination(
        self, state: _SearchState, options: OptimizerOptions, iteration: int, expected_decrease: float
    ) -> OptimizerStatus | None:
        """Return why ``options`` stop the search at ``state``, ``iteration`` and ``expected_decrease``, or None."""
        if expected_decrease < options.tolerance:
            return OptimizerStatus.CONVERGED
        if state.point.ofv < options.target_ofv:
            return OptimizerStatus.TARGET_REACHED
        if state.radius < MIN_RADIUS:
            return OptimizerStatus.STALLED
        if iteration == options.max_iterations:
            return OptimizerStatus.MAX_ITERATIONS
        is_near_optimum = expected_decrease < NEAR_OPTIMUM_DELTA_OFV  # further away, a large SD may be an overshoot
        if is_near_optimum and self.scaling.find_diverged_sd(state.point.coordinates) is not None:
            return OptimizerStatus.DIVERGED
        return None

    def _take_step(self, state: _SearchState, model: QuadraticModel, options: OptimizerOptions) -> None:
        """Try the step that ``model`` proposes, evaluated as ``options`` say, and update ``state`` with the outcome."""
        scaled_step, step_length = self._propose_step(state, model)
        step = np.zeros(len(state.is_free))
        step[state.is_free] = scaled_step * state.scales
        warm_start = None if options.renew_nodes else state.point
        trial = self.integrator(state.point.coordinates + step, warm_start)

        predicted_decrease = model.predict_decrease(scaled_step)
        may_share_nodes = step_length < SHORT_STEP_LENGTH and not options.renew_nodes
        origin, actual_decrease = self._measure_decrease(state.point, trial, step, may_share_nodes)
        is_accepted = actual_decrease > 0
        is_informative = np.isfinite(actual_decrease) and actual_decrease > -MAX_OVERSHOOT_RATIO * predicted_decrease

        state.point = trial if is_accepted else origin
        if is_accepted:
            state.scales = self.scaling.compute_scales(trial.coordinates)[state.is_free]
        state.radius = update_radius(state.radius, step_length, actual_decrease, predicted_decrease)
        _update_hessian(state, _SecantPair(step, trial.gradient - origin.gradient) if is_informative else None)

    def _measure_decrease(
        self, origin: MarginalLikelihood, trial: MarginalLikelihood, step: FloatArray, may_share_nodes: bool
    ) -> tuple[MarginalLikelihood, float]:
        """Return ``origin``, and the decrease of the OFV over its ``step`` to ``trial``, allowing for noise.

        The origin's OFV may be low only by the error of its own nodes, and would then reject every step. If the step
        seems to fail and ``may_share_nodes``, the origin is therefore evaluated again on the trial's nodes.
        """
        decrease = origin.ofv - trial.ofv
        if not np.isfinite(decrease):
            return origin, decrease
        trapezoid_decrease = float(-(origin.gradient + trial.gradient) @ step / 2)
        if abs(decrease - trapezoid_decrease) < NOISE_MULTIPLE * trial.ofv_noise:
            return origin, trapezoid_decrease  # the gradients are more accurate than the OFVs
        if decrease < 0 and may_share_nodes and trial.ofv_noise > MIN_INTEGRATION_NOISE:
            origin = self.integrator(origin.coordinates, trial)
        return origin, origin.ofv - trial.ofv

    def _propose_step(self, state: _SearchState, model: QuadraticModel) -> tuple[FloatArray, float]:
        """Return the minimum of ``model`` in the trust region of ``state``, and its length in that region's norm.

        The region is an ellipsoid, whose axes along bounded coordinates stop growing at `MAX_BOUNDED_COORDINATE_STEP`.
        """
        is_bounded = self.integrator.space.is_bounded[state.is_free]
        weights = np.where(is_bounded, max(state.radius / MAX_BOUNDED_COORDINATE_STEP, 1), 1)
        weighted_model = QuadraticModel(model.gradient / weights, model.hessian / np.outer(weights, weights))
        weighted_step = weighted_model.minimize_within(state.radius)
        return weighted_step / weights, float(np.linalg.norm(weighted_step))

    def _log_iteration(self, state: _SearchState, iteration: int, expected_decrease: float) -> None:
        """Log ``state`` and ``expected_decrease`` at the start of ``iteration``."""
        message = "%s, iteration %d: OFV %.4f, expected decrease %.2g, radius %.2g"
        logger.debug(message, self.progress_label, iteration, state.point.ofv, expected_decrease, state.radius)


def _update_hessian(state: _SearchState, new_pair: _SecantPair | None) -> None:
    """Update the Hessian of ``state`` with any ``new_pair``: by BFGS, or from the BHHH matrix of its point."""
    new_pairs = [] if new_pair is None else [new_pair]
    state.secant_pairs += new_pairs
    corrections = new_pairs
    if state.uses_bhhh:
        state.hessian = state.point.bhhh_hessian
        corrections = state.secant_pairs[-BHHH_CORRECTION_COUNT:]
    for step, gradient_change in corrections:
        state.hessian = update_bfgs(state.hessian, step, gradient_change)


def _build_model(
    point: MarginalLikelihood, hessian: FloatArray, scales: FloatArray, is_free: BoolArray
) -> QuadraticModel:
    """Return the model of the OFV at ``point`` with ``hessian``, in coordinates ``is_free`` over ``scales``."""
    scaled_hessian = hessian[np.ix_(is_free, is_free)] * np.outer(scales, scales)
    return QuadraticModel(point.gradient[is_free] * scales, make_positive_definite(scaled_hessian))
