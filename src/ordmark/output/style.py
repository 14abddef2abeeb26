"""The style of all figures. It applies only inside `use_plot_style`, so the user's own settings are unchanged."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# The palette of Okabe and Ito, whose colors remain distinguishable with color blindness.
PLOT_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#F0E442")
PLOT_MARKERS = "osD^vP<>"

FIGURE_WIDTH_INCHES = 9.0
SINGLE_COLUMN_WIDTH_INCHES = 6.5
PANEL_HEIGHT_INCHES = 2.1
SINGLE_PANEL_HEIGHT_INCHES = 3
MARGIN_HEIGHT_INCHES = 1.1  # added to the height of the panels, for the title and the axis label
USUAL_MAX_COLUMNS = 4

# The lengths of lines of text, in characters.
TITLE_WIDTH = 90
SINGLE_COLUMN_TITLE_WIDTH = 65
LEGEND_LABEL_WIDTH = 18

MATPLOTLIB_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar sign in a user's label is literal
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 11,
    "figure.labelsize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply `MATPLOTLIB_RC_PARAMS` inside the block, and silence warnings about glyphs that the font lacks."""
    with matplotlib.rc_context(MATPLOTLIB_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def create_panel_figure(
    panel_count: int, column_count: int, title: str, *, panel_height: float = PANEL_HEIGHT_INCHES, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of panels, and their axes in row-major order.

    Args:
        panel_count: The number of panels. The unused cells of the last row are removed.
        column_count: The maximum number of panels in a row.
        title: The title of the figure.
        panel_height: The height of a row in inches, if there is more than one panel.
        **sharing: Options of `Figure.subplots`, such as ``sharex`` and ``sharey``.
    """
    row_count = math.ceil(panel_count / column_count)
    column_count = min(column_count, panel_count)
    width = FIGURE_WIDTH_INCHES if column_count > 1 else SINGLE_COLUMN_WIDTH_INCHES
    title_width = TITLE_WIDTH if column_count > 1 else SINGLE_COLUMN_TITLE_WIDTH
    row_height = panel_height if panel_count > 1 else SINGLE_PANEL_HEIGHT_INCHES

    figure = Figure((width, MARGIN_HEIGHT_INCHES + row_height * row_count), layout="constrained")
    figure.suptitle(textwrap.fill(title, title_width), x=0.01, ha="left", fontweight="bold")
    axes = list(np.ravel(figure.subplots(row_count, column_count, **sharing)))
    for unused_index in range(panel_count, len(axes)):
        axes[unused_index].remove()
        axes[unused_index - column_count].tick_params(labelbottom=True)  # the panel above now ends its column
    return figure, axes[:panel_count]


def choose_column_count(panel_count: int) -> int:
    """Return the fewest columns that hold ``count`` panels in as few rows as `USUAL_MAX_COLUMNS` columns do."""
    row_count = math.ceil(panel_count / USUAL_MAX_COLUMNS)
    return math.ceil(panel_count / row_count)


def get_level_colors(level_count: int) -> list[Any]:
    """Return colors for ``count`` ordered levels, from light to dark."""
    return list(matplotlib.colormaps["YlGnBu"](np.linspace(0.1, 1, level_count)))


def add_legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str], title: str | None = None) -> None:
    """Add a legend of ``handles`` under ``title``, to the right of the panels of ``figure``.

    The ``labels`` are explicit because Matplotlib omits an artist whose own label starts with an underscore.
    """
    wrapped_labels = [wrap_label(label, LEGEND_LABEL_WIDTH) for label in labels]
    figure.legend(handles, wrapped_labels, loc="outside right center", title=title)


def wrap_label(text: str, width: int = 30) -> str:
    """Return ``text`` with each of its lines wrapped at ``width`` characters, and truncated after three lines."""
    return "\n".join(textwrap.fill(line, width, max_lines=3, placeholder="...") for line in str(text).split("\n"))


def format_percent_tick(proportion: float, position: object = None) -> str:
    """Return ``proportion`` as a percentage. Matplotlib also passes a tick's ``position``, which is ignored."""
    percentage = round(100 * proportion, 8) + 0  # removes rounding error, and adding 0 turns -0.0 into 0.0
    return f"{percentage:g}%"


def get_series_color(series_index: int) -> str:
    """Return the color of the model or analysis at ``series_index``. The palette repeats."""
    return PLOT_COLORS[series_index % len(PLOT_COLORS)]


def get_series_marker(series_index: int) -> str:
    """Return the marker of the model or analysis at ``series_index``. The markers repeat."""
    return PLOT_MARKERS[series_index % len(PLOT_MARKERS)]
