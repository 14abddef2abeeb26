"""Each integration method against SciPy, a dense grid, the other methods and finite differences."""

import numpy as np
import pytest
from estimation_studies import MIXED_MODEL, simulate_mixed_data
from scipy import integrate, optimize, stats
from scipy.special import expit, logsumexp
from studies import (
    ALPHAS,
    TRUE_PARAMETERS,
    compute_subject_log_likelihood,
    evaluate_ofv,
    make_mctmm_model,
    simulate_mctmm_data,
)

import ordmark
from ordmark.fits.loading import prepare_problem
from ordmark.integration.stages import build_integrator_stages
from ordmark.likelihood.conditional import ConditionalLikelihood
from ordmark.spec.method import Method


@pytest.fixture(scope="module")
def data():
    return simulate_mixed_data()


def compute_po_log_likelihood(rows, effect):
    """Return the proportional-odds log-likelihood (node,) of one subject's ``rows``, for ``effect`` (node, row)."""
    tail_probabilities = expit(np.r_[np.inf, ALPHAS, -np.inf] + effect[..., None])
    with np.errstate(divide="ignore"):
        log_probabilities = np.log(-np.diff(tail_probabilities))
    return log_probabilities[:, np.arange(len(rows)), rows["DV"]].sum(axis=1)


def test_evaluate_with_one_effect_matches_scipy_for_each_subject():
    data = simulate_mctmm_data(subject_count=5, sd=1.5)
    exact = ordmark.evaluate(MIXED_MODEL, data, method="auto").subjects
    laplace = ordmark.evaluate(MIXED_MODEL, data, method="laplace").subjects
    for subject_id, rows in data.groupby("ID"):

        def compute_log_density(eta, rows=rows):
            log_prior = stats.norm.logpdf(eta, scale=1.5)
            return compute_subject_log_likelihood(rows, 0.8 * rows["X"].to_numpy() + eta) + log_prior

        moments, _ = integrate.quad_vec(
            lambda eta: np.exp(compute_log_density(eta)) * eta ** np.arange(3), -12, 12, epsrel=1e-7
        )
        mode = optimize.minimize_scalar(lambda eta: -compute_log_density(eta)).x
        mean = moments[1] / moments[0]
        sd = (moments[2] / moments[0] - mean**2) ** 0.5
        expected = [-2 * np.log(moments[0]), mode, mean, sd]
        assert exact.loc[str(subject_id)].to_numpy()[1:] == pytest.approx(expected, abs=2e-4)

        step = 1e-3
        max_log_density = compute_log_density(mode)
        precision = (
            2 * max_log_density - compute_log_density(mode + step) - compute_log_density(mode - step)
        ) / step**2
        expected_laplace_ofv = -2 * max_log_density + np.log(precision / 2 / np.pi)
        assert laplace["ofv"][str(subject_id)] == pytest.approx(expected_laplace_ofv, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("effect", "compute_effect"),
    [
        ("3 * a + slope * exp(1.5 * b) * X", lambda a, b, x: 3 * a + 0.8 * np.exp(1.5 * b) * x),
        ("2 * a * b + slope * X", lambda a, b, x: 2 * a * b + 0.8 * x),
        ("a ** 2 - 1 + (slope + abs(b)) * X", lambda a, b, x: a**2 - 1 + (0.8 + abs(b)) * x),
    ],
    ids=["ridge", "two modes", "four modes and a kink"],
)
def test_evaluate_with_non_normal_posterior_matches_dense_grid(effect, compute_effect):
    data = simulate_mctmm_data(subject_count=12, visit_count=25, sd=2.5, met=0.01)
    spacing = 0.03
    axis_nodes = np.arange(-6, 6, spacing) + spacing / 12**0.5 + spacing / 2
    eta_a, eta_b = (grid.reshape(-1, 1) for grid in np.meshgrid(axis_nodes, axis_nodes))
    log_weights = stats.norm.logpdf(np.hstack([eta_a, eta_b])).sum(axis=1) + 2 * np.log(spacing)
    log_likelihoods = [
        logsumexp(compute_po_log_likelihood(rows, compute_effect(eta_a, eta_b, rows["X"].to_numpy())) + log_weights)
        for _, rows in data.groupby("ID")
    ]
    model = make_mctmm_model(effect, random={"a": {"sd": 1}, "b": {"sd": 1}}, family="po")
    result = ordmark.evaluate(model, data)
    assert result.ofv == pytest.approx(-2 * sum(log_likelihoods), abs=3 * result.ofv_error + 0.003)
    assert result.ofv_error < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("effect_count", [2, 3, 4, 5, 8])
def test_evaluate_with_sum_of_effects_matches_one_effect(effect_count, data):
    names = [f"e{index}" for index in range(effect_count)]
    random_effects = {name: {"sd": 1.5 / effect_count**0.5} for name in names}
    model = make_mctmm_model(" + ".join(["slope * X", *names]), random=random_effects)
    result = ordmark.evaluate(model, data)
    assert result.ofv == pytest.approx(evaluate_ofv(MIXED_MODEL, data), abs=3 * result.ofv_error)
    assert result.ofv_error < 0.2


def test_importance_sampling_is_reproducible_and_its_error_is_calibrated(data):
    exact_ofv = evaluate_ofv(MIXED_MODEL, data)
    results = [ordmark.evaluate(MIXED_MODEL, data, method="importance", samples=64, seed=seed) for seed in range(12)]
    z_scores = np.array([(result.ofv - exact_ofv) / result.ofv_error for result in results])
    assert 0 < np.sqrt(np.mean(z_scores**2)) < 1.5
    assert results[3].ofv == evaluate_ofv(MIXED_MODEL, data, method="importance", samples=64, seed=3)


def test_quadrature_with_one_node_equals_laplace(data):
    laplace_ofv = evaluate_ofv(MIXED_MODEL, data, method="laplace")
    assert evaluate_ofv(MIXED_MODEL, data, method="quadrature", nodes=1) == laplace_ofv


def test_quadrature_with_many_nodes_matches_exact_ofv(data):
    exact_ofv = evaluate_ofv(MIXED_MODEL, data)
    assert evaluate_ofv(MIXED_MODEL, data, method="quadrature", nodes=50) == pytest.approx(exact_ofv, abs=5e-4)


@pytest.mark.parametrize(
    "method", [Method("laplace"), Method("quadrature", 3), Method(), Method("importance")], ids=str
)
def test_integrator_gradient_matches_finite_differences(method):
    random_effects = {"a": {"sd": 1, "block": "x"}, "b": {"sd": 0.6, "block": "x"}}
    model = make_mctmm_model("slope * X + a", {**TRUE_PARAMETERS, "corr(a,b)": 0.4}, random_effects, met="met * exp(b)")
    problem = prepare_problem(model, simulate_mctmm_data(subject_count=10, sd=1))
    integrator = build_integrator_stages(method, ConditionalLikelihood(problem), problem.parameter_space).intermediate
    coordinates = problem.parameter_space.compute_initial_coordinates()
    point = integrator(coordinates)
    step_length = 1e-3
    differences = [
        (integrator(coordinates + step, point).ofv - integrator(coordinates - step, point).ofv) / (2 * step_length)
        for step in step_length * np.eye(len(coordinates))
    ]
    assert point.gradient == pytest.approx(differences, abs=2e-4)
