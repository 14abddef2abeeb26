"""The division of observation steps into subintervals, over each of which the data inputs are constant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, expand_counts, is_group_end, is_group_start
from ordmark.data import Records, Timeline
from ordmark.expressions import HAZARD_TIME_INPUTS, PREVIOUS_SCORE_INPUT, TIME_INPUT, Leaf
from ordmark.model.gaps import StepDuration, find_unobserved_steps
from ordmark.model.inputs import read_formula_inputs
from ordmark.model.program import Program
from ordmark.model.steps import STEADY_STATE_CODE, ObservationSteps

MAX_SUBINTERVALS = 4096  # from one exactly known score to the next
MAX_INTEGRATED_SUBINTERVALS = MAX_SUBINTERVALS // 4  # the same limit, where rates vary inside a subinterval


class Subintervals(NamedTuple):
    """The parts of observation steps, in order. Every step has at least one.

    Attributes:
        step_index: The step that each subinterval belongs to.
        duration: Its length, which is 0 where the score is drawn from probabilities rather than rates.
        is_event_instant: Whether it is the instant of an exit, which follows the step's other subintervals.
        entry_index: The timeline entry at which ``t`` and the dynamic states are read.
        evaluation_time: The time at which they are read.
        inputs: The formula inputs (input, subinterval), in which the dynamic states are still 0.
    """

    step_index: IntArray
    duration: FloatArray
    is_event_instant: BoolArray
    entry_index: IntArray
    evaluation_time: FloatArray
    inputs: FloatArray

    def select_subintervals(self, indices: IntArray) -> "Subintervals":
        """Return the subintervals at ``indices``."""
        return Subintervals._make(field[..., indices] for field in self)

    @property
    def rate_multiplier(self) -> FloatArray:
        """The factor on the rates: the duration, or 1 at an event instant, whose density is the rate itself."""
        return np.where(self.is_event_instant, 1, self.duration)


@dataclass(frozen=True)
class ProcessTransitions:
    """The observation steps of a process, and their subintervals.

    Attributes:
        steps: The scores, each with the previous score.
        subintervals: The parts of the steps.
        chain_index: The chain of each step. A step after a score that is known only as a set continues the chain of
            the previous step, and any other step starts a new one.
        is_integrated: Whether the rates vary inside a subinterval, which then ends at its ``evaluation_time``.
    """

    steps: ObservationSteps
    subintervals: Subintervals
    chain_index: IntArray
    is_integrated: bool


class SplitIntervals(NamedTuple):
    """The parts into which the entries of a timeline divide some intervals, in order."""

    interval_index: IntArray
    end_entry: IntArray  # the timeline entry that ends the part
    start_time: FloatArray
    is_event_instant: BoolArray


class _Partition(NamedTuple):
    """The location of each subinterval on the timeline, before its inputs are read."""

    step_index: IntArray
    end_entry: IntArray  # the first timeline entry at or after ``end_time``
    start_time: FloatArray
    end_time: FloatArray
    is_event_instant: BoolArray
    is_carried: BoolArray  # whether covariates follow their carry rule, rather than come from the entry's own record


def build_process_transitions(
    program: Program,
    steps: ObservationSteps,
    records: Records,
    timeline: Timeline,
    previous_scores: Mapping[Leaf, FloatArray],
    *,
    is_integrated: bool,
    step_duration: StepDuration | None,
) -> ProcessTransitions:
    """Divide ``steps`` into the subintervals on which ``program`` is evaluated, and read its inputs on each.

    Args:
        program: The calculation of the process.
        steps: The scores, each with the previous score.
        records: The rows of data.
        timeline: The entries at which a continuous-time interval is split.
        previous_scores: For each input ``OUTCOME.prev``, that outcome's last score before each record.
        is_integrated: Whether the rates vary inside a subinterval.
        step_duration: The step of a discrete-time chain, which has one subinterval for each step.
    """
    score_entries = timeline.record_entries[steps.row_index]
    if step_duration is not None:
        partition = _partition_chain_steps(timeline, steps, step_duration)
        evaluation_entries = partition.end_entry
        evaluation_times = partition.end_time
    else:
        partition = _partition_at_entries(timeline, steps, is_continuous_time=program.is_continuous_time)
        evaluation_entries = partition.end_entry if is_integrated else score_entries[partition.step_index]
        evaluation_times = timeline.time[evaluation_entries]

    inputs = read_formula_inputs(program.predictors, records, timeline, partition.end_entry, partition.is_carried)
    for input_index, leaf in enumerate(program.predictors.inputs):
        if leaf == PREVIOUS_SCORE_INPUT:
            inputs[input_index] = _get_previous_levels(program, steps)[partition.step_index]
        elif leaf == TIME_INPUT:
            inputs[input_index] = evaluation_times
        elif leaf in previous_scores:
            rows = timeline.next_record[partition.end_entry]
            inputs[input_index] = previous_scores[leaf][rows]
            if program.is_continuous_time:  # a rate has no effect where no time passes, so it needs no score there
                inputs[input_index, ~partition.is_carried] = 0
            _validate_previous_scores(records, leaf.name, rows[np.isnan(inputs[input_index])])

    start_times = partition.start_time
    end_times = partition.end_time
    subintervals = Subintervals(
        step_index=partition.step_index,
        duration=end_times - start_times,
        is_event_instant=partition.is_event_instant,
        entry_index=evaluation_entries,
        evaluation_time=evaluation_times,
        inputs=inputs,
    )
    if program.is_continuous_time and not is_integrated and len(start_times) > len(score_entries):
        # Merge consecutive subintervals of a step that have equal inputs.
        has_new_inputs = np.r_[True, (np.diff(inputs) != 0).any(axis=0)]
        is_run_start = is_group_start(partition.step_index) | partition.is_event_instant | has_new_inputs
        is_run_end = np.r_[is_run_start[1:], True]
        start_times = start_times[is_run_start]
        end_times = end_times[is_run_end]
        subintervals = subintervals.select_subintervals(np.flatnonzero(is_run_start))._replace(
            duration=end_times - start_times
        )
    _set_hazard_time_inputs(program, subintervals.inputs, start_times, end_times)
    if program.level_count == 1:
        steps, subintervals = _split_event_free_steps(steps, subintervals)

    transitions = ProcessTransitions(steps, subintervals, _number_chains(program, steps), is_integrated)
    _validate_subinterval_counts(records, transitions)
    return transitions


def split_intervals(
    timeline: Timeline, end_entries: IntArray, start_times: FloatArray, is_exact_event: BoolArray
) -> SplitIntervals:
    """Split the intervals from ``start_times`` to ``end_entries`` at each entry of ``timeline`` inside them.

    An interval in ``is_exact_event`` ends with an event instant, which is a part of length 0. Other parts of length 0
    are dropped, unless the interval has no other part.
    """
    first_entries = timeline.find_entries_after(timeline.subject[end_entries], start_times)
    entry_counts = np.maximum(end_entries + 1 - first_entries, 0)
    has_empty_part = is_exact_event | (entry_counts == 0)
    interval_index, index_in_interval = expand_counts(np.where(has_empty_part, entry_counts + 1, entry_counts))
    is_empty = index_in_interval == entry_counts[interval_index]
    entries = np.where(is_empty, end_entries[interval_index], first_entries[interval_index] + index_in_interval)
    span_start_times = np.maximum(timeline.time[entries - 1], start_times[interval_index])
    part_start_times = np.where(is_empty, timeline.time[entries], span_start_times)
    is_event_instant = is_empty & is_exact_event[interval_index]
    is_kept = is_empty | (timeline.time[entries] > part_start_times)
    return SplitIntervals(
        interval_index[is_kept], entries[is_kept], part_start_times[is_kept], is_event_instant[is_kept]
    )


def _partition_at_entries(timeline: Timeline, steps: ObservationSteps, *, is_continuous_time: bool) -> _Partition:
    """Return ``steps`` split at the entries of ``timeline`` if ``is_continuous_time``, or else each at its score."""
    score_entries = timeline.record_entries[steps.row_index]
    if is_continuous_time:
        parts = split_intervals(timeline, score_entries, steps.start_time, steps.is_exact_event)
    else:
        parts = SplitIntervals(
            interval_index=np.arange(len(score_entries)),
            end_entry=score_entries,
            start_time=timeline.time[score_entries],
            is_event_instant=np.zeros(len(score_entries), dtype=bool),
        )
    end_times = timeline.time[parts.end_entry]
    return _Partition(
        step_index=parts.interval_index,
        end_entry=parts.end_entry,
        start_time=parts.start_time,
        end_time=end_times,
        is_event_instant=parts.is_event_instant,
        is_carried=(end_times > parts.start_time) | parts.is_event_instant,
    )


def _partition_chain_steps(timeline: Timeline, steps: ObservationSteps, step_duration: StepDuration) -> _Partition:
    """Return a subinterval of length 0 on ``timeline`` after each ``step_duration`` in ``steps``, scored or not."""
    unobserved = find_unobserved_steps(timeline, steps.row_index, steps.start_time, step_duration)
    score_entries = timeline.record_entries[steps.row_index]
    step_index = np.r_[unobserved.gap_index, np.arange(len(score_entries))]
    order = np.argsort(step_index, kind="stable")
    entries = np.r_[unobserved.entry_index, score_entries][order]
    times = np.r_[unobserved.time, timeline.time[score_entries]][order]
    return _Partition(
        step_index=step_index[order],
        end_entry=entries,
        start_time=times,
        end_time=times,
        is_event_instant=np.zeros(len(order), dtype=bool),
        is_carried=~timeline.is_record_at(entries, times),
    )


def _get_previous_levels(program: Program, steps: ObservationSteps) -> FloatArray:
    """Return the input ``prev`` of ``program`` for each of ``steps``, or NaN for a draw from the steady state.

    A set is represented by its lowest level, so that the inputs can be validated.
    """
    lowest_levels = program.scale.membership_matrix.argmax(axis=1)
    return np.where(steps.previous_code == STEADY_STATE_CODE, np.nan, lowest_levels[steps.previous_code])


def _validate_previous_scores(records: Records, input_name: str, unknown_rows: IntArray) -> None:
    """Raise `InputError` at the first of the ``unknown_rows`` of ``records``, which lack the input ``input_name``."""
    if unknown_rows.size:
        records.table.raise_row_error(
            [int(unknown_rows[0])],
            f"the model uses {input_name}, which is not known here. In a discrete-time exit, prev is this too. It "
            "needs the last score to be a single level, not a set, and before any score that outcome's first set to a "
            "level.",
        )


def _set_hazard_time_inputs(
    program: Program, inputs: FloatArray, start_times: FloatArray, end_times: FloatArray
) -> None:
    """Write ``start_times``, ``end_times`` and their midpoints to the ``inputs`` that ``program``'s hazards read."""
    midpoints = (start_times + end_times) / 2
    times_by_input: dict[Leaf, FloatArray] = dict(
        zip(HAZARD_TIME_INPUTS, (start_times, end_times, midpoints), strict=True)
    )
    for input_index, leaf in enumerate(program.predictors.inputs):
        if leaf in times_by_input:
            inputs[input_index] = times_by_input[leaf]


def _split_event_free_steps(
    steps: ObservationSteps, subintervals: Subintervals
) -> tuple[ObservationSteps, Subintervals]:
    """Return ``steps`` and ``subintervals`` in which each subinterval of a step without an event is its own step.

    On a scale of one level, the state is known for as long as no event has occurred.
    """
    is_event_free = steps.score_code[subintervals.step_index] == 0
    is_step_start = is_group_start(subintervals.step_index) | is_event_free
    split_steps = steps.select_steps(subintervals.step_index[is_step_start])
    return split_steps, subintervals._replace(step_index=np.cumsum(is_step_start) - 1)


def _number_chains(program: Program, steps: ObservationSteps) -> IntArray:
    """Return the chain index of each of ``steps``. One continues a chain if ``program`` needs its uncertain start."""
    if not program.depends_on_previous:
        return np.arange(len(steps.row_index))
    is_chain_start = steps.previous_code < program.level_count
    return np.cumsum(is_chain_start) - 1


def _validate_subinterval_counts(records: Records, transitions: ProcessTransitions) -> None:
    """Raise `InputError` at the row of ``records`` that ends the longest chain of ``transitions``, if too long."""
    limit = MAX_INTEGRATED_SUBINTERVALS if transitions.is_integrated else MAX_SUBINTERVALS
    counts_by_chain = np.bincount(transitions.chain_index[transitions.subintervals.step_index])
    if counts_by_chain.max() > limit:
        chain_end_rows = transitions.steps.row_index[is_group_end(transitions.chain_index)]
        records.table.raise_row_error(
            [int(chain_end_rows[counts_by_chain.argmax()])],
            f"{counts_by_chain.max():,} records, doses and switches lie between this score and the last one known "
            f"exactly; the limit is {limit:,}. Check II, or leave out rows that change nothing.",
        )
