"""Gauss quadrature rules for discrete distributions, computed for many groups of points at once.

The orthonormal polynomials of a distribution satisfy the three-term recurrence

    b_{n+1} p_{n+1}(x) = (x - a_n) p_n(x) - b_n p_{n-1}(x),    p_0 = 1 / b_0

where b_0^2 is the total weight. The nodes of the m-point rule are the eigenvalues of the Jacobi matrix, which has
a_0 ... a_{m-1} on its diagonal and b_1 ... b_{m-1} beside it. The weights are the squared first components of its
eigenvectors (Golub and Welsch). The rule is exact for polynomials of degree 2m - 1.

A point may carry further values, such as the derivatives of x with respect to parameters. These are projected on the
polynomials, and the projections are evaluated at the nodes.
"""

import numpy as np

from ordmark.arrays import FloatArray, IntArray, compute_offsets

MIN_POLYNOMIAL_NORM = 1e-150  # avoids division by 0 once the degree reaches the number of distinct points
MIN_EIGENVECTOR_COMPONENT = 1e-100  # below this a node has no weight, and its further values are set to 0


def compute_recurrence_coefficients(
    points: FloatArray, weights: FloatArray, group_index: IntArray, degree_count: int
) -> FloatArray:
    """Return the coefficients of each group's orthonormal polynomials, by the Stieltjes procedure.

    Args:
        points: For each point, x and then any further values (point, 1 + value).
        weights: The non-negative weights (point,).
        group_index: The group (point,) of each point. No group is empty.
        degree_count: The number of polynomials, which is the size of the largest rule that they can give.

    Returns:
        An array (2 + value, degree, group) of a_n, b_n, and the projection of each further value on p_n.
    """
    order = np.argsort(group_index, kind="stable")
    group_sizes = np.bincount(group_index)
    group_offsets = compute_offsets(group_sizes)
    abscissas, *further_values = np.ascontiguousarray(points[order].T)
    sqrt_weights = np.sqrt(weights[order])

    coefficients = np.zeros((2 + len(further_values), degree_count, len(group_sizes)))
    # Each polynomial is stored as its values at the points, times sqrt_weights.
    previous = 0 * abscissas
    unnormalized = sqrt_weights
    for diagonal, off_diagonal, *projections in coefficients.swapaxes(0, 1):
        off_diagonal[:] = np.sqrt(np.add.reduceat(unnormalized * unnormalized, group_offsets))
        norms = np.repeat(np.maximum(off_diagonal, MIN_POLYNOMIAL_NORM), group_sizes)
        current = unnormalized / norms
        diagonal[:] = np.add.reduceat(abscissas * current * current, group_offsets)
        for projection, values in zip(projections, further_values, strict=True):
            projection[:] = np.add.reduceat(sqrt_weights * values * current, group_offsets)
        unnormalized = (abscissas - np.repeat(diagonal, group_sizes)) * current - norms * previous
        previous = current
    return coefficients


def compute_gauss_rules(coefficients: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the Gauss rule of each group, with one node for each degree in ``coefficients`` (field, degree, group).

    Returns:
        The nodes (group, node, 1 + value), each with its further values, and the weights (group, node), which sum to 1.
    """
    diagonal, off_diagonal, *projections = coefficients.mT
    node_count = diagonal.shape[1]
    # `eigh` reads only the lower triangle.
    jacobi_matrices = diagonal[:, None] * np.eye(node_count) + off_diagonal[..., None] * np.eye(node_count, k=-1)
    abscissas, eigenvectors = np.linalg.eigh(jacobi_matrices)

    # Component n of a node's eigenvector is p_n at the node, times the square root of its unnormalized weight.
    first_components = eigenvectors[:, 0]
    has_weight = np.abs(first_components) > MIN_EIGENVECTOR_COMPONENT
    sqrt_weights = np.where(has_weight, first_components * off_diagonal[:, :1], np.inf)
    further_values = [np.einsum("gn,gnk->gk", projection, eigenvectors) / sqrt_weights for projection in projections]
    return np.stack([abscissas, *further_values], axis=-1), first_components**2
