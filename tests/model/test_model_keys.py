"""The effect of a model's keys on its likelihood: carry, first scores, prefixes, bounds and random effects."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from studies import (
    ALPHAS,
    TRUE_PARAMETERS,
    build_generator_matrix,
    compute_steady_state,
    evaluate_ofv,
    make_mctmm_model,
    simulate_mctmm_data,
)

import ordmark
from ordmark import InputError, Model

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

GENERATOR = build_generator_matrix(ALPHAS, 2)


@pytest.mark.parametrize(("carry", "probability"), [("backward", 0.46212), ("forward", 0.07535)])
def test_carry_selects_row_that_holds_over_interval(carry, probability):
    data = pd.DataFrame({"ID": 1, "TIME": [0, 7], "DV": [0, 1], "X": [0, 3]})
    model = make_mctmm_model("X", {"alpha_1": -2, "met": 7}, data={"carry": carry}, first="condition")
    assert np.exp(evaluate_ofv(model, data) / -2) == pytest.approx(probability, abs=1e-5)


@pytest.mark.parametrize(
    ("outcome_keys", "first_probability"),
    [
        ({"first": "steady"}, compute_steady_state(ALPHAS)[2]),
        ({"first": "condition"}, 1),
        ({"first": "same"}, expm(GENERATOR * 3)[2, 2]),
        ({"first": 0}, expm(GENERATOR * 3)[0, 2]),
        ({"first": 1, "first_interval": 5}, expm(GENERATOR * 5)[1, 2]),
    ],
)
def test_first_rule_sets_probability_of_first_score(outcome_keys, first_probability):
    data = pd.DataFrame({"ID": 1, "TIME": [3, 4], "DV": [2, 0], "X": 0})
    expected_ofv = -2 * np.log(first_probability * expm(GENERATOR)[2, 0])
    assert evaluate_ofv(make_mctmm_model(**outcome_keys), data) == pytest.approx(expected_ofv)


def test_evaluate_rejects_empty_first_interval():
    data = simulate_mctmm_data()
    data["TIME"] = data.groupby("ID").cumcount()
    with pytest.raises(InputError, match="set first_interval"):
        evaluate_ofv(make_mctmm_model(first="same"), data)


def test_evaluate_drops_parameters_of_another_family():
    model = make_mctmm_model("slope * X", random={"eta": {}}, met="met * exp(eta)", family="po")
    result = ordmark.evaluate(model, simulate_mctmm_data())
    assert list(result.estimates) == ["alpha_1", "b_2", "slope"]
    assert "met, eta" in result.summary()


def test_evaluate_sums_outcomes_with_prefixed_parameters():
    data = simulate_mctmm_data().assign(PAIN=simulate_mctmm_data(seed=1)["DV"])
    model_text = """
        [parameters]
        slope = 0.8
        DV.alpha_1 = 0.3
        DV.b_2 = -1.5
        DV.met = 2
        "PAIN.alpha_1" = 0.3
        PAIN.b_2 = { value = -1.5 }
        [outcome.DV]
        family = "mctmm"
        effect = "slope * X"
        met = "2 * met / 2"
        [outcome.PAIN]
        family = "po"
        effect = "slope * X"
    """
    dv_ofv = evaluate_ofv(make_mctmm_model(), data)
    pain_ofv = evaluate_ofv(make_mctmm_model(family="po"), data.assign(DV=data["PAIN"]))
    assert evaluate_ofv(Model.from_toml(model_text), data) == pytest.approx(dv_ofv + pain_ofv)


def test_fit_respects_fixed_and_bounded_parameters():
    parameters = {"met": {"value": 3, "fixed": True}, "slope": {"value": 0, "lower": 0, "upper": 0.2}}
    fit = ordmark.fit(make_mctmm_model(parameters=parameters), simulate_mctmm_data())
    assert fit.estimates["met"] == 3
    assert fit.estimates["slope"] == pytest.approx(0.2, abs=1e-4)
    assert list(fit.parameters["status"]) == ["estimated", "estimated", "fixed", "boundary"]
    assert fit.n_parameters == 3


def make_correlated_model(correlations):
    """Return an mCTMM whose effect has the sum of three random effects with these ``correlations``."""
    random_effects = {name: {"sd": sd, "block": "all"} for name, sd in {"a": 0.5, "b": 0.7, "c": 0.4}.items()}
    return make_mctmm_model("slope * X + a + b + c", TRUE_PARAMETERS | correlations, random_effects)


def test_sum_of_correlated_effects_equals_single_effect():
    data = simulate_mctmm_data(sd=1)
    correlated_model = make_correlated_model({"corr(a,b)": 0.5, "corr(c, a)": -0.3, "corr(b,c)": 0.2})
    total_variance = 0.25 + 0.49 + 0.16 + 2 * (0.5 * 0.35 - 0.3 * 0.2 + 0.2 * 0.28)
    single_effect_model = make_mctmm_model("slope * X + a", random={"a": {"sd": total_variance**0.5}})
    expected_ofv = evaluate_ofv(single_effect_model, data, method="laplace")
    assert evaluate_ofv(correlated_model, data, method="laplace") == pytest.approx(expected_ofv, abs=1e-4)


def test_evaluate_rejects_indefinite_correlation_matrix():
    model = make_correlated_model({"corr(a,b)": -0.9, "corr(c, a)": -0.9, "corr(b,c)": -0.9})
    with pytest.raises(InputError, match="no random effects can have"):
        evaluate_ofv(model, simulate_mctmm_data(sd=1))


def test_fit_removes_effect_with_sd_fixed_at_zero():
    data = simulate_mctmm_data()
    fit = ordmark.fit(make_mctmm_model("slope * X + eta", random={"eta": {"sd": 0, "fixed": True}}), data)
    assert fit.ofv == pytest.approx(ordmark.fit(make_mctmm_model(), data).ofv)
