"""The tool `export`, and the shareable fit that it writes."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ordmark.data import FilePath, Table, collect_labels, find_named_columns
from ordmark.errors import InputError, suggest_name
from ordmark.fits import Fit, StudySummary, prepare_problem, resolve_fit, validate_fit_destination
from ordmark.model import EstimationProblem
from ordmark.output import DATA_NOTE_PATTERN, build_redactor, remove_comments
from ordmark.progress import show_progress
from ordmark.simulation import FittedStudy
from ordmark.spec import Model
from ordmark.tools.export.population import synthesize_covariates
from ordmark.tools.parameter_draws import draw_parameters

EXPORT_TARGETS = ("shareable",)
SHAREABLE_DRAW_COUNT = 1000  # parameter draws, from which a shareable fit's intervals are computed
SYNTHETIC_SUBJECT_COUNT = 500  # the population that a simulation from a shareable fit resamples
EXPORT_SEED = 0  # fixed, so that exporting a fit twice gives the same files
SHAREABLE_SOURCE_LABEL = "a shareable fit, which has no rows"


def export(fit: Fit | FilePath, *, to: str, out: FilePath, overwrite: bool = False, progress: bool = True) -> Fit:
    """Write a copy of a fit that holds no patient rows, but can still be used to predict, simulate and run trials.

    Args:
        fit: A fit or its directory.
        to: The kind of copy: ``"shareable"``.
        out: The new directory.
        overwrite: Let ``out`` replace an earlier shareable fit.
        progress: Show the progress of long computations on standard error.

    Returns:
        The copy that was written.

    Raises:
        InputError: ``to`` is unknown, ``out`` may not be replaced, or a formula could disclose IDs or unused columns.
    """
    if to not in EXPORT_TARGETS:
        raise InputError(f"A fit cannot be exported to '{to}'. {suggest_name(to, EXPORT_TARGETS)}")
    destination = validate_fit_destination(out, overwrite=overwrite)
    if (destination / "data.csv").exists():
        raise InputError(f"{out} holds a fit with its data, which an export never replaces. Name a new directory.")
    with show_progress(progress):
        shareable = _make_shareable(resolve_fit(fit))
    shareable.save(out, overwrite=overwrite)
    return shareable


def _make_shareable(fit: Fit) -> Fit:
    """Return ``fit`` with a summary of its study in place of its rows, and without IDs, paths or unused columns."""
    problem = prepare_problem(fit, data=None)
    used_columns = problem.used_columns
    _validate_formulas(problem, used_columns)
    redactor = build_redactor([problem])
    filled_counts = {name: count for name, count in fit.account.filled.items() if name in used_columns}
    return replace(
        fit,
        model=_redact_model(fit.model, used_columns),
        rows=pd.DataFrame(),
        study_summary=_summarize_study(fit, problem, used_columns),
        account=replace(fit.account, source=SHAREABLE_SOURCE_LABEL, filled=filled_counts),
        individuals=replace(fit.individuals, ids=tuple(f"#{number}" for number in range(1, fit.n_subjects + 1))),
        notes=tuple(redactor.redact_message(note) for note in fit.notes if not DATA_NOTE_PATTERN.match(note)),
        diagnoses=tuple(map(redactor.redact_message, fit.diagnoses)),
    )


def _validate_formulas(problem: EstimationProblem, used_columns: set[str]) -> None:
    """Raise `InputError` if a formula of ``problem`` names the ID or a column outside ``used_columns``."""
    table = problem.records.table
    named_columns = find_named_columns(problem.model)
    for column in table.columns:
        if column.casefold() in named_columns and column == table.subject_column:
            raise InputError(
                f"The model's formulas use the column {column}, so the model itself holds subject IDs. "
                "Mark those subjects in a column of their own, and fit again."
            )
        if column.casefold() in named_columns and column not in used_columns:
            raise InputError(
                f"A formula that the likelihood does not use names the column {column}, and may quote its cells. "
                "Remove that formula, and fit again."
            )


def _summarize_study(fit: Fit, problem: EstimationProblem, used_columns: set[str]) -> StudySummary:
    """Return what a simulation needs of the ``used_columns`` of ``fit``, to whose rows ``problem`` is bound."""
    study = FittedStudy(fit)
    conventions = study.conventions
    covariate_table = replace(problem.records.covariates, frame=study.population.covariates)
    covariates = {
        name: _parse_column(covariate_table, name) for name in covariate_table.columns if name in used_columns
    }

    synthetic_covariates = pd.DataFrame()
    if covariates:
        synthetic_covariates = synthesize_covariates(
            pd.DataFrame(covariates),
            categories=_collect_named_categories(fit.model),
            row_count=SYNTHETIC_SUBJECT_COUNT,
            rng=np.random.default_rng(EXPORT_SEED),
        )
    parameter_draws = pd.DataFrame()
    if fit.converged and fit.n_parameters:
        parameter_draws = draw_parameters(fit, resampling_draws=None, draw_count=SHAREABLE_DRAW_COUNT, seed=EXPORT_SEED)

    return StudySummary(
        usual_visits=tuple(conventions.usual_visits.values()),
        baseline=conventions.baseline_counts,
        exact_exits=conventions.exact_exits,
        dose_interval=conventions.dose_interval,
        exposure_ratios=study.exposure_ratios,
        synthetic_covariates=_encode_columns(synthetic_covariates),
        varying_covariates=tuple(name for name in covariates if study.population.is_varying(name)),
        parameter_draws=_encode_columns(parameter_draws),
    )


def _parse_column(table: Table, name: str) -> pd.Series:
    """Return column ``name`` of ``table`` as numbers, or as texts if a cell is not a number. Missing cells are NaN."""
    numbers = pd.Series(table.parse_numbers(name, strict=False))
    is_missing = table.is_missing(name)
    is_text = numbers.isna() & ~is_missing
    return table.get_texts(name).astype("str").mask(is_missing) if is_text.any() else numbers


def _collect_named_categories(model: Model) -> dict[str, list[str]]:
    """Return the categories that ``model`` names, by column. Both are case-folded."""
    categories: dict[str, list[str]] = {}
    for name, labels in collect_labels(model).items():
        categories.setdefault(name.casefold(), []).extend(str(label).strip().casefold() for label in labels)
    return categories


def _encode_columns(table: pd.DataFrame) -> dict[str, tuple[Any, ...]]:
    """Return the cells of each column of ``table`` by name, with None for missing ones."""
    return {str(name): tuple(cells.astype(object).where(cells.notna(), None)) for name, cells in table.items()}


def _redact_model(model: Model, used_columns: set[str]) -> Model:
    """Return ``model`` without its filter, its sheet, its comments, or rules for columns outside ``used_columns``."""
    fields = _remove_formula_comments(model.model_dump(exclude_defaults=True), set(model.formulas))
    data_section = fields.get("data", {})
    for key in ("filter", "sheet"):
        data_section.pop(key, None)
    used_names = {name.casefold() for name in used_columns}
    for key in data_section.keys() & {"fill", "carry_by_column"}:
        data_section[key] = {name: rule for name, rule in data_section[key].items() if name.casefold() in used_names}
    return Model(**fields)


def _remove_formula_comments(value: Any, formulas: set[str]) -> Any:
    """Return the nested dictionaries and lists in ``value``, with comments removed from the texts in ``formulas``."""
    if isinstance(value, dict):
        return {key: _remove_formula_comments(item, formulas) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_remove_formula_comments(item, formulas) for item in value]
    return remove_comments(value) if value in formulas else value
