"""Each family's likelihood, against formulas written here with SciPy, and against equivalent models."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm, null_space
from scipy.special import expit, factorial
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

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

DATA = simulate_mctmm_data(subject_count=12)
PO_PARAMETERS = {"alpha_1": 0.3, "b_2": -1.5, "slope": 0.8}
DTMM_LOGITS = np.array([[0.5, -1.0], [1.5, -0.5], [2.0, 1.0]])  # (previous score, threshold)
DTMM_PARAMETERS = {
    **{f"alpha_1_from_{level}": logits[0] for level, logits in enumerate(DTMM_LOGITS)},
    **{f"b_2_from_{level}": logits[1] - logits[0] for level, logits in enumerate(DTMM_LOGITS)},
    "slope": 0.8,
}
CTMM_RATES = {"rate_0_1": 0.3, "rate_1_0": 0.5, "rate_1_2": 0.2, "rate_2_1": 0.7}


def compute_forward_ofv(data, compute_matrix, compute_first=None, sets=None):
    """Return the OFV of ``data`` by the forward recursion.

    ``compute_matrix(row, gap)`` gives each transition matrix. ``compute_first(row)`` gives the distribution of a first
    score, which is otherwise conditioned on. ``sets`` maps a cell to the levels that it allows.
    """
    log_likelihood = 0
    for _, rows in data.groupby("ID"):
        filtered = None
        for row, gap in zip(rows.itertuples(), rows["TIME"].diff(), strict=True):
            if filtered is not None:
                predicted = filtered @ compute_matrix(row, gap)
            elif compute_first:
                predicted = compute_first(row)
            else:
                predicted = 1.0
            is_allowed = np.isin(range(3), (sets or {}).get(row.DV, row.DV))
            joint = predicted * is_allowed
            log_likelihood += np.log(joint.sum())
            filtered = joint / joint.sum()
    return -2 * log_likelihood


def compute_po_matrix(row, gap):
    return np.tile(compute_steady_state(ALPHAS + 0.8 * row.X), (3, 1))


def compute_dtmm_matrix(row, gap=None):
    return np.array([compute_steady_state(logits + 0.8 * row.X) for logits in DTMM_LOGITS])


def build_ctmm_generator(row, rate_0_2=0.0):
    rates = np.array([[0, 0.3, rate_0_2], [0.5, 0, 0.2], [0, 0.7, 0]])
    rates += np.triu(rates) * np.expm1(0.8 * row.X)
    return rates - np.diag(rates.sum(axis=1))


def solve_stationary_distribution(generator):
    vector = null_space(generator.T)[:, 0]
    return vector / vector.sum()


@pytest.mark.parametrize(
    ("first", "compute_first"),
    [
        ("condition", None),
        ("same", lambda row: compute_dtmm_matrix(row)[row.DV]),
        (0, lambda row: compute_dtmm_matrix(row)[0]),
        ("steady", lambda row: solve_stationary_distribution(compute_dtmm_matrix(row) - np.eye(3))),
    ],
)
def test_dtmm_matches_forward_recursion_under_each_first_rule(first, compute_first):
    model = make_mctmm_model(parameters=DTMM_PARAMETERS, family="dtmm", first=first, step="visit")
    result = ordmark.evaluate(model, DATA)
    assert result.ofv == pytest.approx(compute_forward_ofv(DATA, compute_dtmm_matrix, compute_first), abs=1e-9)
    assert not result.notes


@pytest.mark.parametrize(
    ("first", "compute_first"),
    [("condition", None), ("steady", lambda row: solve_stationary_distribution(build_ctmm_generator(row, 0.05)))],
)
def test_ctmm_matches_forward_recursion_with_non_adjacent_transition(first, compute_first):
    moves = [[0, 1], [1, 0], [1, 2], [2, 1], [0, 2]]
    parameters = {**CTMM_RATES, "rate_0_2": 0.05, "slope": 0.8}
    model = make_mctmm_model(parameters=parameters, family="ctmm", moves=moves, first=first)
    expected = compute_forward_ofv(DATA, lambda row, gap: expm(build_ctmm_generator(row, 0.05) * gap), compute_first)
    assert evaluate_ofv(model, DATA) == pytest.approx(expected)


def test_ctmm_keeps_slow_transitions_accurate_beside_very_fast_ones():
    data = pd.DataFrame({"ID": 1, "TIME": [0, 2], "DV": [0, 2]})
    model = make_mctmm_model("0", {**CTMM_RATES, "rate_1_2": 3e12, "rate_2_1": 1e12}, family="ctmm")
    # Levels 1 and 2 equilibrate at once, in the ratio 1 : 3, and act as one state.
    lumped_matrix = expm(2 * np.array([[-0.3, 0.3], [0.5 / 4, -0.5 / 4]]))
    assert np.exp(-evaluate_ofv(model, data) / 2) == pytest.approx(lumped_matrix[0, 1] * 3 / 4, rel=1e-8)


@pytest.mark.parametrize(
    ("family", "parameters", "compute_matrix"),
    [
        ("po", PO_PARAMETERS, compute_po_matrix),
        ("dtmm", DTMM_PARAMETERS, compute_dtmm_matrix),
        ("mctmm", TRUE_PARAMETERS, lambda row, gap: expm(build_generator_matrix(ALPHAS + 0.8 * row.X, 2) * gap)),
        ("ctmm", {**CTMM_RATES, "slope": 0.8}, lambda row, gap: expm(build_ctmm_generator(row) * gap)),
    ],
)
def test_set_scores_match_forward_recursion(family, parameters, compute_matrix):
    is_later_visit = DATA.index % 8 > 0
    scores = DATA["DV"].mask(is_later_visit & (DATA["DV"] > 0) & (DATA.index % 3 > 0), 7)
    scores = scores.mask(is_later_visit & (DATA.index % 5 == 0), 9)
    data = DATA.assign(DV=scores)
    model = make_mctmm_model(
        parameters=parameters, family=family, first="condition", step="visit", sets={"7": [1, 2], "9": [0, 1, 2]}
    )
    expected = compute_forward_ofv(data, compute_matrix, sets={7: [1, 2], 9: [0, 1, 2]})
    assert evaluate_ofv(model, data) == pytest.approx(expected, abs=1e-7)


def test_long_run_of_set_scores_does_not_underflow():
    data = pd.DataFrame({"ID": 1, "TIME": range(1500), "DV": [0] + [7] * 1499, "X": -4.0})
    model = make_mctmm_model(
        parameters=DTMM_PARAMETERS, family="dtmm", first="condition", levels=[0, 1, 2], sets={"7": [1, 2]}
    )
    ofv = evaluate_ofv(model, data)
    assert ofv > 2000
    assert ofv == pytest.approx(compute_forward_ofv(data, compute_dtmm_matrix, sets={7: [1, 2]}))


@settings(max_examples=15)
@given(st.floats(-4, 4), st.floats(-4, -0.1), st.floats(0.2, 20), st.floats(0.2, 20))
def test_mctmm_with_separate_mets_equals_neighbour_ctmm(alpha_1, b_2, met_0_1, met_1_2):
    pi = compute_steady_state(np.array([alpha_1, alpha_1 + b_2]))
    rates = {}
    for level, met in enumerate([met_0_1, met_1_2]):
        rate_scale = 1 / (pi[level] + pi[level + 1]) / met
        rates[f"rate_{level}_{level + 1}"] = pi[level + 1] * rate_scale
        rates[f"rate_{level + 1}_{level}"] = pi[level] * rate_scale
    parameters = {"alpha_1": alpha_1, "b_2": b_2, "met_0_1": met_0_1, "met_1_2": met_1_2}
    mctmm = make_mctmm_model("0", parameters, mets="separate", met="met * exp(X)")
    ctmm = make_mctmm_model("0", rates, family="ctmm", rate="rate / exp(X)", first="steady")
    assert evaluate_ofv(mctmm, DATA) == pytest.approx(evaluate_ofv(ctmm, DATA), rel=1e-8)


def test_markov_families_fit_equally_with_two_levels_and_regular_visits():
    data = simulate_mctmm_data(met=4)
    data["TIME"] = data.groupby("ID").cumcount()
    data["DV"] = data["DV"].clip(upper=1)
    fits = {
        family: ordmark.fit(make_mctmm_model("0", {}, family=family, first="condition"), data)
        for family in ("ctmm", "dtmm", "mctmm")
    }
    assert fits["dtmm"].ofv == pytest.approx(fits["ctmm"].ofv, abs=1e-5)
    assert fits["mctmm"].ofv == pytest.approx(fits["ctmm"].ofv, abs=1e-5)
    assert not fits["dtmm"].notes


@pytest.mark.parametrize(
    ("family", "parameters"), [("po", PO_PARAMETERS), ("mctmm", TRUE_PARAMETERS), ("dtmm", DTMM_PARAMETERS)]
)
def test_differential_odds_without_fading_equal_proportional_odds(family, parameters):
    keys = {"family": family, "step": "visit"}
    differential_model = make_mctmm_model("0", {**parameters, "fade_2": 40}, differential="slope * X", **keys)
    expected = evaluate_ofv(make_mctmm_model(parameters=parameters, **keys), DATA)
    assert evaluate_ofv(differential_model, DATA) == pytest.approx(expected, abs=1e-9)


def make_non_proportional_model(arm_effect):
    parameters = {"alpha_1": 0.3, "b_2": -1.5, "fade_2": 0.4, "g": arm_effect}
    return make_mctmm_model("X", parameters, family="po", differential="g * ARM", partial=["0", "0.1 * X"])


def test_differential_and_partial_effects_are_additive():
    def compute_probabilities(row):
        return compute_steady_state(ALPHAS + row.X * np.array([1, 1.1]) + 2 * row.ARM * np.array([1, expit(0.4)]))

    def compute_matrix(row, gap):
        return np.tile(compute_probabilities(row), (3, 1))

    expected = compute_forward_ofv(DATA, compute_matrix, compute_first=compute_probabilities)
    assert evaluate_ofv(make_non_proportional_model(arm_effect=2), DATA) == pytest.approx(expected)


def test_evaluate_rejects_crossing_cumulative_probabilities():
    with pytest.raises(ordmark.InputError, match=r"subject 1: .*cumulative probabilities cross"):
        evaluate_ofv(make_non_proportional_model(arm_effect=-6), DATA)


def test_count_matches_formula_for_every_pair_of_scores():
    counts = np.arange(11)
    mean = 10 * expit(np.log(6 / 4) + 0.3)
    d = -0.4 * mean / (10 - mean)
    a = mean * (1 - d)
    weights = a * (a + counts * d) ** (counts - 1) * np.exp(-a - counts * d) / factorial(counts)
    count_probabilities = weights / weights.sum()

    def compute_next_probabilities(previous):
        extra_mass = np.where(counts == previous, 0.3, 0)
        for distance, fraction in enumerate([0.5, 0.2, 0.1], start=1):
            remaining_mass = 1 - extra_mass.sum()
            extra_mass += np.where(abs(counts - previous) == distance, remaining_mass * fraction / 2, 0)
        return (1 - extra_mass.sum()) * count_probabilities + extra_mass

    pairs = np.indices((11, 11)).reshape(2, -1).T
    data = pd.DataFrame({"ID": np.arange(121).repeat(2), "DV": pairs.ravel()})
    parameters = {"mean": 6, "dispersion": 0.4, "stay": 0.3, "move_1": 0.5, "move_2": 0.2, "move_3": 0.1}
    subject_ofvs = ordmark.evaluate(make_mctmm_model("0.3", parameters, family="count"), data).subjects["ofv"]
    likelihoods = [count_probabilities[first] * compute_next_probabilities(first)[second] for first, second in pairs]
    assert subject_ofvs.to_numpy() == pytest.approx(-2 * np.log(likelihoods))


def test_custom_probabilities_reproduce_proportional_odds():
    definitions = {"high": "expit(a - 1.5 + 0.8 * X)", "any": "expit(a + 0.8 * X)"}
    probabilities = ["1 - any", "any - high", "high"]
    model = make_mctmm_model(None, {"a": 0.3}, define=definitions, family="custom", probabilities=probabilities)
    assert evaluate_ofv(model, DATA) == pytest.approx(evaluate_ofv(make_mctmm_model(family="po"), DATA))


def test_evaluate_rejects_custom_probabilities_normalized_only_at_initial_values():
    model = make_mctmm_model(None, {"a": 0.5, "b": 0.25}, family="custom", probabilities=["a", "b", "b"])
    with pytest.raises(ordmark.InputError, match="must add up to 1 at any values"):
        evaluate_ofv(model, DATA)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["po", "dtmm", "ctmm", "sojourn"])
def test_fit_converges_after_changing_only_family_key(family, tmp_path):
    model = make_mctmm_model("slope * X + eta", random={"eta": {}}, met="met * exp(ARM)", family=family, step="visit")
    fit = ordmark.fit(model, simulate_mctmm_data(sd=1, met=0.7))
    assert fit.converged
    assert fit.estimates["slope"] > 2 * fit.parameters.loc["slope", "se"]
    fit.save(tmp_path / "fit")
    assert ordmark.evaluate(tmp_path / "fit").ofv == pytest.approx(fit.ofv, abs=1e-3)


def test_fit_flags_dtmm_parameters_of_unobserved_level():
    model = make_mctmm_model(parameters={"slope": 0}, family="dtmm", step="visit", levels=[0, 1, 2])
    fit = ordmark.fit(model, simulate_mctmm_data().query("DV < 2"))
    statuses = fit.parameters["status"]
    assert set(statuses[["alpha_1_from_2", "b_2_from_2"]]) == {"not identifiable"}
    assert set(statuses[["b_2_from_0", "b_2_from_1"]]) == {"unbounded"}
    assert fit.parameters.loc[["alpha_1_from_0", "alpha_1_from_1", "slope"], "se"].notna().all()


def test_item_response_model_integrates_over_shared_latent_variable():
    def compute_item_likelihood(rows, effect):
        generator = build_generator_matrix(ALPHAS + effect, 2)
        steady_state = compute_steady_state(ALPHAS + effect)
        return np.exp(-compute_forward_ofv(rows, lambda row, gap: expm(generator * gap), lambda row: steady_state) / 2)

    data = DATA.assign(OTHER=simulate_mctmm_data(subject_count=12, seed=5)["DV"]).query("ID == 1")
    second_item = data.assign(DV=data["OTHER"])
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    likelihoods = [compute_item_likelihood(data, eta) * compute_item_likelihood(second_item, eta / 2) for eta in nodes]
    model = ordmark.Model(
        parameters={"met": 2, "alpha_1": 0.3, "DV.b_2": -1.5, "OTHER.b_2": -1.5},
        random={"eta": {"sd": 1}},
        outcome={
            "DV": {"family": "mctmm", "levels": [0, 1, 2], "effect": "1 * eta"},
            "OTHER": {"family": "mctmm", "levels": [0, 1, 2], "effect": "0.5 * eta"},
        },
    )
    assert evaluate_ofv(model, data) == pytest.approx(-2 * np.log(weights @ likelihoods / weights.sum()), abs=1e-4)


@pytest.mark.parametrize(
    ("outcome_keys", "message"),
    [
        ({"family": "ctmm", "moves": [[0, 1], [1, 2]]}, r"positions \d+ and \d+, subject \d+: no moves lead from"),
        ({"family": "ctmm", "moves": [[0, 3]]}, r"moves: \[0, 3\] must be two different positions"),
        ({"family": "ctmm", "rate_0_2": "1"}, "rate_0_2: the model has no such rate"),
        ({"family": "ctmm", "rate_0_1": "-1"}, "rate_0_1 is -1, but must be 0 or above"),
        ({"met_0_1": "1"}, 'mets = "separate"'),
        ({"partial": ["X"]}, "one expression for each of the 2 thresholds"),
        ({"family": "sojourn", "markov": "tte"}, "cannot follow an onset"),
        ({"sets": {"1": [1, 2]}, "levels": [0, 1, 2]}, "two meanings"),
    ],
)
def test_evaluate_reports_location_of_invalid_family_key(outcome_keys, message):
    with pytest.raises(ordmark.InputError, match=message):
        evaluate_ofv(make_mctmm_model(**outcome_keys), DATA)
