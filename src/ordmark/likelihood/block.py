"""One block of tiles inside the kernel: its rows, and the model evaluated on them. All of this is traced by JAX.

The *params* of a block are the parameters and random effects in ``program.params_and_etas``. The module `tiles`
defines the fields.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ordmark.families import BandedRates, TransitionDistribution
from ordmark.likelihood.broadcasting import broadcast_to_rows
from ordmark.likelihood.tiles import (
    ROW_PREVIOUS_FIELD,
    ROW_SCORE_FIELD,
    ROW_WEIGHT_FIELD,
    SUBINTERVAL_DURATION_FIELD,
    SUBINTERVAL_INPUTS_OFFSET,
    SUBINTERVAL_ODE_STEP_FIELD,
)
from ordmark.model import Program
from ordmark.numerics import PropagationResult, propagate_by_squaring, propagate_by_uniformization

KERNEL_PROBABILITY_FLOOR = 1e-300  # keeps the log-likelihood finite


class Tapes(NamedTuple):
    """Scratch buffers, which a forward computation writes and its adjoint reads. They are reused between calls."""

    series: Array  # (term, state, row, tile) the partial sums of the uniformization series
    filtered_probs: Array  # (subinterval, state, row, tile) the distribution that enters each subinterval of a chain


class BlockResult(NamedTuple):
    """The log-likelihood of a block's rows, and its gradient."""

    log_probs: Array  # (row, tile) unweighted, with each probability floored
    gradient: list[Array]  # (tile,) for each param, of the weighted sum of ``log_probs`` over rows
    is_series_too_long: Array  # (tile,) True where the tile must be evaluated again by squaring
    tapes: Tapes
    reported_log_probs: Sequence[Array] = ()  # (tile,) for each chained row: ``log_probs``, or -inf where floored


@dataclass(frozen=True)
class Block:
    """The rows that the kernel evaluates together, with the values of the params for each tile."""

    program: Program
    rows: Array  # (field, row, tile)
    params_and_etas: list[Array]  # (tile,) for each param
    ode_readings: Array  # (step, ODE state, 1 + ODE param), or a scalar if the states are among the rows' inputs
    ode_step_offsets: Array  # (tile,) added to a subinterval's ODE step to index ``ode_readings``
    is_chained: bool
    uses_squaring: bool

    @property
    def tile_count(self) -> int:
        return self.rows.shape[-1]

    @property
    def previous_code(self) -> Array:
        return self.rows[ROW_PREVIOUS_FIELD]

    @property
    def score_code(self) -> Array:
        return self.rows[ROW_SCORE_FIELD]

    @property
    def weight(self) -> Array:
        return self.rows[ROW_WEIGHT_FIELD]

    def compute_indicator(self, code: Array) -> Array:
        """Return (state, row, tile), with 1 for each state in the level, exit or set that ``code`` denotes."""
        scale = self.program.scale
        is_member = jnp.arange(scale.state_count)[:, None, None] == code
        for set_code in range(scale.state_count, len(scale.membership_matrix)):
            is_member |= (code == set_code) & scale.membership_matrix[set_code][:, None, None]
        return is_member.astype(float)

    def differentiate_log(self, probability: Array) -> Array:
        """Return the derivative of ``weight * log(probability)`` for each row, which is 0 at the floor."""
        return jnp.where(probability > KERNEL_PROBABILITY_FLOOR, self.weight / probability, 0)

    def compute_distribution(self, subintervals: Array, params_and_etas: list[Array]) -> TransitionDistribution:
        """Return the probabilities or rates on ``subintervals`` (field, ..., row, tile) at ``params_and_etas``."""
        values_by_name = dict(zip(self.program.params_and_etas, params_and_etas, strict=True))
        inputs = self._read_inputs(subintervals, values_by_name)
        duration = subintervals[SUBINTERVAL_DURATION_FIELD]
        return self.program.compute_distribution(jnp, values_by_name, inputs, duration, broadcast_to_rows)

    def compute_transition_matrix(self, subintervals: Array, params_and_etas: list[Array]) -> Array:
        """Return the matrix (row, tile, from, to) of the discrete steps ``subintervals`` at ``params_and_etas``."""
        values_by_name = dict(zip(self.program.params_and_etas, params_and_etas, strict=True))
        inputs = self._read_inputs(subintervals, values_by_name)
        row_shape = subintervals.shape[1:]
        return self.program.compute_transition_matrix(jnp, values_by_name, inputs, row_shape, broadcast_to_rows)

    def propagate_rates(self, start: Array, cotangent: Array, rates: BandedRates, tape: Array) -> PropagationResult:
        """Return ``start @ exp(Q)`` for ``rates`` Q, and its VJP with ``cotangent``. ``tape`` is scratch space."""
        scale = self.program.scale
        # Only a plain row of a birth-death process between exact levels is known to need fewer jumps than the
        # maximum. In a chain, an earlier subinterval may have moved the subject to any level.
        is_birth_death = set(rates) == {1, -1}
        if is_birth_death and not (scale.exits or scale.sets or self.is_chained):
            min_jump_count = jnp.abs(self.score_code - self.previous_code)
        else:
            min_jump_count = jnp.array(scale.state_count - 1)
        if self.uses_squaring:
            return propagate_by_squaring(start, cotangent, rates, min_jump_count, tape)
        return propagate_by_uniformization(start, cotangent, rates, min_jump_count, tape)

    def _read_inputs(self, subintervals: Array, values_by_name: dict[str, Array]) -> list[Array]:
        """Return the predictors' inputs on ``subintervals``, with ODE states differentiable in ``values_by_name``.

        The states are solved outside the kernel, with their sensitivities. Each enters as the linearization
        ``value + sum(sensitivity * perturbation)``, where a perturbation has the value 0 and the derivative 1.
        """
        predictors = self.program.predictors
        ode_system = self.program.ode_system
        inputs = list(subintervals[SUBINTERVAL_INPUTS_OFFSET : SUBINTERVAL_INPUTS_OFFSET + len(predictors.inputs)])
        if ode_system is None or self.ode_readings.ndim == 0:
            return inputs

        ode_params = [values_by_name[name] for name in ode_system.params_and_etas]
        perturbations = [param - lax.stop_gradient(param) for param in ode_params]
        step_index = self.ode_step_offsets + subintervals[SUBINTERVAL_ODE_STEP_FIELD].astype(int)
        readings = jnp.moveaxis(take_unchecked(self.ode_readings, step_index), (-2, -1), (0, 1))
        for state, (value, *sensitivities) in zip(predictors.states, readings, strict=True):
            for sensitivity, perturbation in zip(sensitivities, perturbations, strict=True):
                value += sensitivity * broadcast_to_rows(perturbation, step_index.shape)
            inputs[predictors.inputs.index(state)] = value
        return inputs


def take_unchecked(array: Array, index: Array) -> Array:
    """Return ``array[index]`` without bounds checks. ``index`` must be non-negative and in range."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
