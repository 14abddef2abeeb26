"""How the doses of a design reach each kind of model, against independent calculations."""

import numpy as np
import pandas as pd
import pytest
from design_models import (
    DRUG_STATE,
    HOLD_RULES,
    INTERMITTENT_REGIMENS,
    TWO_DOSE_REGIMENS,
    build_binary_model,
    build_state_model,
    build_weekly_scenario,
    compute_amounts,
    get_estimates,
    get_final_probabilities,
)
from scipy.special import expit
from studies import compute_steady_state

import ordmark

INTEGRATED_HINT = 'rates = "integrated"'


def build_dtmm_model():
    return ordmark.Model(
        parameters={"alpha_1": -4, "b_2": -1, "shift_from_1": 2, "shift_from_2": 3, "slope": 0.03},
        outcome={"AE": {"family": "dtmm", "thresholds": "shared", "levels": [0, 1, 2], "effect": "slope * DOSE"}},
    )


def compute_dtmm_matrix(doses):
    """Return the transition matrix of `build_dtmm_model`, given the dose that follows each previous grade."""
    shifts = np.array([0, 2, 3]) + 0.03 * np.asarray(doses)
    return np.array([compute_steady_state(np.array([-4, -5]) + shift) for shift in shifts])


def fit_dose_records(dose_times):
    """Return a fit of a binary grade that reads the state A weekly, in subjects who were dosed at ``dose_times``."""
    rng = np.random.default_rng(0)
    visit_times = np.arange(0, 29, 7)
    rows = []
    for subject in range(1, 31):
        dose = 50 * (1 + subject % 3)
        scores = rng.binomial(1, expit(-2 + 0.02 * compute_amounts(visit_times, dose_times, dose)))
        rows += [(subject, time, 0, 0, score) for time, score in zip(visit_times, scores, strict=True)]
        rows += [(subject, time, 1, dose, np.nan) for time in dose_times]
    data = pd.DataFrame(rows, columns=["ID", "TIME", "EVID", "AMT", "AE"]).sort_values(["ID", "TIME", "EVID"])
    return ordmark.fit(build_binary_model("slope * A", state=DRUG_STATE), data)


@pytest.fixture(scope="module")
def daily_dosing_fit():
    return fit_dose_records(np.arange(28))


def test_trial_dtmm_uses_mean_dose_over_step():
    scenario = build_weekly_scenario(INTERMITTENT_REGIMENS, grades=[2], baseline=[1, 0, 0])

    decision = ordmark.trial(scenario, build_dtmm_model()).decision

    expected = [
        1 - np.linalg.matrix_power(compute_dtmm_matrix(mean_dose)[:2, :2], 12)[0].sum()
        for mean_dose in (0, 100, 100, 100)
    ]
    assert decision["ever at grade 2+"].to_numpy() == pytest.approx(expected, abs=0.025)


def test_trial_dtmm_uses_mean_dose_over_step_under_rules():
    scenario = build_weekly_scenario(INTERMITTENT_REGIMENS, grades=[1], baseline=[1, 0, 0], rules=HOLD_RULES)

    decision = ordmark.trial(scenario, build_dtmm_model()).decision.drop("placebo")

    transition_matrix = compute_dtmm_matrix([100, 0, 0])
    expected = sum(7 * np.linalg.matrix_power(transition_matrix, week)[0, 1:].sum() for week in range(1, 13))
    assert decision["time at grade 1+"].to_numpy() == pytest.approx(expected, abs=0.7)


@pytest.mark.parametrize("carry", ["backward", "forward"])
def test_predict_po_uses_mean_dose_over_step(carry):
    model = build_binary_model(data={"carry": carry})

    prediction = ordmark.predict(model, build_weekly_scenario(INTERMITTENT_REGIMENS))

    assert get_final_probabilities(prediction) == pytest.approx(expit([-2, 0, 0, 0]))


@pytest.mark.slow
def test_trial_integrated_rates_follow_intermittent_dosing():
    scenario = build_weekly_scenario(INTERMITTENT_REGIMENS, grades=[2], draws=2)

    decision = ordmark.trial(scenario, build_state_model()).decision

    assert decision["ever at grade 2+"].to_numpy() == pytest.approx([0.036, 0.452, 0.518, 0.485], abs=0.06)


@pytest.mark.parametrize(
    "outcome_keys",
    [{"rates": "end"}, {"family": "po"}, {"family": "dtmm", "thresholds": "shared"}],
    ids=["rates_end", "po", "dtmm"],
)
@pytest.mark.parametrize("regimen", ["5 on 2 off", "2 on 5 off"])
def test_trial_rejects_cycle_when_state_is_read_only_at_visits(outcome_keys, regimen):
    model = build_state_model(**outcome_keys)
    scenario = build_weekly_scenario({regimen: INTERMITTENT_REGIMENS[regimen]}, patients=2, baseline=[1, 0, 0])

    with pytest.raises(ordmark.InputError, match=INTEGRATED_HINT):
        ordmark.trial(scenario, model)


@pytest.mark.parametrize("function_name", ["predict", "simulate"])
def test_design_with_cycle_is_rejected_when_state_is_read_only_at_visits(function_name):
    model = build_state_model(rates="end")
    design = ordmark.Design(horizon=84, step=7, patients=2, regimen=INTERMITTENT_REGIMENS)

    with pytest.raises(ordmark.InputError, match=INTEGRATED_HINT):
        getattr(ordmark, function_name)(model, design)


def test_predict_accepts_daily_dosing_when_state_is_read_only_at_visits():
    design = ordmark.Design(horizon=28, step=7, regimen={"placebo": {"dose": 0}, "daily": {"dose": 100}})

    prediction = ordmark.predict(build_binary_model("slope * A", state=DRUG_STATE), design)

    trough = compute_amounts(28, np.arange(28), 100)
    assert get_final_probabilities(prediction) == pytest.approx(expit([-2, -2 + 0.02 * trough]))


@pytest.mark.parametrize(
    "regimen", [{"dose": 140, "on": 5, "off": 2}, {"dose": 700, "every": 7}], ids=["cycle", "weekly"]
)
def test_predict_rejects_regimen_whose_exposure_ratio_differs_from_fit(daily_dosing_fit, regimen):
    design = ordmark.Design(horizon=28, step=7, regimen={"active": regimen})

    with pytest.raises(ordmark.InputError, match=INTEGRATED_HINT):
        ordmark.predict(daily_dosing_fit, design, draws=0)


def test_predict_accepts_cycle_whose_exposure_ratio_matches_fit():
    dose_times = np.array([day for day in range(28) if day % 7 < 6])
    fit = fit_dose_records(dose_times)
    design = ordmark.Design(horizon=28, step=7, regimen={"active": {"dose": 80, "every": 1, "on": 6, "off": 1}})

    prediction = ordmark.predict(fit, design, draws=0)

    estimates = get_estimates(fit)
    expected = expit(estimates["alpha_1"] + estimates["slope"] * compute_amounts(28, dose_times, 80))
    assert get_final_probabilities(prediction) == pytest.approx([expected])


@pytest.mark.parametrize("function_name", ["trial", "predict"])
@pytest.mark.parametrize("dropout_kind", ["outcome", "exit"])
def test_outcome_that_does_not_depend_on_dose_is_rejected(function_name, dropout_kind, tmp_path):
    population_path = tmp_path / "population.csv"
    pd.DataFrame({"ID": [1, 2, 3], "TIME": 0, "CMAX": [5, 10, 20]}).to_csv(population_path, index=False)
    grade = {"family": "po", "levels": [0, 1], "effect": "slope * CMAX"}
    parameters = {"slope": 0.1, "dropout.rate": 0.001, "by_dose": 0.01}
    if dropout_kind == "outcome":
        outcomes = {"AE": grade, "dropout": {"family": "tte", "effect": "by_dose * DOSE"}}
        model = ordmark.Model(parameters={"AE.alpha_1": -2, **parameters}, outcome=outcomes)
    else:
        outcomes = {"AE": {**grade, "exit": {"dropout": {"effect": "by_dose * DOSE"}}}}
        model = ordmark.Model(parameters={"alpha_1": -2, **parameters}, outcome=outcomes)
    scenario = build_weekly_scenario(TWO_DOSE_REGIMENS, patients=2, resample=str(population_path))
    arguments = (scenario, model) if function_name == "trial" else (model, scenario)

    with pytest.raises(ordmark.InputError, match="does not depend on DOSE"):
        getattr(ordmark, function_name)(*arguments)


def test_simulate_rounded_dose_interval_gives_no_extra_dose():
    design = ordmark.Design(horizon=2, step=1, patients=1, regimen={"daily": {"dose": 10, "every": 0.142857}})

    replicate = ordmark.simulate(build_binary_model("slope * A", state=DRUG_STATE), design, covariates=True)

    assert (replicate["AMT"] > 0).sum() == 14


def test_trial_rounded_dose_interval_gives_no_extra_dose():
    regimens = {"daily": {"dose": 10, "every": 0.142857}}
    scenario = ordmark.Scenario(horizon=2, step=1, draws=2, patients=2, regimen=regimens)

    decision = ordmark.trial(scenario, build_binary_model("slope * A", state=DRUG_STATE)).decision

    assert decision.loc["daily", "mean dose"] == pytest.approx(14 * 10 / 2, rel=1e-4)


def test_predict_requires_dose_interval_when_fit_has_another():
    fit = fit_dose_records(np.arange(56) / 2)
    explicit_design = ordmark.Design(horizon=28, step=7, regimen={"active": {"dose": 50, "every": 0.5}})
    default_design = ordmark.Design(horizon=28, step=7, regimen={"active": {"dose": 50}})

    assert len(ordmark.predict(fit, explicit_design, draws=0).probabilities) == 10
    with pytest.raises(ordmark.InputError, match="every"):
        ordmark.predict(fit, default_design, draws=0)


def test_predict_accepts_default_dose_interval_when_fit_has_unit_interval(daily_dosing_fit):
    design = ordmark.Design(horizon=28, step=7, regimen={"active": {"dose": 80}})

    prediction = ordmark.predict(daily_dosing_fit, design, draws=0)

    estimates = get_estimates(daily_dosing_fit)
    expected = expit(estimates["alpha_1"] + estimates["slope"] * compute_amounts(28, np.arange(28), 80))
    assert get_final_probabilities(prediction) == pytest.approx([expected])
