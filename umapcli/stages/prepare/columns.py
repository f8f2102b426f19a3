"""Choosing the columns that a recipe keeps, and taking them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.conditioning import column_counts
from umapcli.numerics.csr import narrowest
from umapcli.numerics.group_sums import ColumnSums
from umapcli.numerics.grouping import Groups, offsets
from umapcli.numerics.rowwise import reciprocal
from umapcli.types import Matrix, SparseMatrix

# Genes are compared within bins of their mean, which end at these percentiles.
MEAN_PERCENTILES = range(10, 100, 5)
# Up to this width, which any genome's genes fit in, an empty column costs too little to look for.
MAX_CHEAP_WIDTH = 1 << 16
# In a smaller batch, which genes vary most is chance.
MIN_TELLING_ROWS = 20


def occupied_columns(matrix: Matrix) -> NDArray[np.int64] | None:
    """Those that hold a value, if the matrix is very wide and they are at most half of it."""
    n_columns = matrix.shape[1]
    if n_columns <= MAX_CHEAP_WIDTH:
        return None
    is_occupied = np.zeros(n_columns, bool)
    if isinstance(matrix, np.ndarray):

        def mark(rows: slice) -> None:
            is_occupied[matrix[rows].any(axis=0)] = True

        storage.each_row_block(mark, matrix)
    else:
        is_occupied[matrix.indices] = True
    occupied = np.flatnonzero(is_occupied)
    return occupied if 0 < len(occupied) <= n_columns // 2 else None


def take_columns(matrix: Matrix, columns: NDArray[np.int64] | None) -> Matrix:
    """`columns` must ascend. None stands for all."""
    if columns is None:
        return matrix
    if isinstance(matrix, np.ndarray):
        return storage.map_rows(lambda block: block.take(columns, axis=1), matrix)
    if matrix.shape[1] <= max(matrix.nnz, MAX_CHEAP_WIDTH):
        return matrix[:, columns]
    # scipy's way makes a table as long as the matrix is wide.
    places = np.minimum(np.searchsorted(columns, matrix.indices), len(columns) - 1)
    is_kept = columns[places] == matrix.indices
    parts = (matrix.data[is_kept], places[is_kept].astype(np.int32), narrowest(offsets(is_kept)[matrix.indptr]))
    return type(matrix)(parts, shape=(matrix.shape[0], len(columns)))


def widely_seen_genes(counts: SparseMatrix, min_cells: int) -> NDArray[np.int64]:
    """Those in at least that many cells; all of them, if none is."""
    genes = np.flatnonzero(column_counts(counts) >= min_cells)
    return genes if len(genes) else np.arange(counts.shape[1])


def most_variable(means: NDArray[np.float64], variances: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """Cell Ranger's rule: the highest dispersions, in robust standard scores among genes of similar mean."""
    dispersions = variances * reciprocal(means)
    return np.sort(np.lexsort([-dispersions, -_standard_scores(means, dispersions)])[:count])


def most_variable_within(batches: Iterable[ColumnSums], n_genes: int, count: int) -> NDArray[np.int64]:
    """Those that are among the most variable in the most batches, and then by their scores, as in scanpy."""
    votes = np.zeros(n_genes, np.int64)
    scores = np.zeros(n_genes)
    for sums in batches:
        seen = np.flatnonzero(sums.means)
        if len(seen):
            means = sums.means[seen]
            own = _standard_scores(means, sums.variances[seen] / means)
            votes[seen[np.argsort(-own, kind="stable")[:count]]] += 1
            scores[seen] += np.where(np.isfinite(own), own, 0)
    return np.sort(np.lexsort([-scores, -votes])[:count])


def telling_batches(batches: Groups) -> list[int]:
    """Those with enough rows to show which genes vary, or else the largest."""
    return np.flatnonzero(batches.sizes >= min(MIN_TELLING_ROWS, int(batches.sizes.max()))).tolist()


def _standard_scores(means: NDArray[np.float64], dispersions: NDArray[np.float64]) -> NDArray[np.float64]:
    scores = np.full(len(means), -np.inf)
    bins = np.searchsorted(np.percentile(means, MEAN_PERCENTILES), means)
    for number in np.unique(bins):
        in_bin = bins == number
        deviations = dispersions[in_bin] - np.median(dispersions[in_bin])
        spread = np.median(np.abs(deviations))
        if spread > 0:
            scores[in_bin] = deviations / spread
    return scores
