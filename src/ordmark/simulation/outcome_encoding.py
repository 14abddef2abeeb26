"""How the scores and exits of an outcome are encoded in the cells of a data set."""

from itertools import count
from typing import NamedTuple

from ordmark.data import Dataset, get_role_name
from ordmark.model import BoundModel, get_no_event_value
from ordmark.spec import Level


class OutcomeEncoding(NamedTuple):
    """The cells that encode one outcome, indexed by code: each level, then each exit, then "no exit" if it has one.

    Attributes:
        column: The column of the scores.
        cells: The value in ``column`` for each code.
        no_exit_code: The code that says only that no exit has happened, or None if the outcome has none.
        dvid_column: The column that says which outcome a row holds, or None if none is needed.
        dvids: The value in ``dvid_column`` for each code.
    """

    column: str
    cells: tuple[Level, ...]
    no_exit_code: int | None
    dvid_column: str | None
    dvids: tuple[Level, ...]


def find_outcome_encoding(model: BoundModel, dataset: Dataset, name: str) -> OutcomeEncoding:
    """Return the encoding of outcome ``name`` of ``model`` in a replicate of ``dataset``."""
    outcome = model.outcomes[name]
    section = outcome.section
    table = dataset.records.table
    exit_sections = [section.exit.get(exit_name, section) for exit_name in outcome.scale.exits]
    cells = list(outcome.scale.levels if outcome.is_graded else (section.censored or (0,))[:1])
    is_exact_exit = model.get_exact_exit_mask(name)
    for exit_name, exit_section, is_exact in zip(outcome.scale.exits, exit_sections, is_exact_exit, strict=True):
        specified_cells = exit_section.event if is_exact else exit_section.interval
        default_cell = exit_name if outcome.is_graded and not exit_section.dvid else 1
        cells.append(specified_cells[0] if specified_cells else default_cell)
    exits_with_dvid = [exit_section for exit_section in section.exit.values() if exit_section.dvid]
    no_exit_cells = (section.censored or [get_no_event_value(exit_section) for exit_section in exits_with_dvid])[:1]
    no_exit_code = None if outcome.is_graded else 0
    if outcome.is_graded and no_exit_cells:
        no_exit_code = len(cells)
        cells += no_exit_cells

    column = table.find_column(section.column or name) or section.column or name
    if not (section.dvid or exits_with_dvid):
        return OutcomeEncoding(column, tuple(cells), no_exit_code, None, ())
    dvid_name = get_role_name(model.specification.data, "dvid")
    dvid_column = table.find_column(dvid_name)
    score_dvid = section.dvid[0] if section.dvid else _find_score_dvid(model, dataset, name, dvid_column)
    dvids = [score_dvid] * len(cells)
    for code, exit_section in enumerate(section.exit.values(), start=outcome.level_count):
        dvids[code] = exit_section.dvid[0] if exit_section.dvid else score_dvid
    if exits_with_dvid and not section.censored:
        dvids[-1] = exits_with_dvid[0].dvid[0]
    return OutcomeEncoding(column, tuple(cells), no_exit_code, dvid_column or dvid_name, tuple(dvids))


def _find_score_dvid(model: BoundModel, dataset: Dataset, name: str, column: str | None) -> Level:
    """Return the DVID in ``column`` of the scores of outcome ``name`` in ``dataset``.

    If there is none, return the lowest positive integer that ``model`` does not use as a DVID.
    """
    schedule = dataset.schedules[name]
    scored_rows = schedule.row[(schedule.code >= 0) & (schedule.code < model.outcomes[name].level_count)]
    if column and scored_rows.size:
        dvid: Level = dataset.records.table.frame[column].iloc[scored_rows[:1]].tolist()[0]
        return dvid
    sections = [
        section for outcome in model.outcomes.values() for section in (outcome.section, *outcome.section.exit.values())
    ]
    return next(number for number in count(1) if not any(number in section.dvid for section in sections))
