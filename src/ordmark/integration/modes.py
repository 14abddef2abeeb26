"""Each subject's conditional mode, by Newton's method on all subjects at once."""

from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.integration.density import JointDensity, compute_whitening_axes, symmetrize_matrices

MAX_MODE_ITERATIONS = 100
PRECISE_MODE_TOLERANCE = 1e-4  # in conditional SDs, for a mode that is reported or that Laplace's approximation uses
MODE_DIFFERENCE_STEP = 1e-5  # in conditional SDs
LOG_DENSITY_TOLERANCE = 1e-9  # the largest decrease of the log density with which a step is accepted
BACKTRACKING_DIVISOR = 4  # shortens a rejected step

# Curvatures are those of standard_eta, whose prior has a precision of 1.
MIN_DIFFERENCE_EIGENVALUE = 0.1  # limits the finite-difference step along a flat direction
MIN_NEWTON_EIGENVALUE = 1e-3  # limits the Newton step along a flat direction
STEP_NORM_RIDGE = 1e-2  # added to the precision in the convergence test, so that a step along a flat direction counts

SADDLE_CURVATURE = -0.5  # curvature along a whitened axis is -1 at a saddle point and 1 at a mode
SADDLE_ESCAPE_STEP = 0.3  # along that axis
MAX_STEP_FROM_ORIGIN = 1.5  # in prior SDs; elsewhere, a step may be longer by half the distance from the origin


class ConditionalModes(NamedTuple):
    """The mode of each subject's joint density. This is also the warm-start state of Gauss-Hermite quadrature."""

    standard_eta: FloatArray  # (subject, axis)
    log_density: FloatArray  # (subject,)
    precision: FloatArray  # (subject, axis, axis) minus the Hessian of the log density
    mode_jacobian: FloatArray  # (subject, axis, coordinate) the derivative of the mode

    def select_subjects(self, is_selected: BoolArray) -> "ConditionalModes":
        """Return the modes of the subjects for which ``is_selected`` (subject,) is true."""
        return ConditionalModes._make(field[is_selected] for field in self)


def find_conditional_modes(
    density: JointDensity,
    subjects: IntArray,
    initial_eta: FloatArray,
    initial_precision: FloatArray | None = None,
    *,
    tolerance: float,
) -> ConditionalModes:
    """Return the conditional modes. A subject's ``log_density`` is -inf if no point with a finite density was found.

    The Hessian comes from forward differences of the gradient, along axes that the previous Hessian whitens.

    Args:
        density: The density to maximize.
        subjects: The indices (subject,) of the subjects.
        initial_eta: The standardized effects (subject, axis) at which the search starts.
        initial_precision: An estimate (subject, axis, axis) of the precision there. The default is the prior's.
        tolerance: The search ends when the next step is shorter than this many conditional SDs. That step is taken.
    """
    subject_count, axis_count = initial_eta.shape
    if initial_precision is None:
        initial_precision = np.tile(np.eye(axis_count), (subject_count, 1, 1))
    modes = ConditionalModes(
        standard_eta=initial_eta.copy(),
        log_density=np.full(subject_count, -np.inf),
        precision=initial_precision.copy(),
        mode_jacobian=np.zeros((subject_count, axis_count, len(density.coordinates))),
    )
    steps = np.zeros_like(initial_eta)
    active = np.arange(subject_count)
    for _ in range(MAX_MODE_ITERATIONS):
        _try_newton_steps(density, subjects, active, modes, steps)

        # A subject whose density is 0 at its initial point restarts from the origin.
        undefined = active[np.isinf(modes.log_density[active])]
        restarted = undefined[modes.standard_eta[undefined].any(axis=1)]
        modes.standard_eta[undefined] = 0

        squared_norms = np.abs(np.einsum("sa,sab,sb->s", steps, modes.precision, steps))
        squared_norms += STEP_NORM_RIDGE * (steps**2).sum(axis=1)
        active = np.union1d(active[squared_norms[active] > tolerance**2], restarted)
        if not active.size:
            modes.standard_eta[:] += steps
            break
    return modes


def _try_newton_steps(
    density: JointDensity, subjects: IntArray, active: IntArray, modes: ConditionalModes, steps: FloatArray
) -> None:
    """Try ``steps`` (subject, axis) for the indices ``active`` of ``subjects``, updating it and ``modes`` in place.

    A step that does not lower ``density`` is taken and replaced by the next Newton step. Any other step is shortened.
    """
    difference_axes = compute_whitening_axes(modes.precision[active], MIN_DIFFERENCE_EIGENVALUE)
    offsets = MODE_DIFFERENCE_STEP * difference_axes.mT  # (subject, direction, axis)
    trial_eta = modes.standard_eta[active] + steps[active]
    # Node 0 is the trial point itself.
    evaluations = density.evaluate_at_offsets(subjects[active], trial_eta, np.insert(offsets, 0, 0, axis=1))
    is_accepted = evaluations.log_density[:, 0] > modes.log_density[active] - LOG_DENSITY_TOLERANCE
    steps[active[~is_accepted]] /= BACKTRACKING_DIVISOR

    accepted = active[is_accepted]
    inverse_offsets = np.linalg.inv(offsets[is_accepted])
    grad_eta = evaluations.grad_eta[is_accepted]
    grad_params = evaluations.grad_params[is_accepted]
    precision = -symmetrize_matrices(inverse_offsets @ (grad_eta[:, 1:] - grad_eta[:, :1]))
    axes = compute_whitening_axes(precision, MIN_NEWTON_EIGENVALUE)
    modes.standard_eta[accepted] = trial_eta[is_accepted]
    modes.log_density[accepted] = evaluations.log_density[is_accepted, 0]
    modes.precision[accepted] = precision
    modes.mode_jacobian[accepted] = axes @ axes.mT @ inverse_offsets @ (grad_params[:, 1:] - grad_params[:, :1])
    steps[accepted] = _compute_newton_steps(modes.standard_eta[accepted], grad_eta[:, 0], precision, axes)


def _compute_newton_steps(
    standard_eta: FloatArray, gradient: FloatArray, precision: FloatArray, axes: FloatArray
) -> FloatArray:
    """Return the Newton steps ``axes @ axes.T @ gradient`` from ``standard_eta``, limited in length.

    Where ``precision`` has a negative eigenvalue, the step is extended uphill along it, to leave the saddle point.
    """
    steps = np.einsum("sab,scb,sc->sa", axes, axes, gradient)
    lowest_axis = axes[..., 0]  # that of the lowest eigenvalue
    is_saddle = np.einsum("sa,sab,sb->s", lowest_axis, precision, lowest_axis) < SADDLE_CURVATURE
    uphill_sign = np.copysign(1, (lowest_axis * gradient).sum(axis=1))
    steps += SADDLE_ESCAPE_STEP * np.where(is_saddle, uphill_sign, 0)[:, None] * lowest_axis
    max_lengths = MAX_STEP_FROM_ORIGIN + np.linalg.norm(standard_eta, axis=1) / 2
    return steps * (max_lengths / np.maximum(np.linalg.norm(steps, axis=1), max_lengths))[:, None]
