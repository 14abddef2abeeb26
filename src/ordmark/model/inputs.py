"""The values that formulas take from the data over spans of the timeline."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.data import Records, Timeline, match_labels, read_column_values, validate_no_missing_codes
from ordmark.expressions import Column, Formulas
from ordmark.model.program import OdeSystem


def read_column_over_spans(
    column: Column,
    records: Records,
    timeline: Timeline,
    entries: IntArray,
    is_span: BoolArray,
    *,
    strict: bool,
    formulas: Formulas | None = None,
) -> FloatArray:
    """Return the value of a column at each of some timeline entries.

    Args:
        column: The column, with any text that it is compared with.
        records: The rows of data.
        timeline: The timeline of ``records``.
        entries: Indices in ``timeline``.
        is_span: By entry, whether to return the value over the span that the entry ends, which follows the column's
            carry rule. Otherwise the value is that on the entry's own record.
        strict: Whether a missing or invalid cell raises `InputError`.
        formulas: The formulas that use the column. A cell that they test for is never an error.
    """
    table = records.covariates
    source_rows = timeline.next_record[entries]
    if records.get_carry(column.name) == "forward":
        source_rows = np.where(is_span, timeline.previous_record[entries], source_rows)
    is_required = np.zeros(len(table), dtype=bool)
    is_required[source_rows] = strict
    tested_texts = formulas.get_tested_texts(column.name) if formulas else []
    if tested_texts:
        is_required &= match_labels(table, column.name, tested_texts) < 0
    values = read_column_values(table, column, strict=is_required)
    hint = f'Enter it, filter the row out, or declare [data] fill = {{ "{column.name}" = "previous" }}.'
    table.validate_rows(
        is_required & table.is_missing(column.name), column.name, f"is missing, and the model uses it. {hint}"
    )
    if column.text is None:
        validate_no_missing_codes(table, column.name, is_required, records.roles, formulas)
    return values[source_rows]


def read_formula_inputs(
    formulas: Formulas, records: Records, timeline: Timeline, entries: IntArray, is_span: BoolArray
) -> FloatArray:
    """Return the inputs (input, entry) of ``formulas`` at ``entries`` of ``timeline``.

    Columns are read from ``records``, over the preceding span where ``is_span`` holds. Other inputs are left at 0.
    """
    inputs = np.zeros((len(formulas.inputs), len(entries)))
    for input_index, leaf in enumerate(formulas.inputs):
        if isinstance(leaf, Column):
            inputs[input_index] = read_column_over_spans(
                leaf, records, timeline, entries, is_span, strict=True, formulas=formulas
            )
    return inputs


@dataclass(frozen=True)
class OdeInputs:
    """The data that drive a system of differential equations, at each entry of a timeline.

    Attributes:
        timeline: The entries, each of which ends a span of time.
        is_required: Whether each entry is at or before its subject's last score.
        derivative_inputs: The inputs (input, entry) of the derivatives over each span; 0 where not required.
        initial_inputs: The inputs (input, entry) of the initial conditions at each reset; 0 where not required.
        bolus_amounts: The amounts (state, entry) that are added at each entry.
        infusion_rates: The infusion rates (state, entry) during each span.
    """

    timeline: Timeline
    is_required: BoolArray
    derivative_inputs: FloatArray
    initial_inputs: FloatArray
    bolus_amounts: FloatArray
    infusion_rates: FloatArray

    @cached_property
    def step_table(self) -> FloatArray:
        """The solver's fields (field, entry) for one step across each span."""
        return np.vstack(
            [
                self.timeline.duration,
                self.timeline.time,
                self.timeline.is_reset,
                self.bolus_amounts,
                self.infusion_rates,
                self.derivative_inputs,
                self.initial_inputs,
            ]
        )

    @property
    def time_since_discontinuity(self) -> FloatArray:
        """At the start of each span, the time since the last dose, reset or change of input; 0 for an empty span."""
        timeline = self.timeline
        span_entries = np.flatnonzero(timeline.duration > 0)
        has_jump = timeline.is_reset | self.bolus_amounts.any(axis=0)
        earlier_jump_counts = np.cumsum(np.roll(has_jump, 1))  # a jump happens after the span that its entry ends
        forcing = np.vstack([earlier_jump_counts, self.derivative_inputs, self.infusion_rates])[:, span_entries]
        run_starts = np.flatnonzero(np.diff(forcing, prepend=-1).any(axis=0))
        run_lengths = np.diff(run_starts, append=len(span_entries))
        start_times = (timeline.time - timeline.duration)[span_entries]
        elapsed_times = np.zeros(len(timeline.time))
        elapsed_times[span_entries] = start_times - np.repeat(start_times[run_starts], run_lengths)
        return elapsed_times


def read_ode_inputs(ode_system: OdeSystem, records: Records, timeline: Timeline, scored_rows: IntArray) -> OdeInputs:
    """Return the inputs of ``ode_system`` on ``timeline``, up to each subject's last ``scored_rows`` in ``records``."""
    last_entries = np.full(len(records.ids), -1)
    last_entries[records.subject[scored_rows]] = timeline.record_entries[scored_rows]
    is_required = np.arange(len(timeline.time)) <= last_entries[timeline.subject]

    def read_inputs(formulas: Formulas, is_selected: BoolArray, *, is_span: bool) -> FloatArray:
        """Return the inputs of ``formulas`` at the entries in ``is_selected``, or over their spans if ``is_span``."""
        entries = np.flatnonzero(is_required & is_selected)
        inputs = np.zeros((len(formulas.inputs), len(is_required)))
        inputs[:, entries] = read_formula_inputs(formulas, records, timeline, entries, np.full(len(entries), is_span))
        return inputs

    state_names = [state.name for state in ode_system.derivatives.states]
    no_doses = np.zeros(len(timeline.time))
    return OdeInputs(
        timeline,
        is_required,
        derivative_inputs=read_inputs(ode_system.derivatives, timeline.duration > 0, is_span=True),
        initial_inputs=read_inputs(ode_system.initial_conditions, timeline.is_reset, is_span=False),
        bolus_amounts=np.array([timeline.bolus_amounts.get(name, no_doses) for name in state_names]),
        infusion_rates=np.array([timeline.compute_infusion_rates(name) for name in state_names]),
    )
