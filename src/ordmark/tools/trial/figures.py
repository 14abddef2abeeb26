"""The figures of simulated trials."""

from typing import Any

import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from ordmark.output import (
    PLOT_COLORS,
    PLOT_MARKERS,
    add_legend,
    create_panel_figure,
    format_percent_tick,
    get_level_colors,
    use_plot_style,
    wrap_label,
)

HELD_COLOR = PLOT_COLORS[1]
ENDED_COLOR = "lightgrey"  # of patients who left the study or stopped the drug
FULL_DOSE_SHADE = 0.85  # a position in the "Blues" color map
DOSE_SHADE_RANGE = 0.55  # how much lighter the lowest dose level is
PANEL_TITLE_WIDTH = 36  # characters
MAX_TRADE_OFF_PANELS = 4
TRADE_OFF_HEADROOM = 1.1  # the factor on the upper limit of the y axis


def plot_trial(table: pd.DataFrame, grades: pd.DataFrame, doses: pd.DataFrame, time_label: str) -> dict[str, Figure]:
    """Return by name the figures of a trial's decision ``table``, ``grades`` and ``doses``, over ``time_label``."""
    with use_plot_style():
        return {
            "grades": _plot_grades(grades, time_label),
            "dose_levels": _plot_dose_levels(doses, time_label),
            "trade_off": _plot_trade_off(table),
        }


def _plot_grades(grades: pd.DataFrame, time_label: str) -> Figure:
    """Return the proportions of patients in ``grades`` against ``time_label``.

    The worst grade lies on the axis, where its proportion is easiest to read.
    """
    levels = [grade for grade in grades["grade"].unique() if grade != "left"]
    colors: dict[str, Any] = dict(reversed(list(zip(levels, get_level_colors(len(levels)), strict=True))))
    if (grades["grade"] == "left").any():
        colors["left"] = ENDED_COLOR
    return _plot_stacked_proportions(grades, "grade", colors, "Grades over time", time_label)


def _plot_dose_levels(doses: pd.DataFrame, time_label: str) -> Figure:
    """Return the proportions of patients in ``doses`` against ``time_label``, with the full dose on the axis."""
    *dose_levels, held_label, stopped_label = doses["dose"].unique()
    colors: dict[str, Any] = {}
    for index, label in enumerate(dose_levels):
        shade = FULL_DOSE_SHADE - DOSE_SHADE_RANGE * index / max(len(dose_levels) - 1, 1)
        colors[label] = colormaps["Blues"](shade)
    colors[held_label] = HELD_COLOR
    colors[stopped_label] = ENDED_COLOR
    return _plot_stacked_proportions(doses, "dose", colors, "Dose levels that the rules allow", time_label)


def _plot_stacked_proportions(
    table: pd.DataFrame, column: str, colors: dict[str, Any], title: str, time_label: str
) -> Figure:
    """Return a panel of stacked areas for each regimen.

    Args:
        table: The proportion of patients by regimen, time and category.
        column: The column of the categories.
        colors: The color of each category, in order from the axis upward.
        title: The title of the figure.
        time_label: The label of the x axis.
    """
    regimen_groups = list(table.groupby("regimen", sort=False))
    categories = list(colors)
    column_count = 2 if len(regimen_groups) in (2, 4) else 3
    figure, panels = create_panel_figure(len(regimen_groups), column_count, title, sharex=True, sharey=True)
    for axes, (regimen, rows) in zip(panels, regimen_groups, strict=True):
        proportions = rows.pivot(index="time", columns=column, values="share")[categories]
        areas = axes.stackplot(
            proportions.index, proportions.to_numpy().T, colors=list(colors.values()), step="post", lw=0
        )
        axes.set(title=wrap_label(str(regimen), PANEL_TITLE_WIDTH), ylim=(0, 1), xmargin=0)
        axes.yaxis.set_major_formatter(format_percent_tick)
    figure.supxlabel(time_label)
    figure.supylabel("Proportion of patients")
    add_legend(figure, areas[::-1], categories[::-1], column.title())
    return figure


def _plot_trade_off(table: pd.DataFrame) -> Figure:
    """Return the first toxicity measures of the decision ``table`` against the mean dose, with their intervals."""
    rows = table.set_index(["measure", "regimen"])
    regimens = list(table["regimen"].unique())
    measures = [measure for measure in table["measure"].unique() if measure.startswith(("ever at", "time at"))]
    measures = measures[:MAX_TRADE_OFF_PANELS]
    title = "Toxicity against dose intensity"
    figure, panels = create_panel_figure(len(measures), 2, title, panel_height=2.5, sharex=True)
    for axes, measure in zip(panels, measures, strict=True):
        handles = []
        for index, regimen in enumerate(regimens):
            dose = rows.loc["mean dose", regimen]
            toxicity = rows.loc[measure, regimen]
            # The markers shift by one each time that the colors repeat, so that the pairs stay distinct.
            repeat_count, color_index = divmod(index, len(PLOT_COLORS))
            color = PLOT_COLORS[color_index]
            marker = PLOT_MARKERS[(index + repeat_count) % len(PLOT_MARKERS)]
            axes.hlines(toxicity["estimate"], dose["lower"], dose["upper"], color=color, lw=1)
            axes.vlines(dose["estimate"], toxicity["lower"], toxicity["upper"], color=color, lw=1)
            handles += axes.plot(dose["estimate"], toxicity["estimate"], marker, color=color, ms=7, clip_on=False)
        axes.set_ylim(0, axes.get_ylim()[1] * TRADE_OFF_HEADROOM)
        axes.set_ylabel(wrap_label(measure.capitalize()))
        if measure.startswith("ever"):
            axes.yaxis.set_major_formatter(format_percent_tick)
    figure.supxlabel("Mean dose given per unit of time")
    add_legend(figure, handles, regimens)
    return figure
