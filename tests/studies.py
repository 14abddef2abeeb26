"""Small simulated studies and their likelihoods, computed with NumPy and SciPy alone."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.special import expit

import ordmark

PROJECT_DIRECTORY = Path(__file__).parent.parent
EXAMPLES_DIRECTORY = PROJECT_DIRECTORY / "examples"
TRUE_PARAMETERS = {"alpha_1": 0.3, "b_2": -1.5, "met": 2.0, "slope": 0.8}
ALPHAS = np.array([0.3, -1.2])  # the cumulative logits alpha_1 and alpha_1 + b_2


def compute_steady_state(logits):
    """Return the probability of each level, given the ``logits`` of a score of at least 1, 2 and so on."""
    return -np.diff(np.r_[1, expit(logits), 0])


def build_generator_matrix(logits, met):
    """Return the generator of the mCTMM with steady-state ``logits`` and the mean equilibration time ``met``."""
    steady_state = compute_steady_state(logits)
    upward_proportions = steady_state[1:] / (steady_state[:-1] + steady_state[1:])
    rates = (np.diag(upward_proportions, 1) + np.diag(1 - upward_proportions, -1)) / met
    return rates - np.diag(rates.sum(axis=1))


def simulate_mctmm_data(subject_count=40, visit_count=8, sd=0.0, met=2.0, seed=0, alphas=ALPHAS):
    """Return data from an mCTMM with irregular visits and a random intercept of standard deviation ``sd``.

    IDs start at 1. The covariate X changes at each visit and has a slope of 0.8. ARM has no effect.
    """
    rng = np.random.default_rng(seed)
    rows = []
    for subject_id in range(1, subject_count + 1):
        eta = sd * rng.normal()
        time = 0.0
        score = None
        for _ in range(visit_count):
            interval = round(rng.uniform(0.5, 3), 2)
            covariate = round(rng.normal(), 2)
            time = round(time + interval, 2)
            logits = alphas + eta + 0.8 * covariate
            if score is None:
                probabilities = compute_steady_state(logits)
            else:
                probabilities = expm(build_generator_matrix(logits, met) * interval)[score]
            score = rng.choice(len(probabilities), p=probabilities / probabilities.sum())
            rows.append((subject_id, time, score, covariate, subject_id % 2))
    return pd.DataFrame(rows, columns=["ID", "TIME", "DV", "X", "ARM"])


def compute_subject_log_likelihood(rows, effect, met=2.0):
    """Return the mCTMM log-likelihood of one subject's ``rows``, with the first score from the steady state.

    ``effect`` has a value for each row, which applies to the interval that ends there.
    """
    scores = rows["DV"].to_numpy()
    log_likelihood = np.log(compute_steady_state(ALPHAS + effect[0])[scores[0]])
    transitions = zip(scores, scores[1:], np.diff(rows["TIME"]), effect[1:], strict=False)
    for previous_score, score, interval, row_effect in transitions:
        transition_matrix = expm(build_generator_matrix(ALPHAS + row_effect, met) * interval)
        log_likelihood += np.log(transition_matrix[previous_score, score])
    return log_likelihood


def make_mctmm_model(effect="slope * X", parameters=TRUE_PARAMETERS, random=None, data=None, define=None, **outcome):
    """Return a model of the outcome DV. ``outcome`` adds keys to that outcome, and may replace its family."""
    return ordmark.Model(
        data=data or {},
        parameters=parameters,
        random=random or {},
        define=define or {},
        outcome={"DV": {"family": "mctmm", "effect": effect, **outcome}},
    )


def evaluate_ofv(model, data, **options):
    """Return the OFV of ``model`` on ``data``, passing ``options`` to `ordmark.evaluate`."""
    return ordmark.evaluate(model, data, **options).ofv
