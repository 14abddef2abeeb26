"""Events and exits that end a subject's other outcomes and dosing, and those that do not."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.special import expit
from studies import EXAMPLES_DIRECTORY, build_generator_matrix, compute_steady_state

import ordmark

TWO_EVENTS_MODEL = EXAMPLES_DIRECTORY / "two_events.toml"
EVENT_RATE = 0.02
VISIT_TIMES = np.arange(0, 57, 7)
GRADE_OUTCOME = {"family": "po", "levels": [0, 1], "effect": "slope * DOSE"}
GRADE_PARAMETERS = {"AE.alpha_1": -1, "slope": 0.01}
GRADE_PROBABILITY = expit(-1 + 0.01 * 50)
DESIGN_FIELDS = {"horizon": 56, "step": 7, "patients": 500, "regimen": {"active": {"dose": 50}}}


def build_event_model(**event_keys):
    """Return a model of the grade AE and the time to the event dropout, whose section gets ``event_keys``."""
    return ordmark.Model(
        parameters={**GRADE_PARAMETERS, "dropout.rate": EVENT_RATE},
        outcome={"AE": GRADE_OUTCOME, "dropout": {"family": "tte", **event_keys}},
    )


def build_exit_model(exit_keys=None, **outcome_keys):
    """Return a model of the grades AE and PAIN, in which PAIN has the exit death."""
    pain = {"family": "po", "levels": [0, 1], "exit": {"death": exit_keys or {"event": 5}}, **outcome_keys}
    return ordmark.Model(
        parameters={**GRADE_PARAMETERS, "PAIN.alpha_1": 0, "PAIN.death.rate": EVENT_RATE},
        outcome={"AE": GRADE_OUTCOME, "PAIN": pain},
    )


def generate_event_data(*, is_terminal):
    """Return data for `build_event_model`. Grades continue after the event unless ``is_terminal``."""
    rng = np.random.default_rng(0)
    rows = []
    for subject in range(1, 41):
        dose = 50 * (subject % 2)
        event_time = rng.exponential(1 / EVENT_RATE)
        for time in VISIT_TIMES:
            if time < event_time or not is_terminal:
                rows.append((subject, time, dose, rng.binomial(1, expit(-1 + 0.01 * dose)), np.nan))
        rows.append((subject, min(event_time, 56), dose, np.nan, int(event_time < 56)))
    data = pd.DataFrame(rows, columns=["ID", "TIME", "DOSE", "AE", "dropout"])
    return data.sort_values(["ID", "TIME"], kind="stable", ignore_index=True)


def generate_two_events_data(dropout_layout):
    """Return 200 subjects from the example model with two events. DROPOUT is filled according to ``dropout_layout``."""
    rng = np.random.default_rng(1)
    rows = []
    for subject in range(1, 201):
        dose = 200 * (subject % 2)
        effect = 0.03 * dose + rng.normal()
        logits = [np.array([-2, -3]) + effect, np.array([-2.5, -3.7]) + effect]
        transitions = [expm(7 * build_generator_matrix(logits[0], 8)), expm(7 * build_generator_matrix(logits[1], 15))]
        grades = [rng.choice(3, p=compute_steady_state(values)) for values in logits]
        for time in range(0, 85, 7):
            has_indicator = dropout_layout == "every_row" or time == 84
            rows.append((subject, time, dose, *grades, 0 if has_indicator else np.nan))
            waiting_time = rng.exponential(1 / (0.002 * np.exp(0.5 * sum(grades))))
            if waiting_time < 7 and time < 84:
                rows.append((subject, time + waiting_time, dose, np.nan, np.nan, 1))
                break
            grades = [rng.choice(3, p=matrix[grade]) for matrix, grade in zip(transitions, grades, strict=True)]
    return pd.DataFrame(rows, columns=["ID", "TIME", "DOSE", "NAUSEA", "DIZZINESS", "DROPOUT"])


def count_scores_after_event(replicates, score_column, is_event):
    """Return the number of cells of ``score_column`` that follow their subject's row with ``is_event``."""
    event_times = replicates["TIME"].where(is_event.fillna(False))
    event_times = event_times.groupby([replicates["replicate"], replicates["ID"]]).transform("min")
    return replicates.loc[replicates["TIME"] > event_times, score_column].count()


def get_probabilities(prediction, level):
    """Return the probabilities of ``level`` in ``prediction``, indexed by time."""
    table = prediction.probabilities
    return table[table["level"] == level].set_index("time")["estimate"]


@pytest.fixture(scope="module")
def nonterminal_fit():
    return ordmark.fit(build_event_model(), generate_event_data(is_terminal=False))


@pytest.mark.parametrize("dropout_layout", ["every_row", "last_row"])
def test_simulate_on_data_has_no_grades_after_dropout(dropout_layout):
    replicates = ordmark.simulate(TWO_EVENTS_MODEL, generate_two_events_data(dropout_layout), replicates=4)

    is_dropout = replicates["DROPOUT"] == 1
    assert is_dropout.sum() > 100
    assert count_scores_after_event(replicates, "NAUSEA", is_dropout) == 0
    assert count_scores_after_event(replicates, "DIZZINESS", is_dropout) == 0


@pytest.mark.slow
def test_check_accepts_true_model_with_dropout():
    checks = ordmark.check(TWO_EVENTS_MODEL, generate_two_events_data("every_row"), replicates=100)

    transitions = checks.tables["transitions_mean"]
    assert transitions["observed"].between(transitions["lower"], transitions["upper"]).all()
    assert np.average(checks.coverage["inside"], weights=checks.coverage["points"]) > 0.9


@pytest.mark.parametrize("event_keys", [{}, {"terminal": True}], ids=["default", "specified"])
def test_simulate_on_design_ends_grades_at_terminal_event(event_keys):
    replicates = ordmark.simulate(build_event_model(**event_keys), ordmark.Design(**DESIGN_FIELDS), replicates=4)

    assert count_scores_after_event(replicates, "AE", replicates["dropout"] == 1) == 0
    scored_proportions = replicates.dropna(subset="AE").groupby("TIME").size() / 2000
    assert scored_proportions.to_numpy() == pytest.approx(np.exp(-EVENT_RATE * VISIT_TIMES), abs=0.04)


def test_simulate_on_design_continues_grades_after_nonterminal_event():
    replicates = ordmark.simulate(build_event_model(terminal=False), ordmark.Design(**DESIGN_FIELDS), replicates=4)

    assert replicates["AE"].count() == 2000 * len(VISIT_TIMES)
    assert (replicates["dropout"] == 1).sum() / 2000 == pytest.approx(1 - np.exp(-EVENT_RATE * 56), abs=0.04)


def test_simulate_on_design_continues_other_outcome_after_nonterminal_exit():
    replicates = ordmark.simulate(build_exit_model(terminal=False), ordmark.Design(**DESIGN_FIELDS))

    is_exit = replicates["PAIN"] == 5
    assert is_exit.sum() > 250
    assert count_scores_after_event(replicates, "PAIN", is_exit) == 0
    assert replicates["AE"].count() == 500 * len(VISIT_TIMES)


def test_trial_continues_dosing_after_nonterminal_event():
    scenario = ordmark.Scenario(**DESIGN_FIELDS, draws=4)

    decision = ordmark.trial(scenario, build_event_model(terminal=False)).decision.loc["active"]

    assert decision["mean dose"] == pytest.approx(50)
    assert decision["time at grade 1+"] == pytest.approx(56 * GRADE_PROBABILITY, abs=1)


def test_predict_ignores_nonterminal_event():
    prediction = ordmark.predict(build_event_model(terminal=False), ordmark.Design(**DESIGN_FIELDS), outcome="AE")

    assert set(prediction.probabilities["level"]) == {"0", "1"}
    assert get_probabilities(prediction, "1")[56] == pytest.approx(GRADE_PROBABILITY)


def test_fit_infers_nonterminal_event_from_later_scores(nonterminal_fit):
    assert nonterminal_fit.model.outcome["dropout"].terminal is False


def test_fit_keeps_event_terminal_without_later_scores():
    fit = ordmark.fit(build_event_model(), generate_event_data(is_terminal=True))

    replicates = ordmark.simulate(fit, ordmark.Design(**DESIGN_FIELDS))

    is_dropout = replicates["dropout"] == 1
    assert is_dropout.sum() > 200
    assert count_scores_after_event(replicates, "AE", is_dropout) == 0


@pytest.mark.parametrize("source", ["in_memory", "saved", "shareable"])
def test_simulate_on_design_follows_inferred_nonterminal_event(nonterminal_fit, source, tmp_path):
    nonterminal_fit.save(tmp_path / "saved")
    ordmark.export(tmp_path / "saved", to="shareable", out=tmp_path / "shareable")
    fit = nonterminal_fit if source == "in_memory" else tmp_path / source

    replicates = ordmark.simulate(fit, ordmark.Design(**DESIGN_FIELDS))

    assert (replicates["dropout"] == 1).sum() > 200
    assert replicates["AE"].count() == 500 * len(VISIT_TIMES)


@pytest.mark.parametrize("function_name", ["fit", "evaluate", "simulate", "check"])
def test_commands_reject_terminal_event_with_later_scores(function_name):
    model = build_event_model(terminal=True)
    data = generate_event_data(is_terminal=False)

    with pytest.raises(ordmark.InputError, match="terminal"):
        getattr(ordmark, function_name)(model, data)


def test_simulate_ends_other_outcome_at_visit_that_finds_interval_exit():
    data = pd.DataFrame({"ID": 1, "TIME": np.arange(57), "DOSE": 50, "AE": 0})
    data["PAIN"] = np.where(data["TIME"] % 14 == 0, 0, np.nan)

    replicates = ordmark.simulate(build_exit_model({"interval": 9}), data, replicates=200)

    exit_times = replicates[replicates["PAIN"] == 9].set_index("replicate")["TIME"]
    last_grade_times = replicates.dropna(subset="AE").groupby("replicate")["TIME"].max()
    assert set(exit_times) == {14, 28, 42, 56}
    assert (exit_times - last_grade_times[exit_times.index]).between(0, 1).all()


@pytest.mark.parametrize(
    ("build_model", "exit_level"), [(build_event_model, "dropout"), (build_exit_model, "PAIN.death")]
)
def test_predict_includes_terminal_exit_of_other_outcome(build_model, exit_level):
    scenario = ordmark.Scenario(**DESIGN_FIELDS, draws=8, outcome="AE")
    survival = np.exp(-EVENT_RATE * VISIT_TIMES)

    prediction = ordmark.predict(build_model(), scenario, outcome="AE")
    trial_grades = ordmark.trial(scenario, build_model()).grades

    expected = survival[1:] * GRADE_PROBABILITY
    assert trial_grades.query("grade == '1' and time > 0")["share"].to_numpy() == pytest.approx(expected, abs=0.03)
    assert get_probabilities(prediction, "1").to_numpy()[1:] == pytest.approx(expected, abs=1e-3)
    assert get_probabilities(prediction, exit_level).to_numpy() == pytest.approx(1 - survival, abs=1e-3)
    assert prediction.probabilities.groupby("time")["estimate"].sum().to_numpy() == pytest.approx(1)


@pytest.mark.parametrize(
    ("build_model", "column", "event_code", "exit_level"),
    [(build_event_model, "dropout", 1, "dropout"), (build_exit_model, "PAIN", 5, "PAIN.death")],
)
def test_predict_forecast_after_terminal_exit_of_other_outcome(build_model, column, event_code, exit_level):
    data = pd.DataFrame(
        {"ID": 1, "TIME": [0, 7, 14, 17], "DOSE": 50, "AE": [0, 1, 0, np.nan], column: [0, 0, 0, event_code]}
    )

    table = ordmark.predict(build_model(), data, outcome="AE", subject=1, until=42).probabilities

    forecast = table[table["time"] > 17]
    assert forecast["time"].max() == 42
    assert forecast.loc[forecast["level"] != exit_level, "estimate"].to_numpy() == pytest.approx(0)
    assert forecast.loc[forecast["level"] == exit_level, "estimate"].to_numpy() == pytest.approx(np.ones(4))


def test_predict_forecast_conditions_on_survival_to_last_row():
    data = pd.DataFrame({"ID": 1, "TIME": [0, 7, 14], "DOSE": 50, "AE": [0, 1, 0], "dropout": 0})

    prediction = ordmark.predict(build_event_model(), data, outcome="AE", subject=1, until=42)

    survival = np.exp(-EVENT_RATE * (42 - 14))
    assert get_probabilities(prediction, "1")[42] == pytest.approx(survival * GRADE_PROBABILITY, abs=1e-3)
    assert get_probabilities(prediction, "dropout")[42] == pytest.approx(1 - survival, abs=1e-3)
