"""The terms of a family that has one parameter for each pair of levels, such as ``rate_0_1`` or ``met_0_1``."""

from collections.abc import Mapping
from dataclasses import replace

from ordmark.errors import ModelError
from ordmark.families.base import FamilyParameter, FamilyTerms, Predictor, PredictorKind
from ordmark.spec import Outcome, ParameterRole


def build_pairwise_terms(
    outcome: Outcome, key: str, kind: PredictorKind, initial_values: Mapping[tuple[int, int], float], *, hint: str
) -> FamilyTerms:
    """Return a positive parameter and a predictor named ``key_i_j`` for each pair of levels (i, j).

    The predictor is the expression under ``key_i_j``, or else the one under ``key``, or else the parameter itself.
    Inside either expression, the name ``key`` stands for the pair's parameter.

    Args:
        outcome: The outcome's section.
        key: The common prefix of the names, such as ``"rate"``.
        kind: The kind of the predictors.
        initial_values: The initial value for each pair that the model has.
        hint: What to tell the user if ``outcome`` has an expression for any other pair.
    """
    role = ParameterRole.TRANSITION_RATE if kind == "rate" else ParameterRole.STRUCTURAL
    parameters = {
        f"{key}_{source}_{destination}": FamilyParameter(value=initial_value, lower=0, role=role)
        for (source, destination), initial_value in initial_values.items()
    }
    specified_keys = outcome.specified_keys
    for name in specified_keys:
        if name.startswith(f"{key}_") and name not in parameters:
            raise ModelError(name, f"the model has no such {key}. {hint}")
    predictors = {}
    for name in parameters:
        formula_key = name if name in specified_keys else key
        predictors[name] = replace(Predictor.from_key(outcome, formula_key, kind), aliases=((key, name),))
    return FamilyTerms(parameters=parameters, predictors=predictors)
