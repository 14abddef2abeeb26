"""Transition probabilities by uniformization and by squaring, against mpmath and closed forms."""

from itertools import pairwise

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import poisson
from studies import evaluate_ofv, make_mctmm_model

import ordmark
from ordmark.fits.loading import prepare_problem
from ordmark.likelihood.conditional import ConditionalLikelihood
from ordmark.numerics.uniformization import compute_series_length
from ordmark.simulation import compiled_steps


def compute_exact_log_matrices(logits, durations):
    """Return log exp(Q t) (duration, from, to) of an mCTMM with MET 1, from the symmetrized generator at 400 digits."""
    level_count = len(logits) + 1
    levels = range(level_count)
    with mpmath.workdps(400):
        tail_probs = [1, *(1 / (1 + mpmath.exp(-mpmath.mpf(logit))) for logit in logits), 0]
        steady_state = [tail_probs[level] - tail_probs[level + 1] for level in levels]
        generator = mpmath.zeros(level_count)
        for lower, upper in pairwise(levels):
            pair_mass = steady_state[lower] + steady_state[upper]
            generator[lower, upper] = mpmath.sqrt(steady_state[lower] * steady_state[upper]) / pair_mass
            generator[upper, lower] = generator[lower, upper]
            generator[lower, lower] -= steady_state[upper] / pair_mass
            generator[upper, upper] -= steady_state[lower] / pair_mass
        eigenvalues, eigenvectors = mpmath.eigsy(generator)

        log_matrices = np.empty((len(durations), level_count, level_count))
        for duration, log_matrix in zip(durations, log_matrices, strict=True):
            decay = mpmath.diag([mpmath.exp(eigenvalue * duration) for eigenvalue in eigenvalues])
            symmetric = eigenvectors * decay * eigenvectors.T
            for source, target in np.ndindex(level_count, level_count):
                scale = mpmath.sqrt(steady_state[target] / steady_state[source])
                log_matrix[source, target] = mpmath.log(symmetric[source, target] * scale)
        return log_matrices


def evaluate_log_matrices(logits, durations):
    """Return ordmark's log transition matrices (duration, from, to), with one subject for each transition."""
    level_count = len(logits) + 1
    transition_count = level_count**2
    increments = {f"b_{level}": increment for level, increment in enumerate(np.diff(logits), start=2)}
    model = make_mctmm_model("0", {"alpha_1": logits[0], "met": 1, **increments}, first="condition")
    subject_ids = np.arange(transition_count).repeat(2)
    scores = np.indices((level_count, level_count)).reshape(2, -1).T.ravel()
    log_matrices = []
    for duration in durations:
        data = pd.DataFrame({"ID": subject_ids, "TIME": [0, duration] * transition_count, "DV": scores})
        subject_ofvs = ordmark.evaluate(model, data).subjects["ofv"].to_numpy()
        log_matrices.append(subject_ofvs.reshape(level_count, level_count) / -2)
    return np.array(log_matrices)


def compute_exact_birth_death_matrix(level_count, up_rate, duration):
    """Return exp(Q * ``duration``) at mpmath's current precision, for ``up_rate`` and a downward rate of 1."""
    rates = up_rate * np.eye(level_count, k=1) + np.eye(level_count, k=-1)
    return mpmath.expm(mpmath.matrix(rates - np.diag(rates.sum(axis=1))) * duration)


def make_birth_death_rates(level_count, up_rate):
    up_rates = {f"rate_{level}_{level + 1}": up_rate for level in range(level_count - 1)}
    down_rates = {f"rate_{level + 1}_{level}": 1 for level in range(level_count - 1)}
    return up_rates | down_rates


def evaluate_single_subject(problem):
    """Return the log-likelihood and the gradient of the only subject of ``problem``, at the initial values."""
    likelihood = ConditionalLikelihood(problem)
    log_likelihood, gradient = likelihood(problem.parameter_space.initial_values, np.zeros(1, int), np.empty((1, 0)))
    return log_likelihood[0], gradient[0]


def test_compute_series_length_is_at_most_two_terms_above_poisson_quantile():
    uniform_rates = np.geomspace(1e-12, 400, 5000)
    excess_terms = compute_series_length(np, uniform_rates, 0) - poisson.isf(1e-9, uniform_rates)
    assert excess_terms.min() >= 0
    assert excess_terms.max() <= 2


@pytest.mark.parametrize(
    "logits",
    [
        [40.0],
        [-40.0],
        [40.0, 39.0, -40.0],
        [-38.0, -39.0, -40.0],
        [0.5, 0.4999, -2.0],
        np.linspace(40, -40, 10),
        np.linspace(9.5, -9.5, 10),
        np.linspace(3, -25, 29),
    ],
    ids=lambda logits: f"{len(logits) + 1} levels from {logits[0]}",
)
def test_evaluate_gives_every_transition_relative_accuracy_1e_8(logits):
    durations = [1e-6, 1e-3, 0.05, 0.7, 3, 30, 180, 400, 1e4, 1e6]
    if len(logits) > 20:
        durations = durations[::3]
    expected = compute_exact_log_matrices(logits, durations)
    assert evaluate_log_matrices(logits, durations) == pytest.approx(expected, abs=1e-8)


@settings(max_examples=25)
@given(st.floats(-40, 40), st.lists(st.floats(-12, -1e-3), min_size=2, max_size=2), st.floats(-6, 6))
def test_evaluate_matches_mpmath_for_any_four_level_chain(first_logit, increments, log_duration):
    logits = np.cumsum([first_logit, *increments])
    durations = [10**log_duration]
    expected = compute_exact_log_matrices(logits, durations)
    assert evaluate_log_matrices(logits, durations) == pytest.approx(expected, abs=1e-8)


def test_likelihood_is_finite_for_long_subject_with_large_jumps_and_logits():
    data = pd.DataFrame({"ID": 1, "TIME": np.arange(700), "DV": np.resize([0, 10, 10, 5], 700)})
    parameters = {"alpha_1": 40, "met": 1000, **{f"b_{level}": -1 for level in range(2, 11)}}
    problem = prepare_problem(make_mctmm_model("0", parameters, first="condition"), data)
    log_likelihood, gradient = evaluate_single_subject(problem)

    (log_matrix,) = compute_exact_log_matrices(np.linspace(40, 31, 10), [1e-3])
    assert log_likelihood == pytest.approx(log_matrix[data["DV"][:-1], data["DV"][1:]].sum(), rel=1e-10)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("fast_rate", [1e12, 1e30, 1e60])
def test_squaring_matches_lumped_chain_when_two_levels_mix_instantly(fast_rate):
    def compute_lumped_log_prob(rate_0_1, rate_1_0, rate_1_2, rate_2_1):
        proportion_at_2 = rate_1_2 / (rate_1_2 + rate_2_1)
        return_rate = rate_1_0 * (1 - proportion_at_2)
        generator = np.array([[-rate_0_1, rate_0_1], [return_rate, -return_rate]])
        return np.log(expm(2 * generator)[0, 1] * proportion_at_2)

    rates = {"rate_0_1": 0.3, "rate_1_0": 0.8, "rate_1_2": 3 * fast_rate, "rate_2_1": fast_rate}
    model = ordmark.Model(parameters=rates, outcome={"DV": {"family": "ctmm", "levels": [0, 1, 2]}})
    data = pd.DataFrame({"ID": 1, "TIME": [0, 2], "DV": [0, 2]})
    assert ordmark.evaluate(model, data).ofv == pytest.approx(-2 * compute_lumped_log_prob(**rates), abs=1e-8)

    problem = prepare_problem(model, data)
    space = problem.parameter_space
    _, gradient = evaluate_single_subject(problem)
    grad_log_rates = dict(zip(space.names, gradient * space.initial_values, strict=True))
    values = np.array(list(rates.values()))
    expected = [
        (compute_lumped_log_prob(*(values + step)) - compute_lumped_log_prob(*(values - step))) / 2e-5
        for step in np.diag(1e-5 * values)
    ]
    assert [grad_log_rates[name] for name in rates] == pytest.approx(expected, abs=1e-7)


def test_evaluate_lets_short_subinterval_reverse_all_transitions_of_long_one():
    level_count = 8
    top_level = level_count - 1
    up_rate = 0.5
    short_duration = 1e-3
    rates = make_birth_death_rates(level_count, up_rate)
    model = make_mctmm_model("-10 * X", rates, family="ctmm", levels=list(range(level_count)))
    data = pd.DataFrame(
        {"ID": 1, "TIME": [0, 100, 100 + short_duration], "DV": [top_level, None, top_level], "X": [0, 1, 0]}
    )

    with mpmath.workdps(80):
        long_matrix = compute_exact_birth_death_matrix(level_count, up_rate * np.exp(-10), 100)
        short_matrix = compute_exact_birth_death_matrix(level_count, up_rate, short_duration)
        expected_log_prob = mpmath.log((long_matrix * short_matrix)[top_level, top_level])
    assert evaluate_ofv(model, data) == pytest.approx(-2 * float(expected_log_prob), abs=1e-7)


def test_propagate_continuous_reaches_farthest_level_in_short_time():
    level_count = 8
    duration = 1e-4
    rates = make_birth_death_rates(level_count, up_rate=1)
    model = make_mctmm_model("0", rates, family="ctmm", levels=list(range(level_count)))
    program = prepare_problem(model, pd.DataFrame({"ID": 1, "TIME": [0, 1], "DV": [0, 7]})).terms[0].program
    start = np.eye(level_count)[:, :1]
    end_probabilities = compiled_steps.propagate_continuous(
        program, start, np.ones((len(rates), 1)), np.zeros((0, 1, 1)), np.array([duration])
    )

    with mpmath.workdps(80):
        exact_matrix = compute_exact_birth_death_matrix(level_count, 1, duration)
    expected = [float(exact_matrix[0, level]) for level in range(level_count)]
    assert end_probabilities[:, 0] == pytest.approx(expected, rel=1e-8, abs=0)
