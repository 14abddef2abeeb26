"""Occasions restart time, chains and states, and share a subject's random effects, in every command."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import expm
from studies import (
    ALPHAS,
    TRUE_PARAMETERS,
    build_generator_matrix,
    compute_steady_state,
    compute_subject_log_likelihood,
    evaluate_ofv,
    make_mctmm_model,
    simulate_mctmm_data,
)

import ordmark
from ordmark.fits.loading import prepare_problem

QUADRATURE_NODES, QUADRATURE_WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
ROLES = {"occasion": "OCC"}
MODEL = make_mctmm_model("slope * X + eta", random={"eta": {"sd": 1.5}}, data=ROLES, levels=[0, 1, 2])
EXIT_MODEL = make_mctmm_model(
    parameters={**TRUE_PARAMETERS, "death.rate": 0.2}, data=ROLES, levels=[0, 1, 2], exit={"death": {}}
)


def make_crossover(subject_count, visit_count=4):
    """Return a study in which each subject has two occasions, whose times both start near 0."""
    data = simulate_mctmm_data(subject_count=2 * subject_count, visit_count=visit_count, sd=1)
    return data.assign(OCC=(data["ID"] - 1) % 2 + 1, ID=(data["ID"] + 1) // 2)


def compute_joint_weights(rows):
    """Return the prior weight times the likelihood of one subject's ``rows`` at each of `QUADRATURE_NODES`."""
    log_likelihoods = np.zeros(len(QUADRATURE_NODES))
    for node_index, node in enumerate(QUADRATURE_NODES):
        for _, occasion in rows.groupby("OCC"):
            effect = 0.8 * occasion["X"].to_numpy() + 1.5 * node
            log_likelihoods[node_index] += compute_subject_log_likelihood(occasion, effect)
    return QUADRATURE_WEIGHTS / QUADRATURE_WEIGHTS.sum() * np.exp(log_likelihoods)


@pytest.fixture(scope="module")
def fit():
    return ordmark.fit(MODEL, ordmark.simulate(MODEL, make_crossover(60), covariates=True))


def test_evaluate_shares_random_effects_and_restarts_the_chain():
    data = make_crossover(4)
    expected = sum(-2 * np.log(compute_joint_weights(rows).sum()) for _, rows in data.groupby("ID"))
    result = ordmark.evaluate(MODEL, data)
    assert result.ofv == pytest.approx(expected, abs=1e-3)
    assert result.n_subjects == 4
    assert evaluate_ofv(MODEL, data.sort_values("TIME")) == pytest.approx(expected, abs=1e-3)


def test_evaluate_matches_the_reference_crossover(shared):
    directory = shared / "faults/crossover"
    fields = ordmark.load_model(directory / "model.toml").model_dump(exclude_defaults=True)
    model = ordmark.Model(**fields, data=ROLES)
    assert evaluate_ofv(model, directory / "data.csv") == pytest.approx(213.05899, abs=1e-3)


def test_prepare_suggests_occasions_when_time_restarts():
    with pytest.raises(ordmark.InputError, match=r"goes back .* \[data\] occasion"):
        prepare_problem(make_mctmm_model(), make_crossover(2))


def test_evaluate_and_predict_restart_states_and_doses_in_each_occasion():
    def make_model(roles):
        return ordmark.Model(
            data=roles,
            parameters={"alpha_1": -1, "shift_from_1": 1, "k": 0.2},
            state={"A": {"derivative": "-k * A", "initial": "0.5", "cmt": 1}},
            outcome={"DV": {"family": "dtmm", "thresholds": "shared", "effect": "A"}},
        )

    occasion_rows = pd.DataFrame(
        {"TIME": [0, 0, 1, 2, 4], "DV": [0, None, 1, 1, 0], "AMT": [0, 1, 0, 0, 0], "ADDL": 9, "II": 1}
    )
    data = pd.concat(
        occasion_rows.assign(ID=subject, OCC=occasion, AMT=occasion_rows["AMT"] * dose)
        for subject, occasion, dose in [(1, "a", 1), (1, "b", 2), (2, "b", 3)]
    )
    separate_subjects = data.assign(ID=np.repeat(range(3), 5))
    assert evaluate_ofv(make_model(ROLES), data) == pytest.approx(evaluate_ofv(make_model({}), separate_subjects))
    expected = ordmark.predict(make_model({}), separate_subjects).probabilities["estimate"].to_numpy()
    assert ordmark.predict(make_model(ROLES), data).probabilities["estimate"].to_numpy() == pytest.approx(expected)


def test_simulate_shares_random_effects_across_occasions():
    design = pd.DataFrame({"ID": 1, "OCC": [1, 2], "TIME": 0, "X": 0})
    rows = ordmark.simulate(MODEL, design, replicates=20_000)
    scores = rows.pivot(index="replicate", columns="OCC", values="DV")
    probabilities = np.array([compute_steady_state(ALPHAS + 1.5 * node) for node in QUADRATURE_NODES])
    expected = (probabilities.T * QUADRATURE_WEIGHTS / QUADRATURE_WEIGHTS.sum()) @ probabilities
    assert pd.crosstab(scores[1], scores[2], normalize=True).to_numpy() == pytest.approx(expected, abs=0.01)


def test_simulate_ends_later_occasions_where_the_data_have_an_exit():
    data = pd.DataFrame({"ID": [1] * 4 + [2] * 4, "OCC": [1, 1, 2, 2] * 2, "TIME": [0, 3, 0, 3, 0, 3, 0, 1], "X": 0})
    rows = ordmark.simulate(EXIT_MODEL, data.assign(DV=[0] * 7 + ["death"]), replicates=200)
    is_death = rows["DV"] == "death"
    assert is_death.sum() > 100
    assert not (is_death & rows.duplicated(["replicate", "ID"], keep="last")).any()


@pytest.mark.slow
def test_exit_ends_later_occasions_in_simulation_and_data():
    data = pd.DataFrame({"ID": 1, "OCC": [1, 1, 2, 2], "TIME": [0, 3, 0, 3], "X": 0, "DV": 0})
    rows = ordmark.simulate(EXIT_MODEL, data, replicates=4000)
    is_death = rows["DV"] == "death"
    assert not (is_death & rows.duplicated("replicate", keep="last")).any()
    assert is_death.sum() / 4000 == pytest.approx(1 - np.exp(-1.2), abs=0.025)
    with pytest.raises(ordmark.InputError, match="a score follows the death"):
        prepare_problem(EXIT_MODEL, data.assign(DV=[0, "death", 0, 0]))
    checks = ordmark.check(EXIT_MODEL, data.assign(DV=[0, 1, 0, "death"]), replicates=20)
    assert checks.tables["exits"]["mean"].max() > 0


def test_predict_conditions_a_forecast_on_every_occasion():
    data = pd.DataFrame({"ID": 1, "OCC": [1, 1, 1, 2, 2], "TIME": [0, 3, 6, 0, 3], "X": 0.5, "DV": [2, 2, 2, 0, 1]})
    posterior = compute_joint_weights(data)
    generators = [build_generator_matrix(ALPHAS + 0.4 + 1.5 * node, 2) for node in QUADRATURE_NODES]
    expected = posterior @ [expm(generator * 3)[1] for generator in generators] / posterior.sum()
    forecast = ordmark.predict(MODEL, data, subject=1, until=6).probabilities.query("forecast")
    assert set(forecast["subject"]) == {"1 (OCC 2)"}
    assert forecast["estimate"].to_numpy() == pytest.approx(expected, abs=1e-3)


def test_save_keeps_occasions(fit, tmp_path):
    fit.save(tmp_path / "fit")
    assert ordmark.evaluate(tmp_path / "fit").ofv == pytest.approx(fit.ofv, abs=1e-3)


def test_check_accepts_the_true_model(fit):
    tables = ordmark.check(fit, by="OCC", replicates=100).tables
    assert tables["vpc"].eval("lower <= observed <= upper").mean() > 0.85
    assert stats.kstest(tables["residuals"]["residual"], "norm").pvalue > 0.001
    assert len(tables["random_effects"]) == 60


@pytest.mark.slow
def test_report_includes_a_fit_with_occasions(fit, tmp_path):
    assert "60 subjects" in ordmark.report(fit, out=tmp_path / "report.html", replicates=10).read_text()


def test_bootstrap_resamples_subjects_with_all_occasions():
    data = make_crossover(20)
    continued_data = data.assign(TIME=data["TIME"] + 100 * data["OCC"])
    with_occasions = ordmark.fit(make_mctmm_model(parameters={"slope": 0}, family="po", data=ROLES), data)
    without_occasions = ordmark.fit(make_mctmm_model(parameters={"slope": 0}, family="po"), continued_data)
    expected = ordmark.bootstrap(without_occasions, samples=4).draws
    pd.testing.assert_frame_equal(ordmark.bootstrap(with_occasions, samples=4).draws, expected, atol=1e-4)


def test_reestimate_simulates_subjects_with_all_occasions(fit):
    result = ordmark.reestimate(fit, replicates=2, subjects=90, method="laplace")
    assert result.table.set_index("parameter").loc["slope", "mean"] == pytest.approx(0.8, abs=0.4)


def test_simulate_on_design_has_one_occasion(fit):
    design = ordmark.Design(horizon=2, step=1, patients=5, population={"X": 0})
    assert len(ordmark.simulate(fit, design)) == 15


def test_explore_counts_subjects_and_no_transition_between_occasions():
    summary = ordmark.explore(make_crossover(5), model=MODEL).to_dict()
    assert summary["n_subjects"] == 5
    assert np.sum(summary["transitions"]) == 30


def test_prepare_rejects_a_mixture_with_occasions():
    with pytest.raises(ordmark.InputError, match=r"not supported with \[data\] occasion"):
        prepare_problem(make_mctmm_model(data=ROLES, unaffected=True), make_crossover(2))
