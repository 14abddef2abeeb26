"""An observation with a probability of 0 is an error, and one that is only improbable is not."""

import numpy as np
import pandas as pd
import pytest
from studies import make_mctmm_model

import ordmark


@pytest.mark.parametrize("run_model", [ordmark.fit, ordmark.evaluate])
@pytest.mark.parametrize("previous_score", [0, None], ids=["observed", "missing"])
@pytest.mark.parametrize(
    "outcome_keys", [{"family": "ctmm", "rate_0_1": "theta * DOSE"}, {"met": "theta * exp(eta) / DOSE"}]
)
def test_impossible_transition_is_rejected_at_its_row(run_model, previous_score, outcome_keys):
    scores = [0, 1, 1, 0, 0, 1, 0, 0, previous_score, 1, 1, 1]
    data = pd.DataFrame(
        {"ID": np.repeat([1, 2], 6), "TIME": [*range(6)] * 2, "DV": scores, "DOSE": np.repeat([1, 0], 6)}
    )
    parameters = {"theta": {"value": 1, "lower": 0}}
    model = make_mctmm_model("eta", parameters, {"eta": {"sd": 0.3, "fixed": True}}, **outcome_keys)
    with pytest.raises(ordmark.InputError, match=r"position 9, subject 2: the model gives DV a probability of 0"):
        run_model(model, data)


@pytest.mark.slow
def test_evaluate_rejects_sequence_of_sets_only_if_it_is_impossible():
    data = pd.DataFrame({"ID": 1, "TIME": range(301), "DV": ["0", *["1+"] * 299, "0"]})
    rates = {"rate_0_1": 0.01, "rate_1_0": 100, "rate_1_2": 1, "rate_2_1": 100}
    outcome_keys = {"family": "ctmm", "levels": [0, 1, 2], "sets": {"1+": [1, 2]}}
    result = ordmark.evaluate(make_mctmm_model("0", rates, **outcome_keys), data)
    assert result.ofv == pytest.approx(-2 * 299 * np.log(1.01e-4 / (1 + 1.01e-4)), abs=1e-3)

    impossible_model = make_mctmm_model("0", rates, rate_0_1="rate_0_1 * DOSE", **outcome_keys)
    with pytest.raises(ordmark.InputError, match="a probability of 0"):
        ordmark.evaluate(impossible_model, data.assign(DOSE=0))


def test_evaluate_accepts_long_subject_with_very_low_likelihood():
    data = pd.DataFrame({"ID": 1, "TIME": range(3000), "DV": np.resize([0, 1], 3000)})
    result = ordmark.evaluate(make_mctmm_model("0", {"alpha_1": 0}, family="po"), data)
    assert result.ofv == pytest.approx(6000 * np.log(2))
