"""Extending a data set's dose events, and the columns that hold a dose, beyond each subject's last record."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ordmark.arrays import FloatArray, IntArray, is_group_end, is_group_start, make_time_keys, search_sorted_times
from ordmark.data import MAX_DOSES, Dataset, DoseEvents
from ordmark.errors import InputError
from ordmark.model import BoundModel
from ordmark.simulation.dose_donors import find_matching_subjects, impute_events_from_donors
from ordmark.simulation.dose_patterns import DoseSeries, NoDosePatternError, extrapolate_dose_column, extrapolate_doses
from ordmark.spec import DEFAULT_DOSE_COLUMN

MAX_DISTINCT_PROPORTION = 0.5  # of a column's rows: a dose repeats its few values, and a measurement does not


def extend_dosing(model: BoundModel, dataset: Dataset, until: FloatArray, *, is_forecast: bool) -> Dataset:
    """Return ``dataset`` with each subject's dosing of ``model`` continued to its time in ``until``.

    If ``is_forecast``, each subject continues its own pattern. Otherwise it first takes the later doses of a donor.
    """
    doses = dataset.dosing.doses
    for state_index, state in enumerate(model.specification.dosed_states):
        state_doses = dataset.dosing.doses.take_doses(dataset.dosing.doses.state == state_index)
        values = np.c_[state_doses.amount, state_doses.rate, state_doses.is_reset]
        series = DoseSeries(state_doses.subject, state_doses.time, values).merge_sorted()
        new_events = _extend_series(dataset, series, state, until, has_doses=True, is_forecast=is_forecast)
        amounts, rates, reset_flags = new_events.values.T
        new_doses = DoseEvents.from_boluses(new_events.subject, new_events.time, amounts)
        state_indices = np.full(len(amounts), state_index)
        doses = doses.merge_doses(new_doses._replace(rate=rates, is_reset=reset_flags > 0, state=state_indices))
    changes = {}
    for column in find_dose_columns(model, dataset):
        series = read_column_changes(dataset, column)
        changes[column] = _extend_series(dataset, series, column, until, has_doses=False, is_forecast=is_forecast)
    return _apply_changes(replace(dataset, dosing=dataset.dosing._replace(doses=doses)), changes, until)


def find_similarly_dosed_subjects(model: BoundModel, dataset: Dataset, subjects: IntArray) -> IntArray:
    """Return candidates (subject, candidate) in ``dataset`` who had the same doses as each of ``subjects``.

    The doses are the dose events or, if ``model`` has no dosed state, the dose column.
    """
    records = dataset.records
    doses = dataset.dosing.doses
    series = DoseSeries(doses.subject, doses.time, np.c_[doses.amount, doses.state]).merge_sorted()
    column = records.table.find_column(DEFAULT_DOSE_COLUMN)
    if column and column in model.used_columns and not model.specification.dosed_states:
        series = read_column_changes(dataset, column)
    return find_matching_subjects(series, subjects, records.time[is_group_end(records.subject)], with_times=True)


def find_dose_columns(model: BoundModel, dataset: Dataset) -> list[str]:
    """Return the numeric columns of ``dataset`` that ``model`` reads and that change as a dose does, in steps."""
    table = dataset.records.covariates
    columns = []
    for column in sorted(model.used_columns - {dataset.records.time_column}):
        values = table.parse_numbers(column, strict=False)
        if (np.isnan(values) & ~table.is_missing(column)).any():
            continue
        series = read_column_changes(dataset, column)
        distinct_count = len(np.unique(np.c_[series.subject, series.values], axis=0))
        is_stepped = distinct_count <= MAX_DISTINCT_PROPORTION * len(values)
        has_changes = not is_group_start(series.subject).all()
        if has_changes and (is_stepped or column.casefold() == DEFAULT_DOSE_COLUMN.casefold()):
            columns.append(column)
    return columns


def read_column_changes(dataset: Dataset, column: str) -> DoseSeries:
    """Return each subject's first value of ``column`` in ``dataset`` and each new one, from when it is in force."""
    records = dataset.records
    values = records.covariates.parse_numbers(column, strict=False)
    ends_span = ~records.is_group_start & (np.diff(records.time, prepend=np.nan) > 0)
    if records.get_carry(column) == "forward":
        rows = np.flatnonzero(np.roll(ends_span | records.is_group_start, -1) & ~np.isnan(values))
        times = records.time[rows]
    else:
        rows = np.flatnonzero(ends_span & ~np.isnan(values))
        times = records.time[rows - 1]
    is_change = is_group_start(records.subject[rows]) | (np.diff(values[rows], prepend=np.nan) != 0)
    return DoseSeries(records.subject[rows], times, values[rows, None]).take_rows(np.flatnonzero(is_change))


def _extend_series(
    dataset: Dataset, series: DoseSeries, name: str, until: FloatArray, *, has_doses: bool, is_forecast: bool
) -> DoseSeries:
    """Return the events that continue ``series`` for each subject of ``dataset``, up to its time in ``until``.

    If ``has_doses``, ``series`` holds the doses to the state ``name``. Otherwise it holds the changes of the column
    ``name``. Unless ``is_forecast``, donors are tried before the subject's own pattern.
    """
    known_until = dataset.records.time[is_group_end(dataset.records.subject)]
    new_events = series.take_rows(np.zeros(0, dtype=np.int64))
    if not is_forecast:
        subjects = np.flatnonzero(until > known_until)
        new_events, known_until = impute_events_from_donors(series, subjects, known_until, until, has_doses=has_doses)
        series = series.merge_sorted(new_events)
    # A dropout's single break is read as a hold, since a cycle would have matched a donor.
    is_strict = is_forecast and (has_doses or name.casefold() == DEFAULT_DOSE_COLUMN.casefold())
    extrapolate_events = extrapolate_doses if has_doses else extrapolate_dose_column
    offsets = np.searchsorted(series.subject, np.arange(len(until) + 1))
    extrapolated = []
    event_count = 0
    for subject in np.flatnonzero((until > known_until) & (np.diff(offsets) > 1)):
        _, times, values = series.take_rows(np.arange(offsets[subject], offsets[subject + 1]))
        if not times[0] < times[-1] < until[subject]:
            continue
        try:
            indices, new_times = extrapolate_events(
                times, values, known_until[subject], until[subject], is_strict=is_strict
            )
        except NoDosePatternError as error:
            label = dataset.records.subject_labels[subject]
            raise NoDosePatternError(
                f"Subject {label} cannot be followed beyond time {known_until[subject]:g}: the dosing of {name} "
                f"{error}. Write the planned doses as rows, and a last row at the last time needed, or use a design."
            ) from None
        event_count += len(indices)
        if event_count > MAX_DOSES:
            raise InputError(f"That follow-up needs over {MAX_DOSES:,} doses. Use less time, or fewer subjects.")
        extrapolated.append(DoseSeries(np.full(len(indices), subject), new_times, values[indices]))
    new_events = new_events.merge_sorted(*extrapolated)
    return new_events.take_rows(np.flatnonzero(new_events.time <= until[new_events.subject]))


def _apply_changes(dataset: Dataset, changes: dict[str, DoseSeries], until: FloatArray) -> Dataset:
    """Return ``dataset`` with records for the ``changes`` of each column, and for their last values up to ``until``."""
    subjects = np.concatenate([np.zeros(0, dtype=np.int64), *(series.subject for series in changes.values())])
    if not subjects.size:
        return dataset
    times = np.concatenate([series.time for series in changes.values()])
    keys = np.union1d(make_time_keys(subjects, times), make_time_keys(subjects, until[subjects]))
    dataset, rows = dataset.insert_records(keys.real.astype(np.int64), keys.imag, "right")
    columns = {column: _read_changed_values(dataset, column, series, rows) for column, series in changes.items()}
    return dataset.assign_columns(columns)


def _read_changed_values(dataset: Dataset, column: str, changes: DoseSeries, rows: IntArray) -> FloatArray:
    """Return ``column`` of ``dataset`` with the value that ``changes`` put in force on each of ``rows``."""
    records = dataset.records
    values = records.covariates.parse_numbers(column, strict=False)
    is_forward = records.get_carry(column) == "forward"
    subjects = records.subject[rows]
    side: Literal["left", "right"] = "right" if is_forward else "left"
    latest_changes = search_sorted_times(changes.subject, changes.time, subjects, records.time[rows], side) - 1
    is_changed = np.r_[changes.subject, -1][latest_changes] == subjects
    values[rows[is_changed]] = changes.values[latest_changes[is_changed], 0]
    return values
