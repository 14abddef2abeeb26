"""The records and scores of all of a model's outcomes, and what reserved columns add to the model."""

from typing import NamedTuple

import numpy as np

from ordmark.arrays import is_group_end
from ordmark.data import Records, Table, build_records
from ordmark.errors import locate_errors_in_section
from ordmark.families import get_outcome_families, is_event_outcome
from ordmark.model.exits import add_default_event_values, add_marked_exits
from ordmark.model.scores import REPEATED_EXIT_REASON, Scores, read_scores
from ordmark.spec import Model


def requires_time_column(model: Model) -> bool:
    """Return whether the data of ``model`` must have a time column."""
    needs_time = bool(model.state)
    for name, outcome in model.outcome.items():
        with locate_errors_in_section(f"outcome.{name}"):
            needs_time |= get_outcome_families(outcome)[0].is_continuous_time or bool(outcome.exit)
    return needs_time


class Observations(NamedTuple):
    """The data that a likelihood is built from."""

    model: Model  # with the exits and event codes that reserved columns imply
    records: Records
    scores: dict[str, Scores]  # by outcome, on ``records.by_occasion``


def read_observations(model: Model, table: Table, *, needs_time: bool) -> Observations:
    """Read the outcomes of ``model`` from ``table``, which with ``needs_time`` must have a time column.

    Rows that only repeat a subject's exit, after its last score of any outcome, are excluded.
    """
    columns = [outcome.column or name for name, outcome in model.outcome.items()]
    records = build_records(table, model.data, columns, needs_time=needs_time)
    model = add_cnsr_codes(model, records.table)
    model = add_default_event_values(model, records)
    model = add_marked_exits(model, records)
    scores = {name: read_scores(records.by_occasion, name, outcome) for name, outcome in model.outcome.items()}
    last_scored_rows = np.full(len(records.ids), -1)
    for outcome_scores in scores.values():
        np.maximum.at(last_scored_rows, records.subject[outcome_scores.row_index], outcome_scores.row_index)
    repeated_rows = np.concatenate([outcome_scores.repeated_exit_rows for outcome_scores in scores.values()])
    trailing_rows = repeated_rows[repeated_rows > last_scored_rows[records.subject[repeated_rows]]]
    if not trailing_rows.size:
        return Observations(_resolve_terminal(model, records.by_occasion, scores), records, scores)
    is_kept = np.ones(len(records.time), dtype=bool)
    is_kept[trailing_rows] = False
    return read_observations(model, records.table.filter_rows(is_kept, REPEATED_EXIT_REASON), needs_time=needs_time)


def _resolve_terminal(model: Model, records: Records, scores: dict[str, Scores]) -> Model:
    """Return ``model`` with ``terminal = false`` for an outcome whose exit precedes some ``scores`` in ``records``.

    Raises `InputError` if such an outcome specifies ``terminal = true``.
    """
    last_times = np.full(len(records.ids), -np.inf)
    for outcome_scores in scores.values():
        np.maximum.at(last_times, outcome_scores.subject_index, records.time[outcome_scores.row_index])
    last_times[~is_group_end(records.parent_subjects.subject)] = np.inf  # a later occasion follows
    for name, outcome_scores in scores.items():
        exit_rows = outcome_scores.row_index[outcome_scores.scale.is_exit(outcome_scores.code)]
        nonterminal_rows = exit_rows[last_times[records.subject[exit_rows]] > records.time[exit_rows]]
        if not nonterminal_rows.size:
            continue
        if model.outcome[name].terminal:
            problem = f"[outcome.{name}] has terminal = true, but this subject has later scores."
            hint = "Leave those rows out, or set terminal = false."
            records.table.raise_row_error([int(nonterminal_rows[0])], f"{problem} {hint}")
        model = model.update_outcome(name, terminal=False)
    return model


def add_cnsr_codes(model: Model, table: Table) -> Model:
    """Return ``model`` with ADaM's codes for each time-to-event outcome that reads CNSR and specifies none.

    0 is the event, and 1 and any higher integer in ``table`` are reasons for censoring.
    """
    outcomes = dict(model.outcome)
    cnsr_name = (model.data.cnsr or "CNSR").casefold()
    is_covariate = cnsr_name in [name.casefold() for name in model.data.covariates]
    for name, outcome in model.outcome.items():
        reads_cnsr = is_event_outcome(outcome.family) and (outcome.column or name).casefold() == cnsr_name
        has_other_codes = outcome.event not in ((), (0,)) or outcome.interval or 0 in outcome.censored
        if reads_cnsr and not is_covariate and not has_other_codes:
            column = table.find_column(outcome.column or name)
            cells = np.unique(table.parse_numbers(column, strict=False)).tolist() if column else []
            higher_codes = [int(cell) for cell in cells if cell > 1 and cell.is_integer()]
            censored = outcome.censored or (1, *higher_codes)
            outcomes[name] = outcome.model_copy(update={"event": (0,), "censored": censored})
    return model.model_copy(update={"outcome": outcomes})
