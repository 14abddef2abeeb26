"""Checks that compare the data with replicates in which each subject's complete path is simulated."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import Array, BoolArray, IntArray
from ordmark.data import MISSING_INDEX
from ordmark.simulation import OutcomePaths, SimulationGrid, StudySimulator
from ordmark.tools.check.bands import CheckGrouping, build_outcome_statistics, tabulate_band
from ordmark.tools.check.statistics import OutcomeStatistics

PROFILE_SUBJECT_COUNT = 8  # subjects in the check "profiles"
PROFILE_REPLICATE_COUNT = 3  # replicates that are shown beside each of them


class BlockSummary(NamedTuple):
    """What is kept of one outcome's paths in a block of replicates."""

    values: dict[str, Array]  # by check: (replicate, ...) in single precision
    profile_scores: IntArray  # (replicate, profile visit), for the first `PROFILE_REPLICATE_COUNT` replicates


def compare_with_replicates(simulator: StudySimulator, grouping: CheckGrouping) -> dict[str, list[pd.DataFrame]]:
    """Return, by check, each outcome's table of the data beside the replicates of ``simulator``.

    ``grouping`` defines the strata and the bins.
    """
    grid = simulator.grid
    statistics_by_outcome = build_outcome_statistics(grid, grouping, with_exits=simulator.with_exits)
    observed_paths = _build_observed_paths(grid, statistics_by_outcome)
    is_excluded = {
        name: _find_excluded_visits(statistics, observed_paths[name], with_exits=simulator.with_exits)
        for name, statistics in statistics_by_outcome.items()
    }
    is_in_profile = {name: _choose_profile_visits(statistics) for name, statistics in statistics_by_outcome.items()}

    def summarize_block(replicates: range, block: dict[str, OutcomePaths]) -> dict[str, BlockSummary]:
        """Return each outcome's summary of the paths in ``block``, which are those of ``replicates``."""
        profile_count = max(PROFILE_REPLICATE_COUNT - replicates[0], 0)
        summaries = {}
        for name, paths in block.items():
            paths.scores[:, is_excluded[name]] = MISSING_INDEX
            values = _compute_replicate_statistics(statistics_by_outcome[name], paths)
            summaries[name] = BlockSummary(values, paths.scores[:profile_count, is_in_profile[name]])
        return summaries

    blocks = list(simulator.map_blocks(summarize_block))
    tables: dict[str, list[pd.DataFrame]] = {}
    for name, statistics in statistics_by_outcome.items():
        summaries = [block[name] for block in blocks]
        for check_name, observed in statistics.compute_statistics(observed_paths[name]).items():
            simulated = np.concatenate([summary.values[check_name] for summary in summaries])
            tables.setdefault(check_name, []).append(tabulate_band(statistics, check_name, observed, simulated))
        if statistics.outcome.is_graded:
            observed_scores = statistics.observed_scores[is_in_profile[name]]
            scores = np.vstack([observed_scores, *(summary.profile_scores for summary in summaries)])
            profiles = _tabulate_profiles(statistics, is_in_profile[name], scores, grid.dataset.records.ids)
            tables.setdefault("profiles", []).append(profiles)
    return tables


def _compute_replicate_statistics(statistics: OutcomeStatistics, paths: OutcomePaths) -> dict[str, Array]:
    """Return, by check, the ``statistics`` (replicate, ...) of ``paths``, whose first axis is the replicate."""
    replicates = [statistics.compute_statistics(OutcomePaths._make(fields)) for fields in zip(*paths, strict=True)]
    return {
        check_name: np.array([replicate[check_name] for replicate in replicates], np.float32)
        for check_name in statistics.axes
    }


def _build_observed_paths(
    grid: SimulationGrid, statistics_by_outcome: dict[str, OutcomeStatistics]
) -> dict[str, OutcomePaths]:
    """Return the scores in ``statistics_by_outcome`` and the exits on ``grid`` in the form of simulated paths."""
    dataset = grid.dataset
    paths_by_outcome = {}
    for name, outcome in grid.model.outcomes.items():
        schedule = dataset.schedules[name]
        exits = schedule.take_rows(outcome.scale.is_exit(schedule.code))
        exiting_subjects = dataset.records.subject[exits.row]
        exit_indices = np.full(dataset.subject_count, MISSING_INDEX)
        exit_indices[exiting_subjects] = exits.code - outcome.level_count
        end_times = np.full(dataset.subject_count, np.inf)
        end_times[exiting_subjects] = dataset.records.time[exits.row]
        paths_by_outcome[name] = OutcomePaths(statistics_by_outcome[name].observed_scores, exit_indices, end_times)
    # The exit of a terminal outcome ends every other outcome too.
    terminal_times = [paths_by_outcome[name].end_time for name in grid.model.terminal_outcomes]
    return {
        name: paths._replace(end_time=np.min([paths.end_time, *terminal_times], axis=0))
        for name, paths in paths_by_outcome.items()
    }


def _find_excluded_visits(statistics: OutcomeStatistics, observed: OutcomePaths, *, with_exits: bool) -> BoolArray:
    """Return which visits of ``statistics`` are left out of the replicates, since ``observed`` has no single level.

    Replicates ``with_exits`` keep the visits that an observed exit prevented, because they draw their own exits.
    """
    is_missing = observed.scores == MISSING_INDEX
    if not with_exits:
        return is_missing
    is_after_exit = statistics.times >= observed.end_time[statistics.subjects]
    return is_missing & ~is_after_exit


def _choose_profile_visits(statistics: OutcomeStatistics) -> BoolArray:
    """Return which visits of ``statistics`` belong to the subjects that are shown as profiles.

    These have at least the median number of scores, and range from the fewest transitions to the most.
    """
    scores = statistics.observed_scores
    is_scored = scores != MISSING_INDEX
    score_counts = np.bincount(statistics.subjects, is_scored)
    if not score_counts.any():
        return np.zeros(len(scores), dtype=bool)
    is_transition = ~statistics.is_first_visit & (scores != np.roll(scores, 1)) & is_scored
    ranked_subjects = np.argsort(np.bincount(statistics.subjects, is_transition), kind="stable")
    median_count = np.median(score_counts[score_counts > 0])
    ranked_subjects = ranked_subjects[score_counts[ranked_subjects] >= median_count]
    quantiles = np.linspace(0, 1, PROFILE_SUBJECT_COUNT) ** 0.5  # denser among subjects with many transitions
    ranks = np.round(quantiles * (len(ranked_subjects) - 1)).astype(int)
    return np.isin(statistics.subjects, ranked_subjects[ranks])


def _tabulate_profiles(
    statistics: OutcomeStatistics, is_in_profile: BoolArray, scores: IntArray, subject_ids: list[str]
) -> pd.DataFrame:
    """Return the table of the check "profiles".

    Args:
        statistics: The outcome's visits.
        is_in_profile: Which of those visits are shown.
        scores: The level indices (replicate, shown visit). Replicate 0 is the data.
        subject_ids: The ID of each subject.
    """
    replicates, visits = np.nonzero(scores != MISSING_INDEX)
    level_indices = scores[replicates, visits]
    columns = {
        "outcome": statistics.outcome.name,
        "subject": np.array(subject_ids)[statistics.subjects[is_in_profile][visits]],
        "replicate": replicates,
        "time": statistics.times[is_in_profile][visits],
        "position": level_indices,
        "level": np.array(statistics.outcome.scale.labels)[level_indices],
    }
    return pd.DataFrame(columns)
