"""The run of a simulation study, which `reestimate` and `power` share: validation, tasks and checkpoints."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from ordmark.data import (
    MAX_TABLE_ROWS,
    REGIMEN_COLUMN,
    RESERVED_COLUMN_NAMES,
    DataSource,
    FilePath,
    locate_errors_in_file,
)
from ordmark.errors import InputError, format_list, suggest_name, validate_integer
from ordmark.execution import open_run
from ordmark.fits import Fit, assign_model_names
from ordmark.model import ParameterSpace
from ordmark.progress import show_progress
from ordmark.simulation import (
    BaselineWeights,
    SimulationInput,
    extend_dropout_follow_up,
    prepare_simulation,
    resolve_model,
)
from ordmark.spec import MAX_SEED, Design, Method, Model
from ordmark.tools.reestimation.result import SimulationStudyResult
from ordmark.tools.reestimation.studies import ReestimationTask, ReestimationWorker
from ordmark.tools.refit_options import MAX_TASK_COUNT, classify_refit, list_names, resolve_output_directory

ModelSource: TypeAlias = Model | Fit | FilePath
AnalysisSources: TypeAlias = ModelSource | Sequence[ModelSource] | Mapping[str, ModelSource]
StudyResultT = TypeVar("StudyResultT", bound=SimulationStudyResult)

NULL_VALUE_BOUND_OFFSET = 1e-6  # how far a null value on a bound is moved, as a proportion of the way to the true value


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """The keyword arguments that `reestimate` and `power` share, and document."""

    analyses: AnalysisSources
    subjects: int | Sequence[int]
    replicates: int
    by: str | Sequence[str]
    method: str | None
    nodes: int | None
    baseline: BaselineWeights
    seed: int
    out: FilePath | None
    overwrite: bool
    scheduler: str | None
    progress: bool


class FittedStudies(NamedTuple):
    """The ``results`` of all tasks, with what their summary needs."""

    results: dict[ReestimationTask, dict[str, Any]]
    true_space: ParameterSpace  # its initial values were simulated from
    about: str
    source_fit_digest: str  # empty unless the true model is a fit


def run_simulation_study(
    kind: str,
    summarize: Callable[[FittedStudies], StudyResultT],
    model: ModelSource,
    data: DataSource | Design | None,
    null_values: dict[str, float],
    options: StudyOptions,
) -> StudyResultT:
    """Simulate and fit the studies, and return and save their summary.

    Args:
        kind: The name of the analysis, and of its default directory in a saved fit.
        summarize: Builds the result.
        model: The true model.
        data: The design, or None for a fit's own data.
        null_values: The null hypothesis of a likelihood-ratio test, or nothing for re-estimation.
        options: The remaining arguments of the user.
    """
    replicate_count = validate_integer("replicates", options.replicates, 2, MAX_TASK_COUNT)
    seed = validate_integer("seed", options.seed, 0, MAX_SEED)
    inputs = prepare_simulation(model, data, options.baseline, seed)
    inputs = replace(inputs, dataset=extend_dropout_follow_up(inputs.model, inputs.dataset))
    subject_counts = _resolve_subject_counts(options.subjects, inputs)
    method = _resolve_method(options, inputs.fit)
    sources = assign_model_names(options.analyses or model)
    models = {name: _adapt_to_replicates(resolve_model(source)[0], inputs) for name, source in sources.items()}
    true_space = inputs.model.parameter_space
    _validate_null_values(true_space, null_values, "The simulated model")
    worker = ReestimationWorker(
        inputs=inputs,
        analysis_models=models,
        method=method,
        stratum_columns=_list_stratum_columns(options.by, inputs),
        null_values=_move_off_bounds(true_space, null_values),
        seed=seed,
    )
    if len(models) * len(subject_counts) * replicate_count > MAX_TASK_COUNT:
        raise InputError(f"That is over {MAX_TASK_COUNT:,} studies. Use fewer replicates, sizes or analyses.")

    with show_progress(options.progress):
        _validate_analyses(worker, sources, null_values, max(subject_counts))
        settings = _build_run_settings(kind, worker, null_values)
        task_counts = {f"studies of {count:,} subjects": replicate_count for count in subject_counts}
        tasks = _list_tasks(worker, subject_counts, replicate_count)
        output_directory = resolve_output_directory(kind, model, options.out)
        with open_run(output_directory, settings, options.scheduler, task_counts, overwrite=options.overwrite) as run:
            # The factory is sent to other processes, so it holds a copy of the worker without its cached simulators.
            worker_factory = partial(replace, replace(worker))
            results = run.create_runner(worker_factory).run_tasks(tasks, "Studies")
            studies = FittedStudies(
                results=dict(zip(tasks.values(), results, strict=True)),
                true_space=true_space,
                about=f"{replicate_count:,} simulated studies of each size, fitted by {method}, seed {seed}.",
                source_fit_digest=inputs.fit.digest if inputs.fit else "",
            )
            return run.save_result(summarize(studies))


def describe_task(task: ReestimationTask, result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns of the table "fits" that identify ``task`` and give the status of its ``result``."""
    status, cause = classify_refit(result)
    return {
        "analysis": task.analysis_name,
        "subjects": task.subject_count,
        "replicate": task.replicate_number,
        "status": status,
        "cause": cause,
    }


def describe_failures(fits: pd.DataFrame) -> list[str]:
    """Return a note on the failures in the table ``fits``, or no note if there are none."""
    causes = fits.loc[fits["status"] == "failed", "cause"]
    if causes.empty:
        return []
    return [f"Failed fits are left out. The most frequent cause: {causes.mode()[0]}"]


def _resolve_subject_counts(subjects: int | Sequence[int], inputs: SimulationInput) -> list[int]:
    """Return the distinct study sizes in ``subjects`` in increasing order, or the size of the design in ``inputs``."""
    records = inputs.dataset.subject_records
    design_size = len(records.ids)
    design_row_count = len(records.time) + len(inputs.dataset.dosing.doses.time)
    max_subject_count = MAX_TABLE_ROWS * design_size // design_row_count
    counts = np.ravel(subjects).tolist() or [design_size]
    return sorted({validate_integer("subjects", count, 2, max_subject_count) for count in counts})


def _resolve_method(options: StudyOptions, true_fit: Fit | None) -> Method:
    """Return the method that ``options`` specify. The default is that of ``true_fit``, or "auto" without a fit."""
    if true_fit and not (options.method or options.nodes):
        return true_fit.method
    return Method(options.method or "auto", options.nodes)


def _list_stratum_columns(by: str | Sequence[str], inputs: SimulationInput) -> tuple[str, ...]:
    """Return the distinct columns in ``by``, preceded by the regimen if the design in ``inputs`` has regimens."""
    columns = list_names(by)
    if REGIMEN_COLUMN in inputs.dataset.subject_records.table.columns:
        columns.insert(0, REGIMEN_COLUMN)
    return tuple(dict.fromkeys(columns))


def _adapt_to_replicates(model: Model, inputs: SimulationInput) -> Model:
    """Return ``model`` adapted to read the replicates of ``inputs``, with every level even if a study lacks one."""
    true_model = inputs.model
    true_roles = true_model.specification.data
    data_updates: dict[str, Any] = {}
    if model.data.filter == true_roles.filter:  # the replicates are already filtered
        data_updates["filter"] = None
    if not inputs.dataset.is_observed:  # the columns then have the names that the true model gives them
        data_updates |= {role: getattr(true_roles, role) for role in RESERVED_COLUMN_NAMES}
    model = model.model_copy(update={"data": model.data.adapt_to_generated_rows().model_copy(update=data_updates)})
    for name in model.outcome.keys() & true_model.outcomes.keys():
        true_outcome = true_model.outcomes[name]
        if true_outcome.is_graded:
            model = model.update_outcome(name, levels=model.outcome[name].levels or true_outcome.scale.levels)
        if not inputs.dataset.is_observed:
            model = model.update_outcome(name, column=true_outcome.section.column, dvid=true_outcome.section.dvid)
    return model


def _validate_analyses(
    worker: ReestimationWorker, sources: Mapping[str, ModelSource], null_values: dict[str, float], subject_count: int
) -> None:
    """Raise `InputError` unless every analysis can read a simulated study, and estimates the tested parameters.

    Args:
        worker: Simulates the study.
        sources: The analyses by name, as the user gave them.
        null_values: The tested parameters and their null values.
        subject_count: The size of the study. It is raised to that of the design, so that every subject occurs.
    """
    subject_count = max(subject_count, len(worker.inputs.dataset.subject_records.ids))
    for name, source in sources.items():
        task = ReestimationTask(name, subject_count, replicate_number=0)
        with locate_errors_in_file(source if isinstance(source, str | PathLike) else None):
            space = worker.build_study_problem(task).parameter_space
        _validate_null_values(space, null_values, name)
        fixed_names = null_values.keys() - set(space.free_names)
        if fixed_names:
            raise InputError(
                f"{name} fixes {format_list(fixed_names)}, so there is nothing to test. Let it be estimated."
            )


def _validate_null_values(space: ParameterSpace, null_values: dict[str, float], model_name: str) -> None:
    """Raise `InputError` unless ``null_values`` are finite and within their bounds in ``space``, of ``model_name``."""
    for name, value in null_values.items():
        if name not in space.names:
            raise InputError(f"{model_name} has no parameter '{name}' to test. {suggest_name(name, space.names)}")
        index = space.names.index(name)
        if not (math.isfinite(value) and space.lower_bounds[index] <= value <= space.upper_bounds[index]):
            raise InputError(
                f"In {model_name}, {name} cannot be {value:g}. Specify its null value, as in --test {name}=1."
            )


def _move_off_bounds(space: ParameterSpace, null_values: dict[str, float]) -> dict[str, float]:
    """Return ``null_values`` just inside any bound in ``space``, except for the SDs of random effects.

    A model with a parameter on its bound, such as a MET of 0, may exist only as a limit.
    """
    interior_values = dict(null_values)
    for name, value in null_values.items():
        index = space.names.index(name)
        if value in (space.lower_bounds[index], space.upper_bounds[index]) and index not in space.sd_indices:
            interior_values[name] += NULL_VALUE_BOUND_OFFSET * (space.initial_values[index] - value)
    return interior_values


def _build_run_settings(kind: str, worker: ReestimationWorker, null_values: dict[str, float]) -> dict[str, object]:
    """Return everything that the tasks of ``worker`` depend on, for the digest of a ``kind`` with ``null_values``."""
    inputs = worker.inputs
    doses = inputs.dataset.dosing.doses
    return {
        "kind": kind,
        "truth": inputs.model.specification,
        "design": inputs.dataset.subject_records.covariates.frame,
        "first_scores": {name: schedule.code for name, schedule in inputs.dataset.schedules.items()},
        "doses": [doses.time, doses.amount],
        "initial_distributions": inputs.compute_initial_distributions(),
        "strata": worker.stratum_indices,
        "analyses": list(worker.analysis_models.values()),
        "method": str(worker.method),
        "null_values": null_values,
        "seed": worker.seed,
    }


def _list_tasks(
    worker: ReestimationWorker, subject_counts: list[int], replicate_count: int
) -> dict[str, ReestimationTask]:
    """Return, by checkpoint name, ``replicate_count`` tasks of ``worker`` for each analysis and ``subject_counts``.

    For a test, there are as many again under the null hypothesis.
    """
    hypotheses = (False, True) if worker.null_values else (False,)
    tasks = {}
    for analysis_index, analysis_name in enumerate(worker.analysis_models):
        for is_null, subject_count in itertools.product(hypotheses, subject_counts):
            suffix = "-null" if is_null else ""
            for replicate_number in range(1, replicate_count + 1):
                task_name = f"{analysis_index}-{subject_count}-{replicate_number}{suffix}"
                tasks[task_name] = ReestimationTask(analysis_name, subject_count, replicate_number, is_null)
    return tasks
