"""A fit's estimates and standard errors, against true values and independent calculations, and in other units."""

import numpy as np
import pandas as pd
import pytest
from estimation_studies import MIXED_MODEL, fit_mixed_model, simulate_mixed_data
from scipy import stats
from scipy.special import expit, log_expit, ndtri, softmax
from studies import TRUE_PARAMETERS, evaluate_ofv, make_mctmm_model

import ordmark
from ordmark.tools.demo import DEMO_PUBLISHED_VALUES


@pytest.fixture(scope="module")
def data():
    return simulate_mixed_data()


@pytest.fixture(scope="module")
def fit():
    return fit_mixed_model()


def test_fit_recovers_true_values_and_reproduces_its_ofv(fit, data):
    table = fit.parameters
    true_values = [*TRUE_PARAMETERS.values(), 1.2]
    assert fit.converged
    assert not fit.diagnoses
    assert (abs(table["estimate"] - true_values) < 3 * table["se"]).all()
    assert evaluate_ofv(fit.fitted_model, data) == pytest.approx(fit.ofv, abs=1e-8)
    assert fit.subjects["ofv"].sum() == pytest.approx(fit.ofv)
    assert (fit.aic, fit.bic) == pytest.approx((fit.ofv + 10, fit.ofv + 5 * np.log(80)))


@pytest.mark.slow
def test_fit_recovers_true_values_of_demo_study():
    table = ordmark.fit(*ordmark.demo_study()).parameters
    assert (abs(table["estimate"] - list(DEMO_PUBLISHED_VALUES.values())) < 3 * table["se"]).all()


def test_fit_matches_log_odds_ratio_of_two_by_two_table(data):
    binary_data = data.assign(DV=data["DV"] > 0)
    counts = binary_data.groupby(["ARM", "DV"]).size().to_numpy()
    model = make_mctmm_model("slope * ARM", {"slope": 0}, family="po")
    slope = ordmark.fit(model, binary_data).parameters.loc["slope"]
    assert slope["estimate"] == pytest.approx(np.log(counts) @ [1, -1, -1, 1], abs=1e-4)
    assert slope["se"] == pytest.approx((1 / counts).sum() ** 0.5, rel=1e-3)


@pytest.mark.parametrize(("time_factor", "covariate_factor"), [(24, 1), (1, 1e4), (1e-3, 1e-6), (3600, 1e8)])
@pytest.mark.parametrize("initial_slope", [0, -1])
def test_fit_in_other_units_only_rescales_estimates(fit, data, time_factor, covariate_factor, initial_slope):
    model = make_mctmm_model("slope * X + eta", {"slope": initial_slope, "met": 1}, {"eta": {}})
    scaled_fit = ordmark.fit(model, data.assign(TIME=data["TIME"] * time_factor, X=data["X"] * covariate_factor))
    assert scaled_fit.ofv == pytest.approx(fit.ofv, abs=1e-3)
    factors = np.array([1, 1, time_factor, 1 / covariate_factor, 1])
    columns = ["estimate", "se"]
    expected = fit.parameters[columns].to_numpy() * factors[:, None]
    assert scaled_fit.parameters[columns].to_numpy() == pytest.approx(expected, rel=0.01)


def test_fit_with_covariate_far_from_zero_keeps_standard_errors(fit, data):
    model = make_mctmm_model("slope * X + eta", {"slope": 0}, {"eta": {}})
    shifted_fit = ordmark.fit(model, data.assign(X=data["X"] + 2000))
    assert shifted_fit.ofv == pytest.approx(fit.ofv, abs=1e-3)
    expected_errors = fit.parameters["se"][1:].to_numpy()  # all but the intercept's
    assert shifted_fit.parameters["se"][1:].to_numpy() == pytest.approx(expected_errors, rel=0.01)


def test_reevaluate_of_laplace_fit_matches_its_exact_ofv(fit, data):
    laplace_fit = ordmark.fit(MIXED_MODEL, data, method="laplace", check_exact=True)
    reevaluated = ordmark.reevaluate(laplace_fit)
    assert reevaluated.estimates == pytest.approx(laplace_fit.estimates)
    assert reevaluated.ofv == pytest.approx(laplace_fit.exact_ofv, abs=1e-6)
    assert fit.ofv < reevaluated.ofv
    assert reevaluated.ofv != laplace_fit.ofv
    assert reevaluated.estimation_ofv == laplace_fit.ofv
    assert reevaluated.parameters["se"].to_numpy() == pytest.approx(fit.parameters["se"].to_numpy(), rel=0.2)
    assert "off by" in laplace_fit.summary()


def find_logistic_mode(intercept, loadings, scores):
    """Return the mode of one subject's standardized effects in a logistic model, and the precision there."""
    effect_count = loadings.shape[1]
    mode = np.zeros(effect_count)
    for _ in range(30):
        probabilities = expit(intercept + loadings @ mode)
        precision = loadings.T * (probabilities * (1 - probabilities)) @ loadings + np.eye(effect_count)
        mode += 0.7 * np.linalg.solve(precision, loadings.T @ (scores - probabilities) - mode)
    return mode, precision


def compute_louis_errors(values, covariates, scores):
    """Return the standard errors of a logistic model's ``values``, the intercept and then the SDs, by Louis's identity.

    Each subject's expectations use 2**15 importance samples. ``covariates`` has the shape (subject, visit, effect).
    """
    intercept = values[0]
    normal_draws = ndtri(stats.qmc.Sobol(covariates.shape[2], rng=0).random_base2(15))
    information = 0
    for subject_covariates, subject_scores in zip(covariates, scores, strict=True):
        loadings = subject_covariates * values[1:]
        mode, precision = find_logistic_mode(intercept, loadings, subject_scores)
        effects = mode + 1.25 * normal_draws @ np.linalg.cholesky(np.linalg.inv(precision)).T
        logits = intercept + effects @ loadings.T
        log_density_ratios = ((normal_draws**2).sum(axis=1) - (effects**2).sum(axis=1)) / 2
        weights = softmax(log_expit(logits * (2 * subject_scores - 1)).sum(axis=1) + log_density_ratios)

        design = np.column_stack([np.ones(len(subject_covariates)), subject_covariates])
        multipliers = np.column_stack([np.ones(len(effects)), effects])
        gradients = (subject_scores - expit(logits)) @ design * multipliers
        for design_row, variances in zip(design, (expit(logits) * expit(-logits)).T, strict=True):
            information += np.outer(design_row, design_row) * (multipliers.T * (weights * variances) @ multipliers)
        information -= np.cov(gradients.T, aweights=weights, ddof=0)
    return np.sqrt(np.diag(np.linalg.inv(information)))


@pytest.mark.slow
@pytest.mark.parametrize("effect_count", [5, 8])
def test_fit_standard_errors_with_many_effects_match_louis(effect_count):
    subject_count = 30
    visit_count = 16
    rng = np.random.default_rng(1)
    covariates = rng.normal(size=(subject_count, visit_count, effect_count))
    logits = 0.3 + np.einsum("svk,sk->sv", covariates, rng.normal(size=(subject_count, effect_count)))
    scores = (rng.random(logits.shape) < expit(logits)).astype(int)
    data = pd.DataFrame(covariates.reshape(-1, effect_count)).add_prefix("X")
    data = data.assign(ID=np.repeat(range(subject_count), visit_count), DV=scores.ravel())
    effect = " + ".join(f"eta_{index} * X{index}" for index in range(effect_count))
    random_effects = {f"eta_{index}": {} for index in range(effect_count)}
    table = ordmark.fit(make_mctmm_model(effect, {}, random_effects, family="po"), data).parameters
    expected = compute_louis_errors(table["estimate"].to_numpy(), covariates, scores)
    assert table["se"].to_numpy() == pytest.approx(expected, rel=0.02)
