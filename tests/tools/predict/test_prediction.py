"""Predictions by regimen and for one subject, and their durations, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.linalg import expm
from scipy.special import expit
from studies import build_generator_matrix, compute_steady_state

import ordmark

LOGITS = np.array([-0.5, -1.5])
MET = 5
RATE_MATRIX = build_generator_matrix(LOGITS, MET)
SPREADSHEET_DATE = 43831


def build_binary_model(effect="slope * DOSE", **sections):
    """Return a model with logit P(DV = 1) = -2 + ``effect``, and slope 0.04."""
    return ordmark.Model(
        parameters={"alpha_1": -2, "slope": 0.04},
        outcome={"DV": {"family": "po", "levels": [0, 1], "effect": effect}},
        **sections,
    )


def build_mctmm_model(data=None, **outcome_keys):
    """Return the model whose rates are `RATE_MATRIX` at a DOSE of 50."""
    return ordmark.Model(
        data=data or {},
        parameters={"alpha_1": -1.5, "b_2": -1, "met": MET, "slope": 0.02},
        outcome={"DV": {"family": "mctmm", "levels": [0, 1, 2], "effect": "slope * DOSE", **outcome_keys}},
    )


def build_visit_rows(times, scores, subject=1):
    return pd.DataFrame({"ID": subject, "TIME": times, "DOSE": 50, "DV": scores})


def get_probabilities(prediction, time):
    """Return the probability of each level at ``time``."""
    table = prediction.probabilities
    return table.loc[np.isclose(table["time"], time), "estimate"].to_numpy()


@pytest.fixture(scope="module", params=["condition", "same"])
def weekly_dtmm_fit(request):
    rng = np.random.default_rng(0)
    rows = []
    for subject in range(1, 61):
        score = 0
        for time in range(0, 57, 7):
            rows.append((subject, time, score))
            score = rng.binomial(1, [0.12, 0.9][score])
    model = ordmark.Model(outcome={"DV": {"family": "dtmm", "levels": [0, 1], "first": request.param}})
    return ordmark.fit(model, pd.DataFrame(rows, columns=["ID", "TIME", "DV"]))


@pytest.mark.parametrize("regimens", ["ABAB", "BABA", "AABB", "AAAB", "ABBAB"])
@pytest.mark.parametrize("population", [False, True])
def test_predict_groups_data_without_scores_by_regimen(regimens, population):
    rows = [
        (subject, time, regimen, {"A": 0, "B": 100}[regimen])
        for subject, regimen in enumerate(regimens, start=1)
        for time in (0, 7)
    ]
    data = pd.DataFrame(rows, columns=["ID", "TIME", "REGIMEN", "DOSE"])

    table = ordmark.predict(build_binary_model(), data, population=population).at_least

    assert sorted(zip(table["regimen"], table["time"], strict=True)) == [("A", 0), ("A", 7), ("B", 0), ("B", 7)]
    assert table["estimate"].to_numpy() == pytest.approx(np.where(table["regimen"] == "A", expit(-2), expit(2)))


def test_predict_averages_subjects_within_regimen():
    data = pd.DataFrame({"ID": range(5), "TIME": 7, "REGIMEN": list("ABABA"), "DOSE": [0, 100, 25, 75, 50]})

    table = ordmark.predict(build_binary_model(), data, population=True).at_least.set_index("regimen")

    assert table.loc["A", "estimate"] == pytest.approx(expit([-2, -1, 0]).mean())
    assert table.loc["B", "estimate"] == pytest.approx(expit([2, 1]).mean())


def test_predict_time_at_least_includes_interval_after_assumed_first_score():
    model = build_mctmm_model(first=0)
    scenario = ordmark.Scenario(horizon=28, step=7, patients=500, draws=8, grades=[1], regimen={"a": {"dose": 50}})

    time_at_least = ordmark.predict(model, scenario).time_at_least.set_index("level")["estimate"]
    decision = ordmark.trial(scenario, model).decision

    expected = sum(7 * expm(RATE_MATRIX * time)[0, 1:].sum() for time in (7, 14, 21, 28))
    assert decision.loc["a", "time at grade 1+"] == pytest.approx(expected, abs=0.5)
    assert time_at_least["1"] == pytest.approx(expected)


def test_predict_time_at_least_on_data_includes_interval_after_assumed_first_score():
    data = build_visit_rows([7, 14, 21, 28], [0, 1, 2, 1])

    time_at_least = ordmark.predict(build_mctmm_model(first=0), data).time_at_least.set_index("level")["estimate"]

    assert time_at_least["1"] == pytest.approx(sum(7 * expm(RATE_MATRIX * time)[0, 1:].sum() for time in data["TIME"]))


@pytest.mark.parametrize("time_origin", [0, SPREADSHEET_DATE])
def test_predict_durations_are_invariant_to_time_origin(time_origin):
    data = build_visit_rows(time_origin + np.array([0, 7, 14, 21]), [0, 1, 2, 1])

    prediction = ordmark.predict(build_mctmm_model(), data)

    durations = prediction.durations.set_index(["measure", "level"])["estimate"]
    expected, _ = quad(lambda time: expm(RATE_MATRIX * time)[0, 1:].sum(), 0, 21)
    assert durations["time at or above, from the lowest", "1"] == pytest.approx(expected)
    assert prediction.time_at_least["estimate"].to_numpy() == pytest.approx(21 * expit(LOGITS))


@pytest.mark.parametrize("visit_times", [[0], [0, 1]], ids=["day_0", "days_0_and_1"])
def test_predict_dtmm_forecast_uses_step_of_fit(weekly_dtmm_fit, visit_times):
    data = pd.DataFrame({"ID": "new", "TIME": visit_times, "DV": 0})
    last_time = visit_times[-1]

    table = ordmark.predict(weekly_dtmm_fit, data, subject="new", until=last_time + 28, draws=0).at_least

    parameters = weekly_dtmm_fit.fitted_model.parameters
    matrix = np.array([compute_steady_state([parameters[f"alpha_1_from_{level}"].value]) for level in (0, 1)])
    forecast = table[table["time"] > last_time]
    assert list(forecast["time"] - last_time) == [7, 14, 21, 28]
    expected = [np.linalg.matrix_power(matrix, step_count)[0, 1] for step_count in (1, 2, 3, 4)]
    assert forecast["estimate"].to_numpy() == pytest.approx(expected)


def test_predict_placebo_subject_without_dose_records():
    model = build_binary_model("slope * A", state={"A": {"derivative": "-0.1 * A", "cmt": 1}})
    rows = [(1, 0, 1, 100, np.nan), (1, 7, 0, 0, 1), (1, 14, 0, 0, 0), (2, 7, 0, 0, 0), (2, 14, 0, 0, 1)]
    data = pd.DataFrame(rows, columns=["ID", "TIME", "EVID", "AMT", "DV"])

    prediction = ordmark.predict(model, data, subject=2, until=28)

    assert get_probabilities(prediction, 28) == pytest.approx(compute_steady_state([-2]))


def test_predict_placebo_subject_without_compared_category():
    data = pd.DataFrame({"ID": [1, 1, 2, 2], "TIME": [0, 7, 0, 7], "DV": [0, 1, 1, 0]})
    data["ARM"] = np.where(data["ID"] == 1, "drug", "placebo")

    prediction = ordmark.predict(build_binary_model("100 * slope * (ARM == 'drug')"), data, subject=2, until=28)

    assert get_probabilities(prediction, 28) == pytest.approx(compute_steady_state([-2]))


@pytest.mark.parametrize("first", ["steady", "condition"])
def test_predict_subject_with_only_baseline(first):
    data = pd.concat([build_visit_rows([0, 7, 14], [0, 1, 2]), build_visit_rows([0], [2], subject=2)])

    prediction = ordmark.predict(build_mctmm_model(first=first), data, subject=2, until=14)

    assert get_probabilities(prediction, 14) == pytest.approx(expm(RATE_MATRIX * 14)[2])


def test_predict_subject_whose_dates_alone_are_ambiguous():
    # Only the dates of subject 1 show that the day comes first.
    first_subject = build_visit_rows(["13/01/2020", "20/01/2020", "27/01/2020"], [0, 1, 2])
    second_subject = build_visit_rows(["03/02/2020", "10/02/2020"], [0, 2], subject=2)
    model = build_mctmm_model(data={"time_unit": "days"})

    prediction = ordmark.predict(model, pd.concat([first_subject, second_subject]), subject=2, until=14)

    assert get_probabilities(prediction, 14) == pytest.approx(expm(RATE_MATRIX * 7)[2])


@pytest.mark.parametrize(("subject", "last_score"), [("1", 2), ("1 (2)", 0)])
def test_predict_subject_with_repeated_id(subject, last_score):
    data = pd.concat(
        [
            build_visit_rows([0, 7], [1, 2]),
            build_visit_rows([0, 7], [0, 1], subject=2),
            build_visit_rows([0, 7], [1, 0]),
        ]
    )
    model = build_mctmm_model(data={"repeated_ids": "separate"})

    prediction = ordmark.predict(model, data, subject=subject, until=14)

    assert get_probabilities(prediction, 14) == pytest.approx(expm(RATE_MATRIX * 7)[last_score])
