"""Compressed and pooled rows give the same likelihood as the original rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit, logsumexp
from studies import make_mctmm_model

import ordmark
from ordmark.fits.loading import prepare_problem
from ordmark.likelihood import compression
from ordmark.likelihood.conditional import ConditionalLikelihood
from ordmark.likelihood.pooling import PooledLikelihood

SUBJECT_COUNT = 20
VISIT_COUNT = 300


def simulate_binary_data():
    """Return binary scores whose logit is X - 1, for a log-normal covariate X."""
    rng = np.random.default_rng(0)
    row_count = SUBJECT_COUNT * VISIT_COUNT
    covariate = rng.lognormal(size=row_count).round(3)
    scores = (rng.logistic(size=row_count) < covariate - 1).astype(int)
    return pd.DataFrame({"ID": np.repeat(range(SUBJECT_COUNT), VISIT_COUNT), "X": covariate, "DV": scores})


BINARY_DATA = simulate_binary_data()
COVARIATE = BINARY_DATA["X"].to_numpy()


@pytest.mark.parametrize(
    ("effect", "effect_values", "is_compressed"),
    [
        ("X / 2", COVARIATE / 2, True),
        ("4 * hill(X, 1, 30) - 2", 4 / (1 + COVARIATE**-30) - 2, True),
        ("log(X) + sin(9 * X)", np.log(COVARIATE) + np.sin(9 * COVARIATE), True),
        ("X > 1.5", COVARIATE > 1.5, False),
    ],
)
def test_compressed_ofv_matches_sum_over_all_rows(effect, effect_values, is_compressed):
    model = make_mctmm_model(f"({effect}) + eta", {"alpha_1": 0}, {"eta": {"sd": 0.3}}, family="po")
    assert bool(ConditionalLikelihood(prepare_problem(model, BINARY_DATA)).refiners) == is_compressed

    eta_grid = np.linspace(-4, 4, 801)  # with a spacing of 0.01
    score_signs = 2 * BINARY_DATA["DV"].to_numpy() - 1
    row_log_probs = log_expit(score_signs * (effect_values + eta_grid[:, None]))
    log_likelihoods = row_log_probs.reshape(len(eta_grid), SUBJECT_COUNT, VISIT_COUNT).sum(axis=2)
    log_weights = -((eta_grid / 0.3) ** 2) / 2 + np.log(0.01 / 0.3 / np.sqrt(2 * np.pi))
    expected_ofv = -2 * logsumexp(log_likelihoods + log_weights[:, None], axis=0).sum()
    assert ordmark.evaluate(model, BINARY_DATA).ofv == pytest.approx(expected_ofv, abs=3e-4)


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_fit_compressed_along_estimated_state_matches_uncompressed_fit(monkeypatch, method):
    model = ordmark.Model(
        parameters={"alpha_1": -2, "slope": 3, "turnover": {"value": 8, "lower": 0}},
        random={"eta": {"sd": 1}},
        state={"level": "(DOSE - level) / turnover"},
        outcome={"DV": {"family": "po", "levels": [0, 1], "effect": "slope * level + eta"}},
    )
    regimens = {"placebo": {"dose": 0}, "daily": {"dose": 0.5}, "cycles": {"dose": 1, "on": 28, "off": 14}}
    data = ordmark.simulate(model, ordmark.Design(horizon=200, patients=8, regimen=regimens), covariates=True)
    assert ConditionalLikelihood(prepare_problem(model, data)).refiners

    compressed_fit = ordmark.fit(model, data, method=method)
    monkeypatch.setattr(compression, "MIN_COMPRESSION_ROWS", 10**9)
    exact_fit = ordmark.fit(model, data, method=method)

    assert compressed_fit.ofv == pytest.approx(exact_fit.ofv, abs=1e-3)
    estimate_errors = (compressed_fit.parameters["estimate"] - exact_fit.parameters["estimate"]).abs()
    assert (estimate_errors < 0.01 * exact_fit.parameters["se"]).all()
    assert compressed_fit.parameters["se"].tolist() == pytest.approx(exact_fit.parameters["se"].tolist(), rel=0.003)


def test_pooled_likelihood_matches_each_subject():
    data = BINARY_DATA.assign(ID=np.arange(len(BINARY_DATA)) // 4, X=COVARIATE.round())
    model = make_mctmm_model("slope * X", {"alpha_1": -1, "slope": 0.5}, {}, family="po")
    problem = prepare_problem(model, data)
    likelihood = ConditionalLikelihood(problem)
    assert isinstance(likelihood.terms[0], PooledLikelihood)

    subjects = np.array([7, 0, 1499, 7])
    log_likelihood, gradient = likelihood(problem.parameter_space.initial_values, subjects, np.empty((4, 0)))

    score_signs = 2 * data["DV"] - 1
    row_log_probs = log_expit(score_signs * (data["X"] / 2 - 1))
    assert log_likelihood == pytest.approx(row_log_probs.groupby(data["ID"]).sum()[subjects].to_numpy())
    row_derivatives = score_signs * data["X"] * (1 - np.exp(row_log_probs))
    expected_derivatives = row_derivatives.groupby(data["ID"]).sum()[subjects].to_numpy()
    assert gradient[:, problem.parameter_space.names.index("slope")] == pytest.approx(expected_derivatives)
