"""Simulated trials, against exact probabilities and a plain loop over patients."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from studies import (
    EXAMPLES_DIRECTORY,
    build_generator_matrix,
    compute_steady_state,
    make_mctmm_model,
    simulate_mctmm_data,
)
from typer.testing import CliRunner

import ordmark
from ordmark.cli import app
from ordmark.simulation.dose_rules import DoseController, build_dose_protocol
from ordmark.spec.design import Regimen, Rules

RULES = {
    "every": 7,
    "hold_at": 2,
    "resume_at": 1,
    "reduce_at": 3,
    "reduce_on_recurrence": True,
    "max_reductions": 2,
    "max_hold": 28,
}
CYCLES = {"dose": 50, "on": 28, "off": 14, "levels": [50, 37.5, 25]}
LOGITS = np.array([-2.0, -3.0, -4.0])
PLANNED_DOSE = 50 * 56  # of CYCLES, in 84 days
PATIENT_MEASURES = [
    "time at grade 2+",
    "ever at grade 3+",
    "held",
    "reduced",
    "discontinued",
    "relative dose intensity",
]


def build_toxicity_model(state="(DOSE - c) / 5", **outcome_keys):
    """Return an mCTMM of four grades, which the concentration c drives. ``state`` defines c."""
    parameters = {"alpha_1": -2, "b_2": -1, "b_3": -1, "met": 4, "slope": 0.06}
    outcome = {"family": "mctmm", "levels": [0, 1, 2, 3], "effect": "slope * c + eta", "rates": "end", **outcome_keys}
    return ordmark.Model(parameters=parameters, random={"eta": {"sd": 1}}, state={"c": state}, outcome={"DV": outcome})


def build_scenario(**fields):
    return ordmark.Scenario(**{"horizon": 84, "patients": 200, "draws": 20, "regimen": {"a": CYCLES}, **fields})


def review_grade(controller, time, grade):
    """Review the one patient of ``controller``, and return the dose that it may then take."""
    controller.review_grades(np.array([time]), np.array([grade]), np.array([True]), np.random.default_rng(0))
    return 50 * controller.allowed_proportion[0]


@pytest.mark.parametrize(
    ("grades", "expected_doses"),
    [
        ("0 2 2 1 0", [50, 0, 0, 50, 50]),
        ("2 3 1 0", [0, 0, 37.5, 37.5]),
        ("2 0 2 1 2 0 2 1 0", [0, 50, 0, 37.5, 0, 25, 0, 0, 0]),
        ("2 2 2 2 1", [0, 0, 0, 0, 50]),
        ("2 2 2 2 2 1 0", [0] * 7),
        ("1 4 0", [50, 0, 0]),
    ],
)
def test_dose_controller_follows_protocol_for_scripted_grades(grades, expected_doses):
    protocol = build_dose_protocol(Rules(**RULES, stop_at=4), "DV", (0, 1, 2, 3, 4), "a", Regimen(**CYCLES))
    controller = DoseController(protocol, 1)

    doses = [review_grade(controller, 7.0 * week, int(grade)) for week, grade in enumerate(grades.split(), start=1)]

    assert doses == expected_doses


def test_dose_controller_reduces_below_held_dose_during_titration():
    regimen = Regimen(titration=[[0, 37.5], [70, 50]], levels=[50, 37.5, 25])
    controller = DoseController(build_dose_protocol(Rules(**RULES), "DV", (0, 1, 2, 3), "a", regimen), 1)

    review_grade(controller, time=7.0, grade=3)

    assert review_grade(controller, time=14.0, grade=0) == 25


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        build_toxicity_model(),
        build_toxicity_model(
            {"derivative": "-c / 5", "cmt": 1},
            effect="slope * c / 5 + eta",
            rates="integrated",
            exit={"death": {"rate": "0.002 * (1 + prev)"}},
        ),
    ],
    ids=["a dose column", "dose records and death"],
)
def test_trial_without_rules_matches_prediction(model):
    scenario = build_scenario(regimen={"a": CYCLES, "b": {"titration": [[0, 10], [21, 40]]}})

    trial = ordmark.trial(scenario, model)
    prediction = ordmark.predict(model, scenario, population=True)

    expected_proportions = prediction.probabilities["estimate"].to_numpy()
    assert trial.grades["share"].to_numpy() == pytest.approx(expected_proportions, abs=0.03)
    expected_days = (
        prediction.at_least.query("level == '2' and time > 0").groupby("regimen")["estimate"].sum().to_numpy()
    )
    days = trial.table.query("measure == 'time at grade 2+'")
    assert (abs(days["estimate"] - expected_days) < 3.5 * days["mc_error"]).all()
    assert prediction.time_at_least.query("level == '2'")["estimate"].to_numpy() == pytest.approx(expected_days)
    # Grade 3 is less common at the end of the break than at the end of either dosing period.
    grade_3_proportions = trial.grades.query("regimen == 'a' and grade == '3'").set_index("time")["share"]
    assert grade_3_proportions[28] > 1.5 * grade_3_proportions[42]
    assert grade_3_proportions[70] > 1.5 * grade_3_proportions[42]


def simulate_patient(rng):
    """Return the `PATIENT_MEASURES` of one patient on `CYCLES`, under `RULES` with a compliance of 0.8."""
    eta = rng.normal()
    grade = rng.choice(4, p=compute_steady_state(LOGITS + eta))
    worst_grade = grade
    concentration = 0
    total_dose = 0
    days_at_grade_2 = 0
    dose_level = 0
    hold_count = 0
    hold_start_day = None
    worst_episode_grade = 0
    is_stopped = False
    for day in range(1, 85):
        is_off_period = (day - 1) % 42 >= 28
        dose = 0 if is_stopped or hold_start_day or is_off_period else [50, 37.5, 25][dose_level]
        concentration = dose + (concentration - dose) * np.exp(-1 / 5)
        total_dose += dose
        transition_matrix = expm(build_generator_matrix(LOGITS + 0.06 * concentration + eta, 4))
        grade = (transition_matrix[grade].cumsum() < rng.random()).sum()
        if grade >= 2:
            days_at_grade_2 += 1
        worst_grade = max(worst_grade, grade)

        is_review_day = day % 7 == 0 and day < 84
        if is_stopped or not is_review_day:
            continue
        worst_episode_grade = max(worst_episode_grade, grade) if hold_start_day else grade
        if rng.random() > 0.8:
            continue
        if hold_start_day and day - hold_start_day > 28:
            is_stopped = True
        elif hold_start_day and grade <= 1:
            hold_start_day = None
            if worst_episode_grade == 3 or hold_count > 1:
                is_stopped = dose_level == 2
                dose_level = min(dose_level + 1, 2)
        elif not hold_start_day and grade >= 2:
            hold_start_day = day
            hold_count += 1
    return days_at_grade_2, worst_grade == 3, hold_count > 0, dose_level > 0, is_stopped, total_dose / PLANNED_DOSE


@pytest.mark.slow
def test_trial_with_rules_matches_loop_over_patients():
    rng = np.random.default_rng(1)
    patients = np.array([simulate_patient(rng) for _ in range(2000)], dtype=float)

    trial = ordmark.trial(build_scenario(rules={**RULES, "compliance": 0.8}, draws=100), build_toxicity_model())

    errors = abs(trial.decision.loc["a", PATIENT_MEASURES] - patients.mean(axis=0))
    assert (errors < 3.3 * patients.std(axis=0) / 2000**0.5).all()
    dose_intensity = trial.histories.groupby("ID")["AMT"].sum().mean() / PLANNED_DOSE
    assert dose_intensity == pytest.approx(patients[:, -1].mean(), abs=0.05)
    assert ordmark.evaluate(build_toxicity_model(), trial.histories).n_observations == 200 * 85


@pytest.mark.slow
def test_trial_shares_random_numbers_and_separates_uncertainty_from_sampling():
    scenario = build_scenario(
        horizon=21, patients=40, regimen={"a": {"dose": 50}, "twin": {"dose": 50}, "none": {"dose": 0}}
    )
    fit = ordmark.fit(build_toxicity_model(), ordmark.simulate(build_toxicity_model(), scenario, covariates=True))

    small_trials = ordmark.trial(scenario.model_copy(update={"draws": 600}), fit)
    large_trials = ordmark.trial(scenario.model_copy(update={"draws": 150, "patients": 1000}), fit)

    small_table = small_trials.table.set_index(["regimen", "measure"])
    assert (small_table.loc["twin", "difference"] == 0).all()
    small = small_table.loc["a", "time at grade 2+"]
    large = large_trials.table.set_index(["regimen", "measure"]).loc["a", "time at grade 2+"]
    assert small["upper"] - small["lower"] == pytest.approx(large["upper"] - large["lower"], rel=0.25)
    assert small["trial_sd"] == pytest.approx(5 * large["trial_sd"], rel=0.1)


@pytest.mark.slow
def test_check_with_rules_covers_data_from_trial_with_rules():
    scenario = build_scenario(rules=RULES, patients=400, draws=2)
    data = ordmark.trial(scenario, build_toxicity_model()).histories.query("EVID == 0").drop(columns=["AMT", "EVID"])

    def compute_coverage(rules):
        checks = ordmark.check(build_toxicity_model(), data, rules=rules, one_step_ahead=False, replicates=100)
        return checks.coverage.set_index("check")["inside"]

    coverage_with_rules = compute_coverage(scenario)
    coverage_without_rules = compute_coverage(None)
    vpc_by_concentration = ordmark.check(build_toxicity_model(), data, against="c", replicates=2).tables["vpc"]

    assert vpc_by_concentration["x"].max() == pytest.approx(50, abs=1)
    assert coverage_with_rules[["vpc", "vpc_previous"]].min() > 0.8
    assert coverage_without_rules["first_grade"] < 0.7 < coverage_with_rules["first_grade"]


@pytest.mark.parametrize(
    ("fields", "model", "message"),
    [
        ({"rules": {**RULES, "resume_at": 2}}, build_toxicity_model(), "both held and resumed"),
        ({"rules": {**RULES, "hold_at": 7}}, build_toxicity_model(), "7 is not a level"),
        ({"rules": {**RULES, "max_reductions": 3}}, build_toxicity_model(), "only 2 levels below"),
        ({"rules": {**RULES, "every": 2.5}}, build_toxicity_model(), "multiple of the step"),
        ({"regimen": {"a": {**CYCLES, "dose": 40}}}, build_toxicity_model(), "unknown dose level"),
        ({"regimen": {"a": {"dose": 50}, "b": {"dose": 25, "every": 0.5}}}, build_toxicity_model(), "how often"),
        ({"population": {"WEIGHT": 40}}, build_toxicity_model(), "does not use it"),
        ({"regimen": {"a": {"on": 28, "off": 14}}}, build_toxicity_model(), "needs a dose"),
        ({"reference": "b"}, build_toxicity_model(), "not a regimen"),
        ({"target": {"of": "d", "above": 1}}, build_toxicity_model(), "a state that the model uses"),
        ({}, build_toxicity_model("1 - c"), "does not depend on DOSE"),
    ],
)
def test_trial_rejects_invalid_scenario(fields, model, message):
    with pytest.raises(ordmark.InputError, match=message):
        ordmark.trial(build_scenario(**fields), model)


def test_simulate_rejects_design_that_resamples_time_varying_exposure():
    model, data = ordmark.demo_study(subjects=30)
    fixed_effects = {name: ordmark.RandomEffect(sd=0, fixed=True) for name in model.random}
    fit = ordmark.fit(model.model_copy(update={"random": fixed_effects}), data)

    with pytest.raises(ordmark.InputError, match="VEGFR3, which changes in time"):
        ordmark.simulate(fit, build_scenario())


@pytest.mark.slow
def test_trial_command_runs_example(tmp_path):
    scenario_text = (EXAMPLES_DIRECTORY / "dose_rules.toml").read_text().replace("draws = 200", "draws = 2")
    scenario_path = tmp_path / "s.toml"
    scenario_path.write_text(scenario_text.replace("37.5 mg daily", "<b>daily"))
    model_path = EXAMPLES_DIRECTORY / "hand_foot.toml"
    output_directory = tmp_path / "out"
    arguments = ["trial", str(scenario_path), "--model", str(model_path), "--out", str(output_directory), "--json"]

    regimens = json.loads(CliRunner().invoke(app, arguments).stdout)["regimens"]

    assert regimens["50 mg 4/2, rules"]["time at grade 3+"]["difference"] < 0
    assert "<b>" not in (output_directory / "trial.html").read_text("utf-8")
    assert pd.read_csv(output_directory / "histories.csv")["ID"].nunique() == 2000


@pytest.mark.slow
def test_predict_forecast_continues_addl_doses_like_single_doses():
    model = build_toxicity_model({"derivative": "-c / 5", "cmt": 1}, effect="slope * c / 5 + eta")
    scores = pd.DataFrame({"ID": 1, "TIME": [0, 5, 10], "DV": [0, 0, 1], "AMT": 0})
    single_doses = pd.DataFrame({"ID": 1, "TIME": range(10), "AMT": 50})
    addl_doses = single_doses.iloc[[0, 7]].assign(ADDL=[6, 2], II=1)

    def predict_at_least(doses):
        data = pd.concat([scores, doses]).sort_values("TIME", kind="stable")
        return ordmark.predict(model, data, subject=1, until=40).at_least["estimate"].to_numpy()

    assert predict_at_least(addl_doses) == pytest.approx(predict_at_least(single_doses))


def test_predict_rejects_design_with_wrong_dose_column_or_step():
    data = simulate_mctmm_data()
    data = data.assign(MG=50 * data["ARM"], TIME=7 * data.groupby("ID").cumcount())
    fit = ordmark.fit(make_mctmm_model("slope * MG", {"slope": 0}, family="dtmm", thresholds="shared"), data)
    design_fields = {"horizon": 28, "regimen": {"a": {"dose": 0}, "b": {"dose": 50}}}

    with pytest.raises(ordmark.InputError, match="does not depend on DOSE"):
        ordmark.predict(fit, ordmark.Design(**design_fields))
    with pytest.raises(ordmark.InputError, match="Use step = 7"):
        ordmark.predict(fit, ordmark.Design(**design_fields, dose_column="MG", step=1))
