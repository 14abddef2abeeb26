"""Simulating replicates of a study, in blocks that run in parallel."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ordmark.arrays import FloatArray, IntArray, compute_offsets, is_group_start
from ordmark.data import MISSING_INDEX
from ordmark.simulation.batches import LARGE_BATCH_SIZE, Result, map_in_parallel, split_into_batches
from ordmark.simulation.dose_policy import DosePolicy
from ordmark.simulation.filter import ForwardFilter
from ordmark.simulation.grid import SimulationGrid
from ordmark.simulation.parameters import ParameterSets
from ordmark.simulation.sampling import OutcomePaths, sample_initial_levels, sample_paths
from ordmark.simulation.streams import RandomStream, make_rng

MAX_BATCHES_IN_BLOCK = 16  # limits the work in one parallel task


@dataclass(frozen=True)
class StudySimulator:
    """Replicates of the study on ``grid``, in blocks that depend on the study and the seed, and not on the cores.

    Attributes:
        parameters: One set, or one for each replicate.
        initial_distributions: By outcome, the probabilities (level, subject) of the level before the first visit.
        make_policy: Returns the dose policy of a batch of subjects, if doses react to the scores.
        with_exits: Whether exits are drawn. Otherwise every subject has all its visits.
        max_block_rows: The maximum number of rows in a block of several replicates, which bounds its memory.
    """

    grid: SimulationGrid
    parameters: ParameterSets
    initial_distributions: Mapping[str, FloatArray]
    replicate_count: int
    seed: int
    make_policy: Callable[[IntArray, np.random.Generator], DosePolicy] | None = None
    with_exits: bool = True
    max_block_rows: int = 6_000_000

    def map_blocks(self, function: Callable[[range, dict[str, OutcomePaths]], Result]) -> Iterator[Result]:
        """Yield ``function`` of each block's replicate indices and paths."""
        dataset = self.grid.dataset
        row_count = max(sum(len(schedule.row) for schedule in dataset.schedules.values()), 1)
        size_for_rows = self.max_block_rows // row_count
        size_for_batches = MAX_BATCHES_IN_BLOCK * LARGE_BATCH_SIZE // dataset.subject_count
        block_size = max(min(size_for_rows, size_for_batches), 1)

        def run_block(block_index: int) -> Result:
            """Simulate the block ``block_index``, and apply ``function`` to it."""
            replicates = range(block_index * block_size, min((block_index + 1) * block_size, self.replicate_count))
            return function(replicates, self._sample_block(replicates))

        return map_in_parallel(
            run_block, math.ceil(self.replicate_count / block_size), "Simulating blocks of replicates"
        )

    def _sample_block(self, replicates: range) -> dict[str, OutcomePaths]:
        """Return by outcome the paths of every subject in ``replicates``."""
        grid = self.grid
        records = grid.dataset.records
        shape = (len(replicates), grid.dataset.subject_count)
        block_paths = {}
        for name, visit_counts in grid.visit_counts.items():
            scores = np.empty((len(replicates), visit_counts.sum()), np.int8)
            block_paths[name] = OutcomePaths(scores, exit_index=np.empty(shape, np.int64), end_time=np.empty(shape))

        # A batch takes as long as its longest timeline, so subjects are batched in order of length.
        ranks, all_offsets = np.divmod(np.arange(np.prod(shape)), len(replicates))
        all_subjects = np.argsort(-grid.entry_counts, kind="stable")[ranks]
        parent_effects = self._sample_parent_effects(replicates)
        for batch_index, members in enumerate(split_into_batches(len(all_subjects))):
            subjects = all_subjects[members]
            offsets = all_offsets[members]
            batch_paths = self._sample_batch(replicates[0], batch_index, subjects, offsets, parent_effects)
            unpadded = slice(int(is_group_start(members).sum()))
            for name, visit_counts in grid.visit_counts.items():
                _copy_paths(batch_paths[name], block_paths[name], subjects[unpadded], offsets[unpadded], visit_counts)

        if records.occasion_parents and grid.model.terminal_outcomes:
            _end_later_occasions(block_paths, grid.model.terminal_outcomes, records.parent_subjects.subject)
        for name, paths in block_paths.items():
            if (paths.end_time < np.inf).any():
                rows = grid.dataset.get_visits(name).row
                is_after_end = records.time[rows] >= paths.end_time[:, records.subject[rows]]
                paths.scores[is_after_end] = MISSING_INDEX
        return block_paths

    def _sample_parent_effects(self, replicates: range) -> FloatArray | None:
        """Return standard normal effects (replicate, parent subject, axis) for ``replicates``, or None.

        They are needed only if subjects have occasions, which share their effects and may fall in different batches.
        """
        records = self.grid.dataset.records
        if not records.occasion_parents:
            return None
        rng = make_rng(self.seed, RandomStream.OCCASION_EFFECTS, replicates[0])
        return rng.standard_normal((len(replicates), len(records.parent_subjects.ids), self.parameters.axis_count))

    def _sample_batch(
        self,
        first_replicate: int,
        batch_index: int,
        subjects: IntArray,
        replicate_offsets: IntArray,
        parent_effects: FloatArray | None,
    ) -> dict[str, OutcomePaths]:
        """Return by outcome the paths of one batch.

        Args:
            first_replicate: The first replicate of the block, which selects its random streams.
            batch_index: The index of the batch in the block.
            subjects: The subject of each member.
            replicate_offsets: The replicate of each member, counted from ``first_replicate``.
            parent_effects: The result of `_sample_parent_effects`.
        """
        rng = make_rng(self.seed, RandomStream.PATHS, first_replicate, batch_index)
        set_indices = (first_replicate + replicate_offsets) % len(self.parameters)
        if parent_effects is None:
            values = self.parameters.sample_batch_values(set_indices, rng)
        else:
            parents = self.grid.dataset.records.parent_subjects.subject[subjects]
            values = self.parameters.get_batch_values(set_indices, parent_effects[replicate_offsets, parents])
        policy = None
        if self.make_policy:
            compliance_rng = make_rng(self.seed, RandomStream.COMPLIANCE, first_replicate, batch_index)
            policy = self.make_policy(subjects, compliance_rng)
        initial_levels = sample_initial_levels(self.initial_distributions, subjects, rng)
        forward_filter = ForwardFilter(self.grid, subjects, values, initial_levels, policy)
        return sample_paths(forward_filter, rng, with_exits=self.with_exits)


def _copy_paths(
    batch: OutcomePaths, block: OutcomePaths, subjects: IntArray, replicates: IntArray, visit_counts: IntArray
) -> None:
    """Copy the first members of ``batch``, which are these ``replicates`` of ``subjects``, into ``block``.

    ``visit_counts`` has the number of visits of every subject of the study.
    """
    first_visits = compute_offsets(visit_counts)
    starts = np.flatnonzero(is_group_start(subjects))
    for start, stop in zip(starts, [*starts[1:], len(subjects)], strict=True):
        first_visit = first_visits[subjects[start]]
        count = visit_counts[subjects[start]]
        block.scores[replicates[start:stop], first_visit : first_visit + count] = batch.scores[:count, start:stop].T
    block.exit_index[replicates, subjects] = batch.exit_index[: len(subjects)]
    block.end_time[replicates, subjects] = batch.end_time[: len(subjects)]


def _end_later_occasions(block: Mapping[str, OutcomePaths], terminal_names: Sequence[str], parents: IntArray) -> None:
    """Remove from ``block`` each occasion that follows its subject's exit from an outcome in ``terminal_names``.

    ``parents`` has the subject of each occasion.
    """
    has_exit = np.any([block[name].exit_index != MISSING_INDEX for name in terminal_names], axis=0)
    earlier_exit_count = np.cumsum(has_exit, axis=1) - has_exit
    is_after_exit = earlier_exit_count > earlier_exit_count[:, np.searchsorted(parents, parents)]
    for paths in block.values():
        paths.exit_index[is_after_exit] = MISSING_INDEX
        paths.end_time[is_after_exit] = -np.inf
