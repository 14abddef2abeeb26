"""Building the tables of a prediction: nodes for the random effects, and intervals from draws of the parameters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordmark.arrays import BoolArray, FloatArray, IntArray, compute_tail_sums, is_group_start
from ordmark.data import MISSING_INDEX, REGIMEN_COLUMN, Dataset
from ordmark.errors import InputError
from ordmark.estimation import EstimationContext, draw_conditional_effects
from ordmark.model import BoundModel, build_problem, extract_observations, find_interval_starts
from ordmark.simulation import ParameterSets, SimulationInput, build_refined_grid
from ordmark.tools.predict.durations import compute_durations
from ordmark.tools.predict.marginals import MarginalPredictor, Marginals, find_coupled_outcomes, list_reported_exits
from ordmark.tools.predict.result import Prediction, PredictionKind

PREDICTION_NODE_COUNT = 4096  # nodes of the random effects, for each group
DRAW_NODE_COUNT = 256  # fewer under the draws of the parameters, which give only the width of an interval
NODE_REDUCTION_GROUP_COUNT = 16  # with at least this many groups, the node count is divided by this number
MAX_PREDICTION_EVALUATIONS = 500_000_000  # parameter sets times subjects times visits times nodes
MAX_PREDICTION_CELLS = 25_000_000  # parameter sets times subjects times visits
INTERVAL_QUANTILES = [0.025, 0.975]


class SubjectGroups(NamedTuple):
    """The groups whose predictions are averaged: single subjects, or the subjects of each regimen."""

    column: str  # "subject" or "regimen"
    indices: IntArray  # the group of each subject
    labels: "pd.Index[str]"  # by group


class ObservedExit(NamedTuple):
    """An exit in the data that ends the predicted outcome."""

    time: float
    subject: int
    state: int  # its index among the levels and exits of the tables
    is_exact: bool


class PredictionBuilder:
    """Builds the `Prediction` of one outcome. A group is a subject, or the subjects of one regimen.

    Args:
        inputs: The model, and the data set with any extension of follow-up.
        observed_dataset: The data set before that extension.
        name: The outcome to predict.
        kind: How the random effects are treated.
        draws: Values of the parameters, one row for each draw, or None for no intervals.
    """

    def __init__(
        self,
        inputs: SimulationInput,
        observed_dataset: Dataset,
        name: str,
        kind: PredictionKind,
        draws: pd.DataFrame | None,
    ) -> None:
        self.name = name
        self.kind = kind
        self.draws = draws
        self.outcome = inputs.model.outcomes[name]
        coupled_names = find_coupled_outcomes(inputs.model, inputs.dataset, name)
        self.model = replace(inputs.model, outcomes={key: inputs.model.outcomes[key] for key in coupled_names})
        self.dataset = replace(inputs.dataset, schedules={key: inputs.dataset.schedules[key] for key in coupled_names})
        self.initial_distributions = inputs.compute_initial_distributions(coupled_names)
        self.visit_rows = self.dataset.get_visits(name).row
        if not self.visit_rows.size:
            raise InputError(f"{name} has no visit to predict. Give a later time as until, or a longer horizon.")
        self.grid = build_refined_grid(self.model, self.dataset, is_sampled=False)
        self.group_column, self.groups, self.labels = _group_subjects(self.dataset, name, is_subject=kind == "subject")
        self.present_until = _find_last_present_times(inputs.model, observed_dataset)
        self.estimation_context = None
        if kind == "subject" and len(self.model.parameter_space.active_effect_indices):
            problem = build_problem(extract_observations(inputs.model, observed_dataset), is_complete_study=False)
            self.estimation_context = EstimationContext(problem) if problem.terms else None

        # The tables have a row for each visit of the first subject of each group.
        records = self.dataset.records
        first_subjects = np.unique(self.groups, return_index=True)[1]
        rows = self.visit_rows[np.isin(records.subject[self.visit_rows], first_subjects)]
        self.row_subjects = records.subject[rows]
        self.row_times = records.time[rows]
        self.row_groups = self.groups[self.row_subjects]
        self.row_visits = np.arange(len(rows)) - np.searchsorted(self.row_subjects, self.row_subjects)
        self.row_durations = self._compute_visit_durations(rows)

    def build_prediction(self) -> Prediction:
        """Return the tables at the estimates, with intervals if there are draws."""
        estimates = ParameterSets.from_space(self.model.parameter_space)
        sets = estimates
        if self.draws is not None:
            sets = estimates.concatenate_sets(ParameterSets.from_draws(self.model.parameter_space, self.draws))
        has_nodes = self.kind != "typical" and estimates.axis_count > 0
        estimate = self._compute_marginals(estimates if has_nodes else sets, PREDICTION_NODE_COUNT)
        drawn = self._compute_marginals(sets, DRAW_NODE_COUNT) if has_nodes and len(sets) > 1 else estimate

        states = [*self.outcome.scale.labels[: self.outcome.level_count], *self._list_exit_labels()]
        tables = {"probabilities": self._tabulate_visits(estimate.probabilities, drawn.probabilities, states)}
        if self.outcome.is_graded:
            tables |= self._tabulate_grades(estimate, drawn)
        if self.kind == "subject":
            is_forecast = self._find_forecast_rows()
            for key in tables.keys() & {"probabilities", "at_least"}:
                tables[key]["forecast"] = np.repeat(is_forecast, len(tables[key]) // len(is_forecast))
        return Prediction(self.name, self.kind, self.group_column, tables, self.dataset.records.time_label)

    def _tabulate_grades(self, estimate: Marginals, drawn: Marginals) -> dict[str, pd.DataFrame]:
        """Return by name the tables that only a graded outcome has, from the marginals ``estimate`` and ``drawn``."""
        level_count = self.outcome.level_count
        levels = self.outcome.scale.labels[:level_count]
        estimate_tails = compute_tail_sums(estimate.probabilities[..., :level_count])  # (set, group, visit, level)
        drawn_tails = compute_tail_sums(drawn.probabilities[..., :level_count])
        visit_durations = np.zeros(estimate_tails.shape[1:3])
        visit_durations[self.row_groups, self.row_visits] = self.row_durations
        estimate_times = np.einsum("gv,sgvl->sgl", visit_durations, estimate_tails)
        drawn_times = np.einsum("gv,sgvl->sgl", visit_durations, drawn_tails)
        return {
            "at_least": self._tabulate_visits(estimate_tails, drawn_tails, levels[1:]),
            "steady_state": self._tabulate_visits(estimate.steady_states, drawn.steady_states, levels),
            "durations": self._tabulate_durations(estimate.matrices, drawn.matrices, levels),
            "time_at_least": self._tabulate_groups(estimate_times, drawn_times, {"level": levels[1:]}),
        }

    def _compute_marginals(self, sets: ParameterSets, total_node_count: int) -> Marginals:
        """Return the marginals under ``sets``, with about ``total_node_count`` nodes for each group."""
        node_count = 0
        if self.kind != "typical" and sets.axis_count > 0:
            node_count = self._count_subject_nodes(total_node_count)
        cell_count = len(sets) * len(self.groups) * int(self.grid.visit_counts[self.name].max())
        if cell_count * (1 + node_count) > MAX_PREDICTION_EVALUATIONS or cell_count > MAX_PREDICTION_CELLS:
            raise InputError("That prediction is too large. Use fewer subjects, visits or draws, or a Design.")
        nodes = self._make_nodes(sets, node_count)
        # The central node gives the durations, and has a weight only if it is alone.
        weights = np.r_[0, np.full(node_count, 1 / node_count)] if node_count else np.ones(1)
        predictor = MarginalPredictor(
            self.grid, self.name, sets, nodes, weights, self.groups, self.initial_distributions
        )
        marginals = predictor.compute_marginals()
        if self.kind == "subject":
            self._insert_forecast(predictor, marginals.probabilities)
        return marginals

    def _count_subject_nodes(self, total_node_count: int) -> int:
        """Return the nodes for each subject that give the smallest group about ``total_node_count`` in all."""
        group_sizes = np.bincount(self.groups)
        node_count = total_node_count // int(group_sizes.min())
        if len(group_sizes) >= NODE_REDUCTION_GROUP_COUNT:
            node_count //= NODE_REDUCTION_GROUP_COUNT
        return max(node_count, 1)

    def _make_nodes(self, sets: ParameterSets, node_count: int) -> FloatArray:
        """Return standardized effects (set, subject, node, axis) for ``sets``: the centre, then ``node_count`` more."""
        nodes = np.zeros((1, len(self.groups), 1 + node_count, sets.axis_count))
        if self.estimation_context:
            parents = self.dataset.records.parent_subjects.subject
            effects = _draw_subject_effects(self.estimation_context, sets, node_count)[:, parents]
            nodes = np.concatenate([effects.mean(axis=2, keepdims=True), effects], axis=2)
        elif node_count:
            # The subjects of a group take consecutive parts of one sequence of points.
            points = _make_normal_points(int(np.bincount(self.groups).max()) * node_count, sets.axis_count)
            ranks = pd.Series(self.groups).groupby(self.groups).cumcount().to_numpy()
            nodes[0, :, 1:] = points.reshape(-1, node_count, sets.axis_count)[ranks]
        return np.broadcast_to(nodes, (len(sets), *nodes.shape[1:]))

    def _insert_forecast(self, predictor: MarginalPredictor, probabilities: FloatArray) -> None:
        """Replace ``probabilities`` after each occasion's last observation by those of ``predictor`` given them all."""
        is_forecast = self._find_forecast_rows()
        if not is_forecast.any():
            return
        exits = self._list_observed_exits()
        present_until = self.present_until.copy()
        for time, subject, _, is_exact in exits:
            if is_exact:
                present_until[subject] = max(present_until[subject], time)
        forecast = replace(predictor, present_until=present_until).compute_marginals().probabilities
        for time, subject, state, _ in sorted(exits, reverse=True):  # the earliest is written last
            has_left = (self.row_subjects == subject) & (self.row_times >= time)
            forecast[:, self.row_groups[has_left], self.row_visits[has_left]] = np.eye(forecast.shape[-1])[state]
        cells = self.row_groups[is_forecast], self.row_visits[is_forecast]
        probabilities[:, *cells] = forecast[:, *cells]

    def _list_observed_exits(self) -> list[ObservedExit]:
        """Return each exit in the data set that the tables report."""
        records = self.dataset.records
        exits = []
        for state, (name, index) in enumerate(list_reported_exits(self.model, self.name), self.outcome.level_count):
            schedule = self.dataset.schedules[name]
            exit_rows = schedule.take_rows(schedule.code == self.model.outcomes[name].level_count + index)
            for row, is_exact in zip(exit_rows.row, exit_rows.is_exact_exit, strict=True):
                exits.append(ObservedExit(records.time[row], records.subject[row], state, is_exact))
        return exits

    def _find_forecast_rows(self) -> BoolArray:
        """Return for each row of the tables whether it follows its subject's last observation of the outcome."""
        schedule = self.dataset.schedules[self.name]
        last_times = self.dataset.find_last_times(schedule.row[schedule.code != MISSING_INDEX])
        return np.greater(self.row_times, last_times[self.row_subjects])

    def _compute_visit_durations(self, rows: IntArray) -> FloatArray:
        """Return the time that each visit in ``rows`` stands for: since the one before, or since follow-up began."""
        records = self.dataset.records
        begin = find_interval_starts(records, rows, self.outcome.first_score, self.outcome.section.first_interval)
        if self.dataset.is_design or self.outcome.first_score.rule != "level":
            first_times = records.time[records.is_group_start][records.subject[rows]]
            begin = np.where(is_group_start(records.subject[rows]), first_times, begin)
        return records.time[rows] - begin

    def _list_exit_labels(self) -> list[str]:
        """Return the label in the tables of each reported exit."""
        labels = []
        for name, exit_index in list_reported_exits(self.model, self.name):
            outcome = self.model.outcomes[name]
            label = outcome.scale.exits[exit_index]
            if name == self.name:
                labels.append(label)
            elif outcome.is_graded:
                labels.append(f"{name}.{label}")
            else:
                labels.append(name)
        return labels

    def _tabulate_visits(self, estimate: FloatArray, drawn: FloatArray, states: list[str]) -> pd.DataFrame:
        """Return a table of the probabilities (set, group, visit, state) ``estimate`` and ``drawn``.

        ``states`` labels the last axis.
        """
        columns = {
            self.group_column: np.repeat(self.labels[self.row_groups], len(states)),
            "time": np.repeat(self.row_times, len(states)),
            "level": np.tile(states, len(self.row_times)),
        }
        cells = self.row_groups, self.row_visits
        return pd.DataFrame(columns | _compute_interval(estimate[0][cells], drawn[:, *cells], maximum=1))

    def _tabulate_groups(self, estimate: FloatArray, drawn: FloatArray, axes: dict[str, list[str]]) -> pd.DataFrame:
        """Return a table of the times (set, group, ...) ``estimate`` and ``drawn``, for the groups that have visits.

        ``axes`` names and labels the further axes.
        """
        index = pd.MultiIndex.from_product([self.labels, *axes.values()], names=[self.group_column, *axes])
        table = pd.DataFrame(_compute_interval(estimate[0], drawn, maximum=np.inf), index).reset_index()
        has_visits = np.repeat(np.bincount(self.row_groups, minlength=len(self.labels)) > 0, estimate[0, 0].size)
        return table[has_visits & table["estimate"].notna()].reset_index(drop=True)

    def _tabulate_durations(self, estimate: FloatArray, drawn: FloatArray, levels: list[str]) -> pd.DataFrame:
        """Return the durations at ``levels``, from the matrices (set, subject, from, to) ``estimate`` and ``drawn``.

        A population has none, so its table is empty.
        """
        if self.kind == "population":
            return pd.DataFrame(columns=[self.group_column, "measure", "level", "estimate", "lower", "upper"])
        horizons = np.bincount(self.row_groups, self.row_durations, len(self.labels)).astype(float)[self.groups]

        def compute_means(matrices: FloatArray) -> tuple[list[str], FloatArray]:
            """Return the names of the measures, and their means (set, group, measure, level) under ``matrices``."""
            durations = compute_durations(self.outcome.programs["scores"], matrices, horizons)
            sums = np.zeros((len(self.labels), len(matrices), len(durations), len(levels)))
            np.add.at(sums, self.groups, np.stack(list(durations.values()), axis=2).swapaxes(0, 1))
            return list(durations), sums.swapaxes(0, 1) / np.bincount(self.groups)[:, None, None]

        measures, drawn_means = compute_means(drawn)
        means = drawn_means if estimate is drawn else compute_means(estimate)[1]
        return self._tabulate_groups(means, drawn_means, {"measure": measures, "level": levels})


def _group_subjects(dataset: Dataset, name: str, *, is_subject: bool) -> SubjectGroups:
    """Return the groups of the subjects of ``dataset``.

    A data set without scores is grouped by regimen, if the subjects of each share their visits of outcome ``name`` and
    the prediction is not for one subject (``is_subject``). Otherwise each subject is a group.
    """
    records = dataset.records
    column = None if is_subject or dataset.is_observed else records.table.find_column(REGIMEN_COLUMN)
    if column:
        groups, labels = pd.factorize(records.table.get_texts(column)[records.is_group_start])
        rows = dataset.get_visits(name).row
        counts = pd.DataFrame({"group": groups[records.subject[rows]], "time": records.time[rows]}).value_counts()
        if (counts % np.bincount(groups)[counts.index.get_level_values("group")] == 0).all():
            return SubjectGroups("regimen", groups, labels)
    return SubjectGroups("subject", np.arange(dataset.subject_count), pd.Index(records.subject_labels))


def _find_last_present_times(model: BoundModel, dataset: Dataset) -> FloatArray:
    """Return the time of each subject's last observation in ``dataset`` that is not an exit of ``model``."""
    present_rows = []
    for name, schedule in dataset.schedules.items():
        is_present = (schedule.code != MISSING_INDEX) & ~model.outcomes[name].scale.is_exit(schedule.code)
        present_rows.append(schedule.row[is_present])
    return dataset.find_last_times(np.concatenate(present_rows))


def _draw_subject_effects(context: EstimationContext, sets: ParameterSets, count: int) -> FloatArray:
    """Return ``count`` standardized effects (set, subject, draw, axis) under ``sets``.

    They are drawn from each subject's conditional distribution, given its scores in ``context``.
    """
    space = context.problem.parameter_space
    offsets = np.full(len(context.zero_eta), 0.5)
    effects = np.zeros((len(sets), len(offsets), count, sets.axis_count))
    for index, values in enumerate(sets.values):
        fixed_space = space.with_initial_values(values).fix_parameters(space.is_free)
        # An SD that is drawn as exactly 0 has no axis once it is fixed.
        has_axis = np.isin(space.active_effect_indices, fixed_space.active_effect_indices)
        effects[index][..., has_axis] = draw_conditional_effects(context, fixed_space, count, offsets)[1]
    return effects


def _compute_interval(estimate: FloatArray, drawn: FloatArray, *, maximum: float) -> dict[str, FloatArray]:
    """Return the columns of ``estimate`` and its 95% limits from ``drawn``, which are at most ``maximum``.

    The first set of ``drawn`` is the estimates. The limits are shifted by ``estimate - drawn[0]``, which cancels the
    error of the fewer nodes in ``drawn``.
    """
    limits = np.full((2, *estimate.shape), np.nan)
    if len(drawn) > 1:
        with np.errstate(invalid="ignore"):
            limits = np.clip(np.quantile(drawn[1:], INTERVAL_QUANTILES, axis=0) + (estimate - drawn[0]), 0, maximum)
    return {"estimate": estimate.ravel(), "lower": limits[0].ravel(), "upper": limits[1].ravel()}


def _make_normal_points(count: int, axis_count: int) -> FloatArray:
    """Return ``count`` standard normal points in ``axis_count`` dimensions, from a scrambled Sobol sequence."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    return ndtri(qmc.Sobol(axis_count, rng=0).random_base2((count - 1).bit_length())[:count])
