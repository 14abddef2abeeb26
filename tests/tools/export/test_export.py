"""A shareable fit has no patient rows, and gives the predictions and trials of its original."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import make_mctmm_model
from typer.testing import CliRunner

import ordmark
from ordmark.cli import app
from ordmark.tools.export.population import synthesize_covariates

EFFECT = "slope * DOSE + weight * (WT - 70) + sex * (SEX == 'F')"
TRUE_VALUES = {"alpha_1": -2, "b_2": -1, "shift_from_1": 1, "shift_from_2": 2, "slope": 1, "weight": 0.04, "sex": 0.5}
TRUE_MODEL = make_mctmm_model(EFFECT, TRUE_VALUES, family="dtmm", thresholds="shared", levels=[0, 1, 2], step=7)
REGIMENS = {"placebo": {"dose": 0}, "drug": {"dose": 1}}
SCENARIO = ordmark.Scenario(horizon=28, regimen=REGIMENS, patients=200, draws=300)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with a saved fit in fit/, and its shareable copy in shared/."""
    directory = tmp_path_factory.mktemp("export")
    population = {"WT": {"lognormal": [70, 0.2]}, "SEX": {"choice": ["F", "M"], "weights": [1, 2]}}
    design = ordmark.Design(horizon=35, patients=100, regimen=REGIMENS, population=population, baseline=[3, 1, 0])
    data = ordmark.simulate(TRUE_MODEL, design, covariates=True)
    ordmark.fit(make_mctmm_model(EFFECT, TRUE_VALUES, family="dtmm", thresholds="shared"), data).save(directory / "fit")
    arguments = ["export", str(directory / "fit"), "--to", "shareable", "--out", str(directory / "shared")]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    return directory


def test_export_keeps_results_and_no_rows(directory):
    original = ordmark.load(directory / "fit")
    shared = ordmark.load(directory / "shared")
    pd.testing.assert_frame_equal(shared.parameters, original.parameters)
    assert (shared.ofv, shared.bic) == (original.ofv, original.bic)
    assert shared.data.empty
    assert not set(shared.study_summary.synthetic_covariates["WT"]) & set(original.data["WT"])
    assert ordmark.compare([original, shared]).table["rank"].notna().all()


@pytest.mark.slow
@pytest.mark.parametrize("population", [False, True])
def test_predict_from_shareable_fit_matches_original(directory, population):
    original = ordmark.predict(directory / "fit", SCENARIO, population=population, draws=1000)
    shared = ordmark.predict(directory / "shared", SCENARIO, population=population, draws=1000)
    pd.testing.assert_frame_equal(shared.at_least, original.at_least, atol=0.025)


def test_trial_from_shareable_fit_matches_original(directory):
    row_filter = "measure == 'ever at grade 2+'"
    original = ordmark.trial(SCENARIO, directory / "fit").table.query(row_filter)
    shared = ordmark.trial(SCENARIO, directory / "shared").table.query(row_filter)
    pd.testing.assert_frame_equal(shared, original, atol=0.025)


def test_predict_subject_from_shareable_fit_takes_new_data(directory):
    rows = ordmark.load(directory / "fit").data
    original = ordmark.predict(directory / "fit", rows, subject=3, draws=0)
    shared = ordmark.predict(directory / "shared", rows, subject=3, draws=0)
    pd.testing.assert_frame_equal(shared.probabilities, original.probabilities)


@pytest.mark.parametrize("tool", [ordmark.evaluate, ordmark.check, ordmark.bootstrap, ordmark.sir, ordmark.predict])
def test_tools_that_need_rows_reject_shareable_fit(directory, tool):
    with pytest.raises(ordmark.InputError, match="shareable fit, which has no patient rows"):
        tool(directory / "shared")


def test_trial_from_shareable_fit_rejects_covariate_that_changed_in_time(directory):
    scenario = SCENARIO.model_copy(update={"dose_column": "WT"})
    with pytest.raises(ordmark.InputError, match="DOSE, which changes in time"):
        ordmark.trial(scenario, directory / "shared")


def test_export_never_replaces_fit_with_data(directory):
    with pytest.raises(ordmark.InputError, match="holds a fit with its data"):
        ordmark.export(directory / "fit", to="shareable", out=directory / "fit", overwrite=True)


def test_synthesize_covariates_keeps_margins_and_dependence():
    rng = np.random.default_rng(0)
    is_female = rng.random(400) < 0.3
    weight = np.exp(rng.normal(4.3 - 0.2 * is_female, 0.15))
    clearance = weight + rng.normal(0, 12, 400)
    real = pd.DataFrame({"SEX": np.where(is_female, "F", "M"), "WT": weight, "CRCL": clearance})
    synthetic = synthesize_covariates(real, categories={"sex": ["f"]}, row_count=4000, rng=rng)
    assert synthetic["SEX"].value_counts(normalize=True).to_dict() == pytest.approx(
        {"F": is_female.mean(), "(other)": 1 - is_female.mean()}
    )
    assert stats.ks_2samp(synthetic["WT"], real["WT"]).statistic < 0.04
    assert synthetic["WT"].corr(synthetic["CRCL"]) == pytest.approx(real["WT"].corr(real["CRCL"]), abs=0.04)
    assert synthetic["WT"][synthetic["SEX"] == "F"].mean() == pytest.approx(weight[is_female].mean(), rel=0.02)


@pytest.mark.parametrize(("formula", "message"), [("ID == 17", "subject IDs"), ("REGIMEN == 'drug'", "REGIMEN")])
def test_export_rejects_unused_definition_that_quotes_data(directory, tmp_path, formula, message):
    fit = ordmark.load(directory / "fit")
    fit = replace(fit, model=fit.model.model_copy(update={"define": {"outlier": formula}}))
    with pytest.raises(ordmark.InputError, match=message):
        ordmark.export(fit, to="shareable", out=tmp_path / "shared")
