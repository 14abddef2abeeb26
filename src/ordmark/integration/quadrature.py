"""Laplace's approximation and adaptive Gauss-Hermite quadrature, with exact gradients from first derivatives alone."""

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ordmark.arrays import FloatArray, IntArray
from ordmark.integration.density import (
    DensityEvaluations,
    JointDensity,
    compute_posterior_moments,
    compute_whitening_axes,
    split_node_batches,
    symmetrize_matrices,
)
from ordmark.integration.integrator import MarginalLikelihood
from ordmark.integration.modes import PRECISE_MODE_TOLERANCE, ConditionalModes, find_conditional_modes
from ordmark.likelihood import ConditionalLikelihood
from ordmark.model import ParameterSpace

STENCIL_DIFFERENCE_STEP = 1e-3  # in conditional SDs
STENCIL_ROUNDING_MARGIN = 3  # the step is at least this multiple of the shortest one that rounding errors allow
MIN_QUADRATURE_EIGENVALUE = 1e-8  # keeps the covariance finite where the density is flat at its mode
MAX_MODE_EXTRAPOLATION = 1  # in prior SDs along each axis, from the mode of a warm start
QUADRATURE_OFV_NOISE = 1e-5  # assumed in a difference of two OFVs


class _SubjectIntegrals(NamedTuple):
    """The fields of a `MarginalLikelihood` for one batch of subjects."""

    log_likelihood: FloatArray
    grad_params: FloatArray
    posterior_mean: FloatArray
    posterior_covariance: FloatArray


@dataclass(frozen=True)
class GaussHermiteIntegrator:
    """The `Integrator` whose nodes are centered at each mode, and scaled by the exact Hessian there.

    With one node it is Laplace's approximation.
    """

    likelihood: ConditionalLikelihood
    space: ParameterSpace
    nodes_per_axis: int
    has_exact_gradient = False
    compression_tolerance = 0.0

    def __call__(
        self, coordinates: FloatArray, warm_start: MarginalLikelihood | None = None, *, replace_stale_nodes: bool = True
    ) -> MarginalLikelihood:
        """Return the marginal likelihood at ``coordinates``, searching for the modes from those of ``warm_start``.

        ``replace_stale_nodes`` has no effect, since the nodes always follow the modes.
        """
        density = JointDensity(self.likelihood, self.space, coordinates)
        initial_eta, initial_precision = _predict_modes(density, warm_start)
        node_count = self.nodes_per_axis**density.axis_count + 2 * density.axis_count  # the rule and the stencil
        batch_modes = []
        batch_integrals = []
        for batch in split_node_batches(np.full(len(density.subjects), node_count)):
            modes = find_conditional_modes(
                density, batch, initial_eta[batch], initial_precision[batch], tolerance=PRECISE_MODE_TOLERANCE
            )
            batch_modes.append(modes)
            batch_integrals.append(self._integrate_batch(density, batch, modes))
        integrals = _SubjectIntegrals._make(map(np.concatenate, zip(*batch_integrals, strict=True)))
        return MarginalLikelihood(
            coordinates=coordinates,
            subject_weights=self.likelihood.subject_weights,
            log_likelihood=integrals.log_likelihood,
            grad_params=integrals.grad_params,
            posterior_mean=integrals.posterior_mean,
            posterior_covariance=integrals.posterior_covariance,
            ofv_noise=QUADRATURE_OFV_NOISE,
            warm_start_state=ConditionalModes._make(map(np.concatenate, zip(*batch_modes, strict=True))),
        )

    def _integrate_batch(self, density: JointDensity, subjects: IntArray, modes: ConditionalModes) -> _SubjectIntegrals:
        """Return the integrals of ``density`` for ``subjects``, on nodes around their ``modes``."""
        axis_count = density.axis_count
        mode = modes.standard_eta
        step = max(STENCIL_DIFFERENCE_STEP, STENCIL_ROUNDING_MARGIN * self.space.min_difference_step)

        # The search's precision comes from forward differences. Central differences along its axes correct it.
        axes = compute_whitening_axes(modes.precision, MIN_QUADRATURE_EIGENVALUE)
        stencil = _Stencil(density, subjects, mode, axes, step)
        whitened_precision = -symmetrize_matrices(stencil.compute_derivatives(stencil.evaluations.grad_eta) @ axes)
        correction = compute_whitening_axes(whitened_precision, MIN_QUADRATURE_EIGENVALUE)
        covariance_root = axes @ correction
        mixed_derivatives = stencil.compute_derivatives(stencil.evaluations.grad_params)
        mode_jacobian = covariance_root @ correction.mT @ mixed_derivatives
        log_volume = np.linalg.slogdet(axes)[1] + np.linalg.slogdet(correction)[1] + axis_count / 2 * np.log(2 * np.pi)
        if self.nodes_per_axis == 1:
            grad_log_volume = stencil.compute_curvature_gradients(mode_jacobian).sum(axis=1) / 2
            return _SubjectIntegrals(
                log_likelihood=stencil.evaluations.log_density[:, 0] + log_volume,
                grad_params=stencil.evaluations.grad_params[:, 0] + grad_log_volume,
                posterior_mean=mode,
                posterior_covariance=covariance_root @ correction.mT @ axes.mT,
            )

        standard_nodes, log_weights = _build_gauss_hermite_rule(self.nodes_per_axis, axis_count)
        cholesky_factor = np.linalg.qr(covariance_root.mT).R.mT  # of the covariance, up to the signs of its columns
        evaluations = density.evaluate_at_offsets(subjects, mode, standard_nodes @ cholesky_factor.mT)
        node_count = evaluations.log_density.size
        evaluations = DensityEvaluations._make(field.reshape(node_count, *field.shape[2:]) for field in evaluations)
        moments, _ = compute_posterior_moments(evaluations, (log_weights + log_volume[:, None]).ravel())

        # The nodes depend on the parameters through the mode and the Cholesky factor, which adds two terms to the
        # gradient. Both vanish as the quadrature becomes exact, when E[grad_eta (standard_eta - mode)'] = -I.
        cross_moment = moments.grad_eta_cross_eta + moments.grad_eta[..., None] * (moments.mean - mode)[:, None]
        residual = cholesky_factor.mT @ cross_moment @ np.linalg.inv(cholesky_factor).mT + np.eye(axis_count)
        eigenvalues, eigenvectors = np.linalg.eigh(residual, UPLO="L")
        if axis_count > 1:
            rotated_stencil = _Stencil(density, subjects, mode, cholesky_factor @ eigenvectors, step)
            curvature_gradients = rotated_stencil.compute_curvature_gradients(mode_jacobian)
        else:  # there is only one direction, so the first stencil serves
            curvature_gradients = stencil.compute_curvature_gradients(mode_jacobian) * correction**2
        mode_term = np.einsum("sa,sax->sx", moments.grad_eta, mode_jacobian)
        factor_term = np.einsum("sd,sdx->sx", eigenvalues, curvature_gradients) / 2
        return _SubjectIntegrals(
            log_likelihood=moments.log_likelihood,
            grad_params=moments.grad_params + (mode_term + factor_term),
            posterior_mean=moments.mean,
            posterior_covariance=moments.covariance,
        )


def _predict_modes(density: JointDensity, warm_start: MarginalLikelihood | None) -> tuple[FloatArray, FloatArray]:
    """Return the modes and precisions of ``density`` as extrapolated from ``warm_start``, or else the prior's."""
    if warm_start is None:
        subject_count = len(density.subjects)
        prior_precision = np.tile(np.eye(density.axis_count), (subject_count, 1, 1))
        return np.zeros((subject_count, density.axis_count)), prior_precision
    modes = warm_start.warm_start_state
    assert isinstance(modes, ConditionalModes)
    change = modes.mode_jacobian @ (density.coordinates - warm_start.coordinates)
    return modes.standard_eta + np.clip(change, -MAX_MODE_EXTRAPOLATION, MAX_MODE_EXTRAPOLATION), modes.precision


class _Stencil:
    """The ``density`` of ``subjects`` at ``mode``, and at plus and minus ``step`` times each column of ``axes``.

    Node 0 is the mode. The forward nodes follow it, and then the backward nodes.
    """

    def __init__(
        self, density: JointDensity, subjects: IntArray, mode: FloatArray, axes: FloatArray, step: float
    ) -> None:
        self.step = step
        forward_offsets = step * axes.mT
        offsets = np.insert(np.hstack([forward_offsets, -forward_offsets]), 0, 0, axis=1)
        self.evaluations = density.evaluate_at_offsets(subjects, mode, offsets)

    def compute_derivatives(self, values: FloatArray) -> FloatArray:
        """Return the central differences (subject, direction, ...) of ``values`` (subject, node, ...)."""
        forward, backward = np.hsplit(values[:, 1:], 2)
        return (forward - backward) / (2 * self.step)

    def compute_curvature_gradients(self, mode_jacobian: FloatArray) -> FloatArray:
        """Return the gradient (subject, direction, coordinate) of the log density's second derivatives at the mode.

        It is a total derivative, in which the mode varies by ``mode_jacobian`` (subject, axis, coordinate).
        """
        total_gradient = self.evaluations.grad_params + self.evaluations.grad_eta @ mode_jacobian
        forward, backward = np.hsplit(total_gradient[:, 1:], 2)
        return (forward + backward - 2 * total_gradient[:, :1]) / self.step**2


@lru_cache(maxsize=4)
def _build_gauss_hermite_rule(nodes_per_axis: int, axis_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the nodes (node, ``axis_count``) and log weights (node,) of the product rule with ``nodes_per_axis``.

    Each weight is divided by the normal kernel ``exp(-|node|**2 / 2)``.
    """
    axis_nodes, axis_weights = np.polynomial.hermite_e.hermegauss(nodes_per_axis)
    axis_log_weights = np.log(axis_weights / axis_weights.sum()) + axis_nodes**2 / 2
    indices = np.array(list(itertools.product(range(nodes_per_axis), repeat=axis_count)))
    return axis_nodes[indices], axis_log_weights[indices].sum(axis=1)
