"""The forward algorithm for chained rows, and the backward pass that gives its gradient.

A chained row starts from a known state and crosses subintervals k = 1, ..., K. Let P_k be the transition matrix of
subinterval k, and let the emission e_k be 1 for each state that is compatible with the observation at its end (every
state, if nothing is observed). The forward pass filters the distribution of the state:

    c_k     = sum((alpha_{k-1} P_k) * e_k)
    alpha_k = (alpha_{k-1} P_k) * e_k / c_k
    log L   = sum_k log c_k

The backward pass is its adjoint. From beta_K = 1,

    s_k        = alpha_{k-1} P_k (e_k * beta_k)
    beta_{k-1} = P_k (e_k * beta_k) / s_k
    d log L    = sum_k alpha_{k-1} dP_k (e_k * beta_k) / s_k

Dividing by c_k and s_k keeps a long chain from underflowing. The backward pass reads alpha from a tape, and recomputes
everything else. Distributions are (state, row, tile), and all rows of a block advance together.

`Chains` supplies e_k (``get_subinterval``), P_k (``compute_transition``), the product alpha P_k
(``predict_probabilities``) and the gradients of s_k (``compute_adjoint``). A tape is a preallocated scratch array.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ordmark.likelihood.block import KERNEL_PROBABILITY_FLOOR, BlockResult, Tapes
from ordmark.likelihood.chains import Chains

MIN_FILTERED_MASS = 0.5  # alpha_K sums to 1, unless some c_k was raised to the floor


class ForwardState(NamedTuple):
    """The state of the forward pass after subinterval k."""

    filtered_probs: Array  # (state, row, tile) alpha_k
    log_normalizer: Array  # (row, tile) log c_1 + ... + log c_k
    is_series_too_long: Array  # (tile,)
    tapes: Tapes


class BackwardState(NamedTuple):
    """The state of the backward pass, once it has returned to the end of subinterval k."""

    backward_message: Array  # (state, row, tile) beta_k
    gradient: list[Array]  # (tile,) for each param, from the subintervals after k
    series_tape: Array


def evaluate_chained_rows(chains: Chains, tapes: Tapes) -> BlockResult:
    """Return the log-likelihood of ``chains`` and its gradient, using ``tapes`` as scratch buffers."""
    forward = run_forward_pass(chains, tapes)
    backward = run_backward_pass(chains, forward.tapes)
    is_floored = forward.filtered_probs.sum(axis=0) < MIN_FILTERED_MASS
    return BlockResult(
        log_probs=forward.log_normalizer,
        gradient=backward.gradient,
        is_series_too_long=forward.is_series_too_long,
        tapes=forward.tapes._replace(series=backward.series_tape),
        reported_log_probs=list(jnp.where(is_floored, -jnp.inf, forward.log_normalizer)),
    )


def run_forward_pass(chains: Chains, tapes: Tapes) -> ForwardState:
    """Filter ``chains`` to their ends, and record in ``tapes`` the distribution that enters each subinterval."""
    block = chains.block

    def step_forward(index: Array, state: ForwardState) -> ForwardState:
        """Advance ``state`` across subinterval ``index``: predict, then condition on the observation."""
        subinterval = chains.get_subinterval(index)
        transition = chains.compute_transition(subinterval, block.params_and_etas)
        predicted = chains.predict_probabilities(subinterval, transition, state.filtered_probs, state.tapes.series)

        joint_probs = predicted.end_probabilities * subinterval.emission
        normalizer = jnp.maximum(joint_probs.sum(axis=0), KERNEL_PROBABILITY_FLOOR)  # c_k
        normalizer = jnp.where(subinterval.is_active, normalizer, 1)

        filtered_tape = lax.dynamic_update_index_in_dim(state.tapes.filtered_probs, state.filtered_probs, index, axis=0)
        return ForwardState(
            filtered_probs=joint_probs / normalizer,
            log_normalizer=state.log_normalizer + jnp.log(normalizer),
            is_series_too_long=state.is_series_too_long | predicted.is_series_too_long,
            tapes=Tapes(series=predicted.tape, filtered_probs=filtered_tape),
        )

    initial_state = ForwardState(
        filtered_probs=block.compute_indicator(block.previous_code),
        log_normalizer=jnp.zeros(chains.lengths.shape),
        is_series_too_long=jnp.zeros(block.tile_count, bool),
        tapes=tapes,
    )
    return lax.fori_loop(0, chains.max_length, step_forward, initial_state)


def run_backward_pass(chains: Chains, tapes: Tapes) -> BackwardState:
    """Accumulate the gradient of the weighted log-likelihood of ``chains``, from the ``tapes`` of the forward pass."""
    block = chains.block

    def step_backward(iteration: Array, state: BackwardState) -> BackwardState:
        """Move ``state`` back across the subinterval that is ``iteration`` before the last."""
        index = chains.max_length - 1 - iteration
        subinterval = chains.get_subinterval(index)
        transition, transition_vjp = jax.vjp(partial(chains.compute_transition, subinterval), block.params_and_etas)
        filtered_probs = tapes.filtered_probs[index]

        # The gradients of s_k with respect to alpha_{k-1} and to the transition.
        cotangent = state.backward_message * subinterval.emission
        adjoint = chains.compute_adjoint(subinterval, transition, filtered_probs, cotangent, state.series_tape)
        overlap = (adjoint.grad_start * filtered_probs).sum(axis=0)  # s_k

        grad_transition = chains.scale_transition(adjoint.grad_rates, block.differentiate_log(overlap))
        (gradient,) = transition_vjp(grad_transition)
        return BackwardState(
            backward_message=adjoint.grad_start / jnp.maximum(overlap, KERNEL_PROBABILITY_FLOOR),
            gradient=jax.tree.map(jnp.add, state.gradient, gradient),
            series_tape=adjoint.tape,
        )

    initial_state = BackwardState(
        backward_message=jnp.ones(tapes.filtered_probs.shape[1:]),
        gradient=[jnp.zeros(block.tile_count)] * len(block.params_and_etas),
        series_tape=tapes.series,
    )
    return lax.fori_loop(0, chains.max_length, step_backward, initial_state)
