"""Compiled numerical methods: matrix exponentials, Magnus steps and ODE solvers, and their runtime."""

from ordmark.numerics.compilation import compile_function
from ordmark.numerics.gauss_rules import compute_gauss_rules, compute_recurrence_coefficients
from ordmark.numerics.magnus import (
    GAUSS_POINTS,
    build_magnus_nodes,
    combine_magnus_rates,
    compute_mesh_fractions,
    compute_partner_offsets,
)
from ordmark.numerics.runtime import run_in_threads, run_pipelined, to_device, use_jax_settings
from ordmark.numerics.squaring import propagate_by_squaring
from ordmark.numerics.state_solver import (
    STEP_DOSES_OFFSET,
    STEP_DURATION_FIELD,
    STEP_END_FIELD,
    STEP_RESET_FIELD,
    OdeSolver,
    OdeTrajectorySolver,
)
from ordmark.numerics.uniformization import (
    MAX_SERIES_TERMS,
    PropagationResult,
    compute_inflow,
    compute_series_length,
    propagate_by_uniformization,
)

__all__ = [
    "GAUSS_POINTS",
    "MAX_SERIES_TERMS",
    "STEP_DOSES_OFFSET",
    "STEP_DURATION_FIELD",
    "STEP_END_FIELD",
    "STEP_RESET_FIELD",
    "OdeSolver",
    "OdeTrajectorySolver",
    "PropagationResult",
    "build_magnus_nodes",
    "combine_magnus_rates",
    "compile_function",
    "compute_gauss_rules",
    "compute_inflow",
    "compute_mesh_fractions",
    "compute_partner_offsets",
    "compute_recurrence_coefficients",
    "compute_series_length",
    "propagate_by_squaring",
    "propagate_by_uniformization",
    "run_in_threads",
    "run_pipelined",
    "to_device",
    "use_jax_settings",
]
