"""The minimal continuous-time Markov model (Schindler and Karlsson, 2017).

The chain moves between neighbouring levels. The proportional odds probabilities pi are its steady state, and the mean
equilibration time (MET) sets its time scale.

This module is the pattern for a new family: ``build_terms``, ``compute_distribution``, and a `Family` that holds them.
"""

import numpy as np

from ordmark.arrays import ArrayNamespace
from ordmark.families import po
from ordmark.families.base import (
    Family,
    FamilyParameter,
    FamilyTerms,
    ObservedScores,
    Predictor,
    TermValues,
    TransitionDistribution,
)
from ordmark.families.hazards import get_score_family_name
from ordmark.families.pairwise_terms import build_pairwise_terms
from ordmark.spec import Outcome

PSEUDOCOUNT = 0.5  # added to the number of transitions, so that the initial MET is finite if no score changes


def build_terms(outcome: Outcome, observed: ObservedScores) -> FamilyTerms:
    """Return the proportional odds terms and the METs of ``outcome``, with initial values from ``observed``."""
    initial_met = _estimate_initial_met(observed)
    initial_met_by_pair = {}
    if outcome.mets == "separate":
        initial_met_by_pair = {(level, level + 1): initial_met for level in range(observed.level_count - 1)}
    # If the MET is shared there are no pairs, and this call only rejects keys such as met_0_1.
    hint = 'Set mets = "separate", and name the lower level first.'
    met_terms = build_pairwise_terms(outcome, key="met", kind="time", initial_values=initial_met_by_pair, hint=hint)
    if not initial_met_by_pair:
        met_terms = FamilyTerms(
            parameters={"met": FamilyParameter(value=initial_met, lower=0)},
            predictors={"met": Predictor.from_key(outcome, key="met", kind="time")},
        )
    return po.build_terms(outcome, observed) | met_terms


def _estimate_initial_met(observed: ObservedScores) -> float:
    """Return the MET at which a chain in its steady state would make as many transitions as ``observed`` suggests.

    As in a random walk, a change of n levels between two visits counts as n^2 transitions. Without any follow-up
    time, the result is 1.
    """
    pi = po.compute_smoothed_proportions(observed.scores, observed.level_count)
    transitions_per_met = np.sum(2 * pi[:-1] * pi[1:] / (pi[:-1] + pi[1:]))
    transition_count = np.sum((observed.next_scores - observed.previous_scores) ** 2) + PSEUDOCOUNT
    met = transitions_per_met * observed.time_gaps.sum() / transition_count
    return met or 1


def compute_distribution(xp: ArrayNamespace, level_count: int, values: TermValues) -> TransitionDistribution:
    """Return the steady state pi of the ``level_count`` levels, and the rates, from the terms in ``values``.

    rate(k -> k+1) = pi[k+1] / (pi[k] + pi[k+1]) / MET
    rate(k+1 -> k) = pi[k]   / (pi[k] + pi[k+1]) / MET
    """
    pi = po.compute_distribution(xp, level_count, values).probabilities  # (level, ...rows)
    if "met" in values:
        met = values["met"]
    else:
        met = xp.stack([values[f"met_{level}_{level + 1}"] for level in range(level_count - 1)])
    rate_scale = 1 / (pi[:-1] + pi[1:]) / met  # (level_count - 1, ...rows)
    upward_rates = pi[1:] * rate_scale
    downward_rates = pi[:-1] * rate_scale
    return TransitionDistribution(probabilities=pi, rates={1: upward_rates, -1: downward_rates})


def count_boundary_parameters(nested: Outcome, outcome: Outcome, level_count: int) -> int:
    """Return the number of METs of ``outcome`` on ``level_count`` levels if ``nested`` has proportional odds, else 0.

    Proportional odds is the limit in which every MET is 0.
    """
    if get_score_family_name(nested) != po.PO_FAMILY.name:
        return 0
    return level_count - 1 if outcome.mets == "separate" else 1


MCTMM_FAMILY = Family(
    name="mctmm",
    title="mCTMM",
    build_terms=build_terms,
    compute_distribution=compute_distribution,
    key_pattern=rf"{po.PO_FAMILY.key_pattern}|mets?|met_\d+_\d+",
    parameter_pattern=rf"{po.PO_FAMILY.parameter_pattern}|met|met_\d+_\d+",
    equations=(
        "logit (π[k] + … + π[K]) = alpha_1 + b_2 + … + b_k + effect",
        "rate(k → k+1) = π[k+1] / (π[k] + π[k+1]) / met",
        "rate(k+1 → k) = π[k] / (π[k] + π[k+1]) / met",
        "P(Y(t + Δ) = j | Y(t) = i) = exp(Q Δ)[i, j]",
    ),
    is_continuous_time=True,
    failure_reason=po.PO_FAMILY.failure_reason,
    has_equilibration_time=True,
    time_keys=("met",),
    count_boundary_parameters=count_boundary_parameters,
)
