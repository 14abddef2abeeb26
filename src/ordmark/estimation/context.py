"""A problem together with its compiled likelihood, and the validation of parameter values on it."""

from collections.abc import Collection
from copy import copy
from typing import NamedTuple

import numpy as np

from ordmark.arrays import FloatArray, IntArray
from ordmark.errors import InputError
from ordmark.families import TransitionDistribution
from ordmark.integration import Integrator, MarginalLikelihood, compute_whitening_axes
from ordmark.likelihood import MESH_TOLERANCE, ConditionalLikelihood, TermInputs
from ordmark.model import PREDICTOR_DOMAINS, EstimationProblem, ParameterSpace
from ordmark.progress import report_progress

SUSPECT_LOG_LIKELIHOOD = -600  # of a subject; one impossible score contributes log(1e-300) = -691
MAX_PROBABILITY_SUM_ERROR = 1e-8
VALUE_PERTURBATION = 0.01  # relative; probabilities that sum to 1 only at the model's values fail nearby
ETA_PERTURBATION_SD = 0.1
REFINEMENT_PROBE_SDS = 2  # approximations must hold this many conditional SDs from each subject's mean
MIN_POSTERIOR_VARIANCE = 1e-12


class InvalidRecord(NamedTuple):
    """The ``record_index`` at which the next score has no distribution, and the ``reason``."""

    record_index: int
    reason: str


class EstimationContext:
    """What every estimation task on ``problem`` starts from.

    Attributes:
        problem: The model, bound to its data.
        likelihood: Its compiled conditional likelihood.
        term_inputs: For each likelihood term, the inputs of its predictors on each subinterval, without any mesh.
        zero_eta: Random effects of 0, as (subject, effect).
        disabled_restarts: The names of restart strategies that are not run.
    """

    def __init__(self, problem: EstimationProblem, disabled_restarts: Collection[str] = ()) -> None:
        report_progress("Compiling the model")
        self.problem = problem
        self.likelihood = ConditionalLikelihood(problem)
        self.term_inputs = [
            TermInputs(problem, term, term.transitions.subintervals) if term.transitions.is_integrated else inputs
            for term, inputs in zip(problem.terms, self.likelihood.term_inputs, strict=True)
        ]
        self.zero_eta = np.zeros((len(problem.subject_indices), len(problem.parameter_space.effect_names)))
        self.disabled_restarts = disabled_restarts

    def resample_subjects(self, counts: IntArray) -> "EstimationContext":
        """Return the context in which each subject has the weight in ``counts`` (subject,)."""
        resampled = copy(self)
        resampled.likelihood = self.likelihood.resample_subjects(counts)
        return resampled

    def compute_predictors(self, values: FloatArray, eta: FloatArray) -> list[FloatArray]:
        """Return each term's predictors (predictor, subinterval), at ``values`` and ``eta`` (subject, effect)."""
        all_predictors = []
        for inputs in self.term_inputs:
            with np.errstate(all="ignore"):
                params_and_etas, rows = inputs(values, eta)
                predictors = inputs.program.predictors.evaluate_expressions(np, params_and_etas, list(rows))
            shape = inputs.subject_index.shape
            all_predictors.append(np.array([np.broadcast_to(predictor, shape) for predictor in predictors]))
        return all_predictors

    def compute_marginal_likelihood(
        self, integrator: Integrator, coordinates: FloatArray, mesh_tolerance: float = MESH_TOLERANCE
    ) -> MarginalLikelihood:
        """Return the result of ``integrator`` at ``coordinates``, with rates that vary resolved to ``mesh_tolerance``.

        Raises:
            InputError: The likelihood or its gradient is not finite.
        """
        report_progress("Integrating over the random effects")
        values = integrator.space.compute_values(coordinates)
        self.likelihood.refine_approximations(values, [self.zero_eta], mesh_tolerance, integrator.compression_tolerance)
        point = integrator(coordinates)
        if np.isinf(point.ofv):
            is_finite = np.isfinite(point.log_likelihood + point.grad_params.sum(axis=1))
            subject_id = self.problem.subject_ids[int(np.argmin(is_finite))]
            raise InputError(
                f"The likelihood of subject {subject_id}, or its gradient, is not finite at the model's values. "
                "Check the values, and that no expression overflows or takes the root of 0 there."
            )
        if self.refine_approximations(integrator, point, mesh_tolerance):
            return integrator(coordinates)
        return point

    def refine_approximations(
        self, integrator: Integrator, point: MarginalLikelihood, mesh_tolerance: float = MESH_TOLERANCE
    ) -> bool:
        """Refine the meshes to ``mesh_tolerance``, and the compressed rows to the tolerance of ``integrator``.

        They are tested at each subject's conditional mean at ``point``, and along each principal axis of its
        conditional distribution. Returns whether anything changed.
        """
        if not self.likelihood.refiners:
            return False
        report_progress("Refining")
        values, cholesky_factor = integrator.space.unpack_coordinates(point.coordinates)
        whitening = compute_whitening_axes(point.posterior_covariance, MIN_POSTERIOR_VARIANCE)
        principal_axes = np.linalg.inv(whitening)  # (subject, axis, effect)
        principal_axes /= np.maximum(np.linalg.norm(principal_axes, axis=2, keepdims=True), 1)  # at most the prior's
        standard_etas = [point.posterior_mean]
        for axis in principal_axes.swapaxes(0, 1):
            standard_etas.append(point.posterior_mean + REFINEMENT_PROBE_SDS * axis)
            standard_etas.append(point.posterior_mean - REFINEMENT_PROBE_SDS * axis)
        etas = [standard_eta @ cholesky_factor.T for standard_eta in standard_etas]
        return self.likelihood.refine_approximations(values, etas, mesh_tolerance, integrator.compression_tolerance)

    def validate_values(self, values: FloatArray) -> None:
        """Raise an `InputError` if a subject whose random effects are 0 has no likelihood at ``values``."""
        invalid = self.find_invalid_record(values, self.zero_eta)
        if invalid is not None:
            hint = "Check the parameters' values, and the expression's logs, powers and divisions on this row."
            if self.problem.model.state:
                hint += " A state is not a number if its equation has no value, explodes, or is too stiff to solve."
            self.problem.records.table.raise_row_error([invalid.record_index], f"{invalid.reason}. {hint}")
        self._validate_probability_sums(values)

    def validate_nonzero_likelihood(self, space: ParameterSpace, point: MarginalLikelihood) -> None:
        """Raise an `InputError` if some score has a probability of 0 at ``point`` of ``space``.

        The kernel replaces such a probability by a floor, which would make the OFV arbitrary.
        """
        suspect_subjects = self.problem.subject_indices[point.log_likelihood < SUSPECT_LOG_LIKELIHOOD]
        if not suspect_subjects.size:
            return
        records = self.problem.records
        values, cholesky_factor = space.unpack_coordinates(point.coordinates)
        eta = point.posterior_mean @ cholesky_factor.T
        for outcome_name, rows in self.likelihood.find_impossible_rows(self.problem, values, eta):
            suspect_rows = rows[np.isin(records.subject[rows], suspect_subjects)]
            if suspect_rows.size:
                records.table.raise_row_error(
                    [int(suspect_rows.min())],
                    f"the model gives {outcome_name} a probability of 0 here. Look for a rate, hazard or probability "
                    "of 0, or an infinite MET, as with a dose of 0, and add a baseline to it. Or correct the score or "
                    "the values.",
                )

    def find_invalid_record(self, values: FloatArray, eta: FloatArray) -> InvalidRecord | None:
        """Return the first record whose score has no distribution at ``values`` and ``eta`` (subject, effect)."""
        for term_index, inputs in enumerate(self.term_inputs):
            distribution = compute_term_distribution(inputs, values, eta, inputs.subintervals.rate_multiplier)
            arrays = list((distribution.rates or {}).values())
            if distribution.probabilities is not None:
                arrays.append(distribution.probabilities)
            is_invalid = ~np.isfinite(sum(array.sum(axis=0) for array in arrays))
            if is_invalid.any():
                subinterval = int(is_invalid.argmax())
                predictors = self.compute_predictors(values, eta)[term_index][:, subinterval]
                reason = self._describe_invalid_distribution(term_index, predictors)
                return InvalidRecord(self._get_record_index(inputs, subinterval), reason)
        return None

    def _describe_invalid_distribution(self, term_index: int, predictors: FloatArray) -> str:
        """Return why the term ``term_index`` has no distribution where its predictors are ``predictors``."""
        term = self.problem.terms[term_index]
        program = term.program
        for predictor_term, value in zip(program.predictor_terms, predictors, strict=True):
            if predictor_term.kind is not None:
                requirement, is_valid = PREDICTOR_DOMAINS[predictor_term.kind]
                if not is_valid(value):
                    return f"{predictor_term.location} is {value:g}, but must be {requirement}"
        reason = "there is no single steady state" if program.is_stationary else program.family.failure_reason
        return f"[outcome.{term.outcome_name}]: {reason}"

    def _validate_probability_sums(self, values: FloatArray) -> None:
        """Raise an `InputError` unless probabilities that the user wrote sum to 1, at ``values`` and nearby."""
        rng = np.random.default_rng(0)
        magnitudes = np.where(values == 0, 1, values)
        nearby_values = values + VALUE_PERTURBATION * magnitudes * rng.uniform(0.5, 1, len(values))
        for term, inputs in zip(self.problem.terms, self.term_inputs, strict=True):
            if term.program.family.is_normalized:
                continue
            nearby_eta = ETA_PERTURBATION_SD * rng.normal(size=self.zero_eta.shape)
            for probe_values, probe_eta in ((values, self.zero_eta), (nearby_values, nearby_eta)):
                durations = inputs.subintervals.rate_multiplier
                totals = compute_term_distribution(inputs, probe_values, probe_eta, durations).probabilities.sum(axis=0)
                invalid_subintervals = np.flatnonzero(np.abs(totals - 1) > MAX_PROBABILITY_SUM_ERROR)
                if invalid_subintervals.size:
                    subinterval = invalid_subintervals[0]
                    self.problem.records.table.raise_row_error(
                        [self._get_record_index(inputs, subinterval)],
                        f"[outcome.{term.outcome_name}] probabilities add up to {totals[subinterval]:.9g} at or near "
                        "the model's values. They must add up to 1 at any values: write one of them as 1 minus the "
                        "others.",
                    )

    def _get_record_index(self, inputs: TermInputs, subinterval: int) -> int:
        """Return the first record at or after the end of ``subinterval`` of ``inputs``."""
        return int(self.problem.timeline.next_record[inputs.subintervals.entry_index[subinterval]])


def compute_term_distribution(
    inputs: TermInputs, values: FloatArray, eta: FloatArray, durations: FloatArray
) -> TransitionDistribution:
    """Return the distributions of ``inputs`` at ``values`` and ``eta``, with rates multiplied by ``durations``."""
    with np.errstate(all="ignore"):
        params_and_etas, rows = inputs(values, eta)
        return inputs.program.compute_distribution(np, params_and_etas, list(rows), durations)
