"""Dense trajectories of the dynamic states in typical subjects: how well visits represent them, and how they curve."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ordmark.arrays import FloatArray, IntArray
from ordmark.data import Dataset, Timeline
from ordmark.model import BoundModel, find_unobserved_steps
from ordmark.simulation.grid import build_base_timeline, build_ode_inputs_by_dynamics
from ordmark.simulation.parameters import ParameterSets
from ordmark.simulation.process_inputs import find_process_intervals
from ordmark.simulation.states import StateIntegrator

PROBE_SUBJECT_COUNT = 32  # the subjects whose states are integrated
READING_COUNT = 8  # in each span; an even number, for Simpson's rule
MAX_PROBE_ENTRIES = 400  # of each subject, for exposure ratios
MAX_CURVATURE_ENTRIES = 50  # of each subject, for choosing the number of readings
INTERPOLATION_TOLERANCE = 0.005  # of a state's range
MAX_READING_COUNT = 256  # in each span
MIN_STATE_RANGE = 1e-300  # avoids dividing by 0 for a constant state


class StateTrajectories(NamedTuple):
    """The ``entries`` (position, subject) of some subjects, and each state's ``values`` over their spans."""

    entries: IntArray
    durations: FloatArray  # (position, subject); 0 once a subject has passed its last entry
    values: dict[str, FloatArray]  # (position, reading, subject), at even steps from a span's start to its end


def compute_state_trajectories(
    model: BoundModel, dataset: Dataset, timeline: Timeline, subjects: IntArray, max_entry_count: int
) -> StateTrajectories:
    """Return the states of ``model``, with random effects of 0, for an even sample of ``subjects`` of ``dataset``.

    Each subject is followed over at most ``max_entry_count`` entries of ``timeline``.
    """
    subjects = subjects[np.linspace(0, len(subjects) - 1, PROBE_SUBJECT_COUNT).round().astype(np.int64)]
    first_entries = np.searchsorted(timeline.subject, subjects)
    counts = np.bincount(timeline.subject)[subjects]
    positions = np.arange(min(counts.max(), max_entry_count))[:, None]
    entries = first_entries + np.minimum(positions, counts - 1)
    typical_values = ParameterSets.from_space(model.parameter_space).get_typical_values(PROBE_SUBJECT_COUNT)
    fractions = np.arange(1, READING_COUNT + 1) / READING_COUNT
    values: dict[str, FloatArray] = {}
    for ode_system, ode_inputs in build_ode_inputs_by_dynamics(model, dataset, timeline).items():
        integrator = StateIntegrator(ode_system, ode_inputs, typical_values, first_entries, fractions)
        spans = [integrator.advance_to_entries(row) for row in entries]
        values |= {name: np.array([np.vstack(span[name]) for span in spans]) for name in integrator.state_names}
    return StateTrajectories(entries, timeline.duration[entries] * (positions < counts), values)


def choose_reading_count(model: BoundModel, dataset: Dataset, timeline: Timeline, state: str) -> int:
    """Return the number of readings per span of ``timeline`` for linear interpolation of ``state``.

    It is the power of 2 that meets `INTERPOLATION_TOLERANCE` in typical subjects of ``dataset`` under ``model``. The
    error of interpolation is an eighth of the second difference, which falls as the square of the count.
    """
    subjects = np.arange(dataset.subject_count)
    trajectories = compute_state_trajectories(model, dataset, timeline, subjects, MAX_CURVATURE_ENTRIES)
    readings = trajectories.values[state]
    readings = np.where(trajectories.durations[:, None] > 0, readings, readings[:1, :1])
    errors = np.abs(np.diff(readings, n=2, axis=1)).max(axis=(0, 1)) / 8
    ranges = np.maximum(np.ptp(readings, axis=(0, 1)), MIN_STATE_RANGE)
    relative_error = np.nan_to_num(errors / ranges).max()
    required_count = READING_COUNT * np.sqrt(relative_error / INTERPOLATION_TOLERANCE)
    return int(2 ** np.ceil(np.log2(np.clip(required_count, 1, MAX_READING_COUNT))))


def compute_exposure_ratios(
    model: BoundModel, dataset: Dataset, sampled: Mapping[str, list[str]], subjects: IntArray
) -> dict[str, dict[str, FloatArray]]:
    """Return by outcome and state the exposure at visits over the mean exposure, for a sample of ``subjects``.

    ``sampled`` lists by outcome of ``model`` the states that it reads only at its visits in ``dataset``. Exposure is a
    state's distance from its initial value. The trapezoid rule joins the visits, so that a slow state has a ratio near
    1 even while it accumulates. A subject without exposure has NaN.
    """
    timeline = build_base_timeline(model, dataset)
    trajectories = compute_state_trajectories(model, dataset, timeline, subjects, MAX_PROBE_ENTRIES)
    simpson_weights = np.r_[1, np.tile([4, 2], READING_COUNT // 2)[:-1], 1] / (3 * READING_COUNT)
    elapsed = np.cumsum(trajectories.durations, axis=0)
    is_new = np.diff(trajectories.entries, axis=0, prepend=-1) != 0
    ratios: dict[str, dict[str, FloatArray]] = {name: {} for name in sampled}
    for name, states in sampled.items():
        is_read = np.isin(trajectories.entries, _find_read_entries(model, dataset, timeline, name)) & is_new
        for state in states:
            exposure = np.abs(trajectories.values[state] - trajectories.values[state][0, 0])
            areas = np.cumsum(np.einsum("prs,r->ps", exposure, simpson_weights) * trajectories.durations, axis=0)
            subject_ratios = []
            for subject, is_subject_read in enumerate((is_read & (areas > 0)).T):
                reads = np.flatnonzero(is_subject_read)
                ratio = _compute_ratio(elapsed[reads, subject], exposure[reads, -1, subject], areas[reads, subject])
                subject_ratios.append(ratio)
            ratios[name][state] = np.array(subject_ratios)
    return ratios


def _find_read_entries(model: BoundModel, dataset: Dataset, timeline: Timeline, name: str) -> IntArray:
    """Return the entries of ``timeline`` at which outcome ``name`` of ``model`` reads its states.

    These are its visits in ``dataset``, and its unobserved steps.
    """
    outcome = model.outcomes[name]
    entries = timeline.record_entries[dataset.get_visits(name).row]
    if outcome.step_duration:
        intervals = find_process_intervals(outcome, "scores", dataset)
        return np.r_[entries, find_unobserved_steps(timeline, *intervals, outcome.step_duration)[1]]
    return entries


def _compute_ratio(times: FloatArray, exposures: FloatArray, areas: FloatArray) -> float:
    """Return the area under ``exposures`` at ``times`` over that between the true cumulative ``areas``.

    A single visit stands for all the time before it.
    """
    if not len(times):
        return np.nan
    if len(times) == 1 or areas[-1] == areas[0]:
        return float(exposures[0] * times[0] / areas[0])
    return float(np.trapezoid(exposures, times) / (areas[-1] - areas[0]))
