"""The output directory of an analysis: its lock, its checkpoints and its result."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypeVar

from ordmark.errors import InputError, format_list
from ordmark.execution.checkpoints import CheckpointStore
from ordmark.execution.digest import compute_run_digest
from ordmark.execution.result_file import RESULT_FILE_NAME, encode_analysis, read_saved_analysis
from ordmark.execution.runner import TaskRunner, WorkerT
from ordmark.output import Analysis, write_files

LOCK_FILE_NAME = ".lock"
CHECKPOINT_DIRECTORY_PREFIX = "tasks-"

AnalysisT = TypeVar("AnalysisT", bound=Analysis)


@dataclass(frozen=True)
class AnalysisRun:
    """One execution of an analysis, which `open_run` creates.

    Attributes:
        output_directory: Where checkpoints and the result are written. If it is None, nothing is written.
        digest: The digest of the settings that the tasks depend on.
        scheduler_address: The address of a Dask scheduler, or None to run on this machine.
        task_counts: The number of tasks of each kind. A run with the same digest and more tasks extends this one.
    """

    output_directory: Path | None
    digest: str
    scheduler_address: str | None
    task_counts: Mapping[str, int]

    @property
    def overwrite_conflict(self) -> str:
        """A description of what this run's result would replace, or "" if it replaces nothing or only extends it."""
        if self.output_directory is None:
            return ""
        ignored_prefixes = (CHECKPOINT_DIRECTORY_PREFIX, ".")
        if all(path.name.startswith(ignored_prefixes) for path in self.output_directory.glob("*")):
            return ""
        if not (self.output_directory / RESULT_FILE_NAME).exists():
            return "other files"
        earlier_result = read_saved_analysis(self.output_directory)
        if earlier_result.run_digest != self.digest:
            return "the result of other settings, data or model"
        larger_counts = [
            f"{count:,} {kind}"
            for kind, count in earlier_result.task_counts.items()
            if count > self.task_counts.get(kind, 0)
        ]
        return f"a result with {format_list(larger_counts)}, which this one would not have" if larger_counts else ""

    @property
    def checkpoint_store(self) -> CheckpointStore | None:
        """The store of this run's finished tasks, or None without an output directory."""
        if self.output_directory is None:
            return None
        return CheckpointStore(self.output_directory / f"{CHECKPOINT_DIRECTORY_PREFIX}{self.digest}")

    def create_runner(
        self, worker_factory: Callable[[], WorkerT], *, is_worker_shared: bool = False
    ) -> TaskRunner[WorkerT]:
        """Return a `TaskRunner` for ``worker_factory`` and ``is_worker_shared``, with this run's checkpoints."""
        return TaskRunner(worker_factory, self.checkpoint_store, self.scheduler_address, is_worker_shared)

    def save_result(self, result: AnalysisT) -> AnalysisT:
        """Write ``result`` with its tables and figures, remove those of a result that it replaces, and return it.

        The checkpoints remain, so that a later run can extend this one.
        """
        if self.output_directory is None:
            return result
        files = result.render_files(self.output_directory)
        stale_paths = self._find_replaced_files(self.output_directory) - set(files)
        result_text = encode_analysis(result, self.digest, self.task_counts)
        write_files({self.output_directory / RESULT_FILE_NAME: result_text, **files}, overwrite=True)
        for path in stale_paths:
            path.unlink(missing_ok=True)
        return result

    def write_final_files(self, files: Mapping[Path, str | bytes]) -> None:
        """Write the ``files`` of a run that cannot be extended, and then remove its checkpoints."""
        if self.checkpoint_store:
            write_files(files, overwrite=True)
            shutil.rmtree(self.checkpoint_store.directory, ignore_errors=True)

    def _find_replaced_files(self, directory: Path) -> set[Path]:
        """Return the paths of the tables and figures that a run with another digest wrote in ``directory``."""
        try:
            earlier_result = read_saved_analysis(directory)
        except InputError:  # without a readable result, no file is known to be ordmark's
            return set()
        if earlier_result.run_digest == self.digest:
            return set()
        return {directory / name for name in earlier_result.list_output_files()}


@contextmanager
def open_run(
    output_directory: str | PathLike[str] | None,
    settings: Mapping[str, object],
    scheduler_address: str | None,
    task_counts: Mapping[str, int] | None = None,
    *,
    overwrite: bool,
) -> Iterator[AnalysisRun]:
    """Yield a run that holds the lock on its output directory.

    Args:
        output_directory: Where to write checkpoints and the result, or None to write nothing.
        settings: Everything that the results of the tasks depend on.
        scheduler_address: The address of a Dask scheduler, or None to run on this machine.
        task_counts: The number of tasks of each kind, if a later run can extend this one.
        overwrite: Accept a directory that holds other files, or a result that this run does not extend.

    Raises:
        InputError: The directory is a saved fit, is locked, cannot be written, or needs ``overwrite``.
    """
    run = AnalysisRun(
        output_directory=Path(output_directory) if output_directory else None,
        digest=compute_run_digest(settings),
        scheduler_address=scheduler_address,
        task_counts=task_counts or {},
    )
    if run.output_directory is None or run.checkpoint_store is None:
        yield run
        return
    from filelock import FileLock, Timeout  # deferred, since only a run with a directory needs it

    if (run.output_directory / "fit.json").exists():
        raise InputError(f"{output_directory} is a saved fit. Name a new directory, such as one inside it.")
    with ExitStack() as exit_stack:
        try:
            run.output_directory.mkdir(parents=True, exist_ok=True)
            # The operating system releases the lock if this process is killed.
            exit_stack.enter_context(FileLock(run.output_directory / LOCK_FILE_NAME, timeout=0))
            if not overwrite and run.overwrite_conflict:
                raise InputError(
                    f"{output_directory} holds {run.overwrite_conflict}. "
                    "Name a new directory with --out, or add --overwrite."
                )
            run.checkpoint_store.directory.mkdir(exist_ok=True)
        except Timeout:
            raise InputError(
                f"Another run is writing to {output_directory}. Wait for it, or name a new one with --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write in {output_directory}: {error.strerror}. Name another directory with --out."
            ) from None
        yield run
