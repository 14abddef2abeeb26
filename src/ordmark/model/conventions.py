"""The conventions of a study, such as its visit schedule, which are the defaults for simulating another study."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray, IntArray, is_group_end, is_group_start, round_times
from ordmark.data import MISSING_INDEX, Dataset, Table
from ordmark.model.gaps import count_chain_steps, round_gap
from ordmark.model.outcome_model import OutcomeModel, list_input_columns

# Times that subjects share are the study's schedule if at least this proportion of the scores is taken at them.
MIN_NOMINAL_PROPORTION = 0.8
# An outcome has a schedule of its own if it has under this proportion of the visits of the most frequent outcome.
MAX_SPARSE_PROPORTION = 0.6
# Times are calendar times, not times since entry, if the median first record is later than this many median gaps.
MAX_START_IN_GAPS = 1.5
# An exit is simulated with an exact time if at least this proportion of its occurrences in the study had one.
MIN_EXACT_EXIT_PROPORTION = 0.5


@dataclass(frozen=True)
class UsualVisits:
    """The nominal visit schedule of one outcome.

    Attributes:
        outcome: The name of the outcome.
        times: The nominal visit times, measured from study entry.
        gap: The median time between visits, at which the schedule continues after ``times``; None if unknown.
        is_sparse: Whether another outcome was scored much more often.
    """

    outcome: str
    times: tuple[float, ...]
    gap: float | None
    is_sparse: bool


@dataclass(frozen=True)
class StudyConventions:
    """What is known of how a study was run. Each mapping holds only the entries that the data determine.

    Attributes:
        usual_visits: The visit schedule, by outcome.
        baseline_counts: By outcome, the count of first scores at each level.
        exact_exits: By outcome and exit, whether most such exits had an exact time.
        dose_interval: The median time between a subject's dose events.
        categories: By column name in lower case, the distinct cells of each column that the model reads only as text.
        dosed_state_indices: The states that received doses, as indices in `Model.dosed_states`.
    """

    usual_visits: dict[str, UsualVisits] = field(default_factory=dict)
    baseline_counts: dict[str, tuple[float, ...]] = field(default_factory=dict)
    exact_exits: dict[str, dict[str, bool]] = field(default_factory=dict)
    dose_interval: float | None = None
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dosed_state_indices: tuple[int, ...] = ()

    def merge_exact_exits(self, other: "StudyConventions") -> "StudyConventions":
        """Return a copy in which each exit that occurred in the ``other`` study is timed as it was there."""
        exact_exits = {name: self.exact_exits.get(name, {}) | exits for name, exits in other.exact_exits.items()}
        return replace(self, exact_exits=exact_exits)


def infer_study_conventions(outcomes: Mapping[str, OutcomeModel], dataset: Dataset) -> StudyConventions:
    """Return the conventions of the study of ``outcomes`` in ``dataset``."""
    graded_outcomes = [outcome for outcome in outcomes.values() if outcome.is_graded and dataset.is_observed]
    return StudyConventions(
        usual_visits=_find_usual_visits(outcomes, dataset),
        baseline_counts={outcome.name: _count_first_scores(outcome, dataset) for outcome in graded_outcomes},
        exact_exits={name: _find_exact_exits(outcome, dataset) for name, outcome in outcomes.items()},
        dose_interval=_find_median_dose_interval(dataset),
        categories=find_column_categories(outcomes, dataset.records.covariates),
        dosed_state_indices=tuple(np.unique(dataset.dosing.doses.state).tolist()),
    )


def find_study_entry_times(outcomes: Mapping[str, OutcomeModel], dataset: Dataset) -> FloatArray:
    """Return each subject's entry time in ``dataset``: 0, or the time of its first record if times are calendar times.

    They are never calendar times if one of ``outcomes`` starts at time 0.
    """
    median_gaps = {name: _find_median_gap(outcome, dataset) for name, outcome in outcomes.items()}
    return _find_entry_times(outcomes, dataset, median_gaps)


def _find_entry_times(
    outcomes: Mapping[str, OutcomeModel], dataset: Dataset, median_gaps: Mapping[str, float | None]
) -> FloatArray:
    """Return the entry times in ``dataset``, given the ``median_gaps`` between the visits of each of ``outcomes``."""
    first_times = dataset.records.time[dataset.records.is_group_start]
    shortest_gap = min((gap for gap in median_gaps.values() if gap), default=np.inf)
    starts_late = np.median(first_times) > MAX_START_IN_GAPS * shortest_gap
    if starts_late and not any(outcome.starts_at_zero for outcome in outcomes.values()):
        return first_times
    return np.zeros_like(first_times)


def _find_median_dose_interval(dataset: Dataset) -> float | None:
    """Return the median positive time between a subject's consecutive doses in ``dataset``, or None without any."""
    doses = dataset.dosing.doses
    order = np.lexsort((doses.time, doses.subject, doses.state))
    is_same_subject = ~is_group_start(doses.subject[order])[1:]
    intervals = np.diff(doses.time[order])[is_same_subject]
    intervals = intervals[intervals > 0]
    return float(np.median(intervals)) if intervals.size else None


def _find_usual_visits(outcomes: Mapping[str, OutcomeModel], dataset: Dataset) -> dict[str, UsualVisits]:
    """Return, by name, the nominal schedule of each of ``outcomes`` that has a visit in ``dataset``."""
    records = dataset.records
    median_gaps = {name: _find_median_gap(outcome, dataset) for name, outcome in outcomes.items()}
    entry_times = _find_entry_times(outcomes, dataset, median_gaps)
    rows_by_outcome = {name: dataset.get_visits(name).row for name in outcomes}
    graded_visit_counts = [len(rows_by_outcome[name]) for name, outcome in outcomes.items() if outcome.is_graded]
    max_visit_count = max(graded_visit_counts, default=0)
    usual_visits = {}
    for name, rows in rows_by_outcome.items():
        if rows.size:
            subjects = records.subject[rows]
            nominal_times = _find_nominal_times(subjects, records.time[rows] - entry_times[subjects])
            is_sparse = len(rows) < MAX_SPARSE_PROPORTION * max_visit_count
            usual_visits[name] = UsualVisits(name, nominal_times, median_gaps[name], is_sparse)
    return usual_visits


def _find_median_gap(outcome: OutcomeModel, dataset: Dataset) -> float | None:
    """Return the median positive gap between the visits of ``outcome`` in ``dataset``, or None without any.

    For a chain with a step duration, it is an integer number of steps, and one step by default.
    """
    gaps = dataset.get_visit_gaps(outcome.name)
    gaps = gaps[gaps > 0]
    step = outcome.step_duration
    if not isinstance(step, float):
        return round_gap(np.median(gaps)) if gaps.size else None
    if not gaps.size:
        return step
    return step * int(np.median(count_chain_steps(gaps, step)))


def _find_nominal_times(subjects: IntArray, times: FloatArray) -> tuple[float, ...]:
    """Return the ``times`` at which most of the ``subjects`` still in the study were scored.

    If visits were not at shared times, returns only the median time of a first visit.
    """
    times = round_times(times)
    distinct_times, counts = np.unique(times, return_counts=True)
    last_times = np.sort(times[is_group_end(subjects)])
    followed_counts = len(last_times) - np.searchsorted(last_times, distinct_times)
    min_shared_count = min(2, len(last_times))  # a shared time needs two subjects, unless the study has only one
    is_nominal = counts >= np.maximum(followed_counts / 2, min_shared_count)
    if counts[is_nominal].sum() >= MIN_NOMINAL_PROPORTION * len(times):
        return tuple(distinct_times[is_nominal].tolist())
    median_first_time = np.median(times[is_group_start(subjects)])
    return (float(f"{median_first_time:.3g}"),)


def _count_first_scores(outcome: OutcomeModel, dataset: Dataset) -> tuple[float, ...]:
    """Return, by level of ``outcome``, the number of subjects in ``dataset`` whose first single-level score it is."""
    visits = dataset.get_visits(outcome.name)
    visits = visits.take_rows((visits.code != MISSING_INDEX) & (visits.code < outcome.level_count))
    first_codes = visits.code[is_group_start(dataset.records.subject[visits.row])]
    return tuple(np.bincount(first_codes, minlength=outcome.level_count).tolist())


def _find_exact_exits(outcome: OutcomeModel, dataset: Dataset) -> dict[str, bool]:
    """Return, for each exit of ``outcome`` that occurs in ``dataset``, whether it usually has an exact time."""
    schedule = dataset.schedules[outcome.name]
    is_exact = {}
    for code, name in enumerate(outcome.scale.exits, start=outcome.level_count):
        is_this_exit = schedule.code == code
        if is_this_exit.any():
            is_exact[name] = bool(schedule.is_exact_exit[is_this_exit].mean() >= MIN_EXACT_EXIT_PROPORTION)
    return is_exact


def list_categorical_columns(outcomes: Mapping[str, OutcomeModel]) -> dict[str, list[str]]:
    """Return the columns that ``outcomes`` compare with texts and never read as numbers, each with those texts."""
    columns = list_input_columns(outcomes.values())
    numeric_names = {column.name for column in columns if column.text is None}
    texts: dict[str, list[str]] = {}
    for column in columns:
        if column.text and column.name not in numeric_names:
            texts.setdefault(column.name, []).append(column.text)
    return texts


def find_column_categories(outcomes: Mapping[str, OutcomeModel], table: Table) -> dict[str, tuple[str, ...]]:
    """Return, by lower-case name, the distinct cells of the columns in ``table`` that ``outcomes`` read as text."""
    names = [name for name in list_categorical_columns(outcomes) if name in table.columns]
    return {name.casefold(): tuple(pd.unique(table.get_texts(name)[~table.is_missing(name)])) for name in names}
