"""Construction of a model's parameter space from its families, its declarations and its random effects."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from ordmark.errors import ModelError, format_list, suggest_name
from ordmark.expressions import Name, parse_expression, walk_expression
from ordmark.families import FAMILIES, FamilyParameter, find_unused_parameter_hint, get_outcome_families
from ordmark.model.parameter_space import ParameterSpace
from ordmark.spec import Model, Parameter, ParameterRole, format_correlation_name, format_sd_name

# A default initial value that lies outside a one-sided specified bound is moved this far inside that bound.
BOUND_MARGIN = 0.1
LOWER_BOUND_FACTOR = 1.1  # a lower bound is multiplied by this before the margin is added


def build_parameter_space(
    model: Model, family_parameters: Mapping[str, FamilyParameter], used_names: Iterable[str]
) -> tuple[ParameterSpace, list[str]]:
    """Return the space of the parameters in ``used_names``, and the names that ``model`` declares and does not use.

    The order is ``family_parameters``, the user's coefficients, the SDs, and then the correlations. An unused
    declaration that looks like a mistake raises `ModelError`.
    """
    used_names = set(used_names)
    effect_names = tuple(name for name in model.random if name in used_names)
    defaults = {name: default for name, default in family_parameters.items() if name in used_names}
    for name in model.parameters:
        if name in used_names and name not in defaults:
            defaults[name] = FamilyParameter(role=ParameterRole.COEFFICIENT)
    for effect_name in effect_names:
        sd_fields = dict(model.random[effect_name].sd_parameter)
        defaults[format_sd_name(effect_name)] = FamilyParameter(**sd_fields, role=ParameterRole.SD)

    declarations = dict(model.parameters)  # each is removed when it is applied, which leaves the unused ones
    parameters = {}
    for name, default in defaults.items():
        parameters[name] = _apply_declaration(name, default, declarations.pop(name, None))

    correlation_indices = {}
    default_correlation = FamilyParameter(value=0, lower=-1, upper=1, role=ParameterRole.CORRELATION)
    for row, column in _list_correlated_pairs(model, effect_names):
        name = format_correlation_name(effect_names[column], effect_names[row])
        reversed_name = format_correlation_name(effect_names[row], effect_names[column])
        declaration = declarations.pop(name, None) or declarations.pop(reversed_name, None)
        correlation_indices[row, column] = len(parameters)
        parameters[name] = _apply_declaration(name, default_correlation, declaration)

    space = ParameterSpace(
        names=tuple(parameters),
        roles=tuple(parameter.role for parameter in parameters.values()),
        initial_values=np.array([parameter.value for parameter in parameters.values()], dtype=float),
        lower_bounds=np.array([parameter.lower for parameter in parameters.values()], dtype=float),
        upper_bounds=np.array([parameter.upper for parameter in parameters.values()], dtype=float),
        is_free=np.array([not parameter.fixed for parameter in parameters.values()], dtype=bool),
        effect_names=effect_names,
        correlation_indices=correlation_indices,
    )
    _validate_correlations(space)
    unused_names = [*declarations, *(name for name in model.random if name not in used_names)]
    _validate_unused_names(model, unused_names, family_parameters, space)
    return space, unused_names


def find_unspecified_parameters(model: Model, space: ParameterSpace) -> list[str]:
    """Return the parameters of ``space`` whose initial values ``model`` leaves to the data."""
    specified_names = {name for name, parameter in model.parameters.items() if parameter.value is not None}
    return [
        name
        for name, role in zip(space.names, space.roles, strict=True)
        if not role.is_variance_component and name not in specified_names
    ]


def _list_correlated_pairs(model: Model, effect_names: tuple[str, ...]) -> list[tuple[int, int]]:
    """Return the pairs (row, column < row) of indices in ``effect_names`` that ``model`` puts in the same block."""
    blocks = [model.random[name].block for name in effect_names]
    return [
        (row, column)
        for row, block in enumerate(blocks)
        for column in range(row)
        if block is not None and block == blocks[column]
    ]


def _apply_declaration(name: str, default: FamilyParameter, declaration: Parameter | None) -> FamilyParameter:
    """Return the parameter ``name`` as in the user's ``declaration``, inside the natural bounds of ``default``."""
    if declaration is None:
        return default
    location = f"[parameters] {name}"
    lower = max(default.lower, declaration.lower)
    upper = min(default.upper, declaration.upper)
    if declaration.value is not None:
        value = declaration.value
    elif default.value is not None:
        value = _move_inside_bounds(default.value, lower, upper)
    else:
        raise ModelError(location, "it needs an initial value, as in { value = 1, lower = 0 }.")

    # Only an SD may start on its natural bound.
    is_feasible = lower <= value <= upper if default.role is ParameterRole.SD else default.lower < value < default.upper
    if not (is_feasible and lower < upper):
        problem = f"this parameter must lie between {default.lower:g} and {default.upper:g}, but it is given {value:g}."
        if default.role is ParameterRole.INCREMENT:
            problem += " It is the step down from one logit to the next."
        raise ModelError(location, problem)
    return FamilyParameter(value=value, lower=lower, upper=upper, fixed=declaration.fixed, role=default.role)


def _move_inside_bounds(value: float, lower: float, upper: float) -> float:
    """Return ``value`` if it is between ``lower`` and ``upper``, or else their midpoint or a point near the bound."""
    if lower < value < upper:
        return value
    if upper - lower < np.inf:
        return (lower + upper) / 2
    return float(np.clip(value, lower * LOWER_BOUND_FACTOR + BOUND_MARGIN, upper - BOUND_MARGIN))


def _validate_correlations(space: ParameterSpace) -> None:
    """Raise `ModelError` if the initial correlations of ``space`` do not form a correlation matrix."""
    if not np.isfinite(space.compute_cholesky_factor(space.initial_values)).all():
        names = format_list(space.names[index] for index in space.correlation_indices.values())
        problem = f"no random effects can have these correlations ({names})."
        raise ModelError("[parameters]", f"{problem} Move them towards 0.")


def _validate_unused_names(
    model: Model, unused_names: list[str], family_names: Collection[str], space: ParameterSpace
) -> None:
    """Raise `ModelError` for any of the ``unused_names`` that ``model`` probably declares by mistake.

    A name is accepted if a formula mentions it, if it is among the ``family_names`` of the families' parameters, if it
    describes an unused random effect, or if another family would use it. Suggestions come from ``space``.
    """
    mentioned_names = set(family_names)
    for formula in model.formulas:
        mentioned_names |= {node.name for node in walk_expression(parse_expression(formula)) if isinstance(node, Name)}
    for name in unused_names:
        effect_names = _parse_effect_names(name)
        describes_unused_effect = any(effect_name in unused_names for effect_name in effect_names)
        if name in mentioned_names or describes_unused_effect or _is_of_another_family(model, name, family_names):
            continue
        location = f"[random] {name}" if name in model.random else f"[parameters] {name}"
        if len(effect_names) == 2 and name == format_correlation_name(*effect_names):
            hint = 'Give both the same block = "name" under [random].'
            raise ModelError(location, f"these effects are not correlated. {hint}")
        prefix, _, bare_name = name.rpartition(".")
        family_hint = find_unused_parameter_hint(bare_name)
        if family_hint and (prefix in model.outcome or len(model.outcome) == 1):
            raise ModelError(location, family_hint)
        raise ModelError(location, f"no expression uses it. Use it or remove it. {suggest_name(name, space.names)}")


def _parse_effect_names(name: str) -> list[str]:
    """Return the arguments in a parameter ``name`` such as ``sd(a)`` or ``corr(a,b)``.

    An unused declaration is not in the parameter space, so it has no role that could be tested instead.
    """
    return re.findall(r"[(,](\w+)", name)


def _is_of_another_family(model: Model, name: str, family_names: Collection[str]) -> bool:
    """Return whether ``name`` is a parameter only of families that ``model`` does not use.

    Accepting it lets a user change the family without editing [parameters]. A name that matches one of
    ``family_names`` apart from its prefix is not accepted.
    """
    prefix, _, bare_name = name.rpartition(".")
    if prefix not in ("", *model.outcome) or any(full_name.endswith(f".{bare_name}") for full_name in family_names):
        return False
    used_families = [family for outcome in model.outcome.values() for family in get_outcome_families(outcome)]
    is_of_any_family = any(re.fullmatch(family.parameter_pattern, bare_name) for family in FAMILIES.values())
    is_of_used_family = any(re.fullmatch(family.parameter_pattern, bare_name) for family in used_families)
    return is_of_any_family and not is_of_used_family
