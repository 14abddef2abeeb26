"""Small models, regimens and fits that the tests of designs and trials share."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import ordmark

INTERMITTENT_REGIMENS = {
    "placebo": {"dose": 0},
    "daily": {"dose": 100},
    "5 on 2 off": {"dose": 140, "on": 5, "off": 2},
    "2 on 5 off": {"dose": 350, "on": 2, "off": 5},
}
TWO_DOSE_REGIMENS = {"low": {"dose": 25}, "high": {"dose": 100}}
HOLD_RULES = {"every": 7, "hold_at": 1, "resume_at": 0}
DRUG_STATE = {"A": {"derivative": "-1.2 * A", "cmt": 1}}


def build_binary_model(effect="slope * DOSE", *, parameters=None, outcomes=None, **sections):
    """Return a model with logit P(AE = 1) = -2 + ``effect`` and slope 0.02, and any further ``outcomes``."""
    prefix = "AE." if outcomes else ""
    return ordmark.Model(
        parameters={f"{prefix}alpha_1": -2, "slope": 0.02, **(parameters or {})},
        outcome={"AE": {"family": "po", "levels": [0, 1], "effect": effect}, **(outcomes or {})},
        **sections,
    )


def build_state_model(family="mctmm", **outcome_keys):
    """Return a model of three grades that the state A drives."""
    family_parameters = {"mctmm": {"met": 7}, "po": {}, "dtmm": {"shift_from_1": 2, "shift_from_2": 3}}
    return ordmark.Model(
        parameters={"alpha_1": -4, "b_2": -1, "slope": 0.03, **family_parameters[family]},
        state=DRUG_STATE,
        outcome={"AE": {"family": family, "levels": [0, 1, 2], "effect": "slope * 1.2 * A", **outcome_keys}},
    )


def build_weekly_scenario(regimens, **fields):
    defaults = {"horizon": 84, "step": 7, "patients": 500, "draws": 8}
    return ordmark.Scenario(regimen=regimens, **(defaults | fields))


def compute_amounts(times, dose_times, dose):
    """Return the state A at ``times``, before any dose at those times."""
    elapsed = np.subtract.outer(times, dose_times)
    return dose * np.where(elapsed > 0, np.exp(-1.2 * np.abs(elapsed)), 0).sum(axis=-1)


def get_estimates(fit):
    return {name: parameter.value for name, parameter in fit.fitted_model.parameters.items()}


def get_final_probabilities(prediction):
    """Return each regimen's probability of level 1 at the last visit of ``prediction``."""
    table = prediction.probabilities.query("level == '1'")
    return table.groupby("regimen", sort=False)["estimate"].last().to_numpy()


@cache
def fit_categorical_model():
    """Return a fit of a binary grade that depends on the dose, and on the text columns SEX and ARM."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"ID": np.repeat(np.arange(60), 5), "TIME": np.tile(np.arange(0, 29, 7), 60)})
    data["DOSE"] = 50 * (data["ID"] % 3)
    data["SEX"] = np.where(data["ID"] % 2, "male", "female")
    data["ARM"] = np.where(data["ID"] < 30, "drug", "control")
    logits = -2 + 0.02 * data["DOSE"] + (data["SEX"] == "male") + (data["ARM"] == "drug")
    data["AE"] = rng.binomial(1, expit(logits))
    effect = "slope * DOSE + by_sex * (SEX == 'male') + by_arm * (ARM == 'drug')"
    return ordmark.fit(build_binary_model(effect, parameters={"by_sex": 1, "by_arm": 1}), data)
