"""`Fit` and `Evaluation`: their contents, summaries and stored formats."""

from ordmark.fits.account import OutcomeAccount, build_account
from ordmark.fits.fit import Evaluation, Fit
from ordmark.fits.likelihood_ratio import compute_p_value, count_boundary_parameters, sort_outcomes
from ordmark.fits.loading import assign_model_names, prepare_problem, resolve_fit
from ordmark.fits.migration import specify_legacy_defaults
from ordmark.fits.results import Estimate, Individuals, OptionalFloatMatrix, ParameterStatus, StudySummary
from ordmark.fits.saved_rows import restore_table
from ordmark.fits.saving import validate_fit_destination
from ordmark.fits.storage import load
from ordmark.fits.summary import (
    ESTIMATE_TABLE_HEADER,
    RANDOM_EFFECT_TABLE_HEADER,
    format_estimate_notes,
    format_estimate_row,
    format_random_effect_notes,
    format_random_effect_rows,
    format_summary_header,
)

__all__ = [
    "ESTIMATE_TABLE_HEADER",
    "RANDOM_EFFECT_TABLE_HEADER",
    "Estimate",
    "Evaluation",
    "Fit",
    "Individuals",
    "OptionalFloatMatrix",
    "OutcomeAccount",
    "ParameterStatus",
    "StudySummary",
    "assign_model_names",
    "build_account",
    "compute_p_value",
    "count_boundary_parameters",
    "format_estimate_notes",
    "format_estimate_row",
    "format_random_effect_notes",
    "format_random_effect_rows",
    "format_summary_header",
    "load",
    "prepare_problem",
    "resolve_fit",
    "restore_table",
    "sort_outcomes",
    "specify_legacy_defaults",
    "validate_fit_destination",
]
