"""The interface between the integration methods and the optimizer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.integration.density import JointDensity
from ordmark.likelihood import ConditionalLikelihood
from ordmark.model import ParameterSpace

MIN_OFV_NOISE = 1e-7  # the noise assumed in a difference of two OFVs when integration adds none


class WarmStartState(Protocol):
    """What an integrator keeps for each subject, so that an evaluation at nearby parameters is faster."""

    def select_subjects(self, is_selected: BoolArray) -> "WarmStartState":
        """Return the state of the subjects for which ``is_selected`` (subject,) is true."""


@dataclass(frozen=True)
class MarginalLikelihood:
    """Each subject's marginal log-likelihood at ``coordinates``, with the posterior of its standardized effects."""

    coordinates: FloatArray  # (coordinate,)
    subject_weights: FloatArray  # (subject,) how many times each subject counts
    log_likelihood: FloatArray  # (subject,)
    grad_params: FloatArray  # (subject, coordinate) the gradient of ``log_likelihood``
    posterior_mean: FloatArray  # (subject, axis)
    posterior_covariance: FloatArray  # (subject, axis, axis)
    standard_errors: FloatArray | None = None  # (subject,) of ``log_likelihood``, if the method estimates its error
    ofv_noise: float = MIN_OFV_NOISE  # in the difference between this OFV and that of its warm start
    warm_start_state: WarmStartState | None = None

    @cached_property
    def ofv(self) -> float:
        """Minus twice the weighted log-likelihood, or inf if any log-likelihood or gradient is not finite."""
        if not (np.isfinite(self.log_likelihood).all() and np.isfinite(self.grad_params).all()):
            return np.inf
        return float(-2 * (self.subject_weights * self.log_likelihood).sum())

    @cached_property
    def gradient(self) -> FloatArray:
        """The gradient (coordinate,) of the OFV."""
        return -2 * self.subject_weights @ self.grad_params

    @property
    def bhhh_hessian(self) -> FloatArray:
        """The BHHH estimate of the Hessian of the OFV, from the outer products of the subjects' gradients."""
        return 2 * (self.grad_params.T * self.subject_weights) @ self.grad_params

    @property
    def ofv_error(self) -> float | None:
        """The standard error of the OFV that is due to integration, or None if the method does not estimate it."""
        if self.standard_errors is None:
            return None
        return float(2 * np.linalg.norm(self.subject_weights * self.standard_errors))

    def resample_subjects(self, counts: IntArray) -> "MarginalLikelihood":
        """Return the result for the subjects whose ``counts`` (subject,) are positive, with those as their weights."""
        is_selected = counts > 0
        state = self.warm_start_state
        return MarginalLikelihood(
            coordinates=self.coordinates,
            subject_weights=counts[is_selected].astype(float),
            log_likelihood=self.log_likelihood[is_selected],
            grad_params=self.grad_params[is_selected],
            posterior_mean=self.posterior_mean[is_selected],
            posterior_covariance=self.posterior_covariance[is_selected],
            standard_errors=None if self.standard_errors is None else self.standard_errors[is_selected],
            warm_start_state=None if state is None else state.select_subjects(is_selected),
        )


class Integrator(Protocol):
    """Computes the marginal likelihood by one method."""

    @property
    def space(self) -> ParameterSpace:
        """The parameter space whose coordinates the integrator takes."""

    @property
    def has_exact_gradient(self) -> bool:
        """Whether one evaluation gives the gradient to rounding error. If not, a second at the same point does."""

    @property
    def compression_tolerance(self) -> float:
        """An error in a subject's log-likelihood that is negligible beside the integration error."""

    def __call__(
        self, coordinates: FloatArray, warm_start: MarginalLikelihood | None = None, *, replace_stale_nodes: bool = True
    ) -> MarginalLikelihood:
        """Return the marginal likelihood at ``coordinates``.

        Args:
            coordinates: A point (coordinate,) of `space`.
            warm_start: A result from the same kind of integrator at a nearby point, which makes this call faster.
            replace_stale_nodes: Whether to place new nodes for a subject whose posterior has shifted away from those
                of ``warm_start``. If false, the result is a smooth function of ``coordinates``.
        """


@dataclass(frozen=True)
class FixedEffectsIntegrator:
    """The `Integrator` for a model without random effects, whose conditional likelihood is also its marginal one."""

    likelihood: ConditionalLikelihood
    space: ParameterSpace
    has_exact_gradient = True
    compression_tolerance = 0.0

    def __call__(
        self, coordinates: FloatArray, warm_start: MarginalLikelihood | None = None, *, replace_stale_nodes: bool = True
    ) -> MarginalLikelihood:
        """Return the likelihood at ``coordinates``. ``warm_start`` and ``replace_stale_nodes`` have no effect."""
        density = JointDensity(self.likelihood, self.space, coordinates)
        subject_count = len(density.subjects)
        evaluations = density(density.subjects, np.empty((subject_count, 0)))
        return MarginalLikelihood(
            coordinates=coordinates,
            subject_weights=self.likelihood.subject_weights,
            log_likelihood=evaluations.log_density,
            grad_params=evaluations.grad_params,
            posterior_mean=evaluations.standard_eta,
            posterior_covariance=np.empty((subject_count, 0, 0)),
            standard_errors=np.zeros(subject_count),
        )
