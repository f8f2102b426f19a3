"""Neighbours from distances that the user already has: a dense or sparse matrix, or neighbour lists."""

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Features, Neighbors
from umapcli.errors import DataError
from umapcli.numerics import parallel
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import row_numbers
from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.metrics import pairwise
from umapcli.stages.neighbors.lists import clamp_k, unfilled
from umapcli.stages.neighbors.shortlist import Shortlist, offer_scores
from umapcli.stages.validate.distances import NEGATIVE_DISTANCES, shape_fault

BLOCK_VALUES = 1 << 20
# Up to this many vertices the layout stays in cache however they are numbered.
MAX_UNORDERED_ROWS = 20_000


def from_distances(features: Features, wanted_k: int, report: Report) -> Neighbors:
    _check_structure(features)
    n_rows = features.rows.count
    k = clamp_k(wanted_k, n_rows, report)
    neighbors = unfilled(row_numbers(n_rows), k)
    salts = stage_rng(0, "ties").integers(2**31, size=n_rows, dtype=np.int32)
    skip_zeros = pairwise.zero_means_absent(features)
    if skip_zeros:
        report.note("Most of the matrix is zero, which is taken to mean that two rows are not neighbours.")

    def fill(rows: slice) -> int:
        """Returns the most neighbours that any of the rows has."""
        entries = pairwise.entries_of(features, rows, skip_zeros)
        is_other = (entries.others >= 0) & (entries.others != neighbors.indices[rows, :1])
        if pairwise.has_negatives(entries.values[is_other]):  # validation has seen only a sample
            raise DataError(NEGATIVE_DISTANCES)
        others = np.where(is_other, entries.others, -1).astype(np.int32, order="C")
        distances = np.maximum(entries.values, 0).astype(np.float32, order="C")
        best = Shortlist.empty(salts[rows], max(k - 1, 1))
        offer_scores(best, row_numbers(len(others)), others, distances)
        neighbors.indices[rows, 1:] = best.rows()[:, : k - 1]
        neighbors.distances[rows, 1:] = best.scores()[:, : k - 1]
        return int(is_other.sum(axis=1).max())

    available = max(parallel.each_block(fill, n_rows, max(1, BLOCK_VALUES // _longest_row(features))))
    if available < k - 1:
        remedy = f"Pass -k {available + 1}." if available else "Check the step that wrote them."
        raise DataError(f"no row has more than {available} neighbours, but -k {k} needs {k - 1}. {remedy}")
    report.parameters |= {"knn": "precomputed", "n_neighbors": k}
    report.diagnostics |= {"knn_recall": None, "knn_recall_sample": 0}
    return neighbors


def coarse_structure_of(edges: Csr) -> CoarseStructure:
    """For a graph that came with no rows: no copies, no sketch, and an order from its own edges."""
    n_rows = len(edges.indptr) - 1
    order = row_numbers(n_rows)
    if n_rows > MAX_UNORDERED_ROWS:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        order = np.array(reverse_cuthill_mckee(edges.to_scipy(), symmetric_mode=True), np.int32)
    return CoarseStructure(originals=row_numbers(n_rows), order=order)


def _check_structure(features: Features) -> None:
    """In full, since kernels index with it."""
    if fault := shape_fault(features):
        raise DataError(fault)
    if features.neighbor_indices is not None:
        _check_lists(features.neighbor_indices)


def _check_lists(indices: NDArray[np.integer]) -> None:
    n_rows = len(indices)
    ascending = np.sort(indices, axis=1)
    if ascending[:, 0].min() < -1 or ascending[:, -1].max() >= n_rows:
        raise DataError(
            f"neighbour indices must be from 0 to {n_rows - 1}, or -1 for none. If they count from 1, subtract 1."
        )
    if ((ascending[:, 1:] == ascending[:, :-1]) & (ascending[:, 1:] >= 0)).any():
        raise DataError("a row lists one neighbour twice. Pad short lists with -1.")


def _longest_row(features: Features) -> int:
    matrix = features.matrix
    return matrix.shape[1] if isinstance(matrix, np.ndarray) else max(1, int(np.diff(matrix.indptr).max()))
