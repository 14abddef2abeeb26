"""Simulated trials of several regimens, which share their patients and their random numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ordmark.arrays import Array, BoolArray, FloatArray, IntArray
from ordmark.data import MISSING_INDEX, Table
from ordmark.simulation import (
    BoundRegimen,
    DosePolicy,
    DoseProtocol,
    ForwardFilter,
    ParameterSets,
    RandomStream,
    SimulationGrid,
    make_rng,
    sample_initial_levels,
    sample_paths,
    split_into_batches,
)
from ordmark.spec import Scenario, Target
from ordmark.tools.trial.target import TargetMonitor


class PatientHistories(NamedTuple):
    """Patients under one regimen, who are the last axis."""

    subjects: IntArray
    scores: IntArray  # (visit, patient); `MISSING_INDEX` after an exit
    doses: FloatArray  # (dose, patient) at the times of the regimen's schedule; 0 after an exit


class ArmResult(NamedTuple):
    """A batch of patients under one regimen."""

    histories: PatientHistories
    measures: dict[str, FloatArray]  # by patient
    grade_counts: FloatArray  # (visit, category): each level, then having left
    dose_counts: FloatArray  # (visit, category): each dose level, then held, then stopped
    reached_counts: FloatArray  # (counted grade, visit): the patients who have reached the grade


class TrialTotals(NamedTuple):
    """Sums over patients, by regimen."""

    sums: FloatArray  # (regimen, measure, trial)
    sums_of_squares: FloatArray  # (regimen, measure, trial)
    difference_sums_of_squares: FloatArray  # (regimen, measure, trial), of the differences from the reference
    grade_counts: FloatArray  # (regimen, visit, category)
    dose_counts: FloatArray  # (regimen, visit, category)
    reached_counts: FloatArray  # (regimen, counted grade, visit)


class BatchResult(NamedTuple):
    """The trials of one batch of patients, or of all the batches together."""

    measure_names: list[str]
    totals: TrialTotals
    histories: list[PatientHistories]  # of the first trial, by regimen; empty for every batch but the first


@dataclass(frozen=True)
class TrialSimulator:
    """The trials of ``scenario``. The subjects of ``grid`` are one pool of patients under each of ``regimens`` in turn.

    Attributes:
        parameters: One set, or one for each trial.
        initial_distributions: By outcome, the probabilities (level, subject) of the level before the first visit.
        protocols: By regimen, the rules that change its doses, if any.
        outcome: The name of the outcome whose grades are counted.
        grades: The level indices from which they are counted.
    """

    scenario: Scenario
    grid: SimulationGrid
    parameters: ParameterSets
    initial_distributions: Mapping[str, FloatArray]
    regimens: tuple[BoundRegimen, ...]
    protocols: list[DoseProtocol | None]
    outcome: str
    grades: list[int]

    @property
    def pool_size(self) -> int:
        """The number of patients in the pool."""
        return self.grid.dataset.subject_count // len(self.regimens)

    @property
    def reference_index(self) -> int:
        """The index of the regimen that differences are from."""
        return list(self.scenario.regimen).index(self.scenario.reference) if self.scenario.reference else 0

    @cached_property
    def visit_times(self) -> FloatArray:
        """The visit times of the counted outcome, which all subjects share."""
        rows = self.grid.dataset.get_visits(self.outcome).row
        return self.grid.dataset.records.time[rows[: self.grid.visit_counts[self.outcome][0]]]

    @cached_property
    def batches(self) -> list[IntArray]:
        """The patients in each batch. The patients of all the trials are numbered trial by trial."""
        return list(split_into_batches(self.scenario.draws * self.scenario.patients))

    @cached_property
    def first_records(self) -> Table:
        """The first record of each subject."""
        records = self.grid.dataset.records
        return replace(records.covariates, frame=records.covariates.frame[records.is_group_start])

    def __call__(self, batch_index: int) -> BatchResult:
        """Simulate the batch ``batch_index`` under every regimen, with the same patients and random numbers."""
        members = self.batches[batch_index]
        patient_count = int(members[-1] - members[0] + 1)
        trials = members // self.scenario.patients
        # Patients are in the order of the pool, which suits the cache, so it is their trials that are shuffled.
        rng = make_rng(self.scenario.seed, RandomStream.TRIAL_ENROLLMENT, batch_index)
        patients = np.zeros_like(members)
        patients[:patient_count] = np.sort(rng.integers(self.pool_size, size=patient_count))
        rng.shuffle(trials[:patient_count])
        is_first_trial = trials[:patient_count] == (0 if batch_index == 0 else MISSING_INDEX)

        arms = []
        for regimen_index in range(len(self.regimens)):
            arm = self._simulate_arm(regimen_index, batch_index, patients, trials, patient_count)
            histories = PatientHistories._make(field[..., is_first_trial] for field in arm.histories)
            arms.append(arm._replace(histories=histories))
        values = np.array([list(arm.measures.values()) for arm in arms])
        trial_offsets = trials[:patient_count] - trials.min()

        def sum_by_trial(by_patient: FloatArray) -> FloatArray:
            """Return the sums (..., trial) of ``by_patient`` (..., patient)."""
            return np.apply_along_axis(lambda row: np.bincount(trial_offsets, row), -1, by_patient)

        totals = TrialTotals(
            sums=sum_by_trial(values),
            sums_of_squares=sum_by_trial(values**2),
            difference_sums_of_squares=sum_by_trial((values - values[self.reference_index]) ** 2),
            grade_counts=np.array([arm.grade_counts for arm in arms]),
            dose_counts=np.array([arm.dose_counts for arm in arms]),
            reached_counts=np.array([arm.reached_counts for arm in arms]),
        )
        first_trial_histories = [arm.histories for arm in arms] if batch_index == 0 else []
        return BatchResult(list(arms[0].measures), totals, first_trial_histories)

    def combine_batches(self, results: list[Any]) -> BatchResult:
        """Return the ``results`` of all the batches as one. Their arrays may be lists, as read from a checkpoint."""
        measure_names, _, histories = results[0]
        batch_totals = [TrialTotals._make(map(np.asarray, totals)) for _, totals, _ in results]
        sums_by_trial = np.zeros((3, len(self.regimens), len(measure_names), self.scenario.draws))
        for members, totals in zip(self.batches, batch_totals, strict=True):
            first_trial = members[0] // self.scenario.patients
            trials = slice(first_trial, first_trial + totals.sums.shape[-1])
            sums_by_trial[..., trials] += (totals.sums, totals.sums_of_squares, totals.difference_sums_of_squares)
        combined_totals = TrialTotals(
            sums=sums_by_trial[0],
            sums_of_squares=sums_by_trial[1],
            difference_sums_of_squares=sums_by_trial[2],
            grade_counts=np.sum([totals.grade_counts for totals in batch_totals], axis=0),
            dose_counts=np.sum([totals.dose_counts for totals in batch_totals], axis=0),
            reached_counts=np.sum([totals.reached_counts for totals in batch_totals], axis=0),
        )
        arm_histories = [PatientHistories._make(map(np.asarray, arm)) for arm in histories]
        return BatchResult(measure_names, combined_totals, arm_histories)

    def _simulate_arm(
        self, regimen_index: int, batch_index: int, patients: IntArray, trials: IntArray, patient_count: int
    ) -> ArmResult:
        """Return the results of one batch under one regimen.

        Args:
            regimen_index: The regimen.
            batch_index: The batch, which selects the random streams. They are the same for every regimen.
            patients: The index in the pool of each member of the batch.
            trials: The trial of each member.
            patient_count: The number of members that are not padding.
        """
        regimen = self.regimens[regimen_index]
        subjects = regimen_index * self.pool_size + patients
        rng = make_rng(self.scenario.seed, RandomStream.PATHS, batch_index)
        values = self.parameters.sample_batch_values(trials % len(self.parameters), rng)
        levels = sample_initial_levels(self.initial_distributions, subjects, rng)
        policy = self._make_policy(regimen_index, batch_index, subjects)
        target = self.scenario.target
        monitor = TargetMonitor(target) if target and target.of in self.grid.model.state_names else None
        paths = sample_paths(ForwardFilter(self.grid, subjects, values, levels, policy), rng, monitor=monitor)

        terminal_times = [paths[name].end_time for name in self.grid.model.terminal_outcomes]
        end_times = terminal_times[0] if terminal_times else np.full(len(subjects), np.inf)
        counted_paths = paths[self.outcome]
        scores = np.where(self.visit_times[:, None] < counted_paths.end_time, counted_paths.scores, MISSING_INDEX)
        worst_scores = _accumulate_maxima(scores)
        doses = np.broadcast_to(regimen.schedule.amounts[:, None], (len(regimen.schedule.times), len(subjects)))
        if policy:
            doses = policy.compute_administered_doses()
        if np.isfinite(end_times).any():
            doses = doses * (regimen.schedule.times[:, None] < end_times)
        measures = self._measure_grades(scores, worst_scores) | self._measure_dosing(regimen, policy, doses, end_times)
        if monitor:
            measures["time on target"] = monitor.get_time_on_target(end_times)
        elif target:
            measures["time on target"] = _measure_dose_target(target, regimen, doses, end_times)

        enrolled = slice(patient_count)
        level_count = self.grid.model.outcomes[self.outcome].level_count
        dose_level_count = max(len(protocol.dose_levels) if protocol else 1 for protocol in self.protocols)
        dose_states = self._find_dose_states(policy, end_times, dose_level_count)
        return ArmResult(
            histories=PatientHistories(subjects[enrolled], scores[:, enrolled], doses[:, enrolled]),
            measures={name: np.asarray(by_patient[enrolled], dtype=float) for name, by_patient in measures.items()},
            grade_counts=_count_by_row(scores[:, enrolled], [*range(level_count), MISSING_INDEX]),
            dose_counts=_count_by_row(dose_states[:, enrolled], list(range(dose_level_count + 2))),
            reached_counts=np.array([(worst_scores[:, enrolled] >= grade).sum(axis=1) for grade in self.grades]),
        )

    def _make_policy(self, regimen_index: int, batch_index: int, subjects: IntArray) -> DosePolicy | None:
        """Return the dose policy of ``subjects`` in ``batch_index`` under ``regimen_index``, or None without rules."""
        regimen = self.regimens[regimen_index]
        protocol = self.protocols[regimen_index]
        if protocol is None:
            return None
        own_records = replace(self.first_records, frame=self.first_records.frame.take(subjects))
        rng = make_rng(self.scenario.seed, RandomStream.COMPLIANCE, batch_index)
        return DosePolicy(regimen, protocol, np.ones(len(subjects)), regimen.read_covariates(own_records), rng)

    def _measure_grades(self, scores: IntArray, worst_scores: IntArray) -> dict[str, Array]:
        """Return by name each patient's toxicity measures, from its ``scores`` (visit, patient).

        ``worst_scores`` is their running maximum. Each score stands for the time since the one before.
        """
        labels = self.grid.model.outcomes[self.outcome].scale.labels
        times = self.visit_times
        measures = {}
        for grade in self.grades:
            label = labels[grade].removesuffix("+") + "+"
            first_visits = (worst_scores < grade).sum(axis=0)
            measures[f"ever at grade {label}"] = worst_scores[-1] >= grade
            measures[f"time at grade {label}"] = np.einsum("v,vp->p", np.diff(times, prepend=0), scores >= grade)
            measures[f"time to first grade {label}"] = np.r_[times, self.scenario.end_time][first_visits]
        return measures

    def _measure_dosing(
        self, regimen: BoundRegimen, policy: DosePolicy | None, doses: FloatArray, end_times: FloatArray
    ) -> dict[str, Array]:
        """Return by name each patient's dosing measures up to ``end_times``.

        They are the holds, reductions and stops of ``policy``, and the intensity of ``doses`` relative to ``regimen``.
        """
        event_times = np.full((3, len(end_times)), np.inf)
        if policy:
            controller = policy.controller
            event_times = np.array([controller.first_hold_time, controller.first_reduction_time, controller.stop_time])
        measures = dict(zip(("held", "reduced", "discontinued"), event_times < end_times, strict=True))
        if self.grid.model.terminal_outcomes:
            measures["left the study"] = np.isfinite(end_times)
        # The time on study runs to the end of the dosing interval in which the patient left.
        schedule = regimen.schedule
        due_counts = np.maximum(np.searchsorted(schedule.times, end_times), 1)
        planned_dose = np.cumsum(schedule.amounts)[due_counts - 1]
        given_dose = doses.sum(axis=0)
        default_intensity = np.full(len(given_dose), 1.0 if schedule.amounts.any() else np.nan)
        measures["relative dose intensity"] = np.divide(
            given_dose, planned_dose, out=default_intensity, where=planned_dose > 0
        )
        measures["mean dose"] = given_dose / schedule.interval_ends[due_counts - 1]
        return measures

    @property
    def has_exits(self) -> bool:
        """Whether an exit can end the counted outcome."""
        return bool(self.grid.model.terminal_outcomes or self.grid.model.outcomes[self.outcome].scale.exits)

    def _find_dose_states(self, policy: DosePolicy | None, end_times: FloatArray, level_count: int) -> IntArray:
        """Return the dose level (visit, patient) that ``policy`` allowed, or 0 without a policy.

        The value is ``level_count`` during a hold, and ``level_count + 1`` after a stop or from ``end_times`` on.
        """
        states: Array = np.zeros((len(self.visit_times), len(end_times)), dtype=np.int8)
        if policy:
            end_times = np.minimum(end_times, policy.controller.stop_time)
            limits = policy.get_limits(self.visit_times)
            for level in policy.controller.protocol.dose_levels[:-1]:
                states += limits < level * policy.regimen.specification.max_dose
            states[limits == 0] = level_count
        states[self.visit_times[:, None] >= end_times] = level_count + 1
        return states


def _measure_dose_target(target: Target, regimen: BoundRegimen, doses: FloatArray, end_times: FloatArray) -> FloatArray:
    """Return the time up to ``end_times`` for which the latest of the ``doses`` of ``regimen`` was on ``target``."""
    low, high = target.limits
    starts = regimen.schedule.times[:, None]
    durations = np.clip(end_times, starts, regimen.schedule.interval_ends[:, None]) - starts
    return np.einsum("dp,dp->p", durations, (doses > low) & (doses < high))


def _accumulate_maxima(scores: IntArray) -> IntArray:
    """Return the running maximum down the rows of ``scores``. A loop over rows is several times faster than NumPy's."""
    maxima = scores.copy()
    for previous, row in pairwise(maxima):
        np.maximum(previous, row, out=row)
    return maxima


def _count_by_row(values: IntArray | BoolArray, categories: list[int]) -> FloatArray:
    """Return the number (row, category) of ``values`` (row, patient) that equal each of ``categories``."""
    return np.array([[np.count_nonzero(row == category) for category in categories] for row in values], dtype=float)
