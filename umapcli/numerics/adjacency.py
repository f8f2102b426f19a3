"""The graph as the start and the layout see it: copies left out, and vertices numbered component by component."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import mix
from umapcli.numerics.grouping import group_by, offsets, row_numbers
from umapcli.numerics.jit import F32, I32, I64, helper, kernel
from umapcli.numerics.jit.lanes import as_int, element, prefetch, swap_if

GRAIN = 4096
# Rows are visited out of storage order, so ask for each this many rows early.
LOOKAHEAD = 8


@dataclass(frozen=True, eq=False)
class Adjacency:
    edges: Csr  # between vertices
    degrees: NDArray[np.float32]  # (vertices,): the sum of each one's weights
    rows: NDArray[np.int32]  # (vertices,): the row behind each vertex
    vertices: NDArray[np.int32]  # (rows,): the vertex of each row, which copies share
    component_starts: NDArray[np.int64]  # (components + 1,); vertices without edges come last

    @property
    def n_joined(self) -> int:
        return len(self.rows) - int((np.diff(self.component_starts) == 1).sum())


def build(graph: Csr, order: NDArray[np.int32], originals: NDArray[np.int32]) -> Adjacency:
    """`order` lists the originals with neighbours close together, and is kept within each component."""
    parents, roots = row_numbers(len(originals)), np.empty(len(order), np.int32)
    _join_components.over(len(order), graph, order, parents, grain=GRAIN)
    _find_roots.over(len(order), order, parents, roots, grain=GRAIN)
    sizes, numbers = np.bincount(roots), np.empty(len(originals), np.int32)
    joined, alone = np.flatnonzero(sizes > 1), np.flatnonzero(sizes == 1)
    numbers[np.append(joined, alone)] = row_numbers(len(joined) + len(alone))
    starts, rows = group_by(numbers[roots], len(joined) + len(alone), order)

    vertices = np.full(len(originals), -1, np.int32)
    vertices[rows] = row_numbers(len(rows))
    counts = np.diff(graph.indptr)
    if len(rows) < len(originals):
        _count_kept.over(len(rows), graph, rows, vertices, counts, grain=GRAIN)
    indptr, degrees = offsets(counts[rows]), np.empty(len(rows), np.float32)
    edges = Csr(indptr, storage.allocate((indptr[-1],), np.int32), storage.allocate((indptr[-1],), np.float32))
    _renumber.over(len(rows), graph, rows, vertices, edges, degrees, grain=GRAIN)
    return Adjacency(edges, degrees, rows, vertices[originals] if len(rows) < len(originals) else vertices, starts)


def is_symmetric(graph: Csr) -> bool:
    """By hashing: each edge adds a number that its mirror image takes away again."""
    balances = np.zeros(len(graph.indptr) - 1, np.int64)
    _balance_edges.over(len(balances), graph, balances, grain=GRAIN)
    return bool(balances.sum() == 0)


@kernel
def _balance_edges(graph: Csr, balances: I64, first: int, last: int) -> None:
    for row in range(first, last):
        for at in range(graph.indptr[row], graph.indptr[row + 1]):
            other = graph.indices[at]
            code = mix(mix((min(row, other) << 32) | max(row, other)) ^ as_int(graph.data[at])) >> 8
            balances[row] += code if row <= other else -code


@helper
def _root(parents: I32, row: np.int64) -> np.int64:
    while True:
        parent = element(parents, row)
        grandparent = element(parents, parent)
        if grandparent == parent:
            return np.int64(parent)
        swap_if(parents, row, parent, grandparent)
        row = grandparent


@helper
def _prefetch_row(graph: Csr, rows: I32, visit: int) -> None:
    prefetch(graph.indptr, rows[min(visit + 2 * LOOKAHEAD, len(rows) - 1)])
    start = graph.indptr[rows[min(visit + LOOKAHEAD, len(rows) - 1)]]
    for at in (start, start + 16):
        prefetch(graph.indices, at)
        prefetch(graph.data, at)


@kernel
def _join_components(graph: Csr, order: I32, parents: I32, first: int, last: int) -> None:
    """Lock-free union-find. A root always joins a smaller one, so each component ends under its first row."""
    for visit in range(first, last):
        _prefetch_row(graph, order, visit)
        row = order[visit]
        for at in range(graph.indptr[row], graph.indptr[row + 1]):
            ours, theirs = np.int64(row), np.int64(element(graph.indices, at))
            if theirs > row:  # the other end joins them
                continue
            while True:
                ours, theirs = _root(parents, ours), _root(parents, theirs)
                if ours == theirs or swap_if(parents, max(ours, theirs), max(ours, theirs), min(ours, theirs)):
                    break


@kernel
def _find_roots(order: I32, parents: I32, roots: I32, first: int, last: int) -> None:
    for visit in range(first, last):
        roots[visit] = _root(parents, np.int64(order[visit]))


@kernel
def _count_kept(graph: Csr, rows: I32, vertices: I32, counts: I64, first: int, last: int) -> None:
    for vertex in range(first, last):
        for at in range(graph.indptr[rows[vertex]], graph.indptr[rows[vertex] + 1]):
            counts[rows[vertex]] -= vertices[graph.indices[at]] < 0


@kernel
def _renumber(graph: Csr, rows: I32, vertices: I32, edges: Csr, degrees: F32, first: int, last: int) -> None:
    for vertex in range(first, last):
        _prefetch_row(graph, rows, vertex)
        to, degree = edges.indptr[vertex], 0.0
        for at in range(graph.indptr[rows[vertex]], graph.indptr[rows[vertex] + 1]):
            other = element(vertices, element(graph.indices, at))
            if other >= 0:
                edges.indices[to], edges.data[to] = other, element(graph.data, at)
                degree += element(graph.data, at)
                to += 1
        degrees[vertex] = degree
