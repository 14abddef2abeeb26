"""The summary statistics of one outcome, which are computed identically for the data and for every replicate."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray, compute_tail_sums, is_group_end, is_group_start, round_times
from ordmark.data import MISSING_INDEX, Dataset, assign_bins
from ordmark.model import OutcomeModel
from ordmark.simulation import TIME_TOLERANCE, OutcomePaths

MAX_CURVE_TIMES = 120  # times at which a Kaplan-Meier curve is evaluated
CURVE_SPACING_EXPONENT = 1.5  # above 1, so that those times are densest at the start
# The label of each group of subjects in the check "transitions", and its minimum number of transitions.
TRANSITION_COUNT_GROUPS = {"0": 0, "1": 1, "2": 2, "3-4": 3, "5-8": 5, "9-16": 9, "17+": 17}
MAX_UNGROUPED_LEVELS = 5  # on a longer scale, the check "vpc_previous" groups the next scores by direction
DIRECTION_LABELS = ["lower", "same", "higher"]


class ScoreRuns(NamedTuple):
    """The runs of equal consecutive scores in one study. Subjects are counted among those that have a score."""

    scores: IntArray  # (run,)
    start_times: FloatArray  # (run,)
    is_first: BoolArray  # (run,) whether it is the first run of its subject
    subjects: IntArray  # (run,)
    last_times: FloatArray  # (subject,) the time of the last score
    strata: IntArray  # (subject,)


class OutcomeStatistics:
    """Computes the statistic of each check from one outcome's paths on the visits of a dataset.

    A cell is a combination of a stratum and a bin, with the index ``stratum * bin_count + bin``.

    Attributes:
        axes: By check, the name and the labels of each axis of its statistic.
        strata: The stratum of each subject.
        subjects: The subject of each visit.
        times: The time of each visit.
        cells: The cell of each visit.
        is_first_visit: Whether each visit is its subject's first.
        observed_scores: The level index at each visit, or `MISSING_INDEX` unless a single level was observed.
        at_risk_counts: The number of subjects with an observed score in each cell.
        end_times: The end of each subject's follow-up.
        is_followed: Whether each subject has a row of this outcome.
    """

    def __init__(
        self,
        dataset: Dataset,
        outcome: OutcomeModel,
        strata: tuple[IntArray, list[str]],
        x_by_record: FloatArray,
        bins: int | Sequence[float] | None,
        *,
        with_exits: bool,
    ) -> None:
        """Assign the visits of ``outcome`` to cells, and lay out the axes of its statistics.

        Args:
            dataset: The study.
            outcome: The outcome whose statistics are computed.
            strata: The stratum of each subject, and the label of each stratum.
            x_by_record: The value of the binned variable in each record.
            bins: The number of bins, the edges between them, or None for the default.
            with_exits: Whether to include the curves of the outcome's exits.
        """
        records = dataset.records
        visits = dataset.get_visits(outcome.name)
        self.outcome = outcome
        self.level_count = outcome.level_count
        self.strata, stratum_labels = strata
        self.subjects = records.subject[visits.row]
        self.times = records.time[visits.row]
        self.is_first_visit = is_group_start(self.subjects)
        is_observed = (visits.code != MISSING_INDEX) & (visits.code < self.level_count)
        self.observed_scores = np.where(is_observed, visits.code, MISSING_INDEX)

        x_values = x_by_record[visits.row]
        bin_indices = assign_bins(x_values, x_values[is_observed] if is_observed.any() else x_values, bins)
        self.stratum_count = len(stratum_labels)
        self.bin_count = int(bin_indices.max()) + 1
        self.cells = self.strata[self.subjects] * self.bin_count + bin_indices
        observed_visits = pd.DataFrame({"cell": self.cells[is_observed], "subject": self.subjects[is_observed]})
        cell_count = self.stratum_count * self.bin_count
        self.at_risk_counts = np.bincount(observed_visits.drop_duplicates()["cell"], minlength=cell_count)

        self.end_times = dataset.find_end_times()
        followed_subjects = records.subject[dataset.schedules[outcome.name].row]
        self.is_followed = np.isin(np.arange(dataset.subject_count), followed_subjects)

        self.axes: dict[str, dict[str, Any]] = {}
        if outcome.is_graded:
            bin_means = _compute_bin_means(bin_indices[is_observed], x_values[is_observed], self.bin_count)
            self.axes = self._build_score_axes(stratum_labels, bin_means)
        if with_exits and outcome.scale.exits:
            times = _choose_curve_times(np.linspace(0, self.end_times.max(), MAX_CURVE_TIMES))
            self.axes["exits"] = {"stratum": stratum_labels, "exit": list(outcome.scale.exits), "time": times}

    def _build_score_axes(self, stratum_labels: list[str], bin_means: FloatArray) -> dict[str, dict[str, Any]]:
        """Return the axes of each check of scores, with ``stratum_labels`` for strata and ``bin_means`` for bins."""
        levels = self.outcome.scale.labels[: self.level_count]
        next_levels = levels if self.level_count <= MAX_UNGROUPED_LEVELS else DIRECTION_LABELS
        first_times = self.times[self.is_first_visit]
        elapsed_times = self.times - first_times[np.cumsum(self.is_first_visit) - 1]
        return {
            "vpc": {"stratum": stratum_labels, "x": bin_means, "level": levels},
            "vpc_at_least": {"stratum": stratum_labels, "x": bin_means, "level": levels[1:]},
            "vpc_previous": {"x": bin_means, "previous": levels, "level": next_levels},
            "highest": {"stratum": stratum_labels, "level": levels},
            "transitions_mean": {"stratum": stratum_labels},
            "transitions": {"stratum": stratum_labels, "changes": list(TRANSITION_COUNT_GROUPS)},
            "pairs": {"previous": levels, "level": levels},
            "first_grade": {"stratum": stratum_labels, "level": levels[1:], "time": _choose_curve_times(self.times)},
            "episodes": {"stratum": stratum_labels, "time": _choose_curve_times(elapsed_times)},
        }

    def compute_statistics(self, paths: OutcomePaths) -> dict[str, FloatArray]:
        """Return, by check, the statistics of one study. Its ``paths`` have no replicate axis."""
        statistics: dict[str, FloatArray] = {}
        with np.errstate(invalid="ignore", divide="ignore"):  # an empty cell has a proportion of NaN
            if self.outcome.is_graded:
                statistics |= self._compute_score_statistics(paths.scores)
            if "exits" in self.axes:
                statistics["exits"] = self._compute_exit_curves(paths)
        return statistics

    def count_scores(self, cells: IntArray, previous_scores: IntArray, scores: IntArray) -> dict[str, FloatArray]:
        """Return the statistics that only count ``scores`` by their ``cells`` and ``previous_scores``.

        At a subject's first score, the previous score is ``level_count``.
        """
        level_count = self.level_count
        shape = (self.stratum_count, self.bin_count, level_count + 1, level_count)
        flat_indices = (cells * (level_count + 1) + previous_scores) * level_count + scores
        counts = np.bincount(flat_indices, minlength=np.prod(shape)).reshape(shape)
        proportions = _normalize_counts(counts.sum(axis=2))
        pair_counts = counts[:, :, :level_count].sum(axis=0)  # (bin, previous level, next level)
        next_counts = pair_counts if level_count <= MAX_UNGROUPED_LEVELS else _group_by_direction(pair_counts)
        return {
            "vpc": proportions,
            "vpc_at_least": compute_tail_sums(proportions),
            "vpc_previous": _normalize_counts(next_counts),
            "pairs": pair_counts.sum(axis=0),
        }

    def _compute_score_statistics(self, visit_scores: IntArray) -> dict[str, FloatArray]:
        """Return, by check, the statistics of ``visit_scores``, which is negative at a visit without a score."""
        is_complete = visit_scores.min() >= 0
        scored_visits = slice(None) if is_complete else visit_scores >= 0  # a slice avoids copies
        scores = visit_scores[scored_visits]
        subjects = self.subjects[scored_visits]
        times = self.times[scored_visits]
        is_first = self.is_first_visit if is_complete else is_group_start(subjects)
        previous_scores = np.where(is_first, self.level_count, np.roll(scores, 1))

        first_visits = np.flatnonzero(is_first)
        last_visits = np.r_[first_visits[1:], len(scores)][: len(first_visits)] - 1
        run_starts = np.flatnonzero(scores != previous_scores)
        is_first_run = is_first[run_starts]
        runs = ScoreRuns(
            scores=scores[run_starts],
            start_times=times[run_starts],
            is_first=is_first_run,
            subjects=np.cumsum(is_first_run) - 1,
            last_times=times[last_visits],
            strata=self.strata[subjects[last_visits]],
        )
        visit_statistics = self.count_scores(self.cells[scored_visits], previous_scores, scores)
        return visit_statistics | self._compute_run_statistics(runs)

    def _compute_run_statistics(self, runs: ScoreRuns) -> dict[str, FloatArray]:
        """Return, by check, the statistics that depend on the scores only through their ``runs``."""
        highest_scores = np.maximum.reduceat(runs.scores, np.flatnonzero(runs.is_first))
        transition_counts = np.bincount(runs.subjects) - 1
        count_groups = np.searchsorted(list(TRANSITION_COUNT_GROUPS.values()), transition_counts, side="right") - 1
        stratum_sizes = np.bincount(runs.strata, minlength=self.stratum_count)
        return {
            "highest": self._compute_proportions(runs.strata, highest_scores, self.level_count),
            "transitions_mean": np.bincount(runs.strata, transition_counts, self.stratum_count) / stratum_sizes,
            "transitions": self._compute_proportions(runs.strata, count_groups, len(TRANSITION_COUNT_GROUPS)),
            "first_grade": self._compute_first_grade_curves(runs),
            "episodes": self._compute_episode_curves(runs),
        }

    def _compute_first_grade_curves(self, runs: ScoreRuns) -> FloatArray:
        """Return the proportion (stratum, level, time) of subjects in ``runs`` who have reached at least each level."""
        first_runs = np.flatnonzero(runs.is_first)
        curves = []
        for level in range(1, self.level_count):
            event_times = np.minimum.reduceat(np.where(runs.scores >= level, runs.start_times, np.inf), first_runs)
            censored_times = np.minimum(event_times, runs.last_times)
            curves.append(self._estimate_curves("first_grade", censored_times, np.isfinite(event_times), runs.strata))
        return np.stack(curves, axis=1)

    def _compute_episode_curves(self, runs: ScoreRuns) -> FloatArray:
        """Return the proportion (stratum, duration) of the episodes in ``runs`` that outlast each duration.

        A subject's periods are alternately at the lowest level and above it, and those above it are episodes.
        The last period is censored at the subject's last score.
        """
        is_above_lowest = runs.scores > 0
        period_starts = np.flatnonzero(runs.is_first | (is_above_lowest != np.roll(is_above_lowest, 1)))
        subjects = runs.subjects[period_starts]
        start_times = runs.start_times[period_starts]
        has_ended = ~is_group_end(subjects)
        durations = np.where(has_ended, np.roll(start_times, -1), runs.last_times[subjects]) - start_times
        is_episode = is_above_lowest[period_starts]
        strata = runs.strata[subjects]
        return 1 - self._estimate_curves("episodes", durations[is_episode], has_ended[is_episode], strata[is_episode])

    def _compute_exit_curves(self, paths: OutcomePaths) -> FloatArray:
        """Return the Kaplan-Meier proportion (stratum, exit, time) of subjects in ``paths`` who took each exit."""
        times = np.minimum(paths.end_time, self.end_times)[self.is_followed]
        exit_indices = paths.exit_index[self.is_followed]
        strata = self.strata[self.is_followed]
        curves = [
            self._estimate_curves("exits", times, exit_indices == exit_index, strata)
            for exit_index in range(len(self.outcome.scale.exits))
        ]
        return np.stack(curves, axis=1)

    def _compute_proportions(self, strata: IntArray, categories: IntArray, category_count: int) -> FloatArray:
        """Return the proportions (stratum, ``category_count``) of subjects with these ``strata`` and ``categories``."""
        counts = np.bincount(strata * category_count + categories, minlength=self.stratum_count * category_count)
        return _normalize_counts(counts.reshape(-1, category_count))

    def _estimate_curves(self, check_name: str, times: FloatArray, is_event: BoolArray, strata: IntArray) -> FloatArray:
        """Return the Kaplan-Meier curves (stratum, time) on the time axis of ``check_name``.

        ``times``, ``is_event`` and ``strata`` have an element for each subject or episode.
        """
        curve_times = self.axes[check_name]["time"]
        curves = []
        for stratum in range(self.stratum_count):
            is_in_stratum = strata == stratum
            curves.append(compute_kaplan_meier(times[is_in_stratum], is_event[is_in_stratum], curve_times))
        return np.array(curves)


def compute_kaplan_meier(times: FloatArray, is_event: BoolArray, curve_times: FloatArray) -> FloatArray:
    """Return the Kaplan-Meier estimate of the proportion with an event by each of ``curve_times``.

    Each of ``times`` is an event if ``is_event``, and is censored otherwise. The estimate is NaN after the last of
    ``times``, unless it has reached 1.
    """
    order = np.lexsort((~is_event, times))  # at equal times, events precede censoring
    at_risk_counts = np.arange(len(times), 0, -1)
    survival = np.r_[1, np.cumprod(1 - is_event[order] / at_risk_counts)]
    is_defined = (curve_times <= times.max(initial=-np.inf)) | (survival[-1] == 0)
    elapsed_counts = np.searchsorted(times[order], curve_times + TIME_TOLERANCE, side="right")
    return np.where(is_defined, 1 - survival[elapsed_counts], np.nan)


def _compute_bin_means(bin_indices: IntArray, values: FloatArray, bin_count: int) -> FloatArray:
    """Return the mean of ``values`` in each of ``bin_count`` bins, or NaN for a bin that ``bin_indices`` lacks."""
    counts = np.bincount(bin_indices, minlength=bin_count)
    return np.bincount(bin_indices, values, bin_count) / np.where(counts, counts, np.nan)


def _group_by_direction(pair_counts: IntArray) -> IntArray:
    """Return ``pair_counts`` (bin, previous level, next level) with the next levels grouped as `DIRECTION_LABELS`."""
    lower = np.tril(pair_counts, -1).sum(axis=2)
    same = pair_counts.diagonal(axis1=1, axis2=2)
    higher = np.triu(pair_counts, 1).sum(axis=2)
    return np.stack([lower, same, higher], axis=-1)


def _normalize_counts(counts: FloatArray | IntArray) -> FloatArray:
    """Return ``counts`` as proportions along the last axis."""
    return counts / counts.sum(axis=-1, keepdims=True)


def _choose_curve_times(times: FloatArray) -> FloatArray:
    """Return the distinct ``times``, or at most `MAX_CURVE_TIMES` of them that are densest at the start."""
    distinct_times = np.unique(round_times(times))
    if len(distinct_times) <= MAX_CURVE_TIMES:
        return distinct_times
    quantiles = np.linspace(0, 1, MAX_CURVE_TIMES) ** CURVE_SPACING_EXPONENT
    indices = (quantiles * (len(distinct_times) - 1)).round().astype(int)
    return distinct_times[np.unique(indices)]
