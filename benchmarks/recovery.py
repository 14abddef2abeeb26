"""Bias and 95% coverage of each parameter over simulated zero-heavy studies, for the default method and Laplace.

    python benchmarks/recovery.py --studies 200

The studies are simulated here with SciPy, not by the package. Each has 150 subjects, half of them treated, with 13
weekly grades from 0 to 3. About four scores in five are 0.
"""

import argparse

import numpy as np
import pandas as pd
from markdown_tables import format_header, print_row
from scipy.linalg import expm
from scipy.special import expit

import ordmark

TRUE_VALUES = {"alpha_1": -3.0, "b_2": -1.2, "b_3": -1.5, "met": 10.0, "drug": 1.5, "sd(eta)": 2.0}
SUBJECT_COUNT = 150
VISIT_COUNT = 13
VISIT_GAP = 7
MODEL = ordmark.Model(
    parameters={"drug": 0},
    random={"eta": {"sd": 0.5}},
    outcome={"DV": {"family": "mctmm", "levels": [0, 1, 2, 3], "effect": "drug * ARM + eta"}},
)


def compute_steady_state(effect):
    """Return the proportional odds probability of each level, with ``effect`` added to the true logits."""
    logits = np.cumsum([TRUE_VALUES["alpha_1"], TRUE_VALUES["b_2"], TRUE_VALUES["b_3"]]) + effect
    return -np.diff(expit(logits), prepend=1, append=0)


def compute_transition_matrix(steady_state):
    """Return the transition probabilities (from, to) between visits of the mCTMM with ``steady_state``."""
    # In units of 1 / MET, the upward and downward rates between adjacent levels sum to 1.
    upward_rates = steady_state[1:] / (steady_state[:-1] + steady_state[1:])
    rates = np.diag(upward_rates, 1) + np.diag(1 - upward_rates, -1)
    generator = rates - np.diag(rates.sum(axis=1))
    return expm(generator * VISIT_GAP / TRUE_VALUES["met"])


def simulate_study(seed):
    """Return the records of the study of ``seed``. Each subject's first score is from the steady state."""
    rng = np.random.default_rng(seed)
    rows = []
    for subject in range(SUBJECT_COUNT):
        arm = subject % 2
        effect = TRUE_VALUES["drug"] * arm + TRUE_VALUES["sd(eta)"] * rng.normal()
        probabilities = compute_steady_state(effect)
        transition_matrix = compute_transition_matrix(probabilities)
        for visit in range(VISIT_COUNT):
            score = rng.choice(len(probabilities), p=probabilities / probabilities.sum())
            rows.append((subject, visit * VISIT_GAP, score, arm))
            probabilities = transition_matrix[score]
    return pd.DataFrame(rows, columns=["ID", "TIME", "DV", "ARM"])


def print_recovery(method, studies):
    """Fit ``studies`` by ``method``, and print each parameter's bias and coverage over the converged fits."""
    fits = [ordmark.fit(MODEL, study, method=method, progress=False) for study in studies]
    table = pd.concat([fit.parameters for fit in fits if fit.converged])
    for name, true_value in TRUE_VALUES.items():
        estimates = table.loc[[name], "estimate"]
        intervals = table.loc[[name]].dropna()
        is_covered = (intervals["lower"] < true_value) & (true_value < intervals["upper"])
        print_row(
            method,
            f"`{name}`",
            f"{true_value:g}",
            f"{estimates.mean() - true_value:+.3f}",
            f"{estimates.sem():.3f}",
            f"{is_covered.mean():.1%}",
            len(intervals),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=200, help="the number of studies")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    studies = [simulate_study([options.seed, study_index]) for study_index in range(options.studies)]
    zero_proportion = np.mean([(study["DV"] == 0).mean() for study in studies])
    print(f"{len(studies)} studies; {zero_proportion:.0%} of scores are 0.\n")
    print(format_header("Method", "Parameter", "Truth", "Bias", "Its SE", "Coverage", "Fits with an interval"))
    for method in ("auto", "laplace"):
        print_recovery(method, studies)


if __name__ == "__main__":
    main()
