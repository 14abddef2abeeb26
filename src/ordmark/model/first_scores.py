"""The rule that determines how a subject's first score enters the likelihood.

- "steady": it is drawn from the steady state.
- "same": it follows an assumed previous score that equals it.
- "condition": it is conditioned on, and not scored.
- "level": it follows an assumed previous score at a specified level.
"""

from typing import Literal, NamedTuple, cast

from ordmark.errors import ModelError, format_list
from ordmark.families import Family, OutcomeKind
from ordmark.spec import FirstLevel, Level, Outcome

FIRST_SCORE_RULES = ("steady", "same", "condition")


class FirstScoreRule(NamedTuple):
    """A resolved ``first`` key. It holds no level label, so a label cannot be mistaken for a rule."""

    rule: Literal["steady", "same", "condition", "level"]
    level_index: int | None = None  # of the assumed previous score, under the rule "level"

    @property
    def is_conditioned_on(self) -> bool:
        """Whether the model has no distribution for a first score, so that simulation must be given one."""
        return self.rule in ("same", "condition")


def resolve_first_score(outcome: Outcome, family: Family, levels: tuple[Level, ...]) -> FirstScoreRule:
    """Return the rule that ``outcome.first`` specifies on the scale ``levels``, or else the default of ``family``."""
    starts_at_lowest = family.default_first_rule == 0
    if outcome.first is None or (outcome.first == 0 and family.kind is OutcomeKind.EVENT):
        first = _get_default_rule(family)
    else:
        first = _parse_first(outcome.first, levels)
    if (starts_at_lowest or outcome.unaffected) and first.level_index:
        label = levels[first.level_index]
        raise ModelError("first", f"here subjects start at the lowest level, not at {label!r}. Remove the key.")
    if starts_at_lowest and first.rule == "steady":
        raise ModelError("first", f'the {family.name} family has no steady state. Remove the key, or use "condition".')
    if outcome.first_interval and first.rule in ("steady", "condition"):
        problem = f'it has no use when first is "{first.rule}". Set first to "same" or a level.'
        raise ModelError("first_interval", problem)
    return first


def _get_default_rule(family: Family) -> FirstScoreRule:
    """Return the rule for an outcome of ``family`` that has no ``first`` key."""
    if family.default_first_rule == 0:
        return FirstScoreRule("level", 0)
    return FirstScoreRule(family.default_first_rule)


def _parse_first(specified: Level | FirstLevel, levels: tuple[Level, ...]) -> FirstScoreRule:
    """Return the rule that ``specified``, the value of the ``first`` key, stands for.

    An exact match in `FIRST_SCORE_RULES` has precedence, then a label in ``levels``, then a rule in any letter case.
    """
    if isinstance(specified, FirstLevel):
        if specified.level not in levels:
            raise ModelError("first", f"{specified.level!r} is not a level ({format_list(levels)}).")
        return FirstScoreRule("level", levels.index(specified.level))
    if specified in levels and specified not in FIRST_SCORE_RULES:
        return FirstScoreRule("level", levels.index(specified))
    rule = str(specified).lower()
    if rule not in FIRST_SCORE_RULES:
        rules = format_list(FIRST_SCORE_RULES)
        raise ModelError("first", f"{specified!r} is neither a rule ({rules}) nor a level ({format_list(levels)}).")
    return FirstScoreRule(cast(Literal["steady", "same", "condition"], rule))
