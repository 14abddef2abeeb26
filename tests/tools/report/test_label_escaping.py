"""Labels from the data remain plain text in the report and in the exported checks."""

import re

import numpy as np
import pandas as pd
import pytest
from studies import make_mctmm_model, simulate_mctmm_data
from typer.testing import CliRunner

import ordmark
from ordmark.cli import app

HTML_LABEL = "<script>alert(1)</script>"
FORMULA_LABEL = "=1+1 $\\frac$"  # a formula for a spreadsheet, and invalid mathematics for Matplotlib


@pytest.mark.slow
def test_report_and_check_escape_markup_in_labels(tmp_path):
    labels = [HTML_LABEL, FORMULA_LABEL]
    data = simulate_mctmm_data(subject_count=8)
    data = data.assign(DV=np.array(labels)[data["DV"].clip(upper=1)], G=np.array(labels)[data["ARM"]])
    fit_directory = tmp_path / "fit"
    ordmark.fit(make_mctmm_model(parameters={"slope": 0}, levels=labels), data).save(fit_directory)

    for command in ("check", "report"):
        assert CliRunner().invoke(app, [command, str(fit_directory), "--by", "G", "--replicates", "10"]).exit_code == 0

    page = (fit_directory / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert {source[:15] for source in re.findall('src="(.*?)"', page)} == {"data:image/png;"}
    assert page.count("<img") == 12
    assert len(list((fit_directory / "checks").glob("*.png"))) == 12
    assert f"'{FORMULA_LABEL}" in pd.read_csv(fit_directory / "checks/vpc.csv")["level"].tolist()

    # Replacing the fit deletes its report.
    ordmark.load(fit_directory).save(fit_directory, overwrite=True)
    assert not (fit_directory / "report.html").exists()
