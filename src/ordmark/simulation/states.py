"""The dynamic states of a batch of subjects, advanced through a timeline one entry at a time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ordmark.arrays import FloatArray, IntArray
from ordmark.expressions import Column
from ordmark.model import OdeInputs, OdeSystem
from ordmark.numerics import STEP_DOSES_OFFSET, STEP_DURATION_FIELD, STEP_END_FIELD, STEP_RESET_FIELD
from ordmark.simulation import compiled_steps
from ordmark.simulation.dose_policy import DosePolicy


class StateReadings(NamedTuple):
    """One state over the span that an entry ends."""

    start: FloatArray  # (batch,), after any dose that begins the span
    values: FloatArray  # (fraction, batch); the last is at the span's end, before any dose there


class StateIntegrator:
    """Integrates one system of dynamic states for a batch of subjects.

    Args:
        ode_system: The states and their derivatives.
        ode_inputs: The doses and covariates that drive the system, by timeline entry.
        values: By name, each member's value (batch,) of a parameter or random effect.
        first_entries: The entry (batch,) at which each member starts.
        reading_fractions: The increasing fractions of each span at which the states are read. The last is 1.
    """

    def __init__(
        self,
        ode_system: OdeSystem,
        ode_inputs: OdeInputs,
        values: Mapping[str, FloatArray],
        first_entries: IntArray,
        reading_fractions: FloatArray,
    ) -> None:
        self.ode_system = ode_system
        self.ode_inputs = ode_inputs
        self.reading_fractions = reading_fractions
        rows = [values[name] for name in ode_system.params_and_etas]
        self.params_and_etas = np.array(rows).reshape(-1, len(first_entries))
        self.state_names = [state.name for state in ode_system.derivatives.states]
        self.bolus_fields = slice(STEP_DOSES_OFFSET, STEP_DOSES_OFFSET + len(self.state_names))
        initial_step = ode_inputs.step_table.take(first_entries, -1)
        initial_step[self.bolus_fields] = 0
        self.states = np.zeros((len(self.state_names), len(first_entries)))
        self._integrate_step(initial_step)

    def advance_to_entries(self, entries: IntArray, policy: DosePolicy | None = None) -> dict[str, StateReadings]:
        """Integrate over the span that ends at ``entries``, and return the readings of each state by name.

        Any dose at the end of the span is then given, as far as ``policy`` allows.
        """
        step = self.ode_inputs.step_table.take(entries, -1)
        if policy:
            self._apply_policy(step, policy)
        start_states = self.states
        readings = self._integrate_step(step)
        return {
            name: StateReadings(start_states[index], readings[index]) for index, name in enumerate(self.state_names)
        }

    def _apply_policy(self, step: FloatArray, policy: DosePolicy) -> None:
        """Replace in place the planned boluses and dose columns of ``step`` by those that ``policy`` gives."""
        step[self.bolus_fields] = policy.limit_doses(step[self.bolus_fields])
        first_input_field = STEP_DOSES_OFFSET + 2 * len(self.state_names)  # after the boluses and the infusion rates
        for field, leaf in enumerate(self.ode_system.derivatives.inputs, start=first_input_field):
            if isinstance(leaf, Column) and policy.is_controlled_column(leaf):
                end = step[STEP_END_FIELD]
                begin = end - step[STEP_DURATION_FIELD]
                step[field] = policy.compute_span_value(leaf, step[field], begin, end)

    def _integrate_step(self, step: FloatArray) -> FloatArray:
        """Integrate ``step`` (field, batch), and return the readings (state, fraction, batch).

        The step is split into substeps that end at the reading fractions. Only the last has the reset and the boluses.
        """
        substeps = step[:, None]
        if len(self.reading_fractions) > 1:
            substeps = np.repeat(substeps, len(self.reading_fractions), axis=1)
            substeps[STEP_END_FIELD] -= step[STEP_DURATION_FIELD] * (1 - self.reading_fractions[:, None])
            substeps[STEP_DURATION_FIELD] *= np.diff(self.reading_fractions, prepend=0)[:, None]
            substeps[STEP_RESET_FIELD, :-1] = 0
            substeps[self.bolus_fields, :-1] = 0
        self.states, readings = compiled_steps.solve_states(
            self.ode_system, self.states, self.params_and_etas, substeps
        )
        return readings
