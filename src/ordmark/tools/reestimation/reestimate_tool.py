"""The function `reestimate`: the bias, RMSE and coverage of estimates, by simulation and re-estimation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ordmark.data import DataSource, FilePath
from ordmark.errors import InputError
from ordmark.simulation import BaselineWeights
from ordmark.spec import Design
from ordmark.tools.reestimation.result import Reestimation
from ordmark.tools.reestimation.runs import (
    AnalysisSources,
    FittedStudies,
    ModelSource,
    StudyOptions,
    describe_failures,
    describe_task,
    run_simulation_study,
)

ESTIMATE_COLUMNS = ["estimate", "se", "lower", "upper"]
MIN_COVERAGE_REPLICATES = 100  # with fewer, the 95% interval of a coverage of 95% is wider than 4 points either way


def reestimate(
    model: ModelSource,
    data: DataSource | Design | None = None,
    *,
    analyses: AnalysisSources = (),
    subjects: int | Sequence[int] = (),
    replicates: int = 200,
    by: str | Sequence[str] = (),
    method: str | None = None,
    nodes: int | None = None,
    baseline: BaselineWeights = None,
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: bool = True,
) -> Reestimation:
    """Simulate studies, fit each of them, and summarise the bias, RMSE and coverage of every parameter.

    Args:
        model: The true model: a fit, its directory, or a model or model file that gives every parameter a value.
        data: The design to simulate: a data set with or without scores, or a `Design` or its file. The default is the
            fit's own data.
        analyses: The models to fit to each study, in a list or in a mapping by name. The default is ``model``.
        subjects: One or more study sizes, counting all arms together. The default is the size of the design.
        replicates: The number of studies of each size.
        by: The columns whose strata keep their proportions at each size. A design's regimens always do.
        method: ``"auto"``, ``"laplace"``, ``"quadrature"`` or ``"importance"``. The default is the method of a fit,
            or ``"auto"``.
        nodes: For quadrature, the number of nodes along each axis.
        baseline: The weight of each level, for first scores that the model does not give.
        seed: The random seed. The result does not depend on the number of workers.
        out: The directory for the result, and for the checkpoints from which an interrupted run resumes. The default
            is ``reestimate`` inside ``model``, if that is a fit's directory. Otherwise nothing is saved by default.
        overwrite: Whether the result may replace one with other settings or more studies.
        scheduler: The address of a Dask scheduler to use instead of the local cores.
        progress: Whether to show the progress of long work on standard error.

    Returns:
        The summary by analysis, study size and parameter, and the estimates from every study.

    Raises:
        InputError: A model, the design or an option is invalid, every fit failed, or ``out`` is locked or holds
            another result.
    """
    options = StudyOptions(
        analyses=analyses,
        subjects=subjects,
        replicates=replicates,
        by=by,
        method=method,
        nodes=nodes,
        baseline=baseline,
        seed=seed,
        out=out,
        overwrite=overwrite,
        scheduler=scheduler,
        progress=progress,
    )
    return run_simulation_study(Reestimation.kind, _summarize_estimates, model, data, null_values={}, options=options)


def _summarize_estimates(studies: FittedStudies) -> Reestimation:
    """Return the bias, RMSE and coverage in ``studies``."""
    fits = _tabulate_estimates(studies)
    is_failed = fits["status"] == "failed"
    failure_counts = fits[is_failed].groupby(["analysis", "subjects"])["replicate"].nunique()
    true_values = dict(zip(studies.true_space.names, studies.true_space.initial_values, strict=True))
    groups = fits[~is_failed].groupby(["analysis", "subjects", "parameter"], sort=False)
    rows = [
        {
            "analysis": analysis,
            "subjects": subject_count,
            "parameter": name,
            **_summarize_parameter(estimates, true_values.get(str(name), np.nan)),
            "failed": failure_counts.get((analysis, subject_count), 0),
        }
        for (analysis, subject_count, name), estimates in groups
    ]
    if not rows:
        raise InputError(f"Every fit failed. The first: {fits['cause'].iloc[0]}")

    notes = describe_failures(fits)
    if fits["replicate"].max() < MIN_COVERAGE_REPLICATES:
        notes.append(
            f"With under {MIN_COVERAGE_REPLICATES} studies, a coverage is uncertain by more than 4 percentage points."
        )
    if fits["doubtful"].any():
        notes.append(
            "A boundary estimate counts in the bias and RMSE at the value where the optimiser stopped, and does not "
            "count in the coverage."
        )
    frames = {"table": pd.DataFrame(rows), "fits": fits}
    return Reestimation(studies.about, frames, tuple(notes), studies.source_fit_digest)


def _tabulate_estimates(studies: FittedStudies) -> pd.DataFrame:
    """Return a row for each free parameter in each of ``studies``. A fit without estimates has one row of NaN."""
    no_entries = [("", None, None, None, None)]
    rows = []
    for task, result in studies.results.items():
        task_columns = describe_task(task, result)
        for name, *values in result.get("entries", no_entries):
            estimates = dict(zip(ESTIMATE_COLUMNS, values, strict=True))
            rows.append({**task_columns, "parameter": name, **estimates, "doubtful": name in result["doubts"]})
    return pd.DataFrame(rows).astype(dict.fromkeys(ESTIMATE_COLUMNS, float))


def _summarize_parameter(estimates: pd.DataFrame, true_value: float) -> dict[str, Any]:
    """Return the summary of one parameter's ``estimates``. ``true_value`` is NaN if the true model lacks it."""
    errors = estimates["estimate"] - true_value
    intervals = estimates.dropna(subset="lower")
    is_covered = (intervals["lower"] <= true_value) & (true_value <= intervals["upper"])
    return {
        "truth": true_value,
        "mean": estimates["estimate"].mean(),
        "bias": errors.mean(),
        "bias_se": errors.sem(),
        "rmse": (errors**2).mean() ** 0.5,
        "coverage": is_covered.mean() if np.isfinite(true_value) else np.nan,
        "intervals": len(intervals),
        "boundary": estimates["doubtful"].sum(),
    }
