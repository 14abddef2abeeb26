"""The function `power`: the power and the type I error of a likelihood-ratio test, by simulation."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.data import DataSource, FilePath
from ordmark.errors import InputError, format_list
from ordmark.fits import compute_p_value
from ordmark.model import ParameterSpace
from ordmark.simulation import BaselineWeights
from ordmark.spec import Design
from ordmark.tools.reestimation.result import Power
from ordmark.tools.reestimation.runs import (
    AnalysisSources,
    FittedStudies,
    ModelSource,
    StudyOptions,
    describe_failures,
    describe_task,
    run_simulation_study,
)
from ordmark.tools.refit_options import list_names, validate_significance_level

TEST_COLUMNS = ["analysis", "subjects", "replicate", "measure", "status", "cause", "gain"]


class RejectionRate(NamedTuple):
    """The proportion of studies in which a test rejects, with its 95% Wilson interval."""

    rate: float
    lower: float
    upper: float


def power(
    model: ModelSource,
    data: DataSource | Design | None = None,
    *,
    test: str | Sequence[str] | Mapping[str, float],
    alpha: float = 0.05,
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
) -> Power:
    """Estimate how often a likelihood-ratio test rejects, in studies simulated with the true and the null values.

    Args:
        model: The true model: a fit, its directory, or a model or model file that gives every parameter a value.
        data: The design to simulate: a data set with or without scores, or a `Design` or its file. The default is the
            fit's own data.
        test: The names of the parameters that are 0 under the null hypothesis, or a mapping from names to null values.
            Several parameters are tested jointly.
        alpha: The significance level of the test.
        analyses: The models to fit to each study, in a list or in a mapping by name. The default is ``model``.
        subjects: One or more study sizes, counting all arms together. The default is the size of the design.
        replicates: The number of studies of each size, under each of the two hypotheses.
        by: The columns whose strata keep their proportions at each size. A design's regimens always do.
        method: ``"auto"``, ``"laplace"``, ``"quadrature"`` or ``"importance"``. The default is the method of a fit,
            or ``"auto"``.
        nodes: For quadrature, the number of nodes along each axis.
        baseline: The weight of each level, for first scores that the model does not give.
        seed: The random seed. The result does not depend on the number of workers.
        out: The directory for the result, and for the checkpoints from which an interrupted run resumes. The default
            is ``power`` inside ``model``, if that is the directory of a fit. Otherwise nothing is saved by default.
        overwrite: Whether the result may replace one with other settings or more studies.
        scheduler: The address of a Dask scheduler to use instead of the local cores.
        progress: Whether to show the progress of long work on standard error.

    Returns:
        The power and the type I error by analysis and study size, and the test in every study.

    Raises:
        InputError: A model lacks or fixes a tested parameter, a null value is outside its bounds, a model, the design
            or an option is invalid, or ``out`` is locked or holds another result.
    """
    specified_values = test if isinstance(test, Mapping) else dict.fromkeys(list_names(test), 0)
    null_values = {name.replace(" ", ""): float(value) for name, value in specified_values.items()}
    alpha = validate_significance_level("alpha", alpha)
    if not null_values:
        raise InputError("Name the parameter to test, as in --test slope.")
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
    summarize = partial(_summarize_tests, null_values=null_values, alpha=alpha)
    return run_simulation_study(Power.kind, summarize, model, data, null_values, options)


def _summarize_tests(studies: FittedStudies, null_values: dict[str, float], alpha: float) -> Power:
    """Return how often ``studies`` reject ``null_values`` at the significance level ``alpha``."""
    fits = _tabulate_tests(studies, null_values)
    groups = fits.groupby(["analysis", "measure", "subjects"], sort=False)
    rows = [
        {
            "analysis": analysis,
            "measure": measure,
            "subjects": subject_count,
            **_estimate_rejection_rate(tests["p_value"].dropna() < alpha)._asdict(),
            "boundary": (tests["status"] == "boundary").sum(),
            "failed": (tests["status"] == "failed").sum(),
            "level": alpha,
        }
        for (analysis, measure, subject_count), tests in groups
    ]
    hypothesis = format_list(f"{name} = {value:g}" for name, value in null_values.items())
    about = f"{studies.about} The test is of {hypothesis}, at {alpha:g}."
    frames = {"table": pd.DataFrame(rows), "fits": fits}
    return Power(about, frames, tuple(describe_failures(fits)), studies.source_fit_digest)


def _tabulate_tests(studies: FittedStudies, null_values: dict[str, float]) -> pd.DataFrame:
    """Return the test of ``null_values`` in each of ``studies``. Its statistic and p-value are NaN if a fit failed."""
    rows = []
    for task, result in studies.results.items():
        measure = "type I error" if task.is_null else "power"
        rows.append({**describe_task(task, result), "measure": measure, "gain": result.get("gain")})
    fits = pd.DataFrame(rows, columns=TEST_COLUMNS)
    fits["gain"] = fits["gain"].astype(float).mask(fits["status"] == "failed")
    boundary_count = _count_values_on_bounds(studies.true_space, null_values)
    fits["p_value"] = compute_p_value(fits["gain"].to_numpy(), len(null_values), boundary_count)
    return fits


def _count_values_on_bounds(space: ParameterSpace, null_values: dict[str, float]) -> int:
    """Return how many of ``null_values`` equal a bound of their parameter in ``space``."""
    bounds = dict(zip(space.names, zip(space.lower_bounds, space.upper_bounds, strict=True), strict=True))
    return sum(value in bounds[name] for name, value in null_values.items())


def _estimate_rejection_rate(is_rejected: "pd.Series[bool]") -> RejectionRate:
    """Return the proportion of ``is_rejected`` with its Wilson interval, or NaN if it is empty."""
    from scipy.stats import binomtest

    if is_rejected.empty:
        return RejectionRate(np.nan, np.nan, np.nan)
    test = binomtest(int(is_rejected.sum()), len(is_rejected))
    interval = test.proportion_ci(method="wilson")
    return RejectionRate(test.statistic, interval.low, interval.high)
