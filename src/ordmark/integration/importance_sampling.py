"""Importance sampling on randomized Sobol points, for any number of random effects."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ordmark.arrays import FloatArray, IntArray, expand_counts
from ordmark.integration.adaptive import IntegrationRound, NodePlacement
from ordmark.integration.density import JointDensity, compute_posterior_moments, compute_whitening_axes

SOBOL_BITS = 30
SOBOL_RUN_COUNT = 8  # the samples are split into this many runs, whose spread gives the standard error
PILOT_SAMPLE_COUNT = 64  # in a round that only adapts the proposal

LOGISTIC_PROPOSAL_SCALE = 0.72  # gives the proposal an SD of 1.3 conditional SDs; a narrower one misses curved tails
MIN_PROPOSAL_EIGENVALUE = 0.7  # of the precision at the mode; limits the width of the first proposal
MIN_PROPOSAL_VARIANCE = 1e-20  # keeps the proposal's axes invertible
PRIOR_SAMPLES_PER_AXIS = 2  # the weight of the previous proposal in the next one, in effective samples
MIN_SQUARED_WEIGHT_SUM = 1e-300  # avoids a division by 0 where every weight is 0

ERROR_DECAY_EXPONENT = 0.7  # the error is about proportional to the sample count to minus this power
MAX_SAMPLE_GROWTH = 8  # the largest ratio of one round's sample count to the previous round's
# An error ratio is a standard error divided by the tolerance.
MAX_FINAL_ERROR_RATIO = 8  # at or above this, a round that could have been the last is not
MIN_ERROR_RATIO = 1e-9  # keeps its logarithm finite
ZERO_TOLERANCE_ERROR_RATIO = 1e9  # large enough to require ``max_samples``


@dataclass(frozen=True)
class ImportanceSamplingScheme:
    """Adds samples until the standard error of a subject's log-likelihood is about ``tolerance``, or less.

    The proposal follows the subject's posterior mean and covariance. It has logistic tails, which bound the weights.
    """

    tolerance: float  # 0 requires ``max_samples``
    min_samples: int
    max_samples: int
    seed: int = 0

    def create_initial_placement(self, mode: FloatArray, precision: FloatArray) -> NodePlacement:
        """Return a pilot round whose proposal is centered at ``mode`` and scaled by ``precision``."""
        axes = compute_whitening_axes(precision, MIN_PROPOSAL_EIGENVALUE)
        return NodePlacement(
            center=mode,
            axes=_compute_symmetric_root(axes @ axes.mT),
            node_counts=np.full(len(mode), PILOT_SAMPLE_COUNT),
            can_be_final=np.zeros(len(mode), dtype=bool),
        )

    def integrate_round(
        self, density: JointDensity, subjects: IntArray, placement: NodePlacement, round_index: int
    ) -> IntegrationRound:
        """Integrate ``density`` for ``subjects`` on samples from ``placement``, randomized by ``round_index``."""
        sample_counts = placement.node_counts
        group_index, sample_index = expand_counts(sample_counts)
        subject_index = subjects[group_index]
        uniform_draws = self._draw_uniform(density, subject_index, sample_index, round_index)
        logistic_draws = LOGISTIC_PROPOSAL_SCALE * np.log(uniform_draws / (1 - uniform_draws))
        offsets = np.einsum("nab,nb->na", placement.axes[group_index], logistic_draws)
        evaluations = density(subject_index, placement.center[group_index] + offsets)

        # A weight is 1 / (sample count * proposal density).
        log_weights = (np.linalg.slogdet(placement.axes)[1] - np.log(sample_counts))[group_index]
        log_weights -= np.log(uniform_draws * (1 - uniform_draws) / LOGISTIC_PROPOSAL_SCALE).sum(axis=1)
        moments, posterior_weights = compute_posterior_moments(evaluations, log_weights)

        run_index = group_index * SOBOL_RUN_COUNT + sample_index * SOBOL_RUN_COUNT // sample_counts[group_index]
        run_weights = np.bincount(run_index, posterior_weights).reshape(-1, SOBOL_RUN_COUNT)
        standard_errors = run_weights.std(axis=1, ddof=1) * np.sqrt(SOBOL_RUN_COUNT)

        # A round that misses a tail appears precise and is too low, so stopping at the first small error would be
        # biased. Instead, a round is final if the previous one predicted that its sample count would suffice, unless
        # its own error is far above the tolerance.
        error_ratios = self._compute_error_ratios(standard_errors)
        is_acceptable = (error_ratios < MAX_FINAL_ERROR_RATIO) | (sample_counts == self.max_samples)
        required_counts = self._predict_required_counts(sample_counts, error_ratios)
        next_counts = self._limit_next_counts(required_counts, sample_counts, round_index)
        is_pilot_complete = round_index > 0 or self.min_samples <= PILOT_SAMPLE_COUNT

        effective_counts = 1 / np.maximum(np.bincount(group_index, posterior_weights**2), MIN_SQUARED_WEIGHT_SUM)
        next_placement = NodePlacement(
            center=moments.mean,
            axes=_update_proposal_axes(placement.axes, moments.covariance, effective_counts),
            node_counts=next_counts,
            can_be_final=(next_counts >= required_counts) & is_pilot_complete,
        )
        return IntegrationRound(
            evaluations=evaluations,
            log_weights=log_weights,
            posterior_weights=posterior_weights,
            moments=moments,
            standard_errors=standard_errors,
            is_final=placement.can_be_final & is_acceptable,
            next_placement=next_placement,
        )

    def _draw_uniform(
        self, density: JointDensity, subject_index: IntArray, sample_index: IntArray, round_index: int
    ) -> FloatArray:
        """Return the Sobol points ``sample_index`` (node,) in the open unit cube of ``density``'s axes.

        Each ``subject_index`` has its own digital shift in each ``round_index``, so that the errors are independent.
        """
        rng = np.random.default_rng([self.seed, round_index])
        shifts = rng.integers(1 << SOBOL_BITS, size=(len(density.subjects), density.axis_count))
        sobol_points = _generate_sobol_points(density.axis_count, self.max_samples, self.seed)
        return ((sobol_points[sample_index] ^ shifts[subject_index]) + 0.5) / (1 << SOBOL_BITS)

    def _compute_error_ratios(self, standard_errors: FloatArray) -> FloatArray:
        """Return ``standard_errors`` divided by the tolerance, as positive finite numbers."""
        if self.tolerance == 0:
            return np.full(len(standard_errors), ZERO_TOLERANCE_ERROR_RATIO)
        return np.maximum(standard_errors / self.tolerance, MIN_ERROR_RATIO)

    def _predict_required_counts(self, sample_counts: IntArray, error_ratios: FloatArray) -> IntArray:
        """Return the powers of 2 that should meet the tolerance, given that ``sample_counts`` gave ``error_ratios``."""
        exponents = np.ceil(np.log2(sample_counts * error_ratios ** (1 / ERROR_DECAY_EXPONENT)))
        exponents = np.maximum(exponents, np.log2(self.min_samples))
        return np.minimum(2**exponents, self.max_samples).astype(int)

    def _limit_next_counts(self, required_counts: IntArray, sample_counts: IntArray, round_index: int) -> IntArray:
        """Return ``required_counts``, clipped to what may follow ``sample_counts`` in round ``round_index``."""
        if round_index == 0:
            return np.clip(required_counts, PILOT_SAMPLE_COUNT, 2 * PILOT_SAMPLE_COUNT)
        min_counts = np.minimum(2 * sample_counts, self.max_samples)
        return np.clip(required_counts, min_counts, MAX_SAMPLE_GROWTH * sample_counts)


def _update_proposal_axes(axes: FloatArray, sample_covariance: FloatArray, effective_counts: FloatArray) -> FloatArray:
    """Return the next proposal's axes, from ``sample_covariance`` shrunk towards that of the current ``axes``.

    The shrinkage is strongest where the effective sample sizes ``effective_counts`` (subject,) are small.
    """
    prior_count = PRIOR_SAMPLES_PER_AXIS * axes.shape[1]
    sample_weight = (effective_counts / (effective_counts + prior_count))[:, None, None]
    return _compute_symmetric_root(sample_weight * sample_covariance + (1 - sample_weight) * axes @ axes.mT)


def _compute_symmetric_root(covariance: FloatArray) -> FloatArray:
    """Return the symmetric square roots of ``covariance`` (subject, axis, axis), which vary smoothly with it."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return eigenvectors * np.sqrt(np.maximum(eigenvalues, MIN_PROPOSAL_VARIANCE))[:, None] @ eigenvectors.mT


@lru_cache(maxsize=8)
def _generate_sobol_points(axis_count: int, point_count: int, seed: int) -> IntArray:
    """Return Sobol points (``point_count``, ``axis_count``) scrambled by ``seed``, as integers of `SOBOL_BITS` bits."""
    from scipy.stats import qmc  # slow to import, and the other methods do not need it

    points = qmc.Sobol(axis_count, bits=SOBOL_BITS, rng=seed).random(point_count)
    return np.ldexp(points, SOBOL_BITS).astype(np.int64)
