"""Fits and analyses of every format version still load. Each directory in tests/formats/ is a release's output."""

import json

import pandas as pd
import pytest
from scipy.special import expit
from studies import PROJECT_DIRECTORY, make_mctmm_model

import ordmark
from ordmark.families.registry import FAMILIES
from ordmark.tools.analysis_loading import ANALYSIS_CLASSES_BY_KIND

FORMATS_DIRECTORY = PROJECT_DIRECTORY / "tests/formats"
FIT_DIRECTORIES = sorted(path.parent for path in FORMATS_DIRECTORY.glob("*/*/fit.json"))
ANALYSIS_DIRECTORIES = sorted(path.parent for path in FORMATS_DIRECTORY.glob("*/*/*/result.json"))


def get_test_id(path):
    return path.relative_to(FORMATS_DIRECTORY).as_posix()


def test_fixtures_cover_every_family_and_analysis():
    documents = [json.loads(path.read_bytes()) for path in FORMATS_DIRECTORY.glob("*/*/fit.json")]
    assert {document["fit"]["account"]["outcomes"][0]["family"] for document in documents} == set(FAMILIES)
    assert {path.name for path in ANALYSIS_DIRECTORIES} == set(ANALYSIS_CLASSES_BY_KIND)


@pytest.mark.parametrize("directory", FIT_DIRECTORIES, ids=get_test_id)
def test_load_keeps_results_and_ofv(directory, tmp_path):
    stored = json.loads((directory / "fit.json").read_bytes())["fit"]
    fit = ordmark.load(directory)
    assert fit.estimates == {entry["name"]: entry["estimate"] for entry in stored["entries"]}
    assert [entry.se for entry in fit.entries] == [entry["se"] for entry in stored["entries"]]
    evaluation = ordmark.evaluate(fit)
    assert evaluation.ofv == pytest.approx(stored["ofv"], abs=1e-3)
    assert evaluation.n_observations == fit.n_observations
    fit.save(tmp_path / "resaved")
    assert ordmark.load(tmp_path / "resaved") == fit


@pytest.mark.parametrize("directory", ANALYSIS_DIRECTORIES, ids=get_test_id)
def test_load_analysis_keeps_tables_and_source_fit_digest(directory):
    stored = json.loads((directory / "result.json").read_bytes())
    analysis = ordmark.load_analysis(directory)
    assert analysis.source_fit_digest == ordmark.load(directory.parent).digest
    for name in stored["frames"].keys() - {"model"}:
        assert analysis.data_frames[name].shape == pd.DataFrame(stored["frames"][name]).shape
    assert stored["about"] in repr(analysis)


def test_load_format_1_dtmm_specifies_its_defaults():
    fit = ordmark.load(FORMATS_DIRECTORY / "1/dtmm_defaults")
    search = ordmark.load_analysis(FORMATS_DIRECTORY / "1/dtmm_defaults/search")
    for outcome in (fit.model.outcome["DV"], search.model.outcome["DV"]):
        assert (outcome.first, outcome.step) == ("same", "visit")
    assert ordmark.evaluate(search.model, fit.data).ofv == pytest.approx(search.log["ofv"][0], abs=1e-3)


def test_compare_ranks_format_1_fit_beside_new_one():
    old_fit = ordmark.load(FORMATS_DIRECTORY / "1/po")
    new_fit = ordmark.fit(make_mctmm_model(parameters={"slope": 0}), old_fit.data)
    assert sorted(ordmark.compare([old_fit, new_fit]).table["rank"]) == [1, 2]


def test_predict_gives_format_1_fit_without_standard_errors_an_interval():
    design = ordmark.Design(horizon=1, regimen={"drug": {"dose": 1}})
    last_row = ordmark.predict(FORMATS_DIRECTORY / "1/separated", design, draws=2000).at_least.iloc[-1]
    assert [last_row["lower"], last_row["upper"]] == pytest.approx([0.21, 0.62], abs=0.025)


@pytest.mark.parametrize("analysis", ["1/mctmm/bootstrap", "1/po/sir"])
def test_simulate_takes_draws_of_format_1(analysis):
    analysis_directory = FORMATS_DIRECTORY / analysis
    scores = ordmark.simulate(analysis_directory.parent, replicates=2, draws_from=analysis_directory)
    assert set(scores["replicate"]) == {1, 2}


@pytest.mark.parametrize("directory", sorted(FORMATS_DIRECTORY.glob("shareable/*/po")), ids=get_test_id)
def test_predict_takes_visits_and_draws_of_shareable_fit(directory):
    fit = ordmark.load(directory)
    at_least = ordmark.predict(fit, ordmark.Design(horizon=21, regimen={"drug": {"dose": 50}})).at_least
    expected = expit(fit.estimates["alpha_1"] + 50 * fit.estimates["slope"])
    assert at_least["time"].tolist() == [0, 7, 14, 21]
    assert at_least["estimate"].iloc[-1] == pytest.approx(expected)
    assert at_least["lower"].iloc[-1] < expected < at_least["upper"].iloc[-1]


def test_load_format_1_specifies_event_that_is_not_terminal():
    fit = ordmark.load(FORMATS_DIRECTORY / "1/nonterminal_event")
    scores = ordmark.simulate(fit, ordmark.Design(horizon=28, step=7, patients=50))
    assert fit.model.outcome["RASH"].terminal is False
    assert scores["RASH"].sum() > 0
    assert scores["DV"].count() == 50 * 5
