"""The likelihood around a finished fit's estimates, for uses that its stored covariance matrix cannot serve."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ordmark.arrays import BoolArray, FloatArray
from ordmark.estimation.context import EstimationContext
from ordmark.estimation.optimizer import Optimizer
from ordmark.estimation.orthogonalization import orthogonalize_space
from ordmark.estimation.scaling import ParameterScaling
from ordmark.estimation.trust_region import make_positive_definite
from ordmark.fits import Fit, ParameterStatus
from ordmark.integration import MarginalLikelihood, build_integrator_stages
from ordmark.model import EstimationProblem, ParameterSpace

MAX_CONDITION_NUMBER = 1e8  # of the correlation matrix; above it, rounding makes the stored covariance inaccurate
NONSMOOTH_STATUSES: tuple[ParameterStatus, ...] = ("irregular", "profiled")  # the OFV has a kink in such a parameter


def has_full_covariance(fit: Fit) -> bool:
    """Return whether ``fit.covariance`` covers every free parameter, and is accurate along every direction."""
    if any(entry.se is None and entry.status != "fixed" for entry in fit.entries):
        return False
    if fit.n_parameters == 0:
        return True
    condition_number = fit.condition_number
    return condition_number is not None and condition_number < MAX_CONDITION_NUMBER


@dataclass(frozen=True)
class Optimum:
    """The marginal likelihood and the Hessian of the OFV at the estimates, in the coordinates of `space`.

    The information and the covariances are those of the scaled coordinates, ``coordinates / coordinate_scales``.
    """

    optimizer: Optimizer
    point: MarginalLikelihood
    hessian: FloatArray
    statuses: list[ParameterStatus]  # of each coordinate's parameter

    @classmethod
    def from_fit(cls, problem: EstimationProblem, fit: Fit) -> "Optimum":
        """Evaluate ``problem``, which binds the fitted model of ``fit`` to data, by the method that estimated it."""
        context = EstimationContext(problem)
        space = orthogonalize_space(context, problem.parameter_space)
        stages = build_integrator_stages(fit.estimated_by, context.likelihood, space)
        optimizer = Optimizer(stages.intermediate, ParameterScaling(context, space), "Profiling the likelihood")
        point = context.compute_marginal_likelihood(stages.intermediate, space.compute_initial_coordinates())
        status_by_name = {entry.name: entry.status for entry in fit.entries}
        statuses = [status_by_name[name] for name in space.free_names]

        # The finite differences follow the eigenvectors of an approximate Hessian. Removing a non-smooth coordinate's
        # off-diagonal entries from it keeps that coordinate's kink out of the others' differences.
        is_smooth = ~np.isin(statuses, NONSMOOTH_STATUSES)
        bhhh_hessian = point.bhhh_hessian
        approximate_hessian = np.where(np.outer(is_smooth, is_smooth), bhhh_hessian, np.diag(np.diag(bhhh_hessian)))
        accurate_optimizer = replace(optimizer, integrator=stages.covariance_stage)
        accurate_point = stages.covariance_stage(point.coordinates, point)
        hessian = accurate_optimizer.compute_hessian(accurate_point, approximate_hessian)
        return cls(optimizer, point, np.nan_to_num(hessian), statuses)

    @property
    def space(self) -> ParameterSpace:
        """The orthogonalized parameter space, whose initial values are the estimates."""
        return self.optimizer.integrator.space

    @cached_property
    def coordinate_scales(self) -> FloatArray:
        """The change (coordinate,) in each coordinate that changes the links by about 1."""
        return self.optimizer.scaling.compute_scales(self.point.coordinates)

    @cached_property
    def information(self) -> FloatArray:
        """The observed information of the scaled coordinates."""
        return self.hessian * np.outer(self.coordinate_scales, self.coordinate_scales) / 2

    def invert_information(self, is_free: BoolArray) -> FloatArray:
        """Return the covariance of the scaled coordinates in ``is_free`` given the others, for which it is 0."""
        block = np.ix_(is_free, is_free)
        covariance = np.zeros_like(self.information)
        covariance[block] = np.linalg.inv(make_positive_definite(self.information[block]))
        return covariance

    def apply_sandwich(self, covariance: FloatArray) -> FloatArray:
        """Return the sandwich covariance of the scaled coordinates, given the inverse information ``covariance``."""
        influence = self.point.grad_params * self.coordinate_scales @ covariance
        return influence.T @ influence
