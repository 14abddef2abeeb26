"""The conditional likelihood and its gradient, against SciPy, finite differences and limiting cases."""

import numpy as np
import pandas as pd
import pytest
from studies import TRUE_PARAMETERS, compute_subject_log_likelihood, evaluate_ofv, make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.cores import limit_to_one_core
from ordmark.fits.loading import prepare_problem
from ordmark.likelihood import conditional
from ordmark.likelihood.conditional import ConditionalLikelihood


def test_evaluate_matches_scipy():
    data = simulate_mctmm_data()
    expected = sum(compute_subject_log_likelihood(rows, 0.8 * rows["X"].to_numpy()) for _, rows in data.groupby("ID"))
    assert evaluate_ofv(make_mctmm_model(), data) == pytest.approx(-2 * expected, abs=1e-7)


@pytest.mark.parametrize("met", [1e-3, 1e-9, 1e-200])
def test_evaluate_approaches_proportional_odds_as_met_vanishes(met):
    data = simulate_mctmm_data()
    markov_ofv = evaluate_ofv(make_mctmm_model(parameters={**TRUE_PARAMETERS, "met": met}), data)
    assert markov_ofv == pytest.approx(evaluate_ofv(make_mctmm_model(family="po"), data), abs=1e-6)


@pytest.mark.parametrize(("sign", "scores"), [(1, [0, 0, 1, 2, 3, 3]), (-1, [3, 3, 2, 1, 0, 0])])
def test_evaluate_converges_as_logit_diverges(sign, scores):
    data = pd.DataFrame({"ID": 1, "TIME": range(6), "DV": scores})
    parameters = {"alpha_1": 0, "b_2": -1.5, "b_3": -1, "met": 2}
    large_logit_ofv = evaluate_ofv(make_mctmm_model(sign * 60, parameters, first="condition"), data)
    huge_logit_ofv = evaluate_ofv(make_mctmm_model(sign * 5000, parameters, first="condition"), data)
    assert large_logit_ofv == pytest.approx(huge_logit_ofv, abs=1e-9)


@pytest.mark.parametrize("met", [2.0, 1e3, 2e-3])
@pytest.mark.parametrize("missing_proportion", [0, 0.6])
def test_gradient_matches_finite_differences(met, missing_proportion):
    data = simulate_mctmm_data(subject_count=6, visit_count=30)
    data["DV"] = data["DV"].mask(np.random.default_rng(0).random(len(data)) < missing_proportion)
    model = make_mctmm_model("slope * X + eta", {**TRUE_PARAMETERS, "met": met}, {"eta": {}}, met="met * exp(eta)")
    problem = prepare_problem(model, data)
    likelihood = ConditionalLikelihood(problem)

    def evaluate_at(params_and_eta):
        return likelihood(params_and_eta[:-1], np.arange(6), np.full((6, 1), params_and_eta[-1]))

    point = np.r_[problem.parameter_space.initial_values, 0.3]
    differences = [
        (evaluate_at(point + step)[0] - evaluate_at(point - step)[0]) / (2 * step.sum())
        for step in np.diag(1e-5 * point)
    ]
    _, gradient = evaluate_at(point)
    assert gradient == pytest.approx(np.transpose(differences), rel=1e-4, abs=1e-4)


def test_gradient_ignores_untaken_branch_and_power_of_zero():
    data = simulate_mctmm_data().assign(DOSE=lambda frame: 50 * frame["ARM"])
    conditional_fit = ordmark.fit(make_mctmm_model("slope * log(DOSE) if DOSE > 0 else 0", {"slope": 0.1}), data)
    power_fit = ordmark.fit(make_mctmm_model("(DOSE / scale) ** 0.5", {"scale": {"value": 50, "lower": 0}}), data)
    linear_fit = ordmark.fit(make_mctmm_model("slope * ARM", {"slope": 0.1}), data)
    assert conditional_fit.ofv == pytest.approx(linear_fit.ofv, abs=1e-5)
    assert power_fit.converged
    assert power_fit.ofv >= linear_fit.ofv - 1e-5


def test_likelihood_is_independent_of_cost_order_batching_and_core_count(monkeypatch):
    data = simulate_mctmm_data(subject_count=30, visit_count=20)
    problem = prepare_problem(make_mctmm_model(random={"eta": {}}, met="met * exp(eta)"), data)
    values = problem.parameter_space.initial_values
    subject_index = np.tile(range(30), 40)
    eta = np.random.default_rng(0).normal(0, 3, (1200, 1))
    monkeypatch.setattr(conditional, "MAX_TILES_PER_BATCH", 500)

    log_likelihood, gradient = ConditionalLikelihood(problem)(values, subject_index, eta)
    for pair_index in [*range(0, 1200, 97), eta.argmin()]:
        rows = data[data["ID"] == subject_index[pair_index] + 1]
        met = 2 * np.exp(eta[pair_index, 0])
        expected = compute_subject_log_likelihood(rows, 0.8 * rows["X"].to_numpy(), met)
        assert log_likelihood[pair_index] == pytest.approx(expected)

    with limit_to_one_core():
        _, single_core_gradient = ConditionalLikelihood(problem)(values, subject_index, eta)
    assert np.array_equal(single_core_gradient, gradient)
