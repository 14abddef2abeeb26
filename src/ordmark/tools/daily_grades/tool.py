"""The public function of the converter, and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray
from ordmark.data import CellRules, DataSource, Table, collect_compared_texts, read_table, select_rows
from ordmark.errors import InputError, ModelError, format_list, suggest_name, validate_integer
from ordmark.spec import Data
from ordmark.tools.daily_grades.days import build_calendar
from ordmark.tools.daily_grades.episodes import DEATH_GRADE, Episodes, read_episodes
from ordmark.tools.daily_grades.follow_up import MAX_FOLLOW_UP_DAYS, FollowUpReader, select_subjects
from ordmark.tools.daily_grades.grading import GradedDays, compute_daily_grades, select_usable_episodes
from ordmark.tools.daily_grades.log import DecisionLog
from ordmark.tools.daily_grades.tables import DEFAULT_COLUMNS, SUBJECT_COLUMN, CdiscTable

AMBIGUOUS_CATEGORY = "NA"  # missing, or North America
RESULT_COLUMNS = ("ID", "TIME", "DV", "EXIT")


@dataclass(frozen=True)
class DailyGrades:
    """The result of `daily_grades`.

    Attributes:
        grades: One row for each subject and day, with the columns ID, TIME (the study day), DV (the worst grade, or
            missing if it is unknown), EXIT if any subject died, and the kept columns of ADSL.
        log: One row for each decision of the conversion, with the columns subject, table, row, decision and detail.
    """

    grades: pd.DataFrame
    log: pd.DataFrame


def daily_grades(
    adsl: DataSource,
    adae: DataSource,
    *,
    terms: str | Sequence[str],
    keep: str | Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    adsl_filter: str | None = None,
    adae_filter: str | None = None,
    days_after_treatment: int | None = None,
    date_format: str | None = None,
    skip_unusable: bool = False,
) -> DailyGrades:
    """Convert adverse-event episodes to the worst grade on each day of each subject's follow-up.

    Args:
        adsl: A file or data frame with one row for each subject. It gives day 1, the end of follow-up and the date of
            death.
        adae: A file or data frame with one row for each episode.
        terms: The preferred terms to count, in any letter case.
        keep: Columns of ADSL to copy into the result.
        columns: By role, a column to use instead of the default. The roles are start, reference_start, end,
            treatment_end, death, term, grade, onset and resolution.
        adsl_filter: An expression that is true for the subjects to keep, such as ``AGE >= 65``.
        adae_filter: An expression that is true for the episodes to count, such as ``TRTEMFL == "Y"``.
        days_after_treatment: For how many days after the last dose adverse events were collected. It is required if
            any subject is followed for over 45 days after the last dose, unless ``columns`` names the end column.
        date_format: How dates are written, such as ``"%d/%m/%Y"``, if that is ambiguous.
        skip_unusable: Whether to leave out and log the episodes without a grade or usable dates, and to end follow-up
            before a death whose day is unknown. By default both are errors.

    Returns:
        The daily grades, and a log of every decision.

    Raises:
        InputError: If a table cannot be read or lacks a required column, if a term matches no episode, or if a
            subject's follow-up or an episode's grade or days cannot be determined.
    """
    for role in columns or {}:
        if role not in DEFAULT_COLUMNS:
            raise InputError(f"There is no role '{role}'. {suggest_name(role, DEFAULT_COLUMNS)}")
    if not terms:
        raise InputError("Name at least one term, such as Fatigue.")
    if days_after_treatment is not None:
        days_after_treatment = validate_integer("days_after_treatment", days_after_treatment, 0, MAX_FOLLOW_UP_DAYS)
    kept_columns = _to_list(keep)
    subjects = _read_cdisc_table("ADSL", adsl, columns, adsl_filter, kept_columns)
    events = _read_cdisc_table("ADAE", adae, columns, adae_filter, kept_columns=[])
    _validate_subject_ids(subjects)

    log = DecisionLog()
    calendar = build_calendar(subjects, date_format)
    passes_filter = _evaluate_filter(subjects, adsl_filter, log)
    included = select_subjects(subjects, calendar, passes_filter, log)
    episodes = read_episodes(events, subjects, calendar)
    selected = _select_episodes(episodes, _to_list(terms), adae_filter, log)
    problem = f"is not in {subjects.rows.source}. Use the two tables of one study."
    events.rows.validate_rows(selected & (episodes.subject < 0), events.subject_column, problem)
    reader = FollowUpReader(subjects, included, calendar, log)
    follow_up = reader.read_follow_up(episodes, days_after_treatment, skip_unusable=skip_unusable)
    usable = select_usable_episodes(episodes, selected, follow_up, log, skip_unusable=skip_unusable)
    graded_days = compute_daily_grades(episodes, usable, follow_up, log)

    has_no_episode = follow_up.last_day > 0
    has_no_episode[episodes.subject[usable]] = False
    log.add_row_entries(subjects, has_no_episode, "no episode", "grade 0 throughout follow-up")
    for table in (subjects, events):
        for role, column in table.used_columns.items():
            log.add_table_entry(table, "column", f"the {role} is {column}")
    grades = _build_grade_table(subjects, graded_days, kept_columns, has_deaths=bool(follow_up.died.any()))
    return DailyGrades(grades, log.to_frame())


def _build_grade_table(
    adsl: CdiscTable, graded_days: GradedDays, kept_columns: list[str], *, has_deaths: bool
) -> pd.DataFrame:
    """Return ``graded_days`` as a data set, with the ``kept_columns`` of ``adsl``, and with EXIT if ``has_deaths``."""
    grades = pd.DataFrame({"ID": np.array(adsl.subject_ids)[graded_days.subject], "TIME": graded_days.day})
    grades["DV"] = pd.Series(graded_days.grade).astype("Int64")
    if has_deaths:
        grades["EXIT"] = pd.Series("death", grades.index).where(graded_days.grade == DEATH_GRADE)
    for name in kept_columns:
        column = adsl.rows.require_column(name, "Kept columns come from ADSL.")
        if column.upper() in RESULT_COLUMNS:
            raise InputError(f"The result has its own {column}. Rename that column of {adsl.rows.source} to keep it.")
        grades[column] = _get_kept_cells(adsl.rows, column).to_numpy()[graded_days.subject]
    return grades


def _to_list(names: str | Sequence[str]) -> list[str]:
    """Return ``names`` as a list, in which a single string is one name."""
    return [names] if isinstance(names, str) else list(names)


def _read_cdisc_table(
    name: str, source: DataSource, columns: Mapping[str, str] | None, expression: str | None, kept_columns: list[str]
) -> CdiscTable:
    """Read the table ``name`` from ``source``, with the user's ``columns`` by role.

    The cell NA stays text in ``kept_columns``, and in any column that the filter ``expression`` compares with it.
    """
    try:
        labels = collect_compared_texts(filter(None, [expression]))
    except ValueError as error:
        raise InputError(f"The {name} filter: {error}") from None
    for column in kept_columns:
        labels[column].append(AMBIGUOUS_CATEGORY)
    rows = read_table(
        source, expected_columns=[SUBJECT_COLUMN], text_columns=[SUBJECT_COLUMN], rules=CellRules(labels=labels)
    )
    return CdiscTable(name, rows, columns or {})


def _get_kept_cells(rows: Table, column: str) -> "pd.Series[Any]":
    """Return ``column`` of ``rows``. Among numbers NA is missing, and among texts it is left for the model to read."""
    is_ambiguous = (rows.get_texts(column) == AMBIGUOUS_CATEGORY).to_numpy()
    if is_ambiguous.any():
        numbers = rows.parse_numbers(column, strict=False)
        if (np.isfinite(numbers) | is_ambiguous | rows.is_missing(column)).all():
            return pd.Series(numbers)
    return rows.frame[column]


def _validate_subject_ids(adsl: CdiscTable) -> None:
    """Raise `InputError` unless ``adsl`` has rows, each with a distinct subject ID."""
    rows = adsl.rows
    column = adsl.subject_column
    if not len(rows):
        raise InputError(f"{rows.source} has a header but no subjects.")
    rows.validate_rows(rows.is_missing(column), column, "is missing. Give every row its subject.")
    rows.validate_rows(
        rows.get_texts(column).duplicated().to_numpy(), column, "appears twice. ADSL has one row for each subject."
    )


def _evaluate_filter(table: CdiscTable, expression: str | None, log: DecisionLog) -> BoolArray:
    """Return whether the filter ``expression`` is true for each row of ``table``, and ``log`` how many pass."""
    if expression is None:
        return np.ones(len(table.rows), dtype=bool)
    try:
        kept = select_rows(table.rows, Data(id=table.subject_column, filter=expression))
    except ModelError as error:
        raise InputError(f"The {table.name} filter: {error.reason}") from None
    log.add_table_entry(table, "filter", f"{len(kept)} of {len(table.rows)} {table.name} rows pass {expression}")
    for warning in kept.warnings[len(table.rows.warnings) :]:
        log.add_table_entry(table, "filter", warning.removeprefix("[data] filter: "))
    return table.rows.frame.index.isin(kept.frame.index)


def _select_episodes(episodes: Episodes, terms: list[str], expression: str | None, log: DecisionLog) -> BoolArray:
    """Return which ``episodes`` have one of the ``terms`` and pass the filter ``expression``, and ``log`` the rest."""
    table = episodes.table
    column = table.require_column("term")
    folded_terms = [term.strip().casefold() for term in terms]
    for term, folded_term in zip(terms, folded_terms, strict=True):
        if not (episodes.term == folded_term).any():
            suggestion = suggest_name(term, table.rows.get_texts(column).unique())
            raise InputError(f"{table.rows.source}: no {column} is '{term}'. {suggestion}")
    has_term = episodes.term.isin(folded_terms).to_numpy()
    log.add_table_entry(table, "terms", f"{has_term.sum()} of {len(has_term)} rows are {format_list(terms)}")
    log.add_row_entries(table, table.rows.is_missing(column), "no term", f"left out, as {column} is empty")
    passes_filter = _evaluate_filter(table, expression, log)
    log.add_row_entries(table, has_term & ~passes_filter, "filtered", "left out by the ADAE filter")
    return has_term & passes_filter
