"""The time that a dynamic state spends inside a target range."""

import numpy as np

from ordmark.arrays import FloatArray
from ordmark.simulation import BatchContext, StateReadings
from ordmark.spec import Target


class TargetMonitor:
    """Accumulates the time on ``target`` of a batch whose members share their entries' times."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._times: list[float] = []
        self._totals: list[FloatArray] = []

    def __call__(self, context: BatchContext) -> None:
        """Add the span that ``context`` has just crossed, with straight lines between the state's readings."""
        time = max(float(context.time[0]), 0)  # an assumed first score can precede the study
        if not self._times:
            self._times.append(time)
            self._totals.append(np.zeros(context.batch_size))
        elif time > self._times[-1]:
            proportions = _compute_proportions_inside(context.states[self.target.of], *self.target.limits)
            durations = np.diff(context.reading_fractions, prepend=0) * (time - self._times[-1])
            self._totals.append(self._totals[-1] + np.einsum("r,rb->b", durations, proportions))
            self._times.append(time)

    def get_time_on_target(self, end_times: FloatArray) -> FloatArray:
        """Return each member's time on target up to its time in ``end_times``, interpolated between entries."""
        if np.isinf(end_times).all():
            return self._totals[-1]
        totals = np.array(self._totals)
        positions = np.interp(end_times, self._times, np.arange(len(totals)))
        lower_indices = np.minimum(positions.astype(np.int64), len(totals) - 2)
        totals_before, totals_after = totals[[lower_indices, lower_indices + 1], np.arange(len(end_times))]
        return totals_before + (positions - lower_indices) * (totals_after - totals_before)


def _compute_proportions_inside(readings: StateReadings, low: float, high: float) -> FloatArray:
    """Return the proportion (reading, batch) of each line between ``readings`` that is from ``low`` to ``high``."""
    values = np.vstack(readings)
    sides = (values > low).view(np.int8) + (values >= high)  # 0 below the range, 1 inside it and 2 above it
    proportions = (sides[1:] == 1).astype(float)
    is_crossing = sides[1:] != sides[:-1]
    segment_ends = np.array([values[:-1][is_crossing], values[1:][is_crossing]])
    proportions[is_crossing] = np.diff(np.clip(segment_ends, low, high), axis=0)[0] / (
        segment_ends[1] - segment_ends[0]
    )
    return proportions
