"""Transition probabilities by repeated squaring, and their adjoint. The cost hardly grows with the duration.

Let Q be the generator times the duration. The interval is divided into N = 2^s equal steps:

    A = I + Q / N,    P_0 = (I + A^2) / 2,    P_{k+1} = P_k^2,    exp(Q) = P_s

P_0 equals exp(Q / N) to second order and has no negative entry, so the smallest probabilities keep their relative
accuracy. s grows with the fastest rate, because slow transitions may occur alongside it. If that rate requires more
than `MAX_SQUARINGS`, the interval is shortened instead.

Matrices are (from, to, batch).
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ordmark.families import BandedRates, build_rate_matrix, compute_outflow_rates
from ordmark.numerics.uniformization import PropagationResult

MIN_SQUARINGS = 28  # sets the largest step, and so the truncation error
MAX_SQUARINGS = 220  # sets the length of the scratch buffer
SQUARING_BATCH_SIZE = 16  # rows at a time, so that their matrices stay in the fastest cache
MAX_UNROLLED_STATES = 20  # larger matrices are multiplied by einsum


class _BatchInput(NamedTuple):
    start: Array  # (state, batch)
    cotangent: Array  # (state, batch)
    rates: BandedRates


class _BatchResult(NamedTuple):
    end_probabilities: Array  # (state, batch)
    grad_start: Array  # (state, batch)
    grad_rates: BandedRates


def propagate_by_squaring(
    start: Array, cotangent: Array, rates: BandedRates, min_jump_count: Array, tape: Array
) -> PropagationResult:
    """Return ``start @ exp(Q)`` and its vector-Jacobian product with ``cotangent``, for ``rates`` of any size.

    The signature is that of `propagate_by_uniformization`. ``min_jump_count`` is unused, and ``tape`` is returned
    unchanged.
    """
    state_count = len(start)
    row_shape = start.shape[1:]
    row_count = start[0].size

    def split_batches(array: Array) -> Array:
        """Reshape ``array`` from (state, row, tile) to (batch count, state, batch), with zero padding."""
        padded = jnp.pad(array.reshape(-1, row_count), [(0, 0), (0, -row_count % SQUARING_BATCH_SIZE)])
        return padded.reshape(len(array), -1, SQUARING_BATCH_SIZE).swapaxes(0, 1)

    def merge_batches(array: Array) -> Array:
        """Invert `split_batches` on ``array``."""
        padded = array.swapaxes(0, 1).reshape(array.shape[1], -1)
        return padded[:, :row_count].reshape(-1, *row_shape)

    batches = jax.tree.map(split_batches, _BatchInput(start, cotangent, rates))
    powers = jnp.zeros((MAX_SQUARINGS, state_count, state_count, SQUARING_BATCH_SIZE))
    _, batch_results = lax.scan(_propagate_batch, powers, batches)
    result = jax.tree.map(merge_batches, batch_results)
    is_series_too_long = jnp.zeros(row_shape[-1], bool)
    return PropagationResult(result.end_probabilities, is_series_too_long, tape, result.grad_start, result.grad_rates)


def _propagate_batch(powers: Array, batch: _BatchInput) -> tuple[Array, _BatchResult]:
    """Return the scratch buffer ``powers``, which now holds P_0 to P_{s-1}, and the result for ``batch``."""
    min_step_counts = jnp.nan_to_num(2 * compute_outflow_rates(jnp, batch.rates).max(axis=0))
    exponent = jnp.ceil(jnp.log2(min_step_counts.max())).clip(MIN_SQUARINGS, MAX_SQUARINGS)
    step_size = 1 / jnp.maximum(2**exponent, min_step_counts)
    squaring_count = exponent.astype(int)

    def build_euler_matrix(rates: BandedRates) -> Array:
        """Return A = I + Q / N for the off-diagonal ``rates`` of Q."""
        off_diagonal = {offset: rate * step_size for offset, rate in rates.items()}
        bands = {0: 1 - compute_outflow_rates(jnp, off_diagonal), **off_diagonal}
        return jnp.moveaxis(build_rate_matrix(jnp, bands), 0, -1)

    euler_matrix, euler_vjp = jax.vjp(build_euler_matrix, batch.rates)
    step_matrix = (jnp.eye(len(batch.start))[..., None] + _multiply_matrices(euler_matrix, euler_matrix)) / 2
    transition_matrix, powers = _square_repeatedly(step_matrix, squaring_count, powers)

    grad_transition_matrix = batch.start[:, None] * batch.cotangent
    grad_step_matrix = _backpropagate_squarings(grad_transition_matrix, transition_matrix, squaring_count, powers)
    end_probabilities = _multiply_matrices(batch.start[None], transition_matrix)[0]
    grad_start = _compute_row_sums(transition_matrix * batch.cotangent)[:, 0]
    (grad_rates,) = euler_vjp(_backpropagate_square(euler_matrix, grad_step_matrix / 2))
    return powers, _BatchResult(end_probabilities, grad_start, grad_rates)


def _square_repeatedly(step_matrix: Array, squaring_count: Array, powers: Array) -> tuple[Array, Array]:
    """Return ``step_matrix`` squared ``squaring_count`` times, and ``powers`` with the input of each squaring."""

    def square_once(iteration: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Advance ``state`` from P_k to P_{k+1}, where k = ``iteration``."""
        matrix, powers = state
        square = _multiply_matrices(matrix, matrix)
        # Without normalization, the rounding error of each row sum would double at every squaring.
        normalized = square / _compute_row_sums(square)
        return normalized, lax.dynamic_update_index_in_dim(powers, matrix, iteration, axis=0)

    return lax.fori_loop(0, squaring_count, square_once, (step_matrix, powers))


def _backpropagate_squarings(grad_result: Array, result: Array, squaring_count: Array, powers: Array) -> Array:
    """Return the gradient with respect to P_0, given ``grad_result`` with respect to ``result`` = P_s.

    ``squaring_count`` is s, and ``powers`` comes from `_square_repeatedly`.
    """

    def step_backward(iteration: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Move ``state``, a gradient and its matrix, from P_k to P_{k-1}, where k = s - ``iteration``."""
        grad_square, square = state
        root = lax.dynamic_index_in_dim(powers, squaring_count - 1 - iteration, keepdims=False)
        grad_unnormalized = grad_square - _compute_row_sums(grad_square * square)
        return _backpropagate_square(root, grad_unnormalized), root

    grad_step_matrix, _ = lax.fori_loop(0, squaring_count, step_backward, (grad_result, result))
    return grad_step_matrix


def _backpropagate_square(root: Array, grad_square: Array) -> Array:
    """Return the gradient G R' + R' G with respect to ``root`` R, given ``grad_square`` G with respect to R^2."""
    return _multiply_matrices(grad_square, root.swapaxes(0, 1)) + _multiply_matrices(root.swapaxes(0, 1), grad_square)


def _compute_row_sums(matrix: Array) -> Array:
    """Return the row sums (from, 1, batch) of ``matrix``."""
    return reduce(jnp.add, matrix.swapaxes(0, 1))[:, None]


def _multiply_matrices(left: Array, right: Array) -> Array:
    """Return ``left @ right`` over the first two axes. Small matrices are far faster when vectorized over the batch."""
    if len(right) > MAX_UNROLLED_STATES:
        return jnp.einsum("ikl,kjl->ijl", left, right)
    outer_products = (left[:, inner_index, None] * right[inner_index] for inner_index in range(len(right)))
    return reduce(jnp.add, outer_products)
