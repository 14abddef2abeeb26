"""The figures of a bootstrap and of sampling importance resampling."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.special import chdtri

from ordmark.output import (
    PLOT_COLORS,
    add_legend,
    choose_column_count,
    create_panel_figure,
    use_plot_style,
    wrap_label,
)

HISTOGRAM_BINS = 25
HISTOGRAM_QUANTILES = [0.005, 0.995]  # draws beyond these are counted in the outermost bins
INTERVAL_ROWS_PER_HEIGHT = 14  # intervals are drawn below a histogram, this many to its height
PROPOSAL_COLORS = PLOT_COLORS[1:7]


def draw_parameter_distributions(draws: pd.DataFrame, parameters: pd.DataFrame, title: str) -> Figure:
    """Return a histogram of each column of ``draws``, with its estimate and intervals from ``parameters``.

    ``title`` names the analysis.
    """
    parameter_count = draws.shape[1]
    with use_plot_style():
        figure, axes = create_panel_figure(
            parameter_count,
            choose_column_count(parameter_count),
            f"{title}: the parameters' distributions",
            panel_height=1.6,
        )
        for ax, (name, values) in zip(axes, draws.items(), strict=True):
            _plot_distribution(ax, values, parameters.T[name])
            ax.set_title(wrap_label(str(name), 24))
        handles = [Line2D([], [], color=color, lw=2) for color in ("black", *PLOT_COLORS[:2])]
        add_legend(figure, handles, ["estimate", "95% of the draws", "Wald interval"])
    return figure


def _plot_distribution(ax: Axes, values: "pd.Series[float]", summary: "pd.Series[float]") -> None:
    """Plot on ``ax`` the histogram of one parameter's ``values``, with the estimate and intervals in ``summary``."""
    low, high = values.quantile(HISTOGRAM_QUANTILES)
    counts, _, _ = ax.hist(values.clip(low, high), HISTOGRAM_BINS, color=PLOT_COLORS[0], alpha=0.4)
    ax.axvline(summary["estimate"], color="black", lw=1)
    for interval_index, columns in enumerate((["lower", "upper"], ["wald_lower", "wald_upper"])):
        limits = summary[columns].clip(2 * low - high, 2 * high - low)  # at most the histogram's width beyond it
        height = -np.max(counts) * (interval_index + 1) / INTERVAL_ROWS_PER_HEIGHT
        ax.plot(limits, [height, height], PLOT_COLORS[interval_index], lw=2.5)
    ax.set_yticks([])
    ax.xaxis.set_major_locator(MaxNLocator(3))
    ax.spines["left"].set_visible(False)


def draw_delta_ofv_quantiles(proposals: pd.DataFrame, degrees_of_freedom: int) -> Figure:
    """Return the quantiles of the OFV's increase at the draws in ``proposals``, by round and after weighting.

    If the likelihood is quadratic, the weighted draws follow chi-square with ``degrees_of_freedom``. The curves of the
    proposals should lie above theirs.
    """
    probabilities = np.linspace(0.005, 0.985, 99)
    draws = proposals.dropna(subset="rise")
    with use_plot_style():
        figure, (ax,) = create_panel_figure(1, 1, "Increase in the OFV at the draws")
        lines = {}
        chi_square_quantiles = chdtri(degrees_of_freedom, 1 - probabilities)
        lines[f"chi-square, {degrees_of_freedom} df"] = ax.plot(probabilities, chi_square_quantiles, "k", lw=1)[0]
        for round_index, (round_number, round_draws) in enumerate(draws.groupby("round")):
            quantiles = np.quantile(round_draws["rise"], probabilities)
            color = PROPOSAL_COLORS[round_index % len(PROPOSAL_COLORS)]
            lines[f"proposal {round_number}"] = ax.plot(probabilities, quantiles, "--", color=color, lw=1)[0]
        weighted_quantiles = np.quantile(draws["rise"], probabilities, weights=draws["weight"], method="inverted_cdf")
        lines["weighted"] = ax.plot(probabilities, weighted_quantiles, color=PLOT_COLORS[0], lw=2)[0]
        y_limits = (min(weighted_quantiles[0], 0), 2 * abs(weighted_quantiles[-1]))
        ax.set(xlabel="Cumulative probability", ylabel="OFV minus the fit's OFV", ylim=y_limits)
        add_legend(figure, list(lines.values()), list(lines))
    return figure
