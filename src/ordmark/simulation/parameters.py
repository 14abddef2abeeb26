"""Parameter values for a simulation: the estimates, or draws that stand for their uncertainty."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray, IntArray
from ordmark.model import ParameterSpace

MIN_INTERVAL_DRAWS = 40  # with fewer, not even the extreme draws enclose 95% of the distribution
FEW_DRAWS_NOTE = f"There are no intervals, as 95% limits need at least {MIN_INTERVAL_DRAWS} draws of the parameters."


@dataclass(frozen=True)
class ParameterSets:
    """Sets of values of the parameters of ``space``."""

    space: ParameterSpace
    values: FloatArray  # (set, parameter)
    eta_factors: FloatArray  # (set, effect, axis), which turn standard normal numbers into the random effects

    @classmethod
    def from_space(cls, space: ParameterSpace) -> "ParameterSets":
        """Return the single set that holds the initial values of ``space``."""
        return cls(space, space.initial_values[None], space.compute_cholesky_factor(space.initial_values[None]))

    @classmethod
    def from_draws(cls, space: ParameterSpace, draws: pd.DataFrame | None) -> "ParameterSets":
        """Return a set for each row of ``draws``, if any. A parameter without a column has its value in ``space``."""
        if draws is None:
            return cls.from_space(space)
        table = draws.reindex(columns=space.names).fillna(dict(zip(space.names, space.initial_values, strict=True)))
        values = table.to_numpy(float)
        return cls(space, values, space.compute_cholesky_factor(values))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def axis_count(self) -> int:
        """The dimension of the random effects."""
        return int(self.eta_factors.shape[-1])

    def concatenate_sets(self, later_sets: "ParameterSets") -> "ParameterSets":
        """Return these sets followed by ``later_sets``."""
        factors = np.vstack([self.eta_factors, later_sets.eta_factors])
        return ParameterSets(self.space, np.vstack([self.values, later_sets.values]), factors)

    def get_batch_values(self, set_indices: IntArray, standard_effects: FloatArray) -> dict[str, FloatArray]:
        """Return by name the parameters of ``set_indices`` (batch,), and the random effects of ``standard_effects``.

        ``standard_effects`` is (batch, axis), on the standard normal scale.
        """
        effects = np.einsum("bea,ba->eb", self.eta_factors[set_indices], standard_effects)
        return self.space.map_names_to_values(self.values[set_indices].T, effects)

    def get_typical_values(self, batch_size: int) -> dict[str, FloatArray]:
        """Return the first set for a batch of ``batch_size``, with random effects of 0."""
        return self.get_batch_values(np.zeros(batch_size, dtype=np.int64), np.zeros((batch_size, self.axis_count)))

    def sample_batch_values(self, set_indices: IntArray, rng: np.random.Generator) -> dict[str, FloatArray]:
        """Return the values of ``set_indices``, with random effects drawn from ``rng``."""
        return self.get_batch_values(set_indices, rng.standard_normal((len(set_indices), self.axis_count)))


def has_enough_draws(count: int, sample: pd.DataFrame | None) -> bool:
    """Return whether ``count`` draws, which are from ``sample`` if there is one, can give a 95% interval."""
    return (count if sample is None else min(count, len(sample))) >= MIN_INTERVAL_DRAWS
