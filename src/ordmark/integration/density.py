"""The joint density of a subject's observations and random effects, and its moments over weighted nodes.

The random effects are integrated in standardized form: ``eta = covariance_factor @ standard_eta``, where
``standard_eta`` is standard normal. An axis is one component of ``standard_eta``, and a coordinate is one component of
the unconstrained parameter vector. ``grad_eta`` and ``grad_params`` are gradients with respect to those two vectors.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ordmark.arrays import FloatArray, IntArray, compute_offsets, is_group_start
from ordmark.likelihood import ConditionalLikelihood
from ordmark.model import ParameterSpace

MAX_NODES_PER_BATCH = 100_000  # bounds the memory that one evaluation of the density uses
MAX_MATRIX_ENTRY = 1e100  # replaces an infinite entry before an eigendecomposition


class DensityEvaluations(NamedTuple):
    """The log density and its gradients at a set of nodes. Where the model is undefined, they are -inf and 0."""

    subject_index: IntArray  # (node,)
    standard_eta: FloatArray  # (node, axis)
    log_density: FloatArray  # (node,)
    grad_eta: FloatArray  # (node, axis)
    grad_params: FloatArray  # (node, coordinate)


class JointDensity:
    """The joint density of the observations and ``standard_eta``, at the parameters ``coordinates`` of ``space``."""

    def __init__(self, likelihood: ConditionalLikelihood, space: ParameterSpace, coordinates: FloatArray) -> None:
        self.likelihood = likelihood
        self.coordinates = coordinates
        self.is_free = space.is_free
        self.parameter_values, self.covariance_factor = space.unpack_coordinates(coordinates)
        self.values_jacobian, self.factor_jacobian = space.compute_jacobians(coordinates)
        self.subjects = np.arange(likelihood.subject_count)
        self.axis_count = len(space.active_effect_indices)

    def __call__(self, subject_index: IntArray, standard_eta: FloatArray) -> DensityEvaluations:
        """Evaluate the density at the nodes with ``subject_index`` (node,) and ``standard_eta`` (node, axis)."""
        parameter_count = len(self.parameter_values)
        with np.errstate(all="ignore"):
            eta = standard_eta @ self.covariance_factor.T
            log_density, gradient = self.likelihood(self.parameter_values, subject_index, eta)
            squared_norms = np.einsum("na,na->n", standard_eta, standard_eta)
            log_density -= (squared_norms + self.axis_count * np.log(2 * np.pi)) / 2

            # The chain rule: the coordinates act through the parameter values and through the covariance factor.
            grad_values = gradient[:, :parameter_count]
            grad_effects = gradient[:, parameter_count:]
            grad_eta = grad_effects @ self.covariance_factor - standard_eta
            grad_params = grad_values[:, self.is_free] @ self.values_jacobian[:, self.is_free].T
            for effect_index, grad_effect in enumerate(grad_effects.T):
                grad_params += grad_effect[:, None] * (standard_eta @ self.factor_jacobian[:, effect_index].T)
            is_undefined = ~np.isfinite(log_density + grad_eta.sum(axis=1) + grad_params.sum(axis=1))
        log_density[is_undefined] = -np.inf
        grad_eta[is_undefined] = 0
        grad_params[is_undefined] = 0
        return DensityEvaluations(subject_index, standard_eta, log_density, grad_eta, grad_params)

    def evaluate_at_offsets(self, subjects: IntArray, center: FloatArray, offsets: FloatArray) -> DensityEvaluations:
        """Evaluate the density of ``subjects`` at ``center`` (subject, axis) plus ``offsets`` (subject, node, axis).

        Each field of the result has the leading axes (subject, node).
        """
        subject_count, node_count = offsets.shape[:2]
        standard_eta = (center[:, None] + offsets).reshape(subject_count * node_count, self.axis_count)
        evaluations = self(np.repeat(subjects, node_count), standard_eta)
        return DensityEvaluations._make(
            field.reshape(subject_count, node_count, *field.shape[1:]) for field in evaluations
        )


class PosteriorMoments(NamedTuple):
    """Each subject's marginal log-likelihood, and expectations given its observations."""

    log_likelihood: FloatArray  # (subject,)
    mean: FloatArray  # (subject, axis) E[standard_eta]
    grad_eta: FloatArray  # (subject, axis) E[grad_eta], which exact integration would make 0
    grad_params: FloatArray  # (subject, coordinate) E[grad_params], which is the gradient of ``log_likelihood``
    covariance: FloatArray  # (subject, axis, axis) of standard_eta
    grad_eta_cross_eta: FloatArray  # (subject, axis, axis) E[grad_eta (standard_eta - mean)']
    grad_eta_outer: FloatArray  # (subject, axis, axis) E[grad_eta grad_eta'], which is the mean curvature
    grad_eta_cross_grad_params: FloatArray  # (subject, axis, coordinate) E[grad_eta grad_params']


def compute_posterior_moments(
    evaluations: DensityEvaluations, log_weights: FloatArray
) -> tuple[PosteriorMoments, FloatArray]:
    """Return each subject's moments, and the posterior weights (node,), which sum to 1 within a subject.

    The nodes of ``evaluations`` must be grouped by subject. ``log_weights`` (node,) are the logs of their weights in
    the integration rule.
    """
    is_first_node = is_group_start(evaluations.subject_index)
    first_nodes = np.flatnonzero(is_first_node)
    group_index = np.cumsum(is_first_node) - 1
    log_terms = evaluations.log_density + log_weights
    max_log_terms = np.maximum.reduceat(log_terms, first_nodes)
    with np.errstate(all="ignore"):
        scaled_terms = np.nan_to_num(np.exp(log_terms - max_log_terms[group_index]))
        scaled_integrals = np.add.reduceat(scaled_terms, first_nodes)
        posterior_weights = np.nan_to_num(scaled_terms / scaled_integrals[group_index])
        log_likelihood = max_log_terms + np.log(scaled_integrals)

    def compute_mean(values: FloatArray, weights: FloatArray = posterior_weights) -> FloatArray:
        """Return each subject's sum of ``values`` (node, component) times ``weights`` (node,)."""
        return np.add.reduceat(weights[:, None] * values, first_nodes)

    def compute_mean_outer(left: FloatArray, right: FloatArray) -> FloatArray:
        """Return each subject's posterior mean of the outer product of ``left`` and ``right`` (node, component)."""
        return np.stack([compute_mean(right, posterior_weights * column) for column in left.T], axis=1)

    mean = compute_mean(evaluations.standard_eta)
    centered_eta = evaluations.standard_eta - mean[group_index]
    moments = PosteriorMoments(
        log_likelihood=log_likelihood,
        mean=mean,
        grad_eta=compute_mean(evaluations.grad_eta),
        grad_params=compute_mean(evaluations.grad_params),
        covariance=compute_mean_outer(centered_eta, centered_eta),
        grad_eta_cross_eta=compute_mean_outer(evaluations.grad_eta, centered_eta),
        grad_eta_outer=compute_mean_outer(evaluations.grad_eta, evaluations.grad_eta),
        grad_eta_cross_grad_params=compute_mean_outer(evaluations.grad_eta, evaluations.grad_params),
    )
    return moments, posterior_weights


def split_node_batches(node_counts: IntArray) -> Iterator[IntArray]:
    """Yield batches of consecutive indices whose ``node_counts`` sum to about `MAX_NODES_PER_BATCH`."""
    batch_index = compute_offsets(node_counts) // MAX_NODES_PER_BATCH
    batch_starts = np.flatnonzero(np.diff(batch_index)) + 1
    for batch in np.split(np.arange(len(node_counts)), batch_starts):
        if batch.size:
            yield batch


def compute_whitening_axes(curvature: FloatArray, min_eigenvalue: float) -> FloatArray:
    """Return matrices A such that ``A @ A.T`` is the inverse of each symmetric matrix in ``curvature``.

    Each eigenvalue is first replaced by its absolute value, or by ``min_eigenvalue`` if that is larger. The columns
    of A are the scaled eigenvectors, in increasing order of their original eigenvalues.
    """
    finite_curvature = np.nan_to_num(curvature, posinf=MAX_MATRIX_ENTRY, neginf=-MAX_MATRIX_ENTRY)
    eigenvalues, eigenvectors = np.linalg.eigh(finite_curvature)
    return eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), min_eigenvalue))[..., None, :]


def symmetrize_matrices(matrices: FloatArray) -> FloatArray:
    """Return the mean of ``matrices`` (..., row, column) and their transposes."""
    return (matrices + matrices.mT) / 2
