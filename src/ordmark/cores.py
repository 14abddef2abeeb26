"""The number of CPU cores that the process, and the current task within it, may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

_is_limited_to_one_core = ContextVar("is_limited_to_one_core", default=False)


@cache
def count_available_cores() -> int:
    """Return ORDMARK_THREADS, or else the number of cores that the CPU affinity and a container's quota allow."""
    specified = os.environ.get("ORDMARK_THREADS", "")
    if specified.isdecimal():
        return max(int(specified), 1)
    import joblib  # imported here, so that a command that computes nothing does not load it

    return joblib.cpu_count()


def count_task_cores() -> int:
    """Return the number of cores for the current task: 1 inside `limit_to_one_core`, and otherwise all available."""
    return 1 if _is_limited_to_one_core.get() else count_available_cores()


@contextmanager
def limit_to_one_core() -> Iterator[None]:
    """Make `count_task_cores` return 1 in this context, for a task that runs in parallel with others."""
    token = _is_limited_to_one_core.set(True)
    try:
        yield
    finally:
        _is_limited_to_one_core.reset(token)
