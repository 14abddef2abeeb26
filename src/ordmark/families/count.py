"""A count with Markov inflation (Plan et al., 2012): a generalised Poisson, and extra mass near the previous score."""

import math

import numpy as np

from ordmark.arrays import Array, ArrayNamespace
from ordmark.expressions import PREVIOUS_SCORE_INPUT, expit
from ordmark.families.base import (
    Family,
    FamilyParameter,
    FamilyTerms,
    ObservedScores,
    Predictor,
    TermValues,
    TransitionDistribution,
)
from ordmark.spec import Outcome

MAX_INFLATED_DISTANCE = 3  # the largest change of score that gets extra mass
MAX_ABS_MEAN_LOGIT = 30  # keeps the mean strictly inside the scale, and d finite
MIN_POWER_BASE = 1e-300  # replaces a + n d where it is not positive, so that its logarithm is finite

INITIAL_DISPERSION = 0.2
INITIAL_STAY_FRACTION = 0.8  # of the observed proportion of unchanged scores; the count explains the others
INITIAL_MOVE_1 = 0.3  # move_k starts at this value divided by k

COUNT_PARAMETER_PATTERN = r"mean|dispersion|stay|move_\d"


def compute_distribution(xp: ArrayNamespace, level_count: int, values: TermValues) -> TransitionDistribution:
    """Return the probabilities of the ``level_count`` levels, given the previous score in ``values``.

    The previous score first gets the mass ``stay``. Then, for k = 1, 2, 3, each level at distance k gets ``move_k / 2``
    of the remaining mass. The count distribution gets the rest, and all of it at a first score.
    """
    count_probabilities = _compute_count_probabilities(xp, level_count - 1, values)
    distances = xp.stack([xp.abs(level - values["prev"]) for level in range(level_count)])
    extra_mass = xp.where(distances == 0, values["stay"], 0)
    remaining_mass = 1 - extra_mass.sum(axis=0)
    for distance in _list_inflated_distances(level_count):
        fractions = xp.where(distances == distance, values[f"move_{distance}"] / 2, 0)
        extra_mass = extra_mass + remaining_mass * fractions
        remaining_mass = remaining_mass * (1 - fractions.sum(axis=0))
    return TransitionDistribution(probabilities=extra_mass + remaining_mass * count_probabilities)


def _list_inflated_distances(level_count: int) -> range:
    """Return each k for which a scale of ``level_count`` levels has the parameter ``move_k``."""
    return range(1, min(MAX_INFLATED_DISTANCE + 1, level_count))


def _compute_count_probabilities(xp: ArrayNamespace, max_count: int, values: TermValues) -> Array:
    """Return the generalised Poisson probabilities (level, ...rows), truncated at K = ``max_count``.

    They are proportional to a (a + n d)^(n - 1) exp(-n d) / n!, with a = m (1 - d) and d = -dispersion m / (K - m).
    The mean m has logit(m / K) = logit(mean / K) + effect, from the terms in ``values``.
    """
    logit = xp.log(values["mean"] / (max_count - values["mean"])) + values["effect"]
    logit = xp.clip(logit, -MAX_ABS_MEAN_LOGIT, MAX_ABS_MEAN_LOGIT)
    d = -values["dispersion"] * xp.exp(logit)
    mean = max_count * expit(xp, logit)
    bases = [xp.maximum(mean + d * (n - mean), MIN_POWER_BASE) for n in range(max_count + 1)]  # a + n d
    log_weights = xp.stack([(n - 1) * xp.log(base) - n * d - math.lgamma(n + 1) for n, base in enumerate(bases)])
    weights = xp.exp(log_weights - log_weights.max(axis=0))
    return weights / weights.sum(axis=0)


def build_terms(outcome: Outcome, observed: ObservedScores) -> FamilyTerms:
    """Return the terms of ``outcome``. ``mean`` and ``stay`` start from smoothed averages of ``observed``."""
    max_count = observed.level_count - 1
    initial_mean = (observed.scores.sum() + max_count / 2) / (len(observed.scores) + 1)
    parameters = {"mean": FamilyParameter(value=initial_mean, lower=0, upper=max_count)}
    predictors = {
        "effect": Predictor.from_effect(outcome, intercepts={"mean": 1}),
        "mean": Predictor.from_key(outcome, "mean", kind="positive"),
    }

    unchanged_count = np.sum(observed.next_scores == observed.previous_scores)
    unchanged_proportion = (unchanged_count + 1) / (len(observed.time_gaps) + 2)
    initial_values = {"dispersion": INITIAL_DISPERSION, "stay": unchanged_proportion * INITIAL_STAY_FRACTION}
    for distance in _list_inflated_distances(observed.level_count):
        initial_values[f"move_{distance}"] = INITIAL_MOVE_1 / distance
    for name, initial_value in initial_values.items():
        parameters[name] = FamilyParameter(value=initial_value, lower=0, upper=1)
        predictors[name] = Predictor.from_key(outcome, name, kind="probability")
    return FamilyTerms(parameters=parameters, predictors=predictors, inputs=(PREVIOUS_SCORE_INPUT,))


COUNT_FAMILY = Family(
    name="count",
    title="count with Markov inflation",
    build_terms=build_terms,
    compute_distribution=compute_distribution,
    key_pattern=f"effect|{COUNT_PARAMETER_PATTERN}",
    parameter_pattern=COUNT_PARAMETER_PATTERN,
    equations=(
        "logit (m / K) = logit (mean / K) + effect,  d = -dispersion m / (K - m),  a = m (1 - d)",
        "g(n) ∝ a (a + n d)^(n-1) exp(-n d) / n!",
        "P(Y = n | previous score p) = extra(|n - p|) + (1 - all extra) g(n), "
        "with extra from stay and move_1 to move_3",
    ),
    failure_reason="the mean is not below the highest position",
    is_count=True,
)
