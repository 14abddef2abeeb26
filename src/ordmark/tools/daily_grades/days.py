"""Conversion of dates and study days to day numbers, in which day 1 is the start and day 0 precedes it."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.data import SECONDS_PER_UNIT, Table, read_dates
from ordmark.tools.daily_grades.tables import CdiscTable

# Captures the date part, which may lack the day or the month.
ISO_DATE_PATTERN = r"((?:19|20)\d\d(?:-\d\d){0,2})(?:T[^/]*)?"
ISO_RANGE_PATTERN = re.compile(f"{ISO_DATE_PATTERN}(?:/{ISO_DATE_PATTERN})?")
OTHER_ISO_INTERVAL_PATTERN = re.compile(r"\d{4}-.*/.*")  # such as a date and a duration
SDTM_DAY_COLUMN_PATTERN = re.compile(r"(?i)(AE|DS|EX)(ST|EN)DY")  # these count from RFSTDTC
STUDY_DAY_LIMIT = 10_000  # a smaller number is a study day, even if it parses as a year, as 2000 does


class DayRange(NamedTuple):
    """The earliest and the latest day that each cell can mean. They are infinite where the cell gives no bound."""

    earliest: FloatArray
    latest: FloatArray

    @property
    def exact_day(self) -> FloatArray:
        """The day where the bounds are equal, and NaN elsewhere."""
        return np.where(self.earliest == self.latest, self.earliest, np.nan)

    def clip_bounds(self, minimum: FloatArray | float, maximum: FloatArray | IntArray | float) -> "DayRange":
        """Return both bounds limited to the interval from ``minimum`` to ``maximum``."""
        return DayRange(np.clip(self.earliest, minimum, maximum), np.clip(self.latest, minimum, maximum))

    def replace_bounds(self, mask: BoolArray, earliest: FloatArray | float, latest: FloatArray | float) -> "DayRange":
        """Return the range with the bounds ``earliest`` and ``latest`` in the rows of ``mask``."""
        return DayRange(np.where(mask, earliest, self.earliest), np.where(mask, latest, self.latest))


@dataclass(frozen=True)
class Calendar:
    """Each ADSL row's reference dates. The days are NaN where the subject's date is missing."""

    start_date: FloatArray | None  # of day 1, in days since 1970; None if ADSL has no start column
    sdtm_origin: FloatArray  # the day on which SDTM's study day 1 falls
    adam_origin: FloatArray  # the day on which ADaM's relative day 1 falls
    date_format: str | None

    def read_days(self, table: Table, column: str, subject: IntArray) -> DayRange:
        """Return the dates or study days in ``column`` of ``table`` as day numbers.

        ``subject`` is each row's index in ADSL.
        """
        dates = read_date_range(table, column, self.date_format)
        is_date = np.isfinite(dates.earliest)
        study_days = table.parse_numbers(column, strict=False)
        has_dates = (is_date & ~(study_days < STUDY_DAY_LIMIT)).any()
        if not column.upper().endswith(("DT", "DTC")) and not has_dates:
            origin = self.sdtm_origin if SDTM_DAY_COLUMN_PATTERN.fullmatch(column) else self.adam_origin
            is_valid = (study_days != 0) & (study_days % 1 == 0)  # study days have no day 0
            days_since_origin = np.where(study_days < 0, study_days, study_days - 1)
            days = np.where(is_valid, origin[subject] + days_since_origin, np.nan)
            return _make_range(days, days)
        if self.start_date is None:
            table.validate_rows(
                is_date, column, "is a date, but ADSL has no start date. Name one: --column start=NAME."
            )
            return dates
        offset = 1 - self.start_date[subject]
        return _make_range(dates.earliest + offset, dates.latest + offset)


def build_calendar(adsl: CdiscTable, date_format: str | None) -> Calendar:
    """Read the reference dates of ``adsl`` with ``date_format``.

    Study days that have no reference column of their own count from the start.
    """
    start_column = adsl.find_column("start")
    default_origin = np.ones(len(adsl.rows))
    if start_column is None:
        return Calendar(None, default_origin, default_origin, date_format)
    start_date = read_date_range(adsl.rows, start_column, date_format).exact_day

    def read_origin(column: str | None, default: FloatArray) -> FloatArray:
        """Return the day number of each date in ``column``, or ``default`` if that is absent or empty."""
        if column is None or adsl.rows.is_missing(column).all():
            return default
        return read_date_range(adsl.rows, column, date_format).exact_day - start_date + 1

    adam_origin = read_origin(adsl.find_default_column("start"), default_origin)
    sdtm_origin = read_origin(adsl.find_column("reference_start"), adam_origin)
    return Calendar(start_date, sdtm_origin, adam_origin, date_format)


def read_date_range(table: Table, column: str, date_format: str | None) -> DayRange:
    """Return the bounds of each date in ``column`` of ``table``, in days since 1970.

    In SDTM a partial date, or two dates separated by a solidus, is the interval in which an uncertain date lies.
    ``date_format`` applies to the cells that are not ISO 8601.
    """
    codes, texts = table.factorize_column(column)
    iso_bounds = np.array([_parse_iso_range(text) for text in texts])[codes]
    iso_matches = [ISO_RANGE_PATTERN.fullmatch(text) or OTHER_ISO_INTERVAL_PATTERN.fullmatch(text) for text in texts]
    is_iso = np.array([match is not None for match in iso_matches])[codes]
    other_cells = table.frame[[column]].astype(object)
    other_cells.loc[is_iso, column] = None
    dates = np.floor(read_dates(replace(table, frame=other_cells), column, date_format) / SECONDS_PER_UNIT["days"])
    return _make_range(np.where(is_iso, iso_bounds[:, 0], dates), np.where(is_iso, iso_bounds[:, 1], dates))


def _parse_iso_range(text: str) -> tuple[float, float]:
    """Return the first and the last day of ``text`` in days since 1970, or NaN if it is not a valid ISO range."""
    match = ISO_RANGE_PATTERN.fullmatch(text)
    if match is None:
        return np.nan, np.nan
    try:
        first_period = pd.Period(match[1])
        last_period = pd.Period(match[2] or match[1])
    except ValueError:
        return np.nan, np.nan
    first_day = first_period.asfreq("D", "start").ordinal
    last_day = last_period.asfreq("D", "end").ordinal
    return (first_day, last_day) if first_day <= last_day else (np.nan, np.nan)


def _make_range(earliest: FloatArray, latest: FloatArray) -> DayRange:
    """Return the range from ``earliest`` to ``latest``, in which NaN means no bound."""
    return DayRange(np.where(np.isnan(earliest), -np.inf, earliest), np.where(np.isnan(latest), np.inf, latest))
