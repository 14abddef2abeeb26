"""Checks of studies whose doses reacted to the scores, on data from a NumPy simulator."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from studies import build_generator_matrix, compute_steady_state

import ordmark

LOGITS = np.array([-2.5, -3.5])
MET = 7
SLOPE = 0.03
ONE_STEP_NOTE = "one step ahead"
ONE_STEP_TABLES = {"vpc", "vpc_at_least", "vpc_previous", "pairs", "transitions_mean", "first_grade", "episodes"}
WHOLE_PATH_TABLES = {"highest", "transitions", "profiles"}


def hold_dose(week, grade, dose):
    """Return the dose after a visit with ``grade``: held at grade 2, and resumed at grade 0."""
    return [100, dose, 0][grade]


def reduce_dose(week, grade, dose):
    """Return the dose after a visit with ``grade``: halved permanently at each grade 2."""
    return dose / 2 if grade == 2 else dose


def cycle_dose(week, grade, dose):
    """Return the dose of a planned cycle: four weeks on, and two weeks off."""
    return 100 if week % 6 < 4 else 0


def keep_dose(week, grade, dose):
    """Return the unchanged ``dose``."""
    return dose


@cache
def generate_study(choose_dose, sd=0.0, dropout_rate=0.0):
    """Return 150 subjects who are scored weekly. DOSE is the dose over the week before each row."""
    rng = np.random.default_rng(0)
    rows = []
    for subject in range(1, 151):
        logits = LOGITS + sd * rng.normal()
        grade = rng.choice(3, p=compute_steady_state(logits))
        rows.append((subject, 0, 0, grade))
        dose = 100
        for week in range(12):
            dose = choose_dose(week, grade, dose)
            if rng.random() > np.exp(-7 * dropout_rate):
                rows.append((subject, 7 * (week + 1), dose, 9))
                break
            grade = rng.choice(3, p=expm(7 * build_generator_matrix(logits + SLOPE * dose, MET))[grade])
            rows.append((subject, 7 * (week + 1), dose, grade))
    return pd.DataFrame(rows, columns=["ID", "TIME", "DOSE", "DV"])


def convert_to_dose_records(data):
    """Return ``data`` with a weekly bolus in place of the column DOSE."""
    doses = data.query("DOSE > 0")
    doses = pd.DataFrame({"ID": doses["ID"], "TIME": doses["TIME"] - 7, "EVID": 1, "AMT": doses["DOSE"]})
    visits = data.drop(columns="DOSE").assign(EVID=0, AMT=0)
    return pd.concat([visits, doses]).sort_values(["ID", "TIME", "EVID"], ignore_index=True)


def build_model(sd=0.0, dropout_rate=0.0, **changed_parameters):
    """Return the model of `generate_study`, apart from any ``changed_parameters``."""
    parameters = {"alpha_1": -2.5, "b_2": -1, "met": MET, "slope": SLOPE, **changed_parameters}
    outcome = {"family": "mctmm", "levels": [0, 1, 2], "effect": "slope * DOSE + eta" if sd else "slope * DOSE"}
    if dropout_rate:
        parameters["dropout.rate"] = dropout_rate
        outcome["exit"] = {"dropout": {"interval": 9}}
    return ordmark.Model(parameters=parameters, random={"eta": {"sd": sd}} if sd else {}, outcome={"DV": outcome})


def build_dose_record_model():
    """Return the model for `convert_to_dose_records`, in which ``A * exp(7)`` at a visit is the last dose."""
    return ordmark.Model(
        parameters={"alpha_1": -2.5, "b_2": -1, "met": MET, "slope": SLOPE},
        state={"A": {"derivative": "-A", "cmt": 1}},
        outcome={"DV": {"family": "mctmm", "levels": [0, 1, 2], "effect": "slope * A * exp(7)", "rates": "end"}},
    )


def is_one_step_ahead(checks):
    """Return whether a note of ``checks`` tells the user that they are one step ahead."""
    return any(ONE_STEP_NOTE in note for note in checks.notes)


def compute_coverage(checks, table_names=("vpc", "vpc_at_least", "vpc_previous", "pairs")):
    """Return the proportion of the points in ``table_names`` that lie inside their bands."""
    coverage = checks.coverage[checks.coverage["check"].isin(table_names)]
    return np.average(coverage["inside"], weights=coverage["points"])


@pytest.mark.parametrize(("choose_dose", "sd"), [(hold_dose, 0.0), (hold_dose, 1.0), (reduce_dose, 0.0)])
def test_check_accepts_true_model_under_reactive_dosing(choose_dose, sd):
    checks = ordmark.check(build_model(sd), generate_study(choose_dose, sd))

    assert compute_coverage(checks) > 0.85
    assert is_one_step_ahead(checks)
    assert ONE_STEP_TABLES.issubset(checks.tables)
    assert WHOLE_PATH_TABLES.isdisjoint(checks.tables)


def test_check_detects_reactive_dose_records():
    checks = ordmark.check(build_dose_record_model(), convert_to_dose_records(generate_study(hold_dose)))

    assert compute_coverage(checks) > 0.85
    assert is_one_step_ahead(checks)


def test_check_one_step_ahead_includes_exits():
    checks = ordmark.check(build_model(dropout_rate=0.004), generate_study(hold_dose, dropout_rate=0.004))

    assert is_one_step_ahead(checks)
    assert compute_coverage(checks) > 0.85
    assert checks.tables["exits"]["mean"].iloc[-1] == pytest.approx(1 - np.exp(-0.004 * 84), abs=0.03)


def test_check_one_step_ahead_means_match_transition_probabilities():
    data = generate_study(hold_dose)

    table = ordmark.check(build_model(), data).tables["vpc"].query("x > 0")

    matrices = {dose: expm(7 * build_generator_matrix(LOGITS + SLOPE * dose, MET)) for dose in (0, 100)}
    rows = data.assign(previous=data["DV"].shift(fill_value=0)).query("TIME > 0")
    probabilities = [matrices[dose][previous] for dose, previous in zip(rows["DOSE"], rows["previous"], strict=True)]
    expected = pd.DataFrame(probabilities).groupby(rows["TIME"].to_numpy()).mean()
    assert table["mean"].to_numpy() == pytest.approx(expected.to_numpy().ravel(), abs=0.012)


@pytest.mark.parametrize("changed_parameters", [{"slope": 0.01}, {"met": 50}], ids=["slope", "met"])
def test_check_one_step_ahead_exposes_wrong_model(changed_parameters):
    checks = ordmark.check(build_model(**changed_parameters), generate_study(hold_dose))

    assert is_one_step_ahead(checks)
    assert compute_coverage(checks) < 0.7


@pytest.mark.parametrize(("choose_dose", "sd"), [(cycle_dose, 0.0), (cycle_dose, 1.0), (keep_dose, 0.0)])
def test_check_replays_planned_dosing(choose_dose, sd):
    checks = ordmark.check(build_model(sd), generate_study(choose_dose, sd))

    assert not is_one_step_ahead(checks)
    assert WHOLE_PATH_TABLES.issubset(checks.tables)
    assert compute_coverage(checks) > 0.85


@pytest.mark.parametrize(("choose_dose", "one_step_ahead"), [(cycle_dose, True), (hold_dose, False)])
def test_check_one_step_ahead_option_overrides_detection(choose_dose, one_step_ahead):
    checks = ordmark.check(build_model(), generate_study(choose_dose), replicates=20, one_step_ahead=one_step_ahead)

    if one_step_ahead:
        assert is_one_step_ahead(checks)
        assert WHOLE_PATH_TABLES.isdisjoint(checks.tables)
    else:
        assert WHOLE_PATH_TABLES.issubset(checks.tables)


def test_check_with_rules_simulates_whole_paths():
    rules = {"every": 7, "hold_at": 2, "resume_at": 0}
    scenario = ordmark.Scenario(horizon=84, step=7, regimen={"active": {"dose": 100}}, rules=rules)

    checks = ordmark.check(build_model(), generate_study(hold_dose), rules=scenario)

    assert not is_one_step_ahead(checks)
    assert WHOLE_PATH_TABLES.issubset(checks.tables)
    assert compute_coverage(checks) > 0.85
