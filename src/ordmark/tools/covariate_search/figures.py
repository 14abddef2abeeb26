"""The forest plot of a covariate search."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from ordmark.output import PLOT_COLORS, create_panel_figure, use_plot_style, wrap_label


def draw_forest_plot(effects: pd.DataFrame) -> Figure:
    """Return the ratio and the 95% interval of each contrast in ``effects``, on a logarithmic axis."""
    positions = np.arange(len(effects))
    has_interval = effects["lower"].notna().to_numpy()
    rows = effects.to_dict("records")
    contrast_labels = [wrap_label(f"{row['covariate']} on {row['on']}\n{row['contrast']}", 36) for row in rows]
    ratio_labels = [_format_ratio(row["of"], row["ratio"], row["lower"], row["upper"]) for row in rows]
    with use_plot_style():
        figure, (ax,) = create_panel_figure(1, 1, "Covariate effects in the final model")
        figure.set_size_inches(8, 1.4 + 0.42 * len(effects))
        ax.hlines(positions, effects["lower"], effects["upper"], color=PLOT_COLORS[0], lw=2)
        ax.plot(effects["ratio"][has_interval], positions[has_interval], "o", color=PLOT_COLORS[0])
        ax.axvline(1, color="black", lw=0.7)
        ax.set(xscale="log", ylim=(len(effects) - 0.4, -0.6), xlabel="Ratio, with its 95% interval")
        low, high = ax.get_xlim()
        ax.xaxis.set_major_locator(LogLocator(subs=_choose_tick_multiples(high / low)))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.set_yticks(positions, contrast_labels)
        ax.secondary_yaxis("right").set_yticks(positions, ratio_labels)
    return figure


def _format_ratio(ratio_type: str, ratio: float, lower: float, upper: float) -> str:
    """Return the label of a ``ratio`` of ``ratio_type``, such as odds, with an interval from ``lower`` to ``upper``."""
    if np.isnan(lower):
        return "not determined"
    return f"{ratio_type} ratio {ratio:.3g} ({lower:.3g} to {upper:.3g})"


def _choose_tick_multiples(axis_span: float) -> tuple[float, ...]:
    """Return the multiples of each power of 10 that get a tick, on an axis whose ends have the ratio ``axis_span``."""
    if axis_span > 300:
        return (1,)
    if axis_span > 6:
        return (1, 2, 5)
    return (1, 1.2, 1.5, 2, 3, 4, 5, 6, 8)
