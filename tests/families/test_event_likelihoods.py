"""Dropout, death, onsets and mixtures, against SciPy's distributions and the Kolmogorov forward equations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from studies import (
    ALPHAS,
    TRUE_PARAMETERS,
    build_generator_matrix,
    compute_steady_state,
    evaluate_ofv,
    make_mctmm_model,
    simulate_mctmm_data,
)

import ordmark
from ordmark.fits.loading import prepare_problem
from ordmark.likelihood.conditional import ConditionalLikelihood

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

PO_PARAMETERS = {"alpha_1": 0.3, "b_2": -1.5, "slope": 0.8}
LOGITS = ALPHAS + 0.4  # with the slope 0.8 at X = 0.5
WEIBULL = stats.weibull_min(0.6, scale=9 / np.log(2) ** (1 / 0.6))  # median 9, shape 0.6

EXITS = {
    "death": {"hazard": "weibull", "median": "9", "shape": "0.6", "effect": "g * prev", "interval": "found dead"},
    "dropout": {"rate": "rate * (1 + prev)", "interval": "lost"},
}
EXIT_PARAMETERS = {"g": 0.7, "dropout.rate": 0.05}
EXIT_OUTCOME_KEYS = {"levels": [0, 1, 2], "exit": EXITS, "censored": "alive"}
FINAL_CELLS = ["death", "found dead", "dropout", "lost", "alive", 2]


def make_data(*subjects):
    """Return a data set with X = 0.5, from one list of pairs (time, cell) for each subject."""
    rows = [(subject_id, time, cell) for subject_id, records in enumerate(subjects) for time, cell in records]
    return pd.DataFrame(rows, columns=["ID", "TIME", "DV"]).assign(X=0.5)


def compute_subject_likelihoods(model, data):
    return np.exp(-ordmark.evaluate(model, data).subjects["ofv"].to_numpy() / 2)


@pytest.mark.parametrize(
    ("hazard", "parameters", "baseline"),
    [
        ("constant", {"rate": 0.1}, stats.expon(scale=10)),
        ("weibull", {"median": 9, "shape": 0.6}, WEIBULL),
        ("gompertz", {"rate": 0.05, "growth": 0.2}, stats.gompertz(0.25, scale=5)),
        ("log-logistic", {"median": 9, "shape": 2.5}, stats.fisk(2.5, scale=9)),
        ("a * t", {"a": 0.04}, stats.rayleigh(scale=5)),
    ],
)
def test_tte_matches_scipy_for_exact_censored_and_interval_times(hazard, parameters, baseline):
    data = make_data([(4, 1)], [(2, 0), (7, 0)], [(3, 0), (6, 2)], [(5, 2)])
    model = make_mctmm_model("X", parameters, family="tte", hazard=hazard, interval=2)
    hazard_ratio = np.exp(0.5)
    survival = {time: baseline.sf(time) ** hazard_ratio for time in range(3, 8)}
    density = survival[4] * hazard_ratio * baseline.pdf(4) / baseline.sf(4)
    expected = [density, survival[7], survival[3] - survival[6], 1 - survival[5]]
    assert compute_subject_likelihoods(model, data) == pytest.approx(expected, rel=1e-7)


def test_tte_conditions_on_delayed_entry():
    model = make_mctmm_model(None, {"median": 9, "shape": 0.6}, family="tte", hazard="weibull", first="condition")
    data = make_data([(2, 0), (5, 1)])
    assert compute_subject_likelihoods(model, data) == pytest.approx(WEIBULL.pdf(5) / WEIBULL.sf(2))


def compute_exit_hazards(time):
    """Return the hazards of `EXITS` at ``time``, with shape (level, exit)."""
    levels = np.arange(3)
    death_hazards = WEIBULL.pdf(time) / WEIBULL.sf(time) * np.exp(0.7 * levels)
    dropout_hazards = 0.05 * (1 + levels)
    return np.column_stack([death_hazards, dropout_hazards])


def solve_final_cell_likelihoods(generator, start_time):
    """Return the likelihood of each of `FINAL_CELLS` at time 6, from level 1 at ``start_time``."""

    def compute_derivative(root_time, probabilities):
        """The variable is the fifth root of time, which removes the pole of the Weibull hazard at 0."""
        hazards = compute_exit_hazards(root_time**5)
        at_risk = probabilities[:3]
        return 5 * root_time**4 * np.r_[at_risk @ generator - at_risk * hazards.sum(axis=1), at_risk @ hazards]

    root_interval = (start_time**0.2 + 1e-9, 6**0.2)
    solution = solve_ivp(compute_derivative, root_interval, np.eye(5)[1], rtol=1e-11, atol=1e-14)
    at_risk = solution.y[:3, -1]
    death_probability, dropout_probability = solution.y[3:, -1]
    death_density, dropout_density = at_risk @ compute_exit_hazards(6)
    return np.array([death_density, death_probability, dropout_density, dropout_probability, at_risk.sum(), at_risk[2]])


@pytest.mark.slow
@pytest.mark.parametrize("start_time", [0, 2])
def test_continuous_time_exits_depend_on_unobserved_score(start_time):
    model = make_mctmm_model(parameters=TRUE_PARAMETERS | EXIT_PARAMETERS, first="condition", **EXIT_OUTCOME_KEYS)
    data = make_data(*([(start_time, 1), (6, cell)] for cell in FINAL_CELLS))
    expected = solve_final_cell_likelihoods(build_generator_matrix(LOGITS, 2), start_time)
    assert compute_subject_likelihoods(model, data) == pytest.approx(expected, rel=2e-6)


def test_discrete_time_exits_depend_on_last_observed_score():
    parameters = PO_PARAMETERS | EXIT_PARAMETERS
    model = make_mctmm_model(parameters=parameters, family="po", first="condition", **EXIT_OUTCOME_KEYS)
    data = make_data(*([(2, 1), (6, cell)] for cell in FINAL_CELLS))
    expected = solve_final_cell_likelihoods(np.zeros((3, 3)), start_time=2)
    survival = expected[FINAL_CELLS.index("alive")]
    expected[-1] = survival * compute_steady_state(LOGITS)[2]
    assert compute_subject_likelihoods(model, data) == pytest.approx(expected, rel=2e-6)


def test_tte_depends_on_last_scores_of_two_outcomes():
    data = pd.DataFrame(
        {"ID": 1, "TIME": [0, 2, 3, 7], "A": [0, 2, None, None], "B": [1, None, 0, None], "OUT": [None, None, None, 1]}
    )
    graded_outcome = {"family": "po", "levels": [0, 1, 2]}
    model = ordmark.Model(
        parameters={"alpha_1": 0.3, "b_2": -1.5, "OUT.rate": 0.02},
        outcome={"A": graded_outcome, "B": graded_outcome, "OUT": {"family": "tte", "effect": "A.prev - 0.5 * B.prev"}},
    )
    hazards = 0.02 * np.exp([-0.5, 1.5, 2])  # in each of the three intervals
    event_density = np.exp(-hazards @ [2, 1, 4]) * hazards[2]
    score_probability = compute_steady_state(ALPHAS)[[0, 2, 1, 0]].prod()
    assert compute_subject_likelihoods(model, data) == pytest.approx(score_probability * event_density)


@pytest.mark.parametrize(
    ("markov", "parameters", "compute_matrix"),
    [
        ("mctmm", TRUE_PARAMETERS, lambda gap: expm(build_generator_matrix(LOGITS, 2) * gap)),
        (
            "dtmm",
            {**PO_PARAMETERS, "shift_from_1": 1, "shift_from_2": 2},
            lambda gap: np.array([compute_steady_state(LOGITS + shift) for shift in range(3)]),
        ),
    ],
)
def test_sojourn_matches_formula_with_change_point_and_varying_dose(markov, parameters, compute_matrix):
    def compute_survival(start_time, end_time, dose):
        times = np.array([start_time, end_time])
        early_cumulative_hazards = np.log(2) * (np.minimum(times, 4) / (9 / (1 + dose))) ** 0.6
        cumulative_hazards = early_cumulative_hazards * np.maximum(times / 4, 1) ** 0.2
        return np.exp(cumulative_hazards[0] - cumulative_hazards[1])

    data = make_data([(1, 0), (5, 0), (6, 0)], [(3, 0), (7, 2), (8, 0), (10, 0), (11, 1)])
    data["D"] = [0, 1, 1, 2, 0, 0, 0, 0]
    onset_keys = {"median": "9 / (1 + D)", "shape": 0.6, "change_point": 4, "shape_2": 0.2}
    model = make_mctmm_model(
        parameters=parameters, family="sojourn", markov=markov, step="visit", thresholds="shared", **onset_keys
    )
    from_lowest = compute_matrix(4)[0]
    onset_probability = (1 - compute_survival(3, 7, dose=0)) * from_lowest[2] / from_lowest[1:].sum()
    later_probability = compute_matrix(1)[2, 0] * compute_matrix(2)[0, 0] * compute_matrix(1)[0, 1]
    expected = [
        compute_survival(0, 1, dose=0) * compute_survival(1, 6, dose=1),
        compute_survival(0, 3, dose=2) * onset_probability * later_probability,
    ]
    assert compute_subject_likelihoods(model, data) == pytest.approx(expected, rel=1e-8)


def test_sojourn_requires_condition_rule_for_onset_at_time_zero():
    data = make_data([(0, 1), (1, 0), (2, 0)])
    parameters = {**PO_PARAMETERS, "median": 9, "shape": 1}
    outcome_keys = {"family": "sojourn", "markov": "po", "levels": [0, 1, 2]}
    with pytest.raises(ordmark.InputError, match=r'too early.*"condition"'):
        evaluate_ofv(make_mctmm_model(parameters=parameters, **outcome_keys), data)
    model = make_mctmm_model(parameters=parameters, first="condition", **outcome_keys)
    assert compute_subject_likelihoods(model, data) == pytest.approx(compute_steady_state(LOGITS)[0] ** 2)


def test_fit_estimates_change_point_by_profiling():
    cumulative_hazards = np.random.default_rng(0).exponential(size=1500)
    times = np.where(cumulative_hazards < 0.6, cumulative_hazards / 0.1, 6 * (cumulative_hazards / 0.6) ** 4)
    last_rows = pd.DataFrame({"ID": range(1500), "TIME": np.ceil(times).clip(max=30), "DV": np.where(times < 30, 2, 0)})
    rows_before_event = last_rows.query("DV == 2").assign(TIME=lambda frame: frame["TIME"] - 1, DV=0)
    model = make_mctmm_model(None, {}, family="tte", hazard="weibull", change_point=True, interval=2)
    fit = ordmark.fit(model, pd.concat([rows_before_event, last_rows]))
    assert fit.estimates["change_point"] == pytest.approx(6, abs=0.5)
    assert fit.parameters["status"].tolist() == ["estimated", "estimated", "profiled", "estimated"]
    assert ordmark.profile(fit, "change_point", values=[4, 5.5, 6, 6.5, 9]).table["delta_ofv"].min() > -0.01


def test_fit_keeps_change_point_away_from_single_exact_events():
    cumulative_hazards = np.random.default_rng(1).exponential(size=80)
    times = np.where(cumulative_hazards < 0.5, 20 * cumulative_hazards, 10 * (2 * cumulative_hazards) ** 2.5)
    data = pd.DataFrame({"ID": range(80), "TIME": np.minimum(times, 40).round(3), "DV": (times < 40).astype(int)})
    fit = ordmark.fit(make_mctmm_model("0", {}, family="tte", hazard="weibull", change_point=True), data)
    assert 5 < fit.estimates["change_point"] < 20
    assert fit.estimates["shape"] == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize("family", ["po", "mctmm", "dtmm", "sojourn"])
def test_unaffected_fraction_mixes_subject_likelihoods(family):
    data = make_data([(1, 0), (3, 0), (4, "dropout")], [(1, 0), (3, 0)], [(1, 0), (2, 2)])
    exits = {"dropout": {"rate": "0.1 * (1 + prev)"}}
    keys = {"random": {"eta": {"sd": 1}}, "family": family, "levels": [0, 1, 2], "first": 0, "step": 1, "exit": exits}
    affected_model = make_mctmm_model("slope * X + eta", {"slope": 0.8}, **keys)
    mixture_model = make_mctmm_model("slope * X + eta", {"slope": 0.8, "unaffected": 0.3}, unaffected=True, **keys)
    unaffected_likelihoods = np.array([0.1 * np.exp(-0.4), np.exp(-0.3), 0])
    expected = 0.7 * compute_subject_likelihoods(affected_model, data) + 0.3 * unaffected_likelihoods
    assert compute_subject_likelihoods(mixture_model, data) == pytest.approx(expected, rel=1e-4)


def test_fit_recovers_unaffected_fraction():
    data = simulate_mctmm_data(subject_count=150)
    data.loc[data["ID"] % 5 <= 1, "DV"] = 0
    fit = ordmark.fit(make_mctmm_model(unaffected=True), data)
    assert abs(fit.estimates["unaffected"] - 0.4) < fit.parameters.loc["unaffected", "se"] < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    "family_keys", [{}, {"family": "dtmm"}, {"family": "sojourn", "markov": "ctmm", "first": 0}], ids=str
)
def test_gradient_matches_finite_differences_with_exits_sets_and_mixture(family_keys):
    subjects = [
        [(1, 0), (2, second_cell), (3, third_cell), (6, final_cell)]
        for final_cell in FINAL_CELLS
        for second_cell, third_cell in ((0, 0), (1, "1+"))
    ]
    keys = {**EXIT_OUTCOME_KEYS, "sets": {"1+": [1, 2]}, "unaffected": True, **family_keys}
    if family_keys:  # in these families a hazard's prev is the last observed score, which must not be a set
        keys["exit"] = {"death": EXITS["death"] | {"effect": "g * X"}, "dropout": {"interval": "lost"}}
    model = make_mctmm_model("slope * X + eta", {"slope": 0.8, **EXIT_PARAMETERS}, {"eta": {}}, **keys)
    problem = prepare_problem(model, make_data(*subjects))
    likelihood = ConditionalLikelihood(problem)

    def evaluate_likelihood(params_and_eta):
        """Return the log-likelihood and the gradient of each subject."""
        return likelihood(params_and_eta[:-1], np.arange(12), np.full((12, 1), params_and_eta[-1]))

    point = np.r_[problem.parameter_space.initial_values, 0.3]
    central_differences = [
        (evaluate_likelihood(point + step)[0] - evaluate_likelihood(point - step)[0]) / 2e-6
        for step in 1e-6 * np.eye(len(point))
    ]
    gradients = evaluate_likelihood(point)[1]
    assert gradients == pytest.approx(np.transpose(central_differences), abs=1e-5)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([(0, 0), (1, "death"), (2, 1)], "positions 1 and 2, subject 0: a score follows the death"),
        ([(0, "death")], "first score must be a single level"),
        ([(0, 0), (1, 1), (1, "found dead")], "a change takes time"),
    ],
)
def test_evaluate_rejects_impossible_exit_records(records, message):
    model = make_mctmm_model(parameters=TRUE_PARAMETERS | EXIT_PARAMETERS, levels=[0, 1, 2], exit=EXITS)
    with pytest.raises(ordmark.InputError, match=message):
        evaluate_ofv(model, make_data(records))


def test_evaluate_rejects_tte_data_without_censoring_rows():
    data = pd.DataFrame({"ID": [1, 1, 2, 2], "TIME": [1, 2, 1, 2], "DV": [None, 1, None, None]})
    with pytest.raises(ordmark.InputError, match="how long subjects without the event"):
        ordmark.evaluate(ordmark.Model(outcome={"DV": {"family": "tte"}}), data)


def test_prev_of_another_outcome_ignores_row_order_within_visit():
    common_keys = {"family": "po", "levels": [0, 1], "first": 0, "column": "DV"}
    outcomes = {"a": {**common_keys, "dvid": 1}, "b": {**common_keys, "dvid": 2, "effect": "6 * a.prev - 3"}}
    model = ordmark.Model(parameters={"alpha_1": 0}, outcome=outcomes)
    rows = pd.DataFrame({"ID": 1, "TIME": [1, 1, 2, 2], "DVID": [1, 2, 1, 2], "DV": [1, 0, 0, 1]})
    for data in (rows, rows.iloc[[1, 0, 3, 2]]):
        assert ordmark.evaluate(model, data).ofv == pytest.approx(4 * np.log(2) + 4 * np.log1p(np.exp(-3)))
        simulated = ordmark.simulate(model, data, replicates=500).query("TIME == 1 and DVID == 2")
        assert simulated["DV"].mean() < 0.1


@pytest.mark.parametrize(
    ("outcome_keys", "message"),
    [
        ({"family": "po", "exit": {"death": {}}}, "no cell of DV is 'death'"),
        ({"family": "sojourn", "markov": "ctmm", "hazard": "constant", "rate": "2 * rate"}, "onset's rate or"),
    ],
)
def test_evaluate_rejects_ambiguous_event(outcome_keys, message):
    data = pd.DataFrame({"ID": 1, "TIME": [1, 2], "DV": [0, 2]})
    with pytest.raises(ordmark.InputError, match=message):
        ordmark.evaluate(ordmark.Model(outcome={"DV": outcome_keys}), data)
