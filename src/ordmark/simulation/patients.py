"""The covariates of a design's patients."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordmark.data import EVENT_ROLES, Records
from ordmark.spec import Covariate, Model


class CovariatePopulation(NamedTuple):
    """Patients to resample, with a row of ``covariates`` each. ``is_varying`` tells if a column ever changed."""

    covariates: pd.DataFrame
    is_varying: Callable[[str], bool]  # a function, since examining every column of a large study is slow

    @classmethod
    def from_records(cls, model: Model, records: Records) -> "CovariatePopulation":
        """Return each subject's first row in ``records``, without the roles and scores of ``model``."""
        names = [model.data.id, model.data.time, *(outcome.column or name for name, outcome in model.outcome.items())]
        roles = [*EVENT_ROLES, "exit"]
        if model.dosed_states:
            roles.append("duration")
        dropped_columns = [*map(records.table.find_column, names), *map(records.find_role, roles)]
        covariates = records.covariates.frame[records.is_group_start].drop(columns=list(filter(None, dropped_columns)))
        return cls(covariates, partial(_is_varying, records))

    def get_median_patient(self) -> pd.DataFrame:
        """Return one row, with the median of each numeric column and the mode of each text column."""

        def find_typical_value(cells: pd.Series) -> Any:
            """Return the lower median of numeric ``cells``, or the mode of others."""
            return cells.quantile(0.5, interpolation="lower") if cells.dtype.kind in "if" else cells.mode().max()

        return pd.DataFrame(
            {name: [find_typical_value(cells)] for name, cells in self.covariates.items()}, index=range(1)
        )


def sample_patients(
    specified: Mapping[str, Covariate], population: CovariatePopulation | None, count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return ``count`` patients, drawn with ``rng``. A single patient has the median of each covariate.

    The ``specified`` covariates come from their distributions, and the rest from resampled subjects of ``population``.
    """
    patients = pd.DataFrame(index=range(count))
    if population and len(population.covariates) and count == 1:
        patients = population.get_median_patient()
    elif population and len(population.covariates):
        indices = rng.permutation(np.resize(rng.permutation(len(population.covariates)), count))
        patients = population.covariates.iloc[indices].reset_index(drop=True)
    return assign_columns(
        patients, {name: _sample_covariate(covariate, count, rng) for name, covariate in specified.items()}
    )


def assign_columns(frame: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return ``frame`` with ``columns``, which replace any whose names differ only in letter case."""
    spellings = {name.casefold(): name for name in frame.columns}
    return frame.assign(**{spellings.get(name.casefold(), name): cells for name, cells in columns.items()})


def _sample_covariate(covariate: Covariate, count: int, rng: np.random.Generator) -> object:
    """Return ``count`` values of ``covariate`` in an order drawn with ``rng``, or its value if it is constant."""
    quantiles = (rng.permutation(count) + 0.5) / count  # stratified, so that even a few patients are typical
    if covariate.choice:
        cumulative = np.cumsum(covariate.weights or np.ones(len(covariate.choice)))
        return pd.Series(covariate.choice).iloc[np.searchsorted(cumulative / cumulative[-1], quantiles)].to_numpy()
    if covariate.uniform:
        low, high = covariate.uniform
        return low + quantiles * (high - low)
    moments = covariate.normal or covariate.lognormal
    if moments:
        from scipy.special import ndtri

        centre, sd = moments
        return centre + sd * ndtri(quantiles) if covariate.normal else centre * np.exp(sd * ndtri(quantiles))
    return covariate.value


def _is_varying(records: Records, column: str) -> bool:
    """Return whether ``column`` of ``records`` changes within any subject."""
    is_known = ~records.covariates.is_missing(column)
    codes = records.covariates.factorize_column(column)[0][is_known]
    return bool(((np.diff(codes) != 0) & (np.diff(records.subject[is_known]) == 0)).any())
