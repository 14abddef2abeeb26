"""The discrete-time Markov model: proportional odds given the previous score."""

from ordmark.arrays import Array, ArrayNamespace
from ordmark.expressions import PREVIOUS_SCORE_INPUT
from ordmark.families import po
from ordmark.families.base import (
    Family,
    FamilyParameter,
    FamilyTerms,
    ObservedScores,
    TermValues,
    TransitionDistribution,
)
from ordmark.spec import Outcome


def compute_distribution(xp: ArrayNamespace, level_count: int, values: TermValues) -> TransitionDistribution:
    """Return the probabilities of the ``level_count`` levels, given the previous score p in ``values``.

    With separate thresholds, logit P(Y >= k | p) = alpha_1_from_p + b_2_from_p + ... + b_k_from_p + effect.
    With shared thresholds, it is alpha_1 + b_2 + ... + b_k + shift_from_p + effect.
    """
    po_values = dict(values)
    has_shared_thresholds = "alpha_1" in values
    if has_shared_thresholds:
        po_values["effect"] = values["effect"] + _select_by_previous_score("shift", level_count, values)
    else:
        for name in po.list_threshold_parameters(level_count - 1):
            po_values[name] = _select_by_previous_score(name, level_count, values)
    return po.compute_distribution(xp, level_count, po_values)


def _select_by_previous_score(name: str, level_count: int, values: TermValues) -> Array:
    """Return on each row the term ``name_from_p`` of ``values`` for the previous score p, or 0 if there is none.

    It is the sum, over the ``level_count`` levels, of each level's indicator times its term.
    """
    return sum((values["prev"] == level) * values.get(f"{name}_from_{level}", 0) for level in range(level_count))


def build_terms(outcome: Outcome, observed: ObservedScores) -> FamilyTerms:
    """Return the terms of ``outcome``. Separate thresholds start from the ``observed`` scores after each level."""
    levels = range(observed.level_count)
    if outcome.thresholds == "shared":
        shifts = {f"shift_from_{level}": FamilyParameter(value=0) for level in levels[1:]}
        terms = po.build_terms(outcome, observed) | FamilyTerms(parameters=shifts)
    else:
        next_scores = {f"_from_{level}": observed.next_scores[observed.previous_scores == level] for level in levels}
        terms = po.build_cumulative_logit_terms(outcome, observed.level_count, scores_by_suffix=next_scores)
    return terms | FamilyTerms(inputs=(PREVIOUS_SCORE_INPUT,))


DTMM_FAMILY = Family(
    name="dtmm",
    title="DTMM",
    build_terms=build_terms,
    compute_distribution=compute_distribution,
    key_pattern=f"{po.PO_FAMILY.key_pattern}|thresholds",
    parameter_pattern=r"(alpha_1|b_\d+|shift)_from_\d+|fade_\d+",
    equations=("logit P(Y ≥ k | previous score p) = alpha_1|p + b_2|p + … + b_k|p + effect",),
    default_first_rule="condition",
    has_marginal_distribution=False,
    failure_reason=po.PO_FAMILY.failure_reason,
)
