"""The result of `profile`: the lowest OFV with one parameter fixed at each of several values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ordmark.output import format_bullet_list, format_number, format_table, to_json_records

POINT_COLUMNS = ("value", "ofv", "delta_ofv", "converged")  # of the table, before the other parameters' estimates


@dataclass(frozen=True)
class ProfilePoint:
    """The best fit with the profiled parameter fixed at one value.

    Attributes:
        value: The value of the profiled parameter.
        ofv: The lowest OFV at that value, or inf if the model is undefined there.
        converged: Whether the optimization of the other parameters converged.
        estimates: Every parameter's value, by name.
    """

    value: float
    ofv: float
    converged: bool
    estimates: dict[str, float]


@dataclass(frozen=True, repr=False)
class Profile:
    """The profile likelihood of one parameter.

    Attributes:
        parameter: The name of the parameter.
        estimate: Its value in the fit.
        ofv: The OFV of the fit.
        points: The best fit at each value, in increasing order of value. The fit itself is one of them.
        interval: The limits of the 95% profile interval, with None for a limit that was not found. The interval is
            None if the values were specified, or if the profile found a lower OFV than the fit's.
        notes: Why there is no interval, if the parameter was fixed or a lower OFV was found.
    """

    parameter: str
    estimate: float
    ofv: float
    points: tuple[ProfilePoint, ...]
    interval: tuple[float | None, float | None] | None
    notes: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each value, with its OFV, its increase over the fit's OFV, and the other parameters' estimates."""
        rows = [(point.value, point.ofv, point.ofv - self.ofv, point.converged) for point in self.points]
        table = pd.DataFrame(rows, columns=list(POINT_COLUMNS))
        estimates = pd.DataFrame([point.estimates for point in self.points]).drop(columns=self.parameter)
        estimates = estimates.rename(columns={name: f"{name} (parameter)" for name in POINT_COLUMNS})
        return table.join(estimates).replace([np.inf, -np.inf], np.nan)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as ``--json`` prints it."""
        lower_limit, upper_limit = self.interval or (None, None)
        return {
            "parameter": self.parameter,
            "estimate": self.estimate,
            "ofv": self.ofv,
            "lower": lower_limit,
            "upper": upper_limit,
            "points": list(to_json_records(self.table).values()),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        sections = [self._format_points(), self._format_estimate(), format_bullet_list("Notes", self.notes)]
        return "\n\n".join(section for section in sections if section)

    def _format_points(self) -> str:
        """Return `table` as text."""
        table = self.table
        header = [self.parameter, "OFV", "Delta OFV", *table.columns[len(POINT_COLUMNS) :], ""]
        rows = []
        for value, ofv, delta_ofv, is_converged, *estimates in table.itertuples(index=False):
            convergence_cell = "" if is_converged else "not converged"
            estimate_cells = map(format_number, estimates)
            rows.append([format_number(value), f"{ofv:.3f}", f"{delta_ofv:+.3f}", *estimate_cells, convergence_cell])
        return format_table(header, rows, left_aligned_columns=())

    def _format_estimate(self) -> str:
        """Return a line with the estimate, and with the interval if there is one."""
        text = f"{self.parameter} = {format_number(self.estimate)}"
        if self.interval is None:
            return text
        lower_text, upper_text = ("(not found)" if limit is None else format_number(limit) for limit in self.interval)
        return f"{text}; 95% profile interval {lower_text} to {upper_text}"
