"""Conversion of a time column, with any date column beside it, to elapsed time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray, is_group_start
from ordmark.data.dates import SECONDS_PER_UNIT, is_date_column, read_clock_times, read_dates
from ordmark.data.table import Table

DATE_COLUMN = "DATE"
NONMEM_DATE_COLUMNS = ("date", "dat1", "dat2", "dat3")
OTHER_DATE_COLUMNS = (*NONMEM_DATE_COLUMNS, "day")  # may hold day numbers, which their cells do not reveal
REPLICATE_COLUMN = "replicate"  # the first in the files that `simulate` writes, which have elapsed times and no dates
# Dates written as numbers, from 01010000 to 31129999.
MIN_COMPACT_DATE = 1_010_000
MAX_COMPACT_DATE = 31_129_999
MAX_DAY_NUMBER = 1e6  # a larger number in a date column is read as a compact date
HOURS_PER_DAY = 24
# Text in less than this proportion of the time column is taken for typing errors, and reported as invalid numbers.
MAX_TEXT_PROPORTION = 0.5


@dataclass(frozen=True)
class TimeReader:
    """Reads one time column as elapsed time.

    Attributes:
        table: The rows, in the order of the file.
        column: The time column.
        subject: Each row's subject index. Dates count from the earliest row that has the same index.
        date: The date column that [data] date names.
        unit: The unit of elapsed time, from [data] time_unit.
        date_format: The strptime format of dates, or None to infer it.
        covariates: The columns under [data] covariates, which are never taken for the date column.
        should_sort_rows: Whether the rows are sorted afterwards, so that a clock time may decrease.
    """

    table: Table
    column: str
    subject: IntArray
    date: str | None
    unit: str | None
    date_format: str | None
    covariates: Sequence[str]
    should_sort_rows: bool

    def read_elapsed_times(self, *, strict: bool) -> FloatArray:
        """Return the times as numbers. Dates and clock times become the time since the subject's earliest row.

        Text among numbers is an error if ``strict``, and otherwise NaN.
        """
        seconds = self._read_seconds()
        if seconds is None:
            return self.table.parse_numbers(self.column, strict=strict)
        if self.unit is None:
            self._reject_column(
                'is a date or a clock time. Specify the unit of elapsed time: [data] time_unit = "days".'
            )
        origin = pd.Series(seconds).groupby(self.subject).transform("min").to_numpy()
        return (seconds - origin) / SECONDS_PER_UNIT[self.unit or "days"]

    def _read_seconds(self) -> FloatArray | None:
        """Return the times in seconds from any fixed origin, or None if the column holds elapsed time as numbers."""
        table = self.table
        is_blank = table.is_missing(self.column)
        if pd.api.types.is_timedelta64_dtype(table.frame[self.column]):
            numbers = np.full(len(table), np.nan)
        else:
            numbers = table.parse_numbers(self.column, strict=False)
        is_numeric = (np.isnan(numbers) & ~is_blank).mean() < MAX_TEXT_PROPORTION
        if is_numeric and self._is_simulated(numbers):
            return None
        if self.date:
            date_column = table.require_column(self.date, "It is named under [data] date.")
            return self._read_times_of_day(numbers) + self._read_days(date_column)
        if is_numeric:
            return self._convert_numbers(numbers)
        clock = read_clock_times(table, self.column)
        if np.isnan(clock[~is_blank]).any():
            return self._read_all_dates(self.column)
        return self._add_dates(clock)

    def _read_times_of_day(self, numbers: FloatArray) -> FloatArray:
        """Return the times in seconds since midnight. Each is a clock time, or one of ``numbers`` from 0 to 24."""
        is_hour = (numbers >= 0) & (numbers <= HOURS_PER_DAY)
        clock = np.where(is_hour, SECONDS_PER_UNIT["hours"] * numbers, read_clock_times(self.table, self.column))
        is_invalid = np.isnan(clock) & ~self.table.is_missing(self.column)
        self.table.validate_rows(is_invalid, self.column, "is not a clock time such as 08:30, which [data] date needs.")
        return clock

    def _convert_numbers(self, numbers: FloatArray) -> FloatArray | None:
        """Return ``numbers`` in seconds if they are hours of the day or compact dates, or None if they are elapsed."""
        table = self.table
        is_within_day = not ((numbers < 0) | (numbers > HOURS_PER_DAY)).any()
        date_column = self._find_date_of_hours(numbers) if is_within_day else None
        if date_column:
            return SECONDS_PER_UNIT["hours"] * table.parse_numbers(self.column) + self._read_days(date_column)
        is_compact = ((numbers >= MIN_COMPACT_DATE) & (numbers <= MAX_COMPACT_DATE) & (numbers % 1 == 0)).all()
        if is_compact and not self.date_format:
            # Elapsed seconds or minutes can be as large, and then some of them are not valid dates.
            is_compact = bool(self.unit) or not np.isnan(read_dates(table, self.column, None)).any()
        return self._read_all_dates(self.column) if is_compact or self.date_format else None

    def _is_simulated(self, numbers: FloatArray) -> bool:
        """Return whether `simulate` wrote these rows, whose times ``numbers`` are elapsed whatever the model's keys."""
        has_dates = self.table.find_column(self.date or DATE_COLUMN) is not None
        return self.table.columns[0] == REPLICATE_COLUMN and not has_dates and bool((numbers < MIN_COMPACT_DATE).all())

    def _add_dates(self, clock: FloatArray) -> FloatArray:
        """Return the ``clock`` times in seconds plus the dates of their rows, unless they are durations already."""
        exceeds_day = (clock > SECONDS_PER_UNIT["days"]).any() or (clock < 0).any()
        for date_column in self._get_date_columns():
            if exceeds_day and self._increases_with(clock, date_column):
                continue
            if date_column.casefold() == DATE_COLUMN.casefold():
                return clock + self._read_days(date_column)
            if self._find_date_changes(date_column).any():
                self._reject_column(f"is a clock time. {self._format_hint(date_column)}")
        if not (exceeds_day or self.should_sort_rows):
            self.table.validate_rows(
                (pd.Series(clock).groupby(self.subject).diff() < 0).to_numpy(),
                self.column,
                "is a clock time earlier than the subject's previous one. Name the column of its date or day number "
                'under [data] date. If the rows are all from one day, sort them with repeated_ids = "same".',
            )
        return clock

    def _find_date_of_hours(self, numbers: FloatArray) -> str | None:
        """Return the date column if ``numbers``, all from 0 to 24, are hours of the day, and None if they are elapsed.

        Elapsed time increases whenever the date changes, and starts at 0 or at study day 1.
        """
        for date_column in self._get_date_columns():
            is_reserved = date_column.casefold() in NONMEM_DATE_COLUMNS
            if not (is_reserved or self.unit):
                continue
            if not self._find_date_changes(date_column).any():
                if is_reserved and self.unit == "hours" and not self.table.is_missing(date_column).any():
                    return date_column
                continue
            increases = self._increases_with(numbers, date_column)
            starts_at_origin = pd.Series(numbers).groupby(self.subject).first().median() <= 1
            is_unit_below_day = self.unit in ("minutes", "hours")
            if increases and (starts_at_origin or not is_reserved) and not is_unit_below_day:
                continue
            if self.unit is None:
                self._reject_column(
                    f"is a number beside {date_column}. If it is the hour of the day, specify the unit of elapsed "
                    f'time: [data] time_unit = "hours". If it is elapsed time, set covariates = ["{date_column}"].'
                )
            elapsed_criteria = (increases, starts_at_origin)
            could_be_elapsed = all(elapsed_criteria) if is_unit_below_day else any(elapsed_criteria)
            if could_be_elapsed or date_column.casefold() != DATE_COLUMN.casefold():
                self._reject_column(f"is a plain number beside a date. {self._format_hint(date_column)}")
            return date_column
        return None

    def _get_date_columns(self) -> list[str]:
        """Return the columns that may give the day of a time: DATE, or without it any other that holds dates."""
        table = self.table
        excluded = {name.casefold() for name in (self.column, table.subject_column or "", *self.covariates)}
        candidates = [name for name in table.columns if name.casefold() not in excluded]
        if DATE_COLUMN.casefold() in map(str.casefold, candidates):
            return [table.require_column(DATE_COLUMN, "")]
        return [
            name
            for name in candidates
            if table.columns.count(name) == 1 and (name.casefold() in OTHER_DATE_COLUMNS or is_date_column(table, name))
        ]

    def _find_date_changes(self, date_column: str) -> BoolArray:
        """Return, for the rows in order of subject, whether ``date_column`` differs from the subject's previous row."""
        order = np.argsort(self.subject, kind="stable")
        codes, _ = self.table.factorize_column(date_column)
        sorted_codes = np.where(self.table.is_missing(date_column), np.nan, codes)[order]
        is_change = np.abs(np.diff(sorted_codes, prepend=np.nan)) > 0  # false beside a missing date
        return is_change & ~is_group_start(self.subject[order])

    def _increases_with(self, times: FloatArray, date_column: str) -> bool:
        """Return whether ``times`` increase wherever ``date_column`` changes within a subject."""
        steps = np.diff(times[np.argsort(self.subject, kind="stable")], prepend=np.nan)
        return not (steps[self._find_date_changes(date_column)] <= 0).any()

    def _read_days(self, date_column: str) -> FloatArray:
        """Return the dates or day numbers in ``date_column`` in seconds."""
        table = self.table
        table.validate_rows(table.is_missing(date_column), date_column, "is missing. Give every row its date.")
        days = table.parse_numbers(date_column, strict=False)
        if (abs(days) < MAX_DAY_NUMBER).all() and not self.date_format:
            return days * SECONDS_PER_UNIT["days"]
        return self._read_all_dates(date_column)

    def _read_all_dates(self, column: str) -> FloatArray:
        """Return the dates in ``column`` in seconds, or raise `InputError` for a cell that is not a date."""
        seconds = read_dates(self.table, column, self.date_format)
        hint = 'Correct it, or specify how dates are written, as in [data] date_format = "%d/%m/%y".'
        is_invalid = np.isnan(seconds) & ~self.table.is_missing(column)
        self.table.validate_rows(is_invalid, column, f"is not a number or a complete date. {hint}")
        return seconds

    def _format_hint(self, date_column: str) -> str:
        """Return the two settings that decide whether ``date_column`` gives the day of each time."""
        return (
            f'If it is the time of day, set [data] date = "{date_column}". '
            f'If it is elapsed time, set covariates = ["{date_column}"].'
        )

    def _reject_column(self, problem: str) -> None:
        """Raise `InputError` for ``problem``, quoting the first time that is not missing, if there is one."""
        self.table.validate_rows(~self.table.is_missing(self.column), self.column, problem)
