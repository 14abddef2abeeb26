"""Each subject's events in time order: its records, its additional doses, the ends of its infusions, and resets."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ordmark.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_offsets,
    is_group_end,
    is_group_start,
    search_sorted_times,
)
from ordmark.data.doses import NO_ROW, TIME_RELATIVE_TOLERANCE, DoseEvents, Dosing
from ordmark.data.records import Records
from ordmark.spec import Model

# Relative to the largest change of an infusion rate. A smaller rate is the rounding error of a sum that should be 0.
MIN_RELATIVE_RATE = 1e-12


@dataclass(frozen=True)
class Timeline:
    """Arrays with one element for each entry, sorted by subject and time.

    An entry ends the interval since the previous entry. Its dose or reset takes effect after that interval.
    """

    subject: IntArray
    time: FloatArray
    record_index: IntArray  # or `NO_ROW` for an entry between records
    is_reset: BoolArray  # the states return to their initial values, as at a subject's first entry
    bolus_amounts: dict[str, FloatArray] = field(default_factory=dict)  # by state
    infusion_rate_changes: dict[str, FloatArray] = field(default_factory=dict)  # by state
    dose_count: int = 0

    @cached_property
    def is_group_start(self) -> BoolArray:
        """Whether each entry is its subject's first."""
        return is_group_start(self.subject)

    @cached_property
    def duration(self) -> FloatArray:
        """The length of the interval that each entry ends, which is 0 at a subject's first entry."""
        return np.where(self.is_group_start, 0, np.diff(self.time, prepend=0))

    @cached_property
    def record_entries(self) -> IntArray:
        """The index of each record's entry."""
        return np.flatnonzero(self.record_index >= 0)

    @cached_property
    def next_record(self) -> IntArray:
        """The index of the record at or after each entry."""
        earlier_record_counts = compute_offsets((self.record_index >= 0).astype(np.int64))
        return np.minimum(earlier_record_counts, len(self.record_entries) - 1)

    @cached_property
    def previous_record(self) -> IntArray:
        """The index of the record before each entry, or else of its subject's first record."""
        is_first_record = is_group_start(self.subject[self.record_entries])
        return np.where(is_first_record[self.next_record], self.next_record, self.next_record - 1)

    def compute_infusion_rates(self, state: str) -> FloatArray:
        """Return the rate of infusion into ``state`` during the interval that each entry ends."""
        rate_changes = self.infusion_rate_changes.get(state, np.zeros(len(self.time)))
        rates = pd.Series(rate_changes).groupby(self.subject).cumsum().to_numpy() - rate_changes
        return np.where(rates > MIN_RELATIVE_RATE * rate_changes.max(), rates, 0)

    def find_entries_after(self, subject: IntArray, time: FloatArray) -> IntArray:
        """Return the first entry of each ``subject`` that is later than its ``time``, or the next subject's first."""
        return search_sorted_times(self.subject, self.time, subject, time, "right")

    def find_entries(self, subject: IntArray, time: FloatArray) -> IntArray:
        """Return the first entry of each ``subject`` at or after the corresponding ``time``."""
        return search_sorted_times(self.subject, self.time, subject, time)

    def is_record_at(self, entry: IntArray, time: FloatArray) -> BoolArray:
        """Return whether each ``entry`` is a record at exactly the corresponding ``time``."""
        return (self.record_index[entry] >= 0) & (self.time[entry] == time)

    def snap_times(self, subject: IntArray, time: FloatArray) -> FloatArray:
        """Return each computed ``time``, or the time of an entry of its ``subject`` that differs by a rounding error.

        A dose at 3 * 0.1 then coincides with a record at 0.3.
        """
        tolerance = TIME_RELATIVE_TOLERANCE * np.abs(time)
        entries = self.find_entries_after(subject, time + tolerance) - 1
        is_close = (self.subject[entries] == subject) & (np.abs(self.time[entries] - time) <= tolerance)
        return np.where(is_close, self.time[entries], time)

    def insert_entries(self, subject: IntArray, time: FloatArray) -> tuple["Timeline", IntArray]:
        """Return the timeline with a new entry for each pair of ``subject`` and ``time``, and those entries' indices.

        A new entry comes after any that are already at its time.
        """
        all_subjects = np.r_[self.subject, subject]
        all_times = np.r_[self.time, time]
        order = np.lexsort((all_times, all_subjects))
        zeros = np.zeros(len(time))
        extended = Timeline(
            subject=all_subjects[order],
            time=all_times[order],
            record_index=np.r_[self.record_index, np.full(len(time), NO_ROW)][order],
            is_reset=np.r_[self.is_reset, np.zeros(len(time), dtype=bool)][order],
            bolus_amounts={name: np.r_[amounts, zeros][order] for name, amounts in self.bolus_amounts.items()},
            infusion_rate_changes={
                name: np.r_[changes, zeros][order] for name, changes in self.infusion_rate_changes.items()
            },
            dose_count=self.dose_count,
        )
        return extended, np.argsort(order)[len(self.time) :]


def build_timeline(model: Model, records: Records, dosing: Dosing, start_times: FloatArray) -> Timeline:
    """Return the timeline of ``records`` and of the ``dosing`` of the states of ``model``.

    A subject gets an entry at its one of ``start_times`` if that is before its first record.
    """
    timeline = Timeline(records.subject, records.time, np.arange(len(records.time)), dosing.is_reset)
    if model.dosed_states:
        timeline = _add_doses(timeline, dosing.doses, model.dosed_states)
    early_subjects = np.flatnonzero(start_times < records.time[records.is_group_start])
    if early_subjects.size:
        timeline, _ = timeline.insert_entries(early_subjects, start_times[early_subjects])
    return replace(timeline, is_reset=timeline.is_reset | timeline.is_group_start)


def _add_doses(record_timeline: Timeline, doses: DoseEvents, states: list[str]) -> Timeline:
    """Return ``record_timeline`` with the ``doses`` to ``states``, as far as each subject's last record."""
    last_times = record_timeline.time[is_group_end(record_timeline.subject)]
    snapped_times = record_timeline.snap_times(doses.subject, doses.time)
    doses = doses._replace(time=np.where(doses.row == NO_ROW, snapped_times, doses.time))
    doses = doses.take_doses((doses.row != NO_ROW) | (doses.time < last_times[doses.subject]))

    is_infusion = doses.rate > 0
    infusions = doses.take_doses(is_infusion)
    end_times = record_timeline.snap_times(infusions.subject, infusions.time + infusions.amount / infusions.rate)
    end_times = np.minimum(end_times, np.minimum(infusions.cancel_time, last_times[infusions.subject]))

    # Each dose without a record gets an entry, and so does the end of each infusion.
    needs_entry = doses.row == NO_ROW
    timeline, new_entries = record_timeline.insert_entries(
        np.r_[doses.subject[needs_entry], infusions.subject], np.r_[doses.time[needs_entry], end_times]
    )
    new_dose_entries, end_entries = np.split(new_entries, [needs_entry.sum()])
    dose_entries = timeline.record_entries[doses.row]
    dose_entries[needs_entry] = new_dose_entries

    def sum_by_entry(entries: IntArray, values: FloatArray) -> FloatArray:
        """Return, for each entry of the timeline, the sum of the ``values`` that ``entries`` assigns to it."""
        return np.bincount(entries, weights=values, minlength=len(timeline.time)).astype(float)

    bolus_amounts = {}
    rate_changes = {}
    for state_index, name in enumerate(states):
        is_to_state = doses.state == state_index
        bolus_amounts[name] = sum_by_entry(dose_entries, np.where(is_to_state & (doses.rate == 0), doses.amount, 0))
        rates = np.where(is_to_state, doses.rate, 0)
        rate_changes[name] = sum_by_entry(dose_entries, rates) - sum_by_entry(end_entries, rates[is_infusion])
    is_reset = timeline.is_reset.copy()
    is_reset[dose_entries[doses.is_reset]] = True
    return replace(
        timeline,
        is_reset=is_reset,
        bolus_amounts=bolus_amounts,
        infusion_rate_changes=rate_changes,
        dose_count=len(doses.time),
    )
