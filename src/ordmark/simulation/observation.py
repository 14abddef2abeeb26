"""The observation model of the forward filter: the probability of a recorded score given the latent state."""

import numpy as np

from ordmark.arrays import FloatArray, IntArray, make_one_hot
from ordmark.model import OrdinalScale


class ObservationModel:
    """The likelihoods p(observation | latent state) of one outcome, each of which is 0 or 1.

    A latent state is scored as its level in ``latent_levels``, or as a set that contains that level. An observation is
    a code of ``scale``. Arrays of probabilities are (latent state, batch).
    """

    def __init__(self, scale: OrdinalScale, latent_levels: IntArray) -> None:
        self.level_count = len(scale.levels)
        self.latent_levels = latent_levels
        # An exit is compatible with every level. So is the extra last row, which `MISSING_INDEX` selects.
        membership = scale.membership_matrix[:, : self.level_count]
        is_exit = ~membership.any(axis=1, keepdims=True)
        is_compatible = np.vstack([membership | is_exit, np.ones(self.level_count, dtype=bool)])  # (code, level)
        self._likelihoods = np.ascontiguousarray(is_compatible[:, latent_levels].T, dtype=float)
        self._lowest_levels = is_compatible.argmax(axis=1).astype(float)

    def compute_likelihoods(self, codes: IntArray) -> FloatArray:
        """Return the probability of each of ``codes`` (batch,) in each latent state."""
        return self._likelihoods.take(codes, axis=1)

    def compute_score_probabilities(self, latent_probabilities: FloatArray) -> FloatArray:
        """Return the probability of each level (level, ...) from ``latent_probabilities`` (latent state, ...)."""
        if len(self.latent_levels) == self.level_count:
            return latent_probabilities
        probabilities = latent_probabilities[: self.level_count].copy()
        for state, level in enumerate(self.latent_levels[self.level_count :], start=self.level_count):
            probabilities[level] += latent_probabilities[state]
        return probabilities

    def sample_observation(self, latent_probabilities: FloatArray, uniform_draws: FloatArray) -> IntArray:
        """Return the scores (batch,) that ``uniform_draws`` select under ``latent_probabilities``, by inversion."""
        return sample_categorical(self.compute_score_probabilities(latent_probabilities), uniform_draws)

    def is_exact(self, codes: IntArray) -> bool:
        """Return whether each of ``codes`` is a single level."""
        return bool(codes.min() >= 0 and codes.max() < self.level_count)

    def compute_posterior(self, prior: FloatArray, codes: IntArray) -> FloatArray:
        """Return the latent probabilities ``prior`` conditioned on the observation ``codes``, by Bayes' rule.

        If an observation has probability 0, the posterior is uniform over the latent states that are compatible with
        it.
        """
        if len(self.latent_levels) == self.level_count and self.is_exact(codes):
            return make_one_hot(codes, self.level_count)
        likelihoods = self.compute_likelihoods(codes)
        joint = likelihoods * prior
        normalizer = joint.sum(axis=0)
        if not (normalizer > 0).all():
            joint = np.where(normalizer > 0, joint, likelihoods)
            normalizer = joint.sum(axis=0)
        return joint / normalizer

    def get_levels(self, codes: IntArray) -> FloatArray:
        """Return the level that ``prev`` has in an expression after each of ``codes``. A set gives its lowest level."""
        return self._lowest_levels.take(codes)


def sample_categorical(probabilities: FloatArray, uniform_draws: FloatArray) -> IntArray:
    """Return the category at which the cumulative ``probabilities`` (category, ...) exceed ``uniform_draws``."""
    categories = np.zeros(uniform_draws.shape, dtype=np.int64)
    cumulative = np.zeros(probabilities.shape[1:])
    for probability in probabilities[:-1]:
        cumulative += probability
        categories += uniform_draws >= cumulative
    return categories
