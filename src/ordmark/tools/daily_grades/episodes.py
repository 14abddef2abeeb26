"""The subject, grade, onset and resolution of each row of ADAE."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.tools.daily_grades.days import Calendar, DayRange
from ordmark.tools.daily_grades.tables import DEFAULT_COLUMNS, CdiscTable

DEATH_GRADE = 5
GRADES = {"mild": 1, "moderate": 2, "severe": 3, "life threatening": 4, "life-threatening": 4, "fatal": 5, "death": 5}
GRADES |= {f"{prefix}{grade}": grade for grade in range(DEATH_GRADE + 1) for prefix in ("", "grade ")}
# The values of AEENRF and AEENRTPT under which an episode without an end date is not known to continue.
NOT_ONGOING_CODES = ("BEFORE", "COINCIDENT", "DURING", "U", "UNKNOWN")


@dataclass(frozen=True)
class Episodes:
    """Arrays with one element for each row of ``table``."""

    table: CdiscTable
    subject: IntArray  # the index in ADSL, or -1
    term: "pd.Series[str]"  # case-folded
    grade: FloatArray  # NaN if the cell is not a grade
    onset: DayRange
    resolution: DayRange  # both bounds are infinity for an ongoing episode
    is_fatal: BoolArray
    is_superseded: BoolArray  # the next record of its AEGRPID gave its resolution

    @property
    def is_ongoing(self) -> BoolArray:
        """Whether each episode has not ended."""
        return self.resolution.earliest == np.inf


def read_episodes(adae: CdiscTable, adsl: CdiscTable, calendar: Calendar) -> Episodes:
    """Read every row of ``adae``, with days counted by the ``calendar`` of its subject in ``adsl``."""
    rows = adae.rows
    subject = pd.Index(adsl.subject_ids).get_indexer(pd.Index(adae.subject_ids))
    term = rows.get_texts(adae.require_column("term")).str.casefold()
    grade = rows.get_texts(adae.require_column("grade")).str.casefold().map(GRADES).to_numpy().astype(float)
    is_fatal = (grade == DEATH_GRADE) | adae.match_codes("AEOUT", "FATAL")
    onset = calendar.read_days(rows, adae.require_column("onset"), subject)

    resolution_column = adae.require_column("resolution")
    resolution = calendar.read_days(rows, resolution_column, subject)
    has_no_date = adae.match_codes(resolution_column, "", "ONGOING")
    ended_before_reference = has_no_date & adae.match_codes("AEENRF", "BEFORE")
    resolution = resolution.replace_bounds(ended_before_reference, -np.inf, calendar.sdtm_origin[subject] - 1)
    is_open = has_no_date & (is_fatal | ~_has_ended(adae))
    next_onset = _find_next_onset(adae, term, onset)
    resolution = resolution.replace_bounds(is_open, next_onset.earliest - 1, next_onset.latest - 1)
    is_superseded = is_open & np.isfinite(next_onset.earliest)
    return Episodes(adae, subject, term, grade, onset, resolution, is_fatal, is_superseded)


def _has_ended(adae: CdiscTable) -> BoolArray:
    """Return whether any column of ``adae`` gives each episode an end or a duration, or denies that it is ongoing."""
    has_ended = adae.read_codes("AEOUT").str.match("RECOVERED|RESOLVED").to_numpy(bool, copy=True)
    for name in (*DEFAULT_COLUMNS["resolution"], "AEDUR"):
        has_ended |= ~adae.match_codes(name, "", "ONGOING")
    for name in ("AEENRF", "AEENRTPT"):
        has_ended |= adae.match_codes(name, *NOT_ONGOING_CODES)
    return has_ended


def _find_next_onset(adae: CdiscTable, term: "pd.Series[str]", onset: DayRange) -> DayRange:
    """Return the next later ``onset`` among the rows of ``adae`` with the same subject, AEGRPID and ``term``.

    It is infinity for a row that has no such successor.
    """
    keys = ["subject", "group", "term"]
    records = pd.DataFrame({"subject": adae.subject_ids, "group": adae.read_codes("AEGRPID"), "term": term})
    records = records.assign(earliest=onset.earliest, latest=onset.latest)
    grouped = records[(records["group"] != "") & np.isfinite(onset.earliest)]
    onsets = grouped.groupby([*keys, "earliest"], as_index=False)[["latest"]].min()
    onsets[["next_earliest", "next_latest"]] = onsets.groupby(keys)[["earliest", "latest"]].shift(-1)
    merged = records.merge(onsets, "left", on=[*keys, "earliest"])
    bounds = merged[["next_earliest", "next_latest"]].astype(float).fillna(np.inf).to_numpy()
    return DayRange(bounds[:, 0], bounds[:, 1])
