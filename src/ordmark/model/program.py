"""The calculation of a process: from parameters, random effects and a row's inputs to a transition distribution."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ordmark.arrays import Array, ArrayNamespace
from ordmark.expressions import PREVIOUS_SCORE_INPUT, START_TIME_INPUT, TIME_INPUT, Formulas
from ordmark.families import (
    Family,
    PredictorKind,
    TermValues,
    TransitionDistribution,
    add_absorbing_states,
    build_rate_matrix,
    compute_hazard,
    compute_steady_state,
)
from ordmark.model.scale import OrdinalScale

# A function that each use of a parameter-dependent value passes through, together with the shape of the rows.
ParameterUseHook = Callable[[Array, tuple[int, ...]], Array]

PROBABILITY_TOLERANCE = 1e-12  # the rounding error by which a probability may lie outside [0, 1]


class PredictorDomain(NamedTuple):
    """The values that a predictor may have."""

    description: str  # completes "it must be ..."
    contains: Callable[[Array], Array]  # the elementwise test


PREDICTOR_DOMAINS: dict[PredictorKind, PredictorDomain] = {
    "logit": PredictorDomain("a finite number", lambda value: abs(value) < math.inf),
    "growth": PredictorDomain("a finite number", lambda value: abs(value) < math.inf),
    "time": PredictorDomain("above 0", lambda value: value > 0),
    "positive": PredictorDomain("above 0", lambda value: value > 0),
    "rate": PredictorDomain("0 or above", lambda value: (value >= 0) & (value < math.inf)),
    "probability": PredictorDomain(
        "from 0 to 1", lambda value: (value > -PROBABILITY_TOLERANCE) & (value < 1 + PROBABILITY_TOLERANCE)
    ),
}


@dataclass(frozen=True)
class OdeSystem:
    """The differential equations that a program needs. Both fields are in the order of ``derivatives.states``."""

    derivatives: Formulas
    initial_conditions: Formulas

    @property
    def params_and_etas(self) -> tuple[str, ...]:
        """The names of the parameters and random effects that the equations use."""
        return tuple(dict.fromkeys(self.derivatives.params_and_etas + self.initial_conditions.params_and_etas))

    @cached_property
    def is_linear(self) -> bool:
        """Whether the derivatives are A x + b, with A and b constant between records."""
        if TIME_INPUT in self.derivatives.inputs:
            return False
        compute_degree = self.derivatives.make_degree_function(self.derivatives.states)
        return all(compute_degree(expression) <= 1 for expression in self.derivatives.expressions)


class PredictorTerm(NamedTuple):
    """The meaning of one of a program's formulas.

    Attributes:
        name: The name under which the family or the hazard reads the value.
        hazard_index: The indices of the exit and of the level that it leads from, or None for a term of the family.
        kind: The key in `PREDICTOR_DOMAINS`, or None for an input that is passed on unchanged.
        location: The formula's section and key in the model, for error messages.
        intercepts: The parameters whose coordinates act as the term does, each with its sign.
        constants: The parameters that the family adds to the term, each with its mean weight.
        adds_effect: Whether the family also adds the predictor ``effect`` to the term.
    """

    name: str
    hazard_index: tuple[int, int] | None
    kind: PredictorKind | None = None
    location: str = ""
    intercept_signs: tuple[tuple[str, int], ...] = ()
    constant_weights: tuple[tuple[str, float], ...] = ()
    has_added_effect: bool = False


@dataclass(frozen=True)
class Program:
    """The formulas and the family of one process. It holds no data, and is the unit of compilation.

    Attributes:
        family: The transition model.
        scale: The levels, exits and sets that the process's codes refer to.
        direct_parameters: The parameters that the family reads directly, each as (family's name, full name).
        predictor_terms: The meaning of each expression in ``predictors``.
        predictors: The formulas, in the order of ``predictor_terms``.
        ode_system: The equations of the dynamic states that ``predictors`` use, or None.
        hazard_forms: The form of each exit's hazard.
        is_stationary: Whether the transition distribution is replaced by its steady state.
    """

    family: Family
    scale: OrdinalScale
    direct_parameters: tuple[tuple[str, str], ...]
    predictor_terms: tuple[PredictorTerm, ...]
    predictors: Formulas
    ode_system: OdeSystem | None
    hazard_forms: tuple[str, ...]
    is_stationary: bool = False

    @cached_property
    def params_and_etas(self) -> tuple[str, ...]:
        """The names of the parameters and random effects that the program uses."""
        names = [full_name for _, full_name in self.direct_parameters]
        names += self.predictors.params_and_etas
        if self.ode_system:
            names += self.ode_system.params_and_etas
        return tuple(dict.fromkeys(names))

    @property
    def level_count(self) -> int:
        return len(self.scale.levels)

    @property
    def is_continuous_time(self) -> bool:
        """Whether the program gives transition rates, rather than only probabilities."""
        return self.family.is_continuous_time and not self.is_stationary

    @property
    def depends_on_previous(self) -> bool:
        """Whether the distribution of a score depends on the previous score."""
        return not self.is_stationary and (self.is_continuous_time or PREVIOUS_SCORE_INPUT in self.predictors.inputs)

    @property
    def has_time_varying_rates(self) -> bool:
        """Whether the rates must be integrated numerically from one record to the next.

        A time-dependent baseline hazard does not count if it is the only rate, because its integral is then exact.
        """
        inputs = self.predictors.inputs
        has_competing_baseline = START_TIME_INPUT in inputs and self.scale.state_count > 2
        depends_on_time = TIME_INPUT in inputs or self.ode_system is not None or has_competing_baseline
        return self.is_continuous_time and depends_on_time

    def compute_distribution(
        self,
        xp: ArrayNamespace,
        params_and_etas: TermValues,
        inputs: Sequence[Array],
        duration: Array,
        use_hook: ParameterUseHook | None = None,
    ) -> TransitionDistribution:
        """Return the transition distribution on each row, with NaN where a predictor is outside its domain.

        Args:
            xp: NumPy or JAX's NumPy.
            params_and_etas: The values of the parameters and random effects, by name.
            inputs: The value on each row of each of ``predictors.inputs``.
            duration: The factor on each row's rates. Its shape is that of the rows.
            use_hook: A function that each use of a parameter-dependent value passes through.
        """
        if self.is_stationary:
            matrix = self.compute_transition_matrix(xp, params_and_etas, inputs, duration.shape, use_hook)
            return TransitionDistribution(compute_steady_state(xp, matrix))
        return self._compute_transitions(xp, params_and_etas, inputs, duration, use_hook)

    def compute_transition_matrix(
        self,
        xp: ArrayNamespace,
        params_and_etas: TermValues,
        inputs: Sequence[Array],
        shape: tuple[int, ...],
        use_hook: ParameterUseHook | None = None,
    ) -> Array:
        """Return the rates or the probabilities of the transitions between levels, as (...rows, from, to).

        The rows have ``shape``. For ``params_and_etas``, ``inputs`` and ``use_hook``, see `compute_distribution`.
        """
        level_count = self.level_count
        if self.family.is_continuous_time:
            rates = self._compute_transitions(xp, params_and_etas, inputs, xp.ones(shape), use_hook).rates or {}
            return build_rate_matrix(xp, rates)[..., :level_count, :level_count]
        # Evaluate from every previous level at once, on a new first axis.
        previous_levels = xp.arange(level_count, dtype=float).reshape(-1, *[1] * len(shape))
        expanded_inputs = [
            previous_levels if leaf == PREVIOUS_SCORE_INPUT else values
            for leaf, values in zip(self.predictors.inputs, inputs, strict=True)
        ]
        duration = xp.zeros((level_count, *shape))
        distribution = self._compute_transitions(xp, params_and_etas, expanded_inputs, duration, use_hook)
        return xp.moveaxis(distribution.probabilities, (1, 0), (-2, -1))

    def _compute_transitions(
        self,
        xp: ArrayNamespace,
        params_and_etas: TermValues,
        inputs: Sequence[Array],
        duration: Array,
        use_hook: ParameterUseHook | None,
    ) -> TransitionDistribution:
        """Return the family's distribution with the exits added, and with its rates multiplied by ``duration``.

        For ``params_and_etas``, ``inputs`` and ``use_hook``, see `compute_distribution`.
        """
        term_values = self._evaluate_terms(xp, params_and_etas, inputs, duration, use_hook)
        distribution = self.family.compute_distribution(xp, self.level_count, term_values[None])
        if self.hazard_forms:
            exit_rates = [
                [compute_hazard(xp, form, term_values[exit_index, level]) for level in range(self.level_count)]
                for exit_index, form in enumerate(self.hazard_forms)
            ]
            distribution = add_absorbing_states(xp, distribution, exit_rates)
        if not distribution.rates:
            return distribution
        scaled_rates = {offset: rates * duration for offset, rates in distribution.rates.items()}
        return TransitionDistribution(distribution.probabilities, scaled_rates)

    def _evaluate_terms(
        self,
        xp: ArrayNamespace,
        params_and_etas: TermValues,
        inputs: Sequence[Array],
        duration: Array,
        use_hook: ParameterUseHook | None,
    ) -> dict[tuple[int, int] | None, dict[str, Array]]:
        """Return the values that the family and each hazard read, by `PredictorTerm.hazard_index` and then by name.

        For ``params_and_etas``, ``inputs``, ``duration`` and ``use_hook``, see `compute_distribution`.
        """
        direct_values = {
            name: xp.array(params_and_etas[full_name], ndmin=duration.ndim)
            for name, full_name in self.direct_parameters
        }
        term_values: dict[tuple[int, int] | None, dict[str, Array]] = {None: direct_values}
        predictor_values = self.predictors.evaluate_expressions(
            xp, params_and_etas, inputs, lambda value: use_hook(value, duration.shape) if use_hook else value
        )
        for term, value in zip(self.predictor_terms, predictor_values, strict=True):
            if term.kind:
                value = xp.where(PREDICTOR_DOMAINS[term.kind].contains(value), value, xp.nan)
            if term.kind in ("time", "rate") and self.family.is_continuous_time:
                # Where no time passes, the rates do not matter, so an invalid value must not make the row NaN.
                is_needed = duration > 0
                if term.hazard_index is None:  # a family's steady state may depend on it
                    is_needed = is_needed | xp.isfinite(value)
                value = xp.where(is_needed, value, 1.0)
            term_values.setdefault(term.hazard_index, {})[term.name] = xp.broadcast_to(value, duration.shape)
        return term_values
