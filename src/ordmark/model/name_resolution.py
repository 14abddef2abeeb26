"""Resolution of the names in an outcome's formulas to parameters, definitions, states and columns."""

import graphlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ordmark.data import Table
from ordmark.errors import ModelError, format_list, suggest_name
from ordmark.expressions import (
    PREVIOUS_SCORE_INPUT,
    TIME_INPUT,
    Call,
    Column,
    Expression,
    Formulas,
    Leaf,
    Name,
    parse_expression,
    resolve_missing_tests,
    substitute_leaves,
    walk_expression,
)
from ordmark.families import FamilyParameter, FamilyTerms, is_event_outcome
from ordmark.model.program import OdeSystem, PredictorTerm
from ordmark.spec import Model

# Pairs of a name and the expression that replaces it in one formula, and in the definitions that the formula uses.
NameSubstitutions = tuple[tuple[str, Expression], ...]


@dataclass(frozen=True)
class NameScope:
    """What the names in a model's formulas can refer to.

    Attributes:
        model: The model, which declares parameters, random effects, definitions and states.
        table: The data, of which only the column names are read.
        time_column: The column that ``t`` stands for, or None.
        family_parameters: The parameters that families add, by full name. Binding fills this in.
        text_comparison_locations: The location in the model of each comparison of a column with a text. Binding fills
            this in.
    """

    model: Model
    table: Table
    time_column: str | None
    family_parameters: dict[str, FamilyParameter] = field(default_factory=dict)
    text_comparison_locations: dict[Column, str] = field(default_factory=dict)


class _DefinitionInstance(NamedTuple):
    """An entry of [define], under the substitutions of a formula that uses it."""

    name: str
    substitutions: NameSubstitutions


@dataclass
class FormulaBinder:
    """Collects and resolves the formulas of one program.

    Attributes:
        scope: What names can refer to.
        level_count: The number of levels, which is the length of any list that is indexed by ``prev``.
        direct_parameters: The parameters that the family reads directly, each as (family's name, full name).
        predictor_terms: What each of ``expressions`` is to the family or to a hazard.
        expressions: The resolved formulas.
        definition_instances: The definitions in use, by a unique name for each set of substitutions.
    """

    scope: NameScope
    level_count: int
    direct_parameters: list[tuple[str, str]] = field(default_factory=list)
    predictor_terms: list[PredictorTerm] = field(default_factory=list)
    expressions: list[Expression] = field(default_factory=list)
    definition_instances: dict[str, _DefinitionInstance] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        return self.scope.model

    def add_terms(
        self,
        terms: FamilyTerms,
        section_name: str,
        prefix: str,
        *,
        hazard_index: tuple[int, int] | None = None,
        previous_score: Expression = PREVIOUS_SCORE_INPUT,
        is_private: bool = False,
    ) -> None:
        """Add the parameters, predictors and inputs of a family or of a hazard.

        Args:
            terms: What the family or the hazard reads.
            section_name: Its section of the model, as in ``outcome.DV``, for error messages.
            prefix: What precedes each parameter's name, unless the model declares the bare name for outcomes to share.
            hazard_index: For a hazard, the indices of its exit and of the level that it leads from.
            previous_score: What ``prev`` stands for in the formulas.
            is_private: Whether the parameters take ``prefix`` even if the model declares their bare names.
        """
        shared_names = () if is_private else (*self.model.parameters, *self.model.define)
        full_names = {name: name if name in shared_names else prefix + name for name in terms.parameters}
        self._add_parameters(terms, full_names, section_name)
        substitutions: NameSubstitutions = tuple(
            (name, Name(full_name)) for name, full_name in full_names.items() if name != full_name
        )
        if previous_score != PREVIOUS_SCORE_INPUT:
            substitutions += (("prev", previous_score),)
        for name, predictor in terms.predictors.items():
            aliases = tuple((alias, Name(full_names[parameter])) for alias, parameter in predictor.aliases)
            location = f"[{section_name}] {predictor.key}"
            if predictor.is_specified:
                self.expressions.append(self._resolve_formula(predictor.formula, location, substitutions + aliases))
            else:
                self.expressions.append(self._resolve_declared_name(full_names[name], substitutions + aliases))
            term = PredictorTerm(
                name=name,
                hazard_index=hazard_index,
                kind=predictor.kind,
                location=location,
                intercept_signs=tuple((full_names[parameter], sign) for parameter, sign in predictor.intercept_signs),
                constant_weights=tuple(
                    (full_names[parameter], weight) for parameter, weight in predictor.constant_weights
                ),
                has_added_effect=predictor.has_added_effect,
            )
            self.predictor_terms.append(term)
        self.expressions += terms.inputs
        self.predictor_terms += [PredictorTerm(leaf.name, hazard_index) for leaf in terms.inputs]

    def build_formulas(self) -> tuple[Formulas, OdeSystem | None]:
        """Return the predictors, and the differential equations of any states that they use."""
        predictors = self._add_dependencies(self.expressions)
        ode_system = self._build_ode_system(predictors.states) if predictors.states else None
        return predictors, ode_system

    def _add_parameters(self, terms: FamilyTerms, full_names: dict[str, str], section_name: str) -> None:
        """Register the parameters of ``terms`` under their ``full_names``, for the section ``section_name``.

        A definition may take a parameter's name only if that parameter is also a predictor.
        """
        for name, parameter in terms.parameters.items():
            full_name = full_names[name]
            is_direct = name not in terms.predictors
            conflicts_with_definition = is_direct and full_name in self.model.define
            if conflicts_with_definition or full_name in self.model.random or full_name in self.model.state:
                problem = f"the family has a parameter named {name}. Rename the model's own."
                raise ModelError(f"[{section_name}]", problem)
            self.scope.family_parameters.setdefault(full_name, parameter)
            if is_direct:
                self.direct_parameters.append((name, full_name))

    def _add_dependencies(self, expressions: Sequence[Expression]) -> Formulas:
        """Return the resolved ``expressions`` together with the definitions and the states that they use."""
        definitions: dict[str, Expression] = {}
        pending_names = [name for expression in expressions for name in self._list_definitions(expression)]
        while pending_names:
            instance_name = pending_names.pop()
            if instance_name not in definitions:
                name, substitutions = self.definition_instances[instance_name]
                expression = self._resolve_formula(self.model.define[name], f"[define] {name}", substitutions)
                definitions[instance_name] = expression
                pending_names += self._list_definitions(expression)
        formulas = Formulas(self._sort_definitions(definitions), tuple(expressions))
        states = tuple(Name(name) for name in self.model.state if name in formulas.params_and_etas)
        return replace(formulas, states=states)

    def _list_definitions(self, expression: Expression) -> list[str]:
        """Return the names of the definition instances that ``expression`` uses directly."""
        names = [node.name for node in walk_expression(expression) if isinstance(node, Name)]
        return [name for name in names if name in self.definition_instances]

    def _sort_definitions(self, definitions: dict[str, Expression]) -> tuple[tuple[str, Expression], ...]:
        """Return the items of ``definitions``, each after those that it uses. A cycle raises `ModelError`."""
        dependencies = {name: self._list_definitions(expression) for name, expression in definitions.items()}
        try:
            sorted_names = list(graphlib.TopologicalSorter(dependencies).static_order())
        except graphlib.CycleError as error:
            cycle = [self.definition_instances[name].name for name in error.args[1]]
            problem = f"it is defined by itself ({format_list(reversed(cycle))})."
            raise ModelError(f"[define] {cycle[0]}", f"{problem} Rename it, or put a column in backticks.") from None
        return tuple((name, definitions[name]) for name in sorted_names)

    def _build_ode_system(self, states: tuple[Name, ...]) -> OdeSystem:
        """Return the differential equations of ``states``, and of every state that their derivatives depend on."""
        derivatives = self._resolve_state_formulas(states, "derivative")
        initial_conditions = self._resolve_state_formulas(states, "initial")
        if not set(derivatives.states) <= set(states):
            return self._build_ode_system(tuple(dict.fromkeys(states + derivatives.states)))
        inputs = derivatives.inputs + initial_conditions.inputs
        if any(isinstance(leaf, Name) and leaf.name.split(".")[-1] == "prev" for leaf in inputs):
            raise ModelError("[state]", "a state cannot depend on the scores. Use prev in the outcome's expressions.")
        if initial_conditions.states:
            state_name = initial_conditions.states[0].name
            raise ModelError("[state]", f"an initial value uses the state {state_name}. Use its formula.")
        return OdeSystem(replace(derivatives, states=states), initial_conditions)

    def _resolve_state_formulas(self, states: tuple[Name, ...], key: str) -> Formulas:
        """Return the formula under ``key``, which is "derivative" or "initial", of each of ``states``."""
        expressions = []
        for state in states:
            formula = getattr(self.model.state[state.name], key)
            expressions.append(self._resolve_formula(formula, f"[state.{state.name}] {key}", ()))
        return self._add_dependencies(expressions)

    def _resolve_formula(self, formula: str, location: str, substitutions: NameSubstitutions) -> Expression:
        """Parse ``formula``, which is at ``location`` in the model, and resolve its names under ``substitutions``."""
        expression = parse_expression(formula)
        self._validate_level_lists(expression, location)
        known_names = self._list_known_names(substitutions)
        resolved = substitute_leaves(
            expression, lambda leaf: self._resolve_leaf(leaf, location, known_names, substitutions)
        )
        return resolve_missing_tests(resolved)

    def _validate_level_lists(self, expression: Expression, location: str) -> None:
        """Raise `ModelError` at ``location`` if ``expression`` indexes a list of the wrong length by ``prev``."""
        for node in walk_expression(expression):
            if isinstance(node, Call) and node.operation == "index":
                index, *entries = node.arguments
                if index == PREVIOUS_SCORE_INPUT and len(entries) != self.level_count:
                    problem = f"a list indexed by prev needs one entry for each of the {self.level_count} levels"
                    raise ModelError(location, f"{problem}, but this one has {len(entries)}.")

    def _list_known_names(self, substitutions: NameSubstitutions) -> list[str]:
        """Return the names, apart from columns, that a formula may use under ``substitutions``."""
        model = self.model
        names = [*model.parameters, *model.random, *model.define, *model.state, *self.scope.family_parameters]
        names += [*dict(substitutions), "prev", "t"]
        names += [f"{name}.prev" for name, outcome in model.outcome.items() if not is_event_outcome(outcome.family)]
        return names

    def _resolve_declared_name(self, name: str, substitutions: NameSubstitutions) -> Name:
        """Return the leaf for ``name``. A definition has a separate instance for each set of ``substitutions``."""
        if name not in self.model.define:
            return Name(name)
        instance = _DefinitionInstance(name, substitutions)
        for instance_name, existing_instance in self.definition_instances.items():
            if existing_instance == instance:
                return Name(instance_name)
        instance_name = f"{name} {len(self.definition_instances)}"  # no name in a formula has a space
        self.definition_instances[instance_name] = instance
        return Name(instance_name)

    def _resolve_leaf(
        self, leaf: Leaf, location: str, known_names: list[str], substitutions: NameSubstitutions
    ) -> Expression:
        """Return what ``leaf`` refers to: one of ``known_names``, after ``substitutions``, or else a column.

        An ambiguous or unknown name raises `ModelError` at ``location``.
        """
        if not (isinstance(leaf, Name) and leaf.name in known_names):
            return self._resolve_column(leaf, location, known_names)
        table = self.scope.table
        is_time_column = leaf == TIME_INPUT and leaf.name == self.scope.time_column
        if leaf.name in table.columns and not is_time_column:
            problem = f"'{leaf.name}' is both a name in the model and a column of {table.source}."
            raise ModelError(location, f"{problem} Write `{leaf.name}` for the column, or rename one of them.")
        replacement = dict(substitutions).get(leaf.name, leaf)
        if isinstance(replacement, Name):
            return self._resolve_declared_name(replacement.name, substitutions)
        return replacement

    def _resolve_column(self, leaf: Leaf, location: str, known_names: list[str]) -> Column:
        """Return the column that ``leaf`` names, or raise `ModelError` at ``location``, suggesting ``known_names``."""
        table = self.scope.table
        column_name = table.find_column(leaf.name)
        if column_name is None:
            candidates = table.columns if isinstance(leaf, Column) else [*known_names, *table.columns]
            problem = f"'{leaf.name}' is not a parameter, random effect, definition, state or column."
            hint = suggest_name(leaf.name, candidates)
            if location.endswith("] hazard"):
                hint += " The named hazards are constant, weibull, gompertz and loglogistic."
            raise ModelError(location, f"{problem} {hint} A new parameter is declared under [parameters].")
        column = Column(column_name, leaf.text if isinstance(leaf, Column) else None)
        if column.text:
            self.scope.text_comparison_locations.setdefault(column, location)
        return column
