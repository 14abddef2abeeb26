"""Measure the wall time and peak memory of whole processes."""

import os
import shlex
import subprocess
import sys
import tempfile
from typing import NamedTuple

# A child's peak memory starts at its parent's, so the measured process is started by this small script.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time

start_time = time.perf_counter()
exit_status = subprocess.call(sys.argv[1:], stderr=subprocess.DEVNULL)
seconds = time.perf_counter() - start_time
print(exit_status, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""
MAXRSS_PER_GIGABYTE = 1e9 if sys.platform == "darwin" else 1e6  # ru_maxrss is in bytes on macOS, and else in kilobytes
ACCEPTED_EXIT_STATUSES = (0, 1)  # 1 means that a fit did not converge


class Measurement(NamedTuple):
    """The standard output, wall time and peak resident memory of a process."""

    stdout: str
    seconds: float
    peak_gigabytes: float


def measure_process(arguments, **environment):
    """Run the command ``arguments`` with the extra variables ``environment``, and return its `Measurement`.

    Exits if the command fails or prints nothing.
    """
    arguments = [str(argument) for argument in arguments]
    launcher = subprocess.run(
        [sys.executable, "-S", "-c", LAUNCHER_SCRIPT, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
    )
    exit_status, seconds, maxrss = map(float, launcher.stderr.split())
    if exit_status not in ACCEPTED_EXIT_STATUSES or not launcher.stdout:
        sys.exit(f"{shlex.join(arguments)} failed with status {exit_status:g}")
    return Measurement(launcher.stdout, seconds, maxrss / MAXRSS_PER_GIGABYTE)


def measure_command(*arguments):
    """Return the `Measurement` of ``ordmark <arguments> --json``, started with an empty cache of compiled models."""
    with tempfile.TemporaryDirectory() as cache_directory:
        return measure_process([sys.executable, "-m", "ordmark", *arguments, "--json"], ORDMARK_CACHE=cache_directory)
