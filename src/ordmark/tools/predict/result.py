"""The result of `predict`: tables of probabilities and durations, with their text, JSON and figure."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from ordmark.output import (
    ExportableResult,
    format_bullet_list,
    format_estimate_with_interval,
    format_table,
    to_json_values,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PredictionKind: TypeAlias = Literal["typical", "population", "subject"]

PREDICTION_KIND_DESCRIPTIONS = {
    "typical": "with random effects of 0",
    "population": "averaged over the random effects",
    "subject": "with the random effects that the subject's scores imply",
}
MAX_DISPLAYED_GROUPS = 8  # subjects or regimens, in the text and the figure
MAX_DISPLAYED_TIMES = 7  # of each group, in the text
INTERVAL_COLUMNS = ["estimate", "lower", "upper"]


@dataclass(frozen=True, repr=False)
class Prediction(ExportableResult):
    """The predicted probabilities and durations of one outcome.

    Each table has the column ``estimate``, and ``lower`` and ``upper`` for the 95% interval that the uncertainty of a
    fit's parameters gives. The limits are NaN if no parameters were drawn.

    Attributes:
        outcome: The name of the predicted outcome.
        kind: How the random effects were treated: "typical", "population" or "subject".
        group: The name of each table's first column: "subject" or "regimen".
        time_label: The label of the time axis.
        notes: Remarks on the result, such as why it has no intervals.
    """

    outcome: str
    kind: str
    group: str
    frames: Mapping[str, pd.DataFrame]
    time_label: str
    notes: tuple[str, ...] = ()

    @property
    def probabilities(self) -> pd.DataFrame:
        """The probability of each level at each visit, and of having taken each exit by then."""
        return self._get_table("probabilities")

    @property
    def at_least(self) -> pd.DataFrame:
        """The probability of each level or a higher one, at each visit."""
        return self._get_table("at_least")

    @property
    def steady_state(self) -> pd.DataFrame:
        """The stationary probability of each level under the inputs of each visit, without exits."""
        return self._get_table("steady_state")

    @property
    def durations(self) -> pd.DataFrame:
        """Mean stays and passage times under the rates of the last visit, without exits.

        In discrete time they count steps.
        """
        return self._get_table("durations")

    @property
    def time_at_least(self) -> pd.DataFrame:
        """The expected time at each level or a higher one, where each visit stands for the time since the last."""
        return self._get_table("time_at_least")

    def figures(self) -> dict[str, "Figure"]:
        """Return the figure of the probabilities over time, for the first eight subjects or regimens, by name."""
        from ordmark.output import BandPlot

        table = self._select_displayed_groups("probabilities").rename(columns={"estimate": "median"})
        table["model"] = table[self.group]
        if self.group == "subject":  # figures are shared, so subjects are numbered and their IDs are not shown
            numbers = pd.Series(pd.factorize(table["subject"])[0] + 1, table.index)
            table["model"] = "subject #" + numbers.astype(str) if numbers.max() > 1 else "the subject"
        if "forecast" in table:
            table["model"] += np.where(table["forecast"], ", forecast from its history", "")
        plot = BandPlot({"level": "{}"}, "time", self.time_label, "Probability", legend_title="95% interval")
        title = f"{self.outcome}: probability of each score, {PREDICTION_KIND_DESCRIPTIONS[self.kind]}"
        return {"probabilities": plot.draw_figure(table, title)}

    def to_dict(self) -> dict[str, Any]:
        """Return the outcome, the kind, the tables and the notes as JSON values, as ``--json`` prints them."""
        tables = {name: to_json_values(table).to_dict("records") for name, table in self.frames.items()}
        return {"outcome": self.outcome, "kind": self.kind, **tables, "notes": list(self.notes)}

    def __repr__(self) -> str:
        description = PREDICTION_KIND_DESCRIPTIONS[self.kind]
        blocks = [
            f"{self.outcome}: the probability of each score at some of the visits, {description}",
            self._format_probabilities(),
        ]
        if "forecast" in self.frames["probabilities"]:
            blocks.append("Only a forecast, after the subject's last row, also starts from the scores that it had.")
        if len(self.time_at_least):
            blocks.append("Expected time at or above each level, over these visits")
            blocks.append(self._format_times("time_at_least", ["Level"], "Time"))
        if len(self.durations):
            blocks.append("Durations under the rates of the last visit, without exits")
            blocks.append(self._format_times("durations", ["Measure", "Level"], "Mean"))
        blocks.append(format_bullet_list("Notes", self.notes))
        return "\n\n".join(filter(None, blocks))

    def _get_tables(self) -> Mapping[str, pd.DataFrame]:
        """Return the tables that `export` writes, by name."""
        return self.frames

    def _get_table(self, name: str) -> pd.DataFrame:
        """Return a copy of the table ``name``, or an empty table if the outcome has none."""
        return self.frames.get(name, pd.DataFrame()).copy()

    def _select_displayed_groups(self, name: str) -> pd.DataFrame:
        """Return the rows of the table ``name`` that belong to its first `MAX_DISPLAYED_GROUPS` groups."""
        table = self.frames[name]
        displayed_groups = table[self.group].unique()[:MAX_DISPLAYED_GROUPS]
        return table[table[self.group].isin(displayed_groups)]

    def _format_probabilities(self) -> str:
        """Return a text table of the probabilities at evenly spaced visits, with a column for each level."""
        table = self._select_displayed_groups("probabilities")
        rows = []
        for group_label, group_rows in table.groupby(self.group, sort=False):
            times = group_rows["time"].unique()
            displayed_indices = np.linspace(0, len(times) - 1, MAX_DISPLAYED_TIMES).round().astype(int)
            for time in np.unique(times[displayed_indices]):
                visit_rows = group_rows[group_rows["time"] == time]
                is_forecast = "forecast" in visit_rows and visit_rows["forecast"].any()
                time_text = f"{time:g} (forecast)" if is_forecast else f"{time:g}"
                cells = [format_estimate_with_interval(*row) for row in visit_rows[INTERVAL_COLUMNS].to_numpy()]
                rows.append([str(group_label), time_text, *cells])
        return format_table([self.group.title(), self.time_label, *table["level"].unique()], rows)

    def _format_times(self, name: str, label_headings: list[str], value_heading: str) -> str:
        """Return the table ``name`` as text: the group, ``label_headings``, and the estimate as ``value_heading``."""
        rows = []
        for *labels, estimate, lower, upper in self._select_displayed_groups(name).itertuples(index=False):
            rows.append([*labels, format_estimate_with_interval(estimate, lower, upper)])
        header = [self.group.title(), *label_headings, value_heading]
        label_columns = tuple(range(len(header) - 1))
        return format_table(header, rows, label_columns)
