"""The public result classes `Evaluation` and `Fit`: results with methods to print, serialize and save them."""

import html
from dataclasses import dataclass
from os import PathLike
from typing import Any

from ordmark.fits.results import (
    EvaluationResults,
    FitResults,
)
from ordmark.fits.saving import save_fit
from ordmark.fits.serialization import serialize_evaluation
from ordmark.fits.summary import format_fit_summary


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(EvaluationResults):
    """The objective function value of a model at given parameter values. It is immutable.

    Attributes:
        model: The model as it was given.
        method: The integration method that computed ``ofv``.
        ofv: The objective function value, -2 log marginal likelihood, with no constant dropped.
        ofv_error: The standard error of the integration, or None if the method cannot estimate it.
        entries: The name, value and status of each parameter.
        account: How many rows of the data were read, excluded and scored, and under which rules.
        individuals: The results by subject, which `subjects` gives as a table.
        notes: Remarks on the data, the model and the computation.
        seconds: The elapsed time of the computation.
        versions: The versions of ordmark, its dependencies and Python, by name.
    """

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that ``--json`` prints. It omits the results by subject."""
        return serialize_evaluation(self)

    def summary(self) -> str:
        """Return the text that the command line prints."""
        return format_fit_summary(self)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


@dataclass(frozen=True, kw_only=True, repr=False)
class Fit(FitResults, Evaluation):
    """An `Evaluation` at the maximum likelihood estimates, with their uncertainty and diagnoses.

    Attributes:
        model: The model as it was given, with its initial values. `fitted_model` has the estimates.
        method: The integration method that computed ``ofv`` and the standard errors.
        ofv: The objective function value at the estimates, -2 log marginal likelihood.
        ofv_error: The standard error of the integration, or None if the method cannot estimate it.
        entries: The estimate, status, standard error and interval of each parameter. `parameters` is their table.
        account: How many rows of the data were read, excluded and scored, and under which rules.
        individuals: The results by subject, which `subjects` gives as a table.
        notes: Remarks on the data, the model and the computation.
        seconds: The elapsed time of the computation.
        versions: The versions of ordmark, its dependencies and Python, by name.
        converged: Whether the optimizer found a minimum of the OFV.
        iterations: The number of optimizer iterations.
        covariance_method: ``"information"`` or ``"sandwich"``.
        covariance_matrix: The covariance of the parameters that are not fixed. `covariance` is its table.
        held: The non-identifiable parameters that were held constant, so that the others have standard errors.
        diagnoses: A message for each problem with convergence or identifiability.
        estimated_by: The integration method that produced the estimates. `reevaluate` changes only ``method``.
        estimation_ofv: The OFV by ``estimated_by``.
        exact_ofv: The exact OFV at the estimates of an approximate fit with ``check_exact``, and otherwise None.
        rows: The rows that passed the filter, of which `data` is a copy. A shareable fit has none.
        study_summary: What a shareable fit stores instead of ``rows``, and None in any other fit.
    """

    def save(self, directory: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the fit atomically to a directory, from which `load` reads it.

        Args:
            directory: A directory that is empty or does not exist.
            overwrite: Also accept a directory that holds an earlier fit, and replace it with its report and checks.

        Raises:
            InputError: ``directory`` cannot be written, or holds files that may not be replaced.
        """
        save_fit(self, directory, overwrite=overwrite)
