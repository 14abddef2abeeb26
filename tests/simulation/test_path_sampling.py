"""Simulated and predicted paths have the distribution that the likelihood gives them, for every family."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import (
    EXAMPLES_DIRECTORY,
    TRUE_PARAMETERS,
    make_mctmm_model,
    simulate_mctmm_data,
)

import ordmark
from ordmark.fits.loading import prepare_problem

DESIGN = pd.DataFrame({"ID": 1, "TIME": [1, 2, 2.5, 4], "X": [0, 1, -1, 0.5], "DV": [0, 0, None, 0]})
EXIT_CODE = 9
LOST_EXIT = {"lost": {"interval": EXIT_CODE, "hazard": "weibull", "median": 9, "shape": 0.7, "effect": "0.5 * prev"}}
CASES = {
    "po": {"family": "po", "partial": ["0", "0.3 * X"]},
    "mctmm": {"first": 0, "effect": "X + sin(2 * t)"},
    "held rates": {"first": 0, "effect": "X + sin(2 * t)", "rates": "end"},
    "dtmm": {"family": "dtmm", "first": "steady", "thresholds": "shared", "effect": "X + prev", "step": "visit"},
    "dtmm across gaps": {"family": "dtmm", "first": 1, "effect": "X + sin(2 * t)", "step": 0.5},
    "sojourn across gaps": {"family": "sojourn", "median": 2, "unaffected": 0.2, "step": 0.5},
    "ctmm": {"family": "ctmm", "first": "steady", "moves": "all"},
    "count": {"family": "count", "step": 1},
    "custom": {"family": "custom", "first": 1, "step": 1, "probabilities": ["0.2 + prev / 4", "0.2", "0.6 - prev / 4"]},
    "sojourn": {"family": "sojourn", "markov": "mctmm", "median": "2 * exp(X)", "unaffected": 0.2},
    "exits": {"first": 0, "exit": LOST_EXIT, "unaffected": 0.3},
    "discrete exits": {"family": "dtmm", "first": 0, "exit": LOST_EXIT, "step": 1},
}


def build_model_with_values(**outcome_keys):
    """Return the model of ``outcome_keys``, with the initial values that a small study gives every parameter."""
    outcome_keys = {"effect": "X", "levels": [0, 1, 2], **outcome_keys}
    problem = prepare_problem(make_mctmm_model(parameters={}, **outcome_keys), simulate_mctmm_data(subject_count=10))
    space = problem.parameter_space
    return make_mctmm_model(parameters=dict(zip(space.names, space.initial_values, strict=True)), **outcome_keys)


def list_paths(*, has_exit):
    """Return every sequence of three scores and, if ``has_exit``, every shorter one that ends in the exit."""
    paths = list(itertools.product(range(3), repeat=3))
    if has_exit:
        for score_count in range(3):
            paths += [(*scores, EXIT_CODE) for scores in itertools.product(range(3), repeat=score_count)]
    return paths


def build_path_data(paths):
    """Return a subject for each of ``paths``, on the rows of `DESIGN`, of which the third is not scored."""
    subjects = []
    for subject, path in enumerate(paths):
        cells = list(path)
        if len(cells) > 2:
            cells.insert(2, None)
        subjects.append(DESIGN[: len(cells)].assign(ID=subject, DV=np.array(cells, float)))
    return pd.concat(subjects)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_simulate_and_predict_match_path_likelihoods(name):
    model = build_model_with_values(**CASES[name])
    paths = list_paths(has_exit="exit" in CASES[name])
    probabilities = np.exp(-ordmark.evaluate(model, build_path_data(paths)).subjects["ofv"].to_numpy() / 2)
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)

    replicate_count = 20_000
    replicates = ordmark.simulate(model, DESIGN, replicates=replicate_count)
    counts_by_path = replicates.groupby("replicate")["DV"].agg(tuple).value_counts()
    counts = np.array([counts_by_path.get(path, 0) for path in paths])
    expected_counts = replicate_count * probabilities
    chi_square = ((counts - expected_counts) ** 2 / expected_counts).sum()
    assert counts.sum() == replicate_count
    assert chi_square < stats.chi2.isf(1e-4, len(paths) - 1)

    predicted = ordmark.predict(model, DESIGN).probabilities.query("time == 4")["estimate"]
    expected = pd.Series(probabilities).groupby([path[-1] for path in paths]).sum()
    assert predicted.to_numpy() == pytest.approx(expected.to_numpy(), abs=3e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "ctmm",
        "differential_odds",
        "death",
        "time_to_event",
        "count",
        "custom",
        "two_events",
        "item_response",
        "sojourn",
    ],
)
def test_fit_recovers_example_from_its_simulation(name):
    true_model = ordmark.load_model(EXAMPLES_DIRECTORY / f"{name}.toml")
    if name == "sojourn":
        doses = [0, 150, 300, 600]
        design_fields = {"patients": 250, "horizon": 30}
        max_missing_errors = 2
    else:
        doses = [0, 25, 50]
        design_fields = {"patients": 70, "horizon": 140, "step": 7}
        max_missing_errors = 0
    regimens = {str(dose): {"dose": dose} for dose in doses}
    baseline = (1, 1, 1) if name in ("ctmm", "custom") else None
    design = ordmark.Design(regimen=regimens, baseline=baseline, **design_fields)

    fit = ordmark.fit(true_model, ordmark.simulate(true_model, design, seed=3, covariates=True))

    true_values = {key: parameter.value for key, parameter in true_model.parameters.items()}
    true_values |= {f"sd({key})": effect.sd for key, effect in true_model.random.items()}
    z_scores = ((fit.parameters["estimate"] - pd.Series(true_values)) / fit.parameters["se"]).dropna()
    assert fit.converged
    assert len(z_scores) >= fit.n_parameters - max_missing_errors
    assert z_scores.abs().max() < 3.5


def test_simulate_exact_exit_times_follow_weibull_distribution():
    model = make_mctmm_model(None, {"median": 9, "shape": 0.6}, family="tte", hazard="weibull")

    rows = ordmark.simulate(model, pd.DataFrame({"ID": [1], "TIME": 30, "DV": 0}), replicates=30_000)

    weibull = stats.weibull_min(0.6, scale=9 / np.log(2) ** (1 / 0.6))
    event_times = rows.query("DV == 1")["TIME"]
    assert rows["DV"].mean() == pytest.approx(weibull.cdf(30), abs=0.008)
    assert stats.kstest(event_times, lambda time: weibull.cdf(time) / weibull.cdf(30)).pvalue > 0.001


def test_simulate_keeps_serial_dependence_of_scores():
    model = make_mctmm_model(parameters={**TRUE_PARAMETERS, "met": 1000}, levels=[0, 1, 2])
    daily_visits = pd.DataFrame({"ID": 1, "TIME": range(100), "X": 0})

    rows = ordmark.simulate(model, daily_visits, replicates=500)

    transitions_per_path = rows.groupby("replicate")["DV"].diff().abs().sum() / 500
    assert transitions_per_path < 0.1
    assert rows["DV"].std() > 0.5


def test_simulate_takes_conditioned_first_scores_from_data_or_baseline():
    model = make_mctmm_model(first="condition", levels=[0, 1, 2])
    data = simulate_mctmm_data()
    unscored_data = data.drop(columns="DV")

    first_scores = ordmark.simulate(model, data).groupby("ID", observed=True)["DV"].first()
    assert first_scores.tolist() == data.groupby("ID")["DV"].first().tolist()

    with pytest.raises(ordmark.InputError, match="give a baseline"):
        ordmark.simulate(model, unscored_data)
    first_scores = ordmark.simulate(model, unscored_data, baseline=[0, 0, 1]).groupby("ID")["DV"].first()
    assert first_scores.eq(2).all()


def test_simulate_rejects_model_without_values():
    with pytest.raises(ordmark.InputError, match="no value for alpha_1, b_2, met"):
        ordmark.simulate(make_mctmm_model(parameters={"slope": 1}), simulate_mctmm_data())


def test_simulate_command_writes_same_scores_on_any_core_count(tmp_path):
    model_path = tmp_path / "m.toml"
    model_path.write_text(make_mctmm_model("slope * X + eta", random={"eta": {}}).to_toml())
    data_path = tmp_path / "d.csv"
    data = simulate_mctmm_data(subject_count=700, visit_count=2)
    data["ID"] = "=" + data["ID"].astype(str)  # a spreadsheet would read this as a formula
    data.to_csv(data_path, index=False)

    command = [sys.executable, "-m", "ordmark", "simulate", "m.toml", "d.csv", "--replicates", "200"]
    for core_count, file_name in (("1", "a.csv"), ("3", "b.parquet")):
        environment = os.environ | {"ORDMARK_THREADS": core_count}
        subprocess.run([*command, "--out", file_name], cwd=tmp_path, env=environment, check=True)

    csv_rows = pd.read_csv(tmp_path / "a.csv")
    parquet_rows = pd.read_parquet(tmp_path / "b.parquet")
    assert list(csv_rows) == list(parquet_rows) == ["replicate", "ID", "TIME", "DV"]
    assert len(csv_rows) == 280_000
    assert csv_rows["ID"][0] == "'=1"
    assert parquet_rows["ID"][0] == "=1"
    assert csv_rows["DV"].tolist() == parquet_rows["DV"].tolist()
    with pytest.raises(ordmark.InputError, match="one of the inputs"):
        ordmark.simulate(model_path, data_path, out=data_path, overwrite=True)
