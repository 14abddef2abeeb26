"""The results of simulation studies: bias and coverage, or power and type I error."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from ordmark.output import Analysis, TextTable, format_estimate_with_interval, format_interval, format_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STUDY_CAPTIONS = {
    "estimates": "Failed fits are excluded.",
    "power": "The dashed lines are at 80% power and at the significance level of the test.",
}


class SimulationStudyResult(Analysis):
    """The fits of simulated studies, and their summary."""

    figure_captions = STUDY_CAPTIONS

    @property
    def table(self) -> pd.DataFrame:
        """The summary, by analysis and number of subjects."""
        return self._get_table("table")

    @property
    def fits(self) -> pd.DataFrame:
        """The result for every simulated study, with the cause of any failure."""
        return self._get_table("fits")


class Reestimation(SimulationStudyResult):
    """The result of `reestimate`: each parameter's bias, RMSE and coverage.

    Attributes:
        about: A sentence that gives the number of studies, the method and the seed.
        notes: Warnings about failed fits, boundary estimates and Monte Carlo error.
    """

    kind = "reestimate"
    title = "Simulation and re-estimation"

    def format_tables(self) -> list[TextTable]:
        """Return `table` as a text table."""
        header = ["Analysis", "Parameter", "Subjects", "Truth", "Mean", "Bias (SE)", "RMSE", "Coverage%"]
        header += ["Boundary", "Failed"]
        rows = [
            [
                row["analysis"],
                row["parameter"],
                f"{row['subjects']:,}",
                format_number(row["truth"]),
                format_number(row["mean"]),
                f"{format_number(row['bias'], 3)} ({format_number(row['bias_se'], 2)})",
                format_number(row["rmse"], 3),
                f"{format_number(100 * row['coverage'], 3)} of {row['intervals']:,}",
                str(row["boundary"]),
                str(row["failed"]),
            ]
            for row in self.table.to_dict("records")
        ]
        return [TextTable(header, rows, left_column_count=2)]

    def figures(self) -> dict[str, "Figure"]:
        """Return the figure ``estimates``, which shows quantiles of each parameter's estimates and its true value."""
        from ordmark.tools.reestimation.figures import draw_estimate_quantiles

        return {"estimates": draw_estimate_quantiles(self.fits, self.table)}


class Power(SimulationStudyResult):
    """The result of `power`: the rejection rates of a likelihood-ratio test, with and without the tested effect.

    Attributes:
        about: Text that gives the number of studies, the method, the seed and the null hypothesis.
        notes: Warnings about failed fits.
    """

    kind = "power"
    title = "Power and type I error"

    def format_tables(self) -> list[TextTable]:
        """Return `table` as a text table."""
        header = ["Analysis", "Measure", "Subjects", "%", "95% interval", "Boundary", "Failed"]
        rows = [
            [
                row["analysis"],
                row["measure"],
                f"{row['subjects']:,}",
                format_estimate_with_interval(100 * row["rate"], math.nan, 0),  # the interval has its own column
                format_interval(100 * row["lower"], 100 * row["upper"], 3),
                str(row["boundary"]),
                str(row["failed"]),
            ]
            for row in self.table.to_dict("records")
        ]
        return [TextTable(header, rows, left_column_count=2)]

    def figures(self) -> dict[str, "Figure"]:
        """Return the figure ``power``, which shows both rejection rates against the number of subjects."""
        from ordmark.tools.reestimation.figures import draw_power_curves

        return {"power": draw_power_curves(self.table)}
