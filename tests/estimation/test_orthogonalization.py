"""Results do not depend on how the linear terms of a model are parameterized."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from studies import make_mctmm_model, simulate_mctmm_data

import ordmark

QUADRATIC_EFFECT = "a * YEAR + b * YEAR**2 + drug * DRUG"
CUBIC_EFFECT = QUADRATIC_EFFECT + " + c * YEAR**3"
CENTER_YEAR = 2019
TWO_COVARIATE_MODEL = make_mctmm_model("a * U + b * V + drug * DRUG", {"a": 0, "b": 0, "drug": 0}, family="po")


@pytest.fixture(scope="module")
def data():
    simulated = simulate_mctmm_data(subject_count=60, visit_count=10, sd=1.5)
    year = 2015 + simulated["ID"] * 7 % 9
    is_treated = (year - CENTER_YEAR) ** 2 + simulated["ID"] % 7 > 9
    return simulated.assign(YEAR=year, DRUG=is_treated.astype(int))


def make_polynomial_model(effect, family="po", random_effects=None):
    """Return the model with ``effect``, whose coefficients start at 0. Any ``random_effects`` add ``eta`` to it."""
    parameters = {name: 0 for name in ("a", "b", "c", "drug") if f"{name} * " in effect}
    if random_effects:
        effect += " + eta"
    return make_mctmm_model(effect, parameters, random_effects, family=family)


def fit_raw_and_centered(model, data, **options):
    """Return the fits of ``model`` with the raw and the centered YEAR of ``data``, which share one compiled model."""
    raw_fit = ordmark.fit(model, data, **options)
    centered_fit = ordmark.fit(model, data.assign(YEAR=data["YEAR"] - CENTER_YEAR), **options)
    return raw_fit, centered_fit


def get_standard_errors(fit, names):
    return fit.parameters.loc[names, "se"].to_numpy()


def predict_interval(fit, **covariates):
    design = ordmark.Design(horizon=1, population=covariates)
    return ordmark.predict(fit, design, draws=2000).at_least[["estimate", "lower", "upper"]].to_numpy()


def test_fit_of_uncentered_quadratic_matches_logistic_regression(data):
    binary_data = data.assign(DV=(data["DV"] > 0).astype(int))
    centered_year = binary_data["YEAR"] - CENTER_YEAR
    design = np.column_stack([np.ones(len(binary_data)), centered_year, centered_year**2, binary_data["DRUG"]])
    coefficients = np.zeros(4)
    for _ in range(20):
        probabilities = expit(design @ coefficients)
        information = design.T * (probabilities * (1 - probabilities)) @ design
        coefficients += np.linalg.solve(information, design.T @ (binary_data["DV"] - probabilities))
    table = ordmark.fit(make_polynomial_model(QUADRATIC_EFFECT), binary_data).parameters.loc[["b", "drug"]]
    assert table["estimate"].to_numpy() == pytest.approx(coefficients[2:], abs=1e-4)
    assert table["se"].to_numpy() == pytest.approx(np.sqrt(np.diag(np.linalg.inv(information)))[2:], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("effect", "family", "random_effects"),
    [(CUBIC_EFFECT, "po", None), (QUADRATIC_EFFECT, "mctmm", {"eta": {}})],
    ids=["cubic", "mixed"],
)
def test_fit_and_predict_do_not_depend_on_polynomial_origin(data, effect, family, random_effects):
    raw_fit, centered_fit = fit_raw_and_centered(make_polynomial_model(effect, family, random_effects), data)
    assert not raw_fit.diagnoses
    assert raw_fit.ofv == pytest.approx(centered_fit.ofv, abs=1e-3)
    names = ["b_2", "drug"]
    assert get_standard_errors(raw_fit, names) == pytest.approx(get_standard_errors(centered_fit, names), rel=0.005)
    expected_interval = predict_interval(centered_fit, YEAR=2, DRUG=1)
    assert predict_interval(raw_fit, YEAR=CENTER_YEAR + 2, DRUG=1) == pytest.approx(expected_interval, abs=0.02)


@pytest.mark.slow
def test_tools_do_not_depend_on_polynomial_origin(data):
    raw_fit, centered_fit = fit_raw_and_centered(make_polynomial_model(QUADRATIC_EFFECT), data)
    for run_tool, tolerance in (
        (lambda fit: ordmark.profile(fit, "drug").interval, 0.005),
        (lambda fit: ordmark.bootstrap(fit, samples=5).draws["drug"].tolist(), 0.02),
        (lambda fit: ordmark.sir(fit, samples=400, rounds=2).parameters.loc["drug", "se"], 0.04),
        (lambda fit: ordmark.search(fit, "X").log["gain"].tolist(), 0.005),
        (lambda fit: ordmark.reevaluate(fit).parameters.loc["drug", "se"], 0.002),
        (lambda fit: ordmark.check(fit, replicates=2).tables["influence"]["distance"].tolist(), 0.002),
    ):
        assert run_tool(raw_fit) == pytest.approx(run_tool(centered_fit), abs=tolerance)


def test_fit_flags_duplicate_uncentered_terms_and_not_the_intercept(data):
    fit = ordmark.fit(TWO_COVARIATE_MODEL, data.assign(U=data["YEAR"], V=2 * data["YEAR"]))
    assert list(fit.parameters.query("status != 'estimated'").index) == ["a", "b"]


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(0, 6), st.integers(0, 4))
def test_fit_is_invariant_to_linear_reparameterization(data, seed, collinearity_exponent, offset_exponent):
    rng = np.random.default_rng(seed)
    original_data = data.assign(U=data["X"], V=data["YEAR"] - CENTER_YEAR)
    first_covariate = original_data["U"] + rng.normal() * original_data["V"] + 10**offset_exponent
    second_covariate = rng.uniform(0.5, 2) * first_covariate + 10.0**-collinearity_exponent * original_data["V"]
    original_fit = ordmark.fit(TWO_COVARIATE_MODEL, original_data)
    fit = ordmark.fit(TWO_COVARIATE_MODEL, original_data.assign(U=first_covariate, V=second_covariate))
    assert fit.ofv == pytest.approx(original_fit.ofv, abs=1e-3)
    expected = original_fit.parameters.loc["drug"].drop("status").tolist()
    assert fit.parameters.loc["drug"].drop("status").tolist() == pytest.approx(expected, rel=0.02, abs=2e-3)


def test_fit_by_laplace_does_not_depend_on_polynomial_origin(data):
    model = make_polynomial_model(QUADRATIC_EFFECT, "mctmm", {"eta": {}})
    raw_fit, centered_fit = fit_raw_and_centered(model, data, method="laplace")
    assert raw_fit.ofv == pytest.approx(centered_fit.ofv, abs=0.005)
    names = ["b", "drug", "sd(eta)"]
    assert get_standard_errors(raw_fit, names) == pytest.approx(get_standard_errors(centered_fit, names), rel=0.01)


def test_fit_of_partial_odds_does_not_depend_on_polynomial_origin(data):
    partial_effects = ["a * YEAR + b * YEAR**2", "c * YEAR + d * YEAR**2"]
    parameters = dict.fromkeys(["a", "b", "c", "d", "drug"], 0)
    model = make_mctmm_model("drug * DRUG", parameters, family="po", partial=partial_effects)
    raw_fit, centered_fit = fit_raw_and_centered(model, data)
    assert raw_fit.ofv == pytest.approx(centered_fit.ofv, abs=1e-3)
    names = ["b", "d", "drug"]
    assert get_standard_errors(raw_fit, names) == pytest.approx(get_standard_errors(centered_fit, names), rel=0.01)


def test_fit_rejects_bounds_on_nearly_collinear_term(data):
    model = make_mctmm_model(QUADRATIC_EFFECT, {"a": 0, "b": {"value": 1e-7, "lower": 0}, "drug": 0}, family="po")
    with pytest.raises(ordmark.InputError, match=r"\[parameters\] b: .* centre the covariate"):
        ordmark.fit(model, data)


def test_fit_correlation_with_tiny_variance_has_unit_diagonal(data):
    fit = ordmark.fit(make_mctmm_model(parameters={"slope": 0}, family="po"), data.assign(X=data["X"] * 1e90))
    assert np.diag(fit.correlation) == pytest.approx([1, 1, 1])
