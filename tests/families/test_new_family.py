"""A new family with an expression key of its own needs only its definition and an entry in the registry."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from studies import ALPHAS, PROJECT_DIRECTORY, compute_steady_state, evaluate_ofv, make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.families.registry import FAMILIES

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

DATA = pd.DataFrame({"ID": 1, "TIME": [1, 2, 3], "DV": [0, 2, 2], "X": 0.5})
STICKY_VALUES = {"alpha_1": 0.3, "b_2": -1.5, "slope": 0.8, "stickiness": 0.4}


@pytest.fixture(autouse=True)
def registered_family(monkeypatch):
    """Register the example family of docs/architecture.md."""
    page_text = (PROJECT_DIRECTORY / "docs" / "architecture.md").read_text("utf-8")
    namespace = {}
    exec(re.search(r"```py\n(.*?)```", page_text, re.DOTALL)[1], namespace)
    monkeypatch.setitem(FAMILIES, "sticky", namespace["STICKY_FAMILY"])


def test_evaluate_reads_expression_key_of_new_family():
    model = make_mctmm_model(
        "0", {"alpha_1": 0.3, "b_2": -1.5}, family="sticky", first="condition", stickiness="expit(X)"
    )
    stickiness = expit(0.5)
    draw_probability = (1 - stickiness) * compute_steady_state(ALPHAS)[2]
    result = ordmark.evaluate(model, DATA)
    assert result.ofv == pytest.approx(-2 * np.log(draw_probability * (stickiness + draw_probability)))
    assert not result.notes
    assert ordmark.Model.from_toml(model.to_toml()) == model


def test_outcome_accepts_key_of_new_markov_family():
    assert "stickiness" in ordmark.Outcome(family="sojourn", markov="sticky", stickiness=0.2).specified_keys


@pytest.mark.parametrize(("key", "value", "suggestion"), [("efect", "X", "effect"), ("level", [0, 1, 2], "levels")])
def test_evaluate_rejects_unknown_key_of_new_family(key, value, suggestion):
    message = rf"\[outcome.DV\].*there is no key '{key}'. Did you mean '{suggestion}'"
    with pytest.raises(ordmark.InputError, match=message):
        evaluate_ofv(make_mctmm_model(family="sticky", **{key: value}), DATA)


def test_outcome_rejects_unknown_key_of_built_in_family_immediately():
    with pytest.raises(ordmark.InputError, match="there is no key 'efect'"):
        ordmark.Outcome(family="mCTMM", efect="X")


def test_example_family_matches_closed_form():
    data = simulate_mctmm_data(subject_count=5, visit_count=6)
    data["TIME"] = data.groupby("ID").cumcount()
    model = make_mctmm_model(parameters=STICKY_VALUES, family="sticky", stickiness="stickiness / 2")
    rows = zip(data["X"], data["DV"], strict=True)
    independent = np.array([compute_steady_state(ALPHAS + 0.8 * covariate)[score] for covariate, score in rows])
    previous_scores = data.groupby("ID")["DV"].shift()
    mixed = 0.2 * (data["DV"] == previous_scores) + 0.8 * independent
    expected = np.where(previous_scores.isna(), independent, mixed)
    assert ordmark.evaluate(model, data).ofv == pytest.approx(-2 * np.log(expected).sum(), abs=1e-8)


def test_example_family_recovers_simulated_values():
    design = simulate_mctmm_data(subject_count=200, visit_count=10).drop(columns="DV")
    design["TIME"] = design.groupby("ID").cumcount()
    model = make_mctmm_model(parameters=STICKY_VALUES, family="sticky", levels=[0, 1, 2])
    data = ordmark.simulate(model, design, seed=1, covariates=True)
    table = ordmark.fit(make_mctmm_model(parameters={"slope": 0}, family="sticky"), data).parameters
    for name, value in STICKY_VALUES.items():
        assert abs(table.loc[name, "estimate"] - value) < 4 * table.loc[name, "se"]
