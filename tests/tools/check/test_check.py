"""The statistics of `check` match direct calculations, cover a correct model and expose a misspecified one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from studies import EXAMPLES_DIRECTORY, TRUE_PARAMETERS, make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.tools.check.statistics import compute_kaplan_meier

DATA = simulate_mctmm_data(subject_count=120, visit_count=12, sd=1, met=6)
TRUE_MODEL = make_mctmm_model("slope * X + eta", {**TRUE_PARAMETERS, "met": 6}, {"eta": {"sd": 1}})


@pytest.fixture(scope="module")
def checks():
    """Return the checks of the true model beside those of a proportional odds fit, which has no Markov dependence."""
    memoryless_fit = ordmark.fit(make_mctmm_model("slope * X + eta", {"slope": 0}, {"eta": {}}, family="po"), DATA)
    return ordmark.check({"true": TRUE_MODEL, "po": memoryless_fit}, DATA, by="ARM", replicates=400)


@pytest.mark.slow
def test_figures_keep_every_point_inside_the_axis_limits(checks):
    checks_without_rare_pairs = ordmark.check(ordmark.fit(make_mctmm_model(family="po"), DATA), replicates=5)
    figures = [*checks.figures().items(), ("pairs", checks_without_rare_pairs.figures()["pairs"])]
    band_figures = [(name, figure) for name, figure in figures if "lower" in checks.tables[name]]

    for name, figure in band_figures:
        for ax in figure.axes:
            lower_limit, upper_limit = ax.get_ylim()
            y_values = np.concatenate([np.array(line.get_ydata(), float) for line in ax.lines])
            assert not ((y_values < lower_limit) | (y_values > upper_limit)).any(), name


def test_check_covers_true_model_and_exposes_memoryless_model(checks):
    coverage = checks.coverage.set_index(["model", "check"])["inside"]
    assert coverage["true"][["vpc", "vpc_previous"]].min() > 0.9
    assert coverage["po"][["transitions_mean", "pairs", "vpc_previous"]].max() < 0.6

    residuals = checks.tables["residuals"].groupby("model")["residual"]
    assert stats.kstest(residuals.get_group("true"), "norm").pvalue > 0.01
    assert abs(residuals.get_group("true").autocorr()) < 0.06
    assert residuals.get_group("po").autocorr() > 0.06


def test_check_observed_statistics_match_pandas(checks):
    tables = {name: table.query("model == 'true'") for name, table in checks.tables.items()}
    by_subject = DATA.groupby(["ARM", "ID"])["DV"]

    transition_counts = by_subject.apply(lambda scores: (scores.diff().dropna() != 0).sum())
    expected_means = transition_counts.groupby("ARM").mean()
    assert tables["transitions_mean"]["observed"].to_numpy() == pytest.approx(expected_means.to_numpy())

    expected_proportions = by_subject.max().groupby("ARM").value_counts(normalize=True).sort_index()
    assert tables["highest"]["observed"].to_numpy() == pytest.approx(expected_proportions.to_numpy())

    expected_pair_counts = pd.crosstab(by_subject.shift(), DATA["DV"])
    assert tables["pairs"]["observed"].tolist() == expected_pair_counts.to_numpy().ravel().tolist()


def test_check_statistics_ignore_rows_with_mdv():
    scores = [0, 1, 2, 0, 0, 0, 0, 1, 1, 1]
    scored_rows = pd.DataFrame({"ID": np.repeat([1, 2], 5), "TIME": [*range(5)] * 2, "DV": scores, "X": 0, "MDV": 0})
    ignored_rows = scored_rows.assign(DV=2, MDV=1)
    data = pd.concat([scored_rows, ignored_rows]).sort_values(["ID", "TIME"], kind="stable")

    tables = ordmark.check(make_mctmm_model(), data, replicates=5).tables

    assert tables["vpc_at_least"].query("level == '1'")["observed"].tolist() == [0, 0.5, 1, 0.5, 0.5]
    assert set(tables["vpc"]["at_risk"]) == {2}
    assert tables["episodes"]["observed"].tolist()[:3] == [1, 1, 0.5]
    assert tables["first_grade"].query("level == '2'")["observed"].tolist() == [0, 0, 0.5, 0.5, 0.5]


@given(st.lists(st.tuples(st.integers(1, 8), st.booleans()), min_size=1, max_size=30))
def test_compute_kaplan_meier_matches_scipy(observations):
    times = np.array([time for time, _ in observations], dtype=float)
    is_event = np.array([has_event for _, has_event in observations])
    curve_times = np.arange(1, times.max() + 1)

    expected = stats.ecdf(stats.CensoredData.right_censored(times, ~is_event)).cdf.evaluate(curve_times)

    assert compute_kaplan_meier(times, is_event, curve_times) == pytest.approx(expected)


def test_check_influence_matches_refit_without_the_subject():
    fit = ordmark.fit(make_mctmm_model(), DATA)

    most_influential = ordmark.check(fit, replicates=2).tables["influence"].iloc[0]

    name = most_influential["parameter"]
    refit = ordmark.fit(make_mctmm_model(), DATA[DATA["ID"] != int(most_influential["subject"])])
    expected_shift = (refit.estimates[name] - fit.parameters.loc[name, "estimate"]) / fit.parameters.loc[name, "se"]
    assert most_influential["shift"] == pytest.approx(expected_shift, rel=0.15)


def test_figures_have_a_panel_for_every_stratum_and_declared_level():
    data = DATA.assign(STUDY=np.where((DATA["ARM"] == 1) & (DATA["ID"] > 60), "b", "a"))
    model = make_mctmm_model(parameters={**TRUE_PARAMETERS, "b_3": -1}, levels=[0, 1, 2, 3])

    checks = ordmark.check(model, data, by=["STUDY", "ARM"], against="X", replicates=20)

    assert checks.tables["vpc"].groupby(["stratum", "level"]).ngroups == 16
    assert len(checks.figures()["vpc"].axes) == 16


@pytest.mark.slow
@pytest.mark.parametrize("example_name", ["death", "two_events"])
def test_check_simulates_exits_beyond_the_observed_follow_up(example_name):
    model = ordmark.load_model(EXAMPLES_DIRECTORY / f"{example_name}.toml")
    design = ordmark.Design(horizon=140, step=14, patients=300, regimen={"a": {"dose": 40}})
    data = ordmark.simulate(model, design, covariates=True)

    checks = ordmark.check(model, data, replicates=20)

    final_points = checks.tables["exits"].dropna().groupby("exit").last()
    assert (abs(final_points["observed"] - final_points["mean"]) < 0.07).all()
    assert final_points["mean"].max() > 0.3
    assert "Exits were simulated" in checks.notes[0]
    assert "exits" not in ordmark.check(model, data, replicates=2, follow_up="replayed").tables


def test_check_groups_next_scores_by_direction_on_a_long_scale():
    data = pd.DataFrame({"ID": 1, "TIME": range(12), "DV": [0, 1, 2, 3, 3, 4, 5, 3, 1, 3, 5, 0]})
    fit = ordmark.fit(ordmark.Model(outcome={"DV": {"family": "po"}}), data)

    table = ordmark.check(fit, replicates=20, bins=1).tables["vpc_previous"]

    proportions_after_3 = table.query("previous == '3'").set_index("level")["observed"]
    assert proportions_after_3.to_dict() == {"lower": 0.25, "same": 0.25, "higher": 0.5}
