"""The analysis of Schindler and Karlsson (2017), on studies simulated from its published values.

    python examples/paper.py OUT [--share 0.3]

The trials' data are not public, so every study here is SIMULATED, from the mCTMM. Each is fitted with proportional
odds, the mCTMM, the mCTMM with each first score following an equal one (mCTMMalt), and a DTMM or count model. OUT gets
each study's comparison table, highest-score plot and VPCs.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import ordmark

EXAMPLES_DIRECTORY = Path(__file__).parent
PUBLISHED_SUBJECT_COUNTS = {"fatigue": 303, "hand-foot": 251, "pain": 231}
SUNITINIB_MODEL_FILES = {"fatigue": "fatigue_biomarker.toml", "hand-foot": "hand_foot.toml"}

PAIN_STUDY_DAYS = 98
PAIN_INCREMENTS = [-1.90, -2.48, -1.90, -1.68, -1.66, -1.64, -1.76, -2.24, -2.07]  # b_2 to b_10
PAIN_PARAMETERS = {
    "alpha_1": 9.56,
    **{f"b_{threshold}": increment for threshold, increment in enumerate(PAIN_INCREMENTS, start=2)},
    "placebo": -0.141,
    "rescue": 1.84,
    "met_0": 0.45,
    "met_slope": 0.74,
    "sd(eta_alpha)": 3.19,
    "sd(eta_placebo)": 0.241,
    "sd(eta_met)": 0.881,
    "sd(eta_met_slope)": 2.15,
}


class SimulatedStudy(NamedTuple):
    """A simulated data set, the mCTMM to fit to it, and the models of other families by name."""

    data: pd.DataFrame
    mctmm: ordmark.Model
    comparator_models: dict[str, ordmark.Model]


def derive_model(model, parameters=None, random=None, **outcome_keys):
    """Return ``model`` with any ``parameters`` and ``random`` replacing those sections, and ``outcome_keys`` set."""
    fields = model.model_dump(exclude_defaults=True)
    if parameters is not None:
        fields["parameters"] = parameters
    if random:
        fields["random"] = random
    fields["outcome"]["DV"] |= outcome_keys
    return ordmark.Model(**fields)


def simulate_sunitinib_study(model_file, subject_count):
    """Simulate from ``model_file`` a study of ``subject_count`` subjects on 50 mg for four weeks in six."""
    true_model = ordmark.load_model(EXAMPLES_DIRECTORY / model_file)
    design = ordmark.Design(
        horizon=168,
        patients=subject_count,
        population={
            "CL": {"lognormal": [32.8, 0.3]},
            "MRT": {"lognormal": [16.7, 0.25]},
            "IC50": {"lognormal": [1.0, 0.6]},
        },
        regimen={"50 mg 4/2": {"dose": 50, "on": 28, "off": 14}},
    )
    data = ordmark.simulate(true_model, design, covariates=True)

    # The fits start from generic initial values, not from the true ones.
    mctmm = derive_model(true_model, parameters={"slope": -1}, random={"eta_alpha": {}, "eta_slope": {}})
    dtmm = derive_model(
        true_model,
        parameters={"g_0": -1, "g_1": -1, "g_2": -1, "g_3": -1},
        random={"eta": {}},
        family="dtmm",
        first="same",
        effect="[g_0, g_1, g_2, g_3][prev] * biomarker + eta",
    )
    return SimulatedStudy(data, mctmm, {"DTMM": dtmm})


def simulate_pain_study(subject_count):
    """Simulate daily pain scores of ``subject_count`` subjects, each with its own rate of rescue medication."""
    mctmm = derive_model(ordmark.load_model(EXAMPLES_DIRECTORY / "pain.toml"), levels=list(range(11)))
    subject_ids = np.repeat(range(subject_count), PAIN_STUDY_DAYS)
    times = np.tile(np.arange(PAIN_STUDY_DAYS) + 0.5, subject_count)
    rng = np.random.default_rng(0)
    uniform_draws = rng.random(len(times))
    rescue_probabilities = rng.beta(0.5, 1, subject_count)
    took_rescue = uniform_draws < rescue_probabilities[subject_ids]
    visits = pd.DataFrame({"ID": subject_ids, "TIME": times, "ACE": took_rescue.astype(int)})
    data = ordmark.simulate(derive_model(mctmm, parameters=PAIN_PARAMETERS), visits, covariates=True)

    count_model = derive_model(
        mctmm,
        parameters={"placebo": 0, "rescue": 0, "stay_0": 0, "stay_slope": 0},
        random={"eta_alpha": {}, "eta_placebo": {}, "eta_stay": {}},
        family="count",
        stay="expit(stay_0 + stay_slope * weeks + eta_stay)",
        met=None,
    )
    return SimulatedStudy(data, mctmm, {"count": count_model})


def analyse_study(name, study, output_directory):
    """Fit and check the models of ``study``, and write a table and figures named ``name`` to ``output_directory``."""
    models = {
        "PO": derive_model(study.mctmm, family="po"),
        "mCTMM": study.mctmm,
        "mCTMMalt": derive_model(study.mctmm, first="same", first_interval=1),
        **study.comparator_models,
    }
    fits = {model_name: ordmark.fit(model, study.data) for model_name, model in models.items()}
    checks = ordmark.check(fits, labels={"DV": f"{name} (simulated data)", "TIME": "Days"})

    transitions = checks.tables["transitions_mean"].set_index("model")
    table = ordmark.compare(fits).table[["group", "ofv", "n_parameters", "aic"]].loc[list(fits)]
    table = table.assign(
        transitions=transitions["mean"],
        observed=transitions["observed"],
        ratio=transitions["mean"] / transitions["observed"],
    )
    print(f"\n{name}, simulated data. OFVs are comparable only within a group.\n{table.round(2)}", flush=True)
    table.to_csv(output_directory / f"{name}-comparison.csv")

    figures = checks.figures()
    for figure_name in ("vpc", "highest", "transitions_mean"):
        figures[figure_name].savefig(output_directory / f"{name}-{figure_name}.png", dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, help="the output directory")
    parser.add_argument("--share", type=float, default=1, help="the proportion of the published numbers of subjects")
    parser.add_argument("--only", choices=list(PUBLISHED_SUBJECT_COUNTS), help="analyse only this study")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    study_names = [options.only] if options.only else list(PUBLISHED_SUBJECT_COUNTS)
    for name in study_names:
        subject_count = round(PUBLISHED_SUBJECT_COUNTS[name] * options.share)
        if name in SUNITINIB_MODEL_FILES:
            study = simulate_sunitinib_study(SUNITINIB_MODEL_FILES[name], subject_count)
        else:
            study = simulate_pain_study(subject_count)
        analyse_study(name, study, options.out)


if __name__ == "__main__":
    main()
