"""Building a fit's `ParameterSampler`: which coordinates are far from normal, and how their profiles combine."""

from dataclasses import dataclass, replace
from itertools import combinations, permutations

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.estimation.covariance import NORMAL_QUANTILE_975, compute_coordinate_covariance
from ordmark.estimation.optimum import NONSMOOTH_STATUSES, Optimum, has_full_covariance
from ordmark.estimation.orthogonalization import find_nonlinear_parameters
from ordmark.estimation.parameter_draws import ParameterSampler, PathSide, ProfilePath, compute_matrix_power
from ordmark.estimation.profile_paths import PATH_ROOT_SPACING, ProfilePathTracer
from ordmark.fits import Fit
from ordmark.model import EstimationProblem, ParameterSpace

# The largest standard errors of a scaled coordinate at which it is drawn as normal.
MAX_NONLINEAR_SCALED_SE = 0.5  # on a log scale, the curvature of exp() is then half a standard error at the 95% limit
MAX_LINEAR_SCALED_SE = 5.0  # beyond this, the likelihood is a plateau
# Two sides conflict if the delta OFV at both of their 95% limits differs by this much from the sum of their own.
CONFLICT_DELTA_OFV = 3.0


def build_parameter_sampler(
    problem: EstimationProblem, fit: Fit, *, only_if_improper: bool = False
) -> ParameterSampler:
    """Return the sampler of a converged ``fit``, whose fitted model ``problem`` binds to its data.

    With ``only_if_improper``, a fit with a full covariance gets the normal sampler unless a profile is improper. This
    suits importance sampling, whose weights correct any other departure from normality.
    """
    space = problem.parameter_space
    is_nonlinear = space.is_bounded | find_nonlinear_parameters(problem, space)
    normal_sampler = _build_normal_sampler(space, fit) if has_full_covariance(fit) else None
    if normal_sampler is not None and _is_well_determined(normal_sampler)[is_nonlinear].all():
        return normal_sampler
    optimum = Optimum.from_fit(problem, fit)
    weak_indices = _select_weak_coordinates(optimum, is_nonlinear)
    builder = _ProfileSamplerBuilder(optimum, weak_indices, is_sandwich=fit.covariance_method == "sandwich")
    profile_sampler = builder.build_sampler()
    if normal_sampler is not None and only_if_improper and all(path.is_proper for path in profile_sampler.paths):
        return normal_sampler
    return profile_sampler


def _build_normal_sampler(space: ParameterSpace, fit: Fit) -> ParameterSampler:
    """Return the sampler that is normal in the coordinates of ``space``, with the covariance of ``fit``."""
    center = space.compute_initial_coordinates()
    return ParameterSampler(
        space=space,
        center=center,
        is_regular=np.ones(len(center), dtype=bool),
        covariance_root=np.linalg.cholesky(compute_coordinate_covariance(space, fit)).astype(float),
    )


def _is_well_determined(normal_sampler: ParameterSampler) -> BoolArray:
    """Return whether each coordinate of ``normal_sampler`` has a standard error within `MAX_NONLINEAR_SCALED_SE`.

    The scale is 1 for the log or logit of a bounded parameter, and the absolute estimate for any other parameter.
    """
    standard_errors = np.linalg.norm(normal_sampler.covariance_root, axis=1)
    scales = np.where(normal_sampler.space.is_bounded, 1, np.abs(normal_sampler.center))
    return standard_errors <= MAX_NONLINEAR_SCALED_SE * scales


def _select_weak_coordinates(optimum: Optimum, is_nonlinear: BoolArray) -> list[int]:
    """Return the indices of the coordinates of ``optimum`` to profile.

    The non-smooth ones come first. Then the weakest is added, given those before it, until every remaining standard
    error is within its limit, which depends on ``is_nonlinear``.
    """
    weak_indices = [index for index, status in enumerate(optimum.statuses) if status in NONSMOOTH_STATUSES]
    max_errors = np.where(is_nonlinear, MAX_NONLINEAR_SCALED_SE, MAX_LINEAR_SCALED_SE)
    while True:
        is_free = ~np.isin(np.arange(len(max_errors)), weak_indices)
        error_ratios = np.sqrt(np.diag(optimum.invert_information(is_free))) / max_errors
        if error_ratios.max(initial=0) <= 1:
            return weak_indices
        weak_indices.append(int(error_ratios.argmax()))


@dataclass(frozen=True)
class _ProfileSamplerBuilder:
    """Builds the sampler that profiles the coordinates ``weak_indices`` of ``optimum``."""

    optimum: Optimum
    weak_indices: list[int]
    is_sandwich: bool

    @property
    def is_regular(self) -> BoolArray:
        """Whether each coordinate is drawn as normal."""
        return ~np.isin(np.arange(len(self.optimum.statuses)), self.weak_indices)

    @property
    def is_undetermined(self) -> BoolArray:
        """Whether each coordinate is weak and also has no standard error."""
        return ~self.is_regular & (np.array(self.optimum.statuses, dtype=str) != "estimated")

    def build_sampler(self) -> ParameterSampler:
        """Return the sampler. Each weak coordinate is traced with the earlier ones that have a standard error fixed."""
        paths = []
        is_optimized = ~self.is_undetermined
        for coordinate_index in self.weak_indices:
            is_optimized[coordinate_index] = False
            paths += self._trace_paths(coordinate_index, is_optimized.copy())
        sampler = ParameterSampler(
            space=self.optimum.space,
            center=self.optimum.point.coordinates,
            is_regular=self.is_regular,
            covariance_root=self._compute_covariance_root(),
            paths=paths,
        )
        return replace(sampler, conflicts=self._find_conflicts(sampler))

    def _compute_covariance_root(self) -> FloatArray:
        """Return a square root of the covariance of the regular coordinates, given the weak ones."""
        is_regular = self.is_regular
        covariance = self.optimum.invert_information(is_regular)
        if self.is_sandwich:
            covariance = self.optimum.apply_sandwich(covariance)
        scaled_root = compute_matrix_power(covariance[np.ix_(is_regular, is_regular)], 0.5)
        return scaled_root * self.optimum.coordinate_scales[is_regular, None]

    def _trace_paths(self, coordinate_index: int, is_optimized: BoolArray) -> list[ProfilePath]:
        """Return the paths of ``coordinate_index``, with the other undetermined coordinates fixed, free, or both.

        The two differ under separation. A slope changes one arm's probability only while the intercept is fixed, and
        the intercept changes the reference arm alone only while the slopes are free. The coordinates in
        ``is_optimized`` are free on every path.
        """
        is_other_undetermined = self.is_undetermined & (np.arange(len(is_optimized)) != coordinate_index)
        tracer = ProfilePathTracer(
            optimum=self.optimum,
            coordinate_index=coordinate_index,
            is_regular=self.is_regular,
            is_optimized=is_optimized,
            is_free_undetermined=is_other_undetermined,
            is_sandwich=self.is_sandwich,
        )
        free_path = tracer.trace_path()
        is_flat = free_path.delta_ofv.max() < PATH_ROOT_SPACING**2
        is_displaced = np.abs(free_path.displacements) > self.optimum.coordinate_scales
        displaces_others = is_displaced[:, is_other_undetermined].any()
        if not is_other_undetermined.any() or not (is_flat or displaces_others):
            return [free_path]
        fixed_path = replace(tracer, is_free_undetermined=np.zeros_like(is_other_undetermined)).trace_path()
        return [fixed_path] if is_flat else [fixed_path, free_path]

    def _find_conflicts(self, sampler: ParameterSampler) -> list[tuple[PathSide, PathSide]]:
        """Return the pairs of sides of ``sampler``'s paths whose delta OFVs at their 95% limits are not additive."""
        limit_nodes: dict[PathSide, int] = {}
        for path_index, path in enumerate(sampler.paths):
            for sign in (-1, 1):
                node_index = int(path.find_nodes(np.array(sign * NORMAL_QUANTILE_975)))
                if node_index != path.center_index:
                    limit_nodes[PathSide(path_index, sign)] = node_index
        conflicts = []
        for first, second in combinations(limit_nodes, 2):
            if first.path_index == second.path_index:
                continue
            node_by_path = {first.path_index: limit_nodes[first], second.path_index: limit_nodes[second]}
            if not self._is_additive(sampler, node_by_path):
                conflicts.append((first, second))
        return conflicts

    def _is_additive(self, sampler: ParameterSampler, node_by_path: dict[int, int]) -> bool:
        """Return whether the delta OFV at both of ``sampler``'s nodes in ``node_by_path`` is the sum of their own."""
        optimum = self.optimum
        for path_index, other_path_index in permutations(node_by_path):
            other_coordinate = sampler.paths[other_path_index].coordinate_index
            displacement = sampler.paths[path_index].displacements[node_by_path[path_index], other_coordinate]
            is_displaced = abs(displacement) > optimum.coordinate_scales[other_coordinate]
            if self.is_undetermined[other_coordinate] and is_displaced:
                return False  # this path displaced the other's coordinate along a plateau, by an arbitrary distance
        node_indices = np.array(
            [[node_by_path.get(index, path.center_index) for index, path in enumerate(sampler.paths)]]
        )
        coordinates = sampler.compute_coordinates(np.zeros((1, self.is_regular.sum())), node_indices)[0]
        if optimum.optimizer.scaling.find_diverged_sd(coordinates) is not None:
            return False
        delta_ofv = optimum.optimizer.integrator(coordinates, optimum.point).ofv - optimum.point.ofv
        return bool(abs(delta_ofv - sampler.sum_delta_ofv(node_indices)[0]) < CONFLICT_DELTA_OFV)
