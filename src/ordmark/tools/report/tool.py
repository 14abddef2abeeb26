"""The tool `report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ordmark.data import FilePath
from ordmark.errors import InputError
from ordmark.execution import RESULT_FILE_NAME
from ordmark.fits import Fit, assign_model_names, resolve_fit
from ordmark.output import Analysis, write_files
from ordmark.tools.analysis_loading import load_analysis
from ordmark.tools.check import check
from ordmark.tools.report.page import render_fit_report


def report(
    fit: Fit | FilePath,
    *others: Fit | FilePath,
    analyses: Sequence[Analysis | FilePath] = (),
    out: FilePath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write one HTML file with a fit's model, data summary, estimates, diagnoses and checks.

    Args:
        fit: A fit or its directory.
        *others: Further fits or directories, which appear beside ``fit`` in the comparison and the checks.
        analyses: Results of `bootstrap`, `sir`, `search`, `reestimate` or `power`, or their directories. Those that
            are saved inside the directory ``fit`` are always included.
        out: The file to write. The default is report.html in the directory ``fit``, which is always replaced.
        overwrite: Let ``out`` replace an existing file.
        **options: Keyword arguments for `check`, such as ``replicates``, ``seed`` and ``by``.

    Returns:
        The path of the report.

    Raises:
        InputError: ``out`` is missing for a `Fit` object or may not be written, or an input is invalid.
    """
    path = _resolve_report_path(fit, out, overwrite=overwrite)
    fits = {name: resolve_fit(source) for name, source in assign_model_names([fit, *others]).items()}
    loaded_analyses = [
        source if isinstance(source, Analysis) else load_analysis(source)
        for source in (*_find_analysis_directories(fit), *analyses)
    ]
    checks = check(fits, **options)
    write_files({path: render_fit_report(fits, checks, loaded_analyses)}, overwrite=True)
    return path


def _resolve_report_path(fit: Fit | FilePath, out: FilePath | None, *, overwrite: bool) -> Path:
    """Return ``out``, which may exist only with ``overwrite``, or else report.html in the directory ``fit``."""
    if not out:
        if isinstance(fit, Fit):
            raise InputError('Name the file for the report, as in out="report.html".')
        return Path(fit) / "report.html"
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} would be an HTML file. Give it a name that ends in .html.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Name a new file, or replace it with --overwrite.")
    return path


def _find_analysis_directories(fit: Fit | FilePath) -> list[Path]:
    """Return the subdirectories of ``fit`` that hold a finished analysis. A `Fit` object has none."""
    if isinstance(fit, Fit):
        return []
    return sorted(result_path.parent for result_path in Path(fit).glob(f"*/{RESULT_FILE_NAME}"))
