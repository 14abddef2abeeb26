"""A subject's influence, against a fit without that subject."""

import pytest
from studies import make_mctmm_model, simulate_mctmm_data

import ordmark


@pytest.mark.parametrize("covariance", ["information", "sandwich"])
def test_check_influence_matches_refit(covariance):
    data = simulate_mctmm_data(subject_count=60, visit_count=25, sd=2)  # the fitted model ignores this clustering
    model = make_mctmm_model(parameters={"slope": 0}, family="po")
    fit = ordmark.fit(model, data, covariance=covariance)
    most_influential = ordmark.check(fit, replicates=2).tables["influence"].iloc[0]
    refit = ordmark.fit(model, data[data["ID"].astype(str) != most_influential["subject"]])
    name = most_influential["parameter"]
    expected_shift = (refit.estimates[name] - fit.estimates[name]) / fit.parameters["se"][name]
    assert most_influential["shift"] == pytest.approx(expected_shift, rel=0.12)
