"""Resolving a tool's model, fit and data arguments to validated objects, without importing JAX."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ordmark.data import DataSource, FilePath, format_path, load_model, locate_errors_in_file, read_data
from ordmark.errors import InputError
from ordmark.fits.fit import Fit
from ordmark.fits.saved_rows import restore_table
from ordmark.fits.storage import load
from ordmark.model import EstimationProblem, build_problem_from_table
from ordmark.spec import Model


def assign_model_names(sources: Any) -> Mapping[str, Any]:
    """Return ``sources``, which is one model, fit or path or a list of them, as a mapping by name.

    A mapping keeps its names. A default name that occurs twice gets the item's position, as in "mctmm (2)".
    """
    if isinstance(sources, Mapping) and sources:
        return sources
    sources = list(sources) if isinstance(sources, list | tuple | dict) else [sources]
    if not sources:
        raise InputError("Give at least one fit.")
    names = [_choose_default_name(source) for source in sources]
    sources_by_name = {}
    for position, (name, source) in enumerate(zip(names, sources, strict=True), start=1):
        unique_name = f"{name} ({position})" if names.count(name) > 1 else name
        sources_by_name[unique_name] = source
    return sources_by_name


def _choose_default_name(source: Any) -> str:
    """Return the families of ``source`` if it is a model or a fit, and its file name if it is a path."""
    model = getattr(source, "model", source)
    if isinstance(model, Model):
        return "+".join(outcome.family for outcome in model.outcome.values())
    file_name = Path(str(source)).resolve().name
    return format_path(Path(file_name)).removesuffix(".toml")


def resolve_fit(fit: Fit | FilePath) -> Fit:
    """Return ``fit`` itself, or the saved fit if it is a directory."""
    if not isinstance(fit, Fit | str | PathLike):
        raise InputError(f"This needs a Fit or the directory of a saved one, not {type(fit).__name__}.")
    return fit if isinstance(fit, Fit) else load(fit)


def prepare_problem(model: Model | Fit | FilePath, data: DataSource | None) -> EstimationProblem:
    """Return ``model`` bound to ``data``.

    A fit or its directory stands for its fitted model, and supplies its own rows if ``data`` is None.
    """
    if not isinstance(model, Model | Fit | str | PathLike):
        raise InputError(f"The model must be a Model, a Fit or a path, not {type(model).__name__}.")
    if isinstance(model, str) and "\n" in model:
        raise InputError("The model must be a path. For the text of a model file, use ordmark.Model.from_toml(text).")
    if isinstance(model, Model):
        return _bind_model(model, data, model_path=None)
    if isinstance(model, Fit) or Path(model).is_dir():
        fit = resolve_fit(model)
        if data is None:
            return build_problem_from_table(fit.fitted_model, restore_table(fit))
        return _bind_model(fit.fitted_model, data, model_path=None)
    return _bind_model(load_model(model), data, model_path=model)


def _bind_model(model: Model, data: DataSource | None, model_path: FilePath | None) -> EstimationProblem:
    """Return ``model`` bound to ``data``. An error in the model names its location in ``model_path``, if given."""
    with locate_errors_in_file(model_path):
        return build_problem_from_table(model, read_data(model, data))
