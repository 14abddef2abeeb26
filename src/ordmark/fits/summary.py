"""The text summary of an evaluation or a fit. The HTML report reuses its rows and notes."""

import textwrap

from ordmark.errors import format_list
from ordmark.families import FAMILIES, is_event_outcome
from ordmark.fits.account import OutcomeAccount
from ordmark.fits.results import Estimate, EvaluationResults, FitResults
from ordmark.output import (
    TEXT_LINE_WIDTH,
    format_bullet_list,
    format_count,
    format_labeled_lines,
    format_number,
    format_reason_counts,
    format_table,
)

STRONG_CORRELATION_THRESHOLD = 0.9  # pairs of estimates with a larger absolute correlation are listed
ETABAR_SIGNIFICANCE_LEVEL = 0.05  # a smaller p-value of ETABAR gets a note on how to read it
MAX_LISTED_CORRELATIONS = 6
MAX_LISTED_LEVELS = 30
RELIABLE_STATUSES = ("fixed", "estimated", "profiled")  # a value with any other status is printed in brackets

ESTIMATE_TABLE_HEADER = ["Parameter", "Estimate", "SE", "RSE%", "95% interval", ""]
RANDOM_EFFECT_TABLE_HEADER = ["Random effect", "ETABAR", "SE", "p", "Shrinkage%"]
FIRST_SCORE_DESCRIPTIONS = {
    "steady": "from the steady state",
    "same": "follows an equal score",
    "condition": "not scored",
}
RATE_RULE_DESCRIPTIONS = {
    "integrated": "rates integrated through each interval",
    "end": "rates as at the end of each interval",
}


def format_fit_summary(result: EvaluationResults) -> str:
    """Return the summary of ``result``: its data, method and OFV, its parameters, and any diagnoses and notes."""
    blocks = [format_labeled_lines(format_summary_header(result))]
    if isinstance(result, FitResults):
        blocks.append(_format_estimate_table(result))
        blocks.append(_format_random_effect_table(result))
        blocks.append(format_bullet_list("Diagnosis", result.diagnoses))
    else:
        rows = [[entry.name, format_number(entry.estimate)] for entry in result.entries]
        blocks.append(format_table(["Parameter", "Value"], rows))
    blocks.append(format_bullet_list("Notes", result.notes))
    return "\n\n".join(block for block in blocks if block)


def format_summary_header(result: EvaluationResults) -> list[tuple[str, str]]:
    """Return the (label, text) lines that describe the data, outcomes, method and OFV of ``result``."""
    lines = [("Data", _describe_data(result))]
    lines += [("Outcome", _describe_outcome(outcome)) for outcome in result.account.outcomes]
    lines.append(("Method", _describe_method(result)))
    lines.append(("OFV", _describe_ofv(result)))
    if isinstance(result, FitResults):
        if result.exact_ofv is not None:
            approximation_error = f"{result.method} is off by {result.ofv - result.exact_ofv:+.3f}"
            lines.append(("Exact", f"{result.exact_ofv:.3f} at these estimates, so {approximation_error}"))
        lines.append(("AIC", f"{result.aic:.3f} ({format_count(result.n_parameters, 'parameter')})"))
        lines.append(("BIC", f"{result.bic:.3f} (n = {format_count(result.n_subjects, 'subject')})"))
    return lines


def _describe_data(result: EvaluationResults) -> str:
    """Return the data source of ``result``, with its counts of subjects, rows, doses and filled cells."""
    account = result.account
    text = f"{account.source}: {format_count(result.n_subjects, 'subject')}"
    if account.subjects_without_scores > 0:
        text += f" (and {account.subjects_without_scores:,} with nothing to score)"
    text += f", {format_count(account.rows_read, 'row')} read"
    text += format_reason_counts("excluded", account.excluded)
    if account.doses:
        text += f", {format_count(account.doses, 'dose')}"
    text += format_reason_counts("filled", account.filled)
    if account.time_unit:
        text += f"; time in {account.time_unit}"
    return text


def _describe_outcome(outcome: OutcomeAccount) -> str:
    """Return the family, scale, row counts and scoring rules of ``outcome``."""
    clauses = [f"{format_count(outcome.scored, 'row')} scored{format_reason_counts('not', outcome.unscored)}"]
    clauses += [f"{label}: {row_count:,}" for label, row_count in outcome.others.items()]
    if is_event_outcome(outcome.family):
        scale = "from each subject's first row" if outcome.first == "condition" else "from time 0"
    else:
        scale = f"levels {format_list(outcome.levels, MAX_LISTED_LEVELS)}"
        clauses.append(f"first score {_describe_first_score(outcome)}")
    if outcome.step is not None:
        clauses.append("one step for each visit" if outcome.step == "visit" else f"steps of {outcome.step:g}")
    for direction in ("backward", "forward"):
        columns = [name for name, rule in outcome.carry.items() if rule == direction]
        if columns:
            clauses.append(f"{format_list(columns)} carried {direction}")
    if outcome.rates:
        clauses.append(RATE_RULE_DESCRIPTIONS[outcome.rates])
    return "; ".join([f"{outcome.name}: {outcome.title}, {scale}", *clauses])


def _describe_first_score(outcome: OutcomeAccount) -> str:
    """Return the first-score rule of ``outcome``, as the words that follow "first score"."""
    if outcome.first_level_index is not None or outcome.first not in FIRST_SCORE_DESCRIPTIONS:
        text = f"follows a score of {outcome.first}"
    elif FAMILIES[outcome.family].is_memoryless and outcome.first == "steady":
        text = "scored like the others"
    else:
        text = FIRST_SCORE_DESCRIPTIONS[str(outcome.first)]
    return f"{text}, {outcome.first_interval:g} earlier" if outcome.first_interval else text


def _describe_method(result: EvaluationResults) -> str:
    """Return the integration method of ``result``, and for a fit how its estimation ended."""
    if not isinstance(result, FitResults):
        return f"{result.method}, at the model's values, {result.seconds:.1f} s"
    convergence = "converged" if result.converged else "DID NOT CONVERGE"
    if result.estimated_by == result.method:
        return f"{result.method}: {convergence}, {format_count(result.iterations, 'step')}, {result.seconds:.1f} s"
    earlier_ofv = f"its OFV was {result.estimation_ofv:.3f} ({result.estimation_ofv - result.ofv:+.3f})"
    return f"{result.method}, at the estimates of {result.estimated_by}, which {convergence}; {earlier_ofv}"


def _describe_ofv(result: EvaluationResults) -> str:
    """Return the OFV of ``result``, with its integration error unless that is 0."""
    if result.ofv_error is None:
        return f"{result.ofv:.3f} (an approximation, with unknown error)"
    if result.ofv_error:
        return f"{result.ofv:.3f} (integration error {result.ofv_error:.1g})"
    return f"{result.ofv:.3f}"


def _format_estimate_table(fit: FitResults) -> str:
    """Return the table of the estimates of ``fit``, followed by its notes."""
    rows = [format_estimate_row(entry) for entry in fit.entries]
    status_column = len(ESTIMATE_TABLE_HEADER) - 1
    table = format_table(ESTIMATE_TABLE_HEADER, rows, left_aligned_columns=(0, status_column))
    return "\n".join([table, *textwrap.wrap(format_estimate_notes(fit), TEXT_LINE_WIDTH)])


def format_estimate_row(entry: Estimate) -> list[str]:
    """Return the cells of ``entry`` under `ESTIMATE_TABLE_HEADER`."""
    estimate = format_number(entry.estimate)
    if entry.status not in RELIABLE_STATUSES:
        estimate = f"({estimate})"
    if entry.se is None:
        status = "" if entry.status == "estimated" else entry.status
        return [entry.name, estimate, "-", "-", "-", status]
    relative_standard_error = 100 * entry.se / abs(entry.estimate) if entry.estimate else None
    return [
        entry.name,
        estimate,
        format_number(entry.se, significant_digits=3),
        format_number(relative_standard_error, significant_digits=3),
        f"{format_number(entry.lower)} to {format_number(entry.upper)}",
        "",
    ]


def format_estimate_notes(fit: FitResults) -> str:
    """Return the notes under the estimates of ``fit``: the covariance method, strong correlations and brackets."""
    notes = []
    condition_number = fit.condition_number
    if condition_number:
        source = "information matrix" if fit.covariance_method == "information" else "sandwich"
        condition_text = format_number(condition_number, significant_digits=3)
        notes.append(f"Standard errors from the {source}; condition number {condition_text}.")
    correlated_pairs = _list_strong_correlations(fit)
    if correlated_pairs:
        notes.append(f"Strongly correlated: {format_list(correlated_pairs, MAX_LISTED_CORRELATIONS)}.")
    if any(entry.status not in RELIABLE_STATUSES for entry in fit.entries):
        notes.append("A value in brackets is where the search stopped, and is not an estimate.")
    return " ".join(notes)


def _list_strong_correlations(fit: FitResults) -> list[str]:
    """Return a text such as "a and b (0.95)" for each strongly correlated pair of estimates in ``fit``."""
    correlation = fit.correlation
    names = list(correlation.index)
    matrix = correlation.to_numpy()
    return [
        f"{names[row]} and {names[column]} ({matrix[row, column]:.2f})"
        for column in range(len(names))
        for row in range(column)
        if abs(matrix[row, column]) > STRONG_CORRELATION_THRESHOLD
    ]


def _format_random_effect_table(fit: FitResults) -> str:
    """Return the table of the random effects of ``fit`` with its notes, or "" if it has no rows."""
    rows = format_random_effect_rows(fit)
    if not rows:
        return ""
    return "\n".join([format_table(RANDOM_EFFECT_TABLE_HEADER, rows), *format_random_effect_notes(fit)])


def format_random_effect_rows(fit: FitResults) -> list[list[str]]:
    """Return the rows of ``fit`` under `RANDOM_EFFECT_TABLE_HEADER`. There are none unless it converged."""
    if not fit.converged:
        return []
    return [
        [
            str(name),
            format_number(etabar, significant_digits=3),
            format_number(standard_error, significant_digits=3),
            format_number(p_value, significant_digits=2),
            format_number(shrinkage, significant_digits=3),
        ]
        for name, etabar, standard_error, p_value, shrinkage in fit.random_effects.itertuples()
    ]


def format_random_effect_notes(fit: FitResults) -> list[str]:
    """Return a caution if an ETABAR of ``fit`` differs significantly from 0, and otherwise no note."""
    if fit.converged and (fit.random_effects["p_value"] < ETABAR_SIGNIFICANCE_LEVEL).any():
        return ["Modes are skewed where many subjects stay at one level, so p can be small under a correct model."]
    return []
