"""The mesh of the commutator-free Magnus method of order 4, for rates that vary within a subinterval.

With Q_1 and Q_2 the generators at the two Gauss points of a step of length h, the step's transition matrix is

    exp(h/2 (Q_1 + c (Q_1 - Q_2))) exp(h/2 (Q_2 + c (Q_2 - Q_1))),    c = 1 / sqrt(3) - 1 / 2

Each factor is a *node*, and the other factor of its step is its *partner*. The likelihood treats a node as an ordinary
subinterval of duration h/2.
"""

import numpy as np

from ordmark.arrays import Array, ArrayNamespace, BoolArray, FloatArray, IntArray, expand_counts
from ordmark.expressions import END_TIME_INPUT, EVALUATION_TIME_INPUT, START_TIME_INPUT, TIME_INPUT, Formulas
from ordmark.model import Subintervals

GAUSS_POINTS = 0.5 + np.array([-1, 1]) * 3**0.5 / 6  # of the two-point Gauss-Legendre rule on [0, 1]
MAGNUS_COEFFICIENT = 3**-0.5 - 0.5  # c
# From this many steps, the mesh is graded toward both ends. Fast changes occur there: just after a dose, or within a
# few MET of the score.
MIN_GRADED_MESH_STEPS = 16
GEOMETRIC_START_STEPS = 6  # extra steps into which the first step is divided where the start is refined
GEOMETRIC_START_RATIO = 4.0  # between the end times of consecutive extra steps


def combine_magnus_rates(xp: ArrayNamespace, own: Array, partner: Array) -> Array:
    """Return the rates ``own + c (own - partner)`` of a node's exponential, clipped at 0."""
    return xp.maximum(own + MAGNUS_COEFFICIENT * (own - partner), 0)


def compute_partner_offsets(nodes: Subintervals) -> IntArray:
    """Return the index of each partner relative to its node in ``nodes``: 1 or -1, or 0 where the duration is 0."""
    has_duration = nodes.duration > 0
    is_first_of_pair = np.cumsum(has_duration) % 2 == 1
    return np.where(has_duration, np.where(is_first_of_pair, 1, -1), 0)


def compute_mesh_fractions(step_counts: IntArray, refine_start: BoolArray) -> tuple[IntArray, FloatArray]:
    """Divide subintervals into mesh steps.

    Args:
        step_counts: The number of steps (subinterval,). A subinterval with 0 is kept as a single step.
        refine_start: Whether (subinterval,) to divide the first step geometrically.

    Returns:
        The subinterval index (step,), and the fractions (2, step) of its duration at which the step starts and ends.
    """
    extra_counts = np.where(refine_start & (step_counts > 0), GEOMETRIC_START_STEPS, 0)
    subinterval_index, step_number = expand_counts(np.maximum(step_counts, 1) + extra_counts)
    regular_count = step_counts[subinterval_index]
    extra_count = extra_counts[subinterval_index]

    # The regular steps end at edges 1, 2, ... The extra steps end at edges 0, -1, ..., inside the first regular step.
    edges = step_number - extra_count + np.array([[0], [1]])
    uniform_fractions = np.maximum(edges, 1) / np.maximum(regular_count, 1)
    graded_fractions = (1 - np.cos(np.pi * uniform_fractions)) / 2
    fractions = np.where(regular_count >= MIN_GRADED_MESH_STEPS, graded_fractions, uniform_fractions)
    fractions *= GEOMETRIC_START_RATIO ** np.minimum(edges - 1, 0)
    is_first_edge = edges == -extra_count
    return subinterval_index, np.where(is_first_edge, 0.0, fractions)


def build_magnus_nodes(
    formulas: Formulas, subintervals: Subintervals, step_counts: IntArray, refine_start: BoolArray
) -> Subintervals:
    """Return ``subintervals`` with each mesh step replaced by its two nodes.

    Args:
        formulas: The predictors, whose time inputs are set to those of each node.
        subintervals: The subintervals to divide.
        step_counts: The number of steps (subinterval,). A subinterval with 0 is kept as a single node.
        refine_start: Whether (subinterval,) to divide the first step geometrically.
    """
    subinterval_index, step_fractions = compute_mesh_fractions(step_counts, refine_start)
    node_counts = np.where(step_counts[subinterval_index] > 0, len(GAUSS_POINTS), 1)
    step_index, gauss_index = expand_counts(node_counts)
    nodes = subintervals.select_subintervals(subinterval_index[step_index])
    fractions = step_fractions[:, step_index]

    if START_TIME_INPUT in formulas.inputs:
        subinterval_start = nodes.inputs[formulas.inputs.index(START_TIME_INPUT)]
    else:
        subinterval_start = nodes.evaluation_time - nodes.duration
    step_start, step_end = subinterval_start + nodes.duration * fractions
    node_time = np.minimum(step_start + (step_end - step_start) * GAUSS_POINTS[gauss_index], nodes.evaluation_time)

    for time_input, times in (
        (TIME_INPUT, node_time),
        (EVALUATION_TIME_INPUT, node_time),
        (START_TIME_INPUT, step_start),
        (END_TIME_INPUT, step_end),
    ):
        nodes.inputs[[leaf == time_input for leaf in formulas.inputs]] = times
    return nodes._replace(evaluation_time=node_time, duration=nodes.duration * (fractions[1] - fractions[0]) / 2)
