"""A model's equations as text, for a report."""

from ordmark.families import HAZARD_EQUATIONS, TTE_FAMILY, get_hazard_form, get_outcome_families
from ordmark.output.disclosure import redact_formula
from ordmark.spec import NON_FORMULA_KEYS, Exit, Model, Outcome, RandomEffect, State

STRUCTURE_KEYS = ("thresholds", "mets", "moves")  # not formulas, but shown because they determine the equations


def format_equations(model: Model) -> dict[str, list[str]]:
    """Return the equations of ``model`` as lines of text, by heading. They hold no subject IDs."""
    id_column = model.data.id
    sections = {}
    for name, outcome in model.outcome.items():
        title = " then ".join(family.title for family in get_outcome_families(outcome))
        sections[f"{name}: {title}"] = _format_outcome(outcome, id_column)
        for exit_name, exit_section in outcome.exit.items():
            sections[f"{name}: {exit_name}"] = _format_exit(exit_section, id_column)
    sections["Definitions"] = [f"{name} = {redact_formula(text, id_column)}" for name, text in model.define.items()]
    sections["States"] = [_format_state(name, state, id_column) for name, state in model.state.items()]
    sections["Random effects"] = [_format_random_effect(name, effect) for name, effect in model.random.items()]
    return {heading: lines for heading, lines in sections.items() if lines}


def _format_outcome(outcome: Outcome, id_column: str) -> list[str]:
    """Return the equations and formulas of ``outcome``, without the values compared with ``id_column``."""
    families = get_outcome_families(outcome)
    lines = [line for family in families for line in family.equations]
    starts_with_hazard = families[0].default_first_rule == 0
    if starts_with_hazard:
        hazard_form = get_hazard_form(outcome, "constant" if len(families) == 1 else "weibull")
        lines.append(HAZARD_EQUATIONS[hazard_form])
    if outcome.unaffected:
        lines.append("With probability unaffected, a subject stays at the lowest level.")
    return lines + _format_specified_keys(outcome, id_column)


def _format_exit(section: Exit, id_column: str) -> list[str]:
    """Return the equations and formulas of an exit's ``section``, without the values compared with ``id_column``."""
    hazard_equation = HAZARD_EQUATIONS[get_hazard_form(section, "constant")]
    return [*TTE_FAMILY.equations, hazard_equation, *_format_specified_keys(section, id_column)]


def _format_state(name: str, state: State, id_column: str) -> str:
    """Return the differential equation of the ``state`` called ``name``, without values compared with ``id_column``."""
    derivative = redact_formula(state.derivative, id_column)
    initial_value = redact_formula(state.initial, id_column)
    doses = "" if state.cmt is None else f", with the doses to CMT {state.cmt}"
    return f"d {name} / dt = {derivative},  from {initial_value}{doses}"


def _format_random_effect(name: str, effect: RandomEffect) -> str:
    """Return the distribution of the random ``effect`` called ``name``."""
    block = f", correlated in block {effect.block}" if effect.block else ""
    return f"{name} ~ Normal(0, sd({name})²){block}"


def _format_specified_keys(section: Exit, id_column: str) -> list[str]:
    """Return a line for each formula that ``section`` specifies, without the values compared with ``id_column``."""
    lines = []
    for key in section.specified_keys:
        value = getattr(section, key)
        is_formula = key not in (*NON_FORMULA_KEYS, "exit")
        if value == key or not (is_formula or key in STRUCTURE_KEYS):
            continue
        if isinstance(value, str):
            lines.append(f"{key} = {redact_formula(value, id_column)}")
        else:
            items = [redact_formula(item, id_column) if isinstance(item, str) else item for item in value]
            lines.append(f"{key} = {items}")
    return lines
