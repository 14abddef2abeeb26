"""The trapezoid rule on a lattice that grows to cover each subject's posterior, whatever its shape.

For a smooth density the error falls exponentially as the spacing shrinks. Steep edges, plateaus and curved ridges,
on which Gauss-Hermite quadrature fails, only need more nodes.

A node is at ``origin + basis @ lattice_point``, where the lattice point is a vector of integers. While a lattice
grows, a node is one integer key, which packs its subject's index in the batch above the components of its point.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ordmark.arrays import FloatArray, IntArray
from ordmark.integration.adaptive import IntegrationRound, NodePlacement
from ordmark.integration.density import (
    DensityEvaluations,
    JointDensity,
    PosteriorMoments,
    compute_posterior_moments,
    compute_whitening_axes,
)

MAX_LATTICE_NODES = 30_000  # for one subject
MAX_REFINABLE_NODES = MAX_LATTICE_NODES / 3  # after the first round, a larger lattice is not refined again
SPACING_REFINEMENT_RATIO = 0.72  # multiplies the spacing in each round
MIN_LATTICE_EIGENVALUE = 1.0  # the prior's precision, so that no axis is longer than a prior SD
MODE_PROBE_DISTANCES = (-2, -1, 1, 2)  # in prior SDs along each axis, where seed nodes test for another mode

STRICT_ROUND_INDEX = 2  # the tolerance doubles in each round after this one, up to NONSMOOTH_TOLERANCE
NONSMOOTH_TOLERANCE = 5e-4
TRUNCATION_ERROR = 0.1  # added to the standard error of a lattice that stopped growing at MAX_LATTICE_NODES
HALF_FREQUENCY_ERROR_FACTOR = 0.1  # converts the power at half the lattice's frequency to a standard error

KEY_BITS_PER_AXIS = 13
KEY_OFFSET = 1 << (KEY_BITS_PER_AXIS - 1)  # added to each component of a lattice point, to make it non-negative


class _Lattice(NamedTuple):
    """The nodes of a batch of subjects, grouped by subject."""

    group_index: IntArray  # (node,) the subject's index in the batch
    lattice_points: IntArray  # (node, axis)
    evaluations: DensityEvaluations


@dataclass(frozen=True)
class LatticeScheme:
    """Refines a lattice until the standard error of a subject's log-likelihood is within ``tolerance``."""

    tolerance: float
    initial_spacing: float  # in conditional SDs; it suffices for a normal posterior
    # How far below its maximum the log density is covered. The mass that is left out is well under ``tolerance``.
    max_log_density_drop: float

    def create_initial_placement(self, mode: FloatArray, precision: FloatArray) -> NodePlacement:
        """Return lattices that are centered at ``mode``, along axes that whiten ``precision``."""
        subject_count, axis_count = mode.shape
        estimated_node_count = 8 * 4**axis_count  # only determines the batches
        return NodePlacement(
            center=mode,
            axes=compute_whitening_axes(precision, MIN_LATTICE_EIGENVALUE),
            node_counts=np.full(subject_count, estimated_node_count),
            can_be_final=np.ones(subject_count, dtype=bool),
        )

    def integrate_round(
        self, density: JointDensity, subjects: IntArray, placement: NodePlacement, round_index: int
    ) -> IntegrationRound:
        """Integrate ``density`` for ``subjects`` on lattices at ``placement``, with the spacing of ``round_index``."""
        axis_count = density.axis_count
        spacing = self.initial_spacing * SPACING_REFINEMENT_RATIO**round_index
        basis = placement.axes * spacing
        # A random shift of each lattice makes the subjects' errors independent, with mean 0.
        rng = np.random.default_rng(round_index)
        shifts = rng.random((len(density.subjects), axis_count))[subjects] - 0.5
        origin = placement.center + np.einsum("sab,sb->sa", basis, shifts)
        # A normal log density falls by ``max_log_density_drop`` at this many lattice steps from its mode.
        seed_spacing = spacing if axis_count == 1 else self.initial_spacing
        seed_radius = np.sqrt(2 * self.max_log_density_drop) / seed_spacing
        lattice = _grow_lattice(density, subjects, origin, basis, seed_radius, self.max_log_density_drop)
        log_weights = np.linalg.slogdet(basis)[1][lattice.group_index]
        moments, posterior_weights = compute_posterior_moments(lattice.evaluations, log_weights)

        node_counts = np.bincount(lattice.group_index)
        errors = _estimate_standard_errors(lattice, basis, moments, posterior_weights)
        errors[node_counts >= MAX_LATTICE_NODES] += TRUNCATION_ERROR
        tolerance = self._get_round_tolerance(round_index)
        is_too_large = (node_counts > MAX_REFINABLE_NODES) & (round_index > 0)
        # Refining until the error estimate is small selects underestimates, so a refined lattice reports no less
        # than the tolerance.
        error_floor = tolerance if round_index > 0 else tolerance / 3
        next_placement = NodePlacement(
            center=moments.mean,
            axes=compute_whitening_axes(moments.grad_eta_outer, MIN_LATTICE_EIGENVALUE),
            node_counts=np.minimum(node_counts * 2**axis_count, MAX_LATTICE_NODES),
            can_be_final=placement.can_be_final,
        )
        return IntegrationRound(
            evaluations=lattice.evaluations,
            log_weights=log_weights,
            posterior_weights=posterior_weights,
            moments=moments,
            standard_errors=np.hypot(errors, error_floor),
            is_final=(errors <= tolerance) | is_too_large,
            next_placement=next_placement,
        )

    def _get_round_tolerance(self, round_index: int) -> float:
        """Return the tolerance in round ``round_index``.

        Late rounds relax it: where the density has a kink, the error falls slowly and the last digits cost many nodes.
        """
        relaxed_tolerance = self.tolerance * 2.0 ** (round_index - STRICT_ROUND_INDEX)
        return max(self.tolerance, min(relaxed_tolerance, NONSMOOTH_TOLERANCE))


def _grow_lattice(
    density: JointDensity,
    subjects: IntArray,
    origin: FloatArray,
    basis: FloatArray,
    seed_radius: float,
    max_log_density_drop: float,
) -> _Lattice:
    """Return the lattices that a breadth-first search from the seed nodes reaches.

    Args:
        density: The density to evaluate at each node.
        subjects: The indices (subject,) of the subjects.
        origin: The position (subject, axis) of each lattice's point 0.
        basis: The lattice vectors (subject, axis, direction).
        seed_radius: The radius of the ball of seed nodes, in lattice steps.
        max_log_density_drop: A node's neighbors are added if its log density is within this of its subject's maximum.
    """
    subject_count, axis_count = origin.shape
    key_steps = _compute_key_strides(axis_count)
    if axis_count == 1:
        # Extra nodes on a line are cheap, and it would otherwise grow by only two nodes in each call of the density.
        key_steps = np.arange(1, 2 + int(seed_radius / 3))
    neighbor_offsets = np.outer([-1, 1], key_steps).ravel()

    frontier_keys = np.unique(_encode_keys(_list_seed_points(origin, basis, seed_radius)))
    visited_keys = frontier_keys[:0]  # sorted
    max_log_density = np.full(subject_count, -np.inf)
    node_counts = np.zeros(subject_count, dtype=int)
    layer_keys = []
    layer_evaluations = []
    while frontier_keys.size:
        group_index, lattice_points = _decode_keys(frontier_keys, axis_count)
        standard_eta = origin[group_index] + np.einsum("nab,nb->na", basis[group_index], lattice_points)
        evaluations = density(subjects[group_index], standard_eta)
        layer_keys.append(frontier_keys)
        layer_evaluations.append(evaluations)
        visited_keys = np.insert(visited_keys, np.searchsorted(visited_keys, frontier_keys), frontier_keys)
        np.maximum.at(max_log_density, group_index, evaluations.log_density)
        node_counts += np.bincount(group_index, minlength=subject_count)

        is_significant = evaluations.log_density > max_log_density[group_index] - max_log_density_drop
        has_capacity = (node_counts < MAX_LATTICE_NODES)[group_index]
        is_in_key_range = (np.abs(lattice_points) < KEY_OFFSET - seed_radius).all(axis=1)
        is_expanded = is_significant & has_capacity & is_in_key_range
        neighbor_keys = (frontier_keys[is_expanded, None] + neighbor_offsets).ravel()
        frontier_keys = _select_unvisited_keys(neighbor_keys, visited_keys)

    key_order = np.argsort(np.concatenate(layer_keys))
    fields = zip(*layer_evaluations, strict=True)
    sorted_evaluations = DensityEvaluations._make(np.concatenate(layers)[key_order] for layers in fields)
    return _Lattice(*_decode_keys(visited_keys, axis_count), sorted_evaluations)


def _list_seed_points(origin: FloatArray, basis: FloatArray, radius: float) -> IntArray:
    """Return the first points (subject, seed, axis) of the lattices with ``origin`` and ``basis``.

    They are a ball of ``radius`` steps, and probes for another mode: at the mirror image of ``origin``, and along each
    axis of the prior.
    """
    subject_count, axis_count = origin.shape
    cube = np.array(list(itertools.product(range(-int(radius), int(radius) + 1), repeat=axis_count)))
    ball = cube[(cube**2).sum(axis=1) <= radius**2]
    prior_probes = np.vstack([distance * np.eye(axis_count) for distance in MODE_PROBE_DISTANCES])
    probe_eta = np.insert(np.tile(prior_probes, (subject_count, 1, 1)), 0, -origin, axis=1)
    probe_points = np.rint((probe_eta - origin[:, None]) @ np.linalg.inv(basis).mT)
    probe_points = probe_points.clip(-KEY_OFFSET / 2, KEY_OFFSET / 2).astype(int)
    return np.hstack([np.broadcast_to(ball, (subject_count, *ball.shape)), probe_points])


def _compute_key_strides(axis_count: int) -> IntArray:
    """Return the change of a key for one lattice step along each of ``axis_count`` axes."""
    return 1 << (KEY_BITS_PER_AXIS * np.arange(axis_count))


def _encode_keys(lattice_points: IntArray) -> IntArray:
    """Return the keys (subject, node) of ``lattice_points`` (subject, node, axis)."""
    subject_count, _, axis_count = lattice_points.shape
    group_bits = np.arange(subject_count)[:, None] << (KEY_BITS_PER_AXIS * axis_count)
    return group_bits + (lattice_points + KEY_OFFSET) @ _compute_key_strides(axis_count)


def _decode_keys(keys: IntArray, axis_count: int) -> tuple[IntArray, IntArray]:
    """Return the subject's index in the batch (node,) and the lattice point (node, ``axis_count``) of ``keys``."""
    group_index = keys >> (KEY_BITS_PER_AXIS * axis_count)
    lattice_points = keys[:, None] // _compute_key_strides(axis_count) % (1 << KEY_BITS_PER_AXIS) - KEY_OFFSET
    return group_index, lattice_points


def _select_unvisited_keys(keys: IntArray, visited_keys: IntArray) -> IntArray:
    """Return the distinct ``keys`` that are not in the sorted array ``visited_keys``, in increasing order."""
    keys = np.sort(keys)
    is_distinct = np.diff(keys, prepend=-1) > 0
    is_unvisited = visited_keys[np.searchsorted(visited_keys[:-1], keys)] != keys
    return keys[is_distinct & is_unvisited]


def _estimate_standard_errors(
    lattice: _Lattice, basis: FloatArray, moments: PosteriorMoments, posterior_weights: FloatArray
) -> FloatArray:
    """Return the standard error (subject,) of each log-likelihood on ``lattice``, whose vectors are ``basis``.

    The trapezoid rule's error is the density's Fourier transform at the lattice's frequency. The mean gradient in
    ``moments``, which should be 0, is the same transform a quarter of a period later, so under a random shift its
    square estimates the error's variance. That estimate can be small at random. The transform at half the frequency,
    from ``posterior_weights`` with alternating signs, therefore sets a floor.
    """
    variance = ((np.einsum("sa,sab->sb", moments.grad_eta, basis) / (2 * np.pi)) ** 2).sum(axis=1)
    group_index = lattice.group_index
    lattice_gradient = np.einsum("na,nab->nb", lattice.evaluations.grad_eta, basis[group_index])
    axis_count = lattice.lattice_points.shape[1]
    nonzero_parities = np.array(list(itertools.product((0, 1), repeat=axis_count)))[1:]
    max_power = np.zeros(len(basis))
    for parity in nonzero_parities:
        signs = 1 - 2 * (lattice.lattice_points @ parity % 2)
        cosine_terms = posterior_weights * signs
        sine_terms = cosine_terms * (lattice_gradient @ parity) / (np.pi * parity.sum())
        power = np.bincount(group_index, cosine_terms) ** 2 + np.bincount(group_index, sine_terms) ** 2
        max_power = np.maximum(max_power, power)
    return np.sqrt(variance + (HALF_FREQUENCY_ERROR_FACTOR * max_power) ** 2)
