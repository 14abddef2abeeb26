"""Re-estimation and power against known sampling distributions."""

import json

import pandas as pd
import pytest
from analysis_studies import make_bernoulli_data
from studies import TRUE_PARAMETERS, make_mctmm_model
from typer.testing import CliRunner

import ordmark
from ordmark.cli import app
from ordmark.tools.reestimation.studies import ReestimationWorker

TWO_ARM_FIELDS = {"horizon": 20, "patients": 30, "regimen": {"placebo": {"dose": 0}, "drug": {"dose": 1}}}
DOSE_MODEL = make_mctmm_model("slope * DOSE", {**TRUE_PARAMETERS, "met": 4, "slope": 0.7}, levels=[0, 1, 2])


@pytest.mark.slow
def test_power_shows_inflated_type_1_error_only_for_proportional_odds():
    analyses = {"mctmm": DOSE_MODEL, "po": make_mctmm_model("slope * DOSE", {"slope": 0}, family="po")}
    design = ordmark.Design(**TWO_ARM_FIELDS)

    table = ordmark.power(DOSE_MODEL, design, test="slope", analyses=analyses, replicates=60).table

    rates = table.set_index(["analysis", "measure"])["rate"]
    assert rates["mctmm", "type I error"] < 0.13
    assert rates["po", "type I error"] > 0.3
    assert rates["mctmm", "power"] > 0.25
    assert not table["failed"].any()


def test_reestimate_matches_the_standard_error_of_a_logit(tmp_path):
    model_path = tmp_path / "model.toml"
    data_path = tmp_path / "data.csv"
    output_directory = tmp_path / "result"
    model_path.write_text(make_mctmm_model("0", {"alpha_1": 0}, family="po", levels=[0, 1]).to_toml())
    make_bernoulli_data(20, 20).to_csv(data_path, index=False)
    options = ["--subjects", "25,100", "--replicates", "80", "--out", str(output_directory), "--json"]

    output = CliRunner().invoke(app, ["reestimate", str(model_path), str(data_path), *options]).stdout

    table = pd.DataFrame(json.loads(output)["table"])
    assert table["rmse"].tolist() == pytest.approx([2 / 5, 2 / 10], rel=0.2)  # 2 / sqrt(subjects)
    assert (table["coverage"] > 0.88).all()
    assert ordmark.load_analysis(output_directory).table["bias"].tolist() == table["bias"].tolist()


def test_reestimate_keeps_arms_balanced_when_stratified_by_a_covariate(monkeypatch):
    simulated_studies = []
    simulate_study = ReestimationWorker.simulate_study

    def record_study(*args, **kwargs):
        study = simulate_study(*args, **kwargs)
        simulated_studies.append(study)
        return study

    monkeypatch.setattr(ReestimationWorker, "simulate_study", record_study)
    design = ordmark.Design(**TWO_ARM_FIELDS, population={"SEX": {"choice": [0, 1]}})

    ordmark.reestimate(DOSE_MODEL, design, subjects=10, replicates=8, by="SEX")

    # The first study has the size of the design, and only validates the model.
    treated_counts = {study.groupby("ID")["DOSE"].max().sum() for study in simulated_studies[1:]}
    assert treated_counts == {5}
