"""`predict`: the probability of each score over time, for typical subjects, a population or one subject."""

from dataclasses import replace

import numpy as np

from ordmark.data import DataSource, FilePath
from ordmark.errors import InputError, suggest_name, validate_integer
from ordmark.fits import Fit
from ordmark.progress import show_progress
from ordmark.simulation import (
    FEW_DRAWS_NOTE,
    BaselineWeights,
    SimulationInput,
    extend_design,
    extend_follow_up,
    has_enough_draws,
    has_several_doses,
    prepare_data_simulation,
    prepare_design_simulation,
    resolve_design,
    resolve_model,
    validate_covariates_are_used,
    validate_dose_dependence,
)
from ordmark.spec import Design, Model
from ordmark.tools.parameter_draws import draw_parameters, load_resampling_draws
from ordmark.tools.predict.result import Prediction, PredictionKind
from ordmark.tools.resampling import ResamplingResult

POPULATION_SIZE = 256  # patients of a design, over whom a population's probabilities are averaged
MAX_DRAW_COUNT = 10_000


def predict(
    model: Model | Fit | FilePath,
    data: DataSource | Design | None = None,
    *,
    outcome: str | None = None,
    population: bool = False,
    subject: str | int | None = None,
    until: float | None = None,
    baseline: BaselineWeights = None,
    draws: int = 200,
    draws_from: ResamplingResult | FilePath | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Prediction:
    """Predict the probability of each score at each visit, the steady state and durations, by subject or regimen.

    By default the prediction is for typical subjects, whose random effects are 0.

    Args:
        model: A `Model` or model file that gives every value, or a `Fit` or its directory.
        data: A data set, with or without scores, or a `Design` or its TOML file. A design gives one patient with median
            covariates for each regimen. Defaults to the data of a fit.
        outcome: The name of the outcome to predict. Defaults to the model's first.
        population: Whether to average over the random effects, and over the patients of a design.
        subject: The ID of one subject, whose random effects are then conditioned on its scores.
        until: The time to extend follow-up to. For a ``subject``, the visits after its last row are a forecast from its
            history.
        baseline: The weight of each level, for first scores that the model does not give. A mapping gives the weights
            by outcome.
        draws: The number of draws of a fit's parameters for the 95% intervals: at least 40, or 0 for no intervals.
        draws_from: A bootstrap or SIR of the fit, or its directory, to take those draws from in place of the fit's
            likelihood.
        seed: The random seed for those draws, and for the covariates of a design's patients.
        progress: Whether to show progress on standard error.

    Returns:
        The tables of probabilities and durations.

    Raises:
        InputError: If the model, data, design or an option is invalid, if both ``population`` and ``subject`` are
            given, if the dosing cannot be continued to ``until``, or if the outcome has no exact prediction.
    """
    draws = validate_integer("draws", draws, 0, MAX_DRAW_COUNT)
    seed = validate_integer("seed", seed, 0, 2**63)
    if population and subject is not None:
        raise InputError("Choose either a subject or the population.")
    if until is not None and not np.isfinite(until):
        raise InputError(f"until must be a time, not {until}.")
    specification, fit = resolve_model(model)
    name = outcome or next(iter(specification.outcome))
    if name not in specification.outcome:
        raise InputError(f"The model has no outcome '{name}'. {suggest_name(name, specification.outcome)}")
    data = resolve_design(data)
    if isinstance(data, Design):
        if subject is not None:
            raise InputError("A subject's prediction needs data with its scores, not a design.")
        design = data if until is None else extend_design(data, until)
        patient_count = POPULATION_SIZE if population else 1
        inputs = prepare_design_simulation(specification, fit, design, patient_count, seed, baseline)
        _validate_design_inputs(inputs, design, name)
    else:
        inputs = prepare_data_simulation(specification, fit, data, baseline)
    if subject is not None:
        inputs = _select_subject(inputs, str(subject))
    observed_dataset = inputs.dataset
    if until is not None and not observed_dataset.is_design:
        inputs = replace(inputs, dataset=extend_follow_up(inputs.model, observed_dataset, until))
    resampling_draws = load_resampling_draws(fit, draws_from)
    with show_progress(progress):
        from ordmark.tools.predict.builder import PredictionBuilder

        is_uncertain = bool(draws and fit and fit.converged and fit.n_parameters)
        has_intervals = is_uncertain and has_enough_draws(draws, resampling_draws)
        parameter_draws = draw_parameters(fit, resampling_draws, draws, seed) if has_intervals else None
        kind = _choose_prediction_kind(is_population=population, has_subject=subject is not None)
        prediction = PredictionBuilder(inputs, observed_dataset, name, kind, parameter_draws).build_prediction()
        return replace(prediction, notes=(FEW_DRAWS_NOTE,) if is_uncertain and not has_intervals else ())


def _choose_prediction_kind(*, is_population: bool, has_subject: bool) -> PredictionKind:
    """Return the kind of prediction that the options ``is_population`` and ``has_subject`` ask for."""
    if is_population:
        return "population"
    return "subject" if has_subject else "typical"


def _validate_design_inputs(inputs: SimulationInput, design: Design, name: str) -> None:
    """Raise `ModelError` if ``inputs`` ignore a covariate of ``design``, or its doses do not reach outcome ``name``."""
    validate_covariates_are_used(inputs, design)
    if has_several_doses(inputs.regimens):
        validate_dose_dependence(inputs.model, inputs.regimens, [name])


def _select_subject(inputs: SimulationInput, subject_id: str) -> SimulationInput:
    """Return ``inputs`` with the one subject that has ``subject_id``."""
    records = inputs.dataset.subject_records
    if subject_id not in records.ids:
        raise InputError(
            f"{records.table.source} has no subject '{subject_id}'. {suggest_name(subject_id, records.ids)}"
        )
    return replace(inputs, dataset=inputs.dataset.select_subject(records.ids.index(subject_id)))
