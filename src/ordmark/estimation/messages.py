"""The diagnoses and notes of a fit, as sentences for its reader."""

from typing import NamedTuple

import numpy as np

from ordmark.arrays import FloatArray
from ordmark.errors import format_list
from ordmark.estimation.context import EstimationContext, compute_term_distribution
from ordmark.estimation.identifiability import MAX_SMOOTH_LINK, IdentifiabilityIssue, IssueKind
from ordmark.families import build_generator_matrix
from ordmark.fits import Estimate, ParameterStatus
from ordmark.integration import ConditionalModes, MarginalLikelihood
from ordmark.likelihood import MESH_TOLERANCE, TermInputs
from ordmark.model import EstimationProblem, ParameterSpace
from ordmark.spec import Method, ParameterRole

NO_MINIMUM_MESSAGE = "The search ended without finding a minimum."
_STATUS_BY_ISSUE_KIND: dict[IssueKind, ParameterStatus] = {  # for the other kinds, the limit decides
    IssueKind.FLAT: "not identifiable",
    IssueKind.NEARLY_FLAT: "not identifiable",
    IssueKind.KINK: "irregular",
    IssueKind.EXTREME_LINK: "irregular",
    IssueKind.PROFILED: "profiled",
}

TAIL_SDS = 3.5  # a random effect this far from 0 is still plausible
MIN_MODE_PRECISION = 0.1  # a conditional density with less curvature, where the prior's is 1, is nearly flat
MAX_LISTED_SUBJECTS = 5
MAX_SUBJECT_INTEGRATION_ERROR = 0.03  # in the log-likelihood
MAX_MESH_ERROR = 4 * MESH_TOLERANCE

MEMORY_SAMPLE_SIZE = 256  # subintervals
MAX_MEMORY_RATE = 1e6  # per interval; keeps the matrix exponential finite
MIN_MEMORYLESS_RATE = 2  # per interval; a slower chain has memory, which needs no matrix exponential to tell
MAX_NEGLIGIBLE_MEMORY = 0.02  # the total variation distance from the steady state, one interval after a score
MEMORY_QUANTILES = (0.05, 0.95)  # of the rates and of that distance, so that a few short intervals do not count


class _DivergingParameter(NamedTuple):
    """A parameter that moves along the direction of an issue, towards its ``limit``: a bound, or infinity."""

    name: str
    role: ParameterRole
    is_rising: bool
    limit: float


def describe_issues(
    space: ParameterSpace, issues: list[IdentifiabilityIssue]
) -> tuple[list[ParameterStatus], list[str]]:
    """Return the status of each free parameter of ``space``, and a diagnosis for each of ``issues``."""
    statuses: dict[str, ParameterStatus] = {}
    diagnoses = []
    for issue in issues:
        parameters = _list_issue_parameters(space, issue)
        for parameter in parameters:
            limit_status: ParameterStatus = "unbounded" if np.isinf(parameter.limit) else "boundary"
            statuses.setdefault(parameter.name, _STATUS_BY_ISSUE_KIND.get(issue.kind, limit_status))
        diagnoses.append(_describe_issue(issue.kind, parameters))
    return [statuses.get(name, "estimated") for name in space.free_names], diagnoses


def _list_issue_parameters(space: ParameterSpace, issue: IdentifiabilityIssue) -> list[_DivergingParameter]:
    """Return the parameters of ``space`` that move in the direction of ``issue``."""
    signs = space.find_parameter_signs(issue.direction)
    parameters = []
    for index, sign in zip(np.flatnonzero(space.is_free), signs, strict=True):
        if sign != 0:
            limit = space.upper_bounds[index] if sign > 0 else space.lower_bounds[index]
            parameters.append(_DivergingParameter(space.names[index], space.roles[index], sign > 0, float(limit)))
    return parameters


def _describe_issue(kind: IssueKind, parameters: list[_DivergingParameter]) -> str:
    """Return the diagnosis of an issue of ``kind`` in ``parameters``."""
    name_list = [parameter.name for parameter in parameters]
    names = " and ".join(name_list) if len(name_list) < 3 else format_list(name_list)
    match kind:
        case IssueKind.PROFILED:
            return f"{names} was found by profiling, and has no standard error. The others' take it as known."
        case IssueKind.DIVERGED_SD:
            return (
                f"The search stopped as {names} grew until its effect alone decides the scores. "
                "Too few subjects ever change score, or there are too few scores for each, to tell it from infinity. "
                "Remove the effect, fix its SD, or give it an upper bound under [parameters]."
            )
        case IssueKind.EXTREME_LINK:
            return (
                f"The search stopped at a kink in {names}. A predictor passed {MAX_SMOOTH_LINK} on the logit or log "
                "scale, where the OFV is no longer computed smoothly. "
                "Look for a covariate that separates the scores or events, and fix its coefficient or remove it."
            )
        case IssueKind.KINK:
            return f"The OFV has a kink or jumps in {names}, so no standard error holds. Profile it at given values."
        case IssueKind.NEARLY_FLAT:
            return f"The OFV changes too little with {names} to give a standard error. Take an interval from a profile."
        case IssueKind.FLAT if len(parameters) == 1:
            return f"{names} is not identifiable: the OFV does not depend on it. Fix it or remove it."
        case IssueKind.FLAT:
            return (
                f"{names} are not identifiable: they can change together at no cost in OFV. Fix or remove one of them."
            )
        case IssueKind.ONE_SIDED_FLAT if len(parameters) == 1:
            return _describe_single_limit(parameters[0])
        case IssueKind.ONE_SIDED_FLAT:
            return _describe_joint_limit(names, parameters)


def _describe_single_limit(parameter: _DivergingParameter) -> str:
    """Return the diagnosis of an OFV that is lowest at the limit of ``parameter``."""
    if np.isinf(parameter.limit):
        return (
            f"The OFV is lowest as {parameter.name} runs to {parameter.limit:+}inity. "
            "A grade or a transition that never occurs, overall or in one group, often does this. "
            "A profile gives a one-sided interval."
        )
    return (
        f"The OFV is lowest as {parameter.name} goes to its boundary, {parameter.limit:g}. "
        "Fix it there, or drop the part that it governs, such as an effect or a grade that never occurs."
    )


def _describe_joint_limit(names: str, parameters: list[_DivergingParameter]) -> str:
    """Return the diagnosis of an OFV that is lowest as ``parameters``, listed in ``names``, diverge together."""
    if all(role is ParameterRole.TRANSITION_RATE and limit == np.inf for _, role, _, limit in parameters):
        return (
            f"The OFV is lowest as {names} run to infinity together. "
            "These transitions are too fast for the visits to time. Pool their levels, or fix one of the rates."
        )
    changes = " and ".join(f"{name} {'rises' if is_rising else 'falls'}" for name, _, is_rising, _ in parameters)
    return (
        f"The OFV has no minimum: it levels off as {changes}. "
        "Look for a group in which some grade never occurs, or a curve that the data cannot tell from a simpler one."
    )


def describe_near_bound_estimates(space: ParameterSpace, estimates: tuple[Estimate, ...]) -> list[str]:
    """Return a note if some ``estimates`` lie within a standard error of their bounds in ``space``."""
    names = []
    for entry, lower, upper in zip(estimates, space.lower_bounds, space.upper_bounds, strict=True):
        distance_to_bound = min(entry.estimate - lower, upper - entry.estimate)
        if entry.se is not None and entry.se > distance_to_bound:
            names.append(entry.name)
    if not names:
        return []
    return [
        f"The standard error of {format_list(names)} exceeds the distance to a bound. Take the interval from a profile."
    ]


def describe_undefined_tails(context: EstimationContext, space: ParameterSpace, coordinates: FloatArray) -> list[str]:
    """Return a note if plausible random effects invalidate ``context`` at ``coordinates`` of ``space``."""
    values, cholesky_factor = space.unpack_coordinates(coordinates)
    for eta in np.vstack([TAIL_SDS * cholesky_factor.T, -TAIL_SDS * cholesky_factor.T]):
        invalid = context.find_invalid_record(values, context.zero_eta + eta)
        if invalid is not None:
            name = space.effect_names[int(np.abs(eta).argmax())]
            return [
                f"With {name} {TAIL_SDS} SDs from 0, {invalid.reason}. Such subjects are given no likelihood, which "
                f"biases the result. Write the expression so that it holds for any {name}, for example with exp()."
            ]
    return []


def describe_nonconvergence(problem: EstimationProblem, point: MarginalLikelihood) -> str:
    """Return why the search on ``problem`` may have stopped at ``point`` without a minimum, and what to try."""
    if not isinstance(point.warm_start_state, ConditionalModes):
        return f"{NO_MINIMUM_MESSAGE} Check for a jump or a kink in an expression, or try other initial values."
    min_precisions = np.linalg.eigvalsh(point.warm_start_state.precision)[:, 0]
    flat_subjects = [problem.subject_ids[index] for index in np.flatnonzero(min_precisions < MIN_MODE_PRECISION)]
    if not flat_subjects:
        return f"{NO_MINIMUM_MESSAGE} Use the default method."
    return (
        f"{NO_MINIMUM_MESSAGE} The conditional density is nearly flat at its mode "
        f"(subject {format_list(flat_subjects, MAX_LISTED_SUBJECTS)}), where the approximation fails. "
        "Use the default method."
    )


def describe_integration_errors(context: EstimationContext, method: Method, point: MarginalLikelihood) -> list[str]:
    """Return a note for each integral of ``context`` at ``point`` that is less accurate than ``method`` aims to be."""
    notes = []
    if point.standard_errors is not None and method.name == "auto":
        subject_count = int((point.standard_errors > MAX_SUBJECT_INTEGRATION_ERROR).sum())
        if subject_count:
            notes.append(
                f"For {subject_count} of the subjects, the integration error is over {MAX_SUBJECT_INTEGRATION_ERROR} "
                "in the log-likelihood."
            )
    for name in dict.fromkeys(term.outcome_name for term in context.problem.terms if term.has_unknown_switch_times):
        notes.append(
            f"{name}: the rates or states switch inside intervals at times not known in advance, so their integration "
            "is less accurate. A smooth formula, or a data column for the switch, avoids this."
        )
    for refiner in context.likelihood.refiners.values():
        if refiner.max_error > MAX_MESH_ERROR:
            notes.append(
                f"{refiner.term.outcome_name}: at the limit of time steps, a log-probability may be off by over "
                f"{refiner.max_error:.1g}."
            )
    return notes


def describe_memoryless_outcomes(context: EstimationContext, values: FloatArray) -> list[str]:
    """Return a diagnosis for each outcome of ``context`` that equilibrates between visits at ``values``."""
    diagnoses = []
    for term, inputs in zip(context.problem.terms, context.term_inputs, strict=True):
        is_equilibrating = term.program.family.has_equilibration_time and not term.program.hazard_forms
        if is_equilibrating and _is_memoryless(inputs, values, context.zero_eta):
            diagnoses.append(
                f"{term.outcome_name}: MET is so far below the time between visits that a score hardly depends on the "
                'one before it. family = "po" would do.'
            )
    return diagnoses


def _is_memoryless(inputs: TermInputs, values: FloatArray, eta: FloatArray) -> bool:
    """Return whether the chain of ``inputs`` equilibrates between most visits, at ``values`` and ``eta``."""
    step_index = inputs.subintervals.step_index
    interval_durations = np.bincount(step_index, inputs.subintervals.duration).astype(float)[step_index]
    subintervals = np.flatnonzero(interval_durations)
    if not subintervals.size:
        return False
    sample = subintervals[:: len(subintervals) // MEMORY_SAMPLE_SIZE + 1]
    distribution = compute_term_distribution(inputs, values, eta, interval_durations)
    steady_states = distribution.probabilities[:, sample].T  # (subinterval, level)
    rates = {
        offset: np.minimum(rate[:, sample], MAX_MEMORY_RATE) for offset, rate in (distribution.rates or {}).items()
    }
    low_quantile, high_quantile = MEMORY_QUANTILES
    if np.quantile((rates[1] + rates[-1]).max(axis=0), low_quantile) < MIN_MEMORYLESS_RATE:
        return False
    from scipy.linalg import expm

    transition_matrices = expm(build_generator_matrix(np, rates))
    distances = np.abs(transition_matrices - steady_states[:, None]).sum(axis=2) / 2  # (subinterval, previous level)
    mean_distances = (distances * steady_states).sum(axis=1)
    return bool(np.quantile(mean_distances, high_quantile) < MAX_NEGLIGIBLE_MEMORY)
