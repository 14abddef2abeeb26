"""Writing simulated paths as rows of data, encoded so that the model reads them as it read its source."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray, make_time_keys
from ordmark.data import MISSING_INDEX, REPLICATE_COLUMN, Dataset, find_adjacent_rows, take_covariates
from ordmark.model import BoundModel
from ordmark.simulation.outcome_encoding import find_outcome_encoding
from ordmark.simulation.record_columns import clear_event_columns, find_output_column, write_dose_records
from ordmark.simulation.sampling import OutcomePaths
from ordmark.spec import Level


class OutcomeCells(NamedTuple):
    """One outcome's cells in a block of replicates."""

    replicate: IntArray
    row: IntArray  # the record that holds the cell, or the next one if the cell has a time of its own
    time: FloatArray  # that time, or NaN
    code: IntArray  # an index in `OutcomeEncoding.cells`


class LabeledRows(NamedTuple):
    """Cells of one output column: on each of ``rows``, the one of ``labels`` that ``codes`` selects."""

    rows: IntArray
    codes: IntArray
    labels: Sequence[Level]


class ReplicateWriter:
    """Writes replicates of ``model`` on ``dataset``. ``with_covariates`` keeps every record and column."""

    def __init__(self, model: BoundModel, dataset: Dataset, *, with_covariates: bool) -> None:
        self.model = model
        self.with_covariates = with_covariates
        self.dataset = write_dose_records(model, dataset) if with_covariates else dataset
        self.records = self.dataset.records
        self.encodings = {name: find_outcome_encoding(model, dataset, name) for name in model.outcomes}
        self.has_exits = any(outcome.scale.exits for outcome in model.outcomes.values())
        amount_column = find_output_column(model, self.records, "amt")
        self.is_dose = self.records.table.parse_numbers(amount_column, strict=False) > 0 if amount_column else False
        # Each record has slots for output rows: one for each outcome's exact exit before it, then its own, and then
        # one for each further outcome that needs a DVID of its own.
        self.own_slot = len(model.outcomes)
        self.slot_count = 2 * len(model.outcomes)
        self.visit_slots: dict[str, IntArray] = {}
        used_slots = np.zeros(len(self.records.time), dtype=np.int64)
        for name, schedule in self.dataset.schedules.items():
            self.visit_slots[name] = np.full(len(used_slots), self.own_slot)
            if self.encodings[name].dvids:
                self.visit_slots[name] += used_slots
                used_slots[schedule.row] += 1

    def write_block(self, replicates: range, paths: Mapping[str, OutcomePaths]) -> pd.DataFrame:
        """Return the rows of these ``replicates``, which have ``paths``."""
        records = self.records
        cells = {name: self._list_cells(name, paths) for name in self.model.outcomes}
        keys = {name: self._compute_keys(name, outcome_cells) for name, outcome_cells in cells.items()}
        all_keys = list(keys.values())
        if self.with_covariates:
            all_keys.append(self._compute_record_keys(paths))
        is_sorted = len(all_keys) == 1 and not self.has_exits
        row_keys = all_keys[0] if is_sorted else np.unique(np.concatenate(all_keys))
        replicate, rows = np.divmod(row_keys // self.slot_count, len(records.time))
        positions = {}
        for name, outcome_keys in keys.items():
            positions[name] = np.arange(len(outcome_keys)) if is_sorted else np.searchsorted(row_keys, outcome_keys)
        time = records.time[rows]
        is_scored = np.zeros(len(rows), dtype=bool)
        for name, outcome_cells in cells.items():
            has_own_time = ~np.isnan(outcome_cells.time)
            time[positions[name][has_own_time]] = outcome_cells.time[has_own_time]
            is_scored[positions[name]] = True

        frame = self._take_records(rows, time, is_copy=row_keys % self.slot_count != self.own_slot)
        for column, parts in self._collect_columns(cells, positions).items():
            values = _make_column(len(rows), parts)
            if column in frame and column == find_output_column(self.model, records, "cmt"):  # it is also the DVID
                values = values.astype(object).where(is_scored, frame[column]).infer_objects()
            frame[column] = values.array
        mdv_column = find_output_column(self.model, records, "mdv")
        if mdv_column in frame:
            frame[mdv_column] = (~is_scored).astype(int)
        frame.insert(0, REPLICATE_COLUMN, replicates[0] + replicate + 1)
        if self.has_exits and len(cells) > 1:
            return frame.iloc[np.lexsort((time, records.subject[rows], replicate))]
        return frame

    def _list_cells(self, name: str, all_paths: Mapping[str, OutcomePaths]) -> OutcomeCells:
        """Return the cells of outcome ``name`` under ``all_paths``: those on its rows, and those at exact times."""
        records = self.records
        schedule = self.dataset.schedules[name]
        outcome = self.model.outcomes[name]
        paths = all_paths[name]
        codes = np.full((len(paths.scores), len(schedule.row)), MISSING_INDEX)
        codes[:, schedule.is_visit] = paths.scores
        no_exit_code = self.encodings[name].no_exit_code
        if no_exit_code is not None and not schedule.is_visit.all():
            is_present = records.time[schedule.row] < paths.end_time[:, records.subject[schedule.row]]
            codes[~schedule.is_visit & is_present] = no_exit_code

        # An exit that is not timed exactly is written on the outcome's next row. An exact one gets its own row.
        replicate, subject = np.nonzero(np.isfinite(paths.end_time))
        time = paths.end_time[replicate, subject]
        exit_index = paths.exit_index[replicate, subject]
        next_row_index = np.searchsorted(self.dataset.get_row_keys(name), make_time_keys(subject, time))
        is_exact = self.model.get_exact_exit_mask(name)
        has_exit = exit_index != MISSING_INDEX
        exit_codes = outcome.level_count + exit_index
        is_interval_exit = has_exit & ~np.r_[is_exact, False][exit_index]
        codes[replicate[is_interval_exit], next_row_index[is_interval_exit]] = exit_codes[is_interval_exit]
        has_own_row = has_exit & ~is_interval_exit
        if no_exit_code is not None and is_exact.size and is_exact.all():
            # The time at risk runs up to another outcome's exit, if the subject had entered and was still followed.
            row_subjects = np.r_[records.subject[schedule.row], MISSING_INDEX]
            has_entered = (row_subjects[next_row_index - 1] == subject) | (outcome.first_score.rule == "level")
            has_own_row |= (row_subjects[next_row_index] == subject) & has_entered
        end_codes = np.where(has_exit, exit_codes, no_exit_code or 0)
        end_rows = find_adjacent_rows(records, subject, time)[0]

        visit_replicate, schedule_indices = np.nonzero(codes != MISSING_INDEX)
        return OutcomeCells(
            replicate=np.r_[visit_replicate, replicate[has_own_row]],
            row=np.r_[schedule.row[schedule_indices], end_rows[has_own_row]],
            time=np.r_[np.full(len(schedule_indices), np.nan), time[has_own_row]],
            code=np.r_[codes[visit_replicate, schedule_indices], end_codes[has_own_row]],
        )

    def _compute_keys(self, name: str, cells: OutcomeCells) -> IntArray:
        """Return the key of the output row of each of the ``cells`` of outcome ``name``.

        Keys sort by replicate, then by record, then by slot.
        """
        slots = np.where(np.isnan(cells.time), self.visit_slots[name][cells.row], list(self.model.outcomes).index(name))
        return (cells.replicate * len(self.records.time) + cells.row) * self.slot_count + slots

    def _compute_record_keys(self, paths: Mapping[str, OutcomePaths]) -> IntArray:
        """Return the output row keys of the records that each subject reaches under ``paths``.

        A record at the subject's end time is kept, unless it is a dose.
        """
        records = self.records
        end_times = np.max([outcome_paths.end_time for outcome_paths in paths.values()], axis=0)
        record_end_times = end_times[:, records.subject]
        is_kept = np.where(self.is_dose, records.time < record_end_times, records.time <= record_end_times)
        return np.flatnonzero(is_kept) * self.slot_count + self.own_slot

    def _take_records(self, rows: IntArray, time: FloatArray, *, is_copy: BoolArray) -> pd.DataFrame:
        """Return the records ``rows`` at ``time``. One in ``is_copy`` has the covariates in force, and no event."""
        records = self.records
        frame = pd.DataFrame()
        if self.with_covariates:
            is_before_record = (time < records.time[rows]) & ~records.is_group_start[rows]
            previous_rows = np.where(is_before_record, rows - 1, rows)
            frame = take_covariates(records, rows, previous_rows).reset_index(drop=True)
            frame = clear_event_columns(self.model, records, frame, is_copy)
        parents = records.parent_subjects.subject[records.subject[rows]]
        frame[str(records.table.subject_column)] = pd.Categorical.from_codes(
            parents, pd.Index(records.parent_subjects.ids)
        )
        occasion_column = records.find_role("occasion")
        if occasion_column:
            frame[occasion_column] = records.table.frame[occasion_column].array.take(rows)
        if records.time_column:
            frame[records.time_column] = time if self.has_exits or (records.time % 1).any() else time.astype(int)
        return frame

    def _collect_columns(
        self, cells: Mapping[str, OutcomeCells], positions: Mapping[str, IntArray]
    ) -> dict[str, list[LabeledRows]]:
        """Return by column what the ``cells`` of each outcome write, on the output rows ``positions``."""
        columns: dict[str, list[LabeledRows]] = defaultdict(list)
        exit_column = find_output_column(self.model, self.records, "exit")
        for name, outcome_cells in cells.items():
            encoding = self.encodings[name]
            outcome = self.model.outcomes[name]
            if encoding.dvid_column:
                columns[encoding.dvid_column].append(LabeledRows(positions[name], outcome_cells.code, encoding.dvids))
            if exit_column and exit_column != encoding.column and (self.with_covariates or self.has_exits):
                has_own_time = ~np.isnan(outcome_cells.time)
                is_marked = has_own_time & outcome.scale.is_exit(outcome_cells.code) & outcome.is_graded
                exit_indices = outcome_cells.code[is_marked] - outcome.level_count
                columns[exit_column].append(LabeledRows(positions[name][is_marked], exit_indices, outcome.scale.exits))
            columns[encoding.column].append(LabeledRows(positions[name], outcome_cells.code, encoding.cells))
        return columns


def _make_column(size: int, parts: list[LabeledRows]) -> pd.Series:
    """Return a column of ``size`` cells from its ``parts``, with a type that depends only on their labels."""
    labels: list[Any] = []
    codes = np.full(size, -1)
    for part in parts:
        codes[part.rows] = len(labels) + part.codes
        labels += part.labels
    dtype = "str"
    if not any(isinstance(label, str) for label in labels):
        dtype = "float" if any(label % 1 for label in labels) else "Int64"
    return pd.Series(pd.Series(labels).astype(pd.api.types.pandas_dtype(dtype)).array.take(codes, allow_fill=True))
