"""Runs resume after being killed, never share results, and give the same result locally and on a cluster."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import pandas as pd
import pytest
from studies import make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.execution import runner
from ordmark.execution.checkpoints import CheckpointStore

MODEL = make_mctmm_model("slope * X + eta", random={"eta": {}}, family="po", parameters={"slope": 0})
CHECKPOINT_PATTERN = "bootstrap/tasks-*/*.json"
POLL_INTERVAL_SECONDS = 0.02


@pytest.fixture(scope="module")
def fit():
    data = simulate_mctmm_data(sd=1)
    return ordmark.fit(MODEL, data.assign(DOSE=data["ARM"]), method="laplace")


@pytest.fixture(scope="module")
def scheduler_address():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster.scheduler_address


def create_squaring_worker(directory):
    """Return a worker whose process is killed by task 5, unless a marker file in ``directory`` shows it once was."""

    def compute_square(number):
        if number == 5 and not (directory / "killed").exists():
            (directory / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return [number**2, os.getpid()]

    return compute_square


@contextmanager
def start_long_bootstrap(fit_directory):
    """Yield the process of a bootstrap of ``fit_directory``, and kill it on exit."""
    command = [sys.executable, "-m", "ordmark", "bootstrap", fit_directory, "--samples", "5000"]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process):
    """Wait until ``condition()`` is true or ``process`` has exited."""
    while not condition() and process.poll() is None:
        time.sleep(POLL_INTERVAL_SECONDS)


@pytest.mark.slow
@pytest.mark.parametrize("use_cluster", [False, True])
def test_run_tasks_loses_no_task_when_worker_is_killed(tmp_path, monkeypatch, request, use_cluster):
    monkeypatch.setattr(runner, "MIN_PARALLEL_WORK_SECONDS", 0)
    monkeypatch.setattr(runner, "count_available_cores", lambda: 2)
    monkeypatch.setattr(create_squaring_worker, "__module__", "__main__")  # so that it is pickled by value
    task_runner = runner.TaskRunner(
        partial(create_squaring_worker, tmp_path),
        CheckpointStore(tmp_path),
        scheduler_address=request.getfixturevalue("scheduler_address") if use_cluster else None,
    )
    tasks = {str(number): number for number in range(12)}
    results = task_runner.run_tasks(tasks, "Squaring")
    assert [square for square, _ in results] == [number**2 for number in range(12)]
    assert (tmp_path / "killed").exists()
    assert task_runner.run_tasks(dict.fromkeys(tasks), "Resuming") == results


def test_run_tasks_reports_counts_that_include_checkpoints(tmp_path, monkeypatch):
    reports = []
    monkeypatch.setattr(runner, "report_progress", lambda *arguments: reports.append(arguments))
    checkpoint_store = CheckpointStore(tmp_path)
    checkpoint_store.write_result("a", 1)
    assert runner.TaskRunner(lambda: abs, checkpoint_store).run_tasks({"a": -1, "b": -2}, "Tasks") == [1, 2]
    assert reports == [("Tasks", 1, 2), ("Tasks", 2, 2)]


@pytest.mark.slow
def test_analyses_give_same_result_locally_and_on_dask(fit, scheduler_address):
    dose_model = make_mctmm_model("slope * DOSE", levels=[0, 1, 2])
    scenario = ordmark.Scenario(horizon=5, patients=20, draws=40, regimen={"a": {"dose": 1}})
    for run_analysis in (
        lambda **options: ordmark.bootstrap(fit, samples=8, by="ARM", **options).draws,
        lambda **options: ordmark.sir(fit, samples=30, rounds=2, **options).parameters,
        lambda **options: ordmark.profile(fit, "slope", **options).table,
        lambda **options: ordmark.search(fit, "ARM", **options).log,
        lambda **options: ordmark.power(fit, test="slope", replicates=2, **options).fits,
        lambda **options: ordmark.trial(scenario, dose_model, **options).table,
    ):
        pd.testing.assert_frame_equal(run_analysis(), run_analysis(scheduler=scheduler_address), check_exact=True)


@pytest.mark.slow
def test_bootstrap_resumes_killed_run_with_same_result(fit, tmp_path):
    fit_directory = tmp_path / "fit"
    fit.save(fit_directory)
    with start_long_bootstrap(fit_directory) as process:
        wait_until(lambda: len(list(fit_directory.glob(CHECKPOINT_PATTERN))) >= 10, process)
    modification_times = {path: path.stat().st_mtime_ns for path in fit_directory.glob(CHECKPOINT_PATTERN)}
    resumed = ordmark.bootstrap(fit_directory, samples=40)
    assert len(modification_times) >= 10
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    pd.testing.assert_frame_equal(resumed.draws, ordmark.bootstrap(fit, samples=40).draws, check_exact=True)


def test_bootstrap_never_reuses_results_of_another_fit(fit, tmp_path):
    ordmark.bootstrap(fit, samples=3, out=tmp_path)
    second_fit = ordmark.fit(MODEL, simulate_mctmm_data(sd=1, seed=1), method="laplace")
    with pytest.raises(ordmark.InputError, match="other settings, data or model"):
        ordmark.bootstrap(second_fit, samples=3, out=tmp_path)
    overwritten = ordmark.bootstrap(second_fit, samples=3, out=tmp_path, overwrite=True)
    pd.testing.assert_frame_equal(overwritten.draws, ordmark.bootstrap(second_fit, samples=3).draws)


def test_bootstrap_rejects_directory_of_running_analysis(fit, tmp_path):
    fit_directory = tmp_path / "fit"
    fit.save(fit_directory)
    with start_long_bootstrap(fit_directory) as process:
        wait_until(lambda: any(fit_directory.glob("bootstrap/tasks-*")), process)
        with pytest.raises(ordmark.InputError, match="Another run is writing"):
            ordmark.bootstrap(fit_directory, samples=2, seed=1, overwrite=True)
