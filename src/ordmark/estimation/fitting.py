"""Evaluating and fitting a problem, from its initial values to a finished result."""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.estimation import messages
from ordmark.estimation.assembly import build_evaluation_fields, to_immutable_matrix
from ordmark.estimation.change_points import maximize_over_change_points
from ordmark.estimation.context import EstimationContext
from ordmark.estimation.covariance import build_estimates, compute_covariance
from ordmark.estimation.identifiability import compute_free_mask
from ordmark.estimation.initial_values import choose_initial_space
from ordmark.estimation.optimizer import Optimizer
from ordmark.estimation.orthogonalization import orthogonalize_space
from ordmark.estimation.scaling import ParameterScaling
from ordmark.fits import Estimate, Evaluation, Fit, OptionalFloatMatrix, ParameterStatus
from ordmark.integration import IntegratorStages, MarginalLikelihood, build_integrator_stages
from ordmark.model import EstimationProblem, ParameterSpace
from ordmark.progress import report_progress
from ordmark.spec import Method

MAX_REEVALUATION_DECREASE = 0.5  # estimates that are further from the new method's optimum, in OFV, get a note


class _Uncertainty(NamedTuple):
    """Each parameter's estimate and interval, the covariance of the free ones, and any ``notes`` on them."""

    estimates: tuple[Estimate, ...]
    covariance: OptionalFloatMatrix
    notes: list[str]


def evaluate_problem(problem: EstimationProblem, method: Method) -> Evaluation:
    """Return the OFV of ``problem`` by ``method``, at the model's values."""
    start_time = time.monotonic()
    space = problem.parameter_space.fix_parameters(problem.parameter_space.is_free)
    method = method.resolve_defaults(len(space.active_effect_indices))
    context = EstimationContext(replace(problem, parameter_space=space))
    context.validate_values(space.initial_values)
    point = _integrate_at_initial_values(context, build_integrator_stages(method, context.likelihood, space))
    notes = []
    if problem.unspecified_parameters:
        names = ", ".join(problem.unspecified_parameters)
        notes.append(f"The model gives no value for {names}; initial values from the data were used.")
    named_values = zip(space.names, space.initial_values.tolist(), strict=True)
    return Evaluation(
        **build_evaluation_fields(context, space, method, point, notes),
        entries=tuple(Estimate(name, value) for name, value in named_values),
        seconds=time.monotonic() - start_time,
    )


def fit_problem(
    problem: EstimationProblem,
    method: Method,
    *,
    covariance: str,
    check_exact: bool,
    disabled_restarts: Collection[str] = (),
) -> Fit:
    """Return the maximum likelihood fit of ``problem``.

    Args:
        problem: The model, bound to its data.
        method: How the random effects are integrated out.
        covariance: ``"information"`` or ``"sandwich"``.
        check_exact: Whether to compute the exact OFV at the estimates too.
        disabled_restarts: The names of restart strategies to leave out.
    """
    start_time = time.monotonic()
    method = method.resolve_defaults(len(problem.parameter_space.active_effect_indices))
    context = EstimationContext(problem, disabled_restarts)
    result = maximize_over_change_points(context, method, choose_initial_space(context))
    space = result.space
    point = result.point

    statuses, diagnoses = messages.describe_issues(space, result.issues)
    is_varied = compute_free_mask(result.issues, len(point.coordinates))
    is_converged = bool(result.is_converged)
    if is_converged:
        is_converged = compute_covariance(space, point, result.hessian, is_varied, is_sandwich=False) is not None
    if not is_converged:
        statuses = ["not converged" if status in ("estimated", "profiled") else status for status in statuses]
        if not result.has_diverged:  # otherwise an issue gives the cause
            diagnoses.insert(0, messages.describe_nonconvergence(problem, point))
    hessian = result.hessian if is_converged else None
    uncertainty = _compute_uncertainty(space, point, hessian, is_varied, statuses, covariance)
    diagnoses += messages.describe_memoryless_outcomes(context, space.compute_values(point.coordinates))
    exact_ofv = _compute_exact_ofv(context, space, method, point) if check_exact else None
    return Fit(
        **build_evaluation_fields(context, space, method, point, uncertainty.notes),
        entries=uncertainty.estimates,
        converged=is_converged,
        iterations=result.iteration_count,
        covariance_method=covariance,
        covariance_matrix=uncertainty.covariance,
        held=tuple(space.free_names[issue.fixed_index] for issue in result.issues),
        diagnoses=tuple(diagnoses),
        estimated_by=method,
        estimation_ofv=point.ofv,
        exact_ofv=exact_ofv,
        rows=problem.records.table.frame.sort_index().reset_index(drop=True),
        seconds=time.monotonic() - start_time,
    )


def reevaluate_fit(problem: EstimationProblem, fit: Fit, method: Method, *, covariance: str) -> Fit:
    """Return ``fit`` of ``problem`` with the same estimates, and its OFV and ``covariance`` by ``method``."""
    start_time = time.monotonic()
    estimates = fit.estimates
    space = problem.parameter_space
    space = space.with_initial_values(np.array([estimates[name] for name in space.names]))
    method = method.resolve_defaults(len(space.active_effect_indices))
    context = EstimationContext(problem)
    space = orthogonalize_space(context, space)
    stages = build_integrator_stages(method, context.likelihood, space)
    point = _integrate_at_initial_values(context, stages)

    integrator = stages.covariance_stage
    optimizer = Optimizer(integrator, ParameterScaling(context, space))
    hessian_point = point if integrator == stages.final else integrator(point.coordinates, point)
    hessian = optimizer.compute_hessian(hessian_point, point.bhhh_hessian)
    is_varied = ~np.isin(space.free_names, fit.held)
    statuses: list[ParameterStatus] = [entry.status for entry in fit.entries if entry.status != "fixed"]
    usable_hessian = hessian if fit.converged else None
    uncertainty = _compute_uncertainty(space, point, usable_hessian, is_varied, statuses, covariance)
    notes = uncertainty.notes
    if np.isfinite(hessian).all():
        decrease = optimizer.compute_expected_decrease(point, hessian, is_varied)
        if decrease > MAX_REEVALUATION_DECREASE:
            notes.append(
                f"These estimates are about {decrease:.1f} OFV points from the optimum of {method}. Refit by it."
            )
    fields = build_evaluation_fields(context, space, method, point, notes)
    fields["model"] = fit.model
    return replace(
        fit,
        **fields,
        entries=uncertainty.estimates,
        covariance_method=covariance,
        covariance_matrix=uncertainty.covariance,
        exact_ofv=None,
        digest="",  # so that it is computed again
        seconds=time.monotonic() - start_time,
    )


def _integrate_at_initial_values(context: EstimationContext, stages: IntegratorStages) -> MarginalLikelihood:
    """Return the marginal likelihood of ``context`` by the final one of ``stages``, at their initial values."""
    coordinates = stages.final.space.compute_initial_coordinates()
    if context.likelihood.refiners and stages.coarse != stages.final:
        # The coarse stage shows where to refine, so that the final one needs to run only once.
        context.compute_marginal_likelihood(stages.coarse, coordinates)
    return context.compute_marginal_likelihood(stages.final, coordinates)


def _compute_exact_ofv(
    context: EstimationContext, space: ParameterSpace, method: Method, point: MarginalLikelihood
) -> float:
    """Return the exact OFV of ``context`` at ``point`` of ``space``, which was computed by ``method``."""
    if method.name == "auto":
        return point.ofv
    report_progress("Computing the exact OFV")
    return build_integrator_stages(Method(), context.likelihood, space).final(point.coordinates).ofv


def _compute_uncertainty(
    space: ParameterSpace,
    point: MarginalLikelihood,
    hessian: FloatArray | None,
    is_varied: BoolArray,
    statuses: list[ParameterStatus],
    covariance_method: str,
) -> _Uncertainty:
    """Return the estimates at ``point`` of ``space``, with standard errors where they hold.

    Args:
        space: The parameters.
        point: The optimum.
        hessian: Of the OFV at the optimum. Without it there are no standard errors.
        is_varied: Whether each coordinate is left free by the identifiability issues.
        statuses: Of the free parameters. Only those that are ``"estimated"`` get a standard error.
        covariance_method: ``"information"`` or ``"sandwich"``.
    """
    covariance = np.full((len(is_varied), len(is_varied)), np.nan)
    notes = []
    is_sandwich = covariance_method == "sandwich"
    if hessian is not None and is_sandwich and len(point.log_likelihood) <= is_varied.sum():
        notes.append("The sandwich needs more subjects than parameters. Use the information matrix.")
    elif hessian is not None:
        full_covariance = compute_covariance(space, point, hessian, is_varied, is_sandwich=is_sandwich)
        if full_covariance is None:
            notes.append("The information matrix is not positive definite here, so there are no standard errors.")
        else:
            is_estimated = np.array(statuses, dtype=str) == "estimated"
            covariance = np.where(np.outer(is_estimated, is_estimated), full_covariance, np.nan)
    estimates = build_estimates(space, space.compute_values(point.coordinates), covariance, statuses)
    notes += messages.describe_near_bound_estimates(space, estimates)
    return _Uncertainty(estimates, to_immutable_matrix(covariance), notes)
