"""Time every family and every verb, through Python and the command line, on studies from a fresh seed.

    python benchmarks/speed.py [--sizes small,published,tenfold,longer] [--parts families,verbs,items]

A command's time is a whole process with no compiled models, so it includes start-up and compilation. Python's time is
a second call in one process, or the first if the command takes 20 s or more. "tenfold" has ten times the subjects of
"published", and "longer" ten times the visits.
"""

import argparse
import json
import secrets
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tomli_w
from markdown_tables import format_header, print_row
from timing import measure_command

import ordmark


class StudySize(NamedTuple):
    subject_count: int
    day_count: int


class Study(NamedTuple):
    """A simulated study, with the name of its size in `SIZES`."""

    size_name: str
    model_path: Path
    data_path: Path
    row_count: int


EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"
SIZES = {
    "small": StudySize(subject_count=60, day_count=84),
    "published": StudySize(subject_count=300, day_count=168),
    "tenfold": StudySize(subject_count=3000, day_count=168),
    "longer": StudySize(subject_count=300, day_count=1680),
}
EXAMPLE_FILES = {
    "po": "differential_odds.toml",
    "mctmm": "fatigue_biomarker.toml",
    "dtmm": "fatigue_dtmm.toml",
    "ctmm": "ctmm.toml",
    "sojourn": "sojourn.toml",
    "count": "count.toml",
    "custom": "custom.toml",
    "tte": "time_to_event.toml",
    "death": "death.toml",
}
BASELINE_WEIGHTS = {"ctmm": [1, 1, 1], "custom": [1, 1, 1], "dtmm": [1, 0, 0, 0]}
VERB_OPTIONS = {
    "evaluate": {},
    "simulate": {"replicates": 20},
    "predict": {"subject": 1, "draws": 40},
    "check": {"replicates": 100},
    "report": {"replicates": 100},
    "profile": {"parameter": "slope"},
    "bootstrap": {"samples": 10},
    "sir": {"samples": 30, "rounds": 1},
    "search": {"covariates": "CL"},
    "reestimate": {"replicates": 4},
    "power": {"test": "slope", "replicates": 4},
    "explore": {},
    "trial": {},
}
ARM_COUNT = 3
MAX_WARM_UP_SECONDS = 20  # a job whose command takes longer gets no untimed first call

ITEM_COUNT = 14
ITEM_SUBJECT_COUNT = 400
ITEM_VISIT_COUNT = 100


def build_scenario(family, size_name):
    """Return a scenario of size ``size_name`` for the example of ``family``: placebo, half the dose and the dose."""
    size = SIZES[size_name]
    population = {
        "CL": {"lognormal": [32.8, 0.3]},
        "MRT": {"lognormal": [16.7, 0.25]},
        "IC50": {"lognormal": [1.0, 0.6]},
    }
    if family == "dtmm":
        population["VEGFR3"] = {"uniform": [-0.6, 0]}
    max_dose = 600 if family == "sojourn" else 50
    cycle = {"on": 28, "off": 14} if family == "mctmm" else {}
    return ordmark.Scenario(
        horizon=size.day_count,
        step=14 if family in ("death", "tte") else 1,
        patients=size.subject_count // ARM_COUNT,
        population=population,
        regimen={str(arm): {"dose": max_dose * arm / (ARM_COUNT - 1), **cycle} for arm in range(ARM_COUNT)},
        baseline=BASELINE_WEIGHTS.get(family),
        draws=20,
    )


def simulate_study(family, size_name, seed, work_directory):
    """Simulate the example of ``family`` into a file in ``work_directory``, and return the `Study`."""
    model_path = EXAMPLES_DIRECTORY / EXAMPLE_FILES[family]
    data_path = work_directory / f"{family}-{size_name}.csv"
    scenario = build_scenario(family, size_name)
    records = ordmark.simulate(model_path, scenario, seed=seed, covariates=True, progress=False)
    records.to_csv(data_path, index=False)
    return Study(size_name, model_path, data_path, len(records))


def benchmark_job(description, study, function, command_arguments):
    """Time one job on ``study`` as ``function()`` and as the command ``command_arguments``, and print its row."""
    command = measure_command(*command_arguments)
    if command.seconds < MAX_WARM_UP_SECONDS:
        function()
    start_time = time.perf_counter()
    function()
    python_seconds = time.perf_counter() - start_time
    print_row(
        description,
        study.size_name,
        f"{study.row_count:,}",
        f"{python_seconds:.2f}",
        f"{command.seconds:.1f}",
        f"{command.peak_gigabytes:.2f}",
    )


def benchmark_families(size_name, seed, work_directory):
    """Time a fit of each family's example."""
    for family in EXAMPLE_FILES:
        study = simulate_study(family, size_name, seed, work_directory)
        method = "laplace" if family == "dtmm" else "auto"
        run_fit = partial(ordmark.fit, study.model_path, study.data_path, method=method, progress=False)
        benchmark_job(f"fit {family}", study, run_fit, ["fit", study.model_path, study.data_path, f"--method={method}"])


def fit_random_intercept_model(study):
    """Return the fit to ``study`` of the mCTMM example without its random slope."""
    fields = ordmark.load_model(study.model_path).model_dump(exclude_defaults=True)
    del fields["random"]["eta_slope"]
    fields["outcome"]["DV"]["effect"] = "eta_alpha + slope * biomarker"
    return ordmark.fit(ordmark.Model(**fields), study.data_path, progress=False)


def build_python_options(verb, work_directory):
    """Return the keyword arguments of the function ``verb``, which writes any file in ``work_directory``."""
    options = dict(VERB_OPTIONS[verb])
    if verb == "report":
        options |= {"out": work_directory / "report.html", "overwrite": True}
    if verb != "explore":
        options["progress"] = False
    return options


def build_command_options(verb, study, work_directory):
    """Return the arguments of the command ``verb`` on ``study`` that follow its input."""
    arguments = []
    for name, value in VERB_OPTIONS[verb].items():
        if name == "parameter":
            arguments.append(value)
        elif name == "covariates":
            arguments.append(f"--covariate={value}")
        else:
            arguments.append(f"--{name}={value}")
    if verb == "simulate":
        arguments.append(f"--out={work_directory / study.size_name}.csv")
    if verb == "evaluate":
        arguments.append(study.data_path)
    return arguments


def benchmark_verbs(size_name, seed, work_directory):
    """Time each verb on the mCTMM's study, fitted with a random intercept."""
    study = simulate_study("mctmm", size_name, seed, work_directory)
    fit = fit_random_intercept_model(study)
    fit_directory = work_directory / size_name
    fit.save(fit_directory)

    scenario_fields = build_scenario("mctmm", size_name).model_dump(exclude_defaults=True)
    scenario_path = work_directory / "trial.toml"
    scenario_path.write_text(tomli_w.dumps({**scenario_fields, "model": fit_directory.name}))

    input_paths = {"explore": study.data_path, "trial": scenario_path}  # every other verb takes the fit
    for verb in VERB_OPTIONS:
        python_options = build_python_options(verb, work_directory)
        run_verb = partial(getattr(ordmark, verb), input_paths.get(verb, fit), **python_options)
        command_options = build_command_options(verb, study, work_directory)
        benchmark_job(verb, study, run_verb, [verb, input_paths.get(verb, fit_directory), *command_options])


def build_item_models():
    """Return the true and the initial model of a questionnaire whose items share a latent variable and a MET."""
    thresholds = {}
    shared_values = {"met": 3, "slope": -1}
    outcomes = {}
    for index in range(ITEM_COUNT):
        item = f"item{index}"
        thresholds |= {f"{item}.alpha_1": index / 7, f"{item}.b_2": -1, f"{item}.b_3": -1}
        if index == 0:
            loading = "1"  # fixes the scale of the latent variable
        else:
            loading = f"a{index}"
            shared_values[loading] = 0.6 + index / ITEM_COUNT
        outcomes[item] = {"family": "mctmm", "levels": [0, 1, 2, 3], "effect": f"{loading} * latent"}
    sections = {
        "random": {"eta": {"sd": 1}, "drift": {"sd": 0.5}},
        "define": {"latent": "eta + (slope + drift) * TIME / 100"},
        "outcome": outcomes,
    }
    true_model = ordmark.Model(parameters=thresholds | shared_values, **sections)
    initial_model = ordmark.Model(parameters=dict.fromkeys(shared_values, 1), **sections)
    return true_model, initial_model


def benchmark_items(seed, work_directory):
    """Time the command that fits the questionnaire, with daily visits."""
    true_model, initial_model = build_item_models()
    design = pd.DataFrame(
        {
            "ID": np.repeat(range(ITEM_SUBJECT_COUNT), ITEM_VISIT_COUNT),
            "TIME": np.tile(range(ITEM_VISIT_COUNT), ITEM_SUBJECT_COUNT),
        }
    )
    records = ordmark.simulate(true_model, design, seed=seed, progress=False)
    data_path = work_directory / "items.csv"
    records.to_csv(data_path, index=False)
    model_path = work_directory / "items.toml"
    model_path.write_text(initial_model.to_toml())

    command = measure_command("fit", model_path, data_path)
    description = f"fit {ITEM_COUNT} items"
    if not json.loads(command.stdout).get("converged"):
        description += " (not converged)"
    score_count = ITEM_COUNT * len(records)
    print_row(description, "", f"{score_count:,}", "", f"{command.seconds:.1f}", f"{command.peak_gigabytes:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", default=",".join(SIZES), help="the study sizes, separated by commas")
    parser.add_argument("--parts", default="families,verbs,items", help="the parts to run, separated by commas")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="random by default")
    options = parser.parse_args()
    size_names = options.sizes.split(",")

    print(f"Seed {options.seed}\n")
    print(format_header("Job", "Size", "Rows", "Python, s", "Command, s", "Peak GB"))
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        if "families" in options.parts:
            for size_name in size_names:
                benchmark_families(size_name, options.seed, work_directory)
        if "verbs" in options.parts:
            for size_name in size_names:
                benchmark_verbs(size_name, options.seed, work_directory)
        if "items" in options.parts:
            benchmark_items(options.seed, work_directory)


if __name__ == "__main__":
    main()
