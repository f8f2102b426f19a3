"""Neighbour lists, apart from what a search puts in them."""

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Neighbors
from umapcli.numerics import storage
from umapcli.numerics.grouping import row_numbers
from umapcli.report import Report, counted


def clamp_k(wanted: int, n_rows: int, report: Report) -> int:
    if wanted > n_rows:
        report.note(f"Only {counted(n_rows, 'row')}: n_neighbors is clamped from {wanted} to {n_rows}.")
    return min(wanted, n_rows)


def unfilled(own_rows: NDArray[np.int32], k: int) -> Neighbors:
    """Lists that hold only each row itself."""
    indices = storage.allocate((len(own_rows), k), np.int32)
    distances = storage.allocate((len(own_rows), k), np.float32)

    def clear(rows: slice) -> None:
        indices[rows] = -1
        indices[rows, 0] = own_rows[rows]
        distances[rows] = np.inf
        distances[rows, 0] = 0

    storage.each_row_block(clear, indices)
    return Neighbors(indices, distances)


def fill_in_copies(neighbors: Neighbors, originals: NDArray[np.int32], voids: NDArray[np.int32]) -> None:
    """Give each copy its original, and then the original's neighbours. Copies of a void row get no edges."""
    is_copy = originals != row_numbers(len(originals))
    copies = np.flatnonzero(is_copy & ~np.isin(originals, voids))
    neighbors.indices[copies, 1:] = neighbors.indices[originals[copies], :-1]
    neighbors.distances[copies, 1:] = neighbors.distances[originals[copies], :-1]
