"""The function `sir`: parameter uncertainty by sampling importance resampling."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray, IntArray
from ordmark.data import FilePath
from ordmark.errors import InputError, format_list, validate_integer
from ordmark.execution import open_run
from ordmark.fits import Fit, prepare_problem
from ordmark.model import ParameterSpace
from ordmark.progress import show_progress
from ordmark.spec import MAX_SEED
from ordmark.tools.refit_options import (
    MAX_TASK_COUNT,
    UNDETERMINED_STATUSES,
    resolve_converged_fit,
    resolve_output_directory,
)
from ordmark.tools.resampling.result import Sir
from ordmark.tools.resampling.summary import MIN_EFFECTIVE_DRAWS, summarize_weighted_draws

if TYPE_CHECKING:
    from ordmark.tools.resampling.sir_rounds import DeltaOfvEvaluator, SirRound

MIN_DRAWS_PER_ROUND = 20
MAX_ROUND_COUNT = 20
DRAWS_PER_TASK = 10  # whose OFVs one task evaluates
RESAMPLE_COUNT = 1000  # equally weighted draws in the result
# A draw improves on the fit if its OFV is lower by more than this tolerance plus this multiple of the OFV's error.
OFV_IMPROVEMENT_TOLERANCE = 0.1
OFV_ERROR_MULTIPLE = 3


def sir(
    fit: Fit | FilePath,
    *,
    samples: int = 500,
    rounds: int = 3,
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: bool = True,
) -> Sir:
    """Estimate the uncertainty of a fit's parameters by sampling importance resampling, which needs no refits.

    Args:
        fit: A converged fit, or its directory.
        samples: The number of parameter vectors that each round draws from its proposal.
        rounds: The number of rounds. Each adapts the proposal to the weighted draws so far. A later run with a larger
            number reuses the saved ones.
        seed: The random seed. The result does not depend on the number of workers.
        out: The directory for the result, and for the checkpoints from which an interrupted run resumes. The default
            is ``sir`` inside the directory ``fit``. For a `Fit` in memory, nothing is saved by default.
        overwrite: Whether the result may replace one with other settings or more rounds.
        scheduler: The address of a Dask scheduler to use instead of the local cores.
        progress: Whether to show the progress of long work on standard error.

    Returns:
        The intervals of the parameters, 1,000 resampled draws, and diagnostics for each round.

    Raises:
        InputError: The fit has not converged or estimates no parameter, no draw has a likelihood, an option is
            invalid, or ``out`` is locked or holds another result.
    """
    samples = validate_integer("samples", samples, MIN_DRAWS_PER_ROUND, MAX_TASK_COUNT)
    rounds = validate_integer("rounds", rounds, 1, MAX_ROUND_COUNT)
    output_directory = resolve_output_directory(Sir.kind, fit, out)
    fit = resolve_converged_fit(fit, "SIR")
    seed = validate_integer("seed", seed, 0, MAX_SEED)
    if not fit.n_parameters:
        raise InputError("SIR needs estimated parameters, and this fit fixes all of them.")
    settings = {
        "kind": Sir.kind,
        "fit": fit.digest,
        "covariance": fit.covariance_method,
        "samples": samples,
        "seed": seed,
    }
    with (
        open_run(output_directory, settings, scheduler, {"rounds": rounds}, overwrite=overwrite) as run,
        show_progress(progress),
    ):
        from ordmark.estimation import build_parameter_sampler
        from ordmark.tools.resampling.sir_rounds import run_sir_rounds

        sampler = build_parameter_sampler(prepare_problem(fit, None), fit, only_if_improper=True)
        runner = run.create_runner(partial(_create_evaluator, fit, sampler.space))

        def compute_delta_ofv(round_index: int, coordinates: FloatArray) -> FloatArray:
            """Return the increase in the OFV at ``coordinates``, which are the draws of round ``round_index``."""
            round_number = round_index + 1
            tasks = {
                f"{round_number}-{start}": coordinates[start : start + DRAWS_PER_TASK]
                for start in range(0, len(coordinates), DRAWS_PER_TASK)
            }
            return np.concatenate(runner.run_tasks(tasks, f"SIR, round {round_number} of {rounds}"))

        history = list(run_sir_rounds(sampler, compute_delta_ofv, samples, rounds, seed))
        return run.save_result(_summarize_sir(fit, sampler.space, history, seed))


def _create_evaluator(fit: Fit, space: ParameterSpace) -> "DeltaOfvEvaluator":
    """Return the worker that evaluates the OFV of ``fit`` at coordinates of ``space``."""
    from ordmark.tools.resampling.sir_rounds import DeltaOfvEvaluator

    return DeltaOfvEvaluator(prepare_problem(fit, None), space, fit.method)


def _summarize_sir(fit: Fit, space: ParameterSpace, history: list["SirRound"], seed: int) -> Sir:
    """Return the SIR of ``fit`` from the rounds in ``history``, which drew coordinates of ``space`` from ``seed``."""
    draws_per_round = len(history[0].coordinates)
    coordinates, delta_ofv, weights = history[-1]
    values = pd.DataFrame(space.compute_values(coordinates)[:, space.is_free], columns=space.free_names)
    has_weight = weights > 0
    parameters = summarize_weighted_draws(fit, values[has_weight], weights[has_weight])
    rounds = _tabulate_rounds(history)

    notes = []
    effective_count = rounds["effective"].iloc[-1]
    if effective_count < MIN_EFFECTIVE_DRAWS:
        notes.append(f"With {effective_count:.0f} effective draws the intervals are unreliable. Add rounds or samples.")
    ofv_improvement = -delta_ofv.min()
    if ofv_improvement > OFV_IMPROVEMENT_TOLERANCE + OFV_ERROR_MULTIPLE * (fit.ofv_error or 0):
        notes.append(f"A draw has an OFV {ofv_improvement:.2f} below the fit's. Fit again from its values.")
    undetermined_names = [entry.name for entry in fit.entries if entry.status in UNDETERMINED_STATUSES]
    if undetermined_names:
        parameters.loc[undetermined_names, ["median", "se", "lower", "upper"]] = np.nan
        notes.append(
            f"The data do not determine {format_list(undetermined_names)}, whose draws follow the profile likelihood."
        )

    about = (
        f"{len(history)} rounds of {draws_per_round:,} draws, by {fit.method}, seed {seed}. "
        f"A quadratic likelihood would give a mean OFV increase of {coordinates.shape[1]}."
    )
    proposals = {
        "round": np.arange(len(coordinates)) // draws_per_round + 1,
        "rise": np.where(np.isinf(delta_ofv), np.nan, delta_ofv),
        "weight": weights,
    }
    frames = {
        "parameters": parameters.reset_index(),
        "rounds": rounds,
        "proposals": pd.DataFrame(proposals),
        "draws": values.iloc[_resample_systematically(weights)].reset_index(drop=True),
    }
    return Sir(about, frames, tuple(notes), fit.digest)


def _tabulate_rounds(history: list["SirRound"]) -> pd.DataFrame:
    """Return the diagnostics of each round in ``history``, with the columns of `Sir.rounds`."""
    rows = [
        {
            "round": round_number,
            "draws": len(weights),
            "effective": 1 / (weights @ weights),
            "heaviest": weights.max(),
            "mean_rise": weights @ np.where(weights > 0, delta_ofv, 0),
            "undefined": np.isinf(delta_ofv).sum(),
        }
        for round_number, (_, delta_ofv, weights) in enumerate(history, start=1)
    ]
    return pd.DataFrame(rows)


def _resample_systematically(weights: FloatArray) -> IntArray:
    """Return the indices of `RESAMPLE_COUNT` draws at evenly spaced quantiles of the normalised ``weights``."""
    probabilities = (np.arange(RESAMPLE_COUNT) + 0.5) / RESAMPLE_COUNT
    return np.minimum(np.searchsorted(weights.cumsum(), probabilities), len(weights) - 1)
