"""The specification of an outcome and of its exits. Each family reads only some of the keys."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Literal, TypeAlias

from pydantic import BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from ordmark.spec.fields import (
    IDENTIFIER_PATTERN,
    FiniteFloat,
    Formula,
    PositiveFloat,
    Section,
    ensure_list,
    normalize_case,
)

MAX_LEVELS = 30
MAX_EXITS = 5
MAX_LEVEL_SETS = 100

# Every other key, except ``exit``, holds an expression or a list of expressions.
NON_FORMULA_KEYS = (
    *("family", "column", "dvid", "levels", "pool", "sets", "censored", "event", "interval", "first"),
    *("first_interval", "step", "rates", "thresholds", "mets", "moves", "markov", "terminal"),
)

PAIRWISE_KEY_PATTERN = r"(rate|met)_\d+_\d+"

# The families whose keys are all declared in this module, so that an unknown key can be rejected at once. A new family
# need not be listed. Its further keys are accepted as expressions, and the registry, which this package cannot import,
# checks them when the model is bound.
FAMILIES_WITH_DECLARED_KEYS = ("po", "mctmm", "dtmm", "ctmm", "sojourn", "count", "custom", "tte")

Level: TypeAlias = float | str


def _convert_flag_to_formula(value: object, info: ValidationInfo) -> object:
    """Return the parameter named like the field in ``info`` if ``value`` is True, and None if it is False."""
    if not isinstance(value, bool):
        return value
    return info.field_name if value else None


Labels = Annotated[tuple[int | FiniteFloat | str, ...], BeforeValidator(ensure_list)]
ParameterOrFormula = Annotated[Formula | None, BeforeValidator(_convert_flag_to_formula)]
SharingMode = Annotated[Literal["shared", "separate"], BeforeValidator(normalize_case)]
LowercaseString = Annotated[str, BeforeValidator(normalize_case)]


class FirstLevel(Section):
    """The table in ``first = { level = "same" }``, which selects a level whose label is also the name of a rule.

    Attributes:
        level: The label of the level that is assumed before a subject's first score.
    """

    level: int | FiniteFloat | str


class Exit(Section):
    """An absorbing state that ends the scores, such as dropout or death: the cells that mark it, and its hazard.

    The keys from ``rate`` to ``shape_2`` are expressions. Each replaces the hazard's parameter of that name, and may
    use it.

    Attributes:
        dvid: The values of the DVID column on the exit's rows, if it has rows of its own.
        event: The cells that mean that it happened at exactly the row's time. By default, the exit's name.
        interval: The cells that mean that it happened at some time since the outcome's previous row.
        hazard: The baseline hazard: ``"constant"`` (the default), ``"weibull"``, ``"gompertz"``, ``"loglogistic"``, or
            an expression.
        effect: An expression for the log hazard ratio. By default 0.
        rate: The constant hazard, or the Gompertz hazard at time 0.
        growth: The change in the log of a Gompertz hazard per unit of time.
        median: The median time to the event under a Weibull or log-logistic baseline.
        shape: The shape of a Weibull or log-logistic baseline.
        change_point: The time at which a Weibull baseline changes its shape. True makes it a parameter.
        shape_2: The Weibull shape after the change point.
    """

    dvid: Labels = ()
    event: Labels = ()
    interval: Labels = ()
    hazard: Formula | None = None
    effect: Formula | None = None
    rate: Formula | None = None
    growth: Formula | None = None
    median: Formula | None = None
    shape: Formula | None = None
    change_point: ParameterOrFormula = None
    shape_2: Formula | None = None

    @property
    def specified_keys(self) -> list[str]:
        """The keys whose values differ from their defaults."""
        return list(self.model_dump(exclude_defaults=True))

    @property
    def formulas(self) -> list[str]:
        """Every expression in the section, including those of any exits."""
        formulas: list[str] = []
        for key, value in self:
            if value is None or key in NON_FORMULA_KEYS:
                continue
            if key == "exit":
                for exit_section in value.values():
                    formulas += exit_section.formulas
            elif isinstance(value, str):
                formulas.append(value)
            else:
                formulas += value
        return formulas


class Outcome(Exit):
    """An ``[outcome.NAME]`` section: how one score column is modelled.

    The hazard keys, which it shares with `Exit`, serve a time-to-event outcome and the onset of a sojourn model. A key
    that is named like a family's parameter holds an expression, which replaces that parameter and may use it. That
    includes the keys for one pair of levels, such as ``rate_0_1`` and ``met_0_1``.

    Attributes:
        family: The name of the transition model, such as ``"mctmm"``.
        column: The score column. By default, the name of the section.
        dvid: The values of the DVID column on this outcome's rows.
        levels: The labels of the scale, from lowest to highest. By default they come from the data.
        pool: For a level's label, the cells that count as that level.
        sets: For a cell, the levels of which it means one.
        censored: The cells that mean that no exit has happened yet, and that the score was not taken.
        exit: The competing absorbing states, by name.
        terminal: Whether an exit or event ends the subject's other outcomes and doses. By default it does, unless the
            data have later scores.
        first: The rule for a subject's first score: ``"steady"``, ``"condition"``, ``"same"``, or the level that is
            assumed before it. The default depends on the family.
        first_interval: The time from the assumed score to the first visit. By default the assumed score is at time 0,
            or under ``"same"`` in discrete time one step before the first visit.
        step: The duration of one step of a discrete-time chain, or ``"visit"`` for one step to each score. By default,
            the usual gap between visits.
        rates: Whether rates that vary in time are ``"integrated"`` over each interval, or read at its ``"end"``.
        unaffected: The proportion of subjects who never leave the lowest level. True makes it a parameter.
        effect: An expression that raises the scores, on the logit scale, or on the log scale for rates and hazards.
        partial: One expression for each threshold, which is added to its logit (partial proportional odds).
        differential: An expression that is added to the logits, with a weight that fades at each higher threshold.
        thresholds: For the DTMM, whether each previous score has ``"separate"`` thresholds, or shifts ``"shared"``
            ones.
        met: For the mCTMM, the mean equilibration time.
        mets: For the mCTMM, whether the pairs of neighbouring levels have one ``"shared"`` MET or ``"separate"`` ones.
        moves: For the CTMM, the allowed transitions: ``"neighbours"``, ``"all"``, or pairs of level indices (from, to).
        markov: For a sojourn model, the family of the scores after the onset.
        mean: For the count family, the mean before ``effect`` is applied.
        dispersion: For the count family, the degree of under-dispersion, from 0 to 1.
        stay: For the count family, the extra probability of the previous score.
        move_1: For the count family, the fraction of the remaining probability that goes to a change of one level.
        move_2: The same fraction for a change of two levels.
        move_3: The same fraction for a change of three levels.
        probabilities: For the custom family, one expression for the probability of each level.
        event: For a time-to-event outcome, the cells that mark the event at exactly the row's time.
        interval: For a time-to-event outcome, the cells that mark the event at some time since the previous row.
        hazard: The baseline hazard: ``"constant"``, ``"weibull"``, ``"gompertz"``, ``"loglogistic"``, or an
            expression. The default is constant for a time-to-event outcome, and Weibull for an onset.
        rate: The constant hazard, or the Gompertz hazard at time 0. For the CTMM, each rate that has no key of its own.
        growth: The change in the log of a Gompertz hazard per unit of time.
        median: The median time to the event under a Weibull or log-logistic baseline.
        shape: The shape of a Weibull or log-logistic baseline.
        change_point: The time at which a Weibull baseline changes its shape. True makes it a parameter.
        shape_2: The Weibull shape after the change point.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Formula]

    family: LowercaseString
    column: str | None = None
    levels: tuple[int | FiniteFloat | str, ...] | None = None
    pool: dict[str, Labels] = {}
    sets: dict[str, Labels] = Field(default={}, max_length=MAX_LEVEL_SETS)
    censored: Labels = ()
    exit: dict[str, Exit] = Field(default={}, max_length=MAX_EXITS)
    terminal: bool | None = None
    first: int | FiniteFloat | str | FirstLevel | None = None
    first_interval: PositiveFloat | None = None
    step: float | Literal["visit"] | None = None
    rates: Literal["integrated", "end"] = "integrated"
    unaffected: ParameterOrFormula = None

    # The keys of particular families.
    partial: tuple[Formula, ...] | None = None
    differential: Formula | None = None
    thresholds: SharingMode = "separate"
    met: Formula | None = None
    mets: SharingMode = "shared"
    moves: Literal["neighbours", "all"] | tuple[tuple[int, int], ...] = "neighbours"
    markov: LowercaseString = "dtmm"
    mean: Formula | None = None
    dispersion: Formula | None = None
    stay: Formula | None = None
    move_1: Formula | None = None
    move_2: Formula | None = None
    move_3: Formula | None = None
    probabilities: tuple[Formula, ...] | None = None

    @classmethod
    def _accepts_extra_key(cls, key: object, fields: Mapping[object, object]) -> bool:
        """Return whether ``key`` names a pair of levels, or may be an expression for a family named in ``fields``."""
        if re.fullmatch(PAIRWISE_KEY_PATTERN, str(key)):
            return True
        family_names = [fields.get("family"), fields.get("markov")]
        has_undeclared_family = any(
            isinstance(name, str) and name.lower() not in FAMILIES_WITH_DECLARED_KEYS for name in family_names
        )
        return has_undeclared_family and isinstance(fields[key], str | int | float)

    @field_validator("levels")
    @classmethod
    def _validate_levels(cls, levels: tuple[Level, ...] | None) -> tuple[Level, ...] | None:
        """Return ``levels`` if their number is valid, and they differ in more than letter case and outer spaces."""
        if levels is None:
            return None
        if not 2 <= len(levels) <= MAX_LEVELS:
            raise ValueError(f"a scale has 2 to {MAX_LEVELS} levels, not {len(levels)}.")
        distinct_levels = {level.strip().casefold() if isinstance(level, str) else level for level in levels}
        if len(distinct_levels) < len(levels):
            raise ValueError("a level is listed twice. List each once, from lowest to highest.")
        return levels

    @field_validator("step", mode="before")
    @classmethod
    def _validate_step(cls, step: object) -> object:
        """Return ``step`` if it is None, a positive finite duration, or ``"visit"`` in any letter case."""
        step = normalize_case(step)
        is_duration = isinstance(step, Real) and not isinstance(step, bool) and 0 < float(step) < math.inf
        if not is_duration and step not in (None, "visit"):
            raise ValueError(f'{step!r} is neither a duration above 0 nor "visit".')
        return step

    @field_validator("moves", mode="before")
    @classmethod
    def _validate_moves(cls, moves: object) -> object:
        """Return ``moves`` if it is one of the two keywords, or a non-empty list of pairs."""
        if isinstance(moves, list | tuple):
            is_valid = bool(moves) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in moves)
        else:
            is_valid = moves in ("neighbours", "all")
        if not is_valid:
            raise ValueError('write "neighbours", "all", or pairs of positions from 0, as in [[0, 1], [1, 0], [0, 2]].')
        return moves

    @field_validator("exit")
    @classmethod
    def _validate_exit_names(cls, exits: dict[str, Exit]) -> dict[str, Exit]:
        """Return ``exits`` if each name is an identifier, as it must be to prefix the names of parameters."""
        if not all(re.fullmatch(IDENTIFIER_PATTERN, name) for name in exits):
            raise ValueError("an exit is named by a word, as in [outcome.DV.exit.death]. Give its code under event.")
        return exits
