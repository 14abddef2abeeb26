"""The result of a covariate search: its tests, and the final model."""

from typing import TYPE_CHECKING

import pandas as pd

from ordmark.output import Analysis, TextTable, format_interval, format_number
from ordmark.spec import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACTIONS_BY_DIRECTION = {"forward": "added", "backward": "removed"}
SEARCH_CAPTIONS = {
    "forest": "A continuous covariate is shown at its 5th and 95th percentiles, and a category relative to the most "
    "frequent one.",
}


class Search(Analysis):
    """The result of `search`.

    Attributes:
        about: Text that gives the significance levels, the selected relations and the change in the OFV.
        notes: Warnings about the selection, and the diagnoses of the final fit.
    """

    figure_captions = SEARCH_CAPTIONS
    kind = "search"
    title = "Covariate search"

    @property
    def log(self) -> pd.DataFrame:
        """Every test at every step, with its ``p_value`` and whether it was ``chosen``.

        ``gain`` is the OFV without the relation minus the OFV with it.
        """
        return self._get_table("log")

    @property
    def selected(self) -> list[tuple[str, str]]:
        """The covariate and the target of each relation in the final model."""
        relations = self.effects[["covariate", "on"]].drop_duplicates()
        return list(relations.itertuples(index=False, name=None))

    @property
    def effects(self) -> pd.DataFrame:
        """For each contrast in the final model, a ``ratio`` with its 95% interval, and what it is a ratio ``of``."""
        return self._get_table("effects")

    @property
    def model(self) -> Model:
        """The final model, with its estimates as values."""
        return Model.from_toml("\n".join(self.data_frames["model"]["line"]))

    def _get_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables to export, which exclude the model file."""
        return {"log": self.log, "effects": self.effects}

    def format_tables(self) -> list[TextTable]:
        """Return `log` and `effects` as text tables."""
        return [_format_log(self.log), _format_effects(self.effects)]

    def figures(self) -> dict[str, "Figure"]:
        """Return the figure ``forest`` of `effects`, if any relation was selected."""
        from ordmark.tools.covariate_search.figures import draw_forest_plot

        if len(self.effects) == 0:
            return {}
        return {"forest": draw_forest_plot(self.effects)}


def _format_log(log: pd.DataFrame) -> TextTable:
    """Return the text table of the tests in ``log``."""
    rows = [
        [
            f"{test['step']} {test['direction']}",
            test["covariate"],
            test["on"],
            format_number(test["gain"]),
            str(test["df"]),
            format_number(test["p_value"], 2),
            ACTIONS_BY_DIRECTION[test["direction"]] if test["chosen"] else "",
            test["remark"],
        ]
        for test in log.to_dict("records")
    ]
    remark_header = "Remark" if any(log["remark"]) else ""
    return TextTable(["Step", "Covariate", "On", "OFV gain", "df", "p", "", remark_header], rows, left_column_count=3)


def _format_effects(effects: pd.DataFrame) -> TextTable:
    """Return the text table of the contrasts in ``effects``."""
    rows = [
        [covariate, target, contrast, ratio_type, format_number(ratio, 3), format_interval(lower, upper, 3)]
        for covariate, target, contrast, ratio_type, ratio, lower, upper in effects.itertuples(index=False)
    ]
    return TextTable(["Covariate", "On", "Contrast", "Of", "Ratio", "95% interval"], rows, left_column_count=4)
