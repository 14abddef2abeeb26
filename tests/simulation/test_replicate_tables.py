"""Replicates keep the structure of their source, and are read back under the source's own model."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.special import expit
from studies import build_generator_matrix, compute_steady_state

import ordmark

ELIMINATION_RATE = 0.1
EXIT_RATE = 0.02
EXIT_CODE = 9
ROLE_COLUMNS = {"dvid": "TYPE", "exit": "REASON", "duration": "LENGTH", "amt": "GIVEN", "occasion": "PERIOD"}
DEFAULT_COLUMNS = {"dvid": "DVID", "exit": "EXIT", "duration": "DUR", "amt": "AMT"}


def build_two_outcome_model():
    return ordmark.Model(
        parameters={"DV.alpha_1": 0, "PGIC.alpha_1": -1},
        outcome={"DV": {"family": "po", "levels": [0, 1]}, "PGIC": {"family": "po", "levels": [0, 1]}},
    )


def generate_single_score_data():
    """Return data in which DV is scored at the first two to four visits, and PGIC only at the sixth."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"ID": np.repeat(np.arange(30), 6), "TIME": np.tile(np.arange(0, 36, 7), 30)})
    data["DV"] = np.where(data["TIME"] <= 7 * (1 + data["ID"] % 3), rng.binomial(1, 0.5, len(data)), np.nan)
    data["PGIC"] = np.where(data["TIME"] == 35, rng.binomial(1, expit(-1), len(data)), np.nan)
    return data


def list_scored_visits(data, column):
    rows = data.dropna(subset=column)
    return sorted(zip(rows["ID"].astype(int), rows["TIME"], strict=True))


def build_dated_model(**data_keys):
    return ordmark.Model(
        data={"time_unit": "days", **data_keys},
        parameters={"alpha_1": 0, "met": 0.5},
        outcome={"DV": {"family": "mctmm", "levels": [0, 1]}},
    )


def build_dated_data(date_layout):
    """Return 40 subjects with 12 visits that are 6 hours apart, and the [data] keys that ``date_layout`` needs."""
    timestamps = pd.Series(np.tile(pd.date_range("2020-01-13 06:00", periods=12, freq="6h"), 40))
    data = pd.DataFrame({"ID": np.repeat(np.arange(40), 12), "DV": np.tile([0, 1], 240)})
    dates = timestamps.dt.strftime("%Y-%m-%d")
    if date_layout == "timestamp":
        return data.assign(TIME=timestamps.dt.strftime("%Y-%m-%d %H:%M")), {}
    if date_layout == "date_and_clock":
        return data.assign(DATE=dates, TIME=timestamps.dt.strftime("%H:%M")), {}
    if date_layout == "date_and_hours":
        return data.assign(DATE=dates, TIME=timestamps.dt.hour), {}
    return data.assign(DAY=dates, TIME=timestamps.dt.hour), {"date": "DAY"}


def build_dosing_model(data_keys=None, *, exit_keys=None, **outcome_keys):
    """Return a model with logit P(DV = 1) = -2 + 0.02 A, and with ``exit_keys`` the exit dropout."""
    parameters = {"alpha_1": -2, "slope": 0.02}
    outcome = {"family": "po", "levels": [0, 1], "effect": "slope * A", **outcome_keys}
    if exit_keys is not None:
        parameters["dropout.rate"] = EXIT_RATE
        outcome["exit"] = {"dropout": exit_keys}
    states = {"A": {"derivative": f"-{ELIMINATION_RATE} * A", "cmt": 1}}
    return ordmark.Model(data=data_keys or {}, parameters=parameters, state=states, outcome={"DV": outcome})


def build_dosing_data():
    """Return 20 subjects who are scored weekly to day 28, and take 20 on each day before it."""
    rows = [(time, 0, 0, 0) for time in range(0, 29, 7)] + [(time, 1, 20, np.nan) for time in range(28)]
    subject_rows = pd.DataFrame(rows, columns=["TIME", "EVID", "AMT", "DV"]).sort_values(["TIME", "EVID"])
    return pd.concat([subject_rows.assign(ID=subject) for subject in range(1, 21)], ignore_index=True)


def compute_score_ofv(replicate, infusion_duration=0):
    """Return -2 log L of the scores in ``replicate``, under the doses of `build_dosing_data`."""
    rows = replicate[replicate["DV"].isin([0, 1])]
    elapsed = np.subtract.outer(rows["TIME"].to_numpy(float), np.arange(28))
    amounts = 20 * np.where(elapsed > 0, np.exp(-ELIMINATION_RATE * elapsed), 0).sum(axis=1)
    if infusion_duration:  # every infusion has ended by the next visit
        amounts *= np.expm1(ELIMINATION_RATE * infusion_duration) / (ELIMINATION_RATE * infusion_duration)
    probabilities = expit(-2 + 0.02 * amounts)
    return -2 * np.log(np.where(rows["DV"].to_numpy(int) == 1, probabilities, 1 - probabilities)).sum()


def get_end_times(replicate):
    """Return the time of each subject's last row."""
    return replicate.groupby("ID", observed=True)["TIME"].max()


def test_simulate_keeps_visits_when_one_outcome_is_scored_once():
    data = generate_single_score_data()

    replicate = ordmark.simulate(build_two_outcome_model(), data)

    assert list_scored_visits(replicate, "DV") == list_scored_visits(data, "DV")
    assert list_scored_visits(replicate, "PGIC") == list_scored_visits(data, "PGIC")


@pytest.mark.parametrize("source", ["model", "fit"])
def test_check_accepts_outcome_that_is_scored_once(source):
    data = generate_single_score_data()
    model = build_two_outcome_model()
    arguments = (model, data) if source == "model" else (ordmark.fit(model, data),)

    table = ordmark.check(*arguments, replicates=50).tables["vpc_at_least"].query("outcome == 'PGIC'")

    assert list(table["x"]) == [35]
    assert table["observed"].to_numpy() == pytest.approx([data["PGIC"].mean()])
    assert table["observed"].between(table["lower"], table["upper"]).all()


@pytest.mark.parametrize("date_layout", ["timestamp", "date_and_clock", "date_and_hours", "date_key"])
def test_fit_reads_replicate_of_dated_data(date_layout):
    data, data_keys = build_dated_data(date_layout)
    model = build_dated_model(**data_keys)

    replicate = ordmark.simulate(model, data, covariates=True)

    scores = replicate["DV"].to_numpy(int).reshape(40, 12)
    matrix = expm(build_generator_matrix([0], 0.5) * 0.25)
    log_likelihood = (
        np.log(compute_steady_state([0])[scores[:, 0]]).sum() + np.log(matrix[scores[:, :-1], scores[:, 1:]]).sum()
    )
    assert ordmark.evaluate(model, replicate).ofv == pytest.approx(-2 * log_likelihood)
    assert ordmark.fit(model, replicate).fitted_model.parameters["met"].value == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize("source", ["data", "design"])
def test_simulate_keeps_dose_rows_up_to_interval_exit(source):
    model = build_dosing_model(exit_keys={"interval": EXIT_CODE})
    design = ordmark.Design(horizon=28, step=7, patients=20, regimen={"daily": {"dose": 20}})

    replicate = ordmark.simulate(model, build_dosing_data() if source == "data" else design, covariates=True)

    end_times = get_end_times(replicate)
    dose_counts = (replicate["AMT"] > 0).groupby(replicate["ID"], observed=True).sum()
    exit_count = (replicate["DV"] == EXIT_CODE).sum()
    assert exit_count > 3
    assert list(dose_counts) == list(end_times)
    exit_log_likelihood = exit_count * np.log(np.expm1(7 * EXIT_RATE)) - EXIT_RATE * end_times.sum()
    expected = compute_score_ofv(replicate) - 2 * exit_log_likelihood
    assert ordmark.evaluate(model, replicate).ofv == pytest.approx(expected)


@pytest.mark.parametrize("source", ["data", "design", "csv_from_design"])
@pytest.mark.parametrize("role", ROLE_COLUMNS)
def test_evaluate_reads_replicate_under_role_key(role, source, tmp_path):
    model = build_dosing_model(
        {role: ROLE_COLUMNS[role]}, exit_keys={} if role == "exit" else None, dvid=2 if role == "dvid" else ()
    )
    data = build_dosing_data()
    if role == "dvid":
        data["DVID"] = np.where(data["EVID"] == 0, 2, 1)
    elif role == "exit":
        exit_row = pd.DataFrame({"ID": [1], "TIME": 17.5, "EVID": 0, "AMT": 0, "EXIT": "dropout"})
        data = pd.concat([data.query("ID > 1 or TIME < 17.5"), exit_row]).sort_values(["ID", "TIME", "EVID"])
    elif role == "duration":
        data["DUR"] = 0.5 * data["EVID"]
    elif role == "occasion":
        data = pd.concat([data.assign(PERIOD=1), data.assign(PERIOD=2)])
    data = data.rename(columns={DEFAULT_COLUMNS.get(role): ROLE_COLUMNS[role]})
    design = ordmark.Design(horizon=28, step=7, patients=20, regimen={"daily": {"dose": 20}})

    if source == "csv_from_design":
        replicate_source = tmp_path / "replicate.csv"
        ordmark.simulate(model, design, covariates=True, out=replicate_source)
        replicate = pd.read_csv(replicate_source)
        ofv = ordmark.evaluate(model, replicate_source).ofv
    else:
        replicate = ordmark.simulate(model, data if source == "data" else design, covariates=True)
        ofv = ordmark.evaluate(model, replicate).ofv

    replicate["DV"] = pd.to_numeric(replicate["DV"], errors="coerce")
    assert replicate["DV"].count() > 40
    expected = compute_score_ofv(replicate, 0.5 if (role, source) == ("duration", "data") else 0)
    if role == "exit":
        end_times = get_end_times(replicate)
        expected -= 2 * ((end_times < 28).sum() * np.log(EXIT_RATE) - EXIT_RATE * end_times.sum())
    assert ofv == pytest.approx(expected)


def test_fit_reads_replicate_of_design_under_dated_model():
    model = build_dated_model(date="DAY")
    replicate = ordmark.simulate(model, ordmark.Design(horizon=3, step=0.25, patients=40), covariates=True)

    fit = ordmark.fit(model, replicate)

    assert fit.fitted_model.parameters["met"].value == pytest.approx(0.5, abs=0.2)
