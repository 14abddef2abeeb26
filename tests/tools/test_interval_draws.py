"""`predict` and `trial` give intervals only from enough distinct draws of the parameters."""

import pytest
from design_models import TWO_DOSE_REGIMENS, build_weekly_scenario, fit_categorical_model

import ordmark


@pytest.mark.parametrize(("draws", "has_interval"), [(4, False), (39, False), (100, True)])
@pytest.mark.parametrize("function_name", ["predict", "trial"])
def test_interval_requires_forty_draws(function_name, draws, has_interval):
    fit = fit_categorical_model()
    scenario = build_weekly_scenario(TWO_DOSE_REGIMENS, horizon=28, patients=20, draws=draws)

    if function_name == "predict":
        table = ordmark.predict(fit, scenario, draws=draws).probabilities
    else:
        table = ordmark.trial(scenario, fit).table.query("measure == 'time at grade 1+'")

    assert table["estimate"].notna().all()
    assert (table[["lower", "upper"]].notna() == has_interval).all(axis=None)


def test_interval_counts_only_distinct_draws():
    fit = fit_categorical_model()
    bootstrap = ordmark.bootstrap(fit, samples=4)
    scenario = build_weekly_scenario(TWO_DOSE_REGIMENS, horizon=28, patients=20, draws=100)

    prediction = ordmark.predict(fit, scenario, draws=100, draws_from=bootstrap)
    trial = ordmark.trial(scenario, fit, draws_from=bootstrap)

    assert prediction.probabilities[["lower", "upper"]].isna().all(axis=None)
    assert trial.table[["lower", "upper", "difference_lower", "difference_upper"]].isna().all(axis=None)
