"""The uncertainty of a fit's parameters, from a bootstrap or from sampling importance resampling."""

from typing import TYPE_CHECKING

import pandas as pd

from ordmark.output import Analysis, TextTable, format_interval, format_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RESAMPLING_CAPTIONS = {
    "distributions": "The outermost 1% of the draws are counted in the end bars.",
    "rises": "The OFV increases of the weighted draws follow a chi-square distribution if the log-likelihood is "
    "quadratic. Those of the proposals should lie above them.",
}


class ResamplingResult(Analysis):
    """Draws of a fit's parameters, which `simulate`, `predict` and `trial` accept as ``draws_from``."""

    figure_captions = RESAMPLING_CAPTIONS

    @property
    def parameters(self) -> pd.DataFrame:
        """By parameter, the ``median``, ``se`` and 95% interval of the draws, beside the fit's Wald figures."""
        return self._get_table("parameters").set_index("parameter")

    @property
    def draws(self) -> pd.DataFrame:
        """A row of parameter values for each draw."""
        return self._get_table("draws")

    def format_tables(self) -> list[TextTable]:
        """Return `parameters` as a text table."""
        header = ["Parameter", "Estimate", "Median", "SE", "95% interval", "Wald SE", "Wald interval"]
        rows = [
            [
                str(name),
                format_number(row["estimate"]),
                format_number(row["median"]),
                format_number(row["se"], 3),
                format_interval(row["lower"], row["upper"]),
                format_number(row["wald_se"], 3),
                format_interval(row["wald_lower"], row["wald_upper"]),
            ]
            for name, row in self.parameters.iterrows()
        ]
        return [TextTable(header, rows)]

    def figures(self) -> dict[str, "Figure"]:
        """Return the figure ``distributions``, which has a histogram for each parameter, if there are draws."""
        from ordmark.tools.resampling.figures import draw_parameter_distributions

        if len(self.draws) == 0:
            return {}
        return {"distributions": draw_parameter_distributions(self.draws, self.parameters, self.title)}


class Bootstrap(ResamplingResult):
    """The result of `bootstrap`.

    Attributes:
        about: A sentence that gives the number of samples, the strata, the method and the seed.
        notes: Warnings about the intervals.
    """

    kind = "bootstrap"
    title = "Bootstrap"

    @property
    def samples(self) -> pd.DataFrame:
        """Each sample's ``status`` (converged, boundary or failed), its ``cause`` and its ``ofv``.

        `draws` has the estimates of the samples that did not fail, in the same order.
        """
        return self._get_table("samples")

    def format_tables(self) -> list[TextTable]:
        """Return text tables of the parameters, and of the number of samples with each status and cause."""
        counts = self.samples.groupby(["status", "cause"]).size().sort_values(ascending=False)
        rows = [[status, cause, f"{count:,}"] for (status, cause), count in zip(counts.index, counts, strict=True)]
        return [*super().format_tables(), TextTable(["Status", "Cause", "Samples"], rows, left_column_count=2)]


class Sir(ResamplingResult):
    """The result of `sir`.

    Attributes:
        about: Text that gives the numbers of rounds and draws, the method and the seed.
        notes: Warnings about the intervals.
    """

    kind = "sir"
    title = "Sampling importance resampling"

    @property
    def rounds(self) -> pd.DataFrame:
        """Diagnostics of all ``draws`` up to each round.

        ``effective`` is the effective sample size, ``heaviest`` the largest weight, and ``mean_rise`` the weighted
        mean increase in the OFV. ``undefined`` counts the draws without a likelihood.
        """
        return self._get_table("rounds")

    def format_tables(self) -> list[TextTable]:
        """Return text tables of the parameters and of the rounds."""
        header = ["Round", "Total draws", "Effective", "Largest weight", "Mean OFV increase", "Without likelihood"]
        rows = [
            [
                str(row["round"]),
                f"{row['draws']:,}",
                f"{row['effective']:.0f}",
                f"{row['heaviest']:.1%}",
                f"{row['mean_rise']:.2f}",
                f"{row['undefined']:,}",
            ]
            for row in self.rounds.to_dict("records")
        ]
        return [*super().format_tables(), TextTable(header, rows)]

    def figures(self) -> dict[str, "Figure"]:
        """Return the figures ``distributions`` and ``rises``, which compares the OFV's increases with chi-square."""
        from ordmark.tools.resampling.figures import draw_delta_ofv_quantiles

        parameter_count = self.draws.shape[1]
        return super().figures() | {"rises": draw_delta_ofv_quantiles(self.data_frames["proposals"], parameter_count)}
