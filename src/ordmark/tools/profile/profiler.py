"""The profile likelihood: fix one parameter, estimate the others again, and see how far the OFV rises."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ordmark.errors import InputError
from ordmark.estimation import (
    NORMAL_QUANTILE_975,
    PROFILE_ROOT_STEP,
    EstimationContext,
    Maximizer,
    OptimizerOptions,
    ParameterScaling,
    ProfileNode,
    ProfileSide,
    orthogonalize_space,
)
from ordmark.fits import Fit
from ordmark.integration import build_integrator_stages
from ordmark.model import EstimationProblem, constrain_values, unconstrain_values
from ordmark.tools.profile.result import ProfilePoint

PROFILE_OPTIONS = OptimizerOptions(tolerance=1e-4, max_iterations=100)
PROFILE_OFV_TOLERANCE = 0.02  # of a converged point, and of the interval's limit beyond the integration error
FIRST_STEP_IN_SCALES = 2  # where the Wald interval gives no first step
MAX_PROFILE_LOG_STEP = 2.0  # of a bounded parameter's coordinate
UNBOUNDED_FLAT_STEP_RATIO = 10  # the step along a flat profile of an unbounded parameter, to its first step
MAX_FLAT_PROFILE_STEPS = 12
BOUND_TOLERANCE = 1e-3  # a profile has reached a bound within this proportion of its distance from the estimate


class LikelihoodProfiler:
    """Follows one side of the profile of ``parameter_name`` in ``fit`` of ``problem``.

    It visits ``values``, or without them goes out to the limit of the 95% interval.
    """

    def __init__(
        self, problem: EstimationProblem, fit: Fit, parameter_name: str, values: Sequence[float] | None
    ) -> None:
        self.problem = problem
        self.fit = fit
        self.parameter_name = parameter_name
        self.values = values
        self.parameter_index = problem.parameter_space.names.index(parameter_name)
        self.lower_bound = problem.parameter_space.lower_bounds[self.parameter_index]
        self.upper_bound = problem.parameter_space.upper_bounds[self.parameter_index]
        self.optimum_point = ProfilePoint(fit.estimates[parameter_name], fit.ofv, True, fit.estimates)

    def __call__(self, sign: int) -> tuple[float | None, list[dict[str, Any]]]:
        """Return the interval's limit on the side ``sign``, and the fields of the points visited."""
        context = EstimationContext(self.problem)  # each side refines its own, so their order does not matter
        limit = None
        points = [self.optimum_point]
        if self.values is None:
            limit, points = self._find_limit(context, sign)
        else:
            side_values = {value for value in self.values if sign * (value - self.optimum_point.value) > 0}
            for value in sorted(side_values, reverse=sign < 0):
                points.append(self._fit_at(context, value, points[-1]))
        return limit, [asdict(point) for point in points[1:]]

    def _fit_at(self, context: EstimationContext, value: float, neighbour: ProfilePoint) -> ProfilePoint:
        """Return the best fit of ``context`` with the parameter at ``value``, from the estimates of ``neighbour``."""
        space = self.problem.parameter_space
        start = neighbour if np.isfinite(neighbour.ofv) else self.optimum_point
        is_profiled = np.arange(len(space.names)) == self.parameter_index
        initial_values = np.where(is_profiled, value, [start.estimates[name] for name in space.names])
        space = space.with_initial_values(initial_values).fix_parameters(is_profiled)
        try:
            context.validate_values(space.initial_values)
            space = orthogonalize_space(context, space)
            stages = build_integrator_stages(self.fit.method, context.likelihood, space)
            maximizer = Maximizer(context, stages, f"Profiling {self.parameter_name} at {value:.4g}")
            result = maximizer.maximize_locally(PROFILE_OPTIONS)
        except InputError:
            return ProfilePoint(value, np.inf, False, dict.fromkeys(space.names, np.nan))
        coordinates = result.point.coordinates
        ofv = result.point.ofv if stages.final == stages.intermediate else stages.final(coordinates).ofv
        is_converged = result.expected_decrease < PROFILE_OFV_TOLERANCE
        return ProfilePoint(value, ofv, is_converged, space.compute_named_values(coordinates))

    def _find_limit(self, context: EstimationContext, sign: int) -> tuple[float | None, list[ProfilePoint]]:
        """Return the limit on the side ``sign`` for ``context``, and the points visited.

        The limit is the parameter's bound if the OFV stays below the critical value up to it.
        """
        entry = self.fit.entries[self.parameter_index]
        bound = float(self.upper_bound if sign > 0 else self.lower_bound)
        center = self._unconstrain_value(entry.estimate)
        is_nearer_bound = np.isinf(self.upper_bound - self.lower_bound) or sign * center > 0
        if entry.status == "boundary" and np.isfinite(bound) and is_nearer_bound:
            return bound, [self.optimum_point]

        def compute_value(distance: float) -> float:
            """Return the parameter's value where its coordinate is ``distance`` from the estimate's."""
            return float(constrain_values(np.array(center + sign * distance), self.lower_bound, self.upper_bound))

        def optimize_node(distance: float, nodes: list[ProfileNode[ProfilePoint]]) -> ProfileNode[ProfilePoint]:
            """Return the node at ``distance``, starting from the nearest of ``nodes`` on its inner side."""
            inner_node = [node for node in nodes if node.distance < distance][-1]
            point = self._fit_at(context, compute_value(distance), inner_node.result)
            return ProfileNode(distance, max(point.ofv - self.fit.ofv, 0) ** 0.5, point)

        first_step = self._choose_first_step(context, center, entry.upper if sign > 0 else entry.lower)
        is_bounded = np.isfinite([self.lower_bound, self.upper_bound]).any()
        flat_step = MAX_PROFILE_LOG_STEP if is_bounded else UNBOUNDED_FLAT_STEP_RATIO * first_step
        side = ProfileSide(optimize_node, [ProfileNode(0.0, 0.0, self.optimum_point)])
        side.extend_to_root(
            NORMAL_QUANTILE_975,
            first_step=first_step,
            max_step=MAX_PROFILE_LOG_STEP if is_bounded else np.inf,
            max_flat_distance=MAX_FLAT_PROFILE_STEPS * flat_step,
        )
        ofv_tolerance = PROFILE_OFV_TOLERANCE + (self.fit.ofv_error or 0)
        distance = side.find_crossing(NORMAL_QUANTILE_975, ofv_tolerance / (2 * NORMAL_QUANTILE_975))
        points = [node.result for node in side.nodes]
        if distance is not None:
            return compute_value(distance), points
        has_reached_bound = abs(points[-1].value - bound) < BOUND_TOLERANCE * abs(entry.estimate - bound)
        return (bound if has_reached_bound else None), points

    def _choose_first_step(self, context: EstimationContext, center: float, wald_limit: float | None) -> float:
        """Return the first step from the coordinate ``center``, by ``wald_limit`` or the scale in ``context``."""
        if wald_limit is not None and np.isfinite(self._unconstrain_value(wald_limit)):
            return PROFILE_ROOT_STEP * abs(self._unconstrain_value(wald_limit) - center) / NORMAL_QUANTILE_975
        space = self.problem.parameter_space
        scales = ParameterScaling(context, space).compute_scales(space.compute_initial_coordinates())
        return FIRST_STEP_IN_SCALES * scales[space.free_names.index(self.parameter_name)]

    def _unconstrain_value(self, value: float) -> float:
        """Return the coordinate of the parameter's ``value``."""
        return float(unconstrain_values(np.array(value), self.lower_bound, self.upper_bound))
