"""The forward filter over the latent states of every outcome. Sampling, prediction, checks and trials all drive it.

For each outcome, with latent state z and observation y, the filter alternates two steps:

    predict:    p(z_t | y_1..y_{t-1}) = sum over z of p(z_t | z_{t-1} = z) p(z_{t-1} = z | y_1..y_{t-1})
    condition:  p(z_t | y_1..y_t)  is proportional to  p(y_t | z_t) p(z_t | y_1..y_{t-1})

`TransitionModel` supplies the first and `ObservationModel` the second. Every distribution is also conditional on no
exit so far, and the probabilities of the exits are reported separately. The caller chooses each observation, so that
it can be a recorded score or a random draw:

    forward_filter = ForwardFilter(grid, subjects, values, initial_levels)
    for step in forward_filter:  # predict
        for name, visit in step.visits.items():
            codes = ...  # recorded, or drawn from visit.latent_probabilities
            forward_filter.condition_on_observation(name, visit, codes)
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, make_one_hot
from ordmark.simulation.context import BatchContext
from ordmark.simulation.dose_policy import DosePolicy
from ordmark.simulation.grid import SimulationGrid
from ordmark.simulation.observation import ObservationModel
from ordmark.simulation.transition import FilterState, SubintervalExits, TransitionModel, list_latent_levels


class FilterVisit(NamedTuple):
    """The prediction for one outcome, at an entry where at least one member of the batch is scored.

    Attributes:
        visit_indices: (batch,) Which of its own visits each member is at, or `MISSING_INDEX`.
        is_due: (batch,) Whether the member is at a visit.
        latent_probabilities: (latent state, batch) The predicted probabilities p(z_t | y_1..y_{t-1}, no exit).
    """

    visit_indices: IntArray
    is_due: BoolArray
    latent_probabilities: FloatArray


class FilterStep(NamedTuple):
    """The result of one predict step.

    Attributes:
        exits: By outcome, the probabilities of its exits on each subinterval that leads to the entry.
        visits: By outcome, the prediction at the entry. An outcome for which no member is due is absent.
    """

    exits: dict[str, list[SubintervalExits]]
    visits: dict[str, FilterVisit]


class ForwardFilter:
    """The forward filter for a batch of subjects. Iterating over it yields a `FilterStep` for each timeline entry.

    Args:
        grid: The timeline and the inputs of the model's programs.
        subjects: (batch,) The subject index of each member of the batch.
        values: By name, each member's value (batch,) of a parameter or random effect.
        initial_levels: By outcome, each member's level index (batch,) before its first visit.
        policy: Replaces the planned doses, if doses react to the scores.

    Attributes:
        context: The current entry, dynamic states and last scores of each member.
        transitions: By outcome, the transition model.
        observations: By outcome, the observation model.
        states: By outcome, the current distribution of the latent state.
    """

    def __init__(
        self,
        grid: SimulationGrid,
        subjects: IntArray,
        values: Mapping[str, FloatArray],
        initial_levels: Mapping[str, IntArray],
        policy: DosePolicy | None = None,
    ) -> None:
        self.grid = grid
        self.context = BatchContext(grid, subjects, values, policy)
        self.transitions: dict[str, TransitionModel] = {}
        self.observations: dict[str, ObservationModel] = {}
        for name, outcome in grid.model.outcomes.items():
            self.transitions[name] = TransitionModel(outcome, self.context)
            self.observations[name] = ObservationModel(outcome.scale, list_latent_levels(outcome))
            has_initial_level = outcome.first_score.rule != "steady"
            self.context.last_levels[name] = np.where(has_initial_level, initial_levels[name], np.nan)

        self.states: dict[str, FilterState] = {}
        for name, transition in self.transitions.items():
            self.states[name] = transition.compute_initial_state(initial_levels[name])

    def __iter__(self) -> Iterator[FilterStep]:
        for position in range(self.context.entry_counts.max()):
            yield self.propagate(position)

    def propagate(self, position: int) -> FilterStep:
        """Predict step: advance each member to the entry at ``position`` among its own, and predict any visit."""
        self.context.advance_to_position(position)
        exits = {}
        visits = {}
        for name, transition in self.transitions.items():
            state = self.states[name]
            exits[name] = transition.propagate(state)
            visit_indices = self.context.get_by_entry(self.grid.visit_indices[name])
            is_due = visit_indices >= 0
            if is_due.any():
                predicted_probabilities = transition.compute_visit_probabilities(state, visit_indices)
                visits[name] = FilterVisit(visit_indices, is_due, predicted_probabilities)
        return FilterStep(exits, visits)

    def condition_on_observation(self, name: str, visit: FilterVisit, codes: IntArray) -> None:
        """Condition step: update outcome ``name`` with the observation ``codes`` (batch,) at ``visit``.

        The codes of members that are not due are ignored.
        """
        observation = self.observations[name]
        state = self.states[name]
        codes = codes * visit.is_due  # a member that is not due gets the valid code 0, and is not updated

        filtered_probabilities = observation.compute_posterior(visit.latent_probabilities, codes)
        self.transitions[name].set_latent_probabilities(state, filtered_probabilities, visit.is_due)
        state.is_level_known &= observation.is_exact(codes)
        self._update_last_levels(name, observation.get_levels(codes), visit.is_due)

    def set_latent_states(self, name: str, latent_states: IntArray, is_due: BoolArray) -> None:
        """Put the members in ``is_due`` in ``latent_states`` (batch,) of outcome ``name``, as if it were observed."""
        latent_levels = self.observations[name].latent_levels
        probabilities = make_one_hot(latent_states, len(latent_levels))
        self.transitions[name].set_latent_probabilities(self.states[name], probabilities, is_due)
        self._update_last_levels(name, latent_levels.astype(float)[latent_states], is_due)

    def _update_last_levels(self, name: str, levels: FloatArray, is_due: BoolArray) -> None:
        """Make ``levels`` the ``prev`` of outcome ``name``, for the members in ``is_due``."""
        last_levels = self.context.last_levels
        last_levels[name] = self.context.select_updated(is_due, levels, last_levels[name])
