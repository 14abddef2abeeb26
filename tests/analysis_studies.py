"""The models and data that the tests of the bootstrap, SIR, covariate search and re-estimation share."""

import pandas as pd
from studies import make_mctmm_model, simulate_mctmm_data

MIXED_SUBJECT_COUNT = 80
MIXED_DATA = simulate_mctmm_data(subject_count=MIXED_SUBJECT_COUNT, visit_count=15, sd=1)
MIXED_MODEL = make_mctmm_model("slope * X + eta", random={"eta": {}})
BERNOULLI_MODEL = make_mctmm_model("0", {}, family="po")


def make_bernoulli_data(success_count, failure_count):
    """Return one binary score for each subject. The subjects with a score of 1 come first."""
    scores = [1] * success_count + [0] * failure_count
    return pd.DataFrame({"ID": range(len(scores)), "TIME": 0, "DV": scores})
