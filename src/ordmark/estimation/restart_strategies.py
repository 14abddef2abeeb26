"""The restart strategies. Each proposes starts far from a local optimum, along a weakly determined coordinate.

``benchmarks/restarts.py`` measures what each one gains.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.estimation.scaling import ParameterScaling, shift_coordinate
from ordmark.integration import IntegratorStages, MarginalLikelihood
from ordmark.spec import ParameterRole

WEAK_SCALED_SE = 1  # a coordinate with a larger standard error, in scales, is weakly determined
IMPRECISE_SD_SCALED_SE = 0.6  # the same for an SD that is tried at 0

SHORT_SEARCH_ITERATIONS = 12  # from a start at which the other parameters are nearly right
MEDIUM_SEARCH_ITERATIONS = 20
LONG_SEARCH_ITERATIONS = 30  # from the initial values

LOGISTIC_SD = np.pi / np.sqrt(3)
MIN_INFLUENTIAL_LINK_SD = 1  # removing a random effect that spreads the links less leads to no other optimum
REMOVED_LOG_SD_SHIFT = -8  # makes an SD negligible, but leaves it a gradient
VANISHED_LOG_SD_SHIFT = -30  # makes an SD 0 to rounding
LOG_SD_STEP = 0.5
MAX_LOG_SD_STEPS = 30
MODERATE_LINK_SDS = (6, 10)
LARGE_LINK_SD = 14  # still below `scaling.DIVERGED_LINK_SD`

DIVERGED_THRESHOLD_INCREMENT = -7  # hardly any score crosses a threshold that is this far below the one before
REOPENED_INCREMENT_COORDINATES = -np.log([0.1, 1e-7])  # of a small increment, followed by one of nearly 0

STEP_FUNCTION_LOGIT_SD = 40  # a coefficient that spreads the logits this far makes them a step function
STEP_FUNCTION_QUANTILES = np.linspace(0.04, 0.96, 12)  # of the covariate, at which the step is placed
MAX_STEP_FUNCTION_STARTS = 4
MIN_LOGIT_SD = 1e-6  # a coefficient that spreads the logits less has no covariate to step in


class Start(NamedTuple):
    """A ``point`` of the coarse integrator, and the ``max_iterations`` of the search from it."""

    point: MarginalLikelihood
    max_iterations: int = SHORT_SEARCH_ITERATIONS


class StartSequence(NamedTuple):
    """``starts``, the most promising first. The coordinate ``fixed_index`` is fixed while each is screened."""

    fixed_index: int
    starts: Iterable[Start]


@dataclass(frozen=True)
class LocalOptimum:
    """An optimum ``point`` of the intermediate stage of ``stages``, with each coordinate's scaled standard error."""

    stages: IntegratorStages
    scaling: ParameterScaling
    point: MarginalLikelihood
    scaled_standard_errors: FloatArray

    @property
    def is_weak(self) -> BoolArray:
        """Whether each coordinate is weakly determined."""
        return self.scaled_standard_errors > WEAK_SCALED_SE

    @property
    def is_sd(self) -> BoolArray:
        """Whether each coordinate is the log of an SD."""
        return self.scaling.space.has_role(ParameterRole.SD)

    @property
    def is_increment(self) -> BoolArray:
        """Whether each coordinate is -log(-increment), for an increment between thresholds that must be negative."""
        return self.scaling.space.has_role(ParameterRole.INCREMENT) & self.scaling.space.is_bounded

    @cached_property
    def sojourn_intercepts(self) -> list[BoolArray]:
        """For each sojourn outcome, whether each coordinate is an intercept of its logits.

        The score at an onset is conditional on leaving the lowest level, so logits at either extreme cost it little.
        That gives these models optima that others do not have.
        """
        space = self.scaling.space
        terms = self.scaling.context.problem.terms
        sojourn_outcomes = {term.outcome_name for term in terms if term.role == "onset"}
        masks = []
        for term in terms:
            if term.role == "scores" and term.outcome_name in sojourn_outcomes:
                names = [name for predictor in term.program.predictor_terms for name, _ in predictor.intercept_signs]
                masks.append(np.isin(space.free_names, names) & ~space.is_bounded)
        return masks


class RestartStrategy(NamedTuple):
    """A way to ``propose_starts`` for a local optimum. Logs and ``disabled_restarts`` use its ``name``."""

    name: str
    propose_starts: Callable[[LocalOptimum], Iterable[StartSequence]]


def propose_removed_sds(optimum: LocalOptimum) -> Iterator[StartSequence]:
    """Yield a start without each influential random effect whose SD is imprecise at ``optimum``.

    The logits are multiplied by the ratio of the latent variable's total SDs, sqrt(link SD² + π² / 3), so that the
    marginal proportions of the levels stay about the same.
    """
    scaling = optimum.scaling
    is_imprecise = optimum.scaled_standard_errors > IMPRECISE_SD_SCALED_SE
    for index in np.flatnonzero(optimum.is_sd & is_imprecise).tolist():
        without_effect = shift_coordinate(optimum.point.coordinates, index, REMOVED_LOG_SD_SHIFT)
        link_sd = scaling.compute_rms_link_change(scaling.compute_links(without_effect), optimum.point.coordinates)
        if link_sd > MIN_INFLUENTIAL_LINK_SD:
            ratio = LOGISTIC_SD / np.hypot(link_sd, LOGISTIC_SD)
            rescaled = np.where(scaling.space.is_bounded, without_effect, without_effect * ratio)
            rescaled[optimum.is_increment] -= np.log(ratio)
            yield StartSequence(index, [Start(optimum.stages.coarse(rescaled))])


def propose_reopened_thresholds(optimum: LocalOptimum) -> Iterator[StartSequence]:
    """Yield starts that reveal each hidden threshold of a sojourn at ``optimum``: alone, and with a step function."""
    for index, coordinates in _reopen_thresholds(optimum):
        yield StartSequence(index, [Start(optimum.stages.coarse(coordinates), MEDIUM_SEARCH_ITERATIONS)])
        yield from _propose_steps_from(optimum, coordinates)


def propose_inflated_sds(optimum: LocalOptimum) -> Iterator[StartSequence]:
    """Yield starts with ever larger values of each SD that is weakly determined at ``optimum``, as one at 0 is."""
    for index in np.flatnonzero(optimum.is_weak & optimum.is_sd).tolist():
        yield StartSequence(index, _iterate_inflated_starts(optimum, index))


def propose_step_functions(optimum: LocalOptimum) -> Iterator[StartSequence]:
    """Yield starts at which a sojourn's logits step in a covariate whose coefficient is weak at ``optimum``."""
    return _propose_steps_from(optimum, optimum.point.coordinates)


RESTART_STRATEGIES = (
    RestartStrategy("remove_sd", propose_removed_sds),
    RestartStrategy("reopen_threshold", propose_reopened_thresholds),
    RestartStrategy("step_function", propose_step_functions),
    RestartStrategy("inflate_sd", propose_inflated_sds),
)


def _reopen_thresholds(optimum: LocalOptimum) -> Iterator[tuple[int, FloatArray]]:
    """Yield the index of each hidden increment of a sojourn at ``optimum``, with coordinates that reveal it.

    An increment is hidden if the one before it has diverged to -infinity, which keeps a chain from levels that never
    occur. A hidden increment of 0 does that too, and frees the one before it.
    """
    if not optimum.sojourn_intercepts:
        return
    space = optimum.scaling.space
    is_weak_increment = optimum.is_weak & optimum.is_increment
    values = space.compute_values(optimum.point.coordinates)[space.is_free]
    has_diverged = is_weak_increment & (values < DIVERGED_THRESHOLD_INCREMENT)
    for index in range(1, len(values)):
        if is_weak_increment[index] and has_diverged[index - 1]:
            coordinates = optimum.point.coordinates.copy()
            coordinates[[index - 1, index]] = REOPENED_INCREMENT_COORDINATES
            yield index, coordinates


def _inflate_sd(scaling: ParameterScaling, coordinates: FloatArray, index: int, link_sd: float) -> FloatArray | None:
    """Return ``coordinates`` with the SD at ``index`` raised until it spreads the links of ``scaling`` by ``link_sd``.

    The result is None if the SD is about that large already.
    """
    base_links = scaling.compute_links(shift_coordinate(coordinates, index, VANISHED_LOG_SD_SHIFT))
    inflated = None
    for _ in range(MAX_LOG_SD_STEPS):
        coordinates = shift_coordinate(coordinates, index, LOG_SD_STEP)
        if not 0 < scaling.compute_rms_link_change(base_links, coordinates) < link_sd:
            break
        inflated = coordinates
    return inflated


def _iterate_inflated_starts(optimum: LocalOptimum, index: int) -> Iterator[Start]:
    """Yield starts from ``optimum`` with a moderate SD at ``index``, then the initial values with a large SD."""
    for link_sd in MODERATE_LINK_SDS:
        coordinates = _inflate_sd(optimum.scaling, optimum.point.coordinates, index, link_sd)
        if coordinates is not None:
            yield Start(optimum.stages.coarse(coordinates))
    initial_coordinates = optimum.scaling.space.compute_initial_coordinates()
    coordinates = _inflate_sd(optimum.scaling, initial_coordinates, index, LARGE_LINK_SD)
    if coordinates is not None:
        yield Start(optimum.stages.coarse(coordinates), LONG_SEARCH_ITERATIONS)


def _propose_steps_from(optimum: LocalOptimum, coordinates: FloatArray) -> Iterator[StartSequence]:
    """Yield the best step functions of each weak coefficient of ``optimum``, with the others at ``coordinates``."""
    weak_indices = np.flatnonzero(optimum.is_weak & ~optimum.is_sd).tolist()
    for index, is_intercept in product(weak_indices, optimum.sojourn_intercepts):
        candidates = _iterate_step_functions(optimum.scaling, coordinates, index, is_intercept)
        points = sorted(map(optimum.stages.coarse, candidates), key=lambda point: point.ofv)
        yield StartSequence(index, [Start(point) for point in points[:MAX_STEP_FUNCTION_STARTS]])


def _iterate_step_functions(
    scaling: ParameterScaling, coordinates: FloatArray, index: int, is_intercept: BoolArray
) -> Iterator[FloatArray]:
    """Yield changes of ``coordinates`` at which some logits of ``scaling`` step up or down at a covariate's quantile.

    The coordinate ``index`` is the covariate's coefficient, and ``is_intercept`` marks the intercepts of those logits.
    """
    space = scaling.space
    base_links = scaling.compute_links(coordinates)
    is_logit = scaling.compute_links(coordinates + is_intercept) > base_links + 0.5  # they rise by 1, and others by 0
    perturbed = shift_coordinate(coordinates, index, scaling.compute_scales(coordinates)[index])
    if not is_logit.any():
        return
    logit_sd = (scaling.compute_links(perturbed)[is_logit] - base_links[is_logit]).std()
    if not logit_sd > MIN_LOGIT_SD:
        return
    parameter_index = np.flatnonzero(space.is_free)[index]
    values = space.compute_values(coordinates)
    perturbation = space.compute_values(perturbed)[parameter_index] - values[parameter_index]
    for sign in (1, -1):
        coefficient = sign * STEP_FUNCTION_LOGIT_SD / logit_sd * perturbation
        if not space.lower_bounds[parameter_index] < coefficient < space.upper_bounds[parameter_index]:
            continue
        steep_values = values.copy()
        steep_values[parameter_index] = coefficient
        steep_coordinates = space.with_initial_values(steep_values).compute_initial_coordinates()
        logits = scaling.compute_links(steep_coordinates)[is_logit]
        for logit in np.unique(np.quantile(logits, STEP_FUNCTION_QUANTILES)):
            yield steep_coordinates - logit * is_intercept
