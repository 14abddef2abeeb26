"""Conversion of an outcome's scores to observation steps, each of which is a score given the previous score."""

from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, expand_counts, is_group_end, is_group_start
from ordmark.data import Records
from ordmark.model.first_scores import FirstScoreRule
from ordmark.model.scale import OrdinalScale
from ordmark.model.scores import Scores

STEADY_STATE_CODE = -1  # in place of a previous score: this one is drawn from the steady state


class ObservationSteps(NamedTuple):
    """The conditional probabilities that a process contributes to the likelihood, in the order of the records.

    Attributes:
        row_index: The record at which each step ends.
        previous_code: The code of the previous score, or `STEADY_STATE_CODE`.
        score_code: The code of the score.
        start_time: The time of the previous score.
        is_exact_event: Whether the score is an exit at exactly its row's time.
        weight: The factor on the step's log-probability.
    """

    row_index: IntArray
    previous_code: IntArray
    score_code: IntArray
    start_time: FloatArray
    is_exact_event: BoolArray
    weight: FloatArray

    def select_steps(self, selection: BoolArray | IntArray) -> "ObservationSteps":
        """Return the steps in ``selection``, which is a mask or an array of indices."""
        return ObservationSteps._make(field[selection] for field in self)


def find_interval_starts(
    records: Records, rows: IntArray, first: FirstScoreRule, first_interval: float | None
) -> FloatArray:
    """Return the time of the score before each of an outcome's ``rows`` in ``records``, or else the row's own.

    Where ``first`` assumes a previous score, it lies ``first_interval`` before the first visit, or else at time 0.
    """
    times = records.time[rows]
    assumed_times: FloatArray | float = times
    if first.rule in ("same", "level"):
        assumed_times = times - first_interval if first_interval else 0.0
    start_times = np.where(is_group_start(records.subject[rows]), assumed_times, np.roll(times, 1))
    return np.minimum(start_times, times)


def build_observation_steps(
    records: Records, scores: Scores, first: FirstScoreRule, first_interval: float | None
) -> ObservationSteps:
    """Return a step for each of ``scores`` in ``records``, apart from first scores if ``first`` is "condition".

    An assumed previous score lies ``first_interval`` before the first visit, or else at time 0.
    """
    is_first = scores.is_group_start
    assumed_codes: IntArray | int = STEADY_STATE_CODE
    if first.rule in ("same", "level"):
        assumed_codes = scores.code if first.level_index is None else first.level_index
    steps = ObservationSteps(
        row_index=scores.row_index,
        previous_code=np.where(is_first, assumed_codes, np.roll(scores.code, 1)),
        score_code=scores.code,
        start_time=find_interval_starts(records, scores.row_index, first, first_interval),
        is_exact_event=scores.is_exact_event,
        weight=np.ones(len(scores.code)),
    )
    return steps.select_steps(~is_first) if first.rule == "condition" else steps


def build_survival_steps(
    records: Records, steps: ObservationSteps, event_codes: IntArray, *, merge_event_free: bool
) -> ObservationSteps:
    """Return the ``steps`` of ``records`` on a scale with one level, at which a subject stays until an exit.

    ``event_codes`` holds, for each step, 0 for no event or else the code of an exit. An exact event becomes two steps:
    survival up to its time, and then the event in a step of length 0. With ``merge_event_free``, each subject's
    consecutive steps without an event become one.
    """
    source_index, copy_index = expand_counts(np.where(steps.is_exact_event, 2, 1))
    copies = steps.select_steps(source_index)
    is_event_instant = copy_index == 1
    is_survival_to_event = copies.is_exact_event & ~is_event_instant
    codes = np.where(is_survival_to_event, 0, event_codes[source_index])
    survival_steps = copies._replace(
        previous_code=np.zeros_like(codes),
        score_code=codes,
        start_time=np.where(is_event_instant, records.time[copies.row_index], copies.start_time),
        is_exact_event=is_event_instant,
    )
    if not merge_event_free:
        return survival_steps
    subjects = records.subject[survival_steps.row_index]
    run_keys = np.where(codes > 0, 2 * subjects + 1, 2 * subjects)  # distinct for each subject, with and without event
    run_start_times = survival_steps.start_time[is_group_start(run_keys)]
    return survival_steps.select_steps(is_group_end(run_keys))._replace(start_time=run_start_times)


def find_steps_before_onset(records: Records, steps: ObservationSteps) -> BoolArray:
    """Return whether each of ``steps`` starts before the first score above the lowest of its subject in ``records``."""
    starts_above_lowest = steps.previous_code != 0
    is_first = is_group_start(records.subject[steps.row_index])
    running_counts = np.cumsum(starts_above_lowest)
    counts_before_subject = (running_counts - starts_above_lowest)[is_first]
    subject_rank = np.cumsum(is_first) - 1
    return running_counts == counts_before_subject[subject_rank]


def build_post_onset_steps(
    steps: ObservationSteps, is_before_onset: BoolArray, above_lowest_code: int
) -> ObservationSteps:
    """Return the ``steps`` from each subject's onset on. ``is_before_onset`` marks those that start before it.

    The score at the onset is conditional on being above the lowest level. Its step is therefore preceded by a divisor:
    a copy with weight -1 whose score is the set of those levels, which has the code ``above_lowest_code``.
    """
    is_onset = is_before_onset & (steps.score_code != 0)
    copy_counts = np.select([is_onset, is_before_onset], [2, 0], default=1)
    source_index, copy_index = expand_counts(copy_counts)
    copies = steps.select_steps(source_index)
    is_divisor = is_onset[source_index] & (copy_index == 0)
    return copies._replace(
        score_code=np.where(is_divisor, above_lowest_code, copies.score_code), weight=np.where(is_divisor, -1.0, 1.0)
    )


def validate_transitions(
    records: Records, steps: ObservationSteps, scale: OrdinalScale, allowed_transitions: tuple[tuple[int, int], ...]
) -> None:
    """Raise `InputError` at the first of ``steps`` in ``records`` that a continuous-time chain cannot make.

    The chain is on ``scale``, and its direct transitions between levels are ``allowed_transitions``, or all if empty.
    """
    membership = scale.membership_matrix
    end_times = records.time[steps.row_index]
    is_checked = (steps.previous_code != STEADY_STATE_CODE) & ~steps.is_exact_event

    shares_state = (membership @ membership.T)[steps.previous_code, steps.score_code]
    is_instant_change = is_checked & (steps.start_time == end_times) & ~shares_state
    if is_instant_change.any():
        step_index = int(is_instant_change.argmax())
        records.table.raise_row_error(
            _find_step_rows(records, steps, step_index),
            f"there are two different scores at time {end_times[step_index]:g}, and in continuous time a change takes "
            "time. Correct a time, or keep one of the scores.",
        )

    is_code_reachable = membership @ _compute_reachability(scale, allowed_transitions) @ membership.T
    is_unreachable = is_checked & ~is_code_reachable[steps.previous_code, steps.score_code]
    if is_unreachable.any():
        step_index = int(is_unreachable.argmax())
        previous_label = scale.labels[steps.previous_code[step_index]]
        score_label = scale.labels[steps.score_code[step_index]]
        records.table.raise_row_error(
            _find_step_rows(records, steps, step_index),
            f"no moves lead from {previous_label} to {score_label}. Correct a score, or add a transition to moves.",
        )


def _compute_reachability(scale: OrdinalScale, allowed_transitions: tuple[tuple[int, int], ...]) -> BoolArray:
    """Return whether each state of ``scale`` leads to each other, as (from, to), through ``allowed_transitions``.

    If that tuple is empty, every transition is allowed. Every level leads to every exit, and an exit leads nowhere.
    """
    state_count = scale.state_count
    level_count = len(scale.levels)
    is_reachable = np.eye(state_count, dtype=bool)
    if not allowed_transitions:
        is_reachable[:] = True
    for source, target in allowed_transitions:
        is_reachable[source, target] = True
    is_reachable[:, level_count:] = True
    is_reachable[level_count:] = False
    for _ in range(state_count.bit_length()):  # each squaring doubles the length of the paths
        is_reachable |= is_reachable @ is_reachable
    return is_reachable


def _find_step_rows(records: Records, steps: ObservationSteps, step_index: int) -> list[int]:
    """Return the rows of ``records`` at the start, if there is one, and at the end of ``steps[step_index]``."""
    end_row = int(steps.row_index[step_index])
    is_at_start = (records.subject == records.subject[end_row]) & (records.time == steps.start_time[step_index])
    start_rows = np.flatnonzero(is_at_start[:end_row])
    return [*start_rows[-1:].tolist(), end_row]
