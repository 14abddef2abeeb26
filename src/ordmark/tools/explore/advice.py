"""Advice on the choice of family, from the summary statistics of the scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ordmark.arrays import FloatArray
from ordmark.model import find_typical_gap

# Scores count as independent if they change at least this fraction as often as independent scores would.
MIN_INDEPENDENT_CHANGE_RATIO = 0.8
# Skipped grades are reported if their count exceeds this margin plus this multiple of the expected count.
SKIP_COUNT_MARGIN = 3
SKIP_COUNT_FACTOR = 3
MAX_ALWAYS_LOWEST_PROPORTION = 0.5  # of subjects, above which the advice warns against Laplace's method
MIN_LEVEL_COUNT = 5  # a level with fewer scores should be pooled


def suggest_families(summary: Mapping[str, Any], time_gaps: FloatArray) -> list[str]:
    """Return advice on the families that suit some scores.

    ``summary`` has the statistics of `Exploration.to_dict`, and ``time_gaps`` the times between consecutive scores.
    """
    transition_counts = np.array(summary["transitions"])
    pair_count = transition_counts.sum()
    if not pair_count:
        return ["Each subject has one score, so only po applies, without random effects."]

    change_count = summary["changes"]
    independent_change_count = pair_count - transition_counts.sum(axis=0) @ transition_counts.sum(axis=1) / pair_count
    comparison = (
        f"Scores change {change_count:,} times, where independent scores would change about "
        f"{independent_change_count:,.0f} times"
    )
    # A chain with adjacent transitions only skips a grade by making two in one gap. The probability of that is of the
    # order of the squared probability of one.
    expected_skip_count = change_count**2 / pair_count
    has_excess_skips = summary["skipped"] > SKIP_COUNT_MARGIN + SKIP_COUNT_FACTOR * expected_skip_count
    has_uneven_gaps = find_typical_gap(time_gaps) is None

    advice = []
    if change_count >= MIN_INDEPENDENT_CHANGE_RATIO * independent_change_count:
        advice.append(f"po may be enough. {comparison}.")
    else:
        families = _choose_markov_families(has_excess_skips=has_excess_skips, has_uneven_gaps=has_uneven_gaps)
        advice.append(
            f"{families} suits these data. {comparison}. Compare with po, as differences between subjects also do this."
        )
    if has_uneven_gaps:
        advice.append("The gaps are uneven. That suits mctmm and ctmm, but a dtmm must specify its step.")
    if has_excess_skips:
        advice.append(
            f"{summary['skipped']:,} changes skip a grade, far more than transitions between adjacent grades explain. "
            'They would lower the mCTMM\'s MET. A dtmm allows them, and so does a ctmm with moves = "all".'
        )
    return advice + _describe_sparse_scores(summary)


def _choose_markov_families(*, has_excess_skips: bool, has_uneven_gaps: bool) -> str:
    """Return the names of the Markov families that suit data with ``has_excess_skips`` and ``has_uneven_gaps``."""
    if not has_excess_skips:
        return "mctmm"
    return "ctmm" if has_uneven_gaps else "dtmm or ctmm"


def _describe_sparse_scores(summary: Mapping[str, Any]) -> list[str]:
    """Return advice if ``summary`` shows that most subjects stay at the lowest level, or that a level is rare."""
    advice = []
    if summary["always_lowest"] > MAX_ALWAYS_LOWEST_PROPORTION:
        advice.append(
            f"{summary['always_lowest']:.0%} of subjects never leave the lowest score. Keep the default method, as "
            "Laplace fails on such data. If the SD is very large, consider sojourn, or a never-affected fraction."
        )
    level_counts = zip(summary["levels"], summary["counts"], strict=True)
    rare_levels = [str(level) for level, count in level_counts if count < MIN_LEVEL_COUNT]
    if rare_levels:
        advice.append(
            f"Fewer than {MIN_LEVEL_COUNT} scores are {' or '.join(rare_levels)}. Pool such a level with its neighbour."
        )
    return advice
