"""The binary data files of Parquet, SAS, Stata, SPSS and R, each read by a library that an extra installs."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ordmark.data.table import validate_row_count
from ordmark.data.text import decode_data, format_path
from ordmark.errors import InputError, format_list

R_TIME_UNITS = {"secs": "s", "mins": "min", "hours": "h", "days": "D", "weeks": "W"}  # from R's names to pandas'


def import_optional_module(module: str, extra_name: str) -> Any:
    """Import ``module``, which only the extra ``name`` installs."""
    try:
        return import_module(module)
    except ImportError:
        hint = f'In its clone, run: pip install -e ".[{extra_name}]"'
        raise InputError(f"This needs ordmark's '{extra_name}' extra. {hint}") from None


def _read_parquet(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read the Parquet file ``path`` if its row count is within the limit. Its text is UTF-8 whatever ``encoding``."""
    parquet = import_optional_module("pyarrow.parquet", "parquet")
    with path.open("rb") as file:
        parquet_file = parquet.ParquetFile(file)
        validate_row_count(parquet_file.metadata.num_rows, format_path(path))
        return parquet_file.read(use_pandas_metadata=True).to_pandas()


def _read_with_readstat(function_name: str, path: Path, encoding: str | None) -> pd.DataFrame:
    """Read ``path`` in ``encoding`` with pyreadstat's ``function_name``. A labelled value is read as its code."""
    read_file = getattr(import_optional_module("pyreadstat", "sas"), function_name)
    with path.open("rb") as file:
        return read_file(file, encoding=encoding)[0]


def _read_xport(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read the SAS transport file ``path``. The format records no ``encoding``, so `decode_data` decodes its text."""
    frame = _read_with_readstat("read_xport", path, "ISO-8859-1")  # maps each byte to one character
    for column, cells in frame.items():
        decoded = {
            value: decode_data(value.encode("latin-1"), encoding, format_path(path))
            for value in cells.unique()
            if isinstance(value, str) and not value.isascii()
        }
        if decoded:
            frame[column] = cells.replace(decoded)
    return frame


def _read_r_file(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read the one data frame in ``path``, with ``encoding`` for text that declares none. No R code is run."""
    rdata = import_optional_module("rdata", "r")
    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "Date": lambda days, _: pd.to_datetime(_fill_masked(days), unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(_fill_masked(seconds), unit="s"),
        "difftime": _convert_difftime,
    }
    with warnings.catch_warnings(action="ignore"):  # a class without a constructor, such as a tibble, uses its base
        parsed = rdata.parser.parse_file(path)
        content = rdata.conversion.convert(parsed, constructor_dict=constructors, default_encoding=encoding or "utf-8")
    objects = content if isinstance(content, dict) else {"": content}
    frames = {name: value for name, value in objects.items() if isinstance(value, pd.DataFrame)}
    if len(frames) != 1:
        contents = f"the data frames {format_list(frames)}" if frames else "no data frame"
        raise InputError(f"{format_path(path)} holds {contents}. Save one data frame with saveRDS.")
    return next(iter(frames.values()))


def _convert_difftime(values: np.ndarray, attributes: Mapping[str, Any]) -> pd.TimedeltaIndex:
    """Return the ``values`` of an R difftime as durations, in the units that its ``attributes`` give."""
    unit: Any = R_TIME_UNITS[attributes["units"][0]]
    return pd.to_timedelta(_fill_masked(values), unit=unit)


def _fill_masked(values: np.ndarray) -> np.ndarray:
    """Return ``values`` as floats, with NaN for R's NA."""
    return np.ma.filled(values.astype(float), np.nan)


# By extension, a function of the path and of [data] encoding.
BINARY_READERS: dict[str, Callable[[Path, str | None], pd.DataFrame]] = {
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".xpt": _read_xport,
    ".sas7bdat": partial(_read_with_readstat, "read_sas7bdat"),
    ".dta": partial(_read_with_readstat, "read_dta"),
    ".sav": partial(_read_with_readstat, "read_sav"),
    ".rds": _read_r_file,
    ".rda": _read_r_file,
    ".rdata": _read_r_file,
}
