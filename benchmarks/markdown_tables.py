"""Format the benchmarks' results as Markdown tables, a row at a time."""


def format_row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def format_header(*column_names):
    """Return the row of ``column_names`` and the delimiter row below it."""
    delimiters = "|".join("---" for _ in column_names)
    return f"{format_row(*column_names)}\n|{delimiters}|"


def print_row(*cells):
    """Print the row of ``cells`` without buffering, because the next may take minutes."""
    print(format_row(*cells), flush=True)
