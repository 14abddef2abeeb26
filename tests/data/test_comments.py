"""A marker in the first column excludes a row, and a category that resembles one does not."""

import pandas as pd
import pytest
from input_tables import (
    SOURCE_FORMATS,
    fit_at_initial_values,
    make_logistic_model,
    read_subject_ids,
    write_source,
)
from studies import make_mctmm_model

import ordmark
from ordmark.fits.loading import prepare_problem


@pytest.mark.parametrize("source_format", SOURCE_FORMATS)
@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("CCOM", [".", "C", ".", ".", "."]),
        ("C", [None, "C outlier", None, "checked", None]),
        ("FLAG", ["0", "C", "0", "0", "0"]),
        ("STUDY", ["7", "C7", "7", "8", "8"]),
        ("ID", ["1", "C1", "1", "2", "2"]),
        ("ID", ["1", "#1", "1", "2", "2"]),
        ("ID", ["a", "@a", "a", "b", "b"]),
    ],
)
def test_drop_comments_excludes_marked_row(tmp_path, source_format, column, cells):
    rows = pd.DataFrame({column: cells})
    rows = rows.assign(**{"ID": [1, 1, 1, 2, 2], "TIME": [0, 3, 7, 0, 7], "DV": [0, 2, 1, 0, 1], column: cells})
    model = make_mctmm_model("0", {"alpha_1": 0, "b_2": -1}, family="po", levels=[0, 1, 2])
    result = ordmark.evaluate(model, write_source(rows, source_format, tmp_path))
    assert result.ofv == pytest.approx(8.63292, abs=1e-5)
    assert (result.n_subjects, result.account.excluded) == (2, {"comment": 1})


@pytest.mark.parametrize("source_format", SOURCE_FORMATS)
@pytest.mark.parametrize(
    ("column", "cells", "data_keys"),
    [
        ("ID", ["101", "C-101", "C-102"], {}),
        ("ID", ["A1", "B1", "C1"], {}),
        ("ID", ["C1", "C2", "C3"], {}),
        ("ID", ["1", "2", "C1"], {"covariates": ["ID"]}),
        ("ARM", ["A", "B", "C"], {}),
        ("TERM", [None, "Cough", None], {}),
        ("ARM", [None, "C", None], {"filter": "ARM == 'C' or missing(ARM)"}),
        ("C", ["A", "B", "C"], {"filter": "C in ['A', 'B', 'C']"}),
        ("C", ["A", "B", "C"], {"covariates": ["C"]}),
    ],
)
def test_drop_comments_keeps_category_starting_with_c(tmp_path, source_format, column, cells, data_keys):
    rows = pd.DataFrame({column: cells}).assign(**{"ID": [1, 2, 3], "DV": [0, 1, 0], column: cells})
    assert len(read_subject_ids(write_source(rows, source_format, tmp_path), **data_keys)) == 3


@pytest.mark.parametrize(("column", "cells"), [("C", ["T", "C", "T"]), ("COHORT", ["1", "C", "2"])])
def test_drop_comments_rejects_ambiguous_marker(column, cells):
    rows = pd.DataFrame({column: cells, "ID": [1, 2, 3], "DV": [0, 1, 0]})
    with pytest.raises(ordmark.InputError, match=rf'position 1.*comment or be a category.*covariates = \["{column}"\]'):
        prepare_problem(make_logistic_model("0"), rows)


def test_drop_comments_rejects_c_id_that_matches_no_numeric_id():
    rows = pd.DataFrame({"ID": ["101", "C201", "C202"], "DV": [0, 1, 0]})
    with pytest.raises(ordmark.InputError, match="comment or be a category"):
        prepare_problem(make_logistic_model("0"), rows)


def test_drop_comments_is_not_applied_to_saved_rows(tmp_path):
    rows = pd.DataFrame({"ID": ["1", "C1", "A1", "2"], "DV": [0, 1, 0, 1], "KEEP": [1, 1, 0, 1]})
    fit = fit_at_initial_values(make_logistic_model("0", filter="KEEP"), rows)
    fit.save(tmp_path / "fit")
    assert prepare_problem(tmp_path / "fit", None).subject_ids == ["1", "C1", "2"]
