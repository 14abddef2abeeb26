"""Integration of ODE states, and of their forward sensitivities, over one time span.

An *augmented state* is (1 + param, state, batch): the states, followed by their derivative with respect to each
parameter or random effect. Each element of the batch is one subject at one value of ``params_and_etas`` (param, batch).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

# Maps (states, params_and_etas, time, inputs) to the time derivatives (state, ...).
VectorField = Callable[[Array, Array, Array, Array], Array]

# Linear systems.
TAYLOR_TERM_COUNT = 9  # enough for a matrix whose norm is at most MAX_SCALED_NORM
MAX_SCALED_NORM = 1 / 8
MAX_LINEAR_SQUARINGS = 60  # bounds the loop where the norm is huge
SCALAR_SERIES_THRESHOLD = 1e-4  # below this |a|, expm1(a) / a is replaced by its series, which is defined at 0

# Nonlinear systems.
MAX_ODE_STEPS = 20_000  # in one time span
MIN_TIME_DEPENDENT_STEPS = 8  # so that the solver does not step over a pulse
ODE_RELATIVE_TOLERANCE = 1e-9
ODE_ABSOLUTE_TOLERANCE = 1e-12  # multiplied by the magnitude of the states where that is below 1
MIN_STATE_MAGNITUDE = 1e-100  # keeps the absolute tolerance from underflowing
ENDPOINT_MARGIN = (
    1e-10  # the fraction of a span at each end where the field is not evaluated, since it may switch there
)


class TimeSpan(NamedTuple):
    """A span of time over which the inputs of a vector field are constant."""

    end_time: Array  # (batch,)
    duration: Array  # (batch,)
    inputs: Array  # (input, batch)


def evaluate_with_sensitivities(
    function: Callable[[Array, Array], Array], augmented: Array, params_and_etas: Array
) -> Array:
    """Return ``function(states, params_and_etas)``, followed by its total derivative with respect to each param.

    ``augmented`` supplies the states and their sensitivities. If it has no sensitivities, neither has the result.
    """
    if len(augmented) == 1:
        return function(augmented[0], params_and_etas)[None]

    def compute_jvp(state_tangent: Array, param_tangent: Array) -> tuple[Array, Array]:
        """Return the value, and its derivative along ``state_tangent`` and ``param_tangent``."""
        return jax.jvp(function, (augmented[0], params_and_etas), (state_tangent, param_tangent))

    param_count = len(params_and_etas)
    batch_axes = [1] * (params_and_etas.ndim - 1)
    unit_tangents = jnp.eye(param_count).reshape(param_count, -1, *batch_axes) * jnp.ones_like(params_and_etas)
    value, sensitivities = jax.vmap(compute_jvp, out_axes=(None, 0))(augmented[1:], unit_tangents)
    sensitivities = jnp.where(jnp.isnan(sensitivities), 0, sensitivities)  # 0 times infinity, as in a power of 0
    return jnp.concatenate([value[None], sensitivities])


def solve_linear_ode(vector_field: VectorField, augmented: Array, params_and_etas: Array, span: TimeSpan) -> Array:
    """Return ``augmented`` at the end of ``span``, for a ``vector_field`` that is A x + b at ``params_and_etas``.

    Over a duration h, the exact solution is ``exp(A h) x + phi(A h) b h``, where phi(M) = (exp(M) - I) / M.
    """

    def advance_states(states: Array, params_and_etas: Array) -> Array:
        """Return ``states`` (state, batch) at the end of the span, at ``params_and_etas``."""
        forcing, apply_matrix = jax.linearize(
            lambda states: vector_field(states, params_and_etas, span.end_time, span.inputs), jnp.zeros_like(states)
        )
        identity = jnp.eye(len(states))[..., None] * jnp.ones_like(states)
        exponent = jax.vmap(apply_matrix, out_axes=1)(identity) * span.duration
        if len(states) == 1:
            return _advance_scalar_state(states, exponent[0], forcing, span.duration)
        affine_map = _compute_affine_map(exponent, forcing, span.duration, identity)
        return (affine_map[:, :-1] * states).sum(axis=1) + affine_map[:, -1]

    return evaluate_with_sensitivities(advance_states, augmented, params_and_etas)


def _advance_scalar_state(state: Array, exponent: Array, forcing: Array, duration: Array) -> Array:
    """Return ``exp(exponent) * state + phi(exponent) * forcing * duration``."""
    is_small = jnp.abs(exponent) < SCALAR_SERIES_THRESHOLD
    phi_series = 1 + exponent / 2 + exponent**2 / 6
    phi = jnp.where(is_small, phi_series, jnp.expm1(exponent) / jnp.where(is_small, 1, exponent))
    return jnp.exp(exponent) * state + phi * forcing * duration


def _compute_affine_map(exponent: Array, forcing: Array, duration: Array, identity: Array) -> Array:
    """Return ``[exp(exponent) | phi(exponent) forcing duration]`` (state, state + 1, batch), by scaling and squaring.

    ``exponent`` and the ``identity`` matrix are (state, state, batch), and ``forcing`` is (state, batch).
    """
    norm = lax.stop_gradient(jnp.nan_to_num(jnp.abs(exponent).sum(axis=1), posinf=0).max(axis=0))
    squaring_counts = jnp.clip(jnp.ceil(jnp.log2((1 / MAX_SCALED_NORM) * norm)), 0, MAX_LINEAR_SQUARINGS)
    scaled_exponent = exponent / 2**squaring_counts
    scaled_forcing = (forcing * duration / 2**squaring_counts)[:, None]

    def step_horner(iteration: Array, phi: Array) -> Array:
        """Return the partial sum ``phi`` of the Taylor series after Horner step ``iteration``."""
        return identity + _multiply_matrices(scaled_exponent, phi) / (TAYLOR_TERM_COUNT - iteration)

    def square_map(iteration: Array, affine_map: Array) -> Array:
        """Return ``affine_map`` composed with itself, where ``iteration`` is below the number of squarings."""
        is_active = iteration < squaring_counts
        composed = _multiply_matrices(affine_map[:, :-1], affine_map).at[:, -1].add(affine_map[:, -1])
        return jnp.where(is_active, composed, affine_map)

    phi = lax.fori_loop(0, TAYLOR_TERM_COUNT - 1, step_horner, identity)
    exponential = identity + _multiply_matrices(scaled_exponent, phi)
    scaled_map = jnp.concatenate([exponential, _multiply_matrices(phi, scaled_forcing)], axis=1)
    return lax.fori_loop(0, squaring_counts.max().astype(int), square_map, scaled_map)


def _multiply_matrices(left: Array, right: Array) -> Array:
    """Return ``left @ right`` over the first two axes."""
    return (left[:, :, None] * right[None]).sum(axis=1)


def solve_nonlinear_ode(
    vector_field: VectorField, augmented: Array, params_and_etas: Array, span: TimeSpan, *, is_time_dependent: bool
) -> Array:
    """Return ``augmented`` at the end of ``span`` by an adaptive Runge-Kutta method, or NaN where that fails.

    The error control covers the sensitivities to ``params_and_etas`` as well as the states. If ``vector_field``
    ``is_time_dependent``, at least `MIN_TIME_DEPENDENT_STEPS` steps are taken.
    """
    import diffrax  # slow to import

    min_step_count = MIN_TIME_DEPENDENT_STEPS if is_time_dependent else 1

    def solve_subject(initial: Array, params_and_etas: Array, span: TimeSpan) -> Array:
        """Integrate ``initial`` over ``span`` at ``params_and_etas``, for one element of the batch."""

        def compute_derivative(elapsed: Array, augmented: Array, _: None) -> Array:
            """Return the time derivative of ``augmented`` at ``elapsed`` after the start of the span."""
            interior = jnp.clip(elapsed, ENDPOINT_MARGIN * span.duration, (1 - ENDPOINT_MARGIN) * span.duration)
            time = span.end_time - span.duration + interior
            return evaluate_with_sensitivities(
                lambda states, params: vector_field(states, params, time, span.inputs), augmented, params_and_etas
            )

        initial_derivative = compute_derivative(0 * span.end_time, initial, None)
        is_finite = jnp.isfinite(initial_derivative).all()
        magnitude = jnp.maximum(jnp.abs(initial[0]), jnp.abs(initial_derivative[0]) * span.duration).max()
        tolerance_scale = jnp.where(magnitude > 0, jnp.clip(magnitude, MIN_STATE_MAGNITUDE, 1), 1)
        absolute_tolerance = ODE_ABSOLUTE_TOLERANCE * tolerance_scale
        max_step = span.duration / min_step_count
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(compute_derivative),  # type: ignore[arg-type]
            diffrax.Tsit5(),
            t0=0,
            t1=jnp.where(is_finite, span.duration, 0),
            dt0=max_step,
            y0=initial,
            stepsize_controller=diffrax.PIDController(
                rtol=ODE_RELATIVE_TOLERANCE, atol=absolute_tolerance, dtmax=max_step
            ),
            adjoint=diffrax.ForwardMode(),
            max_steps=MAX_ODE_STEPS,
            throw=False,
        )
        is_solved = is_finite & (solution.result == diffrax.RESULTS.successful)
        return jnp.where(is_solved, solution.ys[0], jnp.nan)

    return jax.vmap(solve_subject, in_axes=-1, out_axes=-1)(augmented, params_and_etas, span)
