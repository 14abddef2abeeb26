"""The specification of a model. A model file holds the same fields in TOML."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import BeforeValidator, Field, model_validator

from ordmark.errors import ModelError
from ordmark.expressions import EXPRESSION_KEYWORDS, PREVIOUS_SCORE_INPUT, TIME_INPUT
from ordmark.spec.fields import (
    IDENTIFIER_PATTERN,
    CarryDirection,
    FiniteFloat,
    Formula,
    NonNegativeFloat,
    Section,
    ensure_list,
    normalize_case,
)
from ordmark.spec.outcome import Outcome

MAX_RANDOM_EFFECTS = 30
MAX_STATES = 20
MAX_DECLARATIONS = 500  # each of parameters, definitions and outcomes

RESERVED_NAMES = {TIME_INPUT.name, PREVIOUS_SCORE_INPUT.name, *EXPRESSION_KEYWORDS}

CellValues = Annotated[tuple[FiniteFloat | str, ...], BeforeValidator(ensure_list)]
TimeUnit = Annotated[Literal["minutes", "hours", "days", "weeks"], BeforeValidator(normalize_case)]


class Data(Section):
    """The ``[data]`` section: the roles of the columns, the rows to use, and how their cells are read.

    Each role from ``amt`` to ``cnsr`` defaults to the column that has its reserved name, such as ``AMT``.

    Attributes:
        id: The subject column.
        time: The time column.
        occasion: The column of the occasions, in each of which time and the chain may restart.
        amt: The column of dose amounts.
        addl: The column of the number of additional doses.
        ii: The column of the interval between additional doses.
        rate: The column of infusion rates.
        duration: The column of infusion durations, by default ``DUR`` or ``TINF``.
        ss: The column of steady-state flags. Steady-state doses are rejected.
        cmt: The column that says which state takes a dose.
        evid: The column of NONMEM event IDs.
        mdv: The column that is nonzero on the rows that are not scored.
        dvid: The column that says which outcome a row belongs to.
        exit: The column that names the exit, such as death, that happened at a row's time.
        cnsr: The column of a time-to-event outcome that has ADaM's codes: 0 for the event, 1 or above for censoring.
        score_dose_rows: Without EVID, whether a score on a row with an amount is an observation. By default such a
            row is rejected.
        filter: An expression of columns that is true for the rows to keep.
        carry: Which row's covariates hold over an interval: the one that ends it (``"backward"``) or the one that
            starts it (``"forward"``). A mapping gives the direction by column, with ``"default"`` for the others.
        carry_by_column: The direction for the columns that differ from ``carry``.
        fill: By column, how to fill missing covariates: ``"previous"``, ``"next"``, a constant, or a list of these to
            try in turn.
        repeated_ids: What it means if an ID's time restarts: ``"same"`` sorts the rows of one subject, and
            ``"separate"`` starts a new subject wherever the ID changes. By default it is rejected.
        decimal: The decimal mark of a text file, if it is ambiguous.
        encoding: The encoding of a text file. By default it is detected.
        missing: Further cells that mean a missing value, such as -99.
        covariates: The columns that take no role from their reserved name.
        sheet: The sheet of a workbook, if several look like data.
        date: The column of dates, if the time column holds times of day.
        date_format: The format of dates, such as ``"%d/%m/%Y"``, if it is ambiguous.
        time_unit: The unit of time, to which dates and clock times are converted.
    """

    id: str = "ID"
    time: str = "TIME"
    occasion: str | None = None
    amt: str | None = None
    addl: str | None = None
    ii: str | None = None
    rate: str | None = None
    duration: str | None = None
    ss: str | None = None
    cmt: str | None = None
    evid: str | None = None
    mdv: str | None = None
    dvid: str | None = None
    exit: str | None = None
    cnsr: str | None = None
    score_dose_rows: bool | None = None
    filter: Formula | None = None
    carry: CarryDirection = "backward"
    carry_by_column: dict[str, CarryDirection] = {}
    fill: dict[str, CellValues] = {}
    repeated_ids: Literal["same", "separate"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    missing: CellValues | None = None
    covariates: Annotated[tuple[str, ...], BeforeValidator(ensure_list)] = ()
    sheet: str | None = None
    date: str | None = None
    date_format: str | None = None
    time_unit: TimeUnit | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_carry_table(cls, fields: object) -> object:
        """Return ``fields`` with a table under ``carry`` split into its ``default`` and ``carry_by_column``."""
        if not (isinstance(fields, Mapping) and isinstance(fields.get("carry"), Mapping)):
            return fields
        carry_by_column = dict(fields["carry"])
        default_direction = carry_by_column.pop("default", "backward")
        return {**fields, "carry": default_direction, "carry_by_column": carry_by_column}

    def get_carry(self, column: str) -> str:
        """Return the carry direction of ``column``. An exact match of its name wins over one in another letter case."""
        if column in self.carry_by_column:
            return self.carry_by_column[column]
        directions = {name.casefold(): direction for name, direction in self.carry_by_column.items()}
        return directions.get(column.casefold(), self.carry)

    def adapt_to_generated_rows(self) -> "Data":
        """Return the section for designed or simulated rows, which are complete, in order, and have elapsed times."""
        cleared_keys = dict.fromkeys(["date", "date_format", "time_unit", "repeated_ids"])
        return self.model_copy(update={"fill": {}, "missing": (), **cleared_keys})


class Parameter(Section):
    """An entry of ``[parameters]``. A plain number stands for a parameter with that initial value.

    Attributes:
        value: The initial value. A family's own parameter may omit it, to take it from the data.
        lower: The lower bound.
        upper: The upper bound.
        fixed: Whether the parameter is held at ``value`` instead of being estimated.
    """

    value: FiniteFloat | None = None
    lower: float = -math.inf
    upper: float = math.inf
    fixed: bool = False

    @model_validator(mode="before")
    @classmethod
    def _expand_number(cls, fields: object) -> object:
        """Return ``fields`` as a table, where a plain number is the ``value``."""
        if isinstance(fields, str | bool | list):
            raise ValueError(f"{fields!r} is not a number. Write 1.5, or a table such as {{ value = 1.5, lower = 0 }}.")
        return fields if isinstance(fields, Mapping | Parameter) else {"value": fields}

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if not self.lower < self.upper:
            raise ValueError("lower must be below upper. To hold the value, write fixed = true.")
        if self.value is not None and not self.lower <= self.value <= self.upper:
            raise ValueError(f"the value {self.value:g} is outside [{self.lower:g}, {self.upper:g}]. Move it inside.")
        if self.fixed and self.value is None:
            raise ValueError("a fixed parameter needs a value.")
        return self


class RandomEffect(Section):
    """An entry of ``[random]``: a normal random effect with mean 0.

    Attributes:
        sd: The initial value of the standard deviation.
        lower: The lower bound of the SD.
        upper: The upper bound of the SD.
        fixed: Whether the SD is held at ``sd``. An SD fixed at 0 removes the effect.
        block: A name that correlated effects share. By default the effect is independent.
    """

    sd: NonNegativeFloat = 0.5
    lower: NonNegativeFloat = 0
    upper: float = math.inf
    fixed: bool = False
    block: str | None = None

    @property
    def sd_parameter(self) -> Parameter:
        """The SD as a parameter."""
        return Parameter(value=self.sd, lower=self.lower, upper=self.upper, fixed=self.fixed)

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if not self.lower <= self.sd <= self.upper or self.lower == self.upper:
            raise ValueError(f"sd = {self.sd:g} must lie between lower and upper. To hold it, write fixed = true.")
        return self


class State(Section):
    """An entry of ``[state]``: a differential equation. A plain expression stands for the derivative.

    Attributes:
        derivative: An expression of states, columns, parameters, random effects and ``t``.
        initial: An expression for the value at the start of each subject or occasion, and after a reset.
        cmt: The value of the CMT column whose doses this state takes. By default it takes none.
    """

    derivative: Formula
    initial: Formula = "0"
    cmt: int | str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_formula(cls, fields: object) -> object:
        """Return ``fields`` as a table, where a plain expression is the ``derivative``."""
        return fields if isinstance(fields, Mapping | State) else {"derivative": fields}


class Model(Section):
    """A population model. Nested fields may be objects, or the dictionaries, texts and numbers of a model file.

    Attributes:
        data: The roles of the columns, and the rows to use.
        parameters: The parameters that expressions use, and any overrides of a family's own, by name.
        random: The random effects, by name.
        define: Named expressions, which may use each other in any order.
        state: The dynamic states, by name.
        outcome: The outcomes, by name. At least one is required.

    Raises:
        InputError: If a key is unknown, a value is invalid, or a name is declared twice.
    """

    data: Data = Data()
    parameters: dict[str, Parameter] = Field(default={}, max_length=MAX_DECLARATIONS)
    random: dict[str, RandomEffect] = Field(default={}, max_length=MAX_RANDOM_EFFECTS)
    define: dict[str, Formula] = Field(default={}, max_length=MAX_DECLARATIONS)
    state: dict[str, State] = Field(default={}, max_length=MAX_STATES)
    outcome: dict[str, Outcome] = Field(min_length=1, max_length=MAX_DECLARATIONS)

    @property
    def formulas(self) -> list[str]:
        """Every expression of the definitions, the outcomes and the states."""
        formulas = list(self.define.values())
        for outcome in self.outcome.values():
            formulas += outcome.formulas
        for state in self.state.values():
            formulas += [state.derivative, state.initial]
        return formulas

    @property
    def dosed_states(self) -> list[str]:
        """The names of the states that take doses."""
        return [name for name, state in self.state.items() if state.cmt is not None]

    def update_outcome(self, name: str, **keys: object) -> Self:
        """Return a copy of the model with ``keys`` set, without validation, in the section of the outcome ``name``."""
        updated_outcome = self.outcome[name].model_copy(update=keys)
        return self.model_copy(update={"outcome": self.outcome | {name: updated_outcome}})

    def to_toml(self) -> str:
        """Return the text of a model file that specifies this model. Keys at their defaults are left out."""
        return tomli_w.dumps(self.model_dump(exclude_defaults=True))

    @model_validator(mode="before")
    @classmethod
    def _normalize_parameter_names(cls, fields: object) -> object:
        """Return ``fields`` with one flat table of parameters, under their canonical names."""
        if not (isinstance(fields, Mapping) and isinstance(fields.get("parameters"), Mapping)):
            return fields
        prefixes = _collect_parameter_prefixes(fields.get("outcome"))
        entries = list(_flatten_parameters(fields["parameters"], prefixes))
        parameters = dict(entries)
        if len(parameters) < len(entries):
            raise ModelError("[parameters]", "a parameter is listed twice. Keep one entry.")
        return {**fields, "parameters": parameters}

    @model_validator(mode="after")
    def _validate_declarations(self) -> Self:
        section_by_name: dict[str, str] = {}
        for section in ("parameters", "random", "define", "state"):
            for name in getattr(self, section):
                location = f"[{section}] {name}"
                if name in section_by_name:
                    reason = f"the name is also declared under [{section_by_name[name]}]. Rename one of them."
                    raise ModelError(location, reason)
                if name in RESERVED_NAMES:
                    raise ModelError(location, "the expression language uses this word. Choose another name.")
                if section != "parameters" and not re.fullmatch(IDENTIFIER_PATTERN, name):
                    reason = "a name holds only letters, digits and _, and does not start with a digit."
                    raise ModelError(location, reason)
                section_by_name[name] = section
        compartments = [self.state[name].cmt for name in self.dosed_states]
        if len(set(compartments)) < len(compartments):
            raise ModelError("[state]", "two states have the same cmt. Give each its own.")
        return self


def _collect_parameter_prefixes(outcomes: object) -> set[str]:
    """Return the names of the outcomes and exits in ``outcomes``, the unvalidated value of ``[outcome]``."""
    if not isinstance(outcomes, Mapping):
        return set()
    prefixes = set(outcomes)
    for outcome in outcomes.values():
        if isinstance(outcome, Mapping) and isinstance(outcome.get("exit"), Mapping):
            prefixes.update(outcome["exit"])
    return prefixes


def _flatten_parameters(table: Mapping[str, object], prefixes: set[str]) -> Iterator[tuple[str, object]]:
    """Yield the canonical name and the entry of each parameter in ``table``.

    TOML reads ``nausea.met = 3`` as a nested table, so the tables named in ``prefixes`` are flattened to dotted names.
    Spaces around parentheses and commas are removed, as in ``corr(a, b)``.
    """
    for name, entry in table.items():
        if name in prefixes and isinstance(entry, Mapping) and set(entry).isdisjoint(Parameter.model_fields):
            for nested_name, nested_entry in _flatten_parameters(entry, prefixes):
                yield f"{name}.{nested_name}", nested_entry
        else:
            yield re.sub(r"\s*([(),])\s*", r"\1", str(name)), entry
