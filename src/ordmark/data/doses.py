"""NONMEM's event columns: the doses that they imply, and resets."""

import re
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, expand_counts
from ordmark.data.columns import match_labels
from ordmark.data.labels import find_named_columns
from ordmark.data.records import Records
from ordmark.data.roles import is_column_assigned
from ordmark.errors import ModelError, format_list
from ordmark.spec import Model

MAX_DOSES = 5_000_000
NO_ROW = -1
TIME_RELATIVE_TOLERANCE = 1e-9  # a computed time this close to the time of a record is taken to equal it
EVID_DOSE = 1
EVID_RESET = 3
EVID_RESET_AND_DOSE = 4
RATE_FROM_DURATION = -2  # NONMEM's RATE for an infusion that is defined by its duration
RATE_TOLERANCE = 0.01  # relative, between a rounded rate and the amount divided by the duration


class UnsupportedColumn(NamedTuple):
    """A reserved column of another program, which changes a dose in a way that ordmark does not implement."""

    name_pattern: str
    neutral_value: float  # the value that has no effect on the dose
    meaning: str
    hint: str


UNSUPPORTED_COLUMNS = (
    UnsupportedColumn(
        r"F[1-9]\d*", 1, "NONMEM's bioavailability", "Multiply the amounts by it, and remove the column."
    ),
    UnsupportedColumn(
        r"ALAG[1-9]\d*", 0, "NONMEM's lag time", "Add it to the times of the doses, and remove the column."
    ),
    UnsupportedColumn(
        "ADM", 1, "Monolix's administration route", 'To select each dose\'s state by it, set [data] cmt = "ADM".'
    ),
)


class DoseEvents(NamedTuple):
    """Arrays with one element for each dose, in order of subject.

    A dose that has a ``row`` is given at that record. Any other dose comes after all the records at its time.
    """

    subject: IntArray
    time: FloatArray
    amount: FloatArray
    rate: FloatArray  # 0 for a bolus
    state: IntArray  # an index in `Model.dosed_states`
    is_reset: BoolArray  # whether the states are reset just before it
    row: IntArray  # the record that gives it at the record's own time, or `NO_ROW`
    cancel_time: FloatArray  # the time of the next reset, which stops an infusion, or inf
    is_in_table: BoolArray  # whether the columns of the records imply it

    @classmethod
    def from_boluses(cls, subject: IntArray, time: FloatArray, amount: FloatArray) -> "DoseEvents":
        """Return a bolus of each ``amount`` to the first dosed state of each ``subject``, at each ``time``."""
        dose_count = len(time)
        return cls(
            subject=subject,
            time=time,
            amount=amount,
            rate=np.zeros(dose_count),
            state=np.zeros(dose_count, dtype=np.int64),
            is_reset=np.zeros(dose_count, dtype=bool),
            row=np.full(dose_count, NO_ROW),
            cancel_time=np.full(dose_count, np.inf),
            is_in_table=np.zeros(dose_count, dtype=bool),
        )

    @classmethod
    def make_empty(cls) -> "DoseEvents":
        """Return the events of a study without doses."""
        return cls.from_boluses(np.zeros(0, dtype=np.int64), np.zeros(0), np.zeros(0))

    def take_doses(self, indices: IntArray | BoolArray) -> "DoseEvents":
        """Return the doses at ``indices``, which may be a mask."""
        return DoseEvents._make(field[indices] for field in self)

    def merge_doses(self, other: "DoseEvents") -> "DoseEvents":
        """Return these events and those of ``other``, in order of subject and time."""
        joined = DoseEvents._make(np.concatenate(fields) for fields in zip(self, other, strict=True))
        return joined.take_doses(np.lexsort((joined.time, joined.subject)))


class Dosing(NamedTuple):
    """The external inputs to the dynamic states: doses and resets."""

    doses: DoseEvents
    is_reset: BoolArray  # by record


def read_dosing(model: Model, records: Records) -> Dosing:
    """Return the doses and resets in ``records``. Only a ``model`` with states has any."""
    is_reset = _read_resets(records) if model.state else np.zeros(len(records.time), dtype=bool)
    doses = _read_doses(model, records, is_reset) if model.dosed_states else DoseEvents.make_empty()
    return Dosing(doses, is_reset)


def _read_resets(records: Records) -> BoolArray:
    """Return whether each of ``records`` returns the states to their initial values.

    Raises `InputError` if a reset follows at least half of the scores that have a next record, as in a file for
    hand-coded probability compartments.
    """
    evid = records.read_role("evid")
    is_after_score = (evid[:-1] == 0) & ~records.is_group_start[1:]
    reset_rows = np.flatnonzero(is_after_score & (evid[1:] == EVID_RESET)) + 1
    score_count = is_after_score.sum()
    is_repeated = len(reset_rows) > 1 and score_count > len(records.ids)
    if is_repeated and 2 * len(reset_rows) >= score_count:
        records.table.raise_row_error(
            [int(reset_rows[0])],
            "EVID 3 follows the scores, as in files that reset hand-coded probability compartments. Here it would "
            'reset the dynamic states each time. Leave those rows out: [data] filter = "missing(EVID) or EVID != 3".',
        )
    return evid >= EVID_RESET


def _read_doses(model: Model, records: Records, is_reset: BoolArray) -> DoseEvents:
    """Return the doses of ``model`` in ``records``, without the additional doses that a row in ``is_reset`` cancels."""
    dosed_states = model.dosed_states
    records.require_role("amt", f"[state.{dosed_states[0]}] has a cmt, so it takes doses from that column.")
    amount = records.read_role("amt")
    is_dose = amount != 0
    _validate_supported_events(model, records)
    _validate_supported_columns(model, records, is_dose)
    additional_count = np.where(is_dose, records.read_role("addl"), 0)
    interval = records.read_role("ii")
    _validate_dose_rows(records, amount, additional_count, interval)
    rate = _read_rates(model, records, amount)
    state = _read_states(model, records, dosed_states, is_dose)

    dose_counts = np.where(is_dose, additional_count + 1, 0).astype(np.int64)
    row, dose_number = expand_counts(dose_counts)
    time = records.time[row] + dose_number * interval[row]
    cancel_time = _find_next_resets(records, is_reset)[row]
    is_first_dose = dose_number == 0
    doses = DoseEvents(
        subject=records.subject[row],
        time=time,
        amount=amount[row],
        rate=rate[row],
        state=state[row],
        is_reset=is_reset[row] & is_first_dose,
        row=np.where(is_first_dose, row, NO_ROW),
        cancel_time=cancel_time,
        is_in_table=np.ones(len(row), dtype=bool),
    )
    is_before_reset = time + TIME_RELATIVE_TOLERANCE * np.abs(time) < cancel_time
    return doses.take_doses(is_first_dose | is_before_reset)


def _validate_dose_rows(
    records: Records, amount: FloatArray, additional_count: FloatArray, interval: FloatArray
) -> None:
    """Raise `InputError` for a dose in ``records`` with an invalid ``amount``, ``additional_count`` or ``interval``."""
    is_dose = amount != 0
    has_dose_evid = np.isin(records.read_role("evid"), (EVID_DOSE, EVID_RESET_AND_DOSE))
    if records.find_role("evid") is None:
        has_dose_evid = is_dose
    for role, is_invalid, problem in (
        ("amt", amount < 0, "is negative. Correct it."),
        ("amt", ~has_dose_evid, "is on a row whose EVID is not 1 or 4. Put the dose on a row of its own."),
        ("addl", (additional_count < 0) | (additional_count % 1 != 0), "must be a non-negative integer."),
        ("addl", (additional_count > 0) & (interval <= 0), "needs the time between doses in II."),
        ("addl", np.cumsum(additional_count) > MAX_DOSES, f"takes the study over the limit of {MAX_DOSES:,} doses."),
    ):
        _validate_role_rows(records, role, is_dose & is_invalid, problem)


def _find_next_resets(records: Records, is_reset: BoolArray) -> FloatArray:
    """Return, for each of ``records``, the time of its subject's next later row in ``is_reset``, or inf."""
    reset_rows = np.flatnonzero(is_reset)
    next_reset_index = np.searchsorted(reset_rows, np.arange(len(is_reset)), side="right")
    is_same_subject = np.r_[records.subject[reset_rows], -1][next_reset_index] == records.subject
    return np.where(is_same_subject, np.r_[records.time[reset_rows], np.inf][next_reset_index], np.inf)


def _read_rates(model: Model, records: Records, amount: FloatArray) -> FloatArray:
    """Return the infusion rate of each ``amount`` in ``records``, from its rate or its duration, or 0 for a bolus.

    Raises `InputError` if the two disagree, or if an expression of ``model`` uses the duration column.
    """
    is_dose = amount != 0
    rate = records.read_role("rate")
    duration = _read_durations(model, records, is_dose)
    has_duration = duration > 0
    implied_rate = amount / np.where(has_duration, duration, np.inf)

    is_modelled = is_dose & (rate < 0) & ~(has_duration & (rate == RATE_FROM_DURATION))
    problem = "asks for a modelled rate or duration, which is not supported. Give the rate, or the duration in DUR."
    _validate_role_rows(records, "rate", is_modelled, problem)

    is_conflict = has_duration & (rate > 0) & ~np.isclose(rate, implied_rate, rtol=RATE_TOLERANCE, atol=0)
    duration_column = records.find_role("duration")
    problem = f'is not the amount divided by the rate. Correct one, or set [data] covariates = ["{duration_column}"].'
    _validate_role_rows(records, "duration", is_conflict, problem)
    return np.where(rate > 0, rate, implied_rate)


def _read_durations(model: Model, records: Records, is_dose: BoolArray) -> FloatArray:
    """Return the infusion's duration for the ``records`` in ``is_dose``, and 0 for a bolus or any other row.

    If an expression of ``model`` uses the column, [data] duration must confirm its role.
    """
    column = records.find_role("duration")
    if not column:
        return np.zeros(len(is_dose))
    duration = np.where(is_dose, np.nan_to_num(records.table.parse_numbers(column, strict=is_dose)), 0)
    if duration.any() and not model.data.duration and column.casefold() in find_named_columns(model):
        raise ModelError(
            "[data]",
            f"an expression uses {column}, which is also the reserved name of an infusion's duration. Set "
            f'duration = "{column}" if it is that, or covariates = ["{column}"] if it is not.',
        )
    problem = "is negative. Give the infusion's duration, or 0 for a bolus."
    _validate_role_rows(records, "duration", duration < 0, problem)
    return duration


def _read_states(model: Model, records: Records, dosed_states: list[str], is_dose: BoolArray) -> IntArray:
    """Return the index in ``dosed_states`` of the state of ``model`` that takes each of the ``records`` in ``is_dose``.

    A CMT that is 0 or empty selects the default: the only such state, or else the one whose cmt is 1.
    """
    if len(dosed_states) == 1 and records.find_role("cmt") is None:
        return np.zeros(len(is_dose), dtype=np.int64)
    table = records.table
    declared_compartments = [model.state[name].cmt for name in dosed_states]
    compartments = [cmt for cmt in declared_compartments if cmt is not None]
    column = records.require_role("cmt", "It must say which state takes each dose.")
    state = match_labels(table, column, compartments)
    default_cmt = compartments[0] if len(dosed_states) == 1 else 1
    if default_cmt in compartments:
        is_default = table.is_missing(column) | (table.parse_numbers(column, strict=False) == 0)
        state[is_default & (state < 0)] = compartments.index(default_cmt)
    hint = "Add a state with that cmt, or leave the row out with [data] filter."
    table.validate_rows(is_dose & (state < 0), column, f"is no state's cmt ({format_list(compartments)}). {hint}")
    return state


def _validate_supported_events(model: Model, records: Records) -> None:
    """Raise `InputError` for ``records`` that change a state of ``model`` in an unsupported way, with any amount."""
    is_event = (records.read_role("evid") != 0) | (records.read_role("amt") != 0)
    is_steady_state = (records.read_role("ss") != 0) & (is_event | (records.read_role("rate") != 0))
    problem = "asks for a steady state, which is not supported. Give earlier doses with ADDL and II."
    _validate_role_rows(records, "ss", is_steady_state, problem)
    column = records.find_role("cmt")
    if column:
        cmt = records.table.parse_numbers(column, strict=False)
        state_numbers = [state.cmt for state in model.state.values() if isinstance(state.cmt, int)]
        is_switched_off = (cmt < 0) & (is_event | np.isin(-cmt, state_numbers))
        problem = "turns a compartment off, which is not supported. EVID 3 resets all the states."
        records.table.validate_rows(is_switched_off, column, problem)


def _validate_supported_columns(model: Model, records: Records, is_dose: BoolArray) -> None:
    """Raise `InputError` if one of `UNSUPPORTED_COLUMNS` would change a row of ``records`` in ``is_dose``.

    A column that ``model`` uses in an expression or names under [data] is accepted.
    """
    table = records.table
    for column in table.columns:
        for unsupported in UNSUPPORTED_COLUMNS:
            is_reserved = re.fullmatch(unsupported.name_pattern, column, re.IGNORECASE)
            if not is_reserved or is_column_assigned(records.roles, column):
                continue
            is_neutral = table.parse_numbers(column, strict=False) == unsupported.neutral_value
            if column.casefold() not in find_named_columns(model):
                table.validate_rows(
                    is_dose & ~table.is_missing(column) & ~is_neutral,
                    column,
                    f"is {unsupported.meaning}, which is not supported. {unsupported.hint} "
                    f'If it is an ordinary column, set [data] covariates = ["{column}"].',
                )


def _validate_role_rows(records: Records, role: str, is_invalid: BoolArray, problem: str) -> None:
    """Raise `InputError` for the ``records`` in ``is_invalid``, quoting the cell that has ``role`` and ``problem``."""
    if is_invalid.any():
        records.table.validate_rows(is_invalid, records.require_role(role), problem)
