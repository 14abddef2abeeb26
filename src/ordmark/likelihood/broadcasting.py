"""Broadcasting a tile's value to its rows, and the sum over rows that is its adjoint."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

Shape = tuple[int, ...]


def sum_rows(array: Array) -> Array:
    """Return the sum of ``array`` over its first axis. XLA vectorizes adding halves far better than a reduction."""
    while len(array) % 2 == 0:
        half_length = len(array) // 2
        array = array[:half_length] + array[half_length:]
    return array[0] if len(array) == 1 else array.sum(axis=0)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def broadcast_to_rows(value: Array, shape: Shape) -> Array:
    """Return ``value`` broadcast to ``shape``, with an adjoint that treats 0 times infinity as 0.

    That product arises in the branch of a conditional that is not taken, as in ``slope * log(DOSE) if DOSE > 0 else
    0``, and in powers of 0.
    """
    return jnp.broadcast_to(value, shape)


def _broadcast_forward(value: Array, shape: Shape) -> tuple[Array, Array]:
    """Return ``value`` broadcast to ``shape``, and ``value`` itself as the residual."""
    return jnp.broadcast_to(value, shape), jnp.asarray(value)


def _broadcast_backward(shape: Shape, value: Array, cotangent: Array) -> tuple[Array]:
    """Return ``cotangent``, of ``shape``, summed to the shape of ``value``. A NaN counts as 0."""
    cotangent = jnp.where(jnp.isnan(cotangent), 0, cotangent)
    if value.shape == shape:
        return (cotangent,)
    if value.ndim > 1:  # an ODE state (row, tile), broadcast over the previous scores of a transition matrix
        return (cotangent.reshape(-1, *value.shape).sum(axis=0),)
    tile_sums = sum_rows(cotangent.reshape(-1, shape[-1]))
    return (tile_sums if value.ndim == 1 else tile_sums.sum(),)


broadcast_to_rows.defvjp(_broadcast_forward, _broadcast_backward)
