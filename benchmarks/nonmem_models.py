"""The models of the NONMEM reference runs, written for ordmark with NONMEM's parameter values."""

from typing import NamedTuple

import numpy as np

import ordmark


class HandFootValues(NamedTuple):
    """Parameter values of the hand-foot model. NONMEM's logits are of the probability of at most a grade."""

    k0: float
    logits: tuple[float, ...]  # by previous grade
    logit_increments: tuple[float, ...]  # by previous grade
    emax: tuple[float, ...]  # by previous grade
    ed50: float
    clcr_slope: float
    omega: tuple[float, ...]  # the lower triangle of the covariance matrix of eta_k and eta, by row


class PimasertibValues(NamedTuple):
    """Parameter values of the pimasertib model. The cumulative dropout hazard at dose 0 is ``lambda * t**shape``."""

    logits: tuple[float, ...]  # by previous grade
    logit_increments: tuple[float, ...]  # by previous grade
    elimination_rate: float
    emax: tuple[float, ...]  # after grade 0, and after any other
    log_ed50: float
    covariate_slopes: tuple[float, ...]  # of MHHY, BID and CMAXM1
    log_lambda: float
    log_shape: float
    dropout_dose_slope: float
    eta_variance: float


HAND_FOOT_INITIAL_VALUES = HandFootValues(
    k0=0.159,
    logits=(4.62, 0.683, 1.99),
    logit_increments=(0.602, 5.24, 0.322),
    emax=(3.8, 6.3, 9.9),
    ed50=13000.0,
    clcr_slope=0.00552,
    omega=(0.468, 0.402, 0.8),
)
HAND_FOOT_FINAL_VALUES = HandFootValues(
    k0=0.0701008,
    logits=(4.28773, 0.405449, 1.8227),
    logit_increments=(0.616093, 7.46631, 0.362365),
    emax=(3.65416, 6.2273, 9.08402),
    ed50=11259.7,
    clcr_slope=0.00297936,
    omega=(0.707027, 0.598018, 1.5041),
)
PIMASERTIB_INITIAL_VALUES = PimasertibValues(
    logits=(-6.2, 1.7, 1.6),
    logit_increments=(-3.1, -8.05, -0.2),
    elimination_rate=2.1,
    emax=(3.55, 0.01),
    log_ed50=4.2,
    covariate_slopes=(0.41, -0.32, 0.00024),
    log_lambda=-3.1,
    log_shape=0.23,
    dropout_dose_slope=1e-7,
    eta_variance=0.51,
)
PIMASERTIB_FINAL_VALUES = PimasertibValues(
    logits=(-5.9518, 1.7872, 1.9316),
    logit_increments=(-3.2173, -8.5496, -0.31488),
    elimination_rate=219.19,
    emax=(4.8243, -0.84318),
    log_ed50=8.3625,
    covariate_slopes=(0.29399, -0.27856, 0.00080398),
    log_lambda=-4.2374,
    log_shape=0.38729,
    dropout_dose_slope=-0.0020155,
    eta_variance=1.3197,
)


def _declare_positive(value):
    return {"value": value, "lower": 0}


def _name_by_previous_level(name, values):
    """Return the parameters ``<name>_from_0``, ``<name>_from_1``, ... with ``values``."""
    return {f"{name}_from_{level}": value for level, value in enumerate(values)}


def _convert_omega_block(names, lower_triangle):
    """Return the random effects ``names`` and their correlation parameters, from covariances in ``lower_triangle``."""
    size = len(names)
    covariance = np.zeros((size, size))
    covariance[np.tril_indices(size)] = lower_triangle
    sds = np.sqrt(np.diag(covariance))
    random_effects = {name: {"sd": sd, "block": "block"} for name, sd in zip(names, sds, strict=True)}
    correlations = {}
    for row in range(size):
        for column in range(row):
            correlations[f"corr({names[column]},{names[row]})"] = covariance[row, column] / sds[row] / sds[column]
    return random_effects, correlations


def build_hand_foot_model(values):
    """Return the DTMM of hand-foot syndrome at ``values``, a `HandFootValues`."""
    random_effects, correlations = _convert_omega_block(["eta_k", "eta"], values.omega)
    # NONMEM's logits are of "at most" and ordmark's of "at least", so the thresholds and the effect change sign.
    parameters = {
        "k0": _declare_positive(values.k0),
        "ed50": _declare_positive(values.ed50),
        "e0": values.emax[0],
        "e1": values.emax[1],
        "e2": values.emax[2],
        "c": values.clcr_slope,
        **_name_by_previous_level("alpha_1", np.negative(values.logits)),
        **_name_by_previous_level("b_2", np.negative(values.logit_increments)),
        **correlations,
    }
    effect = "[e0, e1, e2][prev] * k * amount / (k * amount + ed50) - c * (CLCR - 75.5) - eta"
    return ordmark.Model(
        data={"time": "WEEK"},
        parameters=parameters,
        random=random_effects,
        define={"k": "k0 * exp(eta_k)"},
        state={"amount": {"derivative": "-k * amount", "cmt": 1}},
        outcome={"GHFS": {"family": "dtmm", "first": 0, "step": "visit", "effect": effect}},
    )


def build_pimasertib_model(values):
    """Return the DTMM of ocular adverse events with Weibull dropout at ``values``, a `PimasertibValues`."""
    shape = np.exp(values.log_shape)
    parameters = {
        "k": _declare_positive(values.elimination_rate),
        "e0": values.emax[0],
        "e1": values.emax[1],
        "log_ed50": values.log_ed50,
        "c1": values.covariate_slopes[0],
        "c2": values.covariate_slopes[1],
        "c3": values.covariate_slopes[2],
        "slope": values.dropout_dose_slope,
        **_name_by_previous_level("eye.alpha_1", values.logits),
        **_name_by_previous_level("eye.b_2", values.logit_increments),
        "dropout.shape": shape,
        "dropout.median": (np.log(2) / np.exp(values.log_lambda)) ** (1 / shape),
    }
    effect = "[e0, e1, e1][prev] * amount / (amount + exp(log_ed50)) + c1 * MHHY + c2 * BID + c3 * CMAXM1 + eta"
    return ordmark.Model(
        data={"filter": "DVID != 3"},
        parameters=parameters,
        random={"eta": {"sd": values.eta_variance**0.5}},
        state={"amount": {"derivative": "-k * amount", "cmt": 1}},
        outcome={
            "eye": {
                "family": "dtmm",
                "column": "DV",
                "dvid": 2,
                "levels": [0, 1, 3],
                "first": 0,
                "step": "visit",
                "effect": effect,
            },
            "dropout": {
                "family": "tte",
                "hazard": "weibull",
                "column": "DVID",
                "dvid": [4, 5],
                "event": 4,
                "censored": 5,
                "effect": "slope * DOSE",
            },
        },
    )


def build_fatigue_model():
    """Return the DTMM of fatigue, which has a random effect for each previous grade."""
    return ordmark.Model(
        parameters={
            **_name_by_previous_level("alpha_1", [-5.61, -2.78, -3.30, -3.38]),
            **_name_by_previous_level("b_2", [-1.14, -1.76, -0.961, -0.716]),
            **_name_by_previous_level("b_3", [-1.60, -1.77, -1.45, -0.0974]),
            "g": 0.01,
        },
        random={f"eta_{level}": {"sd": 0.1} for level in range(4)},
        state={"r": "(-DOSE / CL / (EC503 + DOSE / CL) - r) / MRT3"},
        outcome={
            "DV": {
                "family": "dtmm",
                "levels": [0, 1, 2, 3],
                "first": "same",
                "step": "visit",
                "effect": "g * r + [eta_0, eta_1, eta_2, eta_3][prev]",
            }
        },
    )


def build_pain_count_model():
    """Return the count model of Likert pain scores, whose values are constants in its expressions."""
    random_effects, correlations = _convert_omega_block(
        ["e4", "e5", "e6"], [2.69723, 2.45376, 3.56524, -0.755447, 0.805685, 1.92485]
    )
    variances = {"e1": 0.568985, "e2": 3.77567, "e3": 0.352913, "e8": 24.3896, "e9": 1.33918}
    random_effects |= {name: {"sd": variance**0.5} for name, variance in variances.items()}
    placebo_effect = "expit(logit(0.18986) + e2) * (1 - 2 ** (-t / (27.7045 * exp(e3))))"
    stay_at_0 = "expit(logit(0.554617) + drift)"
    stay_at_9 = "expit(logit(0.119517) + drift)"
    stay_at_10 = "expit(logit(0.443759) + drift)"
    outcome = {
        "family": "count",
        "levels": list(range(11)),
        "step": "visit",
        "mean": f"10 * expit(logit(0.620667) + e1) * (1 - {placebo_effect})",
        "effect": "0.36374 * (PCM == 1)",
        "dispersion": "expit(logit(0.99286) + e8)",
        "stay": f"(1 - prev / 9) * {stay_at_0} + prev / 9 * {stay_at_9} if prev < 10 else {stay_at_10}",
        "move_1": "expit(logit(0.359302) + e5)",
        "move_2": "expit(logit(0.00472972) + e6)",
        "move_3": "0.000403033",
    }
    return ordmark.Model(
        data={"time": "DAYS"},
        parameters=correlations,
        random=random_effects,
        define={"drift": "e4 + 0.00643534 * exp(e9) * t"},
        outcome={"DV": outcome},
    )


def build_time_to_event_model(dvid, parameters, **outcome_keys):
    """Return a model of the event ``dvid`` in bast_tte, with ``parameters`` and further ``outcome_keys``."""
    outcome = {"family": "tte", "dvid": dvid, "event": 1, "interval": 3, "censored": [-1, 2], **outcome_keys}
    return ordmark.Model(parameters=parameters, outcome={"DV": outcome})
