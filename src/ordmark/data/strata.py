"""Grouping for checks: subjects into strata, and times or exposures into bins."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray, IntArray
from ordmark.data.missing_codes import validate_no_missing_codes
from ordmark.data.records import Records
from ordmark.data.table import Table
from ordmark.errors import InputError, validate_integer

DEFAULT_BIN_COUNT = 12
MAX_UNBINNED_VALUES = 16  # by default, up to this many distinct values have a bin each
MAX_BINS = 200
MAX_STRATA = 36
MAX_DISTINCT_STRATUM_VALUES = 8  # a numeric column with more values is split at its quartiles


def stratify_subjects(records: Records, columns: Sequence[str]) -> tuple[IntArray, list[str]]:
    """Return the stratum of each subject in ``records``, and the label of each stratum.

    The strata are all the combinations of the groups of ``columns``, including those without subjects.
    """
    strata = np.zeros(len(records.ids), dtype=np.int64)
    labels_by_column = []
    for name in columns:
        column = records.covariates.require_column(name, "It is named as a stratum.")
        groups, labels = _group_subjects(records, column)
        strata = strata * len(labels) + groups
        labels_by_column.append(labels)
    stratum_count = np.prod([len(labels) for labels in labels_by_column])
    if stratum_count > MAX_STRATA:
        raise InputError(f"These columns make {stratum_count:,} strata, and the limit is {MAX_STRATA}. Use fewer.")
    return strata, [", ".join(combination) for combination in itertools.product(*labels_by_column)]


def _group_subjects(records: Records, column: str) -> tuple[IntArray, list[str]]:
    """Return the group of each subject in ``records`` by ``column``, and the groups' labels. Missing values go last."""
    table = records.covariates
    table.validate_no_error_cells(column)
    dtype = table.frame[column].dtype
    is_ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    numbers = table.parse_numbers(column, strict=False)
    is_numeric = not (np.isnan(numbers) & ~table.is_missing(column)).any()
    if is_numeric and not is_ordered:
        groups, labels = _group_by_number(records, column, numbers)
    else:
        ranks, categories = _rank_categories(table, column, is_ordered=bool(is_ordered))
        values, name = _get_subject_maxima(records, column, ranks)
        if name != column and not is_ordered:
            raise InputError(f"{column} changes within a subject, so it cannot be a stratum. Use one that does not.")
        groups, used_ranks = pd.factorize(values, sort=True)
        labels = [f"{name} = {categories[int(rank)]}" for rank in used_ranks]
    if (groups < 0).any():
        return np.where(groups < 0, len(labels), groups), [*labels, f"{column} missing"]
    return groups, labels


def _get_subject_maxima(records: Records, column: str, values: FloatArray) -> tuple[pd.Series, str]:
    """Return the maximum of ``values`` for each subject in ``records``, and its name in labels.

    The name is ``column``, preceded by "highest" if the values change within any subject.
    """
    by_subject = pd.Series(values).groupby(records.subject)
    is_time_varying = by_subject.nunique().max() > 1
    name = f"highest {column}" if is_time_varying else column
    return by_subject.max(), name


def _group_by_number(records: Records, column: str, numbers: FloatArray) -> tuple[IntArray, list[str]]:
    """Return the group of each subject in ``records``, or -1 for a missing value, and the groups' labels.

    The groups are the distinct ``numbers`` of ``column`` if there are few, and otherwise their quartiles.
    """
    values, name = _get_subject_maxima(records, column, numbers)
    if values.nunique() <= MAX_DISTINCT_STRATUM_VALUES:
        groups, distinct_values = pd.factorize(values, sort=True)
        return groups, [f"{name} = {value:g}" for value in distinct_values]
    validate_no_missing_codes(records.covariates, column, True, records.roles)
    groups, quartiles = pd.factorize(pd.qcut(values, 4, duplicates="drop"), sort=True)
    members = [values[groups == index] for index in range(len(quartiles))]
    return groups, [f"{name} {member.min():.3g} to {member.max():.3g}" for member in members]


def _rank_categories(table: Table, column: str, *, is_ordered: bool) -> tuple[FloatArray, list[str]]:
    """Return the rank of each cell of ``column`` in ``table``, or NaN, and the category with each rank.

    The order is the column's own if ``is_ordered``, and otherwise alphabetical. As in expressions, letter case does
    not distinguish categories.
    """
    cells = table.get_texts(column).mask(table.is_missing(column))
    keys = table.frame[column].cat.codes.to_numpy() if is_ordered else cells.str.casefold().to_numpy()
    ranks = pd.Series(keys).mask(cells.isna()).rank(method="dense") - 1
    return np.asarray(ranks, dtype=np.float64), cells.groupby(ranks).first().tolist()


def assign_bins(x: FloatArray, observed_values: FloatArray, bins: int | Sequence[float] | None) -> IntArray:
    """Return the bin of each ``x``. ``bins`` is a number of bins, a sequence of edges, or None for the default.

    A number of bins divides the ``observed`` values about equally, and never separates equal ones.
    """
    if np.iterable(bins):
        edges = np.unique(np.asarray(bins, dtype=float))
        if len(edges) >= MAX_BINS or np.isnan(edges).any():
            raise InputError(f"The edges in bins must be numbers that make at most {MAX_BINS} bins.")
        return np.searchsorted(edges, x)
    bin_count = DEFAULT_BIN_COUNT if bins is None else validate_integer("bins", bins, 1, MAX_BINS)
    values, counts = np.unique(observed_values, return_counts=True)
    max_distinct_values = MAX_UNBINNED_VALUES if bins is None else bin_count
    if len(values) <= max_distinct_values:
        last_indices = np.arange(len(values) - 1)
    else:
        last_indices = _find_bin_ends(counts, bin_count)
    edges = (values[last_indices] + values[last_indices + 1]) / 2
    return np.searchsorted(edges, x)


def _find_bin_ends(counts: IntArray, bin_count: int) -> IntArray:
    """Return the index of the last distinct value in each of at most ``bin_count`` bins, except the highest.

    ``counts`` has the number of observations of each distinct value, in order. Each bin aims at an equal part of the
    observations that remain, so that a value with many ties does not leave a tiny bin after it.
    """
    cumulative_counts = np.cumsum(counts)
    last_indices = []
    first_index = 0
    for remaining_bin_count in range(bin_count, 1, -1):
        if first_index >= len(counts) - 1:
            break
        assigned_count = cumulative_counts[first_index] - counts[first_index]
        target_size = (cumulative_counts[-1] - assigned_count) / remaining_bin_count
        candidate_sizes = cumulative_counts[first_index:-1] - assigned_count
        last_index = first_index + int(np.abs(candidate_sizes - target_size).argmin())
        last_indices.append(last_index)
        first_index = last_index + 1
    return np.array(last_indices, dtype=np.int64)
