"""The number of threads, and the cancellation of jobs that run in them."""

from concurrent.futures import CancelledError
from threading import Event

import joblib
import pytest

from ordmark.cores import count_available_cores
from ordmark.numerics import runtime


def test_run_pipelined_cancels_running_jobs_on_interrupt(monkeypatch):
    monkeypatch.setattr(runtime, "count_task_cores", lambda: 2)
    long_job_started = Event()
    long_job_cancelled = Event()

    def run_job(job):
        if job == "interrupted":
            long_job_started.wait(10)
            raise KeyboardInterrupt
        if job == "long":
            long_job_started.set()
            try:
                for _ in range(1000):
                    runtime.run_in_threads(long_job_cancelled.wait, [0.01])
            except CancelledError:
                long_job_cancelled.set()

    with pytest.raises(KeyboardInterrupt):
        runtime.run_pipelined(run_job, ["first", "interrupted", "long"])
    assert long_job_cancelled.is_set()


@pytest.mark.parametrize(("specified", "expected"), [("", 3), ("5", 5)])
def test_count_available_cores_respects_cpu_quota_unless_specified(monkeypatch, specified, expected):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    monkeypatch.setenv("ORDMARK_THREADS", specified)
    assert count_available_cores.__wrapped__() == expected
