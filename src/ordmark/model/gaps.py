"""The step duration of a discrete-time chain, and the number of steps in each gap between scores."""

from typing import Literal, NamedTuple, SupportsFloat, TypeAlias

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, expand_counts
from ordmark.data import Records, Timeline
from ordmark.errors import ModelError
from ordmark.model.first_scores import FirstScoreRule
from ordmark.spec import Outcome

# The duration of one step, or "visit" for one step in each gap of any length.
StepDuration: TypeAlias = float | Literal["visit"]

GAP_TOLERANCE_STEPS = 1 / 3  # the maximum distance, in steps, from a regular gap to an integer number of steps
MIN_REGULAR_PROPORTION = 0.9  # of the gaps, for there to be a default step
GAP_QUANTILES = (0.5, 0.25)  # candidates for the default step; the lower one suits visits that become sparser
GAP_SIGNIFICANT_DIGITS = 10  # removes the rounding error of a difference of times
HALF_STEP_TOLERANCE = 1e-9  # in steps; a gap that ends in half a step rounds up despite floating-point error
MAX_STEP_COUNT = 2**40  # step counts are clipped to this, so that they convert to integers without overflow
MAX_STEPS_PER_GAP = 4096
MAX_UNOBSERVED_STEPS = 20_000_000


class UnobservedSteps(NamedTuple):
    """The steps of a discrete-time chain that end without a score."""

    gap_index: IntArray
    entry_index: IntArray  # the first timeline entry at or after ``time``
    time: FloatArray


def count_chain_steps(gaps: FloatArray, step: StepDuration) -> IntArray:
    """Return the nearest integer number of steps of duration ``step`` in each of ``gaps``, with a minimum of 1."""
    if step == "visit":
        return np.ones(len(gaps), dtype=np.int64)
    step_counts = np.floor(gaps / step + 0.5 + HALF_STEP_TOLERANCE)
    return np.clip(step_counts, 1, MAX_STEP_COUNT).astype(np.int64)


def round_gap(gap: SupportsFloat) -> float:
    """Return ``gap`` rounded to `GAP_SIGNIFICANT_DIGITS`."""
    return float(f"{float(gap):.{GAP_SIGNIFICANT_DIGITS}g}")


def _is_regular_gap(gaps: FloatArray, step: float) -> BoolArray:
    """Return whether each of ``gaps`` is within `GAP_TOLERANCE_STEPS` of a positive multiple of ``step``."""
    return np.abs(gaps / step - count_chain_steps(gaps, step)) <= GAP_TOLERANCE_STEPS


def find_typical_gap(gaps: FloatArray) -> float | None:
    """Return the first of the `GAP_QUANTILES` of ``gaps`` that can serve as a step, or None if neither can.

    Nearly all gaps must be close to multiples of the step, and none may be shorter than half of it.
    """
    if not gaps.size:
        return None
    for quantile in GAP_QUANTILES:
        gap = float(np.quantile(gaps, quantile, method="lower"))
        if gap > 0 and gaps.min() >= gap / 2 and _is_regular_gap(gaps, gap).mean() >= MIN_REGULAR_PROPORTION:
            return round_gap(gap)
    return None


def resolve_step_duration(outcome: Outcome, gaps: FloatArray, *, has_time: bool) -> StepDuration:
    """Return ``outcome.step``, or else the typical one of the ``gaps`` between its visits.

    The default is "visit" if ``has_time`` is false, as it is without a time column, or if no subject has two visits.
    """
    if outcome.step is not None:
        if outcome.step != "visit" and not has_time:
            raise ModelError("step", 'a duration needs a time column. Name it under [data] time, or use "visit".')
        return outcome.step
    if not has_time or not gaps.size:
        return "visit"
    typical_gap = find_typical_gap(gaps)
    if typical_gap is None:
        suggestion = np.quantile(gaps, GAP_QUANTILES[-1], method="lower") or 1
        raise ModelError(
            "step",
            f"the gaps between visits run from {gaps.min():g} to {gaps.max():g} and are not multiples of one usual "
            f"gap, so a discrete-time model needs this key. Give the duration of one step, as in step = "
            f'{suggestion:.3g}, or step = "visit" for one step whatever the gap. The mctmm and ctmm families suit '
            "any gaps.",
        )
    return typical_gap


def get_first_interval(outcome: Outcome, first: FirstScoreRule, step: StepDuration | None) -> float | None:
    """Return the time from the score that ``first`` assumes to the first visit, or None if it lies at time 0.

    That is ``outcome.first_interval``. Under the rule "same", a chain with a ``step`` defaults to one step.
    """
    if outcome.first_interval is None and first.rule == "same" and isinstance(step, float):
        return step
    return outcome.first_interval


def validate_gaps(records: Records, rows: IntArray, start_times: FloatArray, step: StepDuration) -> None:
    """Raise `InputError` if a chain with this ``step`` cannot span the gaps from ``start_times`` to ``rows``.

    ``rows`` are indices in ``records``. It is an error if two consecutive gaps are each shorter than half a step, or
    if the gaps hold too many steps.
    """
    if step == "visit":
        return
    gaps = records.time[rows] - start_times
    subjects = records.subject[rows]
    follows_own_score = np.diff(subjects, prepend=-1) == 0
    is_short = (gaps < step / 2) & ((gaps > 0) | follows_own_score)
    short_pair_starts = np.flatnonzero(is_short[:-1] & is_short[1:] & follows_own_score[1:])
    if short_pair_starts.size:
        pair_start = short_pair_starts[0]
        records.table.raise_row_error(
            rows[pair_start : pair_start + 2].tolist(),
            f"each of these scores follows the one before by less than half of step = {step:g}, so the chain cannot "
            'take a step to each. Leave the extra visits out, shorten the step, or use step = "visit".',
        )
    step_counts = count_chain_steps(gaps, step)
    if step_counts.max(initial=0) > MAX_STEPS_PER_GAP or (step_counts - 1).sum() > MAX_UNOBSERVED_STEPS:
        longest_index = step_counts.argmax()
        records.table.raise_row_error(
            [int(rows[longest_index])],
            f"this score is {step_counts[longest_index]:,} steps of {step:g} after time "
            f"{start_times[longest_index]:g}. The limits are {MAX_STEPS_PER_GAP:,} steps in a gap and "
            f"{MAX_UNOBSERVED_STEPS:,} unobserved steps in all. Check step, and for a first score set first_interval.",
        )


def subdivide_gaps(start_times: FloatArray, end_times: FloatArray, step: StepDuration) -> tuple[IntArray, FloatArray]:
    """Return the gap index and the time of each point that divides a gap evenly into steps of about ``step``.

    The gaps run from ``start_times`` to ``end_times``, and their end points are not returned.
    """
    gaps = end_times - start_times
    step_counts = count_chain_steps(gaps, step)
    gap_index, index_in_gap = expand_counts(step_counts - 1)
    offsets = gaps[gap_index] * (index_in_gap + 1) / step_counts[gap_index]
    return gap_index, start_times[gap_index] + offsets


def find_unobserved_steps(
    timeline: Timeline, rows: IntArray, start_times: FloatArray, step: StepDuration
) -> UnobservedSteps:
    """Return the steps without a score, located on ``timeline``, in the gaps from ``start_times`` to ``rows``.

    ``rows`` are record indices, and ``step`` is the chain's step duration.
    """
    score_entries = timeline.record_entries[rows]
    gap_index, times = subdivide_gaps(start_times, timeline.time[score_entries], step)
    subjects = timeline.subject[score_entries[gap_index]]
    times = timeline.snap_times(subjects, times)
    return UnobservedSteps(gap_index, timeline.find_entries(subjects, times), times)
