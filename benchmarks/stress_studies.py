"""Seeded random studies that strain the search for the optimum.

A study has 2 to 11 levels and 5 to 500 subjects. Its visits are sparse or dense, its scores may be mostly 0, and its
time and covariate have odd units. The data of seeds that proved hard are stored, so that they stay the same when the
simulator's random streams change.
"""

import signal
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import ordmark

FAMILIES = ["po", "mctmm", "mctmm", "dtmm", "ctmm", "count", "sojourn", "dropout", "tte"]
EFFECTS_BY_ETA_COUNT = ["slope * X", "slope * X + a", "(slope + b) * X + a"]
HARD_STUDIES_DIRECTORY = Path(__file__).parent / "hard_studies"
EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"
TIMEOUT_SECONDS = 300


class StressStudy(NamedTuple):
    """A study's description, its model as a user would start it, the true model, and the data."""

    description: dict
    initial_model: ordmark.Model
    true_model: ordmark.Model
    data: pd.DataFrame


def list_hard_seeds():
    """Return the seeds whose data are stored."""
    return sorted(int(path.name.split(".")[0]) for path in HARD_STUDIES_DIRECTORY.glob("[0-9]*.csv.gz"))


def draw_study(seed):
    """Return the `StressStudy` of ``seed``."""
    rng = np.random.default_rng(seed)
    family = FAMILIES[rng.integers(len(FAMILIES))]
    level_count = int(rng.choice([2, 3, 3, 4, 4, 6, 11]))
    if family == "count":
        level_count = max(level_count, 6)
    subject_count = round(5 * 100 ** rng.random())
    visit_count = int(rng.choice([2, 4, 10, 40]))
    visit_gap, covariate_unit = 10 ** rng.uniform([-2, -3], 3)
    eta_count = int(rng.choice([0, 1, 1, 1, 2]))
    if family == "tte":
        eta_count = 0

    shape = subject_count, visit_count
    relative_gaps = np.ones(shape) if family in ("dtmm", "count") else rng.uniform(0.4, 1.6, shape)
    covariate_mean = rng.choice([0, 4])
    covariate = covariate_mean + rng.normal(size=(subject_count, 1))
    within_subject_sd = 1 if eta_count > 1 else 0  # a random slope needs a covariate that varies within subjects
    covariate = covariate + within_subject_sd * rng.normal(size=shape)
    design = pd.DataFrame(
        {
            "ID": np.repeat(np.arange(subject_count), visit_count),
            "TIME": visit_gap * relative_gaps.cumsum(axis=1).ravel(),
            "X": covariate_unit * covariate.ravel(),
        }
    )

    keys, values = _draw_true_values(family, level_count, visit_gap, visit_count, rng)
    values["slope"] = rng.uniform(-0.8, 0.8) / (1 + covariate_mean / 2) / covariate_unit
    all_sds = {"a": rng.choice([0.3, 1, 2.5]), "b": 0.3 / covariate_unit}
    sds = dict(list(all_sds.items())[:eta_count])
    section = {"family": family, "levels": list(range(level_count)), "effect": EFFECTS_BY_ETA_COUNT[eta_count]}
    outcomes = {"DV": section | keys}
    initial_model = ordmark.Model(parameters={"slope": 0}, random={name: {} for name in sds}, outcome=outcomes)
    true_effects = {name: {"sd": sd} for name, sd in sds.items()}
    true_model = ordmark.Model(parameters=values, random=true_effects, outcome=outcomes)

    stored_path = HARD_STUDIES_DIRECTORY / f"{seed}.csv.gz"
    if stored_path.exists():
        data = pd.read_csv(stored_path)
    else:
        data = ordmark.simulate(true_model, design, seed=seed, covariates=True, progress=False)
    description = {
        "seed": seed,
        "family": family,
        "levels": level_count,
        "subjects": subject_count,
        "visits": visit_count,
        "effects": eta_count,
    }
    return StressStudy(description, initial_model, true_model, data)


def load_hand_foot_study():
    """Return a proportional odds model whose slope can change sign, and stored data from the hand-foot example."""
    fields = ordmark.load_model(EXAMPLES_DIRECTORY / "hand_foot.toml").model_dump(exclude_defaults=True)
    fields["outcome"]["DV"]["family"] = "po"
    model = ordmark.Model(**fields | {"parameters": {"slope": -1}, "random": {"eta_alpha": {}, "eta_slope": {}}})
    return model, pd.read_csv(HARD_STUDIES_DIRECTORY / "hand_foot.csv.gz")


@contextmanager
def interrupt_after(seconds):
    """Raise KeyboardInterrupt inside the block after ``seconds``."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def _draw_true_values(family, level_count, visit_gap, visit_count, rng):
    """Return the outcome's keys and the parameters' values for ``family``."""
    intercept = rng.choice([-3.5, -2, 0, 1.5])
    if level_count > 4:
        intercept += 0.2 * level_count
    increment_scale = min(4 / level_count, 1)
    increments = {f"b_{level}": -rng.uniform(0.4, 1.6) * increment_scale for level in range(2, level_count)}
    thresholds = {"alpha_1": intercept, **increments}
    met = visit_gap * 10 ** rng.uniform(-0.5, 1)
    follow_up = visit_gap * visit_count
    shifts = {f"shift_from_{level}": 3 * level / (level_count - 1) for level in range(1, level_count)}
    hazard = {"median": follow_up * rng.uniform(0.3, 2), "shape": rng.uniform(0.6, 2)}
    count_values = {"mean": (level_count - 1) * rng.uniform(0.2, 0.7), "dispersion": 0.3, "stay": 0.4}
    count_values |= {f"move_{distance}": 0.1 for distance in range(1, min(level_count, 4))}
    rates = {}
    for level in range(level_count - 1):
        rates[f"rate_{level}_{level + 1}"] = rng.uniform(0.2, 1) / met
        rates[f"rate_{level + 1}_{level}"] = rng.uniform(0.2, 1) / met
    dropout_keys = {"family": "mctmm", "exit": {"lost": {"interval": 99}}}
    return {
        "po": ({}, thresholds),
        "mctmm": ({}, {**thresholds, "met": met}),
        "dropout": (dropout_keys, {**thresholds, "met": met, "lost.rate": 0.5 / follow_up}),
        "dtmm": ({"thresholds": "shared", "first": 0}, thresholds | shifts),
        "ctmm": ({"first": 0}, rates),
        "count": ({}, count_values),
        "sojourn": ({"markov": "mctmm"}, {**thresholds, "met": met, **hazard}),
        "tte": ({"hazard": "weibull", "levels": None}, hazard),
    }[family]
