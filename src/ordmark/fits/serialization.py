"""The JSON object that ``--json`` prints for an evaluation or a fit."""

import json
from typing import Any

from ordmark.fits.results import EvaluationResults, FitResults
from ordmark.fits.schema import encode_account
from ordmark.output import to_json_records


def serialize_evaluation(result: EvaluationResults) -> dict[str, Any]:
    """Return ``result`` as a dictionary of JSON types, without the results by subject."""
    document: dict[str, Any] = {
        "ofv": result.ofv,
        "ofv_error": result.ofv_error,
        "n_subjects": result.n_subjects,
        "n_observations": result.n_observations,
        "method": result.method.name,
        "method_options": {"nodes": result.method.nodes, "samples": result.method.samples, "seed": result.method.seed},
    }
    if isinstance(result, FitResults):
        document |= {
            "converged": result.converged,
            "parameters": to_json_records(result.parameters),
            "n_parameters": result.n_parameters,
            "aic": result.aic,
            "bic": result.bic,
            "covariance": result.covariance_method,
            "condition_number": result.condition_number,
            "diagnoses": result.diagnoses,
            "estimated_by": result.estimated_by.name,
            "estimation_ofv": result.estimation_ofv,
            "exact_ofv": result.exact_ofv,
        }
    else:
        document["values"] = result.estimates
    document |= {
        "random_effects": to_json_records(result.random_effects),
        "data": encode_account(result.account),
        "notes": result.notes,
        "seconds": result.seconds,
    }
    return json.loads(json.dumps(document))  # a deep copy, in which tuples are lists
