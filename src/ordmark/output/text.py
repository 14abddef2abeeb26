"""Formatting of numbers, tables and lists as plain text."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence

TEXT_LINE_WIDTH = 100
LABEL_WIDTH = 9  # characters before the text of a labeled line
SCIENTIFIC_NOTATION_THRESHOLD = 1e7  # a large number below this is written in full


def format_number(value: float | None, significant_digits: int = 4) -> str:
    """Return ``value`` with ``significant_digits``, or with all its integer digits. None and NaN give a dash."""
    if value is None or math.isnan(value):
        return "-"
    if 10 ** (significant_digits - 1) <= abs(value) < SCIENTIFIC_NOTATION_THRESHOLD:
        return f"{value:.0f}"
    return f"{value:#.{significant_digits}g}".rstrip(".")


def format_estimate_with_interval(estimate: float, lower: float, upper: float) -> str:
    """Return "``estimate`` (``lower`` to ``upper``)", without a NaN interval. A NaN estimate gives a dash."""
    if math.isnan(estimate):
        return "-"
    if math.isnan(lower):
        return _format_short_number(estimate)
    return f"{_format_short_number(estimate)} ({_format_short_number(lower)} to {_format_short_number(upper)})"


def _format_short_number(value: float) -> str:
    """Return ``value`` with three significant digits and no trailing zeros, or with all its integer digits."""
    return f"{value:.0f}" if 999 < abs(value) < SCIENTIFIC_NOTATION_THRESHOLD else f"{value:.3g}"


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left_aligned_columns: Sequence[int] = (0,)
) -> str:
    """Return ``header`` and ``rows`` in columns, aligned right except for the indices in ``left_aligned_columns``."""
    all_rows = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*all_rows, strict=True)]
    alignments = ["<" if index in left_aligned_columns else ">" for index in range(len(widths))]
    lines = []
    for row in all_rows:
        cells = [f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, alignments, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def format_bullet_list(title: str, items: Sequence[str]) -> str:
    """Return ``items`` as a wrapped list under ``title``, or "" if there are none."""
    if not items:
        return ""
    bullets = [textwrap.fill(item, TEXT_LINE_WIDTH, initial_indent="- ", subsequent_indent="  ") for item in items]
    return "\n".join([title, *bullets])


def format_count(count: int, noun: str) -> str:
    """Return ``number`` followed by ``noun``, which is plural unless the number is 1."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_labeled_lines(lines: Iterable[tuple[str, str]]) -> str:
    """Return the (label, text) pairs in ``lines``, with each text wrapped to the right of its label."""
    indent = " " * LABEL_WIDTH
    return "\n".join(
        textwrap.fill(text, TEXT_LINE_WIDTH, initial_indent=label.ljust(LABEL_WIDTH), subsequent_indent=indent)
        for label, text in lines
    )


def format_reason_counts(verb: str, counts: Mapping[str, int]) -> str:
    """Return a clause such as ", 5 excluded (filter: 3, comment: 2)" from ``verb`` and ``counts``, or "" if empty."""
    if not counts:
        return ""
    breakdown = ", ".join(f"{reason}: {count:,}" for reason, count in counts.items())
    return f", {sum(counts.values()):,} {verb} ({breakdown})"
