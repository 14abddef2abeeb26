"""The relation of a covariate to one quantity of a model, and the model that results from adding relations."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ordmark.errors import InputError, suggest_name
from ordmark.families import get_outcome_families, is_event_outcome
from ordmark.spec import Model
from ordmark.tools.covariate_search.covariates import CandidateCovariate

# The keys that lead from [outcome] in a model file to an expression, as in ("DV", "exit", "dropout", "effect").
KeyPath: TypeAlias = tuple[str, ...]

EFFECT_KEY = "effect"  # a covariate adds to this, and multiplies any other target, which is a time, through exp
COMPARISON_SYMBOL_NAMES = str.maketrans({"<": "lt", ">": "gt", "=": "eq", "≤": "le", "≥": "ge"})


class Contrast(NamedTuple):
    """A comparison of one value of a covariate with its reference. Its log-ratio is ``multiplier * parameter``."""

    label: str
    parameter_name: str
    multiplier: float


@dataclass(frozen=True)
class CovariateRelation:
    """The effect of ``covariate`` on the quantity named ``target``, whose expression is at ``key_path``."""

    covariate: CandidateCovariate
    target: str
    key_path: KeyPath

    @property
    def terms_by_parameter(self) -> dict[str, str]:
        """The name of each new parameter, and the expression that it multiplies."""
        column = self.covariate.column
        suffix = f"_on_{_make_identifier(self.target)}"
        if not self.covariate.is_categorical:
            return {_make_identifier(column) + suffix: f"(`{column}` - {self.center_parameter_name})"}
        categories = self.covariate.contrast_values
        names = _make_unique_identifiers([f"{column}_{_format_value(category)}" for category in categories])
        return {
            name + suffix: f"(`{column}` == {_format_literal(category)})"
            for name, category in zip(names, categories, strict=True)
        }

    @property
    def center_parameter_name(self) -> str:
        """The name of the fixed parameter that holds a continuous covariate's median.

        It is a parameter, not a number in the expression, so that all such models share one compilation.
        """
        return f"{_make_identifier(self.covariate.column)}_median"

    def list_contrasts(self) -> list[Contrast]:
        """Return the contrast of each of the covariate's contrast values with its reference value."""
        reference = self.covariate.reference_value
        parameter_names = list(self.terms_by_parameter)
        contrasts = []
        for index, value in enumerate(self.covariate.contrast_values):
            label = f"{_format_value(value)} against {_format_value(reference)}"
            if self.covariate.is_categorical:
                contrasts.append(Contrast(label, parameter_names[index], 1))
            else:
                contrasts.append(Contrast(label, parameter_names[0], float(value) - float(reference)))
        return contrasts

    def get_ratio_type(self, model: Model) -> str:
        """Return what the exponential of the relation's terms is a ratio of in ``model``, such as "hazard"."""
        outcome_name, *keys = self.key_path
        if keys[-1] != EFFECT_KEY:
            return "time"
        if "exit" in keys:
            return "hazard"
        return get_outcome_families(model.outcome[outcome_name])[-1].effect_ratio_name


def resolve_covariate_target(model: Model, name: str) -> tuple[str, KeyPath]:
    """Return the exact name and the key path of the target ``name`` in ``model``, which is matched without case.

    "hazard" names the model's hazard, if it has exactly one.
    """
    key_paths = _list_covariate_targets(model)
    targets_by_folded_name = {target.casefold(): target for target in key_paths}
    hazard_targets = [
        target
        for target, (outcome_name, *keys) in key_paths.items()
        if "exit" in keys or is_event_outcome(model.outcome[outcome_name].family)
    ]
    if len(hazard_targets) == 1:
        targets_by_folded_name["hazard"] = hazard_targets[0]
    if name.casefold() not in targets_by_folded_name:
        raise InputError(f"A covariate cannot act on '{name}' in this model. {suggest_name(name, key_paths)}")
    target = targets_by_folded_name[name.casefold()]
    return target, key_paths[target]


def _list_covariate_targets(model: Model) -> dict[str, KeyPath]:
    """Return, by name, the key path of each quantity in ``model`` that a covariate can act on.

    The name of an exit stands for its hazard. With several outcomes, names start with that of the outcome.
    """
    key_paths: dict[str, KeyPath] = {}
    for outcome_name, outcome in model.outcome.items():
        prefix = f"{outcome_name}." if len(model.outcome) > 1 else ""
        families = get_outcome_families(outcome)
        keys = [EFFECT_KEY] if families[-1].reads_key(EFFECT_KEY) else []
        for family in reversed(families):
            keys += family.time_keys
        for key in keys:
            key_paths[prefix + key] = (outcome_name, key)
        for exit_name in outcome.exit:
            key_paths[prefix + exit_name] = (outcome_name, "exit", exit_name, EFFECT_KEY)
    return key_paths


def add_covariate_relations(
    model: Model, relations: Sequence[CovariateRelation], initial_values: Mapping[str, float]
) -> Model:
    """Return ``model`` with ``relations``. A new parameter that is not in ``initial_values`` starts at 0."""
    fields: dict[str, Any] = model.model_dump(exclude_defaults=True)
    parameters = fields.setdefault("parameters", {})
    terms_by_key_path: dict[KeyPath, list[str]] = {}
    for relation in relations:
        for name, term in relation.terms_by_parameter.items():
            if name in parameters:
                raise InputError(f"The model would have two parameters named {name}. Leave that relation out.")
            parameters[name] = {"value": 0}
            terms_by_key_path.setdefault(relation.key_path, []).append(f"{name} * {term}")
        if not relation.covariate.is_categorical:
            center = {"value": relation.covariate.reference_value, "fixed": True}
            parameters.setdefault(relation.center_parameter_name, center)
    for key_path, terms in terms_by_key_path.items():
        _add_linear_predictor(fields["outcome"], key_path, " + ".join(terms))
    for name in initial_values.keys() & parameters.keys():
        parameters[name]["value"] = initial_values[name]
    return Model(**fields)


def _add_linear_predictor(outcomes: dict[str, Any], key_path: KeyPath, predictor: str) -> None:
    """Combine ``predictor`` with the expression at ``key_path`` in the sections ``outcomes``, in place.

    It also acts on the variants of that key for single transitions, such as ``effect_0_1``.
    """
    *section_names, key = key_path
    section = outcomes
    for section_name in section_names:
        section = section[section_name]
    transition_keys = [name for name in section if re.fullmatch(rf"{key}_\d+_\d+", name)]
    for target_key in [key, *transition_keys]:
        if key != EFFECT_KEY:
            expression = section.get(target_key, key)  # by default, the parameter with the key's name
            section[target_key] = f"{_parenthesize_expression(expression)} * exp({predictor})"
        else:
            expression = section.get(target_key, "0")
            is_zero = expression == "0"
            section[target_key] = predictor if is_zero else f"{_parenthesize_expression(expression)} + {predictor}"


def _parenthesize_expression(expression: str) -> str:
    """Return ``expression`` in parentheses, unless it is a single name."""
    if expression.isidentifier():
        return expression
    if "#" in expression:  # a comment would include the closing parenthesis
        return f"({expression}\n)"
    return f"({expression})"


def _make_unique_identifiers(labels: Sequence[str]) -> list[str]:
    """Return a distinct identifier for each of ``labels``, which may differ only in their punctuation."""
    plain_names = [_make_identifier(label) for label in labels]
    names: list[str] = []
    for label, plain_name in zip(labels, plain_names, strict=True):
        is_ambiguous = plain_names.count(plain_name) > 1
        stem = _make_identifier(label.translate(COMPARISON_SYMBOL_NAMES)) if is_ambiguous else plain_name
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        names.append(next(name for name in candidates if name not in names))
    return names


def _make_identifier(text: str) -> str:
    """Return ``text`` with "m" for a minus, "p" for a plus, and "_" for other symbols and before a leading digit."""
    return re.sub(r"^(?=\d)|\W", "_", text.replace("-", "m").replace("+", "p"))


def _format_value(value: float | str) -> str:
    """Return a covariate's ``value`` as it appears in labels and in parameter names."""
    return value if isinstance(value, str) else f"{value:.6g}"


def _format_literal(value: float | str) -> str:
    """Return ``value`` as a literal in an expression."""
    if not isinstance(value, str):
        return repr(float(value))
    return f"'{value}'" if '"' in value else f'"{value}"'
