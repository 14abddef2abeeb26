"""A regimen's doses in time. Designs, trials and checks all take their dose times from `DoseSchedule`."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ordmark.arrays import FloatArray, IntArray, is_group_end, is_group_start, round_times
from ordmark.data import MAX_DOSES, Table, read_column_values
from ordmark.errors import InputError, ModelError, suggest_name
from ordmark.expressions import Column, Formulas, Leaf, parse_expression, resolve_missing_tests, substitute_leaves
from ordmark.model import BoundModel, list_input_columns
from ordmark.spec import Regimen

TIME_TOLERANCE = 1e-8  # times that differ by less are equal
MAX_DENOMINATOR = 24  # of a fraction that a rounded duration stands for: the hours in a day
MIN_FRACTION_DECIMALS = 3  # a duration with fewer decimals is taken as written
MIN_DOSE_WINDOW = TIME_TOLERANCE**0.5  # so that a single read at time 0 sees the first dose


def restore_fraction(duration: float) -> float:
    """Return the simple fraction that ``duration`` is a rounding of, as 0.142857 is of 1/7; or else ``duration``."""
    decimals = len(np.format_float_positional(duration).partition(".")[2])
    fraction = float(Fraction(duration).limit_denominator(MAX_DENOMINATOR))
    return fraction if decimals >= MIN_FRACTION_DECIMALS and round(fraction, decimals) == duration else duration


def make_regular_times(start: float, interval: float, end: float) -> FloatArray:
    """Return the times from ``start`` that are ``interval`` apart, up to and including ``end``."""
    interval = restore_fraction(interval)
    count = int(np.floor((end - start) / interval + TIME_TOLERANCE)) + 1
    return round_times(start + np.arange(count) * interval)


@dataclass(frozen=True)
class DoseSchedule:
    """The planned ``amounts`` at the dose ``times`` before the end of follow-up, with 0 in a cycle's break.

    As a function of time, the dose is the amount that was last due. It becomes ``step_doses`` at ``step_times``, which
    go on beyond the end of follow-up.
    """

    times: FloatArray
    amounts: FloatArray
    step_times: FloatArray
    step_doses: FloatArray
    end_time: float

    @classmethod
    def from_regimen(cls, name: str, regimen: Regimen, end_time: float) -> "DoseSchedule":
        """Return the schedule of the ``regimen`` called ``name``, up to ``end_time``."""
        interval = regimen.every or 1
        if end_time / interval > MAX_DOSES:
            raise ModelError(f"[regimen.{name}]", f"it has over {MAX_DOSES:,} doses. Use fewer, or a shorter horizon.")
        times = make_regular_times(0, interval, 2 * (end_time + interval))
        titration = regimen.titration or [(0, regimen.dose or 0)]
        start_times = [restore_fraction(time) for time, _ in titration]
        stages = np.searchsorted(start_times, times + TIME_TOLERANCE, side="right") - 1
        amounts = np.array([dose for _, dose in titration], dtype=float)[stages]
        if regimen.on and regimen.off:
            on_duration = restore_fraction(regimen.on)
            period = on_duration + restore_fraction(regimen.off)
            is_on = (times + TIME_TOLERANCE) % period < on_duration
            amounts = np.where(is_on, amounts, 0.0)
        is_due = (times < end_time - TIME_TOLERANCE) | (times == 0)
        is_step = np.diff(amounts, prepend=np.nan) != 0
        is_step[-1] = True
        return cls(times[is_due], amounts[is_due], times[is_step], amounts[is_step], end_time)

    @property
    def interval_ends(self) -> FloatArray:
        """For each dose, the time of the next, or else the end of follow-up."""
        return np.r_[self.times[1:], self.end_time]

    def get_dose(self, time: FloatArray, side: Literal["left", "right"]) -> FloatArray:
        """Return the dose just to this ``side`` of each ``time``. It is 0 before the first dose."""
        return np.r_[0, self.step_doses][np.searchsorted(self.step_times, time, side=side)]

    def integrate_dose(self, begin: FloatArray, end: FloatArray, limit: FloatArray | float = np.inf) -> FloatArray:
        """Return the integral of ``min(dose, limit)`` over time, from ``begin`` to ``end``."""
        total = np.zeros(len(end))
        for dose, elapsed in self._elapsed_by_dose.items():
            duration = np.interp(end, self.step_times, elapsed) - np.interp(begin, self.step_times, elapsed)
            total += np.minimum(dose, limit) * duration
        return total

    def compute_mean_dose(self, begin: FloatArray, end: FloatArray) -> FloatArray:
        """Return the mean dose from ``begin`` to ``end``, or 0 where they are equal."""
        return self.integrate_dose(begin, end) / np.where(end > begin, end - begin, 1)

    @cached_property
    def _elapsed_by_dose(self) -> dict[float, FloatArray]:
        """For each dose above 0, the time spent at it up to each of ``step_times``."""
        durations = np.diff(self.step_times)
        doses = np.unique(self.step_doses[self.step_doses > 0])
        return {dose: np.r_[0, np.cumsum(durations * (self.step_doses[:-1] == dose))] for dose in doses}


def find_dose_windows(subject: IntArray, time: FloatArray, *, is_forward: bool) -> tuple[FloatArray, FloatArray]:
    """Return the begin and end of the step that each ``subject``'s read of the dose column at ``time`` stands for.

    That is the time since its previous read, or since 0. If the column ``is_forward``, it is the time to its next.
    """
    previous = np.where(is_group_start(subject), np.minimum(time, 0), np.roll(time, 1))
    if not is_forward:
        return previous, time
    following = np.where(is_group_end(subject), 2 * time - previous, np.roll(time, -1))
    return time, np.maximum(following, time + MIN_DOSE_WINDOW)


class BoundRegimen(NamedTuple):
    """A regimen's ``schedule``, and the ``formulas`` of the columns that it computes from the ``dose_column``."""

    name: str
    specification: Regimen
    schedule: DoseSchedule
    dose_column: str
    formulas: Mapping[str, Formulas]

    @property
    def dose_dependent_columns(self) -> list[str]:
        """The columns whose values follow the dose."""
        dose = Column(self.dose_column)
        return [self.dose_column, *(name for name, formulas in self.formulas.items() if dose in formulas.inputs)]

    def compute_columns(self, covariates: Table, dose: FloatArray) -> dict[str, FloatArray]:
        """Return the dose column and those that are computed, for rows with ``covariates`` and this ``dose``."""
        columns = {self.dose_column: dose}
        for name in self.formulas:
            columns[name] = self.compute_column(name, self.read_covariates(covariates), dose)
            problem = f"[regimen.{self.name}] covariates gives {name} no finite value at a dose of"
            is_invalid = ~np.isfinite(columns[name])
            if is_invalid.any():
                raise InputError(
                    f"{problem} {dose[is_invalid][0]:g}. Check its logs, divisions and missing covariates."
                )
        return columns

    def read_covariates(self, table: Table) -> dict[Leaf, FloatArray]:
        """Return the values in ``table`` of the columns that the formulas read, apart from the dose."""
        leaves = {leaf for formulas in self.formulas.values() for leaf in formulas.inputs} - {Column(self.dose_column)}
        return {leaf: read_column_values(table, leaf, strict=True) for leaf in leaves if isinstance(leaf, Column)}

    def compute_column(self, name: str, covariates: Mapping[Leaf, FloatArray], dose: FloatArray) -> FloatArray:
        """Return the column ``name`` at each ``dose``, given the ``covariates`` of `read_covariates`."""
        if name == self.dose_column:
            return dose
        formulas = self.formulas[name]
        with np.errstate(all="ignore"):
            values = formulas.evaluate_expressions(np, {}, [covariates.get(leaf, dose) for leaf in formulas.inputs])[0]
        return np.broadcast_to(values, dose.shape).astype(float)


def bind_regimen(
    model: BoundModel, columns: Table, name: str, regimen: Regimen, dose_column: str, end_time: float
) -> BoundRegimen:
    """Return the ``regimen`` called ``name`` up to ``end_time``, with its expressions resolved against ``columns``.

    A text among its covariates is an expression if ``model`` reads that column only as a number. It may refer to
    ``dose_column`` and to the patients' covariates.
    """
    leaves = list_input_columns(model.outcomes.values())
    numeric_names = {leaf.name for leaf in leaves} - {leaf.name for leaf in leaves if leaf.text}
    expression_texts = {
        columns.find_column(key) or key: value for key, value in regimen.covariates.items() if isinstance(value, str)
    }
    expression_texts = {column: text for column, text in expression_texts.items() if column in numeric_names}
    dose_column = columns.find_column(dose_column) or dose_column
    known_columns = {
        column.casefold(): column for column in (*columns.columns, dose_column) if column not in expression_texts
    }

    def resolve_leaf(leaf: Leaf) -> Column:
        """Return the column that ``leaf`` names, in any letter case."""
        if leaf.name.casefold() not in known_columns:
            hint = suggest_name(leaf.name, known_columns.values())
            raise InputError(f"'{leaf.name}' is neither the dose nor a covariate of the patients. {hint}")
        return Column(known_columns[leaf.name.casefold()], leaf.text if isinstance(leaf, Column) else None)

    formulas = {}
    for column, text in expression_texts.items():
        try:
            expression = substitute_leaves(parse_expression(text), resolve_leaf)
            formulas[column] = Formulas((), (resolve_missing_tests(expression),))
        except ValueError as error:
            problem = f"the model needs a number, so {text[:60]!r} is read as an expression, but {error}"
            raise ModelError(f"[regimen.{name}] covariates {column}", problem) from None
    return BoundRegimen(name, regimen, DoseSchedule.from_regimen(name, regimen, end_time), dose_column, formulas)
