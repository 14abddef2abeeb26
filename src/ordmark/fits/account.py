"""The accounting of a data set's rows: how many were read, excluded and scored, and under which rules."""

from dataclasses import dataclass

import numpy as np

from ordmark.expressions import Column
from ordmark.families import get_outcome_families
from ordmark.model import BoundOutcome, EstimationProblem


@dataclass(frozen=True)
class OutcomeAccount:
    """The rows that were scored for one outcome, and the rules that applied.

    Attributes:
        name: The outcome's name.
        family: The name of its family in the model file.
        title: The name of its family for display.
        levels: The labels of its levels, from the lowest.
        others: The number of rows of each exit and each set of levels, by label.
        first: The first-score rule, or the label of the level that the first score follows.
        first_interval: The time between that level and the first score, if the model specifies one.
        carry: "forward" or "backward" for each column whose value applies throughout an interval.
        rates: The rule for rates that vary inside an interval, or None if none does.
        scored: The number of rows in the likelihood.
        unscored: The number of other rows, by reason.
        fingerprint: A hash of the scores, so that fits of different rows are never ranked.
        first_level_index: The index of ``first`` if that is a level, and None if it is a rule.
        step: The step of a discrete-time chain: a duration, or "visit".
    """

    name: str
    family: str
    title: str
    levels: tuple[int | float | str, ...]
    others: dict[str, int]
    first: int | float | str
    first_interval: float | None
    carry: dict[str, str]
    rates: str | None
    scored: int
    unscored: dict[str, int]
    fingerprint: str
    first_level_index: int | None = None
    step: float | str | None = None


@dataclass(frozen=True)
class Account:
    """The row counts of a data set.

    Attributes:
        source: The data's path or description.
        rows_read: The number of rows before any exclusion.
        excluded: The number of excluded rows, by reason.
        filled: The number of missing cells that were filled, by column.
        doses: The number of doses into the model's states, including additional doses.
        time_unit: The unit of time, if it is known.
        subjects_without_scores: The number of subjects that have no row in the likelihood.
        outcomes: The counts and rules of each outcome.
    """

    source: str
    rows_read: int
    excluded: dict[str, int]
    filled: dict[str, int]
    doses: int
    time_unit: str | None
    subjects_without_scores: int
    outcomes: tuple[OutcomeAccount, ...]


def build_account(problem: EstimationProblem) -> Account:
    """Return the row counts and scoring rules of ``problem``."""
    dataset = problem.records
    return Account(
        source=dataset.table.source,
        rows_read=len(dataset.table) + sum(dataset.table.excluded_counts.values()),
        excluded=dict(dataset.table.excluded_counts),
        filled=dataset.filled_cell_counts,
        doses=problem.timeline.dose_count,
        time_unit=dataset.roles.time_unit,
        subjects_without_scores=len(dataset.ids) - len(problem.subject_indices),
        outcomes=tuple(_build_outcome_account(problem, outcome) for outcome in problem.outcomes),
    )


def _build_outcome_account(problem: EstimationProblem, outcome: BoundOutcome) -> OutcomeAccount:
    """Return the row counts and scoring rules of one ``outcome`` of ``problem``."""
    section = problem.model.outcome[outcome.name]
    scores = outcome.scores
    labels = scores.scale.labels  # the levels come first, and then the exits and sets
    level_count = len(scores.scale.levels)
    row_counts = np.bincount(scores.code, minlength=len(labels)).tolist()

    scored_count = len(outcome.scored_rows)
    unscored_counts = dict(scores.unscored_counts)
    if scored_count < len(scores.row_index):
        unscored_counts["first score"] = len(scores.row_index) - scored_count

    has_time_varying_rates = any(process.program.has_time_varying_rates for process in outcome.processes)
    return OutcomeAccount(
        name=outcome.name,
        family=section.family,
        title=" then ".join(family.title for family in get_outcome_families(section)),
        levels=scores.scale.levels,
        others=dict(zip(labels[level_count:], row_counts[level_count:], strict=True)),
        first=outcome.first_score_label,
        first_interval=section.first_interval,
        carry={name: problem.records.get_carry(name) for name in _list_carried_columns(outcome)},
        rates=section.rates if has_time_varying_rates else None,
        scored=scored_count,
        unscored=unscored_counts,
        fingerprint=problem.compute_fingerprint(outcome),
        first_level_index=outcome.first_score.level_index,
        step=outcome.step_duration,
    )


def _list_carried_columns(outcome: BoundOutcome) -> list[str]:
    """Return the columns that ``outcome`` reads between rows: in predictors that span intervals, and in ODEs."""
    predictor_inputs = [
        node
        for process in outcome.processes
        if process.program.is_continuous_time or isinstance(process.step_duration, float)
        for node in process.program.predictors.inputs
    ]
    ode_inputs = [
        node
        for process in outcome.processes
        if process.program.ode_system
        for node in process.program.ode_system.derivatives.inputs
    ]
    return [node.name for node in predictor_inputs + ode_inputs if isinstance(node, Column)]
