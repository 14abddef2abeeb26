"""The proportional odds model, with its partial and differential forms. The mCTMM and the DTMM build on it.

Threshold k, for k from 1 to ``level_count - 1``, separates the levels below k from the others.
"""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from ordmark.arrays import Array, ArrayNamespace, FloatArray, IntArray
from ordmark.errors import ModelError
from ordmark.expressions import expit
from ordmark.families.base import (
    Family,
    FamilyParameter,
    FamilyTerms,
    ObservedScores,
    Predictor,
    TermValues,
    TransitionDistribution,
)
from ordmark.spec import Outcome, ParameterRole

MAX_ABS_LOGIT = 300  # keeps every probability, and its square, inside the range of a double
MIN_ODDS = np.exp(-MAX_ABS_LOGIT)
PSEUDOCOUNT = 0.5  # added to the count of each level, so that no proportion is 0
INITIAL_FADE = 2  # each threshold starts with expit(2) = 88% of the differential effect on the one below


def compute_distribution(xp: ArrayNamespace, level_count: int, values: TermValues) -> TransitionDistribution:
    """Return the probabilities of the ``level_count`` levels, from the terms in ``values``.

    logit P(Y >= k) = alpha_1 + b_2 + ... + b_k + effect + any partial and differential effect on threshold k.

    Cumulative probabilities are never subtracted, so that a tiny probability keeps its relative accuracy. Instead,
    P(Y = k) = P(Y >= k) P(Y < k + 1) (1 - exp(increment of the logit from threshold k to k + 1)).
    """
    first_logit, increments = _compute_logit_increments(xp, level_count, values)
    zero = xp.zeros_like(increments[0] if increments else values["alpha_1"])
    logit_offsets = xp.stack(list(accumulate(increments, initial=zero)))
    # Clipping only the first logit shifts all of them together. That leaves the ratios between neighbouring levels,
    # and so the mCTMM's rates, exact.
    odds = xp.exp(xp.clip(first_logit, -MAX_ABS_LOGIT / 2, MAX_ABS_LOGIT)) * xp.exp(logit_offsets)
    odds = xp.where(odds < MIN_ODDS, MIN_ODDS, odds)
    probability_below = 1 / (1 + odds)  # (threshold, ...rows)
    probability_at_least = odds * probability_below
    interior_levels = []
    if increments:
        interior_levels.append(probability_at_least[:-1] * probability_below[1:] * -xp.expm1(xp.stack(increments)))
    probabilities = xp.concatenate([probability_below[:1], *interior_levels, probability_at_least[-1:]])
    return TransitionDistribution(probabilities=probabilities)


def _compute_logit_increments(xp: ArrayNamespace, level_count: int, values: TermValues) -> tuple[Array, list[Array]]:
    """Return from ``values`` the logit of threshold 1, and the ``level_count - 2`` increments to the later thresholds.

    The logit is NaN on a row where partial or differential effects make the cumulative probabilities cross.
    """
    first_logit = values["alpha_1"] + values["effect"]
    increments = [values[f"b_{threshold}"] for threshold in range(2, level_count)]
    if "partial_1" not in values and "differential" not in values:
        return first_logit, increments
    threshold_effects = _compute_threshold_effects(xp, level_count, values)
    increments = [
        increment + upper_effect - lower_effect
        for increment, (lower_effect, upper_effect) in zip(increments, pairwise(threshold_effects), strict=True)
    ]
    crossing_count = sum(increment > 0 for increment in increments)
    return xp.where(crossing_count > 0, xp.nan, first_logit + threshold_effects[0]), increments


def _compute_threshold_effects(xp: ArrayNamespace, level_count: int, values: TermValues) -> list[Array]:
    """Return the effect in ``values`` that is specific to each of the ``level_count - 1`` thresholds.

    For threshold k it is partial_k + differential * expit(fade_2) * ... * expit(fade_k).
    """
    partial_effects = [values.get(f"partial_{threshold}", 0) for threshold in range(1, level_count)]
    if "differential" not in values:
        return partial_effects
    differential_effect = values["differential"]
    threshold_effects = []
    for threshold, partial_effect in enumerate(partial_effects, start=1):
        if threshold > 1:
            differential_effect = differential_effect * expit(xp, values[f"fade_{threshold}"])
        threshold_effects.append(partial_effect + differential_effect)
    return threshold_effects


def list_threshold_parameters(threshold: int) -> list[str]:
    """Return the names of the parameters whose sum is the logit of ``threshold``: alpha_1, b_2, ..., b_k."""
    return ["alpha_1", *(f"b_{index}" for index in range(2, threshold + 1))]


def compute_smoothed_proportions(scores: IntArray, level_count: int) -> FloatArray:
    """Return the proportion of ``scores`` at each of ``level_count`` levels, smoothed so that none is 0."""
    counts = np.bincount(scores, minlength=level_count) + PSEUDOCOUNT
    return counts / counts.sum()


def build_terms(outcome: Outcome, observed: ObservedScores) -> FamilyTerms:
    """Return the effects of ``outcome``, and one set of thresholds that reproduces the ``observed`` proportions."""
    return build_cumulative_logit_terms(outcome, observed.level_count, scores_by_suffix={"": observed.scores})


def build_cumulative_logit_terms(
    outcome: Outcome, level_count: int, scores_by_suffix: dict[str, IntArray]
) -> FamilyTerms:
    """Return the effects of ``outcome``, and sets of thresholds for a scale of ``level_count`` levels.

    There is one set for each entry of ``scores_by_suffix``. Its names end in the suffix, such as ``"_from_0"``, and its
    initial values reproduce the proportions of the scores.
    """
    # With partial effects the logits must decrease at the covariate values in the data, but not at covariates of 0.
    max_increment = np.inf if outcome.partial else 0
    parameters: dict[str, FamilyParameter] = {}
    for suffix, scores in scores_by_suffix.items():
        parameters |= _build_threshold_parameters(scores, level_count, suffix, max_increment)

    suffixes = list(scores_by_suffix)
    effect = Predictor.from_effect(outcome, intercepts={f"alpha_1{suffix}": 1 for suffix in suffixes})
    predictors = {"effect": replace(effect, constant_weights=_list_constant_weights(1, suffixes))}
    if outcome.partial is not None:
        predictors |= _build_partial_predictors(outcome.partial, level_count, suffixes)
    if outcome.differential:
        predictors["differential"] = Predictor.from_key(outcome, "differential", kind="logit")
        for threshold in range(2, level_count):
            parameters[f"fade_{threshold}"] = FamilyParameter(value=INITIAL_FADE)
    return FamilyTerms(parameters=parameters, predictors=predictors)


def _build_threshold_parameters(
    scores: IntArray, level_count: int, suffix: str, max_increment: float
) -> dict[str, FamilyParameter]:
    """Return the intercept and increments that reproduce the proportions of ``scores`` on ``level_count`` levels.

    Their names end in ``suffix``, and the increments have the upper bound ``max_increment``.
    """
    proportion_below = np.cumsum(compute_smoothed_proportions(scores, level_count))[:-1]
    logits = np.log((1 - proportion_below) / proportion_below)
    parameters = {f"alpha_1{suffix}": FamilyParameter(value=logits[0], role=ParameterRole.INTERCEPT)}
    for threshold, increment in enumerate(np.diff(logits), start=2):
        name = f"b_{threshold}{suffix}"
        parameters[name] = FamilyParameter(value=increment, upper=max_increment, role=ParameterRole.INCREMENT)
    return parameters


def _build_partial_predictors(formulas: tuple[str, ...], level_count: int, suffixes: list[str]) -> dict[str, Predictor]:
    """Return the predictor ``partial_k`` for each of ``formulas``, which must number ``level_count - 1``.

    Each acts on threshold k of every set of thresholds in ``suffixes``.
    """
    threshold_count = level_count - 1
    if len(formulas) != threshold_count:
        requirement = f"one expression for each of the {threshold_count} thresholds"
        raise ModelError("partial", f"it needs {requirement}, but has {len(formulas)}.")
    names = list_threshold_parameters(threshold_count)
    predictors = {}
    for threshold, formula in enumerate(formulas, start=1):
        # Only this threshold's logit changes if its own parameter increases and the next one decreases.
        signs = [(names[threshold - 1], 1)]
        if threshold < threshold_count:
            signs.append((names[threshold], -1))
        predictors[f"partial_{threshold}"] = Predictor(
            key="partial",
            kind="logit",
            formula=formula,
            is_specified=True,
            intercept_signs=tuple((name + suffix, sign) for name, sign in signs for suffix in suffixes),
            constant_weights=_list_constant_weights(threshold, suffixes),
            has_added_effect=True,
        )
    return predictors


def _list_constant_weights(threshold: int, suffixes: list[str]) -> tuple[tuple[str, float], ...]:
    """Return the parameters in the logit of ``threshold``, weighted to give its mean over ``suffixes``."""
    weight = 1 / len(suffixes)
    return tuple((name + suffix, weight) for name in list_threshold_parameters(threshold) for suffix in suffixes)


PO_FAMILY = Family(
    name="po",
    title="proportional odds",
    build_terms=build_terms,
    compute_distribution=compute_distribution,
    key_pattern="effect|partial|differential",
    parameter_pattern=r"alpha_1|(b|fade)_\d+",
    equations=("logit P(Y ≥ k) = alpha_1 + b_2 + … + b_k + effect",),
    failure_reason="the cumulative probabilities cross",
    is_memoryless=True,
    unused_parameter_hints=(
        (r"b_\d+", "the scale has no such level. Remove it, or list the full scale under levels."),
    ),
)
