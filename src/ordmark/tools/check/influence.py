"""Each subject's influence: the change in the estimates if it were deleted, approximated by one Newton step."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import FloatArray
from ordmark.estimation import Optimum, compute_coordinate_covariance, has_full_covariance
from ordmark.fits import Fit
from ordmark.integration import MarginalLikelihood
from ordmark.model import EstimationProblem, ParameterSpace


class QuadraticApproximation(NamedTuple):
    """The subjects' gradients and the curvature at the estimates, in the coordinates of ``space``."""

    space: ParameterSpace
    marginal_likelihood: MarginalLikelihood
    inverse_information: FloatArray  # 0 in the rows and columns of held coordinates


def compute_influence(
    problem: EstimationProblem, marginal_likelihood: MarginalLikelihood, fit: Fit | None
) -> pd.DataFrame:
    """Return a row for each subject of ``problem``, with the most influential on ``fit`` first.

    ``marginal_likelihood`` is evaluated at the estimates, and gives each subject's contribution "ofv". If there is
    a ``fit`` with standard errors, "distance" is the Mahalanobis length of the Newton step without the subject, and
    "shift" is the largest change of one "parameter", in its standard errors.
    """
    table = pd.DataFrame({"subject": problem.subject_ids, "ofv": -2 * marginal_likelihood.log_likelihood})
    if fit is None or fit.correlation.empty:
        return table.sort_values("ofv", ascending=False, ignore_index=True)

    approximation = _approximate_likelihood(problem, marginal_likelihood, fit)
    gradients = approximation.marginal_likelihood.grad_params
    steps = -gradients @ approximation.inverse_information  # (subject, coordinate)
    if fit.covariance_method == "sandwich":
        squared_distances = _compute_leverages(steps)  # since that covariance is steps.T @ steps
    else:
        squared_distances = -(steps * gradients).sum(axis=1)

    standard_errors = fit.parameters["se"].dropna()
    parameter_indices = [approximation.space.names.index(name) for name in standard_errors.index]
    jacobian = approximation.space.compute_jacobians(approximation.marginal_likelihood.coordinates)[0]
    shifts = steps @ jacobian[:, parameter_indices] / standard_errors.to_numpy()
    largest_indices = np.abs(shifts).argmax(axis=1)
    table["distance"] = np.sqrt(np.maximum(squared_distances, 0))
    table["parameter"] = standard_errors.index[largest_indices]
    table["shift"] = shifts[np.arange(len(shifts)), largest_indices]
    return table.sort_values("distance", ascending=False, ignore_index=True)


def _approximate_likelihood(
    problem: EstimationProblem, marginal_likelihood: MarginalLikelihood, fit: Fit
) -> QuadraticApproximation:
    """Return the quadratic approximation to the likelihood of ``problem`` at the estimates of ``fit``.

    ``marginal_likelihood`` and the fit's covariance are reused if that is the complete inverse information.
    """
    if fit.covariance_method == "information" and has_full_covariance(fit):
        covariance = compute_coordinate_covariance(problem.parameter_space, fit)
        return QuadraticApproximation(problem.parameter_space, marginal_likelihood, covariance)
    optimum = Optimum.from_fit(problem, fit)
    is_held = np.isin(optimum.space.free_names, fit.held)
    scaled_inverse = optimum.invert_information(~is_held)
    inverse_information = scaled_inverse * np.outer(optimum.coordinate_scales, optimum.coordinate_scales)
    return QuadraticApproximation(optimum.space, optimum.point, inverse_information)


def _compute_leverages(matrix: FloatArray) -> FloatArray:
    """Return the diagonal of the hat matrix of the nonzero columns of ``matrix``."""
    norms = np.linalg.norm(matrix, axis=0)
    is_nonzero = norms > 0
    orthonormal_basis = np.linalg.qr(matrix[:, is_nonzero] / norms[is_nonzero]).Q
    return (orthonormal_basis**2).sum(axis=1)
