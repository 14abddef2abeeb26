"""Extrapolating a subject's dosing from the pattern of its own history."""

from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, round_times
from ordmark.data import MAX_DOSES
from ordmark.errors import InputError
from ordmark.simulation.regimens import TIME_TOLERANCE

MAX_CYCLE_EVENTS = 256  # three doses a day for twelve weeks
MAX_DAILY_EVENTS = 4  # in the short cycle that repeats within a run of doses
MAX_GAP_DEVIATION = 0.3  # of the shortest gap: how far actual dose times may deviate from a pattern
OVERDUE_GAPS = 0.75  # of the shortest gap: dosing has stopped if the next event is this late
MIN_BREAK_GAPS = 2.5  # a longer gap is a break in the dosing, and a shorter one a missed dose
MAX_RUN_DEVIATION = 0.15  # of a run's length: how far the runs of one cycle may differ
MAX_RANDOM_MISSED_DOSES = 2  # up to this many evenly spaced missed doses are not taken for a cycle
MIN_REGULAR_PROPORTION = 0.8  # of the gaps within runs, which must be the usual gap or twice it
MAX_BREAK_PROPORTION = 0.5  # dosing is irregular if this proportion of its gaps, or more, are breaks
STOPPED_GAPS = 2  # of the longest gap: dosing without a cycle has stopped after this long without a dose
RECENT_EVENT_COUNT = 3 * MAX_DAILY_EVENTS  # the last events, in which the short cycle is sought
EXACT_CYCLE_TOLERANCE = TIME_TOLERANCE**0.5  # of the period: a cycle whose periods vary less fits exactly
AMBIGUOUS_BREAK_MESSAGE = "has a break that could be a hold or the end of a cycle"

ExtrapolatedEvents = tuple[IntArray, FloatArray]  # for each new event, the index of the event it repeats, and its time
NO_EVENTS: ExtrapolatedEvents = np.zeros(0, dtype=np.int64), np.zeros(0)


class NoDosePatternError(InputError):
    """A subject's dosing has to be continued, and its history does not say how."""


class DoseSeries(NamedTuple):
    """One drug's doses, or the changes of one column, by subject and time."""

    subject: IntArray
    time: FloatArray
    values: FloatArray  # (event, field): an amount, a rate and a reset flag, or a column's new value

    def take_rows(self, indices: IntArray) -> "DoseSeries":
        """Return the events at ``indices``."""
        return DoseSeries(self.subject[indices], self.time[indices], self.values[indices])

    def merge_sorted(self, *more_series: "DoseSeries") -> "DoseSeries":
        """Return these events and those of ``more_series``, sorted by subject and time."""
        joined = DoseSeries._make(np.concatenate(fields) for fields in zip(self, *more_series, strict=True))
        return joined.take_rows(np.lexsort((joined.time, joined.subject)))


class DoseCycle(NamedTuple):
    """The last ``event_count`` events of a history repeat with this ``period``."""

    event_count: int
    period: float


class OnOffCycle(NamedTuple):
    """From ``start`` on, dosing lasts for ``on_duration`` in each ``period``."""

    start: float
    on_duration: float
    period: float


def extrapolate_doses(
    times: FloatArray, values: FloatArray, known_until: float, until: float, *, is_strict: bool
) -> ExtrapolatedEvents:
    """Return the doses from ``known_until`` to ``until`` that follow those with ``values`` at ``times``.

    Raises `NoDosePatternError` if the doses are irregular or, if ``is_strict``, a break could be a hold or a cycle.
    """
    gaps = np.diff(times)
    median_gap = np.quantile(gaps[gaps > 0], 0.5, method="lower")
    is_usual_gap = np.abs(gaps / median_gap - 1) <= MAX_GAP_DEVIATION
    is_missed_dose = np.abs(gaps / median_gap - 2) <= MAX_GAP_DEVIATION
    is_regular_gap = is_usual_gap | is_missed_dose
    has_random_misses = is_regular_gap.all() and 0 < is_missed_dose.sum() <= MAX_RANDOM_MISSED_DOSES
    cycle = find_dose_cycle(times, values)
    if cycle and not has_random_misses:
        return repeat_dose_cycle(times, cycle, known_until, until)
    if known_until - times[-1] > STOPPED_GAPS * gaps.max():
        return NO_EVENTS

    # Otherwise there are runs of doses, which have a short cycle of their own, and breaks between them.
    is_break = gaps > MIN_BREAK_GAPS * median_gap
    recent = slice(-RECENT_EVENT_COUNT, None)
    cycle = find_dose_cycle(times[recent], values[recent], MAX_DAILY_EVENTS)
    if cycle is None or (cycle.event_count == 1 and is_usual_gap[-1]):
        if is_regular_gap[~is_break].mean() < MIN_REGULAR_PROPORTION or is_break.mean() >= MAX_BREAK_PROPORTION:
            raise NoDosePatternError("has no regular pattern to continue")
        cycle = DoseCycle(1, float(gaps[is_usual_gap].mean()))
    gap = cycle.period / cycle.event_count
    run_starts = times[np.r_[True, is_break]]
    run_ends = times[np.r_[is_break, True]]
    run_durations = np.round((run_ends - run_starts) / gap + 1) * gap
    is_running = known_until < times[-1] + (1 + OVERDUE_GAPS) * gap
    on_off_cycle = _find_on_off_cycle(run_starts, run_durations, is_running=is_running, is_strict=is_strict)
    if on_off_cycle is None:
        return repeat_dose_cycle(times, cycle, known_until, until)
    return _repeat_within_on_off_cycle(times, cycle, on_off_cycle, known_until, until)


def extrapolate_dose_column(
    times: FloatArray, values: FloatArray, known_until: float, until: float, *, is_strict: bool
) -> ExtrapolatedEvents:
    """Return the changes from ``known_until`` to ``until`` of a column that took ``values`` at ``times``.

    There are none unless it has a cycle. If ``is_strict``, an ambiguous break raises `NoDosePatternError`.
    """
    cycle = find_dose_cycle(times, values)
    if cycle:
        return repeat_dose_cycle(times, cycle, known_until, until)
    is_on = values[:, 0] != 0
    switches = np.diff(is_on.astype(np.int64), prepend=0)
    starts = times[switches > 0]
    durations = np.r_[times[switches < 0], known_until][: len(starts)] - starts
    on_off_cycle = _find_on_off_cycle(starts, durations, is_running=bool(is_on[-1]), is_strict=is_strict)
    if on_off_cycle is None:
        return NO_EVENTS
    # The next switches repeat the last dose, and the last 0.
    indices = np.array([np.flatnonzero(is_on)[-1], np.flatnonzero(~is_on)[-1]])
    switch_times = on_off_cycle.start + np.array([0, on_off_cycle.on_duration])
    if not is_on[-1] and known_until > on_off_cycle.start + on_off_cycle.period * (1 + MAX_RUN_DEVIATION):
        return NO_EVENTS
    repeated, new_times = repeat_dose_cycle(
        switch_times - on_off_cycle.period, DoseCycle(2, on_off_cycle.period), -np.inf, until
    )
    is_new = np.arange(len(new_times)) >= (1 if is_on[-1] else 2)
    return indices[repeated[is_new]], np.maximum(new_times[is_new], known_until)


def find_dose_cycle(times: FloatArray, values: FloatArray, max_event_count: int = MAX_CYCLE_EVENTS) -> DoseCycle | None:
    """Return the shortest cycle that all the ``values`` at ``times`` follow, or None if none was seen twice.

    A cycle has at most ``max_event_count`` events. A short cycle that fits exactly, such as gaps of 11 and 13 hours, is
    preferred to a shorter one that fits approximately.
    """
    approximate_cycle = None
    for event_count in range(1, min(len(times) // 2, max_event_count) + 1):
        if approximate_cycle and event_count > MAX_DAILY_EVENTS:
            break
        shifts = times[event_count:] - times[:-event_count]
        if _find_repeats(times, values, event_count).all():
            cycle = DoseCycle(event_count, float(shifts.mean()))
            if np.ptp(shifts) <= EXACT_CYCLE_TOLERANCE * cycle.period:
                return cycle
            approximate_cycle = approximate_cycle or cycle
    return approximate_cycle


def repeat_dose_cycle(times: FloatArray, cycle: DoseCycle, known_until: float, until: float) -> ExtrapolatedEvents:
    """Return the events of ``cycle`` that follow ``times``, from ``known_until`` to ``until``.

    There are none if the next one was overdue by ``known_until``.
    """
    indices = np.arange(len(times) - cycle.event_count, len(times))
    gaps = np.diff(np.r_[times[indices], times[indices[0]] + cycle.period])
    if times[indices[0]] + cycle.period + OVERDUE_GAPS * gaps[gaps > 0].min() <= known_until:
        return NO_EVENTS
    repetition_count = max(int((until - times[indices[0]]) / cycle.period), 0)
    if repetition_count * cycle.event_count > MAX_DOSES:
        raise InputError(f"That follow-up needs over {MAX_DOSES:,} doses. Use less time.")
    new_times = round_times(times[indices] + cycle.period * np.arange(1, repetition_count + 1)[:, None])
    is_needed = new_times <= until
    return np.broadcast_to(indices, new_times.shape)[is_needed], np.maximum(new_times[is_needed], known_until)


def _repeat_within_on_off_cycle(
    times: FloatArray, cycle: DoseCycle, on_off_cycle: OnOffCycle, known_until: float, until: float
) -> ExtrapolatedEvents:
    """Return the doses of the short ``cycle`` after ``times`` that fall in an "on" period of ``on_off_cycle``.

    They run from ``known_until`` to ``until``. There are none if such a dose was overdue by ``known_until``.
    """
    gap = cycle.period / cycle.event_count
    indices, new_times = repeat_dose_cycle(times, cycle, times[-1], max(until, known_until))
    period = round(on_off_cycle.period / gap) * gap
    phases = (new_times - on_off_cycle.start + gap / 2) % period
    is_due = phases < on_off_cycle.on_duration
    is_overdue = is_due & (new_times + MIN_BREAK_GAPS * gap <= known_until + gap)
    if is_overdue.any():
        return NO_EVENTS
    is_due &= new_times >= known_until - gap / 2
    return indices[is_due], np.maximum(new_times[is_due], known_until)


def _find_on_off_cycle(
    starts: FloatArray, durations: FloatArray, *, is_running: bool, is_strict: bool
) -> OnOffCycle | None:
    """Return the cycle of the runs of dosing with ``starts`` and ``durations``, or None if the breaks are holds.

    A cycle needs at least two complete runs of the same length, and they must be at least half of all complete runs.
    ``is_running`` says that the last run is not complete. If ``is_strict``, a history that could be part of the way
    through a cycle raises `NoDosePatternError`.
    """
    complete_durations = durations[:-1] if is_running else durations
    has_similar_duration = (
        np.abs(complete_durations[:, None] - complete_durations) <= MAX_RUN_DEVIATION * complete_durations
    )
    if len(starts) < 2:
        return None
    is_regular = has_similar_duration[has_similar_duration.sum(axis=1).argmax()]
    on_duration = float(np.quantile(complete_durations[is_regular], 0.5, method="higher"))
    if durations[-1] > (1 + MAX_RUN_DEVIATION) * on_duration:
        return None
    if is_regular.sum() < max(2, len(complete_durations) / 2):
        if is_strict and is_running and len(starts) == 2:
            raise NoDosePatternError(AMBIGUOUS_BREAK_MESSAGE)
        return None
    periods = np.diff(starts)[is_regular[: len(starts) - 1]]
    period = float(np.quantile(periods, 0.5, method="lower"))  # a delay only lengthens a cycle
    if not is_regular[len(starts) - 2]:  # a hold cut the last cycle, so the last run need not have started one
        if is_strict:
            raise NoDosePatternError(AMBIGUOUS_BREAK_MESSAGE)
        last_start = starts[np.flatnonzero(is_regular)[-1]]
        return OnOffCycle(last_start + (starts[-1] - last_start) // period * period, on_duration, period)
    return OnOffCycle(float(starts[-1]), on_duration, period)


def _find_repeats(times: FloatArray, values: FloatArray, event_count: int) -> BoolArray:
    """Return whether each event repeats the one ``event_count`` before it.

    It must have the same ``values``, after about the same delay in ``times`` as the other events.
    """
    shifts = times[event_count:] - times[:-event_count]
    gaps = np.diff(times[-event_count - 1 :])
    tolerance = MAX_GAP_DEVIATION * gaps[gaps > 0].min(initial=np.inf)
    has_same_values = (values[event_count:] == values[:-event_count]).all(axis=1)
    return has_same_values & (np.abs(shifts - shifts.mean()) <= tolerance) & (shifts > 0) & np.isfinite(tolerance)
