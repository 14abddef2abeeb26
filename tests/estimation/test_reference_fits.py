"""Fits from default initial values, against NONMEM, R (ordinal, lme4, msm), TMB and dense grids."""

import numpy as np
import pytest
from cases import HAND_FOOT_FINAL_MODEL, NONMEM_RUNS, R_CASES, fit_r_case, reproduce_nonmem_run
from studies import EXAMPLES_DIRECTORY

import ordmark


@pytest.mark.slow
@pytest.mark.parametrize("name", R_CASES)
def test_fit_matches_r(shared, name):
    reference, fit, table = fit_r_case(shared, name)
    assert fit.converged
    assert fit.n_observations == reference["rows_scored"]
    assert fit.ofv == pytest.approx(reference["ofv"], abs=0.001)
    assert ((table["our_estimate"] - table["estimate"]).abs() < 0.02 * table["se"]).all()
    assert table["our_se"].to_numpy() == pytest.approx(table["se"].to_numpy(), rel=0.01)


@pytest.mark.parametrize("name", NONMEM_RUNS)
def test_ofv_matches_nonmem(shared, name):
    assert reproduce_nonmem_run(shared, name).ofv == pytest.approx(NONMEM_RUNS[name].confirmed_ofv, abs=0.001)


@pytest.mark.parametrize(
    ("initial_run_name", "final_model", "exact_ofv"),
    [
        ("pimasertib, start", NONMEM_RUNS["pimasertib, final"].model, 2350.2364),
        pytest.param("hfs_dtmm, start", HAND_FOOT_FINAL_MODEL, 11151.54, marks=pytest.mark.slow),
    ],
    ids=["pimasertib", "hfs_dtmm"],
)
def test_fit_has_lower_exact_ofv_than_nonmem_estimates(shared, initial_run_name, final_model, exact_ofv):
    initial_run = NONMEM_RUNS[initial_run_name]
    data = initial_run.load_data(shared)
    assert ordmark.evaluate(final_model, data).ofv == pytest.approx(exact_ofv, abs=0.05)
    fit = ordmark.fit(initial_run.model, data)
    assert fit.converged
    assert fit.ofv < exact_ofv


def test_fit_flags_unbounded_rates(shared):
    fit = ordmark.fit(ordmark.Model(outcome={"y": {"family": "ctmm"}}), shared / "reference/r/data/cows.csv")
    assert fit.parameters.query("status == 'unbounded'").index.tolist() == ["rate_1_2", "rate_2_1"]
    assert fit.parameters["se"].notna().sum() == 4


@pytest.mark.slow
def test_fit_of_sojourn_model_removes_spurious_variance_of_plain_dtmm(shared):
    data_path = shared / "bench/sojourn.csv"
    published_model = ordmark.load_model(EXAMPLES_DIRECTORY / "sojourn.toml")
    published_ofv = 6029.916
    assert ordmark.evaluate(published_model, data_path).ofv == pytest.approx(published_ofv, abs=0.05)

    parameters = {
        "emax": {"value": 0.5, "lower": 0, "upper": 1},
        "ed50": {"value": 200, "lower": 0},
        "slope": 0,
        "hill": {"value": 1, "lower": 0},
        "change_point": published_model.parameters["change_point"],
        "lambda": published_model.parameters["lambda"],
    }
    sojourn_model = ordmark.Model(parameters=parameters, random={"eta": {}}, outcome=published_model.outcome)
    sojourn_fit = ordmark.fit(sojourn_model, data_path)
    assert sojourn_fit.converged
    assert sojourn_fit.ofv < published_ofv
    assert sojourn_fit.parameters.loc["emax", "status"] == "boundary"
    assert sojourn_fit.estimates["sd(eta)"] < 1
    assert sojourn_fit.random_effects.loc["eta", "p_value"] > 0.1

    dtmm_outcome = {"family": "dtmm", "first": 0, "effect": "slope * DOSE + eta"}
    dtmm_model = ordmark.Model(parameters={"slope": 0}, random={"eta": {}}, outcome={"DV": dtmm_outcome})
    dtmm_fit = ordmark.fit(dtmm_model, data_path)
    assert dtmm_fit.estimates["sd(eta)"] > 2
    assert dtmm_fit.random_effects.loc["eta", "p_value"] < 1e-10


@pytest.mark.parametrize(
    ("covariance", "expected_errors"),
    [("information", [0.17349, 0.10302, 0.07480, 0.30273]), ("sandwich", [0.17502, 0.14973, 0.07674, 0.31456])],
)
def test_fit_of_proportional_odds_matches_nonmem(shared, covariance, expected_errors):
    data_path = shared / "reference/nonmem/psn_po/data.csv"
    fit = ordmark.fit(NONMEM_RUNS["psn_po"].model, data_path, method="laplace", covariance=covariance)
    assert (fit.n_subjects, fit.n_observations) == (48, 384)
    assert fit.ofv == pytest.approx(931.1036899, abs=0.001)
    delta_method_factors = [1, 1, 1, 2 * fit.estimates["sd(eta)"]]  # NONMEM estimates the variance, not the SD
    assert fit.parameters["se"].to_numpy() * delta_method_factors == pytest.approx(expected_errors, rel=0.01)
    eta_row = fit.random_effects.loc["eta"]
    assert eta_row["etabar"] == pytest.approx(0.0095907, abs=2e-4)
    assert eta_row[["se", "p_value", "shrinkage"]].to_numpy() == pytest.approx([0.10377, 0.92636, 20.409], rel=0.002)


def test_fit_of_mctmm_matches_nonmem(shared):
    fit = reproduce_nonmem_run(shared, "mctmm_3state")
    expected = {"alpha_1": 0.440238, "b_2": -np.exp(0.506227), "met": np.exp(0.637929), "slope": 1.064567}
    assert fit.estimates == pytest.approx(expected, rel=0.002)


def test_fit_by_laplace_matches_tmb(shared):
    fit = ordmark.fit(shared / "bench/race.toml", shared / "bench/race.csv", method="laplace")
    assert fit.ofv == pytest.approx(7476.2204, abs=0.01)
    table = fit.parameters
    is_natural_scale = table.index.isin(["alpha_1", "slope"])  # TMB estimates the logs of the others
    standard_errors = table["se"].where(is_natural_scale, table["rse"] / 100)
    expected_errors = [0.161649, 0.079457, 0.09999, 0.102973, 0.417197, 0.321635, 0.099251]
    assert standard_errors.to_numpy() == pytest.approx(expected_errors, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "exact_ofv", "tolerance", "laplace_ofv"),
    [
        ("fatigue", 6471.274, 0.1, 6487),
        ("hfs", 3766.235, 0.1, 3706),
        pytest.param("likert", 33059.8, 0.6, 33130, marks=pytest.mark.slow),
    ],
)
def test_evaluate_of_published_model_matches_exact_ofv(shared, study, exact_ofv, tolerance, laplace_ofv):
    model_path = shared / f"bench/{study}.toml"
    data_path = shared / f"bench/{study}.csv"
    result = ordmark.evaluate(model_path, data_path)
    assert result.ofv == pytest.approx(exact_ofv, abs=tolerance)
    assert 0 < result.ofv_error < tolerance
    assert ordmark.evaluate(model_path, data_path, method="laplace").ofv == pytest.approx(laplace_ofv, abs=1)


@pytest.mark.parametrize(
    ("study", "minimum_ofv"), [("fatigue", 6463.40), pytest.param("hfs", 3761.38, marks=pytest.mark.slow)]
)
def test_fit_from_naive_initial_values_reaches_exact_optimum(shared, study, minimum_ofv):
    fit = ordmark.fit(shared / "bench/fatigue_start.toml", shared / f"bench/{study}.csv")
    assert fit.converged
    assert fit.ofv == pytest.approx(minimum_ofv, abs=0.1)
    assert fit.parameters["se"].notna().all()
