"""Estimation coordinates in which nearly collinear terms, such as YEAR and its square, are orthogonal.

`ParameterScaling` gives each coordinate a scale. This module supplies the off-diagonal part of that scaling: the QR
reparameterization of the Jacobian of the links. It is a change of coordinates, so the optimizer, the Hessian, the
identifiability checks and the parameter draws all work in it, and results are mapped back to the model's parameters.
"""

from dataclasses import replace

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.errors import ModelError, format_list
from ordmark.estimation.context import EstimationContext
from ordmark.estimation.scaling import ParameterScaling
from ordmark.expressions import Name
from ordmark.model import EstimationProblem, ParameterSpace

MAX_JACOBIAN_ROWS = 20_000  # any basis is valid, so a subsample of the rows can only cost conditioning
LINEARITY_TOLERANCE = 1e-4  # on the link scale, after a step of one coordinate scale

# Thresholds for the norm of a column's residual, relative to the norm of the column.
COLLINEAR_RESIDUAL = 0.1  # above it, diagonal scaling is good enough
MIN_BOUNDED_RESIDUAL = 1e-5  # below it, the optimum cannot be found with diagonal scaling alone
ROUNDING_RESIDUAL = 1e-11  # below it, the column is an exact combination of earlier ones


def orthogonalize_space(
    context: EstimationContext, space: ParameterSpace, *, validate_bounds: bool = False
) -> ParameterSpace:
    """Return ``space`` with a basis that orthogonalizes the collinear coefficients in the predictors of ``context``.

    With ``validate_bounds``, raises `ModelError` if such a coefficient has bounds. Use that at initial values only: at
    estimates such as an ED50 of 0, the terms of a valid model can be collinear.
    """
    space = replace(space, basis=None, cancellation_factor=1.0)
    jacobian = _LinkJacobian(ParameterScaling(context, space))
    coordinates = space.compute_initial_coordinates()
    indices = jacobian.find_coefficients()
    columns = jacobian.compute_columns(coordinates, indices)
    if validate_bounds:
        is_linear = ~find_nonlinear_parameters(context.problem, space)[indices]
        jacobian.validate_bounded_coefficients(indices[is_linear], columns[is_linear])
    basis, _ = jacobian.compute_basis(indices, columns)
    if basis is None:
        return space

    linear_indices = jacobian.select_linear_coefficients(coordinates, indices)
    # With the linear coefficients at 0, no large terms cancel, so the columns are exact to rounding error.
    unbounded_indices = linear_indices[~space.is_bounded[linear_indices]]
    coordinates[unbounded_indices] = 0
    linear_columns = jacobian.compute_columns(coordinates, linear_indices)
    basis, cancellation_factor = jacobian.compute_basis(linear_indices, linear_columns)
    return replace(space, basis=basis, cancellation_factor=cancellation_factor)


def find_nonlinear_parameters(problem: EstimationProblem, space: ParameterSpace) -> BoolArray:
    """Return whether each free parameter of ``space`` is in an ODE of ``problem``, or is nonlinear in a predictor."""
    is_nonlinear = np.zeros(len(space.free_names), dtype=bool)
    for index, name in enumerate(space.free_names):
        for term in problem.terms:
            ode_system = term.program.ode_system
            predictors = term.program.predictors
            if ode_system is not None and name in ode_system.params_and_etas:
                is_nonlinear[index] = True
            elif name in predictors.params_and_etas:
                get_degree = predictors.make_degree_function([Name(name)])
                is_nonlinear[index] |= max(map(get_degree, predictors.expressions)) > 1
    return is_nonlinear


class _LinkJacobian:
    """Finite differences of a subsample of the links of ``scaling``, over one scale of each coordinate.

    A column is the change of the links for one coordinate. Arrays of columns have the shape (coordinate, link).
    """

    def __init__(self, scaling: ParameterScaling) -> None:
        self.scaling = scaling
        self.space = scaling.space
        coordinates = self.space.compute_initial_coordinates()
        self.steps = np.diag(scaling.compute_scales(coordinates))
        link_count = len(scaling.compute_links(coordinates))
        rng = np.random.default_rng(0)
        self.link_indices = np.sort(rng.choice(link_count, min(link_count, MAX_JACOBIAN_ROWS), replace=False))
        self.intercepts = scaling.find_intercepts(coordinates)

    def find_coefficients(self) -> IntArray:
        """Return the indices of the coordinates that formulas use, other than intercepts. Bounded ones come first."""
        is_coefficient = self.scaling.is_in_formula.copy()
        for direction, _ in self.intercepts:
            is_coefficient &= direction == 0
        indices = np.flatnonzero(is_coefficient)
        return indices[np.argsort(~self.space.is_bounded[indices], kind="stable")]

    def compute_columns(self, coordinates: FloatArray, indices: IntArray) -> FloatArray:
        """Return the columns of ``indices`` at ``coordinates``, with 0 where a link is not finite."""
        base_links = self._compute_links(coordinates)
        columns = np.zeros((len(indices), len(base_links)))
        with np.errstate(invalid="ignore"):
            for column, index in zip(columns, indices, strict=True):
                column[:] = self._compute_links(coordinates + self.steps[index]) - base_links
        return np.nan_to_num(columns, posinf=0, neginf=0)

    def select_linear_coefficients(self, coordinates: FloatArray, indices: IntArray) -> IntArray:
        """Return those of ``indices`` in which the links are jointly linear around ``coordinates``.

        Such a column is unchanged by a step in its own coordinate, and by a step in all of them together.
        """
        columns = self.compute_columns(coordinates, indices)
        shifted_columns = [self.compute_columns(coordinates + self.steps[index], index[None])[0] for index in indices]
        is_linear = _match_columns(columns, np.array(shifted_columns))
        indices = indices[is_linear]
        jointly_shifted_columns = self.compute_columns(coordinates + self.steps[indices].sum(axis=0), indices)
        return indices[_match_columns(columns[is_linear], jointly_shifted_columns)]

    def validate_bounded_coefficients(self, indices: IntArray, columns: FloatArray) -> None:
        """Raise `ModelError` if one of the linear coefficients ``indices`` has bounds and nearly collinear ``columns``.

        A bounded coefficient is not linear in its coordinate, so no basis can orthogonalize it.
        """
        is_bounded = self.space.is_bounded[indices]
        if len(indices) < 2 or not is_bounded.any():
            return
        intercept_columns = [is_shifted[self.link_indices] for _, is_shifted in self.intercepts]
        columns = np.vstack([columns, *intercept_columns])
        columns /= np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), np.finfo(float).tiny)
        singular_vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
        is_near_zero = (singular_values > ROUNDING_RESIDUAL) & (singular_values < MIN_BOUNDED_RESIDUAL)
        is_involved = (np.abs(singular_vectors[: len(indices), is_near_zero]) > COLLINEAR_RESIDUAL).any(axis=1)
        names = [self.space.free_names[index] for index in indices[is_involved & is_bounded]]
        if names:
            raise ModelError(
                f"[parameters] {format_list(names)}",
                "its term is nearly collinear with others, as YEAR**2 is with YEAR, and such a coefficient cannot be "
                "estimated within bounds. Remove the bounds, or centre the covariate, as in (YEAR - 2020)**2.",
            )

    def compute_basis(self, indices: IntArray, columns: FloatArray) -> tuple[FloatArray | None, float]:
        """Return the basis from Gram-Schmidt on the intercepts and then on the ``columns`` of ``indices``.

        The basis is None if it is the identity. The second result is the cancellation factor: the largest ratio of the
        norm of an orthogonalized column to the norm of its residual.
        """
        basis = np.eye(len(self.steps))
        cancellation_factor = 1.0
        gram_schmidt = _GramSchmidt(link_count=len(self.link_indices), coordinate_count=len(basis))
        for direction, is_shifted in self.intercepts:
            gram_schmidt.add_column(is_shifted[self.link_indices].astype(float), direction)
        for index, column in zip(indices, columns, strict=True):
            step = self.steps[index]
            residual_norm, residual_step = gram_schmidt.add_column(column, step)
            norm = np.linalg.norm(column)
            if not self.space.is_bounded[index] and residual_norm < COLLINEAR_RESIDUAL * norm:
                basis[:, index] = residual_step / step[index]
                cancellation_factor = max(cancellation_factor, float(norm / residual_norm))
        if cancellation_factor == 1:
            return None, cancellation_factor
        return basis, cancellation_factor

    def _compute_links(self, coordinates: FloatArray) -> FloatArray:
        """Return the subsample of the links at ``coordinates``."""
        return self.scaling.compute_links(coordinates)[self.link_indices]


class _GramSchmidt:
    """Orthonormal changes of ``link_count`` links, each with the step in ``coordinate_count`` coordinates behind it."""

    def __init__(self, link_count: int, coordinate_count: int) -> None:
        self.link_axes = np.zeros((0, link_count))
        self.coordinate_axes = np.zeros((0, coordinate_count))

    def add_column(self, column: FloatArray, step: FloatArray) -> tuple[float, FloatArray]:
        """Orthogonalize ``column``, which ``step`` causes. Return the residual's norm, and the step that causes it."""
        norm = np.linalg.norm(column)
        if norm == 0:
            return 0.0, step
        loadings = self.link_axes @ column
        loadings += self.link_axes @ (column - loadings @ self.link_axes)  # a second pass removes the rounding error
        residual = column - loadings @ self.link_axes
        residual_norm = float(np.linalg.norm(residual))
        if residual_norm > ROUNDING_RESIDUAL * norm:
            residual_step = step - loadings @ self.coordinate_axes
            self.link_axes = np.vstack([self.link_axes, residual / residual_norm])
            self.coordinate_axes = np.vstack([self.coordinate_axes, residual_step / residual_norm])
            return residual_norm, residual_step
        # A redundant column keeps its last component, so that the identifiability check finds the ridge.
        last_index = np.flatnonzero(np.abs(loadings) > ROUNDING_RESIDUAL * norm)[-1]
        return abs(loadings[last_index]), step - loadings[:last_index] @ self.coordinate_axes[:last_index]


def _match_columns(first: FloatArray, second: FloatArray) -> BoolArray:
    """Return whether each column is the same in ``first`` and ``second`` (coordinate, link)."""
    return np.abs(first - second).max(axis=1, initial=0) < LINEARITY_TOLERANCE
