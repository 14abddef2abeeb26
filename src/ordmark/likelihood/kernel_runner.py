"""Dispatch of tiles to the compiled kernel, in blocks and on all cores.

A *pair* is a subject together with one value of the parameters and random effects. A *job* is one tile of one pair.
"""

from dataclasses import replace
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import jax
import numpy as np
from numpy.typing import NDArray

from ordmark.arrays import FloatArray, IntArray, compute_offsets, expand_counts
from ordmark.cores import count_task_cores
from ordmark.likelihood.block import Tapes
from ordmark.likelihood.costs import SeriesLengthEstimator
from ordmark.likelihood.kernel import (
    BLOCKS_PER_CALL,
    RESULT_LOG_LIKELIHOOD_FIELD,
    RESULT_TOO_LONG_FIELD,
    Kernel,
    compile_kernel,
)
from ordmark.likelihood.tiles import (
    ROW_CHAIN_LENGTH_FIELD,
    Tiles,
    compute_capacity,
    divide_rounding_up,
    pad_to_capacity,
)
from ordmark.model import Program
from ordmark.numerics import run_in_threads, to_device

MIN_BLOCKS_PER_THREAD = 8  # fewer do not repay the overhead of a thread

# Tables are padded to at least these lengths, so that studies of similar size share a compilation.
MIN_TILE_CAPACITY = 256
MIN_SUBINTERVAL_CAPACITY = 2**17
MIN_CHAIN_CAPACITY = 4096

# The idle tapes of each shape. A pool lives for as long as some runner refers to it.
_tape_pools = WeakValueDictionary[Any, SimpleQueue[Tapes]]()


class TileResults(NamedTuple):
    """The results of all tiles of each pair in turn."""

    values: FloatArray  # (tile, field) the kernel's fields, from the log-likelihood on
    pair_offsets: IntArray  # (pair,) the first tile of each pair


class _Jobs(NamedTuple):
    pair_index: IntArray  # (job,)
    tile_addresses: IntArray  # (job, 2) as in `Kernel.evaluate_blocks`
    params_and_etas: FloatArray  # (pair, param)
    ode_readings: jax.Array


class KernelRunner:
    """Evaluates either the plain or the chained rows of one likelihood term."""

    def __init__(
        self,
        program: Program,
        tiles: Tiles,
        subintervals: FloatArray | None = None,
        *,
        has_magnus_pairs: bool = False,
        min_capacity: int = MIN_TILE_CAPACITY,
    ) -> None:
        """Copy the tables to the device.

        Args:
            program: The model of the term.
            tiles: The packed rows.
            subintervals: The table (subinterval, field) of chained rows, or None if the rows are plain.
            has_magnus_pairs: Whether the subintervals are the nodes of a Magnus mesh.
            min_capacity: The minimum number of tiles to which the table is padded.
        """
        self.program = program
        self.tiles = tiles
        self.has_magnus_pairs = has_magnus_pairs
        self.device_table = to_device(pad_to_capacity(tiles.table, min_capacity))
        if subintervals is None:
            self.device_subintervals = to_device(np.zeros(()))
            self.max_chain_length = 1
        else:
            self.device_subintervals = to_device(pad_to_capacity(subintervals, MIN_SUBINTERVAL_CAPACITY, base=4))
            longest_chain = int(tiles.table[:, ROW_CHAIN_LENGTH_FIELD].max())
            self.max_chain_length = compute_capacity(longest_chain, MIN_CHAIN_CAPACITY, base=4)
        self._used_tape_pools = set[SimpleQueue[Tapes]]()  # keeps their entries in `_tape_pools` alive

    def __call__(
        self, subject_index: IntArray, params_and_etas: FloatArray, ode_readings: jax.Array, ode_step_offsets: IntArray
    ) -> TileResults:
        """Evaluate every tile of each pair: by uniformization, and then by squaring where the series is too long.

        Args:
            subject_index: The subject (pair,) of each pair.
            params_and_etas: The values (pair, param) of each pair.
            ode_readings: The solved ODE states, or a scalar if the kernel reads none.
            ode_step_offsets: The offset (pair,) of each pair's steps in ``ode_readings``.
        """
        tile_counts = self.tiles.tile_counts[subject_index]
        pair_index, tile_number = expand_counts(tile_counts)
        tile_index = self.tiles.tile_offsets[subject_index][pair_index] + tile_number
        tile_addresses = np.column_stack([tile_index, ode_step_offsets[pair_index]])
        jobs = _Jobs(pair_index, tile_addresses, params_and_etas, ode_readings)
        kernel = Kernel(
            program=self.program,
            table_shape=self.device_table.shape,
            subintervals_shape=self.device_subintervals.shape,
            ode_readings_shape=ode_readings.shape,
            has_magnus_pairs=self.has_magnus_pairs,
            max_chain_length=self.max_chain_length,
        )
        if kernel.is_chained:
            cost_order = np.argsort(self.tiles.table[tile_index, ROW_CHAIN_LENGTH_FIELD, -1], kind="stable")
        elif self.program.is_continuous_time:
            cost_order = self._length_estimator.argsort_tiles(tile_index, pair_index, params_and_etas)
        else:
            cost_order = np.arange(len(tile_index))

        results = np.empty((len(tile_index), kernel.result_field_count))
        self._run_kernel(kernel, jobs, cost_order, results)
        too_long_indices = cost_order[results[cost_order, RESULT_TOO_LONG_FIELD] > 0]
        if too_long_indices.size:
            self._run_kernel(replace(kernel, uses_squaring=True), jobs, too_long_indices, results)
        return TileResults(results[:, RESULT_LOG_LIKELIHOOD_FIELD:], compute_offsets(tile_counts))

    @cached_property
    def _length_estimator(self) -> SeriesLengthEstimator:
        return SeriesLengthEstimator(self.program, self.tiles.table)

    def _run_kernel(self, kernel: Kernel, jobs: _Jobs, job_indices: IntArray, results: FloatArray) -> None:
        """Run ``kernel`` on ``job_indices`` of ``jobs`` in that order, and write their rows of ``results``."""
        evaluate_blocks = compile_kernel(kernel)
        tape_pool = _tape_pools.setdefault(kernel.tape_shapes, SimpleQueue())
        self._used_tape_pools.add(tape_pool)

        def call_kernel(call_indices: IntArray) -> None:
            """Evaluate the jobs ``call_indices`` in one call. The last job is repeated to fill its block."""
            block_count = divide_rounding_up(len(call_indices), kernel.tiles_per_block)
            positions = np.minimum(np.arange(block_count * kernel.tiles_per_block), len(call_indices) - 1)
            block_jobs = call_indices[positions].reshape(block_count, -1)
            call_results, tapes = evaluate_blocks(
                self.device_table,
                self.device_subintervals,
                jobs.ode_readings,
                _gather_blocks(jobs.tile_addresses, block_jobs),
                _gather_blocks(jobs.params_and_etas, jobs.pair_index[block_jobs]),
                np.int64(block_count),
                *_acquire_tapes(tape_pool, kernel),
            )
            results[call_indices] = np.asarray(call_results).reshape(-1, kernel.result_field_count)[: len(call_indices)]
            tape_pool.put(tapes)

        run_in_threads(call_kernel, _split_into_calls(job_indices, kernel.tiles_per_block))


def _split_into_calls(job_indices: IntArray, tiles_per_block: int) -> list[IntArray]:
    """Divide ``job_indices`` evenly into calls, whose number is a multiple of the number of cores if possible.

    Calls are cut at multiples of ``tiles_per_block``, so the blocks, and hence the results, do not depend on the cores.
    """
    core_count = count_task_cores()
    block_count = divide_rounding_up(len(job_indices), tiles_per_block)
    call_count = core_count * divide_rounding_up(block_count, BLOCKS_PER_CALL * core_count)
    call_size = max(divide_rounding_up(block_count, call_count), MIN_BLOCKS_PER_THREAD) * tiles_per_block
    return [job_indices[start : start + call_size] for start in range(0, len(job_indices), call_size)]


def _acquire_tapes(tape_pool: SimpleQueue[Tapes], kernel: Kernel) -> Tapes:
    """Return idle tapes from ``tape_pool``, or else allocate new ones for ``kernel``."""
    try:
        return tape_pool.get_nowait()
    except Empty:
        return Tapes._make(to_device(np.zeros(shape)).copy() for shape in kernel.tape_shapes)


def _gather_blocks(array: NDArray[Any], index: IntArray) -> NDArray[Any]:
    """Return the rows of ``array`` at ``index`` (block, tile), followed by uninitialized blocks up to a full call."""
    blocks = np.empty((BLOCKS_PER_CALL, index.shape[1], array.shape[1]), array.dtype)
    array.take(index, axis=0, out=blocks[: len(index)], mode="clip")
    return blocks
