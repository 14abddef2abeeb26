"""Families whose probabilities are expressions: the custom family, and the two classes of a mixture."""

from ordmark.arrays import ArrayNamespace
from ordmark.errors import ModelError
from ordmark.families.base import (
    Family,
    FamilyParameter,
    FamilyTerms,
    ObservedScores,
    Predictor,
    TermValues,
    TransitionDistribution,
)
from ordmark.spec import Outcome

INITIAL_UNAFFECTED_PROPORTION = 0.3


def compute_distribution(xp: ArrayNamespace, level_count: int, values: TermValues) -> TransitionDistribution:
    """Return the probabilities of the ``level_count`` levels, where P(Y = k) is ``values["probability_k"]``."""
    probabilities = [values[f"probability_{level}"] for level in range(level_count)]
    return TransitionDistribution(probabilities=xp.stack(probabilities))


def build_terms(outcome: Outcome, observed: ObservedScores) -> FamilyTerms:
    """Return a predictor for each level of ``observed``, from the list ``outcome.probabilities``."""
    formulas = outcome.probabilities or ()
    if len(formulas) != observed.level_count:
        requirement = f"a list with one expression for each of the {observed.level_count} levels"
        raise ModelError("probabilities", f"the custom family needs {requirement}, but has {len(formulas)}.")
    predictors = {
        f"probability_{level}": Predictor(key="probabilities", kind="probability", formula=formula, is_specified=True)
        for level, formula in enumerate(formulas)
    }
    return FamilyTerms(predictors=predictors)


CUSTOM_FAMILY = Family(
    name="custom",
    title="custom probabilities",
    build_terms=build_terms,
    compute_distribution=compute_distribution,
    key_pattern="probabilities",
    parameter_pattern="",
    equations=("P(Y = k) = probabilities[k]",),
    is_normalized=False,
)


def _compute_mixture_distribution(xp: ArrayNamespace, level_count: int, values: TermValues) -> TransitionDistribution:
    """Return from ``values`` the probabilities that a subject is unaffected and affected. ``level_count`` is 2."""
    return TransitionDistribution(probabilities=xp.stack([values["unaffected"], 1 - values["unaffected"]]))


def _build_mixture_terms(outcome: Outcome, observed: ObservedScores) -> FamilyTerms:
    """Return the term ``unaffected`` of ``outcome``. Its initial value does not depend on ``observed``."""
    return FamilyTerms(
        parameters={"unaffected": FamilyParameter(value=INITIAL_UNAFFECTED_PROPORTION, lower=0, upper=1)},
        predictors={"unaffected": Predictor.from_key(outcome, "unaffected", kind="probability")},
    )


# Not in the registry: the key ``unaffected`` adds it to an outcome of any family.
MIXTURE_FAMILY = Family(
    name="mixture",
    title="never-affected fraction",
    build_terms=_build_mixture_terms,
    compute_distribution=_compute_mixture_distribution,
    key_pattern="unaffected",
    parameter_pattern="",
    equations=(),
    unused_parameter_hints=(("unaffected", "to use it, also set unaffected = true in the outcome's section."),),
)
