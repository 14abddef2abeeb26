"""Detection of doses that were changed in reaction to the scores."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray, IntArray, is_group_end, is_group_start, search_sorted_times
from ordmark.data import Dataset
from ordmark.model import BoundModel
from ordmark.simulation import DoseSeries, find_dose_columns, read_column_changes
from ordmark.spec import DEFAULT_DOSE_COLUMN

Z_THRESHOLD = 3.3  # planned dosing exceeds it in about one study in a thousand
RELATIVE_CHANGE_TOLERANCE = 0.1  # of a subject's highest mean dose; a smaller difference is not a change of dose
ABSOLUTE_CHANGE_TOLERANCE = 1e-9  # nor is a rounding error
DOSE_DECIMALS = 6  # mean doses that agree to this many decimals are the same dose level
MAX_DOSE_LEVELS = 24  # with more, doses are individual, and are compared as proportions of each subject's highest

# Maps subjects and times to the cumulative dose by then, up to a constant for each subject.
CumulativeDose: TypeAlias = Callable[[IntArray, FloatArray], FloatArray]


def has_reactive_dosing(model: BoundModel, dataset: Dataset) -> bool:
    """Return whether the score at a visit in ``dataset`` predicts a change in the doses that act on ``model``."""
    graded_outcomes = [name for name, outcome in model.outcomes.items() if outcome.is_graded]
    for cumulative_dose in _generate_cumulative_doses(model, dataset):
        for name in graded_outcomes:
            dose_changes = _tabulate_dose_changes(model, dataset, name, cumulative_dose)
            if abs(_compute_mantel_haenszel_z(dose_changes)) > Z_THRESHOLD:
                return True
    return False


def _generate_cumulative_doses(model: BoundModel, dataset: Dataset) -> Iterator[CumulativeDose]:
    """Yield the cumulative dose of each dosed state and each dose column of ``dataset`` that can act on ``model``."""
    doses = dataset.dosing.doses
    for state in np.unique(doses.state):
        state_doses = doses.take_doses(doses.state == state)
        series = DoseSeries(state_doses.subject, state_doses.time, state_doses.amount[:, None])
        yield partial(_sum_doses, series.merge_sorted())

    columns = find_dose_columns(model, dataset)
    dose_column = dataset.records.table.find_column(DEFAULT_DOSE_COLUMN)
    # A dose column that the model does not read may act through an exposure that is also a column.
    if dose_column and dose_column not in columns and _has_time_varying_covariate(model, dataset):
        columns.append(dose_column)
    for column in columns:
        changes = read_column_changes(dataset, column)
        if changes.time.size:
            yield partial(_integrate_column, changes)


def _has_time_varying_covariate(model: BoundModel, dataset: Dataset) -> bool:
    """Return whether a column that ``model`` reads, other than time, changes within a subject of ``dataset``."""
    columns = model.used_columns - {dataset.records.time_column}
    return any(not is_group_start(read_column_changes(dataset, column).subject).all() for column in columns)


def _sum_doses(doses: DoseSeries, subjects: IntArray, times: FloatArray) -> FloatArray:
    """Return the running total of ``doses`` just before each of ``subjects`` and ``times``."""
    totals = np.r_[0, np.cumsum(doses.values[:, 0])]
    return totals[search_sorted_times(doses.subject, doses.time, subjects, times)]


def _integrate_column(changes: DoseSeries, subjects: IntArray, times: FloatArray) -> FloatArray:
    """Return the running integral of the step function ``changes`` at each of ``subjects`` and ``times``.

    It is NaN before a subject's first value.
    """
    values = changes.values[:, 0]
    step_areas = np.roll(values, 1) * np.diff(changes.time, prepend=0)
    areas = np.cumsum(np.where(is_group_start(changes.subject), 0, step_areas))
    latest = search_sorted_times(changes.subject, changes.time, subjects, times, "right") - 1
    has_value = (latest >= 0) & (changes.subject[latest] == subjects)
    return np.where(has_value, areas[latest] + values[latest] * (times - changes.time[latest]), np.nan)


def _tabulate_dose_changes(
    model: BoundModel, dataset: Dataset, outcome_name: str, cumulative_dose: CumulativeDose
) -> pd.DataFrame:
    """Return a row for each scored visit that has a dose in both adjacent intervals.

    Args:
        model: Gives the outcome's levels, and its typical gap between visits.
        dataset: The study.
        outcome_name: The outcome whose visits are tabulated.
        cumulative_dose: The doses to examine.

    Returns:
        Columns that include the "score", the "direction" (-1, 0 or 1) in which the mean dose changes at the visit,
        the "period" in typical gaps since the first visit, the "previous_dose", and the earlier "change_count".
    """
    visits = dataset.get_visits(outcome_name)
    subjects = dataset.records.subject[visits.row]
    times = dataset.records.time[visits.row]
    gaps = np.where(is_group_end(subjects), np.nan, np.diff(times, append=np.nan))
    next_doses = np.diff(cumulative_dose(subjects, times), append=np.nan) / np.where(gaps > 0, gaps, np.nan)
    table = pd.DataFrame({"subject": subjects, "time": times, "score": visits.code, "next_dose": next_doses})
    by_subject = table.groupby("subject")
    elapsed_times = table["time"] - by_subject["time"].transform("first")
    previous_doses = by_subject["next_dose"].shift()
    highest_doses = by_subject["next_dose"].transform("max")

    table["period"] = (elapsed_times / (model.get_typical_visit_gap(outcome_name) or 1)).round()
    differences = table["next_dose"] - previous_doses
    is_change = differences.abs() > RELATIVE_CHANGE_TOLERANCE * highest_doses + ABSOLUTE_CHANGE_TOLERANCE
    table["direction"] = np.sign(differences) * is_change  # NaN if either dose is unknown
    change_indicators = table["direction"].abs()
    table["change_count"] = change_indicators.groupby(subjects).cumsum() - change_indicators
    table["previous_dose"] = previous_doses.round(DOSE_DECIMALS)
    if table["previous_dose"].nunique() > MAX_DOSE_LEVELS:
        table["previous_dose"] = (table["previous_dose"] / highest_doses).round(1)
    is_single_level = table["score"].between(0, model.outcomes[outcome_name].level_count - 1)
    return table[is_single_level].dropna()


def _compute_mantel_haenszel_z(dose_changes: pd.DataFrame) -> float:
    """Return the Mantel-Haenszel z statistic between the scores and the directions in ``dose_changes``.

    Visits are compared only with those in the same period, after the same dose and as many changes, so that a planned
    cycle or titration gives no association.
    """
    strata = dose_changes.groupby(["period", "previous_dose", "change_count"]).ngroup().to_numpy()
    counts = np.bincount(strata)
    scores = dose_changes["score"].to_numpy(float)
    directions = dose_changes["direction"].to_numpy(float)
    centered_scores = scores - (np.bincount(strata, scores) / counts)[strata]
    centered_directions = directions - (np.bincount(strata, directions) / counts)[strata]
    score_squares = np.bincount(strata, centered_scores**2)
    direction_squares = np.bincount(strata, centered_directions**2)
    variance = (score_squares * direction_squares / np.maximum(counts - 1, 1)).sum()
    return float(centered_scores @ centered_directions / np.sqrt(variance)) if variance > 0 else 0.0
