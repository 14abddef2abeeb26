"""Column values as expressions read them: row selection, times and filled covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray, is_group_start
from ordmark.data.missing_codes import validate_no_missing_codes
from ordmark.data.roles import find_role
from ordmark.data.table import Table, normalize_text, parse_number
from ordmark.data.times import TimeReader
from ordmark.errors import ModelError, suggest_name
from ordmark.expressions import Column, Formulas, Leaf, parse_expression, resolve_missing_tests, substitute_leaves
from ordmark.spec import Data, Level

TIME_TOLERANCE = 1e-6  # in the time unit, between a row's elapsed time before the filter and after it


def read_column_values(table: Table, column: Column, *, strict: BoolArray | bool) -> FloatArray:
    """Return the value of ``column`` in an expression, for each row of ``table``.

    A missing cell is NaN as a number, and differs from every text. An invalid cell is an error in the ``strict`` rows,
    and NaN in the others.
    """
    if column.text is None:
        return table.parse_numbers(column.name, strict=strict)
    is_equal = match_labels(table, column.name, [column.text]) == 0
    table.validate_no_error_cells(column.name, ~is_equal & strict)
    return np.where(table.find_error_cells(column.name) & ~is_equal, np.nan, is_equal)


def describe_absent_text(table: Table, column: Column) -> str:
    """Return the message for a ``column.text`` that no cell of ``table`` holds."""
    _, texts = table.factorize_column(column.name)
    suggestion = suggest_name(str(column.text), filter(None, texts))
    return f"no cell of {column.name} is '{column.text}'. {suggestion}"


def match_labels(table: Table, column: str, labels: Sequence[Level]) -> IntArray:
    """Return the index in ``labels`` of each cell of ``column`` in ``table``, or -1.

    Text matches in any letter case, and numbers by value. A numeric column does not record how its cells were written,
    so there a text such as "01" matches by value too.
    """
    indices = np.full(len(table), -1)
    is_numeric = pd.api.types.is_numeric_dtype(table.frame[column])
    if is_numeric or not all(isinstance(label, str) for label in labels):
        numbers = table.parse_numbers(column, strict=False)
    for index, label in enumerate(labels):
        if not isinstance(label, str):
            indices[numbers == label] = index
        elif not label.strip():
            indices[table.is_missing(column)] = index
        elif is_numeric:
            indices[numbers == parse_number(label)] = index
        else:
            codes, texts = table.factorize_column(column)
            folded_label = normalize_text(label).casefold()
            is_equal = np.array([text.casefold() == folded_label for text in texts])
            indices[is_equal[codes]] = index
    return indices


def select_rows(table: Table, roles: Data) -> Table:
    """Return the rows of ``table`` that pass ``roles.filter``. Rows that were selected before are all returned."""
    if table.is_selected:
        return table
    if roles.filter:
        table = _apply_filter(table, roles.filter, roles)
    label_columns = [table.find_column(roles.id), find_role(table, roles, "dvid"), find_role(table, roles, "occasion")]
    for column in filter(None, label_columns):  # these accept any text, so nothing else would report an error cell
        table.validate_no_error_cells(column)
    return replace(table, is_selected=True)


def _apply_filter(table: Table, formula: str, roles: Data) -> Table:
    """Return the rows of ``table`` for which ``formula`` is true. Cells that do not affect it may hold anything.

    ``roles`` gives the unit of time, the codes for missing values, and the columns that are filled afterwards.
    """
    filled_columns = list(roles.fill)
    expression = substitute_leaves(
        parse_expression(formula), lambda leaf: _resolve_filter_column(table, leaf, filled_columns)
    )
    formulas = Formulas((), (resolve_missing_tests(expression),))
    # Inside missing(), an invalid cell would be taken for a missing one.
    values = {
        column: read_column_values(table, column, strict=formulas.is_inside_missing_test(column))
        for column in formulas.inputs
        if isinstance(column, Column)
    }
    time_column = Column(table.find_column(roles.time) or "")
    uses_elapsed_time = time_column in values and roles.time_unit is not None
    if uses_elapsed_time:
        values[time_column] = _read_ungrouped_times(table, time_column.name, roles)

    with np.errstate(all="ignore"):
        result = np.broadcast_to(formulas.evaluate_expressions(np, {}, list(values.values()))[0], len(table))
    _validate_filter_result(table, result, values)

    is_kept = result != 0
    warnings = list(table.warnings)
    for column, cells in values.items():
        if column.text is None:
            validate_no_missing_codes(table, column.name, is_kept, roles, formulas)
        elif column.text and not (cells == 1).any():
            warnings.append(f"[data] filter: {describe_absent_text(table, column)}")
    selected = replace(table.filter_rows(is_kept, "filter"), warnings=tuple(warnings))
    if uses_elapsed_time:
        _validate_time_origin(selected, time_column.name, values[time_column][is_kept], roles)
    return selected


def _validate_filter_result(table: Table, result: FloatArray, values: Mapping[Column, FloatArray]) -> None:
    """Raise `InputError` if the filter's ``result`` is NaN in any row of ``table``, or is false in all of them.

    ``values`` has the filter's inputs, so that the message can name the cell that caused a NaN.
    """
    is_undecided = np.isnan(result)
    problem = "has no number, so the filter cannot decide. Correct it, or test for it first:"
    for column, cells in values.items():
        name = column.name
        table.validate_no_error_cells(name, is_undecided)
        is_cause = is_undecided & np.isnan(cells)
        table.validate_rows(is_cause & table.is_missing(name), name, f"{problem} not missing(`{name}`) and ...")
        table.validate_rows(is_cause, name, f'{problem} `{name}` != "text" and ...')
    if is_undecided.any():
        first_row = int(is_undecided.argmax())
        table.raise_row_error([first_row], "the filter is not a number here. Check its logs and divisions.")
    if not result.any():
        raise ModelError("[data] filter", f"no row of {table.source} passes. The filter says which rows to keep.")


def _validate_time_origin(selected: Table, column: str, filter_times: FloatArray, roles: Data) -> None:
    """Raise `InputError` if the elapsed times of the ``selected`` rows differ from those that the filter read.

    ``filter_times`` came from ``column`` of the unfiltered table. ``roles`` says how the column is read.
    """
    model_times = _read_ungrouped_times(selected, column, roles)
    selected.validate_rows(
        np.abs(model_times - filter_times) > TIME_TOLERANCE,
        column,
        "would count from another row in the model than in the filter, which excludes the subject's earliest row. "
        "Filter on another column, such as the study day.",
    )


def _resolve_filter_column(table: Table, leaf: Leaf, filled_columns: Sequence[str]) -> Column:
    """Return the column of ``table`` that ``leaf`` refers to. If it is in ``filled_columns``, it must be complete."""
    name = table.find_column(leaf.name)
    if name is None:
        problem = f"{table.source} has no column '{leaf.name}'. {suggest_name(leaf.name, table.columns)}"
        raise ModelError("[data] filter", problem)
    if name in map(table.find_column, filled_columns):
        hint = "Fill this column in the file, or filter on another, such as the ID."
        table.validate_rows(table.is_missing(name), name, f"is missing, and the filter acts before any fill. {hint}")
    return Column(name, leaf.text if isinstance(leaf, Column) else None)


def _read_ungrouped_times(table: Table, column: str, roles: Data) -> FloatArray:
    """Return the time ``column`` as ``roles`` specifies, before the rows of ``table`` are grouped into subjects."""
    id_column = table.require_column(roles.id, "Name the subject column under [data] id.")
    group, _ = table.factorize_column(id_column)
    if roles.repeated_ids == "separate":
        group = np.cumsum(is_group_start(group))
    occasion_column = find_role(table, roles, "occasion")
    if occasion_column:
        codes, occasions = table.factorize_column(occasion_column)
        group = group * len(occasions) + codes
    return read_times(table, column, group, roles, strict=False)


def read_times(table: Table, column: str, subject: IntArray, roles: Data, *, strict: bool = True) -> FloatArray:
    """Return the time ``column`` of ``table`` as numbers, read with the date keys in ``roles``.

    Dates count from the earliest row with the same ``subject`` index. Unless ``strict``, text among numbers is NaN.
    """
    reader = TimeReader(
        table,
        column,
        subject,
        date=roles.date,
        unit=roles.time_unit,
        date_format=roles.date_format,
        covariates=roles.covariates,
        should_sort_rows=roles.repeated_ids == "same",
    )
    return reader.read_elapsed_times(strict=strict)


def fill_covariates(table: Table, subject: IntArray, roles: Data) -> tuple[Table, dict[str, int]]:
    """Return ``table`` after the fills in ``roles.fill``, and the number of filled cells by column.

    Each fill is tried in turn: the previous or next value with the same ``subject`` index, or a constant.
    """
    if not roles.fill:
        return table, {}
    filled_columns = {}
    filled_counts = {}
    warnings = list(table.warnings)
    for name, fills in roles.fill.items():
        column = table.require_column(name, "")
        is_missing = table.is_missing(column)
        cells = table.frame[column].astype(object).mask(is_missing)
        for fill in fills:
            if fill == "previous":
                cells = cells.groupby(subject).ffill()
            elif fill == "next":
                cells = cells.groupby(subject).bfill()
            else:
                cells = cells.fillna(fill)
                if isinstance(fill, str) and (match_labels(table, column, [fill]) < 0).all():
                    warnings.append(
                        f"[data] fill: '{fill}' is filled in as text, and is not otherwise found in {column}. "
                        'The rules are "previous" and "next".'
                    )
        filled_columns[column] = _restore_dtype(cells, table.frame[column].dtype)
        filled_counts[column] = int(is_missing.sum() - cells.isna().sum())
    return replace(table, frame=table.frame.assign(**filled_columns), warnings=tuple(warnings)), filled_counts


def _restore_dtype(cells: pd.Series, dtype: object) -> pd.Series:
    """Return the filled ``cells`` in the order of an ordered ``dtype``, with any new category last."""
    if not (isinstance(dtype, pd.CategoricalDtype) and dtype.ordered):
        return cells.infer_objects()
    categories = list(dict.fromkeys([*dtype.categories, *cells.dropna().unique()]))
    return cells.astype(pd.CategoricalDtype(categories, ordered=True))
