"""The summary of parameter draws, which the bootstrap and sampling importance resampling share."""

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray
from ordmark.fits import Fit

MIN_EFFECTIVE_DRAWS = 200  # for reliable limits of a 95% interval
TAIL_PROBABILITY = 0.025  # beyond each limit of that interval
QUANTILE_COLUMNS = {"median": 0.5, "lower": TAIL_PROBABILITY, "upper": 1 - TAIL_PROBABILITY}
MAX_WEIGHT_PROPORTION = 0.999  # if one draw has this much of the total weight, there is no standard error


def summarize_weighted_draws(fit: Fit, draws: pd.DataFrame, weights: FloatArray) -> pd.DataFrame:
    """Return, by parameter, the median, SD and 95% interval of ``draws`` beside the Wald figures of ``fit``.

    ``draws`` has a column for each parameter, and a row for each of ``weights``. With fewer than two rows, its
    statistics are NaN.
    """
    wald = fit.parameters.loc[list(draws), ["estimate", "se", "lower", "upper"]]
    table = wald[["estimate"]].assign(median=np.nan, se=np.nan, lower=np.nan, upper=np.nan)
    if len(draws) > 1:
        is_degenerate = weights.max() >= MAX_WEIGHT_PROPORTION * weights.sum()
        for name, column in draws.items():
            values = column.to_numpy()
            quantiles = _compute_weighted_quantiles(values, weights, list(QUANTILE_COLUMNS.values()))
            table.loc[str(name), list(QUANTILE_COLUMNS)] = quantiles
            table.loc[str(name), "se"] = np.nan if is_degenerate else np.cov(values, aweights=weights) ** 0.5
    return table.join(wald.drop(columns="estimate").add_prefix("wald_"))


def _compute_weighted_quantiles(values: FloatArray, weights: FloatArray, probabilities: list[float]) -> FloatArray:
    """Return the quantiles of ``values`` at ``probabilities``, interpolated between the midpoints of ``weights``."""
    order = np.argsort(values)
    midpoints = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
    return np.interp(probabilities, midpoints, values[order])
