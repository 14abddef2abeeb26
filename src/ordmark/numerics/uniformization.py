"""Transition probabilities by uniformization, and their adjoint.

Let Q be the generator times the duration, L the largest outflow rate of any state, and B = L I + Q. Then

    p exp(Q) = exp(-L) sum_n p B^n / n!

B has no negative entry, so nothing cancels and the smallest probabilities keep their relative accuracy. The first N
terms are summed by Horner's rule:

    x_N = p,    x_{n-1} = p + x_n B / n,    p exp(Q) = exp(-L) x_0

N depends on the rates, and JAX cannot differentiate a loop of variable length in reverse mode, so the adjoint is
written out. For a cotangent v, the gradients of ``p exp(Q) v`` with respect to p and to the rate q_ij from i to j are

    w_1 = exp(-L) v,    w_{n+1} = B w_n / (n + 1)
    grad_p = w_1 + sum_n B w_n,    grad_q_ij = sum_n x_n[i] (w_n[j] - w_n[i])

L is treated as a constant, since exp(Q) does not depend on it. Distributions are (state, row, tile), and each band of
the rates is (state pair, row, tile).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ordmark import arrays
from ordmark.families import BandedRates, compute_outflow_rates, pad_source_levels, slice_source_levels

MAX_SERIES_TERMS = 512  # repeated squaring costs about as much as this many terms, and handles longer series


class PropagationResult(NamedTuple):
    """A distribution after one subinterval, and the gradients of ``sum(cotangent * end_probabilities)``."""

    end_probabilities: Array  # (state, row, tile)
    is_series_too_long: Array  # (tile,) True where the other fields are invalid
    tape: Array  # the scratch buffer, to pass to the next call
    grad_start: Array  # (state, row, tile)
    grad_rates: BandedRates


class _HornerState(NamedTuple):
    partial_sum: Array  # x_n
    tape: Array  # x_N, x_{N-1}, ... for the adjoint


class _AdjointState(NamedTuple):
    adjoint: Array  # w_n
    grad_start: Array
    grad_rates: BandedRates


def propagate_by_uniformization(
    start: Array, cotangent: Array, rates: BandedRates, min_jump_count: Array, tape: Array
) -> PropagationResult:
    """Return ``start @ exp(Q)`` and its vector-Jacobian product. XLA removes the adjoint loop if that is unused.

    Args:
        start: The distribution p (state, row, tile) at the start of the subinterval.
        cotangent: The vector v (state, row, tile) with which the end probabilities are contracted.
        rates: The off-diagonal bands of Q, already multiplied by the duration.
        min_jump_count: The number of transitions needed to reach every state of interest: a scalar or (row, tile).
        tape: A scratch buffer (`MAX_SERIES_TERMS`, state, row, tile). Only the gradients depend on its length.
    """
    outflow_rates = compute_outflow_rates(jnp, rates)
    uniform_rate = outflow_rates.max(axis=0)  # L
    diagonal = uniform_rate - outflow_rates  # of B
    decay = jnp.exp(-uniform_rate)

    # All rows share one loop, whose length is set by the longest series within the limit.
    row_term_counts = jnp.where(uniform_rate > 0, compute_series_length(jnp, uniform_rate, min_jump_count), 0)
    tile_term_counts = row_term_counts.max(axis=0)
    is_series_too_long = tile_term_counts > MAX_SERIES_TERMS
    term_count = jnp.where(is_series_too_long, 0, tile_term_counts).max().astype(int)

    def step_horner(iteration: Array, state: _HornerState) -> _HornerState:
        """Advance ``state`` from x_n to x_{n-1}, where n = N - ``iteration``."""
        product = diagonal * state.partial_sum + compute_inflow(state.partial_sum, rates)  # x_n B
        return _HornerState(
            partial_sum=start + product * (1 / (term_count - iteration)),
            tape=lax.dynamic_update_index_in_dim(state.tape, state.partial_sum, iteration, axis=0),
        )

    horner = lax.fori_loop(0, term_count, step_horner, _HornerState(start, tape))
    transposed_rates = {-offset: rate for offset, rate in rates.items()}

    def step_adjoint(iteration: Array, state: _AdjointState) -> _AdjointState:
        """Advance ``state`` from w_n to w_{n+1}, where n = ``iteration`` + 1."""
        tape_index = term_count - 1 - iteration
        partial_sum = lax.dynamic_index_in_dim(horner.tape, tape_index, keepdims=False, allow_negative_indices=False)
        product = diagonal * state.adjoint + compute_inflow(state.adjoint, transposed_rates)  # B w_n
        increments = {offset: _compute_band_gradient(partial_sum, state.adjoint, offset) for offset in rates}
        return _AdjointState(
            adjoint=product * (1 / (iteration + 2)),
            grad_start=state.grad_start + product,
            grad_rates={offset: state.grad_rates[offset] + increments[offset] for offset in rates},
        )

    first_adjoint = cotangent * decay
    zero_rates = {offset: jnp.zeros_like(rate) for offset, rate in rates.items()}
    end_probabilities = horner.partial_sum * decay
    backward = lax.fori_loop(0, term_count, step_adjoint, _AdjointState(first_adjoint, first_adjoint, zero_rates))
    return PropagationResult(
        end_probabilities, is_series_too_long, horner.tape, backward.grad_start, backward.grad_rates
    )


def compute_series_length(
    xp: arrays.ArrayNamespace, uniform_rate: arrays.Array, min_jump_count: arrays.Array
) -> arrays.Array:
    """Return the number of terms N that leaves a relative truncation error below 1e-9.

    After the first ``min_jump_count`` terms, the series decays like the tail of a Poisson distribution whose mean is
    ``uniform_rate``. The coefficients are fitted to lie 0 to 2 terms above that distribution's 1 - 1e-9 quantile.
    """
    poisson_sd = xp.sqrt(uniform_rate)
    normal_quantile = uniform_rate + 6 * poisson_sd
    skewness_correction = xp.minimum(1.6 + 4 * xp.sqrt(poisson_sd), 4.3 + poisson_sd / 8)
    return min_jump_count + xp.ceil(normal_quantile + skewness_correction)


def compute_inflow(probabilities: Array, rates: BandedRates) -> Array:
    """Return the flow into each state j, ``sum_i probabilities[i] * q_ij``, over the off-diagonal ``rates`` q."""
    band_inflows = (
        pad_source_levels(jnp, rate * slice_source_levels(probabilities, offset), -offset)
        for offset, rate in rates.items()
    )
    return sum(band_inflows)  # type: ignore[return-value]


def _compute_band_gradient(partial_sum: Array, adjoint: Array, offset: int) -> Array:
    """Return ``partial_sum[i] * (adjoint[j] - adjoint[i])`` for each transition from i to j = i + ``offset``."""
    source_mass = slice_source_levels(partial_sum, offset)
    return source_mass * (slice_source_levels(adjoint, -offset) - slice_source_levels(adjoint, offset))
