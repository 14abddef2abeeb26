"""The entry point for every kind of data file and data frame."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pandas as pd

from ordmark.data.binary import BINARY_READERS
from ordmark.data.cells import CellRules, drop_duplicate_columns, infer_column_types, mask_missing, normalize_ids
from ordmark.data.comments import drop_comments
from ordmark.data.decimals import normalize_decimals
from ordmark.data.delimited import read_delimited
from ordmark.data.table import Table
from ordmark.data.text import format_path, read_data_text
from ordmark.data.workbooks import read_workbook
from ordmark.errors import InputError

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xls", ".ods")
DATA_EXTENSIONS = (".csv", ".tsv", ".gz", *WORKBOOK_EXTENSIONS, *BINARY_READERS)
MAX_REASON_LENGTH = 200  # characters of a library's error message that are quoted


class PolarsFrame(Protocol):
    """The part of a Polars DataFrame that is used, so that Polars need not be imported."""

    def get_columns(self) -> Sequence[Any]: ...


DataSource: TypeAlias = pd.DataFrame | PolarsFrame | str | PathLike[str]


def read_table(
    source: DataSource | None,
    *,
    expected_columns: Sequence[str],
    text_columns: Sequence[str],
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    rules: CellRules | None = None,
) -> Table:
    """Read a data set, without its comment rows and with its missing cells empty.

    Args:
        source: A path or a data frame.
        expected_columns: The column names that identify the header.
        text_columns: The columns whose cells are never converted to numbers.
        decimal: The decimal mark of the text cells of a text file or workbook, or None to infer it.
        sheet: The sheet of a workbook, or None to find it by its header.
        encoding: The encoding of the file's text, or None for the default of its format.
        rules: What the model specifies about the cells. By default the first of ``text_columns`` is the ID column.
    """
    rules = rules or CellRules(id_column=next(iter(text_columns), ""))
    path = Path(source) if isinstance(source, str | PathLike) else None
    extension = path.suffix.lower() if path else ""
    has_column_types = path is None or extension in BINARY_READERS
    if path is None:
        table = drop_comments(Table.from_frame(_convert_frame(source)), rules)
    elif extension in BINARY_READERS:
        with _translate_errors(path):
            table = Table.from_frame(BINARY_READERS[extension](path, encoding))
        row_numbers = table.frame.index + 1
        table = Table(table.frame.set_axis(row_numbers), format_path(path), row_noun="row")
        table = drop_comments(table, rules)
    elif extension in WORKBOOK_EXTENSIONS:
        with _translate_errors(path):
            table = read_workbook(path, expected_columns, sheet)
        table = normalize_decimals(drop_comments(table, rules), decimal, text_columns)
    else:
        text = read_data_text(path, encoding)
        table = read_delimited(
            text,
            format_path(path),
            expected_columns=expected_columns,
            text_columns=text_columns,
            decimal=decimal,
            rules=rules,
        )
    table = mask_missing(table, rules)
    if not has_column_types:
        table = infer_column_types(table, text_columns)
    return normalize_ids(drop_duplicate_columns(table), rules)


def _convert_frame(source: object) -> pd.DataFrame:
    """Return the pandas or Polars frame ``source`` as a pandas frame, without requiring pyarrow."""
    if isinstance(source, pd.DataFrame):
        return source
    if not hasattr(source, "get_columns"):
        raise InputError("Give the data: the path of a file or, in Python, a pandas or Polars DataFrame.")
    columns = {}
    for column in source.get_columns():
        columns[column.name] = column.to_numpy()
        if type(column.dtype).__name__ == "Enum":
            columns[column.name] = pd.Categorical(column.to_numpy(), list(column.dtype.categories), ordered=True)
    return pd.DataFrame(columns)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert to `InputError` any exception that a library raises for the file at ``path``."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = str(error).strip()[:MAX_REASON_LENGTH] if path.exists() else "there is no such file"
        raise InputError(
            f"Cannot read {format_path(path)} as {path.suffix}: {reason}. Check the file, or export it again."
        ) from None
