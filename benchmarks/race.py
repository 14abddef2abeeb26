"""Time whole ordmark processes, each with no compiled models, against a peer in the same run.

    python benchmarks/race.py STUDIES --peer "Rscript STUDIES/peer_tmb.R STUDIES/race.csv 2"

STUDIES is a directory with race, fatigue, hfs and likert as .csv, and race.toml, fatigue.toml and fatigue_start.toml.
The peer fits the race model by Laplace, and ends with a JSON object of "ofv", "se" and "seconds". T is its wall time.
"""

import argparse
import json
import shlex
import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import NamedTuple

from markdown_tables import format_header, print_row
from timing import measure_command, measure_process

import ordmark

EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"
# The parameters in the order of the peer's standard errors, and those that the peer estimates on the log scale.
PEER_PARAMETERS = ("alpha_1", "b_2", "b_3", "slope", "met", "sd(eta_alpha)", "sd(eta_met)")
PEER_LOG_PARAMETERS = {"b_2", "b_3", "met", "sd(eta_alpha)", "sd(eta_met)"}
COMPILED_FIT_REPEAT_COUNT = 5


class Job(NamedTuple):
    """The arguments of an ordmark command, and the number of runs whose median time is reported."""

    description: str
    arguments: list
    repeat_count: int = 1


def prepare_jobs(study_directory, race_fit, work_directory):
    """Return the jobs on ``study_directory``, after writing ``race_fit`` and simulated data to ``work_directory``."""
    race_data = study_directory / "race.csv"
    fatigue_data = study_directory / "fatigue.csv"
    initial_model = study_directory / "fatigue_start.toml"
    dtmm_model = EXAMPLES_DIRECTORY / "fatigue_dtmm.toml"
    dtmm_data = work_directory / "dtmm.csv"
    fit_directory = work_directory / "race"

    race_fit.save(fit_directory)
    ordmark.simulate(dtmm_model, race_data, seed=1, covariates=True, out=dtmm_data)
    return [
        Job("race, Laplace", ["fit", study_directory / "race.toml", race_data, "--method=laplace"], repeat_count=5),
        Job("fatigue, exact", ["fit", initial_model, fatigue_data], repeat_count=3),
        Job("hfs, exact", ["fit", initial_model, study_directory / "hfs.csv"]),
        Job("likert, exact", ["fit", EXAMPLES_DIRECTORY / "pain.toml", study_directory / "likert.csv"]),
        Job("fatigue DTMM, Laplace", ["fit", dtmm_model, dtmm_data, "--method=laplace"]),
        Job(
            "checks of fatigue, 1,000 replicates",
            ["check", study_directory / "fatigue.toml", "--data", fatigue_data, "--replicates=1000"],
        ),
        Job("trial, 4 x 200 x 500 x 168 days", ["trial", EXAMPLES_DIRECTORY / "dose_rules.toml"]),
        Job("bootstrap of the race, 200 samples", ["bootstrap", fit_directory]),
    ]


def compute_max_se_difference(fit, peer_standard_errors):
    """Return the largest relative difference between the standard errors of ``fit`` and ``peer_standard_errors``."""
    differences = []
    for name, peer_standard_error in zip(PEER_PARAMETERS, peer_standard_errors, strict=True):
        standard_error = fit.parameters["se"][name]
        if name in PEER_LOG_PARAMETERS:
            standard_error /= abs(fit.parameters["estimate"][name])  # the delta method
        differences.append(abs(standard_error / peer_standard_error - 1))
    return max(differences)


def benchmark_compiled_fit(study_directory, peer_fit):
    """Print how the compiled race fit of ``study_directory`` compares with ``peer_fit``, and return the fit."""
    run_fit = partial(
        ordmark.fit, study_directory / "race.toml", study_directory / "race.csv", method="laplace", progress=False
    )
    fit = run_fit()  # this first call also compiles the model
    seconds = statistics.median(timeit.repeat(run_fit, number=1, repeat=COMPILED_FIT_REPEAT_COUNT))
    peer_seconds = peer_fit["seconds"]["fit"]["wall"] + peer_fit["seconds"]["standard_errors"]["wall"]
    speedup = peer_seconds / seconds
    se_difference = compute_max_se_difference(fit, peer_fit["se"])
    print(
        f"The race once compiled: {seconds:.2f} s against {peer_seconds:.1f} s, which is {speedup:.0f} times as fast."
    )
    print(f"OFVs differ by {fit.ofv - peer_fit['ofv']:.1e}, and standard errors by at most {se_difference:.2%}.\n")
    return fit


def format_ofv(result):
    """Return the OFV cell for ``result``, a command's JSON output. It is empty unless the command is a fit."""
    if "ofv" not in result:
        return ""
    if result["converged"]:
        return f"{result['ofv']:.3f}"
    return f"{result['ofv']:.3f} (not converged)"


def benchmark_job(job, peer_seconds):
    """Run ``job`` and print its row, with its time as a fraction of ``peer_seconds``."""
    measurements = [measure_command(*job.arguments) for _ in range(job.repeat_count)]
    seconds = statistics.median(measurement.seconds for measurement in measurements)
    peak_gigabytes = max(measurement.peak_gigabytes for measurement in measurements)
    ofv = format_ofv(json.loads(measurements[0].stdout))
    print_row(job.description, ofv, f"{seconds:.1f}", f"T/{peer_seconds / seconds:.1f}", f"{peak_gigabytes:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", type=Path, help="the directory of the studies")
    parser.add_argument("--peer", required=True, help="the peer's command")
    options = parser.parse_args()

    peer = measure_process(shlex.split(options.peer))
    peer_fit = json.loads(peer.stdout.strip().splitlines()[-1])
    race_fit = benchmark_compiled_fit(options.studies, peer_fit)

    print(format_header("Job", "OFV", "Seconds", "Fraction of T", "Peak GB"))
    print_row("race, the peer", f"{peer_fit['ofv']:.3f}", f"{peer.seconds:.1f}", "T", f"{peer.peak_gigabytes:.2f}")
    with tempfile.TemporaryDirectory() as work_directory:
        for job in prepare_jobs(options.studies, race_fit, Path(work_directory)):
            benchmark_job(job, peer.seconds)


if __name__ == "__main__":
    main()
