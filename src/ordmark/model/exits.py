"""Exits that a column other than the score column marks: the EXIT column, or a DVID of their own."""

import re
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, IntArray
from ordmark.data import Records, match_labels
from ordmark.errors import ModelError, format_list
from ordmark.families import is_event_outcome
from ordmark.model.scale import get_exit_values, get_specified_score_values
from ordmark.spec import MAX_EXITS, Exit, Level, Model, Outcome

EXIT_NOT_MARKED = -1  # on a row where neither EXIT nor DVID marks an exit of the outcome
EXIT_NOT_OCCURRED = -2  # on a row with an exit's DVID: the exit has not happened by the row's time


class ExitMarks(NamedTuple):
    """The exits of one outcome that EXIT or DVID marks. Each array has one element for each row."""

    exit_index: IntArray  # among the outcome's exits, or `EXIT_NOT_MARKED` or `EXIT_NOT_OCCURRED`
    is_exact: BoolArray  # whether the exit happened at exactly the row's time


class _EventCells(NamedTuple):
    """Row masks of what the cells with one exit's DVID record."""

    is_exact: BoolArray  # the exit happened at the row's time
    is_interval: BoolArray  # the exit happened since the previous row
    is_censored: BoolArray  # the exit has not happened


def find_exit_marked_rows(records: Records, column: str, outcome: Outcome) -> BoolArray:
    """Return the rows of ``records`` that have an EXIT cell, apart from those with a DVID other than ``outcome``'s.

    ``column`` is the outcome's score column.
    """
    table = records.table
    exit_column = records.find_role("exit")
    if exit_column is None or exit_column == column or is_event_outcome(outcome.family):
        return np.zeros(len(table), dtype=bool)
    is_marked = ~table.is_missing(exit_column)
    dvid_column = records.find_role("dvid")
    if outcome.dvid and dvid_column:
        is_marked &= (match_labels(table, dvid_column, outcome.dvid) >= 0) | table.is_missing(dvid_column)
    return is_marked


def get_no_event_value(section: Exit) -> Level:
    """Return the cell that says, on a row with the DVID of the exit ``section``, that it has not happened."""
    return 1 if 0 in (*section.event, *section.interval) else 0


def read_exit_marks(records: Records, column: str, outcome: Outcome, is_observation: BoolArray) -> ExitMarks:
    """Return the exits of ``outcome`` that EXIT or DVID marks in ``records``, whose score column is ``column``.

    A DVID marks only rows in ``is_observation``, which are those that MDV and EVID select.
    """
    table = records.table
    marks = ExitMarks(np.full(len(table), EXIT_NOT_MARKED), np.zeros(len(table), dtype=bool))
    is_marked = find_exit_marked_rows(records, column, outcome)
    if is_marked.any():
        is_marked &= match_labels(table, column, get_exit_values(outcome)) < 0
        named_exits = match_labels(table, records.require_role("exit"), list(outcome.exit))
        marks.exit_index[is_marked] = named_exits[is_marked]
        marks.is_exact[is_marked] = named_exits[is_marked] >= 0
    for exit_index, (name, section) in enumerate(outcome.exit.items()):
        if section.dvid:
            has_dvid = _find_exit_dvid_rows(records, outcome, name, is_observation)
            cells = _read_event_cells(records, column, outcome, name, has_dvid)
            marks.exit_index[cells.is_censored] = EXIT_NOT_OCCURRED
            marks.exit_index[cells.is_exact | cells.is_interval] = exit_index
            marks.is_exact[cells.is_exact] = True
    return marks


def _find_exit_dvid_rows(records: Records, outcome: Outcome, name: str, is_observation: BoolArray) -> BoolArray:
    """Return a mask of the ``records`` in ``is_observation`` that have the DVID of the exit ``name`` of ``outcome``."""
    dvids = outcome.exit[name].dvid
    key = f"exit.{name}.dvid"
    if not set(dvids).isdisjoint(outcome.dvid):
        raise ModelError(key, "it is also the DVID of the scores. Remove it from the exit.")
    has_dvid = is_observation & (match_labels(records.table, records.require_role("dvid"), dvids) >= 0)
    if not has_dvid.any() and not outcome.levels:
        raise ModelError(key, f"no observation has DVID {format_list(dvids)}. If the exit never occurs, state levels.")
    return has_dvid


def _read_event_cells(records: Records, column: str, outcome: Outcome, name: str, has_dvid: BoolArray) -> _EventCells:
    """Classify the cells of ``column`` on the ``records`` in ``has_dvid``, for the exit ``name`` of ``outcome``."""
    table = records.table
    section = outcome.exit[name]
    has_cell = has_dvid & ~table.is_missing(column)
    is_interval = has_cell & (match_labels(table, column, section.interval) >= 0)
    is_exact = has_cell & (match_labels(table, column, section.event) >= 0)
    if not (section.event or section.interval):
        if has_cell.any():
            problem = f"{column} is 0 on every row with this DVID, so either all of them mark the exit or none does."
            hint = "Set event = 0 for the first, or event = 1 for the second."
            raise ModelError(f"exit.{name}.dvid", f"{problem} {hint}")
        is_exact = has_dvid & ~has_cell
    is_censored = has_cell & ~is_exact & ~is_interval
    is_unknown = is_censored & (match_labels(table, column, [*outcome.censored, get_no_event_value(section)]) < 0)
    table.validate_rows(
        is_unknown, column, f"has no meaning for the exit {name}. List it under event, interval or censored."
    )
    return _EventCells(is_exact, is_interval, is_censored)


def add_default_event_values(model: Model, records: Records) -> Model:
    """Return ``model`` with a default ``event`` for each exit with a DVID: its non-zero cells in ``records``."""
    table = records.table
    outcomes = dict(model.outcome)
    for name, outcome in model.outcome.items():
        exits = dict(outcome.exit)
        for exit_name, section in outcome.exit.items():
            if section.dvid and not (section.event or section.interval):
                column = records.require_score_column(name, outcome)
                has_dvid = match_labels(table, records.require_role("dvid"), section.dvid) >= 0
                means_no_event = match_labels(table, column, [0, *outcome.censored]) >= 0
                is_event = has_dvid & ~table.is_missing(column) & ~means_no_event
                cells = dict.fromkeys(map(_parse_cell, table.get_texts(column)[is_event].unique()))
                exits[exit_name] = section.model_copy(update={"event": tuple(cells)})
        outcomes[name] = outcome.model_copy(update={"exit": exits})
    return model.model_copy(update={"outcome": outcomes})


def _parse_cell(text: str) -> Level:
    """Return ``text`` as an integer if it is an integer literal, and otherwise unchanged."""
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def add_marked_exits(model: Model, records: Records) -> Model:
    """Return ``model`` with an exit for each name in the EXIT column of ``records`` that it does not account for.

    So that it is counted once, the exit is added only to the first outcome for which the score cell of some marked
    row has no specified meaning.
    """
    table = records.table
    exit_column = records.find_role("exit")
    if exit_column is None or table.is_missing(exit_column).all():
        return model
    outcomes = dict(model.outcome)
    columns = {name: records.require_score_column(name, outcome) for name, outcome in outcomes.items()}
    if exit_column in columns.values():
        return model
    is_modelled = np.zeros(len(table), dtype=bool)
    for name, outcome in outcomes.items():
        is_modelled |= match_labels(table, columns[name], get_exit_values(outcome)) >= 0
        is_modelled |= match_labels(table, exit_column, list(outcome.exit)) >= 0
    for name, outcome in model.outcome.items():
        is_marked = find_exit_marked_rows(records, columns[name], outcome)
        is_unexplained = is_marked & (match_labels(table, columns[name], get_specified_score_values(outcome)) < 0)
        exits = dict(outcome.exit)
        while (is_unexplained & ~is_modelled).any():
            row = int((is_unexplained & ~is_modelled).argmax())
            exit_name = _read_exit_name(records, exit_column, row, len(exits))
            has_name = match_labels(table, exit_column, [exit_name]) == 0
            event = _find_exclusive_cell(records, columns[name], has_name & is_unexplained, ~has_name)
            if not event and not model.data.exit:
                _validate_no_scores(records, columns[name], exit_column, has_name & is_unexplained)
            exits[exit_name] = Exit(event=event)
            is_modelled |= has_name
        outcomes[name] = outcome.model_copy(update={"exit": exits})
    return model.model_copy(update={"outcome": outcomes})


def _validate_no_scores(records: Records, column: str, exit_column: str, is_exit: BoolArray) -> None:
    """Raise `InputError` if ``column`` holds a number on any of the ``records`` in ``is_exit``.

    The model does not declare ``exit_column``, so beside an ordinary score it could equally be a covariate.
    """
    has_score = ~np.isnan(records.table.parse_numbers(column, strict=False))
    records.table.validate_rows(
        is_exit & has_score,
        exit_column,
        f"could mark an exit, but its row has an ordinary score in {column}. If it marks one in place of that score, "
        f'set [data] exit = "{exit_column}". If not, set covariates = ["{exit_column}"].',
    )


def _read_exit_name(records: Records, exit_column: str, row: int, exit_count: int) -> str:
    """Return the cell of ``exit_column`` on ``row`` of ``records``, validated as the name of a new exit.

    ``exit_count`` is the number of exits that the outcome already has.
    """
    name = str(records.table.get_texts(exit_column).iloc[row])
    problem = None
    if not re.fullmatch(r"[^\W\d]\w*", name):
        problem = "it must be one word, such as death"
    elif exit_count >= MAX_EXITS:
        problem = f"an outcome has at most {MAX_EXITS} exits"
    elif records.time_column is None:
        problem = "an exit needs a time column"
    if problem:
        hint = f'If the column does not mark exits, set [data] covariates = ["{exit_column}"].'
        records.table.raise_row_error([row], f"{exit_column} = {name[:60]!r} names an exit, but {problem}. {hint}")
    return name


def _find_exclusive_cell(records: Records, column: str, is_exit: BoolArray, is_other: BoolArray) -> tuple[Level, ...]:
    """Return the value in ``column`` of ``records`` that codes an exit, as a tuple of one, or () if there is none.

    All rows in ``is_exit`` must hold that number, and it must exceed the number on every row in ``is_other``.
    """
    numbers = records.table.parse_numbers(column, strict=False)
    distinct_numbers = np.unique(numbers[is_exit]).tolist()
    if len(distinct_numbers) > 1:
        return ()
    number = distinct_numbers[0]
    if not number > np.nanmax(numbers[is_other], initial=-np.inf):  # also true if the number is NaN
        return ()
    return (int(number) if number.is_integer() else number,)
