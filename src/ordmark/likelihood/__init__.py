"""The conditional likelihood and its gradient, for pairs of a subject and its random effects."""

from ordmark.likelihood.conditional import ConditionalLikelihood
from ordmark.likelihood.mesh_refinement import MESH_TOLERANCE
from ordmark.likelihood.term import TermInputs

__all__ = ["MESH_TOLERANCE", "ConditionalLikelihood", "TermInputs"]
