"""The sections of a fit's report."""

from collections.abc import Mapping, Sequence

from ordmark.fits import (
    ESTIMATE_TABLE_HEADER,
    RANDOM_EFFECT_TABLE_HEADER,
    Fit,
    format_estimate_notes,
    format_estimate_row,
    format_random_effect_notes,
    format_random_effect_rows,
    format_summary_header,
)
from ordmark.output import (
    Analysis,
    PageBlock,
    Redactor,
    build_equation_blocks,
    encode_figure_data_uri,
    render_page,
)
from ordmark.tools.check import Checks
from ordmark.tools.compare import Comparison


def render_fit_report(fits: Mapping[str, Fit], checks: Checks, analyses: Sequence[Analysis]) -> str:
    """Return the HTML report of the first of ``fits``, with its ``checks`` and ``analyses``.

    Any other fits appear beside it in the comparison and the checks.
    """
    name, fit = next(iter(fits.items()))
    sections = {
        "Data and fit": [PageBlock(rows=format_summary_header(fit), left_column_count=2)],
        "Model": build_equation_blocks(fit.model),
        "Estimates": _build_estimate_blocks(fit),
        "Diagnoses": _build_diagnosis_blocks(fit),
    }
    if len(fits) > 1:
        sections["Comparison"] = [PageBlock(lines=[repr(Comparison(fits))])]
    sections["Checks"] = _build_check_blocks(checks)
    for analysis in analyses:
        sections.setdefault(analysis.title, []).extend(_build_analysis_blocks(analysis, fit))
    redactor = Redactor(
        subject_ids=[*fit.individuals.ids, *checks.redactor.subject_ids],
        paths=[fit.account.source, *checks.redactor.paths],
    )
    footer = "Fitted with " + ", ".join(f"{package} {version}" for package, version in fit.versions.items())
    return render_page(f"Fit report: {name}", sections, footer, redactor)


def _build_estimate_blocks(fit: Fit) -> list[PageBlock]:
    """Return the tables of the estimates and the random effects of ``fit``, each with its notes."""
    estimate_rows = [format_estimate_row(entry) for entry in fit.entries]
    return [
        PageBlock(header=ESTIMATE_TABLE_HEADER, rows=estimate_rows),
        PageBlock(text=format_estimate_notes(fit)),
        PageBlock(header=RANDOM_EFFECT_TABLE_HEADER, rows=format_random_effect_rows(fit)),
        *(PageBlock(text=note) for note in format_random_effect_notes(fit)),
    ]


def _build_diagnosis_blocks(fit: Fit) -> list[PageBlock]:
    """Return the diagnoses of ``fit`` as alerts, followed by its notes."""
    blocks = [PageBlock(text=diagnosis, is_alert=True) for diagnosis in fit.diagnoses]
    blocks += [PageBlock(text=note) for note in fit.notes]
    return blocks or [PageBlock(text="The fit converged, and every parameter is determined.")]


def _build_check_blocks(checks: Checks) -> list[PageBlock]:
    """Return the settings, the coverage table and the figures of ``checks``."""
    coverage_header = ["Model", "Outcome", "Check", "Points", "Inside their band"]
    blocks = [
        PageBlock(text=f"{checks.replicates:,} replicates, with seed {checks.seed}. {' '.join(checks.notes)}"),
        PageBlock(header=coverage_header, rows=checks.coverage_rows, left_column_count=3),
    ]
    for figure_name, figure in checks.figures().items():
        check_name = figure_name.split("-")[0]  # a suffix distinguishes several figures of one check
        blocks.append(PageBlock(image=encode_figure_data_uri(figure), caption=checks.figure_captions[check_name]))
    return blocks


def _build_analysis_blocks(analysis: Analysis, fit: Fit) -> list[PageBlock]:
    """Return the tables, notes and figures of ``analysis``, or an alert if it started from another fit than ``fit``."""
    if analysis.source_fit_digest not in ("", fit.digest):
        return [PageBlock(text="This was made from another fit, so it is left out. Run it again.", is_alert=True)]
    blocks = [PageBlock(text=analysis.about)]
    for table in analysis.format_tables():
        blocks.append(PageBlock(header=table.header, rows=table.rows, left_column_count=table.left_column_count))
    blocks += [PageBlock(text=note) for note in analysis.notes]
    for figure_name, figure in analysis.figures().items():
        blocks.append(PageBlock(image=encode_figure_data_uri(figure), caption=analysis.figure_captions[figure_name]))
    return blocks
