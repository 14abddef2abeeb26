"""Synthetic subjects whose covariates have the distribution of a study's."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from ordmark.arrays import FloatArray

# A numeric column is continuous if it has more distinct values than the first, or fewer subjects for each than the
# second. A column with two values is always discrete.
MAX_DISCRETE_VALUES = 10
MIN_SUBJECTS_PER_VALUE = 5
SMOOTHING_WINDOW = 3  # a quantile is a mean of this many consecutive sorted values
OTHER_CATEGORY = "(other)"


def synthesize_covariates(
    covariates: pd.DataFrame, categories: Mapping[str, Sequence[str]], row_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return ``row_count`` rows drawn by ``rng`` to resemble ``covariates``, which has one row for each subject.

    Discrete columns keep their joint frequencies, and a text that is not among its column's ``categories`` is pooled.
    Continuous columns follow a Gaussian copula given the discrete ones, on smoothed quantiles.
    """
    max_values = max(2, min(MAX_DISCRETE_VALUES, len(covariates) // MIN_SUBJECTS_PER_VALUE))
    numeric = covariates.select_dtypes("number")
    continuous = numeric.loc[:, numeric.nunique() > max_values]
    discrete = covariates.drop(columns=continuous.columns)
    for name in discrete.columns.difference(numeric.columns):
        is_known_category = discrete[name].str.casefold().isin(categories.get(name.casefold(), ()))
        discrete[name] = discrete[name].where(is_known_category | discrete[name].isna(), OTHER_CATEGORY)

    # Each subject is the source of nearly the same number of rows, which preserves the joint frequencies.
    source_rows = rng.permutation(np.resize(rng.permutation(len(covariates)), row_count))
    synthetic = discrete.iloc[source_rows].reset_index(drop=True)

    # Regress the normal scores on the discrete covariates, of which missingness is one, and draw new residuals.
    design_matrix = pd.get_dummies(pd.concat([discrete, continuous.isna()], axis=1).astype(str)).to_numpy(float)
    rank_probabilities = (continuous.rank() - 0.5) / continuous.count()
    normal_scores = np.nan_to_num(ndtri(rank_probabilities.to_numpy(float)))
    fitted_scores = design_matrix @ np.linalg.lstsq(design_matrix, normal_scores)[0]
    covariance_root = np.linalg.qr(normal_scores - fitted_scores, mode="r") / np.sqrt(len(covariates))
    residuals = rng.standard_normal((row_count, len(covariance_root))) @ covariance_root
    probabilities = ndtr(fitted_scores[source_rows] + residuals)

    for name, column_probabilities in zip(continuous.columns, probabilities.T, strict=True):
        values = _interpolate_quantiles(continuous[name].dropna().to_numpy(float), column_probabilities)
        is_missing = continuous[name].isna().to_numpy()[source_rows]
        synthetic[name] = np.where(is_missing, np.nan, values)
    return synthetic[covariates.columns]


def _interpolate_quantiles(values: FloatArray, probabilities: FloatArray) -> FloatArray:
    """Return the quantiles of ``values`` at ``probabilities``, smoothed so that none is a subject's own value."""
    moving_means = np.convolve(np.sort(values), np.ones(SMOOTHING_WINDOW) / SMOOTHING_WINDOW, mode="valid")
    window_centers = (np.arange(len(moving_means)) + SMOOTHING_WINDOW / 2) / len(values)
    return np.interp(probabilities, window_centers, moving_means)
