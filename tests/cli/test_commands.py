"""The command line, run as a process."""

import json
import os
import subprocess
import sys

import pytest
from studies import make_mctmm_model, simulate_mctmm_data

import ordmark

MIXED_MODEL = make_mctmm_model("slope * X + eta", random={"eta": {}})


@pytest.fixture
def run_command(tmp_path):
    """Return a function that runs a command line in a directory with model.toml and data.csv."""
    simulate_mctmm_data(visit_count=20, sd=1.5).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "model.toml").write_text(MIXED_MODEL.to_toml())

    def run_process(line, python_options=("-m", "ordmark"), redirection="", **environment):
        arguments = [sys.executable, *python_options, *line.split()]
        if redirection:
            arguments = ["sh", "-c", f'exec "$@" {redirection}', "sh", *arguments]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, env=os.environ | environment)

    return run_process


def test_commands_read_a_saved_fit(run_command):
    completed = run_command("fit model.toml data.csv --method laplace --out a --json")
    printed = json.loads(completed.stdout)
    fit = ordmark.fit(MIXED_MODEL, simulate_mctmm_data(visit_count=20, sd=1.5), method="laplace")
    assert completed.returncode == 0
    assert [printed[key] for key in ("n_subjects", "n_observations", "converged")] == [40, 800, True]
    assert printed["ofv"] == pytest.approx(fit.ofv)
    assert printed["parameters"]["sd(eta)"]["se"] == pytest.approx(fit.parameters["se"]["sd(eta)"])
    assert f"{fit.ofv:.3f}" in run_command("show a").stdout
    assert json.loads(run_command("evaluate a --out b --json").stdout)["ofv"] == pytest.approx(
        ordmark.evaluate(fit).ofv
    )
    assert json.loads(run_command("profile a slope --values=0 --json").stdout)["points"][0]["delta_ofv"] > 4
    assert "integration accuracy" in " ".join(run_command("compare a b").stdout.split())
    assert run_command("fit model.toml data.csv --out a").returncode == 2


def test_evaluate_is_independent_of_thread_count(run_command):
    one_thread = run_command("evaluate model.toml data.csv --json", ORDMARK_THREADS="1")
    three_threads = run_command("evaluate model.toml data.csv --json", ORDMARK_THREADS="3")
    assert json.loads(one_thread.stdout)["ofv"] == json.loads(three_threads.stdout)["ofv"]


def test_fit_verbose_logs_the_search_on_stderr(run_command):
    completed = run_command("fit model.toml data.csv --method laplace --verbose --json")
    ofv = json.loads(completed.stdout)["ofv"]
    assert "Fitting (coarse), iteration 1: OFV" in completed.stderr
    assert f"Final OFV {ofv:.4f}" in completed.stderr


@pytest.mark.parametrize(
    "line",
    [
        "fit model.toml gone.csv",
        "fit data.csv model.toml",
        "fit model.toml",
        "fit model.toml data.csv --method saem",
        "show .",
        "fit model.toml data.csv --nodes 5",
    ],
)
def test_main_exits_2_on_bad_input_without_importing_jax(run_command, line):
    completed = run_command(line + " --json", python_options=("-X", "importtime", "-m", "ordmark"))
    assert (completed.returncode, completed.stdout) == (2, "")
    assert completed.stderr.splitlines()[-1].startswith("Error: ")
    assert " jax\n" not in completed.stderr


def test_fit_exits_1_and_saves_when_not_converged(run_command, tmp_path):
    # No subject ever changes score, so the SD diverges.
    simulate_mctmm_data(visit_count=10).eval("DV = ID % 2").to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "model.toml").write_text(make_mctmm_model("eta", {}, {"eta": {}}, family="po").to_toml())
    completed = run_command("fit model.toml data.csv --out a --json")
    assert completed.returncode == 1
    assert json.loads(completed.stdout)["parameters"]["alpha_1"]["se"] is None
    assert not ordmark.load(tmp_path / "a").converged


def test_evaluate_leaves_jax_settings_unchanged():
    import jax.numpy as jnp

    ordmark.evaluate(MIXED_MODEL, simulate_mctmm_data())
    assert jnp.ones(1).dtype == "float32"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(("redirection", "expected_status"), [(">/dev/full", 3), (">&- 2>&-", 3), ("2>/dev/full", 0)])
def test_main_saves_the_fit_when_a_standard_stream_fails(run_command, tmp_path, redirection, expected_status):
    completed = run_command("fit model.toml data.csv --method laplace --out a", redirection=redirection)
    assert completed.returncode == expected_status
    assert "Traceback" not in completed.stderr
    assert ordmark.load(tmp_path / "a").converged


@pytest.mark.parametrize("option", ["--version", "--help"])
def test_main_exits_3_when_the_reader_of_its_output_is_gone(option):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    arguments = [sys.executable, "-m", "ordmark", option]
    completed = subprocess.run(arguments, stdout=write_descriptor, stderr=subprocess.PIPE, text=True)
    os.close(write_descriptor)
    assert completed.returncode == 3
    assert completed.stderr.startswith("Error: Cannot write to standard output")
    assert len(completed.stderr.splitlines()) == 1


@pytest.mark.parametrize("exception", ["MemoryError", "EOFError", "BrokenPipeError(32, 'Broken pipe')"])
def test_main_exits_4_on_an_unexpected_exception(run_command, exception):
    script = f"import ordmark.cli\ndef fail(*args, **kwargs): raise {exception}\nordmark.fit = fail\nordmark.cli.main()"
    completed = run_command("fit model.toml data.csv", python_options=("-c", script))
    assert completed.returncode == 4
    assert "Traceback" in completed.stderr
