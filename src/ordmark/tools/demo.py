"""A study of fatigue under sunitinib, simulated from the values that Schindler and Karlsson (2017) published.

The trial's data are not public. The study has the same size, but its doses and follow-up are invented.
"""

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray, IntArray
from ordmark.spec import Model
from ordmark.tools.simulate import simulate

DEMO_MODEL_TOML = """\
[parameters]
slope = -1

[random]
eta_alpha = { sd = 0.5 }
eta_slope = { sd = 0.5 }

[outcome.DV]
family = "mctmm"
levels = [0, 1, 2, 3]
effect = "eta_alpha + slope * exp(eta_slope) * VEGFR3"
"""

DEMO_PUBLISHED_VALUES = {
    "alpha_1": -1.85,
    "b_2": -1.08,
    "b_3": -1.92,
    "met": 37.9,
    "slope": -1.87,
    "sd(eta_alpha)": 0.77,
    "sd(eta_slope)": 1.07,
}

# Follow-up is the minimum plus a Weibull variate, up to the maximum.
MIN_FOLLOW_UP_DAYS = 14
MAX_FOLLOW_UP_DAYS = 680
FOLLOW_UP_SHAPE = 1.5
FOLLOW_UP_SCALE_DAYS = 186

DAILY_DOSE_MG = 50
CYCLE_DAYS = 42
TREATMENT_DAYS_PER_CYCLE = 28
SUBJECTS_PER_PLACEBO = 6  # every sixth subject has placebo

# The log-normal distributions of the clearance, the biomarker's turnover time in days, and the IC50.
BIOMARKER_MEDIANS = (32.8, 16.7, 1.0)
BIOMARKER_LOG_SDS = (0.3, 0.25, 0.6)
BIOMARKER_DECIMALS = 6


def demo_study(subjects: int = 303, seed: int = 0) -> tuple[Model, pd.DataFrame]:
    """Simulate daily fatigue grades under sunitinib from published parameter values.

    Args:
        subjects: The number of subjects. The default is the size of the published study.
        seed: The seed of the random numbers.

    Returns:
        An mCTMM with naive initial values, and data with the columns ID, TIME, DV, DOSE and VEGFR3.
    """
    data = _simulate_design(subjects, np.random.default_rng(seed))
    model = Model.from_toml(DEMO_MODEL_TOML)
    true_model = Model.model_validate({**dict(model), "parameters": DEMO_PUBLISHED_VALUES})
    scores = simulate(true_model, data, seed=seed, progress=False)
    return model, data.assign(DV=scores["DV"].to_numpy(int))


def _simulate_design(subject_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return daily rows for ``subject_count`` subjects, with follow-up and biomarker drawn by ``rng``, and DV = 0."""
    extra_days = rng.weibull(FOLLOW_UP_SHAPE, subject_count) * FOLLOW_UP_SCALE_DAYS
    follow_up_days = np.minimum(MIN_FOLLOW_UP_DAYS + extra_days, MAX_FOLLOW_UP_DAYS)
    days = np.arange(int(follow_up_days.max()) + 1)

    is_placebo = np.arange(1, subject_count + 1) % SUBJECTS_PER_PLACEBO == 0
    is_treatment_day = (days > 0) & ((days - 1) % CYCLE_DAYS < TREATMENT_DAYS_PER_CYCLE)
    doses = np.where(~is_placebo[:, None] & is_treatment_day, DAILY_DOSE_MG, 0)
    biomarker = _simulate_biomarker(doses, rng)

    subject_indices, times = np.nonzero(days <= follow_up_days[:, None])
    return pd.DataFrame(
        {
            "ID": subject_indices + 1,
            "TIME": times,
            "DV": 0,
            "DOSE": doses[subject_indices, times],
            "VEGFR3": biomarker[subject_indices, times].round(BIOMARKER_DECIMALS) + 0.0,  # turns -0.0 into 0.0
        }
    )


def _simulate_biomarker(doses: IntArray, rng: np.random.Generator) -> FloatArray:
    """Return the relative change of sVEGFR-3 under ``doses``, both (subject, day), with parameters drawn by ``rng``.

    It is a turnover model, whose steady state under a constant dose is ``1 / (1 + dose / (clearance * ic50)) - 1``.
    """
    subject_count, day_count = doses.shape
    parameters = rng.lognormal(np.log(BIOMARKER_MEDIANS), BIOMARKER_LOG_SDS, (subject_count, len(BIOMARKER_MEDIANS)))
    clearance, turnover_days, ic50 = parameters.T
    steady_state = 1 / (1 + doses / (clearance * ic50)[:, None]) - 1
    biomarker = np.zeros(doses.shape)
    for day in range(1, day_count):
        previous = biomarker[:, day - 1]
        biomarker[:, day] = previous + (previous - steady_state[:, day]) * np.expm1(-1 / turnover_days)
    return biomarker
