"""The covariance of the estimates, and their standard errors and Wald intervals on the natural scale."""

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.fits import Estimate, Fit, ParameterStatus
from ordmark.integration import MarginalLikelihood
from ordmark.model import ParameterSpace, constrain_values, unconstrain_values

NORMAL_QUANTILE_975 = 1.959963984540054  # the 97.5% quantile of the standard normal distribution


def compute_covariance(
    space: ParameterSpace, point: MarginalLikelihood, hessian: FloatArray, is_varied: BoolArray, *, is_sandwich: bool
) -> FloatArray | None:
    """Return the covariance of the free parameters' values, or None if the information is not positive definite.

    Args:
        space: The parameter space of ``point``.
        point: The marginal likelihood at the estimates.
        hessian: The Hessian (coordinate, coordinate) of the OFV there, which is twice the observed information.
        is_varied: Whether each coordinate varies. The others are treated as fixed.
        sandwich: Whether to return the sandwich covariance, rather than the inverse information.
    """
    information = hessian[np.ix_(is_varied, is_varied)] / 2
    if not (np.isfinite(information).all() and (np.diag(information) > 0).all()):
        return None
    # The matrix is scaled to a unit diagonal, so that the coordinates' units do not affect its conditioning.
    inverse_roots = np.diag(information) ** -0.5
    scale = np.outer(inverse_roots, inverse_roots)
    scaled_information = information * scale
    if (np.linalg.eigvalsh(scaled_information) <= 0).any():
        return None
    covariance = np.linalg.inv(scaled_information) * scale
    if is_sandwich:
        influence = point.grad_params[:, is_varied] @ covariance
        covariance = influence.T @ influence
    values_jacobian, _ = space.compute_jacobians(point.coordinates)
    jacobian = values_jacobian[np.ix_(is_varied, space.is_free)]
    return jacobian.T @ covariance @ jacobian


def build_estimates(
    space: ParameterSpace, values: FloatArray, covariance: FloatArray, statuses: list[ParameterStatus]
) -> tuple[Estimate, ...]:
    """Return an `Estimate` for every parameter, fixed or free.

    Args:
        space: The parameters' names and bounds.
        values: The values (parameter,) of all parameters.
        covariance: The covariance of the free parameters' values, with NaN where there is no standard error.
        statuses: The status of each free parameter.
    """
    free_values = values[space.is_free]
    standard_errors = np.sqrt(np.diag(covariance))
    lower_limits, upper_limits = _compute_wald_limits(space, free_values, standard_errors)
    estimates = {name: Estimate(name, float(value)) for name, value in zip(space.names, values, strict=True)}
    for index, name in enumerate(space.free_names):
        estimates[name] = Estimate(
            name=name,
            estimate=float(free_values[index]),
            status=statuses[index],
            se=_to_optional_float(standard_errors[index]),
            lower=_to_optional_float(lower_limits[index]),
            upper=_to_optional_float(upper_limits[index]),
        )
    return tuple(estimates.values())


def compute_coordinate_covariance(space: ParameterSpace, fit: Fit) -> FloatArray:
    """Return the covariance of ``fit`` in the coordinates of ``space``, whose initial values are the estimates.

    Every free parameter must have a standard error.
    """
    values_jacobian, _ = space.compute_jacobians(space.compute_initial_coordinates())
    inverse_jacobian = np.linalg.inv(values_jacobian[:, space.is_free])
    covariance = fit.covariance.loc[space.free_names, space.free_names].to_numpy()
    return inverse_jacobian.T @ covariance @ inverse_jacobian


def _compute_wald_limits(space: ParameterSpace, free_values: FloatArray, standard_errors: FloatArray) -> FloatArray:
    """Return the 95% limits (2, free parameter) of ``free_values`` with ``standard_errors``.

    An interval is symmetric on the unconstrained scale, so it stays within the bounds of ``space``.
    """
    lower_bounds = space.lower_bounds[space.is_free]
    upper_bounds = space.upper_bounds[space.is_free]
    with np.errstate(all="ignore"):
        transform_derivatives = 1 / (free_values - lower_bounds) + 1 / (upper_bounds - free_values)
        unconstrained_errors = standard_errors * np.where(space.is_bounded, transform_derivatives, 1)
        margins = np.outer([-NORMAL_QUANTILE_975, NORMAL_QUANTILE_975], unconstrained_errors)
        unconstrained_limits = unconstrain_values(free_values, lower_bounds, upper_bounds) + margins
        return constrain_values(unconstrained_limits, lower_bounds, upper_bounds)


def _to_optional_float(value: float) -> float | None:
    """Return ``value`` as a Python float, or None if it is not finite."""
    return float(value) if np.isfinite(value) else None
