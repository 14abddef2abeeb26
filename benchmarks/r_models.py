"""Translate the models and parameter names of the R reference cases, from cases.json, into ordmark's."""

import ordmark

FIRST_SCORE_RULES = {"conditioned": "condition", "same_as_current": "same"}
# The terms of the effect for each value of a specification's "random", by the name of their random effect.
RANDOM_EFFECT_TERMS = {
    "none": {},
    "intercept": {"eta": "eta"},
    "sqrtweek": {"eta": "eta", "slope": "slope * sqrtweek"},
}
RANDOM_EFFECT_PARAMETERS = {"sd_eta": "sd(eta)", "sd_slope": "sd(slope)", "corr": "corr(eta,slope)"}


def build_r_model(spec):
    """Return the model that ``spec``, the "spec" of a case, describes."""
    level_count = spec["max_score"] + 1 - len(spec.get("exact_death", ()))
    outcome = {
        "family": spec["family"],
        "levels": list(range(level_count)),
        "first": FIRST_SCORE_RULES.get(spec["first_observation"], "steady"),
    }
    if spec["family"] == "ctmm":
        return _build_msm_model(spec, outcome)
    if spec["family"] == "dtmm":
        outcome["step"] = "visit"  # R regresses each score on the previous one, whatever the time between them
    return _build_cumulative_logit_model(spec, outcome)


def _build_cumulative_logit_model(spec, outcome):
    """Add the linear predictor of ``spec`` to ``outcome``, and return the model."""
    parameters = {}
    effect_terms = []
    for term in spec["covariates"]:
        columns = term.split(":")  # R's notation for an interaction
        coefficient = "_".join(["beta", *columns])
        parameters[coefficient] = 0
        effect_terms.append(" * ".join([coefficient, *columns]))
    random_terms = RANDOM_EFFECT_TERMS[spec["random"]]
    outcome["effect"] = " + ".join([*effect_terms, *random_terms.values()])

    if spec.get("met_covariates"):
        parameters["logmet_trt"] = 0
        outcome["met"] = "met * exp(logmet_trt * trt)"
    if spec.get("previous") == "shift":
        outcome["thresholds"] = "shared"
    for column in spec.get("nominal", ()):
        coefficients = [f"beta_{column}_{level}" for level in outcome["levels"][1:]]
        parameters |= dict.fromkeys(coefficients, 0)
        outcome["partial"] = [f"{coefficient} * {column}" for coefficient in coefficients]

    random_effects = {name: {"block": "all"} for name in random_terms}
    return ordmark.Model(parameters=parameters, random=random_effects, outcome={"y": outcome})


def _build_msm_model(spec, outcome):
    """Add the transition rates of ``spec`` to ``outcome``, each log-linear in the covariates, and return the model."""
    covariates = spec["covariates"]
    parameters = {f"loghr_{column}_{transition}": 0 for column in covariates for transition in spec["moves"]}
    rates = {}
    for transition in spec["moves"]:
        source, target = map(int, transition.split("_"))
        hazard_ratios = [f"exp(loghr_{column}_{transition} * {column})" for column in covariates]
        rates[source, target] = " * ".join([f"rate_{transition}", *hazard_ratios])

    # An exactly observed death is a state in msm, and an exit in ordmark.
    for death_code in spec["exact_death"]:
        death_rates = []
        for level in outcome["levels"]:
            parameters[f"rate_{level}_{death_code}"] = {"value": 0.1, "lower": 0}
            death_rates.append(rates.pop((level, death_code)))
        outcome["exit"] = {"death": {"event": death_code, "hazard": f"[{', '.join(death_rates)}][prev]"}}

    outcome["moves"] = list(rates)
    outcome["censored"] = [99] if spec["censored_99"] else []
    outcome |= {f"rate_{source}_{target}": formula for (source, target), formula in rates.items()}
    return ordmark.Model(data={"carry": "forward"}, parameters=parameters, outcome={"y": outcome})


def translate_r_parameter(r_name):
    """Return the names of ordmark's parameters whose sum is R's parameter ``r_name``.

    R's ``alpha_k`` is an intercept, which is ``alpha_1 + b_2 + ... + b_k``. Every other parameter has one counterpart.
    """
    if r_name.startswith("alpha_"):
        threshold, _, previous_level = r_name.removeprefix("alpha_").partition("_prev")
        suffix = f"_from_{previous_level}" if previous_level else ""
        increments = [f"b_{level}{suffix}" for level in range(2, int(threshold) + 1)]
        return [f"alpha_1{suffix}", *increments]
    name = r_name.replace(":", "_").replace("gamma_prev", "shift_from_").replace("q_", "rate_")
    return [RANDOM_EFFECT_PARAMETERS.get(name, name)]
