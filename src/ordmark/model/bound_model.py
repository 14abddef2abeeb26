"""A model with its names, scales and parameters resolved. It holds no rows, so every simulation can share it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.data import Table
from ordmark.errors import ModelError, locate_errors_in_section
from ordmark.expressions import Leaf, Name
from ordmark.families import is_event_outcome
from ordmark.model.conventions import StudyConventions
from ordmark.model.gaps import resolve_step_duration
from ordmark.model.name_resolution import NameScope
from ordmark.model.outcome_model import (
    OutcomeModel,
    ScoreSummary,
    bind_outcome_model,
    list_input_columns,
    validate_outcome_inputs,
)
from ordmark.model.parameter_space import ParameterSpace
from ordmark.model.parameters import build_parameter_space
from ordmark.model.program import OdeSystem, Program
from ordmark.model.scale import OrdinalScale, make_scale
from ordmark.spec import Model


@dataclass(frozen=True)
class BoundModel:
    """A model that is resolved against the columns of a data set.

    Attributes:
        specification: The model as specified, with the defaults that the data imply.
        outcomes: The resolved outcomes, by name.
        parameter_space: The parameters that the outcomes use.
        conventions: The visit schedule, baseline and dosing of the study that the model was bound to.
    """

    specification: Model
    outcomes: dict[str, OutcomeModel]
    parameter_space: ParameterSpace
    conventions: StudyConventions = field(default_factory=StudyConventions)

    @property
    def terminal_outcomes(self) -> list[str]:
        """The names of the outcomes whose exits end all other outcomes."""
        return [name for name, outcome in self.outcomes.items() if outcome.is_terminal]

    @property
    def programs(self) -> list[Program]:
        return [program for outcome in self.outcomes.values() for program in outcome.programs.values()]

    @property
    def ode_systems(self) -> list[OdeSystem]:
        """The distinct systems of differential equations that the programs need."""
        return list(dict.fromkeys(program.ode_system for program in self.programs if program.ode_system))

    @property
    def state_names(self) -> list[str]:
        """The names of the dynamic states in `ode_systems`, without duplicates."""
        return list(dict.fromkeys(state.name for system in self.ode_systems for state in system.derivatives.states))

    @property
    def sampled_states(self) -> dict[str, list[str]]:
        """By outcome, the states that it reads only at its visits or steps. Outcomes with no such state are omitted."""
        states_by_outcome = {}
        for name, outcome in self.outcomes.items():
            state_names = []
            for program in outcome.programs.values():
                if not outcome.is_integrated(program) and not program.is_stationary:
                    state_names += [state.name for state in program.predictors.states]
            if state_names:
                states_by_outcome[name] = list(dict.fromkeys(state_names))
        return states_by_outcome

    @property
    def used_columns(self) -> set[str]:
        """The names of the columns that the formulas read."""
        return {column.name for column in list_input_columns(self.outcomes.values())}

    def get_typical_visit_gap(self, name: str) -> float | None:
        """Return the study's median gap between visits of outcome ``name``, or else its step duration, or else None."""
        usual_visits = self.conventions.usual_visits.get(name)
        if usual_visits and usual_visits.gap:
            return usual_visits.gap
        step = self.outcomes[name].step_duration
        return step if isinstance(step, float) else None

    def get_exact_exit_mask(self, name: str) -> BoolArray:
        """Return whether each exit of outcome ``name`` has an exact time: as in the study, or else as specified."""
        outcome = self.outcomes[name]
        is_exact_in_study = self.conventions.exact_exits.get(name, {})
        is_exact = []
        for exit_name in outcome.scale.exits:
            section = outcome.section.exit.get(exit_name, outcome.section)
            is_specified_exact = bool(section.event or not section.interval)
            is_exact.append(is_exact_in_study.get(exit_name, is_specified_exact))
        return np.array(is_exact, dtype=bool)

    def with_conventions(self, conventions: StudyConventions) -> "BoundModel":
        """Return a copy of the model for a study with these ``conventions``."""
        return replace(self, conventions=conventions)

    def resolve_step_durations(self, gaps: Mapping[str, FloatArray], *, has_time: bool) -> "BoundModel":
        """Return a copy of the model in which each discrete-time chain specifies its step.

        The default step is inferred from ``gaps``, which holds the times between visits by outcome. ``has_time`` is
        whether the data have a time column.
        """
        specification = self.specification
        outcomes = dict(self.outcomes)
        for name, outcome in self.outcomes.items():
            if outcome.is_discrete_chain:
                with locate_errors_in_section(f"outcome.{name}"):
                    step = resolve_step_duration(outcome.section, gaps[name], has_time=has_time)
                specification = specification.update_outcome(name, step=step)
                outcomes[name] = replace(outcome, section=specification.outcome[name])
        return replace(self, specification=specification, outcomes=outcomes)

    def find_dependent_inputs(self, columns: Collection[str], *, with_doses: bool) -> set[Leaf]:
        """Return the formula inputs that depend on ``columns``, directly or through states and previous scores.

        ``with_doses`` adds the inputs that depend on a design's dose events, which enter the first dosed state.
        """
        folded_names = {name.casefold() for name in columns}
        input_columns = list_input_columns(self.outcomes.values())
        dependents: set[Leaf] = {column for column in input_columns if column.name.casefold() in folded_names}
        if with_doses and self.specification.dosed_states:
            dependents.add(Name(self.specification.dosed_states[0]))
        while True:
            direct_dependents = self._find_direct_dependents(dependents)
            if direct_dependents <= dependents:
                return dependents
            dependents |= direct_dependents

    def _find_direct_dependents(self, inputs: Collection[Leaf]) -> set[Leaf]:
        """Return the states and previous scores whose own formulas use any of ``inputs``."""
        dependents: set[Leaf] = set()
        for system in self.ode_systems:
            for formulas in (system.derivatives, system.initial_conditions):
                compute_degree = formulas.make_degree_function(list(inputs))
                for state, expression in zip(system.derivatives.states, formulas.expressions, strict=True):
                    if compute_degree(expression) > 0:
                        dependents.add(state)
        for name, outcome in self.outcomes.items():
            if outcome.depends_on(inputs):
                dependents.add(Name(f"{name}.prev"))
        return dependents


def bind_model(model: Model, table: Table, time_column: str | None, scales: Mapping[str, OrdinalScale]) -> BoundModel:
    """Return ``model`` resolved against the column names of ``table``, whose times are in ``time_column``.

    ``scales`` holds each outcome's scale by name. No row is read, so default initial values do not reflect the data.
    """
    scope = NameScope(model, table, time_column)
    outcomes = {}
    used_names: list[str] = []
    for name, scale in scales.items():
        outcome = bind_outcome_model(scope, name, scale, ScoreSummary.make_empty(len(scale.levels)))
        validate_outcome_inputs(outcome, scope)
        outcomes[name] = outcome
        for program in outcome.programs.values():
            used_names += program.params_and_etas
    parameter_space, _ = build_parameter_space(model, scope.family_parameters, used_names)
    return BoundModel(model, outcomes, parameter_space)


def make_specified_scale(model: Model, name: str) -> OrdinalScale:
    """Return the scale that ``model`` specifies for the outcome ``name``."""
    section = model.outcome[name]
    with locate_errors_in_section(f"outcome.{name}"):
        if not section.levels and not is_event_outcome(section.family):
            raise ModelError("levels", "a design has no scores to take the scale from. State it, as in [0, 1, 2, 3].")
        return make_scale(section, section.levels or ())
