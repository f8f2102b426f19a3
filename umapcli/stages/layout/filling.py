"""Starting places for the rows that a layout lacks."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import row_numbers
from umapcli.numerics.jit import I32, helper, kernel
from umapcli.stages.layout import strays

UNPLACED = -1


def filled_in(edges: Csr, positions: NDArray[np.float32], lacking: NDArray[np.int32]) -> NDArray[np.float32]:
    """Each of those vertices starts where its closest neighbour does. A group with no way to the rest starts aside."""
    sources = row_numbers(len(positions))
    sources[lacking] = UNPLACED
    known = positions[sources != UNPLACED]
    _spread_sources(edges, lacking, sources, np.empty_like(lacking))
    filled = positions.copy()
    apart = lacking[sources[lacking] == lacking]
    if len(apart):
        filled[apart] = strays.line_beside(known, len(apart))
    filled[lacking] = filled[sources[lacking]]
    return filled


@helper
def _closest_source(edges: Csr, sources: I32, vertex: int) -> int:
    source = UNPLACED
    heaviest = np.float32(0)
    for at in range(edges.indptr[vertex], edges.indptr[vertex + 1]):
        if sources[edges.indices[at]] == edges.indices[at] and edges.data[at] > heaviest:
            heaviest = edges.data[at]
            source = edges.indices[at]
    return source


@kernel
def _spread_sources(edges: Csr, lacking: I32, sources: I32, queue: I32) -> None:
    """Breadth first from the placed vertices, and then from the first of each group that they do not reach."""
    n_queued = 0
    for vertex in lacking:
        sources[vertex] = _closest_source(edges, sources, vertex)
        if sources[vertex] != UNPLACED:
            queue[n_queued] = vertex
            n_queued += 1
    unreached = 0
    for visit in range(len(lacking)):
        if visit == n_queued:
            while sources[lacking[unreached]] != UNPLACED:
                unreached += 1
            queue[n_queued] = sources[lacking[unreached]] = lacking[unreached]
            n_queued += 1
        vertex = queue[visit]
        for at in range(edges.indptr[vertex], edges.indptr[vertex + 1]):
            if sources[edges.indices[at]] == UNPLACED:
                sources[edges.indices[at]] = sources[vertex]
                queue[n_queued] = edges.indices[at]
                n_queued += 1
