"""The cells that a model names in each column. They are data even if they look like a missing value or a comment."""

from collections import defaultdict
from collections.abc import Iterable

from ordmark.data.cells import CellRules
from ordmark.expressions import Column, Leaf, parse_expression, walk_expression
from ordmark.spec import Level, Model, Outcome


def build_cell_rules(model: Model) -> CellRules:
    """Return the rules by which the cells of the data of ``model`` are read."""
    roles = model.data
    return CellRules(roles.id, roles.time, roles.missing or (), collect_labels(model), roles.covariates)


def find_named_columns(model: Model) -> set[str]:
    """Return, in lower case, the columns that any formula of ``model`` names, even one that the likelihood omits."""
    declared = {*model.parameters, *model.random, *model.define, *model.state}
    leaves = [
        node
        for formula in model.formulas
        for node in walk_expression(parse_expression(formula))
        if isinstance(node, Leaf)
    ]
    return {leaf.name.casefold() for leaf in leaves if isinstance(leaf, Column) or leaf.name not in declared}


def collect_compared_texts(formulas: Iterable[str]) -> dict[str, list[Level]]:
    """Return, by column name, the texts that ``formulas`` compare it with."""
    texts: dict[str, list[Level]] = defaultdict(list)
    for formula in formulas:
        for node in walk_expression(parse_expression(formula)):
            if isinstance(node, Column) and node.text:
                texts[node.name].append(node.text)
    return texts


def collect_labels(model: Model) -> dict[str, list[Level]]:
    """Return, by column name, the categories and scores that ``model`` names."""
    labels = collect_compared_texts(filter(None, [model.data.filter, *model.formulas]))
    for name, outcome in model.outcome.items():
        labels[outcome.column or name] += _collect_score_labels(outcome)
    for column, fills in model.data.fill.items():
        labels[column] += [fill for fill in fills if isinstance(fill, str) and fill not in ("previous", "next")]
    return dict(labels)


def _collect_score_labels(outcome: Outcome) -> list[Level]:
    """Return every cell that ``outcome`` names: its levels, sets, censoring codes, pooled cells and events."""
    labels: list[Level] = [*(outcome.levels or ()), *outcome.sets, *outcome.censored]
    for cells in outcome.pool.values():
        labels += cells
    for section in (outcome, *outcome.exit.values()):
        labels += [*section.event, *section.interval]
    return labels
