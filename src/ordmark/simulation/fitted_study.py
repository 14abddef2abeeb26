"""What a simulation takes from the study that a model was fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ordmark.fits import Fit, restore_table
from ordmark.model import BoundStudy, StudyConventions, read_study
from ordmark.simulation.patients import CovariatePopulation


@dataclass(frozen=True)
class FittedStudy:
    """The study of ``fit``: read from its rows or, if it is shareable, from its summary of them."""

    fit: Fit

    @cached_property
    def study(self) -> BoundStudy:
        """The fitted model, bound to the fit's rows."""
        return read_study(self.fit.fitted_model, restore_table(self.fit))

    @property
    def conventions(self) -> StudyConventions:
        """The usual visits, baseline, exit timing and dose interval of the study."""
        summary = self.fit.study_summary
        if summary is None:
            return self.study.model.conventions
        usual_visits = {visits.outcome: visits for visits in summary.usual_visits}
        return StudyConventions(usual_visits, summary.baseline, summary.exact_exits, summary.dose_interval)

    @cached_property
    def population(self) -> CovariatePopulation:
        """The covariates to resample: each subject's first row, or synthetic rows for a shareable fit."""
        summary = self.fit.study_summary
        if summary:
            return CovariatePopulation(
                pd.DataFrame(summary.synthetic_covariates), summary.varying_covariates.__contains__
            )
        model, dataset = self.study
        return CovariatePopulation.from_records(model.specification, dataset.subject_records)

    @cached_property
    def exposure_ratios(self) -> dict[str, dict[str, float]]:
        """By outcome and state, the median over subjects of the exposure at visits over the mean exposure."""
        if self.fit.study_summary:
            return self.fit.study_summary.exposure_ratios
        model, dataset = self.study
        sampled = {name: states for name, states in model.sampled_states.items() if model.get_typical_visit_gap(name)}
        if not sampled:
            return {}
        from ordmark.simulation.exposure import compute_exposure_ratios

        ratios = compute_exposure_ratios(model, dataset, sampled, np.arange(dataset.subject_count))
        return {
            name: {
                state: float(np.nanmedian(values)) for state, values in by_state.items() if np.isfinite(values).any()
            }
            for name, by_state in ratios.items()
        }
