"""The estimation problem: a model and its observations, validated and arranged as the likelihood needs them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray, IntArray
from ordmark.data import (
    Dosing,
    Records,
    Table,
    Timeline,
    build_timeline,
    describe_absent_text,
    read_column_values,
    read_dosing,
)
from ordmark.errors import InputError, ModelError
from ordmark.expressions import Leaf, Name
from ordmark.model.fingerprints import compute_score_fingerprint
from ordmark.model.inputs import OdeInputs, read_ode_inputs
from ordmark.model.intervals import ProcessTransitions, build_process_transitions
from ordmark.model.model_warnings import collect_model_warnings
from ordmark.model.name_resolution import NameScope
from ordmark.model.observations import Observations, read_observations, requires_time_column
from ordmark.model.outcome_model import list_input_columns, validate_outcome_inputs
from ordmark.model.parameter_space import ParameterSpace
from ordmark.model.parameters import build_parameter_space, find_unspecified_parameters
from ordmark.model.processes import BoundOutcome, OutcomeProcess, bind_outcome
from ordmark.model.program import Program
from ordmark.model.switches import split_timeline_at_switches
from ordmark.spec import Model


@dataclass(frozen=True)
class LikelihoodTerm(OutcomeProcess):
    """A process that has at least one step, with its inputs read from the timeline."""

    transitions: ProcessTransitions
    ode_inputs: OdeInputs | None  # of its dynamic states
    has_unknown_switch_times: bool  # whether its rates or states switch at times that are not known in advance


@dataclass(frozen=True)
class EstimationProblem:
    """Everything that the likelihood needs.

    The subjects of the timeline and of each outcome's scores are those of ``records.by_occasion``.

    Attributes:
        model: The model, with the exits and event codes that the data imply.
        records: The rows of data, in which a subject includes all its occasions.
        timeline: The records, doses and switches of each subject, in order of time.
        outcomes: The scores and the processes of each outcome.
        terms: The factors of the conditional likelihood.
        parameter_space: The parameters that the likelihood uses.
        notes: Warnings about the model and the data.
    """

    model: Model
    records: Records
    timeline: Timeline
    outcomes: tuple[BoundOutcome, ...]
    terms: tuple[LikelihoodTerm, ...]
    parameter_space: ParameterSpace
    notes: tuple[str, ...]

    @cached_property
    def subject_indices(self) -> IntArray:
        """The subjects that have a scored row, as indices in ``records.ids``. The likelihood numbers these from 0."""
        scored_rows = np.concatenate([outcome.scored_rows for outcome in self.outcomes])
        return np.flatnonzero(np.bincount(self.records.subject[scored_rows]))

    @property
    def subject_ids(self) -> list[str]:
        """The IDs of the subjects in `subject_indices`."""
        return [self.records.ids[subject_index] for subject_index in self.subject_indices]

    @property
    def unspecified_parameters(self) -> list[str]:
        """The parameters whose initial values come from the data."""
        return find_unspecified_parameters(self.model, self.parameter_space)

    @property
    def used_columns(self) -> set[str]:
        """The columns that the formulas read."""
        return {leaf.name for leaf in list_input_columns(outcome.model for outcome in self.outcomes)}

    def get_step_subject_indices(self, term: LikelihoodTerm) -> IntArray:
        """Return the subject of each step of ``term``, as an index in `subject_indices`."""
        return np.searchsorted(self.subject_indices, self.records.subject[term.transitions.steps.row_index])

    def compute_fingerprint(self, outcome: BoundOutcome) -> str:
        """Return a digest of the scored subjects and scores of ``outcome``."""
        is_scored = np.isin(outcome.scores.row_index, outcome.scored_rows)
        return compute_score_fingerprint(self.records, outcome.scores.select_rows(is_scored))


def build_problem_from_table(model: Model, table: Table) -> EstimationProblem:
    """Bind ``model`` to the study in ``table``, or raise `InputError`."""
    observations = read_observations(model, table, needs_time=requires_time_column(model))
    return build_problem(observations, is_complete_study=True)


def build_problem(observations: Observations, *, is_complete_study: bool) -> EstimationProblem:
    """Return the estimation problem of ``observations``.

    With ``is_complete_study``, data that lack something which the model names, such as a dose or a category, raise
    `InputError`.
    """
    model, subject_records, scores = observations
    records = subject_records.by_occasion
    scope = NameScope(model, records.covariates, records.time_column)
    outcomes: list[BoundOutcome] = []
    for name in model.outcome:
        outcome = bind_outcome(scope, name, records, scores[name])
        validate_outcome_inputs(outcome.model, scope)
        _validate_distinct_cells(outcome, outcomes)
        outcomes.append(outcome)

    programs = [process.program for outcome in outcomes for process in outcome.processes]
    used_names = [name for program in programs for name in program.params_and_etas]
    parameter_space, unused_names = build_parameter_space(model, scope.family_parameters, used_names)
    dosing = read_dosing(model, records)
    if is_complete_study:
        _validate_study(scope, records, outcomes, dosing)

    notes = collect_model_warnings(model, records, outcomes)
    unused_names += _find_unused_states(model, programs)
    if unused_names:
        notes.append(f"Left out, as the likelihood does not use them: {', '.join(unused_names)}.")

    timeline = build_timeline(model, records, dosing, _find_start_times(records, outcomes))
    timeline, terms = _build_likelihood_terms(records, timeline, outcomes, parameter_space)
    return EstimationProblem(model, subject_records, timeline, tuple(outcomes), terms, parameter_space, tuple(notes))


def _validate_distinct_cells(outcome: BoundOutcome, earlier_outcomes: list[BoundOutcome]) -> None:
    """Raise `ModelError` if ``outcome`` scores a cell that one of ``earlier_outcomes`` also scores."""
    scores = outcome.scores
    for earlier in earlier_outcomes:
        if earlier.scores.column == scores.column and np.intersect1d(earlier.scores.row_index, scores.row_index).size:
            problem = f"it scores the same cells of {scores.column} as {earlier.name}."
            raise ModelError(f"[outcome.{outcome.name}]", f"{problem} Give each its own column or dvid.")


def _validate_study(scope: NameScope, records: Records, outcomes: list[BoundOutcome], dosing: Dosing) -> None:
    """Raise `InputError` if ``records`` lack a category in ``scope``, a score of ``outcomes``, or any ``dosing``."""
    for column, location in scope.text_comparison_locations.items():
        if not (read_column_values(scope.table, column, strict=False) == 1).any():
            raise ModelError(location, describe_absent_text(scope.table, column))
    for outcome in outcomes:
        if not len(outcome.scored_rows):
            problem = 'every subject has one score, so "condition" leaves none. Use another rule.'
            raise ModelError(f"[outcome.{outcome.name}] first", problem)
        if not outcome.model.is_graded:
            _validate_censoring(records, outcome)
    if scope.model.dosed_states and not len(dosing.doses.time):
        column_name = records.require_role("amt")
        raise InputError(
            f"{records.table.source} has no dose: {column_name} is 0 on every row in use. Check the filter."
        )


def _validate_censoring(records: Records, outcome: BoundOutcome) -> None:
    """Raise `InputError` if ``records`` mark only the events of ``outcome``, and no censoring time.

    The subjects without an event would then add no time at risk.
    """
    scores = outcome.scores
    event_free_subjects = np.setdiff1d(records.subject, scores.subject_index[scores.code > 0])
    is_censoring = np.isin(scores.subject_index, event_free_subjects) & (records.time[scores.row_index] > 0)
    if event_free_subjects.size and not is_censoring.any():
        last_row = int(np.searchsorted(records.subject, event_free_subjects[0], side="right")) - 1
        problem = f"{scores.column} does not say how long subjects without the event were at risk."
        hint = "Enter 0, or the code under censored, on each one's last row."
        records.table.raise_row_error([last_row], f"{problem} {hint}")


def _find_unused_states(model: Model, programs: list[Program]) -> list[str]:
    """Return the dynamic states of ``model`` that none of ``programs`` solves for."""
    ode_systems = [program.ode_system for program in programs if program.ode_system]
    solved_names = {state.name for system in ode_systems for state in system.derivatives.states}
    return [name for name in model.state if name not in solved_names]


def _find_start_times(records: Records, outcomes: list[BoundOutcome]) -> FloatArray:
    """Return, by subject of ``records``, when the first continuous-time process of ``outcomes`` starts, or inf."""
    start_times = np.full(len(records.ids), np.inf)
    for outcome in outcomes:
        for process in outcome.processes:
            if process.program.is_continuous_time:
                np.minimum.at(start_times, records.subject[process.steps.row_index], process.steps.start_time)
    return start_times


def _build_likelihood_terms(
    records: Records, timeline: Timeline, outcomes: list[BoundOutcome], parameter_space: ParameterSpace
) -> tuple[Timeline, tuple[LikelihoodTerm, ...]]:
    """Return ``timeline`` split at every known switch, and a term on it for each process of ``outcomes`` with a step.

    Inputs are read from ``records``. The time of a switch may depend on the fixed parameters of ``parameter_space``.
    """
    # All terms share one timeline, so it must hold every switch before any term is built.
    pending_terms = []
    for outcome in outcomes:
        for process in outcome.processes:
            is_integrated = outcome.model.is_integrated(process.program)
            timeline, has_unknown_switch_times = split_timeline_at_switches(
                process.program, records, timeline, parameter_space, is_integrated=is_integrated
            )
            if len(process.steps.row_index):
                pending_terms.append((process, is_integrated, has_unknown_switch_times))

    terms = []
    for process, is_integrated, has_unknown_switch_times in pending_terms:
        program = process.program
        transitions = build_process_transitions(
            program,
            process.steps,
            records,
            timeline,
            _collect_previous_scores(records, outcomes, process),
            is_integrated=is_integrated,
            step_duration=process.step_duration,
        )
        ode_inputs = None
        if program.ode_system:
            ode_inputs = read_ode_inputs(program.ode_system, records, timeline, process.steps.row_index)
        term = LikelihoodTerm(
            **vars(process),
            transitions=transitions,
            ode_inputs=ode_inputs,
            has_unknown_switch_times=has_unknown_switch_times,
        )
        terms.append(term)
    return timeline, tuple(terms)


def _collect_previous_scores(
    records: Records, outcomes: list[BoundOutcome], process: OutcomeProcess
) -> dict[Leaf, FloatArray]:
    """Return the value on ``records`` of each input ``OUTCOME.prev`` of ``process``, for an outcome in ``outcomes``."""
    previous_scores: dict[Leaf, FloatArray] = {}
    for outcome in outcomes:
        leaf = Name(f"{outcome.name}.prev")
        if leaf in process.program.predictors.inputs:
            is_own_outcome = outcome.name == process.outcome_name
            previous_scores[leaf] = _find_previous_scores(records, outcome, is_own_outcome=is_own_outcome)
    return previous_scores


def _find_previous_scores(records: Records, outcome: BoundOutcome, *, is_own_outcome: bool) -> FloatArray:
    """Return the level index of the last score of ``outcome`` before each of ``records``, or NaN if it is unknown.

    Unless ``is_own_outcome``, that is the last score at an earlier time, so that the order of a visit's rows does not
    matter.
    """
    scale = outcome.scores.scale
    visits = outcome.scores.select_visits()
    codes = np.full(len(records.time), np.nan)
    codes[visits.row_index] = visits.code
    codes_by_subject = pd.Series(codes).groupby(records.subject)
    previous = codes_by_subject.ffill().groupby(records.subject).shift()
    if outcome.first_score.rule == "same":
        previous = previous.fillna(codes_by_subject.transform("first"))
    elif outcome.first_score.level_index is not None:
        previous = previous.fillna(outcome.first_score.level_index)
    previous_codes = previous.to_numpy()
    if not is_own_outcome:
        is_new_time = records.is_group_start | (np.diff(records.time, prepend=np.nan) > 0)
        first_rows_at_time = np.maximum.accumulate(np.where(is_new_time, np.arange(len(is_new_time)), 0))
        previous_codes = previous_codes[first_rows_at_time]
    return np.where(previous_codes < len(scale.levels), previous_codes, np.nan)
