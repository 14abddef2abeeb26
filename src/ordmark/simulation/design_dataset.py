"""Building the `Dataset` of a design from its patients, regimens and visits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray, IntArray, round_times
from ordmark.data import REGIMEN_COLUMN, Dataset, DoseEvents, Dosing, Records, Table, VisitSchedule, drop_absent_roles
from ordmark.errors import ModelError
from ordmark.expressions import Column
from ordmark.model import BoundModel, OutcomeModel, subdivide_gaps
from ordmark.simulation.patients import assign_columns
from ordmark.simulation.regimens import BoundRegimen, DoseSchedule, find_dose_windows

MAX_DESIGN_ROWS = 5_000_000
DOSE_DIGITS = 12  # significant digits; rounding makes the mean of a constant dose equal to that dose


# Records at one time are ordered by these ranks, according to what they were requested for.
UNOBSERVED_STEP_RANK = 0
BACKWARD_DOSE_RANK = 1
MEAN_DOSE_VISIT_RANK = 2
FORWARD_DOSE_RANK = 3


class RecordTemplate(NamedTuple):
    """The records that every patient of a regimen has, and each outcome's ``rows`` among them."""

    time: FloatArray
    dose: FloatArray
    rows: dict[str, IntArray]


def build_design_dataset(
    model: BoundModel,
    patients: pd.DataFrame,
    regimens: Sequence[BoundRegimen],
    visit_times: Mapping[str, FloatArray],
    source: str,
    *,
    has_validated_covariates: bool,
) -> Dataset:
    """Return the data set that has the same ``patients`` under each of ``regimens`` in turn.

    Args:
        model: Names the columns, and determines which records the doses need.
        patients: One row of covariates for each patient.
        regimens: The doses and covariates of each arm.
        visit_times: By outcome, the times at which it is scored.
        source: The name of the data set in messages.
        has_validated_covariates: Whether the covariates were specified or come from a fit, so that none of them can be
            a code for a missing value.
    """
    roles = model.specification.data
    if has_validated_covariates:
        roles = roles.model_copy(update={"missing": ()})
    frames = []
    doses = [DoseEvents.make_empty()]
    rows: dict[str, list[IntArray]] = {name: [] for name in visit_times}
    record_count = 0
    dose_count = 0
    for regimen_index, regimen in enumerate(regimens):
        template = _make_template(model, regimen, visit_times)
        is_given = (regimen.schedule.amounts > 0) & bool(model.specification.dosed_states)
        first_rows = record_count + np.arange(len(patients)) * len(template.time)
        record_count += len(patients) * len(template.time)
        dose_count += len(patients) * int(is_given.sum())
        if record_count + dose_count > MAX_DESIGN_ROWS:
            problem = f"the design has over {MAX_DESIGN_ROWS:,} rows. Use fewer patients, visits or doses."
            raise ModelError(f"[regimen.{regimen.name}]", problem)
        subjects = regimen_index * len(patients) + np.arange(len(patients))
        frames.append(_make_rows(model, patients, subjects, regimen, template, source))
        for name, template_rows in template.rows.items():
            rows[name].append((first_rows[:, None] + template_rows).ravel())
        dose_times = np.tile(regimen.schedule.times[is_given], len(patients))
        amounts = np.tile(regimen.schedule.amounts[is_given], len(patients))
        doses.append(DoseEvents.from_boluses(np.repeat(subjects, is_given.sum()), dose_times, amounts))

    columns = Table(frames[0], source)
    id_column = columns.require_column(roles.id, "")
    time_column = columns.require_column(roles.time, "")
    table = Table(pd.concat(frames, ignore_index=True), source, "position", subject_column=id_column)
    records = Records(
        table=table,
        ids=[str(number + 1) for number in range(len(regimens) * len(patients))],
        subject=table.frame[id_column].to_numpy(np.int64) - 1,
        time=table.frame[time_column].to_numpy(float),
        time_column=time_column,
        roles=drop_absent_roles(roles, table).model_copy(update={"occasion": None}),
        covariates=table,
        filled_cell_counts={},
    )
    all_doses = DoseEvents._make(np.concatenate(fields) for fields in zip(*doses, strict=True))
    schedules = {name: VisitSchedule.from_rows(np.concatenate(parts)) for name, parts in rows.items()}
    is_generated = np.ones(record_count, dtype=bool)
    return Dataset(records, Dosing(all_doses, ~is_generated), schedules, is_generated, is_design=True)


def _make_rows(
    model: BoundModel,
    patients: pd.DataFrame,
    subjects: IntArray,
    regimen: BoundRegimen,
    template: RecordTemplate,
    source: str,
) -> pd.DataFrame:
    """Return the records of ``template`` for ``patients``, who are the ``subjects`` of ``regimen``.

    ``model`` names the ID and time columns, and ``source`` names the table in messages.
    """
    roles = model.specification.data
    frame = assign_columns(patients, regimen.specification.covariates)
    frame = frame.take(np.repeat(np.arange(len(patients)), len(template.time))).reset_index(drop=True)
    own_columns = {
        roles.id: np.repeat(subjects + 1, len(template.time)),
        roles.time: np.tile(template.time, len(patients)),
        regimen.dose_column: np.tile(template.dose, len(patients)),
        REGIMEN_COLUMN: regimen.name,
    }
    frame = assign_columns(frame, own_columns)
    computed = regimen.compute_columns(Table(frame, source, "position"), np.tile(template.dose, len(patients)))
    return assign_columns(frame, computed)


def _make_template(model: BoundModel, regimen: BoundRegimen, visit_times: Mapping[str, FloatArray]) -> RecordTemplate:
    """Return the records that hold ``visit_times``, and give every part of ``model`` its dose under ``regimen``.

    Rates and states read the dose in force. A family without rates reads the mean dose over its step. Where two values
    differ at one time, each has a record.
    """
    is_forward = model.specification.data.get_carry(regimen.dose_column) == "forward"
    schedule = regimen.schedule
    dosed_columns = {Column(name) for name in regimen.dose_dependent_columns}
    mean_readers = [name for name, outcome in model.outcomes.items() if _reads_mean_dose(outcome, dosed_columns)]

    # A request is a row that asks for a record with a time and a dose.
    requests = [
        _request_mean_doses(model.outcomes[name], visit_times[name], schedule, is_forward=is_forward)
        for name in mean_readers
    ]
    mean_dose_times = np.concatenate([[], *(request["time"] for request in requests)])
    needs_dose_in_force = not mean_readers or _reads_dose_in_force(model, dosed_columns)
    extra_times = np.setdiff1d([0, schedule.end_time], mean_dose_times)
    if needs_dose_in_force:
        change_times = schedule.step_times[schedule.step_times < schedule.end_time]
        extra_times = np.r_[extra_times, mean_dose_times, change_times]
    for name, times in visit_times.items():
        if name not in mean_readers:
            requests.append(_request_doses_in_force(name, times, schedule, is_forward=is_forward))
    requests.append(_request_doses_in_force("", extra_times, schedule, is_forward=is_forward))

    # Requests with the same time and dose share a record.
    table = pd.concat(requests, ignore_index=True)
    table["dose"] = [float(f"{dose:.{DOSE_DIGITS}g}") for dose in table["dose"]]
    is_unobserved_step = table["rank"] == UNOBSERVED_STEP_RANK
    table["rank"] = table.groupby(["time", "dose"])["rank"].transform("max" if is_forward else "min")
    table["row"] = table.groupby(["time", "rank", "dose"]).ngroup()

    # An unobserved step reads the first record at its time, and so does a span whose dose is carried backward.
    needs_first_row = is_unobserved_step | ((table["outcome"] == "") & (needs_dose_in_force and not is_forward))
    is_later_row = table["row"] > table.groupby("time")["row"].transform("min")
    if (needs_first_row & is_later_row).any():
        problem = f"the dose changes inside a step that is not scored, and {regimen.dose_column} has other readers too."
        raise ModelError(f"[regimen.{regimen.name}]", f"{problem} Score the discrete-time outcomes at every step.")

    records = table.drop_duplicates("row").sort_values("row")
    rows = {}
    for name in visit_times:
        is_own_visit = table["is_visit"] & (table["outcome"] == name)
        rows[name] = table.loc[is_own_visit, "row"].to_numpy(np.int64)
    return RecordTemplate(records["time"].to_numpy(float), records["dose"].to_numpy(float), rows)


def _request_mean_doses(
    outcome: OutcomeModel, visit_times: FloatArray, schedule: DoseSchedule, *, is_forward: bool
) -> pd.DataFrame:
    """Return requests for the mean dose of ``schedule`` over each step of ``outcome``, scored at ``visit_times``.

    Unobserved steps are included only if the dose changes. ``is_forward`` is the carry rule of the dose column.
    """
    times = np.union1d(visit_times, _list_unobserved_times(outcome, visit_times))
    windows = find_dose_windows(np.zeros(len(times), int), times, is_forward=is_forward)
    mean_doses = schedule.compute_mean_dose(*windows)
    is_visit = np.isin(times, visit_times)
    has_dose_changes = len(np.unique(schedule.amounts)) > 1
    requests = pd.DataFrame({"time": times, "dose": mean_doses, "outcome": outcome.name, "is_visit": is_visit})
    requests["rank"] = np.where(is_visit, MEAN_DOSE_VISIT_RANK, UNOBSERVED_STEP_RANK)
    return requests[is_visit | has_dose_changes]


def _request_doses_in_force(name: str, times: FloatArray, schedule: DoseSchedule, *, is_forward: bool) -> pd.DataFrame:
    """Return requests for the dose of ``schedule`` at ``times``, which are visits of outcome ``name`` unless it is "".

    The dose is the one just after each time if the column ``is_forward``, and otherwise the one just before.
    """
    doses = schedule.get_dose(times, "right" if is_forward else "left")
    requests = pd.DataFrame({"time": times, "dose": doses, "outcome": name, "is_visit": bool(name)})
    requests["rank"] = FORWARD_DOSE_RANK if is_forward else BACKWARD_DOSE_RANK
    return requests


def _reads_mean_dose(outcome: OutcomeModel, dosed_columns: set[Column]) -> bool:
    """Return whether ``outcome`` is in discrete time, and its scores read one of ``dosed_columns``."""
    return outcome.is_discrete_time and not dosed_columns.isdisjoint(outcome.programs["scores"].predictors.inputs)


def _reads_dose_in_force(model: BoundModel, dosed_columns: set[Column]) -> bool:
    """Return whether a rate or a state of ``model`` reads one of ``dosed_columns``."""
    formulas = [program.predictors for program in model.programs if program.is_continuous_time]
    formulas += [ode_system.derivatives for ode_system in model.ode_systems]
    return any(not dosed_columns.isdisjoint(expressions.inputs) for expressions in formulas)


def _list_unobserved_times(outcome: OutcomeModel, visit_times: FloatArray) -> FloatArray:
    """Return the times of the steps that ``outcome`` takes before and between its ``visit_times``."""
    if not (outcome.step_duration and visit_times.size):
        return np.zeros(0)
    first_start = visit_times[0]
    if outcome.first_score.rule == "level":
        first_start = first_start - outcome.section.first_interval if outcome.section.first_interval else 0
    times = round_times(subdivide_gaps(np.r_[first_start, visit_times[:-1]], visit_times, outcome.step_duration)[1])
    return times[times > 0]
