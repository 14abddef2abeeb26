"""The dosing measures of a trial, against independent calculations."""

import numpy as np
import pytest
from design_models import (
    INTERMITTENT_REGIMENS,
    build_binary_model,
    build_state_model,
    build_weekly_scenario,
    compute_amounts,
)

import ordmark


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 7])
def test_trial_time_on_target_is_independent_of_step(step):
    regimens = {
        "daily": {"dose": 100},
        "twice daily": {"dose": 50, "every": 0.5},
        "5 on 2 off": INTERMITTENT_REGIMENS["5 on 2 off"],
    }
    target = {"of": "A", "above": 55}
    scenario = ordmark.Scenario(horizon=28, step=step, draws=2, patients=2, regimen=regimens, target=target)

    decision = ordmark.trial(scenario, build_state_model()).decision

    times = np.arange(0.0005, 28, 0.001)
    days = np.arange(28)
    schedules = [(days, 100), (np.arange(56) / 2, 50), (days[days % 7 < 5], 140)]
    expected = [28 * np.mean(compute_amounts(times, dose_times, dose) > 55) for dose_times, dose in schedules]
    assert expected == pytest.approx([21.9, 27.2, 19.5], abs=0.06)
    assert decision["time on target"].to_numpy() == pytest.approx(expected, abs=0.1)


def test_trial_time_on_target_of_dose_counts_days_between_visits():
    regimens = {"cycle": INTERMITTENT_REGIMENS["5 on 2 off"]}
    scenario = build_weekly_scenario(regimens, horizon=28, patients=2, target={"of": "DOSE", "above": 120})
    model = ordmark.Model(
        parameters={"alpha_1": -2, "met": 7, "slope": 0.02},
        outcome={"AE": {"family": "mctmm", "levels": [0, 1], "effect": "slope * DOSE"}},
    )

    decision = ordmark.trial(scenario, model).decision

    assert decision.loc["cycle", "time on target"] == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize(
    ("time_unit", "step", "first_review_step"), [(None, 1, 2), ("weeks", 1, 2), ("days", 1, 7), ("hours", 24, 7)]
)
def test_trial_default_review_interval_follows_time_unit(time_unit, step, first_review_step):
    # The grade is 1 from the second step, so dosing ends at the first review from then on.
    effect = f"slope * DOSE + 100 * (TIME >= {2 * step})"
    model = build_binary_model(effect, parameters={"alpha_1": -50}, data={"time_unit": time_unit})
    regimens = {"active": {"dose": 10, "every": step}}
    rules = {"hold_at": 1, "resume_at": 0}
    scenario = ordmark.Scenario(horizon=14 * step, step=step, draws=2, patients=2, regimen=regimens, rules=rules)

    decision = ordmark.trial(scenario, model).decision

    assert decision.loc["active", "relative dose intensity"] == pytest.approx(first_review_step / 14)


@pytest.mark.parametrize("regimen", ["daily", "5 on 2 off"])
def test_trial_relative_dose_intensity_is_over_time_on_study(regimen):
    model = build_binary_model(parameters={"dropout.rate": 0.008}, outcomes={"dropout": {"family": "tte"}})

    decision = ordmark.trial(build_weekly_scenario({regimen: INTERMITTENT_REGIMENS[regimen]}), model).decision

    assert decision.loc[regimen, "left the study"] == pytest.approx(1 - np.exp(-0.008 * 84), abs=0.03)
    assert decision.loc[regimen, "relative dose intensity"] == pytest.approx(1)
