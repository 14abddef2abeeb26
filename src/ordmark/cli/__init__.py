"""The command line: a thin layer over the Python verbs."""

import gc
import io
import sys
import traceback

from ordmark.cli import analyses, data, fits, simulations
from ordmark.cli.common import ExitStatus, app
from ordmark.cli.streams import GuardedStream
from ordmark.errors import InputError

__all__ = ["analyses", "app", "data", "fits", "main", "simulations"]


def main() -> None:
    """Run the command in ``sys.argv``, and exit with its `ExitStatus`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    stdout = GuardedStream(sys.stdout)
    sys.stdout = stdout
    sys.stderr = GuardedStream(sys.stderr)
    gc.set_threshold(50_000)  # importing JAX and pandas makes many objects and no garbage
    status = _run_command()
    stdout.flush()
    if stdout.error_message and status in (ExitStatus.SUCCESS, ExitStatus.NOT_CONVERGED):
        print(f"Error: Cannot write to standard output: {stdout.error_message}. Any files were saved.", file=sys.stderr)
        status = ExitStatus.OUTPUT_FAILED
    gc.freeze()  # skips the collection at exit
    sys.exit(status)


def _run_command() -> int | str:
    """Run the command, and return its exit status."""
    try:
        app(prog_name="ordmark")
    except SystemExit as exit_request:
        return exit_request.code or ExitStatus.SUCCESS
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return ExitStatus.BAD_INPUT
    except Exception:
        traceback.print_exc()
        return ExitStatus.INTERNAL_ERROR
    return ExitStatus.SUCCESS
