"""The figure of each check."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.special import ndtri

from ordmark.output import BandPlot, add_legend, create_panel_figure, get_series_color, use_plot_style, wrap_label

SINGLE_MODEL_REPLICATES = (1, 2, 3)  # beside each observed profile; with several models, each shows one replicate
MAX_LEVEL_TICKS = 4  # on the score axis of a profile
MIN_UNMARKED_VISITS = 20  # a profile with fewer visits has a marker at each
QQ_TAIL_POINTS = 150  # a normal quantile plot shows every value in each tail,
QQ_THINNED_POINTS = 300  # and at most this many evenly spaced ranks besides
RESIDUAL_TIME_BINS = 12
RESIDUAL_LAGS = range(1, 7)  # in visits
MIN_RESIDUAL_AXIS_LIMIT = 0.1  # so that noise near 0 is not magnified
NORMAL_QUANTILE_975 = 1.96
HISTOGRAM_BINS = 25
INFLUENTIAL_SUBJECT_COUNT = 10


def draw_check_figure(check_name: str, table: pd.DataFrame, title: str, axis_labels: Mapping[str, str]) -> Figure:
    """Return the figure with ``title`` of the ``table`` of ``check_name``. ``axis_labels`` has "time" and "x"."""
    band_plots = _define_band_plots(axis_labels["x"], axis_labels["time"])
    if check_name in band_plots:
        return band_plots[check_name].draw_figure(table, title)
    with use_plot_style():
        if check_name == "profiles":
            return _draw_profiles(table, title, axis_labels["time"])
        if check_name == "residuals":
            return _draw_residuals(table, title, axis_labels["time"])
        if check_name == "random_effects":
            return _draw_random_effects(table, title)
        return _draw_influence(table, title)


def _define_band_plots(x_label: str, time_label: str) -> dict[str, BandPlot]:
    """Return the layout of each check with bands. ``x_label`` names the binned variable, and ``time_label`` time."""
    by_stratum = {"stratum": "{}"}
    by_level = {**by_stratum, "level": "score {}"}
    by_threshold = {**by_stratum, "level": "{} or higher"}
    by_exit = {**by_stratum, "exit": "{}"}
    by_previous = {"previous": "from {}"}
    by_pair = {**by_previous, "level": "to {}"}
    incidence_label = "Cumulative proportion (Kaplan-Meier)"
    return {
        "vpc": BandPlot(by_level, "x", x_label, "Proportion of scores"),
        "vpc_at_least": BandPlot(by_threshold, "x", x_label, "Proportion of scores"),
        "vpc_previous": BandPlot(by_pair, "x", x_label, "Proportion of next scores"),
        "highest": BandPlot(by_stratum, "level", "Highest score", "Proportion of subjects", "dots"),
        "transitions_mean": BandPlot({}, "stratum", "", "Transitions per subject", "dots", "number"),
        "transitions": BandPlot(by_stratum, "changes", "Number of transitions", "Proportion of subjects", "dots"),
        "pairs": BandPlot(by_previous, "level", "Next score", "Count", "dots", "count"),
        "first_grade": BandPlot(by_threshold, "time", time_label, incidence_label, "step"),
        "episodes": BandPlot(
            by_stratum, "time", f"Duration ({time_label})", "Proportion ongoing (Kaplan-Meier)", "step"
        ),
        "exits": BandPlot(by_exit, "time", time_label, incidence_label, "step"),
    }


def _draw_profiles(table: pd.DataFrame, title: str, time_label: str) -> Figure:
    """Return a figure with ``title`` and a row for each subject in ``table``: its data, and then its replicates.

    ``time_label`` labels the horizontal axis.
    """
    models = list(table["model"].unique())
    subjects = list(table["subject"].unique())
    replicates = SINGLE_MODEL_REPLICATES if len(models) == 1 else (1,)
    columns = [(models[0], 0)]  # replicate 0 is the data
    columns += [(model, replicate) for model in models for replicate in replicates]
    figure, axes = create_panel_figure(
        len(subjects) * len(columns), len(columns), title, panel_height=0.85, sharex=True, sharey=True
    )
    for panel_index, ax in enumerate(axes):
        row_index, column_index = divmod(panel_index, len(columns))
        subject = subjects[row_index]
        model, replicate = columns[column_index]
        is_observed = replicate == 0
        rows = table[(table["subject"] == subject) & (table["model"] == model) & (table["replicate"] == replicate)]
        color = "black" if is_observed else get_series_color(models.index(model))
        marker = "." if len(rows) < MIN_UNMARKED_VISITS else ""
        ax.plot(rows["time"], rows["position"], color=color, lw=1, drawstyle="steps-post", marker=marker)
        ax.tick_params(axis="y", labelsize=7)
        if row_index == 0:
            ax.set_title(wrap_label("observed" if is_observed else f"simulated: {model}", 24))
        if is_observed:
            ax.set_ylabel(wrap_label(f"Subject #{subject}", 8))
    levels = table.drop_duplicates("position").sort_values("position")
    ticks = levels.iloc[:: math.ceil(len(levels) / MAX_LEVEL_TICKS)]
    axes[0].set_yticks(ticks["position"], [wrap_label(label, 10) for label in ticks["level"]])
    figure.supxlabel(time_label)
    return figure


def _draw_residuals(table: pd.DataFrame, title: str, time_label: str) -> Figure:
    """Return a figure with ``title`` of the distribution, trend and autocorrelation of the residuals in ``table``.

    ``time_label`` labels the horizontal axis of the trend.
    """
    figure, (quantile_ax, trend_ax, correlation_ax) = create_panel_figure(3, 3, title, panel_height=2.4)
    for model_index, (_, rows) in enumerate(table.groupby("model", sort=False)):
        residuals = rows["residual"]
        color = get_series_color(model_index)
        _plot_normal_quantiles(quantile_ax, residuals, color)

        time_ranks = rows["time"].rank(method="min")
        bin_indices = pd.qcut(time_ranks, RESIDUAL_TIME_BINS, duplicates="drop", labels=False).fillna(0)
        bins = rows.groupby(bin_indices)
        half_widths = NORMAL_QUANTILE_975 / np.sqrt(bins.size())
        trend_ax.errorbar(
            bins["time"].mean(), bins["residual"].mean(), half_widths, color=color, marker="o", ms=3, lw=1
        )

        by_subject = residuals.groupby(rows["subject"])
        correlations = [(residuals * by_subject.shift(lag)).mean() for lag in RESIDUAL_LAGS]
        correlation_ax.plot(RESIDUAL_LAGS, correlations, color=color, marker="o", ms=3, lw=1)
    quantile_ax.set(title="Distribution", ylabel="Residual")
    trend_ax.set(title="Mean, with its 95% interval", xlabel=time_label)
    correlation_ax.set(title="Autocorrelation within subjects", xlabel="Lag (visits)")
    for ax in (trend_ax, correlation_ax):
        ax.update_datalim([(0, -MIN_RESIDUAL_AXIS_LIMIT), (0, MIN_RESIDUAL_AXIS_LIMIT)], updatex=False)
        ax.autoscale(axis="y")
        ax.axhline(0, color="black", lw=0.7)
    _add_model_legend(figure, list(table["model"].unique()))
    return figure


def _draw_random_effects(table: pd.DataFrame, title: str) -> Figure:
    """Return a figure with ``title`` of the conditional draws and means of each random effect in ``table``."""
    effects = list(table["effect"].unique())
    models = list(table["model"].unique())
    column_count = 4 if len(effects) > 1 else 2
    figure, axes = create_panel_figure(2 * len(effects), column_count, title)
    for (effect, model), rows in table.groupby(["effect", "model"], sort=False):
        quantile_ax = axes[2 * effects.index(effect)]
        histogram_ax = axes[2 * effects.index(effect) + 1]
        color = get_series_color(models.index(model))
        _plot_normal_quantiles(quantile_ax, rows["draw"], color)
        histogram_ax.hist(rows["mean"], bins=HISTOGRAM_BINS, histtype="step", color=color)
        quantile_ax.set(title=wrap_label(str(effect)), ylabel="Conditional draw / SD")
        histogram_ax.set(title=wrap_label(str(effect)), xlabel="Conditional mean", ylabel="Subjects")
    _add_model_legend(figure, models)
    return figure


def _draw_influence(table: pd.DataFrame, title: str) -> Figure:
    """Return a figure with ``title`` and a bar for each of the most influential subjects of each model in ``table``."""
    model_groups = list(table.groupby("model", sort=False))
    figure, axes = create_panel_figure(len(model_groups), 2, title, panel_height=2.6)
    for model_index, (model, rows) in enumerate(model_groups):
        ax = axes[model_index]
        has_distances = "distance" in rows and rows["distance"].notna().all()
        top_rows = rows.head(INFLUENTIAL_SUBJECT_COUNT)[::-1]
        positions = range(len(top_rows))
        bars = ax.barh(positions, top_rows["distance" if has_distances else "ofv"], color=get_series_color(model_index))
        ax.set_yticks(positions, [f"Subject #{subject}" for subject in top_rows["subject"]])
        ax.set_title(wrap_label(str(model)))
        if has_distances:
            shifts = zip(top_rows["parameter"], top_rows["shift"], strict=True)
            ax.bar_label(bars, [f"{name} {shift:+.2f}" for name, shift in shifts], padding=3, fontsize=7.5)
            ax.margins(x=0.35)
            ax.set_xlabel("Change in the estimates on deletion (standard errors)")
        else:
            ax.set_xlabel("Contribution to the OFV")
    return figure


def _plot_normal_quantiles(ax: Axes, values: "pd.Series[float]", color: str) -> None:
    """Plot the sorted ``values`` against standard normal quantiles on ``ax``, in ``color``."""
    all_ranks = np.arange(len(values))
    stride = len(values) // QQ_THINNED_POINTS + 1
    ranks = np.unique(np.r_[all_ranks[:QQ_TAIL_POINTS], all_ranks[-QQ_TAIL_POINTS:], all_ranks[::stride]])
    ax.plot(ndtri((ranks + 0.5) / len(values)), np.sort(values)[ranks], ".", color=color, ms=3)
    ax.axline((0, 0), slope=1, color="black", lw=0.7)
    ax.set_xlabel("Standard normal quantile")


def _add_model_legend(figure: Figure, models: list[str]) -> None:
    """Add the colours of ``models`` to ``figure``, if there are several."""
    if len(models) > 1:
        handles = [Line2D([], [], color=get_series_color(index)) for index in range(len(models))]
        add_legend(figure, handles, models)
