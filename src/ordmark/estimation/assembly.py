"""Building the fields that an evaluation and a fit have in common."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from ordmark.arrays import FloatArray
from ordmark.estimation.context import EstimationContext
from ordmark.estimation.messages import describe_integration_errors, describe_undefined_tails
from ordmark.fits import Individuals, OptionalFloatMatrix, build_account
from ordmark.integration import (
    PRECISE_MODE_TOLERANCE,
    ConditionalModes,
    JointDensity,
    MarginalLikelihood,
    find_conditional_modes,
)
from ordmark.model import EstimationProblem, ParameterSpace
from ordmark.spec import Method

RECORDED_PACKAGES = ("ordmark", "jax", "jaxlib", "diffrax", "numpy", "scipy", "pandas")  # a result has their versions


def build_evaluation_fields(
    context: EstimationContext, space: ParameterSpace, method: Method, point: MarginalLikelihood, notes: list[str]
) -> dict[str, Any]:
    """Return the fields of an `Evaluation`, except ``entries`` and ``seconds``.

    Args:
        context: The problem that was evaluated.
        space: The parameter space of ``point``.
        method: The method that computed ``point``.
        point: The marginal likelihood to report.
        notes: Notes to list after the problem's own, and before any warnings about the integration.

    Raises:
        InputError: An observation has a probability of 0 at ``point``.
    """
    problem = context.problem
    context.validate_nonzero_likelihood(space, point)
    warnings = [
        *describe_integration_errors(context, method, point),
        *describe_undefined_tails(context, space, point.coordinates),
    ]
    density = JointDensity(context.likelihood, space, point.coordinates)
    return {
        "model": problem.model,
        "method": method,
        "ofv": point.ofv,
        "ofv_error": point.ofv_error,
        "account": build_account(problem),
        "individuals": _build_individuals(problem, density, point),
        "notes": (*problem.notes, *notes, *warnings),
        "versions": dict(_read_versions()),
    }


def to_immutable_matrix(array: FloatArray) -> OptionalFloatMatrix:
    """Return the matrix ``array`` as a tuple of rows, with None for each entry that is not finite."""
    rows = np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]
    return tuple(map(tuple, rows))


@cache
def _read_versions() -> dict[str, str]:
    """Return the versions of Python and of `RECORDED_PACKAGES`."""
    return {"python": platform.python_version()} | {name: version(name) for name in RECORDED_PACKAGES}


def _build_individuals(problem: EstimationProblem, density: JointDensity, point: MarginalLikelihood) -> Individuals:
    """Return the results of each subject of ``problem`` at ``point``, where the joint density is ``density``."""
    observation_subjects = np.concatenate(
        [problem.records.subject[outcome.scored_rows] for outcome in problem.outcomes]
    )
    factor = density.covariance_factor
    posterior_variances = np.einsum("ea,sab,eb->se", factor, point.posterior_covariance, factor)
    return Individuals(
        ids=tuple(problem.subject_ids),
        n_observations=tuple(np.bincount(observation_subjects)[problem.subject_indices].tolist()),
        ofv=tuple((-2 * point.log_likelihood).tolist()),
        effects=problem.parameter_space.effect_names,
        modes=to_immutable_matrix(_find_reported_modes(density, point) @ factor.T),
        means=to_immutable_matrix(point.posterior_mean @ factor.T),
        sds=to_immutable_matrix(np.sqrt(np.abs(posterior_variances))),
    )


def _find_reported_modes(density: JointDensity, point: MarginalLikelihood) -> FloatArray:
    """Return the standardized modes (subject, axis) of ``density``, which are those of ``point`` if it has them."""
    if isinstance(point.warm_start_state, ConditionalModes):
        return point.warm_start_state.standard_eta
    if density.axis_count == 0:
        return point.posterior_mean
    # A posterior can have several modes, so the higher of two searches is reported.
    from_mean, from_zero = (
        find_conditional_modes(density, density.subjects, initial_eta, tolerance=PRECISE_MODE_TOLERANCE)
        for initial_eta in (point.posterior_mean, 0 * point.posterior_mean)
    )
    is_mean_better = from_mean.log_density >= from_zero.log_density
    return np.where(is_mean_better[:, None], from_mean.standard_eta, from_zero.standard_eta)
