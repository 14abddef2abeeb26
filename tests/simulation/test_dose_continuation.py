"""Dosing is continued through the irregularities of real records, and follow-up is extended consistently."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ordmark
from ordmark.simulation.dose_patterns import NoDosePatternError, extrapolate_dose_column, extrapolate_doses

DAYS = np.arange(140.0)
CYCLE_DAYS = DAYS[DAYS % 28 < 21]
PARAMETERS = {"alpha_1": -2, "slope": 0.04}
BINARY_OUTCOME = {"family": "po", "levels": [0, 1], "effect": "slope * DOSE"}


@pytest.mark.parametrize("last_visit", [91, 105, 112])
@pytest.mark.parametrize(
    ("planned_days", "missed_days", "reduction_day"),
    [(CYCLE_DAYS, [66], 999), (CYCLE_DAYS, [], 56), (CYCLE_DAYS, [10, 40], 84), (DAYS, [9, 19], 999), (DAYS, [70], 30)],
)
def test_extrapolate_doses_keeps_schedule_after_misses_and_reductions(
    planned_days, missed_days, reduction_day, last_visit
):
    times = np.setdiff1d(planned_days[planned_days < last_visit], missed_days)
    amounts = np.where(times < reduction_day, 100.0, 75.0)

    indices, new_times = extrapolate_doses(times, amounts[:, None], last_visit, 139, is_strict=True)

    assert new_times == pytest.approx(planned_days[planned_days >= last_visit])
    assert set(amounts[indices]) == {amounts[-1]}


def test_extrapolate_doses_rejects_second_run_that_could_be_a_cycle():
    times = CYCLE_DAYS[CYCLE_DAYS < 40]
    with pytest.raises(NoDosePatternError, match="hold or the end of a cycle"):
        extrapolate_doses(times, np.ones((len(times), 1)), 40, 100, is_strict=True)


def test_extrapolate_dose_column_keeps_cycle_after_reduction():
    times = np.array([0.0, 28, 42, 70, 84])
    doses = np.array([50, 0, 50, 0, 37.5])

    indices, new_times = extrapolate_dose_column(times, doses[:, None], 98, 160, is_strict=True)

    assert new_times.tolist() == [112, 126, 154]
    assert doses[indices].tolist() == [0, 37.5, 0]


def test_simulate_gives_dropout_later_breaks_despite_actual_dose_times():
    rng = np.random.default_rng(0)
    subjects = []
    for subject, end_time in enumerate([10.5, 84, 84]):
        dose_days = CYCLE_DAYS[end_time - 1 > CYCLE_DAYS]
        dose_times = dose_days + rng.uniform(0.3, 0.45, len(dose_days))
        tables = [pd.DataFrame({"TIME": np.arange(0, end_time + 1, 7), "DV": 0, "AMT": 0})]
        if end_time < 84:
            tables.append(pd.DataFrame({"TIME": [end_time], "DV": 9, "AMT": 0}))
        tables.append(pd.DataFrame({"TIME": dose_times, "AMT": 100}))
        subjects.append(pd.concat(tables).sort_values("TIME").assign(ID=subject))
    outcome = BINARY_OUTCOME | {"effect": "slope * amount", "exit": {"lost": {"event": 9}}}
    model = ordmark.Model(
        parameters=PARAMETERS | {"lost.rate": 1e-9},
        state={"amount": {"derivative": "-amount", "cmt": 1}},
        outcome={"DV": outcome},
    )

    replicate = ordmark.simulate(model, pd.concat(subjects), covariates=True)

    dose_days = np.floor(replicate.query("ID == '0' and AMT > 0 and TIME > 10.5")["TIME"])
    assert dose_days.tolist() == CYCLE_DAYS[(CYCLE_DAYS > 10) & (CYCLE_DAYS < 83)].tolist()


def test_predict_runs_design_to_until():
    model = ordmark.Model(parameters=PARAMETERS, outcome={"DV": BINARY_OUTCOME})
    design = ordmark.Design(horizon=28, step=7, regimen={"cycles": {"dose": 100, "on": 28, "off": 14}})

    at_least = ordmark.predict(model, design, until=49).at_least

    assert at_least["estimate"].tolist()[-4:] == pytest.approx(expit([2, -2, -2, 2]))


def test_predict_keeps_subject_in_study_until_last_seen():
    model = ordmark.Model(
        parameters={"DV.alpha_1": 0, "DEATH.rate": 0.02},
        outcome={"DV": {"family": "po", "levels": [0, 1]}, "DEATH": {"family": "tte"}},
    )
    data = pd.DataFrame({"ID": 1, "TIME": [0, 7, 14, 40], "DV": [0, 1, 0, None], "DEATH": [None, None, None, 0]})

    deaths = ordmark.predict(model, data, subject=1, until=49).probabilities.query("forecast and level == 'DEATH'")

    assert deaths["estimate"].to_numpy() == pytest.approx(-np.expm1(-0.02 * np.maximum(deaths["time"] - 40, 0)))


def test_trial_histories_follow_rules_when_patients_leave():
    outcome = BINARY_OUTCOME | {"exit": {"lost": {"event": 9}}}
    model = ordmark.Model(parameters=PARAMETERS | {"lost.rate": 0.05}, outcome={"DV": outcome})
    rules = {"every": 7, "hold_at": 1, "resume_at": 0}
    scenario = ordmark.Scenario(horizon=112, step=7, patients=200, draws=2, regimen={"a": {"dose": 50}}, rules=rules)

    histories = ordmark.trial(scenario, model).histories

    reviews = histories.query("EVID == 0 and 0 < TIME < 112").set_index(["ID", "TIME"])["DV"]
    is_dosed = reviews.index.isin(histories.query("EVID == 1").set_index(["ID", "TIME"]).index)
    assert is_dosed.tolist() == (reviews == 0).tolist()
