"""The figures of `explore`, which show the data without any model."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from ordmark.arrays import FloatArray
from ordmark.output import (
    add_legend,
    create_panel_figure,
    format_percent_tick,
    get_level_colors,
    use_plot_style,
    wrap_label,
)

MAX_PLOTTED_SUBJECTS = 40
MAX_PREVALENCE_BINS = 40  # more distinct times than this are grouped into bins of equal width
LAST_SCORE_GAP_FRACTION = 0.25  # a subject's last score is drawn for this fraction of the median gap
DOSE_COLOR = "#D55E00"
DOSE_LANE_OFFSET = -0.42  # in lanes, so that doses are drawn just below the subject's scores
MIN_SHADED_PROPORTION = 1e-3  # the lower end of the heat map's logarithmic colour scale
DARK_CELL_PROPORTION = 0.08  # a cell of the heat map above this is dark enough to need white text


def draw_exploration_figures(
    scores: pd.DataFrame, doses: pd.DataFrame, transitions: pd.DataFrame, score_column: str, time_label: str
) -> dict[str, Figure]:
    """Return the figures by name. Subjects are labelled by their order in ``scores``, and never by their IDs.

    Args:
        scores: One row for each score, with the columns subject, time and level (an index in the scale).
        doses: One row for each period of dosing, with the columns subject, begin, end and dose.
        transitions: The number of times that each level (the row) was followed by each level (the column).
        score_column: The name of the score in titles.
        time_label: The label of the time axis.
    """
    levels = [str(level) for level in transitions.index]
    with use_plot_style():
        return {
            "lanes": _draw_swimlanes(scores, doses, levels, score_column, time_label),
            "prevalence": _draw_prevalence(scores, levels, score_column, time_label),
            "transitions": _draw_transition_heat_map(transitions, levels, score_column),
        }


def _draw_swimlanes(
    scores: pd.DataFrame, doses: pd.DataFrame, levels: list[str], score_column: str, time_label: str
) -> Figure:
    """Draw the ``scores`` and ``doses`` of a selection of subjects, with one horizontal lane for each.

    ``levels`` label the legend, ``score_column`` the title, and ``time_label`` the time axis.
    """
    lane_by_subject = _assign_lanes(scores)
    lane_count = len(lane_by_subject)
    subject_numbers = {subject: number for number, subject in enumerate(scores["subject"].unique(), start=1)}
    title = f"{score_column}: {lane_count} of {len(subject_numbers):,} subjects, from the worst to the mildest"
    figure, (ax,) = create_panel_figure(1, 1, title)
    figure.set_size_inches(9, 1.5 + 0.17 * max(lane_count, 12))

    level_colors = np.array(get_level_colors(len(levels)))
    plotted_scores = scores[scores["subject"].isin(lane_by_subject)]
    score_lanes = plotted_scores["subject"].map(lane_by_subject).astype(float)
    segments = _make_segments(plotted_scores["time"], _find_score_ends(plotted_scores), score_lanes)
    ax.add_collection(LineCollection(segments, colors=level_colors[plotted_scores["level"]], lw=6.5, antialiased=False))
    legend_handles: list[Artist] = [Patch(color=color) for color in level_colors[::-1]]
    legend_labels = levels[::-1]

    plotted_doses = doses[doses["subject"].isin(lane_by_subject)]
    if len(plotted_doses):
        dose_lanes = plotted_doses["subject"].map(lane_by_subject) + DOSE_LANE_OFFSET
        segments = _make_segments(plotted_doses["begin"], plotted_doses["end"], dose_lanes)
        line_widths = 0.4 + 1.8 * plotted_doses["dose"] / doses["dose"].max()
        ax.add_collection(LineCollection(segments, colors=DOSE_COLOR, lw=line_widths, capstyle="projecting"))
        legend_handles.append(Line2D([], [], color=DOSE_COLOR))
        legend_labels.append("dose (thicker is higher)")

    lane_labels = [f"#{subject_numbers[subject]}" for subject in lane_by_subject]
    ax.set_yticks(list(lane_by_subject.values()), lane_labels, fontsize=7)
    ax.autoscale()
    ax.set(xlabel=time_label, ylabel="Subject number", ylim=(-1, lane_count))
    add_legend(figure, legend_handles, legend_labels, "Score")
    return figure


def _assign_lanes(scores: pd.DataFrame) -> dict[str, int]:
    """Return the lane of each subject to plot, from 0 for the mildest ``scores``.

    Subjects are ranked by their highest level, mean level and last time, and are selected at evenly spaced ranks.
    """
    severity = scores.groupby("subject", sort=False).agg(
        highest_level=("level", "max"), mean_level=("level", "mean"), last_time=("time", "max")
    )
    ranked_subjects = severity.sort_values(["highest_level", "mean_level", "last_time"]).index
    ranks = np.unique(np.linspace(0, len(ranked_subjects) - 1, MAX_PLOTTED_SUBJECTS).round().astype(int))
    return {subject: lane_index for lane_index, subject in enumerate(ranked_subjects[ranks])}


def _find_score_ends(scores: pd.DataFrame) -> "pd.Series[float]":
    """Return the time until which each of ``scores`` is drawn: that of the subject's next score, if there is one."""
    times_by_subject = scores.groupby("subject")["time"]
    median_gap = times_by_subject.diff().median()
    typical_gap = median_gap if median_gap > 0 else 1  # the median is NaN if every subject has one score
    return times_by_subject.shift(-1).fillna(scores["time"] + typical_gap * LAST_SCORE_GAP_FRACTION)


def _make_segments(begin: "pd.Series[float]", end: "pd.Series[float]", height: "pd.Series[float]") -> list[FloatArray]:
    """Return the end points of a horizontal line from each ``begin`` to its ``end``, at its ``height``."""
    return list(np.stack([np.c_[begin, height], np.c_[end, height]], axis=1))


def _draw_prevalence(scores: pd.DataFrame, levels: list[str], score_column: str, time_label: str) -> Figure:
    """Draw the proportion of ``scores`` at each of ``levels`` over time, above the number of subjects.

    ``score_column`` labels the title, and ``time_label`` the time axis.
    """
    times = scores["time"]
    bins = times if times.nunique() <= MAX_PREVALENCE_BINS else pd.cut(times, MAX_PREVALENCE_BINS, labels=False)
    bin_times = times.groupby(bins).mean().to_numpy()
    proportion_table = pd.crosstab(bins, scores["level"], normalize="index")
    proportions = proportion_table.reindex(columns=range(len(levels)), fill_value=0).to_numpy()  # (bin, level)
    area_times = bin_times
    if len(bin_times) == 1:  # an area needs two times to have a width
        area_times = bin_times[0] + np.array([-0.5, 0.5])
        proportions = np.repeat(proportions, 2, axis=0)

    title = f"{score_column}: proportion of each score over time"
    figure, (area_ax, count_ax) = create_panel_figure(2, 1, title, panel_height=1.9, sharex=True, height_ratios=[3, 1])
    # The highest level is at the bottom.
    areas = area_ax.stackplot(area_times, proportions.T[::-1], colors=get_level_colors(len(levels))[::-1], lw=0)
    area_ax.set(ylim=(0, 1), xmargin=0, ylabel="Proportion of scores")
    area_ax.yaxis.set_major_formatter(format_percent_tick)
    subject_counts = scores["subject"].groupby(bins).nunique()
    count_ax.plot(bin_times, subject_counts, color="black", lw=1, marker=".", ms=3)
    count_ax.set(xlabel=time_label, ylabel="Subjects", ylim=(0, None), xmargin=0)
    add_legend(figure, areas[::-1], levels, "Score")
    return figure


def _draw_transition_heat_map(transitions: pd.DataFrame, levels: list[str], score_column: str) -> Figure:
    """Draw the counts of ``transitions`` between the ``levels`` of ``score_column``, shaded by proportion of a row."""
    counts = transitions.to_numpy()
    proportions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure, (ax,) = create_panel_figure(1, 1, f"{score_column}: transitions, as counts")
    figure.set_size_inches(max(6.5, 2 + 0.45 * len(levels)), max(4.2, 1 + 0.4 * len(levels)))
    shading = np.where(counts > 0, proportions, np.nan)
    image = ax.imshow(shading, cmap="Blues", norm=LogNorm(MIN_SHADED_PROPORTION, 1), aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        text_color = _choose_text_color(proportions[row, column])
        ax.text(column, row, f"{count:,}", ha="center", va="center", fontsize=8, color=text_color)
    labels = [wrap_label(level, 12) for level in levels]
    ax.set_xticks(range(len(levels)), labels)
    ax.set_yticks(range(len(levels)), labels)
    ax.set(xlabel="Next score", ylabel="Previous score")
    figure.colorbar(image, label="Proportion of the row", format=FuncFormatter(format_percent_tick))
    return figure


def _choose_text_color(proportion: float) -> str:
    """Return a colour that is legible on a cell shaded for ``proportion``, or grey for an empty cell."""
    if proportion > DARK_CELL_PROPORTION:
        return "white"
    return "black" if proportion > 0 else "silver"
