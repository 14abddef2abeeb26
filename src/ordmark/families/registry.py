"""The registry of families, and the look-up of an outcome's family."""

import re

from ordmark.errors import ModelError, suggest_name
from ordmark.families.base import Family, OutcomeKind
from ordmark.families.count import COUNT_FAMILY
from ordmark.families.ctmm import CTMM_FAMILY
from ordmark.families.custom import CUSTOM_FAMILY, MIXTURE_FAMILY
from ordmark.families.dtmm import DTMM_FAMILY
from ordmark.families.hazards import SOJOURN_FAMILY, TTE_FAMILY
from ordmark.families.mctmm import MCTMM_FAMILY
from ordmark.families.po import PO_FAMILY
from ordmark.spec import Outcome, describe_unknown_key

# List a new family here. The docstring of ``base.py`` says how to write one.
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        PO_FAMILY,
        MCTMM_FAMILY,
        DTMM_FAMILY,
        CTMM_FAMILY,
        SOJOURN_FAMILY,
        COUNT_FAMILY,
        CUSTOM_FAMILY,
        TTE_FAMILY,
    )
}


def get_outcome_families(outcome: Outcome) -> list[Family]:
    """Return the family of ``outcome`` and, in a sojourn model, then its ``markov`` family. The last gives the scores.

    Raises:
        ModelError: If a family does not exist or cannot follow an onset, or if no family reads one of the keys.
    """
    if outcome.family not in FAMILIES:
        raise ModelError("family", f"there is no family '{outcome.family}'. {suggest_name(outcome.family, FAMILIES)}")
    _validate_extra_keys(outcome)
    if outcome.family != SOJOURN_FAMILY.name:
        return [FAMILIES[outcome.family]]
    markov_names = [name for name, family in FAMILIES.items() if family not in (SOJOURN_FAMILY, TTE_FAMILY)]
    if outcome.markov not in markov_names:
        hint = suggest_name(outcome.markov, markov_names)
        raise ModelError("markov", f"'{outcome.markov}' cannot follow an onset. {hint}")
    return [SOJOURN_FAMILY, FAMILIES[outcome.markov]]


def _validate_extra_keys(outcome: Outcome) -> None:
    """Raise ModelError if ``outcome`` has a key that is not a field of `Outcome`, and that no family reads."""
    for key in outcome.model_extra or {}:
        if not any(family.reads_key(key) for family in FAMILIES.values()):
            raise ModelError(key, describe_unknown_key(key, Outcome))


def is_event_outcome(family_name: str) -> bool:
    """Return whether the family ``family_name`` models a time to an event. An unknown name gives False."""
    return family_name in FAMILIES and FAMILIES[family_name].kind is OutcomeKind.EVENT


def find_unused_parameter_hint(name: str) -> str | None:
    """Return the hint for a model that declares ``name`` and does not use it, if some family has such a parameter."""
    for family in (*FAMILIES.values(), MIXTURE_FAMILY):
        for pattern, hint in family.unused_parameter_hints:
            if re.fullmatch(pattern, name):
                return hint
    return None
