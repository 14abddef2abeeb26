"""Models, data and fits that the tests of integration, estimation and profiles share.

The cached results are computed once in each process. Tests must not modify them.
"""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats
from studies import make_mctmm_model, simulate_mctmm_data

import ordmark

MIXED_MODEL = make_mctmm_model("slope * X + eta", random={"eta": {"sd": 1.5}})
LINEAR_DOSE_MODEL = make_mctmm_model("slope * DOSE", {"slope": 0}, family="po")
CRITICAL_DELTA_OFV = stats.chi2.ppf(0.95, 1)
ZERO_OF_20_LIMIT = 1 - np.exp(-CRITICAL_DELTA_OFV / 40)  # the upper 95% profile limit of a proportion of 0 in 20


@cache
def simulate_mixed_data():
    """Return data for `MIXED_MODEL`, with a true SD of 1.2."""
    return simulate_mctmm_data(subject_count=80, visit_count=16, sd=1.2)


@cache
def fit_mixed_model():
    """Return the fit of `MIXED_MODEL` to its data."""
    return ordmark.fit(MIXED_MODEL, simulate_mixed_data())


def build_binary_arms(event_counts_by_dose, arm_size):
    """Return one binary score for each of ``arm_size`` subjects at each dose of ``event_counts_by_dose``."""
    rows = [
        (dose, int(index < event_count))
        for dose, event_count in event_counts_by_dose.items()
        for index in range(arm_size)
    ]
    return pd.DataFrame(rows, columns=["DOSE", "DV"]).assign(ID=range(len(rows)), TIME=1)


@cache
def fit_separated_arms():
    """Return the fit of `LINEAR_DOSE_MODEL` to 0 events in 20 on placebo, and 8 in 20 at a dose of 1."""
    return ordmark.fit(LINEAR_DOSE_MODEL, build_binary_arms({0: 0, 1: 8}, arm_size=20))
