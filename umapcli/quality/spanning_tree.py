"""HDBSCAN's spanning tree, with no two edges equally long.

Many of its edges tie, since one row's core distance is the length of several. scikit-learn takes those in the order of
an unstable sort, which differs between CPUs, and so would the islands.
"""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.jit import F64, I32, F64x2, kernel
from umapcli.types import SparseMatrix

# Of two tied edges, the one between the nearer rows is the shorter by so small a share that no other order changes.
TIE_SHARE = 1e-9
# The edges that still tie, between equal rows or on a grid, grow in steps of this share of the longest.
RANK_SHARE = 1e-14


def reachability_tree(positions: NDArray[np.float32], n_neighbors: int) -> SparseMatrix:
    """Under mutual reachability: the distance of two rows, but at least that of either to its farthest neighbour."""
    import scipy.sparse
    from scipy.spatial import cKDTree

    points = np.ascontiguousarray(positions, np.float64)
    count = len(points)
    core_distances = cKDTree(points).query(points, [n_neighbors])[0].ravel()
    rows = np.arange(1, count, dtype=np.int32)
    parents = np.zeros(count, np.int32)
    squares = np.full(count, np.inf)
    _grow_tree(points, np.square(core_distances), rows.copy(), parents, squares)

    lengths = np.sqrt(squares[rows])
    step = RANK_SHARE * (lengths.max() or 1)
    lengths[np.argsort(lengths, kind="stable")] += step * np.arange(1, count)
    tree = scipy.sparse.csr_array((lengths, (rows, parents[rows])), shape=(count, count))
    return tree + tree.T


@kernel
def _grow_tree(points: F64x2, core_squares: F64, outside: I32, parents: I32, squares: F64) -> None:
    """Prim's algorithm, from row 0. Each other row gets its parent, and the squared length of the edge to it."""
    newest = 0
    for n_outside in range(len(outside), 0, -1):
        nearest = 0
        for place in range(n_outside):
            row = outside[place]
            square = np.float64(0)
            for axis in range(points.shape[1]):
                difference = points[row, axis] - points[newest, axis]
                square += difference * difference
            reach = max(square, core_squares[row], core_squares[newest]) + TIE_SHARE * square
            if reach < squares[row]:
                squares[row] = reach
                parents[row] = newest
            if squares[row] < squares[outside[nearest]]:
                nearest = place
        newest = outside[nearest]
        outside[nearest] = outside[n_outside - 1]
