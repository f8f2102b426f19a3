"""Neighbours from distances that the user already has: a dense or sparse matrix, or neighbour lists."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Features, Neighbors
from umapcli.errors import DataError
from umapcli.numerics import parallel
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import row_numbers
from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.neighbors import clamp_k, unfilled
from umapcli.stages.neighbors.shortlist import Shortlist, offer_scores

BLOCK_VALUES = 1 << 20
# Distances computed through products are off by about this share of their size, also on the diagonal.
ROUNDING = 1e-3
# Up to this many vertices the layout stays in cache however they are numbered.
MAX_UNORDERED_ROWS = 20_000


def from_distances(features: Features, wanted_k: int, report: Report) -> Neighbors:
    matrix, n = features.matrix, features.rows.count
    _check(features)
    k = clamp_k(wanted_k, n, report)
    neighbors, salts = unfilled(row_numbers(n), k), stage_rng(0, "ties").integers(2**31, size=n, dtype=np.int32)
    longest = matrix.shape[1] if isinstance(matrix, np.ndarray) else max(1, np.diff(matrix.indptr).max())

    def fill(rows: slice) -> int:
        others, distances = _entries(features, rows)
        others = np.where((others == neighbors.indices[rows, :1]) | (distances == np.inf), -1, others).astype(np.int32)
        if (distances[others >= 0] < -ROUNDING * np.abs(distances[others >= 0]).max(initial=0)).any():
            raise DataError("some distances are negative. --metric precomputed takes distances, not similarities.")
        best = Shortlist.empty(salts[rows], max(k - 1, 1))
        offer_scores(best, row_numbers(len(others)), others, np.maximum(distances, 0).astype(np.float32, order="C"))
        neighbors.indices[rows, 1:], neighbors.distances[rows, 1:] = best.rows()[:, : k - 1], best.scores()[:, : k - 1]
        return int((others >= 0).sum(axis=1).max())

    available = max(parallel.each_block(fill, n, max(1, BLOCK_VALUES // longest)))
    if available < k - 1:
        raise DataError(
            f"no row has more than {available} neighbours, but -k {k} needs {k - 1}. Pass -k {available + 1}."
        )
    report.parameters |= {"knn": "precomputed", "n_neighbors": k}
    report.diagnostics |= {"knn_recall": None, "knn_recall_sample": 0}
    return neighbors


def coarse_structure_of(edges: Csr) -> CoarseStructure:
    """For a graph that came with no rows: no copies, no sketch, and an order from its own edges."""
    n = len(edges.indptr) - 1
    if n <= MAX_UNORDERED_ROWS:
        return CoarseStructure(row_numbers(n), row_numbers(n))
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    return CoarseStructure(
        row_numbers(n), np.array(reverse_cuthill_mckee(edges.to_scipy(), symmetric_mode=True), np.int32)
    )


def _check(features: Features) -> None:
    matrix, lists, n = features.matrix, features.neighbor_indices, features.rows.count
    if lists is not None:
        ascending = np.sort(lists, axis=1)
        if ascending[:, 0].min() < -1 or ascending[:, -1].max() >= n:
            raise DataError(
                f"neighbour indices must be from 0 to {n - 1}, or -1 for none. If they count from 1, subtract 1."
            )
        if ((ascending[:, 1:] == ascending[:, :-1]) & (ascending[:, 1:] >= 0)).any():
            raise DataError("a row lists one neighbour twice. Pad short lists with -1.")
    elif matrix.shape != (n, n):
        raise DataError(f"--metric precomputed needs a square matrix of distances, not {n} x {matrix.shape[1]}.")
    elif np.abs(matrix.diagonal()).max() > 10 * ROUNDING * float(abs(matrix[: 1 + BLOCK_VALUES // n]).max()):
        raise DataError("the diagonal is not zero. --metric precomputed takes distances, not similarities.")


def _entries(features: Features, rows: slice) -> tuple[Any, NDArray]:
    """Those rows' candidates and distances, padded to a rectangle."""
    block = features.matrix[rows]
    if features.neighbor_indices is not None:
        return features.neighbor_indices[rows], np.where(features.neighbor_indices[rows] < 0, np.inf, block)
    if isinstance(block, np.ndarray):
        return row_numbers(block.shape[1]), block
    lengths = np.diff(block.indptr)
    is_filled = np.arange(max(1, lengths.max())) < lengths[:, None]
    others, distances = np.full(is_filled.shape, -1), np.full(is_filled.shape, np.inf)
    others[is_filled], distances[is_filled] = block.indices, block.data
    return others, distances
