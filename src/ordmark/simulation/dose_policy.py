"""The doses given to a batch of patients: those of a regimen, limited by rules that react to the grades."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.expressions import Column, Leaf
from ordmark.simulation.dose_rules import DoseController, DoseProtocol
from ordmark.simulation.regimens import BoundRegimen


class DoseLimit(NamedTuple):
    """From each patient's ``time`` on, the highest ``dose`` that may be given."""

    time: FloatArray
    dose: FloatArray


class DosePolicy:
    """Gives each patient the planned doses as far as the rules allow, and records the limits that applied.

    Args:
        regimen: The planned doses.
        protocol: The rules for holds, reductions and stops.
        scales: (patient,) The factor by which each patient's planned doses are multiplied.
        covariates: By column, each patient's value of what the regimen's expressions read.
        rng: Decides which reviews are acted on.
    """

    def __init__(
        self,
        regimen: BoundRegimen,
        protocol: DoseProtocol,
        scales: FloatArray,
        covariates: Mapping[Leaf, FloatArray],
        rng: np.random.Generator,
    ) -> None:
        self.regimen = regimen
        self.controller = DoseController(protocol, len(scales))
        self.dose_scale_factors = scales
        self.full_doses = scales * regimen.specification.max_dose
        self.covariates = covariates
        self.rng = rng
        self.limits = [DoseLimit(np.full(len(scales), -np.inf), self.full_doses)]
        self._dose_dependent_columns = {Column(name) for name in regimen.dose_dependent_columns}

    @property
    def outcome(self) -> str:
        """The outcome whose grades are seen."""
        return self.controller.protocol.outcome

    def observe_grades(self, time: FloatArray, grades: IntArray, is_present: BoolArray) -> None:
        """Review the ``grades`` that the patients in ``is_present`` have at ``time``, and record any new limits."""
        has_doses_left = time < self.regimen.schedule.end_time
        is_reviewed = self.controller.review_grades(time, grades, is_present & has_doses_left, self.rng)
        if is_reviewed.any():
            start_times = np.where(is_reviewed, time, self.limits[-1].time)
            self.limits.append(DoseLimit(start_times, self.full_doses * self.controller.allowed_proportion))

    def is_controlled_column(self, column: Column) -> bool:
        """Return whether ``column`` is the dose column, or is computed from it."""
        return column in self._dose_dependent_columns

    def limit_doses(self, planned: FloatArray) -> FloatArray:
        """Return the doses that are given now in place of those ``planned``."""
        return np.minimum(planned, self.limits[-1].dose)

    def compute_span_value(self, column: Column, planned: FloatArray, begin: FloatArray, end: FloatArray) -> FloatArray:
        """Return ``column``, which was ``planned``, over a span from ``begin`` to ``end`` since the last review."""
        if column.name == self.regimen.dose_column:
            return self.limit_doses(planned)
        dose = self.limit_doses(self.dose_scale_factors * self.regimen.schedule.get_dose((begin + end) / 2, "right"))
        return self.regimen.compute_column(column.name, self.covariates, dose)

    def compute_mean_value(self, column: Column, begin: FloatArray, end: FloatArray) -> FloatArray:
        """Return ``column`` at the mean dose from ``begin`` to ``end``. The current limit holds for any future part."""
        dose_integral = np.zeros(len(end))
        segment_end = end
        nonzero_scales = np.where(self.dose_scale_factors > 0, self.dose_scale_factors, 1)
        for limit in reversed(self.limits):
            segment_begin = np.clip(limit.time, begin, segment_end)
            unscaled_integral = self.regimen.schedule.integrate_dose(
                segment_begin, segment_end, limit.dose / nonzero_scales
            )
            dose_integral += self.dose_scale_factors * unscaled_integral
            segment_end = segment_begin
            if (segment_end <= begin).all():
                break
        mean_dose = dose_integral / np.where(end > begin, end - begin, 1)
        return self.regimen.compute_column(column.name, self.covariates, mean_dose)

    def get_limits(self, times: FloatArray) -> FloatArray:
        """Return the limit (time, patient) that held from each of ``times``, for patients who share their reviews."""
        indices = np.searchsorted([limit.time.max() for limit in self.limits], times, side="right") - 1
        return np.array([limit.dose for limit in self.limits])[indices]

    def compute_administered_doses(self) -> FloatArray:
        """Return the amounts (dose, patient) given at the schedule's times, to patients who share their reviews."""
        schedule = self.regimen.schedule
        limits = self.get_limits(schedule.times)
        return np.minimum(schedule.amounts[:, None] * self.dose_scale_factors, limits, out=limits)
