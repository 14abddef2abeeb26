"""One outcome's equations, resolved into programs. They depend on the columns and the scale, and on no row."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ordmark.errors import ModelError, locate_errors_in_section
from ordmark.expressions import PREVIOUS_SCORE_INPUT, TIME_INPUT, Column, Expression, Leaf, Name
from ordmark.families import (
    HAZARD_KEYS_BY_FORM,
    MIXTURE_FAMILY,
    TTE_FAMILY,
    Family,
    ObservedScores,
    OutcomeKind,
    build_hazard_terms,
    get_hazard_form,
    get_outcome_families,
)
from ordmark.model.first_scores import FirstScoreRule, resolve_first_score
from ordmark.model.gaps import StepDuration, get_first_interval
from ordmark.model.name_resolution import FormulaBinder, NameScope
from ordmark.model.program import Program
from ordmark.model.scale import OrdinalScale
from ordmark.spec import Exit, Outcome

# What one factor of an outcome's likelihood models:
# - "scores": the transitions between scores, including exits if a single continuous-time chain holds both.
# - "steady state": the first score, if the family does not give its distribution directly.
# - "onset": the time of the first score above the lowest level, in a sojourn model.
# - "exits": the exits or the event that the program of the scores does not hold.
# - "stayer exits": the exits of an unaffected subject, if the program of the scores holds those of the others.
# - "mixture": whether a subject is unaffected.
ProcessRole: TypeAlias = Literal["scores", "steady state", "onset", "exits", "stayer exits", "mixture"]


class EventSummary(NamedTuple):
    """The events per unit of time at risk, and their median time, from which a hazard's initial values are chosen."""

    rate: float = 1.0
    median_time: float = 1.0


@dataclass(frozen=True)
class ScoreSummary:
    """The statistics of an outcome's data from which unspecified initial values are chosen.

    Attributes:
        observed_scores: The single-level scores, and each pair of consecutive ones.
        exits: The summary of each exit, by its index in the scale's exits.
        onset: The summary of the onsets, in a sojourn model.
    """

    observed_scores: ObservedScores
    exits: Mapping[int, EventSummary] = field(default_factory=dict)
    onset: EventSummary = field(default_factory=EventSummary)

    @classmethod
    def make_empty(cls, level_count: int) -> "ScoreSummary":
        """Return the summary of no scores on a scale of ``level_count`` levels."""
        no_scores = np.zeros(0, dtype=np.int64)
        return cls(ObservedScores(level_count, no_scores, no_scores, no_scores, np.zeros(0)))


@dataclass(frozen=True)
class OutcomeModel:
    """An outcome's ``section`` of the model, with its scale, its first-score rule and its ``programs``."""

    name: str
    section: Outcome
    scale: OrdinalScale
    first_score: FirstScoreRule
    programs: dict[ProcessRole, Program]
    allowed_transitions: tuple[tuple[int, int], ...]  # pairs (from, to) of level indices, or () to allow all

    @property
    def level_count(self) -> int:
        return len(self.scale.levels)

    @property
    def is_graded(self) -> bool:
        """Whether it has scores, and is not only a time to an event."""
        return self.level_count > 1

    @property
    def is_discrete_time(self) -> bool:
        """Whether its scores have probabilities rather than rates, and so read their inputs at single times."""
        return self.is_graded and not self.programs["scores"].is_continuous_time

    @property
    def is_discrete_chain(self) -> bool:
        """Whether its scores change in discrete steps, each of which depends on the previous score."""
        return self.is_discrete_time and self.programs["scores"].depends_on_previous

    @property
    def step_duration(self) -> StepDuration | None:
        """The specified step of a discrete-time chain."""
        return self.section.step if self.is_discrete_chain else None

    @property
    def is_terminal(self) -> bool:
        """Whether it has exits that end the subject's other outcomes and doses."""
        return bool(self.scale.exits) and self.section.terminal is not False

    @property
    def starts_at_zero(self) -> bool:
        """Whether its first interval begins at time 0, whenever the first visit is."""
        interval = get_first_interval(self.section, self.first_score, self.step_duration)
        return self.first_score.rule in ("same", "level") and not interval

    @property
    def has_end_rates(self) -> bool:
        """Whether it has rates that vary, and takes them from the end of each interval."""
        return self.section.rates == "end" and any(program.has_time_varying_rates for program in self.programs.values())

    def is_integrated(self, program: Program) -> bool:
        """Return whether the rates of ``program`` vary, and are integrated over each interval."""
        return program.has_time_varying_rates and self.section.rates == "integrated"

    def depends_on(self, inputs: Collection[Leaf]) -> bool:
        """Return whether any of ``inputs`` acts on the scores, or on the event of an outcome without grades.

        The hazards of a graded outcome's exits do not count.
        """
        for role, program in self.programs.items():
            compute_degree = program.predictors.make_degree_function(list(inputs))
            for term, expression in zip(program.predictor_terms, program.predictors.expressions, strict=True):
                is_exit_term = self.is_graded and term.hazard_index is not None and role != "onset"
                if not is_exit_term and compute_degree(expression) > 0:
                    return True
        return False


def bind_outcome_model(scope: NameScope, name: str, scale: OrdinalScale, summary: ScoreSummary) -> OutcomeModel:
    """Return the outcome ``name`` of ``scope`` on ``scale``, with initial values from ``summary``."""
    with locate_errors_in_section(f"outcome.{name}"):
        return _ProgramBuilder(scope, name, scale, summary).build_outcome()


def validate_outcome_inputs(outcome: OutcomeModel, scope: NameScope) -> None:
    """Raise `ModelError` if ``outcome`` reads its own score column, or reads ``t`` and ``scope`` has no time."""
    location = f"[outcome.{outcome.name}]"
    score_column = scope.table.find_column(outcome.section.column or outcome.name)
    inputs = [leaf for program in outcome.programs.values() for leaf in program.predictors.inputs]
    if TIME_INPUT in inputs and scope.time_column is None:
        raise ModelError(location, "t needs a time column. Name it under [data] time.")
    if any(isinstance(leaf, Column) and leaf.name == score_column for leaf in inputs):
        raise ModelError(location, f"{score_column} cannot explain itself. For the previous score, write prev.")


def list_input_columns(outcomes: Iterable[OutcomeModel]) -> list[Column]:
    """Return each way in which the formulas of ``outcomes`` read a column: as a number, or compared with a text."""
    programs = [program for outcome in outcomes for program in outcome.programs.values()]
    formula_sets = [program.predictors for program in programs]
    for program in programs:
        if program.ode_system:
            formula_sets += [program.ode_system.derivatives, program.ode_system.initial_conditions]
    inputs = [leaf for formulas in formula_sets for leaf in formulas.inputs]
    return list(dict.fromkeys(leaf for leaf in inputs if isinstance(leaf, Column)))


class _ProgramBuilder:
    """Builds the program of each process of one outcome."""

    def __init__(self, scope: NameScope, name: str, scale: OrdinalScale, summary: ScoreSummary) -> None:
        self.scope = scope
        self.name = name
        self.scale = scale
        self.summary = summary
        self.section = scope.model.outcome[name]
        self.section_name = f"outcome.{name}"
        self.prefix = f"{name}." if len(scope.model.outcome) > 1 else ""
        families = get_outcome_families(self.section)
        self.score_family = families[-1]
        self.has_onset = len(families) > 1
        self.first_score = resolve_first_score(self.section, families[0], scale.levels)
        self.programs: dict[ProcessRole, Program] = {}
        self.allowed_transitions: tuple[tuple[int, int], ...] = ()

    def build_outcome(self) -> OutcomeModel:
        """Return the outcome with all its programs."""
        if self.score_family.kind is OutcomeKind.EVENT:
            self._add_single_event("exits", self.section, "constant", self.summary.exits.get(0, EventSummary()))
        elif self.score_family.is_continuous_time and not self.has_onset:
            self._add_scores(self.scale)
            if self.section.unaffected:
                self._add_exits("stayer exits", previous_score=0.0)
        else:
            sets = self.scale.sets
            if self.has_onset:
                self._add_onset()
                sets += (("above the lowest", tuple(range(1, len(self.scale.levels)))),)
            self._add_scores(OrdinalScale(self.scale.levels, sets=sets))
            self._add_exits("exits", previous_score=Name(f"{self.name}.prev"))
        if self.section.unaffected:
            self._add_mixture()
        return OutcomeModel(
            self.name, self.section, self.scale, self.first_score, self.programs, self.allowed_transitions
        )

    def _add_scores(self, scale: OrdinalScale) -> None:
        """Add the program of the scores on ``scale``, and that of a steady state which the family does not give."""
        family = self.score_family
        binder = FormulaBinder(self.scope, len(scale.levels))
        terms = family.build_terms(self.section, self.summary.observed_scores)
        binder.add_terms(terms, self.section_name, self.prefix)
        chain = _make_program(binder, family, OrdinalScale(scale.levels, sets=scale.sets))
        self.programs["scores"] = chain
        self.allowed_transitions = terms.transitions
        if scale.exits:
            hazard_forms = self._bind_hazards(binder, [float(level) for level in range(len(scale.levels))])
            self.programs["scores"] = _make_program(binder, family, scale, hazard_forms)
        if self.first_score.rule != "steady":
            return
        has_previous_in_formula = (
            PREVIOUS_SCORE_INPUT in chain.predictors.inputs and PREVIOUS_SCORE_INPUT not in terms.inputs
        )
        if has_previous_in_formula and chain.is_continuous_time:
            hint = 'Set "condition", "same" or a level.'
            raise ModelError("first", f"the model uses prev, which a first score lacks. {hint}")
        if has_previous_in_formula or not family.has_marginal_distribution:
            self.programs["steady state"] = replace(chain, scale=OrdinalScale(scale.levels), is_stationary=True)

    def _add_onset(self) -> None:
        """Add the program of a sojourn model's onset, whose hazard takes its keys from the outcome's section."""
        scores_read_rate = self.score_family.reads_key("rate")
        hazard_keys = set(Exit.model_fields) - {"effect"}
        if scores_read_rate:
            hazard_keys.discard("rate")
        section = Exit(**self.section.model_dump(include=hazard_keys, exclude_defaults=True))
        if scores_read_rate and self.section.rate:
            form = get_hazard_form(section, "weibull")
            if "rate" in HAZARD_KEYS_BY_FORM[form]:
                hint = 'For the CTMM, use rate_0_1 and its like. For the onset, write hazard = "an expression".'
                raise ModelError("rate", f"this could be the onset's rate or the CTMM's. {hint}")
        self._add_single_event("onset", section, "weibull", self.summary.onset)

    def _add_single_event(self, role: ProcessRole, section: Exit, default_form: str, summary: EventSummary) -> None:
        """Add under ``role`` the time to the one event of ``section``, whose parameters are the outcome's own.

        The hazard has ``default_form`` unless the section names another, and initial values from ``summary``.
        """
        binder = FormulaBinder(self.scope, len(self.scale.levels))
        form = get_hazard_form(section, default_form)
        terms = build_hazard_terms(section, form, summary.rate, summary.median_time)
        binder.add_terms(terms, self.section_name, self.prefix, hazard_index=(0, 0), previous_score=0.0)
        scale = OrdinalScale(("waiting",), exits=("event",))
        self.programs[role] = _make_program(binder, TTE_FAMILY, scale, (form,))

    def _add_exits(self, role: ProcessRole, previous_score: Expression) -> None:
        """Add under ``role`` any exits as a process apart from the scores, with ``previous_score`` for ``prev``."""
        if self.scale.exits:
            binder = FormulaBinder(self.scope, len(self.scale.levels))
            hazard_forms = self._bind_hazards(binder, [previous_score])
            scale = OrdinalScale(("followed",), exits=self.scale.exits)
            self.programs[role] = _make_program(binder, TTE_FAMILY, scale, hazard_forms)

    def _bind_hazards(self, binder: FormulaBinder, previous_scores: list[Expression]) -> tuple[str, ...]:
        """Add to ``binder`` each exit's hazard from each of ``previous_scores``, and return the hazards' forms."""
        forms = []
        for exit_index, (name, section) in enumerate(self.section.exit.items()):
            section_name = f"{self.section_name}.exit.{name}"
            form = get_hazard_form(section, "constant")
            summary = self.summary.exits.get(exit_index, EventSummary())
            with locate_errors_in_section(section_name):
                terms = build_hazard_terms(section, form, summary.rate, summary.median_time)
            for level_index, previous_score in enumerate(previous_scores):
                binder.add_terms(
                    terms,
                    section_name,
                    prefix=f"{self.prefix}{name}.",
                    hazard_index=(exit_index, level_index),
                    previous_score=previous_score,
                    is_private=True,
                )
            forms.append(form)
        return tuple(forms)

    def _add_mixture(self) -> None:
        """Add the program of the probability that a subject is unaffected."""
        if self.scope.model.data.occasion:
            raise ModelError("unaffected", "a mixture is not supported with [data] occasion. Remove one of the keys.")
        binder = FormulaBinder(self.scope, len(self.scale.levels))
        terms = MIXTURE_FAMILY.build_terms(self.section, self.summary.observed_scores)
        binder.add_terms(terms, self.section_name, self.prefix, previous_score=0.0)
        self.programs["mixture"] = _make_program(binder, MIXTURE_FAMILY, OrdinalScale(("unaffected", "affected")))
        if self.programs["mixture"].ode_system:
            raise ModelError("unaffected", "it holds for a whole subject, so it cannot use a state. Use covariates.")


def _make_program(
    binder: FormulaBinder, family: Family, scale: OrdinalScale, hazard_forms: tuple[str, ...] = ()
) -> Program:
    """Return the program of ``family`` on ``scale``, with the formulas in ``binder`` and exits of ``hazard_forms``."""
    predictors, ode_system = binder.build_formulas()
    return Program(
        family=family,
        scale=scale,
        direct_parameters=tuple(binder.direct_parameters),
        predictor_terms=tuple(binder.predictor_terms),
        predictors=predictors,
        ode_system=ode_system,
        hazard_forms=hazard_forms,
    )
