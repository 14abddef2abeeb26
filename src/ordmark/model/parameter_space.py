"""The map between parameter values and the unconstrained coordinates in which they are estimated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray
from ordmark.spec import ParameterRole

BOUND_OFFSET = 1e-3  # how far inside its bound an initial value on that bound is placed
CANCELLATION_TOLERANCE = 0.01  # a sum below this proportion of its terms' absolute sum counts as 0
JACOBIAN_STEP = 1e-5  # of the central difference in the unconstrained value of a bounded parameter
VARIANCE_TOLERANCE = 1e-12  # a conditional variance that is negative by less than this is a rounding error


def constrain_values(unconstrained: FloatArray, lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Map ``unconstrained`` values x into the intervals from ``lower`` to ``upper``.

    The result is x without bounds, ``lower + exp(x)`` or ``upper - exp(-x)`` with one bound, and
    ``lower + (upper - lower) / (1 + exp(-x))`` with two.
    """
    with np.errstate(all="ignore"):
        two_sided = lower + (upper - lower) / (1 + np.exp(-unconstrained))
        one_sided = np.where(np.isfinite(lower), lower + np.exp(unconstrained), upper - np.exp(-unconstrained))
    has_two_bounds = np.isfinite(upper - lower)
    is_unbounded = np.isinf(lower) & np.isinf(upper)
    return np.where(has_two_bounds, two_sided, np.where(is_unbounded, unconstrained, one_sided))


def unconstrain_values(values: FloatArray, lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Map ``values`` between ``lower`` and ``upper`` to the real line. This inverts `constrain_values`."""
    with np.errstate(all="ignore"):
        lower_distance = np.where(np.isfinite(lower), values - lower, 1)
        upper_distance = np.where(np.isfinite(upper), upper - values, 1)
        log_ratio = np.log(lower_distance / upper_distance)
    return np.where(np.isfinite(lower) | np.isfinite(upper), log_ratio, values)


@dataclass(frozen=True)
class ParameterSpace:
    """Every parameter of a model, including the SDs and correlations of the random effects.

    The optimizer works in coordinates, of which there is one for each free parameter. `apply_basis` maps coordinates
    to unconstrained values, and `constrain_values` maps those to parameter values.

    Attributes:
        names: The name of each parameter.
        roles: The role of each parameter.
        initial_values: The initial value of each parameter, which a fixed parameter keeps.
        lower_bounds: The lower bound of each parameter, or -inf.
        upper_bounds: The upper bound of each parameter, or inf.
        is_free: Whether each parameter is estimated.
        effect_names: The names of the random effects.
        correlation_indices: The parameter index of each correlation, by its (row, column) in the lower triangle of the
            correlation matrix, in row-major order.
        basis: The matrix (free parameter, coordinate) that maps coordinates to unconstrained values, or None for the
            identity.
        cancellation_factor: The factor by which collinear terms exceed their sum, and so magnify rounding errors.
    """

    names: tuple[str, ...]
    roles: tuple[ParameterRole, ...]
    initial_values: FloatArray
    lower_bounds: FloatArray
    upper_bounds: FloatArray
    is_free: BoolArray
    effect_names: tuple[str, ...]
    correlation_indices: Mapping[tuple[int, int], int]
    basis: FloatArray | None = None
    cancellation_factor: float = 1.0

    @property
    def free_names(self) -> list[str]:
        """The names of the parameters that are estimated."""
        return [name for name, is_free in zip(self.names, self.is_free, strict=True) if is_free]

    @cached_property
    def is_bounded(self) -> BoolArray:
        """Whether each free parameter has a finite bound, so that its unconstrained value is a transform."""
        return (np.isfinite(self.lower_bounds) | np.isfinite(self.upper_bounds))[self.is_free]

    def has_role(self, role: ParameterRole) -> BoolArray:
        """Return whether each free parameter has ``role``."""
        return np.array([parameter_role is role for parameter_role in self.roles], dtype=bool)[self.is_free]

    @cached_property
    def sd_indices(self) -> IntArray:
        """The parameter index of each random effect's SD."""
        return np.flatnonzero([role is ParameterRole.SD for role in self.roles])

    @cached_property
    def active_effect_indices(self) -> IntArray:
        """The random effects that are integrated over. An uncorrelated one whose SD is fixed at 0 needs no axis."""
        correlated_indices = {effect_index for pair in self.correlation_indices for effect_index in pair}
        active_indices = [
            effect_index
            for effect_index, sd_index in enumerate(self.sd_indices)
            if self.is_free[sd_index] or self.initial_values[sd_index] > 0 or effect_index in correlated_indices
        ]
        return np.array(active_indices, dtype=np.int64)

    @property
    def min_difference_step(self) -> float:
        """The shortest step, in standard errors, whose second differences are not dominated by rounding errors."""
        return float(np.finfo(float).eps * self.cancellation_factor) ** 0.25

    def map_names_to_values(self, values: FloatArray, eta: FloatArray) -> dict[str, FloatArray]:
        """Return the parameter ``values`` (parameter, ...) and the random effects ``eta`` (effect, ...) by name."""
        return dict(zip(self.names + self.effect_names, [*values, *eta], strict=True))

    def with_initial_values(self, values: FloatArray) -> "ParameterSpace":
        """Return a copy with ``values`` as the initial values of all parameters, fixed ones included."""
        return replace(self, initial_values=values)

    def fix_parameters(self, is_fixed: BoolArray) -> "ParameterSpace":
        """Return a copy without a basis, in which the parameters in ``is_fixed`` also keep their initial values."""
        return replace(self, is_free=self.is_free & ~is_fixed, basis=None, cancellation_factor=1.0)

    def compute_initial_coordinates(self) -> FloatArray:
        """Return the coordinates of the initial values. A value on a bound is moved inside it by `BOUND_OFFSET`."""
        lower = self.lower_bounds.copy()
        upper = self.upper_bounds.copy()
        self._factorize_correlations(self.initial_values.copy(), lower, upper)  # narrows the correlations' bounds
        unconstrained = unconstrain_values(self.initial_values, lower, upper)[self.is_free]
        unconstrained = np.where(np.isinf(unconstrained), -np.sign(unconstrained) * np.log(BOUND_OFFSET), unconstrained)
        if self.basis is None:
            return unconstrained
        return np.linalg.solve(self.basis, unconstrained).astype(float)

    def apply_basis(self, coordinates: FloatArray) -> FloatArray:
        """Return the unconstrained value of each free parameter at ``coordinates`` (..., coordinate)."""
        return coordinates if self.basis is None else coordinates @ self.basis.T

    def find_parameter_signs(self, displacement: FloatArray) -> FloatArray:
        """Return the sign of the change in each free parameter under a ``displacement`` of the coordinates."""
        if self.basis is None:
            return np.sign(displacement)
        change = self.basis @ displacement
        is_cancelled = np.abs(change) < CANCELLATION_TOLERANCE * (np.abs(self.basis) @ np.abs(displacement))
        return np.where(is_cancelled, 0, np.sign(change))

    def compute_values(self, coordinates: FloatArray) -> FloatArray:
        """Return the values (..., parameter) of all parameters at ``coordinates`` (..., coordinate)."""
        values, _ = self.unpack_coordinates(coordinates)
        return values

    def compute_named_values(self, coordinates: FloatArray) -> dict[str, float]:
        """Return the value of each parameter at ``coordinates`` (coordinate,), by name."""
        return dict(zip(self.names, self.compute_values(coordinates).tolist(), strict=True))

    def unpack_coordinates(self, coordinates: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the values (..., parameter) and the Cholesky factor (..., effect, axis) at ``coordinates``."""
        return self._unpack_unconstrained(self.apply_basis(coordinates))

    def compute_cholesky_factor(self, values: FloatArray, unconstrained: FloatArray | None = None) -> FloatArray:
        """Return the matrix L (..., effect, axis) at the parameter ``values``, where ``eta = L @ u`` for normal u.

        L is the Cholesky factor of the random effects' covariance, with a column for each active effect. It holds NaN
        if the correlations are infeasible. Given the ``unconstrained`` values (..., parameter) of all parameters, this
        first overwrites the free correlations in ``values`` with those that they imply.
        """
        lower = self.lower_bounds + np.zeros(values.shape)
        upper = self.upper_bounds + np.zeros(values.shape)
        correlation_factor = self._factorize_correlations(values, lower, upper, unconstrained)
        with np.errstate(invalid="ignore"):
            return (values[..., self.sd_indices, None] * correlation_factor)[..., self.active_effect_indices]

    def compute_jacobians(self, coordinates: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the derivatives of both results of `unpack_coordinates` at ``coordinates``, by central differences.

        Their shapes are (coordinate, parameter) and (coordinate, effect, axis).
        """
        unconstrained = self.apply_basis(coordinates)
        # Without bounds the map is linear, so a long step is exact.
        steps = np.where(self.is_bounded, JACOBIAN_STEP, 1 + np.abs(unconstrained))
        values, factors = self._unpack_unconstrained(unconstrained + np.stack([np.diag(steps), -np.diag(steps)]))
        with np.errstate(invalid="ignore"):
            grad_values = (values[0] - values[1]) / (2 * steps[:, None])
            grad_factor = (factors[0] - factors[1]) / (2 * steps[:, None, None])
            if self.basis is None:
                return grad_values, grad_factor
            return self.basis.T @ grad_values, np.tensordot(self.basis.T, grad_factor, axes=1)

    def _unpack_unconstrained(self, free_unconstrained: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the values and the Cholesky factor at ``free_unconstrained`` (..., free parameter)."""
        unconstrained = np.zeros((*free_unconstrained.shape[:-1], len(self.names)))
        unconstrained[..., self.is_free] = free_unconstrained
        constrained = constrain_values(unconstrained, self.lower_bounds, self.upper_bounds)
        values = np.where(self.is_free, constrained, self.initial_values)
        cholesky_factor = self.compute_cholesky_factor(values, unconstrained)  # also sets the correlations in values
        return values, cholesky_factor

    def _factorize_correlations(
        self, values: FloatArray, lower: FloatArray, upper: FloatArray, unconstrained: FloatArray | None = None
    ) -> FloatArray:
        """Return the Cholesky factor (..., effect, effect) of the correlation matrix, with NaN if there is none.

        Given the earlier correlations, each one has an interval that keeps the matrix positive definite. This narrows
        ``lower`` and ``upper`` to that interval in place. Given ``unconstrained``, it also overwrites each free
        correlation in ``values`` with the corresponding point of its interval. All four are (..., parameter).
        """
        factor = np.eye(len(self.effect_names)) + np.zeros((*values.shape[:-1], 1, 1))
        with np.errstate(all="ignore"):
            for (row, column), index in self.correlation_indices.items():
                centre = (factor[..., row, :column] * factor[..., column, :column]).sum(axis=-1)
                half_width = factor[..., column, column] * factor[..., row, row]
                lower[..., index] = np.maximum(lower[..., index], centre - half_width)
                upper[..., index] = np.minimum(upper[..., index], centre + half_width)
                if unconstrained is not None and self.is_free[index]:
                    correlation = constrain_values(unconstrained[..., index], lower[..., index], upper[..., index])
                    values[..., index] = np.where(lower[..., index] <= upper[..., index], correlation, np.nan)
                factor[..., row, column] = (values[..., index] - centre) / factor[..., column, column]
                variance = factor[..., row, row] ** 2 - factor[..., row, column] ** 2
                factor[..., row, row] = np.sqrt(np.where(variance > -VARIANCE_TOLERANCE, np.abs(variance), np.nan))
        return factor
