"""The application, and what its commands share."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, Protocol

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from ordmark.errors import InputError


class ExitStatus(IntEnum):
    """The exit status of a command."""

    SUCCESS = 0
    NOT_CONVERGED = 1
    BAD_INPUT = 2
    OUTPUT_FAILED = 3  # standard output is full or closed
    INTERNAL_ERROR = 4


class _CommandGroup(TyperGroup):
    """The group of all commands."""

    def invoke(self, ctx: Any) -> Any:
        """Run the command of ``ctx``, wrapping the exceptions that Typer would give `ExitStatus.NOT_CONVERGED`."""
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, EOFError) as error:
            raise RuntimeError(f"The command failed with {error!r}.") from error


app = typer.Typer(
    cls=_CommandGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="A model file, or a saved fit for its estimates.")]
DataArgument = Annotated[Path | None, Argument(metavar="DATA", help="A data file. A saved fit brings its own.")]
FitDirectoryArgument = Annotated[Path, Argument(metavar="DIR", help="A saved fit.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Let the output replace what is there.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object in place of the summary.")]
ExportDirectoryOption = Annotated[
    Path | None, Option("--out", metavar="DIR", help="Write the tables and figures here.")
]
SchedulerOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="The address of a Dask cluster, to use in place of the local cores.")
]
FigureFormatOption = Annotated[str, Option("--format", help="The figures' format: png, svg or pdf.")]


class SerializableResult(Protocol):
    """A result that a command can print."""

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints."""


def print_result(result: SerializableResult, as_json: bool) -> None:
    """Print ``result`` as one JSON object if ``as_json``, and otherwise as its summary."""
    text = json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else str(result)
    print(text, flush=True)


def parse_number_list(text: str | None, option: str) -> list[float] | None:
    """Return the numbers in ``text``, which is the value of ``option`` and separates them by commas."""
    if text is None:
        return None
    try:
        return [float(value) for value in text.split(",")]
    except ValueError:
        raise InputError(f"{option} needs numbers separated by commas, not '{text}'.") from None


def parse_assignments(texts: list[str] | None) -> dict[str, str]:
    """Return the values by name in ``texts``, each of which is NAME=VALUE. A missing value is empty."""
    assignments = {}
    for text in texts or ():
        name, _, value = text.partition("=")
        assignments[name] = value
    return assignments


@contextmanager
def log_to_stderr(is_enabled: bool) -> Iterator[None]:
    """Write all of ordmark's log records to standard error inside the block, if ``is_enabled``."""
    logger = logging.getLogger("ordmark")
    previous_level = logger.level
    handler = logging.StreamHandler()
    if is_enabled:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def _print_version(is_requested: bool) -> None:
    """Print the version and exit, if ``is_requested``."""
    if is_requested:
        from importlib.metadata import version

        print(f"ordmark {version('ordmark')}")
        raise typer.Exit


@app.callback()
def _describe_application(
    _: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Population Markov models for ordinal scores over time.

    Exit status: 0 done, 1 not converged, 2 bad input, 3 standard output failed, 4 internal error.
    """
