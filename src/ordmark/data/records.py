"""The rows that pass the filter, grouped by subject and checked to be in time order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray, is_group_start
from ordmark.data.columns import fill_covariates, read_times, select_rows
from ordmark.data.roles import EVENT_ROLES, find_role, get_role_name, validate_roles
from ordmark.data.table import Table
from ordmark.errors import InputError, ModelError
from ordmark.spec import Data, Outcome

IGNORED_MDV = (100, 101)  # NONMEM ignores these records during estimation


class ParentSubjects(NamedTuple):
    """The subjects that occasions belong to."""

    subject: IntArray  # by occasion, an index in ``ids``
    ids: list[str]


@dataclass(frozen=True)
class Records:
    """Rows by subject, and then by occasion. An occasion's rows keep the order of the file."""

    table: Table
    ids: list[str]
    subject: IntArray  # each row's index in ``ids``
    time: FloatArray
    time_column: str | None  # without one, time counts the rows
    roles: Data
    covariates: Table  # the table as formulas see it: after the declared fills, and with elapsed times for dates
    filled_cell_counts: dict[str, int]  # by column, the number of cells that the fills changed
    occasion: IntArray | None = None  # each row's index among the occasions of all subjects, if any are declared
    occasion_parents: ParentSubjects | None = None  # set only on the result of `by_occasion`

    @cached_property
    def by_occasion(self) -> "Records":
        """The same rows with each occasion as a subject, so that time never decreases within a subject.

        Scores, timelines and simulation use this view. Random effects and resampling use its `parent_subjects`.
        """
        if self.occasion is None:
            return self
        parents = ParentSubjects(self.subject[is_group_start(self.occasion)], self.ids)
        ids = [self.ids[subject_index] for subject_index in parents.subject]
        return replace(self, ids=ids, subject=self.occasion, occasion=None, occasion_parents=parents)

    @property
    def subject_labels(self) -> list[str]:
        """A distinct label for each of ``ids``. These repeat in `by_occasion`, where the label adds the occasion."""
        if self.occasion_parents is None:
            return self.ids
        column = self.require_role("occasion")
        cells = self.table.get_texts(column)[self.is_group_start]
        return [f"{subject_id} ({column} {cell})" for subject_id, cell in zip(self.ids, cells, strict=True)]

    @property
    def parent_subjects(self) -> ParentSubjects:
        """For each of ``ids``, the subject whose random effects it has."""
        return self.occasion_parents or ParentSubjects(np.arange(len(self.ids)), self.ids)

    def get_carry(self, column: str) -> str:
        """Return "backward" if the row that ends an interval supplies its value of ``column``, or else "forward".

        Unlike `Data.get_carry`, this resolves each key of [data] carry to one column of the table. In a table that has
        both DOSE and dose, a rule for one therefore does not apply to the other.
        """
        rules = {self.table.find_column(name): rule for name, rule in self.roles.carry_by_column.items()}
        return rules.get(column, self.roles.carry)

    def find_role(self, role: str) -> str | None:
        """Return the column that has ``role``, which is a key of [data] such as "amt", or None."""
        return find_role(self.table, self.roles, role)

    def require_role(self, role: str, reason: str = "The model uses it.") -> str:
        """Return the column that has ``role``, or raise an `InputError` that gives the ``reason`` for needing it."""
        column = self.find_role(role)
        if column is None:
            problem = f"{self.table.source} has no column '{get_role_name(self.roles, role)}' with that role."
            raise InputError(f"{problem} {reason} Add it, or name another under [data] {role}.")
        return column

    def read_role(self, role: str) -> FloatArray:
        """Return the numbers in the column that has ``role``, with 0 where it is empty or absent."""
        column = self.find_role(role)
        return np.nan_to_num(self.table.parse_numbers(column)) if column else np.zeros(len(self.time))

    def require_score_column(self, name: str, outcome: Outcome) -> str:
        """Return the score column of ``outcome``, whose section is named ``name``."""
        return self.table.require_column(
            outcome.column or name, f"[outcome.{name}] must be named for the score column."
        )

    @property
    def time_label(self) -> str:
        """The label of a time axis: the time column's name, with its unit if the model specifies one."""
        name = self.time_column or "Visit"
        return f"{name} ({self.roles.time_unit})" if self.roles.time_unit else name

    @property
    def is_group_start(self) -> BoolArray:
        """Whether each row is its subject's first."""
        return is_group_start(self.subject)


def build_records(table: Table, roles: Data, score_columns: Sequence[str], *, needs_time: bool) -> Records:
    """Select the rows of ``table`` as ``roles`` specifies, and group them by subject and occasion.

    ``score_columns`` are the columns of the outcomes, which cannot be filled. The time column is required if
    ``needs_time``, or if ``roles`` names one other than the default.
    """
    id_column = table.require_column(roles.id, "Name the subject column under [data] id.")
    time_column = table.find_column(roles.time)
    if needs_time or roles.time != Data().time:
        time_column = table.require_column(roles.time, "Name the time column under [data] time.")
    if not len(table):
        raise InputError(f"{table.source} has a header but no rows of data.")
    validate_roles(table, roles)
    table = select_rows(replace(table, subject_column=id_column), roles)
    table = _exclude_ignored_records(table, roles)
    _validate_covariate_keys(table, roles, score_columns)

    subject, ids = _number_subjects(table, id_column, separate_repeats=roles.repeated_ids == "separate")
    occasion = _number_occasions(table, roles, subject)
    time = _read_record_times(table, time_column, occasion, roles)
    order = np.lexsort((time, occasion)) if roles.repeated_ids == "same" else np.argsort(occasion, kind="stable")
    if (np.diff(order) != 1).any():
        table = replace(table, frame=table.frame.iloc[order])
        subject = subject[order]
        occasion = occasion[order]
        time = time[order]
    if time_column:
        _validate_time_order(table, time_column, time, occasion)

    covariates, filled_cell_counts = fill_covariates(table, subject, roles)
    if time_column and roles.time_unit:
        covariates = replace(covariates, frame=covariates.frame.assign(**{time_column: time}))
    return Records(
        table=table,
        ids=ids,
        subject=subject,
        time=time,
        time_column=time_column,
        roles=roles,
        covariates=covariates,
        filled_cell_counts=filled_cell_counts,
        occasion=occasion if roles.occasion else None,
    )


def _exclude_ignored_records(table: Table, roles: Data) -> Table:
    """Return ``table`` without the rows whose MDV, as ``roles`` names it, is in `IGNORED_MDV`."""
    column = find_role(table, roles, "mdv")
    if column is None:
        return table
    is_ignored = np.isin(table.parse_numbers(column, strict=False), IGNORED_MDV)
    if is_ignored.all():
        raise InputError(f"{table.source}: {column} is 100 or 101 on every row, which excludes it. Use 0 for a score.")
    return table.filter_rows(~is_ignored, "MDV 100 or 101")


def _validate_covariate_keys(table: Table, roles: Data, score_columns: Sequence[str]) -> None:
    """Raise `InputError` if the carry or fill of ``roles`` names a column that ``table`` lacks.

    A fill is also invalid for the ID, the time, the occasion, an event column or one of ``score_columns``.
    """
    for key, names in (("carry", roles.carry_by_column), ("fill", roles.fill)):
        for name in names:
            table.require_column(name, f"It is named under [data] {key}.")
    for name in roles.fill:
        protected_columns = [table.find_column(column) for column in (roles.id, roles.time, *score_columns)]
        protected_columns += [find_role(table, roles, role) for role in (*EVENT_ROLES, "occasion")]
        if table.find_column(name) in protected_columns:
            raise ModelError("[data] fill", f"only covariates are filled, and {name} is not one. Fill it in the file.")


def _number_subjects(table: Table, id_column: str, *, separate_repeats: bool) -> tuple[IntArray, list[str]]:
    """Return the subject index of each row of ``table``, in order of appearance in ``id_column``, and their IDs.

    With ``separate_repeats`` a subject starts wherever the ID changes, and the second with ID 7 is labelled "7 (2)".
    """
    table.validate_rows(table.is_missing(id_column), id_column, "is missing. Give every row its subject.")
    codes, texts = table.factorize_column(id_column)
    subject, subject_codes = pd.factorize(codes)
    if not separate_repeats:
        return subject.astype(np.int64), [texts[code] for code in subject_codes]
    is_subject_start = is_group_start(subject)
    start_codes = pd.Series(codes[is_subject_start])
    occurrences = start_codes.groupby(start_codes).cumcount() + 1
    ids = [
        texts[code] if occurrence == 1 else f"{texts[code]} ({occurrence})"
        for code, occurrence in zip(start_codes, occurrences, strict=True)
    ]
    return np.cumsum(is_subject_start) - 1, ids


def _number_occasions(table: Table, roles: Data, subject: IntArray) -> IntArray:
    """Return each row's occasion, numbered by ``subject`` and then by first appearance in ``table``.

    If ``roles`` declares no occasions, each subject has one.
    """
    column = find_role(table, roles, "occasion")
    if column is None:
        return subject
    table.validate_rows(
        table.is_missing(column), column, "is missing. Give every row its occasion, dose rows included."
    )
    codes, texts = table.factorize_column(column)
    appearance_index, pair_keys = pd.factorize(subject * len(texts) + codes)
    occasion_subjects = pair_keys // len(texts)
    occasion_ranks = np.argsort(np.argsort(occasion_subjects, kind="stable"))
    return occasion_ranks[appearance_index]


def _read_record_times(table: Table, time_column: str | None, occasion: IntArray, roles: Data) -> FloatArray:
    """Return the time of each row of ``table``, read from ``time_column`` as ``roles`` specifies.

    Without a time column, the rows of each ``occasion`` have the times 1, 2, 3 and so on.
    """
    if time_column is None:
        return pd.Series(occasion).groupby(occasion).cumcount().to_numpy().astype(float) + 1
    time = read_times(table, time_column, occasion, roles)
    problem = "is missing. Give every row a time, or leave it out with [data] filter."
    table.validate_rows(np.isnan(time), time_column, problem)
    return time


def _validate_time_order(table: Table, time_column: str, time: FloatArray, occasion: IntArray) -> None:
    """Raise `InputError` if ``time``, read from ``time_column`` of ``table``, decreases within an ``occasion``."""
    rows_before_decrease = np.flatnonzero((np.diff(time) < 0) & (np.diff(occasion) == 0))
    if rows_before_decrease.size:
        row = int(rows_before_decrease[0])
        before, after = table.get_texts(time_column).iloc[row : row + 2]
        table.raise_row_error(
            [row, row + 1],
            f"{time_column} goes back from {before} to {after}. If time restarts in each period of one subject, as in "
            'a crossover, name the period\'s column, as in [data] occasion = "PERIOD". If the rows are only out of '
            'order, correct the time, or sort with [data] repeated_ids = "same". If they are two subjects, give each '
            'its own ID, or set repeated_ids = "separate" to start a subject wherever the ID changes.',
        )
