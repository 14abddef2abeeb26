"""An outcome's likelihood as a product of processes, each a program and the observation steps that it scores.

The scores are one process. Others are a steady state that the family does not give, the onset of a sojourn model,
exits that the chain of scores does not hold, and whether a subject is ever affected. `ProcessRole` names them.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ordmark.arrays import BoolArray, IntArray
from ordmark.data import Records
from ordmark.errors import locate_errors_in_section
from ordmark.expressions import PREVIOUS_SCORE_INPUT
from ordmark.families import get_outcome_families
from ordmark.model.first_scores import FirstScoreRule, resolve_first_score
from ordmark.model.gaps import StepDuration, get_first_interval, resolve_step_duration, validate_gaps
from ordmark.model.name_resolution import NameScope
from ordmark.model.outcome_model import EventSummary, OutcomeModel, ProcessRole, ScoreSummary, bind_outcome_model
from ordmark.model.program import Program
from ordmark.model.scale import OrdinalScale
from ordmark.model.scores import Scores
from ordmark.model.steps import (
    STEADY_STATE_CODE,
    ObservationSteps,
    build_observation_steps,
    build_post_onset_steps,
    build_survival_steps,
    find_steps_before_onset,
    validate_transitions,
)
from ordmark.spec import Level

MixtureComponent: TypeAlias = Literal["affected", "unaffected"]

EVENT_PSEUDOCOUNT = 0.5  # added to a count of events, so that a hazard's initial rate is positive without any


@dataclass(frozen=True)
class OutcomeProcess:
    """One factor of an outcome's likelihood: a program, and the steps that it scores."""

    outcome_name: str
    role: ProcessRole
    program: Program
    steps: ObservationSteps
    mixture_component: MixtureComponent | None  # None if it applies to both, or if there is no mixture
    step_duration: StepDuration | None  # of a discrete-time chain of scores


@dataclass(frozen=True)
class BoundOutcome:
    """One outcome's scores, and the processes that explain them."""

    model: OutcomeModel
    scores: Scores
    scored_rows: IntArray  # the records that enter the likelihood
    processes: tuple[OutcomeProcess, ...]
    may_be_unaffected: BoolArray | None  # by subject, in a mixture

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def first_score(self) -> FirstScoreRule:
        return self.model.first_score

    @property
    def first_score_label(self) -> Level:
        """The first-score rule for display: its name, or the label of its level."""
        rule, level_index = self.first_score
        return rule if level_index is None else self.scores.scale.levels[level_index]

    @property
    def step_duration(self) -> StepDuration | None:
        """The step of the discrete-time chain of scores, or None if there is no such chain."""
        return next((process.step_duration for process in self.processes if process.step_duration), None)


def bind_outcome(scope: NameScope, name: str, records: Records, scores: Scores) -> BoundOutcome:
    """Bind the outcome ``name`` of ``scope`` to its ``scores`` in ``records``."""
    with locate_errors_in_section(f"outcome.{name}"):
        return _ProcessBuilder(scope, name, records, scores).build_outcome()


class _ProcessBuilder:
    """Assigns the observation steps of one outcome to its programs, and validates them."""

    def __init__(self, scope: NameScope, name: str, records: Records, scores: Scores) -> None:
        self.name = name
        self.records = records
        self.scores = scores
        self.scale = scores.scale
        self.section = scope.model.outcome[name]
        self.first_score = resolve_first_score(self.section, get_outcome_families(self.section)[0], self.scale.levels)
        self.steps = build_observation_steps(records, scores, self.first_score, self.section.first_interval)
        self.model = bind_outcome_model(scope, name, self.scale, self._summarize_scores())
        self.processes: list[OutcomeProcess] = []
        self.affected_component: MixtureComponent | None = "affected" if self.section.unaffected else None

    def build_outcome(self) -> BoundOutcome:
        """Return the outcome with all its processes."""
        if not self.model.is_graded:
            self._validate_first_intervals(self.steps.score_code > 0, "an event")
            self._add_survival("exits", self.steps, self.steps.score_code, self.affected_component)
        elif not self.model.is_discrete_time and "onset" not in self.model.programs:
            self._validate_first_intervals(self.steps.score_code >= 0, "the first score")
            self._add_scores(self.steps)
            self._add_exits("stayer exits", "unaffected")
        else:
            self._add_visits()
            self._add_exits("exits", None)
        may_be_unaffected = self._add_mixture() if self.section.unaffected else None
        return BoundOutcome(self.model, self.scores, self.steps.row_index, tuple(self.processes), may_be_unaffected)

    def _summarize_scores(self) -> ScoreSummary:
        """Return the statistics from which initial values are chosen."""
        exits = {}
        for exit_index in range(len(self.scale.exits)):
            is_this_exit = self.steps.score_code == len(self.scale.levels) + exit_index
            exits[exit_index] = self._summarize_events(self.steps, is_this_exit)
        onset = EventSummary()
        if len(get_outcome_families(self.section)) > 1:
            onset_steps = self._select_onset_steps(self._build_visit_steps())
            onset = self._summarize_events(onset_steps, onset_steps.score_code > 0)
        return ScoreSummary(self.scores.summarize_observed(self.records), exits, onset)

    def _summarize_events(self, steps: ObservationSteps, is_event: BoolArray) -> EventSummary:
        """Return the crude rate and the median time of the events that end the ``steps`` in ``is_event``."""
        end_times = self.records.time[steps.row_index]
        time_at_risk = float((end_times - steps.start_time).sum()) or 1
        event_times = end_times[is_event & (end_times > 0)]
        median_time = float(np.median(event_times)) if event_times.size else time_at_risk
        return EventSummary((is_event.sum() + EVENT_PSEUDOCOUNT) / time_at_risk, median_time)

    def _build_visit_steps(self) -> ObservationSteps:
        """Return the steps from visit to visit, coded on the scale without its exits."""
        visits = self.scores.select_visits()
        steps = build_observation_steps(self.records, visits, self.first_score, self.section.first_interval)
        return steps._replace(
            previous_code=self._recode_without_exits(steps.previous_code),
            score_code=self._recode_without_exits(steps.score_code),
        )

    def _recode_without_exits(self, codes: IntArray) -> IntArray:
        """Return the ``codes`` of levels and sets as codes on the scale without its exits."""
        return np.where(codes < len(self.scale.levels), codes, codes - len(self.scale.exits))

    def _select_onset_steps(self, steps: ObservationSteps) -> ObservationSteps:
        """Return the ``steps`` up to each subject's onset, whose hazard starts at time 0."""
        steps = steps.select_steps(find_steps_before_onset(self.records, steps))
        is_first = _is_first_score(steps, self.scores)
        first_start_times = np.minimum(self.records.time[steps.row_index], 0)
        return steps._replace(start_time=np.where(is_first, first_start_times, steps.start_time))

    def _add_process(
        self,
        role: ProcessRole,
        steps: ObservationSteps,
        component: MixtureComponent | None,
        step_duration: StepDuration | None = None,
    ) -> None:
        """Add a process in which the program with ``role`` scores ``steps``, in the mixture ``component``.

        ``step_duration`` is that of a discrete-time chain.
        """
        program = self.model.programs[role]
        self.processes.append(OutcomeProcess(self.name, role, program, steps, component, step_duration))

    def _add_visits(self) -> None:
        """Add the scores apart from the exits: in discrete time, or in a sojourn model."""
        steps = self._build_visit_steps()
        if "onset" in self.model.programs:
            scale = OrdinalScale(self.scale.levels, sets=self.scale.sets)
            self._add_onset(self._select_onset_steps(steps), scale)
            is_before_onset = find_steps_before_onset(self.records, steps)
            # The program's scale ends with one more set, which holds the levels above the lowest.
            steps = build_post_onset_steps(steps, is_before_onset, above_lowest_code=len(scale.labels))
        self._add_scores(steps)

    def _add_scores(self, steps: ObservationSteps) -> None:
        """Add the process that scores ``steps``, and any separate process for those drawn from the steady state."""
        self._validate_score_steps(steps)
        if "steady state" in self.model.programs:
            is_steady_state = steps.previous_code == STEADY_STATE_CODE
            self._add_process("steady state", steps.select_steps(is_steady_state), self.affected_component)
            steps = steps.select_steps(~is_steady_state)
        if self.model.is_discrete_chain:
            self._add_discrete_chain(steps)
        else:
            self._add_process("scores", steps, self.affected_component)

    def _add_discrete_chain(self, steps: ObservationSteps) -> None:
        """Add the discrete-time chain that scores ``steps``, with its step duration resolved."""
        visits = self.scores.select_visits()
        has_time = self.records.time_column is not None
        step_duration = resolve_step_duration(self.section, visits.compute_gaps(self.records), has_time=has_time)
        first_interval = get_first_interval(self.section, self.first_score, step_duration)
        if first_interval:
            first_start_times = self.records.time[steps.row_index] - first_interval
            is_first = _is_first_score(steps, visits)
            steps = steps._replace(start_time=np.where(is_first, first_start_times, steps.start_time))
        observed_steps = steps.select_steps(steps.weight > 0)  # without the divisor that repeats an onset's step
        validate_gaps(self.records, observed_steps.row_index, observed_steps.start_time, step_duration)
        self._add_process("scores", steps, self.affected_component, step_duration)

    def _add_onset(self, steps: ObservationSteps, scale: OrdinalScale) -> None:
        """Add the time to onset, from the ``steps`` up to it, whose scores are codes on ``scale``."""
        is_onset = steps.score_code > 0
        is_ambiguous = is_onset & scale.membership_matrix[steps.score_code, 0]
        problem = "this set holds the lowest level, so it hides whether the onset has passed."
        self._reject_rows(steps.row_index[is_ambiguous], problem)
        end_times = self.records.time[steps.row_index]
        is_early = is_onset & ((end_times <= 0) | (end_times == steps.start_time))
        if is_early.any():
            hint = 'The onset takes time, and its hazard starts at 0. Use first = "condition" if it may have passed.'
            row = int(steps.row_index[is_early][0])
            self.records.table.raise_row_error([row], f"the first score above the lowest is too early. {hint}")
        self._add_survival("onset", steps, np.minimum(steps.score_code, 1), self.affected_component)

    def _add_exits(self, role: ProcessRole, component: MixtureComponent | None) -> None:
        """Add the exits as a separate process in the mixture ``component``, if there is a program with ``role``."""
        if role in self.model.programs:
            codes = self.steps.score_code
            event_codes = np.where(self.scale.is_exit(codes), codes - len(self.scale.levels) + 1, 0)
            self._add_survival(role, self.steps, event_codes, component)

    def _add_survival(
        self, role: ProcessRole, steps: ObservationSteps, event_codes: IntArray, component: MixtureComponent | None
    ) -> None:
        """Add the time-to-event process with ``role`` over ``steps``, in the mixture ``component``.

        ``event_codes`` holds, for each step, 0 for no event or else the code of the exit that ends it.
        """
        program = self.model.programs[role]
        merge_event_free = not program.has_time_varying_rates
        steps = build_survival_steps(self.records, steps, event_codes, merge_event_free=merge_event_free)
        validate_transitions(self.records, steps, program.scale, allowed_transitions=())
        self._add_process(role, steps, component)

    def _add_mixture(self) -> BoolArray:
        """Add the probability of each mixture component, and return whether each subject may be unaffected.

        A subject whose first score is conditioned on, and is above the lowest level, is known to be affected, and so
        has no mixture term.
        """
        scores = self.scores
        subject_count = len(self.records.ids)
        is_compatible = self.scale.membership_matrix[scores.code, 0]  # with being unaffected
        if self.model.is_graded:
            is_compatible |= self.scale.is_exit(scores.code)
        may_be_unaffected = np.bincount(scores.subject_index[~is_compatible], minlength=subject_count) == 0

        has_scored_step = np.isin(scores.subject_index, self.records.subject[self.steps.row_index])
        has_mixture_term = scores.is_group_start & has_scored_step
        if self.first_score.is_conditioned_on:
            has_mixture_term &= is_compatible
        rows = scores.row_index[has_mixture_term]
        subjects = self.records.subject[rows]

        # On the mixture's scale, code 0 is unaffected and code 1 is affected.
        unaffected_steps = ObservationSteps(
            row_index=rows,
            previous_code=np.zeros(len(rows), dtype=np.int64),
            score_code=np.zeros(len(rows), dtype=np.int64),
            start_time=self.records.time[rows],
            is_exact_event=np.zeros(len(rows), dtype=bool),
            weight=np.ones(len(rows)),
        )
        affected_steps = unaffected_steps._replace(score_code=np.ones(len(rows), dtype=np.int64))
        self._add_process("mixture", unaffected_steps.select_steps(may_be_unaffected[subjects]), "unaffected")
        self._add_process("mixture", affected_steps, "affected")
        return may_be_unaffected & np.isin(np.arange(subject_count), subjects)

    def _validate_score_steps(self, steps: ObservationSteps) -> None:
        """Raise `InputError` if the program of the scores cannot score ``steps``, or start from a first score."""
        program = self.model.programs["scores"]
        if program.is_continuous_time:
            validate_transitions(self.records, steps, program.scale, self.model.allowed_transitions)
            if PREVIOUS_SCORE_INPUT in program.predictors.inputs:
                follows_set = steps.previous_code >= program.scale.state_count
                self._reject_rows(steps.row_index[follows_set], "the model uses prev, but the score before is a set.")
        if self.first_score.rule == "level":
            return
        first_scores = self.scores.select_rows(self.scores.is_group_start)
        if program.depends_on_previous:
            is_invalid = first_scores.code >= program.level_count
        else:
            is_invalid = ~self.scale.is_visit(first_scores.code)
        problem = "a subject's first score must be a single level, unless first is a level."
        self._reject_rows(first_scores.row_index[is_invalid], problem)

    def _validate_first_intervals(self, needs_time: BoolArray, score_description: str) -> None:
        """Raise `InputError` if a subject's first step is in ``needs_time`` and has a length of 0.

        ``score_description`` names that step's score in the message.
        """
        steps = self.steps
        is_transition = needs_time & (steps.previous_code != STEADY_STATE_CODE)
        is_instantaneous = steps.start_time == self.records.time[steps.row_index]
        rows = steps.row_index[is_transition & is_instantaneous & _is_first_score(steps, self.scores)]
        if not rows.size:
            return
        if self.model.is_graded:
            level_index = self.first_score.level_index
            first = "same" if level_index is None else self.scale.levels[level_index]
            problem = (
                f"first = {first!r} puts a previous score at time 0. Under [outcome.{self.name}], set first_interval "
                'to the time between them, or use first = "condition".'
            )
        else:
            problem = "the hazard starts at time 0. Correct the time, or leave the subject out."
        time = self.records.time[rows[0]]
        self.records.table.raise_row_error([int(rows[0])], f"{score_description} is at time {time:g}, but {problem}")

    def _reject_rows(self, rows: IntArray, problem: str) -> None:
        """Raise `InputError` with ``problem`` at the first of ``rows``, if there is one."""
        if rows.size:
            self.records.table.raise_row_error([int(rows[0])], f"{problem} Change the model, or leave the row out.")


def _is_first_score(steps: ObservationSteps, scores: Scores) -> BoolArray:
    """Return whether each of ``steps`` ends at its subject's first row in ``scores``."""
    return np.isin(steps.row_index, scores.row_index[scores.is_group_start])
