"""Which rows are scored, how they are grouped into subjects, and which covariates apply to them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from input_tables import (
    DATA,
    evaluate_text,
)
from scipy.linalg import expm
from studies import ALPHAS, build_generator_matrix, evaluate_ofv, make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.fits.loading import prepare_problem


@pytest.mark.usefixtures("unoptimized_compilation")
def test_account_counts_every_row(tmp_path):
    rows = ["1,0,0,0,0,1", "#1,0,0,0,0,1", "1,1,.,0,1,1", "1,2,BLQ,.,0,2", "1,3,2,0,0,1", "2,0,1,0,0,1"]
    model = make_mctmm_model(data={"filter": "KIND == 1"}, first="condition")
    result = evaluate_text("\n".join(["ID,TIME,DV,X,MDV,KIND", *rows]), tmp_path, model)
    account = result.account
    assert (account.rows_read, account.excluded) == (6, {"comment": 1, "filter": 1})
    assert account.outcomes[0].unscored == {"MDV is not 0": 1, "first score": 2}
    assert (result.n_observations, result.n_subjects, account.subjects_without_scores) == (1, 1, 1)


@pytest.mark.usefixtures("unoptimized_compilation")
@pytest.mark.parametrize(("carry", "covariates"), [("backward", [1, -1]), ("forward", [0, 1])])
def test_evaluate_splits_interval_at_unscored_row(carry, covariates):
    data = pd.DataFrame({"ID": 1, "TIME": [0, 1, 3], "DV": [0, None, 2], "X": [0, 1, -1]})
    first_generator = build_generator_matrix(ALPHAS + 0.8 * covariates[0], 2)
    second_generator = build_generator_matrix(ALPHAS + 0.8 * covariates[1], 2)
    transition_matrix = expm(first_generator) @ expm(second_generator * 2)
    model = make_mctmm_model(data={"carry": carry}, first="condition")
    assert evaluate_ofv(model, data) == pytest.approx(-2 * np.log(transition_matrix[0, 2]), abs=1e-8)


@pytest.mark.usefixtures("unoptimized_compilation")
@settings(max_examples=20)
@given(st.permutations(range(6)), st.floats(0.05, 0.95))
def test_ofv_is_invariant_to_subject_order_and_unscored_rows(order, gap_fraction):
    earlier = DATA["TIME"] - gap_fraction * DATA.groupby("ID")["TIME"].diff().fillna(0)
    rows = pd.concat([DATA.assign(TIME=earlier, DV=np.nan), DATA])
    rows = rows.assign(ID=np.array(order)[rows["ID"] - 1]).sort_values(["ID", "TIME"], kind="stable")
    assert evaluate_ofv(make_mctmm_model(), rows) == pytest.approx(evaluate_ofv(make_mctmm_model(), DATA), abs=1e-7)


@pytest.mark.usefixtures("unoptimized_compilation")
def test_build_records_separates_repeated_ids():
    reused = DATA.assign(ID=DATA["ID"] % 2)
    model = make_mctmm_model(data={"repeated_ids": "separate"})
    assert evaluate_ofv(model, reused) == pytest.approx(evaluate_ofv(make_mctmm_model(), DATA))


@pytest.mark.usefixtures("unoptimized_compilation")
def test_evaluate_keeps_previous_score_across_other_records():
    concentrations = DATA.assign(DVID=1, DV="BLQ")
    events = [DATA.assign(DVID=2, DV=0, EVID=evid, AMT=evid in (1, 4)) for evid in range(1, 5)]
    rows = pd.concat([DATA.assign(DVID=2), concentrations, *events]).sort_values(["ID", "TIME"], kind="stable")
    assert evaluate_ofv(make_mctmm_model(dvid=2), rows) == pytest.approx(evaluate_ofv(make_mctmm_model(), DATA))


@pytest.mark.usefixtures("unoptimized_compilation")
def test_evaluate_treats_amount_as_dose_row_without_evid():
    rows = pd.concat([DATA, DATA.assign(DV=0, AMT=50)]).sort_values(["ID", "TIME"], kind="stable")
    model = make_mctmm_model(data={"score_dose_rows": False})
    assert evaluate_ofv(model, rows) == pytest.approx(evaluate_ofv(make_mctmm_model(), DATA))


def test_build_records_excludes_mdv_100_and_101():
    data = simulate_mctmm_data(subject_count=4)
    mdv = np.select([data.index % 8 == 2, data.index % 8 == 5], [100, 101], 0)
    result = ordmark.evaluate(make_mctmm_model(), data.assign(MDV=mdv))
    assert result.ofv == pytest.approx(evaluate_ofv(make_mctmm_model(), data[mdv == 0]))
    assert result.account.excluded == {"MDV 100 or 101": 8}


@pytest.mark.usefixtures("unoptimized_compilation")
@pytest.mark.parametrize(
    ("fill", "values"),
    [(0.5, [0.5, 1, 0.5, 0.5, 2]), (["previous", "next"], [1, 1, 1, 2, 2]), (["next", 0], [1, 1, 0, 2, 2])],
)
def test_fill_covariates_stays_within_subject_and_counts_cells(fill, values):
    data = pd.DataFrame({"ID": [1, 1, 1, 2, 2], "TIME": range(5), "DV": [0, 1, 2, 1, 0], "X": [None, 1, None, None, 2]})
    result = ordmark.evaluate(make_mctmm_model(data={"fill": {"x": fill}}), data)
    assert (result.ofv, result.account.filled) == (evaluate_ofv(make_mctmm_model(), data.assign(X=values)), {"X": 3})


@pytest.mark.usefixtures("unoptimized_compilation")
@pytest.mark.parametrize(
    ("data", "message"),
    [({"fill": {"DV": 0}}, "only covariates"), ({"fill": {"S": "previous"}, "filter": 'S == "F"'}, "before any fill")],
)
def test_build_records_rejects_fill_of_score_or_filter_column(tmp_path, data, message):
    with pytest.raises(ordmark.InputError, match=message):
        evaluate_text("ID,TIME,DV,X,S\n1,0,0,0,F\n1,1,2,0,", tmp_path, make_mctmm_model(data=data))


@pytest.mark.usefixtures("unoptimized_compilation")
@pytest.mark.parametrize(("carry", "expected_probability"), [("backward", 0.46212), ({"x": "forward"}, 0.07535)])
def test_carry_selects_row_of_covariate(carry, expected_probability):
    data = pd.DataFrame({"ID": 1, "TIME": [0, 7], "DV": [0, 1], "X": [0, 3]})
    model = make_mctmm_model("X", {"alpha_1": -2, "met": 7}, data={"carry": carry}, first="condition")
    assert np.exp(-evaluate_ofv(model, data) / 2) == pytest.approx(expected_probability, abs=1e-5)


@pytest.mark.usefixtures("unoptimized_compilation")
def test_get_carry_distinguishes_columns_that_differ_only_in_case():
    data = DATA.assign(x=0)
    records = prepare_problem(make_mctmm_model(data={"carry": {"X": "forward"}}), data).records
    assert records.get_carry("X") == "forward"
    assert records.get_carry("x") == "backward"
