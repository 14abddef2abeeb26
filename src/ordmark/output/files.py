"""Writing tables and other output files atomically."""

import codecs
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from ordmark.atomic_write import stage_paths
from ordmark.data import import_optional_module
from ordmark.errors import InputError, format_list

# The first character of a text that a spreadsheet would execute as a formula, unless the text is a signed number.
# It is escaped with an apostrophe. A leading apostrophe is escaped too, so that the escaping can be reversed.
SPREADSHEET_FORMULA_PATTERN = r"^(?![+-](?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$)([=+\-@\t\r'])"
ESCAPED_FORMULA_START = r"'\1"


def format_csv(table: pd.DataFrame, *, include_header: bool = True) -> str:
    """Return ``table`` as CSV with spreadsheet formulas escaped, and with its column names if ``include_header``."""
    escaped_table = table.copy()
    for column_index, dtype in enumerate(table.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            categories = _escape_formulas(dtype.categories.to_series())
            escaped_cells = table.iloc[:, column_index].cat.rename_categories(list(categories))
            escaped_table.isetitem(column_index, escaped_cells.array)
        elif not pd.api.types.is_numeric_dtype(dtype):
            escaped_table.isetitem(column_index, _escape_formulas(table.iloc[:, column_index]).array)
    escaped_table.columns = table.columns.str.replace(SPREADSHEET_FORMULA_PATTERN, ESCAPED_FORMULA_START, regex=True)
    return escaped_table.to_csv(index=False, header=include_header, lineterminator="\r\n")


def _escape_formulas(cells: pd.Series) -> pd.Series:
    """Return ``cells`` as texts, with an apostrophe before each that matches `SPREADSHEET_FORMULA_PATTERN`."""
    return cells.astype("string").str.replace(SPREADSHEET_FORMULA_PATTERN, ESCAPED_FORMULA_START, regex=True)


def write_new_file(path: Path, content: str | bytes) -> None:
    """Write ``content`` to ``path``, which must not exist, and flush it to disk. Text is encoded as UTF-8."""
    with path.open("xb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def write_files(files: Mapping[Path, str | bytes], *, overwrite: bool, protected_paths: Sequence[Path] = ()) -> None:
    """Write the contents of ``files`` to their paths, each atomically, and none until all are complete.

    An existing file is replaced only with ``overwrite``, and never if it is among ``protected_paths``.
    """
    with _stage_output_files(list(files), overwrite=overwrite, protected_paths=protected_paths) as temporary_paths:
        for temporary_path, content in zip(temporary_paths, files.values(), strict=True):
            write_new_file(temporary_path, content)


def write_tables(tables: Mapping[Path, pd.DataFrame], *, overwrite: bool, protected_paths: Sequence[Path] = ()) -> None:
    """Write ``tables`` to their paths as CSV. ``overwrite`` permits replacing any file but the ``protected_paths``."""
    for path in tables:
        if path.suffix.lower() != ".csv":
            raise InputError(f"{path} would be a CSV file. Give it a name that ends in .csv.")
    files = {path: format_csv(table) for path, table in tables.items()}
    write_files(files, overwrite=overwrite, protected_paths=protected_paths)


def stream_table(
    chunks: Iterator[pd.DataFrame], path: Path, *, encoding: str, overwrite: bool, protected_paths: Sequence[Path]
) -> None:
    """Write a table atomically, without holding all of it in memory.

    Args:
        chunks: Consecutive rows of the table.
        path: The file, whose suffix selects CSV or Parquet.
        encoding: The encoding of a CSV file. A character outside it is written as a backslash escape.
        overwrite: Replace an existing file.
        protected_paths: Input files, which are never replaced.
    """
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"{path} must end in .csv or .parquet.")
    with (
        _stage_output_files([path], overwrite=overwrite, protected_paths=protected_paths) as (temporary_path,),
        temporary_path.open("xb") as file,
    ):
        if suffix == ".csv":
            texts = (format_csv(chunk, include_header=index == 0) for index, chunk in enumerate(chunks))
            file.writelines(codecs.iterencode(texts, encoding, "backslashreplace"))
        else:
            _write_parquet(chunks, file)


def _write_parquet(chunks: Iterator[pd.DataFrame], file: BinaryIO) -> None:
    """Write ``chunks`` to ``file`` as one Parquet table, with the schema of the first. Object columns become text."""
    arrow = import_optional_module("pyarrow", "parquet")
    parquet = import_optional_module("pyarrow.parquet", "parquet")
    typed_chunks = (chunk.astype(dict.fromkeys(chunk.select_dtypes(object, exclude="str"), "str")) for chunk in chunks)
    tables = (arrow.Table.from_pandas(chunk, preserve_index=False) for chunk in typed_chunks)
    first_table = next(tables)
    with parquet.ParquetWriter(file, first_table.schema) as writer:
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table)


@contextmanager
def _stage_output_files(
    paths: Sequence[Path], *, overwrite: bool, protected_paths: Sequence[Path]
) -> Iterator[list[Path]]:
    """Yield a temporary path for each of ``paths``, which it replaces if the block succeeds.

    Raises `InputError` if a file exists without ``overwrite``, is among ``protected_paths`` or is part of a saved fit,
    and instead of any `OSError`.
    """
    for path in filter(Path.exists, paths):
        is_protected = any(path.samefile(protected_path) for protected_path in protected_paths)
        is_part_of_fit = (path.parent / "fit.json").exists() and path.suffix != ".html"
        if is_protected or is_part_of_fit:
            raise InputError(f"{path} is one of the inputs, or part of a saved fit. Name a new file.")
        if not overwrite:
            raise InputError(f"{path} exists. Name a new file, or replace it with --overwrite.")
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        with stage_paths(paths) as temporary_paths:
            yield temporary_paths
    except OSError as error:
        raise InputError(
            f"Cannot write {format_list(paths, max_items=2)}: {error.strerror}. Check the directory."
        ) from None
