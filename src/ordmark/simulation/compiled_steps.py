"""Compiled forward steps, without derivatives, for a batch of subjects.

The batch is the last axis of every array. ``params_and_etas`` is (parameter or random effect, batch), in the order of
the program or ODE system, and ``inputs`` is (input, node, batch).
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ordmark.arrays import FloatArray
from ordmark.families import TransitionDistribution
from ordmark.model import OdeSystem, Program
from ordmark.numerics import (
    OdeSolver,
    combine_magnus_rates,
    compile_function,
    propagate_by_squaring,
    propagate_by_uniformization,
    use_jax_settings,
)


def propagate_continuous(
    program: Program, probabilities: FloatArray, params_and_etas: FloatArray, inputs: FloatArray, duration: FloatArray
) -> FloatArray:
    """Return ``probabilities`` (state, batch) after the rates of ``program`` act for ``duration`` (batch,).

    The rates are evaluated at ``params_and_etas`` and ``inputs``. With two nodes in ``inputs`` this is one Magnus step,
    in which each node acts for ``duration``. If the uniformization series is too long for any member, the batch is
    recomputed by scaling and squaring.
    """
    arrays = (probabilities, params_and_etas, inputs, duration)
    end_probabilities, is_series_too_long = _call_compiled(_propagate_continuous, (program, False), *arrays)
    if is_series_too_long.any():
        end_probabilities, _ = _call_compiled(_propagate_continuous, (program, True), *arrays)
    return end_probabilities


def propagate_discrete(
    program: Program, probabilities: FloatArray, params_and_etas: FloatArray, inputs: FloatArray
) -> FloatArray:
    """Return ``probabilities`` (level, batch) after one step of ``program`` at ``params_and_etas`` and ``inputs``."""
    return _call_compiled(_propagate_discrete, (program,), probabilities, params_and_etas, inputs)[0]


def compute_probabilities(program: Program, params_and_etas: FloatArray, inputs: FloatArray) -> FloatArray:
    """Return the probabilities (level, batch) that ``program`` gives at ``params_and_etas`` and ``inputs``."""
    return _call_compiled(_compute_probabilities, (program,), params_and_etas, inputs)[0]


def solve_states(
    ode_system: OdeSystem, states: FloatArray, params_and_etas: FloatArray, steps: FloatArray
) -> list[FloatArray]:
    """Integrate ``ode_system`` at ``params_and_etas`` from ``states`` (state, batch) through ``steps``.

    ``steps`` is (field, step, batch). Returns the final states, and the readings (state, step, batch) at each step's
    end.
    """
    return _call_compiled(_solve_states, (ode_system,), states, params_and_etas, steps)


def _compute_distribution(
    program: Program, params_and_etas: Array, inputs: Array, duration: Array
) -> TransitionDistribution:
    """Return the transition distribution of ``program`` over ``duration``, at ``params_and_etas`` and ``inputs``."""
    values_by_name = dict(zip(program.params_and_etas, params_and_etas, strict=True))
    return program.compute_distribution(jnp, values_by_name, list(inputs), duration)


def _propagate_continuous(
    program: Program, by_squaring: bool, probabilities: Array, params_and_etas: Array, inputs: Array, duration: Array
) -> Any:
    """Trace `propagate_continuous`, and also return for each member whether the series was too long.

    ``program`` and ``by_squaring`` are static. ``probabilities``, ``params_and_etas``, ``inputs`` and ``duration`` are
    traced.
    """
    node_count = inputs.shape[1]
    is_series_too_long = jnp.zeros(duration.shape, bool)
    current_probabilities = probabilities[:, None]
    rates = (
        _compute_distribution(program, params_and_etas, inputs, jnp.broadcast_to(duration, inputs.shape[1:])).rates
        or {}
    )
    take_step = propagate_by_squaring if by_squaring else propagate_by_uniformization
    for node in range(node_count):
        other_node = node_count - 1 - node
        combined_rates = {
            offset: combine_magnus_rates(jnp, rate[:, node, None], rate[:, other_node, None])
            for offset, rate in rates.items()
        }
        result = take_step(
            current_probabilities,
            current_probabilities,
            combined_rates,
            jnp.array(len(current_probabilities) - 1),
            current_probabilities[None],
        )
        current_probabilities = result.end_probabilities
        is_series_too_long |= result.is_series_too_long
    return current_probabilities[:, 0], is_series_too_long


def _propagate_discrete(program: Program, probabilities: Array, params_and_etas: Array, inputs: Array) -> Any:
    """Trace `propagate_discrete` of ``program`` on ``probabilities``, ``params_and_etas`` and ``inputs``."""
    values_by_name = dict(zip(program.params_and_etas, params_and_etas, strict=True))
    matrix = program.compute_transition_matrix(jnp, values_by_name, list(inputs[:, 0]), inputs.shape[-1:])
    return (jnp.einsum("ib,bij->jb", probabilities, matrix),)


def _compute_probabilities(program: Program, params_and_etas: Array, inputs: Array) -> Any:
    """Trace `compute_probabilities` of ``program`` on ``params_and_etas`` and ``inputs``."""
    distribution = _compute_distribution(program, params_and_etas, inputs, jnp.zeros(inputs.shape[1:]))
    return (distribution.probabilities[: program.level_count, 0],)


def _solve_states(ode_system: OdeSystem, states: Array, params_and_etas: Array, steps: Array) -> Any:
    """Trace `solve_states` of ``ode_system`` on ``states``, ``params_and_etas`` and ``steps``."""
    solver = OdeSolver(ode_system, ode_system.derivatives.states)
    final_states, readings = solver.integrate_steps(states[None], params_and_etas, steps)
    return final_states[0], jnp.moveaxis(readings[..., 0], -1, 0)


def _call_compiled(
    function: Callable[..., Any], static_arguments: tuple[Any, ...], *arrays: FloatArray
) -> list[FloatArray]:
    """Return the results of ``function(*static_arguments, *arrays)``, compiled on first use, as NumPy arrays."""
    with use_jax_settings():
        compiled = _compile_for_shapes(function, static_arguments, *(array.shape for array in arrays))
        return [np.asarray(result) for result in compiled(*arrays)]


@lru_cache(maxsize=256)
def _compile_for_shapes(
    function: Callable[..., Any], static_arguments: tuple[Any, ...], *shapes: tuple[int, ...]
) -> Any:
    """Return ``function`` with ``static_arguments`` bound, compiled for float arrays of ``shapes``."""
    return compile_function(partial(function, *static_arguments), *((shape, float) for shape in shapes))
