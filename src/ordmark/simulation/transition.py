"""The transition model of the forward filter: how the latent state of an outcome changes between visits.

The latent states are the levels of the scale, then "before onset" in a sojourn model, then "stayer" in a mixture.

The predict step has two parts. `TransitionModel.propagate` crosses the time up to the current entry, and updates a
`FilterState` in place. At a visit, `TransitionModel.compute_visit_probabilities` takes any discrete step that ends
there and multiplies the state's factors out. An outcome has only the processes that its model needs, by their role:

    "scores"        the family's transitions; in continuous time, with the exits as absorbing states
    "unobserved"    the steps of a discrete-time chain that lie between visits
    "steady state"  the distribution of a first score, where the family has no closed form for it
    "exits"         exits that are not states of the scores' chain
    "onset"         a sojourn model's time to the first score above the lowest
    "mixture"       the probability of being a stayer, whose exits are "stayer exits"
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, choose_where, make_one_hot
from ordmark.model import OutcomeModel
from ordmark.simulation import compiled_steps
from ordmark.simulation.context import BatchContext
from ordmark.simulation.process_inputs import ProcessInputs

MIN_PROBABILITY = 1e-300  # the floor of a divisor, so that normalizing zero mass gives 0 and not NaN


class SubintervalExits(NamedTuple):
    """The ``probabilities`` (exit, batch) of each exit on one subinterval, given no earlier exit.

    ``subinterval_indices`` (batch,) gives each member's subinterval in ``process_inputs``.
    """

    probabilities: FloatArray
    process_inputs: ProcessInputs
    subinterval_indices: IntArray

    def get_times(self, members: BoolArray | slice) -> tuple[FloatArray, FloatArray]:
        """Return the begin and end times of the subintervals of ``members``."""
        indices = self.subinterval_indices[members]
        return self.process_inputs.begin[indices], self.process_inputs.end[indices]


@dataclass
class FilterState:
    """The distribution of one outcome's latent state in each member, given its observations and no exit.

    The distribution is held in factors, since an onset takes effect only at the visit that detects it.

    Attributes:
        level_probabilities: (level, batch) Given that the member is not a stayer. Before the onset, they are propagated
            from the lowest level.
        is_before_onset: (batch,) Whether the onset had not happened at the last visit.
        onset_survival: (batch,) The probability of no onset since the last visit.
        stayer_probability: (batch,) The probability that the member never leaves the lowest level.
        is_level_known: One flag for the batch: whether every observation so far was a single level, and not a set.
    """

    level_probabilities: FloatArray
    is_before_onset: BoolArray
    onset_survival: FloatArray
    stayer_probability: FloatArray
    is_level_known: bool = True


def list_latent_levels(outcome: OutcomeModel) -> IntArray:
    """Return the level of the scale that each latent state of ``outcome`` is scored as."""
    hidden_count = len(outcome.programs.keys() & {"onset", "mixture"})
    return np.r_[np.arange(outcome.level_count), np.zeros(hidden_count, dtype=np.int64)]


class TransitionModel:
    """The transitions of ``outcome`` for the batch of ``context``."""

    def __init__(self, outcome: OutcomeModel, context: BatchContext) -> None:
        self.outcome = outcome
        self.context = context
        self.process_inputs = context.grid.process_inputs[outcome.name]
        self.level_count = outcome.level_count
        self.latent_state_count = len(list_latent_levels(outcome))
        self.has_onset = "onset" in outcome.programs
        self.has_stayers = "mixture" in outcome.programs

    def compute_initial_state(self, levels: IntArray) -> FilterState:
        """Return the state of members who start at ``levels``, before any visit."""
        stayer_probability = np.zeros(self.context.batch_size)
        if "mixture" in self.process_inputs:
            mixture_probabilities = self._compute_point_probabilities(self.process_inputs["mixture"])
            stayer_probability = mixture_probabilities[0] * (levels == 0)  # a stayer starts at the lowest level
        is_before_onset = (levels == 0) & self.has_onset
        onset_survival = np.ones(self.context.batch_size)
        return FilterState(make_one_hot(levels, self.level_count), is_before_onset, onset_survival, stayer_probability)

    def propagate(self, state: FilterState) -> list[SubintervalExits]:
        """Advance ``state`` to the current entries, and return the exit probabilities of each subinterval crossed."""
        processes = self.process_inputs
        subinterval_exits = []
        if "onset" in processes:
            self._propagate_onset(state, processes["onset"])
        if "scores" in processes and not self.outcome.is_discrete_time:
            subinterval_exits += self._propagate_levels(state, processes["scores"])
        if "unobserved" in processes:
            self._propagate_unobserved_steps(state, processes["unobserved"])
        if "exits" in processes:
            subinterval_exits += self._propagate_exits(state, processes["exits"])
        return subinterval_exits

    def compute_visit_probabilities(self, state: FilterState, visit_indices: IntArray) -> FloatArray:
        """Return the predicted probabilities (latent state, batch) at a visit, from the propagated ``state``.

        A discrete-time family takes the step that ends at the visit here. ``visit_indices`` (batch,) is negative for a
        member that has no visit, and 0 at a first visit, where the rule for the first score applies.
        """
        level_probabilities = state.level_probabilities
        if self.outcome.is_discrete_time and "scores" in self.process_inputs:
            level_probabilities = self._take_observed_step(state, self.process_inputs["scores"])
        onset_survival = state.onset_survival
        is_first = visit_indices == 0
        if is_first.any() and self.outcome.first_score.is_conditioned_on:
            given_probabilities = make_one_hot(self.context.last_levels[self.outcome.name], self.level_count)
            level_probabilities = np.where(is_first, given_probabilities, level_probabilities)
            onset_survival = np.where(is_first, 1, onset_survival)
        elif is_first.any() and "steady state" in self.process_inputs:
            steady_state = self._compute_point_probabilities(self.process_inputs["steady state"])
            level_probabilities = np.where(is_first, steady_state, level_probabilities)
        probabilities = self._assemble_latent_probabilities(state, level_probabilities, onset_survival)
        self._validate_probabilities(probabilities, visit_indices >= 0)
        return probabilities

    def get_latent_probabilities(self, state: FilterState) -> FloatArray:
        """Return the probabilities (latent state, batch) of ``state`` at the start of an interval."""
        return self._assemble_latent_probabilities(state, state.level_probabilities, state.onset_survival)

    def set_latent_probabilities(self, state: FilterState, probabilities: FloatArray, is_due: BoolArray) -> None:
        """Set ``state`` to ``probabilities`` (latent state, batch), for the members in ``is_due``."""
        level_probabilities = probabilities[: self.level_count]
        if self.has_onset or self.has_stayers:
            total = level_probabilities.sum(axis=0)
            level_probabilities = level_probabilities / np.maximum(total, MIN_PROBABILITY)
            level_probabilities[0, total == 0] = 1  # a member with no mass on the levels starts from the lowest
            if self.has_onset:
                state.is_before_onset = self.context.select_updated(is_due, total == 0, state.is_before_onset)
                state.onset_survival = np.where(is_due, 1, state.onset_survival)
            if self.has_stayers:
                state.stayer_probability = self.context.select_updated(
                    is_due, probabilities[-1], state.stayer_probability
                )
        state.level_probabilities = self.context.select_updated(is_due, level_probabilities, state.level_probabilities)

    def _compute_point_probabilities(
        self, process: ProcessInputs, previous_levels: FloatArray | None = None
    ) -> FloatArray:
        """Return the probabilities (level, batch) at the next point of ``process``, given ``previous_levels``."""
        inputs = self.get_point_inputs(process, previous_levels)
        params_and_etas = self.context.get_params_and_etas(process.program)
        return compiled_steps.compute_probabilities(process.program, params_and_etas, inputs)

    def get_point_inputs(self, process: ProcessInputs, previous_levels: FloatArray | None = None) -> FloatArray:
        """Return the inputs at each member's next point of ``process``. ``previous_levels`` defaults to NaN."""
        if previous_levels is None:
            previous_levels = np.full(self.context.batch_size, np.nan)
        indices = self.context.get_next_subintervals(process)
        return self.context.get_inputs(self.outcome.name, process, indices, previous_levels)

    def _assemble_latent_probabilities(
        self, state: FilterState, level_probabilities: FloatArray, onset_survival: FloatArray
    ) -> FloatArray:
        """Return the probabilities (latent state, batch) from their factors.

        ``level_probabilities`` and ``onset_survival`` replace those of ``state``, which supplies the other factors.
        """
        if not (self.has_onset or self.has_stayers):
            return level_probabilities
        probabilities = np.empty((self.latent_state_count, self.context.batch_size))
        probabilities[: self.level_count] = level_probabilities
        if self.has_onset:
            is_before_onset = state.is_before_onset
            with np.errstate(all="ignore"):  # an onset leads to a level above the lowest
                mass_above_lowest = level_probabilities[1:].sum(axis=0)
                onset_weights = np.where(onset_survival < 1, (1 - onset_survival) / mass_above_lowest, 0)
                probabilities[1 : self.level_count] *= np.where(is_before_onset, onset_weights, 1)
            probabilities[0] *= ~is_before_onset
            probabilities[self.level_count] = onset_survival * is_before_onset
        if self.has_stayers:
            probabilities[:-1] *= 1 - state.stayer_probability
            probabilities[-1] = state.stayer_probability
        return probabilities

    def _propagate_onset(self, state: FilterState, process: ProcessInputs) -> None:
        """Multiply the onset survival of ``state`` by that of each subinterval of the onset ``process``."""
        for indices, has_subinterval in self.context.iterate_subintervals(process):
            survival = self._compute_event_probabilities(process, indices, has_subinterval)[0]
            state.onset_survival = state.onset_survival * survival

    def _propagate_unobserved_steps(self, state: FilterState, process: ProcessInputs) -> None:
        """Advance the levels of ``state`` through the discrete steps of ``process``, which lie between visits."""
        for indices, has_step in self.context.iterate_subintervals(process):
            stepped = self._take_step(process, indices, state.level_probabilities)
            state.level_probabilities = self.context.select_updated(has_step, stepped, state.level_probabilities)

    def _propagate_exits(self, state: FilterState, process: ProcessInputs) -> list[SubintervalExits]:
        """Return the exit probabilities of a ``process`` of hazards alone, and condition ``state`` on no exit."""
        subinterval_exits = []
        for indices, has_subinterval in self.context.iterate_subintervals(process):
            exits = self._compute_event_probabilities(process, indices, has_subinterval)[1:]
            subinterval_exits.append(self._mix_exits(state, process, indices, has_subinterval, exits))
        return subinterval_exits

    def _propagate_levels(self, state: FilterState, process: ProcessInputs) -> list[SubintervalExits]:
        """Advance the levels of ``state`` through the continuous-time ``process``, and return its exit probabilities.

        Any exits are absorbing states of the same chain. The levels are renormalized to condition on no exit.
        """
        subinterval_exits = []
        exit_count = len(process.program.hazard_forms)
        for indices, has_subinterval in self.context.iterate_subintervals(process):
            if not exit_count:
                state.level_probabilities = self._cross_subintervals(
                    process, indices, has_subinterval, state.level_probabilities
                )
                continue
            start = np.vstack([state.level_probabilities, np.zeros((exit_count, self.context.batch_size))])
            end = self._cross_subintervals(process, indices, has_subinterval, start)
            levels, exits = np.split(end, [self.level_count])
            subinterval_exits.append(self._mix_exits(state, process, indices, has_subinterval, exits))
            survival = levels.sum(axis=0)
            state.level_probabilities = levels / np.maximum(survival, MIN_PROBABILITY)
            state.level_probabilities[0, survival == 0] = 1  # keeps a valid distribution after a certain exit
        return subinterval_exits

    def _mix_exits(
        self,
        state: FilterState,
        process: ProcessInputs,
        indices: IntArray,
        has_subinterval: BoolArray,
        exits: FloatArray,
    ) -> SubintervalExits:
        """Return ``exits`` (exit, batch) mixed with those of a stayer, and condition ``state`` on no exit.

        They apply to the subintervals ``indices`` of ``process``, for the members in ``has_subinterval``. A stayer
        never has the event of a time-to-event outcome, and takes other exits as from the lowest level.
        """
        if self.has_stayers and (not self.outcome.is_graded or "stayer exits" in self.process_inputs):
            stayer_exits = np.zeros_like(exits)
            if self.outcome.is_graded:
                stayer_process = self.process_inputs["stayer exits"]
                stayer_exits = self._compute_event_probabilities(stayer_process, indices, has_subinterval)[1:]
            exits = (1 - state.stayer_probability) * exits + state.stayer_probability * stayer_exits
            survival = np.maximum(1 - exits.sum(axis=0), MIN_PROBABILITY)
            stayer_survival = 1 - stayer_exits.sum(axis=0)
            state.stayer_probability = np.minimum(state.stayer_probability * stayer_survival / survival, 1)
        self._validate_probabilities(exits, has_subinterval)
        return SubintervalExits(choose_where(has_subinterval, exits, 0), process, indices)

    def _compute_event_probabilities(
        self, process: ProcessInputs, indices: IntArray, has_subinterval: BoolArray
    ) -> FloatArray:
        """Return the probabilities (1 + event, batch) of no event, and of each event, of a ``process`` of hazards.

        They are over the subintervals ``indices``. A member outside ``has_subinterval`` has no event.
        """
        start = np.zeros((process.program.scale.state_count, self.context.batch_size))
        start[0] = 1
        return self._cross_subintervals(process, indices, has_subinterval, start)

    def _cross_subintervals(
        self, process: ProcessInputs, indices: IntArray, has_subinterval: BoolArray, start: FloatArray
    ) -> FloatArray:
        """Return the distribution ``start`` (state, batch) propagated over the subintervals ``indices``.

        The rates are those of ``process``. A member outside ``has_subinterval`` keeps its distribution.
        """
        context = self.context
        duration = process.node_duration.take(indices) * has_subinterval
        inputs = context.get_inputs(self.outcome.name, process, indices, context.last_levels[self.outcome.name])
        params_and_etas = context.get_params_and_etas(process.program)
        end = compiled_steps.propagate_continuous(process.program, start, params_and_etas, inputs, duration)
        return context.select_updated(has_subinterval, end, start)

    def _take_observed_step(self, state: FilterState, process: ProcessInputs) -> FloatArray:
        """Return the probabilities (level, batch) after the discrete step of ``process`` that ends at a visit.

        If the previous level is known, only its row of the transition matrix is computed. Otherwise the full
        distribution in ``state`` takes the step.
        """
        is_previous_level_known = state.is_level_known and "unobserved" not in self.process_inputs
        if self.outcome.is_discrete_chain and not is_previous_level_known:
            return self._take_step(process, self.context.get_next_subintervals(process), state.level_probabilities)
        return self._compute_point_probabilities(process, self.context.last_levels[self.outcome.name])

    def _take_step(self, process: ProcessInputs, indices: IntArray, start: FloatArray) -> FloatArray:
        """Return the distribution ``start`` (level, batch) after the discrete steps ``indices`` of ``process``."""
        inputs = self.context.get_inputs(self.outcome.name, process, indices, np.zeros(self.context.batch_size))
        params_and_etas = self.context.get_params_and_etas(process.program)
        return compiled_steps.propagate_discrete(process.program, start, params_and_etas, inputs)

    def _validate_probabilities(self, probabilities: FloatArray, is_needed: BoolArray) -> None:
        """Raise `InputError` if ``probabilities`` (state, batch) hold NaN for a member in ``is_needed``."""
        is_invalid = np.isnan(probabilities.sum(axis=0)) & is_needed
        if is_invalid.any():
            self.context.raise_invalid_value(self.outcome.name, is_invalid)
