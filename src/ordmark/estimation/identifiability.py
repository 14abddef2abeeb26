"""Finding the parameters that the data do not determine.

The Hessian only raises a suspicion. A suspect coordinate is then moved in both directions while the others are
optimized again, and is classified by what the OFV does. Distances are in the scales of `ParameterScaling`.
"""

import logging
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.estimation.optimizer import Optimizer, OptimizerOptions, OptimizerResult
from ordmark.estimation.trust_region import MIN_HESSIAN_EIGENVALUE, make_positive_definite
from ordmark.integration import MarginalLikelihood
from ordmark.progress import report_progress

logger = logging.getLogger(__name__)

# A coordinate is suspect if its standard error exceeds so many scales.
SUSPECT_BOUNDED_SCALED_SE = 2.0
SUSPECT_UNBOUNDED_SCALED_SE = 5.0
BHHH_ALLOWANCE = 10  # the BHHH matrix is noisy, so it raises a suspicion only with this many times its curvature
MIN_SUBJECTS_PER_COORDINATE = 2  # with fewer, the BHHH matrix is nearly singular whatever the model

NEGLIGIBLE_DELTA_OFV = 0.01
MAX_OFV_NOISE = 0.1  # the most integration noise that widens the margin of a negligible change
CLEAR_DELTA_OFV = 0.3  # an increase that ends a probe

MAX_CURVATURE_RATIO = 30  # of the Hessian to the BHHH matrix; more suggests a kink
MIN_KINK_CURVATURE = 2  # per scale squared; a coordinate with less is tested for flatness, not for a kink
SMOOTH_INCREASE_RANGE = (0.25, 1)  # of the two increases half a standard error away, whose sum is 0.5 if smooth
MAX_SMOOTH_LINK = 150  # beyond this, the families' clipping and rounding make kinks of their own

PROBE_TOLERANCE = 1e-3
MAX_PROBE_ITERATIONS = 25
INITIAL_PROBE_STEP = 0.5
MIN_PROBE_STEP_FRACTION = 0.01  # of the probe's distance
PROBE_STEP_GROWTH = 1.5
PROBE_MARGIN = 3  # a probe passes the initial value by this distance; further travel suggests divergence
MAX_UNBOUNDED_PROBE_DISTANCE = 100
MIN_PROBE_STANDARD_ERRORS = 0.2  # of an unbounded coordinate, so that a real increase would be measurable
QUADRATIC_RATIO_RANGE = (0.5, 2)  # an increase within these multiples of the predicted one confirms the Hessian
MAX_WEAK_INCREASE_RATIO = 10  # to the predicted increase; with more, the standard error does not describe the OFV
MAX_PLATEAU_DISTANCE = 25
PLATEAU_STEP_RANGE = (1, 4)

MIN_EIGENVECTOR_RATIO = 0.1  # a coordinate belongs to a direction if its component is this much of the largest
MIN_DISPLACEMENT_RATIO = 0.005  # a coordinate that moves less than this times the probed one never belongs to it
CLEAR_DISPLACEMENT_RATIO = 0.25  # and one that moves more than this always does


class IssueKind(Enum):
    """Why some coordinates have no standard error."""

    ONE_SIDED_FLAT = auto()  # the OFV is lowest at a bound or at infinity
    FLAT = auto()  # the OFV is constant in both directions
    NEARLY_FLAT = auto()  # its curvature is too small to measure
    KINK = auto()
    EXTREME_LINK = auto()  # a kink, where a link is beyond `MAX_SMOOTH_LINK`
    DIVERGED_SD = auto()
    PROFILED = auto()  # a change point


class IdentifiabilityIssue(NamedTuple):
    """A direction in which the OFV has no regular minimum."""

    kind: IssueKind
    fixed_index: int  # the coordinate that is fixed to remove the direction
    direction: FloatArray  # the displacement of each coordinate, or 0 where it is negligible


class IdentifiabilityResult(NamedTuple):
    """The ``issues`` at an optimum. If a probe found a ``lower_point``, it was no optimum, and there are no issues."""

    issues: list[IdentifiabilityIssue]
    lower_point: MarginalLikelihood | None = None


def find_identifiability_issues(
    optimizer: Optimizer, optimum: MarginalLikelihood, hessian: FloatArray
) -> IdentifiabilityResult:
    """Return the issues at ``optimum``, where the OFV of ``optimizer`` has ``hessian``."""
    prober = _Prober(optimizer, optimum, hessian)
    try:
        prober.probe_kinks()
        prober.probe_suspects()
    except _LowerOfvError as error:
        return IdentifiabilityResult([], error.point)
    prober.fix_nearly_flat_directions()
    issues = prober.issues
    has_kink = any(issue.kind is IssueKind.KINK for issue in issues)
    if has_kink and optimizer.scaling.compute_max_abs_link(optimum.coordinates) > MAX_SMOOTH_LINK:
        issues = [
            issue._replace(kind=IssueKind.EXTREME_LINK) if issue.kind is IssueKind.KINK else issue for issue in issues
        ]
    return IdentifiabilityResult(issues)


def is_identifiability_suspect(optimizer: Optimizer, point: MarginalLikelihood, hessian: FloatArray) -> bool:
    """Return whether a coordinate of ``optimizer`` is near to being suspect at ``point``, by ``hessian`` or by BHHH.

    Both matrices are approximations, so half the usual standard error is enough.
    """
    prober = _Prober(optimizer, point, hessian)
    return any(
        (prober.compute_standard_errors(matrix) > prober.suspect_standard_errors / 2).any()
        for matrix in (hessian, point.bhhh_hessian)
    )


def compute_scaled_standard_errors(
    optimizer: Optimizer, optimum: MarginalLikelihood, hessian: FloatArray, issues: list[IdentifiabilityIssue]
) -> FloatArray:
    """Return the standard errors that ``hessian`` gives at ``optimum``, in the scales of ``optimizer``.

    They are infinite for coordinates that have a part in any of ``issues``.
    """
    has_issue = np.any([issue.direction for issue in issues], axis=0)
    standard_errors = _Prober(optimizer, optimum, hessian).compute_standard_errors(hessian)
    return np.where(has_issue, np.inf, standard_errors)


def compute_free_mask(issues: list[IdentifiabilityIssue], coordinate_count: int) -> BoolArray:
    """Return whether each of ``coordinate_count`` coordinates is left free by ``issues``."""
    return ~np.isin(np.arange(coordinate_count), [issue.fixed_index for issue in issues])


class _LowerOfvError(Exception):
    """Ends all probing, because the OFV at ``point`` is below that of the supposed optimum."""

    def __init__(self, point: MarginalLikelihood) -> None:
        self.point = point


class _Prober:
    """Probes the OFV of ``optimizer`` around ``optimum``. Each issue fixes a coordinate for later probes."""

    def __init__(self, optimizer: Optimizer, optimum: MarginalLikelihood, hessian: FloatArray) -> None:
        self.optimizer = optimizer
        self.integrator = optimizer.integrator
        self.space = optimizer.integrator.space
        self.optimum = optimum
        self.hessian = hessian
        self.scales = optimizer.scaling.compute_scales(optimum.coordinates)
        self.unit_vectors = np.eye(len(self.scales))
        self.suspect_standard_errors = np.where(
            self.space.is_bounded, SUSPECT_BOUNDED_SCALED_SE, SUSPECT_UNBOUNDED_SCALED_SE
        )
        self.issues: list[IdentifiabilityIssue] = []

    def probe_kinks(self) -> None:
        """Add an issue for each coordinate in which the OFV has a kink.

        At a kink the gradient never vanishes, or its differences give a curvature that the OFV does not confirm.
        """
        curvatures = np.diag(self.hessian)
        is_too_sharp = curvatures > MAX_CURVATURE_RATIO * np.diag(self.optimum.bhhh_hessian)
        has_gradient = self.optimum.gradient**2 > 2 * NEGLIGIBLE_DELTA_OFV * curvatures
        is_curved = curvatures * self.scales**2 > MIN_KINK_CURVATURE
        min_increase, max_increase = SMOOTH_INCREASE_RANGE
        for index in np.flatnonzero((is_too_sharp | has_gradient) & is_curved).tolist():
            standard_error = np.sqrt(2 / self.hessian[index, index])
            step = standard_error * self.unit_vectors[index] / 2
            ends = [self.integrator(self.optimum.coordinates + sign * step, self.optimum) for sign in (1, -1)]
            total_increase = sum(self._measure_increase(end) for end in ends)
            if not min_increase < total_increase < max_increase:
                self.issues.append(IdentifiabilityIssue(IssueKind.KINK, index, self.unit_vectors[index]))

    def probe_suspects(self) -> None:
        """Probe each coordinate whose standard error is suspect, the most suspect first, and add any issue."""
        matrices = [self.hessian]
        if len(self.optimum.log_likelihood) > MIN_SUBJECTS_PER_COORDINATE * len(self.scales):
            # On a curved ridge the Hessian shows a curvature that is not there, but the BHHH matrix does not.
            matrices.append(BHHH_ALLOWANCE * self.optimum.bhhh_hessian)
        limits = self.suspect_standard_errors.copy()
        while True:
            suspicion = np.max([self.compute_standard_errors(matrix) for matrix in matrices], axis=0) / limits
            if not suspicion.max(initial=0) > 1:
                return
            index = int(suspicion.argmax())
            limits[index] = np.inf
            name = self.space.free_names[index]
            report_progress(f"Checking that {name} can be estimated")
            issue = self._probe_flatness(index)
            logger.info("Probed %s: %s", name, issue.kind.name.lower() if issue else "weakly determined")
            if issue:
                self.issues.append(issue)

    def fix_nearly_flat_directions(self) -> None:
        """Add an issue for each ridge whose profile barely rises, so that its curvature comes out just below 0."""
        min_eigenvalue = -2 / SUSPECT_BOUNDED_SCALED_SE**2
        while self._get_free_mask().any():
            eigenvalues, eigenvectors = self._decompose_matrix(self.hessian)
            if not min_eigenvalue < eigenvalues[0] <= 0:
                return
            eigenvector = eigenvectors[:, 0]
            ratios = np.abs(eigenvector) / np.abs(eigenvector).max()
            direction = np.where(ratios > MIN_EIGENVECTOR_RATIO, eigenvector * self.scales, 0)
            self.issues.append(IdentifiabilityIssue(IssueKind.NEARLY_FLAT, int(ratios.argmax()), direction))

    def compute_standard_errors(self, hessian: FloatArray) -> FloatArray:
        """Return the scaled standard errors that ``hessian`` implies, if a negative curvature counts as none."""
        eigenvalues, eigenvectors = self._decompose_matrix(hessian)
        return np.sqrt(2 * eigenvectors**2 @ (1 / np.maximum(eigenvalues, MIN_HESSIAN_EIGENVALUE)))

    def _probe_flatness(self, index: int) -> IdentifiabilityIssue | None:
        """Profile the coordinate ``index`` in both directions, and return its issue, or None if it has a minimum."""
        covariance = self._compute_covariance()
        standard_error = np.sqrt(covariance[index, index])
        initial_coordinate = self.space.compute_initial_coordinates()[index]
        distance_from_start = abs(self.optimum.coordinates[index] - initial_coordinate) / self.scales[index]
        distance = distance_from_start + PROBE_MARGIN
        if not self.space.is_bounded[index]:
            distance = max(distance, min(MIN_PROBE_STANDARD_ERRORS * standard_error, MAX_UNBOUNDED_PROBE_DISTANCE))
        distance = min(distance, standard_error)
        predicted_increase = (distance / standard_error) ** 2
        tangent = covariance[index] / covariance[index, index] * self.scales  # of the profile
        steps = {sign: sign * distance * tangent for sign in (1, -1)}
        ends = {sign: self._follow_profile(index, step, predicted_increase) for sign, step in steps.items()}
        increases = {sign: self._measure_increase(end) for sign, end in ends.items()}

        low_side = min(increases, key=lambda sign: increases[sign])
        if 0 < increases[low_side] < MAX_WEAK_INCREASE_RATIO * predicted_increase:
            return None
        is_low_side_flat = increases[low_side] == 0
        is_high_side_flat = increases[-low_side] == 0
        displacement = ends[low_side].coordinates - self.optimum.coordinates if is_low_side_flat else steps[low_side]
        direction = self._drop_negligible_components(index, displacement)
        if np.count_nonzero(direction) == 1:
            # The plateau is crossed at a kink too, because a lower OFV may lie on the way.
            issue = self._cross_plateau(index, [1, -1] if is_high_side_flat else [-low_side])
            return issue if is_low_side_flat else IdentifiabilityIssue(IssueKind.KINK, index, direction)

        # Parameters that diverge together have come a long way, or go on in a straight line. Otherwise it is a ridge.
        is_straight = np.allclose(ends[low_side].coordinates, self.optimum.coordinates + steps[low_side])
        is_diverging = distance_from_start > PROBE_MARGIN or (is_straight and distance > PROBE_MARGIN)
        if is_low_side_flat and not is_high_side_flat and is_diverging:
            return IdentifiabilityIssue(IssueKind.ONE_SIDED_FLAT, index, direction)
        return IdentifiabilityIssue(IssueKind.FLAT, index, direction)

    def _follow_profile(self, index: int, step: FloatArray, predicted_increase: float) -> MarginalLikelihood:
        """Return the profile's point at which coordinate ``index`` has made its part of ``step``, or the OFV has risen.

        The whole step is tried first. It is kept if the OFV is flat, or rises by about ``predicted_increase``.
        """
        end_coordinates = self.optimum.coordinates + step
        if self.optimizer.scaling.find_diverged_sd(end_coordinates) is None:  # otherwise integration takes minutes
            end = self.integrator(end_coordinates, self.optimum)
            increase = self._measure_increase(end)
            if increase == 0:
                return end
            min_ratio, max_ratio = QUADRATIC_RATIO_RANGE
            if min_ratio < increase / predicted_increase < max_ratio:
                return self._optimize_others(index, end, self.hessian).point
        return self._follow_curved_profile(index, step)

    def _follow_curved_profile(self, index: int, step: FloatArray) -> MarginalLikelihood:
        """Follow the profile of coordinate ``index`` over its part of ``step``, by extrapolating and optimizing."""
        point = self.optimum
        hessian = self.hessian
        total_distance = abs(step[index])
        remaining_distance = total_distance
        first_fraction = INITIAL_PROBE_STEP * self.scales[index] / total_distance
        next_step = step * min(max(first_fraction, MIN_PROBE_STEP_FRACTION), 1)
        while remaining_distance > 1e-9 * total_distance and self._measure_increase(point) < CLEAR_DELTA_OFV:
            fraction = min(remaining_distance / abs(next_step[index]), 1)
            extrapolated = self.integrator(point.coordinates + next_step * fraction, point)
            if np.isinf(extrapolated.ofv):
                return extrapolated
            result = self._optimize_others(index, extrapolated, hessian)
            displacement = result.point.coordinates - point.coordinates
            point = result.point
            hessian = result.hessian
            next_step = PROBE_STEP_GROWTH * displacement
            remaining_distance -= abs(displacement[index])
        return point

    def _cross_plateau(self, index: int, signs: list[int]) -> IdentifiabilityIssue:
        """Move the coordinate ``index`` alone in each of ``signs`` until the OFV rises, and return the issue."""
        axis = self.unit_vectors[index]
        for sign in signs:
            point = self.optimum
            distance = 0.0
            step_length = 1.0
            while distance < MAX_PLATEAU_DISTANCE:
                point = self.integrator(point.coordinates + sign * step_length * self.scales * axis, point)
                distance += step_length
                step_length = _choose_plateau_step(abs(point.ofv - self.optimum.ofv))
                if self._measure_increase(point) > CLEAR_DELTA_OFV:
                    return self._classify_plateau_edge(index, sign, point)
        kind = IssueKind.ONE_SIDED_FLAT if len(signs) == 1 else IssueKind.FLAT
        return IdentifiabilityIssue(kind, index, -signs[0] * axis)

    def _classify_plateau_edge(self, index: int, sign: int, edge: MarginalLikelihood) -> IdentifiabilityIssue:
        """Return the issue of coordinate ``index``, given the ``edge`` where the OFV rose on side ``sign``."""
        if np.isfinite(edge.ofv):
            profile_point = self._optimize_others(index, edge, self.hessian).point
            if self._measure_increase(profile_point) == 0:  # the other coordinates follow a ridge
                displacement = profile_point.coordinates - self.optimum.coordinates
                direction = self._drop_negligible_components(index, displacement)
                return IdentifiabilityIssue(IssueKind.FLAT, index, direction)
        return IdentifiabilityIssue(IssueKind.ONE_SIDED_FLAT, index, -sign * self.unit_vectors[index])

    def _optimize_others(self, index: int, point: MarginalLikelihood, hessian: FloatArray) -> OptimizerResult:
        """Optimize all free coordinates but ``index`` from ``point`` and ``hessian``, until the OFV proves flat."""
        target_ofv = self.optimum.ofv + NEGLIGIBLE_DELTA_OFV / 3
        options = OptimizerOptions(PROBE_TOLERANCE, MAX_PROBE_ITERATIONS, target_ofv)
        return self.optimizer.run_trust_region(point, options, hessian=hessian, is_free=self._get_free_mask(index))

    def _measure_increase(self, point: MarginalLikelihood) -> float:
        """Return how far the OFV at ``point`` is above the optimum's, or 0 if that is negligible."""
        margin = NEGLIGIBLE_DELTA_OFV + 2 * min(point.ofv_noise, MAX_OFV_NOISE)
        increase = point.ofv - self.optimum.ofv
        if increase < -2 * margin:
            raise _LowerOfvError(point)
        return 0 if increase < margin else increase

    def _drop_negligible_components(self, index: int, displacement: FloatArray) -> FloatArray:
        """Return ``displacement`` with 0 where it is small beside that of coordinate ``index`` or its own SE."""
        distances = np.abs(displacement / self.scales)
        standard_errors = np.sqrt(np.diag(self._compute_covariance(index)))
        limits = np.minimum(standard_errors / 2, CLEAR_DISPLACEMENT_RATIO * distances[index])
        limits = np.maximum(limits, MIN_DISPLACEMENT_RATIO * distances[index])
        return np.where(distances > limits, displacement, 0)

    def _compute_covariance(self, fixed_index: int | None = None) -> FloatArray:
        """Return the covariance of the scaled coordinates, given the fixed ones and ``fixed_index``."""
        is_free = self._get_free_mask(fixed_index)
        free_block = np.ix_(is_free, is_free)
        scaled_hessian = self.hessian * np.outer(self.scales, self.scales)
        covariance = np.zeros_like(self.hessian)
        covariance[free_block] = 2 * np.linalg.inv(make_positive_definite(scaled_hessian[free_block]))
        return covariance

    def _decompose_matrix(self, hessian: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the eigenvalues of the scaled ``hessian``, and its eigenvectors as columns with 0 where fixed."""
        is_free = self._get_free_mask()
        scaled_hessian = hessian * np.outer(self.scales, self.scales)
        eigenvalues, eigenvectors = np.linalg.eigh(scaled_hessian[np.ix_(is_free, is_free)])
        return eigenvalues, self.unit_vectors[:, is_free] @ eigenvectors

    def _get_free_mask(self, fixed_index: int | None = None) -> BoolArray:
        """Return whether each coordinate is neither fixed by an issue nor the one at ``fixed_index``."""
        is_free = compute_free_mask(self.issues, len(self.scales))
        if fixed_index is not None:
            is_free[fixed_index] = False
        return is_free


def _choose_plateau_step(ofv_change: float) -> float:
    """Return the next step on a plateau. An ``ofv_change`` grows e-fold with each scale, so a tiny one allows more."""
    log_ratio = np.log(min(ofv_change, 1) / NEGLIGIBLE_DELTA_OFV + 1e-9)
    return float(np.clip(-log_ratio / 2, *PLATEAU_STEP_RANGE))
