"""Profile likelihoods, against fits with the parameter fixed and against closed forms."""

import numpy as np
import pytest
from estimation_studies import (
    LINEAR_DOSE_MODEL,
    ZERO_OF_20_LIMIT,
    build_binary_arms,
    fit_mixed_model,
    fit_separated_arms,
    simulate_mixed_data,
)
from scipy import stats
from studies import make_mctmm_model

import ordmark


def test_profile_limits_increase_ofv_by_critical_value():
    fit = fit_mixed_model()
    for limit in ordmark.profile(fit, "sd(eta)").interval:
        fixed_model = make_mctmm_model("slope * X + eta", random={"eta": {"sd": limit, "fixed": True}})
        fixed_fit = ordmark.fit(fixed_model, simulate_mixed_data())
        assert fixed_fit.ofv - fit.ofv == pytest.approx(3.84, abs=0.03)


def test_profile_of_well_determined_slope_matches_wald_interval():
    fit = fit_mixed_model()
    wald_interval = fit.parameters.loc["slope", ["lower", "upper"]].to_numpy(float)
    assert ordmark.profile(fit, "slope").interval == pytest.approx(wald_interval, abs=0.04)


def test_profile_of_fixed_parameter_matches_fits_at_each_value():
    def fit_with_intercept(value):
        model = make_mctmm_model(parameters={"slope": 0, "alpha_1": {"value": value, "fixed": True}})
        return ordmark.fit(model, simulate_mixed_data())

    profile = ordmark.profile(fit_with_intercept(0), "alpha_1", values=[1, -1])
    expected_ofvs = [fit_with_intercept(value).ofv for value in (-1, 0, 1)]
    assert list(profile.table["ofv"]) == pytest.approx(expected_ofvs, abs=1e-3)
    assert profile.interval is None


def test_profile_finds_limit_where_ofv_increases_steeply():
    steep_model = make_mctmm_model("exp(20 * slope) * DOSE", {"slope": 0}, family="po")
    fit = ordmark.fit(steep_model, build_binary_arms({0: 9, 1: 10}, arm_size=20))
    lower_limit, upper_limit = ordmark.profile(fit, "slope").interval
    assert lower_limit is None  # the effect is not significantly different from 0
    _, linear_limit = ordmark.profile(ordmark.fit(LINEAR_DOSE_MODEL, fit.data), "slope").interval
    assert np.exp(20 * upper_limit) == pytest.approx(linear_limit, abs=0.01)


def test_profile_finds_limit_from_plateau():
    lower_limit, upper_limit = ordmark.profile(fit_separated_arms(), "alpha_1").interval
    assert lower_limit is None
    assert upper_limit == pytest.approx(stats.logistic.ppf(ZERO_OF_20_LIMIT), abs=0.02)
