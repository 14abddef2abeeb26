"""Maximizing the likelihood: locally from a point, or in full with its Hessian, identifiability and restarts."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.estimation.context import EstimationContext
from ordmark.estimation.identifiability import (
    IdentifiabilityIssue,
    IssueKind,
    compute_free_mask,
    compute_scaled_standard_errors,
    find_identifiability_issues,
)
from ordmark.estimation.optimizer import Optimizer, OptimizerOptions, OptimizerResult, OptimizerStatus
from ordmark.estimation.restart_strategies import LocalOptimum
from ordmark.estimation.restarts import find_lower_optimum, restart_with_sds_fixed
from ordmark.estimation.scaling import ParameterScaling
from ordmark.integration import AdaptiveIntegrator, IntegratorStages, MarginalLikelihood
from ordmark.likelihood import MESH_TOLERANCE
from ordmark.model import ParameterSpace
from ordmark.progress import report_progress

logger = logging.getLogger(__name__)

COARSE_OPTIONS = OptimizerOptions(tolerance=0.3, max_iterations=60)
COARSE_MESH_TOLERANCE = 1e-2  # for rates that vary, far from the optimum

MAX_CONFIRMATION_ROUNDS = 6
QUASI_NEWTON_OPTIONS = OptimizerOptions(tolerance=1e-4, max_iterations=40)
EXTRA_ITERATIONS_PER_COORDINATE = 2
NEWTON_OPTIONS = OptimizerOptions(tolerance=1e-6, max_iterations=25)
CONFIRMED_DELTA_OFV = 1e-3  # if the Newton steps lower the OFV by less, the Hessian is that of the optimum
MAX_LOG_SCALE_CHANGE = 0.1  # unless they changed a scale by more than this
NOISE_FLOOR_RATIO = 0.01  # a decrease below this proportion of the integration error means nothing
MAX_NOISE_FLOOR = 2e-3
NEWTON_NOISE_MULTIPLE = 2  # times the noise floor, which is added to the tolerance
CONFIRMATION_NOISE_MULTIPLE = 5
MIN_BHHH_SUBJECTS_PER_COORDINATE = 3  # with fewer, a search starts from the Hessian

MAX_LOCAL_OPTIMA = 6  # each lower than the last
FINAL_MESH_TOLERANCE = 2 * MESH_TOLERANCE  # at the optimum, only a mesh that is clearly too coarse is refined again
REFINED_OPTIONS = OptimizerOptions(tolerance=1e-6, max_iterations=30)

# Polishing takes the last steps with the final integrator.
POLISH_ERROR_RATIO = 0.1  # the tolerance, as a proportion of the integration error
MIN_POLISH_TOLERANCE = 1e-5
MAX_POLISH_ITERATIONS = 10
MAX_POLISH_ROUNDS = 2

CONVERGENCE_DELTA_OFV = 0.01  # the largest expected decrease of a converged fit, beyond half its integration error


class SearchStart(NamedTuple):
    """A ``point`` of the intermediate stage near the optimum, and optionally an approximate ``hessian`` there."""

    point: MarginalLikelihood
    hessian: FloatArray | None = None


class _ConfirmationOptions(NamedTuple):
    """The options of the two searches of a round, and the ``max_newton_decrease`` that confirms a minimum."""

    quasi_newton: OptimizerOptions
    newton: OptimizerOptions
    max_newton_decrease: float


class MaximizationResult(NamedTuple):
    """The end of a full maximization. ``point``, ``hessian`` and ``issues`` are in the coordinates of ``space``."""

    space: ParameterSpace
    point: MarginalLikelihood
    hessian: FloatArray
    issues: list[IdentifiabilityIssue]
    expected_decrease: float  # of the OFV by a further Newton step
    iteration_count: int

    @property
    def is_converged(self) -> bool:
        """Whether the point is a minimum. Coordinates with a kink are fixed, so nothing shows that if most have one."""
        kink_count = sum(issue.kind is IssueKind.KINK for issue in self.issues)
        if self.has_diverged or kink_count > max(len(self.point.coordinates) / 2, 1):
            return False
        return self.expected_decrease < CONVERGENCE_DELTA_OFV + (self.point.ofv_error or 0) / 2

    @property
    def has_diverged(self) -> bool:
        """Whether an effect grew beyond what can be computed."""
        return any(issue.kind in (IssueKind.DIVERGED_SD, IssueKind.EXTREME_LINK) for issue in self.issues)

    @property
    def has_unexplained_failure(self) -> bool:
        """Whether the search did not converge, and no issue says why."""
        return not (self.is_converged or self.has_diverged)


class Maximizer:
    """Maximizes the likelihood of ``context`` with the integrators of ``stages``, over their parameter space.

    Every fit goes through this class. ``progress_label`` names the work in progress reports and logs.
    """

    def __init__(self, context: EstimationContext, stages: IntegratorStages, progress_label: str = "Fitting") -> None:
        self.context = context
        self.stages = stages
        self.space = stages.intermediate.space
        self.scaling = ParameterScaling(context, self.space)
        self.optimizer = Optimizer(stages.intermediate, self.scaling, progress_label)
        self.iteration_count = 0

    def maximize_locally(self, options: OptimizerOptions, start: SearchStart | None = None) -> OptimizerResult:
        """Search under ``options`` from ``start``, or else the initial values, with the intermediate stage."""
        start = start or SearchStart(self._run_coarse_search())
        return self.optimizer.run_trust_region(start.point, options, hessian=start.hessian)

    def maximize_fully(self, start: MarginalLikelihood | None = None) -> MaximizationResult:
        """Find the optimum, its Hessian and its issues, from ``start`` near it, or else from the initial values."""
        point = start or self._run_coarse_search()
        for _ in range(MAX_LOCAL_OPTIMA):
            result = self._confirm_minimum(point)
            point = result.point
            logger.info("Search %s at OFV %.4f (iterations: %d)", result.status.value, point.ofv, self.iteration_count)
            diverged_index = self.scaling.find_diverged_sd(point.coordinates)
            if diverged_index is not None:
                direction = np.eye(len(point.coordinates))[diverged_index]
                issue = IdentifiabilityIssue(IssueKind.DIVERGED_SD, diverged_index, direction)
                return self._build_result(point, result.hessian, [issue])
            if not np.isfinite(result.hessian).all():
                break
            issues, lower_point = find_identifiability_issues(self.optimizer, point, result.hessian)
            if lower_point is None:
                standard_errors = compute_scaled_standard_errors(self.optimizer, point, result.hessian, issues)
                lower_point = find_lower_optimum(LocalOptimum(self.stages, self.scaling, point, standard_errors))
            if lower_point is None:
                return self._finish_optimum(result, issues)
            logger.info("Searching again from OFV %.4f", lower_point.ofv)
            point = lower_point
        return self._build_result(self.stages.final(point.coordinates, point), result.hessian, [])

    def _run_coarse_search(self) -> MarginalLikelihood:
        """Approach the optimum cheaply from the initial values, and return a point of the intermediate stage."""
        stages = self.stages
        initial_coordinates = self.space.compute_initial_coordinates()
        start = self.context.compute_marginal_likelihood(stages.coarse, initial_coordinates, COARSE_MESH_TOLERANCE)
        logger.info("%s from OFV %.4f", self.optimizer.progress_label, start.ofv)
        has_approximations = len(self.space.active_effect_indices) > 0 or bool(self.context.likelihood.refiners)
        if not has_approximations:
            return start
        coarse_optimizer = Optimizer(stages.coarse, self.scaling, f"{self.optimizer.progress_label} (coarse)")
        result = coarse_optimizer.run_trust_region(start, COARSE_OPTIONS)
        self.iteration_count += result.iteration_count
        logger.info("Coarse search %s at OFV %.4f", result.status.value, result.point.ofv)
        restart = restart_with_sds_fixed(coarse_optimizer, COARSE_OPTIONS, start, result.point)
        point = restart.lower_point or result.point
        was_refined = self.context.refine_approximations(stages.coarse, point)
        if was_refined or stages.coarse != stages.intermediate:
            return stages.intermediate(point.coordinates, point)
        return point

    def _confirm_minimum(self, point: MarginalLikelihood) -> OptimizerResult:
        """Search from ``point`` until the Hessian, which the result holds, confirms a minimum.

        A round is a quasi-Newton search, the Hessian where that ends, and Newton steps with the Hessian. If those steps
        gain almost nothing, the Hessian is that of the minimum.
        """
        options = _choose_confirmation_options(point)
        initial_hessian = None
        if len(point.log_likelihood) < MIN_BHHH_SUBJECTS_PER_COORDINATE * len(point.coordinates):
            initial_hessian = np.nan_to_num(self.optimizer.compute_hessian(point, point.bhhh_hessian))
        for _ in range(MAX_CONFIRMATION_ROUNDS):
            search = self._run_phase("quasi-Newton", point, options.quasi_newton, initial_hessian)
            if self.scaling.find_diverged_sd(search.point.coordinates) is not None:
                return search._replace(hessian=np.full_like(search.hessian, np.nan), status=OptimizerStatus.DIVERGED)
            hessian = self.optimizer.compute_hessian(search.point, search.hessian)
            is_finite = np.isfinite(hessian).all()
            newton = self._run_phase("Newton", search.point, options.newton, hessian if is_finite else search.hessian)
            if search.point.ofv - newton.point.ofv < options.max_newton_decrease:
                # A decrease this small can still carry the point far along a curved ridge, where the Hessian differs.
                if self._have_scales_changed(search.point, newton.point):
                    hessian = self.optimizer.compute_hessian(newton.point, newton.hessian)
                return newton._replace(hessian=hessian)
            point = newton.point
            initial_hessian = newton.hessian
        return newton._replace(hessian=hessian, expected_decrease=np.inf, status=OptimizerStatus.MAX_ITERATIONS)

    def _run_phase(
        self, phase: str, point: MarginalLikelihood, options: OptimizerOptions, hessian: FloatArray | None
    ) -> OptimizerResult:
        """Search from ``point`` and ``hessian`` under ``options``, logged as ``phase``, and count the iterations."""
        optimizer = replace(self.optimizer, progress_label=f"{self.optimizer.progress_label} ({phase})")
        result = optimizer.run_trust_region(point, options, hessian=hessian)
        self.iteration_count += result.iteration_count
        return result

    def _have_scales_changed(self, before: MarginalLikelihood, after: MarginalLikelihood) -> bool:
        """Return whether some scale differs by more than `MAX_LOG_SCALE_CHANGE` between ``before`` and ``after``."""
        ratios = self.scaling.compute_scales(before.coordinates) / self.scaling.compute_scales(after.coordinates)
        return bool(np.abs(np.log(ratios)).max(initial=0) > MAX_LOG_SCALE_CHANGE)

    def _finish_optimum(self, result: OptimizerResult, issues: list[IdentifiabilityIssue]) -> MaximizationResult:
        """Bring ``result`` to full accuracy, with the coordinates of ``issues`` fixed."""
        stages = self.stages
        point = result.point
        hessian = result.hessian
        is_free = compute_free_mask(issues, len(point.coordinates))
        was_refined = self.context.refine_approximations(stages.intermediate, point, FINAL_MESH_TOLERANCE)
        needs_polishing = isinstance(stages.final, AdaptiveIntegrator)
        if issues or (was_refined and not needs_polishing):
            if was_refined:
                point = stages.intermediate(point.coordinates, point)
            point = self.optimizer.run_trust_region(point, REFINED_OPTIONS, hessian=hessian, is_free=is_free).point
        if needs_polishing:
            point = self._polish_optimum(point, hessian, is_free)
        if stages.covariance_stage != stages.intermediate:
            accurate_hessian = Optimizer(stages.covariance_stage, self.scaling).compute_hessian(point, hessian)
            if np.isfinite(accurate_hessian).all():
                hessian = accurate_hessian
        logger.info("Final OFV %.4f", point.ofv)
        if not (issues or np.isfinite(result.expected_decrease)):
            return self._build_result(point, hessian, issues)
        expected_decrease = self.optimizer.compute_expected_decrease(point, hessian, is_free)
        return self._build_result(point, hessian, issues, expected_decrease)

    def _polish_optimum(self, point: MarginalLikelihood, hessian: FloatArray, is_free: BoolArray) -> MarginalLikelihood:
        """Take the last steps from ``point`` in the coordinates ``is_free``, with ``hessian`` and the final integrator.

        The nodes of the result are placed anew, so that ``evaluate`` gives the same OFV at the estimates.
        """
        report_progress("Integrating to full accuracy")
        logger.info("Polishing with the final integrator")
        integrator = self.stages.final
        optimizer = Optimizer(integrator, self.scaling, "Polishing")
        point = integrator(point.coordinates)
        tolerance = max(POLISH_ERROR_RATIO * (point.ofv_error or 0), MIN_POLISH_TOLERANCE)
        single_step = OptimizerOptions(tolerance, max_iterations=1, renew_nodes=True)  # nearly always enough
        point = optimizer.run_trust_region(point, single_step, hessian=hessian, is_free=is_free).point
        options = OptimizerOptions(tolerance, MAX_POLISH_ITERATIONS)
        for _ in range(MAX_POLISH_ROUNDS):
            result = optimizer.run_trust_region(point, options, hessian=hessian, is_free=is_free)
            if result.iteration_count == 0:
                break
            point = integrator(result.point.coordinates)
        return point

    def _build_result(
        self,
        point: MarginalLikelihood,
        hessian: FloatArray,
        issues: list[IdentifiabilityIssue],
        expected_decrease: float = np.inf,
    ) -> MaximizationResult:
        """Return ``point``, ``hessian`` and ``issues`` as a result; not converged without ``expected_decrease``."""
        return MaximizationResult(self.space, point, hessian, issues, expected_decrease, self.iteration_count)


def _choose_confirmation_options(point: MarginalLikelihood) -> _ConfirmationOptions:
    """Return the options for confirming a minimum near ``point``, loosened by its integration error."""
    noise_floor = min(NOISE_FLOOR_RATIO * (point.ofv_error or 0), MAX_NOISE_FLOOR)
    extra_iterations = EXTRA_ITERATIONS_PER_COORDINATE * len(point.coordinates)
    return _ConfirmationOptions(
        quasi_newton=OptimizerOptions(
            QUASI_NEWTON_OPTIONS.tolerance + noise_floor, QUASI_NEWTON_OPTIONS.max_iterations + extra_iterations
        ),
        newton=replace(NEWTON_OPTIONS, tolerance=NEWTON_OPTIONS.tolerance + NEWTON_NOISE_MULTIPLE * noise_floor),
        max_newton_decrease=CONFIRMED_DELTA_OFV + CONFIRMATION_NOISE_MULTIPLE * noise_floor,
    )
