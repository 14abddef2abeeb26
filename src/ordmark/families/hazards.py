"""Times to an event: the hazards of dropout, of death, of a time-to-event outcome, and of a sojourn's onset."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from ordmark.arrays import Array, ArrayNamespace
from ordmark.errors import ModelError
from ordmark.expressions import (
    END_TIME_INPUT,
    EVALUATION_TIME_INPUT,
    HAZARD_TIME_INPUTS,
    START_TIME_INPUT,
    compute_box_cox,
    expit,
)
from ordmark.families.base import (
    Family,
    FamilyParameter,
    FamilyTerms,
    OutcomeKind,
    Predictor,
    PredictorKind,
    TermValues,
    TransitionDistribution,
)
from ordmark.families.rate_matrices import build_banded_rates, pad_first_axis
from ordmark.spec import Exit, Outcome

MIN_HAZARD_SUM = 1e-100  # at or below this, the hazard is taken as constant over its interval, to avoid 0 / 0

CHANGE_POINT = "change_point"  # the predictor in which the likelihood has a kink at every visit
CHANGE_POINT_KEYS = (CHANGE_POINT, "shape_2")  # used only if the section has a change point
HAZARD_PARAMETER_PATTERN = "rate|growth|median|shape|change_point|shape_2"

HAZARD_KEYS_BY_FORM = {
    "constant": ["rate"],
    "expression": ["hazard"],
    "gompertz": ["rate", "growth"],
    "loglogistic": ["median", "shape"],
    "weibull": ["median", "shape", *CHANGE_POINT_KEYS],
}
HAZARD_EQUATIONS = {
    "constant": "h(t) = rate",
    "expression": "h(t) = hazard",
    "gompertz": "h(t) = rate exp(growth t)",
    "loglogistic": "H(t) = log(1 + (t / median)^shape)",
    "weibull": "H(t) = log(2) (t / median)^shape, and after any change point c, H(c) (t / c)^shape_2",
}
HAZARD_PREDICTOR_KINDS: dict[str, PredictorKind] = {
    "hazard": "rate",
    "rate": "rate",
    "growth": "growth",
    "median": "time",
    "shape": "positive",
    "change_point": "positive",
    "shape_2": "positive",
}
# The effect acts in the same direction as log(rate), and in the opposite direction to log(median).
HAZARD_INTERCEPT_SIGNS = {"rate": 1, "median": -1}


def _compute_weibull_baseline(xp: ArrayNamespace, time: Array, values: TermValues) -> tuple[Array, Array]:
    """Return H and h at ``time``, for H(t) = log(2) (t / median)^shape with the terms in ``values``.

    After a change point c, H(t) = H(c) (t / c)^shape_2.
    """
    early_time = xp.minimum(time, values.get(CHANGE_POINT, time))
    early_shape = values["shape"]
    late_shape = values.get("shape_2", early_shape)
    exponent = early_shape * xp.log(early_time / values["median"]) + late_shape * xp.log(time / early_time)
    cumulative_hazard = math.log(2) * xp.exp(exponent)
    hazard = cumulative_hazard * xp.where(time > early_time, late_shape, early_shape) / time
    return cumulative_hazard, hazard


def _compute_gompertz_baseline(xp: ArrayNamespace, time: Array, values: TermValues) -> tuple[Array, Array]:
    """Return H and h at ``time``, for h(t) = rate exp(growth t) with the terms in ``values``."""
    cumulative_hazard = values["rate"] * compute_box_cox(xp, time, values["growth"])
    hazard = values["rate"] * xp.exp(values["growth"] * time)
    return cumulative_hazard, hazard


def _compute_log_logistic_baseline(xp: ArrayNamespace, time: Array, values: TermValues) -> tuple[Array, Array]:
    """Return H and h at ``time``, for S(t) = 1 / (1 + (t / median)^shape) with the terms in ``values``."""
    logit = values["shape"] * xp.log(time / values["median"])
    cumulative_hazard = xp.logaddexp(0.0, logit)
    hazard = expit(xp, logit) * values["shape"] / time
    return cumulative_hazard, hazard


# The forms whose baseline varies with time. Each returns the cumulative hazard H and the hazard h at times above 0.
BASELINE_HAZARDS: dict[str, Callable[[ArrayNamespace, Array, TermValues], tuple[Array, Array]]] = {
    "weibull": _compute_weibull_baseline,
    "gompertz": _compute_gompertz_baseline,
    "loglogistic": _compute_log_logistic_baseline,
}


def compute_hazard(xp: ArrayNamespace, form: str, values: TermValues) -> Array:
    """Return the hazard (...rows): the baseline of ``form`` times exp(effect), with the terms in ``values``."""
    if form in BASELINE_HAZARDS:
        baseline = _compute_interval_baseline(xp, form, values)
    else:
        (key,) = HAZARD_KEYS_BY_FORM[form]
        baseline = values[key]
    return baseline * xp.exp(values["effect"])


def _compute_interval_baseline(xp: ArrayNamespace, form: str, values: TermValues) -> Array:
    """Return the baseline hazard of ``form`` at each row's evaluation time in ``values``, scaled for its interval.

    The scaling makes the values at the evaluation time and at its mirror image about the midpoint average to the exact
    mean hazard (H(end) - H(start)) / (end - start). Survival is then exact over any interval, even where the hazard is
    infinite at time 0. An interval of length 0 gives the unscaled hazard. H and h are 0 up to time 0.
    """
    start_time = values[START_TIME_INPUT.name]
    end_time = values[END_TIME_INPUT.name]
    evaluation_time = values[EVALUATION_TIME_INPUT.name]
    mirrored_time = start_time + end_time - evaluation_time
    times = xp.stack([start_time, end_time, evaluation_time, mirrored_time])
    cumulative_hazards, hazards = BASELINE_HAZARDS[form](xp, xp.where(times > 0, times, 1), values)
    cumulative_hazards = xp.where(times > 0, cumulative_hazards, 0)
    hazards = xp.where(times > 0, hazards, 0)

    hazard_integral = cumulative_hazards[1] - cumulative_hazards[0]
    mean_hazard = hazard_integral / xp.where(end_time > start_time, end_time - start_time, 1)
    hazard_sum = hazards[2] + hazards[3]  # at the evaluation time and at its mirror image
    relative_hazard = xp.where(hazard_sum > MIN_HAZARD_SUM, 2 * hazards[2] / xp.maximum(hazard_sum, MIN_HAZARD_SUM), 1)
    return xp.where(end_time > start_time, xp.maximum(mean_hazard, 0) * relative_hazard, hazards[2])


def add_absorbing_states(
    xp: ArrayNamespace, distribution: TransitionDistribution, hazards: list[list[Array]]
) -> TransitionDistribution:
    """Return ``distribution`` with one absorbing state for each exit, numbered after the levels.

    ``hazards[exit_index][level]`` is the rate (...rows) from that level into that exit's state.
    """
    exit_count = len(hazards)
    level_count = len(hazards[0])
    exit_rates = {
        (level, level_count + exit_index): hazard
        for exit_index, hazard_by_level in enumerate(hazards)
        for level, hazard in enumerate(hazard_by_level)
    }
    rates = build_banded_rates(xp, level_count + exit_count, exit_rates)
    for offset, band in (distribution.rates or {}).items():
        rates[offset] = rates.get(offset, 0) + pad_first_axis(xp, band, before=0, after=exit_count)
    probabilities = distribution.probabilities
    if probabilities is not None:
        probabilities = pad_first_axis(xp, probabilities, before=0, after=exit_count)
    return TransitionDistribution(probabilities=probabilities, rates=rates)


def get_hazard_form(section: Exit, default: str) -> str:
    """Return the key of `HAZARD_KEYS_BY_FORM` for ``section.hazard``, or for ``default`` if that is not specified.

    Letter case, hyphens, underscores and spaces are ignored. A text that names no form is an expression.
    """
    text = (section.hazard or default).lower()
    form = re.sub(r"[-_ ]", "", text).replace("exponential", "constant")
    return form if form in HAZARD_KEYS_BY_FORM else "expression"


def build_hazard_terms(section: Exit, form: str, rate: float, typical_time: float) -> FamilyTerms:
    """Return the terms that `compute_hazard` reads.

    Args:
        section: The section of the exit, or of the outcome, that specifies the hazard.
        form: The result of `get_hazard_form`.
        rate: The constant hazard that the initial values match.
        typical_time: The initial value of any change point.
    """
    keys = HAZARD_KEYS_BY_FORM[form]
    if not section.change_point:
        keys = [key for key in keys if key not in CHANGE_POINT_KEYS]
    _validate_hazard_keys(section, form, keys)

    initial_values = {"rate": rate, "median": math.log(2) / rate, "shape": 1, "shape_2": 1, CHANGE_POINT: typical_time}
    parameters = {}
    for key in keys:
        if key == "growth":
            parameters[key] = FamilyParameter(value=0)
        elif key != "hazard":  # an expression has only the user's parameters
            parameters[key] = FamilyParameter(value=initial_values[key], lower=0)

    predictors = {key: Predictor.from_key(section, key, HAZARD_PREDICTOR_KINDS[key]) for key in keys}
    intercepts = {key: sign for key, sign in HAZARD_INTERCEPT_SIGNS.items() if key in keys}
    predictors["effect"] = Predictor.from_effect(section, intercepts)
    inputs = HAZARD_TIME_INPUTS if form in BASELINE_HAZARDS else ()
    return FamilyTerms(parameters=parameters, predictors=predictors, inputs=inputs)


def _validate_hazard_keys(section: Exit, form: str, used_keys: list[str]) -> None:
    """Raise ModelError if ``section``, of ``form``, specifies a hazard parameter that is not in ``used_keys``."""
    for key in section.specified_keys:
        if re.fullmatch(HAZARD_PARAMETER_PATTERN, key) and key not in used_keys:
            needs_change_point = key in HAZARD_KEYS_BY_FORM[form]
            hint = "Set change_point too." if needs_change_point else "Remove it, or choose another hazard."
            raise ModelError(key, f"the hazard is of the form '{form}', which does not use this key. {hint}")


# A chain with a single level and no terms of its own. Its event is added as an absorbing state, like an exit.
TTE_FAMILY = Family(
    name="tte",
    title="time to event",
    build_terms=lambda outcome, observed: FamilyTerms(),
    compute_distribution=lambda xp, level_count, values: TransitionDistribution(),
    key_pattern=f"event|interval|hazard|effect|{HAZARD_PARAMETER_PATTERN}",
    parameter_pattern=HAZARD_PARAMETER_PATTERN,
    equations=("hazard = h(t) exp(effect)",),
    is_continuous_time=True,
    default_first_rule=0,
    has_marginal_distribution=False,
    effect_ratio_name="hazard",
    failure_reason="a hazard overflows",
    kind=OutcomeKind.EVENT,
    unused_parameter_hints=((CHANGE_POINT, "to use it, also set change_point = true in the outcome's section."),),
)

# The onset is a time to an event. From then on, the scores follow the family under the key ``markov``.
SOJOURN_FAMILY = replace(
    TTE_FAMILY,
    name="sojourn",
    title="sojourn",
    kind=OutcomeKind.GRADED,
    time_keys=("median",),
    key_pattern=f"markov|hazard|{HAZARD_PARAMETER_PATTERN}",
    equations=(
        "Until the onset, P(Y = 0) = q = exp(H(t') - H(t)) for visits at t' and t",
        "At the onset, P(Y = k) = (1 - q) P(k | 0) / P(Y ≥ 1 | 0)",
    ),
)


def get_score_family_name(outcome: Outcome) -> str:
    """Return the name of the family that gives the scores of ``outcome``, which in a sojourn model is ``markov``."""
    return outcome.markov if outcome.family == SOJOURN_FAMILY.name else outcome.family
