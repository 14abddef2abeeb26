"""Summarizing simulated trials as the tables of a `Trial`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray, IntArray
from ordmark.data import REGIMEN_COLUMN, get_role_name
from ordmark.simulation import BoundRegimen, find_dose_windows, find_outcome_encoding
from ordmark.tools.trial.result import Trial
from ordmark.tools.trial.simulator import PatientHistories, TrialSimulator, TrialTotals

INTERVAL_QUANTILES = [0.025, 0.975]
MIN_VARIANCE = 1e-300  # avoids dividing by 0 for a measure that does not vary


class MeanSummary(NamedTuple):
    """The mean of a measure over all trials, with its 95% limits and Monte Carlo error. Each is (regimen, measure)."""

    estimate: FloatArray
    lower: FloatArray
    upper: FloatArray
    mc_error: FloatArray


def summarize_trials(simulator: TrialSimulator, results: list[Any], notes: list[str], *, has_intervals: bool) -> Trial:
    """Return the `Trial` with ``notes`` from the ``results`` of the batches of ``simulator``.

    Its limits are NaN unless it ``has_intervals``.
    """
    measures, totals, histories = simulator.combine_batches(results)
    scenario = simulator.scenario
    regimens = list(scenario.regimen)
    outcome = simulator.grid.model.outcomes[simulator.outcome]
    labels = outcome.scale.labels

    def tabulate_counts(counts: FloatArray, column: str, categories: list[str]) -> pd.DataFrame:
        """Return ``counts`` (regimen, visit, category) as proportions, with ``categories`` in ``column``."""
        index = pd.MultiIndex.from_product(
            [regimens, simulator.visit_times, categories], names=["regimen", "time", column]
        )
        return pd.DataFrame({"share": counts.ravel() / (scenario.draws * scenario.patients)}, index).reset_index()

    grades = tabulate_counts(totals.grade_counts, "grade", [*labels[: outcome.level_count], "left"])
    dose_level_count = totals.dose_counts.shape[-1] - 2  # the last two categories are held and stopped
    reduction_labels = ["1 reduction", *(f"{count} reductions" for count in range(2, dose_level_count))]
    dose_labels = ["full dose", *reduction_labels][:dose_level_count]
    dose_labels += ["held", "stopped or left" if simulator.has_exits else "stopped"]
    counted_labels = [labels[grade] for grade in simulator.grades]
    history_tables = [_write_histories(simulator, index, arm) for index, arm in enumerate(histories)]
    return Trial(
        table=_tabulate_measures(simulator, measures, totals, has_intervals=has_intervals),
        grades=grades if simulator.has_exits else grades[grades["grade"] != "left"].reset_index(drop=True),
        dose_levels=tabulate_counts(totals.dose_counts, "dose", dose_labels),
        first_grade=tabulate_counts(totals.reached_counts.swapaxes(1, 2), "grade", counted_labels),
        histories=pd.concat(history_tables, ignore_index=True),
        scenario=scenario,
        model=simulator.grid.model.specification,
        reference=regimens[simulator.reference_index],
        uncertain=has_intervals,
        notes=tuple(notes),
    )


def _tabulate_measures(
    simulator: TrialSimulator, measures: list[str], totals: TrialTotals, *, has_intervals: bool
) -> pd.DataFrame:
    """Return the table of ``measures`` from the ``totals`` of ``simulator``, with limits if ``has_intervals``."""
    patient_count = simulator.scenario.patients
    reference = simulator.reference_index
    variances = _compute_sampling_variance(totals.sums, totals.sums_of_squares, patient_count)
    summary = _summarize_means(totals.sums / patient_count, variances, has_intervals=has_intervals)
    columns = {**summary._asdict(), "trial_sd": np.sqrt(variances)}

    differences = totals.sums - totals.sums[reference]
    paired_variances = _compute_sampling_variance(differences, totals.difference_sums_of_squares, patient_count)
    paired = _summarize_means(differences / patient_count, paired_variances, has_intervals=has_intervals)
    difference_columns = {
        "difference": paired.estimate,
        "difference_lower": paired.lower,
        "difference_upper": paired.upper,
        "difference_mc_error": paired.mc_error,
        "difference_trial_sd": np.sqrt(variances + variances[reference]),  # of independent arms
    }
    is_reference = np.arange(len(differences))[:, None] == reference
    for name, values in difference_columns.items():
        columns[name] = np.where(is_reference, np.nan, values)
    index = pd.MultiIndex.from_product([list(simulator.scenario.regimen), measures], names=["regimen", "measure"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).reset_index()


def _compute_sampling_variance(sums: FloatArray, sums_of_squares: FloatArray, patient_count: int) -> FloatArray:
    """Return the variance of a trial's mean that sampling its ``patient_count`` patients causes.

    ``sums`` and ``sums_of_squares`` are (..., trial), and the variance within trials is pooled over them.
    """
    squared_deviations = np.maximum(sums_of_squares - sums**2 / patient_count, 0)
    return squared_deviations.mean(axis=-1) / (patient_count * (patient_count - 1))


def _summarize_means(trial_means: FloatArray, sampling_variance: FloatArray, *, has_intervals: bool) -> MeanSummary:
    """Return the summary of ``trial_means`` (..., trial), with limits if ``has_intervals``.

    The limits are quantiles of the trials, shrunk towards the mean by ``sqrt(1 - sampling_variance / variance)``, which
    leaves the variance that the parameters cause.
    """
    trial_count = trial_means.shape[-1]
    mean = trial_means.mean(axis=-1)
    variance = trial_means.var(axis=-1, ddof=1)
    noise_proportion = sampling_variance / np.maximum(variance, MIN_VARIANCE)
    # At least the standard error of the variance itself is kept, or a few small trials would give no width at all.
    relative_variance_error = (2 / (trial_count - 1)) ** 0.5
    kept_proportion = np.maximum(1 - noise_proportion, relative_variance_error * noise_proportion)
    shrinkage = np.sqrt(np.clip(kept_proportion, 0, 1))
    deviations = np.quantile(trial_means, INTERVAL_QUANTILES, axis=-1) - mean
    lower, upper = mean + deviations * (shrinkage if has_intervals else np.nan)
    return MeanSummary(mean, lower, upper, mc_error=np.sqrt(variance / trial_count))


def _write_histories(simulator: TrialSimulator, regimen_index: int, histories: PatientHistories) -> pd.DataFrame:
    """Return the ``histories`` of regimen ``regimen_index`` of ``simulator`` as event records.

    The scores come with the dose that the model reads, and with the covariates that it uses.
    """
    model = simulator.grid.model
    roles = model.specification.data
    regimen = simulator.regimens[regimen_index]
    outcome = model.outcomes[simulator.outcome]
    visits, scored_patients = np.nonzero(histories.scores >= 0)
    dose_indices, dosed_patients = np.nonzero(histories.doses)
    patients = np.r_[scored_patients, dosed_patients]
    times = np.r_[simulator.visit_times[visits], regimen.schedule.times[dose_indices]]
    is_forward = simulator.grid.dataset.records.get_carry(regimen.dose_column) == "forward"
    dose_in_force_indices = np.searchsorted(regimen.schedule.times, times, side="right" if is_forward else "left") - 1
    dose_cells = np.where(dose_in_force_indices < 0, 0, histories.doses[dose_in_force_indices, patients])
    if outcome.is_discrete_time and not model.ode_systems:
        visit_times = simulator.visit_times
        usual_gap = model.get_typical_visit_gap(outcome.name) or 0
        if not outcome.step_duration or np.allclose(np.diff(visit_times), usual_gap):  # each visit is one step
            windows = find_dose_windows(np.zeros(len(visit_times), np.int64), visit_times, is_forward=is_forward)
            dose_cells[: len(visits)] = _compute_mean_doses(regimen, histories.doses, *windows)[visits, scored_patients]

    codes: IntArray = np.r_[histories.scores[visits, scored_patients], np.full(len(dose_indices), -1)]
    score_column = find_outcome_encoding(model, simulator.grid.dataset, outcome.name).column
    event_column = get_role_name(roles, "evid")
    covariates = simulator.first_records.frame.take(histories.subjects[patients]).reset_index(drop=True)
    columns = {
        REGIMEN_COLUMN: regimen.name,
        roles.id: regimen_index * len(histories.subjects) + patients + 1,
        roles.time: times,
        score_column: pd.array(outcome.scale.levels).take(codes, allow_fill=True),
        event_column: (codes < 0).astype(int),
        get_role_name(roles, "amt"): np.r_[np.zeros(len(visits)), histories.doses[dose_indices, dosed_patients]],
    }
    columns |= regimen.compute_columns(replace(simulator.first_records, frame=covariates), dose_cells)
    if model.specification.dosed_states:
        columns[get_role_name(roles, "cmt")] = model.specification.state[model.specification.dosed_states[0]].cmt
    written_names = {name.casefold() for name in columns}
    used_columns = [
        name for name in covariates.columns if name in model.used_columns and name.casefold() not in written_names
    ]
    return pd.DataFrame(columns).join(covariates[used_columns]).sort_values([roles.id, roles.time, event_column])


def _compute_mean_doses(regimen: BoundRegimen, doses: FloatArray, begin: FloatArray, end: FloatArray) -> FloatArray:
    """Return the mean (window, patient) from ``begin`` to ``end`` of the ``doses`` (dose, patient) of ``regimen``."""
    edges = np.r_[0, regimen.schedule.interval_ends]
    areas = np.vstack([np.zeros(doses.shape[1]), np.cumsum(doses * np.diff(edges)[:, None], axis=0)])
    integrals = [np.interp(end, edges, area) - np.interp(begin, edges, area) for area in areas.T]
    return np.array(integrals).T / np.where(end > begin, end - begin, 1)[:, None]
