"""`simulate`: drawing replicates of a study as a table of scores."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ordmark.data import DataSource, FilePath
from ordmark.errors import InputError, validate_integer
from ordmark.fits import Fit
from ordmark.output import stream_table
from ordmark.progress import show_progress
from ordmark.simulation import (
    BaselineWeights,
    build_simulator,
    extend_dropout_follow_up,
    prepare_simulation,
)
from ordmark.spec import Design, Model
from ordmark.tools.parameter_draws import draw_parameters, load_resampling_draws
from ordmark.tools.resampling import ResamplingResult

MAX_REPLICATES = 1_000_000
MAX_ROWS_IN_MEMORY = 50_000_000  # a larger result must be streamed to a file
MAX_SIMULATION_BLOCK_ROWS = 500_000  # bounds the memory of the data frame that each core holds


def simulate(
    model: Model | Fit | FilePath,
    data: DataSource | Design | None = None,
    *,
    replicates: int = 1,
    seed: int = 0,
    uncertainty: bool = False,
    draws_from: ResamplingResult | FilePath | None = None,
    baseline: BaselineWeights = None,
    covariates: bool = False,
    out: FilePath | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Simulate replicates of a study: the scores and exits of every subject.

    Args:
        model: A `Model` or model file that gives every value, or a `Fit` or its directory.
        data: What to simulate on: a data set whose visits, doses and covariates are copied, with or without scores; or
            a `Design` or its TOML file. Defaults to the data of a fit.
        replicates: The number of simulated studies, from 1 to 1,000,000.
        seed: The random seed. A seed gives the same result on any number of cores.
        uncertainty: Whether each replicate gets its own draw of a fit's parameters.
        draws_from: A bootstrap or SIR of the fit, or its directory, to take those draws from in place of the fit's
            likelihood. It implies ``uncertainty``.
        baseline: The weight of each level, for first scores that the model does not give. A mapping gives the weights
            by outcome.
        covariates: Whether to keep the other rows and columns, so that the model can be fitted to a replicate.
        out: A CSV or Parquet file to stream the rows to.
        overwrite: Whether ``out`` may replace an existing file.
        progress: Whether to show progress on standard error.

    Returns:
        A table with the columns ``replicate``, the ID, the time and each outcome's score. It is empty if ``out`` is
        given.

    Raises:
        InputError: If the model, data, design or an option is invalid, if a parameter has no value, or if the result
            would have over 50,000,000 rows and ``out`` is not given.
    """
    replicates = validate_integer("replicates", replicates, 1, MAX_REPLICATES)
    seed = validate_integer("seed", seed, 0, 2**63)
    inputs = prepare_simulation(model, data, baseline, seed)
    inputs = replace(inputs, dataset=extend_dropout_follow_up(inputs.model, inputs.dataset))
    resampling_draws = load_resampling_draws(inputs.fit, draws_from)
    rows_per_replicate = len(inputs.dataset.records.time)
    if covariates:
        rows_per_replicate += len(inputs.dataset.dosing.doses.time)
    row_count = replicates * rows_per_replicate
    if out is None and row_count > MAX_ROWS_IN_MEMORY:
        problem = f"That is {row_count:,} rows, and at most {MAX_ROWS_IN_MEMORY:,} are returned."
        raise InputError(f"{problem} Stream them to a file with out.")

    def generate_frames() -> Iterator[pd.DataFrame]:
        """Yield the rows of each block of replicates."""
        from ordmark.simulation import ReplicateWriter

        draws = None
        if uncertainty or resampling_draws is not None:
            draws = draw_parameters(inputs.fit, resampling_draws, replicates, seed)
        simulator = replace(build_simulator(inputs, replicates, seed, draws), max_block_rows=MAX_SIMULATION_BLOCK_ROWS)
        writer = ReplicateWriter(inputs.model, inputs.dataset, with_covariates=covariates)
        for frame in simulator.map_blocks(writer.write_block):
            yield frame.drop(columns=list(inputs.private_columns), errors="ignore") if covariates else frame

    with show_progress(progress):
        if out is None:
            return pd.concat(generate_frames(), ignore_index=True)
        input_paths = [Path(source) for source in (model, data) if isinstance(source, str | Path)]
        encoding = inputs.model.specification.data.encoding or "utf-8"  # so that the model reads the file
        stream_table(generate_frames(), Path(out), encoding=encoding, overwrite=overwrite, protected_paths=input_paths)
        return pd.DataFrame()
