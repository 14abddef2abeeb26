"""Overwriting an analysis removes exactly the files that the earlier one wrote."""

import json
import shutil
from dataclasses import replace

import pytest
from studies import PROJECT_DIRECTORY

import ordmark
from ordmark.execution.result_file import OUTPUT_FILES_BY_KIND, read_saved_analysis
from ordmark.execution.runs import open_run
from ordmark.output import display
from ordmark.tools.analysis_loading import ANALYSIS_CLASSES_BY_KIND

FORMATS_DIRECTORY = PROJECT_DIRECTORY / "tests/formats"
ANALYSIS_DIRECTORIES = sorted(path.parent for path in FORMATS_DIRECTORY.glob("1/*/*/result.json"))  # one of each kind


@pytest.fixture(autouse=True)
def skip_figure_rendering(monkeypatch):
    """Only the names of the files matter here."""
    monkeypatch.setattr(display, "render_figure", lambda figure, format: b"")


def overwrite_with_power_analysis(directory):
    with open_run(directory, {"seed": 1}, scheduler_address=None, overwrite=True) as run:
        run.save_result(ordmark.load_analysis(FORMATS_DIRECTORY / "1/po/power"))


def test_output_files_cover_every_kind():
    assert set(OUTPUT_FILES_BY_KIND) == set(ANALYSIS_CLASSES_BY_KIND)


@pytest.mark.parametrize("directory", ANALYSIS_DIRECTORIES, ids=lambda directory: directory.name)
def test_list_output_files_matches_render_files(directory):
    expected = {path.name for path in ordmark.load_analysis(directory).render_files(directory)}
    assert set(read_saved_analysis(directory).list_output_files()) == expected


def test_list_output_files_omits_figure_of_empty_table():
    directory = FORMATS_DIRECTORY / "1/mctmm/bootstrap"
    bootstrap = ordmark.load_analysis(directory)
    data_frames = {**bootstrap.data_frames, "draws": bootstrap.draws.iloc[:0]}
    expected = {path.name for path in replace(bootstrap, data_frames=data_frames).render_files(directory)}
    assert "distributions.png" not in expected
    assert set(read_saved_analysis(directory)._replace(data_frames=data_frames).list_output_files()) == expected


def test_save_result_removes_files_of_another_kind_and_keeps_user_files(tmp_path):
    shutil.copy(FORMATS_DIRECTORY / "1/mctmm/bootstrap/result.json", tmp_path)
    ordmark.load_analysis(tmp_path).export(tmp_path)
    (tmp_path / "notes.csv").write_text("the user's")
    overwrite_with_power_analysis(tmp_path)
    file_names = {path.name for path in tmp_path.glob("[!.]*.*")}
    assert file_names == {"result.json", "table.csv", "fits.csv", "power.png", "notes.csv"}


def test_save_result_ignores_table_name_that_leaves_the_directory(tmp_path):
    document = json.loads((FORMATS_DIRECTORY / "1/mctmm/bootstrap/result.json").read_bytes())
    document["frames"]["../study"] = {"ID": [1]}
    (tmp_path / "analysis").mkdir()
    (tmp_path / "analysis/result.json").write_text(json.dumps(document))
    (tmp_path / "study.csv").write_text("the user's")
    overwrite_with_power_analysis(tmp_path / "analysis")
    assert (tmp_path / "study.csv").exists()
