"""Neighbour lists before anything is in them."""

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Neighbors
from umapcli.numerics import storage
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
