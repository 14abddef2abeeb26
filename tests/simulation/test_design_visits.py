"""The visit times of each outcome in a design."""

import numpy as np
import pandas as pd
import pytest
from design_models import (
    TWO_DOSE_REGIMENS,
    build_binary_model,
    build_weekly_scenario,
    get_estimates,
)
from scipy.special import expit

import ordmark


def get_visit_times(replicates, column):
    return sorted(replicates.dropna(subset=column)["TIME"].unique())


@pytest.fixture(scope="module")
def response_fit():
    """A fit in which AE was scored weekly, and RESP on days 56 and 112."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"ID": np.repeat(np.arange(60), 17), "TIME": np.tile(np.arange(0, 113, 7), 60)})
    data["DOSE"] = np.where(data["ID"] % 2, 25, 100)
    data["AE"] = rng.binomial(1, expit(-2 + 0.02 * data["DOSE"]))
    responses = rng.binomial(1, expit(-2 + 0.01 * data["DOSE"]))
    data["RESP"] = np.where(data["TIME"].isin([56, 112]), responses, np.nan)
    return ordmark.fit(build_response_model(), data)


def build_response_model():
    return build_binary_model(
        parameters={"RESP.alpha_1": -2, "response_slope": 0.01},
        outcomes={"RESP": {"family": "po", "levels": [0, 1], "effect": "response_slope * DOSE"}},
    )


@pytest.mark.parametrize("step", [7, None])
def test_trial_scores_sparse_outcome_at_visits_of_fit(response_fit, step):
    scenario = build_weekly_scenario(
        TWO_DOSE_REGIMENS, horizon=112, step=step, outcome="RESP", grades=[1], uncertainty=False
    )

    decision = ordmark.trial(scenario, response_fit).decision

    estimates = get_estimates(response_fit)
    probabilities = expit(estimates["RESP.alpha_1"] + estimates["response_slope"] * np.array([25, 100]))
    assert decision["ever at grade 1+"].to_numpy() == pytest.approx(1 - (1 - probabilities) ** 2, abs=0.03)


@pytest.mark.parametrize(("step", "expected_gap"), [(None, 7), (14, 14)])
def test_simulate_uses_visits_of_fit_for_each_outcome(response_fit, step, expected_gap):
    design = ordmark.Design(horizon=112, step=step, patients=2, regimen=TWO_DOSE_REGIMENS)

    replicates = ordmark.simulate(response_fit, design)

    assert get_visit_times(replicates, "AE") == list(range(0, 113, expected_gap))
    assert get_visit_times(replicates, "RESP") == [56, 112]


@pytest.mark.parametrize(
    ("response_visits", "expected_times"), [({"times": [28, 84]}, [28, 84]), ({"every": 56}, [0, 56, 112])]
)
@pytest.mark.parametrize("source", ["model", "fit"])
def test_simulate_uses_specified_visits_for_each_outcome(response_fit, source, response_visits, expected_times):
    visits = {"AE": {"every": 14}, "RESP": response_visits}
    design = ordmark.Design(horizon=112, visits=visits, patients=2, regimen=TWO_DOSE_REGIMENS)

    replicates = ordmark.simulate(response_fit if source == "fit" else build_response_model(), design)

    assert get_visit_times(replicates, "AE") == list(range(0, 113, 14))
    assert get_visit_times(replicates, "RESP") == expected_times


def test_simulate_uses_list_of_visits_for_all_outcomes():
    design = ordmark.Design(visits=[0, 14, 28], patients=2, regimen=TWO_DOSE_REGIMENS)

    replicates = ordmark.simulate(build_response_model(), design)

    assert get_visit_times(replicates, "AE") == [0, 14, 28]
    assert get_visit_times(replicates, "RESP") == [0, 14, 28]
