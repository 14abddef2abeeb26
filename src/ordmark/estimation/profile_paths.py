"""Tracing the profile likelihood of one weakly determined coordinate, for parameter draws.

A root is ``sqrt(delta OFV)``. Distances are in multiples of the coordinate's scale, `Optimum.coordinate_scales`.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.estimation.covariance import NORMAL_QUANTILE_975
from ordmark.estimation.optimizer import OptimizerOptions
from ordmark.estimation.optimum import NONSMOOTH_STATUSES, Optimum
from ordmark.estimation.parameter_draws import ProfilePath, compute_matrix_power
from ordmark.estimation.profile_search import ProfileNode, ProfileSide
from ordmark.estimation.trust_region import make_positive_definite
from ordmark.fits import ParameterStatus
from ordmark.integration import MarginalLikelihood

PATH_ROOT_SPACING = NORMAL_QUANTILE_975 / 4  # between a path's nodes, so that one is at the 95% limit
PATH_ROOT_TOLERANCES = (0.2, 0.2, 0.15, 0.04, 0.15, 0.25)  # at each multiple of the spacing; least at the 95% limit
FLAT_ROOT_TOLERANCE = PATH_ROOT_SPACING / 4  # a profile's flat end starts within this of its highest root

MAX_FIRST_STEP = 1
MAX_PATH_STEP = 2.0
MAX_PLATEAU_STEPS = 8  # the steps are lengthened so that this many reach from an estimate back to a coordinate of 0
MAX_PLATEAU_DISTANCE = 40.0  # beyond a coordinate of 0, within which the data may still exclude a value
MAX_FLAT_DISTANCE = 4.0  # over which any other flat profile is traced

NODE_OPTIONS = OptimizerOptions(tolerance=2e-3, max_iterations=30)  # of the optimization at each node

# The observed information regularizes the BHHH estimates of curvature, with the weight of this many subjects for each
# regular coordinate, and with at least the minimum weight.
PRIOR_SUBJECTS_PER_COORDINATE = 3
MIN_PRIOR_WEIGHT = 0.1

PathNode: TypeAlias = ProfileNode[MarginalLikelihood]


@dataclass(frozen=True)
class ProfilePathTracer:
    """Traces the profile of the coordinate ``coordinate_index``, starting at ``optimum``."""

    optimum: Optimum
    coordinate_index: int
    is_regular: BoolArray  # the coordinates that are drawn as normal
    is_optimized: BoolArray  # those that are optimized along the path, and whose first step the Hessian predicts
    is_free_undetermined: BoolArray  # those without a standard error that are optimized too
    is_sandwich: bool  # whether the fit has the sandwich covariance

    def trace_path(self) -> ProfilePath:
        """Return the path, with nodes on both sides out to 3 standard errors, or to where the OFV becomes flat."""
        is_one_sided = self._status in ("unbounded", "boundary")
        is_bounded = self.optimum.space.is_bounded[self.coordinate_index]
        inward_sign = -1 if self.optimum.point.coordinates[self.coordinate_index] > 0 else 1
        nodes_by_sign: dict[int, list[PathNode]] = {-1: [], 1: []}
        for sign in (inward_sign, -inward_sign):
            # Far outwards on a log scale, rates are so extreme that the likelihood is slow to compute.
            is_cheap = sign == inward_sign or not is_bounded
            crosses_plateau = is_one_sided or (self._status == "not identifiable" and is_cheap)
            nodes_by_sign[sign] = self._trace_side(sign, crosses_plateau=crosses_plateau)
            if is_one_sided and any(node.root_delta_ofv > PATH_ROOT_SPACING for node in nodes_by_sign[sign]):
                nodes_by_sign[-sign] = []  # the estimate represents all of the side to which it diverged
                break
        return self._assemble_path(lower_nodes=nodes_by_sign[-1], upper_nodes=nodes_by_sign[1])

    @property
    def _status(self) -> ParameterStatus:
        """The status of the profiled parameter."""
        return self.optimum.statuses[self.coordinate_index]

    @cached_property
    def _covariance(self) -> FloatArray:
        """The inverse information of the scaled coordinates that are profiled or in ``is_optimized``."""
        is_free = self.is_optimized.copy()
        is_free[self.coordinate_index] = True
        return self.optimum.invert_information(is_free)

    @property
    def _variance(self) -> float:
        """The profiled coordinate's entry in `_covariance`."""
        return self._covariance[self.coordinate_index, self.coordinate_index]

    @cached_property
    def _root_scale(self) -> float:
        """The ratio of the sandwich standard error to that from the information, by which the profile is widened."""
        if not self.is_sandwich or self._status != "estimated":
            return 1.0
        sandwich_covariance = self.optimum.apply_sandwich(self._covariance)
        return float(np.sqrt(sandwich_covariance[self.coordinate_index, self.coordinate_index] / self._variance))

    def _trace_side(self, sign: int, *, crosses_plateau: bool) -> list[PathNode]:
        """Return the nodes on the side ``sign``, without the estimate.

        With ``crosses_plateau``, a flat profile is traced much further, and in longer steps.
        """
        point = self.optimum.point
        max_step = MAX_PATH_STEP
        max_flat_distance = MAX_FLAT_DISTANCE
        if crosses_plateau:
            scale = self.optimum.coordinate_scales[self.coordinate_index]
            distance_to_zero = max(-sign * point.coordinates[self.coordinate_index] / scale, 0)
            max_step = max(MAX_PATH_STEP, distance_to_zero / MAX_PLATEAU_STEPS)
            max_flat_distance = distance_to_zero + MAX_PLATEAU_DISTANCE
        estimate_node = ProfileNode(distance=0.0, root_delta_ofv=0.0, result=point)
        side = ProfileSide(partial(self._optimize_node, sign), [estimate_node])
        side.extend_to_root(
            PATH_ROOT_SPACING * len(PATH_ROOT_TOLERANCES),
            first_step=min(PATH_ROOT_SPACING * np.sqrt(self._variance), MAX_FIRST_STEP),
            max_step=max_step,
            max_flat_distance=max_flat_distance,
        )
        for multiple, tolerance in enumerate(PATH_ROOT_TOLERANCES, start=1):
            side.find_crossing(multiple * PATH_ROOT_SPACING, tolerance)
        return _trim_flat_end(_select_finite_nodes(side.nodes))[1:]

    def _optimize_node(self, sign: int, distance: float, nodes: list[PathNode]) -> PathNode:
        """Return the node at ``distance`` on the side ``sign``, starting from the nearest of ``nodes``."""
        optimizer = self.optimum.optimizer
        is_free = self.is_optimized | self.is_free_undetermined
        neighbors = sorted(_select_finite_nodes(nodes), key=lambda node: abs(node.distance - distance))
        nearest = neighbors[0]
        step = (distance - nearest.distance) * self._estimate_tangent(sign, neighbors)

        # On a curved ridge, extrapolating the free coordinates can be worse than leaving them unchanged.
        candidates = [nearest.result.coordinates + np.where(is_free, 0, step)]
        if len(neighbors) > 1 or self._status not in NONSMOOTH_STATUSES:
            candidates.append(nearest.result.coordinates + step)
        initial_points = [
            optimizer.integrator(coordinates, nearest.result)
            for coordinates in candidates
            if optimizer.scaling.find_diverged_sd(coordinates) is None  # integrating over such an SD takes minutes
        ]
        point = min(initial_points, key=lambda initial_point: initial_point.ofv, default=None)
        if point is None or np.isinf(point.ofv):
            return ProfileNode(distance, np.inf, nearest.result)
        point = optimizer.run_trust_region(point, NODE_OPTIONS, is_free=is_free).point
        delta_ofv = max(point.ofv - self.optimum.point.ofv, 0)
        return ProfileNode(distance, delta_ofv**0.5 / self._root_scale, point)

    def _estimate_tangent(self, sign: int, neighbors: list[PathNode]) -> FloatArray:
        """Return the derivative of the coordinates with respect to the distance on the side ``sign``.

        It is the secant through the first two ``neighbors``. If there is only one, the Hessian predicts it.
        """
        if len(neighbors) > 1:
            first, second = neighbors[:2]
            return (second.result.coordinates - first.result.coordinates) / (second.distance - first.distance)
        return sign * self.optimum.coordinate_scales * self._covariance[self.coordinate_index] / self._variance

    def _assemble_path(self, lower_nodes: list[PathNode], upper_nodes: list[PathNode]) -> ProfilePath:
        """Return the path through ``lower_nodes``, the estimate and ``upper_nodes``. Both lists run outwards."""
        center = self.optimum.point
        points = [*(node.result for node in reversed(lower_nodes)), center, *(node.result for node in upper_nodes)]
        lower_roots = _compute_monotonic_roots(lower_nodes)
        upper_roots = _compute_monotonic_roots(upper_nodes)
        signed_roots = np.concatenate([-lower_roots[:0:-1], upper_roots])

        space = self.optimum.space
        lower_bound = space.lower_bounds[space.is_free][self.coordinate_index]
        upper_bound = space.upper_bounds[space.is_free][self.coordinate_index]
        has_lower_limit = np.isfinite(lower_bound) or lower_roots[-1] > NORMAL_QUANTILE_975
        has_upper_limit = np.isfinite(upper_bound) or upper_roots[-1] > NORMAL_QUANTILE_975
        return ProfilePath(
            coordinate_index=self.coordinate_index,
            node_boundaries=(signed_roots[1:] + signed_roots[:-1]) / 2,
            displacements=np.array([point.coordinates - center.coordinates for point in points]),
            deviation_transforms=np.array([self._compute_deviation_transform(point) for point in points]),
            delta_ofv=np.array([point.ofv - center.ofv for point in points]),
            center_index=len(lower_nodes),
            is_proper=bool(has_lower_limit and has_upper_limit),
        )

    def _compute_deviation_transform(self, point: MarginalLikelihood) -> FloatArray:
        """Return the matrix that maps the regular coordinates' spread at the estimates to their spread at ``point``.

        The subjects' gradients estimate the change of curvature. With few subjects that estimate has little weight,
        and the change of the coordinates' scales dominates.
        """
        optimum = self.optimum
        block = np.ix_(self.is_regular, self.is_regular)
        prior_subject_count = PRIOR_SUBJECTS_PER_COORDINATE * self.is_regular.sum()
        prior_weight = max(prior_subject_count / len(point.log_likelihood), MIN_PRIOR_WEIGHT)
        prior = prior_weight * make_positive_definite(optimum.information[block])
        center_scales = optimum.coordinate_scales[self.is_regular]
        node_scales = optimum.optimizer.scaling.compute_scales(point.coordinates)[self.is_regular]
        center_information = prior + optimum.point.bhhh_hessian[block] * np.outer(center_scales, center_scales) / 2
        node_information = prior + point.bhhh_hessian[block] * np.outer(node_scales, node_scales) / 2

        inverse_root = compute_matrix_power(center_information, -0.5)
        relative_spread = compute_matrix_power(inverse_root @ node_information @ inverse_root, -0.5)
        scaled_transform = inverse_root @ relative_spread @ compute_matrix_power(center_information, 0.5)
        return node_scales[:, None] * scaled_transform / center_scales


def _select_finite_nodes(nodes: list[PathNode]) -> list[PathNode]:
    """Return the ``nodes`` at which the model is defined."""
    return [node for node in nodes if np.isfinite(node.root_delta_ofv)]


def _compute_monotonic_roots(nodes: list[PathNode]) -> FloatArray:
    """Return 0 for the estimate, followed by the running maximum of the roots of ``nodes``."""
    return np.maximum.accumulate([0, *(node.root_delta_ofv for node in nodes)])


def _trim_flat_end(nodes: list[PathNode]) -> list[PathNode]:
    """Return ``nodes`` up to `MAX_FLAT_DISTANCE` past where the root stops increasing, so draws stay computable."""
    highest_root = max(node.root_delta_ofv for node in nodes)
    flat_start = next(node for node in nodes if node.root_delta_ofv > highest_root - FLAT_ROOT_TOLERANCE)
    return [node for node in nodes if node.distance <= flat_start.distance + MAX_FLAT_DISTANCE]
