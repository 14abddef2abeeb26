"""The proportion of points inside the bands of `check`, under the true model and under a wrong one.

    python benchmarks/check_coverage.py --studies 20

Each study has 150 subjects in three dose groups, with 12 weekly grades from 0 to 2 under an mCTMM. The studies come
from a NumPy and SciPy simulator that shares no code with ordmark. The wrong model has half the dose slope. A calibrated
check has about 95% of points inside under the true model, or more where the statistic is discrete.
"""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.special import expit

import ordmark

SUBJECT_COUNT = 150
VISIT_COUNT = 12
VISIT_GAP = 7
LEVEL_COUNT = 3
PLANNED_DOSES = (20.0, 40.0, 60.0)
CYCLE_ON_DAYS = 28
CYCLE_DAYS = 42

HOLD_GRADE = 2  # the dose is held until the next visit, and reduced from then on
REDUCTION_FACTOR = 0.7

CHAIN_PARAMETERS = {
    "nausea": {"alpha_1": -2.0, "b_2": -1.0, "met": 8.0},
    "dizziness": {"alpha_1": -2.5, "b_2": -1.2, "met": 15.0},
}
DOSE_SLOPE = 0.04
RANDOM_EFFECT_SD = 1.0
ELIMINATION_RATE = 0.2  # per day; the effect reads ELIMINATION_RATE * amount, whose steady-state mean is the daily dose
DROPOUT_RATE = 0.002  # per day, at grade 0
DROPOUT_SLOPE = 0.8  # per grade, on the log scale
DROPOUT_CODE = 9  # the score that records a dropout
STEPS_PER_DAY = 4  # of the midpoint rule, for rates that follow the state

REACTIVE_DOSING_NOTE = "one step ahead"


@dataclass(frozen=True)
class Scenario:
    """``dropout`` is "exit" for an interval exit that reads the current grade, "tte" for an exact event, or None."""

    description: str
    outcomes: tuple[str, ...] = ("nausea",)
    dropout: str | None = None
    has_random_effect: bool = False
    has_reactive_doses: bool = False
    has_dose_records: bool = False
    has_cycles: bool = False


SCENARIOS = {
    "dropout": Scenario("Dropout that depends on the grade", dropout="exit"),
    "two_events": Scenario(
        "Two outcomes with a terminal tte", outcomes=("nausea", "dizziness"), dropout="tte", has_random_effect=True
    ),
    "reactive_column": Scenario("Doses held and reduced for grades, in a DOSE column", has_reactive_doses=True),
    "reactive_records": Scenario(
        "Doses held and reduced for grades, as AMT records, with a state, a random effect and dropout",
        dropout="exit",
        has_random_effect=True,
        has_reactive_doses=True,
        has_dose_records=True,
    ),
    "cycles": Scenario("Planned cycles of 4 weeks on and 2 off, with dropout", dropout="exit", has_cycles=True),
}


def build_model(scenario, dose_slope):
    """Return the model of ``scenario`` with the true values, except that its slope is ``dose_slope``."""
    parameters = {"slope": dose_slope}
    states = {}
    effect = "slope * DOSE"
    if scenario.has_dose_records:
        parameters["elimination"] = ELIMINATION_RATE
        states["amount"] = {"derivative": "-elimination * amount", "cmt": 1}
        effect = "slope * elimination * amount"
    random_effects = {}
    if scenario.has_random_effect:
        random_effects["eta"] = {"sd": RANDOM_EFFECT_SD}
        effect += " + eta"
    outcomes = {}
    for name in scenario.outcomes:
        outcomes[name] = {"family": "mctmm", "levels": list(range(LEVEL_COUNT)), "effect": effect}
        prefix = f"{name}." if len(scenario.outcomes) > 1 else ""
        parameters |= {prefix + key: value for key, value in CHAIN_PARAMETERS[name].items()}
    if scenario.dropout:
        parameters |= {"dropout.rate": DROPOUT_RATE, "by_grade": DROPOUT_SLOPE}
    if scenario.dropout == "exit":
        outcomes["nausea"]["exit"] = {"dropout": {"interval": DROPOUT_CODE, "effect": "by_grade * prev"}}
    if scenario.dropout == "tte":
        grade_sum = " + ".join(f"{name}.prev" for name in scenario.outcomes)
        outcomes["dropout"] = {"family": "tte", "effect": f"by_grade * ({grade_sum})"}
    return ordmark.Model(parameters=parameters, random=random_effects, state=states, outcome=outcomes)


def compute_steady_state(chain, effects):
    """Return the proportional odds probabilities (subject, level) of ``chain`` at ``effects`` (subject,)."""
    exceedance_probabilities = expit(effects[:, None] + np.cumsum([chain["alpha_1"], chain["b_2"]]))
    return -np.diff(exceedance_probabilities, prepend=1, append=0, axis=1)


def build_generators(chain, effects, has_exit):
    """Return the rate matrices (subject, from, to) of ``chain`` at ``effects``. The last state is dropout."""
    steady_state = compute_steady_state(chain, effects)
    generators = np.zeros((len(effects), LEVEL_COUNT + 1, LEVEL_COUNT + 1))
    for level in range(LEVEL_COUNT - 1):
        denominator = (steady_state[:, level] + steady_state[:, level + 1]) * chain["met"]
        generators[:, level, level + 1] = steady_state[:, level + 1] / denominator
        generators[:, level + 1, level] = steady_state[:, level] / denominator
    if has_exit:
        generators[:, :LEVEL_COUNT, LEVEL_COUNT] = DROPOUT_RATE * np.exp(DROPOUT_SLOPE * np.arange(LEVEL_COUNT))
    return generators - generators.sum(axis=2, keepdims=True) * np.eye(LEVEL_COUNT + 1)


def sample_categorical(probabilities, rng):
    """Return one index for each row of ``probabilities``."""
    uniform_draws = rng.random((len(probabilities), 1))
    return (uniform_draws > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


def compute_state_exposures(amounts, doses):
    """Return the exposure at the midpoint of each step of a visit gap with daily ``doses``, and the final amounts."""
    exposures = []
    for _ in range(VISIT_GAP):
        amounts = amounts + doses
        for midpoint in (np.arange(STEPS_PER_DAY) + 0.5) / STEPS_PER_DAY:
            exposures.append(ELIMINATION_RATE * amounts * np.exp(-ELIMINATION_RATE * midpoint))
        amounts = amounts * np.exp(-ELIMINATION_RATE)
    return exposures, amounts


def simulate_study(scenario, rng):
    """Return the records of one study of ``scenario``. A DOSE cell holds the dose over the interval before its row."""
    subject_ids = np.arange(1, SUBJECT_COUNT + 1)
    dose_levels = np.resize(PLANNED_DOSES, SUBJECT_COUNT)
    random_effects = rng.normal(0, RANDOM_EFFECT_SD if scenario.has_random_effect else 0, SUBJECT_COUNT)
    grades = {
        name: sample_categorical(compute_steady_state(CHAIN_PARAMETERS[name], random_effects), rng)
        for name in scenario.outcomes
    }
    amounts = np.zeros(SUBJECT_COUNT)
    is_in_study = np.ones(SUBJECT_COUNT, dtype=bool)
    frames = []

    def add_rows(is_selected, time, **columns):
        frames.append(pd.DataFrame({"ID": subject_ids, "TIME": time, **columns})[is_selected])

    no_event = {"dropout": 0} if scenario.dropout == "tte" else {}
    add_rows(is_in_study, 0.0, DOSE=0.0, **grades, **no_event)
    for start_time in np.arange(VISIT_COUNT - 1) * float(VISIT_GAP):
        doses = dose_levels
        if scenario.has_reactive_doses:
            is_held = grades["nausea"] >= HOLD_GRADE
            doses = np.where(is_held, 0, dose_levels)
            dose_levels = np.where(is_held, REDUCTION_FACTOR * dose_levels, dose_levels)
        if scenario.has_cycles and start_time % CYCLE_DAYS >= CYCLE_ON_DAYS:
            doses = np.zeros(SUBJECT_COUNT)

        exposures = [doses]
        if scenario.has_dose_records:
            exposures, amounts = compute_state_exposures(amounts, doses)
            for day in range(VISIT_GAP):
                add_rows(is_in_study & (doses > 0), start_time + day, AMT=doses)

        if scenario.dropout == "tte":
            hazards = DROPOUT_RATE * np.exp(DROPOUT_SLOPE * sum(grades.values()))
            waiting_times = rng.exponential(1 / hazards)
            has_event = is_in_study & (waiting_times < VISIT_GAP)
            add_rows(has_event, start_time + waiting_times, DOSE=doses, dropout=1)
            is_in_study = is_in_study & ~has_event

        for name, exposure in itertools.product(scenario.outcomes, exposures):
            effects = DOSE_SLOPE * exposure + random_effects
            generators = build_generators(CHAIN_PARAMETERS[name], effects, has_exit=scenario.dropout == "exit")
            transitions = expm(generators * VISIT_GAP / len(exposures))
            grades[name] = sample_categorical(transitions[np.arange(SUBJECT_COUNT), grades[name]], rng)
        cells = {name: np.where(values == LEVEL_COUNT, DROPOUT_CODE, values) for name, values in grades.items()}
        add_rows(is_in_study, start_time + VISIT_GAP, DOSE=doses, **cells, **no_event)
        is_in_study = is_in_study & (grades["nausea"] < LEVEL_COUNT)

    records = pd.concat(frames).sort_values(["ID", "TIME"], kind="stable", ignore_index=True)
    return records.drop(columns="DOSE") if scenario.has_dose_records else records


def measure_coverage(scenario, study_count, replicate_count, seed):
    """Return the mean proportion inside by check and model, and the number of studies with the note by model."""
    models = {"true": build_model(scenario, DOSE_SLOPE), "half slope": build_model(scenario, DOSE_SLOPE / 2)}
    tables = []
    note_counts = dict.fromkeys(models, 0)
    for study_index in range(study_count):
        data = simulate_study(scenario, np.random.default_rng([seed, study_index]))
        for name, model in models.items():
            checks = ordmark.check(model, data, replicates=replicate_count, seed=seed + study_index, progress=False)
            tables.append(checks.coverage.assign(model=name))
            note_counts[name] += any(REACTIVE_DOSING_NOTE in note for note in checks.notes)
    coverage = pd.concat(tables).pivot_table("inside", ["outcome", "check"], "model", sort=False)
    return coverage, note_counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=20, help="the number of studies of each scenario")
    parser.add_argument("--replicates", type=int, default=200, help="the number of replicates in each check")
    parser.add_argument("--scenarios", nargs="+", choices=list(SCENARIOS), default=list(SCENARIOS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.studies < 1:
        parser.error("--studies must be at least 1")
    for key in options.scenarios:
        coverage, note_counts = measure_coverage(SCENARIOS[key], options.studies, options.replicates, options.seed)
        print(f"{key}: {SCENARIOS[key].description}")
        print(coverage.to_string(float_format="{:.3f}".format))
        counts = ", ".join(f"{name} {count} of {options.studies}" for name, count in note_counts.items())
        print(f'Studies with a note that contains "{REACTIVE_DOSING_NOTE}": {counts}\n', flush=True)


if __name__ == "__main__":
    main()
