"""Each observation's distribution given its subject's observed history, with the random effects integrated out.

A subject's effects are integrated on a lattice that is shifted to pass through one draw from their conditional
distribution. Under the model, that draw is then equally likely to be any node, so the probabilities are calibrated
however few the nodes are, and they tend to the exact ones as nodes are added.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ordmark.arrays import Array, FloatArray, IntArray, compute_offsets
from ordmark.simulation import (
    MAX_EXIT_PROBABILITY,
    MIN_PROBABILITY,
    FilterVisit,
    ForwardFilter,
    ParameterSets,
    SimulationGrid,
    SubintervalExits,
    choose_batch_size,
    map_in_parallel,
    sample_categorical,
)

LATTICE_NODE_COUNT = 61  # a prime, so that no coordinate of the lattice repeats a value
LATTICE_MULTIPLIER = 17  # the generating vector holds its powers, modulo the number of nodes
MIN_NODE_QUANTILE = 1e-12  # keeps the normal quantiles of the nodes finite
MAX_EXIT_ODDS = 1e100  # prevents overflow where an exit is almost certain


class ExitHazards(NamedTuple):
    """Subintervals of time at risk, with each exit's cumulative hazard given the history before the subinterval."""

    subjects: IntArray  # (subinterval,)
    start_times: FloatArray  # (subinterval,)
    end_times: FloatArray  # (subinterval,)
    cumulative_hazards: FloatArray  # (exit, subinterval)


class OneStepPredictions(NamedTuple):
    """By outcome, the probabilities (level, visit) of its scores and the hazards of its exits."""

    score_probabilities: dict[str, FloatArray]
    exit_hazards: dict[str, list[ExitHazards]]


def compute_one_step_predictions(
    grid: SimulationGrid, initial_distributions: Mapping[str, FloatArray], standard_eta: FloatArray
) -> OneStepPredictions:
    """Return the distribution of each observation on ``grid`` given the earlier ones of its subject.

    ``initial_distributions`` has each outcome's probabilities (level, subject) of the initial level.
    ``standard_eta`` (subject, axis) is a conditional draw of the standardised random effects.
    """
    nodes = _build_shifted_lattices(standard_eta)
    node_count = nodes.shape[1]
    weights = np.full(nodes.shape[:2], 1 / node_count)
    outcomes = grid.model.outcomes
    score_probabilities = {
        name: np.zeros((outcomes[name].level_count, counts.sum())) for name, counts in grid.visit_counts.items()
    }
    exit_hazards: dict[str, list[ExitHazards]] = {name: [] for name in outcomes}

    # The grid treats each occasion as a subject. It starts from the weights at the end of its parent's previous one.
    parents = grid.dataset.records.parent_subjects.subject
    occasion_indices = np.arange(len(parents)) - np.searchsorted(parents, parents)
    batch_size = choose_batch_size(len(parents) * node_count)
    subjects_per_batch = batch_size // node_count
    for occasion_index in range(occasion_indices.max() + 1):
        subjects = np.flatnonzero(occasion_indices == occasion_index)
        subjects = subjects[np.argsort(-grid.entry_counts[subjects], kind="stable")]
        batches = np.split(subjects, range(subjects_per_batch, len(subjects), subjects_per_batch))
        filters = [
            _LatticeFilter(grid, batch, batch_size, nodes[parents[batch]], weights[parents[batch]]) for batch in batches
        ]
        for finished in _run_filters(filters, initial_distributions, score_probabilities):
            weights[parents[finished.subjects]] = finished.weights
            for name, hazards in finished.exit_hazards.items():
                exit_hazards[name] += hazards
    return OneStepPredictions(score_probabilities, exit_hazards)


def _build_shifted_lattices(standard_eta: FloatArray) -> FloatArray:
    """Return the nodes (subject, node, axis) of rank-1 lattices that pass through ``standard_eta`` (subject, axis)."""
    axis_count = standard_eta.shape[1]
    node_count = LATTICE_NODE_COUNT if axis_count else 1
    generating_vector = np.array([pow(LATTICE_MULTIPLIER, axis, LATTICE_NODE_COUNT) for axis in range(axis_count)])
    offsets = np.arange(node_count)[:, None] * generating_vector / node_count
    quantiles = (ndtr(standard_eta)[:, None] + offsets) % 1
    return ndtri(np.clip(quantiles, MIN_NODE_QUANTILE, 1 - MIN_NODE_QUANTILE))


def _run_filters(
    filters: Sequence["_LatticeFilter"],
    initial_distributions: Mapping[str, FloatArray],
    score_probabilities: dict[str, FloatArray],
) -> Iterator["_LatticeFilter"]:
    """Run ``filters`` in parallel from ``initial_distributions``, fill ``score_probabilities``, and yield each."""

    def run_filter(index: int) -> _LatticeFilter:
        """Run and return the filter at ``index``."""
        filters[index].filter_observations(initial_distributions, score_probabilities)
        return filters[index]

    return map_in_parallel(run_filter, len(filters), "Filtering")


class _LatticeFilter:
    """Filters a batch of subjects at every node of their lattices, and updates the nodes' posterior weights.

    Each member of the batch is a (subject, node) pair. Members beyond the last pair are padding.

    Args:
        grid: The study.
        subjects: The subjects to filter.
        batch_size: The number of members, including padding.
        nodes: The standardised random effects (subject, node, axis).
        weights: The initial weights (subject, node).
    """

    def __init__(
        self, grid: SimulationGrid, subjects: IntArray, batch_size: int, nodes: FloatArray, weights: FloatArray
    ) -> None:
        self.grid = grid
        self.subjects = subjects
        self.batch_size = batch_size
        self.nodes = nodes
        self.weights = weights
        self.exit_hazards: dict[str, list[ExitHazards]] = {name: [] for name in grid.model.outcomes}
        # By outcome, the likelihoods (exit, subject, node) of an exit. An interval-censored exit has its probability
        # since the outcome's last row, divided by that of no exit. An exact one has that in the latest subinterval.
        self._interval_exit_odds: dict[str, FloatArray] = {}
        self._exact_exit_probabilities: dict[str, FloatArray] = {}

    def filter_observations(
        self, initial_distributions: Mapping[str, FloatArray], score_probabilities: dict[str, FloatArray]
    ) -> None:
        """Filter from ``initial_distributions``, and write the subjects' columns of ``score_probabilities``."""
        grid = self.grid
        forward_filter = self._create_forward_filter(initial_distributions)
        first_visits = {name: compute_offsets(counts)[self.subjects] for name, counts in grid.visit_counts.items()}
        for step in forward_filter:
            for name, subintervals in step.exits.items():
                for exits in subintervals:
                    self._condition_on_survival(name, exits)
            for name in grid.model.outcomes:
                codes = forward_filter.context.get_by_entry(grid.observed_codes[name])
                if name in step.visits:
                    visit = step.visits[name]
                    visit_indices = self._split_by_node(visit.visit_indices)[:, 0]
                    is_due = visit_indices >= 0
                    probabilities = self._predict_scores(forward_filter, name, visit)
                    columns = (first_visits[name] + visit_indices)[is_due]
                    score_probabilities[name][:, columns] = probabilities[:, is_due]
                    self._condition_on_score(forward_filter, name, visit, codes)
                if name in self._interval_exit_odds:
                    self._condition_on_exit(name, self._split_by_node(codes)[:, 0])

    def _create_forward_filter(self, initial_distributions: Mapping[str, FloatArray]) -> ForwardFilter:
        """Return the filter of the batch, in which each member starts at the median of ``initial_distributions``."""
        pair_indices = np.arange(self.batch_size) % self.weights.size
        subject_indices, node_indices = np.divmod(pair_indices, self.weights.shape[1])
        member_subjects = self.subjects[subject_indices]
        parameters = ParameterSets.from_space(self.grid.model.parameter_space)
        values = parameters.get_batch_values(np.zeros_like(member_subjects), self.nodes[subject_indices, node_indices])
        quantiles = np.full(self.batch_size, 0.5)
        initial_levels = {
            name: sample_categorical(distribution[:, member_subjects], quantiles)
            for name, distribution in initial_distributions.items()
        }
        return ForwardFilter(self.grid, member_subjects, values, initial_levels)

    def _predict_scores(self, forward_filter: ForwardFilter, name: str, visit: FilterVisit) -> FloatArray:
        """Return the marginal probabilities (level, subject) of outcome ``name`` at ``visit`` of ``forward_filter``."""
        probabilities = forward_filter.observations[name].compute_score_probabilities(visit.latent_probabilities)
        return (self._split_by_node(probabilities) * self.weights).sum(axis=-1)

    def _condition_on_score(
        self, forward_filter: ForwardFilter, name: str, visit: FilterVisit, codes: IntArray
    ) -> None:
        """Condition the weights and ``forward_filter`` on the observed ``codes`` of outcome ``name`` at ``visit``."""
        is_due = self._split_by_node(visit.visit_indices)[:, 0] >= 0
        state_likelihoods = forward_filter.observations[name].compute_likelihoods(codes)
        likelihoods = self._split_by_node((state_likelihoods * visit.latent_probabilities).sum(axis=0))
        self._update_weights(np.where(is_due[:, None], likelihoods, 1))
        forward_filter.condition_on_observation(name, visit, codes)

    def _condition_on_survival(self, name: str, exits: SubintervalExits) -> None:
        """Record the marginal hazards of the ``exits`` of outcome ``name``, then condition the weights on no exit."""
        probabilities = self._split_by_node(exits.probabilities)
        marginal = (probabilities * self.weights).sum(axis=-1)  # (exit, subject)
        total = np.minimum(marginal.sum(axis=0), MAX_EXIT_PROBABILITY)
        is_at_risk = total > 0
        hazards = marginal[:, is_at_risk] / total[is_at_risk] * -np.log1p(-total[is_at_risk])
        first_nodes = slice(0, self.weights.size, self.weights.shape[1])
        start_times, end_times = exits.get_times(first_nodes)
        self.exit_hazards[name].append(
            ExitHazards(self.subjects[is_at_risk], start_times[is_at_risk], end_times[is_at_risk], hazards)
        )

        survival = np.maximum(1 - probabilities.sum(axis=0), 1 - MAX_EXIT_PROBABILITY)
        self._update_weights(survival)
        odds = (self._interval_exit_odds.get(name, 0) + probabilities) / survival
        self._interval_exit_odds[name] = np.minimum(odds, MAX_EXIT_ODDS)
        earlier_probabilities = self._exact_exit_probabilities.get(name, 0)
        self._exact_exit_probabilities[name] = np.where(is_at_risk[:, None], probabilities, earlier_probabilities)

    def _condition_on_exit(self, name: str, codes: IntArray) -> None:
        """Condition the weights on any exit of outcome ``name`` in ``codes`` (subject,).

        The weights are still needed after an exit, since the subject's other outcomes may continue.
        """
        level_count = self.grid.model.outcomes[name].level_count
        for exit_index, is_exact in enumerate(self.grid.model.get_exact_exit_mask(name)):
            has_exited = codes == level_count + exit_index
            if has_exited.any():
                likelihoods = self._exact_exit_probabilities[name] if is_exact else self._interval_exit_odds[name]
                self._update_weights(np.where(has_exited[:, None], likelihoods[exit_index], 1))
        has_row = codes >= 0
        self._interval_exit_odds[name][:, has_row] = 0

    def _update_weights(self, likelihoods: FloatArray) -> None:
        """Multiply the weights by ``likelihoods`` (subject, node), and normalise them for each subject."""
        weights = self.weights * likelihoods + MIN_PROBABILITY
        self.weights = weights / weights.sum(axis=1, keepdims=True)

    def _split_by_node(self, values: Array) -> Array:
        """Return ``values`` (..., member) as (..., subject, node), without the padding."""
        return values[..., : self.weights.size].reshape(*values.shape[:-1], *self.weights.shape)
