"""Reading a saved fit of any format version. `ordmark.fits.saving` writes it."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ordmark.errors import InputError
from ordmark.fits.fit import Fit
from ordmark.fits.migration import migrate_fit, migrate_study_summary, specify_terminal_events
from ordmark.fits.saved_rows import parse_saved_rows
from ordmark.fits.saving import FIT_FORMAT_VERSION, compute_checksum
from ordmark.fits.schema import decode_fit_fields
from ordmark.spec import Model


def load(directory: str | PathLike[str]) -> Fit:
    """Read a saved fit, from this release or an earlier one. Loading executes no code from the files.

    Args:
        directory: The directory that `Fit.save` or ``--out`` wrote.

    Returns:
        The fit, with its model and data.

    Raises:
        InputError: ``directory`` holds no fit, its files are damaged or were edited, or a newer release wrote it.
    """
    path = Path(directory)
    if not (path / "fit.json").is_file():
        raise InputError(f"{path} is not a saved fit: it has no fit.json. Name a directory that --out wrote.")
    try:
        return _read_fit(path)
    except InputError:  # a ValueError, which already has its own message
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"{type(error).__name__}: {str(error).splitlines()[0]}"
        raise InputError(f"{path} is damaged ({reason}). Restore it from a copy, or fit again.") from None


def _read_fit(directory: Path) -> Fit:
    """Return the fit in ``directory``, migrated to the current format."""
    document = json.loads((directory / "fit.json").read_bytes())
    format_version = document["format"]
    if format_version > FIT_FORMAT_VERSION:
        raise InputError(f"{directory} has format {format_version}, from a newer ordmark. Upgrade ordmark to open it.")
    is_shareable = document["fit"].get("study_summary") is not None
    _read_verified_text(directory, "model.toml", document)  # only detects an edit: the model is read from fit.json
    data_text = "" if is_shareable else _read_verified_text(directory, "data.csv", document)

    if format_version == 1:
        return specify_terminal_events(migrate_fit(document, data_text))
    if format_version == 2 and is_shareable:
        document = migrate_study_summary(document)
    rows = pd.DataFrame() if is_shareable else parse_saved_rows(data_text, document["columns"])
    fit = Fit(model=Model.from_toml(document["model"]), rows=rows, **decode_fit_fields(document["fit"]))
    return fit if format_version == FIT_FORMAT_VERSION else specify_terminal_events(fit)


def _read_verified_text(directory: Path, name: str, document: Mapping[str, Any]) -> str:
    """Return the text of the file ``name`` in ``directory``, which must match its checksum in ``document``."""
    text = (directory / name).read_bytes().decode()
    if compute_checksum(text) != document["sha256"][name]:
        raise InputError(f"{directory / name} has changed since the fit. Restore it, or fit the new version.")
    return text
