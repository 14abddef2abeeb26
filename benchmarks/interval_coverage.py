"""Coverage of the 95% intervals of predicted probabilities and of differences between doses, where they are hardest.

    python benchmarks/interval_coverage.py --studies 200

The studies are simulated here with NumPy, not by the package, and are fitted under default settings. Each has a binary
or three-level score, and the quantity is the probability of a score above 0 at the last visit. Its interval is from
`predict`. The interval of the difference between the highest dose and placebo is from `trial`, as the mean time above
0. An interval that is missing counts as not covering.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit, logit

import ordmark
from ordmark.cores import limit_to_one_core

ZERO_PLACEBO_PROBABILITY = 0.02
REFERENCE_YEAR = 2021  # the value of YEAR at which the polynomial case is predicted


class Case(NamedTuple):
    """``compute_truth(dose)`` gives the probability of a score above 0 at times 1, 2, ..., ``horizon``."""

    model: ordmark.Model
    simulate: Callable[[np.random.Generator], pd.DataFrame]
    compute_truth: Callable[[float], np.ndarray]
    doses: tuple[float, ...]
    horizon: int = 1
    design: dict = {}


class Interval(NamedTuple):
    """The interval of one quantity in one study, its true value, and whether the study's fit has a diagnosis."""

    case: str
    quantity: str
    truth: float
    lower: float
    upper: float
    diagnosed: bool


def build_model(family, effect, parameters, levels=(0, 1)):
    return ordmark.Model(parameters=parameters, outcome={"DV": {"family": family, "levels": levels, "effect": effect}})


def simulate_binary(rng, probabilities, **columns):
    """Return one binary score for each subject, with ``probabilities`` of a 1, and the covariates ``columns``."""
    scores = (rng.random(len(probabilities)) < probabilities).astype(int)
    return pd.DataFrame({"ID": np.arange(len(scores)), "TIME": 1, "DV": scores, **columns})


def compute_transition_matrix(dose):
    """Return the true DTMM's transition probabilities (from, to) at ``dose``."""
    logits = np.array([[-1.5, -3.0], [0.3, -1.5], [1.5, 0.0]]) + dose
    return -np.diff(np.column_stack([np.ones(3), expit(logits), np.zeros(3)]))


def simulate_dtmm(rng, subject_count=400):
    rows = []
    for subject in range(subject_count):
        dose = subject % 2
        score = rng.choice(3, p=[0.6, 0.3, 0.1])
        for visit in range(4):
            rows.append((subject, visit, score, dose))
            score = rng.choice(3, p=compute_transition_matrix(dose)[score])
    return pd.DataFrame(rows, columns=["ID", "TIME", "DV", "DOSE"])


def compute_dtmm_truth(dose):
    return np.array([1 - np.linalg.matrix_power(compute_transition_matrix(dose), steps)[0, 0] for steps in (1, 2, 3)])


def compute_placebo_truth(dose):
    return np.where(np.atleast_1d(dose) > 0, 0.4, ZERO_PLACEBO_PROBABILITY)


def simulate_placebo_without_events(rng):
    """Draw studies from ``rng`` until the placebo arm has no event, which holds for two studies in three."""
    dose = np.repeat([0, 1], 20)
    while True:
        study = simulate_binary(rng, compute_placebo_truth(dose), DOSE=dose)
        if not study["DV"][dose == 0].any():
            return study


def compute_emax_truth(dose):
    return expit(logit(0.1) + 9 * np.atleast_1d(dose) / (300 + dose))


def simulate_emax(rng):
    dose = np.repeat([0, 25, 50, 100], 50)
    return simulate_binary(rng, compute_emax_truth(dose), DOSE=dose)


def compute_polynomial_truth(dose, year=REFERENCE_YEAR):
    return expit(-1 + 0.1 * (year - 2019) + 0.06 * (year - 2019) ** 2 + 0.8 * np.atleast_1d(dose))


def simulate_polynomial(rng, subject_count=400):
    year = rng.integers(2015, 2024, subject_count)
    dose = (rng.random(subject_count) < expit(0.25 * (year - 2019) ** 2 - 1.5)).astype(int)
    return simulate_binary(rng, compute_polynomial_truth(dose, year), DOSE=dose, YEAR=year)


CASES = {
    "DTMM with four visits": Case(
        build_model("dtmm", "slope * DOSE", {"slope": 0}, levels=(0, 1, 2)),
        simulate_dtmm,
        compute_dtmm_truth,
        doses=(0, 1),
        horizon=3,
        design={"baseline": [1, 0, 0]},
    ),
    "Placebo without events": Case(
        build_model("po", "slope * DOSE", {"slope": 0}),
        simulate_placebo_without_events,
        compute_placebo_truth,
        doses=(0, 1),
    ),
    "Emax, undetermined ED50": Case(
        build_model("po", "emax * DOSE / (ed50 + DOSE)", {"emax": 1, "ed50": {"value": 50, "lower": 0}}),
        simulate_emax,
        compute_emax_truth,
        doses=(0, 25, 100),
    ),
    "YEAR and its square": Case(
        build_model("po", "a * YEAR + b * YEAR**2 + slope * DOSE", {"a": 0, "b": 0, "slope": 0}),
        simulate_polynomial,
        compute_polynomial_truth,
        doses=(0, 1),
        design={"population": {"YEAR": REFERENCE_YEAR}},
    ),
}


def measure_study(name, seed):
    """Return an `Interval` for each quantity in the study of the case ``name`` that ``seed`` generates."""
    case = CASES[name]
    regimens = {f"dose {dose}": {"dose": dose} for dose in case.doses}
    scenario = ordmark.Scenario(
        horizon=case.horizon, regimen=regimens, grades=[1], patients=500, seed=seed, **case.design
    )
    with limit_to_one_core():
        fit = ordmark.fit(case.model, case.simulate(np.random.default_rng(seed)), progress=False)
        intervals = np.full((len(case.doses) + 1, 2), np.nan)
        if fit.converged:
            predicted = ordmark.predict(fit, scenario, seed=seed, progress=False).at_least
            predicted = predicted[(predicted["time"] == case.horizon) & (predicted["level"] == "1")]
            intervals[:-1] = predicted[["lower", "upper"]]
            table = ordmark.trial(scenario, fit, progress=False).table.query("measure == 'time at grade 1+'")
            intervals[-1] = table[["difference_lower", "difference_upper"]].iloc[-1]
    truths = [case.compute_truth(dose)[-1] for dose in case.doses]
    truths.append((case.compute_truth(case.doses[-1]) - case.compute_truth(0)).sum())
    is_diagnosed = bool(fit.diagnoses)
    quantities = [*regimens, "difference"]
    return [
        Interval(name, quantity, truth, lower, upper, is_diagnosed)
        for quantity, truth, (lower, upper) in zip(quantities, truths, intervals, strict=True)
    ]


def summarize_coverage(intervals):
    """Return the coverage, median width and proportion of diagnosed fits of ``intervals``, by case and quantity."""
    table = pd.DataFrame(intervals, columns=Interval._fields)
    table["coverage"] = table["truth"].between(table["lower"], table["upper"])
    table["width"] = table["upper"] - table["lower"]
    aggregations = {"truth": "first", "coverage": "mean", "width": "median", "diagnosed": "mean"}
    return table.groupby(["case", "quantity"], sort=False).agg(aggregations)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=200, help="the number of studies of each case")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first study")
    parser.add_argument("--jobs", type=int, default=-1, help="the number of processes; -1 uses every core")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.studies)
    studies = Parallel(options.jobs)(delayed(measure_study)(name, seed) for name in CASES for seed in seeds)
    intervals = [interval for study in studies for interval in study]
    print(summarize_coverage(intervals).round(3).to_string())


if __name__ == "__main__":
    main()
