"""Conversion of a table, with or without scores, to a `Dataset`, and of a `Dataset` to `Observations`."""

from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, is_group_start
from ordmark.data import (
    MISSING_INDEX,
    Dataset,
    Records,
    Table,
    VisitSchedule,
    build_records,
    drop_absent_roles,
    find_role,
    match_labels,
    read_dosing,
)
from ordmark.errors import locate_errors_in_section
from ordmark.families import get_outcome_families, is_event_outcome
from ordmark.model.bound_model import BoundModel, bind_model, make_specified_scale
from ordmark.model.conventions import infer_study_conventions
from ordmark.model.first_scores import resolve_first_score
from ordmark.model.observations import Observations, add_cnsr_codes, read_observations, requires_time_column
from ordmark.model.scale import OrdinalScale
from ordmark.model.scores import Scores
from ordmark.spec import Model


class BoundStudy(NamedTuple):
    """A data set, and the model as it is bound to the columns and scales of that data set."""

    model: BoundModel
    dataset: Dataset


def read_study(model: Model, table: Table) -> BoundStudy:
    """Return the data set in ``table``, and ``model`` bound to it.

    An outcome without scores has a visit on each row that is not a dose.
    """
    scored_names = [name for name in model.outcome if _has_scores(model, table, name)]
    scores: dict[str, Scores] = {}
    if scored_names and not _has_only_first_scores(model, table, scored_names):
        scored_model = model.model_copy(update={"outcome": {name: model.outcome[name] for name in scored_names}})
        observations = read_observations(scored_model, table, needs_time=requires_time_column(model))
        model = model.model_copy(update={"outcome": model.outcome | observations.model.outcome})
        subject_records = observations.records
        scores = observations.scores
    else:
        roles = drop_absent_roles(model.data, table)
        subject_records = build_records(table, roles, [], needs_time=requires_time_column(model))
    model = add_cnsr_codes(model, table)
    records = subject_records.by_occasion
    scales = {
        name: scores[name].scale if name in scores else make_specified_scale(model, name) for name in model.outcome
    }
    schedules = {
        name: _convert_scores(scores[name]) if name in scores else _plan_visits(model, records, name, scales[name])
        for name in model.outcome
    }
    is_generated = np.zeros(len(records.time), dtype=bool)
    dataset = Dataset(subject_records, read_dosing(model, records), schedules, is_generated)

    bound_model = bind_model(model, records.covariates, records.time_column, scales)
    # As in estimation, the default step ignores the visit that detects an interval-censored exit.
    gaps = {
        name: scores[name].select_visits().compute_gaps(records) if name in scores else dataset.get_visit_gaps(name)
        for name in model.outcome
    }
    bound_model = bound_model.resolve_step_durations(gaps, has_time=records.time_column is not None)
    conventions = infer_study_conventions(bound_model.outcomes, dataset)
    return BoundStudy(bound_model.with_conventions(conventions), dataset)


def extract_observations(model: BoundModel, dataset: Dataset) -> Observations:
    """Return the observations in ``dataset`` of the outcomes of ``model``."""
    records = dataset.records
    scores = {}
    for name, outcome in model.outcomes.items():
        schedule = dataset.schedules[name]
        observed = schedule.take_rows(schedule.code != MISSING_INDEX)
        scores[name] = Scores(
            column=records.table.find_column(outcome.section.column or name) or name,
            scale=outcome.scale,
            row_index=observed.row,
            subject_index=records.subject[observed.row],
            code=observed.code,
            is_exact_event=observed.is_exact_exit,
            unscored_counts={},
        )
    return Observations(model.specification, dataset.subject_records, scores)


def _convert_scores(scores: Scores) -> VisitSchedule:
    """Return the visit schedule of ``scores``.

    An interval-censored exit was detected at a visit, and every row of a time-to-event outcome is a visit.
    """
    scale = scores.scale
    if len(scale.levels) == 1:
        is_visit = np.ones(len(scores.code), dtype=bool)
    else:
        is_interval_exit = scale.is_exit(scores.code) & ~scores.is_exact_event
        is_visit = scale.is_visit(scores.code) | is_interval_exit
    return VisitSchedule(scores.row_index, is_visit, scores.code, scores.is_exact_event)


def _plan_visits(model: Model, records: Records, name: str, scale: OrdinalScale) -> VisitSchedule:
    """Return the visits in ``records`` of the outcome ``name`` of ``model``, with any first scores on ``scale``."""
    section = model.outcome[name]
    is_visit = _find_possible_visits(model, records, name)
    with locate_errors_in_section(f"outcome.{name}"):
        first = resolve_first_score(section, get_outcome_families(section)[0], scale.levels)
    if first.rule == "level" and not section.first_interval:
        is_visit &= records.time > 0  # time 0 holds the assumed score
    schedule = VisitSchedule.from_rows(np.flatnonzero(is_visit))
    column = records.table.find_column(section.column or name)
    if column is None or is_event_outcome(section.family):
        return schedule
    return schedule._replace(code=match_labels(records.table, column, scale.levels)[schedule.row])


def _find_possible_visits(model: Model, records: Records, name: str) -> BoolArray:
    """Return a mask of the ``records`` that are not doses and have the DVID of the outcome ``name`` of ``model``.

    If no such record has that DVID, the DVID is ignored.
    """
    is_visit = records.read_role("evid") == 0
    if not model.data.score_dose_rows:
        is_visit &= records.read_role("amt") == 0
    is_own_visit = is_visit & _select_dvid(model, records.table, name)
    return is_own_visit if is_own_visit.any() else is_visit


def _select_dvid(model: Model, table: Table, name: str) -> BoolArray:
    """Return a mask of the rows of ``table`` with the DVID of the outcome ``name`` of ``model``.

    Every row is selected if the outcome specifies no DVID, or the table has no such column.
    """
    dvids = model.outcome[name].dvid
    column = find_role(table, drop_absent_roles(model.data, table), "dvid") if dvids else None
    if not column:
        return np.ones(len(table), dtype=bool)
    return match_labels(table, column, dvids) >= 0


def _has_scores(model: Model, table: Table, name: str) -> bool:
    """Return whether ``table`` has any cell of the outcome ``name`` of ``model``."""
    column = table.find_column(model.outcome[name].column or name)
    return column is not None and bool((~table.is_missing(column) & _select_dvid(model, table, name)).any())


def _has_only_first_scores(model: Model, table: Table, names: list[str]) -> bool:
    """Return whether ``table`` is a planned study with baseline scores.

    In such a table, the graded outcomes of ``model`` among ``names`` are scored only at first visits, and some visit
    has no score.
    """
    graded_names = [name for name in names if not is_event_outcome(model.outcome[name].family)]
    columns = {name: table.require_column(model.outcome[name].column or name, "") for name in graded_names}
    if all(not table.is_missing(column).any() for column in columns.values()):
        return False
    records = build_records(table, drop_absent_roles(model.data, table), [], needs_time=False).by_occasion
    has_unscored_visits = False
    for name, column in columns.items():
        rows = np.flatnonzero(_find_possible_visits(model, records, name))
        has_score = ~records.table.is_missing(column)[rows]
        if (has_score & ~is_group_start(records.subject[rows])).any():
            return False
        has_unscored_visits |= not has_score.all()
    return has_unscored_visits
