"""Estimating a hazard's change point by profiling, because the likelihood has a kink in it at every visit."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.errors import InputError
from ordmark.estimation.context import EstimationContext
from ordmark.estimation.identifiability import IdentifiabilityIssue, IssueKind
from ordmark.estimation.maximization import MaximizationResult, Maximizer
from ordmark.estimation.optimizer import OptimizerOptions
from ordmark.estimation.orthogonalization import orthogonalize_space
from ordmark.expressions import Name
from ordmark.families import CHANGE_POINT
from ordmark.integration import build_integrator_stages
from ordmark.model import ParameterSpace
from ordmark.spec import Method

CHANGE_POINT_OPTIONS = OptimizerOptions(tolerance=1e-3, max_iterations=60)
CHANGE_POINT_GRID_SIZE = 12  # times that are tried in one round
MAX_SWEEPS = 2  # over several change points, each of which is profiled given the others
MIN_EXACT_EVENTS = 10  # on each side of a change point, or a third of the events if that is fewer
SLOPE_TEST_DIVISOR = 20  # the profile's slope towards a neighbouring visit is tested at 1/20 of the gap
TIME_TOLERANCE_DIVISOR = 50  # a change point between two visits is located to 1/50 of their gap


class _ProfilePoint(NamedTuple):
    """The ``ofv`` at one change point, and a ``space`` whose initial values are the estimates there."""

    ofv: float
    space: ParameterSpace


def maximize_over_change_points(
    context: EstimationContext, method: Method, space: ParameterSpace
) -> MaximizationResult:
    """Maximize the likelihood of ``context`` by ``method`` over ``space``, profiling any free change point.

    The Hessian of the other parameters is that with each change point fixed at its estimate.
    """
    candidates = find_change_point_candidates(context, space)
    is_change_point = np.isin(space.names, list(candidates))
    smooth_space = space.fix_parameters(is_change_point) if candidates else space
    smooth_space = orthogonalize_space(context, smooth_space, validate_bounds=True)
    for _ in range(min(len(candidates), MAX_SWEEPS)):
        for name, times in candidates.items():
            smooth_space = _profile_change_point(context, method, smooth_space, name, times)
    stages = build_integrator_stages(method, context.likelihood, smooth_space)
    result = Maximizer(context, stages).maximize_fully()
    if not candidates:
        return result
    return _add_change_points(context, method, result, space.is_free)


def find_change_point_candidates(context: EstimationContext, space: ParameterSpace) -> dict[str, FloatArray]:
    """Return, for each free change point of ``space``, the limits of each event's interval in ``context``."""
    candidates: dict[str, FloatArray] = {}
    for term in context.problem.terms:
        program = term.program
        steps = term.transitions.steps
        events = steps.select_steps(program.scale.is_exit(steps.score_code))
        event_times = context.problem.records.time[events.row_index]
        for predictor, expression in zip(program.predictor_terms, program.predictors.expressions, strict=True):
            if predictor.name == CHANGE_POINT and isinstance(expression, Name) and expression.name in space.free_names:
                name = expression.name
                times = np.r_[candidates.get(name, []), events.start_time, event_times]
                candidates[name] = _select_candidates(space, name, times, np.sort(event_times[events.is_exact_event]))
    return candidates


def _select_candidates(space: ParameterSpace, name: str, times: FloatArray, exact_times: FloatArray) -> FloatArray:
    """Return the ``times`` that the change point ``name`` of ``space`` can take, or else its initial value.

    Each of the hazard's two shapes needs an event on its side, and several of the sorted ``exact_times``: the density
    is unbounded where a shape has only one such event.
    """
    index = space.names.index(name)
    is_usable = (times >= space.lower_bounds[index]) & (times <= space.upper_bounds[index])
    is_usable &= (times > 0) & (times < times.max(initial=0))
    if exact_times.size:
        event_count = max(min(MIN_EXACT_EVENTS, len(exact_times) // 3), 1)
        is_usable &= (times >= exact_times[event_count - 1]) & (times < exact_times[-event_count])
    return np.sort(times[is_usable]) if is_usable.any() else space.initial_values[[index]]


def _profile_change_point(
    context: EstimationContext, method: Method, space: ParameterSpace, name: str, candidates: FloatArray
) -> ParameterSpace:
    """Return ``space`` at the best fit of ``context`` by ``method``, over ``candidates`` for parameter ``name``."""
    profile: dict[float, _ProfilePoint] = {}

    def compute_ofv(time: float) -> float:
        """Return the OFV with the change point at ``time``. The search starts from the nearest finished fit."""
        if time not in profile:
            nearest_time = min(profile, key=lambda fitted_time: abs(fitted_time - time), default=None)
            nearest_space = space if nearest_time is None else profile[nearest_time].space
            values = nearest_space.initial_values.copy()
            values[space.names.index(name)] = time
            profile[time] = _fit_others(context, method, space.with_initial_values(values), time)
        return profile[time].ofv

    _search_times(compute_ofv, candidates)
    return min(profile.values(), key=lambda point: point.ofv).space


def _fit_others(context: EstimationContext, method: Method, space: ParameterSpace, time: float) -> _ProfilePoint:
    """Fit the free parameters of ``space`` to ``context`` by ``method``, with a change point fixed at ``time``."""
    stages = build_integrator_stages(method, context.likelihood, space)
    try:
        point = Maximizer(context, stages, f"Change point at {time:g}").maximize_locally(CHANGE_POINT_OPTIONS).point
    except InputError:
        return _ProfilePoint(np.inf, space)
    return _ProfilePoint(point.ofv, space.with_initial_values(space.compute_values(point.coordinates)))


def _search_times(compute_ofv: Callable[[float], float], candidates: FloatArray) -> None:
    """Call ``compute_ofv`` on ever finer grids of ``candidates``, and then between the best and its neighbours."""
    from scipy.optimize import minimize_scalar

    while True:
        times = np.unique(candidates)
        is_last_round = len(times) <= CHANGE_POINT_GRID_SIZE
        grid = times if is_last_round else np.unique(np.r_[_select_quantiles(candidates), _select_quantiles(times)])
        best_index = int(np.argmin([compute_ofv(time) for time in grid.tolist()]))
        best_time = grid[best_index]
        lower_time = grid[max(best_index - 1, 0)]
        upper_time = grid[min(best_index + 1, len(grid) - 1)]
        if is_last_round:
            break
        candidates = times[(times >= lower_time) & (times <= upper_time)]
    for neighbour in {lower_time, upper_time} - {best_time}:
        gap = neighbour - best_time
        if compute_ofv(best_time + gap / SLOPE_TEST_DIVISOR) < compute_ofv(best_time):
            bounds = min(neighbour, best_time), max(neighbour, best_time)
            minimize_scalar(compute_ofv, bounds=bounds, options={"xatol": abs(gap) / TIME_TOLERANCE_DIVISOR})


def _select_quantiles(times: FloatArray) -> FloatArray:
    """Return half a grid of ``times``, at evenly spaced quantiles."""
    return np.quantile(times, np.linspace(0, 1, CHANGE_POINT_GRID_SIZE // 2 + 1), method="nearest")


def _add_change_points(
    context: EstimationContext, method: Method, result: MaximizationResult, is_free: BoolArray
) -> MaximizationResult:
    """Return ``result``, a fit of ``context`` by ``method``, with ``is_free``, which frees the change points."""
    is_smooth = result.space.is_free[is_free]  # (coordinate,)
    unit_vectors = np.eye(len(is_smooth))

    def embed_matrix(matrix: FloatArray) -> FloatArray:
        """Return the identity, with ``matrix`` in the rows and columns of the smooth coordinates."""
        embedded = unit_vectors.copy()
        embedded[np.ix_(is_smooth, is_smooth)] = matrix
        return embedded

    basis = None if result.space.basis is None else embed_matrix(result.space.basis)
    space = replace(result.space, is_free=is_free, basis=basis)
    smooth_indices = np.flatnonzero(is_smooth).tolist()
    issues = [
        IdentifiabilityIssue(kind, smooth_indices[fixed_index], direction @ unit_vectors[is_smooth])
        for kind, fixed_index, direction in result.issues
    ]
    for index in np.flatnonzero(~is_smooth).tolist():
        issues.append(IdentifiabilityIssue(IssueKind.PROFILED, index, unit_vectors[index]))
    coordinates = space.compute_initial_coordinates()
    coordinates[is_smooth] = result.point.coordinates
    point = build_integrator_stages(method, context.likelihood, space).final(coordinates)
    return result._replace(space=space, point=point, hessian=embed_matrix(result.hessian), issues=issues)
