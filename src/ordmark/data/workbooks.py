"""Excel and OpenDocument workbooks. A numeric cell is a number whatever the decimal mark of the text cells."""

import datetime
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from python_calamine import CalamineWorkbook, CellError

from ordmark.data.delimited import MAX_HEADER_LINE, count_expected_columns
from ordmark.data.table import Table
from ordmark.data.text import format_path
from ordmark.errors import InputError, format_list, suggest_name

MAX_EXACT_INTEGER = 2**53  # a float holds every integer below this exactly


def read_workbook(path: Path, expected: Sequence[str], sheet: str | None) -> Table:
    """Return the rows below the header of ``sheet``, or of the sheet of ``path`` with the most ``expected`` names."""
    source = format_path(path)
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        if sheet is not None and sheet not in workbook.sheet_names:
            raise InputError(f"{source} has no sheet '{sheet}'. {suggest_name(sheet, workbook.sheet_names)}")
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in (workbook.sheet_names if sheet is None else [sheet])
        }
    headers = {name: _find_header(rows, expected) for name, rows in sheets.items()}
    match_counts = {name: count_expected_columns(names, expected) for name, (_, names) in headers.items()}
    max_match_count = max(match_counts.values())
    best_sheets = [name for name, count in match_counts.items() if count == max_match_count]
    if len(best_sheets) > 1 and max_match_count > 0:
        raise InputError(
            f"{source}: the sheets {format_list(best_sheets)} all look like data. Name one under [data] sheet."
        )

    sheet = best_sheets[0]
    source = f"{source}, sheet {sheet}"
    header_index, names = headers[sheet]
    if not any(names):
        raise InputError(f"{source} is empty. It needs a header line and rows of data.")
    header = sheets[sheet][header_index]
    body: Sequence[Sequence[object]] = sheets[sheet][header_index + 1 :]
    rows = {
        line_number: [_convert_cell(cell) for cell in row]
        for line_number, row in enumerate(body, start=header_index + 2)
        if row != header and not str(row[0]).startswith("TABLE NO.")
    }
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=range(len(names)), dtype=object)
    return Table.from_rows(frame, names, source)


def _find_header(rows: Sequence[Sequence[object]], expected: Sequence[str]) -> tuple[int, list[str]]:
    """Return the index and the cells of the first of ``rows`` with the most ``expected`` names."""
    candidates = []
    for index, row in enumerate(rows[:MAX_HEADER_LINE]):
        names = ["" if cell is None else str(cell) for cell in map(_convert_cell, row)]
        candidates.append((index, [names[0].lstrip("#@").strip(), *names[1:]]))

    def rank_candidate(candidate: tuple[int, list[str]]) -> tuple[int, int]:
        """Return the sort key of ``candidate``: its number of expected names, and then of all names."""
        _, names = candidate
        return count_expected_columns(names, expected), sum(1 for name in names if name)

    return max(candidates, key=rank_candidate, default=(0, []))


def _convert_cell(cell: object) -> float | str | None:
    """Return ``cell`` as a number, as None if it is empty, and otherwise as the text that a CSV file would hold."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < MAX_EXACT_INTEGER else cell
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, datetime.timedelta):
        return str(pd.Timedelta(cell))
    if isinstance(cell, int) and not isinstance(cell, bool):
        return cell
    return str(cell).strip() or None
