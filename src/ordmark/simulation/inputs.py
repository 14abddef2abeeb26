"""The input of a simulation: a model with every value, and the data set to run it on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ordmark.arrays import FloatArray, is_group_start
from ordmark.data import MISSING_INDEX, Dataset
from ordmark.errors import InputError
from ordmark.fits import Fit
from ordmark.model import BoundModel
from ordmark.simulation.regimens import BoundRegimen


@dataclass(frozen=True)
class SimulationInput:
    """A ``model`` with every value, which may be that of a ``fit``, and the ``dataset`` to run it on.

    Attributes:
        baseline: By outcome, the probability of each level as a first score, in place of those in the data set.
        regimens: Those of a design, whose subjects are the same patients under each in turn.
        private_columns: Columns of a design that come from real patients, and that the model does not use.
    """

    model: BoundModel
    dataset: Dataset
    fit: Fit | None
    baseline: Mapping[str, FloatArray] = field(default_factory=dict)
    regimens: tuple[BoundRegimen, ...] = ()
    private_columns: tuple[str, ...] = ()

    def compute_initial_distributions(self, names: Iterable[str] | None = None) -> dict[str, FloatArray]:
        """Return the probabilities (level, subject) of the level before the first visit, for the outcomes ``names``."""
        return {name: self._compute_initial_distribution(name) for name in names or self.model.outcomes}

    def _compute_initial_distribution(self, name: str) -> FloatArray:
        """Return the probabilities (level, subject) of the initial level of outcome ``name``.

        A first score that the model conditions on comes from ``baseline``, or else from the data set, or else from the
        first scores of the fit.
        """
        outcome = self.model.outcomes[name]
        shape = outcome.level_count, self.dataset.subject_count
        one_hot = np.eye(outcome.level_count)
        if not (outcome.first_score.is_conditioned_on and outcome.is_graded):
            return np.broadcast_to(one_hot[:, [outcome.first_score.level_index or 0]], shape)
        if name in self.baseline:
            return np.broadcast_to(self.baseline[name][:, None], shape)
        visits = self.dataset.get_visits(name)
        subjects = self.dataset.records.subject[visits.row]
        codes = np.zeros(self.dataset.subject_count, dtype=np.int64)
        codes[subjects[is_group_start(subjects)]] = visits.code[is_group_start(subjects)]
        is_known = (codes != MISSING_INDEX) & (codes < outcome.level_count)
        distribution = one_hot[:, np.where(is_known, codes, 0)]
        if not is_known.all():
            counts = np.array(self.model.conventions.baseline_counts.get(name, ()))
            if not counts.any():
                raise InputError(
                    f'Under first = "{outcome.first_score.rule}" the model gives no first score of {name}. Enter each '
                    f"subject's in the design, or give a baseline: the weight of each of the {shape[0]} levels."
                )
            distribution[:, ~is_known] = counts[:, None] / counts.sum()
        return distribution
