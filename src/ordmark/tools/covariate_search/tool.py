"""The function `search`: the stepwise search for covariates."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ordmark.data import FilePath
from ordmark.errors import InputError
from ordmark.execution import open_run
from ordmark.fits import Fit, load, prepare_problem, validate_fit_destination
from ordmark.model import EstimationProblem
from ordmark.progress import show_progress
from ordmark.tools.covariate_search.covariates import CandidateCovariate, read_candidate_covariate
from ordmark.tools.covariate_search.relations import CovariateRelation, resolve_covariate_target
from ordmark.tools.covariate_search.result import Search
from ordmark.tools.covariate_search.stepwise import CandidateFitter, StepwiseSelection
from ordmark.tools.refit_options import (
    list_names,
    resolve_converged_fit,
    resolve_output_directory,
    validate_significance_level,
)

MAX_COVARIATE_RELATIONS = 200
FINAL_FIT_DIRECTORY_NAME = "final"


def search(
    fit: Fit | FilePath,
    covariates: str | Sequence[str] = (),
    *,
    categorical: str | Sequence[str] = (),
    on: str | Sequence[str] = "effect",
    forward: float = 0.05,
    backward: float = 0.01,
    out: FilePath | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: bool = True,
) -> Search:
    """Select covariates by forward selection and then backward elimination, with likelihood-ratio tests.

    Args:
        fit: The converged base fit, or its directory.
        covariates: The columns to test. Text columns, and numeric columns with two values, are categorical.
        categorical: Further columns to test, whose numbers are categories.
        on: The quantities that each covariate may act on: ``"effect"``, ``"met"``, a sojourn's ``"median"``, or the
            name of an exit for its hazard. With several outcomes, write ``"nausea.effect"``.
        forward: The significance level at which a relation is added.
        backward: The significance level at which a relation is retained.
        out: The directory for the result, for the final fit (in ``final``), and for the checkpoints from which an
            interrupted run resumes. The default is ``search`` inside the directory ``fit``. For a `Fit` in memory,
            nothing is saved by default.
        overwrite: Whether the result may replace one with other settings.
        scheduler: The address of a Dask scheduler to use instead of the local cores.
        progress: Whether to show the progress of long work on standard error.

    Returns:
        Every test, the selected relations with their effects, and the final model.

    Raises:
        InputError: The fit has not converged, a covariate is constant or is missing for a subject, an option is
            invalid, or ``out`` is locked or holds another result.
    """
    significance_levels = {
        "forward": validate_significance_level("forward", forward),
        "backward": validate_significance_level("backward", backward),
    }
    output_directory = resolve_output_directory(Search.kind, fit, out)
    fit = resolve_converged_fit(fit, "A search")
    problem = prepare_problem(fit, None)
    covariates_by_column = _read_covariates(problem, list_names(covariates), list_names(categorical))
    fitter = _build_fitter(fit, list(covariates_by_column.values()), list_names(on))
    settings = {
        "kind": Search.kind,
        "fit": fit.digest,
        "terms": [(relation.target, relation.terms_by_parameter) for relation in fitter.relations],
        "covariates": problem.records.covariates.frame[list(covariates_by_column)],
        "levels": significance_levels,
    }
    with open_run(output_directory, settings, scheduler, overwrite=overwrite) as run, show_progress(progress):
        final_directory = run.output_directory / FINAL_FIT_DIRECTORY_NAME if run.output_directory else None
        if final_directory and run.overwrite_conflict:
            validate_fit_destination(final_directory, overwrite=True)

        selection = StepwiseSelection(fitter, run.create_runner(partial(CandidateFitter, fit, fitter.relations)))
        for direction, significance_level in significance_levels.items():
            selection.run_steps(direction, significance_level)
        final_fit = _fit_final_model(fitter, selection)

        result = run.save_result(_summarize_search(fitter, selection, final_fit, significance_levels))
        if final_directory and _read_fit_digest(final_directory) != final_fit.digest:
            final_fit.save(final_directory, overwrite=True)
    return result


def _read_covariates(
    problem: EstimationProblem, names: list[str], categorical_names: list[str]
) -> dict[str, CandidateCovariate]:
    """Return, by column, the covariates of ``problem`` with ``names`` or ``categorical_names``.

    A column in both lists is categorical.
    """
    covariates = [read_candidate_covariate(problem, name, is_categorical=False) for name in names]
    covariates += [read_candidate_covariate(problem, name, is_categorical=True) for name in categorical_names]
    return {covariate.column: covariate for covariate in covariates}


def _build_fitter(base_fit: Fit, covariates: list[CandidateCovariate], target_names: list[str]) -> CandidateFitter:
    """Return the fitter of ``base_fit`` with a relation of each of ``covariates`` to each of ``target_names``."""
    key_paths = dict(resolve_covariate_target(base_fit.model, name) for name in target_names)
    relations = [
        CovariateRelation(covariate, target, key_path)
        for covariate in covariates
        for target, key_path in key_paths.items()
    ]
    if not 0 < len(relations) <= MAX_COVARIATE_RELATIONS:
        raise InputError(
            f"Name the covariates to try, as in --covariate WT. The limit is {MAX_COVARIATE_RELATIONS} relations."
        )
    fitter = CandidateFitter(base_fit, relations)
    for index in range(len(relations)):
        fitter.build_candidate_problem([index], {})  # raises any conflict with the model before the first fit
    return fitter


def _fit_final_model(fitter: CandidateFitter, selection: StepwiseSelection) -> Fit:
    """Return the fit, with standard errors, of the model that ``selection`` chose among those of ``fitter``."""
    from ordmark.estimation import fit_problem

    base_fit = fitter.base_fit
    if not selection.included_indices:
        return base_fit
    problem = fitter.build_candidate_problem(sorted(selection.included_indices), selection.estimates)
    return fit_problem(problem, base_fit.method, covariance=base_fit.covariance_method, check_exact=False)


def _read_fit_digest(directory: Path) -> str | None:
    """Return the digest of the fit in ``directory``, or None if it holds no readable fit."""
    try:
        return load(directory).digest
    except InputError:
        return None


def _summarize_search(
    fitter: CandidateFitter, selection: StepwiseSelection, final_fit: Fit, significance_levels: dict[str, float]
) -> Search:
    """Return the result of a search.

    Args:
        fitter: The base fit and all the relations.
        selection: The finished search.
        final_fit: The fit with the selected relations.
        significance_levels: The level in each direction.
    """
    base_fit = fitter.base_fit
    selected = [fitter.relations[index] for index in sorted(selection.included_indices)]
    log = selection.log

    notes = []
    if selected:
        notes.append("The intervals take no account of the selection, which favours effects that look large.")
    failure_count = int(log["gain"].isna().sum())
    if failure_count:
        notes.append(f"{failure_count} fits failed, and their relations were left as they were at that step.")

    selected_text = "; ".join(f"{relation.covariate.column} on {relation.target}" for relation in selected) or "none"
    about = (
        f"{len(fitter.relations)} relations tried by {base_fit.method}, "
        f"at {significance_levels['forward']:g} forward and {significance_levels['backward']:g} backward. "
        f"Kept: {selected_text}. The OFV went from {base_fit.ofv:.3f} to {final_fit.ofv:.3f}."
    )
    frames = {
        "log": log,
        "effects": _tabulate_effects(final_fit, selected),
        "model": pd.DataFrame({"line": final_fit.fitted_model.to_toml().split("\n")}),
    }
    return Search(about, frames, (*notes, *final_fit.diagnoses), base_fit.digest)


def _tabulate_effects(final_fit: Fit, relations: list[CovariateRelation]) -> pd.DataFrame:
    """Return the ratio in ``final_fit``, with its 95% interval, for each contrast of ``relations``."""
    rows = []
    for relation in relations:
        ratio_type = relation.get_ratio_type(final_fit.model)
        for contrast in relation.list_contrasts():
            coefficients = final_fit.parameters.loc[contrast.parameter_name, ["estimate", "lower", "upper"]]
            with np.errstate(over="ignore"):
                ratio, *limits = np.exp(contrast.multiplier * coefficients.to_numpy(float))
            lower, upper = sorted(limits)  # a negative multiplier reverses them
            rows.append((relation.covariate.column, relation.target, contrast.label, ratio_type, ratio, lower, upper))
    return pd.DataFrame(rows, columns=["covariate", "on", "contrast", "of", "ratio", "lower", "upper"])
