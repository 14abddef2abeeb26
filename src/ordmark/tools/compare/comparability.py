"""The conditions under which the OFVs of two fits can be compared."""

from collections.abc import Sequence

from ordmark.errors import format_list
from ordmark.fits import Fit, OutcomeAccount, sort_outcomes

# The largest integration error of an OFV that is ranked. In a study with more subjects than the reference count, the
# limit grows with the square root of their number.
MAX_COMPARABLE_OFV_ERROR = 1.0
REFERENCE_SUBJECT_COUNT = 1000
REEVALUATE_HINT = "Fit them by one method, or re-evaluate: ordmark evaluate DIR --method auto --out NEW."


def explain_incomparability(first_name: str, first_fit: Fit, second_name: str, second_fit: Fit) -> str | None:
    """Return why the OFVs of ``first_fit`` and ``second_fit`` are not comparable, or None if they are.

    The message calls them ``first_name`` and ``second_name``.
    """
    names = f"{first_name} and {second_name}"
    first_outcomes = sort_outcomes(first_fit)
    second_outcomes = sort_outcomes(second_fit)

    has_same_outcome_count = len(first_outcomes) == len(second_outcomes)
    if has_same_outcome_count and _list_first_score_rules(first_outcomes) != _list_first_score_rules(second_outcomes):
        rules = f"{_format_first_score_rules(first_outcomes)} and {_format_first_score_rules(second_outcomes)}"
        return f"{names} treat first scores differently ({rules}). Give both the same first rule."

    if [outcome.fingerprint for outcome in first_outcomes] != [outcome.fingerprint for outcome in second_outcomes]:
        counts = f"{first_fit.n_observations:,} and {second_fit.n_observations:,} scores"
        return f"{names} are fits of different scores ({counts}). Fit both to the same rows."

    reason = _explain_unreliable_ofv(first_name, first_fit) or _explain_unreliable_ofv(second_name, second_fit)
    if reason:
        return reason

    has_unknown_error = first_fit.ofv_error is None or second_fit.ofv_error is None
    if has_unknown_error and first_fit.method != second_fit.method:
        methods = f"{first_fit.method} and {second_fit.method}"
        return f"{names} differ in integration accuracy ({methods}), by an unknown amount. {REEVALUATE_HINT}"
    return None


def _explain_unreliable_ofv(name: str, fit: Fit) -> str | None:
    """Return why the OFV of ``fit``, called ``name``, is not comparable with any other, or None."""
    if not fit.converged:
        return f"{name} did not converge, so its OFV is not a minimum. Fit it again from other initial values."
    max_error = MAX_COMPARABLE_OFV_ERROR * max(1, fit.n_subjects / REFERENCE_SUBJECT_COUNT) ** 0.5
    if (fit.ofv_error or 0) > max_error:
        return f"{name} has an integration error of {fit.ofv_error:.1f}. Use more samples, or the method auto."
    return None


def _list_first_score_rules(outcomes: Sequence[OutcomeAccount]) -> list[tuple[object, float | None]]:
    """Return the first-score rule and interval of each of ``outcomes``, independently of the levels' labels."""
    return [
        (outcome.first if outcome.first_level_index is None else outcome.first_level_index, outcome.first_interval)
        for outcome in outcomes
    ]


def _format_first_score_rules(outcomes: Sequence[OutcomeAccount]) -> str:
    """Return the first-score rules of ``outcomes``, for a message."""
    return format_list(
        f"{outcome.first} after {outcome.first_interval}" if outcome.first_interval else outcome.first
        for outcome in outcomes
    )
