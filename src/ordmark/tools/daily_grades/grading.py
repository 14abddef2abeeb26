"""The worst grade on each day of follow-up."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray, compute_offsets, expand_counts
from ordmark.errors import InputError
from ordmark.tools.daily_grades.episodes import DEATH_GRADE, Episodes
from ordmark.tools.daily_grades.follow_up import FollowUp
from ordmark.tools.daily_grades.log import DecisionLog

MAX_LISTED_EPISODES = 50  # in one error message


class GradedDays(NamedTuple):
    """Arrays with one element for each day of each subject's follow-up."""

    subject: IntArray  # the index in ADSL
    day: IntArray  # from 1
    grade: FloatArray  # NaN if it is unknown


def select_usable_episodes(
    episodes: Episodes, selected: BoolArray, follow_up: FollowUp, log: DecisionLog, *, skip_unusable: bool
) -> BoolArray:
    """Return the ``selected`` episodes that cover known days of ``follow_up`` with a known grade.

    An episode that may overlap follow-up and lacks either raises `InputError`, unless ``skip_unusable``. Each
    episode that is left out gets an entry in ``log``.
    """
    table = episodes.table
    last_day = follow_up.last_day[episodes.subject]
    is_reversed = episodes.resolution.latest < episodes.onset.earliest
    is_disjoint = (episodes.resolution.latest < 1) | (episodes.onset.earliest > last_day)
    is_outside = selected & ((last_day == 0) | (is_disjoint & ~is_reversed))
    log.add_row_entries(
        table,
        is_outside,
        "outside follow-up",
        lambda row: f"left out; follow-up is days 1 to {last_day[row]}" if last_day[row] else "subject excluded",
    )

    is_onset_unknown = np.isnan(episodes.onset.clip_bounds(1, np.inf).exact_day)
    is_resolution_unknown = np.isnan(episodes.resolution.clip_bounds(0, last_day).exact_day)
    is_resolution_unknown &= ~_lacks_grade_until_death(episodes)
    usable = selected & ~is_outside
    messages = []
    for is_invalid, role, problem in (
        (np.isnan(episodes.grade) & ~episodes.is_fatal, "grade", "is missing or is not a grade"),
        (is_onset_unknown, "onset", "is missing or is not a complete date or study day"),
        (is_resolution_unknown, "resolution", "is not a complete date or study day, and the episode has ended"),
        (is_reversed, "resolution", "is before the start"),
    ):
        column = table.require_column(role)
        cells = table.rows.get_texts(column)
        for row in np.flatnonzero(is_invalid & usable).tolist():
            detail = f"{column} '{cells.iloc[row]}' {problem}"
            log.add_row_entry(table, row, "unusable", detail)
            location = f"{table.rows.row_noun} {table.rows.frame.index[row]}, subject {table.subject_ids[row]}"
            messages.append(f"{location}: {detail}")
        usable &= ~is_invalid
    if messages and not skip_unusable:
        summary = (
            f"{table.rows.source}: {len(messages)} of the episodes have no usable grade or dates. Correct them, or "
            "leave them out with --skip-unusable, which counts their days as free of them."
        )
        raise InputError("\n  ".join([summary, *messages[:MAX_LISTED_EPISODES]]))
    return usable


def compute_daily_grades(episodes: Episodes, usable: BoolArray, follow_up: FollowUp, log: DecisionLog) -> GradedDays:
    """Return the worst grade of the ``usable`` ``episodes`` on each day of ``follow_up``, and ``log`` each decision."""
    offsets = compute_offsets(follow_up.last_day)
    subject, day_index = expand_counts(follow_up.last_day)
    lacks_grade = _lacks_grade_until_death(episodes)
    resolution = np.where(lacks_grade, np.inf, episodes.resolution.latest)
    first_day = np.maximum(episodes.onset.latest, 1)
    last_day = np.minimum(resolution, follow_up.last_day[episodes.subject])

    def get_day_indices(row: int) -> IntArray:
        """Return the indices in the result of the days that the episode at ``row`` covers."""
        return offsets[episodes.subject[row]] + np.arange(int(first_day[row]) - 1, int(last_day[row]))

    grade = np.zeros(len(subject))
    is_graded = usable & ~lacks_grade
    overlaps = np.zeros(len(usable), dtype=bool)
    for row in np.flatnonzero(is_graded).tolist():
        indices = get_day_indices(row)
        overlaps[row] = grade[indices].any()
        grade[indices] = np.maximum(grade[indices], episodes.grade[row])

    # A closed record of the same term gives the grade of a fatal episode on its days.
    term_index = pd.factorize(episodes.term)[0]
    for row in np.flatnonzero(usable & lacks_grade).tolist():
        indices = get_day_indices(row)
        is_same_event = (episodes.subject == episodes.subject[row]) & (term_index == term_index[row])
        for other_row in np.flatnonzero(is_graded & is_same_event & ~episodes.is_ongoing).tolist():
            indices = np.setdiff1d(indices, get_day_indices(other_row))
        grade[indices] = np.nan
    last_day_indices = offsets + follow_up.last_day - 1
    grade[last_day_indices[follow_up.died]] = DEATH_GRADE

    table = episodes.table
    log.add_row_entries(
        table,
        is_graded,
        "episode",
        lambda row: f"grade {episodes.grade[row]:g} on days {first_day[row]:g} to {last_day[row]:g}",
    )
    log.add_row_entries(table, usable & (episodes.onset.earliest < 1), "began before day 1", "counted from day 1")
    log.add_row_entries(table, is_graded & episodes.is_ongoing, "ongoing", "runs to the end of follow-up")
    log.add_row_entries(table, is_graded & episodes.is_superseded, "superseded", "ends at the next record of AEGRPID")
    is_cut = is_graded & ~episodes.is_ongoing & (resolution > last_day)
    log.add_row_entries(table, is_cut, "ends after follow-up", lambda row: f"cut at day {last_day[row]:g}")
    log.add_row_entries(table, overlaps, "overlap", "the worst grade counts")
    last_day_alive = np.where(follow_up.died[episodes.subject], last_day - 1, last_day)
    precedes_death = usable & lacks_grade & (first_day <= last_day_alive)
    log.add_row_entries(
        table, precedes_death, "grade unknown", lambda row: f"no score from day {first_day[row]:g} until death"
    )
    return GradedDays(subject, day_index + 1, grade)


def _lacks_grade_until_death(episodes: Episodes) -> BoolArray:
    """Return which ``episodes`` are fatal and give no grade for the days before the death."""
    return episodes.is_fatal & ~(episodes.grade < DEATH_GRADE)
