"""The tools `fit`, `evaluate` and `reevaluate`. Each validates its input before it imports JAX."""

from ordmark.data import DataSource, FilePath
from ordmark.errors import InputError, suggest_name
from ordmark.fits import Evaluation, Fit, prepare_problem, resolve_fit
from ordmark.progress import show_progress
from ordmark.spec import Method, Model

COVARIANCE_METHODS = ("information", "sandwich")


def fit(
    model: Model | Fit | FilePath,
    data: DataSource | None = None,
    *,
    method: str = "auto",
    nodes: int | None = None,
    samples: int | None = None,
    seed: int = 0,
    covariance: str = "information",
    check_exact: bool = False,
    progress: bool = True,
) -> Fit:
    """Estimate a model's parameters by maximum likelihood.

    Args:
        model: A `Model` or a model file. A fit, or its directory, is fitted again from its estimates.
        data: A data frame or a data file. The default for a fit is its own data.
        method: How to integrate over the random effects: ``"auto"`` (exact), ``"laplace"``, ``"quadrature"`` or
            ``"importance"``.
        nodes: For quadrature, the number of nodes for each random effect.
        samples: For importance sampling, a fixed number of samples for each subject instead of error control.
        seed: The seed of importance sampling.
        covariance: The estimator of the standard errors: ``"information"`` or ``"sandwich"``.
        check_exact: Also compute the exact OFV at the estimates of an approximate method.
        progress: Show the progress of long computations on standard error.

    Returns:
        The fit, even if it did not converge: see its ``converged`` and ``diagnoses``.

    Raises:
        InputError: The model, the data or an option is invalid.
    """
    integration_method = Method(name=method, nodes=nodes, samples=samples, seed=seed)
    _validate_covariance_method(covariance)
    problem = prepare_problem(model, data)
    with show_progress(progress):
        from ordmark.estimation import fit_problem

        return fit_problem(problem, integration_method, covariance=covariance, check_exact=check_exact)


def evaluate(
    model: Model | Fit | FilePath,
    data: DataSource | None = None,
    *,
    method: str = "auto",
    nodes: int | None = None,
    samples: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Evaluation:
    """Compute the OFV at given parameter values, without estimating them.

    Args:
        model: A `Model` or a model file, at its values. A fit, or its directory, is evaluated at its estimates.
        data: A data frame or a data file. The default for a fit is its own data.
        method: How to integrate over the random effects: ``"auto"`` (exact), ``"laplace"``, ``"quadrature"`` or
            ``"importance"``.
        nodes: For quadrature, the number of nodes for each random effect.
        samples: For importance sampling, a fixed number of samples for each subject instead of error control.
        seed: The seed of importance sampling.
        progress: Show the progress of long computations on standard error.

    Returns:
        The OFV, with each subject's contribution and random effects.

    Raises:
        InputError: The model, the data or an option is invalid.
    """
    integration_method = Method(name=method, nodes=nodes, samples=samples, seed=seed)
    problem = prepare_problem(model, data)
    with show_progress(progress):
        from ordmark.estimation import evaluate_problem

        return evaluate_problem(problem, integration_method)


def reevaluate(
    fit: Fit | FilePath,
    *,
    method: str = "auto",
    nodes: int | None = None,
    samples: int | None = None,
    seed: int = 0,
    covariance: str | None = None,
    progress: bool = True,
) -> Fit:
    """Recompute a fit's OFV and standard errors by another method, without changing its estimates.

    Args:
        fit: A fit or its directory.
        method: How to integrate over the random effects: ``"auto"`` (exact), ``"laplace"``, ``"quadrature"`` or
            ``"importance"``.
        nodes: For quadrature, the number of nodes for each random effect.
        samples: For importance sampling, a fixed number of samples for each subject instead of error control.
        seed: The seed of importance sampling.
        covariance: The estimator of the standard errors: ``"information"`` or ``"sandwich"``. The default is the fit's.
        progress: Show the progress of long computations on standard error.

    Returns:
        A new fit, whose ``estimated_by`` and ``estimation_ofv`` record the original estimation.

    Raises:
        InputError: The fit cannot be loaded or has no rows, or an option is invalid.
    """
    integration_method = Method(name=method, nodes=nodes, samples=samples, seed=seed)
    original_fit = resolve_fit(fit)
    covariance = covariance or original_fit.covariance_method
    _validate_covariance_method(covariance)
    problem = prepare_problem(original_fit, data=None)
    with show_progress(progress):
        from ordmark.estimation import reevaluate_fit

        return reevaluate_fit(problem, original_fit, integration_method, covariance=covariance)


def _validate_covariance_method(name: str) -> None:
    """Raise `InputError` unless ``name`` is one of `COVARIANCE_METHODS`."""
    if name not in COVARIANCE_METHODS:
        raise InputError(f"There is no covariance '{name}'. {suggest_name(name, COVARIANCE_METHODS)}")
