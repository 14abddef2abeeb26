"""The building blocks of an HTML report, and their rendering by a template that escapes every text."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2

from ordmark.output.disclosure import Redactor
from ordmark.output.equations import format_equations
from ordmark.spec import Model


class PageBlock(NamedTuple):
    """One element of a report's section. The template renders the fields that are not empty, in this order.

    Attributes:
        heading: A subheading.
        text: A paragraph.
        is_alert: Whether the paragraph is highlighted.
        lines: Preformatted lines.
        header: The column names of a table.
        rows: The cells of the table.
        left_column_count: How many of its first columns are aligned left.
        image: The data URI of a figure.
        caption: The caption of the figure.
    """

    heading: str = ""
    text: str = ""
    is_alert: bool = False
    lines: Sequence[str] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    left_column_count: int = 1
    image: str = ""
    caption: str = ""


def build_equation_blocks(model: Model) -> list[PageBlock]:
    """Return a block for each group of equations of ``model``."""
    return [PageBlock(heading=heading, lines=lines) for heading, lines in format_equations(model).items()]


def render_page(title: str, sections: Mapping[str, Sequence[PageBlock]], footer: str, redactor: Redactor) -> str:
    """Return the HTML page with ``title``, ``sections`` by heading, and ``footer``.

    Every paragraph and table cell is passed through ``redactor``.
    """
    template_text = files(__package__).joinpath("page.html").read_text("utf-8")
    template = jinja2.Template(template_text, autoescape=True, trim_blocks=True)
    return template.render(title=title, sections=sections, footer=footer, redact=redactor.redact_message)
