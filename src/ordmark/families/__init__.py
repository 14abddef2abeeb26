"""The model families, one a file. Each gives the distribution of the next score, and initial values."""

from ordmark.families.base import (
    BandedRates,
    Family,
    FamilyParameter,
    FamilyTerms,
    ObservedScores,
    OutcomeKind,
    PredictorKind,
    TermValues,
    TransitionDistribution,
)
from ordmark.families.custom import MIXTURE_FAMILY
from ordmark.families.hazards import (
    CHANGE_POINT,
    HAZARD_EQUATIONS,
    HAZARD_KEYS_BY_FORM,
    TTE_FAMILY,
    add_absorbing_states,
    build_hazard_terms,
    compute_hazard,
    get_hazard_form,
)
from ordmark.families.rate_matrices import (
    build_generator_matrix,
    build_rate_matrix,
    compute_outflow_rates,
    compute_steady_state,
    pad_source_levels,
    slice_source_levels,
)
from ordmark.families.registry import FAMILIES, find_unused_parameter_hint, get_outcome_families, is_event_outcome

__all__ = [
    "CHANGE_POINT",
    "FAMILIES",
    "HAZARD_EQUATIONS",
    "HAZARD_KEYS_BY_FORM",
    "MIXTURE_FAMILY",
    "TTE_FAMILY",
    "BandedRates",
    "Family",
    "FamilyParameter",
    "FamilyTerms",
    "ObservedScores",
    "OutcomeKind",
    "PredictorKind",
    "TermValues",
    "TransitionDistribution",
    "add_absorbing_states",
    "build_generator_matrix",
    "build_hazard_terms",
    "build_rate_matrix",
    "compute_hazard",
    "compute_outflow_rates",
    "compute_steady_state",
    "find_unused_parameter_hint",
    "get_hazard_form",
    "get_outcome_families",
    "is_event_outcome",
    "pad_source_levels",
    "slice_source_levels",
]
