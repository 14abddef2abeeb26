"""Which rows hold an outcome's scores, and where each lies on the scale."""

from dataclasses import dataclass, field, replace

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, is_group_start, search_sorted_times
from ordmark.data import IGNORED_MDV, Records, match_labels
from ordmark.errors import InputError, ModelError, format_list, locate_errors_in_section
from ordmark.families import ObservedScores, is_event_outcome
from ordmark.model.exits import EXIT_NOT_MARKED, EXIT_NOT_OCCURRED, find_exit_marked_rows, read_exit_marks
from ordmark.model.scale import CENSORED_LABEL, OrdinalScale, read_scale, read_score_codes
from ordmark.spec import Outcome

REPEATED_EXIT_REASON = "repeated exit"  # the reason for which a row is not scored


@dataclass(frozen=True)
class Scores:
    """An outcome's scores, in the order of the records.

    Attributes:
        column: The name of the score column.
        scale: The scale that the codes refer to.
        row_index: The record of each score.
        subject_index: The subject of each score.
        code: The code of each score.
        is_exact_event: Whether each score is an exit at exactly its row's time.
        unscored_counts: The number of rows that are not scores, by reason.
        repeated_exit_rows: The unscored rows that repeat their subject's exit.
    """

    column: str
    scale: OrdinalScale
    row_index: IntArray
    subject_index: IntArray
    code: IntArray
    is_exact_event: BoolArray
    unscored_counts: dict[str, int]
    repeated_exit_rows: IntArray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))

    @property
    def is_group_start(self) -> BoolArray:
        """Whether each score is its subject's first."""
        return is_group_start(self.subject_index)

    @property
    def single_level_scores(self) -> "Scores":
        """The scores that are neither exits nor sets, so that each code is a level index."""
        return self.select_rows(self.code < len(self.scale.levels))

    def select_rows(self, is_selected: BoolArray) -> "Scores":
        """Return the scores in ``is_selected``, which has one element for each score."""
        return replace(
            self,
            row_index=self.row_index[is_selected],
            subject_index=self.subject_index[is_selected],
            code=self.code[is_selected],
            is_exact_event=self.is_exact_event[is_selected],
        )

    def select_visits(self) -> "Scores":
        """Return the scores without exits and censored rows."""
        return self.select_rows(self.scale.is_visit(self.code))

    def compute_gaps(self, records: Records) -> FloatArray:
        """Return the time in ``records`` from each score to the same subject's next."""
        return np.diff(records.time[self.row_index])[~self.is_group_start[1:]]

    def summarize_observed(self, records: Records) -> ObservedScores:
        """Return the single-level scores, and each subject's consecutive pairs with their gaps in ``records``."""
        scores = self.single_level_scores
        is_same_subject = ~scores.is_group_start[1:]
        return ObservedScores(
            level_count=len(self.scale.levels),
            scores=scores.code,
            previous_scores=scores.code[:-1][is_same_subject],
            next_scores=scores.code[1:][is_same_subject],
            time_gaps=scores.compute_gaps(records),
        )


@dataclass
class _RowSelection:
    """The rows that may still be scores, and the number of other rows by reason."""

    is_selected: BoolArray
    unscored_counts: dict[str, int] = field(default_factory=dict)

    def deselect_rows(self, is_excluded: BoolArray, reason: str) -> None:
        """Deselect the rows in ``is_excluded``, and count under ``reason`` those that were selected."""
        row_count = int((is_excluded & self.is_selected).sum())
        if row_count:
            self.unscored_counts[reason] = self.unscored_counts.get(reason, 0) + row_count
            self.is_selected = self.is_selected & ~is_excluded


def read_scores(records: Records, name: str, outcome: Outcome) -> Scores:
    """Return the scores in ``records`` of ``outcome``, whose section is named ``name``."""
    table = records.table
    column = records.require_score_column(name, outcome)
    non_observations = _find_non_observations(records)
    is_observation = np.ones(len(table), dtype=bool)
    for is_excluded in non_observations.values():
        is_observation &= ~is_excluded
    with locate_errors_in_section(f"outcome.{name}"):
        marks = read_exit_marks(records, column, outcome, is_observation)
    is_unmarked = marks.exit_index == EXIT_NOT_MARKED
    selection = _RowSelection(np.ones(len(table), dtype=bool))
    for reason, is_excluded in non_observations.items():
        selection.deselect_rows(is_excluded & is_unmarked, reason)
    _select_score_cells(records, name, outcome, selection, is_unmarked)

    # A marked row that is none of this outcome's exits is scored only if its cell is on the scale.
    is_score = selection.is_selected & is_unmarked & ~find_exit_marked_rows(records, column, outcome)
    is_censored = marks.exit_index == EXIT_NOT_OCCURRED
    with locate_errors_in_section(f"outcome.{name}"):
        scale = read_scale(table, name, column, outcome, is_score, has_censored=bool(is_censored.any()))
        code, is_exact = read_score_codes(table, name, column, outcome, scale, is_score)
    code = np.where(is_unmarked, code, len(scale.levels) + marks.exit_index)
    is_exact = np.where(is_unmarked, is_exact, marks.is_exact)
    selection.deselect_rows(is_unmarked & (code < 0), "exit of another outcome")
    if is_censored.any():
        code[is_censored] = scale.labels.index(CENSORED_LABEL)
        is_redundant = _find_redundant_censoring(records, selection.is_selected & ~is_censored)
        selection.deselect_rows(is_censored & is_redundant, "no exit")

    rows = np.flatnonzero(selection.is_selected)
    scores = Scores(column, scale, rows, records.subject[rows], code[rows], is_exact[rows], selection.unscored_counts)
    _validate_exits_are_marked(scores, name, outcome)
    return _drop_repeated_exits(records, scores, spans_occasions=not is_event_outcome(outcome.family))


def _find_non_observations(records: Records) -> dict[str, BoolArray]:
    """Return, by reason, the rows of ``records`` whose EVID or MDV is not 0."""
    non_observations = {}
    for role, codes in (("evid", (0, 1, 2, 3, 4)), ("mdv", (0, 1, *IGNORED_MDV))):
        column = records.find_role(role)
        if column:
            values = records.read_role(role)
            records.table.validate_rows(~np.isin(values, codes), column, f"must be one of {format_list(codes)}.")
            non_observations[f"{role.upper()} is not 0"] = values != 0
    return non_observations


def _select_score_cells(
    records: Records, name: str, outcome: Outcome, selection: _RowSelection, is_unmarked: BoolArray
) -> None:
    """Remove from ``selection`` the rows in ``is_unmarked`` that hold a dose, another DVID or no score.

    ``name`` is the section of ``outcome``, whose scores are in ``records``.
    """
    table = records.table
    column = records.require_score_column(name, outcome)
    is_empty = table.is_missing(column)
    is_dose = np.zeros(len(table), dtype=bool)  # with an EVID column, doses are already deselected
    if records.find_role("evid") is None:
        is_dose = is_unmarked & (records.read_role("amt") != 0)
    is_unscored_dose = is_dose if records.roles.score_dose_rows is False else is_dose & is_empty
    selection.deselect_rows(is_unscored_dose, "dose")
    has_other_dvid = _find_other_dvids(records, name, outcome, selection.is_selected & is_unmarked & ~is_empty)
    selection.deselect_rows(has_other_dvid & is_unmarked, "another DVID")
    if records.roles.score_dose_rows is None and (is_dose & selection.is_selected).any():
        amount_column = records.require_role("amt")
        table.validate_rows(
            is_dose & selection.is_selected,
            column,
            f"is on a row with a dose in {amount_column}, and there is no EVID. Under [data], set score_dose_rows = "
            "false if such cells are placeholders, as in NONMEM, or score_dose_rows = true if they are scores, as in "
            f'Monolix. If {amount_column} is not a dose, set covariates = ["{amount_column}"].',
        )
    if records.find_role("mdv"):
        problem = "is missing though MDV is 0 (NONMEM would score it as 0)."
        hint = "Set MDV to 1 for a missed visit, or enter the score."
        table.validate_rows(selection.is_selected & is_unmarked & is_empty, column, f"{problem} {hint}")
    selection.deselect_rows(is_empty & is_unmarked, "no score")
    if not selection.is_selected.any():
        raise InputError(f"{table.source} has no score in {column}. Check the column, MDV, EVID and the filter.")


def _find_other_dvids(records: Records, name: str, outcome: Outcome, has_score: BoolArray) -> BoolArray:
    """Return the rows of ``records`` whose DVID is not that of ``outcome``, whose section is named ``name``.

    If it specifies none, the rows in ``has_score`` must all have the same.
    """
    table = records.table
    if outcome.dvid:
        return match_labels(table, records.require_role("dvid", f"[outcome.{name}] has a dvid."), outcome.dvid) < 0
    column = records.find_role("dvid")
    if column:
        dvids = table.get_texts(column)[has_score].unique()
        if len(dvids) > 1:
            problem = f"{table.source} has scores with {column} {format_list(dvids)}."
            raise ModelError(f"[outcome.{name}]", f"{problem} Say which is this outcome, as in dvid = 2.")
    return np.zeros(len(table), dtype=bool)


def _find_redundant_censoring(records: Records, is_scored: BoolArray) -> BoolArray:
    """Return the ``records`` that precede all their subject's rows in ``is_scored``, or share the time of one."""
    rows = np.flatnonzero(is_scored)
    score_subjects = records.subject[rows]
    score_times = records.time[rows]
    left_indices = search_sorted_times(score_subjects, score_times, records.subject, records.time, side="left")
    right_indices = search_sorted_times(score_subjects, score_times, records.subject, records.time, side="right")
    is_tied = right_indices > left_indices
    precedes_scores = left_indices == np.searchsorted(score_subjects, records.subject)
    return is_tied | precedes_scores


def _validate_exits_are_marked(scores: Scores, name: str, outcome: Outcome) -> None:
    """Raise `ModelError` for an exit of ``outcome``, in section ``name``, that no key and none of ``scores`` marks.

    Without specified levels, the cell that was meant to mark it could have been taken for a level.
    """
    if outcome.levels or is_event_outcome(outcome.family):
        return
    for code, (exit_name, section) in enumerate(outcome.exit.items(), start=len(scores.scale.levels)):
        if not (section.event or section.interval or section.dvid or (scores.code == code).any()):
            problem = f"no cell of {scores.column} is '{exit_name}'. Give the cell that marks it, as in event = 5."
            raise ModelError(f"[outcome.{name}.exit.{exit_name}]", f"{problem} If it never occurs, state levels.")


def _drop_repeated_exits(records: Records, scores: Scores, *, spans_occasions: bool) -> Scores:
    """Return ``scores`` without those that repeat a subject's exit. Any other score after an exit is an error.

    With ``spans_occasions``, an exit also ends the subject's later occasions in ``records``.
    """
    subjects = records.parent_subjects.subject[scores.subject_index] if spans_occasions else scores.subject_index
    follows_exit = np.roll(scores.scale.is_exit(scores.code), 1) & ~is_group_start(subjects)
    if not follows_exit.any():
        return scores
    cells = records.table.factorize_column(scores.column)[0][scores.row_index]
    is_repeat = (scores.code == np.roll(scores.code, 1)) & (cells == np.roll(cells, 1))
    conflicts = np.flatnonzero(follows_exit & ~is_repeat)
    if conflicts.size:
        index = conflicts[0]
        problem = f"a score follows the {scores.scale.labels[scores.code[index - 1]]}, which ends the subject's scores."
        hint = "Correct it, or leave the later rows out."
        records.table.raise_row_error(scores.row_index[index - 1 : index + 1].tolist(), f"{problem} {hint}")
    return replace(
        scores.select_rows(~follows_exit),
        unscored_counts=scores.unscored_counts | {REPEATED_EXIT_REASON: int(follows_exit.sum())},
        repeated_exit_rows=scores.row_index[follows_exit],
    )
