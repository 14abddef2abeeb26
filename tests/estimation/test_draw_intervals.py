"""Intervals from parameter draws follow the likelihood along every direction, in every tool that uses them."""

import interval_coverage
import numpy as np
import pandas as pd
import pytest
from estimation_studies import (
    CRITICAL_DELTA_OFV,
    LINEAR_DOSE_MODEL,
    ZERO_OF_20_LIMIT,
    build_binary_arms,
    fit_separated_arms,
)
from scipy import optimize, stats
from scipy.special import expit, log_expit, softmax
from studies import make_mctmm_model

import ordmark

EIGHT_OF_20_INTERVAL = [0.21, 0.62]  # the 95% profile interval of a proportion of 8 in 20
EMAX_EFFECT = "emax * DOSE / (ed50 + DOSE)"


def build_scenario(doses, **fields):
    """Return a scenario with one regimen for each of ``doses``."""
    return ordmark.Scenario(horizon=1, regimen={str(dose): {"dose": dose} for dose in doses}, **fields)


def predict_intervals(fit, doses, **options):
    """Return the intervals (dose, 2) of the probability of an event at each of ``doses``."""
    table = ordmark.predict(fit, build_scenario(doses), draws=2000, **options).at_least
    return table.query("time == 1")[["lower", "upper"]].to_numpy()


def run_drug_arm_trial(fit, dose):
    """Return the drug arm's row for the time with an event, in a trial of ``dose`` against placebo."""
    table = ordmark.trial(build_scenario([0, dose], draws=1000, patients=1000), fit).table
    return table.query("measure == 'time at grade 1+'").iloc[1]


@pytest.mark.parametrize("source", ["likelihood", "sir"])
def test_predict_with_placebo_without_events(source):
    fit = fit_separated_arms()
    draws_from = ordmark.sir(fit) if source == "sir" else None
    placebo_interval, drug_interval = predict_intervals(fit, [0, 1], draws_from=draws_from)
    assert drug_interval == pytest.approx(EIGHT_OF_20_INTERVAL, abs=0.025)
    assert placebo_interval == pytest.approx([0, ZERO_OF_20_LIMIT], abs=0.01)


def test_trial_with_placebo_without_events():
    drug_row = run_drug_arm_trial(fit_separated_arms(), dose=1)
    assert [drug_row["lower"], drug_row["upper"]] == pytest.approx(EIGHT_OF_20_INTERVAL, abs=0.025)


def test_simulate_with_placebo_without_events():
    scenario = build_scenario([1], patients=400)
    simulated = ordmark.simulate(fit_separated_arms(), scenario, replicates=1000, uncertainty=True)
    proportions = simulated.query("TIME == 1").groupby("replicate")["DV"].mean()
    assert proportions.quantile([0.025, 0.975]).tolist() == pytest.approx(EIGHT_OF_20_INTERVAL, abs=0.035)


def test_predict_with_two_arms_without_events():
    model = make_mctmm_model("low * (DOSE == 1) + high * (DOSE == 2)", {"low": 0, "high": 0}, family="po")
    fit = ordmark.fit(model, build_binary_arms({0: 0, 1: 0, 2: 8}, arm_size=20))
    intervals = predict_intervals(fit, [0, 1, 2])
    assert intervals[:2, 1] == pytest.approx([ZERO_OF_20_LIMIT] * 2, abs=0.015)
    assert intervals[2] == pytest.approx(EIGHT_OF_20_INTERVAL, abs=0.025)


@pytest.mark.parametrize("event_counts", [(0, 20), (20, 0)])
def test_predict_with_complete_separation_gives_each_arm_its_limit(event_counts):
    fit = ordmark.fit(LINEAR_DOSE_MODEL, build_binary_arms(dict(enumerate(event_counts)), arm_size=20))
    interval_by_event_count = {0: [0, ZERO_OF_20_LIMIT], 20: [1 - ZERO_OF_20_LIMIT, 1]}
    expected = np.array([interval_by_event_count[event_count] for event_count in event_counts])
    assert predict_intervals(fit, [0, 1]) == pytest.approx(expected, abs=0.015)


def test_predict_below_lowest_dose_with_ed50_at_zero_includes_placebo_response():
    parameters = {"emax": 1, "ed50": {"value": 20, "lower": 0}, "h": {"value": 1, "lower": 0.1, "upper": 10}}
    model = make_mctmm_model("emax * hill(DOSE, ed50, h)", parameters, family="po")
    fit = ordmark.fit(model, build_binary_arms({0: 4, 10: 21, 30: 19, 100: 18}, arm_size=40))
    lower_limit, _ = predict_intervals(fit, [2])[0]
    assert lower_limit < 0.2  # a steep curve with an ED50 of 5 fits equally well


def compute_emax_profile_interval(data, dose):
    """Return the 95% profile interval of an Emax model's probability at ``dose``, computed from ``data`` by SciPy."""
    doses = data["DOSE"].to_numpy()
    signs = 2 * data["DV"].to_numpy() - 1

    def minimize_ofv(fixed_logit=None):
        def compute_ofv(values):
            placebo_logit, log_ed50, free_logit = values
            dose_logit = free_logit if fixed_logit is None else fixed_logit
            relative_effects = doses / (np.exp(log_ed50) + doses) * (np.exp(log_ed50) + dose) / dose
            return -2 * log_expit(signs * (placebo_logit + (dose_logit - placebo_logit) * relative_effects)).sum()

        bounds = [(-9, 9), (-5, 15), (-9, 9)]
        results = [optimize.minimize(compute_ofv, [-2, log_ed50, 0], bounds=bounds) for log_ed50 in (3, 9)]
        return min(results, key=lambda result: result.fun)

    optimum = minimize_ofv()
    best_logit = optimum.x[2]

    def compute_excess_ofv(logit):
        return minimize_ofv(logit).fun - optimum.fun - CRITICAL_DELTA_OFV

    return [expit(optimize.brentq(compute_excess_ofv, best_logit, best_logit + offset)) for offset in (-2, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("ed50", [{"value": 50, "lower": 0}, 50], ids=["bounded", "unbounded"])
@pytest.mark.parametrize("event_counts", [(10, 13, 25, 62), (10, 20, 33, 58)], ids=["infinite", "imprecise"])
def test_predict_with_undetermined_ed50_matches_profile_interval(event_counts, ed50):
    data = build_binary_arms(dict(zip((0, 25, 50, 100), event_counts, strict=True)), arm_size=100)
    fit = ordmark.fit(make_mctmm_model(EMAX_EFFECT, {"emax": 1, "ed50": ed50}, family="po"), data)
    assert fit.converged
    expected = np.array([compute_emax_profile_interval(data, dose) for dose in (25, 100)])
    assert predict_intervals(fit, [25, 100]) == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_trial_with_infinite_ed50_matches_linear_model():
    data = build_binary_arms({0: 10, 25: 13, 50: 25, 100: 62}, arm_size=100)
    emax_model = make_mctmm_model(EMAX_EFFECT, {"emax": 1, "ed50": {"value": 50, "lower": 0}}, family="po")
    emax_row = run_drug_arm_trial(ordmark.fit(emax_model, data), dose=100)
    linear_row = run_drug_arm_trial(ordmark.fit(LINEAR_DOSE_MODEL, data), dose=100)
    columns = ["difference_lower", "difference_upper"]
    assert emax_row[columns].tolist() == pytest.approx(linear_row[columns].tolist(), abs=0.02)


def test_predict_at_untested_covariate_value_is_undetermined():
    data = build_binary_arms({0: 8, 1: 8}, arm_size=20).assign(DOSE=0)
    tested_interval, untested_interval = predict_intervals(ordmark.fit(LINEAR_DOSE_MODEL, data), [0, 1])
    wald_logits = np.log(16 / 24) + np.array([-1.96, 1.96]) * (1 / 16 + 1 / 24) ** 0.5
    assert tested_interval == pytest.approx(expit(wald_logits), abs=0.01)
    assert untested_interval == pytest.approx([0, 1], abs=0.1)


def test_predict_subject_conditions_on_scores_for_each_draw():
    event_counts = [77, 12, 35, 50, 64, 88, 25, 43]
    rows = [
        (subject_id, time, int(time < event_count))
        for subject_id, event_count in enumerate(event_counts)
        for time in range(100)
    ]
    data = pd.DataFrame(rows, columns=["ID", "TIME", "DV"])
    fit = ordmark.fit(make_mctmm_model("eta", {}, {"eta": {}}, family="po"), data)
    prediction = ordmark.predict(fit, subject=0, draws=40).at_least.iloc[0]
    logits = np.linspace(-6, 6, 2001)
    log_prior = stats.norm.logpdf(logits, fit.estimates["alpha_1"], fit.estimates["sd(eta)"])
    posterior = softmax(77 * log_expit(logits) + 23 * log_expit(-logits) + log_prior)
    assert prediction["estimate"] == pytest.approx(posterior @ expit(logits), abs=1e-3)
    assert 0.68 < prediction["lower"] < prediction["estimate"] < prediction["upper"] < 0.84


@pytest.mark.slow
@pytest.mark.parametrize("case", interval_coverage.CASES)
def test_intervals_cover_true_values(case):
    rows = [row for seed in range(30) for row in interval_coverage.measure_study(case, seed)]
    assert interval_coverage.summarize_coverage(rows)["coverage"].min() >= 0.8  # 3.8 standard errors below 95%
