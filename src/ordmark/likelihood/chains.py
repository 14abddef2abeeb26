"""The subintervals of a block of chained rows: the transition and the emission of each, for `forward_backward`."""

from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from ordmark.families import BandedRates
from ordmark.likelihood.block import Block, take_unchecked
from ordmark.likelihood.tiles import (
    ROW_SUBINTERVAL_OFFSET,
    SUBINTERVAL_DURATION_FIELD,
    SUBINTERVAL_INSTANT_FIELD,
    SUBINTERVAL_OBSERVED_FIELD,
    SUBINTERVAL_PARTNER_FIELD,
    UNOBSERVED_CODE,
)
from ordmark.numerics import PropagationResult, combine_magnus_rates, compute_inflow

# In continuous time, `BandedRates` times the duration. In discrete time, the matrix (row, tile, from, to).
Transition: TypeAlias = Any


class Subinterval(NamedTuple):
    """The subinterval at one index of every chain in a block."""

    fields: Array  # (field, node, row, tile) node 0 is the subinterval, and node 1 its Magnus partner, if any
    emission: Array  # (state, row, tile) 1 for each state that is compatible with the observation at its end
    is_active: Array  # (row, tile) False beyond the end of a chain, where the transition is the identity


class Chains:
    """The chains of a block. All are traversed together, so a shorter chain is padded with inactive subintervals."""

    def __init__(self, block: Block, subinterval_table: Array, *, has_magnus_pairs: bool) -> None:
        """Locate the chains of ``block`` in ``subinterval_table`` (subinterval, field).

        With ``has_magnus_pairs``, the subintervals are the nodes of a Magnus mesh.
        """
        self.block = block
        self.subinterval_table = subinterval_table
        self.has_magnus_pairs = has_magnus_pairs
        self.offsets, self.lengths = block.rows[ROW_SUBINTERVAL_OFFSET:].astype(int)  # each (row, tile)

    @property
    def max_length(self) -> Array:
        return self.lengths.max()

    def get_subinterval(self, index: Array) -> Subinterval:
        """Return subinterval ``index`` of each chain. A chain that has ended repeats its last, with no duration."""
        table_index = self.offsets + jnp.minimum(index, self.lengths - 1)
        node_indices = [table_index]
        if self.has_magnus_pairs:
            partner_offset = take_unchecked(self.subinterval_table, table_index)[..., SUBINTERVAL_PARTNER_FIELD]
            node_indices.append(table_index + partner_offset.astype(int))
        fields = jnp.moveaxis(take_unchecked(self.subinterval_table, jnp.stack(node_indices)), -1, 0)

        is_active = index < self.lengths
        fields = fields.at[jnp.array([SUBINTERVAL_DURATION_FIELD, SUBINTERVAL_INSTANT_FIELD])].multiply(is_active)
        observed_code = fields[SUBINTERVAL_OBSERVED_FIELD, 0]
        emission = jnp.where(observed_code == UNOBSERVED_CODE, 1.0, self.block.compute_indicator(observed_code))
        return Subinterval(fields, emission, is_active)

    def compute_transition(self, subinterval: Subinterval, params_and_etas: list[Array]) -> Transition:
        """Return the transition across ``subinterval``, as a differentiable function of ``params_and_etas``."""
        program = self.block.program
        if not program.is_continuous_time:
            matrix = self.block.compute_transition_matrix(subinterval.fields[:, 0], params_and_etas)
            return jnp.where(subinterval.is_active[..., None, None], matrix, jnp.eye(program.level_count))
        rates = self.block.compute_distribution(subinterval.fields, params_and_etas).rates or {}
        if self.has_magnus_pairs:
            return {offset: combine_magnus_rates(jnp, rate[:, 0], rate[:, 1]) for offset, rate in rates.items()}
        return {offset: rate[:, 0] for offset, rate in rates.items()}

    def scale_transition(self, transition: Transition, factor: Array) -> Transition:
        """Return ``transition``, or a gradient of the same form, times each row's ``factor`` (row, tile)."""
        if not self.block.program.is_continuous_time:
            return transition * factor[..., None, None]
        return {offset: rate * factor for offset, rate in transition.items()}

    def predict_probabilities(
        self, subinterval: Subinterval, transition: Transition, start: Array, tape: Array
    ) -> PropagationResult:
        """Return ``start @ P`` for the ``transition`` of ``subinterval``, with ``tape`` as scratch space.

        The propagators give the product and its adjoint together, so any cotangent serves.
        """
        return self.compute_adjoint(subinterval, transition, start, subinterval.emission, tape)

    def compute_adjoint(
        self, subinterval: Subinterval, transition: Transition, start: Array, cotangent: Array, tape: Array
    ) -> PropagationResult:
        """Return ``start @ P`` and the gradients of ``start @ P @ cotangent``.

        Args:
            subinterval: The subinterval to cross.
            transition: Its result from `compute_transition`, which defines P. ``grad_rates`` has the same form.
            start: The distribution (state, row, tile) that enters it.
            cotangent: A vector (state, row, tile).
            tape: The scratch buffer of the uniformization series.
        """
        program = self.block.program
        if not program.is_continuous_time:
            end_probabilities, product_vjp = jax.vjp(partial(jnp.einsum, "irt,rtij->jrt"), start, transition)
            is_series_too_long = jnp.zeros(self.block.tile_count, bool)
            return PropagationResult(end_probabilities, is_series_too_long, tape, *product_vjp(cotangent))
        if program.scale.exits:
            is_event_instant = subinterval.fields[SUBINTERVAL_INSTANT_FIELD, 0] > 0
            return self._propagate_with_events(start, cotangent, transition, tape, is_event_instant)
        return self.block.propagate_rates(start, cotangent, transition, tape)

    def _propagate_with_events(
        self, start: Array, cotangent: Array, rates: BandedRates, tape: Array, is_event_instant: Array
    ) -> PropagationResult:
        """Call `Block.propagate_rates` on ``start``, ``cotangent``, ``rates`` and ``tape``, except at exact events.

        Where ``is_event_instant`` (row, tile), the likelihood is a density, so P is the matrix of off-diagonal rates.
        """
        density, density_vjp = jax.vjp(compute_inflow, start, rates)
        interval_rates = jax.tree.map(lambda rate: rate * ~is_event_instant, rates)
        interval = self.block.propagate_rates(start, cotangent, interval_rates, tape)
        density_grad_start, density_grad_rates = density_vjp(cotangent)
        return interval._replace(
            end_probabilities=jnp.where(is_event_instant, density, interval.end_probabilities),
            grad_start=jnp.where(is_event_instant, density_grad_start, interval.grad_start),
            grad_rates=jax.tree.map(partial(jnp.where, is_event_instant), density_grad_rates, interval.grad_rates),
        )
