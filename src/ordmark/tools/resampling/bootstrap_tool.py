"""The function `bootstrap`: the nonparametric bootstrap by subject."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ordmark.arrays import IntArray
from ordmark.data import FilePath, stratify_subjects
from ordmark.errors import format_list, validate_integer
from ordmark.execution import open_run
from ordmark.fits import Fit, prepare_problem
from ordmark.progress import show_progress
from ordmark.spec import MAX_SEED
from ordmark.tools.refit_options import (
    MAX_TASK_COUNT,
    UNDETERMINED_STATUSES,
    classify_refit,
    list_names,
    resolve_converged_fit,
    resolve_output_directory,
)
from ordmark.tools.resampling.result import Bootstrap
from ordmark.tools.resampling.summary import MIN_EFFECTIVE_DRAWS, TAIL_PROBABILITY, summarize_weighted_draws

if TYPE_CHECKING:
    from ordmark.estimation import RefitResult
    from ordmark.tools.resampling.bootstrap_fits import BootstrapWorker


def bootstrap(
    fit: Fit | FilePath,
    *,
    samples: int = 200,
    by: str | Sequence[str] = (),
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: bool = True,
) -> Bootstrap:
    """Refit a model, by the fit's own method, to samples of subjects that are drawn with replacement.

    Args:
        fit: A converged fit, or its directory.
        samples: The number of bootstrap samples. A later run with a larger number reuses the saved ones.
        by: The columns whose combinations of values define strata. Each stratum keeps its number of subjects.
        seed: The random seed. The result does not depend on the number of workers.
        out: The directory for the result, and for the checkpoints from which an interrupted run resumes. The default
            is ``bootstrap`` inside the directory ``fit``. For a `Fit` in memory, nothing is saved by default.
        overwrite: Whether the result may replace one with other settings or more samples.
        scheduler: The address of a Dask scheduler to use instead of the local cores.
        progress: Whether to show the progress of long work on standard error.

    Returns:
        The percentile intervals of the parameters, and the status and estimates of every sample.

    Raises:
        InputError: The fit has not converged, an option is invalid, or ``out`` is locked or holds another result.
    """
    samples = validate_integer("samples", samples, 2, MAX_TASK_COUNT)
    seed = validate_integer("seed", seed, 0, MAX_SEED)
    output_directory = resolve_output_directory(Bootstrap.kind, fit, out)
    fit = resolve_converged_fit(fit, "A bootstrap")
    problem = prepare_problem(fit, None)
    all_stratum_indices, stratum_labels = stratify_subjects(problem.records, list_names(by))
    stratum_indices = all_stratum_indices[problem.subject_indices]
    stratum_sizes = {}
    if by:
        subject_counts = np.bincount(stratum_indices, minlength=len(stratum_labels))
        stratum_sizes = dict(zip(stratum_labels, subject_counts.tolist(), strict=True))

    settings = {"kind": Bootstrap.kind, "fit": fit.digest, "strata": stratum_indices, "seed": seed}
    with (
        open_run(output_directory, settings, scheduler, {"samples": samples}, overwrite=overwrite) as run,
        show_progress(progress),
    ):
        runner = run.create_runner(partial(_create_worker, fit, stratum_indices, seed))
        tasks = {str(sample_number): sample_number for sample_number in range(1, samples + 1)}
        results = runner.run_tasks(tasks, "Bootstrap")
        return run.save_result(_summarize_bootstrap(fit, results, stratum_sizes, seed))


def _create_worker(fit: Fit, stratum_indices: IntArray, seed: int) -> "BootstrapWorker":
    """Return the worker that refits ``fit`` to samples within ``stratum_indices``, which are drawn from ``seed``."""
    from ordmark.tools.resampling.bootstrap_fits import BootstrapWorker

    return BootstrapWorker(prepare_problem(fit, None), fit.method, stratum_indices, seed)


def _summarize_bootstrap(fit: Fit, results: list["RefitResult"], stratum_sizes: dict[str, int], seed: int) -> Bootstrap:
    """Return the bootstrap of ``fit`` from the ``results`` of its samples.

    ``stratum_sizes`` (by label, and empty without strata) and ``seed`` are reported in the description.
    """
    sample_count = len(results)
    sample_rows = [(number, *classify_refit(result), result["ofv"]) for number, result in enumerate(results, start=1)]
    samples = pd.DataFrame(sample_rows, columns=["sample", "status", "cause", "ofv"])

    names = list(fit.covariance.index)
    successes = [result for result in results if not result["failure"]]
    draws = pd.DataFrame([result["estimates"] for result in successes], columns=names, dtype=float)
    statuses = pd.DataFrame([result["doubts"] for result in successes], index=draws.index, columns=names)
    parameters = summarize_weighted_draws(fit, draws, np.ones(len(draws)))

    notes = []
    for name in names:
        undetermined_count = statuses[name].isin(UNDETERMINED_STATUSES).sum()
        if undetermined_count:
            undefined_limits = _find_undefined_limits(draws[name] - fit.estimates[name], statuses[name])
            parameters.loc[name, ["se", *undefined_limits]] = np.nan
            notes.append(
                f"The data of {undetermined_count:,} samples do not determine {name}, so it has no standard error."
            )
    if len(successes) < sample_count:
        notes.append(f"{sample_count - len(successes):,} failed samples are left out, which may narrow the intervals.")
    if sample_count < MIN_EFFECTIVE_DRAWS:
        notes.append(f"The limits of a 95% interval need at least {MIN_EFFECTIVE_DRAWS} samples.")
    if 1 in stratum_sizes.values():
        notes.append("A stratum has one subject, which is in every sample. That narrows the intervals.")

    strata_text = format_list(f"{label} ({size})" for label, size in stratum_sizes.items() if size)
    within = f", within {strata_text}" if strata_text else ""
    about = f"{sample_count:,} samples of {fit.n_subjects:,} subjects{within}, fitted by {fit.method}, seed {seed}."
    frames = {"parameters": parameters.reset_index(), "samples": samples, "draws": draws}
    return Bootstrap(about, frames, tuple(notes), fit.digest)


def _find_undefined_limits(deviations: "pd.Series[float]", statuses: "pd.Series[str]") -> list[str]:
    """Return which of one parameter's limits, "lower" and "upper", fall among samples that do not determine it.

    ``statuses`` has its status in each sample. An unbounded value counts on the side of the fit's estimate that
    ``deviations`` gives, and one that is not identifiable counts on both sides.
    """
    is_unidentifiable = statuses == "not identifiable"
    is_unbounded = statuses == "unbounded"
    is_beyond_limit = {
        "lower": is_unidentifiable | (is_unbounded & (deviations < 0)),
        "upper": is_unidentifiable | (is_unbounded & (deviations > 0)),
    }
    return [limit for limit, is_beyond in is_beyond_limit.items() if is_beyond.mean() >= TAIL_PROBABILITY]
