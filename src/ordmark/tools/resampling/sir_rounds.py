"""The rounds of sampling importance resampling: draws from an adaptive proposal, and their importance weights.

The target is the likelihood, with a flat prior on the natural scale. Each round's proposal is a Student t on the scale
of estimation, with the weighted moments of all draws so far, and all are weighted against the mixture of proposals.
Where the likelihood levels off that target is improper. The weakly determined coordinates then keep the distribution
of their profiles, and the weights correct the regular coordinates given those.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_t

from ordmark.arrays import FloatArray, IntArray
from ordmark.errors import InputError
from ordmark.estimation import EstimationContext, ParameterSampler
from ordmark.integration import build_integrator_stages
from ordmark.model import EstimationProblem, ParameterSpace
from ordmark.spec import Method

PROPOSAL_DEGREES_OF_FREEDOM = 8  # the proposal's tails must be heavier than the target's
PRIOR_DRAWS_PER_DIMENSION = 2  # the previous proposal's weight in the next one, in effective draws


class SirRound(NamedTuple):
    """All the draws up to the end of a round."""

    coordinates: FloatArray  # (draw, coordinate)
    delta_ofv: FloatArray  # (draw,) the OFV minus that of the fit
    weights: FloatArray  # (draw,) with a sum of 1


class DeltaOfvEvaluator:
    """Evaluates the OFV of ``problem`` by ``method``, relative to that at the initial values of ``space``."""

    def __init__(self, problem: EstimationProblem, space: ParameterSpace, method: Method) -> None:
        context = EstimationContext(problem)
        self.integrator = build_integrator_stages(method, context.likelihood, space).intermediate
        self.reference = context.compute_marginal_likelihood(self.integrator, space.compute_initial_coordinates())

    def __call__(self, coordinates: FloatArray) -> list[float]:
        """Return the increase in the OFV at each row of ``coordinates``, warm-started from the reference."""
        return [self.integrator(draw, self.reference).ofv - self.reference.ofv for draw in coordinates]


class _AdaptiveProposal:
    """The Student t proposals for ``dimension`` regular coordinates, which are whitened so that units do not matter."""

    def __init__(self, dimension: int) -> None:
        self.dimension = dimension
        self.location = np.zeros(dimension)
        self.scale_matrix = np.eye(dimension)
        self.components: list[Any] = []  # the proposal of each round so far

    def draw_round(self, draw_count: int, rng: np.random.Generator) -> FloatArray:
        """Add the current proposal to the mixture, and return ``draw_count`` draws from it by ``rng``."""
        if not self.dimension:
            return np.empty((draw_count, 0))
        component = multivariate_t(self.location, self.scale_matrix, df=PROPOSAL_DEGREES_OF_FREEDOM)
        self.components.append(component)
        return np.reshape(component.rvs(draw_count, random_state=rng), (draw_count, self.dimension))

    def compute_log_density(self, draws: FloatArray) -> FloatArray:
        """Return the log-density of the mixture of all rounds at ``draws``, up to a constant."""
        if not self.dimension:
            return np.zeros(len(draws))
        return np.logaddexp.reduce([component.logpdf(draws) for component in self.components])

    def update_moments(self, draws: FloatArray, weights: FloatArray) -> None:
        """Move the proposal toward the moments of ``draws`` under ``weights``.

        The step is ``n / (n + 2 * dimension)`` for n effective draws, since a few say little about the moments.
        """
        step = 1 / (1 + PRIOR_DRAWS_PER_DIMENSION * self.dimension * (weights @ weights))
        mean = weights @ draws
        deviations = draws - mean
        self.location = step * mean + (1 - step) * self.location
        self.scale_matrix = step * (deviations.T * weights) @ deviations + (1 - step) * self.scale_matrix


def run_sir_rounds(
    sampler: ParameterSampler,
    compute_delta_ofv: Callable[[int, FloatArray], FloatArray],
    draws_per_round: int,
    round_count: int,
    seed: int,
) -> Iterator[SirRound]:
    """Yield all the weighted draws so far after each round.

    Args:
        sampler: Maps whitened draws and profile nodes to coordinates.
        compute_delta_ofv: Takes a round's index and its coordinates (draw, coordinate), and returns the increases in
            the OFV.
        draws_per_round: The number of new draws in each round.
        round_count: The number of rounds.
        seed: Together with a round's index, it determines the round's random numbers.
    """
    proposal = _AdaptiveProposal(len(sampler.covariance_root))
    whitened = np.empty((0, proposal.dimension))
    coordinates = np.empty((0, len(sampler.center)))
    delta_ofv = np.empty(0)
    log_target = np.empty(0)
    for round_index in range(round_count):
        rng = np.random.default_rng([seed, round_index])
        new_whitened = proposal.draw_round(draws_per_round, rng)
        nodes = sampler.draw_nodes(draws_per_round, rng)
        new_coordinates = sampler.compute_coordinates(new_whitened, nodes)
        new_delta_ofv = compute_delta_ofv(round_index, new_coordinates)

        whitened = np.vstack([whitened, new_whitened])
        coordinates = np.vstack([coordinates, new_coordinates])
        delta_ofv = np.r_[delta_ofv, new_delta_ofv]
        with np.errstate(all="ignore"):
            log_target = np.r_[log_target, _compute_log_target(sampler, new_coordinates, nodes, new_delta_ofv)]
            log_weights = log_target - proposal.compute_log_density(whitened)
        is_finite = np.isfinite(log_weights)
        if not is_finite.any():
            raise InputError("No draw has a likelihood. Give bounds to the parameters that need them, and fit again.")
        weights = softmax(np.where(is_finite, log_weights, -np.inf))
        yield SirRound(coordinates, delta_ofv, weights)
        proposal.update_moments(whitened, weights)


def _compute_log_target(
    sampler: ParameterSampler, coordinates: FloatArray, nodes: IntArray, delta_ofv: FloatArray
) -> FloatArray:
    """Return each draw's log-density under the target, relative to that at its profile nodes.

    Args:
        sampler: The source of the draws.
        coordinates: The draws (draw, coordinate).
        nodes: The profile nodes (draw, path) of the weakly determined coordinates.
        delta_ofv: The increase in the OFV at each draw.
    """
    no_deviation = np.zeros((len(nodes), len(sampler.covariance_root)))
    node_coordinates = sampler.compute_coordinates(no_deviation, nodes)
    log_prior = _compute_log_jacobians(sampler, coordinates) - _compute_log_jacobians(sampler, node_coordinates)
    return log_prior - (delta_ofv - sampler.sum_delta_ofv(nodes)) / 2


def _compute_log_jacobians(sampler: ParameterSampler, coordinates: FloatArray) -> FloatArray:
    """Return, at each row of ``coordinates``, the log-determinant of the map from coordinates to parameter values.

    The map is triangular, and only the regular coordinates of ``sampler`` count.
    """
    space = sampler.space
    diagonals = np.array([np.diag(space.compute_jacobians(draw)[0][:, space.is_free]) for draw in coordinates])
    return np.log(np.abs(diagonals[:, sampler.is_regular])).sum(axis=1)
