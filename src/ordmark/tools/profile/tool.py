"""The `profile` function: the profile likelihood of one parameter."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ordmark.data import FilePath
from ordmark.errors import InputError, suggest_name
from ordmark.execution import open_run
from ordmark.fits import Fit, prepare_problem
from ordmark.model import ParameterSpace
from ordmark.output import format_csv
from ordmark.progress import show_progress
from ordmark.tools.profile.result import Profile, ProfilePoint
from ordmark.tools.refit_options import resolve_converged_fit

if TYPE_CHECKING:
    from ordmark.tools.profile.profiler import LikelihoodProfiler

# A profile has found a better optimum if its OFV is below the fit's by more than a tolerance plus a multiple of the
# fit's integration error.
OFV_DECREASE_TOLERANCE = 0.05
OFV_ERROR_MULTIPLE = 3


def profile(
    fit: Fit | FilePath,
    parameter: str,
    *,
    values: Sequence[float] | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: bool = True,
) -> Profile:
    """Fix one parameter at a series of values, and re-estimate the others at each, by the fit's own method.

    Args:
        fit: A converged fit, or its directory.
        parameter: The name of the parameter, such as ``"slope"`` or ``"sd(eta)"``.
        values: The values to use, which give no interval. For a fixed parameter, they give a sensitivity analysis. By
            default, the profile extends far enough on each side to find the 95% interval.
        out: A directory for each finished side, so that an interrupted run resumes, and then for ``profile.csv``. By
            default, nothing is written.
        overwrite: Whether the result may replace one in ``out`` that has other settings.
        scheduler: The address of a Dask scheduler, to use instead of the local cores.
        progress: Whether to show the progress of long work on standard error.

    Returns:
        The OFV and the other estimates at each value, and the 95% profile interval if ``values`` is not given.

    Raises:
        InputError: ``fit`` did not converge or was re-evaluated by another method; ``parameter`` is unknown; a value
            is outside its bounds; ``values`` is missing for a parameter whose status is fixed, irregular or profiled;
            or ``out`` cannot be used.
    """
    fit = resolve_converged_fit(fit, "A profile")
    name = parameter.replace(" ", "")
    space = prepare_problem(fit, None).parameter_space
    if values is not None:
        values = [float(value) for value in values]
    _validate_arguments(fit, space, name, values)
    settings = {"kind": "profile", "fit": fit.digest, "parameter": name, "values": values}
    with open_run(out, settings, scheduler, overwrite=overwrite) as run, show_progress(progress):
        runner = run.create_runner(partial(_create_profiler, fit, name, values))
        sides = runner.run_tasks({"below": -1, "above": 1}, f"Profiling {name}, by side")
        result = _summarize_profile(fit, name, sides, has_interval=values is None)
        if run.output_directory:
            run.write_final_files({run.output_directory / "profile.csv": format_csv(result.table)})
    return result


def _validate_arguments(fit: Fit, space: ParameterSpace, name: str, values: Sequence[float] | None) -> None:
    """Raise `InputError` unless the parameter ``name`` of ``fit`` can be profiled at ``values`` within ``space``."""
    if name not in space.names:
        raise InputError(f"The fit has no parameter '{name}'. {suggest_name(name, space.names)}")
    index = space.names.index(name)
    if values is None:
        status = fit.entries[index].status
        if status in ("fixed", "irregular", "profiled"):
            raise InputError(f"{name} is {status}, so specify the values to profile, as in --values=-2,0,2.")
        return
    lower_bound = space.lower_bounds[index]
    upper_bound = space.upper_bounds[index]
    for value in values:
        if not (math.isfinite(value) and lower_bound <= value <= upper_bound):
            raise InputError(
                f"{name} cannot be {value:g}. Give finite values between its bounds, {lower_bound:g} and "
                f"{upper_bound:g}."
            )


def _create_profiler(fit: Fit, name: str, values: Sequence[float] | None) -> "LikelihoodProfiler":
    """Return the worker that profiles the parameter ``name`` of ``fit`` at ``values``, one side in each call."""
    from ordmark.tools.profile.profiler import LikelihoodProfiler  # imports JAX

    return LikelihoodProfiler(prepare_problem(fit, None), fit, name, values)


def _summarize_profile(fit: Fit, name: str, sides: list[Any], *, has_interval: bool) -> Profile:
    """Return the profile of the parameter ``name`` of ``fit``, from the limit and the points of both ``sides``.

    The limits are reported as an interval only if ``has_interval``, and if the estimate is the profile's minimum.
    """
    (lower_limit, lower_fields), (upper_limit, upper_fields) = sides
    estimate = fit.estimates[name]
    points = [ProfilePoint(value=estimate, ofv=fit.ofv, converged=True, estimates=fit.estimates)]
    points += [ProfilePoint(**fields) for fields in lower_fields + upper_fields]
    points.sort(key=lambda point: point.value)

    ofv_decrease = fit.ofv - min(point.ofv for point in points)
    notes = []
    if name not in fit.covariance.index:
        notes.append(f"{name} was fixed, so this shows the fit's sensitivity to it.")
    elif ofv_decrease > OFV_DECREASE_TOLERANCE + OFV_ERROR_MULTIPLE * (fit.ofv_error or 0):
        notes.append(f"The profile found an OFV {ofv_decrease:.2f} below the fit's. Fit again from that row's values.")
    return Profile(
        parameter=name,
        estimate=estimate,
        ofv=fit.ofv,
        points=tuple(points),
        interval=(lower_limit, upper_limit) if has_interval and not notes else None,
        notes=tuple(notes),
    )
