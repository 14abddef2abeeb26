"""Splitting work into batches of a fixed size, and running the batches on all cores."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from ordmark.arrays import IntArray
from ordmark.cores import count_task_cores
from ordmark.numerics import run_in_threads
from ordmark.progress import report_progress

# Each batch size needs its own compilation, so there are only these two.
SMALL_BATCH_SIZE = 512
LARGE_BATCH_SIZE = 8192
MAX_SMALL_BATCH_COUNT = 4  # more items than fit in this many small batches are run in large ones

Result = TypeVar("Result")


def choose_batch_size(count: int) -> int:
    """Return the size of the batches for ``count`` items."""
    return SMALL_BATCH_SIZE if count <= MAX_SMALL_BATCH_COUNT * SMALL_BATCH_SIZE else LARGE_BATCH_SIZE


def split_into_batches(count: int) -> Iterator[IntArray]:
    """Yield the indices of ``count`` items in batches. The last batch is padded with repeats of the last index."""
    batch_size = choose_batch_size(count)
    for first_index in range(0, count, batch_size):
        yield np.minimum(np.arange(first_index, first_index + batch_size), count - 1)


def map_in_parallel(function: Callable[[int], Result], count: int, activity: str) -> Iterator[Result]:
    """Yield ``function`` of each index below ``count`` in order, reporting progress as ``activity``.

    Only one result for each core is held at a time.
    """
    results: dict[int, Result] = {}
    for first_index in range(0, count, count_task_cores()):
        report_progress(activity, first_index, count)
        indices = range(first_index, min(first_index + count_task_cores(), count))
        run_in_threads(lambda index: results.update({index: function(index)}), indices)
        yield from (results.pop(index) for index in indices)
