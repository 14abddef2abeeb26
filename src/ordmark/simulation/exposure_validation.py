"""Validating that a model which reads a state only at visits does not misjudge the exposure under a regimen."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray
from ordmark.errors import ModelError
from ordmark.expressions import Name
from ordmark.model import BoundModel
from ordmark.simulation.design_dataset import build_design_dataset
from ordmark.simulation.fitted_study import FittedStudy
from ordmark.simulation.patients import CovariatePopulation, sample_patients
from ordmark.simulation.regimens import BoundRegimen, DoseSchedule
from ordmark.spec import Design

MAX_EXPOSURE_RATIO = 1.25  # the usual limit of bioequivalence


def validate_sampled_exposure(
    model: BoundModel,
    design: Design,
    regimens: Sequence[BoundRegimen],
    visit_times: Mapping[str, FloatArray],
    fitted: FittedStudy | None,
    population: CovariatePopulation | None,
) -> None:
    """Raise `ModelError` if, under one of ``regimens``, a state at the visits misrepresents its mean over time.

    Args:
        model: Says which states are read only at visits.
        design: Gives the covariates that ``population`` lacks.
        regimens: The regimens to check.
        visit_times: By outcome, the times of its visits.
        fitted: The study whose exposure ratios are the reference. Without one, the reference is the same regimen
            without its cycle.
        population: Its median patient is the one that is checked.
    """
    dosed_columns = [name for regimen in regimens for name in regimen.dose_dependent_columns]
    dosed_inputs = model.find_dependent_inputs(dosed_columns, with_doses=True)
    sampled_states = {}
    for name, states in model.sampled_states.items():
        dosed_states = [state for state in states if Name(state) in dosed_inputs]
        if dosed_states:
            sampled_states[name] = dosed_states
    if not sampled_states:
        return
    from ordmark.simulation.exposure import PROBE_SUBJECT_COUNT, compute_exposure_ratios

    study_ratios = fitted.exposure_ratios if fitted else {}
    checked_regimens = [
        regimen for regimen in regimens if regimen.specification.max_dose and (study_ratios or regimen.specification.on)
    ]
    patient = _make_median_patient(design, population)
    group_size = PROBE_SUBJECT_COUNT // 2  # each regimen is probed with and without its cycle
    for first_index in range(0, len(checked_regimens), group_size):
        group = checked_regimens[first_index : first_index + group_size]
        variants = [variant for regimen in group for variant in (regimen, _remove_cycle(regimen))]
        dataset = build_design_dataset(
            model, patient, variants, visit_times, "the design", has_validated_covariates=True
        )
        subjects = np.resize(np.arange(len(variants)), PROBE_SUBJECT_COUNT)
        ratios = compute_exposure_ratios(model, dataset, sampled_states, subjects)
        for name, states in sampled_states.items():
            has_intervals = (visit_times[name] > 0).sum() > 1
            for state in states:
                study_ratio = study_ratios.get(name, {}).get(state) if has_intervals else None
                ratio_pairs = ratios[name][state].reshape(-1, 2)
                for regimen, (ratio, uninterrupted_ratio) in zip(group, ratio_pairs, strict=False):
                    _validate_ratio(regimen.name, name, state, ratio, study_ratio, uninterrupted_ratio)


def _make_median_patient(design: Design, population: CovariatePopulation | None) -> pd.DataFrame:
    """Return one row with the medians of ``population``, and those of any other covariates of ``design``."""
    resampled_names = {name.casefold() for name in population.covariates.columns} if population else set()
    specified = {
        name: covariate for name, covariate in design.population.items() if name.casefold() not in resampled_names
    }
    return sample_patients(specified, population, 1, np.random.default_rng(0))


def _remove_cycle(regimen: BoundRegimen) -> BoundRegimen:
    """Return ``regimen`` with uninterrupted dosing in place of its on/off cycle."""
    specification = regimen.specification.model_copy(update={"on": None, "off": None})
    return regimen._replace(schedule=DoseSchedule.from_regimen(regimen.name, specification, regimen.schedule.end_time))


def _validate_ratio(
    regimen: str, outcome: str, state: str, ratio: float, study_ratio: float | None, uninterrupted_ratio: float
) -> None:
    """Validate the exposure ``ratio`` of ``state``, as ``outcome`` reads it under ``regimen``.

    It must be within a factor of `MAX_EXPOSURE_RATIO` of ``study_ratio`` or, if that is None, ``uninterrupted_ratio``.
    """
    reference = uninterrupted_ratio if study_ratio is None else study_ratio
    if ratio > MAX_EXPOSURE_RATIO * reference or reference > MAX_EXPOSURE_RATIO * ratio:
        source = "without its cycle" if study_ratio is None else "in the fit's data"
        raise ModelError(
            f"[regimen.{regimen}]",
            f"{outcome} reads {state} only at its visits. There {state} is {ratio:.2g} times its mean under this "
            f"regimen, against {reference:.2g} {source}, so the regimen would be misjudged. Use a continuous-time "
            'family with rates = "integrated", or drive the outcome from the dose column or from a slower state.',
        )
