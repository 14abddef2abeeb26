"""Mean stays, passage times and occupancy times of a time-homogeneous Markov chain."""

import numpy as np

from ordmark.arrays import FloatArray, compute_tail_sums
from ordmark.model import Program


def compute_durations(program: Program, matrices: FloatArray, horizons: FloatArray) -> dict[str, FloatArray]:
    """Return durations (..., level) by name, for ``matrices`` (..., from, to) of ``program`` and ``horizons``.

    The matrices hold rates, or else probabilities, in which case the durations count steps. NaN marks a level that a
    measure does not apply to.
    """
    level_count = matrices.shape[-1]
    identity = np.eye(level_count)
    generators = matrices * (1 - identity)
    generators -= identity * generators.sum(axis=-1, keepdims=True)
    undefined = np.full((*generators.shape[:-2], 1), np.nan)
    mean_stays = [_compute_exit_times(generators, slice(level, level + 1)) for level in range(level_count)]
    passage_times = [_compute_exit_times(generators, slice(level))[..., :1] for level in range(1, level_count)]
    return_times = _compute_exit_times(generators, slice(1, level_count))
    durations = {
        "mean stay": np.concatenate(mean_stays, axis=-1),
        "first passage from the lowest": np.concatenate([undefined, *passage_times], axis=-1),
        "return to the lowest": np.concatenate([undefined, return_times], axis=-1),
    }
    if program.is_continuous_time:
        occupancy = compute_tail_sums(_compute_occupancy(generators, horizons))
        durations["time at or above, from the lowest"] = np.concatenate([undefined, occupancy], axis=-1)
    if program.family.has_equilibration_time:
        pair_rates = np.diagonal(matrices + matrices.swapaxes(-1, -2), 1, -2, -1)
        transit_times = (1 / np.where(pair_rates > 0, pair_rates, np.nan)).sum(axis=-1, keepdims=True)
        durations["transit time (K x MET)"] = np.where(np.arange(level_count) == level_count - 1, transit_times, np.nan)
    return durations


def _compute_exit_times(generators: FloatArray, levels: slice) -> FloatArray:
    """Return the mean time to leave ``levels`` from each of them under ``generators``, or inf if it may never.

    With Q restricted to those levels, the times solve ``-Q t = 1``.
    """
    blocks = -generators[..., levels, levels]
    identity = np.eye(blocks.shape[-1])
    with np.errstate(all="ignore"):
        is_absorbing = ~(np.linalg.slogdet(blocks)[0] > 0)[..., None]
    times = np.linalg.solve(np.where(is_absorbing[..., None], identity, blocks), np.ones(len(identity)))
    return np.where(is_absorbing, np.inf, times)


def _compute_occupancy(generators: FloatArray, horizons: FloatArray) -> FloatArray:
    """Return the expected time (..., level) at each level up to ``horizons``, starting from the lowest.

    That is the first row of the integral of ``exp(Q t)`` for Q in ``generators``, which is the upper right block of the
    exponential of ``[[Q, I], [0, 0]] * horizon``.
    """
    from scipy.linalg import expm

    level_count = generators.shape[-1]
    blocks = np.zeros((*generators.shape[:-2], 2 * level_count, 2 * level_count))
    blocks[..., :level_count, :level_count] = np.nan_to_num(generators)
    blocks[..., :level_count, level_count:] = np.eye(level_count)
    return np.where(
        np.isnan(generators[..., 0, :]), np.nan, expm(blocks * horizons[..., None, None])[..., 0, level_count:]
    )
