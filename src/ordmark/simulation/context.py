"""The position of each member of a batch on the simulation grid, and the inputs of the programs there."""

from collections.abc import Iterator, Mapping
from typing import NoReturn

import numpy as np

from ordmark.arrays import Array, BoolArray, FloatArray, IntArray, choose_where
from ordmark.data import MISSING_INDEX
from ordmark.errors import InputError
from ordmark.expressions import PREVIOUS_SCORE_INPUT, Column, Name
from ordmark.model import Program
from ordmark.numerics import GAUSS_POINTS
from ordmark.simulation.dose_policy import DosePolicy
from ordmark.simulation.grid import SimulationGrid
from ordmark.simulation.process_inputs import ProcessInputs
from ordmark.simulation.states import StateIntegrator, StateReadings


class BatchContext:
    """A batch that advances through ``grid``, one timeline entry at a time. A member is one simulated subject.

    Args:
        grid: The timeline and the inputs of the model's programs.
        subjects: The subject index (batch,) of each member. Subjects may repeat.
        values: By name, each member's value (batch,) of a parameter or random effect.
        policy: Replaces the planned doses, if doses react to the scores.

    Attributes:
        entries: The timeline entry that each member has reached.
        is_active: Whether that entry is a new one. A member that has passed its last entry stays there.
        states: By name, the readings of each dynamic state over the span that the entry ends.
        last_levels: By outcome, the level index of each member's last score, or NaN if there is none.
        reading_fractions: The fractions of each span at which the states are read.
    """

    def __init__(
        self, grid: SimulationGrid, subjects: IntArray, values: Mapping[str, FloatArray], policy: DosePolicy | None
    ) -> None:
        self.grid = grid
        self.subjects = subjects
        self.policy = policy
        self.batch_size = len(subjects)
        self.first_entries = grid.first_entries[subjects]
        self.entry_counts = grid.entry_counts[subjects]
        self.entries = self.first_entries
        self.is_active = np.ones(self.batch_size, dtype=bool)
        self.states: dict[str, StateReadings] = {}
        self.last_levels: dict[str, FloatArray] = {}
        self._values = values
        self._params_and_etas_cache: dict[tuple[str, ...], FloatArray] = {}
        # Another outcome sees a score only from the next time on, so the visible levels lag behind `last_levels`.
        self._visible_levels: dict[str, FloatArray] = {}
        # A deferred process looks back through its interval, so it needs the visible levels (position, batch).
        self._level_history: dict[str, FloatArray] = {}
        history_shape = (self.entry_counts.max(), self.batch_size)
        for reading_outcome, processes in grid.process_inputs.items():
            for process in processes.values():
                for name in list_score_inputs(process.program, reading_outcome):
                    self._visible_levels[name] = np.full(self.batch_size, np.nan)
                    if process.is_deferred:
                        self._level_history[name] = np.zeros(history_shape, dtype=np.float32)

        nodes = GAUSS_POINTS if grid.has_mesh else []
        self.reading_fractions = np.union1d(nodes, np.arange(1, grid.reading_count + 1) / grid.reading_count)
        self._node_indices = np.searchsorted(self.reading_fractions, GAUSS_POINTS)
        self._integrators = [
            StateIntegrator(ode_system, ode_inputs, values, self.first_entries, self.reading_fractions)
            for ode_system, ode_inputs in grid.ode_inputs.items()
        ]

    @property
    def time(self) -> FloatArray:
        """The time (batch,) of each member's current entry."""
        return self.grid.timeline.time.take(self.entries)

    def advance_states(self, position: int) -> None:
        """Move each member to the entry at ``position`` among its own, and integrate the dynamic states up to it."""
        self.entries = self.first_entries + np.minimum(position, self.entry_counts - 1)
        self.is_active = position < self.entry_counts
        for integrator in self._integrators:
            self.states |= integrator.advance_to_entries(self.entries, self.policy)

    def advance_to_position(self, position: int) -> None:
        """Advance the states to ``position``, and make the scores of earlier times visible to other outcomes."""
        self.advance_states(position)
        if self._visible_levels:
            is_new_time = (self.grid.timeline.duration.take(self.entries) > 0) | (position == 0)
            for name, visible_levels in self._visible_levels.items():
                self._visible_levels[name] = choose_where(is_new_time, self.last_levels[name], visible_levels)
        for name, history in self._level_history.items():
            history[position] = self._visible_levels[name]

    def iterate_subintervals(self, process: ProcessInputs) -> Iterator[tuple[IntArray, BoolArray]]:
        """Yield in turn each member's subinterval index of ``process`` at its entry, and whether it has one."""
        counts = self.get_by_entry(process.subinterval_count, 0)
        for offset in range(counts.max()):
            indices = np.minimum(process.first_subinterval.take(self.entries) + offset, len(process.end) - 1)
            yield indices, offset < counts

    def get_by_entry(self, values: IntArray, default: int = MISSING_INDEX) -> IntArray:
        """Return ``values`` (entry,) at each member's entry, or ``default`` for a member that has passed its last."""
        member_values: IntArray = choose_where(self.is_active, values.take(self.entries), default)
        return member_values

    def select_updated(self, is_updated: BoolArray, new: Array, old: Array) -> Array:
        """Return ``new`` for the members in ``is_updated``, and ``old`` for the other active members.

        Inactive members also get ``new``. Members are usually updated together, so this seldom needs a copy.
        """
        return choose_where(is_updated | ~self.is_active, new, old)

    def get_next_subintervals(self, process: ProcessInputs) -> IntArray:
        """Return the index of each member's subinterval of ``process`` at its entry, or else of its next one."""
        return np.minimum(process.first_subinterval.take(self.entries), len(process.end) - 1)

    def get_params_and_etas(self, program: Program) -> FloatArray:
        """Return the values (parameter or random effect, batch) that ``program`` reads, in its order."""
        if program.params_and_etas not in self._params_and_etas_cache:
            rows = [self._values[name] for name in program.params_and_etas]
            self._params_and_etas_cache[program.params_and_etas] = np.array(rows).reshape(-1, self.batch_size)
        return self._params_and_etas_cache[program.params_and_etas]

    def get_inputs(
        self, outcome: str, process: ProcessInputs, indices: IntArray, previous_levels: FloatArray
    ) -> FloatArray:
        """Return the inputs (input, node, batch) of ``process`` of ``outcome`` on the subintervals ``indices``.

        The grid holds the inputs that the data determine. This fills in those that depend on the simulation: doses
        under a policy, ``prev`` (from ``previous_levels``), dynamic states, and the last score of each named outcome.
        """
        inputs = process.inputs.take(indices, -1)
        for index, leaf in enumerate(process.program.predictors.inputs):
            if isinstance(leaf, Column):
                if self.policy and self.policy.is_controlled_column(leaf):
                    windows = self.grid.get_dose_windows(outcome, process, self.policy.regimen.dose_column)
                    planned = inputs[index, 0]
                    windows = windows.take(indices, 1)
                    inputs[index] = self._compute_dosed_input(self.policy, leaf, planned, process, windows)
            elif leaf == PREVIOUS_SCORE_INPUT:
                inputs[index] = previous_levels
            elif leaf.name in self.states:
                readings = self.states[leaf.name].values
                inputs[index] = readings[self._node_indices] if inputs.shape[1] == len(GAUSS_POINTS) else readings[-1]
            elif leaf.name == f"{outcome}.prev":
                inputs[index] = self.last_levels[outcome]
            elif leaf.name.endswith(".prev"):
                inputs[index] = self._get_visible_levels(leaf.name.removesuffix(".prev"), process, indices)
        return inputs

    def raise_invalid_value(self, outcome: str, is_invalid: BoolArray) -> NoReturn:
        """Raise `InputError` for the first member in ``is_invalid``, for which ``outcome`` has no probabilities."""
        index = is_invalid.argmax()
        subject = self.grid.dataset.records.ids[self.subjects[index]]
        raise InputError(
            f"{outcome} cannot be simulated for subject {subject} at time {self.time[index]:g}: an expression has no "
            "usable value there, or cumulative curves cross. Write it so that it holds for any random effect, and "
            "read an outcome's prev only after its first score."
        )

    def _get_visible_levels(self, name: str, process: ProcessInputs, indices: IntArray) -> FloatArray:
        """Return the last level of outcome ``name`` that ``process`` sees on the subintervals ``indices``."""
        if not process.is_deferred:
            return self._visible_levels[name]
        positions = np.clip(process.entry[indices] - self.first_entries, 0, self.entry_counts - 1)
        return self._level_history[name][positions, np.arange(self.batch_size)]

    def _compute_dosed_input(
        self, policy: DosePolicy, column: Column, planned: FloatArray, process: ProcessInputs, windows: FloatArray
    ) -> FloatArray:
        """Return the value of ``column`` that ``process`` reads under ``policy``, in place of ``planned``.

        ``windows`` (2, batch) holds the begin and the end of the time that the value stands for.
        """
        windows = choose_where(self.is_active, windows, windows[1])  # empty for an inactive member
        if process.program.is_continuous_time and not process.is_deferred:
            return policy.compute_span_value(column, planned, *windows)
        return policy.compute_mean_value(column, *windows)


def list_score_inputs(program: Program, outcome: str) -> list[str]:
    """Return the outcomes, other than ``outcome``, whose last score ``program`` reads."""
    names = [leaf.name for leaf in program.predictors.inputs if isinstance(leaf, Name) and leaf.name.endswith(".prev")]
    return [name.removesuffix(".prev") for name in names if name != f"{outcome}.prev"]
