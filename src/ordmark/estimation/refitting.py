"""The best fit from a nearby start, without standard errors, for analyses that need very many fits."""

from typing import TypedDict

import numpy as np

from ordmark.errors import InputError
from ordmark.estimation.change_points import find_change_point_candidates, maximize_over_change_points
from ordmark.estimation.context import EstimationContext
from ordmark.estimation.identifiability import is_identifiability_suspect
from ordmark.estimation.maximization import MaximizationResult, Maximizer, SearchStart
from ordmark.estimation.messages import NO_MINIMUM_MESSAGE, describe_issues
from ordmark.estimation.optimizer import OptimizerOptions, OptimizerStatus
from ordmark.estimation.orthogonalization import orthogonalize_space
from ordmark.integration import IntegratorStages, build_integrator_stages
from ordmark.model import ParameterSpace
from ordmark.spec import Method

REFIT_OPTIONS = OptimizerOptions(tolerance=5e-4, max_iterations=25)  # the tolerance is about 0.02 standard errors


class RefitResult(TypedDict):
    """The outcome of one fit. Checkpoints store it as JSON, so its keys are a stored format."""

    ofv: float
    estimates: dict[str, float]
    doubts: dict[str, str]  # the status of each parameter that is neither estimated nor profiled
    failure: str  # empty unless the fit failed


def refit_model(
    context: EstimationContext, method: Method, space: ParameterSpace, warm_start: SearchStart | None = None
) -> RefitResult:
    """Fit the problem in ``context`` by ``method``, from ``warm_start`` or else from the initial values of ``space``.

    With a warm start, the OFV is that of the intermediate stage. The Hessian, the identifiability probes and the
    restarts are skipped unless the search does not converge, or its approximate Hessian makes a coordinate suspect.
    """
    try:
        return _run_refit(context, method, space, warm_start)
    except (InputError, np.linalg.LinAlgError) as error:
        return RefitResult(ofv=np.nan, estimates=dict.fromkeys(space.names, np.nan), doubts={}, failure=str(error))


def _run_refit(
    context: EstimationContext, method: Method, space: ParameterSpace, warm_start: SearchStart | None
) -> RefitResult:
    """Do the work of `refit_model` with ``context``, ``method``, ``space`` and ``warm_start``, and raise any error."""
    if find_change_point_candidates(context, space):
        return _summarize_maximization(maximize_over_change_points(context, method, space))
    if warm_start is None:
        space = orthogonalize_space(context, space)
        stages = build_integrator_stages(method, context.likelihood, space)
    else:
        integrator = build_integrator_stages(method, context.likelihood, space).intermediate
        stages = IntegratorStages(coarse=integrator, intermediate=integrator, final=integrator)
    maximizer = Maximizer(context, stages)
    result = maximizer.maximize_locally(REFIT_OPTIONS, warm_start)
    point = result.point
    is_converged = result.status is OptimizerStatus.CONVERGED
    if not is_converged or is_identifiability_suspect(maximizer.optimizer, point, result.hessian):
        return _summarize_maximization(maximizer.maximize_fully(point))
    ofv = point.ofv if stages.final == stages.intermediate else stages.final(point.coordinates, point).ofv
    return RefitResult(ofv=ofv, estimates=space.compute_named_values(point.coordinates), doubts={}, failure="")


def _summarize_maximization(result: MaximizationResult) -> RefitResult:
    """Return the OFV, the estimates and the unusual statuses of ``result``."""
    statuses, _ = describe_issues(result.space, result.issues)
    named_statuses = zip(result.space.free_names, statuses, strict=True)
    return RefitResult(
        ofv=result.point.ofv,
        estimates=result.space.compute_named_values(result.point.coordinates),
        doubts={name: status for name, status in named_statuses if status not in ("estimated", "profiled")},
        failure=NO_MINIMUM_MESSAGE if result.has_unexplained_failure else "",
    )
