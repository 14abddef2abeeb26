"""The refits of a bootstrap. A sample only changes the subjects' weights, so nothing is rebuilt or recompiled."""

import numpy as np

from ordmark.arrays import IntArray
from ordmark.estimation import (
    EstimationContext,
    Optimizer,
    ParameterScaling,
    RefitResult,
    SearchStart,
    orthogonalize_space,
    refit_model,
)
from ordmark.integration import build_integrator_stages
from ordmark.model import EstimationProblem
from ordmark.spec import Method


def draw_resample_counts(stratum_indices: IntArray, rng: np.random.Generator) -> IntArray:
    """Return how often ``rng`` draws each subject, with replacement and within its stratum in ``stratum_indices``."""
    subjects_by_stratum = np.argsort(stratum_indices, kind="stable")
    stratum_offsets = np.searchsorted(stratum_indices[subjects_by_stratum], stratum_indices)
    stratum_sizes = np.bincount(stratum_indices)[stratum_indices]
    drawn_subjects = subjects_by_stratum[stratum_offsets + rng.integers(stratum_sizes)]
    return np.bincount(drawn_subjects, minlength=len(stratum_indices))


class BootstrapWorker:
    """Fits numbered samples. Each fit is warm-started from the estimates, their modes or nodes, and their Hessian.

    Args:
        problem: The model at its estimates, on the original data.
        method: The method of integration.
        stratum_indices: The stratum of each subject.
        seed: Together with a sample's number, it determines the sample.
    """

    def __init__(self, problem: EstimationProblem, method: Method, stratum_indices: IntArray, seed: int) -> None:
        self.context = EstimationContext(problem)
        self.method = method
        self.stratum_indices = stratum_indices
        self.seed = seed
        self.space = orthogonalize_space(self.context, problem.parameter_space)
        integrator = build_integrator_stages(method, self.context.likelihood, self.space).intermediate
        coordinates = self.space.compute_initial_coordinates()
        self.marginal_likelihood = self.context.compute_marginal_likelihood(integrator, coordinates)
        optimizer = Optimizer(integrator, ParameterScaling(self.context, self.space))
        bhhh_hessian = self.marginal_likelihood.bhhh_hessian
        hessian = optimizer.compute_hessian(self.marginal_likelihood, bhhh_hessian)
        self.hessian = hessian if np.isfinite(hessian).all() else bhhh_hessian

    def __call__(self, sample_number: int) -> RefitResult:
        """Return the fit to the sample with ``sample_number``."""
        counts = draw_resample_counts(self.stratum_indices, np.random.default_rng([self.seed, sample_number]))
        warm_start = SearchStart(self.marginal_likelihood.resample_subjects(counts), self.hessian)
        return refit_model(self.context.resample_subjects(counts), self.method, self.space, warm_start)
