"""Ranking fits, and likelihood-ratio tests."""

import numpy as np
import pytest
from scipy import stats
from studies import make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.fits.likelihood_ratio import compute_p_value

MIXED_MODEL = make_mctmm_model("slope * X + eta", random={"eta": {}})
BOUNDED_SLOPE = {"slope": {"value": 0.5, "lower": 0}}
CORRELATED_EFFECTS = {"eta": {"block": "a"}, "other": {"block": "a"}}


@pytest.fixture(scope="module")
def data():
    return simulate_mctmm_data(sd=1)


@pytest.fixture(scope="module")
def full_fit(data):
    return ordmark.fit(MIXED_MODEL, data)


def test_compare_ranks_and_tests_nested_fits(data, full_fit):
    small_model = make_mctmm_model("eta", parameters={}, random={"eta": {}})
    rescaled_and_reordered = data.assign(TIME=data["TIME"] * 24).sort_values("TIME")
    small_fit = ordmark.fit(small_model, rescaled_and_reordered)
    fits = {"small": small_fit, "full": full_fit}
    comparison = ordmark.compare(fits, nested=[("small", "full")])
    assert comparison.table["rank"].to_dict() == {"full": 1, "small": 2}
    assert comparison.tests["p_value"][0] == pytest.approx(stats.chi2.sf(small_fit.ofv - full_fit.ofv, 1))
    with pytest.raises(ordmark.InputError, match="smaller model"):
        ordmark.compare(fits, nested=[("full", "small")])


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (make_mctmm_model(first="condition"), {}, "first scores differently"),
        (make_mctmm_model(first=0), {}, "first scores differently"),
        (make_mctmm_model(data={"filter": "ID > 1"}), {}, "different scores"),
        (MIXED_MODEL, {"method": "laplace"}, "integration accuracy"),
    ],
)
def test_compare_lists_but_does_not_rank_incomparable_fits(data, full_fit, model, options, reason):
    fits = {"other": ordmark.fit(model, data, **options), "full": full_fit}
    comparison = ordmark.compare(fits)
    assert comparison.table["ofv"].notna().all()
    assert comparison.table[["rank", "delta_aic"]].isna().all(axis=None)
    assert reason in comparison.refusals[0]
    with pytest.raises(ordmark.InputError, match=reason):
        ordmark.compare(fits, nested=[("other", "full")])


def test_reevaluate_makes_laplace_fit_comparable(data, full_fit):
    reevaluated = ordmark.reevaluate(ordmark.fit(MIXED_MODEL, data, method="laplace"))
    assert ordmark.compare([reevaluated, full_fit]).table["rank"].tolist() == [1, 2]
    assert reevaluated.ofv == pytest.approx(full_fit.ofv, abs=1e-3)  # the SD is 0, where Laplace is exact


def test_compute_p_value_halves_for_one_parameter_on_bound():
    delta_ofv = stats.chi2.isf(0.082, 1)
    assert compute_p_value(delta_ofv, 1) == pytest.approx(0.082)
    assert compute_p_value(delta_ofv, 1, 1) == pytest.approx(0.041)
    assert compute_p_value([0, np.nan], 1, 1) == pytest.approx([1, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("smaller", "larger", "weights"),
    [
        (make_mctmm_model(), MIXED_MODEL, [0.5, 0.5]),
        (make_mctmm_model("slope * X + eta", random={"eta": {"sd": 0, "fixed": True}}), MIXED_MODEL, [0.5, 0.5]),
        (make_mctmm_model(family="po"), make_mctmm_model(), [0.5, 0.5]),
        (make_mctmm_model(), make_mctmm_model(unaffected=True), [0.5, 0.5]),
        (
            make_mctmm_model(parameters={"slope": {"value": 0, "fixed": True}}),
            make_mctmm_model(parameters=BOUNDED_SLOPE),
            [0.5, 0.5],
        ),
        (
            make_mctmm_model(parameters={"slope": {"value": 1, "fixed": True}}),
            make_mctmm_model(parameters=BOUNDED_SLOPE),
            [0, 1],
        ),
        (make_mctmm_model(), make_mctmm_model(parameters={"slope": 0}, mets="separate"), [0, 1]),
        (make_mctmm_model("base", parameters={}, random={"base": {}}), MIXED_MODEL, [0, 1]),
        (make_mctmm_model(family="po"), make_mctmm_model(parameters={"slope": 0, "c": 0}, met="exp(c)"), [0.5, 0.5]),
        (make_mctmm_model(family="po"), MIXED_MODEL, [0.25, 0.5, 0.25]),
        (MIXED_MODEL, make_mctmm_model("(slope + other) * X + eta", random=CORRELATED_EFFECTS), [0, 0.5, 0.5]),
    ],
    ids=[
        "sd",
        "fixed sd",
        "met",
        "unaffected",
        "bound",
        "interior",
        "separate mets",
        "renamed sd",
        "met formula",
        "met and sd",
        "correlated sd",
    ],
)
def test_compare_uses_chi_square_mixture_on_bound(smaller, larger, weights):
    data = simulate_mctmm_data(subject_count=50, visit_count=10, sd=1.5, met=1)
    data.loc[data["ID"] <= 3, "DV"] = 0
    fits = {"smaller": ordmark.fit(smaller, data), "larger": ordmark.fit(larger, data)}
    test = ordmark.compare(fits, nested=[("smaller", "larger")]).tests.iloc[0]
    expected = sum(weight * stats.chi2.sf(test["ofv_drop"], df) for df, weight in enumerate(weights) if df)
    assert test["ofv_drop"] > 0
    assert test["p_value"] == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sd(eta)", "met"])
def test_power_uses_chi_square_mixture_on_bound(full_fit, name):
    fits = ordmark.power(full_fit, test=name, replicates=3).fits.query("gain > 0")
    assert set(fits["measure"]) == {"power", "type I error"}
    assert fits["p_value"].to_numpy() == pytest.approx(stats.chi2.sf(fits["gain"], 1) / 2)


def test_compare_ranks_fits_that_differ_in_labels(data):
    labels = ["none", "mild", "severe"]
    labeled_data = data.assign(DV=data["DV"].map(dict(enumerate(labels))))
    labeled_fit = ordmark.fit(make_mctmm_model(levels=labels, first="none"), labeled_data)
    numeric_fit = ordmark.fit(make_mctmm_model(first=0), data)
    comparison = ordmark.compare([labeled_fit, numeric_fit])
    assert sorted(comparison.table["rank"]) == [1, 2]
    assert comparison.table["delta_aic"].tolist() == pytest.approx([0, 0], abs=1e-4)
