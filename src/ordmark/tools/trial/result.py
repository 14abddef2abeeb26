"""The result of `trial`: the decision table and the curves over time, with their text, JSON and report."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ordmark.output import (
    ExportableResult,
    format_bullet_list,
    format_estimate_with_interval,
    format_number,
    format_table,
    to_json_records,
    write_files,
)
from ordmark.spec import Model, Scenario

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PERCENT_MEASURE_PATTERN = re.compile(r"ever at|held|reduced|discontinued|left|relative")  # measures shown in %


@dataclass(frozen=True, repr=False)
class Trial(ExportableResult):
    """The toxicity and dosing of each regimen in simulated trials.

    Attributes:
        table: A row for each regimen and measure. ``estimate`` is the mean over all patients. ``lower`` and ``upper``
            hold 95% of the uncertainty that the parameters cause, ``trial_sd`` is the SD between trials of the
            scenario's size, and ``mc_error`` is the Monte Carlo standard error. The same columns follow for the
            ``difference`` from the reference.
        grades: The proportion of patients (column ``share``) at each grade, by regimen and time.
        dose_levels: The proportion at each dose level, held or stopped, by regimen and time.
        first_grade: The proportion who have reached each counted grade, by regimen and time.
        histories: The scores and doses of the first trial, as event records.
        scenario: The scenario that was simulated.
        model: The model, with its values.
        reference: The regimen that the differences are from.
        uncertain: Whether the table has intervals for the uncertainty of the parameters.
        notes: Remarks on the result, such as why it has no intervals.
    """

    table: pd.DataFrame
    grades: pd.DataFrame
    dose_levels: pd.DataFrame
    first_grade: pd.DataFrame
    histories: pd.DataFrame
    scenario: Scenario
    model: Model
    reference: str
    uncertain: bool
    notes: tuple[str, ...]

    @property
    def decision(self) -> pd.DataFrame:
        """The estimates, with a row for each regimen and a column for each measure."""
        return self.table.pivot_table("estimate", "regimen", "measure", sort=False, dropna=False)

    @property
    def size(self) -> str:
        """A sentence that gives the number of trials, their size and the seed."""
        scenario = self.scenario
        return f"{scenario.draws:,} trials of {scenario.patients:,} patients on each regimen, seed {scenario.seed}."

    def _get_tables(self) -> Mapping[str, pd.DataFrame]:
        """Return the tables that `export` writes, by name."""
        return {
            "decision": self.table,
            "grades": self.grades,
            "dose_levels": self.dose_levels,
            "first_grade": self.first_grade,
            "histories": self.histories,
        }

    def figures(self) -> dict[str, "Figure"]:
        """Return by name the figures of the grades, the dose levels, and toxicity against dose intensity."""
        from ordmark.tools.trial.figures import plot_trial

        unit = self.model.data.time_unit
        return plot_trial(self.table, self.grades, self.dose_levels, f"Time ({unit})" if unit else "Time")

    def report(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write one HTML file with the scenario, the tables and the figures.

        Args:
            path: The file to write.
            overwrite: Whether an existing file may be replaced.

        Raises:
            InputError: If the file exists and ``overwrite`` is false.
        """
        write_files({Path(path): self.render_report()}, overwrite=overwrite)

    def render_report(self) -> str:
        """Return the HTML that `report` writes."""
        from ordmark.tools.trial.page import render_trial_page  # defers Jinja

        summary = " ".join([self.size, *self.notes])
        return render_trial_page(summary, self.format_tables(), self.figures(), self.scenario, self.model)

    def to_dict(self) -> dict[str, Any]:
        """Return the measures by regimen, the reference, the sizes and the notes, as ``--json`` prints them."""
        by_regimen = self.table.set_index("measure").groupby("regimen", sort=False)
        regimens = {name: to_json_records(rows.drop(columns="regimen")) for name, rows in by_regimen}
        sizes = {"draws": self.scenario.draws, "patients": self.scenario.patients, "seed": self.scenario.seed}
        return {"regimens": regimens, "reference": self.reference, **sizes, "notes": list(self.notes)}

    def format_tables(self) -> dict[str, pd.DataFrame]:
        """Return by title the tables as text, each with a row for each regimen and a column for each measure."""
        rows = _convert_to_percentages(self.table)
        regimens = rows.index.unique("regimen")
        measures = rows.index.unique("measure")
        interval_text = ", with 95% intervals for the parameters' uncertainty" if self.uncertain else ""

        cells_by_title = {f"Expected results{interval_text}": _format_intervals(rows[["estimate", "lower", "upper"]])}
        if len(regimens) > 1:
            differences = rows[["difference", "difference_lower", "difference_upper"]]
            cells_by_title[f"Differences from {self.reference}{interval_text}"] = _format_intervals(differences)
        sd_title = f"Variation between trials of {self.scenario.patients:,} patients, as an SD"
        cells_by_title[sd_title] = [format_number(round(sd, 5), 2) for sd in rows["trial_sd"]]
        return {
            title: pd.Series(cells, rows.index).unstack().loc[regimens, measures]
            for title, cells in cells_by_title.items()
        }

    def __repr__(self) -> str:
        blocks = [self.size]
        for title, cells in self.format_tables().items():
            rows = [[str(measure), *column] for measure, column in cells.items()]
            blocks.append(f"{title}\n{format_table(['', *cells.index], rows)}")
        return "\n\n".join(filter(None, [*blocks, format_bullet_list("Notes", self.notes)]))


def _convert_to_percentages(table: pd.DataFrame) -> pd.DataFrame:
    """Return ``table`` indexed by regimen and measure, with the measures that are proportions in %, and so labelled."""
    is_percent = np.array([bool(PERCENT_MEASURE_PATTERN.match(measure)) for measure in table["measure"]])
    labels = table["measure"].mask(is_percent, table["measure"] + ", %")
    rows = table.assign(measure=labels).set_index(["regimen", "measure"])
    return rows.mul(np.where(is_percent, 100, 1), axis=0)


def _format_intervals(table: pd.DataFrame) -> list[str]:
    """Return each row of ``table``, which holds an estimate and its two limits, as text."""
    return [format_estimate_with_interval(*row) for row in table.to_numpy()]
