"""The specification of a planned study: its patients, doses and visits, and the rules that change a dose."""

import math
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Discriminator, Field, Tag, model_validator

from ordmark.spec.fields import FiniteFloat, NonNegativeFloat, PositiveFloat, Section

MAX_PATIENTS = 100_000  # on each regimen
MAX_REGIMENS = 50
MAX_DRAWS = 100_000
DEFAULT_DOSE_COLUMN = "DOSE"

Grade = int | FiniteFloat | str  # the label of a level


class Covariate(Section):
    """An entry of ``[population]``: a constant or a distribution. A plain value stands for a constant.

    Exactly one of the fields before ``weights`` is required.

    Attributes:
        value: The value of every patient.
        normal: The mean and the SD.
        lognormal: The median, and the SD of the logarithm.
        uniform: The lower and upper limits.
        choice: The values to draw from.
        weights: The relative probability of each value in ``choice``. By default they are equal.
    """

    value: FiniteFloat | str | None = None
    normal: tuple[FiniteFloat, NonNegativeFloat] | None = None
    lognormal: tuple[PositiveFloat, NonNegativeFloat] | None = None
    uniform: tuple[FiniteFloat, FiniteFloat] | None = None
    choice: Annotated[tuple[FiniteFloat | str, ...], Field(min_length=1)] | None = None
    weights: tuple[PositiveFloat, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_value(cls, fields: object) -> object:
        """Return ``fields`` as a table, where a plain number or text is the ``value``."""
        return fields if isinstance(fields, Mapping | Covariate) else {"value": fields}

    @model_validator(mode="after")
    def _validate_distribution(self) -> Self:
        distributions = self.model_dump(exclude_none=True, exclude={"weights"})
        if len(distributions) != 1:
            raise ValueError("give one of a value, normal, lognormal, uniform and choice.")
        if self.weights and len(self.weights) != len(self.choice or ()):
            raise ValueError("weights needs one number for each choice.")
        return self


class Visits(Section):
    """An entry of ``[visits]``: the visit times of one outcome. Exactly one field is required.

    Attributes:
        every: The time between visits, from time 0 up to the horizon.
        times: The time of each visit.
    """

    every: PositiveFloat | None = None
    times: tuple[NonNegativeFloat, ...] = ()

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        if bool(self.every) == bool(self.times):
            raise ValueError("give either every or times, as in { every = 28 } or { times = [56, 112] }.")
        return self


class Regimen(Section):
    """An entry of ``[regimen]``: one arm of a study. Doses start at time 0.

    Attributes:
        dose: The amount of each dose.
        titration: Instead of ``dose``, pairs (start time, dose) with increasing times from 0.
        every: The time between doses. By default, one unit of time.
        on: The duration of dosing in each cycle. Cycles keep to the calendar during a dose hold.
        off: The duration of the break in each cycle.
        levels: The dose levels that reductions step through, in decreasing order.
        rules: Whether a scenario's dose rules apply to this regimen.
        covariates: Covariate values for this regimen alone. Where the model needs a number, a text is an expression of
            the dose column and the patient's covariates.
    """

    dose: NonNegativeFloat | None = None
    titration: tuple[tuple[NonNegativeFloat, NonNegativeFloat], ...] = ()
    every: PositiveFloat | None = None
    on: PositiveFloat | None = None
    off: PositiveFloat | None = None
    levels: tuple[PositiveFloat, ...] = ()
    rules: bool = True
    covariates: dict[str, FiniteFloat | str] = {}

    @property
    def max_dose(self) -> float:
        """The highest planned dose."""
        titration_doses = [dose for _, dose in self.titration]
        return max([self.dose or 0, *titration_doses])

    @model_validator(mode="after")
    def _validate_dosing(self) -> Self:
        if self.titration:
            start_times = [time for time, _ in self.titration]
            is_increasing_from_zero = start_times[0] == 0 and sorted(set(start_times)) == start_times
            if self.dose is not None or not is_increasing_from_zero:
                raise ValueError(
                    "titration takes the place of dose, as [[0, 25], [14, 50]]: rising times from 0, and doses."
                )
        if (self.on is None) != (self.off is None):
            raise ValueError("a cycle needs both on and off.")
        has_dose = self.dose is not None or bool(self.titration)
        if not has_dose and (self.on or self.levels):
            raise ValueError("a cycle, or a list of levels, needs a dose. Add it, or dose = 0 for placebo.")
        if sorted(set(self.levels), reverse=True) != list(self.levels):
            raise ValueError("levels must fall, as in [50, 37.5, 25].")
        if self.levels and self.max_dose and self.max_dose not in self.levels:
            raise ValueError(f"the dose {self.max_dose:g} is an unknown dose level. Add it to levels.")
        return self


class Rules(Section):
    """The ``[rules]`` section: how the dose reacts to the grade at each review. A grade is the label of a level.

    Attributes:
        outcome: The outcome whose grades are reviewed. By default, the scenario's.
        every: The time between reviews. By default, a week if the model has a ``time_unit``, and otherwise each visit.
        hold_at: Hold the dose at this grade or worse.
        resume_at: Resume dosing at this grade or better.
        reduce_at: Resume one dose level lower if a review during the episode saw this grade or worse.
        reduce_on_recurrence: Whether to resume one dose level lower after every hold but the first.
        max_reductions: Discontinue where one more reduction than this would be needed. By default, only the regimen's
            ``levels`` limit them.
        max_hold: Discontinue at a review that finds a hold longer than this.
        stop_at: Discontinue at this grade or worse.
        compliance: The probability that a review is acted on.
    """

    outcome: str | None = None
    every: PositiveFloat | None = None
    hold_at: Grade
    resume_at: Grade
    reduce_at: Grade | None = None
    reduce_on_recurrence: bool = False
    max_reductions: Annotated[int, Field(ge=0)] | None = None
    max_hold: PositiveFloat | None = None
    stop_at: Grade | None = None
    compliance: Annotated[FiniteFloat, Field(ge=0, le=1)] = 1


class Target(Section):
    """The ``[target]`` section: a range in which each patient's time is counted. At least one limit is required.

    Attributes:
        of: The name of a dynamic state, or of the dose column.
        above: The lower limit.
        below: The upper limit.
    """

    of: str
    above: FiniteFloat | None = None
    below: FiniteFloat | None = None

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("give above, below, or both.")
        return self

    @property
    def limits(self) -> tuple[float, float]:
        """The lower and upper limits, which are infinite where they are not specified."""
        lower = -math.inf if self.above is None else self.above
        upper = math.inf if self.below is None else self.below
        return lower, upper


VisitTimes = Annotated[
    Annotated[tuple[NonNegativeFloat, ...], Tag("list")] | Annotated[dict[str, Visits], Tag("table")],
    Discriminator(lambda visits: "table" if isinstance(visits, Mapping) else "list"),
]


class Design(Section):
    """A study to simulate. It needs either a ``horizon`` or a list of ``visits``.

    Attributes:
        horizon: The time at which the study ends.
        step: The time between visits, from time 0 to ``horizon``. By default a fit's own visits are used, and for a
            model file the step of its discrete-time chains, or else one unit of time.
        visits: A list of visit times, instead of ``horizon`` and ``step``. Beside a ``horizon`` it may be a mapping
            that gives an outcome its own visits, as ``{"every": 28}`` or ``{"times": [56, 112]}``.
        patients: The number of patients on each regimen.
        dose_column: The column that receives the dose.
        resample: The path of a data file, whose subjects' first rows supply the covariates that ``population`` does
            not. By default, a fit's own data.
        population: Each covariate's value, or its distribution: a mapping with the key ``normal``, ``lognormal``,
            ``uniform``, or ``choice`` with optional ``weights``.
        baseline: The weight of each level, for first scores that the model does not give. A mapping gives the weights
            by outcome. By default, a fit's own first scores.
        regimen: The arms by name, each a mapping with the keys ``dose`` or ``titration``, ``every``, ``on``, ``off``,
            ``levels``, ``rules`` and ``covariates``. By default there is one arm without doses.

    Raises:
        InputError: If a key is unknown or a value is invalid.
    """

    horizon: PositiveFloat | None = None
    step: PositiveFloat | None = None
    visits: VisitTimes = ()
    patients: Annotated[int, Field(ge=1, le=MAX_PATIENTS)] = 100
    dose_column: str = DEFAULT_DOSE_COLUMN
    resample: str | None = None
    population: dict[str, Covariate] = {}
    baseline: tuple[NonNegativeFloat, ...] | dict[str, tuple[NonNegativeFloat, ...]] | None = None
    regimen: dict[str, Regimen] = Field(default={"all": Regimen()}, min_length=1, max_length=MAX_REGIMENS)

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        has_visit_list = bool(self.visits) and isinstance(self.visits, tuple)
        has_horizon = self.horizon is not None
        if has_visit_list == has_horizon or (has_visit_list and self.step):
            raise ValueError("give a horizon, with an optional step, or else a list of visits.")
        return self

    @property
    def end_time(self) -> float:
        """The horizon, or else the time of the last visit."""
        return self.horizon or float(max(self.visits))


class Scenario(Design):
    """A `Design` whose regimens are compared in simulated trials, under dose rules that react to the grades.

    It has every field of `Design`, and those below.

    Attributes:
        model: The path of a model file or of a saved fit.
        rules: When to hold, reduce and discontinue the dose: a mapping with the keys ``hold_at`` and ``resume_at``, and
            optionally ``outcome``, ``every``, ``reduce_at``, ``reduce_on_recurrence``, ``max_reductions``,
            ``max_hold``, ``stop_at`` and ``compliance``.
        reference: The regimen from which differences are taken. By default, the first.
        outcome: The outcome whose grades are counted. By default, that of ``rules``, or else the first with grades.
        grades: The levels that count as toxicity, each together with all higher levels. By default, the third and the
            fourth level.
        target: A range in which time is counted: a mapping whose key ``of`` names a state or the dose column, with
            ``above``, ``below`` or both.
        draws: The number of simulated trials, each with new patients.
        draws_from: The path of a bootstrap or SIR of the fit, from which to draw the parameters.
        uncertainty: Whether each trial also draws the parameters. By default it does if the model is a fit.
        seed: The seed of the random numbers.

    Raises:
        InputError: If a key is unknown or a value is invalid.
    """

    model: str | None = None
    rules: Rules | None = None
    reference: str | None = None
    outcome: str | None = None
    grades: tuple[Grade, ...] = ()
    target: Target | None = None
    draws: Annotated[int, Field(ge=2, le=MAX_DRAWS)] = 200
    draws_from: str | None = None
    uncertainty: bool | None = None
    seed: Annotated[int, Field(ge=0)] = 0
