"""The result of `explore`: summary statistics, tables and figures of one score column."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ordmark.arrays import is_group_end
from ordmark.data import Records
from ordmark.model import Scores
from ordmark.output import (
    ExportableResult,
    format_bullet_list,
    format_count,
    format_labeled_lines,
    format_number,
    format_reason_counts,
    format_table,
)
from ordmark.tools.explore.advice import suggest_families

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUMMARY_QUANTILES = {"min": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "max": 1}


@dataclass(frozen=True, repr=False)
class Exploration(ExportableResult):
    """A description of one score column of a data set. It prints as a summary with advice on families.

    Attributes:
        records: The rows that passed the filter, with each occasion as a separate subject.
        all_scores: Every observation of the column, including exits and sets of levels.
    """

    records: Records
    all_scores: Scores

    @cached_property
    def scores(self) -> Scores:
        """The scores that are a single level."""
        return self.all_scores.single_level_scores

    @property
    def exit_counts(self) -> dict[str, int]:
        """The number of subjects who took each exit, by its name."""
        scale = self.all_scores.scale
        counts_by_code = np.bincount(self.all_scores.code, minlength=scale.state_count)
        exit_counts = counts_by_code[len(scale.levels) : scale.state_count]
        return dict(zip(scale.exits, exit_counts.tolist(), strict=True))

    @property
    def subjects(self) -> pd.DataFrame:
        """One row for each subject who has a score.

        The columns are ``scores`` (their number), ``follow_up`` (the time from the first to the last, summed over
        occasions) and ``highest`` (the index of the highest level reached, where 0 is the lowest level).
        """
        rows = pd.DataFrame({"time": self.records.time[self.scores.row_index], "score": self.scores.code})
        by_occasion = rows.groupby(self.scores.subject_index)
        follow_up = by_occasion["time"].max() - by_occasion["time"].min()
        occasions = pd.DataFrame(
            {"scores": by_occasion.size(), "follow_up": follow_up, "highest": by_occasion["score"].max()}
        )
        parents = self.records.parent_subjects
        ids = pd.Index(parents.ids, name="subject")[parents.subject[occasions.index]]
        return occasions.groupby(ids, sort=False).agg({"scores": "sum", "follow_up": "sum", "highest": "max"})

    @property
    def transitions(self) -> pd.DataFrame:
        """How often each score (the row) was followed by each score (the column)."""
        counts = self.scores.summarize_observed(self.records).transition_counts
        levels = self.scores.scale.levels
        return pd.DataFrame(counts, index=pd.Index(levels, name="from"), columns=pd.Index(levels, name="to"))

    def _get_tables(self) -> Mapping[str, pd.DataFrame]:
        return {
            "subjects": self.subjects.reset_index(),
            "transitions": self.transitions.rename(columns=str).reset_index(),
        }

    def figures(self) -> dict[str, "Figure"]:
        """Draw the figures of the data.

        Returns:
            The Matplotlib figures ``lanes`` (subjects' scores, with their doses from AMT or DOSE), ``prevalence`` (the
            proportion of each score over time) and ``transitions``.
        """
        from ordmark.tools.explore.figures import draw_exploration_figures

        records = self.records
        subject_labels = np.array(records.subject_labels)[records.subject]
        rows = self.scores.row_index
        scores = pd.DataFrame({"subject": subject_labels[rows], "time": records.time[rows], "level": self.scores.code})
        doses = _read_dose_periods(records).assign(subject=subject_labels)
        return draw_exploration_figures(
            scores, doses[doses["dose"] > 0], self.transitions, self.scores.column, records.time_label
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the summary statistics and the advice, as ``--json`` prints them."""
        subjects = self.subjects
        observed = self.scores.summarize_observed(self.records)
        table = self.records.table
        level_changes = observed.next_scores - observed.previous_scores
        summary = {
            "n_subjects": len(subjects),
            "n_observations": len(observed.scores),
            "rows_read": len(table) + sum(table.excluded_counts.values()),
            "excluded": dict(table.excluded_counts),
            "unscored": self.scores.unscored_counts,
            "exits": self.exit_counts,
            "scores_per_subject": _compute_quantiles(subjects["scores"]),
            "follow_up": _compute_quantiles(subjects["follow_up"]),
            "gaps": _compute_quantiles(pd.Series(observed.time_gaps)),
            "levels": list(self.scores.scale.levels),
            "counts": np.bincount(observed.scores, minlength=observed.level_count).tolist(),
            "transitions": self.transitions.to_numpy().tolist(),
            "changes": int(np.count_nonzero(level_changes)),
            "skipped": int((np.abs(level_changes) > 1).sum()),
            "always_lowest": float((subjects["highest"] == 0).mean()),
        }
        return {**summary, "advice": suggest_families(summary, observed.time_gaps)}

    def __repr__(self) -> str:
        summary = self.to_dict()
        sections = [
            _format_overview(summary, self.records.table.source, self.scores.column),
            _format_transition_table(summary),
            format_bullet_list("Families", summary["advice"]),
        ]
        return "\n\n".join(sections)


def _read_dose_periods(records: Records) -> pd.DataFrame:
    """Return the dose of each of ``records``, and the times ``begin`` and ``end`` between which it is drawn.

    An amount is drawn until its last additional dose. Without amounts, the covariate DOSE is drawn over the interval
    to which its carry rule applies it.
    """
    time = records.time
    amount = records.read_role("amt")
    if amount.any():
        last_dose_time = time + records.read_role("addl") * records.read_role("ii")
        return pd.DataFrame({"begin": time, "end": last_dose_time, "dose": amount})
    column = records.covariates.find_column("DOSE")
    if column is None:
        return pd.DataFrame({"begin": time, "end": time, "dose": amount})
    dose = records.covariates.parse_numbers(column, strict=False)
    if records.get_carry(column) == "forward":
        next_time = np.where(is_group_end(records.subject), time, np.roll(time, -1))
        return pd.DataFrame({"begin": time, "end": next_time, "dose": dose})
    previous_time = np.where(records.is_group_start, time, np.roll(time, 1))
    return pd.DataFrame({"begin": previous_time, "end": time, "dose": dose})


def _compute_quantiles(values: "pd.Series[Any]") -> dict[str, float | None]:
    """Return the `SUMMARY_QUANTILES` of ``values``, each of which is None if there are no values."""
    if values.empty:
        return dict.fromkeys(SUMMARY_QUANTILES)
    return {name: float(values.quantile(probability)) for name, probability in SUMMARY_QUANTILES.items()}


def _format_quantiles(quantiles: Mapping[str, float | None]) -> str:
    """Return the median, quartiles and range in ``quantiles`` as a phrase."""
    texts = {name: "-" if value is None else f"{value:.4g}" for name, value in quantiles.items()}
    return "median {median}, quartiles {q1} to {q3}, range {min} to {max}".format(**texts)


def _format_overview(summary: Mapping[str, Any], source: str, score_column: str) -> str:
    """Return the labelled lines of ``summary``, which describes ``score_column`` of the data set ``source``."""
    subjects = format_count(summary["n_subjects"], "subject")
    rows = format_count(summary["rows_read"], "row")
    excluded = format_reason_counts("excluded", summary["excluded"])
    unscored = format_reason_counts("rows not", summary["unscored"])
    lines = [
        ("Data", f"{source}: {subjects}, {rows} read{excluded}"),
        ("Scores", f"{summary['n_observations']:,} in {score_column}{unscored}"),
        ("Visits", f"for a subject: {_format_quantiles(summary['scores_per_subject'])}"),
        ("Followed", f"for a time of: {_format_quantiles(summary['follow_up'])}"),
        ("Gaps", _format_quantiles(summary["gaps"])),
        ("Changes", f"{summary['changes']:,}, of which {summary['skipped']:,} skip a grade"),
        ("Lowest", f"{summary['always_lowest']:.1%} of subjects are always at {summary['levels'][0]}"),
    ]
    if summary["exits"]:
        lines.append(("Exits", ", ".join(f"{name}: {count:,}" for name, count in summary["exits"].items())))
    return format_labeled_lines(lines)


def _format_transition_table(summary: Mapping[str, Any]) -> str:
    """Return a row for each level in ``summary``: its count, its percentage, and the counts of the next scores."""
    levels = [str(level) for level in summary["levels"]]
    rows = []
    for level, count, next_counts in zip(levels, summary["counts"], summary["transitions"], strict=True):
        percentage = format_number(100 * count / summary["n_observations"], 3)
        rows.append([level, f"{count:,}", percentage, *(f"{next_count:,}" for next_count in next_counts)])
    return format_table(["Score", "Count", "%", *(f"then {level}" for level in levels)], rows)
