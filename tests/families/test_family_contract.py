"""Every family returns what its traits promise, and the engine honours what a family returns."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.special import factorial
from studies import evaluate_ofv, make_mctmm_model

import ordmark
from ordmark.families import (
    FAMILIES,
    Family,
    FamilyParameter,
    FamilyTerms,
    ObservedScores,
    OutcomeKind,
    TransitionDistribution,
    build_generator_matrix,
)
from ordmark.families.base import Predictor
from ordmark.families.hazards import SOJOURN_FAMILY

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

LEVEL_COUNT = 4
ROW_COUNT = 2
SCORE_FAMILY_NAMES = [
    name for name, family in FAMILIES.items() if family.kind is OutcomeKind.GRADED and family is not SOJOURN_FAMILY
]
DATA = pd.DataFrame({"ID": 1, "TIME": [0, 1, 2], "DV": [2, 0, 1]})


def compute_example_distribution(family, previous_score):
    """Return the distribution of ``family`` at its initial values. A predictor with no parameter is 1 / levels."""
    scores = np.array([0, 1, 1, 2, 3, 2, 0, 0])
    observed = ObservedScores(LEVEL_COUNT, scores, scores[:-1], scores[1:], np.ones(len(scores) - 1))
    terms = family.build_terms(ordmark.Outcome(family=family.name, probabilities=["0"] * LEVEL_COUNT), observed)
    values = dict.fromkeys(terms.predictors, 1 / LEVEL_COUNT) | {"prev": previous_score}
    values |= {name: parameter.value for name, parameter in terms.parameters.items()}
    rows = {name: np.full(ROW_COUNT, value, dtype=float) for name, value in values.items()}
    return family.compute_distribution(np, LEVEL_COUNT, rows)


@pytest.mark.parametrize("name", SCORE_FAMILY_NAMES)
def test_compute_distribution_matches_traits(name):
    family = FAMILIES[name]
    probabilities, rates = compute_example_distribution(family, previous_score=1)
    assert (rates is not None) == family.is_continuous_time, "is_continuous_time must say whether there are rates"
    for offset, band in (rates or {}).items():
        assert band.shape == (LEVEL_COUNT - abs(offset), ROW_COUNT), f"the shape of rates[{offset}]"
    if probabilities is not None:
        assert probabilities.shape == (LEVEL_COUNT, ROW_COUNT)
        assert probabilities.sum(axis=0) == pytest.approx(1)
    if probabilities is not None and rates is not None:
        flow = probabilities[:, 0] @ build_generator_matrix(np, rates)[0]
        assert flow == pytest.approx(0, abs=1e-12), "probabilities beside rates must be their steady state"
    if family.has_marginal_distribution:
        marginal = compute_example_distribution(family, previous_score=np.nan).probabilities
        assert marginal is not None, "set has_marginal_distribution=False"
        assert marginal.sum(axis=0) == pytest.approx(1), "set has_marginal_distribution=False"


def build_birth_terms(outcome, observed):
    predictors = {"birth": Predictor.from_key(outcome, "birth", kind="rate")}
    return FamilyTerms(parameters={"birth": FamilyParameter(value=1, lower=0)}, predictors=predictors)


def compute_poisson_distribution(xp, level_count, values):
    weights = xp.stack([values["birth"] ** level / factorial(level) for level in range(level_count)])
    return TransitionDistribution(weights / weights.sum(axis=0))


def compute_birth_death_distribution(xp, level_count, values):
    upward = xp.stack([values["birth"]] * (level_count - 1))
    downward = xp.stack([xp.full_like(values["birth"], level) for level in range(1, level_count)])
    steady_state = compute_poisson_distribution(xp, level_count, values).probabilities
    return TransitionDistribution(steady_state, {1: upward, -1: downward})


@pytest.mark.parametrize("is_continuous_time", [False, True])
def test_evaluate_passes_a_rate_to_probabilities_where_no_time_passes(monkeypatch, is_continuous_time):
    family = Family(
        name="birth",
        title="birth",
        build_terms=build_birth_terms,
        compute_distribution=compute_birth_death_distribution if is_continuous_time else compute_poisson_distribution,
        key_pattern="effect|birth",
        parameter_pattern="birth",
        equations=(),
        is_continuous_time=is_continuous_time,
    )
    monkeypatch.setitem(FAMILIES, "birth", family)
    weights = np.array([1, 0.6, 0.6**2 / 2])
    steady_state = weights / weights.sum()
    generator = np.array([[-0.6, 0.6, 0], [1, -1.6, 0.6], [0, 2, -2]])
    matrix = expm(generator) if is_continuous_time else np.tile(steady_state, (3, 1))
    expected = -2 * np.log(steady_state[2] * matrix[2, 0] * matrix[0, 1])
    assert evaluate_ofv(make_mctmm_model("0", {"birth": 0.6}, family="birth"), DATA) == pytest.approx(expected)
