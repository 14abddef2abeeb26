"""Durations, population averages, forecasts and intervals of `predict`, against independent integrals."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad
from scipy.linalg import expm
from studies import (
    ALPHAS,
    build_generator_matrix,
    compute_steady_state,
    make_mctmm_model,
    simulate_mctmm_data,
)

import ordmark

CONSTANT_COVARIATE_VISITS = pd.DataFrame({"ID": 1, "TIME": [0, 3, 10], "X": 0.5})


def test_predict_durations_of_four_equally_likely_grades():
    increment = -np.log(3)
    parameters = {"alpha_1": -increment, "b_2": increment, "b_3": increment, "met": 2}
    model = make_mctmm_model("0", parameters, levels=[0, 1, 2, 3])

    durations = ordmark.predict(model, CONSTANT_COVARIATE_VISITS).durations.set_index(["measure", "level"])["estimate"]

    assert durations["first passage from the lowest", "3"] == pytest.approx(12 * 2)
    assert durations["transit time (K x MET)", "3"] == pytest.approx(3 * 2)
    assert durations["mean stay"].tolist() == pytest.approx([4, 2, 2, 4])
    generator = build_generator_matrix(np.array([-increment, 0, increment]), 2)
    expected_time, _ = quad(lambda time: expm(generator * time)[0, 2:].sum(), 0, 10)
    assert durations["time at or above, from the lowest", "2"] == pytest.approx(expected_time)


def test_predict_population_and_forecast_integrate_random_effect():
    model = make_mctmm_model("slope * X + eta", random={"eta": {"sd": 1.5}}, levels=[0, 1, 2])
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    node_logits = [ALPHAS + 0.4 + 1.5 * node for node in nodes]
    steady_states = np.array([compute_steady_state(logits) for logits in node_logits])
    three_day_matrices = np.array([expm(build_generator_matrix(logits, 2) * 3) for logits in node_logits])

    population = ordmark.predict(model, CONSTANT_COVARIATE_VISITS, population=True)
    subject = ordmark.predict(model, CONSTANT_COVARIATE_VISITS[:2].assign(DV=[2, 1]), subject=1, until=6)

    expected_steady_state = weights @ steady_states / weights.sum()
    assert population.steady_state["estimate"][:3].to_numpy() == pytest.approx(expected_steady_state, abs=5e-4)
    posterior = weights * steady_states[:, 2] * three_day_matrices[:, 2, 1]
    expected_forecast = posterior @ three_day_matrices[:, 1] / posterior.sum()
    forecast = subject.probabilities.query("forecast")
    assert forecast["estimate"].to_numpy() == pytest.approx(expected_forecast, abs=1e-3)


@pytest.mark.parametrize("last_cell", [1, "1+", "alive", "death"])
def test_predict_forecast_conditions_on_last_cell(last_cell):
    exits = {"death": {"hazard": "[0.05, 0.1, 0.4][prev]"}}
    model = make_mctmm_model("slope * X", levels=[0, 1, 2], exit=exits, censored="alive", sets={"1+": [1, 2]})
    data = pd.DataFrame({"ID": 1, "TIME": [0, 2, 4], "X": 0.5, "DV": [0, 2, last_cell]})

    forecast = ordmark.predict(model, data, subject=1, until=6).probabilities.query("forecast")

    hazards = np.array([0.05, 0.1, 0.4])
    generator = np.zeros((4, 4))
    generator[:3, :3] = build_generator_matrix(ALPHAS + 0.4, 2) - np.diag(hazards)
    generator[:3, 3] = hazards
    likelihoods = {1: [0, 1, 0, 0], "1+": [0, 1, 1, 0], "alive": [1, 1, 1, 0], "death": [0, 0, 0, 1]}[last_cell]
    posterior = expm(2 * generator)[2] * likelihoods
    expected = posterior / posterior.sum() @ expm(2 * generator)
    assert forecast["time"].tolist() == [6] * 4
    assert forecast["estimate"].to_numpy() == pytest.approx(expected, abs=1e-7)


def test_predict_and_simulate_propagate_parameter_uncertainty():
    data = simulate_mctmm_data(visit_count=2)
    data["DV"] = data["DV"].clip(upper=1)
    fit = ordmark.fit(make_mctmm_model("0", {}, family="po"), data)

    first_row = ordmark.predict(fit, CONSTANT_COVARIATE_VISITS, draws=4000).at_least.iloc[0]
    variances = {}
    for uncertainty in (False, True):
        replicates = ordmark.simulate(fit, replicates=2000, uncertainty=uncertainty)
        variances[uncertainty] = replicates.groupby("replicate")["DV"].mean().var()

    logit_limits = stats.logistic.ppf(first_row[["lower", "upper"]].astype(float))
    assert logit_limits == pytest.approx(fit.parameters.loc["alpha_1"][["lower", "upper"]].tolist(), abs=0.04)
    assert variances[True] / variances[False] == pytest.approx(2, rel=0.15)
