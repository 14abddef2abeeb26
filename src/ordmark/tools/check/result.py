"""The result of `check`: the observed statistics of a study beside those that its model simulates."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from ordmark.output import (
    ExportableResult,
    Redactor,
    format_bullet_list,
    format_estimate_with_interval,
    format_number,
    format_table,
    to_json_values,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHECK_TITLES = {
    "vpc": "Proportion of each score",
    "vpc_at_least": "Proportion at or above each score",
    "vpc_previous": "Proportion of each score, given the previous one",
    "highest": "Subjects by their highest score",
    "transitions_mean": "Mean transitions per subject",
    "transitions": "Subjects by their number of transitions",
    "pairs": "Transition counts by pair",
    "first_grade": "Time to the first score at or above each level",
    "episodes": "Duration of episodes above the lowest score",
    "exits": "Time to each exit",
    "profiles": "Observed and simulated subjects",
    "residuals": "Randomised quantile residuals",
    "random_effects": "Random effects",
    "influence": "The most influential subjects",
}
PER_SCORE_CHECKS = ("residuals", "profiles")  # their tables have a row for each score, so JSON output omits them
SUBJECT_NUMBERING_NOTE = "Subjects are numbered in the order of the data."
CHECK_CAPTIONS = {
    "vpc": "The observed data are black. A band holds 95% of the replicates, and n is the number of subjects in a bin.",
    "vpc_at_least": "The same scores, as cumulative proportions from the highest level.",
    "vpc_previous": "This checks the dependence on the previous score, which the marginal proportions do not.",
    "highest": "Each subject is counted once, at its highest score.",
    "transitions_mean": "A model with too little serial dependence simulates too many transitions.",
    "transitions": "Too little spread in the simulations suggests a missing random effect.",
    "pairs": "The axis is logarithmic. Too few simulated transitions that skip a level suggest that the model needs "
    "direct transitions between those levels.",
    "first_grade": "Subjects are censored at their last score.",
    "episodes": "An episode is a run of scores above the lowest level. It is censored at the end of follow-up.",
    "exits": "Other exits are treated as censoring.",
    "profiles": "Each replicate has the subject's covariates and visits, and new random effects. "
    + SUBJECT_NUMBERING_NOTE,
    "residuals": "Under a correct model the residuals are independent and standard normal.",
    "random_effects": "Under a correct model, the conditional draws, one for each subject, follow the line. "
    "The conditional means are shrunk towards 0.",
    "influence": "Beside each bar is the parameter whose estimate would change most without that subject, and the "
    "change in standard errors. " + SUBJECT_NUMBERING_NOTE,
}


@dataclass(frozen=True, repr=False)
class Checks(ExportableResult):
    """A tidy table and a figure for each check that applies to a model. A band holds 95% of the replicates.

    `tables` has the subjects' IDs. Figures and exported tables number the subjects in the order of the data instead.

    Attributes:
        replicates: The number of simulated studies.
        seed: The random seed.
        notes: How the replicates were drawn, and which visits were left out.
        axis_labels: The labels of the axes ``"time"`` and ``"x"``.
        outcome_labels: The label of each outcome in the titles of the figures.
        redactor: Replaces the subjects' IDs in figures and exported tables.
        is_one_step_ahead: Whether each score was drawn given the subject's observed history.
    """

    figure_captions = CHECK_CAPTIONS

    frames: Mapping[str, pd.DataFrame]
    replicates: int
    seed: int
    notes: tuple[str, ...]
    axis_labels: Mapping[str, str]
    outcome_labels: Mapping[str, str]
    redactor: Redactor
    is_one_step_ahead: bool = False

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """A copy of the table of each check, by name."""
        return {name: self.frames[name].copy() for name in CHECK_TITLES if name in self.frames}

    def _get_tables(self) -> Mapping[str, pd.DataFrame]:
        """Return the tables to export, with subject numbers instead of IDs."""
        return {name: self.redactor.redact_table(table) for name, table in self.tables.items()}

    @property
    def coverage(self) -> pd.DataFrame:
        """For each check with bands, the number of observed ``points`` and the proportion ``inside`` their bands."""
        band_tables = [
            table.assign(check=name).dropna(subset=["observed", "lower"])
            for name, table in self.tables.items()
            if "lower" in table
        ]
        if not band_tables:
            return pd.DataFrame(columns=["model", "outcome", "check", "points", "inside"])
        points = pd.concat(band_tables)
        points["inside"] = points["observed"].between(points["lower"], points["upper"])
        by_check = points.groupby(["model", "outcome", "check"], sort=False)["inside"]
        return by_check.agg(points="size", inside="mean").reset_index()

    @property
    def coverage_rows(self) -> list[list[str]]:
        """The rows of `coverage`, formatted as text."""
        return [
            [model, outcome, CHECK_TITLES[check_name], f"{point_count:,}", f"{proportion_inside:.0%}"]
            for model, outcome, check_name, point_count, proportion_inside in self.coverage.itertuples(index=False)
        ]

    def figures(self) -> dict[str, "Figure"]:
        """Return the figure of each check by name. With several outcomes, the names are like ``vpc-nausea``."""
        from ordmark.tools.check.figures import draw_check_figure

        figures = {}
        for check_name, table in self._get_tables().items():
            for outcome_number, (outcome, rows) in enumerate(_split_by_outcome(table), start=1):
                figure_name = check_name
                if outcome and len(self.outcome_labels) > 1:
                    is_valid_in_file_name = re.fullmatch(r"\w+", outcome)
                    figure_name += f"-{outcome if is_valid_in_file_name else outcome_number}"
                title = self._format_title(check_name, outcome, has_bands="lower" in rows)
                figures[figure_name] = draw_check_figure(check_name, rows, title, self.axis_labels)
        return figures

    def _format_title(self, check_name: str, outcome: str, *, has_bands: bool) -> str:
        """Return the title of the figure of ``check_name`` for ``outcome``. If it ``has_bands``, say their kind."""
        title = CHECK_TITLES[check_name]
        outcome_label = self.outcome_labels.get(outcome)
        if outcome_label:
            title = f"{outcome_label}: {title[0].lower()}{title[1:]}"
        if self.is_one_step_ahead and has_bands:
            title += ", one step ahead"
        return title

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: the coverage, and every table except those with a row for each score."""
        tables = {"coverage": self.coverage}
        tables |= {name: table for name, table in self.tables.items() if name not in PER_SCORE_CHECKS}
        records = {name: to_json_values(table).to_dict("records") for name, table in tables.items()}
        return {"replicates": self.replicates, "seed": self.seed, "notes": list(self.notes), **records}

    def __repr__(self) -> str:
        header = ["Model", "Outcome", "Check", "Points", "Inside"]
        blocks = [
            f"{self.replicates:,} replicates, seed {self.seed}. "
            "A correct model has about 95% or more of its points inside their bands.",
            format_table(header, self.coverage_rows, left_aligned_columns=(0, 1, 2)),
        ]
        if "transitions_mean" in self.frames:
            blocks.append(_format_mean_transitions(self.frames["transitions_mean"]))
        blocks.append(format_bullet_list("Notes", self.notes))
        return "\n\n".join(blocks)


def _split_by_outcome(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Return each outcome's name and rows in ``table``. A table that is not by outcome has the empty name."""
    if "outcome" not in table:
        return [("", table)]
    return [(str(outcome), rows) for outcome, rows in table.groupby("outcome", sort=False)]


def _format_mean_transitions(table: pd.DataFrame) -> str:
    """Return the ``table`` of the check "transitions_mean" as text."""
    rows = [
        [
            row["model"],
            row["outcome"],
            row["stratum"] or "all",
            format_number(row["observed"], 3),
            format_estimate_with_interval(row["mean"], row["lower"], row["upper"]),
        ]
        for row in table.to_dict("records")
    ]
    header = ["Model", "Outcome", "Stratum", "Observed", "Simulated (95% band)"]
    return f"Transitions per subject\n{format_table(header, rows, left_aligned_columns=(0, 1, 2))}"
