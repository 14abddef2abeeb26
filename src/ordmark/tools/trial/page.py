"""The HTML report of a trial, laid out from its formatted tables and its figures."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING

import pandas as pd
import tomli_w

from ordmark.output import (
    PageBlock,
    Redactor,
    build_equation_blocks,
    encode_figure_data_uri,
    redact_scenario,
    render_page,
)
from ordmark.spec import Model, Scenario, format_sd_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRIAL_CAPTIONS = {
    "grades": "The proportion of patients at each grade.",
    "dose_levels": "The dose level that the rules allow, including in weeks off treatment.",
    "trade_off": "Lower and further right is better. Any bars are 95% intervals for parameter uncertainty.",
}


def render_trial_page(
    summary: str, tables: Mapping[str, pd.DataFrame], figures: Mapping[str, "Figure"], scenario: Scenario, model: Model
) -> str:
    """Return the HTML of a trial's report.

    Args:
        summary: The paragraph above the tables.
        tables: By title, tables of text with a row for each regimen and a column for each measure.
        figures: By their keys in `TRIAL_CAPTIONS`.
        scenario: Is shown as TOML, with its paths redacted.
        model: Is shown as equations and values.
    """
    decision_blocks = [PageBlock(text=summary)]
    for title, table in tables.items():
        decision_blocks += _build_table_blocks(title, table)
    figure_blocks = [
        PageBlock(image=encode_figure_data_uri(figure), caption=TRIAL_CAPTIONS[key]) for key, figure in figures.items()
    ]
    scenario_fields = redact_scenario(scenario).model_dump(exclude_defaults=True, exclude_none=True)
    sections = {
        "Decision table": decision_blocks,
        "Figures": figure_blocks,
        "Scenario": [PageBlock(lines=[tomli_w.dumps(scenario_fields)])],
        "Model": [*build_equation_blocks(model), PageBlock("Values", lines=_format_parameter_values(model))],
    }
    return render_page("Trial simulation", sections, f"Simulated with ordmark {version('ordmark')}", Redactor())


def _build_table_blocks(title: str, table: pd.DataFrame) -> list[PageBlock]:
    """Return ``table`` under ``title`` in two parts, toxicity and dosing, since together they are wider than a page."""
    is_toxicity = table.columns.str.contains(" grade ")
    blocks = []
    for heading, part in ((title, table.loc[:, is_toxicity]), ("", table.loc[:, ~is_toxicity])):
        rows = part.reset_index().to_numpy().tolist()
        blocks.append(PageBlock(heading=heading, header=["Regimen", *part.columns], rows=rows))
    return blocks


def _format_parameter_values(model: Model) -> list[str]:
    """Return a line for each parameter of ``model``, and for each SD of a random effect that is not among them."""
    lines = [f"{name} = {parameter.value:.6g}" for name, parameter in model.parameters.items()]
    for name, effect in model.random.items():
        if format_sd_name(name) not in model.parameters:
            lines.append(f"sd({name}) = {effect.sd:.6g}")
    return lines
