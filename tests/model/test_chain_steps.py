"""The steps of discrete-time chains across gaps, and first-score rules, against products of matrices."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from studies import ALPHAS, compute_steady_state, evaluate_ofv, make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.fits.account import build_account
from ordmark.fits.loading import prepare_problem
from ordmark.likelihood import compression, pooling
from ordmark.likelihood.conditional import ConditionalLikelihood

PARAMETERS = {"alpha_1": 0.3, "b_2": -1.5, "shift_from_1": 1.5, "shift_from_2": 3}
LEVELS = [0, 1, 2]


def make_model(effect="0", data=None, **outcome_keys):
    """Return a DTMM with shared thresholds on `LEVELS`, whose outcome section also gets ``outcome_keys``."""
    outcome = {"family": "dtmm", "thresholds": "shared", "levels": LEVELS, **outcome_keys}
    return make_mctmm_model(effect, PARAMETERS, data=data, **outcome)


def compute_transition_matrix(*effects):
    """Return the transition matrix over one step for each of ``effects``."""
    product = np.eye(3)
    for effect in effects:
        product = product @ np.array([compute_steady_state(ALPHAS + effect + 1.5 * previous) for previous in LEVELS])
    return product


def make_data(times, scores=0, **columns):
    return pd.DataFrame({"ID": 1, "TIME": times, "DV": scores, **columns})


def build_outcome_account(model, data):
    """Return the account of the only outcome of ``model`` on ``data``."""
    return build_account(prepare_problem(model, data)).outcomes[0]


def test_evaluate_takes_a_31_day_gap_as_31_steps():
    matrix = compute_transition_matrix(0)
    expected = matrix[0, 1] * matrix[1, 1] * np.linalg.matrix_power(matrix, 31)[1, 0] * matrix[0, 2]
    result = ordmark.evaluate(make_model(), make_data([0, 1, 2, 33, 34], [0, 1, 1, 0, 2]))
    assert result.ofv == pytest.approx(-2 * np.log(expected))
    assert result.account.outcomes[0].first == "condition"
    assert result.account.outcomes[0].step == 1
    assert not result.notes


def test_fit_recovers_a_daily_probability_across_a_31_day_gap():
    rng = np.random.default_rng(0)
    scores = np.zeros((3000, 52), dtype=int)
    for day in range(1, 52):
        scores[:, day] = rng.random(3000) < np.where(scores[:, day - 1], 0.95, 0.02)
    subjects, days = np.indices(scores.shape).reshape(2, -1)
    data = pd.DataFrame({"ID": subjects, "TIME": days, "DV": scores.ravel()}).query("TIME <= 10 or TIME >= 41")
    fit = ordmark.fit(make_mctmm_model("0", {}, family="dtmm"), data)
    assert stats.logistic.cdf(fit.estimates["alpha_1_from_0"]) == pytest.approx(0.020, abs=0.0015)


def test_fit_of_short_series_is_unbiased_by_default():
    rng = np.random.default_rng(0)
    covariate = rng.normal(size=4000)
    scores = [rng.random(4000) < 0.5]
    for _ in range(3):
        scores.append(rng.logistic(size=4000) < covariate - 1 + 2 * scores[-1])
    data = pd.concat(
        pd.DataFrame({"ID": range(4000), "TIME": visit, "DV": score.astype(int), "X": covariate})
        for visit, score in enumerate(scores)
    )
    fit = ordmark.fit(make_mctmm_model("slope * X", {"slope": 0}, family="dtmm"), data)
    assert fit.estimates["slope"] == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("times", "expected"),
    [([0, 7, 13, 21, 28, 43], 7), ([0.1, 0.2, 0.3, 0.4, 0.7], 0.1), ([0, 7, 14, 28, 42, 56, 70], 7), ([5], "visit")],
)
def test_prepare_defaults_step_to_typical_gap(times, expected):
    assert build_outcome_account(make_model(first=0), make_data(times)).step == expected


@pytest.mark.parametrize("times", [[0, 2, 5, 12, 13, 30], [0, 7, 14, 15, 21, 28], [0, 0, 0]])
def test_prepare_requires_a_step_without_a_typical_gap(times):
    with pytest.raises(ordmark.InputError, match=r'\[outcome.DV\] step: .* step = "visit"'):
        prepare_problem(make_model(), make_data(times))


@pytest.mark.parametrize(
    ("step", "message"),
    [(7, "less than half of step = 7"), (1e-5, "100,000 steps"), (0, "neither a duration"), ("day", "neither a")],
)
def test_prepare_rejects_an_unusable_step(step, message):
    with pytest.raises(ordmark.InputError, match=message):
        prepare_problem(make_model(step=step), make_data([0, 1, 2]))


@pytest.mark.parametrize("family", ["po", "mctmm", "ctmm"])
def test_prepare_accepts_step_visit_without_a_chain(family):
    problem = prepare_problem(make_mctmm_model("0", {}, family=family, step="visit"), simulate_mctmm_data())
    assert problem.outcomes[0].step_duration is None
    assert not problem.notes


@pytest.mark.parametrize(("first", "step_count"), [(1, 3), ("same", 1)])
def test_evaluate_counts_the_steps_to_a_first_score(first, step_count):
    likelihood = compute_transition_matrix(*[0] * step_count)[1, 1] * compute_transition_matrix(0)[1, 0]
    expected_ofv = -2 * np.log(likelihood)
    data = make_data([21, 28], [1, 0])
    assert evaluate_ofv(make_model(first=first), data) == pytest.approx(expected_ofv)
    assert evaluate_ofv(make_model(first=first, first_interval=7 * step_count), data) == pytest.approx(expected_ofv)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"family": "count", "effect": "0.3 * X"},
        {"family": "po", "effect": "0.3 * X + prev", "first": "condition"},
        {"family": "custom", "effect": None, "first": 0, "probabilities": ["0.2 + prev / 4", "0.2", "0.6 - prev / 4"]},
    ],
    ids=["count", "po", "custom"],
)
def test_evaluate_treats_a_missed_visit_as_the_set_of_all_levels(keys):
    data = simulate_mctmm_data(subject_count=6).assign(TIME=lambda frame: frame.groupby("ID").cumcount() + 1)
    is_missed = data["TIME"].isin([4, 5])
    space = prepare_problem(make_mctmm_model(parameters={}, **keys), data).parameter_space
    parameters = dict(zip(space.names, space.initial_values, strict=True))
    model_with_sets = make_mctmm_model(parameters=parameters, sets={"9": LEVELS}, step="visit", **keys)
    expected = evaluate_ofv(model_with_sets, data.assign(DV=data["DV"].mask(is_missed, 9)))
    model = make_mctmm_model(parameters=parameters, **keys)
    assert evaluate_ofv(model, data.assign(DV=data["DV"].mask(is_missed))) == pytest.approx(expected)


@pytest.mark.parametrize(("carry", "covariates"), [("backward", [1, 1, 2, 2, 2]), ("forward", [0, 1, 1, 1, 2])])
def test_unobserved_steps_read_covariates_time_and_states(carry, covariates):
    fields = make_model("0.3 * X - 0.2 * t + A", {"carry": carry}, step=1).model_dump(exclude_defaults=True)
    model = ordmark.Model(**fields, state={"A": {"derivative": "-0.5 * A", "cmt": 1}})
    data = make_data([0, 2, 5], [0, None, 2], X=[0, 1, 2], AMT=[0, 2, 0])
    times = np.arange(1, 6)
    amounts = 2 * np.exp(-0.5 * (times - 2)) * (times > 2)
    expected = compute_transition_matrix(*(0.3 * np.array(covariates) - 0.2 * times + amounts))[0]
    assert evaluate_ofv(model, data) == pytest.approx(-2 * np.log(expected[2]))
    predicted = ordmark.predict(model, data).probabilities.query("time == 5")["estimate"]
    assert predicted.to_numpy() == pytest.approx(expected)
    simulated_scores = ordmark.simulate(model, data, replicates=20_000).query("TIME == 5")["DV"]
    assert np.bincount(simulated_scores) / len(simulated_scores) == pytest.approx(expected, abs=0.012)


def test_gradient_passes_through_estimated_states_across_gaps():
    fields = make_model("A", step=1).model_dump(exclude_defaults=True)
    fields["parameters"]["k"] = 0.5
    model = ordmark.Model(**fields, random={"eta": {}}, state={"A": "1 - k * exp(eta) * A"})
    problem = prepare_problem(model, make_data([0, 2, 5, 6, 9, 11], [0, 1, 2, 2, 0, 1]))
    likelihood = ConditionalLikelihood(problem)
    point = np.r_[problem.parameter_space.initial_values, 0.3]

    def evaluate_at(values):
        return likelihood(values[:-1], np.arange(1), values[None, -1:])

    shifts = 1e-6 * np.eye(len(point))
    expected = [(evaluate_at(point + shift)[0][0] - evaluate_at(point - shift)[0][0]) / 2e-6 for shift in shifts]
    assert evaluate_at(point)[1][0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("effect", ["eta + X", "t / 300"], ids=["condensed", "pooled"])
def test_compressed_rows_keep_the_gaps(effect, monkeypatch):
    rng = np.random.default_rng(0)
    subjects, days = np.indices((20, 300)).reshape(2, -1)
    scores = rng.choice(3, size=6000, p=[0.9, 0.05, 0.05])
    data = make_data(days, scores, ID=subjects, X=rng.random(6000))[rng.random(6000) > 0.02]
    fields = make_model(effect).model_dump(exclude_defaults=True)
    model = ordmark.Model(**fields, random={"eta": {}} if "eta" in effect else {})
    likelihood = ConditionalLikelihood(prepare_problem(model, data))
    assert likelihood.refiners or isinstance(likelihood.terms[0], pooling.PooledLikelihood)
    compressed_ofv = evaluate_ofv(model, data)
    monkeypatch.setattr(compression, "MIN_COMPRESSION_ROWS", np.inf)
    monkeypatch.setattr(pooling, "MIN_POOLING_ROWS", np.inf)
    assert compressed_ofv == pytest.approx(evaluate_ofv(model, data), abs=2e-3)


def test_saved_fit_keeps_its_step_on_other_data(tmp_path):
    weekly_data = simulate_mctmm_data().assign(TIME=lambda frame: 7 * frame.groupby("ID").cumcount())
    ordmark.fit(make_model(), weekly_data).save(tmp_path / "fit")
    result = ordmark.evaluate(tmp_path / "fit", weekly_data.query("TIME % 14 == 0"))
    assert result.account.outcomes[0].step == 7
    forecast = ordmark.predict(tmp_path / "fit", make_data([0, 1]), subject=1, until=15, draws=0).probabilities
    assert forecast["time"].unique().tolist() == [0, 1, 8, 15]


def test_simulate_infers_the_step_of_estimation_despite_an_early_interval_exit():
    parameters = {**PARAMETERS, "death.rate": 0.02}
    outcome = {"family": "dtmm", "thresholds": "shared", "levels": LEVELS, "exit": {"death": {"interval": 9}}}
    model = make_mctmm_model("0", parameters, **outcome)
    data = pd.concat([make_data([0, 7, 14, 16], [0, 1, 0, 9]), make_data([0, 7, 14, 21], [0, 0, 1, 1], ID=2)])
    assert build_outcome_account(model, data).step == 7
    expected = ordmark.simulate(make_mctmm_model("0", parameters, step=7, **outcome), data, replicates=20)
    pd.testing.assert_frame_equal(ordmark.simulate(model, data, replicates=20), expected)


def test_check_has_normal_residuals_across_gaps():
    model = make_model("-2")
    design = ordmark.Design(horizon=12, patients=600, baseline=[0, 0, 1])
    data = ordmark.simulate(model, design, covariates=True).query("TIME in [0, 5, 6, 7, 8, 12]")
    residuals = ordmark.check(model, data, replicates=2).tables["residuals"]
    assert stats.kstest(residuals.query("time == 5")["residual"], "norm").pvalue > 0.001


def test_trial_takes_every_step_between_sparse_visits():
    regimens = {"drug": {"dose": 1}}
    scenario = ordmark.Scenario(
        visits=[0, 28], patients=4000, draws=2, baseline=[1, 0, 0], grades=[2], regimen=regimens
    )
    table = ordmark.trial(scenario, make_model("-DOSE", step=7)).table
    proportion = table.set_index("measure").loc["ever at grade 2+", "estimate"]
    assert proportion == pytest.approx(compute_transition_matrix(-1, -1, -1, -1)[0, 2], abs=0.02)


def test_predict_rejects_a_design_between_steps():
    with pytest.raises(ordmark.InputError, match="Use step = 7, or gaps that are multiples"):
        ordmark.predict(make_model(step=7), ordmark.Design(horizon=28, step=10, baseline=[1, 0, 0]))


def test_predict_forecasts_a_subject_with_the_step_of_the_study():
    data = pd.concat([make_data([0, 14], [0, 1]), make_data([0, 7, 14, 21], ID=2)])
    forecast = ordmark.predict(make_model(), data, subject=1, until=28).probabilities.query("time == 28")
    assert forecast["estimate"].to_numpy() == pytest.approx(compute_transition_matrix(0, 0)[1])


def rename_levels(data, labels):
    """Return ``data`` with each score replaced by its entry in ``labels``."""
    return data.assign(DV=np.array(labels, dtype=object)[data["DV"]])


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.permutations(["same", "steady", "condition", "Same.", "level", "7"]),
    st.sampled_from([None, "same", "steady", "condition", 1]),
)
def test_results_are_invariant_to_level_labels(names, first):
    data = simulate_mctmm_data(subject_count=5).assign(TIME=lambda frame: frame.groupby("ID").cumcount() + 1)
    labels = names[:3]
    numbered_model = make_model(first=first)
    renamed_model = make_model(first={"level": labels[1]} if first == 1 else first, levels=labels)
    renamed_data = rename_levels(data, labels)
    expected = ordmark.evaluate(numbered_model, data)
    actual = ordmark.evaluate(ordmark.Model.from_toml(renamed_model.to_toml()), renamed_data)
    assert actual.ofv == pytest.approx(expected.ofv)
    assert actual.account.outcomes[0].fingerprint == expected.account.outcomes[0].fingerprint
    assert actual.account.outcomes[0].first_level_index == (1 if first == 1 else None)
    expected_scores = rename_levels(ordmark.simulate(numbered_model, data).astype({"DV": int}), labels)["DV"]
    assert ordmark.simulate(renamed_model, renamed_data)["DV"].tolist() == expected_scores.tolist()


def test_sojourn_starts_at_a_lowest_level_named_like_a_rule():
    labels = ["same", "worse", "worst"]
    data = rename_levels(simulate_mctmm_data(), labels)
    model = make_mctmm_model("0", {}, family="sojourn", step="visit", levels=labels)
    account = build_outcome_account(model, data)
    assert account.first_level_index == 0
    assert account.scored == len(data)


def test_fingerprint_ignores_unobserved_levels_and_detects_pooling():
    data = simulate_mctmm_data()
    expected = build_outcome_account(make_mctmm_model(), data).fingerprint
    assert build_outcome_account(make_mctmm_model(levels=[-1, 0, 1, 1.5, 2, 3]), data).fingerprint == expected
    assert build_outcome_account(make_mctmm_model(), data.sort_values("TIME")).fingerprint == expected
    pooled_model = make_mctmm_model("0", {}, levels=[0, "1+"], pool={"1+": [1, 2]})
    assert build_outcome_account(pooled_model, data).fingerprint != expected
