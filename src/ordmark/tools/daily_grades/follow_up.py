"""The subjects to score, the days on which their adverse events were collected, and their deaths."""

from dataclasses import dataclass

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.data import MAX_TABLE_ROWS
from ordmark.errors import InputError
from ordmark.tools.daily_grades.days import Calendar, DayRange
from ordmark.tools.daily_grades.episodes import Episodes
from ordmark.tools.daily_grades.log import DecisionLog
from ordmark.tools.daily_grades.tables import CdiscTable

MAX_FOLLOW_UP_DAYS = 36_525  # 100 years
# A safety visit 30 days after the last dose, with its visit window. Later follow-up is often for survival alone.
MAX_DEFAULT_DAYS_AFTER_TREATMENT = 45


@dataclass(frozen=True)
class FollowUp:
    """Arrays with one element for each row of ADSL."""

    last_day: IntArray  # 0 for a subject who is excluded
    died: BoolArray  # on ``last_day``


def select_subjects(adsl: CdiscTable, calendar: Calendar, passes_filter: BoolArray, log: DecisionLog) -> BoolArray:
    """Return the rows of ``adsl`` in ``passes_filter`` that were treated and are in the safety population.

    ``calendar`` gives their start dates. Each excluded subject gets an entry in ``log``.
    """
    log.add_row_entries(adsl, ~passes_filter, "filtered", "left out by the ADSL filter")
    outside_population = passes_filter & adsl.match_codes("SAFFL", "N")
    log.add_row_entries(adsl, outside_population, "not in the safety population", "left out, as SAFFL is N")
    included = passes_filter & ~outside_population
    if calendar.start_date is not None:
        column = adsl.require_column("start")
        untreated = included & adsl.rows.is_missing(column)
        log.add_row_entries(adsl, untreated, "never treated", "left out, having no start date")
        included &= ~untreated
        problem = "is not a complete date. Correct it, or specify the date format."
        adsl.rows.validate_rows(included & np.isnan(calendar.start_date), column, problem)
    return included


@dataclass(frozen=True)
class FollowUpReader:
    """Finds the last scored day of each row of ``adsl`` that is ``included``."""

    adsl: CdiscTable
    included: BoolArray
    calendar: Calendar
    log: DecisionLog

    def read_follow_up(self, episodes: Episodes, days_after_treatment: int | None, *, skip_unusable: bool) -> FollowUp:
        """Return the follow-up, which ends at the first of the end of study, the end of collection, and death.

        Args:
            episodes: All of ADAE, since a fatal episode of any term marks a death.
            days_after_treatment: For how long after the last dose events were collected, if the user specified it.
            skip_unusable: Whether a death on an uncertain day shortens follow-up instead of raising `InputError`.
        """
        death = self._read_death(episodes)
        study_end = self._read_study_end(death)
        self._log_subjects_on_treatment()
        last_day = study_end
        if days_after_treatment is not None:
            last_day = self._apply_collection_window(last_day, days_after_treatment)
        elif "end" not in self.adsl.specified_columns:
            self._validate_collection_window(np.minimum(last_day, death.latest))

        # A fatal episode that starts on the last day of the study leaves no other day for the death.
        died_on_last_day = (death.earliest == study_end) & (death.latest == np.inf)
        death = death.replace_bounds(died_on_last_day, study_end, study_end)
        follow_up = self._end_at_death(last_day, death, skip_unusable=skip_unusable)
        day_count = follow_up.last_day.sum()
        if day_count > MAX_TABLE_ROWS:
            source = self.adsl.rows.source
            raise InputError(f"{source} gives {day_count:,} days; the limit is {MAX_TABLE_ROWS:,}. Use a subset.")
        return follow_up

    def _log_subjects_on_treatment(self) -> None:
        """Log each included subject who has no date of last dose."""
        column = self.adsl.find_column("treatment_end")
        if column:
            is_on_treatment = self.included & self.adsl.rows.is_missing(column)
            detail = f"{column} is empty, so events count as collected to the end of study"
            self.log.add_row_entries(self.adsl, is_on_treatment, "still on treatment", detail)

    def _end_at_death(self, last_day: FloatArray, death: DayRange, *, skip_unusable: bool) -> FollowUp:
        """Return the follow-up to ``last_day``, or to ``death`` where that is earlier.

        A death on an uncertain day raises `InputError`. With ``skip_unusable``, follow-up ends before it instead.
        """
        is_uncertain = self.included & (death.earliest <= last_day) & np.isnan(death.exact_day)
        if not skip_unusable:
            self.adsl.rows.validate_rows(
                is_uncertain,
                self.adsl.subject_column,
                "died, but neither a date of death nor the end of a fatal episode gives the day. Add DTHDT to ADSL, "
                "or name its column with --column death=NAME. --skip-unusable ends follow-up before the first "
                "possible day of death.",
            )
        last_day = np.where(is_uncertain, np.maximum(death.earliest - 1, 0), last_day)
        self.log.add_row_entries(
            self.adsl, is_uncertain, "unusable", lambda row: f"day of death unknown; cut at day {last_day[row]:g}"
        )
        died = self.included & (death.exact_day <= last_day)
        last_day = np.where(died, death.exact_day, last_day)
        self.log.add_row_entries(
            self.adsl, died, "death", lambda row: f"grade 5 on day {last_day[row]:g}, where follow-up ends"
        )
        died_later = self.included & (death.earliest > last_day) & (death.earliest < np.inf) & ~is_uncertain
        self.log.add_row_entries(self.adsl, died_later, "death after follow-up", "not scored")
        return FollowUp(np.where(self.included, last_day, 0).astype(np.int64), died)

    def _read_days(self, column: str) -> DayRange:
        """Return ``column`` of ADSL as day numbers."""
        return self.calendar.read_days(self.adsl.rows, column, np.arange(len(self.included)))

    def _read_death(self, episodes: Episodes) -> DayRange:
        """Return the day of death from ADSL, or else from the fatal ``episodes``. It is infinity for a survivor."""
        is_fatal = episodes.is_fatal & (episodes.subject >= 0)
        fatal_subject = episodes.subject[is_fatal]
        resolution = episodes.resolution.replace_bounds(episodes.is_ongoing | episodes.is_superseded, -np.inf, np.inf)
        has_died = np.zeros(len(self.included), dtype=bool)
        has_died[fatal_subject] = True

        # Death is not before any fatal episode's onset or end, and the last of those episodes ends with it.
        earliest = np.full(len(has_died), -np.inf)
        np.maximum.at(earliest, fatal_subject, np.maximum(episodes.onset.earliest, resolution.earliest)[is_fatal])
        latest = np.full(len(has_died), -np.inf)
        has_end = is_fatal & np.isfinite(resolution.latest)
        np.maximum.at(latest, episodes.subject[has_end], resolution.latest[has_end])
        death = DayRange(earliest, np.where(np.isfinite(latest) & (latest >= earliest), latest, np.inf))

        column = self.adsl.find_column("death")
        if column:
            recorded = self._read_days(column)
            has_date = ~self.adsl.rows.is_missing(column)
            problem = "is not a date or a study day. Correct it, or specify the date format."
            self.adsl.rows.validate_rows(self.included & has_date & np.isinf(recorded.earliest), column, problem)
            death = death.replace_bounds(has_date, *death.clip_bounds(recorded.earliest, recorded.latest))
            has_died |= has_date
        problem = "died before day 1. Correct the start date or the date of death."
        self.adsl.rows.validate_rows(self.included & has_died & (death.latest < 1), self.adsl.subject_column, problem)
        return death.replace_bounds(~has_died, np.inf, np.inf)

    def _read_study_end(self, death: DayRange) -> FloatArray:
        """Return the day of the end of study, or the day of ``death`` where that cell is empty."""
        column = self.adsl.require_column("end")
        last_day = np.where(self.adsl.rows.is_missing(column), death.exact_day, self._read_days(column).exact_day)
        self.adsl.rows.validate_rows(
            self.included & ~((last_day >= 1) & (last_day <= MAX_FOLLOW_UP_DAYS)),
            column,
            f"does not give a last day of follow-up from 1 to {MAX_FOLLOW_UP_DAYS:,}. Correct it, or name another "
            "column as the end of follow-up.",
        )
        return last_day

    def _apply_collection_window(self, last_day: FloatArray, days_after_treatment: int) -> FloatArray:
        """Return ``last_day``, limited to ``days_after_treatment`` after the last dose where that has a date."""
        column = self.adsl.require_column("treatment_end")
        treatment_end = self._read_days(column).exact_day
        is_invalid = self.included & ~self.adsl.rows.is_missing(column) & ~(treatment_end >= 1)
        self.adsl.rows.validate_rows(is_invalid, column, "is not a complete date on or after day 1. Correct it.")
        window_end = treatment_end + days_after_treatment
        if column == self.adsl.require_column("end"):
            return np.where(np.isnan(window_end), last_day, window_end)
        is_cut = self.included & (window_end < last_day)
        self.log.add_row_entries(
            self.adsl, is_cut, "collection ended", lambda row: f"no score after day {window_end[row]:g}"
        )
        return np.where(is_cut, window_end, last_day)

    def _validate_collection_window(self, last_day: FloatArray) -> None:
        """Raise `InputError` if ``last_day`` is so long after the last dose that events may not have been collected."""
        column = self.adsl.find_column("treatment_end")
        if column is None:
            return
        end_column = self.adsl.require_column("end")
        self.adsl.rows.validate_rows(
            self.included & (last_day > self._read_days(column).latest + MAX_DEFAULT_DAYS_AFTER_TREATMENT),
            column,
            f"is over {MAX_DEFAULT_DAYS_AFTER_TREATMENT} days before {end_column}, and days on which adverse events "
            "were not collected must not be scored as grade 0. Specify the protocol's collection window, as in "
            "--days-after-treatment 30 (in Python, days_after_treatment=30). If events were collected until "
            f"{end_column}, specify --column end={end_column}.",
        )
