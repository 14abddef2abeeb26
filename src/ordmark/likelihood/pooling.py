"""Evaluation of each distinct row only once, for a term without random effects whose subjects share most rows."""

import numpy as np

from ordmark.arrays import FloatArray, IntArray
from ordmark.likelihood.kernel_runner import KernelRunner
from ordmark.likelihood.term import TermLikelihood
from ordmark.likelihood.tiles import ROW_WEIGHT_FIELD, group_identical_rows, pack_tiles

MIN_POOLING_ROWS = 1000  # with fewer plain rows there is nothing to gain
MIN_POOLING_RATIO = 3  # of plain rows to distinct rows


class PooledLikelihood:
    """A term's likelihood as a weighted sum over its distinct plain rows. All pairs must have the same params."""

    def __init__(self, exact: TermLikelihood, unweighted_rows: FloatArray, group_index: IntArray) -> None:
        """Pool the plain rows of ``exact``, given as ``unweighted_rows``. Identical ones share a ``group_index``."""
        from scipy.sparse import csr_array

        # The kernel sees each distinct row as a subject of its own.
        distinct_rows = unweighted_rows[np.unique(group_index, return_index=True)[1]]
        self.distinct_indices = np.arange(len(distinct_rows))
        tiles = pack_tiles(distinct_rows, self.distinct_indices, len(distinct_rows))
        self.distinct_likelihood = exact.replace_runners([KernelRunner(exact.program, tiles)])
        self.row_weights = csr_array(
            (exact.plain_rows.table[:, ROW_WEIGHT_FIELD], (exact.plain_rows.subject_index, group_index)),
            shape=(len(exact.subjects), len(distinct_rows)),
        )

        # Only chained rows are evaluated by subject, so only their tiles count toward the size of a batch.
        self.chained_likelihood = None
        self.tile_counts = np.zeros_like(exact.tile_counts)
        if exact.chained_indices.size:
            self.chained_likelihood = exact.replace_runners([exact.runners[-1]])
            self.tile_counts = self.chained_likelihood.tile_counts

    @classmethod
    def create_if_beneficial(cls, exact: TermLikelihood) -> "PooledLikelihood | None":
        """Return the pooled form of ``exact``, or None if that would not remove most of its plain rows."""
        row_count = len(exact.plain_rows.table)
        if row_count < MIN_POOLING_ROWS:
            return None
        unweighted_rows = exact.plain_rows.table.copy()
        unweighted_rows[:, ROW_WEIGHT_FIELD] = 1
        group_index = group_identical_rows(unweighted_rows, subject_index=np.zeros(row_count, dtype=np.int64))
        if group_index.max() >= row_count / MIN_POOLING_RATIO:
            return None
        return cls(exact, unweighted_rows, group_index)

    def __call__(self, subject_index: IntArray, params_and_etas: FloatArray) -> FloatArray:
        """Return the log-likelihood and gradient (pair, 1 + param) of ``subject_index`` at ``params_and_etas``."""
        distinct_params = np.tile(params_and_etas[:1], (len(self.distinct_indices), 1))
        distinct_results = self.distinct_likelihood(self.distinct_indices, distinct_params)
        subject_totals = np.asarray(self.row_weights @ distinct_results)
        if self.chained_likelihood is None:
            return subject_totals[subject_index]
        return subject_totals[subject_index] + self.chained_likelihood(subject_index, params_and_etas)
