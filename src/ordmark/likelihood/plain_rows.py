"""The likelihood of plain rows, each a single subinterval, and its gradient.

Let e be the indicator of the states that are compatible with the score. The probability of a row is

    pi e                   if the family gives the probabilities pi, or the score is drawn from the steady state pi
    alpha exp(Q) e         if the family gives the rates Q, where alpha is the indicator of the previous score

This is `forward_backward` for a chain of length 1, in which one propagation gives both the value and the adjoint.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ordmark.families import BandedRates, TransitionDistribution
from ordmark.likelihood.block import KERNEL_PROBABILITY_FLOOR, Block, BlockResult, Tapes
from ordmark.likelihood.tiles import ROW_SUBINTERVAL_OFFSET
from ordmark.model import STEADY_STATE_CODE


class _RowProbabilities(NamedTuple):
    """The probability of each row, and the gradient of the weighted log-likelihood with respect to the distribution."""

    probability: Array  # (row, tile)
    grad_distribution: TransitionDistribution
    is_series_too_long: Array  # (tile,)
    tapes: Tapes


def evaluate_plain_rows(block: Block, tapes: Tapes) -> BlockResult:
    """Return the log-likelihood of the rows of ``block`` and its gradient, using ``tapes`` as scratch buffers."""
    subintervals = block.rows[ROW_SUBINTERVAL_OFFSET:]
    emission = block.compute_indicator(block.score_code)
    distribution, distribution_vjp = jax.vjp(partial(block.compute_distribution, subintervals), block.params_and_etas)
    if distribution.rates is None:
        rows = _score_probabilities(block, distribution.probabilities, emission, tapes)
    else:
        rows = _score_rates(block, distribution.rates, distribution.probabilities, emission, tapes)
    (gradient,) = distribution_vjp(rows.grad_distribution)
    log_probs = jnp.log(jnp.maximum(rows.probability, KERNEL_PROBABILITY_FLOOR))
    return BlockResult(log_probs, gradient, rows.is_series_too_long, rows.tapes)


def _score_probabilities(block: Block, probabilities: Array, emission: Array, tapes: Tapes) -> _RowProbabilities:
    """Return ``probabilities`` times ``emission`` for each row of ``block``. ``tapes`` pass through unchanged."""
    probability = (probabilities * emission).sum(axis=0)
    grad_distribution = TransitionDistribution(emission * block.differentiate_log(probability))
    return _RowProbabilities(probability, grad_distribution, jnp.zeros(block.tile_count, bool), tapes)


def _score_rates(
    block: Block, rates: BandedRates, steady_state: Array | None, emission: Array, tapes: Tapes
) -> _RowProbabilities:
    """Return alpha exp(``rates``) ``emission`` for each row of ``block``, using ``tapes`` as scratch buffers.

    A first score that is drawn from the ``steady_state`` has that in place of alpha exp(``rates``).
    """
    is_steady_state = block.previous_code == STEADY_STATE_CODE
    start = block.compute_indicator(block.previous_code)
    propagated = block.propagate_rates(start, emission, rates, tapes.series)
    predicted_probs = propagated.end_probabilities
    if steady_state is not None:
        predicted_probs = jnp.where(is_steady_state, steady_state, predicted_probs)
    probability = (predicted_probs * emission).sum(axis=0)

    # A steady-state row has start = 0, so it contributes nothing to the gradient of the rates.
    grad_probability = block.differentiate_log(probability)
    grad_rates = {offset: grad_rate * grad_probability for offset, grad_rate in propagated.grad_rates.items()}
    grad_steady_state = None if steady_state is None else emission * is_steady_state * grad_probability
    grad_distribution = TransitionDistribution(grad_steady_state, grad_rates)
    return _RowProbabilities(
        probability, grad_distribution, propagated.is_series_too_long, tapes._replace(series=propagated.tape)
    )
