"""`stage_paths` replaces its destinations only on success, and leaves no temporary path behind."""

import re

import pytest

from ordmark.atomic_write import stage_paths


def test_stage_paths_replaces_destinations_on_success(tmp_path):
    file_path = tmp_path / "table.csv"
    directory = tmp_path / "fit"
    file_path.write_text("old")

    with stage_paths([file_path, directory]) as (staged_file, staged_directory):
        assert staged_file.parent == tmp_path
        assert re.fullmatch(r"\.[0-9a-f]{32}\.new", staged_file.name)
        staged_file.write_text("new")
        staged_directory.mkdir()
        (staged_directory / "fit.json").write_text("{}")
        assert file_path.read_text() == "old"

    assert file_path.read_text() == "new"
    assert (directory / "fit.json").read_text() == "{}"
    assert set(tmp_path.iterdir()) == {file_path, directory}


def test_stage_paths_removes_temporary_paths_on_interrupt(tmp_path):
    paths = [tmp_path / "table.csv", tmp_path / "fit", tmp_path / "never_created.csv"]
    paths[0].write_text("old")

    with pytest.raises(KeyboardInterrupt), stage_paths(paths) as (staged_file, staged_directory, _):
        staged_file.write_text("new")
        staged_directory.mkdir()
        (staged_directory / "fit.json").write_text("{}")
        raise KeyboardInterrupt

    assert paths[0].read_text() == "old"
    assert list(tmp_path.iterdir()) == [paths[0]]


def test_stage_paths_propagates_failed_rename(tmp_path):
    directory = tmp_path / "fit"
    directory.mkdir()
    (directory / "fit.json").write_text("old")

    with pytest.raises(OSError), stage_paths([directory]) as (staged_directory,):
        staged_directory.mkdir()

    assert (directory / "fit.json").read_text() == "old"
    assert list(tmp_path.iterdir()) == [directory]
