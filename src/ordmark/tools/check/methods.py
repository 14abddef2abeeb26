"""The choice between whole-path and one-step-ahead checks, and the execution of the chosen method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from ordmark.data import FilePath, locate_errors_in_file
from ordmark.errors import InputError
from ordmark.model import BoundModel, EstimationProblem
from ordmark.simulation import (
    DoseProtocol,
    NoDosePatternError,
    RandomStream,
    SimulationInput,
    bind_regimen,
    build_simulator,
    extend_dropout_follow_up,
    load_design,
    make_rng,
    validate_dose_dependence,
)
from ordmark.spec import Scenario
from ordmark.tools.check.bands import CheckGrouping
from ordmark.tools.check.individuals import compute_residuals, sample_individual_effects
from ordmark.tools.check.one_step import compare_one_step_ahead
from ordmark.tools.check.reactive_dosing import has_reactive_dosing
from ordmark.tools.check.replanning import ReplannedStudy, replan_doses
from ordmark.tools.check.replicates import compare_with_replicates
from ordmark.tools.trial import build_dose_protocols

REPLAYED_NOTE = "Observed follow-up was replayed: every subject is scored at its observed visits."
SIMULATED_NOTE = (
    "Exits were simulated. The follow-up of subjects who left was extended with the visits and doses of those who "
    "stayed."
)
RULES_NOTE = "Doses followed the rules and the simulated grades, not the observed doses."
ONE_STEP_NOTE = "The checks are one step ahead: each score is drawn given its subject's observed scores and doses."
REACTIVE_NOTE = (
    "Doses reacted to the scores, so whole paths under the observed doses would mislead. For those, give --rules."
)
NO_PATTERN_NOTE = (
    "Some subjects who left had no pattern of dosing to continue. For whole paths, give --rules or --follow-up "
    "replayed."
)


class CheckOptions(NamedTuple):
    """The arguments of `check` that control how replicates are drawn."""

    replicate_count: int
    seed: int
    follow_up: str | None
    rules: Scenario | FilePath | None
    one_step_ahead: bool | None


class CheckMethod(NamedTuple):
    """How the replicates of one model are drawn.

    Attributes:
        inputs: The study with its observed doses. If ``with_exits``, the follow-up of its dropouts is extended.
        notes: The description of the method for the user.
        is_one_step_ahead: Whether each score is drawn given the observed history.
        with_exits: Whether whole paths include simulated exits.
        replanned_study: The study with its planned doses, if rules replace the observed doses.
    """

    inputs: SimulationInput
    notes: list[str]
    is_one_step_ahead: bool = False
    with_exits: bool = False
    replanned_study: ReplannedStudy | None = None


def choose_check_methods(all_inputs: Sequence[SimulationInput], options: CheckOptions) -> list[CheckMethod]:
    """Return the method for each of ``all_inputs`` under ``options``.

    The models share their figures, so either all of them are checked one step ahead or none is.
    """
    if options.one_step_ahead:
        return _plan_one_step_checks(all_inputs, [ONE_STEP_NOTE])
    is_automatic = options.one_step_ahead is None and not options.rules
    if is_automatic and any(has_reactive_dosing(inputs.model, inputs.dataset) for inputs in all_inputs):
        return _plan_one_step_checks(all_inputs, [ONE_STEP_NOTE, REACTIVE_NOTE])
    try:
        return [_plan_path_checks(inputs, options) for inputs in all_inputs]
    except NoDosePatternError:
        if not is_automatic or options.follow_up:
            raise
        return _plan_one_step_checks(all_inputs, [ONE_STEP_NOTE, NO_PATTERN_NOTE])


def run_checks(
    method: CheckMethod, problem: EstimationProblem, grouping: CheckGrouping, options: CheckOptions
) -> dict[str, pd.DataFrame]:
    """Return the table of each check of ``problem`` by ``method``, in the strata and bins of ``grouping``.

    ``options`` gives the number of replicates and the seed.
    """
    simulator = build_simulator(method.inputs, options.replicate_count, options.seed)
    initial_distributions = simulator.initial_distributions
    rng = make_rng(options.seed, RandomStream.INDIVIDUAL_CHECKS)
    standard_eta, individual_tables = sample_individual_effects(problem, method.inputs.fit, rng)
    individual_tables["residuals"] = compute_residuals(simulator.grid, initial_distributions, standard_eta, rng)

    if method.is_one_step_ahead:
        band_tables = compare_one_step_ahead(
            simulator.grid, initial_distributions, standard_eta, grouping, options.replicate_count, rng
        )
    else:
        if method.replanned_study:
            replanned_inputs = replace(method.inputs, dataset=method.replanned_study.dataset)
            simulator = build_simulator(replanned_inputs, options.replicate_count, options.seed)
            simulator = replace(simulator, make_policy=method.replanned_study.make_policy)
        band_tables = compare_with_replicates(replace(simulator, with_exits=method.with_exits), grouping)
    return {name: pd.concat(tables, ignore_index=True) for name, tables in band_tables.items()} | individual_tables


def _plan_one_step_checks(all_inputs: Sequence[SimulationInput], notes: list[str]) -> list[CheckMethod]:
    """Return a one-step-ahead method with ``notes`` for each of ``all_inputs``."""
    return [CheckMethod(inputs, notes, is_one_step_ahead=True) for inputs in all_inputs]


def _plan_path_checks(inputs: SimulationInput, options: CheckOptions) -> CheckMethod:
    """Return the method that simulates complete paths of ``inputs``, with the follow-up and rules in ``options``."""
    has_exits = any(outcome.scale.exits for outcome in inputs.model.outcomes.values())
    with_exits = has_exits and options.follow_up != "replayed"
    if with_exits:
        dataset = extend_dropout_follow_up(inputs.model, inputs.dataset, with_dosing=not options.rules)
        inputs = replace(inputs, dataset=dataset)
    notes = [SIMULATED_NOTE if with_exits else REPLAYED_NOTE]
    if not options.rules:
        return CheckMethod(inputs, notes, with_exits=with_exits)
    replanned_study = _replan_study(inputs, options.rules)
    return CheckMethod(inputs, [*notes, RULES_NOTE], with_exits=with_exits, replanned_study=replanned_study)


def _replan_study(inputs: SimulationInput, rules: Scenario | FilePath) -> ReplannedStudy:
    """Return the study of ``inputs`` on the schedule of the first regimen in ``rules`` that has a dose protocol."""
    scenario = rules if isinstance(rules, Scenario) else load_design(rules, Scenario)
    scenario_path = None if isinstance(rules, Scenario) else rules
    model = inputs.model
    records = inputs.dataset.records
    with locate_errors_in_file(scenario_path):
        name, protocol = _find_first_protocol(model, scenario)
        end_time = max(float(records.time.max()), 1)
        regimen = bind_regimen(model, records.covariates, name, scenario.regimen[name], scenario.dose_column, end_time)
        validate_dose_dependence(model, [regimen], list(model.outcomes), has_rules=True)
    typical_gap = min(model.get_typical_visit_gap(protocol.outcome) or 0, protocol.rules.every or 0)
    return replan_doses(model, inputs.dataset, regimen, protocol._replace(review_window=typical_gap / 2))


def _find_first_protocol(model: BoundModel, scenario: Scenario) -> tuple[str, DoseProtocol]:
    """Return the name and the dose protocol, for ``model``, of the first regimen in ``scenario`` that has one."""
    for name, protocol in zip(scenario.regimen, build_dose_protocols(model, scenario), strict=True):
        if protocol:
            return name, protocol
    raise InputError("The scenario has no regimen with a dose and rules. Add [rules].")
