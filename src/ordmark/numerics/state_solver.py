"""The ODE states along each subject's timeline, at the times when an outcome reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ordmark.arrays import FloatArray, IntArray, compute_offsets
from ordmark.expressions import TIME_INPUT, Formulas, Leaf, Name
from ordmark.model import OdeInputs, OdeSystem, Subintervals
from ordmark.numerics import ode
from ordmark.numerics.compilation import compile_function
from ordmark.numerics.runtime import run_in_threads

ODE_STEPS_PER_CALL = 32  # fixed, so that one compilation serves timelines of any length
LINEAR_BATCH_SIZE = 256  # subjects in one call
NONLINEAR_BATCH_SIZE = 64

# The fields of a step. From STEP_DOSES_OFFSET come the bolus amount of each state, the infusion rate of each state,
# the inputs of the derivatives, and the inputs of the initial conditions.
STEP_DURATION_FIELD = 0
STEP_END_FIELD = 1
STEP_RESET_FIELD = 2
STEP_DOSES_OFFSET = 3


@dataclass(frozen=True)
class OdeSolver:
    """The traced integration of a batch of subjects through a sequence of steps. See `ode` for the array layout."""

    ode_system: OdeSystem
    output_states: tuple[Name, ...]

    @property
    def batch_size(self) -> int:
        return LINEAR_BATCH_SIZE if self.ode_system.is_linear else NONLINEAR_BATCH_SIZE

    @property
    def state_count(self) -> int:
        return len(self.ode_system.derivatives.states)

    @property
    def augmented_shape(self) -> tuple[int, int, int]:
        return 1 + len(self.ode_system.params_and_etas), self.state_count, self.batch_size

    def integrate_steps(self, augmented: Array, params_and_etas: Array, steps: Array) -> tuple[Array, Array]:
        """Advance ``augmented`` through ``steps`` (field, step, batch) at ``params_and_etas`` (param, batch).

        Each step integrates over its duration, reads the output states, applies any reset, and then adds its boluses.
        Sensitivities are computed only if ``augmented`` has them.

        Returns:
            The final augmented state, and the readings (step, batch, output state, 1 + param).
        """
        derivatives = self.ode_system.derivatives
        section_ends = [self.state_count, 2 * self.state_count + len(derivatives.inputs)]

        def take_step(augmented: Array, step: Array) -> tuple[Array, Array]:
            """Return ``augmented`` after ``step`` (field, batch), and the step's readings."""
            bolus_amounts, span_inputs, reset_inputs = jnp.split(step[STEP_DOSES_OFFSET:], section_ends)
            has_duration = step[STEP_DURATION_FIELD] > 0
            span = ode.TimeSpan(step[STEP_END_FIELD], step[STEP_DURATION_FIELD], span_inputs)
            augmented = jnp.where(has_duration, self._integrate_span(augmented, params_and_etas, span), augmented)

            initial_values = ode.evaluate_with_sensitivities(
                lambda states, params: self._evaluate_formulas(
                    self.ode_system.initial_conditions, states, params, step[STEP_END_FIELD], reset_inputs
                ),
                augmented,
                params_and_etas,
            )
            readings = jnp.stack([augmented[:, derivatives.states.index(state)] for state in self.output_states])
            augmented = jnp.where(step[STEP_RESET_FIELD] > 0, initial_values, augmented)
            return augmented.at[0].add(bolus_amounts), jnp.moveaxis(readings, -1, 0)

        return lax.scan(take_step, augmented, steps.swapaxes(0, 1))

    def _integrate_span(self, augmented: Array, params_and_etas: Array, span: ode.TimeSpan) -> Array:
        """Return ``augmented`` at the end of ``span``, at ``params_and_etas``."""
        if self.ode_system.is_linear:
            return ode.solve_linear_ode(self._compute_derivatives, augmented, params_and_etas, span)
        is_time_dependent = TIME_INPUT in self.ode_system.derivatives.inputs
        return ode.solve_nonlinear_ode(
            self._compute_derivatives, augmented, params_and_etas, span, is_time_dependent=is_time_dependent
        )

    def _compute_derivatives(self, states: Array, params_and_etas: Array, time: Array, span_inputs: Array) -> Array:
        """Return the derivatives of ``states`` at ``params_and_etas`` and ``time``, including the infusions.

        ``span_inputs`` holds the infusion rates, followed by the inputs of the formulas.
        """
        formula_inputs = span_inputs[self.state_count :]
        values = self._evaluate_formulas(self.ode_system.derivatives, states, params_and_etas, time, formula_inputs)
        infusion_rates = span_inputs[: self.state_count]
        return values + infusion_rates

    def _evaluate_formulas(
        self, formulas: Formulas, states: Array, params_and_etas: Array, time: Array, table_inputs: Array
    ) -> Array:
        """Return ``formulas`` (state, ...) at ``params_and_etas``.

        ``table_inputs`` has a row for each input. ``states`` and ``time`` replace their placeholder rows.
        """
        replacements: dict[Leaf, Array] = {TIME_INPUT: time}
        replacements.update(zip(self.ode_system.derivatives.states, states, strict=True))
        inputs = [replacements.get(leaf, row) for leaf, row in zip(formulas.inputs, table_inputs, strict=True)]
        values_by_name = dict(zip(self.ode_system.params_and_etas, params_and_etas, strict=True))
        values = formulas.evaluate_expressions(jnp, values_by_name, inputs)
        return jnp.stack([jnp.broadcast_to(value, time.shape) for value in values])


@lru_cache(maxsize=64)
def compile_ode_solver(solver: OdeSolver, field_count: int) -> Callable[..., Any]:
    """Return ``solver.integrate_steps``, compiled for `ODE_STEPS_PER_CALL` steps of ``field_count`` fields."""
    param_count = len(solver.ode_system.params_and_etas)
    return compile_function(
        solver.integrate_steps,
        (solver.augmented_shape, float),
        ((param_count, solver.batch_size), float),
        ((field_count, ODE_STEPS_PER_CALL, solver.batch_size), float),
    )


class OdeTrajectorySolver:
    """The steps of each subject, which end at every timeline entry and wherever a subinterval reads the states.

    Attributes:
        step_table: The steps (field, step) of all subjects, in order.
        step_index: The step (subinterval,) at whose end each subinterval reads the states.
        subjects: The subjects that have steps, as indices into the records' IDs.
        step_counts: The number of steps of each of ``subjects``.
        step_offsets: The first step of each of ``subjects``.
    """

    def __init__(
        self,
        ode_system: OdeSystem,
        output_states: tuple[Name, ...],
        ode_inputs: OdeInputs,
        subintervals: Subintervals,
        parent_subjects: IntArray,
    ) -> None:
        """Plan the steps.

        Args:
            ode_system: The differential equations.
            output_states: The states to read.
            ode_inputs: The doses and inputs at each timeline entry.
            subintervals: The subintervals that read the states.
            parent_subjects: The subject of each series of the timeline, which may be an occasion.
        """
        timeline = ode_inputs.timeline
        required_entries = np.flatnonzero(ode_inputs.is_required)
        # Each occasion starts with a step to time -inf, which sorts first and sets the initial values.
        first_entries = required_entries[timeline.is_group_start[required_entries]]
        entry_index = np.r_[subintervals.entry_index, required_entries, first_entries]
        times = np.r_[
            subintervals.evaluation_time, timeline.time[required_entries], np.full(len(first_entries), -np.inf)
        ]

        # There is one step for each distinct (entry, time).
        order = np.lexsort((times, entry_index))
        entry_index = entry_index[order]
        times = times[order]
        is_distinct = np.r_[True, (entry_index[1:] != entry_index[:-1]) | (times[1:] != times[:-1])]
        subinterval_ranks = np.argsort(order)[: len(subintervals.entry_index)]
        self.step_index = (np.cumsum(is_distinct) - 1)[subinterval_ranks]

        step_entries = entry_index[is_distinct]
        self.step_table = _build_step_table(ode_inputs, step_entries, times[is_distinct])
        self.subjects, self.step_counts = np.unique(parent_subjects[timeline.subject[step_entries]], return_counts=True)
        self.step_offsets = compute_offsets(self.step_counts)
        self.solver = OdeSolver(ode_system, output_states)

    def solve_subjects(
        self, subjects: IntArray, params_and_etas: FloatArray, min_length: int = 0
    ) -> tuple[FloatArray, IntArray]:
        """Solve the trajectory of each of ``subjects`` (pair,) at its row of ``params_and_etas`` (pair, param).

        Returns:
            The readings (step, output state, 1 + param) of each pair in turn, padded to ``min_length`` steps, and the
            offset (pair,) that turns `step_index` into an index of those readings.
        """
        subject_index = np.searchsorted(self.subjects, subjects)
        step_counts = self.step_counts[subject_index]
        table_offsets = self.step_offsets[subject_index]
        reading_offsets = compute_offsets(step_counts)
        batch_size = self.solver.batch_size
        integrate_steps = compile_ode_solver(self.solver, len(self.step_table))
        reading_count = max(step_counts.sum(), min_length)
        readings = np.zeros((reading_count, len(self.solver.output_states), 1 + params_and_etas.shape[1]))

        def solve_batch(pairs: IntArray) -> None:
            """Fill in the readings of ``pairs``."""
            pairs = np.resize(pairs, batch_size)  # repeats pairs to fill a short batch
            augmented = np.zeros(self.solver.augmented_shape)
            for first_step in range(0, step_counts[pairs].max(), ODE_STEPS_PER_CALL):
                step_numbers = np.arange(first_step, first_step + ODE_STEPS_PER_CALL)[:, None]
                # A pair that has finished repeats its last step with no duration, and those readings are discarded.
                is_active = step_numbers < step_counts[pairs]
                steps = self.step_table[:, table_offsets[pairs] + np.minimum(step_numbers, step_counts[pairs] - 1)]
                steps[STEP_DURATION_FIELD] *= is_active
                augmented, batch_readings = integrate_steps(augmented, params_and_etas[pairs].T, steps)
                reading_index = reading_offsets[pairs] + step_numbers
                readings[reading_index[is_active]] = np.asarray(batch_readings)[is_active]

        longest_first = np.argsort(-step_counts, kind="stable")
        batches = [longest_first[start : start + batch_size] for start in range(0, len(subjects), batch_size)]
        run_in_threads(solve_batch, batches)
        return readings, reading_offsets - table_offsets


def _build_step_table(ode_inputs: OdeInputs, entry_index: IntArray, times: FloatArray) -> FloatArray:
    """Return the steps (field, step) that end at the sorted ``times``, each in the span of its ``entry_index``.

    A step to -inf sets the initial values. The resets and boluses of ``ode_inputs`` apply only at an entry's own time.
    """
    timeline = ode_inputs.timeline
    is_first_entry = timeline.is_group_start[entry_index]
    is_at_entry = times == timeline.time[entry_index]
    end_times = np.where(is_first_entry, timeline.time[entry_index], times)

    steps = ode_inputs.step_table[:, entry_index]
    steps[STEP_DURATION_FIELD] = np.where(is_first_entry, 0, np.diff(end_times, prepend=0))
    steps[STEP_END_FIELD] = end_times
    steps[STEP_RESET_FIELD] = np.isinf(times) | (is_at_entry & timeline.is_reset[entry_index])
    bolus_fields = slice(STEP_DOSES_OFFSET, STEP_DOSES_OFFSET + len(ode_inputs.bolus_amounts))
    steps[bolus_fields, ~is_at_entry] = 0
    return steps
