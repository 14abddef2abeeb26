"""Doses, covariates and visits after a subject's last row: in forecasts, and in the follow-up of dropouts."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from typer.testing import CliRunner

import ordmark
from ordmark.cli import app

HORIZON = 84
LAST_VISIT = 42
DROPOUT_TIME = 45.25
DROPOUT_CODE = 9
ELIMINATION_RATE = 0.1
DAYS = np.arange(HORIZON)


class DoseSeries(NamedTuple):
    """Equal doses to one compartment. With an ``interval``, they are written as one row with ADDL and II."""

    times: np.ndarray
    amount: float
    compartment: int = 1
    interval: float = 0
    starts_with_reset: bool = False


DOSING_SCHEDULES = {
    "daily": [DoseSeries(DAYS, 10)],
    "two_drugs": [DoseSeries(DAYS, 5), DoseSeries(DAYS[::7], 20, compartment=2)],
    "two_drugs_addl": [DoseSeries(DAYS, 5, interval=1), DoseSeries(DAYS[::7], 20, compartment=2, interval=7)],
    "morning_and_evening_addl": [DoseSeries(DAYS + 0.3, 7, interval=1), DoseSeries(DAYS + 0.8, 3, interval=1)],
    "reset_addl": [DoseSeries(DAYS, 10, interval=1, starts_with_reset=True)],
    "cycle": [DoseSeries(DAYS[DAYS % 14 < 10], 15)],
    "stopped": [DoseSeries(DAYS[:21], 10)],
}


def build_state_model(*, has_dropout=False):
    """Return a model with logit P(DV = 1) = -2 + 0.04 (A + 2 B), whose states are eliminated at the rate KE."""
    parameters = {"alpha_1": -2, "slope": 0.04}
    outcome = {"family": "po", "levels": [0, 1], "effect": "slope * (A + 2 * B)"}
    if has_dropout:  # the rate is so low that every replicate reaches the end of follow-up
        parameters["dropout.rate"] = 1e-9
        outcome["exit"] = {"dropout": {"event": DROPOUT_CODE}}
    states = {"A": {"derivative": "-KE * A", "cmt": 1}, "B": {"derivative": "-KE * B", "cmt": 2}}
    return ordmark.Model(parameters=parameters, state=states, outcome={"DV": outcome})


def build_column_model():
    """Return a model with logit P(DV = 1) = -2 + 0.04 DOSE."""
    return ordmark.Model(
        parameters={"alpha_1": -2, "slope": 0.04},
        outcome={"DV": {"family": "po", "levels": [0, 1], "effect": "slope * DOSE"}},
    )


def build_subject_rows(schedule, end_time, *, subject=1, visit_times=range(0, HORIZON + 1, 7), is_dropout=False):
    """Return the visits up to ``end_time``, and the doses of ``schedule`` before it."""
    rows = [{"TIME": time, "EVID": 0, "DV": 0} for time in visit_times if time <= end_time]
    if is_dropout:
        rows.append({"TIME": end_time, "EVID": 0, "DV": DROPOUT_CODE})
    for series in schedule:
        times = series.times[series.times < end_time]
        dose = {"EVID": 4 if series.starts_with_reset else 1, "AMT": series.amount, "CMT": series.compartment}
        if series.interval:
            rows.append({**dose, "TIME": times[0], "ADDL": len(times) - 1, "II": series.interval})
        else:
            rows += [{**dose, "TIME": time} for time in times]
    data = pd.DataFrame(rows).sort_values(["TIME", "EVID"], ignore_index=True)
    return data.assign(ID=subject, KE=ELIMINATION_RATE)


def build_column_rows(weekly_doses):
    return pd.DataFrame({"ID": 1, "TIME": 7 * np.arange(len(weekly_doses)), "DOSE": weekly_doses, "DV": 0})


def compute_probabilities(schedule, times, cumulative_rate=lambda time: ELIMINATION_RATE * time):
    """Return P(DV = 1) of `build_state_model` at ``times``. ``cumulative_rate`` is the integral of KE from time 0."""
    exposure = np.zeros(len(times))
    for series in schedule:
        decay = np.exp(-np.subtract.outer(cumulative_rate(times), cumulative_rate(series.times)))
        amounts = series.amount * (decay * np.greater.outer(times, series.times)).sum(axis=1)
        exposure += amounts * (2 if series.compartment == 2 else 1)
    return expit(-2 + 0.04 * exposure)


def halve_elimination_rate(data):
    """Return ``data`` with KE halved from day 21, which the first row after that day shows."""
    return data.assign(KE=np.where(data["TIME"] > 21, ELIMINATION_RATE / 2, ELIMINATION_RATE))


def integrate_halved_rate(time):
    return ELIMINATION_RATE * (time + np.minimum(time, 21)) / 2


def predict_later_probabilities(model, data, **options):
    """Return P(DV = 1) at the visits after the last row of ``data``, indexed by time."""
    table = ordmark.predict(model, data, until=HORIZON, **options).probabilities
    return table[(table["level"] == "1") & (table["time"] > data["TIME"].max())].set_index("time")["estimate"]


def simulate_later_proportions(data, subject):
    """Return the proportion of replicates with DV = 1 at each visit of ``subject`` after its dropout."""
    replicates = ordmark.simulate(build_state_model(has_dropout=True), data, replicates=2000)
    rows = replicates[(replicates["ID"].astype(str) == str(subject)) & (replicates["TIME"] > DROPOUT_TIME)]
    return rows["DV"].astype(float).groupby(rows["TIME"]).mean()


@pytest.mark.parametrize("subject", [None, 1])
@pytest.mark.parametrize("schedule_name", DOSING_SCHEDULES)
def test_predict_until_continues_dosing(schedule_name, subject):
    schedule = DOSING_SCHEDULES[schedule_name]

    forecast = predict_later_probabilities(
        build_state_model(), build_subject_rows(schedule, LAST_VISIT), subject=subject
    )

    times = np.arange(LAST_VISIT + 7, HORIZON + 1, 7)
    assert list(forecast.index) == list(times)
    assert forecast.to_numpy() == pytest.approx(compute_probabilities(schedule, times), abs=1e-6)


def test_predict_command_continues_two_drugs(tmp_path):
    schedule = DOSING_SCHEDULES["two_drugs"]
    model_path = tmp_path / "model.toml"
    model_path.write_text(build_state_model().to_toml())
    data_path = tmp_path / "data.csv"
    build_subject_rows(schedule, LAST_VISIT).to_csv(data_path, index=False)

    result = CliRunner().invoke(app, ["predict", str(model_path), str(data_path), "--until", str(HORIZON), "--json"])

    assert result.exit_code == 0, result.output
    final_row = json.loads(result.stdout)["at_least"][-1]
    assert final_row["time"] == HORIZON
    assert final_row["estimate"] == pytest.approx(compute_probabilities(schedule, np.array([HORIZON]))[0], abs=1e-6)


def test_predict_until_holds_changed_covariate_at_last_value():
    schedule = [DoseSeries(DAYS, 5, interval=1)]
    data = halve_elimination_rate(build_subject_rows(schedule, LAST_VISIT))

    forecast = predict_later_probabilities(build_state_model(), data, subject=1)

    expected = compute_probabilities(schedule, np.arange(49, 85, 7), integrate_halved_rate)
    assert forecast.to_numpy() == pytest.approx(expected, abs=1e-6)


def test_predict_until_continues_column_cycle_seen_twice():
    weekly_doses = np.array([0, *np.tile([100, 100, 0], 4)])

    forecast = predict_later_probabilities(build_column_model(), build_column_rows(weekly_doses[:9]), subject=1)

    assert forecast.to_numpy() == pytest.approx(expit(-2 + 0.04 * weekly_doses[9:]))


def test_predict_until_holds_reduced_dose_column_at_last_value():
    data = build_column_rows([100, 100, 100, 50, 50, 50, 50])

    forecast = predict_later_probabilities(build_column_model(), data, subject=1)

    assert forecast.to_numpy() == pytest.approx(np.full(6, 0.5))


@pytest.mark.parametrize(
    "dose_times",
    [np.array([0, 1, 4, 6, 13, 17, 18, 26, 31, 37, 40]), DAYS[DAYS % 35 < 21]],
    ids=["irregular", "one_interruption"],
)
def test_predict_until_rejects_ambiguous_dose_records(dose_times):
    data = build_subject_rows([DoseSeries(dose_times, 10)], LAST_VISIT)

    assert len(ordmark.predict(build_state_model(), data, subject=1).at_least) == 7
    with pytest.raises(ordmark.InputError, match=r"(?i)dos(e|ing)"):
        ordmark.predict(build_state_model(), data, subject=1, until=HORIZON)


def test_predict_until_rejects_dose_column_with_one_interruption():
    data = build_column_rows([0, 50, 50, 50, 50, 0, 0, 50, 50])

    with pytest.raises(ordmark.InputError, match=r"(?i)dos(e|ing)"):
        ordmark.predict(build_column_model(), data, subject=1, until=HORIZON)


@pytest.mark.parametrize("schedule_name", DOSING_SCHEDULES)
def test_simulate_continues_dosing_of_dropout(schedule_name):
    schedule = DOSING_SCHEDULES[schedule_name]
    dropout = build_subject_rows(schedule, DROPOUT_TIME, is_dropout=True)
    completer = build_subject_rows(schedule, HORIZON, subject=2)

    proportions = simulate_later_proportions(pd.concat([dropout, completer], ignore_index=True), subject=1)

    assert proportions.to_numpy() == pytest.approx(compute_probabilities(schedule, np.arange(49, 85, 7)), abs=0.04)


def test_simulate_holds_changed_covariate_of_dropout_at_last_value():
    schedule = [DoseSeries(DAYS, 5, interval=1)]
    dropout = halve_elimination_rate(build_subject_rows(schedule, DROPOUT_TIME, is_dropout=True))
    completer = build_subject_rows(schedule, HORIZON, subject=2)

    proportions = simulate_later_proportions(pd.concat([dropout, completer], ignore_index=True), subject=1)

    expected = compute_probabilities(schedule, np.arange(49, 85, 7), integrate_halved_rate)
    assert proportions.to_numpy() == pytest.approx(expected, abs=0.04)


def test_simulate_takes_visits_and_doses_of_dropout_from_completer_with_same_dosing():
    # Both arms change their dose on day 56, after the dropouts, and each has its own late visits.
    schedules = [
        [DoseSeries(DAYS[:56], 3), DoseSeries(DAYS[56:], 12)],
        [DoseSeries(DAYS[:56], 10), DoseSeries(DAYS[56:], 2)],
    ]
    later_visits = [np.array([56, 84]), np.array([63, 70, 84])]
    subjects = []
    for arm, schedule in enumerate(schedules):
        visit_times = [*range(0, LAST_VISIT + 1, 7), *later_visits[arm]]
        subjects.append(build_subject_rows(schedule, DROPOUT_TIME, subject=arm, is_dropout=True))
        subjects.append(build_subject_rows(schedule, HORIZON, subject=10 + arm, visit_times=visit_times))
    data = pd.concat(subjects, ignore_index=True)

    for arm, schedule in enumerate(schedules):
        proportions = simulate_later_proportions(data, subject=arm)

        assert list(proportions.index) == list(later_visits[arm])
        assert proportions.to_numpy() == pytest.approx(compute_probabilities(schedule, later_visits[arm]), abs=0.04)


def test_check_continues_dosing_of_dropouts():
    schedule = DOSING_SCHEDULES["two_drugs_addl"]
    dropouts = [build_subject_rows(schedule, DROPOUT_TIME, subject=index, is_dropout=True) for index in range(15)]
    completers = [build_subject_rows(schedule, HORIZON, subject=index) for index in range(15, 20)]
    data = pd.concat(dropouts + completers, ignore_index=True)

    checks = ordmark.check(build_state_model(has_dropout=True), data, replicates=100)

    final_row = checks.tables["vpc_at_least"].iloc[-1]
    assert final_row["x"] == HORIZON
    assert final_row["mean"] == pytest.approx(compute_probabilities(schedule, np.array([HORIZON]))[0], abs=0.04)
