"""The exact joint distribution of the outcomes that a prediction depends on."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, choose_where
from ordmark.simulation import MIN_PROBABILITY


class JointDistribution:
    """For each unit, the joint probabilities of the outcomes' exits and their latent states at the last visits.

    A unit is one set of parameters, subject and node of the random effects.

    Attributes:
        probability_mass: Has an exit axis for each outcome, then a latent axis for each, and then the units. On an exit
            axis, index 0 is no exit, and the rest are exits that have happened but have not been recorded.
        recorded_exit_probabilities: By outcome, the mass (exit, unit) that `record_exits` has removed from
            ``probability_mass``.
    """

    def __init__(self, initial: Mapping[str, FloatArray], exit_counts: Mapping[str, int]) -> None:
        """Start independent outcomes, each with its ``initial`` probabilities (latent state, unit), and no exit."""
        self.names = list(initial)
        latent = reduce(lambda joint, factor: joint[..., None, :] * factor, initial.values())
        self.latent_shape = latent.shape
        self.probability_mass = np.zeros((*(1 + exit_counts[name] for name in self.names), *latent.shape))
        self.probability_mass[(0,) * len(self.names)] = latent
        self.recorded_exit_probabilities = {
            name: np.zeros((exit_counts[name], latent.shape[-1])) for name in self.names
        }

    def reshape_batch(self, values: FloatArray) -> FloatArray:
        """Return ``values`` (..., batch) by latent states and unit. The batch lists the units for each combination."""
        return values[..., : np.prod(self.latent_shape)].reshape(*values.shape[:-1], *self.latent_shape)

    def apply_exits(self, name: str, probabilities: FloatArray) -> None:
        """Let the outcome ``name`` take each exit with ``probabilities`` (exit, batch)."""
        by_exit = self._view_by_exit(name)
        probabilities = self.reshape_batch(probabilities)
        for exit_index, probability in enumerate(probabilities):
            by_exit[1 + exit_index] += by_exit[0] * probability
        by_exit[0] *= 1 - probabilities.sum(axis=0)

    def record_exits(self, name: str, is_recorded: BoolArray) -> None:
        """Record the exits of the outcome ``name`` that have happened, where ``is_recorded`` (exit, unit)."""
        by_exit = self._view_by_exit(name)
        for exit_index in np.flatnonzero(is_recorded.any(axis=1)):
            recorded_mass = _sum_by_unit(by_exit[1 + exit_index]) * is_recorded[exit_index]
            self.recorded_exit_probabilities[name][exit_index] += recorded_mass
            by_exit[1 + exit_index] *= ~is_recorded[exit_index]

    def apply_transition(self, name: str, probabilities: FloatArray, is_due: BoolArray) -> None:
        """Apply a transition of outcome ``name`` with ``probabilities`` (state, batch), in the units ``is_due``."""
        at_risk = self._view_by_exit(name)[0]
        axis = self._get_latent_axis(name)
        joint_with_next_state = at_risk * self._reshape_for_exits(probabilities, at_risk.ndim)
        reached = np.moveaxis(joint_with_next_state.sum(axis=axis), 0, axis)
        at_risk[...] = choose_where(is_due, reached, at_risk)

    def condition_on_observation(self, name: str, exit_weights: FloatArray, likelihoods: FloatArray) -> None:
        """Weight the outcome ``name`` by ``exit_weights`` (1 + exit, unit) and ``likelihoods`` (latent state, unit)."""
        by_exit = self._view_by_exit(name)
        by_exit *= exit_weights.reshape(len(by_exit), *[1] * (by_exit.ndim - 2), -1)
        by_latent = np.moveaxis(self.probability_mass, self._get_latent_axis(name), -2)
        by_latent *= likelihoods
        self.recorded_exit_probabilities[name] *= exit_weights[1:]

    def normalize_mass(self) -> None:
        """Rescale each unit's probabilities, including those of the recorded exits, to sum to 1."""
        recorded_mass = sum(exits.sum(axis=0) for exits in self.recorded_exit_probabilities.values())
        total = _sum_by_unit(self.probability_mass) + recorded_mass
        for array in (self.probability_mass, *self.recorded_exit_probabilities.values()):
            array /= np.maximum(total, MIN_PROBABILITY)

    def get_marginal(self, name: str) -> FloatArray:
        """Return the probabilities (latent state, unit) that the outcome ``name`` is in each state and is scored."""
        by_latent = np.moveaxis(self._view_by_exit(name)[0], self._get_latent_axis(name), 0)
        return by_latent.reshape(len(by_latent), -1, by_latent.shape[-1]).sum(axis=1)

    def _reshape_for_exits(self, values: FloatArray, dimension_count: int) -> FloatArray:
        """Return ``values`` (state, batch) so that each state broadcasts against ``dimension_count`` axes."""
        padding = [1] * (dimension_count - len(self.latent_shape))
        return self.reshape_batch(values).reshape(len(values), *padding, *self.latent_shape)

    def _view_by_exit(self, name: str) -> FloatArray:
        """Return a writable view of the mass with the exit axis of outcome ``name`` first."""
        return np.moveaxis(self.probability_mass, self.names.index(name), 0)

    def _get_latent_axis(self, name: str) -> int:
        """Return the latent axis of outcome ``name``, counted from the end."""
        return self.names.index(name) - len(self.names) - 1


def _sum_by_unit(mass: FloatArray) -> FloatArray:
    """Return the sum of ``mass`` (..., unit) over all axes but the last."""
    return mass.reshape(-1, mass.shape[-1]).sum(axis=0)
