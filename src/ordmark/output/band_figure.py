"""Figures of intervals in panels: a band for each model, with the observed values drawn over them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from ordmark.output.style import (
    PANEL_HEIGHT_INCHES,
    USUAL_MAX_COLUMNS,
    add_legend,
    create_panel_figure,
    format_percent_tick,
    get_series_color,
    get_series_marker,
    use_plot_style,
    wrap_label,
)

MAX_FACET_COLUMNS = 5  # a last facet with up to this many values can have a column for each
MAX_NARROW_FACET_VALUES = 3  # a last facet with no more values is too narrow to set the columns of a dense figure
DENSE_PANEL_COUNT = 18  # a figure with more panels is dense
DENSE_COLUMN_COUNT = 6
SHORT_PANEL_HEIGHT_INCHES = 1.6  # in a figure with more than `USUAL_MAX_COLUMNS` columns
TITLE_CHARACTERS_PER_ROW = 110  # divided among the panels of a row

DODGE_WIDTH = 0.6  # the part of a category's unit width in which the models' dots are spread
MAX_BAR_WIDTH_POINTS = 9
TOTAL_BAR_WIDTH_POINTS = 60  # divided among the interval bars of a panel
CATEGORY_LABEL_WIDTH = 16  # characters in a line
MAX_UNROTATED_CATEGORIES = 4  # labels are rotated if there are more categories than this ...
MAX_UNROTATED_CHARACTERS = 24  # ... and they have more characters than this in total

HIGH_PROPORTION = 0.8  # if all proportions exceed this, as those of an unchanged score do, the y axis omits 0
MIN_Y_RANGE = 0.01  # the range of a y axis whose values are all 0, and the least range below 1


@dataclass(frozen=True)
class BandPlot:
    """The layout of a figure of bands.

    Its table has the columns ``model``, ``lower``, ``median`` and ``upper``, and optionally ``observed`` and
    ``at_risk``.

    Attributes:
        facets: The columns whose values define the panels, each with the format string of its title.
        x_column: The column on the x axis.
        x_label: The label of the x axis.
        y_label: The label of the y axis.
        kind: "line" or "step" for a numeric x axis, and "dots" for a categorical one.
        y_scale: "proportion" for ticks in percent, "number" for a linear axis, and "count" for a logarithmic one.
        legend_title: What the bands are.
    """

    facets: Mapping[str, str]
    x_column: str
    x_label: str
    y_label: str
    kind: Literal["line", "step", "dots"] = "line"
    y_scale: Literal["proportion", "number", "count"] = "proportion"
    legend_title: str = "95% band"

    def draw_figure(self, table: pd.DataFrame, title: str) -> Figure:
        """Return the figure of ``table``, under ``title``."""
        if self.facets:
            panels = list(table.groupby(list(self.facets), sort=False))
            last_facet_size = table[list(self.facets)[-1]].nunique()
        else:
            panels = [((), table)]
            last_facet_size = 1
        column_count = _choose_grid_columns(len(panels), last_facet_size)
        grid_indices = _assign_grid_indices(len(panels), last_facet_size, column_count)
        models = list(table["model"].unique())

        with use_plot_style():
            figure, axes = self._create_grid(grid_indices, column_count, title)
            for ax, (facet_values, panel_table) in zip(axes, panels, strict=True):
                ax.set_title(self._format_panel_title(facet_values, column_count))
                self._draw_panel(ax, panel_table, models)
            # This comes after all panels are drawn, since it needs the final limits of their shared x axis.
            if "at_risk" in table:
                for ax, (_, panel_table) in zip(axes, panels, strict=True):
                    if panel_table["level"].iloc[0] == table["level"].iloc[0]:
                        _label_at_risk_counts(ax, panel_table[panel_table["model"] == models[0]], column_count)
            figure.supxlabel(self.x_label)
            figure.supylabel(self.y_label)
            self._add_legend(figure, models, has_bands=table["lower"].count() > 0, has_observed="observed" in table)
        return figure

    @property
    def _draw_style(self) -> Literal["steps-post", "default"]:
        return "steps-post" if self.kind == "step" else "default"

    @property
    def _observed_marker(self) -> str:
        return "" if self.kind == "step" else "o"

    def _create_grid(self, grid_indices: Sequence[int], column_count: int, title: str) -> tuple[Figure, list[Axes]]:
        """Return a figure with ``title`` and ``column_count`` columns, and its only axes: those at ``grid_indices``."""
        panel_height = SHORT_PANEL_HEIGHT_INCHES if column_count > USUAL_MAX_COLUMNS else PANEL_HEIGHT_INCHES
        figure, axes = create_panel_figure(
            grid_indices[-1] + 1,
            column_count,
            title,
            panel_height=panel_height,
            sharex=True,
            sharey=self.kind == "dots",
        )
        for unused_index in set(range(len(axes))) - set(grid_indices):
            axes[unused_index].remove()
        return figure, [axes[index] for index in grid_indices]

    def _format_panel_title(self, facet_values: Sequence[object], column_count: int) -> str:
        """Return the title of the panel of ``facet_values``, wrapped to fit one of ``column_count`` columns."""
        patterns = self.facets.values()
        names = [pattern.format(value) for pattern, value in zip(patterns, facet_values, strict=True) if value]
        separator = "\n" if "stratum" in self.facets else " "
        return wrap_label(separator.join(names), TITLE_CHARACTERS_PER_ROW // column_count)

    def _add_legend(self, figure: Figure, models: list[str], *, has_bands: bool, has_observed: bool) -> None:
        """Add a legend of ``models`` to ``figure``, with bands if ``has_bands`` and the data if ``has_observed``."""
        handles: list[Any] = []
        labels = list(models)
        for model_index in range(len(models)):
            color = get_series_color(model_index)
            marker = get_series_marker(model_index) if self.kind == "dots" else ""
            line = Line2D([], [], color=color, marker=marker, markersize=4)
            handles.append((Patch(color=color, alpha=0.3, linewidth=0), line) if has_bands else line)
        if has_observed:
            line_style = "" if self.kind == "dots" else "-"
            handles.append(
                Line2D([], [], color="black", marker=self._observed_marker, markersize=4, ls=line_style, linewidth=1)
            )
            labels.append("observed")
        add_legend(figure, handles, labels, self.legend_title if has_bands else None)

    def _draw_panel(self, ax: Axes, table: pd.DataFrame, models: list[str]) -> None:
        """Draw on ``ax`` the band of each of ``models`` in one panel's ``table``, and the observed values."""
        for model_index, model in enumerate(models):
            self._draw_band(ax, table[table["model"] == model], model_index, len(models))
        first_model_rows = table[table["model"] == table["model"].iloc[0]]
        if "observed" in table:
            self._draw_observed(ax, first_model_rows)
        if self.kind == "dots":
            _label_categories(ax, first_model_rows[self.x_column])
        if table["median"].isna().all():
            ax.text(0.5, 0.5, "no data", ha="center", va="center", transform=ax.transAxes, color="grey")
        self._format_y_axis(ax)
        self._set_y_limits(ax, table)

    def _draw_band(self, ax: Axes, rows: pd.DataFrame, model_index: int, model_count: int) -> None:
        """Draw on ``ax`` the median and the interval in ``rows``, those of model ``model_index`` of ``model_count``."""
        color = get_series_color(model_index)
        x_values: Any
        if self.kind == "dots":
            x_values = np.arange(len(rows)) + DODGE_WIDTH * ((model_index + 1) / (model_count + 1) - 0.5)
        else:
            x_values = rows[self.x_column]
        if self.kind == "dots" or len(rows) == 1:
            bar_width = min(MAX_BAR_WIDTH_POINTS, TOTAL_BAR_WIDTH_POINTS / max(len(rows), 1) / model_count)
            ax.vlines(x_values, rows["lower"], rows["upper"], color=color, alpha=0.35, linewidth=bar_width)
            ax.plot(x_values, rows["median"], get_series_marker(model_index), color=color, markersize=3.5)
        else:
            step: Literal["post"] | None = "post" if self.kind == "step" else None
            ax.fill_between(x_values, rows["lower"], rows["upper"], color=color, alpha=0.25, linewidth=0, step=step)
            ax.plot(x_values, rows["median"], color=color, linewidth=1.2, drawstyle=self._draw_style)

    def _draw_observed(self, ax: Axes, rows: pd.DataFrame) -> None:
        """Draw the observed values of ``rows`` on ``ax``, in black."""
        if self.kind == "dots":
            ax.plot(np.arange(len(rows)), rows["observed"], "o", color="black", markersize=4)
        else:
            ax.plot(
                rows[self.x_column],
                rows["observed"],
                color="black",
                linewidth=1,
                marker=self._observed_marker,
                markersize=2.5,
                drawstyle=self._draw_style,
            )

    def _format_y_axis(self, ax: Axes) -> None:
        """Set the scale and the ticks of the y axis of ``ax``."""
        if self.y_scale == "count":
            ax.set_yscale("symlog", linthresh=1, linscale=0.4)
            ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        elif self.y_scale == "proportion":
            ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            ax.yaxis.set_major_formatter(format_percent_tick)

    def _set_y_limits(self, ax: Axes, table: pd.DataFrame) -> None:
        """Set the y limits of ``ax`` to cover ``table`` with a margin: from 0, or for high proportions up to 1."""
        values = table.filter(["lower", "median", "upper", "observed"])
        minimum = values.min().min()
        maximum = values.max().max()
        if self.kind == "dots" and self.y_scale != "count":
            ax.update_datalim([(0, 0)])
            ax.autoscale(axis="y")
        elif self.y_scale == "proportion" and minimum > HIGH_PROPORTION:
            y_range = max(1 - minimum, MIN_Y_RANGE)
            ax.set_ylim(1 - 1.1 * y_range, 1 + 0.03 * y_range)
        elif self.kind != "dots":
            y_range = maximum if maximum > 0 else MIN_Y_RANGE
            ax.set_ylim(-0.03 * y_range, 1.06 * y_range)


def _choose_grid_columns(panel_count: int, last_facet_size: int) -> int:
    """Return the number of columns for ``panel_count`` panels, which is ``last_facet_size`` where that fits."""
    is_dense = panel_count > DENSE_PANEL_COUNT
    is_too_narrow = is_dense and last_facet_size <= MAX_NARROW_FACET_VALUES
    if 1 < last_facet_size <= MAX_FACET_COLUMNS and not is_too_narrow:
        return last_facet_size
    return DENSE_COLUMN_COUNT if is_dense else min(panel_count, USUAL_MAX_COLUMNS)


def _assign_grid_indices(panel_count: int, last_facet_size: int, column_count: int) -> list[int]:
    """Return the row-major index of each of ``panel_count`` panels in a grid with ``column_count`` columns.

    If the panels form complete strata of ``last_facet_size`` each, every stratum starts a new row.
    """
    cells_per_stratum = last_facet_size
    if last_facet_size > 1 and panel_count % last_facet_size == 0:
        cells_per_stratum = math.ceil(last_facet_size / column_count) * column_count
    return [index // last_facet_size * cells_per_stratum + index % last_facet_size for index in range(panel_count)]


def _label_categories(ax: Axes, labels: pd.Series) -> None:
    """Put ``labels`` at 0, 1, ... on the x axis of ``ax``. An empty label is that of the only stratum."""
    ax.set_xticks(range(len(labels)), [wrap_label(label or "all", CATEGORY_LABEL_WIDTH) for label in labels])
    ax.set_xlim(-0.6, len(labels) - 0.4)
    if len(labels) > MAX_UNROTATED_CATEGORIES and labels.str.len().sum() > MAX_UNROTATED_CHARACTERS:
        ax.tick_params(axis="x", labelrotation=60)


def _label_at_risk_counts(ax: Axes, rows: pd.DataFrame, column_count: int) -> None:
    """Write the subject counts of ``rows`` above ``ax``, as many as fit in one of ``column_count`` columns."""
    label_length = len(str(rows["at_risk"].max())) + len("n= ")
    # The fraction of a panel's width that a label needs. It grows faster than the number of columns, since each
    # panel's axis takes some of the figure's width.
    width_fraction = label_length * column_count * (10 + column_count) / 1000
    min_spacing = width_fraction * np.ptp(ax.get_xlim())
    positions: list[float] = []
    labels = []
    for position, subject_count in zip(rows["x"], rows["at_risk"], strict=True):
        if not positions or position - positions[-1] >= min_spacing:
            positions.append(position)
            labels.append(f"n={subject_count}")
    top_axis = ax.secondary_xaxis("top")
    top_axis.set_xticks(positions, labels, fontsize=7, color="dimgrey")
    top_axis.tick_params(length=0, pad=1)
    top_axis.spines["top"].set_visible(False)
