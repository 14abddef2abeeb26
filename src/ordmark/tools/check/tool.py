"""The function `check`, which compares the statistics of a study with those of its simulated replicates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ordmark.data import DataSource, FilePath
from ordmark.errors import InputError, suggest_name, validate_integer
from ordmark.fits import Fit, assign_model_names
from ordmark.model import EstimationProblem, build_problem, extract_observations
from ordmark.output import Redactor, build_redactor
from ordmark.progress import show_progress
from ordmark.simulation import SimulationInput, prepare_simulation
from ordmark.spec import MAX_SEED, Model, Scenario
from ordmark.tools.check.result import Checks
from ordmark.tools.simulate import MAX_REPLICATES

CheckTarget: TypeAlias = Model | Fit | FilePath

SUBJECT_NUMBER_COLUMN = "subject number"
FOLLOW_UP_MODES = ("replayed", "simulated")
SET_VALUED_SCORES_NOTE = "Visits whose score is known only as a set are left out of both the data and the replicates."


class CheckedStudy(NamedTuple):
    """One model on its data, as ``inputs`` for simulation and as a ``problem`` for the likelihood."""

    inputs: SimulationInput
    problem: EstimationProblem


def check(
    fits: CheckTarget | Sequence[CheckTarget] | Mapping[str, CheckTarget],
    data: DataSource | None = None,
    *,
    replicates: int = 200,
    seed: int = 0,
    by: str | Sequence[str] = (),
    against: str | None = None,
    bins: int | Sequence[float] | None = None,
    follow_up: str | None = None,
    rules: Scenario | FilePath | None = None,
    one_step_ahead: bool | None = None,
    labels: Mapping[str, str] | None = None,
    progress: bool = True,
) -> Checks:
    """Simulate replicates of a study, and compare each observed statistic with its 95% prediction band.

    Args:
        fits: A fit, its directory, or a model that gives every parameter a value. Several, in a list or in a mapping
            by name, are shown side by side.
        data: The observed study, as a data frame or a file. The default is the fit's own data.
        replicates: The number of studies to simulate.
        seed: The random seed. The result does not depend on the number of cores.
        by: The columns whose combinations of values define the strata.
        against: A column or a state, such as an exposure, by which to bin the scores. The default is time.
        bins: The number of bins, or the edges between them.
        follow_up: ``"replayed"`` scores each subject at its observed visits, and ``"simulated"`` draws its exits.
            By default, exits are simulated if the model has any.
        rules: A scenario or its file. Its dose rules and the schedule of its first regimen with rules replace the
            observed doses.
        one_step_ahead: Whether to draw each score given the subject's observed history, instead of simulating whole
            paths. By default this is done if the doses reacted to the scores and there are no ``rules``.
        labels: Text that replaces the name of a column or an outcome in the figures, such as ``{"TIME": "Days"}``.
        progress: Whether to show the progress of long work on standard error.

    Returns:
        A table and a figure for each check that applies to the model.

    Raises:
        InputError: An option is invalid, the data lack the scores of an outcome, or the fits are of different scores.
    """
    replicates = validate_integer("replicates", replicates, 2, MAX_REPLICATES)
    seed = validate_integer("seed", seed, 0, MAX_SEED)
    if follow_up not in (None, *FOLLOW_UP_MODES):
        raise InputError(f"There is no follow_up '{follow_up}'. {suggest_name(str(follow_up), FOLLOW_UP_MODES)}")
    if rules and one_step_ahead:
        raise InputError("A check one step ahead uses the observed doses, so it takes no rules. Choose one of the two.")
    studies = {name: _read_checked_study(target, data) for name, target in assign_model_names(fits).items()}
    problems = [study.problem for study in studies.values()]
    _validate_same_scores(problems)
    redactor = build_redactor(problems)
    stratum_columns = [by] if isinstance(by, str) else list(by)

    model_tables: dict[str, list[pd.DataFrame]] = {}
    notes = []
    with show_progress(progress):
        from ordmark.tools.check.bands import CheckGrouping
        from ordmark.tools.check.methods import CheckOptions, choose_check_methods, run_checks

        options = CheckOptions(replicates, seed, follow_up, rules, one_step_ahead)
        all_inputs = [_add_subject_numbers(study.inputs, redactor) for study in studies.values()]
        methods = choose_check_methods(all_inputs, options)
        for model_name, problem, method in zip(studies, problems, methods, strict=True):
            grouping = CheckGrouping(
                by=[_replace_id_column(column, problem) for column in stratum_columns],
                against=_replace_id_column(against, problem) if against else against,
                bins=bins,
            )
            for check_name, table in run_checks(method, problem, grouping, options).items():
                model_tables.setdefault(check_name, []).append(_add_model_column(table, model_name))
            note_prefix = f"{model_name}: " if len(studies) > 1 else ""
            notes += [note_prefix + note for note in method.notes]
    if _has_set_valued_scores(problems[0]):
        notes.append(SET_VALUED_SCORES_NOTE)

    axis_labels, outcome_labels = _resolve_labels(problems, against, labels or {})
    return Checks(
        frames={name: pd.concat(tables, ignore_index=True) for name, tables in model_tables.items()},
        replicates=replicates,
        seed=seed,
        notes=tuple(notes),
        axis_labels=axis_labels,
        outcome_labels=outcome_labels,
        redactor=redactor,
        is_one_step_ahead=methods[0].is_one_step_ahead,
    )


def _read_checked_study(target: CheckTarget, data: DataSource | None) -> CheckedStudy:
    """Return the model of ``target`` bound to ``data``, or to the fit's own data if ``data`` is None."""
    inputs = prepare_simulation(target, data, None, seed=0)
    if not inputs.dataset.is_observed:
        raise InputError("A check needs data with scores of every outcome to compare with.")
    observations = extract_observations(inputs.model, inputs.dataset)
    return CheckedStudy(inputs, build_problem(observations, is_complete_study=not inputs.fit))


def _validate_same_scores(problems: Sequence[EstimationProblem]) -> None:
    """Raise `InputError` unless outcomes with the same name have the same scores in all ``problems``."""
    scores_by_outcome: dict[str, bytes] = {}
    for problem in problems:
        for outcome in problem.outcomes:
            scores = outcome.scores.single_level_scores.code.tobytes()
            if scores_by_outcome.setdefault(outcome.name, scores) != scores:
                raise InputError(
                    "These fits are of different scores, so they cannot be shown side by side. Check each alone."
                )


def _has_set_valued_scores(problem: EstimationProblem) -> bool:
    """Return whether the score at any visit in ``problem`` is known only as a set of levels."""
    for outcome in problem.outcomes:
        scale = outcome.scores.scale
        codes = outcome.scores.code
        if (scale.is_visit(codes) & (codes >= len(scale.levels))).any():
            return True
    return False


def _add_subject_numbers(inputs: SimulationInput, redactor: Redactor) -> SimulationInput:
    """Return ``inputs`` with the subject numbers of ``redactor`` in the covariate `SUBJECT_NUMBER_COLUMN`."""
    records = inputs.dataset.records
    numbers = np.array([redactor.subject_numbers[subject_id] for subject_id in records.ids])
    return replace(inputs, dataset=inputs.dataset.assign_columns({SUBJECT_NUMBER_COLUMN: numbers[records.subject]}))


def _replace_id_column(column: str, problem: EstimationProblem) -> str:
    """Return ``column``, or `SUBJECT_NUMBER_COLUMN` if it is the ID column of ``problem``.

    The values of the column label the figures, which must not disclose IDs.
    """
    table = problem.records.table
    return SUBJECT_NUMBER_COLUMN if table.find_column(column) == table.subject_column else column


def _add_model_column(table: pd.DataFrame, model_name: str) -> pd.DataFrame:
    """Return ``table`` with ``model_name`` in its first column, and any outcome in its second."""
    leading_columns = ["model", "outcome"] if "outcome" in table else ["model"]
    remaining_columns = [column for column in table.columns if column != "outcome"]
    return table.assign(model=model_name)[leading_columns + remaining_columns]


def _resolve_labels(
    problems: Sequence[EstimationProblem], against: str | None, labels: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the labels of the axes "time" and "x", and those of the outcomes of ``problems``.

    The x axis shows ``against``, or time. The user's ``labels`` replace names, which are matched without case.
    """
    labels_by_name = {name.casefold(): label for name, label in labels.items()}
    first_problem = problems[0]
    time_label = labels_by_name.get(first_problem.model.data.time.casefold(), first_problem.records.time_label)
    x_label = time_label
    if against:
        x_name = _replace_id_column(against, first_problem)
        x_label = labels_by_name.get(x_name.casefold(), x_name)
    outcome_names = [name for problem in problems for name in problem.model.outcome]
    outcome_labels = {name: labels_by_name.get(name.casefold(), name) for name in outcome_names}
    return {"time": time_label, "x": x_label}, outcome_labels
