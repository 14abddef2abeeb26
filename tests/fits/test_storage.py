"""Saving and loading a fit."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
from studies import evaluate_ofv, make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.fits.saving import CHECK_FILE_STEMS
from ordmark.tools.check.result import CHECK_TITLES

TEXT_CELLS = ["=1+1", "'quoted", "-3", "@home", "a,\nb", "é"]


@pytest.fixture(scope="module")
def fit():
    data = simulate_mctmm_data(subject_count=30, visit_count=6, sd=1)
    data = data.assign(ID="=S" + data["ID"].astype(str), NOTE=TEXT_CELLS * 30, X=data["X"] / 3)
    return ordmark.fit(make_mctmm_model("slope * X + eta", random={"eta": {}}, data={"filter": "TIME < 12"}), data)


def test_load_restores_moved_fit_that_evaluates_to_its_ofv(fit, tmp_path):
    fit.save(tmp_path / "fit")
    (tmp_path / "fit").rename(tmp_path / "moved")
    loaded = ordmark.load(tmp_path / "moved")
    assert loaded == fit
    assert loaded.summary() == fit.summary()
    pd.testing.assert_frame_equal(loaded.data, fit.data, check_exact=True, check_dtype=False)
    assert ordmark.evaluate(tmp_path / "moved").ofv == pytest.approx(fit.ofv, abs=1e-8)
    assert {"ordmark", "jax", "numpy", "python"} <= set(loaded.versions)


def test_save_escapes_spreadsheet_formulas(fit, tmp_path):
    fit.save(tmp_path / "fit")
    for name in ("data.csv", "subjects.csv"):
        cells = pd.read_csv(tmp_path / "fit" / name, dtype=str).stack()
        assert not cells.str.match("[=@]").any()


def test_save_replaces_earlier_fit_only_with_overwrite(fit, tmp_path):
    fit.save(tmp_path / "fit")
    with pytest.raises(ordmark.InputError, match="already holds a fit"):
        fit.save(tmp_path / "fit")
    fit.save(tmp_path / "fit", overwrite=True)
    (tmp_path / "fit" / "thesis.txt").write_text("mine")
    with pytest.raises(ordmark.InputError, match=r"would delete thesis\.txt"):
        fit.save(tmp_path / "fit", overwrite=True)
    with pytest.raises(ordmark.InputError, match="not a saved fit"):
        fit.save(tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_save_keeps_earlier_fit_if_writing_fails(fit, tmp_path, monkeypatch, failure):
    def raise_failure(_):
        raise failure

    fit.save(tmp_path / "fit")
    monkeypatch.setattr(os, "fsync", raise_failure)
    with pytest.raises((ordmark.InputError, KeyboardInterrupt)):
        fit.save(tmp_path / "fit", overwrite=True)
    assert ordmark.load(tmp_path / "fit") == fit
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


def test_save_restores_earlier_fit_if_rename_fails(fit, tmp_path, monkeypatch):
    def raise_failure(source, destination):
        raise OSError(5, "Input/output error")

    fit.save(tmp_path / "fit")
    monkeypatch.setattr(Path, "replace", raise_failure)
    with pytest.raises(ordmark.InputError, match="Any earlier fit there is unchanged"):
        fit.save(tmp_path / "fit", overwrite=True)
    assert ordmark.load(tmp_path / "fit") == fit
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


def test_check_file_stems_match_check_titles():
    assert set(CHECK_FILE_STEMS) == set(CHECK_TITLES)


@pytest.mark.parametrize(
    ("name", "edit_text", "message"),
    [
        ("fit.json", lambda text: text[:200], "damaged"),
        ("fit.json", lambda text: json.dumps({**json.loads(text), "format": 99}), "newer ordmark"),
        ("model.toml", lambda text: text.replace("mctmm", "po"), "has changed"),
        ("data.csv", lambda text: text[:-20], "has changed"),
    ],
)
def test_load_rejects_damaged_fit(fit, tmp_path, name, edit_text, message):
    fit.save(tmp_path / "fit")
    path = tmp_path / "fit" / name
    path.write_text(edit_text(path.read_text("utf-8")), "utf-8")
    with pytest.raises(ordmark.InputError, match=message):
        ordmark.load(tmp_path / "fit")


@pytest.mark.parametrize(
    ("convert_columns", "model_keys"),
    [
        (lambda data: {"TIME": pd.to_timedelta(data["TIME"] - 3, unit="h")}, {"data": {"time_unit": "hours"}}),
        (lambda data: {"DV": data["DV"].map({0: "-", 1: "+", 2: "++"})}, {"levels": ["-", "+", "++"]}),
        (lambda data: {"DV": pd.Categorical.from_codes(data["DV"], ["none", "mild", "bad"], ordered=True)}, {}),
    ],
    ids=["timedeltas", "signs", "ordered categorical"],
)
def test_load_restores_column_types(tmp_path, convert_columns, model_keys):
    data = simulate_mctmm_data(subject_count=20)
    saved = ordmark.fit(make_mctmm_model(**model_keys), data.assign(**convert_columns(data)))
    saved.save(tmp_path / "fit")
    loaded = ordmark.load(tmp_path / "fit")
    assert loaded == saved
    assert saved.ofv == pytest.approx(ordmark.fit(make_mctmm_model(), data).ofv, abs=1e-3)
    assert ordmark.evaluate(loaded).ofv == pytest.approx(saved.ofv, abs=1e-6)
    ofv_at_initial_values = evaluate_ofv(saved.model, saved.data)
    assert evaluate_ofv(loaded.model, loaded.data) == pytest.approx(ofv_at_initial_values, abs=1e-6)
    assert evaluate_ofv(tmp_path / "fit/fitted.toml", tmp_path / "fit/data.csv") == pytest.approx(saved.ofv, abs=1e-6)
