"""The fields of model, design and scenario files, validated without reference to any data."""

from ordmark.spec.design import DEFAULT_DOSE_COLUMN, Covariate, Design, Regimen, Rules, Scenario, Target
from ordmark.spec.fields import Section, describe_unknown_key
from ordmark.spec.method import MAX_SEED, Method
from ordmark.spec.model import Data, Model, Parameter, RandomEffect, State
from ordmark.spec.outcome import MAX_EXITS, MAX_LEVELS, NON_FORMULA_KEYS, Exit, FirstLevel, Level, Outcome
from ordmark.spec.parameter_roles import ParameterRole, format_correlation_name, format_sd_name

__all__ = [
    "DEFAULT_DOSE_COLUMN",
    "MAX_EXITS",
    "MAX_LEVELS",
    "MAX_SEED",
    "NON_FORMULA_KEYS",
    "Covariate",
    "Data",
    "Design",
    "Exit",
    "FirstLevel",
    "Level",
    "Method",
    "Model",
    "Outcome",
    "Parameter",
    "ParameterRole",
    "RandomEffect",
    "Regimen",
    "Rules",
    "Scenario",
    "Section",
    "State",
    "Target",
    "describe_unknown_key",
    "format_correlation_name",
    "format_sd_name",
]
