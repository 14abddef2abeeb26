"""The inputs of an outcome's programs, laid out on a timeline.

A process is one program of an outcome, such as its scores, its exits or its onset, together with the times at which it
acts. It is divided into subintervals, each of which is a span of time or a single point of evaluation.
"""

from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, compute_offsets, is_group_start
from ordmark.data import Dataset, Timeline
from ordmark.expressions import HAZARD_TIME_INPUTS, TIME_INPUT
from ordmark.model import (
    OutcomeModel,
    ProcessRole,
    Program,
    Subintervals,
    find_interval_starts,
    find_unobserved_steps,
    get_first_interval,
    read_formula_inputs,
    split_intervals,
)
from ordmark.numerics import GAUSS_POINTS, build_magnus_nodes


class ProcessIntervals(NamedTuple):
    """The intervals that a program acts on: from each time in ``begin`` to the record in ``row``."""

    row: IntArray
    begin: FloatArray


class ProcessInputs(NamedTuple):
    """The subintervals of one process, indexed by the timeline entry at which the filter crosses them.

    Attributes:
        program: Computes the rates or probabilities.
        first_subinterval: (entry,) The index of the entry's first subinterval.
        subinterval_count: (entry,) The number of subintervals that are crossed at the entry.
        inputs: (input, node, subinterval) The inputs of ``program`` that the data determine.
        begin: (subinterval,) The start time.
        end: (subinterval,) The end time.
        node_duration: (subinterval,) The time for which the inputs at each node act.
        entry: (subinterval,) The entry at which the subinterval ends.
        is_deferred: Whether all subintervals of an interval are crossed at its end, where t and the states are read.
    """

    program: Program
    first_subinterval: IntArray
    subinterval_count: IntArray
    inputs: FloatArray
    begin: FloatArray
    end: FloatArray
    node_duration: FloatArray
    entry: IntArray
    is_deferred: bool = False


def find_process_intervals(outcome: OutcomeModel, role: ProcessRole, dataset: Dataset) -> ProcessIntervals:
    """Return the intervals in ``dataset`` that the program of ``outcome`` with ``role`` acts on."""
    has_exits = bool(outcome.programs[role].hazard_forms) and role != "onset"
    rows = dataset.schedules[outcome.name].row if has_exits else dataset.get_visits(outcome.name).row
    first_interval = None if role == "onset" else outcome.section.first_interval
    if role == "scores":
        first_interval = get_first_interval(outcome.section, outcome.first_score, outcome.step_duration)
    begin = find_interval_starts(dataset.records, rows, outcome.first_score, first_interval)
    is_kept = ~is_group_start(dataset.records.subject[rows]) | (outcome.first_score.rule != "condition")
    return ProcessIntervals(rows[is_kept], begin[is_kept])


def build_outcome_processes(outcome: OutcomeModel, dataset: Dataset, timeline: Timeline) -> dict[str, ProcessInputs]:
    """Return by role the non-empty processes of ``outcome`` on the ``timeline`` of ``dataset``."""
    subjects = dataset.records.subject
    processes: dict[str, ProcessInputs] = {}
    for role, program in outcome.programs.items():
        if role == "mixture":
            rows = dataset.schedules[outcome.name].row
            first_rows = rows[is_group_start(subjects[rows])]
            processes[role] = build_point_process(program, dataset, timeline, first_rows)
        elif program.is_continuous_time:
            intervals = find_process_intervals(outcome, role, dataset)
            process = _build_span_process(program, dataset, timeline, intervals, is_deferred=outcome.has_end_rates)
            processes[role] = _evaluate_at_gauss_nodes(process) if outcome.is_integrated(program) else process
        elif role == "scores":
            intervals = find_process_intervals(outcome, role, dataset)
            processes[role] = build_point_process(program, dataset, timeline, intervals.row)

    if outcome.first_score.rule == "steady":
        rows = dataset.get_visits(outcome.name).row
        first_rows = rows[is_group_start(subjects[rows])]
        program = outcome.programs.get("steady state", outcome.programs["scores"])
        processes["steady state"] = build_point_process(program, dataset, timeline, first_rows)
    if outcome.step_duration:
        intervals = find_process_intervals(outcome, "scores", dataset)
        _, entries, times = find_unobserved_steps(timeline, *intervals, outcome.step_duration)
        is_carried = ~timeline.is_record_at(entries, times)
        program = outcome.programs["scores"]
        processes["unobserved"] = _build_process(program, dataset, timeline, entries, times, times, is_carried)
    return {role: process for role, process in processes.items() if process.end.size}


def build_point_process(program: Program, dataset: Dataset, timeline: Timeline, rows: IntArray) -> ProcessInputs:
    """Return the process that evaluates ``program`` at the records ``rows`` of ``dataset``, on ``timeline``."""
    entries = timeline.record_entries[rows]
    times = timeline.time[entries]
    return _build_process(program, dataset, timeline, entries, times, times, is_carried=np.zeros(len(rows), dtype=bool))


def _build_span_process(
    program: Program, dataset: Dataset, timeline: Timeline, intervals: ProcessIntervals, *, is_deferred: bool
) -> ProcessInputs:
    """Return the process in which ``program`` acts on each span of ``timeline`` inside ``intervals`` of ``dataset``.

    If ``is_deferred``, the spans of an interval are all crossed at its end, and read the time there.
    """
    end_entries = timeline.record_entries[intervals.row]
    all_false = np.zeros(len(end_entries), dtype=bool)
    interval_indices, entries, begin, _ = split_intervals(timeline, end_entries, intervals.begin, all_false)
    has_length = timeline.time[entries] > begin
    entries = entries[has_length]
    is_carried = np.ones(len(entries), dtype=bool)
    process = _build_process(program, dataset, timeline, entries, begin[has_length], timeline.time[entries], is_carried)
    if not is_deferred:
        return process

    crossing_entries = end_entries[interval_indices[has_length]]
    is_time_input = [leaf == TIME_INPUT for leaf in program.predictors.inputs]
    process.inputs[is_time_input] = timeline.time[crossing_entries]
    counts = np.bincount(crossing_entries, minlength=len(timeline.time))
    return process._replace(first_subinterval=compute_offsets(counts), subinterval_count=counts, is_deferred=True)


def _build_process(
    program: Program,
    dataset: Dataset,
    timeline: Timeline,
    entries: IntArray,
    begin: FloatArray,
    end: FloatArray,
    is_carried: BoolArray,
) -> ProcessInputs:
    """Return the process of ``program`` with one node in each subinterval.

    Args:
        program: The program whose inputs are read.
        dataset: Supplies the covariates.
        timeline: The timeline of ``dataset``.
        entries: The entry at which each subinterval ends.
        begin: The start time of each subinterval.
        end: The end time of each subinterval.
        is_carried: Whether a subinterval reads the covariates in force over its span, and not those of a record.
    """
    inputs = read_formula_inputs(program.predictors, dataset.records, timeline, entries, is_carried)
    time_inputs = (TIME_INPUT, *HAZARD_TIME_INPUTS)
    time_values = (end, begin, end, (begin + end) / 2)
    for time_input, times in zip(time_inputs, time_values, strict=True):
        inputs[[leaf == time_input for leaf in program.predictors.inputs]] = times
    counts = np.bincount(entries, minlength=len(timeline.time))
    return ProcessInputs(
        program=program,
        first_subinterval=compute_offsets(counts),
        subinterval_count=counts,
        inputs=inputs[:, None],
        begin=begin,
        end=end,
        node_duration=end - begin,
        entry=entries,
    )


def _evaluate_at_gauss_nodes(process: ProcessInputs) -> ProcessInputs:
    """Return ``process`` with its inputs at the two Gauss nodes of each subinterval, for a Magnus step."""
    node_count = len(GAUSS_POINTS)
    all_false = np.zeros(len(process.end), dtype=bool)
    durations = process.end - process.begin
    subintervals = Subintervals(process.entry, durations, all_false, process.entry, process.end, process.inputs[:, 0])
    step_counts = np.ones_like(process.entry)
    inputs = build_magnus_nodes(process.program.predictors, subintervals, step_counts, all_false).inputs
    inputs_by_node = inputs.reshape(len(inputs), len(process.end), node_count).swapaxes(1, 2)
    return process._replace(
        inputs=np.ascontiguousarray(inputs_by_node), node_duration=process.node_duration / node_count
    )
