"""The marginal likelihood: integrating the random effects out of the conditional likelihood."""

from ordmark.integration.adaptive import (
    POSTERIOR_WEIGHT_COLUMN,
    STANDARD_ETA_COLUMNS,
    AdaptiveIntegrator,
    get_node_state,
)
from ordmark.integration.density import JointDensity, compute_whitening_axes, symmetrize_matrices
from ordmark.integration.integrator import Integrator, MarginalLikelihood
from ordmark.integration.modes import PRECISE_MODE_TOLERANCE, ConditionalModes, find_conditional_modes
from ordmark.integration.stages import IntegratorStages, build_integrator_stages

__all__ = [
    "POSTERIOR_WEIGHT_COLUMN",
    "PRECISE_MODE_TOLERANCE",
    "STANDARD_ETA_COLUMNS",
    "AdaptiveIntegrator",
    "ConditionalModes",
    "Integrator",
    "IntegratorStages",
    "JointDensity",
    "MarginalLikelihood",
    "build_integrator_stages",
    "compute_whitening_axes",
    "find_conditional_modes",
    "get_node_state",
    "symmetrize_matrices",
]
