"""The input of a simulation: subjects with covariates, dose events, and each outcome's visits and observations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    is_group_start,
    make_time_keys,
    round_times,
    search_sorted_times,
)
from ordmark.data.doses import NO_ROW, Dosing
from ordmark.data.records import Records
from ordmark.errors import InputError

MAX_RECORDS = 20_000_000
MISSING_INDEX = -1  # an absent score code, exit index or visit number
REGIMEN_COLUMN = "REGIMEN"


class VisitSchedule(NamedTuple):
    """One outcome's records, in order."""

    row: IntArray  # an index in `Dataset.records`
    is_visit: BoolArray  # whether a score is taken; the other rows only keep the subject at risk
    code: IntArray  # the observation's code on the outcome's scale, or `MISSING_INDEX`
    is_exact_exit: BoolArray  # whether the observation is an exit at exactly the row's time

    @classmethod
    def from_rows(cls, rows: IntArray, is_visit: BoolArray | bool = True) -> "VisitSchedule":
        """Return the schedule of ``rows`` without observations. ``is_visit`` is one value for all, or one for each."""
        return cls(
            row=rows,
            is_visit=np.full(len(rows), is_visit, dtype=bool),
            code=np.full(len(rows), MISSING_INDEX),
            is_exact_exit=np.zeros(len(rows), dtype=bool),
        )

    def take_rows(self, indices: IntArray | BoolArray) -> "VisitSchedule":
        """Return the entries at ``indices``, which may be a mask."""
        return VisitSchedule._make(field[indices] for field in self)

    def merge_rows(self, other: "VisitSchedule") -> "VisitSchedule":
        """Return these rows and those of ``other``, in order."""
        joined = VisitSchedule._make(np.concatenate(fields) for fields in zip(self, other, strict=True))
        return joined.take_rows(np.argsort(joined.row))


@dataclass(frozen=True)
class Dataset:
    """Records with their doses and visit schedules, read from data or built from a design.

    Subject indices refer to `records`, in which each occasion is a separate subject.

    Attributes:
        subject_records: The records, with all the occasions of a subject under one index.
        dosing: The dose events and resets.
        schedules: By outcome name, its rows.
        is_generated: By record, whether it was generated and not read. Its cells in the event columns are then unused.
        is_design: Whether the study is a `Design`, whose follow-up starts at time 0.
    """

    subject_records: Records
    dosing: Dosing
    schedules: Mapping[str, VisitSchedule]
    is_generated: BoolArray
    is_design: bool = False

    @property
    def records(self) -> Records:
        """The records with each occasion as a separate subject."""
        return self.subject_records.by_occasion

    @property
    def subject_count(self) -> int:
        """The number of subjects in `records`, where each occasion counts once."""
        return len(self.records.ids)

    @property
    def is_observed(self) -> bool:
        """Whether every outcome has an observation on each of its rows that came from data."""
        return not self.is_design and all(
            ((schedule.code != MISSING_INDEX) | self.is_generated[schedule.row]).all()
            for schedule in self.schedules.values()
        )

    def get_visits(self, name: str) -> VisitSchedule:
        """Return the rows of outcome ``name`` at which a score is taken."""
        return self.schedules[name].take_rows(self.schedules[name].is_visit)

    def get_row_keys(self, name: str) -> Array:
        """Return the subject and time of each row of outcome ``name`` as complex numbers, which sort in that order."""
        rows = self.schedules[name].row
        return make_time_keys(self.records.subject[rows], self.records.time[rows])

    def count_visits(self, name: str) -> IntArray:
        """Return each subject's number of visits of outcome ``name``."""
        return np.bincount(self.records.subject[self.get_visits(name).row], minlength=self.subject_count)

    def get_visit_gaps(self, name: str) -> FloatArray:
        """Return the time from each visit of outcome ``name`` to the same subject's next."""
        rows = self.get_visits(name).row
        is_same_subject = ~is_group_start(self.records.subject[rows])[1:]
        return np.diff(self.records.time[rows])[is_same_subject]

    def find_last_times(self, rows: IntArray) -> FloatArray:
        """Return each subject's latest time among ``rows``, or -inf."""
        last_times = np.full(self.subject_count, -np.inf)
        np.maximum.at(last_times, self.records.subject[rows], self.records.time[rows])
        return last_times

    def find_end_times(self) -> FloatArray:
        """Return the time of each subject's last row of any outcome, or -inf."""
        return self.find_last_times(np.concatenate([schedule.row for schedule in self.schedules.values()]))

    def assign_columns(self, columns: Mapping[str, FloatArray]) -> "Dataset":
        """Return the data set with these values of ``columns`` as its covariates."""
        table = self.subject_records.covariates
        table = replace(table, frame=table.frame.assign(**columns))
        return replace(self, subject_records=replace(self.subject_records, table=table, covariates=table))

    def shift_times(self, offsets: FloatArray) -> "Dataset":
        """Return the data set with ``offsets`` (subject,) added to the times of its records and doses."""
        if not offsets.any():
            return self
        time = round_times(self.records.time + offsets[self.records.subject])
        doses = self.dosing.doses
        doses = doses._replace(
            time=round_times(doses.time + offsets[doses.subject]),
            cancel_time=doses.cancel_time + offsets[doses.subject],
        )
        shifted = replace(
            self, subject_records=replace(self.subject_records, time=time), dosing=self.dosing._replace(doses=doses)
        )
        return shifted.assign_columns({self.records.time_column: time} if self.records.time_column else {})

    def insert_records(
        self, subject: IntArray, time: FloatArray, side: Literal["left", "right"]
    ) -> tuple["Dataset", IntArray]:
        """Return the data set with a new record for each pair of ``subject`` and ``time``, and those records' rows.

        They go on this ``side`` of any records at the same time, and hold the covariates that apply at their times.
        """
        records = self.records
        old_count = len(records.time)
        row_count = old_count + len(time)
        if row_count > MAX_RECORDS:
            raise InputError(f"The study would have {row_count:,} rows. Use less time, or fewer subjects.")
        order = _compute_insertion_order(records, subject, time, side)
        new_rows = np.argsort(order)
        is_new = order >= old_count

        old_rows = np.arange(old_count)
        next_rows, previous_rows = find_adjacent_rows(records, subject, time)
        source_rows = np.r_[old_rows, next_rows][order]
        frame = take_covariates(records, next_rows=source_rows, previous_rows=np.r_[old_rows, previous_rows][order])
        times = np.r_[records.time, time][order]
        if records.time_column:
            frame[records.time_column] = times
        dataset = replace(
            self._renumber_rows(new_rows),
            subject_records=_take_records(self.subject_records, source_rows, frame, times),
            is_generated=self.is_generated[source_rows] | is_new,
        )
        dosing = dataset.dosing._replace(is_reset=self.dosing.is_reset[source_rows] & ~is_new)
        return replace(dataset, dosing=dosing), new_rows[old_count:]

    def select_subject(self, subject_index: int) -> "Dataset":
        """Return the data set of all the occasions of ``subject_index``, an index in ``subject_records.ids``."""
        all_records = self.subject_records
        is_kept = all_records.subject == subject_index
        rows = np.flatnonzero(is_kept)
        first_occasion = self.records.subject[rows[0]]
        records = replace(
            _take_records(all_records, rows, all_records.covariates.frame.take(rows), all_records.time[rows]),
            ids=[all_records.ids[subject_index]],
            subject=np.zeros(len(rows), dtype=np.int64),
            occasion=None if all_records.occasion is None else all_records.occasion[rows] - first_occasion,
        )
        dose_subjects = self.records.parent_subjects.subject[self.dosing.doses.subject]
        doses = self.dosing.doses.take_doses(dose_subjects == subject_index)
        dosing = Dosing(doses._replace(subject=doses.subject - first_occasion), self.dosing.is_reset[rows])
        schedules = {name: schedule.take_rows(is_kept[schedule.row]) for name, schedule in self.schedules.items()}
        selected = Dataset(records, dosing, schedules, self.is_generated[rows], self.is_design)
        return selected._renumber_rows(np.cumsum(is_kept) - 1)

    def _renumber_rows(self, new_rows: IntArray) -> "Dataset":
        """Return the data set in which the doses and schedules refer to each record by its entry in ``new_rows``."""
        doses = self.dosing.doses
        doses = doses._replace(row=np.where(doses.row == NO_ROW, NO_ROW, new_rows[doses.row]))
        schedules = {name: schedule._replace(row=new_rows[schedule.row]) for name, schedule in self.schedules.items()}
        return replace(self, dosing=self.dosing._replace(doses=doses), schedules=schedules)


def _compute_insertion_order(
    records: Records, subject: IntArray, time: FloatArray, side: Literal["left", "right"]
) -> IntArray:
    """Return the order that sorts ``records`` followed by a new row for each pair of ``subject`` and ``time``.

    A new row goes on this ``side`` of the records at its time.
    """
    insertion_indices = search_sorted_times(records.subject, records.time, subject, time, side)
    # Old rows have odd keys and new rows even keys, so that a new row precedes the old row at its insertion index.
    keys = np.r_[2 * np.arange(len(records.time)) + 1, 2 * insertion_indices]
    order = np.lexsort((np.r_[records.time, time], keys))
    # One insertion index is both the end of a subject and the start of the next.
    subjects = np.r_[records.subject, subject][order]
    return order[np.argsort(subjects, kind="stable")]


def find_adjacent_rows(records: Records, subject: IntArray, time: FloatArray) -> tuple[IntArray, IntArray]:
    """Return each ``subject``'s first row in ``records`` at or after ``time``, and its last at or before it.

    Where there is none, the subject's nearest row is returned.
    """
    first_rows = np.searchsorted(records.subject, subject)
    last_rows = np.searchsorted(records.subject, subject, side="right") - 1
    next_rows = search_sorted_times(records.subject, records.time, subject, time)
    previous_rows = search_sorted_times(records.subject, records.time, subject, time, "right") - 1
    return np.minimum(next_rows, last_rows), np.maximum(previous_rows, first_rows)


def take_covariates(records: Records, next_rows: IntArray, previous_rows: IntArray) -> pd.DataFrame:
    """Return the covariates of ``records`` from ``next_rows``, or from ``previous_rows`` if carried forward."""
    frame = records.covariates.frame
    taken = frame.take(next_rows)
    for index, column in enumerate(frame.columns):
        if records.get_carry(column) == "forward":
            taken.isetitem(index, frame.iloc[:, index].array.take(previous_rows))
    return taken


def _take_records(records: Records, rows: IntArray, frame: pd.DataFrame, time: FloatArray) -> Records:
    """Return records of the same subjects and occasions as ``rows``, with the cells of ``frame`` and at ``time``."""
    table = replace(records.covariates, frame=frame)
    occasion = None if records.occasion is None else records.occasion[rows]
    return replace(records, table=table, covariates=table, subject=records.subject[rows], time=time, occasion=occasion)
