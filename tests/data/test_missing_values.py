"""Missing values: the default texts, declared codes, and codes that should have been declared."""

import pandas as pd
import pytest
from input_tables import (
    LOGISTIC_PARAMETERS,
    SOURCE_FORMATS,
    compute_logistic_ofv,
    fit_at_initial_values,
    load_reference_model,
    make_logistic_model,
    make_rows,
    read_subject_ids,
    write_source,
)
from studies import evaluate_ofv, make_mctmm_model

import ordmark
from ordmark.fits.loading import prepare_problem

WEIGHTS = make_rows(WT=[55, 70, -99, 62, 81, -99, 90])


@pytest.mark.parametrize("source_format", SOURCE_FORMATS)
def test_mask_missing_keeps_na_that_the_model_names(tmp_path, source_format):
    rows = make_rows(REGION=["EU", "NA", "AP", "NA", "EU"], WT=["70", "NA", "60", "50", "NA"])
    source = write_source(rows, source_format, tmp_path)
    fit = fit_at_initial_values(make_logistic_model("slope * (REGION == 'NA')"), source)
    assert fit.ofv == compute_logistic_ofv(rows["DV"], [0, 1, 0, 1, 0])
    assert read_subject_ids(source, filter="REGION != 'NA'") == ["1", "3", "5"]
    assert read_subject_ids(source, filter="missing(REGION)") == ["2", "4"]
    assert read_subject_ids(source, filter="REGION == 'NA' and missing(WT)") == ["2"]
    fit.save(tmp_path / "fit")
    assert evaluate_ofv(tmp_path / "fit", None) == pytest.approx(fit.ofv)
    assert evaluate_ofv(fit, write_source(rows.iloc[[1, 3]], source_format, tmp_path)) == compute_logistic_ofv(
        [1, 1], [1, 1]
    )


@pytest.mark.parametrize("source_format", SOURCE_FORMATS)
def test_mask_missing_empties_declared_code(tmp_path, source_format):
    model = make_logistic_model("slope * WT / 100", missing=[-99, "ND"], filter="not missing(WT)")
    rows = WEIGHTS.assign(WT=["55", "70", "-99.0", "62", "81", "ND", "90"])
    fit = fit_at_initial_values(model, write_source(rows, source_format, tmp_path))
    known = WEIGHTS.query("WT > 0")
    assert fit.ofv == compute_logistic_ofv(known["DV"], known["WT"] / 100)
    fit.save(tmp_path / "fit")
    assert evaluate_ofv(tmp_path / "fit", None) == pytest.approx(fit.ofv)


def test_mask_missing_keeps_code_in_ids_and_positive_times():
    rows = pd.DataFrame({"ID": 99, "TIME": [0, 99, 100], "DV": [0, 1, 99]})
    result = ordmark.evaluate(make_logistic_model("0", missing=99), rows)
    assert (result.n_subjects, result.n_observations) == (1, 2)


@pytest.mark.parametrize(
    ("effect", "data_keys"), [("slope * WT", {}), ("slope * (WT > 70)", {}), ("0", {"filter": "WT < 80"})]
)
@pytest.mark.parametrize("code", [-99, -999])
def test_prepare_rejects_undeclared_missing_code(effect, data_keys, code):
    with pytest.raises(ordmark.InputError, match=rf"subject 3: WT = '{code}'.*\[data\] missing = \[{code}\]"):
        prepare_problem(make_logistic_model(effect, **data_keys), WEIGHTS.replace(-99, code))


@pytest.mark.parametrize(
    ("effect", "data_keys", "weights", "expected"),
    [
        ("slope * WT / 100", {"missing": []}, [55, -99, 70], [0.55, -0.99, 0.7]),
        ("slope * WT / 100", {}, [-80, -99, 70], [-0.8, -0.99, 0.7]),
        ("slope * (WT / 100 if WT != -99 else 1)", {}, [55, -99, 70], [0.55, 1, 0.7]),
    ],
)
def test_evaluate_accepts_real_or_tested_code(effect, data_keys, weights, expected):
    model = make_logistic_model(effect, **data_keys)
    assert evaluate_ofv(model, make_rows(WT=weights)) == compute_logistic_ofv([0, 1, 0], expected)


def test_simulate_rejects_missing_code_in_resampled_file(tmp_path):
    pd.DataFrame({"ID": range(4), "WT": [-99, 60, 70, 80]}).to_csv(tmp_path / "patients.csv", index=False)
    design = ordmark.Design(horizon=1, resample=str(tmp_path / "patients.csv"))
    model = make_mctmm_model("slope * WT", LOGISTIC_PARAMETERS, family="po", levels=[0, 1])
    with pytest.raises(ordmark.InputError, match=r"patients\.csv.*missing = \[-99\]"):
        ordmark.simulate(model, design)


def test_evaluate_matches_reference_with_region_na(shared):
    directory = shared / "faults/region_na"
    assert evaluate_ofv(load_reference_model(directory), directory / "data.csv") == pytest.approx(130.22941, abs=1e-5)
    filtered_model = make_mctmm_model("0", {}, data={"filter": "REGION != 'NA'"})
    assert len(prepare_problem(filtered_model, directory / "data.csv").subject_ids) == 20


def test_fit_matches_reference_with_missing_codes(shared):
    directory = shared / "faults/missing_codes"
    with pytest.raises(ordmark.InputError, match=r"\[data\] missing = \[-99\]"):
        prepare_problem(load_reference_model(directory), directory / "data.csv")
    fit = ordmark.fit(load_reference_model(directory, missing=[-99], filter="not missing(WT)"), directory / "data.csv")
    assert fit.estimates["b"] == pytest.approx(0.054, abs=0.002)
