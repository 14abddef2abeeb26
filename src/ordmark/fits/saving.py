"""Writing a fit atomically as a directory of plain files. `ordmark.fits.storage` reads it."""

import hashlib
import json
import os
import re
import shutil
import uuid
from os import PathLike
from pathlib import Path

from ordmark.atomic_write import stage_paths
from ordmark.errors import InputError, format_list
from ordmark.fits.results import FitResults
from ordmark.fits.saved_rows import describe_columns
from ordmark.fits.schema import encode_fit
from ordmark.fits.summary import format_fit_summary
from ordmark.output import FIGURE_FORMATS, format_csv, write_new_file
from ordmark.spec import Model

FIT_FORMAT_VERSION = 3
FIT_FILE_NAMES = ("fit.json", "model.toml", "data.csv", "fitted.toml", "summary.txt", "estimates.csv", "subjects.csv")
# The stems of the files that `check` writes to a fit's checks/ directory. A test compares them with `CHECK_TITLES`.
CHECK_FILE_STEMS = (
    "vpc",
    "vpc_at_least",
    "vpc_previous",
    "highest",
    "transitions_mean",
    "transitions",
    "pairs",
    "first_grade",
    "episodes",
    "exits",
    "profiles",
    "residuals",
    "random_effects",
    "influence",
)
CHECK_FILE_PATTERN = rf"({'|'.join(CHECK_FILE_STEMS)})(-\w+)?\.(csv|{'|'.join(FIGURE_FORMATS)})"
MAX_BACKUP_STEM_LENGTH = 100  # characters of the directory's name, so that its backup's name is not too long


def validate_fit_destination(directory: str | PathLike[str], *, overwrite: bool) -> Path:
    """Return the absolute path of ``directory``, or raise `InputError` if saving there would fail or lose a file.

    With ``overwrite``, the directory may hold an earlier fit, with its report and checks.
    """
    path = Path(directory).resolve()
    if path.exists():
        _validate_existing_destination(path, str(directory), overwrite=overwrite)
    if path == Path.cwd():
        raise InputError("A fit cannot replace the working directory. Name a new directory.")
    existing_parent = next(parent for parent in path.parents if parent.exists())
    if not (existing_parent.is_dir() and os.access(existing_parent, os.W_OK)):
        raise InputError(f"Cannot create {directory}: {existing_parent} is not a directory that you can write to.")
    return path


def _validate_existing_destination(path: Path, label: str, *, overwrite: bool) -> None:
    """Raise `InputError`, naming ``label``, unless ``path`` is empty or holds a fit that ``overwrite`` may replace."""
    if not path.is_dir():
        raise InputError(f"{label} is a file. Name a new directory for the fit.")
    entry_names = sorted(entry.name for entry in path.iterdir())
    if not entry_names:
        return
    if "fit.json" not in entry_names:
        raise InputError(f"{label} is not empty, and is not a saved fit. Name a new directory.")
    if not overwrite:
        raise InputError(f"{label} already holds a fit. Name a new directory, or replace it with --overwrite.")
    foreign_names = [name for name in entry_names if not _is_replaceable(path / name)]
    if foreign_names:
        raise InputError(
            f"Replacing {label} would delete {format_list(foreign_names)}. Move them, or name a new directory."
        )


def _is_replaceable(path: Path) -> bool:
    """Return whether ``path`` is a fit's own file, macOS metadata, or output that `check` or `report` can recreate."""
    if path.name == "checks" and path.is_dir():
        return all(re.fullmatch(CHECK_FILE_PATTERN, file.name) for file in path.iterdir())
    return path.name in (*FIT_FILE_NAMES, "report.html", ".DS_Store")


def save_fit(fit: FitResults, directory: str | PathLike[str], *, overwrite: bool) -> None:
    """Write ``fit`` to a temporary directory, and rename that to ``directory``.

    A rename cannot replace a directory that has files. So with ``overwrite`` an earlier fit is first renamed to a
    backup, which is restored if the new fit does not arrive.
    """
    path = validate_fit_destination(directory, overwrite=overwrite)
    backup_path = path.with_name(f".{path.name[:MAX_BACKUP_STEM_LENGTH]}.{uuid.uuid4().hex[:8]}.old")
    try:
        with stage_paths([path]) as (temporary_directory,):
            temporary_directory.mkdir(parents=True)
            for name, text in _render_fit_files(fit).items():
                write_new_file(temporary_directory / name, text)
            if path.exists() and overwrite:
                path.rename(backup_path)
            elif path.exists():
                path.rmdir()  # fails if another process has saved here since the validation
    except OSError as error:
        raise InputError(f"Cannot save to {directory}: {error.strerror}. Any earlier fit there is unchanged.") from None
    finally:
        if backup_path.exists() and not path.exists():
            backup_path.rename(path)
        shutil.rmtree(backup_path, ignore_errors=True)


def compute_checksum(text: str) -> str:
    """Return the SHA-256 of ``text`` without its carriage returns, since version control may change line endings."""
    return hashlib.sha256(text.replace("\r", "").encode()).hexdigest()


def _render_fit_files(fit: FitResults) -> dict[str, str]:
    """Return the text of each file of the saved ``fit``, by name."""
    is_shareable = fit.study_summary is not None
    files = {"model.toml": _format_saved_model(fit.model)}
    if not is_shareable:
        files["data.csv"] = format_csv(fit.rows)
    document = {
        "format": FIT_FORMAT_VERSION,
        "sha256": {name: compute_checksum(text) for name, text in files.items()},
        "columns": describe_columns(fit.rows),
        "model": fit.model.to_toml(),
        "fit": encode_fit(fit),
    }
    if not is_shareable:
        files["subjects.csv"] = format_csv(fit.subjects.reset_index())
    files["fit.json"] = json.dumps(document, indent=1, allow_nan=False) + "\n"
    files["fitted.toml"] = _format_saved_model(fit.fitted_model)
    files["summary.txt"] = format_fit_summary(fit) + "\n"
    files["estimates.csv"] = format_csv(fit.parameters.reset_index())
    return files


def _format_saved_model(model: Model) -> str:
    """Return ``model`` as TOML, without the keys that describe the original data file and would misread data.csv."""
    data_section = model.data.model_copy(update={"decimal": None, "encoding": None, "sheet": None})
    return model.model_copy(update={"data": data_section}).to_toml()
