"""An expression reads the same values from every source format, in a filter and in an effect."""

import numpy as np
import pytest
from input_tables import (
    DATA,
    SOURCE_FORMATS,
    compute_logistic_ofv,
    fit_at_initial_values,
    make_logistic_model,
    make_rows,
    read_subject_ids,
    write_source,
)
from scipy.special import expit
from studies import evaluate_ofv, make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.fits.loading import prepare_problem


@pytest.mark.parametrize("source_format", SOURCE_FORMATS)
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("missing(DTYPE)", [1, 1, 0, 1, 0]),
        ("not missing(DTYPE) and DTYPE == 'locf'", [0, 0, 1, 0, 0]),
        ("DTYPE != 'LOCF' or missing(DTYPE)", [1, 1, 0, 1, 1]),
        ("missing(CONC)", [0, 0, 1, 0, 0]),
        ("0 if missing(CONC) or CONC == 'BLQ' else CONC > 2", [0, 0, 0, 1, 1]),
        ("missing(2 * WT)", [0, 1, 0, 0, 0]),
        ("SITE == '01'", [1, 0, 0, 1, 0]),
    ],
)
def test_expression_means_the_same_in_filter_and_effect(tmp_path, source_format, expression, expected):
    rows = make_rows(
        DTYPE=[None, None, "LOCF", ".", "WOCF"],
        CONC=["BLQ", "1.5", None, "3", "4"],
        WT=[70, None, 60, 50, 80],
        SITE=["01", "02", "10", "01", "03"],
    )
    source = write_source(rows, source_format, tmp_path)
    filtered = prepare_problem(make_logistic_model("0", filter=expression), source)
    assert filtered.subject_ids == [str(index + 1) for index in np.flatnonzero(expected)]
    model = make_logistic_model(f"slope * ({expression})")
    assert evaluate_ofv(model, source) == compute_logistic_ofv(rows["DV"], expected)


def test_simulate_applies_missing_test_to_text_in_design():
    fit = fit_at_initial_values(make_logistic_model("slope * missing(NOTE)"), make_rows(NOTE=[None, "a", "b", None]))
    for note, logit in (("a", 0.3), ("", 1.1)):
        design = ordmark.Design(visits=[1], patients=4000, population={"NOTE": note}, regimen={"none": {"dose": 0}})
        assert ordmark.simulate(fit, design)["DV"].mean() == pytest.approx(expit(logit), abs=0.03)


def test_fit_has_finite_gradient_where_tested_text_replaces_a_number():
    rows = simulate_mctmm_data(subject_count=20, visit_count=4)
    is_low = rows["X"] < -0.5
    censored = rows.assign(X=rows["X"].astype(str).mask(is_low, "BLQ"))
    expected = ordmark.fit(make_mctmm_model(), rows.assign(X=rows["X"].mask(is_low, 0)))
    fit = ordmark.fit(make_mctmm_model("0 if X == 'BLQ' else slope * X"), censored)
    assert fit.ofv == pytest.approx(expected.ofv, abs=1e-3)


@pytest.mark.parametrize(
    ("effect", "data_keys", "message"),
    [
        ("slope * (SEX == 'F')", {}, "SEX is missing"),
        ("0 if missing(CONC) else slope * CONC", {}, "'BLQ' is not a finite number"),
        ("0", {"filter": "missing(2 * CONC)"}, "'BLQ' is not a finite number"),
        ("0", {"filter": "CONC > 1"}, "'BLQ' has no number"),
    ],
)
def test_prepare_rejects_invalid_cell_that_no_expression_tests(effect, data_keys, message):
    with pytest.raises(ordmark.InputError, match=message):
        prepare_problem(make_logistic_model(effect, **data_keys), make_rows(SEX=["F", None], CONC=["BLQ", "2"]))


def test_filter_matches_composed_and_decomposed_accents():
    rows = make_rows(SITE=["K\u00f6ln", "Ko\u0308ln", "Bonn"])
    for label in rows["SITE"][:2]:
        assert read_subject_ids(rows, filter=f"SITE == '{label}'") == ["1", "2"]


@pytest.mark.usefixtures("unoptimized_compilation")
def test_filter_warns_of_text_that_no_cell_holds():
    result = ordmark.evaluate(make_mctmm_model(data={"filter": 'SITE != "Pairs"'}), DATA.assign(SITE="Paris"))
    assert "Did you mean 'Paris'?" in result.notes[0]
