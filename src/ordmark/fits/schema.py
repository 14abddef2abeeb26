"""The keys of fit.json. They are a stored format: when an attribute is renamed, only its side of a pair changes."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias, get_type_hints

from pydantic import TypeAdapter

from ordmark.fits.account import Account
from ordmark.fits.results import FitResults

RecordSchema: TypeAlias = Mapping[str, "str | NestedField"]  # by JSON key, the attribute that holds its value


class NestedField(NamedTuple):
    """An ``attribute`` that holds a record with its own ``schema``, or a sequence of such records, or None."""

    attribute: str
    schema: RecordSchema


METHOD_SCHEMA: RecordSchema = {"name": "name", "nodes": "nodes", "samples": "samples", "seed": "seed"}
ESTIMATE_SCHEMA: RecordSchema = {
    "name": "name",
    "estimate": "estimate",
    "status": "status",
    "se": "se",
    "lower": "lower",
    "upper": "upper",
}
OUTCOME_ACCOUNT_SCHEMA: RecordSchema = {
    "name": "name",
    "family": "family",
    "title": "title",
    "levels": "levels",
    "others": "others",
    "first": "first",
    "first_level_index": "first_level_index",
    "first_interval": "first_interval",
    "step": "step",
    "carry": "carry",
    "rates": "rates",
    "scored": "scored",
    "unscored": "unscored",
    "fingerprint": "fingerprint",
}
ACCOUNT_SCHEMA: RecordSchema = {
    "source": "source",
    "rows_read": "rows_read",
    "excluded": "excluded",
    "filled": "filled",
    "doses": "doses",
    "time_unit": "time_unit",
    "subjects_without_scores": "subjects_without_scores",
    "outcomes": NestedField("outcomes", OUTCOME_ACCOUNT_SCHEMA),
}
INDIVIDUALS_SCHEMA: RecordSchema = {
    "ids": "ids",
    "n_observations": "n_observations",
    "ofv": "ofv",
    "effects": "effects",
    "modes": "modes",
    "means": "means",
    "sds": "sds",
}
USUAL_VISITS_SCHEMA: RecordSchema = {"outcome": "outcome", "times": "times", "gap": "gap", "is_sparse": "is_sparse"}
STUDY_SUMMARY_SCHEMA: RecordSchema = {
    "usual_visits": NestedField("usual_visits", USUAL_VISITS_SCHEMA),
    "baseline": "baseline",
    "exact_exits": "exact_exits",
    "dose_interval": "dose_interval",
    "exposure_ratios": "exposure_ratios",
    "synthetic_covariates": "synthetic_covariates",
    "varying_covariates": "varying_covariates",
    "parameter_draws": "parameter_draws",
}
FIT_SCHEMA: RecordSchema = {
    "identity": "digest",
    "method": NestedField("method", METHOD_SCHEMA),
    "ofv": "ofv",
    "ofv_error": "ofv_error",
    "entries": NestedField("entries", ESTIMATE_SCHEMA),
    "account": NestedField("account", ACCOUNT_SCHEMA),
    "individuals": NestedField("individuals", INDIVIDUALS_SCHEMA),
    "notes": "notes",
    "seconds": "seconds",
    "versions": "versions",
    "converged": "converged",
    "iterations": "iterations",
    "covariance_method": "covariance_method",
    "covariance_matrix": "covariance_matrix",
    "held": "held",
    "diagnoses": "diagnoses",
    "estimated_by": NestedField("estimated_by", METHOD_SCHEMA),
    "estimation_ofv": "estimation_ofv",
    "exact_ofv": "exact_ofv",
    "study_summary": NestedField("study_summary", STUDY_SUMMARY_SCHEMA),
}


def encode_fit(fit: FitResults) -> dict[str, Any]:
    """Return the JSON object of ``fit``, without its model and rows."""
    return _encode_record(fit, FIT_SCHEMA)


def encode_account(account: Account) -> dict[str, Any]:
    """Return the JSON object of ``account``."""
    return _encode_record(account, ACCOUNT_SCHEMA)


def decode_fit_fields(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of the fit that `encode_fit` wrote to ``document``: all but its model and rows.

    A missing key raises `KeyError`, and a value of the wrong type raises `ValueError`.
    """
    field_types = get_type_hints(FitResults)
    fields = _decode_record(document, FIT_SCHEMA)
    return {name: TypeAdapter(field_types[name]).validate_python(value) for name, value in fields.items()}


def _encode_record(record: Any, schema: RecordSchema) -> Any:
    """Return the JSON value of ``record``, which is an object of ``schema``, a tuple of them, or None."""
    if record is None:
        return None
    if isinstance(record, tuple):
        return [_encode_record(item, schema) for item in record]
    document = {}
    for key, field in schema.items():
        if isinstance(field, NestedField):
            document[key] = _encode_record(getattr(record, field.attribute), field.schema)
        else:
            document[key] = getattr(record, field)
    return document


def _decode_record(document: Any, schema: RecordSchema) -> Any:
    """Return the JSON value ``document`` with each key of ``schema`` replaced by its attribute's name."""
    if document is None:
        return None
    if isinstance(document, list):
        return [_decode_record(item, schema) for item in document]
    attributes = {}
    for key, field in schema.items():
        if isinstance(field, NestedField):
            attributes[field.attribute] = _decode_record(document[key], field.schema)
        else:
            attributes[field] = document[key]
    return attributes
