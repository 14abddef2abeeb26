"""Short pulses, switches in time and start times in a two-level model, against closed forms and SciPy's solver."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.special import expit, logit

import ordmark

INTERCEPT = -2
MET = 30


def evaluate_probability(effect, states, rows, **outcome_keys):
    """Return the likelihood of one subject's ``rows``, each (TIME, DV, AMT, ADDL, II), with no warning on accuracy."""
    outcome = {"family": "mctmm", "levels": [0, 1], "effect": effect, "first": "condition", **outcome_keys}
    model = ordmark.Model(parameters={"alpha_1": INTERCEPT, "met": MET}, state=states, outcome={"DV": outcome})
    data = pd.DataFrame(rows, columns=["TIME", "DV", "AMT", "ADDL", "II"]).assign(ID=1)
    result = ordmark.evaluate(model, data)
    assert not [note for note in result.notes if "switch" in note or "limit" in note]
    return np.exp(-result.ofv / 2)


def solve_probability(effect, breakpoints):
    """Return the probability of level 1 at the last of ``breakpoints``, starting from level 0 at the first.

    With two levels it relaxes towards its steady state: ``dp/dt = (expit(INTERCEPT + effect(t)) - p) / MET``.
    """

    def compute_derivative(time, probability):
        return (expit(INTERCEPT + effect(time)) - probability) / MET

    probability = [0]
    for start, end in pairwise(breakpoints):
        interior = (start + 1e-12, end - 1e-12)
        probability = solve_ivp(compute_derivative, interior, probability, rtol=1e-11, atol=1e-14).y[:, -1]
    return probability[0]


@pytest.mark.slow
@pytest.mark.parametrize("rate", [8, 24, 300])
def test_evaluate_resolves_short_lived_dose(rate):
    rows = [(0, 0, 0, 0, 0), (0, None, 100, 0, 0), (21, 1, 0, 0, 0)]
    probability = evaluate_probability("0.1 * c", {"c": {"derivative": f"-{rate} * c", "cmt": 1}}, rows)
    expected = solve_probability(lambda time: 10 * np.exp(-rate * time), [0, 0.01, 1, 21])
    assert probability == pytest.approx(expected, rel=1e-6)


def test_evaluate_splits_at_periodic_switches():
    probability = evaluate_probability("2 * (t % 42 < 28)", {}, [(0, 0, 0, 0, 0), (100, 1, 0, 0, 0)])
    expected = solve_probability(lambda time: 2 if time % 42 < 28 else 0, [0, 28, 42, 70, 84, 100])
    assert probability == pytest.approx(expected, rel=1e-7)


def test_evaluate_resolves_pulse_in_derivative():
    states = {"x": "(1 if 9 < t < 9.2 else 0) - 0.1 * x"}
    rows = [(0, None, 0, 0, 0), (21, 1, 0, 0, 0)]
    probability = evaluate_probability("x", states, rows, family="po", first="steady")
    expected_state = 10 * (np.exp(-1.18) - np.exp(-1.2))
    assert logit(probability) - INTERCEPT == pytest.approx(expected_state, abs=1e-8)


def test_evaluate_orders_additional_dose_after_score_despite_rounding():
    states = {"c": {"derivative": "-c", "cmt": 1}}
    rows = [(0.3333333333, None, 1, 1, 1), (1.3333333333, 1, 0, 0, 0), (2, None, 0, 0, 0)]
    probability = evaluate_probability("c", states, rows, family="po", first="steady")
    assert logit(probability) - INTERCEPT == pytest.approx(np.exp(-1))


def test_evaluate_starts_states_with_the_chain():
    probability = evaluate_probability("x", {"x": "1 - x"}, [(7, 1, 0, 0, 0)], first=0)
    expected = solve_probability(lambda time: 1 - np.exp(-time), [0, 7])
    assert probability == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
def test_evaluate_is_invariant_to_unit_of_nonlinear_state():
    def evaluate_in_unit(unit):
        states = {"c": {"derivative": f"-{unit} * c / ({unit} + c)", "cmt": 1}}
        rows = [(0, None, 5 * unit, 0, 0), (6, 1, 0, 0, 0)]
        return evaluate_probability(f"c / {unit}", states, rows, family="po", first="steady")

    assert evaluate_in_unit(1e-12) == pytest.approx(evaluate_in_unit(1), rel=1e-8)
