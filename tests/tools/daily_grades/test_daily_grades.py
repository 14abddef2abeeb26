"""Adverse-event episodes become one grade for each subject and day."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import ordmark
from ordmark.cli import app

ADSL = pd.DataFrame({"USUBJID": ["A", "B"], "TRTSDT": "2024-02-26", "EOSDT": "2024-03-03", "ARM": ["drug", "placebo"]})


def make_adae(*rows):
    """Return subject A's Fatigue episodes, whose ``rows`` are (grade, first day, last day), and subject B's Rash."""
    fatigue = pd.DataFrame(rows, columns=["ATOXGR", "ASTDY", "AENDY"])
    rash = pd.DataFrame({"USUBJID": ["B"], "AEDECOD": "Rash", "ATOXGR": 2, "ASTDY": 1, "AENDY": 7})
    return pd.concat([fatigue.assign(USUBJID="A", AEDECOD="Fatigue"), rash])


def format_grades(result, subject="A"):
    return " ".join(map(str, result.grades.query("ID == @subject")["DV"]))


def make_date(day):
    """Return the ISO date of ``day``, where day 1 is 1 January 2022."""
    return None if day is None else f"{pd.Timestamp('2021-12-31') + pd.Timedelta(days=day):%Y-%m-%d}"


def make_episode(grade, onset, resolution, term="Fatigue", **cells):
    dates = {"AESTDTC": make_date(onset), "AEENDTC": make_date(resolution)}
    return {"USUBJID": "A", "AEDECOD": term, "AETOXGR": grade, **dates, **cells}


def convert_episodes(episodes, subject_cells=None, terms="Fatigue", **options):
    """Convert ``episodes`` for subject A, who has ``subject_cells``, and subject B. Both are followed for 8 days."""
    common_cells = {"TRTSDT": make_date(1), "EOSDT": make_date(8)}
    adsl = pd.DataFrame([{"USUBJID": "A", **common_cells, **(subject_cells or {})}, {"USUBJID": "B", **common_cells}])
    return ordmark.daily_grades(adsl, pd.DataFrame(episodes), terms=terms, **options)


@pytest.mark.parametrize(
    ("rows", "expected", "decision"),
    [
        ([(1, 2, 4), (3, 4, 5)], "0 1 1 3 3 0 0", "overlap"),
        ([(2, 6, None)], "0 0 0 0 0 2 2", "ongoing"),
        ([(1, -2, 1)], "1 0 0 0 0 0 0", "began before day 1"),
        ([(1, 7, 12)], "0 0 0 0 0 0 1", "ends after follow-up"),
        ([(1, 9, 12)], "0 0 0 0 0 0 0", "outside follow-up"),
        ([(2, 2, None), (5, 4, 4)], "0 2 2 5", "death"),
        ([(5, 2, 4)], "0 <NA> <NA> 5", "grade unknown"),
    ],
)
def test_daily_grades_grades_days_and_logs_decision(rows, expected, decision):
    result = ordmark.daily_grades(ADSL, make_adae(*rows), terms="fatigue")
    assert (format_grades(result), format_grades(result, "B")) == (expected, "0 0 0 0 0 0 0")
    assert decision in result.log.query("subject == 'A'")["decision"].tolist()


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-3, 9), st.integers(0, 6)), min_size=1, max_size=5))
def test_daily_grades_takes_worst_grade_of_each_day(episodes):
    def format_date(day):
        return f"{pd.Timestamp('2024-02-25') + pd.Timedelta(days=day):%d%b%Y}"

    rows = [(grade, format_date(onset), format_date(onset + duration)) for grade, onset, duration in episodes]
    adae = pd.DataFrame(rows, columns=["AETOXGR", "AESTDTC", "AEENDTC"])
    result = ordmark.daily_grades(ADSL, adae.assign(USUBJID="A", AETERM="Pain"), terms=["Pain"])
    expected_grades = []
    for day in range(1, 8):
        active_grades = [grade for grade, onset, duration in episodes if onset <= day <= onset + duration]
        expected_grades.append(max(active_grades, default=0))
    assert format_grades(result) == " ".join(map(str, expected_grades))


@pytest.mark.parametrize(
    ("row", "message"),
    [((None, 1, 2), "ATOXGR '' is missing"), ((1, 4, 2), "before the start"), ((1, 0, 2), "ASTDY '0'")],
)
def test_daily_grades_rejects_or_skips_unusable_episode(row, message):
    with pytest.raises(ordmark.InputError, match=f"subject A: .*{message}"):
        ordmark.daily_grades(ADSL, make_adae(row, (1, 7, 7)), terms="Fatigue")
    result = ordmark.daily_grades(ADSL, make_adae(row, (1, 7, 7)), terms="Fatigue", skip_unusable=True)
    assert (format_grades(result), (result.log["decision"] == "unusable").sum()) == ("0 0 0 0 0 0 1", 1)


def test_daily_grades_command_writes_file_that_explore_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ADSL.to_csv("adsl.csv", index=False)
    make_adae((1, 2, 4), (3, 4, 5)).to_csv("adae.csv", index=False)
    command = "daily-grades adsl.csv adae.csv --term Fatigue --keep arm --out grades.csv"
    assert CliRunner().invoke(app, command).exit_code == 0
    assert "exists" in str(CliRunner().invoke(app, command).exception)
    assert list(pd.read_csv("grades.csv")) == ["ID", "TIME", "DV", "ARM"]
    assert "overlap" in (tmp_path / "grades.log.csv").read_text()
    summary = json.loads(CliRunner().invoke(app, "explore grades.csv --json").stdout)
    assert summary["transitions"] == [[7, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0], [1, 0, 0, 1]]
    assert (summary["n_subjects"], summary["skipped"], summary["always_lowest"], summary["gaps"]["max"]) == (
        2,
        2,
        0.5,
        1,
    )


@pytest.mark.parametrize("evidence", [{"AEENDTC": "2024-03"}, {"AEOUT": "RECOVERED/RESOLVED"}])
def test_daily_grades_rejects_ended_episode_without_end_date(evidence):
    with pytest.raises(ordmark.InputError, match="the episode has ended"):
        ordmark.daily_grades(ADSL, make_adae((1, 2, None)).assign(**evidence), terms="Fatigue")


def test_daily_grades_ends_follow_up_at_death_under_another_term():
    adae = pd.concat([make_adae((1, 2, None)), make_adae((5, 3, 4))[:1].assign(AEDECOD="Sepsis")])
    assert format_grades(ordmark.daily_grades(ADSL, adae, terms="Fatigue")) == "0 1 1 5"


@pytest.mark.parametrize("fatal_cells", [{"AETOXGR": 5}, {"AEOUT": "FATAL"}, {}])
def test_daily_grades_takes_the_day_of_death_from_dthdt(fatal_cells):
    episodes = [make_episode(3, 5, None, "Sepsis") | fatal_cells, make_episode(2, 10, 15)]
    result = convert_episodes(episodes, {"EOSDT": make_date(30), "DTHDT": make_date(20)})
    grades = result.grades.query("ID == 'A'")
    assert grades["DV"].tolist() == [0] * 9 + [2] * 6 + [0] * 4 + [5]
    assert result.grades.dropna(subset="EXIT").to_numpy().tolist() == [["A", 20, 5, "death"]]


@pytest.mark.parametrize(
    ("episodes", "subject_cells", "expected"),
    [
        ([make_episode(3, 2, 4, AEOUT="FATAL")], {}, "0 3 3 5"),
        ([make_episode(None, 2, 4, AEOUT="Fatal")], {}, "0 <NA> <NA> 5"),
        ([make_episode(5, 2, None), make_episode(2, 3, 4)], {"DTHDT": make_date(6)}, "0 <NA> 2 2 <NA> 5"),
        ([make_episode(5, 2, 4)], {"DTHDTC": "2022-01"}, "0 <NA> <NA> 5"),
        ([make_episode(5, 8, None)], {}, "0 0 0 0 0 0 0 5"),
        ([make_episode(1, 2, None), make_episode(4, 5, 6)], {"DTHDT": make_date(3), "EOSDT": None}, "0 1 5"),
        ([make_episode(1, 7, None)], {"DTHDT": make_date(9)}, "0 0 0 0 0 0 1 1"),
        ([make_episode(1, 7, None)], {"DTHDTC": "2023"}, "0 0 0 0 0 0 1 1"),
    ],
)
def test_daily_grades_scores_nothing_after_death(episodes, subject_cells, expected):
    result = convert_episodes(episodes, subject_cells)
    assert format_grades(result) == expected
    assert ("EXIT" in result.grades) == expected.endswith("5")


def test_daily_grades_rejects_a_death_without_a_day():
    episodes = [make_episode(5, 5, None, "Sepsis"), make_episode(1, 2, None)]
    with pytest.raises(ordmark.InputError, match=r"'A' died, but .* --column death=NAME"):
        convert_episodes(episodes)
    assert format_grades(convert_episodes(episodes, skip_unusable=True)) == "0 1 1 1"


@pytest.mark.parametrize(
    ("onset_column", "resolution_column", "columns", "expected"),
    [
        ("AESTDY", "AEENDY", {}, "0 2 2 0 0 0 0 0"),
        ("ASTDY", "AENDY", {}, "0 0 0 0 2 2 0 0"),
        ("AESTDY", "AEENDY", {"start": "RFSTDTC"}, "0 0 0 0 2 2 0 0 0 0 0"),
        ("ASTDY", "AENDY", {"start": "RFSTDTC"}, "0 0 0 0 0 0 0 2 2 0 0"),
    ],
)
def test_daily_grades_counts_study_days_from_their_own_reference(onset_column, resolution_column, columns, expected):
    episode = {"USUBJID": "A", "AEDECOD": "Fatigue", "AETOXGR": 2, onset_column: 5, resolution_column: 6}
    assert format_grades(convert_episodes([episode], {"RFSTDTC": make_date(-2)}, columns=columns)) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"AESTDTC": make_date(-20), "AEENRF": "BEFORE"}, "0 0 0 0 0 0 0 0"),
        ({"AESTDTC": None, "AEENRF": "BEFORE"}, "0 0 0 0 0 0 0 0"),
        ({"AEENRF": "AFTER"}, "0 0 2 2 2 2 2 2"),
        ({"AEENRTPT": "ONGOING"}, "0 0 2 2 2 2 2 2"),
        ({"AESTDTC": "2022-01-04T10:00/2022-01-04T10:30", "AEENDTC": "2022-01-05T23:30-05:00"}, "0 0 0 2 2 0 0 0"),
        ({"AESTDTC": "2021-11", "AEENDTC": make_date(2)}, "2 2 0 0 0 0 0 0"),
        ({"AEENDTC": "2022-02-01/2022-02-10"}, "0 0 2 2 2 2 2 2"),
    ],
)
def test_daily_grades_reads_sdtm_timing_that_determines_the_days(cells, expected):
    assert format_grades(convert_episodes([make_episode(2, 3, None) | cells])) == expected


@pytest.mark.parametrize(
    "cells",
    [
        {"AESTDTC": "2022-01-02/2022-01-05"},
        {"AESTDTC": "2022-01-02/P3D"},
        {"AESTDTC": "2022-01"},
        {"AEENDTC": "2022-01-04/2022-01-06"},
        {"AEENRF": "DURING"},
        {"AEENRF": "BEFORE"},
        {"AEENRTPT": "BEFORE"},
        {"AEDUR": "P2D"},
    ],
)
def test_daily_grades_rejects_sdtm_timing_that_leaves_days_uncertain(cells):
    with pytest.raises(ordmark.InputError, match="1 of the episodes have no usable grade or dates"):
        convert_episodes([make_episode(2, 3, None) | cells])


@pytest.mark.parametrize(
    ("successor_cells", "expected"),
    [
        ({"AEGRPID": 1}, "0 3 3 3 1 1 0 0"),
        ({"AEGRPID": 2}, "0 3 3 3 3 3 3 3"),
        ({"AEGRPID": 1, "AEDECOD": "Nausea"}, "0 3 3 3 3 3 3 3"),
        ({"AEGRPID": 1, "USUBJID": "B"}, "0 3 3 3 3 3 3 3"),
    ],
)
def test_daily_grades_ends_an_open_episode_at_its_successor(successor_cells, expected):
    episodes = [make_episode(1, 5, 6) | successor_cells, make_episode(3, 2, None, AEGRPID=1)]
    assert format_grades(convert_episodes(episodes)) == expected


def test_daily_grades_excludes_subjects_by_saffl_and_filter():
    episodes = [make_episode(2, 3, 4)]
    assert set(convert_episodes(episodes, {"SAFFL": "N"}).grades["ID"]) == {"B"}
    assert set(convert_episodes(episodes, {"SAFFL": "Y"}).grades["ID"]) == {"A", "B"}
    assert set(convert_episodes(episodes, {"EOSDT": None}, adsl_filter="USUBJID != 'A'").grades["ID"]) == {"B"}


def test_daily_grades_filters_episodes_but_keeps_their_deaths():
    episodes = [make_episode(1, -5, None), make_episode(2, 3, 4, TRTEMFL="Y"), make_episode(5, 6, 6, "Sepsis")]
    assert format_grades(convert_episodes(episodes)) == "1 1 2 2 1 5"
    assert format_grades(convert_episodes(episodes, adae_filter="TRTEMFL == 'Y'")) == "0 0 2 2 0 5"


@pytest.mark.parametrize(("expression", "message"), [("TRTEMFL = 'Y'", "Write =="), ("ABSENT > 1", "no column")])
def test_daily_grades_names_the_invalid_filter(expression, message):
    with pytest.raises(ordmark.InputError, match=f"The ADAE filter: .*{message}"):
        convert_episodes([make_episode(2, 3, 4)], adae_filter=expression)


def test_daily_grades_requires_the_collection_window_after_long_follow_up():
    episodes = [make_episode(2, 3, None)]
    subject_cells = {"TRTEDT": make_date(18), "EOSDT": make_date(731), "DTHDT": make_date(731)}
    with pytest.raises(ordmark.InputError, match=r"--days-after-treatment 30.*--column end=EOSDT"):
        convert_episodes(episodes, subject_cells)
    grades = convert_episodes(episodes, subject_cells, days_after_treatment=30).grades
    assert grades.groupby("ID").size().to_dict() == {"A": 48, "B": 8}
    assert "EXIT" not in grades
    assert convert_episodes(episodes, subject_cells, columns={"end": "EOSDT"}).grades["TIME"].max() == 731
    assert convert_episodes(episodes, {"TRTEDT": make_date(18), "EOSDT": make_date(48)}).grades["TIME"].max() == 48


def test_daily_grades_converts_the_reference_episodes(shared):
    directory = shared / "faults" / "episodes"
    result = ordmark.daily_grades(
        directory / "adsl.csv", directory / "adae.csv", terms="Rash", adae_filter="TRTEMFL == 'Y'"
    )
    assert [format_grades(result, subject) for subject in "ABCD"] == [
        "0 2 2 2 3 3 3 1 1 0 0 0",
        "0 3 3 3 1 1 1 0 0 0 0 0",
        "0 0 0 0 0 0 0 0 0 0 0 0",
        "0 0 2 2 2 5",
    ]


def test_daily_grades_keeps_the_category_na(tmp_path):
    ADSL.assign(REGION=["NA", "EU"], WT=["NA", 70]).to_csv(tmp_path / "adsl.csv", index=False)
    adsl_path = tmp_path / "adsl.csv"
    adae = make_adae((1, 2, 4))
    filtered = ordmark.daily_grades(adsl_path, adae, terms="Fatigue", adsl_filter='REGION != "NA"')
    assert set(filtered.grades["ID"]) == {"B"}
    kept = ordmark.daily_grades(adsl_path, adae, terms="Fatigue", keep=["REGION", "WT"]).grades.drop_duplicates("ID")
    assert kept["REGION"].tolist() == ["NA", "EU"]
    assert kept["WT"].tolist() == pytest.approx([np.nan, 70], nan_ok=True)


def test_daily_grades_reads_last_dose_as_datetime_and_logs_its_absence():
    adsl = ADSL.assign(EOSDT="2026-01-01", TRTEDTM=["2024-03-01T08:00:00", None])
    result = ordmark.daily_grades(adsl, make_adae((1, 2, 4)), terms="Fatigue", days_after_treatment=2)
    assert format_grades(result) == "0 1 1 1 0 0 0"
    assert result.log.query("decision == 'still on treatment'")["subject"].tolist() == ["B"]
