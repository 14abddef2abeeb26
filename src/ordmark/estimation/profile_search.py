"""Choosing the nodes on one side of a profile likelihood, for profile intervals and for parameter draws.

Nodes are spaced by their root, ``sqrt(delta OFV)``, which is nearly linear in the profiled coordinate.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

PROFILE_ROOT_STEP = 0.75  # the intended increase of the root from one node to the next
NEGLIGIBLE_ROOT_CHANGE = 0.02  # a profile is flat while its root increases by no more than this
MIN_ROOT_INCREASE = 1e-9  # replaces an increase that is 0 or negative, as a divisor
STEP_RATIO_LIMITS = (0.5, 2)  # on the ratio of one step to the previous step
MAX_PROFILE_EXTENSIONS = 40
MAX_PROFILE_REFINEMENTS = 30
RELATIVE_BRACKET_WIDTH = 1e-6  # a narrower bracket is taken to contain a discontinuity of the root

ResultT = TypeVar("ResultT")


class ProfileNode(NamedTuple, Generic[ResultT]):
    """The best fit with the profiled coordinate fixed at ``distance`` from its estimate."""

    distance: float
    root_delta_ofv: float  # inf where the model is undefined
    result: ResultT


@dataclass
class ProfileSide(Generic[ResultT]):
    """The ``nodes`` on one side of an estimate, sorted by distance. The first is the estimate itself.

    ``optimize_node(distance, nodes)`` optimizes the other parameters at ``distance``, given the nodes so far.
    """

    optimize_node: Callable[[float, list[ProfileNode[ResultT]]], ProfileNode[ResultT]]
    nodes: list[ProfileNode[ResultT]] = field(default_factory=list)

    def extend_to_root(
        self, target_root: float, *, first_step: float, max_step: float, max_flat_distance: float
    ) -> None:
        """Add nodes outwards, adapting the step so that the root increases by about `PROFILE_ROOT_STEP` each time.

        Args:
            target_root: The root at which to stop.
            first_step: The distance from the last node to the first new one.
            max_step: The largest distance between consecutive nodes.
            max_flat_distance: The distance after which to stop if the profile is flat.
        """
        step = first_step
        flat_start = self.nodes[-1]
        for _ in range(MAX_PROFILE_EXTENSIONS):
            last_node = self.nodes[-1]
            flat_distance = last_node.distance - flat_start.distance
            if last_node.root_delta_ofv >= target_root or flat_distance >= max_flat_distance:
                return
            step = min(step, max_step)
            node = self._add_node(last_node.distance + step)
            if node.root_delta_ofv > flat_start.root_delta_ofv + NEGLIGIBLE_ROOT_CHANGE:
                flat_start = node
            root_increase = max(node.root_delta_ofv - last_node.root_delta_ofv, MIN_ROOT_INCREASE)
            step *= float(np.clip(PROFILE_ROOT_STEP / root_increase, *STEP_RATIO_LIMITS))

    def find_crossing(self, target_root: float, tolerance: float) -> float | None:
        """Return the distance at which the root first reaches ``target_root``, or None if no node reaches it.

        Adds nodes until one has a root within ``tolerance`` of the target, or the root is seen to jump across it.
        """
        reaching_indices = [index for index, node in enumerate(self.nodes) if node.root_delta_ofv >= target_root]
        if not reaching_indices:
            return None
        inner = self.nodes[reaching_indices[0] - 1]
        outer = self.nodes[reaching_indices[0]]
        for refinement_index in range(MAX_PROFILE_REFINEMENTS):
            width = outer.distance - inner.distance
            fraction = (target_root - inner.root_delta_ofv) / (outer.root_delta_ofv - inner.root_delta_ofv)
            is_close = min(target_root - inner.root_delta_ofv, outer.root_delta_ofv - target_root) < tolerance
            if is_close or width < RELATIVE_BRACKET_WIDTH * outer.distance:
                return inner.distance + fraction * width
            # Interpolation alone stalls where the root is far from linear, so every second node bisects the bracket.
            if refinement_index % 2 == 1 or np.isinf(outer.root_delta_ofv):
                fraction = 0.5
            node = self._add_node(inner.distance + fraction * width)
            if node.root_delta_ofv < target_root:
                inner = node
            else:
                outer = node
        return (inner.distance + outer.distance) / 2

    def _add_node(self, distance: float) -> ProfileNode[ResultT]:
        """Optimize the node at ``distance``, insert it in order, and return it."""
        new_node = self.optimize_node(distance, self.nodes)
        self.nodes.append(new_node)
        self.nodes.sort(key=lambda node: node.distance)
        return new_node
