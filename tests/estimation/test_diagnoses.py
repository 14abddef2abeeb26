"""A fit flags the parameters that the data do not determine, and the others keep their standard errors."""

import numpy as np
import pytest
from stress_studies import draw_study
from studies import make_mctmm_model, simulate_mctmm_data

import ordmark

METHODS = ["auto", "laplace"]
RANDOM_ETA = {"eta": {}}


@pytest.fixture(scope="module")
def data():
    return simulate_mctmm_data(subject_count=60, visit_count=20, sd=1.5)


def get_flagged_statuses(fit):
    """Return the status of each flagged parameter. Asserts that ``fit`` converged, with errors for the others."""
    table = fit.parameters
    assert fit.converged
    assert (table["se"].notna() == (table["status"] == "estimated")).all()
    return table["status"][~table["status"].isin(["estimated", "fixed"])].to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("effect", ["a * X + b * X + eta", "a * b * X + eta", "exp(a + b) * X + eta"])
def test_fit_flags_redundant_parameters(data, effect, method):
    fit = ordmark.fit(make_mctmm_model(effect, {"a": 0.5, "b": 0.3}, RANDOM_ETA), data, method=method)
    reduced_fit = ordmark.fit(make_mctmm_model("a * X + eta", {"a": 0.5}, RANDOM_ETA), data, method=method)
    assert get_flagged_statuses(fit) == {"a": "not identifiable", "b": "not identifiable"}
    assert fit.ofv == pytest.approx(reduced_fit.ofv, abs=1e-3)
    expected_errors = reduced_fit.parameters["se"].drop("a").to_numpy()
    assert fit.parameters["se"].dropna().to_numpy() == pytest.approx(expected_errors, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_fit_flags_redundant_random_effects(data, method):
    fit = ordmark.fit(make_mctmm_model("slope * X + a + b", random={"a": {}, "b": {}}), data, method=method)
    assert set(get_flagged_statuses(fit)) == {"sd(a)", "sd(b)"}


def test_fit_flags_coefficient_of_zero_covariate(data):
    fit = ordmark.fit(make_mctmm_model("slope * X + unused * Z", {"slope": 0, "unused": 1}), data.assign(Z=0))
    assert get_flagged_statuses(fit) == {"unused": "not identifiable"}
    assert "unused is not identifiable" in fit.summary()


@pytest.mark.parametrize("method", METHODS)
def test_fit_flags_unobserved_top_level_as_unbounded(data, method):
    model = make_mctmm_model("slope * X + eta", random=RANDOM_ETA, levels=[0, 1, 2, 3])
    fit = ordmark.fit(model, data, method=method)
    assert get_flagged_statuses(fit) == {"b_3": "unbounded"}
    assert "b_3 runs to -infinity" in fit.summary()


def test_fit_flags_unobserved_middle_level_as_boundary(data):
    fit = ordmark.fit(make_mctmm_model(family="po"), data.assign(DV=np.where(data["DV"] > 0, 2, 0)))
    assert get_flagged_statuses(fit) == {"b_2": "boundary"}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("arm", "expected_names"), [("ARM", ["alpha_1", "drug"]), ("(1 - ARM)", ["drug"])])
def test_fit_flags_arm_with_only_zero_scores_as_unbounded(data, arm, expected_names, method):
    model = make_mctmm_model(f"slope * X + drug * {arm} + eta", {"slope": 0, "drug": 0}, RANDOM_ETA)
    fit = ordmark.fit(model, data.assign(DV=data["DV"].where(data["ARM"] == 1, 0)), method=method)
    assert get_flagged_statuses(fit) == dict.fromkeys(expected_names, "unbounded")


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_fit_flags_zero_sd_as_boundary(method):
    subject_rows = simulate_mctmm_data(subject_count=1, visit_count=40)
    identical_subjects = subject_rows.loc[subject_rows.index.repeat(20)].assign(ID=list(range(20)) * 40)
    fit = ordmark.fit(make_mctmm_model("slope * X + eta", random=RANDOM_ETA), identical_subjects, method=method)
    assert get_flagged_statuses(fit) == {"sd(eta)": "boundary"}
    assert fit.ofv == pytest.approx(ordmark.fit(make_mctmm_model(), identical_subjects).ofv, abs=1e-3)
    lower_limit, upper_limit = ordmark.profile(fit, "sd(eta)").interval
    assert lower_limit == 0
    assert 0.01 < upper_limit < 0.5


def test_fit_recovers_from_initial_sd_near_zero(data):
    fit = ordmark.fit(make_mctmm_model("slope * X + eta", random={"eta": {"sd": 1e-6}}), data)
    default_fit = ordmark.fit(make_mctmm_model("slope * X + eta", random=RANDOM_ETA), data)
    assert fit.ofv == pytest.approx(default_fit.ofv, abs=1e-3)


@pytest.mark.slow
def test_fit_suggests_proportional_odds_only_for_memoryless_scores(data):
    memoryless_data = simulate_mctmm_data(subject_count=100, met=0.01, seed=1)
    assert "would do" in ordmark.fit(make_mctmm_model(), memoryless_data).summary()
    assert "would do" not in ordmark.fit(make_mctmm_model(), data).summary()


def test_fit_flags_met_with_one_score_per_subject():
    fit = ordmark.fit(make_mctmm_model(), simulate_mctmm_data(subject_count=100, visit_count=1))
    assert get_flagged_statuses(fit) == {"met": "not identifiable"}


def test_fit_without_random_effects_accepts_one_subject():
    data = simulate_mctmm_data(subject_count=1, visit_count=300)
    fit = ordmark.fit(make_mctmm_model(parameters={"slope": 0}), data)
    assert not get_flagged_statuses(fit)
    assert fit.ofv < ordmark.evaluate(make_mctmm_model(), data).ofv


@pytest.mark.slow
def test_evaluate_warns_of_met_that_can_be_negative(data):
    result = ordmark.evaluate(make_mctmm_model(random={"eta": {"sd": 1}}, met="met + eta"), data)
    assert "must be above 0" in " ".join(result.notes)


@pytest.mark.parametrize("initial_slope", [0.3, 0.77, 1.9])
def test_fit_gives_no_standard_error_at_kink(data, initial_slope):
    fit = ordmark.fit(make_mctmm_model("X * (0.2 - abs(slope - 1))", {"slope": initial_slope}), data)
    assert fit.estimates["slope"] == pytest.approx(1, abs=0.01)
    assert fit.to_dict()["parameters"]["slope"]["se"] is None


@pytest.mark.slow
def test_fit_stops_at_diverging_sd_unless_it_is_bounded(data):
    constant_scores = data.assign(DV=data["ID"] % 2)
    fit = ordmark.fit(make_mctmm_model("eta", {}, RANDOM_ETA, family="po"), constant_scores)
    assert not fit.converged
    assert fit.parameters["status"].to_dict() == {"alpha_1": "not converged", "sd(eta)": "unbounded"}
    assert len(fit.diagnoses) == 1
    assert fit.diagnoses[0].startswith("The search stopped as sd(eta) grew")

    bounded_model = make_mctmm_model("eta", {"sd(eta)": {"upper": 30}}, RANDOM_ETA, family="po")
    assert get_flagged_statuses(ordmark.fit(bounded_model, constant_scores)) == {"sd(eta)": "boundary"}


@pytest.mark.slow
def test_fit_flags_nearly_flat_ridge_and_keeps_other_errors():
    _, model, _, data = draw_study(829)
    statuses = get_flagged_statuses(ordmark.fit(model, data))
    assert statuses["alpha_1"] == "not identifiable"
    assert "lost.rate" not in statuses


@pytest.mark.parametrize("bounds", [{}, {"lower": 0}, {"upper": 10}, {"lower": -100, "upper": 100}])
def test_fit_flags_separation_despite_distant_bounds(data, bounds):
    dose = 50 * (data["ID"] % 3)
    separated_data = data.assign(DOSE=dose, DV=data["DV"].mask(dose == 0, 0).mask(dose == 100, 2))
    model = make_mctmm_model("drug * DOSE", {"drug": {"value": 0.01, **bounds}}, family="po")
    assert set(get_flagged_statuses(ordmark.fit(model, separated_data))) == {"alpha_1", "drug"}


def test_fit_is_unaffected_by_outlier_with_extreme_logit(data):
    model = make_mctmm_model(family="po")
    is_outlier = data["ID"] == 1
    fit = ordmark.fit(model, data.assign(X=data["X"].mask(is_outlier, 1e4), DV=data["DV"].mask(is_outlier, 2)))
    assert not get_flagged_statuses(fit)
    expected_errors = ordmark.fit(model, data[~is_outlier]).parameters["se"]
    assert fit.parameters["se"].to_numpy() == pytest.approx(expected_errors, rel=0.01)


@pytest.mark.parametrize("family", ["po", "mctmm"])
def test_fit_with_nonzero_scores_only_at_top_dose_keeps_other_errors(data, family):
    dose = 50 * (data["ID"] % 3)
    model = make_mctmm_model("drug * DOSE", {"drug": 0}, family=family)
    fit = ordmark.fit(model, data.assign(DOSE=dose, DV=data["DV"].where(dose == 100, 0)))
    assert get_flagged_statuses(fit) == {"alpha_1": "unbounded", "drug": "unbounded"}


@pytest.mark.slow
def test_fit_attributes_degenerate_hazard_to_extreme_predictor():
    _, model, _, data = draw_study(587)
    fit = ordmark.fit(model, data)
    assert not fit.converged
    assert fit.diagnoses
    assert all("A predictor passed 150" in diagnosis for diagnosis in fit.diagnoses)
