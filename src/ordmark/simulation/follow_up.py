"""Extending follow-up beyond the last records: of subjects who left a study, and of every subject in a forecast."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, compute_offsets, expand_counts, make_time_keys, round_times
from ordmark.data import MAX_RECORDS, Dataset, VisitSchedule
from ordmark.errors import InputError, ModelError
from ordmark.model import BoundModel, find_study_entry_times
from ordmark.simulation.dose_donors import INVERSE_GOLDEN_RATIO
from ordmark.simulation.dose_extension import extend_dosing, find_similarly_dosed_subjects
from ordmark.simulation.regimens import TIME_TOLERANCE, restore_fraction
from ordmark.simulation.visits import list_usual_visit_times


class FollowUpRows(NamedTuple):
    """Rows to be added to one outcome's schedule."""

    subject: IntArray
    time: FloatArray
    is_visit: BoolArray

    def append_visits(self, subject: IntArray, time: FloatArray) -> "FollowUpRows":
        """Return these rows and a visit of each ``subject`` at each ``time``."""
        is_visit = np.r_[self.is_visit, np.ones(len(time), dtype=bool)]
        return FollowUpRows(np.r_[self.subject, subject], np.r_[self.time, time], is_visit)


def extend_dropout_follow_up(model: BoundModel, dataset: Dataset, *, with_dosing: bool = True) -> Dataset:
    """Return ``dataset`` with the rows that its observed exits prevented, so that ``model`` can draw new exits.

    A subject who left takes the end time and the later visits of a subject who stayed longer. If ``with_dosing``, its
    doses are continued too.
    """
    has_exit = {name: _find_subjects_with_exit(model, dataset, name) for name in model.outcomes}
    if not np.any(list(has_exit.values())):
        return dataset
    start_times = find_study_entry_times(model.outcomes, dataset)
    dataset = dataset.shift_times(-start_times)
    end_times = dataset.find_end_times()
    has_left = np.zeros(dataset.subject_count, dtype=bool)
    for name in model.terminal_outcomes:
        has_left |= has_exit[name]
    donors = _choose_completers(model, dataset, end_times, has_left)
    planned_end_times = end_times[donors]
    new_rows = {}
    for name, outcome in model.outcomes.items():
        last_times = dataset.find_last_times(dataset.schedules[name].row)
        subjects = np.flatnonzero(has_left | has_exit[name])
        sources = np.where(has_exit[name][donors], last_times.argmax(), donors)[subjects]
        rows = _copy_rows(dataset, name, subjects, sources)
        # A donor's visit within half a gap of the subject's last is the same visit, and is not added.
        last_visit_times = dataset.find_last_times(dataset.get_visits(name).row)
        min_gap = (model.get_typical_visit_gap(name) or 0) / 2 if outcome.is_graded else 0
        is_kept = (rows.time > last_times[rows.subject]) & (rows.time <= planned_end_times[rows.subject])
        is_kept &= has_exit[name][rows.subject] | (rows.time >= end_times[rows.subject])
        is_kept &= ~rows.is_visit | (rows.time >= last_visit_times[rows.subject] + min_gap)
        new_rows[name] = FollowUpRows._make(field[is_kept] for field in rows)
        if not outcome.is_graded and model.get_exact_exit_mask(name).all():
            at_risk = subjects[planned_end_times[subjects] > last_times[subjects]]
            new_rows[name] = new_rows[name].append_visits(at_risk, planned_end_times[at_risk])
    if with_dosing:
        dataset = extend_dosing(model, dataset, planned_end_times, is_forecast=False)
    return _add_rows(dataset, new_rows).shift_times(start_times)


def extend_follow_up(model: BoundModel, dataset: Dataset, until: float) -> Dataset:
    """Return ``dataset`` with each subject followed to ``until``, at the usual gap of each outcome of ``model``."""
    end_times = dataset.find_end_times()
    new_rows = {name: _plan_rows(model, dataset, name, until) for name in model.outcomes}
    return _add_rows(extend_dosing(model, dataset, np.maximum(end_times, until), is_forecast=True), new_rows)


def _find_subjects_with_exit(model: BoundModel, dataset: Dataset, name: str) -> BoolArray:
    """Return for each subject of ``dataset`` whether it has an exit from outcome ``name`` of ``model``."""
    schedule = dataset.schedules[name]
    exit_rows = schedule.row[model.outcomes[name].scale.is_exit(schedule.code)]
    return np.bincount(dataset.records.subject[exit_rows], minlength=dataset.subject_count) > 0


def _choose_completers(model: BoundModel, dataset: Dataset, end_times: FloatArray, has_left: BoolArray) -> IntArray:
    """Return a donor for each subject: for one in ``has_left``, a completer with a later time in ``end_times``.

    Every other subject is its own donor. A completer who had the same doses of ``model`` in ``dataset`` is preferred,
    as it is likely to be in the same arm. Completers are weighted by the inverse of the Kaplan-Meier probability of
    staying so long, since long follow-up is rarely completed.
    """
    order = np.lexsort((~has_left, end_times))
    weights = np.empty(len(order))
    at_risk_counts = np.arange(len(order), 0, -1)
    survival = np.cumprod(1 - has_left[order] / at_risk_counts)
    weights[order] = 1 / np.r_[1, survival[:-1]]

    # Choose among all later completers. The subject with the last end time is appended, for when there are none.
    completers = np.r_[order[~has_left[order] & np.isfinite(end_times[order])], end_times.argmax()]
    cumulative_weights = np.cumsum(np.r_[weights[completers[:-1]], 0])
    dropouts = np.flatnonzero(has_left)
    quantiles = dropouts * INVERSE_GOLDEN_RATIO % 1
    earlier_weights = np.r_[0, cumulative_weights][
        np.searchsorted(end_times[completers[:-1]], end_times[dropouts], side="right")
    ]
    choices = np.searchsorted(
        cumulative_weights, earlier_weights + quantiles * (cumulative_weights[-1] - earlier_weights), side="right"
    )
    donors = np.arange(len(order))
    donors[dropouts] = completers[np.minimum(choices, len(completers) - 1)]

    # Choose again among the completers with the same doses, where there are any.
    candidates = find_similarly_dosed_subjects(model, dataset, dropouts)
    is_suitable = ~has_left[candidates] & (end_times[candidates] > end_times[dropouts, None])
    cumulative_weights = np.cumsum(weights[candidates] * is_suitable, axis=1)
    choices = (cumulative_weights > quantiles[:, None] * cumulative_weights[:, -1:]).argmax(axis=1)
    has_match = is_suitable.any(axis=1)
    donors[dropouts[has_match]] = candidates[has_match, choices[has_match]]
    return donors


def _copy_rows(dataset: Dataset, name: str, subjects: IntArray, sources: IntArray) -> FollowUpRows:
    """Return for each of ``subjects`` the rows of outcome ``name`` that its donor in ``sources`` has in ``dataset``."""
    schedule = dataset.schedules[name]
    counts = np.bincount(dataset.records.subject[schedule.row], minlength=dataset.subject_count)
    subject_indices, offsets = expand_counts(counts[sources])
    copied = schedule.take_rows(compute_offsets(counts)[sources][subject_indices] + offsets)
    return FollowUpRows(subjects[subject_indices], dataset.records.time[copied.row], copied.is_visit)


def _plan_rows(model: BoundModel, dataset: Dataset, name: str, until: float) -> FollowUpRows:
    """Return the visits of outcome ``name`` that take each subject of ``dataset`` from its last one to ``until``.

    They are the usual gap of ``model`` apart. A subject without any visit gets the usual visits.
    """
    outcome = model.outcomes[name]
    last_row_times = dataset.find_last_times(dataset.schedules[name].row)
    subjects = np.flatnonzero(last_row_times < until)
    gap = restore_fraction(model.get_typical_visit_gap(name) or 0)
    if not gap and outcome.is_discrete_chain and subjects.size:
        problem = "no subject has two visits, so the duration of a step is not known. Give it, as in step = 7."
        raise ModelError(f"[outcome.{name}] step", problem)
    last_visit_times = dataset.find_last_times(dataset.get_visits(name).row)
    rows = FollowUpRows(np.zeros(0, dtype=np.int64), np.zeros(0), np.zeros(0, dtype=bool))
    if gap:
        scored_subjects = subjects[np.isfinite(last_visit_times[subjects])]
        counts = np.floor((until - last_visit_times[scored_subjects]) / gap * (1 + TIME_TOLERANCE))
        if counts.sum() > MAX_RECORDS:
            raise InputError(f"until = {until:g} needs over {MAX_RECORDS:,} visits. Use less time, or fewer subjects.")
        subject_indices, offsets = expand_counts(counts.astype(np.int64))
        rows = rows.append_visits(
            scored_subjects[subject_indices],
            round_times(last_visit_times[scored_subjects[subject_indices]] + (offsets + 1) * gap),
        )
    usual_visits = model.conventions.usual_visits.get(name)
    unscored_subjects = subjects[np.isinf(last_visit_times[subjects])]
    if gap and usual_visits and unscored_subjects.size:
        times = list_usual_visit_times(usual_visits, until)
        rows = rows.append_visits(np.repeat(unscored_subjects, len(times)), np.tile(times, len(unscored_subjects)))
    if not gap or not outcome.is_graded:
        rows = rows.append_visits(subjects, np.full(len(subjects), until))
    is_later = rows.time > last_row_times[rows.subject]
    return FollowUpRows._make(field[is_later] for field in rows)


def _add_rows(dataset: Dataset, new_rows: Mapping[str, FollowUpRows]) -> Dataset:
    """Return ``dataset`` with each outcome's ``new_rows``. Outcomes share a record where they share a time."""
    keys = {name: make_time_keys(rows.subject, rows.time) for name, rows in new_rows.items()}
    distinct_keys = np.unique(np.concatenate(list(keys.values())))
    dataset, inserted_rows = dataset.insert_records(distinct_keys.real.astype(np.int64), distinct_keys.imag, "left")
    schedules = {}
    for name, schedule in dataset.schedules.items():
        own_keys, indices = np.unique(keys[name], return_index=True)
        rows = inserted_rows[np.searchsorted(distinct_keys, own_keys)]
        schedules[name] = schedule.merge_rows(VisitSchedule.from_rows(rows, new_rows[name].is_visit[indices]))
    return replace(dataset, schedules=schedules)
