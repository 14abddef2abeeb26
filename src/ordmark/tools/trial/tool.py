"""`trial`: comparing regimens in simulated trials, with dose holds and reductions that react to the grades."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from ordmark.data import FilePath, locate_errors_in_file
from ordmark.errors import InputError, ModelError, suggest_name
from ordmark.execution import open_run
from ordmark.fits import Fit
from ordmark.model import BoundModel
from ordmark.output import validate_figure_format
from ordmark.progress import show_progress
from ordmark.simulation import (
    FEW_DRAWS_NOTE,
    DoseProtocol,
    ParameterSets,
    SimulationInput,
    build_dose_protocol,
    find_grade_index,
    has_enough_draws,
    load_design,
    prepare_design_simulation,
    resolve_model,
    restore_fraction,
    validate_covariates_are_used,
    validate_dose_dependence,
)
from ordmark.spec import Model, Scenario
from ordmark.tools.parameter_draws import draw_parameters, load_resampling_draws
from ordmark.tools.resampling import ResamplingResult
from ordmark.tools.trial.result import Trial

if TYPE_CHECKING:
    from ordmark.tools.trial.simulator import TrialSimulator

PATIENT_POOL_SIZE = 500  # sets of covariates, from which each trial's patients are drawn
MAX_PATIENT_VISITS = 20_000_000_000
WEEK_IN_UNITS = {"minutes": 10_080, "hours": 168, "days": 7, "weeks": 1}  # the default time between reviews
DEFAULT_COUNTED_LEVELS = slice(2, 4)  # grades 2 and 3, on a scale that starts at 0
KNOWN_PARAMETERS_NOTE = "The parameters are taken as known, so there are no intervals for their uncertainty."
EACH_VISIT_NOTE = "The grade is reviewed at every visit. For less often, set [rules] every."


class TrialPlan(NamedTuple):
    """A validated scenario: its ``inputs``, the ``grades`` of the ``outcome`` to count, and each regimen's rules."""

    inputs: SimulationInput
    outcome: str
    grades: list[int]
    protocols: list[DoseProtocol | None]


def trial(
    scenario: Scenario | FilePath,
    model: Model | Fit | FilePath | None = None,
    *,
    draws_from: ResamplingResult | FilePath | None = None,
    out: FilePath | None = None,
    format: str = "png",
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: bool = True,
) -> Trial:
    """Simulate trials of a scenario's regimens, and tabulate their toxicity and dosing.

    Args:
        scenario: A `Scenario` or its TOML file.
        model: A `Model` or model file that gives every value, or a `Fit` or its directory. Defaults to the one that the
            scenario names.
        draws_from: A bootstrap or SIR of the fit, or its directory, to draw the parameters from in place of the fit's
            likelihood. Defaults to the one that the scenario names.
        out: A directory for the report, tables and figures. Finished tasks are saved there, so that an interrupted run
            resumes.
        format: The file format of the figures: "png", "svg" or "pdf".
        overwrite: Whether files in ``out`` may be replaced.
        scheduler: The address of a Dask scheduler, to run on in place of the local cores.
        progress: Whether to show progress on standard error.

    Returns:
        The decision table, the proportions over time, and the histories of the first trial.

    Raises:
        InputError: If the scenario, the model or an option is invalid, if the rules conflict, or if the doses do not
            act on the counted outcome.
    """
    format = validate_figure_format(format)
    path = None if isinstance(scenario, Scenario) else scenario
    scenario = scenario if isinstance(scenario, Scenario) else load_design(scenario, Scenario)
    model = model or scenario.model
    if model is None:
        raise InputError('The scenario needs a model file or a saved fit, as in model = "run1".')
    specification, fit = resolve_model(model)
    with show_progress(progress):
        with locate_errors_in_file(path):
            plan = plan_trial(scenario, specification, fit, validate_exposure=True)
        resampling_draws = load_resampling_draws(fit, draws_from or scenario.draws_from)
        is_uncertain = fit is not None if scenario.uncertainty is None else scenario.uncertainty
        draws = None
        if is_uncertain or resampling_draws is not None:
            draws = draw_parameters(fit, resampling_draws, scenario.draws, scenario.seed)
        simulator = _build_simulator(scenario, plan, draws)
        from ordmark.tools.trial.tables import summarize_trials

        has_intervals = draws is not None and has_enough_draws(len(draws), resampling_draws)
        notes = _list_notes(plan, has_draws=draws is not None, has_intervals=has_intervals)
        settings = {
            "kind": "trial",
            "scenario": scenario,
            "model": plan.inputs.model.specification,
            "design": plan.inputs.dataset.records.covariates.frame,
            "initial_distributions": simulator.initial_distributions,
            "values": simulator.parameters.values,
        }
        with open_run(out, settings, scheduler, overwrite=overwrite) as run:
            rebuild_simulator = partial(_rebuild_simulator, scenario, specification, fit, draws)
            runner = run.create_runner(rebuild_simulator if scheduler else lambda: simulator, is_worker_shared=True)
            tasks = {str(index): index for index in range(len(simulator.batches))}
            results = runner.run_tasks(tasks, "Simulating trials")
            result = summarize_trials(simulator, results, notes, has_intervals=has_intervals)
            result = replace(result, model=specification)
            if run.output_directory:
                report_file = {run.output_directory / "trial.html": result.render_report()}
                run.write_final_files({**report_file, **result.render_files(run.output_directory, format)})
    return result


def plan_trial(scenario: Scenario, specification: Model, fit: Fit | None, *, validate_exposure: bool) -> TrialPlan:
    """Return the validated plan of ``scenario`` for ``specification``, which may come from ``fit``.

    ``validate_exposure`` enables the one validation that needs JAX.
    """
    if scenario.reference and scenario.reference not in scenario.regimen:
        raise ModelError("reference", f"it is not a regimen. {suggest_name(scenario.reference, scenario.regimen)}")
    if scenario.patients < 2:
        raise ModelError("patients", "a trial needs at least 2.")
    inputs = prepare_design_simulation(
        specification, fit, scenario, PATIENT_POOL_SIZE, scenario.seed, validate_exposure=validate_exposure
    )
    model = inputs.model
    reviewed_name = scenario.rules.outcome if scenario.rules else None
    outcome = _find_graded_outcome(model, scenario.outcome or reviewed_name, "outcome")
    protocols = build_dose_protocols(model, scenario)
    validate_dose_dependence(model, inputs.regimens, [outcome], has_rules=any(protocols))
    validate_covariates_are_used(inputs, scenario)
    targets = [*model.state_names, scenario.dose_column]
    if scenario.target and scenario.target.of not in targets:
        problem = "it must be the dose or a state that the model uses."
        raise ModelError("[target] of", f"{problem} {suggest_name(scenario.target.of, targets)}")
    levels = model.outcomes[outcome].scale.levels
    grades = [find_grade_index(grade, levels, "grades") for grade in scenario.grades]
    if not grades:
        grades = list(range(len(levels))[DEFAULT_COUNTED_LEVELS]) or [1]  # a binary scale counts its upper level
    reviewed_outcome = next((protocol.outcome for protocol in protocols if protocol), None)
    _validate_timing(inputs, scenario, outcome, reviewed_outcome)
    return TrialPlan(inputs, outcome, grades, protocols)


def build_dose_protocols(model: BoundModel, scenario: Scenario) -> list[DoseProtocol | None]:
    """Return the rules of ``scenario`` for each of its regimens under ``model``, or None where there are none."""
    rules = scenario.rules
    if rules is None:
        return [None] * len(scenario.regimen)
    unit = model.specification.data.time_unit
    if unit and not rules.every:
        rules = rules.model_copy(update={"every": WEEK_IN_UNITS[unit]})
    outcome = _find_graded_outcome(model, rules.outcome or scenario.outcome, "[rules] outcome")
    levels = model.outcomes[outcome].scale.levels
    return [
        build_dose_protocol(rules, outcome, levels, name, regimen) if regimen.rules and regimen.max_dose else None
        for name, regimen in scenario.regimen.items()
    ]


def _list_notes(plan: TrialPlan, *, has_draws: bool, has_intervals: bool) -> list[str]:
    """Return the notes on the result of ``plan``, given whether it ``has_draws`` and ``has_intervals``."""
    notes = []
    if not has_intervals:
        notes.append(FEW_DRAWS_NOTE if has_draws else KNOWN_PARAMETERS_NOTE)
    if any(protocol and not protocol.rules.every for protocol in plan.protocols):
        notes.append(EACH_VISIT_NOTE)
    return notes


def _build_simulator(scenario: Scenario, plan: TrialPlan, draws: pd.DataFrame | None) -> "TrialSimulator":
    """Return the trials of ``scenario`` by ``plan``, each with its row of the parameters in ``draws``, if any."""
    inputs = plan.inputs
    distributions = inputs.compute_initial_distributions()
    from ordmark.simulation import build_refined_grid, choose_reading_count
    from ordmark.tools.trial.simulator import TrialSimulator

    grid = build_refined_grid(inputs.model, inputs.dataset)
    if scenario.target and scenario.target.of in inputs.model.state_names:
        reading_count = choose_reading_count(inputs.model, inputs.dataset, grid.timeline, scenario.target.of)
        grid = replace(grid, reading_count=reading_count)
    parameters = ParameterSets.from_draws(inputs.model.parameter_space, draws)
    return TrialSimulator(
        scenario, grid, parameters, distributions, inputs.regimens, plan.protocols, plan.outcome, plan.grades
    )


def _rebuild_simulator(
    scenario: Scenario, model: Model, fit: Fit | None, draws: pd.DataFrame | None
) -> "TrialSimulator":
    """Return the simulator of ``scenario``, ``model``, ``fit`` and ``draws``, on a worker.

    These arguments are far smaller to send than the simulator.
    """
    return _build_simulator(scenario, plan_trial(scenario, model, fit, validate_exposure=False), draws)


def _find_graded_outcome(model: BoundModel, name: str | None, location: str) -> str:
    """Return the graded outcome ``name`` of ``model``, or else its first; or raise an error at ``location``."""
    names = [outcome_name for outcome_name, outcome in model.outcomes.items() if outcome.is_graded]
    if not names or (name or names[0]) not in names:
        raise ModelError(location, f"the model has no such outcome with grades. {suggest_name(name or '', names)}")
    return name or names[0]


def _validate_timing(inputs: SimulationInput, scenario: Scenario, outcome: str, reviewed_outcome: str | None) -> None:
    """Raise `ModelError` if the visits in ``inputs`` do not suit ``scenario``.

    The counted ``outcome`` and any ``reviewed_outcome`` need a visit after time 0, reviews must fall on visits, and the
    number of patient visits is limited.
    """
    dataset = inputs.dataset
    times = {}
    for name in filter(None, [outcome, reviewed_outcome]):
        times[name] = np.unique(dataset.records.time[dataset.get_visits(name).row])
        if not (times[name] > 0).any():
            raise ModelError(
                "horizon", f"{name} has no visit after time 0. Lengthen it, or give visits under [visits]."
            )
    patient_visits = len(times[outcome]) * scenario.draws * scenario.patients * len(scenario.regimen)
    if patient_visits > MAX_PATIENT_VISITS:
        problem = f"the scenario has {patient_visits:,} patient visits, and the limit is {MAX_PATIENT_VISITS:,}."
        raise ModelError("draws", f"{problem} Use fewer.")
    if reviewed_outcome and scenario.rules and scenario.rules.every and scenario.horizon:
        gaps = np.diff(np.union1d(0, times[reviewed_outcome]))
        gap_count = restore_fraction(scenario.rules.every) / gaps[0]
        if np.allclose(gaps[:-1], gaps[0]) and not np.isclose(gap_count, round(gap_count)):
            problem = f"grades are drawn every {gaps[0]:.6g}, and so not at these times."
            raise ModelError("[rules] every", f"{problem} Make it a multiple of the step.")
