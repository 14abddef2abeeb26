"""A candidate covariate: whether its column is continuous or categorical, and the values that are contrasted."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordmark.errors import InputError
from ordmark.model import EstimationProblem

MAX_COVARIATE_CATEGORIES = 20
CONTRAST_QUANTILES = (0.05, 0.95)  # of a continuous covariate, which are contrasted with its median
MIN_NUMERIC_PROPORTION = 0.5  # with more numbers than this, a column is numeric unless it is declared categorical
WEIGHT_DECIMALS = 9  # so that rounding errors do not break a tie between equally frequent categories


class CandidateCovariate(NamedTuple):
    """A column that the search may add to the model.

    Attributes:
        column: The name of the column.
        reference_value: The median of a continuous covariate, or the most frequent category.
        contrast_values: The 5th and 95th percentiles of a continuous covariate, or the remaining categories.
        is_categorical: Whether each of ``contrast_values`` has its own parameter.
    """

    column: str
    reference_value: float | str
    contrast_values: tuple[float | str, ...]
    is_categorical: bool


def read_candidate_covariate(problem: EstimationProblem, name: str, *, is_categorical: bool) -> CandidateCovariate:
    """Return the covariate in the column ``name`` of ``problem``.

    It is categorical if it is declared so by ``is_categorical``, if it is text, or if it has only two values.
    """
    records = problem.records
    table = records.covariates
    column = table.require_column(name, "It is named as a covariate.")
    _validate_value_for_every_subject(problem, column)
    has_value = ~table.is_missing(column)

    # Text among numbers is a typing error in a continuous covariate, and a category in a categorical one.
    is_number = np.isfinite(table.parse_numbers(column, strict=False)[has_value])
    is_numeric = is_number.all() or (not is_categorical and is_number.mean() > MIN_NUMERIC_PROPORTION)
    values: pd.Series[Any]
    if is_numeric:
        values = pd.Series(table.parse_numbers(column))[has_value]
    else:
        values = table.get_texts(column).str.casefold()[has_value]
    if values.nunique() < 2:
        raise InputError(f"{column} has the same value in every row, so it can explain nothing. Leave it out.")

    # Each subject counts once, however many rows it has.
    weights = pd.Series(1 / np.bincount(records.subject)[records.subject])[has_value]
    if is_numeric and not is_categorical and values.nunique() > 2:
        return _build_continuous_covariate(column, values, weights)
    spellings = values if is_numeric else table.get_texts(column)[has_value]
    return _build_categorical_covariate(column, values, weights, spellings)


def _validate_value_for_every_subject(problem: EstimationProblem, column: str) -> None:
    """Raise `InputError` if ``column`` is missing in every row of a subject in ``problem``."""
    records = problem.records
    table = records.covariates
    declaration = f'fill = {{ "{column}" = ["previous", "next", a typical value] }}'
    hint = f"Leave out the subject with [data] filter, or declare [data] {declaration}. Then fit the base model again."
    if not pd.api.types.is_numeric_dtype(table.frame[column]):
        hint += f' If NA is a category, declare fill = {{ "{column}" = "NA" }}.'
    subjects_without_value = np.setdiff1d(problem.subject_indices, records.subject[~table.is_missing(column)])
    is_invalid = np.isin(records.subject, subjects_without_value)
    table.validate_rows(is_invalid, column, f"is missing for a whole subject. {hint}")


def _build_continuous_covariate(
    column: str, values: "pd.Series[Any]", weights: "pd.Series[float]"
) -> CandidateCovariate:
    """Return the covariate ``column``, with the median and the percentiles of ``values`` under ``weights``."""
    quantiles = np.quantile(values, [0.5, *CONTRAST_QUANTILES], weights=weights, method="inverted_cdf")
    median, *percentiles = quantiles.tolist()
    contrast_values = [percentile for percentile in percentiles if percentile != median]
    if not contrast_values:  # nearly all values are equal, so use the most distant one
        contrast_values = [values.loc[(values - median).abs().idxmax()]]
    return CandidateCovariate(column, median, tuple(contrast_values), is_categorical=False)


def _build_categorical_covariate(
    column: str, values: "pd.Series[Any]", weights: "pd.Series[float]", spellings: "pd.Series[Any]"
) -> CandidateCovariate:
    """Return the covariate ``column``, whose reference is the most frequent of ``values`` under ``weights``.

    Text ``values`` are case-folded, and ``spellings`` has them as they are written in the data.
    """
    frequencies = weights.groupby(values).sum().round(WEIGHT_DECIMALS)
    if len(frequencies) > MAX_COVARIATE_CATEGORIES:
        raise InputError(
            f"{column} has {len(frequencies)} categories, and the limit is {MAX_COVARIATE_CATEGORIES}. Pool them."
        )
    spelling_by_value = dict(zip(values, spellings, strict=True))
    reference = frequencies.idxmax()
    contrast_values = tuple(spelling_by_value[value] for value in frequencies.index.drop([reference]))
    return CandidateCovariate(column, spelling_by_value[reference], contrast_values, is_categorical=True)
