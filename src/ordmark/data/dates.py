"""Parsing dates, clock times and durations."""

import re
import warnings

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray, IntArray
from ordmark.data.table import Table

SECONDS_PER_UNIT = {"minutes": 60, "hours": 3600, "days": 86400, "weeks": 7 * 86400}
# A clock time, which may follow a number of days as in the text of a timedelta.
CLOCK_TIME_PATTERN = r"(?:(-?\d+) days?,? ?\+?)?(?:(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap]m))?)?"
YEAR_LAST_DATE_PATTERN = r"(\d\d?)[-/. ]+(\d\d?)[-/. ]+\d{4}\b"
AMBIGUOUS_DATE_PATTERN = r"\d\d?[-/.]\d\d?[-/.]\d\d"
ISO_DATE_PATTERN = r"\d{4}-\d\d-\d\d"
MONTHS_PER_YEAR = 12
# Complete dates that have only one reading: the year first, or the month in letters.
UNAMBIGUOUS_DATE_PATTERN = (
    r"\d{4}[-/.]\d\d?[-/.]\d|(19|20)\d{6}\b"
    r"|\d\d?\w{0,2}[-/. ]*[a-z]{3,}[-/., ]*\d\d|[a-z]{3,}[. ]+\d\d?\w{0,2}[, ]+\d{4}"
)


def read_dates(table: Table, column: str, date_format: str | None) -> FloatArray:
    """Return ``column`` of ``table`` in seconds since 1970, with NaN for any cell that is not a complete date.

    ``date_format`` is a strptime format, or None to infer the format from the cells.
    """
    codes, texts = table.factorize_column(column)
    cells = pd.Series(texts, dtype=object)
    with warnings.catch_warnings(action="ignore"):
        if date_format:
            dates = _parse_formatted_dates(table, cells, date_format)
        else:
            dates = _parse_unformatted_dates(table, column, cells, codes)
    seconds = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return np.asarray(seconds, dtype=np.float64)[codes]


def _parse_formatted_dates(table: Table, cells: pd.Series, date_format: str) -> pd.Series:
    """Return the ``cells`` of ``table`` as timestamps, read with ``date_format`` or else as ISO 8601."""
    try:
        dates = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
        iso_cells = cells.where(cells.str.match(ISO_DATE_PATTERN))
        return dates.fillna(pd.to_datetime(iso_cells, format="ISO8601", errors="coerce", utc=True))
    except (ValueError, re.error) as error:
        table.raise_row_error(
            [0], f'the date format "{date_format}" cannot be used ({error}). Write one such as "%d/%m/%Y".'
        )


def _parse_unformatted_dates(table: Table, column: str, cells: pd.Series, codes: IntArray) -> pd.Series:
    """Return the distinct ``cells`` of ``column`` as timestamps. ``codes`` gives the cell of each row of ``table``.

    Where the year is last, a field above 12 shows whether the day or the month is first. If none does, or if both
    fields do, a date that has two readings raises `InputError`.
    """
    cells = cells.str.replace(r"(?<=[A-Za-z]\d{4}):", " ", regex=True)  # as in SAS's 01JAN2020:08:30
    unambiguous_cells = cells.where(cells.str.match(UNAMBIGUOUS_DATE_PATTERN, case=False))
    unambiguous_dates = pd.to_datetime(unambiguous_cells, format="mixed", errors="coerce", utc=True)

    first_field, second_field = cells.str.extract(f"^{YEAR_LAST_DATE_PATTERN}").astype(float).to_numpy().T
    is_day_first = (first_field > MONTHS_PER_YEAR).any()
    is_month_first = (second_field > MONTHS_PER_YEAR).any()
    if is_day_first == is_month_first:
        has_two_readings = abs(first_field - second_field) > 0  # false for NaN
        hint = 'Specify which: date_format (for daily-grades, --date-format) is "%d/%m/%Y" or "%m/%d/%Y".'
        table.validate_rows(has_two_readings[codes], column, f"may have the day or the month first. {hint}")
    year_last_cells = cells.where(first_field > 0)
    year_last_dates = pd.to_datetime(year_last_cells, format="mixed", dayfirst=is_day_first, errors="coerce", utc=True)
    return unambiguous_dates.where(np.isnan(first_field), year_last_dates)


def is_date_column(table: Table, column: str) -> bool:
    """Return whether every cell of the non-numeric ``column`` of ``table`` that is not missing looks like a date."""
    if pd.api.types.is_numeric_dtype(table.frame[column]):
        return False
    _, distinct_texts = table.factorize_column(column)
    texts = [text for text in distinct_texts if text]
    date_pattern = f"{UNAMBIGUOUS_DATE_PATTERN}|{AMBIGUOUS_DATE_PATTERN}"
    return bool(texts) and all(re.match(date_pattern, text, re.IGNORECASE) for text in texts)


def read_clock_times(table: Table, column: str) -> FloatArray:
    """Return the clock times or durations in ``column`` of ``table`` in seconds, with NaN for any other cell."""
    if pd.api.types.is_timedelta64_dtype(table.frame[column]):
        return np.asarray(table.frame[column].dt.total_seconds(), dtype=np.float64)
    codes, texts = table.factorize_column(column)
    parts = pd.Series(texts, dtype=object).str.lower().str.extract(f"^{CLOCK_TIME_PATTERN}$")
    fields = parts[[0, 1, 2, 3]].astype(float).to_numpy()
    days, hours, minutes, seconds = np.nan_to_num(fields).T
    am_or_pm = parts[4]
    hours = np.where(am_or_pm.isna(), hours, hours % 12)
    hours = np.where(am_or_pm == "pm", hours + 12, hours)
    elapsed_seconds = (
        SECONDS_PER_UNIT["days"] * days
        + SECONDS_PER_UNIT["hours"] * hours
        + SECONDS_PER_UNIT["minutes"] * minutes
        + seconds
    )
    return np.where(np.isnan(fields).all(axis=1), np.nan, elapsed_seconds)[codes]
