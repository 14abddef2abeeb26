"""The base class of results with tables and figures, which exports them and shows them in a notebook."""

import base64
import html
import io
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from ordmark.errors import InputError, format_list
from ordmark.output.files import format_csv, write_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_FORMATS = ("png", "svg", "pdf")
FILE_DPI = 200  # the resolution of an exported figure
EMBEDDED_DPI = 130  # the resolution of a figure in a report or a notebook


class ExportableResult:
    """A result with tidy tables and figures."""

    figure_captions: ClassVar[Mapping[str, str]] = {}  # for a report, by the name of the figure

    def _get_tables(self) -> Mapping[str, pd.DataFrame]:
        """Return the tables that `export` writes, by name."""
        return {}

    def figures(self) -> dict[str, "Figure"]:
        """Return new Matplotlib figures of the result, by name."""
        return {}

    def export(self, directory: str | PathLike[str], *, format: str = "png", overwrite: bool = False) -> list[Path]:
        """Write each table as a CSV file and each figure as an image.

        Args:
            directory: Where to write the files. It is created if necessary.
            format: The format of the figures: ``"png"``, ``"svg"`` or ``"pdf"``.
            overwrite: Replace existing files of the same names.

        Returns:
            The paths of the files.

        Raises:
            InputError: ``format`` is unknown, or a file cannot be written or may not be replaced.
        """
        files = self.render_files(Path(directory), format)
        write_files(files, overwrite=overwrite)
        return list(files)

    def render_files(self, directory: Path, format: str = "png") -> dict[Path, str | bytes]:
        """Return the contents of the files that `export` writes in ``directory``, with figures in ``format``."""
        validate_figure_format(format)
        files: dict[Path, str | bytes] = {}
        for name, table in self._get_tables().items():
            files[directory / f"{name}.csv"] = format_csv(table)
        for name, figure in self.figures().items():
            files[directory / f"{name}.{format}"] = render_figure(figure, format)
        return files

    def _repr_html_(self) -> str:
        images = [
            f'<img src="{encode_figure_data_uri(figure)}" style="max-width: 100%">'
            for figure in self.figures().values()
        ]
        return f"<pre>{html.escape(repr(self))}</pre>{''.join(images)}"


def validate_figure_format(format: str) -> str:
    """Return ``format``, or raise `InputError` if it is not one of `FIGURE_FORMATS`."""
    if format not in FIGURE_FORMATS:
        raise InputError(f"A figure's format is one of {format_list(FIGURE_FORMATS)}, not '{format}'.")
    return format


def render_figure(figure: "Figure", format: str, dpi: int = FILE_DPI) -> bytes:
    """Return the contents of an image file of ``figure``, in ``format`` and at ``dpi`` dots per inch."""
    from ordmark.output.style import use_plot_style  # imports Matplotlib

    buffer = io.BytesIO()
    with use_plot_style():
        figure.savefig(buffer, format=format, dpi=dpi)
    return buffer.getvalue()


def encode_figure_data_uri(figure: "Figure") -> str:
    """Return ``figure`` as a PNG data URI, for the ``src`` attribute of an HTML image."""
    image = render_figure(figure, "png", dpi=EMBEDDED_DPI)
    return f"data:image/png;base64,{base64.b64encode(image).decode()}"
