"""The continuous-time Markov model, with a free rate for each allowed transition."""

from itertools import permutations

import numpy as np

from ordmark.arrays import ArrayNamespace
from ordmark.errors import ModelError
from ordmark.families.base import Family, FamilyTerms, ObservedScores, Predictor, TermValues, TransitionDistribution
from ordmark.families.hazards import get_score_family_name
from ordmark.families.pairwise_terms import build_pairwise_terms
from ordmark.families.rate_matrices import build_banded_rates
from ordmark.spec import Outcome

PSEUDOCOUNT = 0.5  # added to the count of each transition, so that no rate starts at 0


def compute_distribution(xp: ArrayNamespace, level_count: int, values: TermValues) -> TransitionDistribution:
    """Return the rates among ``level_count`` levels: each ``rate_i_j`` in ``values``, times exp(effect) if j > i."""
    upward_rate_ratio = xp.exp(values["effect"])
    rates = {}
    for source, destination in permutations(range(level_count), 2):
        name = f"rate_{source}_{destination}"
        if name in values:
            rate_ratio = upward_rate_ratio if destination > source else 1
            rates[source, destination] = values[name] * rate_ratio
    return TransitionDistribution(rates=build_banded_rates(xp, level_count, rates))


def build_terms(outcome: Outcome, observed: ObservedScores) -> FamilyTerms:
    """Return a rate for each transition that ``outcome`` allows, with initial values from ``observed``."""
    transitions = _list_transitions(outcome, observed.level_count)
    initial_rates = _estimate_initial_rates(observed, transitions)
    rate_terms = build_pairwise_terms(outcome, "rate", "rate", initial_rates, hint="List the pair under moves.")
    upward_rates = {f"rate_{source}_{destination}": 1 for source, destination in transitions if destination > source}
    effect = Predictor.from_effect(outcome, intercepts=upward_rates)
    return rate_terms | FamilyTerms(predictors={"effect": effect}, transitions=tuple(transitions))


def _list_transitions(outcome: Outcome, level_count: int) -> list[tuple[int, int]]:
    """Return the sorted pairs (from, to) among ``level_count`` levels that the ``moves`` of ``outcome`` allow."""
    all_pairs = list(permutations(range(level_count), 2))
    if isinstance(outcome.moves, str):
        if outcome.moves == "all":
            return all_pairs
        return [(source, destination) for source, destination in all_pairs if abs(source - destination) == 1]
    for pair in outcome.moves:
        if pair not in all_pairs:
            raise ModelError("moves", f"{list(pair)} must be two different positions from 0 to {level_count - 1}.")
    return sorted(set(outcome.moves))


def _estimate_initial_rates(
    observed: ObservedScores, transitions: list[tuple[int, int]]
) -> dict[tuple[int, int], float]:
    """Return a crude rate for each of ``transitions``: its count in ``observed`` over the time at its source level.

    An observed change that is not an allowed transition counts towards each shorter one in the same direction.
    """
    counts = observed.transition_counts
    # One mean gap is added to every level, so that a level that was never observed has a finite rate.
    mean_gap = observed.time_gaps.sum() / max(counts.sum(), 1) or 1
    time_at_level = np.bincount(observed.previous_scores, weights=observed.time_gaps, minlength=observed.level_count)
    time_at_level = time_at_level + mean_gap
    rates = {}
    for source, destination in transitions:
        farther_levels = range(destination + 1, observed.level_count) if destination > source else range(destination)
        indirect_count = sum(counts[source, level] for level in farther_levels if (source, level) not in transitions)
        count = counts[source, destination] + indirect_count
        rates[source, destination] = (count + PSEUDOCOUNT) / time_at_level[source]
    return rates


def count_boundary_parameters(nested: Outcome, outcome: Outcome, level_count: int) -> int:
    """Return how many transitions among ``level_count`` levels ``outcome`` has and the CTMM ``nested`` lacks.

    Their rates are on the bound 0 in ``nested``.
    """
    if get_score_family_name(nested) != CTMM_FAMILY.name:
        return 0
    return len(set(_list_transitions(outcome, level_count)) - set(_list_transitions(nested, level_count)))


CTMM_FAMILY = Family(
    name="ctmm",
    title="CTMM",
    build_terms=build_terms,
    compute_distribution=compute_distribution,
    key_pattern=r"effect|moves|rate|rate_\d+_\d+",
    parameter_pattern=r"rate_\d+_\d+",
    equations=("Q[i, j] = rate_i_j, times exp(effect) if j > i", "P(Y(t + Δ) = j | Y(t) = i) = exp(Q Δ)[i, j]"),
    is_continuous_time=True,
    default_first_rule="condition",
    has_marginal_distribution=False,
    effect_ratio_name="rate",
    failure_reason="a rate overflows",
    unused_parameter_hints=(
        (r"rate_\d+_\d+", "the model has no such transition. List its pair under the outcome's moves."),
    ),
    count_boundary_parameters=count_boundary_parameters,
)
