"""Marker text in unused columns, subject IDs and directory paths reaches no file that is written for other people."""

import html
from dataclasses import replace

import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from studies import make_mctmm_model, simulate_mctmm_data
from typer.testing import CliRunner

import ordmark
from ordmark.cli import app
from ordmark.output.disclosure import Redactor, get_file_name, redact_formula

MARKER = "private"
UNUSED_CELL = 19540317
SUBJECT_COUNT = 12
SCENARIO_TEMPLATE = """
model = "{directory}/fit"
resample = "{directory}/data.csv"
draws_from = "{directory}/fit/bootstrap"
horizon = 4
patients = 5
draws = 3
dose_column = "X"
[regimen.low]
dose = 1
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Data, a fit and its bootstrap. The first subject has no score, and the second is filtered out."""
    directory = tmp_path_factory.mktemp(f"{MARKER}-directory")
    data = simulate_mctmm_data(subject_count=SUBJECT_COUNT + 2, visit_count=8)
    data["DV"] = data["DV"].mask(data["ID"] == 1).astype("Int64")
    data["ID"] = [f"{MARKER}-{100 - number}" for number in data["ID"]]
    data["NAME"] = data["ID"] + "-name"
    data[f"{MARKER}_column"] = UNUSED_CELL
    data.to_csv(directory / "data.csv", index=False)
    model = make_mctmm_model(
        f"slope * X + arm * ARM + shift  # without {MARKER}-98",
        parameters={"slope": 0.8, "arm": 0},
        data={"filter": f"ID != '{MARKER}-98' and NAME != '{MARKER}-90-nam'"},
        define={"shift": f"0.1 * (ID in ['{MARKER}-97', '{MARKER}-96'])"},
    )
    fit = ordmark.fit(model, directory / "data.csv")
    assert any(MARKER in note for note in fit.notes)
    fit.save(directory / "fit")
    ordmark.bootstrap(directory / "fit", samples=5)
    return directory


@pytest.fixture
def figure_texts(monkeypatch):
    """The texts of every figure that is saved during the test."""
    texts = []
    save_figure = Figure.savefig

    def save_and_record(figure, *arguments, **options):
        save_figure(figure, *arguments, **options)
        texts.extend(text.get_text() for text in figure.findobj(Text))

    monkeypatch.setattr(Figure, "savefig", save_and_record)
    return texts


def assert_no_marker(paths, figure_texts):
    """Assert that there are ``paths`` and ``figure_texts``, and that none contains `MARKER`."""
    assert paths
    assert figure_texts
    assert [path.name for path in paths if MARKER.encode() in path.read_bytes().lower()] == []
    assert [text for text in figure_texts if MARKER in text.replace("\n", "")] == []


def test_report_holds_no_id_path_or_cell(directory, tmp_path, figure_texts):
    fit = ordmark.load(directory / "fit")
    diagnosis = f"The density is nearly flat at its mode (subject {MARKER}-95, {MARKER}-97)."
    bootstrap = ordmark.load_analysis(directory / "fit" / "bootstrap")
    cause = f"{fit.account.source}, line 2, subject {MARKER}-99: the likelihood is not finite."
    failed_samples = bootstrap.samples.assign(cause=cause)
    bootstrap = replace(bootstrap, data_frames={**bootstrap.data_frames, "samples": failed_samples})
    path = tmp_path / "report.html"
    ordmark.report(replace(fit, diagnoses=(diagnosis,)), analyses=[bootstrap], out=path, replicates=4)
    assert_no_marker([path], figure_texts)
    page = html.unescape(path.read_text("utf-8"))
    assert "(subject #3, #1)" in page
    assert f">data.csv, line 2, subject #{SUBJECT_COUNT + 1}: " in page
    assert "shift = 0.1 * (ID in <withheld>)" in page


@pytest.mark.slow
def test_check_exports_subject_numbers_that_index_the_saved_fit(directory, tmp_path, figure_texts):
    checks = ordmark.check(directory / "fit", replicates=4)
    assert_no_marker(checks.export(tmp_path, format="svg"), figure_texts)
    saved_ids = pd.read_csv(directory / "fit" / "subjects.csv")["subject"]
    for name in ("influence", "profiles", "residuals"):
        numbers = pd.read_csv(tmp_path / f"{name}.csv")["subject"]
        assert saved_ids[numbers - 1].tolist() == checks.tables[name]["subject"].tolist()


def test_check_bins_and_stratifies_by_subject_number_for_the_id_column(directory):
    checks = ordmark.check(directory / "fit", replicates=4, by="id", against="ID")
    assert checks.tables["vpc"]["stratum"].str.match(r"subject number \d").all()
    assert checks.tables["vpc"]["x"].between(1, SUBJECT_COUNT + 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("format", ["svg", "png", "pdf"])
def test_explore_figures_hold_no_id_or_path(directory, tmp_path, figure_texts, format):
    arguments = ["explore", str(directory / "data.csv"), "--out", str(tmp_path), "--format", format]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert_no_marker(list(tmp_path.glob(f"*.{format}")), figure_texts)


def test_explore_numbers_subjects_as_its_table_lists_them():
    data = pd.DataFrame({"ID": ["z", "z", "a", "a", "m", "m"], "TIME": [1, 2] * 3, "DV": [1, 1, 2, 2, 0, 0]})
    exploration = ordmark.explore(data)
    labels = exploration.figures()["lanes"].axes[0].get_yticklabels()
    subject_numbers = [int(label.get_text()[1:]) for label in labels]
    assert [exploration.subjects.index[number - 1] for number in subject_numbers] == ["m", "z", "a"]


def test_trial_files_hold_no_path_or_unused_column(directory, tmp_path, figure_texts):
    (directory / "scenario.toml").write_text(SCENARIO_TEMPLATE.format(directory=directory.as_posix()))
    ordmark.trial(directory / "scenario.toml", out=tmp_path, format="svg")
    assert_no_marker(list(tmp_path.rglob("*")), figure_texts)
    assert set(pd.read_csv(tmp_path / "histories.csv")) == {"REGIMEN", "ID", "TIME", "DV", "EVID", "AMT", "X", "ARM"}
    assert 'resample = "data.csv"' in html.unescape((tmp_path / "trial.html").read_text("utf-8"))


def test_simulate_on_design_holds_no_unused_column(directory, tmp_path):
    design = ordmark.Design(horizon=3, patients=5, dose_column="X", regimen={"low": {"dose": 1}})
    ordmark.simulate(directory / "fit", design, covariates=True, out=tmp_path / "paths.csv")
    assert MARKER not in (tmp_path / "paths.csv").read_text("utf-8")
    assert set(pd.read_csv(tmp_path / "paths.csv")) == {"replicate", "REGIMEN", "ID", "TIME", "DV", "X", "ARM"}


@pytest.mark.parametrize("subject", [None, f"{MARKER}-95"])
def test_predict_figure_holds_no_id(directory, tmp_path, figure_texts, subject):
    paths = ordmark.predict(directory / "fit", subject=subject, draws=0).export(tmp_path, format="svg")
    assert_no_marker([path for path in paths if path.suffix == ".svg"], figure_texts)


def test_export_shareable_holds_no_marker(directory, tmp_path):
    with pytest.raises(ordmark.InputError, match="the model itself holds subject IDs"):
        ordmark.export(directory / "fit", to="shareable", out=tmp_path / "shared")
    effect = f"slope * X + arm * (NAME == 'nobody')  # without {MARKER}-98"
    data_section = {"filter": f"ID != '{MARKER}-98'", "fill": {f"{MARKER}_column": 0}}
    data = pd.read_csv(directory / "data.csv")
    data["NAME"] = data["NAME"].mask(data["ARM"] == 1, "nobody")
    data.to_csv(directory / f"{MARKER}.csv", index=False)
    fit = ordmark.fit(make_mctmm_model(effect, {"slope": 0, "arm": 0}, data=data_section), directory / f"{MARKER}.csv")
    ordmark.export(fit, to="shareable", out=tmp_path / "shared")
    texts = [path.read_text("utf-8") for path in (tmp_path / "shared").iterdir()]
    assert len(texts) == 5
    assert not any(MARKER in text or str(UNUSED_CELL) in text for text in texts)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a * (ID == 1017) + 2 * DOSE", "a * (ID == <withheld>) + 2 * DOSE"),
        ('"P #1" != `id` and ARM == "A"', '<withheld> != `id` and ARM == "A"'),
        ("ID not in (17, 18.0,)", "ID not in <withheld>"),
        ("100 < ID <= 200", "<withheld> < ID <= <withheld>"),
        ("DVID == 2  # as for subject 17", "DVID == 2"),
    ],
)
def test_redact_formula_withholds_only_values_compared_with_the_id(formula, expected):
    assert redact_formula(formula, "ID") == expected


def test_redact_message_replaces_numeric_ids_only_where_they_name_subjects():
    redactor = Redactor(["170", "17", "2"])
    assert redactor.redact_message("In 17 rows (subject 17, 170, 2), 2 differ.") == (
        "In 17 rows (subject #2, #1, #3), 2 differ."
    )


@pytest.mark.parametrize("path", ["/home/user/run1", "C:\\Users\\user\\run1", "../run1/", "run1"])
def test_get_file_name_drops_directories_of_any_platform(path):
    assert get_file_name(path) == "run1"
