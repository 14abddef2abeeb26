"""The intervals of the bootstrap and of SIR against Wald intervals and a closed form."""

import numpy as np
import pytest
from analysis_studies import MIXED_DATA, MIXED_MODEL, make_bernoulli_data
from scipy import stats
from studies import make_mctmm_model

import ordmark


def compute_max_wald_distance(result):
    """Return the largest distance, in standard errors, from a limit of ``result`` to the Wald limit."""
    table = result.parameters.drop("sd(eta)")  # its likelihood is skewed
    distances = [(table[limit] - table[f"wald_{limit}"]) / table["wald_se"] for limit in ("lower", "upper")]
    return np.max([distance.abs().max() for distance in distances])


@pytest.mark.slow
def test_bootstrap_sir_and_profile_intervals_agree_with_wald():
    fit = ordmark.fit(MIXED_MODEL, MIXED_DATA, method="laplace")

    assert compute_max_wald_distance(ordmark.bootstrap(fit, samples=100)) < 0.9

    sir_result = ordmark.sir(fit, samples=300, rounds=2)
    assert compute_max_wald_distance(sir_result) < 0.6
    assert sir_result.rounds["mean_rise"].iloc[-1] == pytest.approx(5, abs=0.6)

    slope = fit.parameters.loc["slope"]
    assert ordmark.profile(fit, "slope").interval == pytest.approx((slope["lower"], slope["upper"]), abs=0.02)


@pytest.mark.slow
def test_sir_matches_beta_quantiles_for_a_binomial_likelihood():
    parameters = {"p": {"value": 0.5, "lower": 0, "upper": 1}}
    model = make_mctmm_model(None, parameters, family="custom", probabilities=["1 - p", "p"])
    fit = ordmark.fit(model, make_bernoulli_data(3, 27))

    summary = ordmark.sir(fit, samples=1500).parameters.loc["p"]

    expected = stats.beta(4, 28).ppf([0.025, 0.5, 0.975])
    assert summary[["lower", "median", "upper"]].tolist() == pytest.approx(expected, rel=0.06)
