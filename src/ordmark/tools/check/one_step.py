"""One-step-ahead checks, in which each replicated score is drawn given the subject's observed history.

They are valid whatever the doses reacted to, since each dose is known before the score that follows it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray, is_group_end, is_group_start, make_time_keys
from ordmark.data import MISSING_INDEX
from ordmark.simulation import TIME_TOLERANCE, SimulationGrid, sample_categorical
from ordmark.tools.check.bands import CheckGrouping, build_outcome_statistics, tabulate_band
from ordmark.tools.check.predictive import ExitHazards, compute_one_step_predictions
from ordmark.tools.check.statistics import OutcomeStatistics

MIN_TOTAL_HAZARD = 1e-300  # avoids 0 / 0 at a row without time at risk


class StatisticValues(NamedTuple):
    """One check's statistic in the data and in the replicates."""

    observed: FloatArray
    simulated: FloatArray  # with the replicate as an additional first axis


def compare_one_step_ahead(
    grid: SimulationGrid,
    initial_distributions: Mapping[str, FloatArray],
    standard_eta: FloatArray,
    grouping: CheckGrouping,
    replicate_count: int,
    rng: np.random.Generator,
) -> dict[str, list[pd.DataFrame]]:
    """Return, by check, each outcome's table of the data beside its one-step-ahead replicates.

    Args:
        grid: The study.
        initial_distributions: Each outcome's probabilities (level, subject) of the initial level.
        standard_eta: A conditional draw (subject, axis) of the standardised random effects.
        grouping: The strata and the bins.
        replicate_count: The number of replicates.
        rng: The source of the replicated scores and exits.
    """
    predictions = compute_one_step_predictions(grid, initial_distributions, standard_eta)
    tables: dict[str, list[pd.DataFrame]] = {}
    for name, statistics in build_outcome_statistics(grid, grouping, with_exits=True).items():
        values_by_check: dict[str, StatisticValues] = {}
        if statistics.outcome.is_graded:
            values_by_check |= _compare_scores(statistics, predictions.score_probabilities[name], replicate_count, rng)
        exit_hazards = predictions.exit_hazards[name]
        if exit_hazards:
            values_by_check["exits"] = _compare_exits(grid, statistics, exit_hazards, replicate_count, rng)
        for check_name, (observed, simulated) in values_by_check.items():
            tables.setdefault(check_name, []).append(tabulate_band(statistics, check_name, observed, simulated))
    return tables


class RiskSets:
    """The observed numbers at risk in each cell, which is a combination of a stratum and a time bin.

    Args:
        curve_times: The time at which each bin ends.
        stratum_count: The number of strata.
        strata: The stratum of each subject or episode.
        end_times: The time at which each subject or episode leaves the risk set.
    """

    def __init__(self, curve_times: FloatArray, stratum_count: int, strata: IntArray, end_times: FloatArray) -> None:
        self.curve_times = curve_times
        self.shape = (stratum_count, len(curve_times))
        leaving_counts = self.sum_by_cell(self.find_cells(strata, end_times))
        self.at_risk_counts = leaving_counts[:, ::-1].cumsum(axis=1)[:, ::-1]

    def find_cells(self, strata: IntArray, times: FloatArray) -> IntArray:
        """Return the flat index of the cell of each of ``strata`` and ``times``. Later times join the last bin."""
        bin_count = len(self.curve_times)
        bin_indices = np.minimum(np.searchsorted(self.curve_times, times - TIME_TOLERANCE), bin_count - 1)
        return strata * bin_count + bin_indices

    def sum_by_cell(self, cells: IntArray, weights: FloatArray | BoolArray | None = None) -> FloatArray:
        """Return the sums (stratum, bin) of ``weights`` in their ``cells``, or the counts without ``weights``."""
        return np.bincount(cells, weights, np.prod(self.shape)).reshape(self.shape).astype(float)

    def estimate_curves(self, event_counts: FloatArray) -> FloatArray:
        """Return the Kaplan-Meier proportion with an event, from ``event_counts`` (..., stratum, bin)."""
        at_risk_counts = np.where(self.at_risk_counts > 0, self.at_risk_counts, np.nan)
        hazards = np.minimum(event_counts / at_risk_counts, 1)
        return 1 - np.cumprod(1 - hazards, axis=-1)


class VisitsAtRisk(NamedTuple):
    """The scored ``visits`` at which one kind of event could be observed, and their ``cells`` in ``risk_sets``."""

    risk_sets: RiskSets
    visits: IntArray
    cells: IntArray

    def estimate_curves(self, is_event: BoolArray) -> FloatArray:
        """Return the Kaplan-Meier curves (stratum, bin), given whether each scored visit ``is_event``."""
        event_counts = self.risk_sets.sum_by_cell(self.cells, is_event[self.visits])
        return self.risk_sets.estimate_curves(event_counts)


class OneStepStatistics:
    """Computes an outcome's ``statistics`` with the previous scores and the risk sets fixed at the observed ones."""

    def __init__(self, statistics: OutcomeStatistics) -> None:
        self.statistics = statistics
        self.is_scored = statistics.observed_scores != MISSING_INDEX
        self.observed_scores = statistics.observed_scores[self.is_scored]
        self.cells = statistics.cells[self.is_scored]
        subjects = statistics.subjects[self.is_scored]
        times = statistics.times[self.is_scored]
        self.strata = statistics.strata[subjects]
        self.is_first = is_group_start(subjects)
        self.previous_scores = np.where(self.is_first, statistics.level_count, np.roll(self.observed_scores, 1))

        earlier_scores = pd.Series(np.where(self.is_first, 0, self.previous_scores))
        earlier_maxima = earlier_scores.groupby(subjects).cummax().to_numpy()
        self.first_grade_visits = {
            level: self._find_visits_at_risk("first_grade", earlier_maxima < level, subjects, times)
            for level in range(1, statistics.level_count)
        }

        was_in_episode = ~self.is_first & (self.previous_scores > 0)
        episode_starts = np.maximum.accumulate(np.where(was_in_episode, 0, np.arange(len(times))))
        episode_times = times - times[episode_starts]
        self.episode_visits = self._find_visits_at_risk("episodes", was_in_episode, episode_starts, episode_times)

    def compute_statistics(self, scores: IntArray) -> dict[str, FloatArray]:
        """Return, by check, the statistics of ``scores``, which has an element for each observed score."""
        stratum_count = self.statistics.stratum_count
        is_transition = ~self.is_first & (scores != self.previous_scores)
        transition_counts = np.bincount(self.strata, is_transition, stratum_count)
        subject_counts = np.bincount(self.strata, self.is_first, stratum_count)
        curves = [visits.estimate_curves(scores >= level) for level, visits in self.first_grade_visits.items()]
        with np.errstate(invalid="ignore", divide="ignore"):  # an empty cell has a proportion of NaN
            return self.statistics.count_scores(self.cells, self.previous_scores, scores) | {
                "transitions_mean": transition_counts / subject_counts,
                "first_grade": np.stack(curves, axis=1),
                "episodes": 1 - self.episode_visits.estimate_curves(scores == 0),
            }

    def _find_visits_at_risk(
        self, check_name: str, is_at_risk: BoolArray, units: IntArray, times: FloatArray
    ) -> VisitsAtRisk:
        """Return the visits and the risk sets of a Kaplan-Meier curve.

        Args:
            check_name: The check whose time axis defines the bins.
            is_at_risk: Whether the event could be observed at each scored visit.
            units: The subject or the episode to which each visit belongs.
            times: The time of each visit on the clock of its unit.
        """
        visits = np.flatnonzero(is_at_risk)
        last_visits = visits[is_group_end(units[visits])]
        curve_times = self.statistics.axes[check_name]["time"]
        risk_sets = RiskSets(curve_times, self.statistics.stratum_count, self.strata[last_visits], times[last_visits])
        return VisitsAtRisk(risk_sets, visits, risk_sets.find_cells(self.strata[visits], times[visits]))


def _compare_scores(
    statistics: OutcomeStatistics, probabilities: FloatArray, replicate_count: int, rng: np.random.Generator
) -> dict[str, StatisticValues]:
    """Return, by check, the ``statistics`` of the observed scores and of ``replicate_count`` replicates.

    ``rng`` draws each replicated score from its column of ``probabilities`` (level, visit).
    """
    one_step = OneStepStatistics(statistics)
    scored_probabilities = probabilities[:, one_step.is_scored]
    replicates = []
    for _ in range(replicate_count):
        scores = sample_categorical(scored_probabilities, rng.random(len(one_step.observed_scores)))
        replicates.append(one_step.compute_statistics(scores))
    return {
        check_name: StatisticValues(observed, np.array([replicate[check_name] for replicate in replicates]))
        for check_name, observed in one_step.compute_statistics(one_step.observed_scores).items()
    }


def _compare_exits(
    grid: SimulationGrid,
    statistics: OutcomeStatistics,
    exit_hazards: list[ExitHazards],
    replicate_count: int,
    rng: np.random.Generator,
) -> StatisticValues:
    """Return the observed and the replicated Kaplan-Meier curves (stratum, exit, time) of an outcome's exits.

    A replicate has a binomial number of exits in each observed risk set, with the mean that the hazards predict.

    Args:
        grid: The study.
        statistics: The outcome, its strata and the times of its curves.
        exit_hazards: The one-step-ahead hazards of its exits.
        replicate_count: The number of replicates.
        rng: The source of the binomial counts.
    """
    name = statistics.outcome.name
    schedule = grid.dataset.schedules[name]
    row_subjects = grid.dataset.records.subject[schedule.row]
    row_times = grid.dataset.records.time[schedule.row]
    row_strata = statistics.strata[row_subjects]
    is_last_row = is_group_end(row_subjects)
    curve_times = statistics.axes["exits"]["time"]
    risk_sets = RiskSets(curve_times, statistics.stratum_count, row_strata[is_last_row], row_times[is_last_row])
    row_cells = risk_sets.find_cells(row_strata, row_times)

    hazards = ExitHazards._make(np.concatenate(field, axis=-1) for field in zip(*exit_hazards, strict=True))
    row_probabilities = _compute_row_exit_probabilities(grid, name, hazards)
    observed_counts = []
    expected_counts = []
    for exit_index, is_exact in enumerate(grid.model.get_exact_exit_mask(name)):
        has_exit = schedule.code == statistics.level_count + exit_index
        observed_counts.append(risk_sets.sum_by_cell(row_cells, has_exit))
        if is_exact:
            expected_counts.append(_integrate_hazards(risk_sets, statistics.strata, hazards, exit_index))
        else:  # an interval-censored exit counts at the row that records it
            expected_counts.append(risk_sets.sum_by_cell(row_cells, row_probabilities[exit_index]))

    at_risk_counts = risk_sets.at_risk_counts.astype(np.int64)
    probabilities = np.clip(np.array(expected_counts) / np.maximum(at_risk_counts, 1), 0, 1)  # (exit, stratum, bin)
    simulated_counts = rng.binomial(at_risk_counts, probabilities, (replicate_count, *probabilities.shape))
    return StatisticValues(
        observed=risk_sets.estimate_curves(np.array(observed_counts)).swapaxes(0, 1),
        simulated=risk_sets.estimate_curves(simulated_counts.astype(float)).swapaxes(1, 2),
    )


def _compute_row_exit_probabilities(grid: SimulationGrid, name: str, hazards: ExitHazards) -> FloatArray:
    """Return the probability (exit, row) under ``hazards`` of an exit since the last row of ``name`` on ``grid``."""
    row_count = len(grid.dataset.schedules[name].row)
    next_rows = np.searchsorted(grid.row_keys[name], make_time_keys(hazards.subjects, hazards.end_times))
    row_hazards = np.array([np.bincount(next_rows, values, row_count) for values in hazards.cumulative_hazards])
    total_hazards = np.maximum(row_hazards.sum(axis=0), MIN_TOTAL_HAZARD)
    return -np.expm1(-total_hazards) * row_hazards / total_hazards


def _integrate_hazards(risk_sets: RiskSets, strata: IntArray, hazards: ExitHazards, exit_index: int) -> FloatArray:
    """Return the expected count of exit ``exit_index`` in each cell of ``risk_sets``, given the subjects' ``strata``.

    The rate is constant in each subinterval of ``hazards``, so the cumulative hazard is a sum of ramps
    ``rate * max(t - time, 0)``: one that is added at the subinterval's start, and one subtracted at its end.
    """
    rates = hazards.cumulative_hazards[exit_index] / (hazards.end_times - hazards.start_times)
    subinterval_strata = strata[hazards.subjects]
    cumulative = np.zeros(risk_sets.shape)
    for times, rate_changes in ((hazards.start_times, rates), (hazards.end_times, -rates)):
        cells = risk_sets.find_cells(subinterval_strata, times)
        total_rates = risk_sets.sum_by_cell(cells, rate_changes).cumsum(axis=1)
        offsets = risk_sets.sum_by_cell(cells, rate_changes * times).cumsum(axis=1)
        cumulative += total_rates * risk_sets.curve_times - offsets
    return np.diff(cumulative, axis=1, prepend=0)
