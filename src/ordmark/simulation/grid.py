"""The simulation grid: a data set's timeline with the model's inputs on it, which a batch crosses entry by entry."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ordmark.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    compute_offsets,
    is_group_end,
    make_time_keys,
)
from ordmark.data import MISSING_INDEX, Dataset, Timeline, build_timeline
from ordmark.expressions import START_TIME_INPUT
from ordmark.model import (
    BoundModel,
    OdeInputs,
    OdeSystem,
    find_unobserved_steps,
    read_ode_inputs,
    split_timeline_at_switches,
    validate_gaps,
)
from ordmark.numerics import GAUSS_POINTS, compute_mesh_fractions
from ordmark.simulation.process_inputs import (
    ProcessInputs,
    build_outcome_processes,
    build_point_process,
    find_process_intervals,
)
from ordmark.simulation.regimens import find_dose_windows

EXIT_TIME_STEP_COUNT = 128  # steps in the longest follow-up; the time of an exit is interpolated inside a step


@dataclass(frozen=True)
class SimulationGrid:
    """The ``timeline`` of ``dataset``, and the inputs of the programs of ``model`` on it.

    Attributes:
        process_inputs: By outcome and role. The role "steady state" gives a first score, and "unobserved" has the steps
            that a discrete-time chain takes between visits.
        ode_inputs: The doses and covariates that drive each system of dynamic states.
        reading_count: The number of evenly spaced times in each span at which the states are read.
    """

    model: BoundModel
    dataset: Dataset
    timeline: Timeline
    process_inputs: dict[str, dict[str, ProcessInputs]]
    ode_inputs: dict[OdeSystem, OdeInputs]
    reading_count: int = 1
    _dose_windows: dict[int, FloatArray] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def entry_counts(self) -> IntArray:
        """The number of timeline entries of each subject."""
        return np.bincount(self.timeline.subject)

    @cached_property
    def first_entries(self) -> IntArray:
        """The index of each subject's first timeline entry."""
        return compute_offsets(self.entry_counts)

    @cached_property
    def has_mesh(self) -> bool:
        """Whether some rates are integrated, from two nodes in each span."""
        return any(
            process.inputs.shape[1] == len(GAUSS_POINTS)
            for processes in self.process_inputs.values()
            for process in processes.values()
        )

    @cached_property
    def visit_counts(self) -> dict[str, IntArray]:
        """By outcome, the number of visits of each subject."""
        return {name: self.dataset.count_visits(name) for name in self.model.outcomes}

    @cached_property
    def row_keys(self) -> dict[str, Array]:
        """By outcome, the sorted (subject, time) keys of its rows, from `Dataset.get_row_keys`."""
        return {name: self.dataset.get_row_keys(name) for name in self.model.outcomes}

    @cached_property
    def visit_indices(self) -> dict[str, IntArray]:
        """By outcome and entry, which of its subject's visits this is, or `MISSING_INDEX`."""
        visit_indices = {}
        for name in self.model.outcomes:
            rows = self.dataset.get_visits(name).row
            subjects = self.dataset.records.subject[rows]
            first_visits = np.searchsorted(subjects, subjects)
            visit_indices[name] = self.scatter_to_entries(rows, np.arange(len(rows)) - first_visits)
        return visit_indices

    @cached_property
    def observed_codes(self) -> dict[str, IntArray]:
        """By outcome and entry, the code of the observation, or `MISSING_INDEX`."""
        return {
            name: self.scatter_to_entries(schedule.row, schedule.code)
            for name, schedule in self.dataset.schedules.items()
        }

    @cached_property
    def is_row_time(self) -> dict[str, BoolArray]:
        """By outcome and entry, whether the outcome has a row at the entry's time."""
        entry_keys = make_time_keys(self.timeline.subject, self.timeline.time)
        return {
            name: np.searchsorted(keys, entry_keys, side="right") > np.searchsorted(keys, entry_keys)
            for name, keys in self.row_keys.items()
        }

    def scatter_to_entries(self, rows: IntArray, values: IntArray) -> IntArray:
        """Return by entry the ``values`` of the records ``rows``, and `MISSING_INDEX` elsewhere."""
        by_entry = np.full(len(self.timeline.time), MISSING_INDEX)
        by_entry[self.timeline.record_entries[rows]] = values
        return by_entry

    def get_dose_windows(self, name: str, process: ProcessInputs, column: str) -> FloatArray:
        """Return the begin and end (2, subinterval) of the time over which ``process`` reads the dose ``column``.

        ``process`` belongs to the outcome ``name``. The result is cached.
        """
        if id(process) not in self._dose_windows:
            if process.program.is_continuous_time:
                windows = np.array([process.begin, process.end])
            else:
                windows = self._compute_step_windows(name, process, column)
            self._dose_windows[id(process)] = windows
        return self._dose_windows[id(process)]

    def build_steady_state_inputs(self, name: str) -> ProcessInputs:
        """Return the process that gives the steady state of outcome ``name`` at each of its visits."""
        program = replace(self.model.outcomes[name].programs["scores"], is_stationary=True)
        return build_point_process(program, self.dataset, self.timeline, self.dataset.get_visits(name).row)

    def _compute_step_windows(self, name: str, process: ProcessInputs, column: str) -> FloatArray:
        """Return `get_dose_windows` of ``column`` for a discrete-time ``process`` of outcome ``name``.

        Each window lies between consecutive steps of the chain, whether they are visits or unobserved.
        """
        process_keys = make_time_keys(self.timeline.subject[process.entry], process.end)
        step_keys = [process_keys]
        for sibling in self.process_inputs[name].values():
            if sibling.program is process.program:
                step_keys.append(make_time_keys(self.timeline.subject[sibling.entry], sibling.end))
        step_keys.append(self.row_keys[name][self.dataset.schedules[name].is_visit])
        all_keys = np.unique(np.concatenate(step_keys))
        is_forward = self.dataset.records.get_carry(column) == "forward"
        windows = find_dose_windows(all_keys.real.astype(np.int64), all_keys.imag, is_forward=is_forward)
        return np.array(windows)[:, np.searchsorted(all_keys, process_keys)]


def build_base_timeline(model: BoundModel, dataset: Dataset) -> Timeline:
    """Return the timeline of ``dataset``, with entries wherever ``model`` switches or reads a state."""
    records = dataset.records
    start_times = np.full(dataset.subject_count, np.inf)
    for outcome in model.outcomes.values():
        for role, program in outcome.programs.items():
            if program.is_continuous_time:
                intervals = find_process_intervals(outcome, role, dataset)
                np.minimum.at(start_times, records.subject[intervals.row], intervals.begin)
    timeline = build_timeline(model.specification, records, dataset.dosing, start_times)
    for outcome in model.outcomes.values():
        for program in outcome.programs.values():
            is_integrated = outcome.is_integrated(program)
            timeline, _ = split_timeline_at_switches(
                program, records, timeline, model.parameter_space, is_integrated=is_integrated
            )
        if outcome.step_duration:
            intervals = find_process_intervals(outcome, "scores", dataset)
            validate_gaps(records, *intervals, outcome.step_duration)
            if outcome.programs["scores"].ode_system:  # the states are read only at entries
                _, entries, times = find_unobserved_steps(timeline, *intervals, outcome.step_duration)
                is_inside = (times < timeline.time[entries]) & ~timeline.is_group_start[entries]
                timeline, _ = timeline.insert_entries(timeline.subject[entries[is_inside]], times[is_inside])
    return timeline


def subdivide_timeline(timeline: Timeline, step_counts: IntArray, is_graded_at_start: BoolArray) -> Timeline:
    """Return ``timeline`` with each span divided into ``step_counts`` (entry,) steps.

    A span in ``is_graded_at_start`` also gets shorter steps at its start.
    """
    entries, fractions = compute_mesh_fractions(step_counts * (timeline.duration > 0), is_graded_at_start)
    is_inside = fractions[0] > 0
    entries = entries[is_inside]
    times = timeline.time[entries] - timeline.duration[entries] * (1 - fractions[0, is_inside])
    return timeline.insert_entries(timeline.subject[entries], times)[0]


def build_simulation_grid(model: BoundModel, dataset: Dataset, timeline: Timeline) -> SimulationGrid:
    """Return the grid of ``model`` on this ``timeline`` of ``dataset``."""
    processes = {name: build_outcome_processes(outcome, dataset, timeline) for name, outcome in model.outcomes.items()}
    return SimulationGrid(model, dataset, timeline, processes, build_ode_inputs_by_dynamics(model, dataset, timeline))


def build_ode_inputs_by_dynamics(model: BoundModel, dataset: Dataset, timeline: Timeline) -> dict[OdeSystem, OdeInputs]:
    """Return the inputs of each ODE system of ``model`` on ``timeline``, as far as ``dataset`` needs its states."""
    ode_inputs = {}
    for ode_system in model.ode_systems:
        is_needed = is_group_end(dataset.records.subject) & dataset.is_design
        for name, outcome in model.outcomes.items():
            if any(program.ode_system == ode_system for program in outcome.programs.values()):
                is_needed[dataset.schedules[name].row] = True
        ode_inputs[ode_system] = read_ode_inputs(ode_system, dataset.records, timeline, np.flatnonzero(is_needed))
    return ode_inputs


def subdivide_for_exits(model: BoundModel, timeline: Timeline, *, is_sampled: bool) -> Timeline:
    """Return ``timeline`` subdivided finely enough to locate the exits of ``model`` in time, if that is needed.

    It is needed in three cases:

    - A baseline hazard varies in time, in a chain whose rates are integrated.
    - The grid ``is_sampled``, an exit has an exact time, and its hazard can vary within a span.
    - The grid is for a prediction, and the exits of several outcomes compete.
    """
    is_needed = not is_sampled and sum(bool(outcome.scale.exits) for outcome in model.outcomes.values()) > 1
    any_baseline_hazard = False
    for name, outcome in model.outcomes.items():
        has_exact_exit = is_sampled and bool(model.get_exact_exit_mask(name).any())
        for role, program in outcome.programs.items():
            if program.hazard_forms and role != "onset":
                has_baseline_hazard = START_TIME_INPUT in program.predictors.inputs
                is_needed |= has_baseline_hazard and outcome.is_integrated(program)
                is_needed |= has_exact_exit and (
                    has_baseline_hazard or program.has_time_varying_rates or program.level_count > 1
                )
                any_baseline_hazard |= has_baseline_hazard
    if not is_needed:
        return timeline
    longest_follow_up = np.bincount(timeline.subject, timeline.duration).max() or 1
    step_counts = np.ceil(timeline.duration / longest_follow_up * EXIT_TIME_STEP_COUNT).astype(np.int64)
    starts_at_zero = timeline.time == timeline.duration  # where a Weibull hazard can be infinite
    return subdivide_timeline(timeline, step_counts, starts_at_zero & any_baseline_hazard)
