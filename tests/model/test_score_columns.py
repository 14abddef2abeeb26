"""The levels of a scale, from text labels, pooled grades and an ordered categorical."""

import pandas as pd
import pytest
from input_tables import (
    DATA,
)
from studies import evaluate_ofv, make_mctmm_model, simulate_mctmm_data

import ordmark


@pytest.mark.usefixtures("unoptimized_compilation")
def test_text_levels_keep_their_declared_order():
    labelled = DATA.assign(DV=DATA["DV"].map({0: "None", 1: "mild", 2: "Bad"}))
    model = make_mctmm_model(levels=["none", "mild", "bad"])
    assert evaluate_ofv(model, labelled) == evaluate_ofv(make_mctmm_model(), DATA)


@pytest.mark.usefixtures("unoptimized_compilation")
def test_pool_merges_grades_into_one_level():
    is_grade_3 = (DATA["DV"] == 2) & (DATA.index % 2 == 1)
    unpooled = DATA.assign(DV=DATA["DV"].mask(is_grade_3, 3))
    model = make_mctmm_model(levels=[0, 1, "2+"], pool={"2+": [2, 3]})
    assert evaluate_ofv(model, unpooled) == evaluate_ofv(make_mctmm_model(), DATA)


def test_levels_default_to_ordered_categorical():
    data = simulate_mctmm_data(subject_count=4)
    labels = ["none", "mild", "severe"]
    scores = pd.Categorical.from_codes(data["DV"], labels, ordered=True)
    result = ordmark.evaluate(make_mctmm_model(), data.assign(DV=scores))
    assert result.account.outcomes[0].levels == tuple(labels)
    assert result.ofv == pytest.approx(evaluate_ofv(make_mctmm_model(), data))
