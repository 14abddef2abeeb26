"""The compiled function, which gives the log-likelihood of each tile and its gradient.

It loops over blocks of tiles. The mathematics of a block is in `plain_rows` and `forward_backward`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ordmark.likelihood.block import Block, BlockResult, Tapes, take_unchecked
from ordmark.likelihood.broadcasting import Shape, sum_rows
from ordmark.likelihood.chains import Chains
from ordmark.likelihood.forward_backward import evaluate_chained_rows
from ordmark.likelihood.plain_rows import evaluate_plain_rows
from ordmark.model import Program
from ordmark.numerics import MAX_SERIES_TERMS, compile_function

BLOCKS_PER_CALL = 32  # the capacity of one call

# The rows in a block, which should fill the vector units and still fit in the cache.
PLAIN_BLOCK_ROWS = 512
CHAINED_BLOCK_ROWS = 256
SQUARING_BLOCK_ROWS = 128

# The fields of a tile's result. The gradient has one field for each param. If the rows are chained, it is followed by
# the log-probability of each row, which is -inf where the probability was floored.
RESULT_TOO_LONG_FIELD = 0  # 1 if the uniformization series was too long, so that the other fields are invalid
RESULT_LOG_LIKELIHOOD_FIELD = 1
RESULT_GRADIENT_OFFSET = 2


@dataclass(frozen=True)
class Kernel:
    """Everything that a compilation depends on. Equal kernels share one executable."""

    program: Program
    table_shape: Shape  # (tile, field, row)
    subintervals_shape: Shape  # (subinterval, field), or () for plain rows, which hold their own subinterval
    ode_readings_shape: Shape  # (step, ODE state, 1 + ODE param), or () if no ODE state depends on a param
    has_magnus_pairs: bool  # whether the subintervals are the nodes of a Magnus mesh
    max_chain_length: int  # the maximum number of subintervals in a row
    uses_squaring: bool = False  # instead of uniformization

    @property
    def is_chained(self) -> bool:
        return bool(self.subintervals_shape)

    @property
    def tile_height(self) -> int:
        return self.table_shape[-1]

    @property
    def tiles_per_block(self) -> int:
        if self.uses_squaring:
            return SQUARING_BLOCK_ROWS // self.tile_height
        if self.is_chained:
            return CHAINED_BLOCK_ROWS // self.tile_height
        return PLAIN_BLOCK_ROWS // self.tile_height

    @property
    def result_field_count(self) -> int:
        reported_row_count = self.tile_height if self.is_chained else 0
        return RESULT_GRADIENT_OFFSET + len(self.program.params_and_etas) + reported_row_count

    @property
    def tape_shapes(self) -> tuple[Shape, Shape]:
        """The shapes of the fields of `Tapes`."""
        uses_series = self.program.is_continuous_time and not self.uses_squaring
        series_length = MAX_SERIES_TERMS if uses_series else 1
        distribution_shape = (self.program.scale.state_count, self.tile_height, self.tiles_per_block)
        return (series_length, *distribution_shape), (self.max_chain_length, *distribution_shape)

    def evaluate_blocks(
        self,
        tile_table: Array,
        subinterval_table: Array,
        ode_readings: Array,
        tile_addresses: Array,
        params_and_etas: Array,
        block_count: Array,
        series_tape: Array,
        filtered_tape: Array,
    ) -> tuple[Array, Tapes]:
        """Return the results (block, tile, field) of the addressed tiles, and the tapes for the next call.

        Args:
            tile_table: All tiles, of ``table_shape``.
            subinterval_table: The subintervals of chained rows, of ``subintervals_shape``.
            ode_readings: The solved ODE states and their sensitivities, of ``ode_readings_shape``.
            tile_addresses: (block, tile, 2): each tile's index in ``tile_table``, and its offset in ``ode_readings``.
            params_and_etas: The values (block, tile, param) at which to evaluate each tile.
            block_count: The number of blocks to evaluate. The rest are not read, and their results are 0.
            series_tape: The scratch buffer ``Tapes.series``.
            filtered_tape: The scratch buffer ``Tapes.filtered_probs``.
        """

        def evaluate_block(block_index: Array, state: tuple[Array, Tapes]) -> tuple[Array, Tapes]:
            """Return ``state``, the results and the tapes, with the results of ``block_index`` filled in."""
            results, tapes = state
            tile_index, ode_step_offsets = tile_addresses[block_index].T
            block = Block(
                program=self.program,
                rows=jnp.moveaxis(take_unchecked(tile_table, tile_index), 0, -1),
                params_and_etas=list(params_and_etas[block_index].T),
                ode_readings=ode_readings,
                ode_step_offsets=ode_step_offsets,
                is_chained=self.is_chained,
                uses_squaring=self.uses_squaring,
            )
            if self.is_chained:
                chains = Chains(block, subinterval_table, has_magnus_pairs=self.has_magnus_pairs)
                result = evaluate_chained_rows(chains, tapes)
            else:
                result = evaluate_plain_rows(block, tapes)
            tile_results = _stack_result_fields(block, result)
            return results.at[block_index].set(tile_results), result.tapes

        results = jnp.zeros((BLOCKS_PER_CALL, self.tiles_per_block, self.result_field_count))
        return lax.fori_loop(0, block_count, evaluate_block, (results, Tapes(series_tape, filtered_tape)))


def _stack_result_fields(block: Block, result: BlockResult) -> Array:
    """Return ``result`` as (tile, field), with the log-probabilities weighted and summed over the rows of ``block``."""
    log_likelihood = sum_rows(block.weight * result.log_probs)
    return jnp.stack([result.is_series_too_long, log_likelihood, *result.gradient, *result.reported_log_probs], axis=-1)


@lru_cache(maxsize=64)
def compile_kernel(kernel: Kernel) -> Callable[..., Any]:
    """Return ``kernel.evaluate_blocks``, compiled. A call consumes the two tapes that it is given."""
    call_shape = (BLOCKS_PER_CALL, kernel.tiles_per_block)
    input_types = [
        (kernel.table_shape, float),
        (kernel.subintervals_shape, float),
        (kernel.ode_readings_shape, float),
        ((*call_shape, 2), int),
        ((*call_shape, len(kernel.program.params_and_etas)), float),
        ((), int),
    ]
    tape_types = [(shape, float) for shape in kernel.tape_shapes]
    return compile_function(
        kernel.evaluate_blocks,
        *input_types,
        *tape_types,
        donated_positions=(len(input_types), len(input_types) + 1),
        use_fusion_emitters=not (kernel.is_chained or kernel.uses_squaring),
    )
