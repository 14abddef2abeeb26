"""The scale of each coordinate, measured by how far it moves the predictors, so that no unit of measurement matters.

Each predictor has a link, such as a logit or a log rate, on which a change of 1 is substantial. A coordinate's scale is
the change in it that moves the links by about 1.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.estimation.context import EstimationContext
from ordmark.families import PredictorKind
from ordmark.model import ParameterSpace, PredictorTerm
from ordmark.spec import ParameterRole


class _Link(NamedTuple):
    """The link function of one kind of predictor."""

    apply: Callable[[FloatArray, FloatArray, FloatArray], FloatArray]  # to each subinterval's value, duration and time
    plausible_limit: float  # a link of larger magnitude suggests initial values in the wrong units
    allows_zero: bool = False  # whether a predictor of 0, whose link is infinite, may be intended


class _TermLinks(NamedTuple):
    """The ``links`` (subinterval,) of one ``term``, and the largest magnitude that is plausible for them."""

    term: PredictorTerm
    links: FloatArray
    plausible_limit: float


_LINKS_BY_KIND: dict[PredictorKind, _Link] = {
    "logit": _Link(lambda value, duration, time: value, 15),
    "growth": _Link(lambda value, duration, time: value * time, 15),
    "time": _Link(lambda value, duration, time: np.log(value / duration)[duration > 0], 5),
    "rate": _Link(lambda value, duration, time: np.log(value * duration)[duration > 0], 12, allows_zero=True),
    "positive": _Link(lambda value, duration, time: np.log(value), 12),
    "probability": _Link(lambda value, duration, time: np.log(value / (1 - value)), 15, allows_zero=True),
}
LOGISTIC_TO_NORMAL_RATIO = 1.7  # logit(p) / 1.7 is close to the normal quantile of p
MAX_LINK_CHANGE = 1e100  # keeps the square of a change finite

SCALE_CACHE_RADIUS = 0.5  # in scales; within it, the scales are not measured again
MAX_LINK_CHANGE_PER_SCALE = 5  # of a bounded coordinate
INITIAL_DIFFERENCE_STEP = 1e-6  # relative to the coordinate
TARGET_LINK_CHANGE = 1e-4  # of a finite difference: clear of rounding errors, and small enough to be linear
USABLE_LINK_CHANGES = (1e-7, 1e-2)
STEP_GROWTH_FACTOR = 1e6  # for a difference step that changed nothing
MAX_DIFFERENCE_ATTEMPTS = 3

DIVERGED_LINK_SD = 20  # a random effect that gives the links this SD decides the scores alone
MIN_DIVERGED_LOG_SD_INCREASE = 1  # an SD has diverged only if its log has risen by this much from its initial value


def shift_coordinate(coordinates: FloatArray, index: int, shift: float) -> FloatArray:
    """Return a copy of ``coordinates`` with ``shift`` added to the one at ``index``."""
    shifted = coordinates.copy()
    shifted[index] += shift
    return shifted


class ParameterScaling:
    """Computes the links of the problem in ``context`` as functions of the coordinates of ``space``.

    Each subject has one fixed draw of the random effects, so that an SD moves the links too.
    """

    def __init__(self, context: EstimationContext, space: ParameterSpace) -> None:
        self.context = context
        self.space = space
        self.standard_eta = _draw_stratified_effects(len(context.zero_eta), len(space.active_effect_indices))
        self._cached_coordinates: FloatArray | None = None
        self._cached_scales = np.empty(0)

    @cached_property
    def is_in_formula(self) -> BoolArray:
        """Whether each coordinate's parameter appears in a predictor's formula."""
        used_names = [name for inputs in self.context.term_inputs for name in inputs.program.predictors.params_and_etas]
        return np.isin(self.space.free_names, used_names)

    def compute_scales(self, coordinates: FloatArray) -> FloatArray:
        """Return for each of ``coordinates`` a change that moves the links by about 1, where it moves them at all."""
        if self._cached_coordinates is not None:
            distance = np.linalg.norm((coordinates - self._cached_coordinates) / self._cached_scales)
            if distance < SCALE_CACHE_RADIUS:
                return self._cached_scales
        self._cached_coordinates = coordinates
        self._cached_scales = self._measure_scales(coordinates)
        return self._cached_scales

    def compute_links(self, coordinates: FloatArray) -> FloatArray:
        """Return the link of every predictor on every subinterval at ``coordinates``, as one vector."""
        return np.concatenate([term.links for term in self._compute_term_links(coordinates)])

    def compute_rms_link_change(self, base_links: FloatArray, coordinates: FloatArray) -> float:
        """Return the RMS change from ``base_links`` to the links at ``coordinates``, over those that differ."""
        return float(np.sqrt(np.mean(self._compute_link_changes(base_links, coordinates) ** 2)))

    def compute_max_abs_link(self, coordinates: FloatArray) -> float:
        """Return the largest finite magnitude of a link at ``coordinates``."""
        links = self.compute_links(coordinates)
        return float(np.abs(links).max(initial=0, where=np.isfinite(links)))

    def compute_link_excess(self, coordinates: FloatArray) -> float:
        """Return the mean of log(1 + the amount by which a link at ``coordinates`` exceeds its plausible limit)."""
        with np.errstate(invalid="ignore"):
            excesses = [np.abs(term.links) - term.plausible_limit for term in self._compute_term_links(coordinates)]
            return float(np.log1p(np.clip(np.nan_to_num(np.concatenate(excesses)), 0, MAX_LINK_CHANGE)).mean())

    def find_intercepts(self, coordinates: FloatArray) -> list[tuple[FloatArray, BoolArray]]:
        """Return for each set of free intercepts a step from ``coordinates`` that raises some links by 1, and which."""
        term_links = self._compute_term_links(coordinates)
        term_intercepts = [term.intercept_signs for term, _, _ in term_links]
        link_counts = [len(links) for _, links, _ in term_links]
        free_names = self.space.free_names
        intercept_steps = []
        for intercepts in dict.fromkeys(term_intercepts):
            signs = dict(intercepts)
            if signs and set(signs) <= set(free_names):
                step = np.array([signs.get(name, 0) for name in free_names], dtype=float)
                is_shifted = np.repeat([candidate == intercepts for candidate in term_intercepts], link_counts)
                intercept_steps.append((step, is_shifted))
        return intercept_steps

    def find_diverged_sd(self, coordinates: FloatArray) -> int | None:
        """Return the index in ``coordinates`` of an SD without an upper bound that has grown to `DIVERGED_LINK_SD`.

        The integrands are then step functions, which take minutes to integrate, and the other parameters only grow with
        the SD. The result is None if there is no such SD.
        """
        space = self.space
        is_unbounded_sd = space.has_role(ParameterRole.SD) & np.isinf(space.upper_bounds[space.is_free])
        has_grown = coordinates > space.compute_initial_coordinates() + MIN_DIVERGED_LOG_SD_INCREASE
        for index in np.flatnonzero(is_unbounded_sd & has_grown).tolist():
            halved = shift_coordinate(coordinates, index, -np.log(2))
            changes = self._compute_link_changes(self.compute_links(coordinates), halved)
            # Halving the SD moves the median link by half the median |z| of 0.67, which is a third of the links' SD.
            if np.median(changes) > DIVERGED_LINK_SD / 3:
                return index
        return None

    def _compute_term_links(self, coordinates: FloatArray) -> list[_TermLinks]:
        """Return the links of each predictor at ``coordinates``."""
        with np.errstate(all="ignore"):
            return list(self._iterate_term_links(coordinates))

    def _iterate_term_links(self, coordinates: FloatArray) -> Iterator[_TermLinks]:
        """Yield the links of each predictor at ``coordinates``, including what its family adds to the predictor."""
        values, cholesky_factor = self.space.unpack_coordinates(coordinates)
        values_by_name = dict(zip(self.space.names, values, strict=True))
        all_predictors = self.context.compute_predictors(values, self.standard_eta @ cholesky_factor.T)
        for inputs, predictors in zip(self.context.term_inputs, all_predictors, strict=True):
            terms = inputs.program.predictor_terms
            effect_index = None  # of an effect that acts only through the links of other terms
            if any(term.has_added_effect for term in terms):
                effect_index = [(term.name, term.hazard_index) for term in terms].index(("effect", None))
            for index, (term, predictor) in enumerate(zip(terms, predictors, strict=True)):
                if term.kind is None or index == effect_index:
                    continue
                total = predictor + sum(weight * values_by_name[name] for name, weight in term.constant_weights)
                if term.has_added_effect:
                    total += predictors[effect_index]
                link = _LINKS_BY_KIND[term.kind]
                has_intended_zero = link.allows_zero and not np.all(predictor)
                links = link.apply(total, inputs.subintervals.duration, inputs.subintervals.evaluation_time)
                yield _TermLinks(term, links, np.inf if has_intended_zero else link.plausible_limit)

    def _compute_link_changes(self, base_links: FloatArray, coordinates: FloatArray) -> FloatArray:
        """Return the finite, non-zero distances from ``base_links`` to the links at ``coordinates``, or else one 0."""
        with np.errstate(all="ignore"):
            changes = np.abs(self.compute_links(coordinates) - base_links)
        changes = changes[np.isfinite(changes) & (changes != 0)]
        return np.minimum(changes, MAX_LINK_CHANGE) if changes.size else np.zeros(1)

    def _measure_scales(self, coordinates: FloatArray) -> FloatArray:
        """Return the scales at ``coordinates``, by finite differences of the links."""
        base_links = self.compute_links(coordinates)
        scales = np.ones(len(coordinates))
        for index in np.flatnonzero(~self.space.is_bounded).tolist():
            scales[index] = self._measure_unbounded_scale(base_links, coordinates, index)
        # A bounded coordinate is a log or a logit. Its scale is 1, unless the bound is distant or the effect is large.
        for index in np.flatnonzero(self.space.is_bounded & self.is_in_formula).tolist():
            shifted = shift_coordinate(coordinates, index, INITIAL_DIFFERENCE_STEP)
            slope = (1 / INITIAL_DIFFERENCE_STEP) * self.compute_rms_link_change(base_links, shifted)
            scales[index] = MAX_LINK_CHANGE_PER_SCALE / max(slope, MAX_LINK_CHANGE_PER_SCALE)
        return scales

    def _measure_unbounded_scale(self, base_links: FloatArray, coordinates: FloatArray, index: int) -> float:
        """Return the scale of the coordinate ``index`` at ``coordinates``, where the links are ``base_links``."""
        magnitude = abs(coordinates[index])
        scale = max(magnitude, 1)  # for a coordinate that moves no link
        step = INITIAL_DIFFERENCE_STEP * (magnitude or 1)
        min_change, max_change = USABLE_LINK_CHANGES
        for _ in range(MAX_DIFFERENCE_ATTEMPTS):
            change = self.compute_rms_link_change(base_links, shift_coordinate(coordinates, index, step))
            if change == 0:
                step *= STEP_GROWTH_FACTOR
                continue
            scale = step / change
            if min_change < change < max_change:
                break
            step = TARGET_LINK_CHANGE * scale
        return scale


def _draw_stratified_effects(subject_count: int, effect_count: int) -> FloatArray:
    """Return nearly standard normal draws (``subject_count``, ``effect_count``), of which even a few are typical."""
    rng = np.random.default_rng(0)
    ranks = rng.random((subject_count, effect_count)).argsort(axis=0)
    quantile_levels = (ranks + 0.5) / subject_count
    return np.log(quantile_levels / (1 - quantile_levels)) / LOGISTIC_TO_NORMAL_RATIO
