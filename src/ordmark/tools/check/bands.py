"""The strata and bins of the checks, and the table of an observed statistic beside its prediction band."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray
from ordmark.data import stratify_subjects, validate_no_missing_codes
from ordmark.errors import InputError
from ordmark.simulation import BatchContext, ParameterSets, SimulationGrid, split_into_batches
from ordmark.tools.check.statistics import OutcomeStatistics

BAND_QUANTILES = (0.025, 0.5, 0.975)  # the columns "lower", "median" and "upper"


class CheckGrouping(NamedTuple):
    """How the checks group subjects into strata, and visits into bins."""

    by: Sequence[str]  # the columns whose combinations are the strata
    against: str | None  # the column or state that is binned, or None for time
    bins: int | Sequence[float] | None  # the number of bins, or the edges between them


def build_outcome_statistics(
    grid: SimulationGrid, grouping: CheckGrouping, *, with_exits: bool
) -> dict[str, OutcomeStatistics]:
    """Return the statistics of each outcome on ``grid`` under ``grouping``, including its exits if ``with_exits``."""
    strata = stratify_subjects(grid.dataset.records, grouping.by)
    statistics = {}
    for name, outcome in grid.model.outcomes.items():
        x_values = _read_binned_variable(grid, name, grouping.against)
        statistics[name] = OutcomeStatistics(
            grid.dataset, outcome, strata, x_values, grouping.bins, with_exits=with_exits
        )
    return statistics


def tabulate_band(
    statistics: OutcomeStatistics, check_name: str, observed: FloatArray, simulated: FloatArray
) -> pd.DataFrame:
    """Return a row for each point of a statistic, with its observed value and its band.

    Args:
        statistics: The outcome and the axes of its statistics.
        check_name: The check whose statistic is tabulated.
        observed: The statistic of the data.
        simulated: The statistic of each replicate, along an additional first axis.
    """
    axes = statistics.axes[check_name]
    table = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    # Replicates may be stored in single precision. Rounding both sides alike keeps equal values equal.
    simulated = simulated.reshape(len(simulated), -1).astype(np.float32).astype(float)
    table["observed"] = observed.ravel().astype(np.float32).astype(float)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a cell may be empty in every replicate
        table["mean"] = np.nanmean(simulated, axis=0)
        table["lower"], table["median"], table["upper"] = np.nanquantile(simulated, BAND_QUANTILES, axis=0)
    if check_name in ("vpc", "vpc_at_least"):
        table["at_risk"] = np.repeat(statistics.at_risk_counts, len(axes["level"]))
    table["outcome"] = statistics.outcome.name
    if "x" in axes:
        return table.dropna(subset=["x"])  # bins without an observed score
    return table


def _read_binned_variable(grid: SimulationGrid, outcome_name: str, against: str | None) -> FloatArray:
    """Return the value of the column or state ``against`` in each record of ``grid``, or the time if it is None.

    A column must have a number at every visit of ``outcome_name``.
    """
    records = grid.dataset.records
    if against is None:
        return records.time
    if against in grid.model.specification.state:
        return _compute_typical_state(grid, against)
    table = records.covariates
    is_visit = np.zeros(len(table), dtype=bool)
    is_visit[grid.dataset.get_visits(outcome_name).row] = True
    column = table.require_column(against, "It is named as what to plot against.")
    values = table.parse_numbers(column, strict=is_visit)
    is_missing = is_visit & np.isnan(values)
    table.validate_rows(is_missing, column, "is missing, so the score has no bin. Fill it under [data] fill.")
    validate_no_missing_codes(table, column, is_visit, records.roles)
    return values


def _compute_typical_state(grid: SimulationGrid, name: str) -> FloatArray:
    """Return the value of the dynamic state ``name`` in each record of ``grid``, with random effects of 0."""
    if name not in grid.model.state_names:
        raise InputError(f"The model does not use the state {name}, so it is not solved. Name another.")
    parameters = ParameterSets.from_space(grid.model.parameter_space)
    values = np.zeros(len(grid.timeline.time))
    for subjects in split_into_batches(grid.dataset.subject_count):
        context = BatchContext(grid, subjects, parameters.get_typical_values(len(subjects)), None)
        for entry_index in range(context.entry_counts.max()):
            context.advance_states(entry_index)
            values[context.entries[context.is_active]] = context.states[name].values[-1, context.is_active]
    return values[grid.timeline.record_entries]
