"""Integration with error control: each subject's nodes are refined until its error is within a tolerance.

The nodes are reused at nearby parameters, where they are translated with the subject's posterior. The result is then
a smooth function with an exact gradient, which the optimizer and the finite-difference Hessian need.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.integration.density import (
    DensityEvaluations,
    JointDensity,
    PosteriorMoments,
    compute_posterior_moments,
    compute_whitening_axes,
    split_node_batches,
)
from ordmark.integration.integrator import MIN_OFV_NOISE, MarginalLikelihood
from ordmark.integration.modes import find_conditional_modes
from ordmark.likelihood import ConditionalLikelihood
from ordmark.model import ParameterSpace

MAX_REFINEMENT_ROUNDS = 14
PLACEMENT_MODE_TOLERANCE = 0.1  # in conditional SDs; the mode only centers the first round's nodes
MIN_TRANSLATION_EIGENVALUE = 0.3  # of the mean curvature; limits the translation of nodes along a flat direction
# Nodes are stale when the Bhattacharyya coefficient between the posterior and the one that they were placed for is
# below this. A scheme with a loose tolerance accepts less.
MIN_NODE_REUSE_OVERLAP = 0.99

# The columns of a subject's node table.
STANDARD_ETA_COLUMNS = slice(None, -2)
LOG_WEIGHT_COLUMN = -2
POSTERIOR_WEIGHT_COLUMN = -1  # at the coordinates where the nodes were placed


class NodePlacement(NamedTuple):
    """Where each subject's nodes go in a round of refinement."""

    center: FloatArray  # (subject, axis)
    axes: FloatArray  # (subject, axis, direction)
    node_counts: IntArray  # (subject,) exact for sampling, and an estimate for a lattice
    can_be_final: BoolArray  # (subject,) whether refinement may stop after this round

    def select_subjects(self, selection: IntArray | BoolArray) -> "NodePlacement":
        """Return a copy for the subjects in ``selection``, which holds indices or is a mask."""
        return NodePlacement._make(field[selection] for field in self)


class IntegrationRound(NamedTuple):
    """The result of integrating on one `NodePlacement`."""

    evaluations: DensityEvaluations
    log_weights: FloatArray  # (node,) of the integration rule
    posterior_weights: FloatArray  # (node,)
    moments: PosteriorMoments
    standard_errors: FloatArray  # (subject,) of the log-likelihood
    is_final: BoolArray  # (subject,) whether refinement stops
    next_placement: NodePlacement


class IntegrationScheme(Protocol):
    """A rule that places nodes and estimates the error of the integral on them."""

    @property
    def tolerance(self) -> float:
        """The target for the standard error of one subject's log-likelihood."""

    def create_initial_placement(self, mode: FloatArray, precision: FloatArray) -> NodePlacement:
        """Return the first placement, given each subject's ``mode`` and the ``precision`` there."""

    def integrate_round(
        self, density: JointDensity, subjects: IntArray, placement: NodePlacement, round_index: int
    ) -> IntegrationRound:
        """Integrate ``density`` for ``subjects`` on ``placement``. The first round has a ``round_index`` of 0."""


class NodeState(NamedTuple):
    """The nodes in use, which are the warm-start state of an `AdaptiveIntegrator`."""

    scheme: IntegrationScheme  # the scheme that placed them
    node_tables: NDArray[Any]  # (subject,) of arrays (node, column)
    reference_coordinates: FloatArray  # (subject, coordinate) at which the nodes were placed
    node_jacobian: FloatArray  # (subject, axis, coordinate) the derivative of the nodes' translation

    def select_subjects(self, is_selected: BoolArray) -> "NodeState":
        """Return the nodes of the subjects for which ``is_selected`` (subject,) is true."""
        return NodeState(
            scheme=self.scheme,
            node_tables=self.node_tables[is_selected],
            reference_coordinates=self.reference_coordinates[is_selected],
            node_jacobian=self.node_jacobian[is_selected],
        )


def get_node_state(result: MarginalLikelihood) -> NodeState:
    """Return the nodes of ``result``, which must come from an `AdaptiveIntegrator`."""
    assert isinstance(result.warm_start_state, NodeState)
    return result.warm_start_state


@dataclass(frozen=True)
class AdaptiveIntegrator:
    """The `Integrator` that refines each subject's nodes by ``scheme``."""

    likelihood: ConditionalLikelihood
    space: ParameterSpace
    scheme: IntegrationScheme
    compression_tolerance: float
    has_exact_gradient = True

    def __call__(
        self, coordinates: FloatArray, warm_start: MarginalLikelihood | None = None, *, replace_stale_nodes: bool = True
    ) -> MarginalLikelihood:
        """Return the marginal likelihood at ``coordinates``, on the nodes of ``warm_start`` where they still fit.

        With ``replace_stale_nodes``, the other subjects get new nodes. The nodes of another scheme are all stale.
        """
        density = JointDensity(self.likelihood, self.space, coordinates)
        stale_subjects = density.subjects
        if warm_start is None:
            result = self._allocate_result(density)
        else:
            result = self._copy_result(warm_start, coordinates)
            if get_node_state(warm_start).scheme == self.scheme:
                stale_subjects = _integrate_on_existing_nodes(density, result)
        if replace_stale_nodes and stale_subjects.size:
            self._integrate_on_new_nodes(density, stale_subjects, result)

        # The error of a subject that keeps its nodes cancels in the difference between two OFVs.
        assert result.standard_errors is not None
        stale_errors = (result.subject_weights * result.standard_errors)[stale_subjects]
        return replace(result, ofv_noise=MIN_OFV_NOISE + 2 * float(np.linalg.norm(stale_errors)))

    def _allocate_result(self, density: JointDensity) -> MarginalLikelihood:
        """Return a result for ``density`` with no nodes, whose arrays are zeros to be filled in place."""
        subject_count = len(density.subjects)
        axis_count = density.axis_count
        coordinate_count = len(density.coordinates)
        return MarginalLikelihood(
            coordinates=density.coordinates,
            subject_weights=self.likelihood.subject_weights,
            log_likelihood=np.zeros(subject_count),
            grad_params=np.zeros((subject_count, coordinate_count)),
            posterior_mean=np.zeros((subject_count, axis_count)),
            posterior_covariance=np.zeros((subject_count, axis_count, axis_count)),
            standard_errors=np.zeros(subject_count),
            warm_start_state=NodeState(
                scheme=self.scheme,
                node_tables=np.empty(subject_count, object),
                reference_coordinates=np.zeros((subject_count, coordinate_count)),
                node_jacobian=np.zeros((subject_count, axis_count, coordinate_count)),
            ),
        )

    def _copy_result(self, warm_start: MarginalLikelihood, coordinates: FloatArray) -> MarginalLikelihood:
        """Return a copy of ``warm_start`` at ``coordinates``, whose arrays may be overwritten.

        The subjects' node tables are shared, since a table is only ever replaced and never modified.
        """
        nodes = get_node_state(warm_start)
        copied_nodes = NodeState(
            scheme=self.scheme,
            node_tables=nodes.node_tables.copy(),
            reference_coordinates=nodes.reference_coordinates.copy(),
            node_jacobian=nodes.node_jacobian.copy(),
        )
        result = deepcopy(replace(warm_start, warm_start_state=None))
        return replace(result, coordinates=coordinates, warm_start_state=copied_nodes)

    def _integrate_on_new_nodes(self, density: JointDensity, subjects: IntArray, result: MarginalLikelihood) -> None:
        """Place and refine nodes for ``subjects``, and write them and the integrals of ``density`` to ``result``."""
        assert result.standard_errors is not None
        modes = find_conditional_modes(
            density, subjects, result.posterior_mean[subjects], tolerance=PLACEMENT_MODE_TOLERANCE
        )
        result.log_likelihood[subjects] = modes.log_density
        if np.isinf(modes.log_density).any():
            return  # the OFV is infinite, whatever the other subjects contribute
        placement = self.scheme.create_initial_placement(modes.standard_eta, modes.precision)
        for round_index in range(MAX_REFINEMENT_ROUNDS):
            needs_refinement = np.zeros(len(subjects), dtype=bool)
            for batch in split_node_batches(placement.node_counts):
                batch_subjects = subjects[batch]
                round_result = self.scheme.integrate_round(
                    density, batch_subjects, placement.select_subjects(batch), round_index
                )
                _store_nodes(get_node_state(result), batch_subjects, round_result, density.coordinates)
                _store_moments(result, batch_subjects, round_result.moments)
                result.standard_errors[batch_subjects] = round_result.standard_errors
                needs_refinement[batch] = ~round_result.is_final
                for field, next_values in zip(placement, round_result.next_placement, strict=True):
                    field[batch] = next_values
            subjects = subjects[needs_refinement]
            placement = placement.select_subjects(needs_refinement)


def _integrate_on_existing_nodes(density: JointDensity, result: MarginalLikelihood) -> IntArray:
    """Integrate ``density`` on the translated nodes of ``result``, in place. Return the subjects with stale nodes."""
    nodes = get_node_state(result)
    node_counts = np.array([len(table) for table in nodes.node_tables])
    translations = np.einsum("sax,sx->sa", nodes.node_jacobian, density.coordinates - nodes.reference_coordinates)
    overlaps = np.empty(len(node_counts))
    for batch in split_node_batches(node_counts):
        subject_index = np.repeat(batch, node_counts[batch])
        table = np.concatenate(nodes.node_tables[batch])
        evaluations = density(subject_index, table[:, STANDARD_ETA_COLUMNS] + translations[subject_index])
        moments, posterior_weights = compute_posterior_moments(evaluations, table[:, LOG_WEIGHT_COLUMN])
        _store_moments(result, batch, moments)
        overlap_terms = np.sqrt(posterior_weights * table[:, POSTERIOR_WEIGHT_COLUMN])
        overlaps[batch] = np.bincount(subject_index - batch[0], overlap_terms)
    min_overlap = min(MIN_NODE_REUSE_OVERLAP, 1 - nodes.scheme.tolerance**2)
    return np.flatnonzero(overlaps < min_overlap)


def _store_nodes(nodes: NodeState, subjects: IntArray, round_result: IntegrationRound, coordinates: FloatArray) -> None:
    """Write to ``nodes`` those that ``round_result`` placed for ``subjects`` at ``coordinates``.

    Their translation has the derivative ``-inverse(E[grad_eta grad_eta']) @ E[grad_eta grad_params']``.
    """
    moments = round_result.moments
    axes = compute_whitening_axes(moments.grad_eta_outer, MIN_TRANSLATION_EIGENVALUE)
    nodes.reference_coordinates[subjects] = coordinates
    nodes.node_jacobian[subjects] = -axes @ axes.mT @ moments.grad_eta_cross_grad_params

    evaluations = round_result.evaluations
    table = np.column_stack([evaluations.standard_eta, round_result.log_weights, round_result.posterior_weights])
    subject_starts = np.flatnonzero(np.diff(evaluations.subject_index)) + 1
    for subject, subject_table in zip(subjects, np.split(table, subject_starts), strict=True):
        nodes.node_tables[subject] = subject_table.copy()


def _store_moments(result: MarginalLikelihood, subjects: IntArray, moments: PosteriorMoments) -> None:
    """Write the ``moments`` of ``subjects`` to ``result``."""
    # The gradient has a term from the nodes' translation. Its mean is 0, and it cancels most of the integration error.
    translation_term = np.einsum("sa,sax->sx", moments.grad_eta, get_node_state(result).node_jacobian[subjects])
    result.log_likelihood[subjects] = moments.log_likelihood
    result.grad_params[subjects] = moments.grad_params + translation_term
    result.posterior_mean[subjects] = moments.mean
    result.posterior_covariance[subjects] = moments.covariance
