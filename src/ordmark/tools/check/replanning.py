"""An observed study with its doses restored to the planned ones, so that dose rules can change them again."""

from dataclasses import dataclass, replace

import numpy as np

from ordmark.arrays import FloatArray, IntArray, expand_counts, is_group_end
from ordmark.data import Dataset, DoseEvents
from ordmark.errors import InputError
from ordmark.model import BoundModel, find_study_entry_times
from ordmark.simulation import BoundRegimen, DosePolicy, DoseProtocol


@dataclass(frozen=True)
class ReplannedStudy:
    """A study in which each subject's planned doses are a multiple of those of one regimen.

    Attributes:
        dataset: The study with the planned doses.
        regimen: The schedule of the doses.
        protocol: The rules that change them.
        dose_scale_factors: Each subject's highest observed dose, divided by the highest of the regimen.
    """

    dataset: Dataset
    regimen: BoundRegimen
    protocol: DoseProtocol
    dose_scale_factors: FloatArray

    def make_policy(self, subjects: IntArray, rng: np.random.Generator) -> DosePolicy:
        """Return the policy that applies the protocol to a batch of ``subjects``, with random numbers from ``rng``."""
        records = self.dataset.records
        first_rows = np.searchsorted(records.subject, subjects)
        first_records = replace(records.covariates, frame=records.covariates.frame.take(first_rows))
        covariates = self.regimen.read_covariates(first_records)
        return DosePolicy(self.regimen, self.protocol, self.dose_scale_factors[subjects], covariates, rng)


def replan_doses(model: BoundModel, dataset: Dataset, regimen: BoundRegimen, protocol: DoseProtocol) -> ReplannedStudy:
    """Return the study in which each subject is planned its highest observed dose throughout its follow-up.

    Args:
        model: Determines whether doses are records, or only a column.
        dataset: The study with its observed doses.
        regimen: The planned schedule, which is scaled to each subject's dose.
        protocol: The rules that will change the doses.
    """
    _validate_observed_doses(model, dataset)
    records = dataset.records
    schedule = regimen.schedule
    dose_column = records.table.find_column(regimen.dose_column)
    scale_factors = _find_highest_doses(model, dataset, regimen) / regimen.specification.max_dose
    # A subject who never had a dose is planned none.
    end_times = np.where(scale_factors > 0, records.time[is_group_end(records.subject)], -np.inf)

    if model.specification.dosed_states:
        subjects, dose_indices = expand_counts(np.searchsorted(schedule.times, end_times))
        amounts = scale_factors[subjects] * schedule.amounts[dose_indices]
        planned_doses = DoseEvents.from_boluses(subjects, schedule.times[dose_indices], amounts)
        dataset = replace(
            dataset, dosing=dataset.dosing._replace(doses=planned_doses.take_doses(planned_doses.amount > 0))
        )
    if dose_column:
        subjects, step_indices = expand_counts(np.searchsorted(schedule.step_times, end_times))
        dataset, _ = dataset.insert_records(subjects, schedule.step_times[step_indices], "right")
        records = dataset.records
        is_carried_forward = records.get_carry(dose_column) == "forward"
        regimen_doses = schedule.get_dose(records.time, "right" if is_carried_forward else "left")
        record_doses = scale_factors[records.subject] * regimen_doses
        dataset = dataset.assign_columns(regimen.compute_columns(records.covariates, record_doses))
    return ReplannedStudy(dataset, regimen, protocol, scale_factors)


def _validate_observed_doses(model: BoundModel, dataset: Dataset) -> None:
    """Raise `InputError` unless ``dataset`` starts at time 0, and has only boluses to the first state of ``model``."""
    doses = dataset.dosing.doses
    if find_study_entry_times(model.outcomes, dataset).any():
        raise InputError("A regimen starts at time 0, and these subjects start later. Count time from each first dose.")
    if doses.rate[doses.state == 0].any():
        raise InputError("Rules change bolus doses only, and these data have infusions.")
    if doses.state.any():
        raise InputError("Rules change one drug only, and these data have doses to several states.")


def _find_highest_doses(model: BoundModel, dataset: Dataset, regimen: BoundRegimen) -> FloatArray:
    """Return each subject's highest dose in ``dataset``.

    Doses are read from the dose records if ``model`` has a dosed state, and else from the column of ``regimen``.
    """
    records = dataset.records
    dose_column = records.table.find_column(regimen.dose_column)
    highest_doses = np.zeros(dataset.subject_count)
    if model.specification.dosed_states:
        doses = dataset.dosing.doses
        np.maximum.at(highest_doses, doses.subject, doses.amount)
    elif dose_column:
        np.maximum.at(highest_doses, records.subject, np.nan_to_num(records.covariates.parse_numbers(dose_column)))
    else:
        raise InputError(
            f"{records.table.source} has no {regimen.dose_column}, so there are no doses for rules to change."
        )
    return highest_doses
