"""Transition rates in banded form (see `BandedRates`), and their generator matrix and steady state.

The diagonal offset of a transition is its destination state minus its source state.
"""

from collections.abc import Mapping

from ordmark.arrays import Array, ArrayNamespace
from ordmark.families.base import BandedRates


def build_banded_rates(
    xp: ArrayNamespace, state_count: int, rate_by_transition: Mapping[tuple[int, int], Array]
) -> BandedRates:
    """Return the bands for ``state_count`` states that hold ``rate_by_transition``, and 0 in their other entries.

    Each key is a pair (from, to), and each rate has the shape (...rows).
    """
    zero = xp.zeros_like(next(iter(rate_by_transition.values())))
    offsets = sorted({destination - source for source, destination in rate_by_transition})
    rates = {}
    for offset in offsets:
        sources = [source for source in range(state_count) if 0 <= source + offset < state_count]
        rates[offset] = xp.stack([rate_by_transition.get((source, source + offset), zero) for source in sources])
    return rates


def pad_first_axis(xp: ArrayNamespace, array: Array, before: int, after: int) -> Array:
    """Return ``array`` with ``before`` zeros prepended and ``after`` zeros appended along its first axis."""
    return xp.pad(array, [(before, after)] + [(0, 0)] * (array.ndim - 1))


def slice_source_levels(array: Array, offset: int) -> Array:
    """Return the entries of ``array`` (state, ...) at the source states of the band ``offset``.

    Pass ``-offset`` to get those at its destination states.
    """
    return array[:-offset] if offset > 0 else array[-offset:]


def pad_source_levels(xp: ArrayNamespace, array: Array, offset: int) -> Array:
    """Return the band ``array`` of ``offset`` indexed by source state, with 0 at the states that are not sources.

    This is the inverse of `slice_source_levels`.
    """
    return pad_first_axis(xp, array, before=max(-offset, 0), after=max(offset, 0))


def compute_outflow_rates(xp: ArrayNamespace, rates: BandedRates) -> Array:
    """Return the sum of the ``rates`` out of each state, with shape (state, ...rows)."""
    return sum(pad_source_levels(xp, band, offset) for offset, band in rates.items())


def build_rate_matrix(xp: ArrayNamespace, rates: BandedRates) -> Array:
    """Return ``rates`` as a matrix (...rows, from, to), with 0 outside their bands."""
    bands_by_source = {
        offset: xp.moveaxis(pad_source_levels(xp, band, offset), 0, -1) for offset, band in rates.items()
    }
    return sum(band[..., None] * xp.eye(band.shape[-1], k=offset) for offset, band in bands_by_source.items())


def build_generator_matrix(xp: ArrayNamespace, rates: BandedRates) -> Array:
    """Return the generator Q (...rows, from, to) of ``rates``, whose diagonal makes each row sum to 0."""
    return build_rate_matrix(xp, {0: -compute_outflow_rates(xp, rates), **rates})


def compute_steady_state(xp: ArrayNamespace, matrix: Array) -> Array:
    """Return the steady state (level, ...rows) of the rates or probabilities in ``matrix`` (...rows, from, to).

    The diagonal is ignored. The algorithm of Grassmann, Taksar and Heyman eliminates the levels from the highest down
    without any subtraction, and then substitutes back.
    """
    scaled_inflows = []
    for level in range(matrix.shape[-1] - 1, 0, -1):
        scaled_inflow = matrix[..., :level, level] / matrix[..., level, :level].sum(axis=-1, keepdims=True)
        scaled_inflows.append(scaled_inflow)
        matrix = matrix[..., :level, :level] + scaled_inflow[..., None] * matrix[..., level, None, :level]
    steady_state = xp.ones_like(matrix[..., 0])
    for scaled_inflow in reversed(scaled_inflows):
        next_level = (steady_state * scaled_inflow).sum(axis=-1, keepdims=True)
        steady_state = xp.concatenate([steady_state, next_level], axis=-1)
        steady_state = steady_state / steady_state.sum(axis=-1, keepdims=True)
    return xp.moveaxis(steady_state, -1, 0)
