"""Validating that the doses and covariates of a design reach the model as the design intends."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray
from ordmark.data import Table, match_labels
from ordmark.errors import ModelError, format_list, suggest_name
from ordmark.expressions import Column
from ordmark.model import BoundModel, list_categorical_columns
from ordmark.simulation.inputs import SimulationInput
from ordmark.simulation.patients import CovariatePopulation
from ordmark.simulation.regimens import BoundRegimen, restore_fraction
from ordmark.spec import Design, Regimen

DOSE_INTERVAL_TOLERANCE = 0.1  # relative; actual dose times vary


def validate_design(
    model: BoundModel, design: Design, regimens: Sequence[BoundRegimen], population: CovariatePopulation | None
) -> None:
    """Raise `ModelError` if ``model`` would misread the ``regimens`` of ``design``.

    ``population`` supplies the covariates that the design does not give, if there is one.
    """
    for regimen in regimens:
        if design.dose_column.casefold() in map(str.casefold, [*regimen.specification.covariates, *design.population]):
            problem = f"{design.dose_column} comes from the key dose. Give it there alone."
            raise ModelError(f"[regimen.{regimen.name}]", problem)
        if regimen.specification.max_dose and not regimen.specification.every:
            _validate_default_interval(model, regimen.name, regimen.specification)
    state_indices = model.conventions.dosed_state_indices
    if state_indices and 0 not in state_indices and any(regimen.max_dose for regimen in design.regimen.values()):
        states = model.specification.dosed_states
        problem = f"a design's doses go to {states[0]}, but the fit's went to {states[state_indices[0]]}."
        raise ModelError("[state]", f"{problem} List that state first in the model, or give the doses as a data set.")
    used_names = _list_used_names(model, regimens)
    intervals = {restore_fraction(regimen.every or 1) for regimen in design.regimen.values() if regimen.max_dose}
    if design.dose_column.casefold() in used_names and not _takes_doses(model) and len(intervals) > 1:
        hint = "Give every regimen the same, with its dose for that time, or drive a [state] with a cmt."
        raise ModelError(
            "[regimen] every", f"the model sees {design.dose_column}, and not how often it is given. {hint}"
        )
    if population is not None:
        _validate_resampled_columns(model, design, regimens, population)


def _validate_resampled_columns(
    model: BoundModel, design: Design, regimens: Sequence[BoundRegimen], population: CovariatePopulation
) -> None:
    """Raise `ModelError` if ``model`` needs a column that ``design`` cannot resample from ``population``.

    That is a column that changes in time, or one that may hold the dose of ``regimens`` under another name.
    """
    specified_names = [design.dose_column, model.specification.data.time, *design.population]
    specified_names += set.intersection(*({*regimen.covariates} for regimen in design.regimen.values()))
    resampled_names = _list_used_names(model, regimens).keys() - set(map(str.casefold, specified_names))
    resampled_columns = [name for name in population.covariates.columns if name.casefold() in resampled_names]
    for name in resampled_columns:
        if population.is_varying(name):  # a resampled subject supplies only its first row
            problem = f"the model uses {name}, which changes in time, and a design cannot know how."
            hint = "Compute it from the doses under [state], name it as dose_column, or give it under [population]."
            raise ModelError("[population]", f"{problem} {hint}")
    if resampled_columns and has_several_doses(regimens):
        graded_names = [name for name, outcome in model.outcomes.items() if outcome.is_graded]
        validate_dose_dependence(model, regimens, graded_names or list(model.outcomes))


def validate_mixture_doses(
    model: BoundModel, regimens: Sequence[BoundRegimen], visit_times: Mapping[str, FloatArray]
) -> None:
    """Raise `ModelError` if a mixture of ``model`` reads the dose of ``regimens`` at time 0, where it is still 0.

    ``visit_times`` has the visits of each outcome. A mixture is evaluated at the first.
    """
    dose_column = regimens[0].dose_column
    dosed_columns = {Column(name) for regimen in regimens for name in regimen.dose_dependent_columns}
    for name, outcome in model.outcomes.items():
        reads_dose = "mixture" in outcome.programs and dosed_columns & {*outcome.programs["mixture"].predictors.inputs}
        if reads_dose and 0 in visit_times[name] and model.specification.data.get_carry(dose_column) == "backward":
            problem = f"it reads {dose_column} at the first visit, and a design's {dose_column} is 0 at time 0."
            hint = "Use a column of the assigned dose, and give it under each regimen's covariates."
            raise ModelError(f"[outcome.{name}] unaffected", f"{problem} {hint}")


def has_several_doses(regimens: Sequence[BoundRegimen]) -> bool:
    """Return whether ``regimens`` differ in their doses."""
    return len({_get_dosing_key(regimen) for regimen in regimens}) > 1


def validate_dose_dependence(
    model: BoundModel, regimens: Sequence[BoundRegimen], names: Sequence[str], *, has_rules: bool = False
) -> None:
    """Raise `ModelError` if the doses of ``regimens`` act on none of the outcomes ``names`` of ``model``.

    A regimen's own covariates may stand for its dose, unless doses change under rules (``has_rules``).
    """

    def acts_on_outcome(columns: Collection[str], *, with_doses: bool) -> bool:
        """Return whether an outcome depends on ``columns`` or, if ``with_doses``, on the dose events."""
        inputs = model.find_dependent_inputs(columns, with_doses=with_doses)
        return any(model.outcomes[name].depends_on(inputs) for name in names)

    def get_covariates(regimen: BoundRegimen) -> frozenset[tuple[str, object]]:
        """Return the (name, value) pairs among the covariates of ``regimen`` that act on an outcome."""
        covariates = regimen.specification.covariates.items()
        return frozenset(
            (name.casefold(), value) for name, value in covariates if acts_on_outcome([name], with_doses=False)
        )

    ineffective = [
        regimen for regimen in regimens if not acts_on_outcome(regimen.dose_dependent_columns, with_doses=True)
    ]
    if len(ineffective) < len(regimens):  # a placebo need not act, if another regimen does
        ineffective = [regimen for regimen in ineffective if regimen.specification.max_dose]
    covariate_sets = {get_covariates(regimen) for regimen in ineffective}
    covariates_and_doses = {(get_covariates(regimen), _get_dosing_key(regimen)) for regimen in ineffective}
    covariates_identify_doses = any(covariate_sets) and len(covariates_and_doses) == len(covariate_sets)
    if ineffective and (has_rules or not covariates_identify_doses):
        dose_column = regimens[0].dose_column
        raise ModelError(
            "model",
            f"{format_list(names)} does not depend on {dose_column}, so the dose would not change it. Drive it from "
            "that column or from a [state] with a cmt, name its dose as dose_column, or give each regimen its "
            f'exposure, as in covariates = {{ CMAX = "0.2 * {dose_column}" }}. Under rules, that must be such an '
            "expression of the dose.",
        )


def validate_covariates_are_used(inputs: SimulationInput, design: Design) -> None:
    """Raise `ModelError` for a covariate of ``design`` that the model of ``inputs`` does not use.

    Such a covariate is most likely misspelt.
    """
    used_names = _list_used_names(inputs.model, inputs.regimens)
    for location, name, _ in _list_covariates(design):
        if name.casefold() not in used_names:
            raise ModelError(location, f"the model does not use it. {suggest_name(name, used_names.values())}")


def validate_data_categories(model: BoundModel, table: Table, known: Mapping[str, Sequence[str]]) -> None:
    """Raise `InputError` for a cell of ``table`` that is not among the ``known`` categories of its column.

    ``model`` would silently treat it as the reference category.
    """
    for column in list_categorical_columns(model.outcomes).keys() - {table.subject_column}:
        is_unknown, problem = _find_unknown_categories(model, table, column, known)
        table.validate_rows(is_unknown, column, problem)


def validate_design_categories(
    model: BoundModel, design: Design, population: CovariatePopulation | None, known: Mapping[str, Sequence[str]]
) -> None:
    """Raise `ModelError` for a value of ``design`` or ``population`` that is not among the ``known`` categories.

    Only the categorical columns of ``model`` are checked.
    """
    for column in list_categorical_columns(model.outcomes):
        cells = [
            (location, value)
            for location, name, values in _list_covariates(design)
            for value in values
            if name.casefold() == column.casefold()
        ]
        if design.resample and population and column in population.covariates and not cells:
            cells = [(f"resample, column {column}", value) for value in population.covariates[column].unique()]
        table = Table(pd.DataFrame({column: [value for _, value in cells]}, dtype=object), "the design")
        is_unknown, problem = _find_unknown_categories(model, table, column, known)
        if is_unknown.any():
            index = int(is_unknown.argmax())
            raise ModelError(cells[index][0], f"{table.get_texts(column).iloc[index][:60]!r} {problem}")


def _find_unknown_categories(
    model: BoundModel, table: Table, column: str, known: Mapping[str, Sequence[str]]
) -> tuple[BoolArray, str]:
    """Return which cells of ``column`` in ``table`` are neither ``known`` nor named by ``model``, and a message.

    If the column has no known categories, its cells are flagged only if they differ and the model names none of them.
    """
    named_categories = list_categorical_columns(model.outcomes)[column]
    by_spelling = {text.casefold(): text for text in (*named_categories, *known.get(column.casefold(), ()))}
    categories = sorted(by_spelling.values())
    is_unknown = (match_labels(table, column, categories) < 0) & ~table.is_missing(column)
    if column.casefold() not in known:
        is_distinguished = table.get_texts(column)[is_unknown].str.casefold().nunique() > 1
        is_unknown &= is_distinguished and (match_labels(table, column, named_categories) < 0).all()
    return is_unknown, f"is not among the categories of {column} ({format_list(categories)}). Use one of those."


def _validate_default_interval(model: BoundModel, name: str, regimen: Regimen) -> None:
    """Raise `ModelError` if one dose per unit of time does not suit ``model``, or the ``regimen`` called ``name``."""
    hint = "Give the time between doses, as in every = 1."
    durations = [regimen.on or 0, regimen.off or 0, *(time for time, _ in regimen.titration)]
    if any(duration % 1 for duration in durations):
        raise ModelError(f"[regimen.{name}] every", f"its doses change between whole units of time. {hint}")
    if not _takes_doses(model):
        return
    interval = model.conventions.dose_interval
    unit = model.specification.data.time_unit
    if interval and not np.isclose(interval, 1, rtol=DOSE_INTERVAL_TOLERANCE):
        raise ModelError(f"[regimen.{name}] every", f"the fit's doses were {interval:.4g} apart, and not 1. {hint}")
    if not interval and unit not in (None, "days"):
        raise ModelError(f"[regimen.{name}] every", f"time is in {unit}, so a daily dose is not the default. {hint}")


def _list_covariates(design: Design) -> list[tuple[str, str, Sequence[object]]]:
    """Return the location, the name and the listed values of each covariate that ``design`` gives."""
    covariates: list[tuple[str, str, Sequence[object]]] = []
    for name, covariate in design.population.items():
        covariates.append((f"[population] {name}", name, covariate.choice or [covariate.value]))
    for regimen_name, regimen in design.regimen.items():
        covariates += [
            (f"[regimen.{regimen_name}] covariates {name}", name, [value]) for name, value in regimen.covariates.items()
        ]
    return covariates


def _list_used_names(model: BoundModel, regimens: Sequence[BoundRegimen]) -> dict[str, str]:
    """Return the columns that ``model`` or an expression of ``regimens`` reads, by their names in lower case."""
    names = {leaf.name for regimen in regimens for formulas in regimen.formulas.values() for leaf in formulas.inputs}
    return {name.casefold(): name for name in sorted(names | model.used_columns)}


def _takes_doses(model: BoundModel) -> bool:
    """Return whether ``model`` solves the state that a design's doses go to."""
    return any(name in model.state_names for name in model.specification.dosed_states[:1])


def _get_dosing_key(regimen: BoundRegimen) -> bytes:
    """Return a hashable key of the times and amounts of the nonzero doses of ``regimen``."""
    schedule = regimen.schedule
    return np.c_[schedule.times, schedule.amounts][schedule.amounts > 0].tobytes()
