"""Parameter draws that follow the likelihood, even where it is far from normal.

A regular coordinate is drawn as normal. Every other coordinate has a `ProfilePath`: a standard normal draw selects the
node whose signed root of the delta OFV is nearest to it, and the regular coordinates follow that node. So 95% of the
draws lie in the profile interval, which is one-sided for an arm without events, and curved for an Emax model.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.model import ParameterSpace

MIN_POWER_EIGENVALUE = 1e-30  # keeps the negative and fractional powers of a singular matrix finite


class ProfilePath(NamedTuple):
    """The nodes of one coordinate's profile likelihood, in increasing order of that coordinate."""

    coordinate_index: int
    node_boundaries: FloatArray  # (node - 1,) the signed roots that separate consecutive nodes
    displacements: FloatArray  # (node, coordinate) from the estimates
    # (node, regular, regular): maps a deviation at the estimates to the equally likely deviation at the node.
    deviation_transforms: FloatArray
    delta_ofv: FloatArray  # (node,)
    center_index: int  # of the node at the estimates
    is_proper: bool  # whether the likelihood has a finite integral over this parameter

    def find_nodes(self, signed_roots: FloatArray) -> IntArray:
        """Return the index of the node that each of the standard normal ``signed_roots`` selects."""
        return np.searchsorted(self.node_boundaries, signed_roots)


class PathSide(NamedTuple):
    """The half of a sampler's path that is below or above the estimate."""

    path_index: int
    sign: int  # -1 or 1


@dataclass(frozen=True)
class ParameterSampler:
    """Maps standard normal draws to coordinates of ``space``, around the estimates ``center``."""

    space: ParameterSpace
    center: FloatArray  # (coordinate,)
    is_regular: BoolArray  # (coordinate,)
    covariance_root: FloatArray  # (regular, regular) of the regular coordinates, given the others
    paths: list[ProfilePath] = field(default_factory=list)
    # Pairs of sides that change the same quantity, so that their displacements cannot be added.
    conflicts: list[tuple[PathSide, PathSide]] = field(default_factory=list)

    def draw_values(self, draw_count: int, rng: np.random.Generator) -> FloatArray:
        """Return the values (``draw_count``, parameter) of all parameters, drawn with ``rng``."""
        normal_draws = _draw_stratified_normal(draw_count, len(self.covariance_root), rng)
        node_indices = self.draw_nodes(draw_count, rng)
        return self.space.compute_values(self.compute_coordinates(normal_draws, node_indices))

    def draw_nodes(self, draw_count: int, rng: np.random.Generator) -> IntArray:
        """Return node indices (``draw_count``, path), drawn with ``rng``.

        If a draw falls on two conflicting sides, the less extreme one is reset to the estimate.
        """
        signed_roots = _draw_stratified_normal(draw_count, len(self.paths), rng)
        is_reset = np.zeros(signed_roots.shape, dtype=bool)
        for first, second in self.conflicts:
            first_root = first.sign * signed_roots[:, first.path_index]
            second_root = second.sign * signed_roots[:, second.path_index]
            is_reset[:, first.path_index] |= (first_root > 0) & (first_root < second_root)
            is_reset[:, second.path_index] |= (second_root > 0) & (second_root < first_root)
        node_indices = np.zeros(signed_roots.shape, dtype=np.int64)
        for path_index, path in enumerate(self.paths):
            drawn_indices = path.find_nodes(signed_roots[:, path_index])
            node_indices[:, path_index] = np.where(is_reset[:, path_index], path.center_index, drawn_indices)
        return node_indices

    def compute_coordinates(self, normal_draws: FloatArray, node_indices: IntArray) -> FloatArray:
        """Return coordinates (draw, coordinate) for ``normal_draws`` (draw, regular), ``node_indices`` (draw, path)."""
        displacements = np.zeros((len(normal_draws), len(self.center)))
        displacements[:, self.is_regular] = normal_draws @ self.covariance_root.T
        # Each path was traced with the earlier paths' coordinates fixed, so their transforms act on its displacement.
        for path, drawn_indices in zip(self.paths[::-1], node_indices.T[::-1], strict=True):
            for node_index in np.unique(drawn_indices):
                block = np.ix_(drawn_indices == node_index, self.is_regular)
                displacements[block] = displacements[block] @ path.deviation_transforms[node_index].T
            displacements += path.displacements[drawn_indices]
        return self.center + displacements

    def sum_delta_ofv(self, node_indices: IntArray) -> FloatArray:
        """Return the sum (draw,) of the paths' own delta OFVs at ``node_indices`` (draw, path)."""
        total = np.zeros(len(node_indices))
        for path, drawn_indices in zip(self.paths, node_indices.T, strict=True):
            total += path.delta_ofv[drawn_indices]
        return total


def compute_matrix_power(matrix: FloatArray, power: float) -> FloatArray:
    """Return the symmetric positive semi-definite ``matrix`` raised to ``power``."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors * np.maximum(eigenvalues, MIN_POWER_EIGENVALUE) ** power @ eigenvectors.T


def _draw_stratified_normal(draw_count: int, dimension: int, rng: np.random.Generator) -> FloatArray:
    """Return a normal Latin hypercube (``draw_count``, ``dimension``), whose tails vary little with ``rng``."""
    strata = rng.random((draw_count, dimension)).argsort(axis=0)
    return ndtri((strata + rng.random((draw_count, dimension))) / draw_count)
