"""Preparing a `SimulationInput` from a model and either a data set or a design."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray
from ordmark.data import (
    REGIMEN_COLUMN,
    REPLICATE_COLUMN,
    DataSource,
    FilePath,
    Table,
    build_records,
    drop_absent_roles,
    format_path,
    load_model,
    locate_errors_in_file,
    read_data,
    read_toml_text,
)
from ordmark.errors import InputError, format_list, suggest_name
from ordmark.fits import Fit, resolve_fit
from ordmark.model import (
    BoundModel,
    add_cnsr_codes,
    bind_model,
    find_column_categories,
    find_unspecified_parameters,
    make_specified_scale,
    read_study,
)
from ordmark.simulation.design_dataset import build_design_dataset
from ordmark.simulation.design_validation import (
    validate_data_categories,
    validate_design,
    validate_design_categories,
    validate_mixture_doses,
)
from ordmark.simulation.exposure_validation import validate_sampled_exposure
from ordmark.simulation.fitted_study import FittedStudy
from ordmark.simulation.inputs import SimulationInput
from ordmark.simulation.parameters import ParameterSets
from ordmark.simulation.patients import CovariatePopulation, assign_columns, sample_patients
from ordmark.simulation.regimens import bind_regimen
from ordmark.simulation.streams import RandomStream, make_rng
from ordmark.simulation.visits import choose_visit_times
from ordmark.spec import Data, Design, Model, Scenario

if TYPE_CHECKING:
    from ordmark.simulation.simulator import StudySimulator

BaselineWeights: TypeAlias = Sequence[float] | Mapping[str, Sequence[float]] | None
DesignType = TypeVar("DesignType", bound=Design)


def load_design(path: FilePath, design_type: type[DesignType]) -> DesignType:
    """Return the ``design_type`` in the file ``path``, with the paths in it resolved against that file."""
    with locate_errors_in_file(path):
        design = design_type.from_toml(read_toml_text(Path(path)))
    paths = {key: getattr(design, key, None) for key in ("model", "resample", "draws_from")}
    return design.model_copy(update={key: str(Path(path).parent / value) for key, value in paths.items() if value})


def resolve_design(data: DataSource | Design | None) -> DataSource | Design | None:
    """Return ``data``, or the design in it if it names a TOML file."""
    is_design_file = isinstance(data, str | Path) and Path(data).suffix.lower() == ".toml"
    return load_design(data, Scenario) if is_design_file else data  # type: ignore[arg-type]


def resolve_model(model: Model | Fit | FilePath) -> tuple[Model, Fit | None]:
    """Return ``model`` with its values, and the fit if it is one."""
    if isinstance(model, Model):
        return model, None
    if isinstance(model, str | Path) and not Path(model).is_dir():
        return load_model(model), None
    fit = resolve_fit(model)
    return fit.fitted_model, fit


def prepare_simulation(
    model: Model | Fit | FilePath, data: DataSource | Design | None, baseline: BaselineWeights, seed: int
) -> SimulationInput:
    """Return the input for ``model`` on ``data``: a data set, a design or its file, or None for a fit's own data.

    ``baseline`` weights the first scores that the model does not give, and ``seed`` draws a design's patients.
    """
    data = resolve_design(data)
    if isinstance(data, Design):
        return prepare_design_simulation(*resolve_model(model), data, data.patients, seed, baseline)
    return prepare_data_simulation(*resolve_model(model), data, baseline)


def prepare_data_simulation(
    specification: Model, fit: Fit | None, data: DataSource | None, baseline: BaselineWeights
) -> SimulationInput:
    """Return the input for ``specification`` on ``data``, which defaults to the rows of its ``fit``.

    ``baseline`` weights the first scores that the model does not give.
    """
    fitted = FittedStudy(fit) if fit else None
    if fitted and data is None:
        model, dataset = fitted.study
    else:
        model, dataset = read_study(specification, read_data(specification, data))
        categories = fitted.conventions.categories if fitted else {}
        validate_data_categories(model, dataset.records.covariates, categories)
        if fitted:
            model = model.with_conventions(fitted.conventions.merge_exact_exits(model.conventions))
    _validate_values(model)
    return SimulationInput(model, dataset, fit, _normalize_baseline(model, baseline))


def prepare_design_simulation(
    specification: Model,
    fit: Fit | None,
    design: Design,
    patient_count: int,
    seed: int,
    baseline: BaselineWeights = None,
    *,
    validate_exposure: bool = True,
) -> SimulationInput:
    """Return the input for a design, after validating it against the model.

    Args:
        specification: The model, with every value.
        fit: The fit that gave those values, if any. It supplies the default visits, covariates and baseline.
        design: The regimens, visits and population.
        patient_count: The number of patients on each regimen.
        seed: Seeds the covariates of the patients.
        baseline: The weights of the first scores, in place of those in ``design``.
        validate_exposure: Whether to run `validate_sampled_exposure`, the one validation that needs JAX.
    """
    roles = specification.data
    fitted = FittedStudy(fit) if fit else None
    population = fitted.population if fitted else None
    source = "the design"
    if design.resample:
        table = read_data(specification, design.resample)
        records = build_records(table, drop_absent_roles(roles, table), [], needs_time=False)
        population = CovariatePopulation.from_records(specification, records)
        source = f"the design, with patients from {format_path(Path(design.resample))}"
    patients = sample_patients(design.population, population, patient_count, make_rng(seed, RandomStream.PATIENTS))
    columns = _make_design_header(patients, roles, design, source)
    patients = patients.reindex(columns=columns.frame.columns)

    specification = add_cnsr_codes(specification, columns)
    scales = {name: make_specified_scale(specification, name) for name in specification.outcome}
    model = bind_model(specification, columns, columns.find_column(roles.time), scales)
    _validate_values(model)
    if fitted:
        model = model.with_conventions(fitted.conventions)
    visit_times = choose_visit_times(model, design)
    model = model.resolve_step_durations({name: np.diff(times) for name, times in visit_times.items()}, has_time=True)
    regimens = tuple(
        bind_regimen(model, columns, name, regimen, design.dose_column, design.end_time)
        for name, regimen in design.regimen.items()
    )
    validate_design(model, design, regimens, population)
    validate_mixture_doses(model, regimens, visit_times)
    dataset = build_design_dataset(
        model, patients, regimens, visit_times, source, has_validated_covariates=not design.resample
    )
    categories = model.conventions.categories
    if population and design.resample:
        categories = categories or find_column_categories(model.outcomes, Table(population.covariates, source))
    validate_design_categories(model, design, population, categories)
    if validate_exposure:
        validate_sampled_exposure(model, design, regimens, visit_times, fitted, population)

    if baseline is None:
        baseline = design.baseline or None
    weights = _normalize_baseline(model, baseline)
    private_columns = _list_private_columns(model, design, population) if population else ()
    return SimulationInput(model, dataset, fit, weights, regimens, private_columns)


def _make_design_header(patients: pd.DataFrame, roles: Data, design: Design, source: str) -> Table:
    """Return an empty table called ``source``, with the columns of ``patients`` and those that ``design`` writes.

    ``roles`` names its ID and time columns.
    """
    header = patients[:0]
    regimen_columns = [name for regimen in design.regimen.values() for name in regimen.covariates]
    for name in [*regimen_columns, *_list_own_columns(roles, design)]:
        header = assign_columns(header, {name: []})
    return Table(header, source)


def _list_own_columns(roles: Data, design: Design) -> list[str]:
    """Return the columns that ``design`` writes under ``roles``, apart from covariates."""
    return [roles.id, roles.time, design.dose_column, REGIMEN_COLUMN]


def _list_private_columns(model: BoundModel, design: Design, population: CovariatePopulation) -> tuple[str, ...]:
    """Return the columns of ``population`` that ``design`` does not replace in every row and ``model`` does not use."""
    roles = model.specification.data
    public = [*_list_own_columns(roles, design), *design.population, *model.used_columns, REPLICATE_COLUMN]
    public += set.intersection(*({*regimen.covariates} for regimen in design.regimen.values()))
    public_names = {name.casefold() for name in (*public, roles.occasion or "")}
    return tuple(name for name in population.covariates.columns if name.casefold() not in public_names)


def _validate_values(model: BoundModel) -> None:
    """Raise `InputError` if a parameter of ``model`` has no specified value."""
    missing = find_unspecified_parameters(model.specification, model.parameter_space)
    if missing:
        raise InputError(
            f"The model gives no value for {format_list(missing)}. Specify each under [parameters], or use a fit."
        )


def _normalize_baseline(model: BoundModel, baseline: BaselineWeights) -> dict[str, FloatArray]:
    """Return by graded outcome of ``model`` the probabilities that the weights in ``baseline`` give."""
    level_counts = {name: outcome.level_count for name, outcome in model.outcomes.items() if outcome.is_graded}
    if baseline is None:
        return {}
    by_outcome = dict(baseline) if isinstance(baseline, Mapping) else dict.fromkeys(level_counts, baseline)
    for name, weights in by_outcome.items():
        if name not in level_counts:
            raise InputError(
                f"The baseline names '{name}', which is not an outcome. {suggest_name(name, level_counts)}"
            )
        if len(weights) != level_counts[name] or not min(weights) >= 0 or not 0 < sum(weights) < np.inf:
            problem = f"The baseline of {name} needs {level_counts[name]} weights"
            raise InputError(f"{problem}, one for each level, and none below 0.")
    return {name: np.array(weights) / sum(weights) for name, weights in by_outcome.items()}


def build_simulator(
    inputs: SimulationInput, replicate_count: int, seed: int, draws: pd.DataFrame | None = None
) -> "StudySimulator":
    """Return the simulator of ``replicate_count`` replicates of ``inputs`` under ``seed``.

    ``draws`` has a row of parameter values for each replicate. Without it, all use the model's values.
    """
    initial_distributions = inputs.compute_initial_distributions()
    from ordmark.simulation.refinement import build_refined_grid
    from ordmark.simulation.simulator import StudySimulator

    grid = build_refined_grid(inputs.model, inputs.dataset)
    parameters = ParameterSets.from_draws(inputs.model.parameter_space, draws)
    return StudySimulator(grid, parameters, initial_distributions, replicate_count, seed)
