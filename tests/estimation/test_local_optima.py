"""On sparse studies whose likelihood has several local optima, a fit finds the best one."""

import logging

import pytest
from stress_studies import draw_study, load_hand_foot_study

import ordmark
from ordmark.estimation import fit_problem
from ordmark.fits import prepare_problem
from ordmark.spec import Method


@pytest.mark.slow
def test_fit_finds_optimum_at_large_sd_from_its_boundary():
    _, initial_model, true_model, data = draw_study(209)
    fit = ordmark.fit(initial_model, data)
    assert fit.estimates["sd(a)"] > 5
    assert fit.ofv == pytest.approx(ordmark.fit(true_model, data).ofv, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [{}, {"lower": 0}])
def test_fit_of_sojourn_finds_optimum_at_step_in_covariate(bounds):
    _, initial_model, _, data = draw_study(3419)

    def minimize_ofv(**parameters):
        model = ordmark.Model(parameters=parameters, outcome=initial_model.outcome, random=initial_model.random)
        return ordmark.fit(model, data).ofv

    better_step_ofv, worse_step_ofv = (
        minimize_ofv(slope={"value": 3, "fixed": True}, alpha_1={"value": -3 * step_location, "fixed": True})
        for step_location in (41, 57)
    )
    assert better_step_ofv < worse_step_ofv - 2
    assert minimize_ofv(slope={"value": 0.01, **bounds}) < better_step_ofv + 0.05


@pytest.mark.slow
def test_fit_of_sojourn_finds_best_threshold_for_unobserved_levels():
    _, initial_model, _, data = draw_study(525)
    parameters = {"slope": 0, "b_3": {"value": -1000, "fixed": True}}
    truncated_model = ordmark.Model(parameters=parameters, outcome=initial_model.outcome)
    fit = ordmark.fit(initial_model, data)
    assert fit.parameters["status"]["b_4"] == "boundary"
    assert fit.ofv < ordmark.fit(truncated_model, data).ofv - 0.1


@pytest.mark.slow
def test_fit_finds_optimum_without_weakly_determined_random_effect():
    _, initial_model, _, data = draw_study(7310)
    fixed_effects_model = ordmark.Model(
        parameters={"slope": 0}, outcome={"DV": {"family": "mctmm", "effect": "slope * X"}}
    )
    expected_ofv = ordmark.fit(fixed_effects_model, data).ofv
    assert ordmark.fit(initial_model, data).ofv == pytest.approx(expected_ofv, abs=0.01)


def test_fit_problem_logs_each_restart_and_skips_disabled_ones(caplog):
    _, initial_model, _, data = draw_study(7310)
    problem = prepare_problem(initial_model, data)
    options = {"covariance": "information", "check_exact": False}
    with caplog.at_level(logging.INFO, logger="ordmark"):
        reduced_fit = fit_problem(problem, Method(), **options, disabled_restarts=["remove_sd"])
        assert "remove_sd" not in caplog.text
        fit = fit_problem(problem, Method(), **options)
    assert "Restart remove_sd lowered the OFV" in caplog.text
    assert fit.ofv < reduced_fit.ofv - 0.1


@pytest.mark.slow
def test_fit_recovers_from_slope_that_changes_sign():
    fit = ordmark.fit(*load_hand_foot_study())
    assert fit.converged
    assert fit.estimates["slope"] < 0
