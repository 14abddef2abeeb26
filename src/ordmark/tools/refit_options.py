"""The arguments and statuses that the analyses with many refits have in common."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ordmark.data import FilePath
from ordmark.errors import InputError
from ordmark.fits import Fit, resolve_fit

MAX_TASK_COUNT = 100_000  # bootstrap samples, SIR draws in a round, or simulated studies
UNDETERMINED_STATUSES = ("unbounded", "not identifiable")  # of a parameter that the data do not determine


def resolve_output_directory(kind: str, source: object, out: FilePath | None) -> FilePath | None:
    """Return ``out`` if it is given, else the subdirectory ``kind`` if ``source`` is a saved fit, else None."""
    if out:
        return out
    if isinstance(source, str | PathLike) and Path(source).is_dir():
        return Path(source, kind)
    return None


def resolve_converged_fit(source: Fit | FilePath, verb: str) -> Fit:
    """Return the fit ``source``, which must have converged by its own method.

    ``verb`` names the analysis at the start of the error message, as in "A bootstrap".
    """
    fit = resolve_fit(source)
    if fit.estimated_by != fit.method or not fit.converged:
        raise InputError(f"{verb} starts from a converged fit, by the method that is to be used. Fit the model first.")
    return fit


def list_names(names: str | Sequence[str]) -> list[str]:
    """Return the argument ``names``, which is one name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def validate_significance_level(name: str, value: object) -> float:
    """Return the ``value`` of the option ``name``, which must be a number strictly between 0 and 1."""
    if not (isinstance(value, int | float) and 0 < value < 1):
        raise InputError(f"{name} is a significance level, between 0 and 1, such as 0.05. It cannot be {value}.")
    return float(value)


def classify_refit(result: Mapping[str, Any]) -> tuple[str, str]:
    """Return the status of a refit's ``result`` ("converged", "boundary" or "failed"), and its cause."""
    if result["failure"]:
        return "failed", result["failure"]
    cause = "; ".join(f"{name}: {status}" for name, status in result["doubts"].items())
    status = "boundary" if cause else "converged"
    return status, cause
