"""The probability of each score at each visit, summed exactly over the paths that lead there."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, is_group_start
from ordmark.data import MISSING_INDEX, Dataset
from ordmark.errors import InputError
from ordmark.model import BoundModel, OutcomeModel, Program
from ordmark.simulation import (
    SMALL_BATCH_SIZE,
    FilterStep,
    ForwardFilter,
    ParameterSets,
    ProcessInputs,
    SimulationGrid,
    choose_batch_size,
    compute_probabilities,
    list_latent_levels,
    list_score_inputs,
    map_in_parallel,
)
from ordmark.tools.predict.joint import JointDistribution


class Marginals(NamedTuple):
    """The predictions of `MarginalPredictor`. The first axis of each array is the set of parameter values."""

    probabilities: FloatArray  # (set, group, visit, level and then reported exit)
    steady_states: FloatArray  # (set, group, visit, level)
    matrices: FloatArray  # (set, subject, from, to): the rates or probabilities at the last visit, at the first node


def find_coupled_outcomes(model: BoundModel, dataset: Dataset, name: str) -> list[str]:
    """Return the outcome ``name`` of ``model``, those that can end it, and those whose scores any of them reads.

    Raises `InputError` if their last scores in ``dataset`` do not determine what happens next.
    """
    coupled_names = list(dict.fromkeys([name, *model.terminal_outcomes]))
    visit_keys = dataset.get_row_keys(name)
    for coupled_name in coupled_names:  # the list grows inside the loop
        outcome = model.outcomes[coupled_name]
        for role, program in outcome.programs.items():
            read_names = list_score_inputs(program, coupled_name)
            if read_names and role not in ("exits", "stayer exits"):
                problem = f"{coupled_name} depends on {read_names[0]}.prev"
                raise InputError(f"{problem}, so {name} has no exact prediction. Use simulate.")
            if outcome.has_end_rates and program.hazard_forms:
                required_keys = [visit_keys, *map(dataset.get_row_keys, read_names)]
                if not all(np.isin(keys, dataset.get_row_keys(coupled_name)).all() for keys in required_keys):
                    problem = f'{coupled_name} has rates = "end" and visits of its own'
                    raise InputError(f"{problem}, so {name} has no exact prediction. Use simulate.")
            coupled_names += [read_name for read_name in read_names if read_name not in coupled_names]
    latent_counts = [len(list_latent_levels(model.outcomes[coupled_name])) for coupled_name in coupled_names]
    if np.prod(latent_counts, dtype=float) > SMALL_BATCH_SIZE:
        raise InputError(f"{name} depends on over {SMALL_BATCH_SIZE} combinations of scores. Use simulate.")
    return [outcome_name for outcome_name in model.outcomes if outcome_name in coupled_names]


def list_reported_exits(model: BoundModel, name: str) -> list[tuple[str, int]]:
    """Return the outcome and the index of each exit that ends the outcome ``name`` of ``model``: its own come first."""
    names = dict.fromkeys([name, *model.terminal_outcomes])
    return [
        (outcome_name, index)
        for outcome_name in names
        for index in range(len(model.outcomes[outcome_name].scale.exits))
    ]


@dataclass(frozen=True)
class MarginalPredictor:
    """Predicts the outcome ``name`` on ``grid``, whose model holds only the outcomes that are coupled to it.

    A unit is a set of ``parameters``, a subject and a node of its random effects. The filter's batch has a member for
    each unit in each combination of latent states. A member is reset to its combination after every visit, so that it
    gives one row of the transition matrix. `JointDistribution` weights those rows.

    Attributes:
        nodes: The standardized random effects (set, subject, node, axis).
        weights: The weight of each node.
        groups: The group of each subject. The subjects of a group share their visit times, and are averaged.
        initial_distributions: By outcome, the probabilities (level, subject) of the level before the first visit.
        present_until: For a forecast, which conditions on each subject's observations: the time up to which the
            subject is known to have taken no terminal exit.
    """

    grid: SimulationGrid
    name: str
    parameters: ParameterSets
    nodes: FloatArray
    weights: FloatArray
    groups: IntArray
    initial_distributions: Mapping[str, FloatArray]
    present_until: FloatArray | None = None

    @property
    def outcome(self) -> OutcomeModel:
        """The predicted outcome."""
        return self.grid.model.outcomes[self.name]

    @cached_property
    def latent_counts(self) -> list[int]:
        """The number of latent states of each coupled outcome."""
        return [len(list_latent_levels(outcome)) for outcome in self.grid.model.outcomes.values()]

    @cached_property
    def steady_state_inputs(self) -> ProcessInputs | None:
        """The process that gives the steady state at each visit, or None if that is not reported."""
        is_needed = self.outcome.is_graded and self.present_until is None
        return self.grid.build_steady_state_inputs(self.name) if is_needed else None

    def compute_marginals(self) -> Marginals:
        """Return the probabilities at each visit, averaged over the nodes and over the subjects of each group."""
        level_count = self.outcome.level_count
        state_count = level_count + len(list_reported_exits(self.grid.model, self.name))
        visit_shape = len(self.parameters), self.groups.max() + 1, self.grid.visit_counts[self.name].max()
        subject_shape = len(self.parameters), len(self.groups)
        totals = np.zeros((*visit_shape, state_count + level_count))
        matrices = np.zeros((*subject_shape, level_count, level_count))
        unit_count = int(np.prod(subject_shape)) * len(self.weights)
        combination_count = int(np.prod(self.latent_counts))
        batch_size = choose_batch_size(unit_count * combination_count)
        units_per_batch = batch_size // combination_count
        batches = np.split(np.arange(unit_count), range(units_per_batch, unit_count, units_per_batch))

        def predict_batch(index: int) -> "_BatchPrediction":
            """Run the filter on the batch ``index``."""
            batch = _BatchPrediction(self, batches[index], batch_size, matrices)
            batch.run_filter()
            return batch

        for batch in map_in_parallel(predict_batch, len(batches), "Predicting"):
            first_units = batch.run_starts
            np.add.at(totals, (batch.set_indices[first_units], self.groups[batch.subjects[first_units]]), batch.sums)
        totals /= np.bincount(self.groups)[:, None, None]
        return Marginals(totals[..., :state_count], totals[..., state_count:], matrices)


class _BatchPrediction:
    """Runs the ``units`` of ``predictor`` in a batch of ``batch_size``, and writes their ``matrices``.

    ``sums`` (run, visit, state) has the weighted probabilities and steady states of each run of one subject's nodes.
    """

    def __init__(self, predictor: MarginalPredictor, units: IntArray, batch_size: int, matrices: FloatArray) -> None:
        self.predictor = predictor
        self.matrices = matrices
        self.model = predictor.grid.model
        self.unit_count = len(units)
        self.set_indices, self.subjects, self.node_indices = np.unravel_index(units, predictor.nodes.shape[:3])
        self.run_starts = np.flatnonzero(is_group_start(units // len(predictor.weights)))
        self.reported_exits = list_reported_exits(self.model, predictor.name)
        width = 2 * predictor.outcome.level_count + len(self.reported_exits)
        self.sums = np.zeros((len(self.run_starts), predictor.grid.visit_counts[predictor.name].max(), width))

        member_count = np.prod(predictor.latent_counts) * len(units)  # the rest of the batch is padding
        combinations, member_units = np.divmod(np.arange(batch_size) % member_count, len(units))
        states_by_outcome = np.unravel_index(combinations, predictor.latent_counts)
        self.latent_states = dict(zip(self.model.outcomes, states_by_outcome, strict=True))
        latent_levels = {name: list_latent_levels(outcome) for name, outcome in self.model.outcomes.items()}
        effects = predictor.nodes[self.set_indices, self.subjects, self.node_indices]
        values = predictor.parameters.get_batch_values(self.set_indices[member_units], effects[member_units])
        levels = {name: latent_levels[name][states] for name, states in self.latent_states.items()}
        self.filter = ForwardFilter(predictor.grid, self.subjects[member_units], values, levels)

        initial = {name: np.zeros((len(latent_levels[name]), len(units))) for name in latent_levels}
        for name, distribution in predictor.initial_distributions.items():
            initial[name][: len(distribution)] = distribution[:, self.subjects]
        exit_counts = {name: len(outcome.scale.exits) for name, outcome in self.model.outcomes.items()}
        self.joint = JointDistribution(initial, exit_counts)
        all_members = np.ones(batch_size, dtype=bool)
        for name, transition in self.filter.transitions.items():
            self._apply_transition(name, transition.get_latent_probabilities(self.filter.states[name]), all_members)
        self.stayer_probability = np.zeros(self.unit_count)
        if self.filter.transitions[predictor.name].has_stayers:
            self.stayer_probability = self.joint.get_marginal(predictor.name)[-1].copy()
        self._steady_inputs: FloatArray | None = None
        self._steady_states = np.zeros(0)

    def run_filter(self) -> None:
        """Advance the joint distribution through every entry, and record each visit of the predicted outcome."""
        for position, step in enumerate(self.filter):
            self._apply_exits(step, is_reversed=position % 2 == 1)
            for name, visit in step.visits.items():
                self._apply_transition(name, visit.latent_probabilities, visit.is_due)
            if self.predictor.present_until is not None:
                self._condition_on_observations(self.predictor.present_until[self.subjects])
            if self.predictor.name in step.visits:
                self._record_visit(step.visits[self.predictor.name].visit_indices[: self.unit_count])

    def _apply_exits(self, step: FilterStep, *, is_reversed: bool) -> None:
        """Apply the exits of ``step`` to the joint distribution, and record those that the data would show by now.

        Competing outcomes are applied in turn. The caller alternates ``is_reversed``, so that the splitting errors
        cancel.
        """
        names = [name for name, outcome in self.model.outcomes.items() if outcome.scale.exits]
        reported_names = [name for name in names if (name, 0) in self.reported_exits]
        for name in names[::-1] if is_reversed else names:
            for exits in step.exits[name]:
                self.joint.apply_exits(name, exits.probabilities)
            if name in reported_names:
                is_exact = self.model.get_exact_exit_mask(name)
                self.joint.record_exits(name, np.repeat(is_exact[:, None], self.unit_count, 1))
        for name in sorted(reported_names, key=lambda outcome_name: not self.model.outcomes[outcome_name].is_terminal):
            is_interval = ~self.model.get_exact_exit_mask(name)
            if is_interval.any():
                is_row_time = self.predictor.grid.is_row_time[name][self.filter.context.entries[: self.unit_count]]
                self.joint.record_exits(name, is_interval[:, None] & is_row_time)

    def _apply_transition(self, name: str, probabilities: FloatArray, is_due: BoolArray) -> None:
        """Apply the rows ``probabilities`` of outcome ``name`` where ``is_due``, and reset the filter's members."""
        self.joint.apply_transition(name, probabilities, is_due[: self.unit_count])
        self.filter.set_latent_states(name, self.latent_states[name], is_due)

    def _condition_on_observations(self, present_until: FloatArray) -> None:
        """Condition on any observation at the current entry, apart from a reported exit, which leaves no forecast.

        Also condition on no terminal exit up to each unit's time in ``present_until``.
        """
        for name, outcome in self.model.outcomes.items():
            codes = self.filter.context.get_by_entry(self.predictor.grid.observed_codes[name])[: self.unit_count]
            is_exit = outcome.scale.is_exit(codes)
            is_observed = (codes != MISSING_INDEX) & ~(is_exit & ((name, 0) in self.reported_exits))
            if is_observed.any():
                exit_axis = np.where(is_exit, 1 + codes - outcome.level_count, 0)
                exit_weights = (np.arange(1 + len(outcome.scale.exits))[:, None] == exit_axis) | ~is_observed
                likelihoods = self.filter.observations[name].compute_likelihoods(codes)
                self.joint.condition_on_observation(name, exit_weights.astype(float), likelihoods)
        for name in self.model.terminal_outcomes:
            self.joint.recorded_exit_probabilities[name] *= self.filter.context.time[: self.unit_count] > present_until
        self.joint.normalize_mass()

    def _record_visit(self, visit_indices: IntArray) -> None:
        """Write to ``sums`` the weighted predictions of the units at ``visit_indices`` (negative if not due)."""
        predictor = self.predictor
        observation = self.filter.observations[predictor.name]
        scores = observation.compute_score_probabilities(self.joint.get_marginal(predictor.name))
        exits = [self.joint.recorded_exit_probabilities[name][index] for name, index in self.reported_exits]
        steady_states = np.zeros_like(scores)
        process = predictor.steady_state_inputs
        if process:
            inputs = self.filter.transitions[predictor.name].get_point_inputs(process)
            steady_states = self._compute_steady_states(process.program, inputs)
            self._record_matrices(process.program, inputs, visit_indices)
        weighted = np.vstack([scores, *exits, steady_states]) * predictor.weights[self.node_indices]
        run_visit_indices = visit_indices[self.run_starts]
        due_runs = np.flatnonzero(run_visit_indices >= 0)
        self.sums[due_runs, run_visit_indices[due_runs]] = np.add.reduceat(weighted, self.run_starts, axis=1).T[
            due_runs
        ]

    def _compute_steady_states(self, program: Program, inputs: FloatArray) -> FloatArray:
        """Return each unit's steady state (level, unit) under ``program``, cached while ``inputs`` do not change."""
        if self._steady_inputs is None or not np.array_equal(inputs, self._steady_inputs, equal_nan=True):
            params_and_etas = self.filter.context.get_params_and_etas(program)
            mover_probabilities = compute_probabilities(program, params_and_etas, inputs)
            self._steady_inputs = inputs
            self._steady_states = mover_probabilities[:, : self.unit_count] * (1 - self.stayer_probability)
            self._steady_states[0] += self.stayer_probability
        return self._steady_states

    def _record_matrices(self, program: Program, inputs: FloatArray, visit_indices: IntArray) -> None:
        """Write the matrix of ``program`` at ``inputs``, for central nodes at the last of their ``visit_indices``."""
        last_visit_indices = self.predictor.grid.visit_counts[self.predictor.name][self.subjects] - 1
        units = np.flatnonzero((visit_indices >= 0) & (visit_indices == last_visit_indices) & (self.node_indices == 0))
        if units.size:
            params_and_etas = self.filter.context.get_params_and_etas(program)[:, units]
            values_by_name = dict(zip(program.params_and_etas, params_and_etas, strict=True))
            with np.errstate(all="ignore"):
                matrices = program.compute_transition_matrix(np, values_by_name, list(inputs[:, 0, units]), units.shape)
            self.matrices[self.set_indices[units], self.subjects[units]] = matrices
