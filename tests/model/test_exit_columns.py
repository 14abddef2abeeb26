"""Exits and events that are marked by a score code, by DVID, by CNSR or by the EXIT column."""

import numpy as np
import pandas as pd
import pytest
from input_tables import (
    make_deaths,
)
from scipy.linalg import expm
from studies import evaluate_ofv, make_mctmm_model

import ordmark
from ordmark.fits.loading import prepare_problem

RATES = {"rate_0_1": 0.3, "rate_1_0": 0.4, "death.rate": 0.1}
GENERATOR = np.array([[-0.4, 0.3, 0.1], [0.4, -0.5, 0.1], [0, 0, 0]])


def make_exit_model(death, **keys):
    return make_mctmm_model(None, RATES, family="ctmm", levels=[0, 1], exit={"death": death}, **keys)


@pytest.mark.slow
def test_repeated_exit_codes_are_excluded(tmp_path):
    scores = [0, 1, 6, 6, 1, 1, 0, 0, 1, 6, 6, 6]
    data = pd.DataFrame({"ID": np.repeat([1, 2, 3], 4), "TIME": np.tile(range(4), 3), "DV": scores})
    fit = ordmark.fit(make_exit_model({"interval": 6}), data)
    assert evaluate_ofv(make_exit_model({"interval": 6}), data) == pytest.approx(16.93233, abs=1e-5)
    fit.save(tmp_path / "fit")
    reloaded = ordmark.evaluate(tmp_path / "fit")
    assert reloaded.account.excluded == fit.account.excluded == {"repeated exit": 3}
    assert reloaded.ofv == pytest.approx(fit.ofv)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"dvid": 2}, {}])
def test_exit_is_read_from_its_own_dvid(keys):
    rows = [(1, 0, 3, 0), (1, 0, 2, 0), (1, 1, 2, 1), (1, 3, 3, 1), (2, 0, 2, 1), (2, 2, 3, 0)]
    data = pd.DataFrame(rows, columns=["ID", "TIME", "DVID", "DV"])
    model = make_exit_model({"dvid": 3}, **keys)
    expected = expm(GENERATOR)[0, 1] * 0.1 * np.exp(-0.2) * np.exp(-0.2)
    assert evaluate_ofv(model, data) == pytest.approx(-2 * np.log(expected))
    resolved = ordmark.evaluate(model, data).model
    replicates = ordmark.simulate(resolved, data[data["ID"] == 2], replicates=2000, covariates=True)
    replicates = replicates.assign(ID=replicates["replicate"])
    assert ordmark.fit(model, replicates).estimates["death.rate"] == pytest.approx(0.1, rel=0.15)
    design = ordmark.Design(horizon=5, baseline=[1, 0])
    assert set(ordmark.simulate(model, design).query("DVID == 3")["DV"]) == {1}


def test_exit_with_only_zeros_requires_event_key():
    data = pd.DataFrame({"ID": 1, "TIME": [0, 2], "DVID": [2, 3], "DV": 0})
    with pytest.raises(ordmark.InputError, match="event = 0 for the first"):
        prepare_problem(make_exit_model({"dvid": 3}), data)
    model = make_exit_model({"dvid": 3, "event": 0})
    assert evaluate_ofv(model, data) == pytest.approx(-2 * np.log(0.1 * np.exp(-0.2)))


@pytest.mark.parametrize(
    ("keys", "cells", "event_count"), [({}, [0, 1, 2, 1], 1), ({"covariates": "CNSR"}, [0, 1, 1, 1], 3)]
)
def test_cnsr_0_is_the_event(keys, cells, event_count):
    data = pd.DataFrame({"ID": range(4), "TIME": [1, 2, 3, 4], "CNSR": cells})
    fit = ordmark.fit(ordmark.Model(data=keys, outcome={"OS": {"family": "tte", "column": "CNSR"}}), data)
    assert fit.estimates["rate"] == pytest.approx(event_count / 10, rel=1e-3)
    assert ordmark.evaluate(fit).ofv == pytest.approx(fit.ofv)


@pytest.mark.slow
@pytest.mark.parametrize("cell", [5, 1, np.nan])
def test_exit_column_adds_exit_to_default_fit(cell, tmp_path):
    marked, named = make_deaths(cell)
    roles = {}
    if cell == 1:  # an ordinary score
        with pytest.raises(ordmark.InputError, match=r'ordinary score in DV.*exit = "EXIT".*covariates'):
            prepare_problem(make_mctmm_model("0", {}), marked)
        roles = {"exit": "EXIT"}
    fit = ordmark.fit(make_mctmm_model("0", {}, data=roles), marked)
    assert fit.ofv == pytest.approx(ordmark.fit(make_mctmm_model("0", {}, exit={"death": {}}), named).ofv)
    assert fit.model.outcome["DV"].exit["death"].event == ((5,) if cell == 5 else ())
    fit.save(tmp_path / "fit")
    assert ordmark.evaluate(tmp_path / "fit").ofv == pytest.approx(fit.ofv)
    replicate = ordmark.simulate(fit)
    assert replicate["EXIT"].notna().tolist() == replicate["DV"].isin([5, "death"]).tolist()
    outcome = prepare_problem(make_mctmm_model("0", {}), replicate).outcomes[0]
    assert outcome.scores.scale.labels == ["0", "1", "2", "death"]


@pytest.mark.parametrize(
    ("keys", "labels"),
    [
        ({"levels": [0, 1, 2, 5]}, ["0", "1", "2", "5"]),
        ({"levels": [0, 1, "2+"], "pool": {"2+": [2, 5]}}, ["0", "1", "2+"]),
        ({"exit": {"fatal": {"interval": 5}}}, ["0", "1", "2", "fatal"]),
        ({"exit": {"death": {"hazard": "weibull"}}}, ["0", "1", "2", "death"]),
        ({"levels": [0, 1, 2]}, ["0", "1", "2", "death"]),
        ({"data": {"covariates": "EXIT"}}, ["0", "1", "2", "3", "4", "5"]),
    ],
)
def test_outcome_keys_override_exit_column(keys, labels):
    marked, _ = make_deaths()
    outcome = prepare_problem(make_mctmm_model("0", {}, **keys), marked).outcomes[0]
    assert outcome.scores.scale.labels == labels


def test_exit_column_counts_death_once_among_outcomes():
    marked, _ = make_deaths()
    model = ordmark.Model(outcome={"DV": {"family": "mctmm"}, "OTHER": {"family": "mctmm"}})
    first, second = prepare_problem(model, marked.assign(OTHER=marked["DV"])).outcomes
    assert first.scores.scale.labels == ["0", "1", "2", "death"]
    assert second.scores.scale.labels == ["0", "1", "2"]
    assert second.scores.unscored_counts == {"exit of another outcome": 3}
