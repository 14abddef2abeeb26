"""The likelihood of one term on fixed subintervals: solve its ODE states, then evaluate its plain and chained rows."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

import jax
import numpy as np

from ordmark.arrays import BoolArray, FloatArray, IntArray, compute_offsets, is_group_end, is_group_start
from ordmark.likelihood.block import KERNEL_PROBABILITY_FLOOR
from ordmark.likelihood.costs import estimate_jump_counts
from ordmark.likelihood.kernel_runner import MIN_TILE_CAPACITY, KernelRunner, TileResults
from ordmark.likelihood.tiles import (
    ROW_WEIGHT_FIELD,
    SUBINTERVAL_DURATION_FIELD,
    SUBINTERVAL_INPUTS_OFFSET,
    SUBINTERVAL_ODE_STEP_FIELD,
    TILE_HEIGHTS,
    UNOBSERVED_CODE,
    compute_capacity,
    merge_identical_rows,
    pack_tiles,
)
from ordmark.model import EstimationProblem, LikelihoodTerm, ProcessTransitions, Subintervals
from ordmark.numerics import OdeTrajectorySolver, compute_partner_offsets, to_device

CHAINED_TILE_HEIGHTS = (1, 4)
MIN_ODE_STEP_CAPACITY = 2**18  # ODE readings are padded to this, so that studies of similar size share a compilation


class TermInputs:
    """The inputs of a term's predictors on its subintervals, with the ODE states solved."""

    def __init__(self, problem: EstimationProblem, term: LikelihoodTerm, subintervals: Subintervals) -> None:
        """Prepare to evaluate the inputs of ``term``, a term of ``problem``, on ``subintervals``."""
        self.problem = problem
        self.program = term.program
        self.subintervals = subintervals
        self.subject_index = problem.get_step_subject_indices(term)[subintervals.step_index]  # (subinterval,)
        self.trajectories: OdeTrajectorySolver | None = None
        if self.program.ode_system and term.ode_inputs:
            parent_subjects = problem.records.by_occasion.parent_subjects.subject
            self.trajectories = OdeTrajectorySolver(
                self.program.ode_system, self.program.predictors.states, term.ode_inputs, subintervals, parent_subjects
            )
        self._cache: tuple[FloatArray, FloatArray] | None = None  # the last ODE params, and the inputs at them

    def __call__(self, values: FloatArray, eta: FloatArray) -> tuple[dict[str, FloatArray], FloatArray]:
        """Return the params by name and inputs (input, subinterval) at ``values`` and ``eta`` (subject, effect)."""
        inputs = self._compute_inputs(values, eta)
        return self.problem.parameter_space.map_names_to_values(values, eta[self.subject_index].T), inputs

    def _compute_inputs(self, values: FloatArray, eta: FloatArray) -> FloatArray:
        """Return the inputs at ``values`` and ``eta``. The states are solved again only if their params changed."""
        ode_system = self.program.ode_system
        if self.trajectories is None or ode_system is None:
            return self.subintervals.inputs
        subjects, subject_position = np.unique(self.subject_index, return_inverse=True)
        values_by_name = self.problem.parameter_space.map_names_to_values(values, eta[subjects].T)
        ode_params = np.empty((len(subjects), len(ode_system.params_and_etas)))
        for column, name in enumerate(ode_system.params_and_etas):
            ode_params[:, column] = values_by_name[name]

        if self._cache is None or not np.array_equal(ode_params, self._cache[0]):
            readings, step_offsets = self.trajectories.solve_subjects(
                self.problem.subject_indices[subjects], ode_params
            )
            predictors = self.program.predictors
            state_rows = [predictors.inputs.index(state) for state in predictors.states]
            inputs = self.subintervals.inputs.copy()
            inputs[state_rows] = readings[self.trajectories.step_index + step_offsets[subject_position], :, 0].T
            self._cache = (ode_params, inputs)
        return self._cache[1]


class PlainRows(NamedTuple):
    """The plain rows of a term, with each subject's identical rows merged."""

    table: FloatArray  # (row, field)
    subject_index: IntArray  # (row,)
    chain_indices: IntArray  # (row,) the index of each among all rows of the term, plain or chained


class SharedReadings(NamedTuple):
    """ODE states that are solved for all subjects at common values of their params."""

    ode_params: FloatArray  # (ODE param,)
    readings: jax.Array  # (step, ODE state, 1 + ODE param)


class _OdeBatch(NamedTuple):
    pair_indices: IntArray
    readings: jax.Array  # (step, ODE state, 1 + ODE param)
    step_offsets: IntArray  # of each of ``pair_indices``


class TermLikelihood:
    """The log-likelihood of one term, and its gradient. Params are in the order of ``program.params_and_etas``.

    Attributes:
        runners: The runner of the plain rows, if there are any, followed by that of the chained rows, if any.
        tile_counts: The number of tiles (subject,) in all runners.
        plain_rows: The plain rows.
        chained_indices: The index of each chained row among all rows.
        trajectories: The ODE solver if the states depend on a param. Otherwise they are solved once, like covariates.
        ode_columns: The indices of the params on which the states depend.
    """

    def __init__(self, problem: EstimationProblem, term: LikelihoodTerm, subintervals: Subintervals) -> None:
        """Pack the rows of ``term``, a term of ``problem``, as divided into ``subintervals``."""
        self.program = term.program
        self.inputs = TermInputs(problem, term, subintervals)
        self.subjects = problem.subject_indices
        ode_param_names = self.program.ode_system.params_and_etas if self.program.ode_system else ()
        self.trajectories = self.inputs.trajectories if ode_param_names else None
        self.ode_columns = [self.program.params_and_etas.index(name) for name in ode_param_names]
        self.has_ode_random_effects = not set(ode_param_names).isdisjoint(problem.parameter_space.effect_names)
        # The NaN equals no value, and the scalar tells the kernel that there are no readings.
        self._shared_readings = SharedReadings(np.full(1, np.nan), to_device(np.zeros(())))

        # Each row is a chain of observation steps that starts from an exactly known score.
        transitions = term.transitions
        chain_index = transitions.chain_index[subintervals.step_index]  # (subinterval,)
        chain_lengths = np.bincount(chain_index)
        is_chained = (chain_lengths > 1) | (np.bincount(chain_index, subintervals.is_event_instant) > 0)
        is_chained_subinterval = is_chained[chain_index]
        subject_index = problem.get_step_subject_indices(term)[is_group_start(transitions.chain_index)]
        rows = self._build_row_fields(transitions, is_chained)
        subinterval_table = self._build_subinterval_fields()

        self.runners: list[KernelRunner] = []
        self.chained_indices = np.flatnonzero(is_chained)
        plain_indices = np.flatnonzero(~is_chained)
        self.plain_rows = PlainRows(rows[:0], subject_index[:0], plain_indices[:0])
        if plain_indices.size:
            plain_table = np.hstack([rows[plain_indices], subinterval_table[~is_chained_subinterval]])
            merged_table, kept_positions = merge_identical_rows(plain_table, subject_index[plain_indices])
            kept_indices = plain_indices[kept_positions]
            self.plain_rows = PlainRows(merged_table, subject_index[kept_indices], kept_indices)
            self.runners.append(self.build_plain_runner(merged_table, self.plain_rows.subject_index))
        if self.chained_indices.size:
            chain_table = _append_chain_fields(subinterval_table, transitions, subintervals)
            lengths = chain_lengths[is_chained]
            chained_rows = np.column_stack([rows[is_chained], compute_offsets(lengths), lengths])
            tiles = pack_tiles(
                chained_rows, subject_index[is_chained], len(self.subjects), costs=lengths, heights=CHAINED_TILE_HEIGHTS
            )
            runner = KernelRunner(
                self.program, tiles, chain_table[is_chained_subinterval], has_magnus_pairs=transitions.is_integrated
            )
            self.runners.append(runner)
        self.tile_counts = _count_tiles(self.runners)

    def _build_row_fields(self, transitions: ProcessTransitions, is_chained: BoolArray) -> FloatArray:
        """Return the previous code, score code and weight (row, 3) of each chain of ``transitions``.

        In discrete time, a row reads its previous code only if it ``is_chained``. Elsewhere the code is set to 0, so
        that more rows are identical.
        """
        steps = transitions.steps
        is_first_step = is_group_start(transitions.chain_index)
        is_last_step = is_group_end(transitions.chain_index)
        previous_code = np.where(self.program.is_continuous_time | is_chained, steps.previous_code[is_first_step], 0)
        return np.column_stack([previous_code, steps.score_code[is_last_step], steps.weight[is_first_step]])

    def _build_subinterval_fields(self) -> FloatArray:
        """Return the fields (subinterval, field) that plain and chained rows have in common."""
        subintervals = self.inputs.subintervals
        table = np.zeros((len(subintervals.step_index), SUBINTERVAL_INPUTS_OFFSET + len(subintervals.inputs)))
        table[:, SUBINTERVAL_DURATION_FIELD] = subintervals.rate_multiplier
        if self.trajectories:
            table[:, SUBINTERVAL_ODE_STEP_FIELD] = self.trajectories.step_index
            inputs = subintervals.inputs
        else:
            space = self.inputs.problem.parameter_space
            _, inputs = self.inputs(space.initial_values, np.zeros((len(self.subjects), len(space.effect_names))))
        table[:, SUBINTERVAL_INPUTS_OFFSET:] = inputs.T
        return table

    def build_plain_runner(
        self,
        rows: FloatArray,
        subject_index: IntArray,
        heights: tuple[int, ...] = TILE_HEIGHTS,
        min_capacity: int = MIN_TILE_CAPACITY,
    ) -> KernelRunner:
        """Return a runner for plain ``rows``, sorted within each ``subject_index`` by cost at the initial values.

        The tiles have one of ``heights``, and their table is padded to at least ``min_capacity`` tiles.
        """
        costs = None
        if self.program.is_continuous_time:
            space = self.inputs.problem.parameter_space
            typical_values = space.map_names_to_values(space.initial_values, np.zeros(len(space.effect_names)))
            costs = estimate_jump_counts(self.program, typical_values, rows.T)
        tiles = pack_tiles(rows, subject_index, len(self.subjects), costs, heights)
        return KernelRunner(self.program, tiles, min_capacity=min_capacity)

    def replace_runners(
        self, runners: Sequence[KernelRunner], shared_readings: SharedReadings | None = None
    ) -> "TermLikelihood":
        """Return a copy that evaluates ``runners``, with the ODE states in ``shared_readings`` if those are given."""
        likelihood = copy(self)
        likelihood.runners = list(runners)
        likelihood.tile_counts = _count_tiles(runners)
        if shared_readings is not None:
            likelihood._shared_readings = shared_readings
        return likelihood

    def replace_plain_runner(self, runner: KernelRunner) -> "TermLikelihood":
        """Return a copy with ``runner`` instead of the plain rows, and the same chained rows."""
        return self.replace_runners([runner, *self.runners[1:]])

    def __call__(self, subject_index: IntArray, params_and_etas: FloatArray) -> FloatArray:
        """Return the log-likelihood and gradient (pair, 1 + param) of ``subject_index`` at ``params_and_etas``."""
        field_count = 1 + params_and_etas.shape[1]
        totals = np.zeros((len(subject_index), field_count))
        for pair_indices, results in self._evaluate_tiles(self.runners, subject_index, params_and_etas):
            totals[pair_indices] += np.add.reduceat(results.values, results.pair_offsets)[:, :field_count]
        return totals

    def compute_chained_log_probs(self, params_and_etas: FloatArray) -> FloatArray:
        """Return each chained row's log-probability, or -inf if floored, at ``params_and_etas`` (subject, param)."""
        runner = self.runners[-1]
        tile_results = self._evaluate_all_subjects(runner, params_and_etas)
        log_probs = np.empty(len(self.chained_indices))
        log_probs[runner.tiles.source_rows] = tile_results[:, 1 + params_and_etas.shape[1] :]
        return log_probs

    def find_impossible_rows(self, params_and_etas: FloatArray) -> IntArray:
        """Return the indices of the rows whose probability is floored at ``params_and_etas`` (subject, param)."""
        table, subject_index, plain_indices = self.plain_rows
        impossible_indices = [plain_indices[:0]]
        if plain_indices.size:
            single_row_tiles = pack_tiles(table, subject_index, len(params_and_etas), heights=(1,))
            runner = KernelRunner(self.program, single_row_tiles)
            weighted_log_probs = self._evaluate_all_subjects(runner, params_and_etas)[:, 0]
            weights = table[:, ROW_WEIGHT_FIELD]
            is_floored = weighted_log_probs < np.log(2 * KERNEL_PROBABILITY_FLOOR) * weights
            impossible_indices.append(plain_indices[is_floored & (weights > 0)])
        if self.chained_indices.size:
            is_floored = np.isneginf(self.compute_chained_log_probs(params_and_etas))
            impossible_indices.append(self.chained_indices[is_floored])
        return np.concatenate(impossible_indices)

    def solve_shared_states(self, ode_params: FloatArray) -> jax.Array:
        """Return the readings (step, ODE state, 1 + ODE param) of all subjects at the same ``ode_params``."""
        trajectories = self.trajectories
        if trajectories and not np.array_equal(ode_params, self._shared_readings.ode_params):
            subject_params = np.tile(ode_params, (len(trajectories.subjects), 1))
            capacity = _compute_reading_capacity(trajectories)
            readings, _ = trajectories.solve_subjects(trajectories.subjects, subject_params, capacity)
            self._shared_readings = SharedReadings(ode_params, to_device(readings))
        return self._shared_readings.readings

    def _evaluate_all_subjects(self, runner: KernelRunner, params_and_etas: FloatArray) -> FloatArray:
        """Return the results (tile, field) of every tile of ``runner``, at ``params_and_etas`` (subject, param)."""
        batches = self._evaluate_tiles([runner], np.arange(len(params_and_etas)), params_and_etas)
        return np.vstack([results.values for _, results in batches])

    def _evaluate_tiles(
        self, runners: list[KernelRunner], subject_index: IntArray, params_and_etas: FloatArray
    ) -> Iterator[tuple[IntArray, TileResults]]:
        """Yield pair indices into ``subject_index`` and ``params_and_etas``, with their results from ``runners``."""
        for batch in self._solve_ode_batches(subject_index, params_and_etas):
            for runner in runners:
                has_tiles = runner.tiles.tile_counts[subject_index[batch.pair_indices]] > 0
                if has_tiles.any():
                    pairs = batch.pair_indices[has_tiles]
                    step_offsets = batch.step_offsets[has_tiles]
                    yield pairs, runner(subject_index[pairs], params_and_etas[pairs], batch.readings, step_offsets)

    def _solve_ode_batches(self, subject_index: IntArray, params_and_etas: FloatArray) -> Iterator[_OdeBatch]:
        """Yield the ODE states of the pairs (``subject_index``, ``params_and_etas``) that have tiles, in batches."""
        pair_indices = np.flatnonzero(self.tile_counts[subject_index])
        if not pair_indices.size:
            return
        trajectories = self.trajectories
        if trajectories is None or not self.has_ode_random_effects:
            readings = self.solve_shared_states(params_and_etas[0, self.ode_columns])
            yield _OdeBatch(pair_indices, readings, np.zeros(len(pair_indices), dtype=np.int64))
            return

        # Each pair has its own trajectory. A batch holds as many as fit in a table of fixed capacity.
        subjects = self.subjects[subject_index]
        step_counts = trajectories.step_counts[np.searchsorted(trajectories.subjects, subjects[pair_indices])]
        capacity = _compute_reading_capacity(trajectories)
        batch_numbers = np.cumsum(step_counts) // (capacity - step_counts.max())
        for pairs in np.split(pair_indices, np.flatnonzero(np.diff(batch_numbers)) + 1):
            ode_params = params_and_etas[pairs][:, self.ode_columns]
            batch_readings, step_offsets = trajectories.solve_subjects(subjects[pairs], ode_params, capacity)
            yield _OdeBatch(pairs, to_device(batch_readings), step_offsets)


def _append_chain_fields(table: FloatArray, transitions: ProcessTransitions, subintervals: Subintervals) -> FloatArray:
    """Return ``table`` with the observed code, event flag and partner of the ``subintervals`` of ``transitions``."""
    score_code = transitions.steps.score_code[subintervals.step_index]
    observed_code = np.where(is_group_end(subintervals.step_index), score_code, UNOBSERVED_CODE)
    return np.column_stack([table, observed_code, subintervals.is_event_instant, compute_partner_offsets(subintervals)])


def _count_tiles(runners: Sequence[KernelRunner]) -> IntArray:
    """Return the number of tiles (subject,) in all ``runners``."""
    return np.sum([runner.tiles.tile_counts for runner in runners], axis=0)


def _compute_reading_capacity(trajectories: OdeTrajectorySolver) -> int:
    """Return the length of a table of readings that holds all ``trajectories``, and the longest once more."""
    step_count = int(trajectories.step_counts.sum() + trajectories.step_counts.max())
    return compute_capacity(step_count, MIN_ODE_STEP_CAPACITY, base=4)
