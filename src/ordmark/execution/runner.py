"""Running independent tasks: serially while that is faster, then in parallel with joblib, or on a Dask cluster."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar

from ordmark.cores import count_available_cores, limit_to_one_core
from ordmark.data import import_optional_module
from ordmark.errors import InputError
from ordmark.execution.checkpoints import CheckpointStore
from ordmark.progress import report_progress, show_progress

MIN_PARALLEL_WORK_SECONDS = 10  # of remaining serial work, to justify the 3 s or so that starting processes takes
MAX_WORKER_ATTEMPTS = 3  # consecutive attempts in which the workers die before any task finishes
SCHEDULER_TIMEOUT_SECONDS = 20  # for a Dask scheduler to respond, and again for it to have a worker
PARENT_POLL_INTERVAL_SECONDS = 1  # how often a worker process checks that its parent is alive

WorkerT = TypeVar("WorkerT", bound=Callable[[Any], Any])
NamedResult: TypeAlias = tuple[str, Any]  # a task's name and its result

_worker_cache = threading.local()  # each thread's ``worker``, and the ``runner_id`` that it was created for


@dataclass(frozen=True)
class TaskRunner(Generic[WorkerT]):
    """Applies a worker function to tasks, and resumes from checkpoints.

    A result must depend only on its task, and consist of JSON types and arrays.

    Attributes:
        worker_factory: Creates the function that maps a task to its result. It is sent to each worker process.
        checkpoint_store: Where the results of finished tasks are stored, if anywhere.
        scheduler_address: The address of a Dask scheduler, or None to run on this machine.
        is_worker_shared: Whether threads share one worker function, because it is too large to have in each process.
        runner_id: The key under which a worker process caches its function between tasks.
    """

    worker_factory: Callable[[], WorkerT]
    checkpoint_store: CheckpointStore | None = None
    scheduler_address: str | None = None
    is_worker_shared: bool = False
    runner_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def worker(self) -> WorkerT:
        """The worker function of this process."""
        return self.worker_factory()

    def run_tasks(self, tasks: Mapping[str, Any], progress_label: str) -> list[Any]:
        """Return the result of each of ``tasks``, in order, and report progress under ``progress_label``.

        The keys of ``tasks`` name the checkpoints. If a worker process dies, the unfinished tasks are run again.
        """
        results = self._read_checkpoints(tasks)
        run_pending_tasks = self._run_on_cluster if self.scheduler_address else self._run_locally
        attempt_count = 0
        while len(results) < len(tasks):
            attempt_count += 1
            if attempt_count > MAX_WORKER_ATTEMPTS:
                raise InputError(
                    "The workers keep dying. If memory ran out, use fewer at once with ORDMARK_THREADS. "
                    "Finished tasks are kept."
                )
            pending_tasks = {name: task for name, task in tasks.items() if name not in results}
            report_progress(progress_label, len(results), len(tasks))
            with suppress(BrokenExecutor, CancelledError):
                for name, result in run_pending_tasks(pending_tasks):
                    if self.checkpoint_store:
                        self.checkpoint_store.write_result(name, result)
                    results[name] = result
                    attempt_count = 0
                    report_progress(progress_label, len(results), len(tasks))
        return [results[name] for name in tasks]

    def _read_checkpoints(self, tasks: Mapping[str, Any]) -> dict[str, Any]:
        """Return the stored results of those ``tasks`` that have finished, by name."""
        if self.checkpoint_store is None:
            return {}
        results = {name: self.checkpoint_store.read_result(name) for name in tasks}
        return {name: result for name, result in results.items() if result is not None}

    def _run_locally(self, tasks: dict[str, Any]) -> Iterator[NamedResult]:
        """Yield the results of ``tasks``, computed serially until parallel execution is worthwhile.

        The first serial task also fills the cache of compiled models, so that no worker process compiles.
        """
        worker = self.worker
        pending_tasks = dict(tasks)
        task_seconds: list[float] = []
        for name, task in tasks.items():
            if self._should_parallelize(len(pending_tasks), task_seconds):
                break
            start_time = time.monotonic()
            with show_progress(False):
                result = worker(task)
            task_seconds.append(time.monotonic() - start_time)
            del pending_tasks[name]
            yield name, result

        if not pending_tasks:
            return
        if self.is_worker_shared:
            yield from self._run_in_parallel(
                pending_tasks, lambda: worker, backend="threading", n_jobs=count_available_cores()
            )
        else:
            yield from self._run_in_parallel(
                pending_tasks,
                self.worker_factory,
                backend="loky",
                n_jobs=count_available_cores(),
                max_nbytes=None,
                inner_max_num_threads=1,
                initializer=_start_parent_watchdog,
            )

    def _should_parallelize(self, pending_count: int, task_seconds: Sequence[float]) -> bool:
        """Return whether to run ``pending_count`` tasks in parallel, given the ``task_seconds`` of those so far."""
        core_count = count_available_cores()
        if min(pending_count, core_count) <= 1:
            return False
        if self.is_worker_shared:
            return True
        warm_seconds = task_seconds[1:]  # the first task includes compilation
        if not warm_seconds or pending_count < core_count:
            return False
        remaining_seconds = sum(warm_seconds) / len(warm_seconds) * pending_count
        return remaining_seconds > MIN_PARALLEL_WORK_SECONDS

    def _run_on_cluster(self, tasks: dict[str, Any]) -> Iterator[NamedResult]:
        """Yield the results of ``tasks`` from the Dask cluster. It stops early if a task keeps killing its workers."""
        distributed = import_optional_module("distributed", "dask")
        with ExitStack() as exit_stack:
            try:
                client = exit_stack.enter_context(
                    distributed.Client(self.scheduler_address, timeout=SCHEDULER_TIMEOUT_SECONDS)
                )
                client.wait_for_workers(1, timeout=SCHEDULER_TIMEOUT_SECONDS)
            except (OSError, ValueError, TypeError) as error:
                raise InputError(
                    f"There is no Dask cluster with workers at {self.scheduler_address}: {error}. "
                    "Start a scheduler and workers, and give its address, as in tcp://HOST:8786."
                ) from None
            with suppress(distributed.KilledWorker):
                yield from self._run_in_parallel(tasks, self.worker_factory, backend="dask", n_jobs=-1, client=client)

    def _run_in_parallel(
        self, tasks: dict[str, Any], worker_factory: Callable[[], WorkerT], **joblib_options: Any
    ) -> Iterator[NamedResult]:
        """Yield the results of ``tasks`` as they finish, from workers that ``worker_factory`` creates."""
        from joblib import Parallel, delayed, parallel_config  # deferred, since a short run never needs it

        with parallel_config(**joblib_options):
            calls = (delayed(_run_task)(self.runner_id, worker_factory, name, task) for name, task in tasks.items())
            with closing(Parallel(return_as="generator_unordered", batch_size=1)(calls)) as results:
                yield from results


def _run_task(runner_id: str, worker_factory: Callable[[], Callable[[Any], Any]], name: str, task: Any) -> NamedResult:
    """Return ``name`` and the result of ``task``. Each thread calls ``worker_factory`` once for a ``runner_id``."""
    with limit_to_one_core():
        if getattr(_worker_cache, "runner_id", None) != runner_id:
            _worker_cache.worker = worker_factory()
            _worker_cache.runner_id = runner_id
        return name, _worker_cache.worker(task)


def _start_parent_watchdog() -> None:
    """Start a thread that ends this worker process with its parent. The worker would otherwise outlive a killed run."""
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """Wait until ``parent_pid`` is no longer the parent of this process, and then exit."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_INTERVAL_SECONDS)
    os._exit(1)
