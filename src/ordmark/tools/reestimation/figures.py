"""The figures of simulation studies: the distribution of the estimates, and power against sample size."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ordmark.output import (
    add_legend,
    choose_column_count,
    create_panel_figure,
    format_percent_tick,
    get_series_color,
    get_series_marker,
    use_plot_style,
    wrap_label,
)

GROUP_WIDTH = 0.8  # over which the analyses of one sample size are spread; sample sizes are 1 apart
REFERENCE_POWER = 0.8  # the conventional target, which is drawn as a dashed line
MIN_ERROR_AXIS_LIMIT = 0.1  # the axis of the type I error reaches at least this


def draw_estimate_quantiles(fits: pd.DataFrame, table: pd.DataFrame) -> Figure:
    """Return a panel for each parameter in the summary ``table``, with quantiles of its estimates in ``fits``."""
    analyses = list(table["analysis"].unique())
    subject_counts = list(table["subjects"].unique())
    true_values = table.groupby("parameter", sort=False)["truth"].first()
    with use_plot_style():
        figure, axes = create_panel_figure(
            len(true_values),
            choose_column_count(len(true_values)),
            "Estimates: median, interquartile range and central 95%",
            panel_height=1.8,
        )
        for ax, (name, true_value) in zip(axes, true_values.items(), strict=True):
            parameter_rows = fits[(fits["parameter"] == name) & (fits["status"] != "failed")]
            for (analysis, subject_count), rows in parameter_rows.groupby(["analysis", "subjects"]):
                analysis_index = analyses.index(analysis)
                offset = GROUP_WIDTH * ((analysis_index + 1) / (len(analyses) + 1) - 0.5)
                _plot_quantiles(ax, subject_counts.index(subject_count) + offset, rows["estimate"], analysis_index)
            ax.axhline(true_value, color="black", lw=0.7)
            ax.set(title=wrap_label(str(name), 24), xlim=(-0.5, len(subject_counts) - 0.5))
            ax.set_xticks(range(len(subject_counts)), map(str, subject_counts))
        figure.supxlabel("Subjects")
        handles = [*_create_legend_handles(len(analyses)), Line2D([], [], color="black", lw=0.7)]
        add_legend(figure, handles, [*analyses, "true value"])
    return figure


def _plot_quantiles(ax: Axes, position: float, estimates: "pd.Series[float]", analysis_index: int) -> None:
    """Plot the quantiles of ``estimates`` at ``position`` on ``ax``, in the style of analysis ``analysis_index``."""
    color, marker = _get_analysis_style(analysis_index)
    lower, first_quartile, median, third_quartile, upper = estimates.quantile([0.025, 0.25, 0.5, 0.75, 0.975])
    ax.vlines([position, position], [lower, first_quartile], [upper, third_quartile], color=color, lw=[1, 3.5])
    ax.plot(position, median, marker, color=color, mfc="white", ms=5)


def draw_power_curves(table: pd.DataFrame) -> Figure:
    """Return a panel for power and one for type I error, with the rejection rates in ``table`` by sample size."""
    analyses = list(table["analysis"].unique())
    measure_groups = list(table.groupby("measure", sort=False))
    with use_plot_style():
        figure, axes = create_panel_figure(
            len(measure_groups), 2, "Rejection rate of the test, with 95% intervals", panel_height=2.8, sharex=True
        )
        for ax, (measure, measure_rows) in zip(axes, measure_groups, strict=True):
            for analysis_index, (_, rows) in enumerate(measure_rows.groupby("analysis", sort=False)):
                color, marker = _get_analysis_style(analysis_index)
                ax.vlines(rows["subjects"], rows["lower"], rows["upper"], color=color, lw=1)
                ax.plot(rows["subjects"], rows["rate"], marker=marker, color=color, clip_on=False)
            if measure == "power":
                title = "Power"
                reference_rate = REFERENCE_POWER
                axis_limit = 1.0
            else:
                title = "Type I error"
                reference_rate = measure_rows["level"].iloc[0]
                axis_limit = min(max(1.1 * measure_rows["upper"].fillna(0).max(), MIN_ERROR_AXIS_LIMIT), 1)
            ax.axhline(reference_rate, color="black", lw=0.7, ls="--")
            ax.set(title=title, ylim=(0, axis_limit), xlabel="Subjects")
            ax.set_xticks(measure_rows["subjects"].unique())
            ax.yaxis.set_major_formatter(format_percent_tick)
        add_legend(figure, _create_legend_handles(len(analyses)), analyses)
    return figure


def _create_legend_handles(analysis_count: int) -> list[Line2D]:
    """Return a legend handle for each of ``analysis_count`` analyses."""
    styles = [_get_analysis_style(index) for index in range(analysis_count)]
    return [Line2D([], [], color=color, marker=marker) for color, marker in styles]


def _get_analysis_style(analysis_index: int) -> tuple[str, str]:
    """Return the colour and the marker of the analysis at ``analysis_index``. Both sequences repeat."""
    return get_series_color(analysis_index), get_series_marker(analysis_index)
