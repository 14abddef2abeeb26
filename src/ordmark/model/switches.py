"""Splitting of a timeline at switches: the times at which a formula jumps or has a kink.

Examples are ``t > 10`` and ``t % 42 < 28``. No solver is accurate across a switch.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordmark.arrays import FloatArray, expand_counts
from ordmark.data import MAX_DOSES, Records, Timeline
from ordmark.errors import ModelError
from ordmark.expressions import (
    PIECEWISE_OPERATIONS,
    ROUNDING_OPERATIONS,
    TIME_INPUT,
    Call,
    Column,
    Expression,
    Formulas,
    Leaf,
    Name,
    walk_expression,
)
from ordmark.model.inputs import read_column_over_spans
from ordmark.model.parameter_space import ParameterSpace
from ordmark.model.program import Program

# A switch that is closer than this proportion of a span to either of its ends needs no entry of its own.
SPAN_END_TOLERANCE = 1e-9


class _Switch(NamedTuple):
    """An expression whose value determines where a formula is not smooth."""

    expression: Expression
    is_at_integers: bool  # whether that is wherever the value is an integer, rather than only where it is 0


def split_timeline_at_switches(
    program: Program, records: Records, timeline: Timeline, space: ParameterSpace, *, is_integrated: bool
) -> tuple[Timeline, bool]:
    """Return ``timeline`` split at the switches of ``program``, and whether a switch at an unknown time remains.

    Switches in the states' derivatives always count, and those in the rates only if ``is_integrated``. The time of a
    switch is known if it depends only on the columns of ``records`` and the fixed parameters of ``space``.
    """
    fixed_values = {
        name: value
        for name, value, is_free in zip(space.names, space.initial_values, space.is_free, strict=True)
        if not is_free
    }
    formula_sets = [program.predictors] if is_integrated else []
    if program.ode_system and TIME_INPUT in program.ode_system.derivatives.inputs:
        formula_sets.append(program.ode_system.derivatives)
    has_unknown_times = False
    for formulas in formula_sets:
        compute_time_degree = formulas.make_degree_function([TIME_INPUT], piecewise=True)
        compute_dynamic_degree = formulas.make_degree_function([TIME_INPUT, *formulas.states])
        compute_unknown_degree = formulas.make_degree_function(_list_unknown_values(formulas, fixed_values))
        for switch in _find_switches(formulas):
            time_degree = compute_time_degree(switch.expression)
            varies_in_time = compute_dynamic_degree(switch.expression) > 0
            uses_unknown_value = compute_unknown_degree(switch.expression) > 0
            if varies_in_time and (uses_unknown_value or time_degree > 1):
                has_unknown_times = True
            elif time_degree == 1:
                timeline = _split_at_switch(switch, formulas, records, timeline, fixed_values)
    return timeline, has_unknown_times


def _list_unknown_values(formulas: Formulas, fixed_values: Mapping[str, float]) -> list[Name]:
    """Return the names in ``formulas``, other than ``t``, whose values are in neither the data nor ``fixed_values``."""
    estimated_names = [Name(name) for name in formulas.params_and_etas if name not in fixed_values]
    computed_inputs = [leaf for leaf in formulas.inputs if isinstance(leaf, Name) and leaf != TIME_INPUT]
    return estimated_names + computed_inputs


def _find_switches(formulas: Formulas) -> Iterator[_Switch]:
    """Yield the switches of ``formulas``, with inner ones before the outer ones that they make piecewise linear."""
    definitions = [expression for _, expression in formulas.definitions]
    for expression in (*definitions, *formulas.expressions):
        for node in reversed(list(walk_expression(expression))):
            if isinstance(node, Call) and node.operation in PIECEWISE_OPERATIONS + ROUNDING_OPERATIONS:
                is_at_integers = node.operation in ROUNDING_OPERATIONS
                if len(node.arguments) == 1:
                    yield _Switch(node.arguments[0], is_at_integers)
                # Rounding switches where a quotient is an integer, and a comparison where a difference is 0.
                operation = "/" if is_at_integers else "-"
                for right_index, right in enumerate(node.arguments):
                    for left in node.arguments[:right_index]:
                        yield _Switch(Call(operation, (left, right)), is_at_integers)


def _split_at_switch(
    switch: _Switch, formulas: Formulas, records: Records, timeline: Timeline, fixed_values: Mapping[str, float]
) -> Timeline:
    """Return ``timeline`` with an entry at each time of ``switch``, whose expression is linear in time over each span.

    The expression may use the definitions of ``formulas``, the columns of ``records``, and ``fixed_values``.
    """
    formulas = replace(formulas, expressions=(*formulas.expressions, switch.expression))
    entries = np.flatnonzero(timeline.duration > 0)
    durations = timeline.duration[entries]
    start_times = timeline.time[entries] - durations
    is_span = np.ones(len(entries), dtype=bool)
    columns: dict[Leaf, FloatArray] = {
        leaf: read_column_over_spans(leaf, records, timeline, entries, is_span, strict=False)
        for leaf in formulas.inputs
        if isinstance(leaf, Column)
    }
    params_and_etas = dict.fromkeys(formulas.params_and_etas, np.nan) | dict(fixed_values)

    def evaluate_switch(fraction: float) -> FloatArray:
        """Return the value of the switch's expression at ``fraction`` of the way through each span."""
        times = start_times + fraction * durations
        inputs = [times if leaf == TIME_INPUT else columns.get(leaf, np.nan) for leaf in formulas.inputs]
        return formulas.evaluate_expressions(np, params_and_etas, inputs)[-1]

    with np.errstate(all="ignore"):
        # The line is found from two interior points, because an inner switch can make it jump at a span's ends.
        quarter_values = evaluate_switch(0.25)
        changes = 2 * (evaluate_switch(0.75) - quarter_values)
        start_values = quarter_values - changes / 4
        end_values = start_values + changes
        margins = SPAN_END_TOLERANCE * abs(changes)
        min_values = np.minimum(start_values, end_values) + margins
        max_values = np.maximum(start_values, end_values) - margins
        if switch.is_at_integers:
            crossing_counts = np.nan_to_num(np.maximum(np.ceil(max_values) - np.floor(min_values) - 1, 0))
        else:
            crossing_counts = np.where((min_values < 0) & (max_values > 0), 1, 0)
    if crossing_counts.sum() > MAX_DOSES:
        raise ModelError("[outcome]", f"a formula in t switches over {MAX_DOSES:,} times. Check its period.")

    span_index, index_in_span = expand_counts(crossing_counts.astype(np.int64))
    crossed_values = np.floor(min_values[span_index]) + 1 + index_in_span if switch.is_at_integers else 0
    offsets = durations[span_index] * (crossed_values - start_values[span_index]) / changes[span_index]
    timeline, _ = timeline.insert_entries(timeline.subject[entries[span_index]], start_times[span_index] + offsets)
    return timeline
