"""Dynamic states, doses and time-varying rates, against closed forms and SciPy's solution of the forward equations."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.special import logit
from studies import ALPHAS, EXAMPLES_DIRECTORY, TRUE_PARAMETERS, build_generator_matrix, evaluate_ofv

import ordmark
from ordmark.fits.loading import prepare_problem
from ordmark.likelihood.conditional import ConditionalLikelihood

BIOMARKER_MODEL = EXAMPLES_DIRECTORY / "fatigue_biomarker.toml"
LINEAR_STATES = {
    "gut": {"derivative": "-ka * gut", "cmt": 1},
    "central": {"derivative": "ka * gut - K * central", "cmt": 2},
}
SATURABLE_STATES = {
    **LINEAR_STATES,
    "central": {"derivative": "ka * gut - 4 * K * central / (2 + central)", "cmt": 2},
}
# The columns of a row in `evaluate_state`. Those that a row omits are 0.
STATE_COLUMNS = ["ID", "TIME", "DV", "EVID", "AMT", "ADDL", "II", "RATE", "U"]
UNIT_DOSE_ROW = (1, 0, None, 1, 1)


def make_pk_model(states=LINEAR_STATES, effect="slope * central", parameters=None, random=None, **outcome_keys):
    """Return an mCTMM on three levels, whose ``effect`` may use ``states``."""
    outcome = {"family": "mctmm", "levels": [0, 1, 2], "effect": effect, "first": "condition", **outcome_keys}
    return ordmark.Model(
        parameters=parameters or {**TRUE_PARAMETERS, "ka": 3},
        random=random or {},
        state=states,
        outcome={"DV": outcome},
    )


def make_sparse_data():
    """Return nine subjects with one transition each, over three weeks of daily doses and one infusion."""
    rows = []
    for subject, (first_score, last_score) in enumerate(np.ndindex(3, 3)):
        rate_constant = 0.2 + subject / 10
        rows += [
            (subject, 0, first_score, 0, 0, 0, 0, 0, 0, rate_constant),
            (subject, 0, None, 1, 1.0, 1, 19, 1, 0, rate_constant),
            (subject, 17.5, None, 1, 3.0, 2, 0, 0, 1.5, rate_constant),
            (subject, 21, last_score, 0, 0, 0, 0, 0, 0, rate_constant),
        ]
    return pd.DataFrame(rows, columns=["ID", "TIME", "DV", "EVID", "AMT", "CMT", "ADDL", "II", "RATE", "K"])


def solve_log_likelihoods(elimination, effect, met):
    """Return the log-likelihood of each subject of `make_sparse_data`, from SciPy's LSODA.

    The arguments are the functions ``elimination(central)``, ``effect(time, central)`` and ``met(time)``.
    """

    def compute_derivatives(time, state, rate_constant, infusion_rate):
        gut, central = state[:2]
        generator = build_generator_matrix(ALPHAS + effect(time, central), met(time))
        central_derivative = 3 * gut - rate_constant * elimination(central) + infusion_rate
        return [-3 * gut, central_derivative, *(state[2:] @ generator)]

    breakpoints = sorted({*range(22), 10.25, 17.5, 19.5})
    log_likelihoods = []
    for subject, (first_score, last_score) in enumerate(np.ndindex(3, 3)):
        rate_constant = 0.2 + subject / 10
        state = np.r_[0, 0, np.eye(3)[first_score]]  # the two amounts, then the probability of each level
        for start, end in pairwise(breakpoints):
            if start in range(20):
                state[0] += 1
            infusion_rate = 1.5 if 17.5 <= start < 19.5 else 0.0
            interior = (start + 1e-13, end - 1e-13)
            solution = solve_ivp(
                compute_derivatives,
                interior,
                state,
                "LSODA",
                args=(rate_constant, infusion_rate),
                rtol=1e-11,
                atol=1e-14,
            )
            state = solution.y[:, -1]
        log_likelihoods.append(np.log(state[2 + last_score]))
    return log_likelihoods


def evaluate_state(rows, states=None, data_keys=None):
    """Return the state x at each subject's one score in ``rows``, from a two-level model whose logit is x.

    By default, x takes the doses, has the input U, and has a half-life of 1.
    """
    padded_rows = [[*row, *[0] * (len(STATE_COLUMNS) - len(row))] for row in rows]
    model = ordmark.Model(
        data=data_keys or {},
        parameters={"alpha_1": 0},
        state=states or {"x": {"derivative": "U - x * log(2)", "cmt": 1}},
        outcome={"DV": {"family": "po", "levels": [0, 1], "effect": "x"}},
    )
    result = ordmark.evaluate(model, pd.DataFrame(padded_rows, columns=STATE_COLUMNS))
    return logit(np.exp(result.subjects["ofv"].to_numpy() / -2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "elimination", "effect", "met"),
    [
        pytest.param(
            make_pk_model(), lambda central: central, lambda time, central: 0.8 * central, lambda time: 2, id="linear"
        ),
        pytest.param(
            make_pk_model(met="met / 40"),
            lambda central: central,
            lambda time, central: 0.8 * central,
            lambda time: 0.05,
            id="short MET",
        ),
        pytest.param(
            make_pk_model(SATURABLE_STATES),
            lambda central: 4 * central / (2 + central),
            lambda time, central: 0.8 * central,
            lambda time: 2,
            id="saturable",
        ),
        pytest.param(
            make_pk_model(effect="slope * central - (t > 10.25)", met="met * (1 + t / 3)"),
            lambda central: central,
            lambda time, central: 0.8 * central - (1 if time > 10.25 else 0),
            lambda time: 2 * (1 + time / 3),
            id="a step and a trend in t",
        ),
    ],
)
def test_evaluate_matches_forward_equations_with_and_without_extra_rows(model, elimination, effect, met):
    data = make_sparse_data()
    expected = solve_log_likelihoods(elimination, effect, met)
    unscored_rows = data[data["TIME"] == 21].assign(DV=np.nan, EVID=2)
    split_data = pd.concat([data, *(unscored_rows.assign(TIME=time) for time in (0.3, 5, 18.01, 20.99))])
    for rows in (data, split_data.sort_values(["ID", "TIME"], kind="stable")):
        result = ordmark.evaluate(model, rows)
        assert result.subjects["ofv"].to_numpy() / -2 == pytest.approx(expected, abs=1e-6)
        assert not result.notes


@pytest.mark.slow
@pytest.mark.parametrize("states", [LINEAR_STATES, SATURABLE_STATES], ids=["linear", "saturable"])
@pytest.mark.parametrize("rates", ["integrated", "end"])
def test_gradient_through_states_matches_finite_differences(states, rates):
    states = {**states, "gut": {"derivative": "-ka * exp(eta) * gut", "cmt": 1, "initial": "ka / 2"}}
    problem = prepare_problem(make_pk_model(states, random={"eta": {}}, rates=rates), make_sparse_data())
    likelihood = ConditionalLikelihood(problem)
    subjects = np.arange(9).repeat(2)

    def evaluate_at(point):
        return likelihood(point[:-1], subjects, point[-1] + np.linspace(-1, 1, 18)[:, None])

    point = np.r_[problem.parameter_space.initial_values, 0.3]
    shifts = 1e-4 * np.eye(len(point))
    expected = [(evaluate_at(point + shift)[0] - evaluate_at(point - shift)[0]) / 2e-4 for shift in shifts]
    assert evaluate_at(point)[1] == pytest.approx(np.transpose(expected), abs=2e-5)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param([UNIT_DOSE_ROW, (1, 2, 1)], 0.25, id="a bolus"),
        pytest.param([UNIT_DOSE_ROW, (1, 0, 1)], 1, id="a dose listed first"),
        pytest.param([(1, 0, 1), UNIT_DOSE_ROW], 0, id="a score listed first"),
        pytest.param([(*UNIT_DOSE_ROW, 5, 1), (1, 2, 1)], 0.75, id="additional doses"),
        pytest.param(
            [(*UNIT_DOSE_ROW, 9, 0.1), (1, 0.3, 1)], sum(2 ** -np.array([0.1, 0.2, 0.3])), id="a sum of tenths"
        ),
        pytest.param([(*UNIT_DOSE_ROW, 6, 0.143), (1, 1, 1)], sum(2 ** (0.143 * np.arange(7) - 1)), id="a rounded II"),
        pytest.param([(*UNIT_DOSE_ROW, 0, 0, 0.5), (1, 3, 1)], 0.5 / np.log(2) * 0.75 / 2, id="an infusion"),
        pytest.param(
            [(*UNIT_DOSE_ROW, 9, 1, 0.5), (1, 2, 1)], 0.5 / np.log(2) * (0.75 + 0.5), id="overlapping infusions"
        ),
        pytest.param([(*UNIT_DOSE_ROW, 9, 1, 0.1), (1, 1.5, None, 3), (1, 4, 1)], 0, id="a reset ends dosing"),
        pytest.param([(*UNIT_DOSE_ROW, 9, 1), (1, 1.5, None, 4, 2), (1, 3.5, 1)], 0.5, id="a reset and a dose"),
    ],
)
def test_evaluate_applies_doses_as_nonmem_does(rows, expected):
    # This subject's dosing is unfinished at its last row, and must not carry over to the next subject.
    preceding_subject_rows = [(2, 0, None, 1, 1, 3, 1, 0.2), (2, 1, 1)]
    assert evaluate_state(preceding_subject_rows + rows)[1] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("carry", "expected_input"), [("backward", 2), ({"U": "forward"}, 1), ({"default": "forward"}, 1)]
)
def test_evaluate_applies_carry_rule_to_state_input(carry, expected_input):
    rows = [(1, 0, None, 2, 0, 0, 0, 0, 1), (1, 1, 1, 0, 0, 0, 0, 0, 2)]
    expected = expected_input * (1 - np.exp(-1))
    assert evaluate_state(rows, {"x": "U - x"}, {"carry": carry}) == pytest.approx([expected])


def test_evaluate_solves_stiff_linear_states_exactly():
    states = {"x": {"derivative": "1e4 * (y - x) - x", "cmt": 1}, "y": "1e4 * (x - y)"}
    eigenvalues, eigenvectors = np.linalg.eigh([[-1e4 - 1, 1e4], [1e4, -1e4]])
    expected = eigenvectors[0] ** 2 @ np.exp(3 * eigenvalues)
    assert evaluate_state([UNIT_DOSE_ROW, (1, 3, 1)], states) == pytest.approx([expected], rel=1e-8)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"SS": 1}, "position 1, subject 0: SS = '1' asks for a steady state"),
        ({"RATE": -2}, "modelled rate"),
        ({"II": 0}, "needs the time between doses"),
        ({"ADDL": 1e9, "II": 1}, "over the limit"),
        ({"ADDL": 5000, "II": 0.001}, "doses and switches lie between"),
        ({"CMT": 7}, "is no state's cmt"),
        ({"EVID": 0}, "EVID is not 1 or 4"),
        ({"K": np.nan}, "K is missing"),
    ],
)
def test_evaluate_rejects_unsupported_dosing(columns, message):
    with pytest.raises(ordmark.InputError, match=message):
        evaluate_ofv(make_pk_model(), make_sparse_data().assign(**columns))


def test_evaluate_rejects_resets_after_every_score_only_with_states():
    scores = pd.DataFrame({"ID": 1, "TIME": range(5), "DV": [0, 1, 1, 2, 0], "EVID": 0, "X": 1})
    data = pd.concat([scores, scores.assign(DV=np.nan, EVID=3)]).sort_values("TIME", kind="stable")
    stateless_model = make_pk_model({}, "slope * X", TRUE_PARAMETERS)
    assert evaluate_ofv(stateless_model, data) == evaluate_ofv(stateless_model, scores)
    with pytest.raises(ordmark.InputError, match="EVID != 3"):
        evaluate_ofv(make_pk_model({"central": "X - central"}, parameters=TRUE_PARAMETERS), data)


@pytest.mark.slow
def test_evaluate_warns_of_switch_at_unknown_time():
    notes = ordmark.evaluate(make_pk_model(effect="slope * (central > 1)"), make_sparse_data()).notes
    assert "less accurate" in " ".join(notes)


@pytest.mark.slow
@pytest.mark.parametrize("rates", ["integrated", "end"])
def test_fit_recovers_turnover_time(rates):
    rows = []
    for subject in range(150):
        for week in range(14):
            dose = subject % 3 if week % 6 < 4 else 0
            rows.append((subject, 7 * week, 0, dose))
    design = pd.DataFrame(rows, columns=["ID", "TIME", "DV", "DOSE"])
    true_parameters = {**TRUE_PARAMETERS, "slope": 2, "met": 5, "turnover": {"value": 10, "lower": 0}}

    def make_turnover_model(parameters):
        states = {"r": "(DOSE - r) / turnover"}
        return make_pk_model(states, "slope * r + eta", parameters, {"eta": {"sd": 0.8}}, first="steady", rates=rates)

    data = ordmark.simulate(make_turnover_model(true_parameters), design, seed=1, covariates=True)
    fit = ordmark.fit(make_turnover_model({"slope": 0.5, "turnover": {"value": 2, "lower": 0}}), data)
    errors = fit.parameters["estimate"] - [0.3, -1.5, 5, 2, 10, 0.8]
    assert (abs(errors) < 3 * fit.parameters["se"]).all()
    assert ordmark.evaluate(fit).ofv == pytest.approx(fit.ofv, abs=1e-3)


@pytest.mark.slow
def test_evaluate_gives_same_ofv_for_solved_and_tabulated_biomarker(shared):
    data = shared / "bench/fatigue.csv"
    expected = evaluate_ofv(shared / "bench/fatigue.toml", data)
    assert evaluate_ofv(BIOMARKER_MODEL, data) == pytest.approx(expected, abs=0.01)
