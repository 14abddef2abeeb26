"""The contract between a transition model family and the rest of the package.

To add a family, write one module in this package (``mctmm.py`` is the pattern) and list its `Family` in
``registry.FAMILIES``. The module defines two functions:

1. ``build_terms(outcome, observed)`` runs when the model is bound. It returns the `FamilyTerms`: the parameters with
   their initial values, and the predictors, which are the quantities that a user may give as expressions.
2. ``compute_distribution(xp, level_count, values)`` receives the value of each term by name, and returns the
   `TransitionDistribution` of the next score.

Estimation, simulation, exits, sets of scores, mixtures and reports then work without further code.

Scores are level indices from 0 to ``level_count - 1``. In the shapes below, ``...rows`` stands for any number of batch
axes, such as observation intervals and quadrature nodes. The level axis comes first.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ordmark.arrays import Array, ArrayNamespace, FloatArray, IntArray
from ordmark.expressions import Name
from ordmark.spec import Exit, Outcome, Parameter, ParameterRole

PredictorKind: TypeAlias = Literal["logit", "time", "rate", "growth", "positive", "probability"]

# The value of each term, by name. Predictors and inputs have the shape (...rows). A parameter that no predictor
# replaces has as many axes, but any of them may have length 1, so broadcast it before stacking it with other terms.
TermValues: TypeAlias = Mapping[str, Array]

# Transition rates by diagonal offset, which is the destination level minus the source level. The array of an offset
# has the shape (level_count - |offset|, ...rows), and its entry k joins the levels k and k + |offset|. For example,
# rates[1][k] is the rate from k to k + 1, and rates[-1][k] is the rate from k + 1 to k.
BandedRates: TypeAlias = dict[int, Array]


class OutcomeKind(Enum):
    """What the column of an outcome records."""

    GRADED = auto()  # scores on an ordinal scale
    EVENT = auto()  # the time of one event


class FamilyParameter(Parameter):
    """A parameter that a family adds to the model, with its default initial value and its natural bounds.

    Attributes:
        role: What the parameter does, for code that treats thresholds specially.
    """

    role: ParameterRole = ParameterRole.STRUCTURAL


@dataclass(frozen=True)
class Predictor:
    """A term that is computed from an expression. Most families need only `from_key` and `from_effect`.

    Attributes:
        key: The key of the outcome's section under which the user may write the expression.
        kind: The domain, which also selects the link on which initial values are rescaled. Outside the domain, the
            family receives NaN. ``"logit"`` (a linear predictor) and ``"growth"`` (a change in a log rate per unit
            of time) are finite, ``"time"`` and ``"positive"`` are above 0, ``"rate"`` is finite and 0 or above, and
            ``"probability"`` is from 0 to 1. On a row of a continuous-time family in which no time passes, a time or a
            rate that is invalid or infinite is replaced by 1.
        formula: The text of the expression.
        is_specified: Whether ``formula`` is resolved as a user's expression. If not, it is ``key``, and simply names
            the family's parameter.
        aliases: Pairs (name in ``formula``, parameter that it stands for), such as ``("rate", "rate_0_1")``.
        intercept_signs: Pairs (parameter, sign) for the parameters that act as the predictor's intercept: raising
            their unconstrained coordinates, with these signs, is like adding a constant to the predictor. The
            optimizer uses them to centre covariates.
        constant_weights: Pairs (parameter, weight) whose weighted sum is the constant that the family adds to the
            predictor, averaged over the previous scores if it depends on them.
        has_added_effect: Whether the family also adds the predictor ``effect`` to this one.
    """

    key: str
    kind: PredictorKind
    formula: str
    is_specified: bool
    aliases: tuple[tuple[str, str], ...] = ()
    intercept_signs: tuple[tuple[str, int], ...] = ()
    constant_weights: tuple[tuple[str, float], ...] = ()
    has_added_effect: bool = False

    @classmethod
    def from_key(cls, section: Exit, key: str, kind: PredictorKind) -> "Predictor":
        """Return the predictor of ``kind`` that ``section`` gives under ``key``, or else the parameter of that name."""
        formula = getattr(section, key, None)
        return cls(key=key, kind=kind, formula=formula or key, is_specified=formula is not None)

    @classmethod
    def from_effect(cls, section: Exit, intercepts: Mapping[str, int]) -> "Predictor":
        """Return the ``effect`` of ``section``, 0 by default. ``intercepts`` gives its ``intercept_signs``."""
        return cls(
            key="effect",
            kind="logit",
            formula=section.effect or "0",
            is_specified=True,
            intercept_signs=tuple(intercepts.items()),
        )


@dataclass(frozen=True)
class FamilyTerms:
    """The terms that a family's ``compute_distribution`` reads. ``first | second`` merges two sets of terms.

    Attributes:
        parameters: The parameters that the family adds to the model, by name, in the order of the result tables.
        predictors: The terms that expressions give, by name. A predictor replaces the parameter of the same name,
            which then stays in the model only if some expression uses it.
        inputs: The built-in row inputs that the family reads. With ``PREVIOUS_SCORE_INPUT``, ``values["prev"]`` is
            the index of the previous score, as a float. A first score under the rule ``"steady"`` has none, so there
            it is NaN, unless the steady state is computed (see ``Family.has_marginal_distribution``).
        transitions: The only possible direct transitions (from, to), if some level may be unreachable. Data that
            need another are rejected. Empty means that every level can be reached.
    """

    parameters: dict[str, FamilyParameter] = field(default_factory=dict)
    predictors: dict[str, Predictor] = field(default_factory=dict)
    inputs: tuple[Name, ...] = ()
    transitions: tuple[tuple[int, int], ...] = ()

    def __or__(self, other: "FamilyTerms") -> "FamilyTerms":
        return FamilyTerms(
            parameters=self.parameters | other.parameters,
            predictors=self.predictors | other.predictors,
            inputs=self.inputs + other.inputs,
            transitions=self.transitions + other.transitions,
        )


@dataclass(frozen=True)
class ObservedScores:
    """The observed scores as level indices, from which a family chooses initial values.

    All arrays are empty when a model is bound without data, and the initial values must still be valid then.

    Attributes:
        level_count: The number of levels on the scale.
        scores: Every score, with shape (score,).
        previous_scores: The earlier score of each pair of a subject's consecutive scores, with shape (pair,).
        next_scores: The later score of each pair, with shape (pair,).
        time_gaps: The time between the scores of each pair, with shape (pair,).
    """

    level_count: int
    scores: IntArray
    previous_scores: IntArray
    next_scores: IntArray
    time_gaps: FloatArray

    @property
    def transition_counts(self) -> IntArray:
        """The number of pairs, with shape (previous level, next level)."""
        pair_codes = self.previous_scores * self.level_count + self.next_scores
        counts = np.bincount(pair_codes, minlength=self.level_count**2)
        return counts.reshape(self.level_count, self.level_count)


class TransitionDistribution(NamedTuple):
    """The distribution of the next score: probabilities in discrete time, and transition rates in continuous time.

    Attributes:
        probabilities: The probability of each level, with shape (level, ...rows). In discrete time it is conditional
            on the row's previous score. Beside ``rates`` it is their steady state, or None if that has no closed form.
        rates: The rates per unit of time, as `BandedRates`, or None in discrete time.
    """

    probabilities: Array = None
    rates: BandedRates | None = None


def _count_no_boundary_parameters(nested: Outcome, outcome: Outcome, level_count: int) -> int:
    """Return 0: ``nested`` puts no parameter of ``outcome`` on a bound, at any ``level_count``."""
    return 0


@dataclass(frozen=True, kw_only=True)
class Family:
    """A model for the next score, with the traits that other packages test instead of its name.

    Attributes:
        name: The value of an outcome's ``family`` key, in lower case.
        title: The name in summaries and reports.
        build_terms: ``build_terms(outcome, observed)`` returns the `FamilyTerms` for an outcome's section and its
            `ObservedScores`. It raises ``ModelError(key, reason)`` for an invalid key.
        compute_distribution: ``compute_distribution(xp, level_count, values)`` returns the `TransitionDistribution`
            for the `TermValues`. It runs on NumPy and is traced and differentiated by JAX, so it must be pure, use
            only ``xp`` for arrays, and never branch on their values. NaN marks a row that has no valid distribution.
        key_pattern: A regular expression for the keys of an outcome's section that the family reads. A key that holds
            an expression need not be a field of `Outcome`: match it here, and read it with `Predictor.from_key`.
        parameter_pattern: A regular expression for the names of the parameters that the family may add. After a change
            of family, a declared parameter that matches it is left out with a note, instead of being an error.
        equations: The lines that describe the model in a report.
        is_continuous_time: Whether the distribution has ``rates``.
        default_first_rule: The rule for a subject's first score if the outcome has no ``first``. 0 means that every
            subject starts at the lowest level, and that there is no steady state.
        has_marginal_distribution: Whether ``probabilities`` is the distribution of a score with no previous score.
            Set it to False if the family reads ``prev``, or returns only ``rates``. The rule ``"steady"`` then computes
            the steady state from the transition matrix.
        effect_ratio_name: What ``exp(effect)`` multiplies: ``"odds"``, ``"rate"`` or ``"hazard"``.
        failure_reason: Why a row may have no valid distribution although every predictor is in its domain. It
            completes an error message.
        kind: Whether the outcome has scores, or is only the time of an event.
        is_memoryless: Whether the scores are independent given the random effects.
        is_normalized: Whether the probabilities sum to 1 by construction. If not, their sum is validated.
        is_count: Whether the levels are the consecutive integers from 0.
        has_equilibration_time: Whether the two rates between neighbouring levels sum to 1 / MET.
        time_keys: The keys of the times that a covariate search may multiply, besides adding to ``effect``.
        unused_parameter_hints: Pairs (regular expression for a parameter's name, hint). The hint is shown if a model
            declares such a parameter and does not use it.
        count_boundary_parameters: ``count_boundary_parameters(nested, outcome, level_count)`` returns how many
            parameters of ``outcome``, which has this family, lie on a bound in the ``nested`` outcome. The null
            distribution of a likelihood-ratio test depends on that number.
    """

    name: str
    title: str
    build_terms: Callable[[Outcome, ObservedScores], FamilyTerms]
    compute_distribution: Callable[[ArrayNamespace, int, TermValues], TransitionDistribution]
    key_pattern: str
    parameter_pattern: str
    equations: tuple[str, ...]
    is_continuous_time: bool = False
    default_first_rule: Literal["steady", "same", "condition", 0] = "steady"
    has_marginal_distribution: bool = True
    effect_ratio_name: str = "odds"
    failure_reason: str = "the family gives no valid distribution"
    kind: OutcomeKind = OutcomeKind.GRADED
    is_memoryless: bool = False
    is_normalized: bool = True
    is_count: bool = False
    has_equilibration_time: bool = False
    time_keys: tuple[str, ...] = ()
    unused_parameter_hints: tuple[tuple[str, str], ...] = ()
    count_boundary_parameters: Callable[[Outcome, Outcome, int], int] = _count_no_boundary_parameters

    def reads_key(self, key: str) -> bool:
        """Return whether the family reads ``key`` of an outcome's section."""
        return re.fullmatch(self.key_pattern, key) is not None
