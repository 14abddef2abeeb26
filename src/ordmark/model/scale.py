"""An outcome's ordinal scale, and the code on it of each cell of the score column."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import Array, BoolArray, IntArray
from ordmark.data import Table, match_labels
from ordmark.errors import InputError, ModelError, format_list
from ordmark.families import get_outcome_families, is_event_outcome
from ordmark.spec import MAX_LEVELS, Level, Outcome

CENSORED_LABEL = "censored"  # the set of every level, on a row that is not a visit


@dataclass(frozen=True)
class OrdinalScale:
    """The values that an outcome can take.

    Codes number the levels from 0, then the exits, then the sets. Levels and exits are the states of the chain.

    Attributes:
        levels: The labels of the levels, from lowest to highest.
        exits: The names of the absorbing states.
        sets: The observations that stand for one of several levels, each as (label, level indices).
    """

    levels: tuple[Level, ...]
    exits: tuple[str, ...] = ()
    sets: tuple[tuple[str, tuple[int, ...]], ...] = ()

    @property
    def state_count(self) -> int:
        return len(self.levels) + len(self.exits)

    @property
    def labels(self) -> list[str]:
        """The label of each code."""
        level_labels = [level if isinstance(level, str) else f"{level:g}" for level in self.levels]
        set_labels = [label for label, _ in self.sets]
        return [*level_labels, *self.exits, *set_labels]

    @property
    def membership_matrix(self) -> BoolArray:
        """Whether each code allows each state, as (code, state)."""
        set_rows = [np.isin(np.arange(self.state_count), level_indices) for _, level_indices in self.sets]
        return np.vstack([np.eye(self.state_count, dtype=bool), *set_rows])

    def is_exit(self, code: Array) -> Array:
        """Return whether each ``code`` is an absorbing state."""
        return (code >= len(self.levels)) & (code < self.state_count)

    def is_visit(self, code: IntArray) -> BoolArray:
        """Return whether each ``code`` is a score taken at a visit: a level, or a set other than `CENSORED_LABEL`."""
        is_set_visit = [label != CENSORED_LABEL for label, _ in self.sets]
        is_visit_by_code = np.array([True] * len(self.levels) + [False] * len(self.exits) + is_set_visit)
        return is_visit_by_code[code]


class _ExitCells(NamedTuple):
    """The cells of the score column that mark one exit."""

    exact: tuple[Level, ...]  # at the row's time
    interval: tuple[Level, ...]  # at some time since the previous row


class _CellMeaning(NamedTuple):
    """What one value of the score column stands for."""

    cell: Level
    code: int
    is_exact_exit: bool = False


def get_exit_values(outcome: Outcome) -> list[Level]:
    """Return the cells of the score column that mark an exit of ``outcome``, or its event."""
    return [cell for cells in _list_exit_cells(outcome).values() for cell in (*cells.exact, *cells.interval)]


def get_specified_score_values(outcome: Outcome) -> list[Level]:
    """Return the cells of the score column to which a key of ``outcome`` gives a meaning."""
    pooled_cells = [cell for cells in outcome.pool.values() for cell in cells]
    return [*(outcome.levels or ()), *pooled_cells, *outcome.censored, *outcome.sets, *get_exit_values(outcome)]


def _list_exit_cells(outcome: Outcome) -> dict[str, _ExitCells]:
    """Return, by exit of ``outcome``, the cells among its scores that mark it. The default is the exit's name."""
    if is_event_outcome(outcome.family):
        return {"event": _ExitCells(outcome.event or (1,), outcome.interval)}
    cells_by_exit = {}
    for name, section in outcome.exit.items():
        default_cells = () if name in section.interval else (name,)
        if section.dvid:  # its event and interval keys describe the rows with that DVID, not the scores
            cells_by_exit[name] = _ExitCells(default_cells, ())
        else:
            cells_by_exit[name] = _ExitCells(section.event or default_cells, section.interval)
    return cells_by_exit


def read_scale(
    table: Table, name: str, column: str, outcome: Outcome, is_score: BoolArray, *, has_censored: bool
) -> OrdinalScale:
    """Return the scale of ``outcome``, whose section is named ``name``.

    The default levels come from the cells of ``column`` on the rows of ``table`` in ``is_score``. With
    ``has_censored``, the scale has the set `CENSORED_LABEL` even if no cell marks it.
    """
    if is_event_outcome(outcome.family):
        return make_scale(outcome, ())
    if outcome.pool and not outcome.levels:
        raise ModelError("pool", 'it needs the scale after pooling, as in levels = [0, 1, 2, "3+"].')
    levels = outcome.levels or _read_categories(table, column, outcome)
    if not levels:
        is_level = is_score & (match_labels(table, column, get_specified_score_values(outcome)) < 0)
        levels = _infer_integer_levels(table, name, column, is_level)
        if get_outcome_families(outcome)[0].is_count:
            levels = (*range(int(levels[0])), *levels)[-MAX_LEVELS:]  # extend the scale down to 0
    return make_scale(outcome, levels, has_censored=has_censored)


def make_scale(outcome: Outcome, levels: tuple[Level, ...], *, has_censored: bool = False) -> OrdinalScale:
    """Return the scale of ``outcome`` with these ``levels``.

    With ``has_censored``, the scale has the set `CENSORED_LABEL` even if no cell marks it.
    """
    exits = tuple(_list_exit_cells(outcome))
    if is_event_outcome(outcome.family):
        return OrdinalScale(("no event",), exits)
    sets = {}
    for label, members in outcome.sets.items():
        sets[label] = tuple(_find_level_index(levels, member, "sets") for member in members)
    if outcome.censored or has_censored:
        sets[CENSORED_LABEL] = tuple(range(len(levels)))
    return OrdinalScale(levels, exits, tuple(sets.items()))


def read_score_codes(
    table: Table, name: str, column: str, outcome: Outcome, scale: OrdinalScale, is_required: BoolArray
) -> tuple[IntArray, BoolArray]:
    """Return the code on ``scale`` of each cell of ``column`` in ``table``, or -1, and whether it is an exact exit.

    ``name`` is the section of ``outcome``. A cell without a code raises `InputError` on the rows in ``is_required``.
    """
    meanings = _list_cell_meanings(outcome, scale)
    _validate_unique_meanings(name, outcome, meanings)
    cells, codes, exact_flags = zip(*meanings, strict=True)
    meaning_index = match_labels(table, column, cells)
    keys = "event, interval or censored" if is_event_outcome(outcome.family) else "levels, sets or exits"
    problem = f"is not on the scale ({format_list(dict.fromkeys(cells), MAX_LEVELS)})."
    hint = f"Correct it, add it to [outcome.{name}] {keys}, or leave the row out with [data] filter."
    table.validate_rows(is_required & (meaning_index < 0), column, f"{problem} {hint}")
    # An unmatched cell has the index -1, which selects the appended element.
    return np.array([*codes, -1])[meaning_index], np.array([*exact_flags, False])[meaning_index]


def _list_cell_meanings(outcome: Outcome, scale: OrdinalScale) -> list[_CellMeaning]:
    """Return each cell that ``outcome`` reads, with its meaning on ``scale``."""
    if is_event_outcome(outcome.family):
        meanings = [_CellMeaning(cell, 0) for cell in outcome.censored or (0,)]
    else:
        meanings = [_CellMeaning(level, code) for code, level in enumerate(scale.levels)]
        for level, cells in outcome.pool.items():
            meanings += [_CellMeaning(cell, _find_level_index(scale.levels, level, "pool")) for cell in cells]
    for code, exit_cells in enumerate(_list_exit_cells(outcome).values(), start=len(scale.levels)):
        meanings += [_CellMeaning(cell, code, is_exact_exit=True) for cell in exit_cells.exact]
        meanings += [_CellMeaning(cell, code) for cell in exit_cells.interval]
    for code, (label, _) in enumerate(scale.sets, start=scale.state_count):
        set_cells = outcome.censored if label == CENSORED_LABEL and outcome.censored else (label,)
        meanings += [_CellMeaning(cell, code) for cell in set_cells]
    return meanings


def _validate_unique_meanings(name: str, outcome: Outcome, meanings: list[_CellMeaning]) -> None:
    """Raise `ModelError` if a cell has two different ``meanings`` in ``outcome``, whose section is named ``name``."""
    first_meanings: dict[str, _CellMeaning] = {}
    for meaning in meanings:
        first = first_meanings.setdefault(_normalize_label(meaning.cell), meaning)
        if first.code != meaning.code or first.is_exact_exit != meaning.is_exact_exit:
            hint = "List it once among the levels, pools, sets, exits and censored."
            if is_event_outcome(outcome.family):
                hint += " If 0 marks the event, also set censored = 1."
            raise ModelError(f"[outcome.{name}]", f"{meaning.cell!r} has two meanings. {hint}")


def _read_categories(table: Table, column: str, outcome: Outcome) -> tuple[Level, ...]:
    """Return the categories of ``column`` in ``table`` that are levels of ``outcome``, or () if unordered."""
    dtype = table.frame[column].dtype
    if not (isinstance(dtype, pd.CategoricalDtype) and dtype.ordered):
        return ()
    categories = Table(pd.DataFrame({column: dtype.categories}), table.source)
    has_other_meaning = match_labels(categories, column, get_specified_score_values(outcome)) >= 0
    is_level = ~categories.is_missing(column) & ~has_other_meaning
    labels = dtype.categories if dtype.categories.dtype.kind in "if" else categories.get_texts(column)
    levels = tuple(labels[is_level].tolist())
    if not 2 <= len(levels) <= MAX_LEVELS:
        problem = f"a scale has 2 to {MAX_LEVELS} levels, and {column} has {len(levels)} ordered categories."
        raise ModelError("levels", f"{problem} List the scale here.")
    return levels


def _normalize_label(label: Level) -> str:
    """Return ``label`` as text that is the same for equal numbers, and for any letter case or surrounding space."""
    return label.strip().casefold() if isinstance(label, str) else f"{label:.15g}"


def _find_level_index(levels: tuple[Level, ...], label: Level, key: str) -> int:
    """Return the index of ``label`` in ``levels``, or raise `ModelError` at the outcome's ``key``."""
    normalized_levels = [_normalize_label(level) for level in levels]
    normalized_label = _normalize_label(label)
    if normalized_label not in normalized_levels:
        problem = f"'{label}' is not in levels ({format_list(levels, MAX_LEVELS)})."
        raise ModelError(key, f"{problem} List the whole scale there.")
    return normalized_levels.index(normalized_label)


def _infer_integer_levels(table: Table, name: str, column: str, is_level: BoolArray) -> tuple[Level, ...]:
    """Return the default levels of the outcome ``name``: every integer from its lowest score to its highest.

    The scores are the cells of ``column`` on the rows of ``table`` in ``is_level``.
    """
    values = table.parse_numbers(column, strict=False)
    hint = f"list the scale from lowest to highest under [outcome.{name}] levels"
    is_not_integer = is_level & (values != np.floor(values))
    table.validate_rows(is_not_integer, column, f"is not a whole number. Correct it, or {hint}.")
    scores = values[is_level]
    lowest = scores.min(initial=np.inf)
    highest = scores.max(initial=-np.inf)
    if lowest >= highest:
        problem = f"every score in {column} is {lowest:g}" if scores.size else f"{column} holds no grade"
        raise InputError(f"{table.source}: {problem}. If other scores can occur, {hint}.")
    if highest - lowest >= MAX_LEVELS:
        outlier = max(lowest, highest, key=lambda score: abs(score - np.median(scores)))
        problem = f"makes a scale from {lowest:g} to {highest:g}, and the limit is {MAX_LEVELS} levels."
        is_outlier = is_level & (values == outlier)
        table.validate_rows(is_outlier, column, f"{problem} Filter out any code for missing, or {hint}.")
    return tuple(range(int(lowest), int(highest) + 1))
