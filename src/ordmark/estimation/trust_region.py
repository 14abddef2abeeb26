"""The linear algebra of a trust-region quasi-Newton method (Nocedal and Wright, 2006, chapters 4, 6 and 18)."""

from typing import NamedTuple

import numpy as np

from ordmark.arrays import FloatArray

MIN_HESSIAN_EIGENVALUE = 1e-5  # in OFV per scale squared; keeps the Newton step finite in a flat direction
MIN_RECIPROCAL_CONDITION = 1e-14  # below this ratio to the largest eigenvalue, an eigenvalue is rounding error
MIN_SUBPROBLEM_EIGENVALUE = 1e-30  # avoids a division by zero
MAX_SUBPROBLEM_ITERATIONS = 50
MAX_STEP_TO_RADIUS_RATIO = 1.01  # the subproblem is solved to 1% of the radius

MIN_CURVATURE_RATIO = 0.1  # Powell's damping keeps at least this proportion of the curvature along a step

INITIAL_RADIUS = 2.0
MIN_RADIUS = 1e-7  # a search whose radius falls below this has stalled
SHRINK_BELOW_RATIO = 0.1  # of the actual decrease to the predicted one
GROW_ABOVE_RATIO = 0.5
RADIUS_SHRINK_DIVISOR = 3
RADIUS_GROWTH_FACTOR = 2.5


class QuadraticModel(NamedTuple):
    """The change of the objective over a step p, approximated by ``gradient @ p + p @ hessian @ p / 2``."""

    gradient: FloatArray  # (coordinate,)
    hessian: FloatArray  # (coordinate, coordinate), positive definite

    def predict_decrease(self, step: FloatArray) -> float:
        """Return the decrease of the objective over ``step``."""
        return float(-(self.gradient + self.hessian @ step / 2) @ step)

    def compute_newton_decrease(self) -> float:
        """Return the decrease at the model's minimum: ``gradient @ inv(hessian) @ gradient / 2``."""
        return float(self.gradient @ np.linalg.solve(self.hessian, self.gradient) / 2)

    def minimize_within(self, radius: float) -> FloatArray:
        """Return the step p that minimizes the model subject to ``|p| <= radius``.

        The step is ``-inv(hessian + damping I) @ gradient``. The damping is 0 if that step is short enough, and
        otherwise solves the secular equation ``1 / |p| = 1 / radius`` by Newton's method.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(self.hessian)
        eigenvalues = np.maximum(eigenvalues, MIN_SUBPROBLEM_EIGENVALUE)
        rotated_gradient = eigenvectors.T @ self.gradient
        damping = 0.0
        for _ in range(MAX_SUBPROBLEM_ITERATIONS):
            rotated_step = rotated_gradient / (eigenvalues + damping)
            length = np.linalg.norm(rotated_step)
            if length < MAX_STEP_TO_RADIUS_RATIO * radius:
                break
            sensitivity = rotated_step @ (rotated_step / (eigenvalues + damping))
            damping += (length / radius - 1) * length**2 / sensitivity
        return -eigenvectors @ rotated_step


def make_positive_definite(matrix: FloatArray) -> FloatArray:
    """Return the symmetric ``matrix`` with each eigenvalue replaced by its absolute value, or by a floor."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    magnitudes = np.abs(eigenvalues)
    floor = max(MIN_HESSIAN_EIGENVALUE, MIN_RECIPROCAL_CONDITION * magnitudes.max(initial=0))
    return eigenvectors * np.maximum(magnitudes, floor) @ eigenvectors.T


def update_bfgs(hessian: FloatArray, step: FloatArray, gradient_change: FloatArray) -> FloatArray:
    """Return ``hessian`` corrected so that ``hessian @ step`` equals ``gradient_change``.

    Where the observed curvature along the step is small or negative, Powell's damping blends ``gradient_change`` with
    the predicted change, so that the result stays positive definite.
    """
    predicted_change = hessian @ step
    predicted_curvature = step @ predicted_change
    observed_curvature = step @ gradient_change
    if predicted_curvature <= 0:
        if observed_curvature > 0:
            return hessian + np.outer(gradient_change, gradient_change) / observed_curvature
        return hessian
    if observed_curvature < MIN_CURVATURE_RATIO * predicted_curvature:
        weight = (1 - MIN_CURVATURE_RATIO) * predicted_curvature / (predicted_curvature - observed_curvature)
        gradient_change = weight * gradient_change + (1 - weight) * predicted_change
    predicted_term = np.outer(predicted_change, predicted_change) / predicted_curvature
    observed_term = np.outer(gradient_change, gradient_change) / (step @ gradient_change)
    return hessian - predicted_term + observed_term


def update_radius(radius: float, step_length: float, actual_decrease: float, predicted_decrease: float) -> float:
    """Return the next ``radius``, after a step of ``step_length``.

    It grows if ``actual_decrease`` is near ``predicted_decrease``, and shrinks if it is far below it or is NaN.
    """
    if not actual_decrease > SHRINK_BELOW_RATIO * predicted_decrease:
        return step_length / RADIUS_SHRINK_DIVISOR
    if actual_decrease > GROW_ABOVE_RATIO * predicted_decrease:
        return max(radius, RADIUS_GROWTH_FACTOR * step_length)
    return radius
