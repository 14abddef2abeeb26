"""Dose holds and reductions that react to the grades."""

from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.errors import ModelError, format_list
from ordmark.simulation.regimens import TIME_TOLERANCE, restore_fraction
from ordmark.spec import Level, Regimen, Rules

DOSE_LEVEL_TOLERANCE = 1e-9  # of the full dose: a level must be this much lower than a dose to count as below it


class DoseProtocol(NamedTuple):
    """The dose rules of one regimen, with grades as level indices and doses as proportions of the full dose."""

    rules: Rules
    outcome: str  # whose grades are reviewed
    hold_at: int
    resume_at: int
    reduce_at: float  # inf for never
    stop_at: float  # inf for never
    dose_levels: FloatArray
    max_reductions: int
    titration_times: FloatArray
    titration_doses: FloatArray
    review_window: float = 0  # how long before a review is due a visit may hold it, since real visit times vary


def build_dose_protocol(
    rules: Rules, outcome: str, levels: tuple[Level, ...], name: str, regimen: Regimen
) -> DoseProtocol:
    """Return the protocol of ``rules`` on the ``levels`` of ``outcome``, for the ``regimen`` called ``name``.

    Raises `ModelError` if the rules conflict with each other or with the regimen's dose levels.
    """

    def find_rule_grade(key: str) -> float:
        """Return the level index of the grade that the rules give under ``key``, or inf if they give none."""
        grade = getattr(rules, key)
        return np.inf if grade is None else find_grade_index(grade, levels, f"[rules] {key}")

    dose_levels = [level / regimen.max_dose for level in regimen.levels if level <= regimen.max_dose] or [1]
    max_reductions = len(dose_levels) - 1 if rules.max_reductions is None else rules.max_reductions
    titration = np.array(regimen.titration or [(0, regimen.max_dose)], dtype=float)
    protocol = DoseProtocol(
        rules=rules,
        outcome=outcome,
        hold_at=int(find_rule_grade("hold_at")),
        resume_at=int(find_rule_grade("resume_at")),
        reduce_at=find_rule_grade("reduce_at"),
        stop_at=find_rule_grade("stop_at"),
        dose_levels=np.array(dose_levels if regimen.titration else dose_levels[: max_reductions + 1]),
        max_reductions=max_reductions,
        titration_times=titration[:, 0],
        titration_doses=titration[:, 1] / regimen.max_dose,
    )
    _validate_grades(protocol)
    if rules.reduce_at is None and not rules.reduce_on_recurrence:
        if rules.max_reductions:
            raise ModelError("[rules] max_reductions", "nothing reduces a dose. Add reduce_at or reduce_on_recurrence.")
    elif not regimen.levels:
        problem = "the rules reduce doses. List the dose levels, as in [50, 37.5, 25]."
        raise ModelError(f"[regimen.{name}] levels", problem)
    elif max_reductions >= len(dose_levels):
        problem = (
            f"max_reductions is {max_reductions}, but there are only {len(dose_levels) - 1} levels below the dose."
        )
        raise ModelError(f"[regimen.{name}] levels", problem)
    return protocol


def find_grade_index(grade: Level, levels: tuple[Level, ...], location: str) -> int:
    """Return the index of ``grade`` in ``levels``, or raise an error at ``location``."""
    if grade not in levels:
        hint = "Write a number without quotation marks, and a text with them."
        raise ModelError(location, f"{grade!r} is not a level of the scale ({format_list(levels, 30)}). {hint}")
    return levels.index(grade)


def _validate_grades(protocol: DoseProtocol) -> None:
    """Raise `ModelError` if the grades or times of ``protocol`` contradict each other."""
    if protocol.resume_at >= protocol.hold_at:
        problem = "it must be a better grade than hold_at, or a dose would be both held and resumed."
        raise ModelError("[rules] resume_at", problem)
    if protocol.reduce_at < protocol.hold_at:
        raise ModelError(
            "[rules] reduce_at", "a reduction follows a hold, so it cannot be a better grade than hold_at."
        )
    if protocol.stop_at <= protocol.hold_at:
        raise ModelError("[rules] stop_at", "it must be a worse grade than hold_at, or no dose would ever be held.")
    if protocol.stop_at <= protocol.reduce_at < np.inf:
        raise ModelError("[rules] reduce_at", "it must be a better grade than stop_at, or it would never act.")
    if (protocol.rules.max_hold or np.inf) < (protocol.rules.every or 0):
        problem = "it is shorter than the time between reviews, so every hold would stop the drug."
        raise ModelError("[rules] max_hold", problem)


class DoseController:
    """Applies ``protocol`` to a batch of ``size`` patients. The time of an event that has not happened is inf."""

    def __init__(self, protocol: DoseProtocol, size: int) -> None:
        self.protocol = protocol
        self.review_interval = restore_fraction(protocol.rules.every or 0)
        self.next_review_time = np.full(size, self.review_interval or 2 * TIME_TOLERANCE)
        self.hold_start_time = np.full(size, np.nan)  # of the current hold
        self.worst_grade = np.zeros(size, dtype=np.int64)  # in the current episode
        self.hold_count = np.zeros(size, dtype=np.int64)
        self.reduction_count = np.zeros(size, dtype=np.int64)
        self.dose_level_index = np.zeros(size, dtype=np.int64)
        self.first_hold_time = np.full(size, np.inf)
        self.first_reduction_time = np.full(size, np.inf)
        self.stop_time = np.full(size, np.inf)

    @property
    def allowed_proportion(self) -> FloatArray:
        """The proportion of the full dose that may now be given."""
        is_dosing = np.isnan(self.hold_start_time) & np.isinf(self.stop_time)
        return np.where(is_dosing, self.protocol.dose_levels[self.dose_level_index], 0.0)

    def review_grades(
        self, time: FloatArray, grade: IntArray, is_present: BoolArray, rng: np.random.Generator
    ) -> BoolArray:
        """Act at ``time`` on the ``grade`` of each patient in ``is_present`` whose review is due.

        ``rng`` decides which reviews are complied with. Returns which patients were reviewed.
        """
        protocol = self.protocol
        rules = protocol.rules
        latest_due_time = time + TIME_TOLERANCE + max(protocol.review_window - 2 * TIME_TOLERANCE, 0)
        is_reviewed = is_present & (latest_due_time >= self.next_review_time)
        if not is_reviewed.any():
            return is_reviewed
        if self.review_interval:
            next_time = (np.floor(latest_due_time / self.review_interval) + 1) * self.review_interval
            self.next_review_time = np.where(is_reviewed, next_time, self.next_review_time)
        is_held = ~np.isnan(self.hold_start_time)
        episode_grade = np.maximum(np.where(is_held, self.worst_grade, 0), grade)
        self.worst_grade = np.where(is_reviewed, episode_grade, self.worst_grade)

        # Decide what happens to each patient.
        is_acted_on = is_reviewed & np.isinf(self.stop_time) & (rng.random(len(time)) < rules.compliance)
        is_resumed = is_acted_on & is_held & (grade <= protocol.resume_at)
        is_recurrence = rules.reduce_on_recurrence & (self.hold_count > 1)
        needs_reduction = is_resumed & ((self.worst_grade >= protocol.reduce_at) | is_recurrence)
        held_dose = protocol.titration_doses[np.searchsorted(protocol.titration_times[1:], self.hold_start_time)]
        index_below_held_dose = np.searchsorted(-protocol.dose_levels, DOSE_LEVEL_TOLERANCE - held_dose)
        reduced_index = np.maximum(self.dose_level_index + 1, index_below_held_dose)
        cannot_reduce = (self.reduction_count == protocol.max_reductions) | (reduced_index >= len(protocol.dose_levels))
        is_held_too_long = time - self.hold_start_time > (rules.max_hold or np.inf) + TIME_TOLERANCE
        is_stopped = is_acted_on & ((grade >= protocol.stop_at) | is_held_too_long | (needs_reduction & cannot_reduce))
        is_reduced = needs_reduction & ~is_stopped
        is_newly_held = is_acted_on & ~is_held & ~is_stopped & (grade >= protocol.hold_at)

        # Record those decisions.
        self.stop_time = np.where(is_stopped, time, self.stop_time)
        self.first_reduction_time = np.where(is_reduced & (self.reduction_count == 0), time, self.first_reduction_time)
        self.first_hold_time = np.where(is_newly_held & (self.hold_count == 0), time, self.first_hold_time)
        self.reduction_count += is_reduced
        self.hold_count += is_newly_held
        self.dose_level_index = np.where(is_reduced, reduced_index, self.dose_level_index)
        self.hold_start_time = np.where(is_resumed, np.nan, self.hold_start_time)
        self.hold_start_time = np.where(is_newly_held, time, self.hold_start_time)
        return is_reviewed
