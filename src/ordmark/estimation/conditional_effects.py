"""Draws of each subject's random effects, conditional on its observations."""

import numpy as np

from ordmark.arrays import FloatArray
from ordmark.estimation.context import EstimationContext
from ordmark.integration import (
    POSTERIOR_WEIGHT_COLUMN,
    STANDARD_ETA_COLUMNS,
    MarginalLikelihood,
    build_integrator_stages,
    get_node_state,
)
from ordmark.model import ParameterSpace
from ordmark.spec import Method

EFFECT_DRAW_MESH_TOLERANCE = 1e-3  # of the time mesh for rates that vary between visits


def draw_conditional_effects(
    context: EstimationContext, space: ParameterSpace, draw_count: int, offsets: FloatArray
) -> tuple[MarginalLikelihood, FloatArray]:
    """Return the marginal likelihood, and standardized effects (subject, draw, axis) from each subject's posterior.

    The draws are a systematic resample of the subject's integration nodes.

    Args:
        context: The problem whose observations condition the effects.
        space: The parameter space, whose initial values are used.
        draw_count: The number of draws for each subject.
        offsets: A uniform draw (subject,) on [0, 1), at which each subject's systematic resample starts.
    """
    integrator = build_integrator_stages(Method(), context.likelihood, space).intermediate
    coordinates = space.compute_initial_coordinates()
    point = context.compute_marginal_likelihood(integrator, coordinates, EFFECT_DRAW_MESH_TOLERANCE)
    axis_count = len(space.active_effect_indices)
    draws = np.zeros((len(point.log_likelihood), draw_count, axis_count))
    if axis_count == 0:
        return point, draws
    for subject_index, node_table in enumerate(get_node_state(point).node_tables):
        cumulative_weights = np.cumsum(node_table[:, POSTERIOR_WEIGHT_COLUMN])
        quantiles = (np.arange(draw_count) + offsets[subject_index]) / draw_count
        node_indices = np.searchsorted(cumulative_weights / cumulative_weights[-1], quantiles)
        draws[subject_index] = node_table[node_indices, STANDARD_ETA_COLUMNS]
    return point, draws
