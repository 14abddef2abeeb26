"""Time each reference case that ordinal, lme4 or msm fits natively, against that package in the same run.

    python benchmarks/peers.py REFERENCE [CASE ...]

A fit's time includes standard errors, with the model compiled and the data in memory. A process is a whole command
with an empty cache of compiled models, and is timed only where the peer's process takes over 10 s.
"""

import argparse
import json
import tempfile
import timeit
from functools import partial
from pathlib import Path

import pandas as pd
from cases import R_CASES, get_r_data_path, get_r_fit_options, load_r_cases
from markdown_tables import format_header, print_row
from r_models import build_r_model
from timing import measure_command, measure_process

import ordmark

PEER_SCRIPT = Path(__file__).with_suffix(".R")
NATIVE_CASES = [name for name in R_CASES if not name.startswith("mctmm")]
MIN_PEER_PROCESS_SECONDS = 10
REPEAT_COUNT = 3


def measure_fit_command(model, data_path, fit_options):
    """Return the seconds that ``ordmark fit`` takes on ``model`` and ``data_path``, with ``fit_options`` as flags."""
    flags = [f"--{name}={value}" for name, value in fit_options.items()]
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.toml")
        model_path.write_text(model.to_toml())
        return measure_command("fit", model_path, data_path, *flags).seconds


def benchmark_case(reference_directory, case_name):
    """Fit ``case_name`` of ``reference_directory`` with both programs, and print its row."""
    case = load_r_cases(reference_directory)[case_name]
    model = build_r_model(case["spec"])
    data_path = get_r_data_path(reference_directory, case)
    fit_options = get_r_fit_options(case_name)

    peer_process = measure_process(["Rscript", PEER_SCRIPT, reference_directory, case_name])
    peer_fit = json.loads(peer_process.stdout.splitlines()[-1])

    run_fit = partial(ordmark.fit, model, pd.read_csv(data_path), progress=False, **fit_options)
    ofv_difference = run_fit().ofv - peer_fit["ofv"]  # this first call also compiles the model
    fit_seconds = min(timeit.repeat(run_fit, number=1, repeat=REPEAT_COUNT))

    process_cells = ["", ""]
    if peer_process.seconds > MIN_PEER_PROCESS_SECONDS:
        process_seconds = measure_fit_command(model, data_path, fit_options)
        process_cells = [f"{peer_process.seconds:.1f}", f"{process_seconds:.1f}"]
    print_row(
        case_name,
        f"{ofv_difference:+.4f}",
        f"{peer_fit['seconds']:.3f}",
        f"{fit_seconds:.3f}",
        f"{peer_fit['seconds'] / fit_seconds:.1f}",
        *process_cells,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reference", type=Path, help="the directory of reference data")
    parser.add_argument("cases", nargs="*", default=NATIVE_CASES, help="the names of the cases; by default all")
    options = parser.parse_args()
    print(format_header("Case", "OFV difference", "Peer's fit, s", "Ours", "Ratio", "Peer's process, s", "Ours"))
    for case_name in options.cases:
        benchmark_case(options.reference, case_name)


if __name__ == "__main__":
    main()
