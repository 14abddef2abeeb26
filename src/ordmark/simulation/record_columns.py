"""The event columns of a replicate: a data set's dose events, written as NONMEM records."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, is_group_end
from ordmark.data import (
    DATE_COLUMN,
    REPLICATE_COLUMN,
    RESERVED_COLUMN_NAMES,
    Dataset,
    Records,
    find_named_columns,
    get_role_name,
    is_column_assigned,
)
from ordmark.model import BoundModel

DOSE_EVID = 1
RESET_AND_DOSE_EVID = 4
DEFAULT_CELLS_BY_ROLE = {"occasion": 1, "exit": None}  # for a column that the data set lacks; other roles get 0


def write_dose_records(model: BoundModel, dataset: Dataset) -> Dataset:
    """Return ``dataset`` with a record for each dose that its columns lack, and every column that ``model`` names."""
    records = dataset.records
    doses = dataset.dosing.doses
    last_times = records.time[is_group_end(records.subject)]
    doses = doses.take_doses(~doses.is_in_table & (doses.time < last_times[doses.subject]))
    dataset, rows = dataset.insert_records(doses.subject, doses.time, "right")
    records = dataset.records
    specification = model.specification

    frame = records.covariates.frame.drop(columns=_find_obsolete_columns(model, records), errors="ignore")
    needed_roles = [role for role in RESERVED_COLUMN_NAMES if getattr(specification.data, role) and role != "cnsr"]
    if specification.dosed_states and dataset.is_design:
        needed_roles += ["amt", "cmt"]
    for role in needed_roles:
        name = get_role_name(specification.data, role)
        if not records.table.find_column(name):
            frame[name] = DEFAULT_CELLS_BY_ROLE.get(role, 0)
    table = replace(records.covariates, frame=frame)
    records = replace(records, table=table, covariates=table)
    frame = clear_event_columns(model, records, frame, dataset.is_generated)

    compartments = pd.Series([specification.state[name].cmt for name in specification.dosed_states]).to_numpy()
    cells_by_role = {
        "amt": doses.amount,
        "evid": np.where(doses.is_reset, RESET_AND_DOSE_EVID, DOSE_EVID),
        "rate": doses.rate,
        "duration": doses.amount / np.where(doses.rate > 0, doses.rate, np.inf),
        "cmt": compartments[doses.state],
    }
    is_dose = np.isin(np.arange(len(frame)), rows)
    for role, cells in cells_by_role.items():
        column = find_output_column(model, records, role)
        if column and rows.size:
            frame[column] = _replace_cells(frame[column], is_dose, cells[np.argsort(rows)])
    table = replace(table, frame=frame)
    return replace(dataset, subject_records=replace(dataset.subject_records, table=table, covariates=table))


def find_output_column(model: BoundModel, records: Records, role: str) -> str | None:
    """Return the column of ``records`` that has ``role`` when ``model`` reads them, or None."""
    specified_name = getattr(model.specification.data, role)
    return records.table.find_column(specified_name) if specified_name else records.find_role(role)


def clear_event_columns(
    model: BoundModel, records: Records, frame: pd.DataFrame, is_cleared: BoolArray
) -> pd.DataFrame:
    """Return ``frame``, which has the columns of ``records``, with no event of ``model`` on the rows ``is_cleared``."""
    roles = ["amt", "evid"]
    if model.specification.dosed_states:
        roles += ["addl", "ii", "rate", "ss", "duration"]
    cleared_columns = {}
    if is_cleared.any():
        zeros = np.zeros(is_cleared.sum(), dtype=np.int64)
        for role in roles:
            column = find_output_column(model, records, role)
            if column:
                cleared_columns[column] = _replace_cells(frame[column], is_cleared, zeros)
    return frame.assign(**cleared_columns)


def _replace_cells(cells: pd.Series, is_replaced: BoolArray, values: Any) -> pd.Series:
    """Return ``cells`` with ``values`` on the rows in ``is_replaced``: as numbers if both are, or else as text."""
    if pd.api.types.is_numeric_dtype(cells) and pd.api.types.is_numeric_dtype(values):
        numbers = cells.to_numpy(float, na_value=np.nan) if cells.hasnans else cells.to_numpy()
        numbers = numbers.astype(np.result_type(numbers, values))
        numbers[is_replaced] = values
        return pd.Series(numbers, cells.index)
    texts = cells.astype("str").to_numpy(object, copy=True)
    texts[is_replaced] = values.astype(str)
    return pd.Series(texts, cells.index, dtype="str")


def _find_obsolete_columns(model: BoundModel, records: Records) -> list[str]:
    """Return the columns of ``records`` that would misdescribe a replicate of ``model``.

    A replicate has elapsed times, so the date column is obsolete. MDV is obsolete if outcomes have different columns
    and rows, since it cannot say which of them a row holds, unless the model names it.
    """
    roles = model.specification.data
    columns = [REPLICATE_COLUMN]
    date_column = records.table.find_column(roles.date or DATE_COLUMN)
    is_read = date_column and date_column.casefold() in find_named_columns(model.specification)
    if date_column and roles.time_unit and not is_read and not is_column_assigned(roles, date_column):
        columns.append(date_column)
    sections = [outcome.section for outcome in model.outcomes.values()]
    has_exits = any(outcome.scale.exits for outcome in model.outcomes.values())
    mdv_column = None if roles.mdv else records.find_role("mdv")
    if mdv_column and has_exits and len(sections) > 1 and not all(section.dvid for section in sections):
        columns.append(mdv_column)
    return columns
