"""Execution on all CPU cores in 64-bit precision, without changing the user's global JAX settings."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Event
from typing import TypeVar

import jax

from ordmark.arrays import FloatArray
from ordmark.cores import count_available_cores, count_task_cores

PIPELINE_DEPTH = 2  # one job prepares its arrays while the cores run another

Job = TypeVar("Job")
_cancellation_event = ContextVar[Event | None]("cancellation_event", default=None)


@contextmanager
def use_jax_settings() -> Iterator[None]:
    """Apply the settings that ordmark's JAX code assumes, in the current thread and for the duration of the block."""
    with (
        jax.enable_x64(),
        jax.default_device("cpu"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def to_device(array: FloatArray) -> jax.Array:
    """Return ``array`` as a 64-bit JAX array on the CPU."""
    with use_jax_settings():
        return jax.device_put(array, jax.devices("cpu")[0])


def run_in_threads(function: Callable[[Job], None], jobs: Sequence[Job]) -> None:
    """Call ``function`` on each of ``jobs`` inside `use_jax_settings`, in parallel if this task has several cores."""
    cancellation_event = _cancellation_event.get()

    def run_job(job: Job) -> None:
        """Run ``job``, unless the enclosing `run_pipelined` has been interrupted."""
        if cancellation_event is not None and cancellation_event.is_set():
            raise CancelledError
        with use_jax_settings():
            function(job)

    if min(len(jobs), count_task_cores()) > 1:
        list(_get_thread_pool(os.getpid()).map(run_job, jobs))  # waits for the jobs, and raises their exceptions
    else:
        for job in jobs:
            run_job(job)


def run_pipelined(function: Callable[[Job], FloatArray], jobs: Sequence[Job]) -> list[FloatArray]:
    """Return ``function(job)`` for each of ``jobs``, where ``function`` itself calls `run_in_threads`.

    The first job runs alone, because it fills the caches. The others overlap, `PIPELINE_DEPTH` at a time.
    """
    if len(jobs) <= PIPELINE_DEPTH or count_task_cores() < 2:
        return [function(job) for job in jobs]
    first_result = function(jobs[0])
    cancellation_event = Event()
    context = copy_context()
    context.run(_cancellation_event.set, cancellation_event)
    with ThreadPoolExecutor(PIPELINE_DEPTH) as executor:
        try:
            return [first_result, *executor.map(lambda job: context.copy().run(function, job), jobs[1:])]
        finally:
            cancellation_event.set()  # so that Ctrl-C does not wait for running jobs to finish


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the thread pool of ``process_id``. A forked process needs its own, since it inherits no threads."""
    return ThreadPoolExecutor(count_available_cores(), thread_name_prefix=f"ordmark-{process_id}")
