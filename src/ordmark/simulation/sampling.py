"""Paths of scores and exits, drawn from the forward filter."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ordmark.arrays import Array, BoolArray, FloatArray, IntArray, make_time_keys
from ordmark.data import MISSING_INDEX
from ordmark.simulation.context import BatchContext
from ordmark.simulation.filter import FilterVisit, ForwardFilter
from ordmark.simulation.observation import sample_categorical
from ordmark.simulation.transition import SubintervalExits

MAX_EXIT_PROBABILITY = 1 - 1e-16  # keeps the log of the survival probability finite


class OutcomePaths(NamedTuple):
    """The simulated paths of one outcome.

    In a batch, ``scores`` is (visit, member) and the other fields are (member,). In a block of replicates, ``scores``
    is (replicate, visit) and the others are (replicate, subject).
    """

    scores: IntArray  # level indices, or `MISSING_INDEX` from ``end_time`` on
    exit_index: IntArray  # of the exit that was taken, or `MISSING_INDEX`
    end_time: FloatArray  # when that exit was recorded, or a terminal one of another outcome; or inf


def sample_initial_levels(
    distributions: Mapping[str, FloatArray], subjects: IntArray, rng: np.random.Generator
) -> dict[str, IntArray]:
    """Return by outcome the level of ``subjects`` before the first visit, drawn with ``rng``.

    ``distributions`` holds each outcome's probabilities (level, subject).
    """
    levels = {}
    for name, probabilities in distributions.items():
        levels[name] = sample_categorical(probabilities[:, subjects], rng.random(len(subjects)))
    return levels


def sample_paths(
    forward_filter: ForwardFilter,
    rng: np.random.Generator,
    *,
    with_exits: bool = True,
    monitor: Callable[[BatchContext], None] | None = None,
) -> dict[str, OutcomePaths]:
    """Return by outcome the paths of a batch. Scores from a path's ``end_time`` on are for the caller to remove.

    Args:
        forward_filter: The filter of the batch, at its start. Its dose policy, if any, sees the scores.
        rng: Gives each visit and each exit its own draw, so that batches under different doses share their draws.
        with_exits: Whether exits are drawn. Otherwise every member stays to its last visit.
        monitor: Called with the batch's context after each entry.
    """
    context = forward_filter.context
    samplers = {name: _OutcomeSampler(forward_filter, name, rng) for name in forward_filter.transitions}
    for step in forward_filter:
        if with_exits:
            for name, subinterval_exits in step.exits.items():
                for exits in subinterval_exits:
                    samplers[name].sample_exits(exits)
        for name, visit in step.visits.items():
            samplers[name].sample_scores(visit)
        if monitor:
            monitor(context)
    return _apply_terminal_exits(samplers, forward_filter.grid.model.terminal_outcomes, context.batch_size)


def _apply_terminal_exits(
    samplers: Mapping[str, "_OutcomeSampler"], terminal_names: Sequence[str], batch_size: int
) -> dict[str, OutcomePaths]:
    """Return the ``batch_size`` paths of ``samplers``, ended at the earliest exit of an outcome in ``terminal_names``.

    Of two terminal exits that are recorded at the same time, that of the first outcome is taken.
    """
    terminal_times = np.array([np.full(batch_size, np.inf), *(samplers[name].end_time for name in terminal_names)])
    stop_time = terminal_times.min(axis=0)
    paths = {}
    for name, sampler in samplers.items():
        if name in terminal_names:
            is_taken = terminal_times.argmin(axis=0) == 1 + terminal_names.index(name)
        else:
            is_taken = sampler.end_time < stop_time
        exit_index = np.where(is_taken, sampler.exit_index, MISSING_INDEX)
        paths[name] = OutcomePaths(sampler.scores[:-1], exit_index, np.minimum(sampler.end_time, stop_time))
    return paths


class _OutcomeSampler:
    """Draws the outcome ``name`` of ``forward_filter``, by inverting its survival function and each score's CDF."""

    def __init__(self, forward_filter: ForwardFilter, name: str, rng: np.random.Generator) -> None:
        self.forward_filter = forward_filter
        self.name = name
        grid = forward_filter.grid
        batch_size = forward_filter.context.batch_size
        visit_count = int(grid.visit_counts[name][forward_filter.context.subjects].max())
        # The extra last row receives the draws of members that are not due, whose visit index is -1.
        self.scores: Array = np.full((visit_count + 1, batch_size), MISSING_INDEX, dtype=np.int8)
        self.exit_index = np.full(batch_size, MISSING_INDEX)
        self.end_time = np.full(batch_size, np.inf)
        self._survival = np.ones(batch_size)
        # A member exits when its survival falls below its first draw, and the second draw selects which exit.
        self._survival_threshold, self._exit_draws = 1 - rng.random((2, batch_size))
        self._score_draws = rng.random(self.scores.shape)
        self._members = np.arange(batch_size)
        self._is_exact_exit = grid.model.get_exact_exit_mask(name)

    def sample_exits(self, exits: SubintervalExits) -> None:
        """Record an exit for each member whose survival falls to its threshold in the subinterval of ``exits``.

        The time is interpolated as if the hazard were constant inside the subinterval.
        """
        exit_probability = np.minimum(exits.probabilities.sum(axis=0), MAX_EXIT_PROBABILITY)
        survival_before = self._survival
        self._survival = survival_before * (1 - exit_probability)
        is_exit = (self._survival < self._survival_threshold) & (survival_before >= self._survival_threshold)
        if not is_exit.any():
            return
        exit_index = sample_categorical(
            exits.probabilities[:, is_exit] / exit_probability[is_exit], self._exit_draws[is_exit]
        )
        fraction = np.log(self._survival_threshold[is_exit] / survival_before[is_exit]) / np.log1p(
            -exit_probability[is_exit]
        )
        begin, end = exits.get_times(is_exit)
        time = begin + fraction * (end - begin)
        self.exit_index[is_exit] = exit_index
        if not self._is_exact_exit.all():
            time = np.where(self._is_exact_exit[exit_index], time, self._find_next_row_times(is_exit, end))
        self.end_time[is_exit] = time

    def sample_scores(self, visit: FilterVisit) -> None:
        """Draw the scores of ``visit``, and pass them to the filter and to a dose policy that sees them."""
        forward_filter = self.forward_filter
        context = forward_filter.context
        flat_indices = visit.visit_indices * context.batch_size + self._members
        observation = forward_filter.observations[self.name]
        scores = observation.sample_observation(visit.latent_probabilities, self._score_draws.ravel()[flat_indices])
        self.scores.ravel()[flat_indices] = scores
        if context.policy and context.policy.outcome == self.name:
            context.policy.observe_grades(context.time, scores, visit.is_due & (self.exit_index == MISSING_INDEX))
        previous_levels = context.last_levels[self.name]
        forward_filter.condition_on_observation(self.name, visit, scores)
        if self._is_exact_exit.size:  # after an exit, other outcomes keep reading the last score before it
            is_present = self.exit_index == MISSING_INDEX
            context.last_levels[self.name] = np.where(is_present, context.last_levels[self.name], previous_levels)

    def _find_next_row_times(self, is_exit: BoolArray, time: FloatArray) -> FloatArray:
        """Return the time of the outcome's first row at or after ``time``, for each member in ``is_exit``."""
        keys = self.forward_filter.grid.row_keys[self.name]
        return keys[np.searchsorted(keys, make_time_keys(self.forward_filter.context.subjects[is_exit], time))].imag
