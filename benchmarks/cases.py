"""The reference cases, for the tests and the benchmarks: fits by R packages and runs of NONMEM.

``reference_directory`` has the data sets and R's results. The models are in r_models.py and nonmem_models.py.
"""

import json
from typing import NamedTuple

import nonmem_models
import pandas as pd
from r_models import build_r_model, translate_r_parameter

import ordmark

R_CASES = [
    "binary_toenail_laplace",
    "po_arthritis_laplace",
    "binary_toenail_agq25",
    "po_arthritis_agq25",
    "po_knee_laplace",
    "po_schizophrenia_laplace",
    "po_sows_laplace",
    "po_knee_agq25",
    "po_schizophrenia_agq25",
    "po_sows_agq25",
    "po_schizophrenia_fixed",
    "po_schizophrenia_slope_laplace",
    "ppo_housing_agq25",
    "ppo_schizophrenia_fixed",
    "dtmm_mood_shift_fixed",
    "dtmm_mood_shift_laplace",
    "dtmm_mood_shift_agq25",
    "dtmm_mood_thresholds_fixed",
    "dtmm_mood_thresholds_laplace",
    "dtmm_mood_thresholds_agq25",
    "dtmm_mood_thresholds_first_same_laplace",
    "dtmm_srhs_thresholds_fixed",
    "ctmm_cav_death",
    "ctmm_cav_death_timevarying",
    "ctmm_pbc_censored",
    "ctmm_pbc_censored_timevarying",
    "ctmm_mood_timevarying",
    "ctmm_schizophrenia_covariate",
    "ctmm_sows",
    "mctmm_schizophrenia_conditioned",
    "mctmm_schizophrenia_random_laplace",
    "mctmm_schizophrenia_random_exact",
    "mctmm_knee_steady",
    "mctmm_sows_steady_met",
]


class RComparison(NamedTuple):
    """An entry of cases.json, ordmark's fit of it, and both programs' estimates and standard errors by parameter."""

    case: dict
    fit: ordmark.Fit
    table: pd.DataFrame


def load_r_cases(reference_directory):
    """Return the entries of cases.json in ``reference_directory``, by case name."""
    return json.loads((reference_directory / "reference/r/cases.json").read_text())


def get_r_data_path(reference_directory, case):
    return reference_directory / "reference/r" / case["data"]


def get_r_fit_options(case_name):
    """Return the options of `fit` that select the peer's method, which is the last word of ``case_name``."""
    if case_name.endswith("_agq25"):
        return {"method": "quadrature", "nodes": 25}
    if case_name.endswith("_laplace"):
        return {"method": "laplace"}
    return {}


def fit_r_case(reference_directory, case_name):
    """Fit ``case_name`` from default initial values by the peer's method, and return an `RComparison`."""
    case = load_r_cases(reference_directory)[case_name]
    model = build_r_model(case["spec"])
    data_path = get_r_data_path(reference_directory, case)
    fit = ordmark.fit(model, data_path, progress=False, **get_r_fit_options(case_name))

    table = pd.DataFrame(case["estimates"]).T
    summands = [translate_r_parameter(r_name) for r_name in table.index]
    table["our_estimate"] = [sum(fit.estimates[name] for name in names) for names in summands]
    table["our_se"] = [fit.covariance.loc[names, names].to_numpy().sum() ** 0.5 for names in summands]
    return RComparison(case, fit, table)


class NonmemRun(NamedTuple):
    """A model of a NONMEM study, with its reference OFVs under the Laplace approximation.

    Attributes:
        study: The name of the study's directory.
        model: The model, with its parameter values.
        nonmem: NONMEM's OFV.
        independent: The OFV from a calculation that is independent of both NONMEM and ordmark.
        is_fitted: Whether the OFVs are minima, to be reached from default initial values. Otherwise they are
            evaluated at the values in ``model``.
    """

    study: str
    model: ordmark.Model
    nonmem_ofv: float
    confirmed_ofv: float
    is_fitted: bool = False

    def load_data(self, reference_directory):
        """Return the study's data in ``reference_directory``: a path, or a data frame if TIME must be derived."""
        path = reference_directory / "reference/nonmem" / self.study / "data.csv"
        if self.study != "mctmm_3state":
            return path
        records = pd.read_csv(path)
        return records.assign(TIME=records.groupby("ID")["DT"].cumsum()).drop(columns="MDV")


HAND_FOOT_FINAL_MODEL = nonmem_models.build_hand_foot_model(nonmem_models.HAND_FOOT_FINAL_VALUES)
NONMEM_RUNS = {
    "psn_po": NonmemRun(
        study="psn_po",
        model=ordmark.Model(
            data={"filter": "THR > 0"}, random={"eta": {}}, outcome={"SMXH": {"family": "po", "effect": "eta"}}
        ),
        nonmem_ofv=931.1036997,
        confirmed_ofv=931.1036899,
        is_fitted=True,
    ),
    "mctmm_3state": NonmemRun(
        study="mctmm_3state",
        model=ordmark.Model(
            parameters={"slope": 0}, outcome={"DV": {"family": "mctmm", "effect": "slope * X", "first": "condition"}}
        ),
        nonmem_ofv=966.4469312,
        confirmed_ofv=966.4469312,
        is_fitted=True,
    ),
    "fatigue_dtmm": NonmemRun(
        study="fatigue_dtmm",
        model=nonmem_models.build_fatigue_model(),
        nonmem_ofv=159.786,
        confirmed_ofv=159.785786,
    ),
    "hfs_dtmm, start": NonmemRun(
        study="hfs_dtmm",
        model=nonmem_models.build_hand_foot_model(nonmem_models.HAND_FOOT_INITIAL_VALUES),
        nonmem_ofv=11651.9227627,
        confirmed_ofv=11651.9227629,
    ),
    "pimasertib, start": NonmemRun(
        study="pimasertib_dtmm_dropout",
        model=nonmem_models.build_pimasertib_model(nonmem_models.PIMASERTIB_INITIAL_VALUES),
        nonmem_ofv=2506.63004,
        confirmed_ofv=2506.52967,
    ),
    "pimasertib, final": NonmemRun(
        study="pimasertib_dtmm_dropout",
        model=nonmem_models.build_pimasertib_model(nonmem_models.PIMASERTIB_FINAL_VALUES),
        nonmem_ofv=2346.76237,
        confirmed_ofv=2346.72177,
    ),
    "likert_count": NonmemRun(
        study="likert_count",
        model=nonmem_models.build_pain_count_model(),
        nonmem_ofv=3878.404,
        confirmed_ofv=3878.413309,
    ),
    "bast_tte, constant": NonmemRun(
        study="bast_tte",
        model=nonmem_models.build_time_to_event_model(
            dvid=1,
            parameters={"rate": 0.0028029, "b": -1.5562, "c": 3.2042},
            effect="b * (NEUT - 4133) / 10000 + c * (AGE - 55) / 100",
        ),
        nonmem_ofv=1001.92573414,
        confirmed_ofv=1001.92573413,
    ),
    "bast_tte, log-logistic": NonmemRun(
        study="bast_tte",
        model=nonmem_models.build_time_to_event_model(
            dvid=4, parameters={"median": 1000 / 5.9298, "shape": 1.5974}, hazard="log-logistic"
        ),
        nonmem_ofv=1846.94585248,
        confirmed_ofv=1846.94585141,
    ),
    "bast_tte, Gompertz": NonmemRun(
        study="bast_tte",
        model=nonmem_models.build_time_to_event_model(
            dvid=2,
            parameters={"rate": 0.0032766, "growth": 0.0040491, "c": 0.30897},
            hazard="gompertz",
            effect="c * (AUC - 3065.5) / 1000",
        ),
        nonmem_ofv=1040443.295108,
        confirmed_ofv=443.295108,
    ),
}


def reproduce_nonmem_run(reference_directory, run_name):
    """Return ordmark's Laplace result for ``RUNS[run_name]``: a fit if the run is fitted, and else an evaluation."""
    run = NONMEM_RUNS[run_name]
    compute_result = ordmark.fit if run.is_fitted else ordmark.evaluate
    return compute_result(run.model, run.load_data(reference_directory), method="laplace", progress=False)
