"""The graph as the start and the layout see it: copies left out, and vertices numbered component by component."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import mix
from umapcli.numerics.grouping import Groups, group_by, offsets, row_numbers
from umapcli.numerics.jit import F32, I32, I64, helper, kernel
from umapcli.numerics.jit.lanes import as_int, element, prefetch, swap_if

# The fewest rows worth waking a thread for.
GRAIN = 4096
# Rows are visited out of storage order, so ask for each this many rows early.
LOOKAHEAD = 8
WORDS_PER_CACHE_LINE = 16


@dataclass(frozen=True, eq=False)
class Adjacency:
    edges: Csr  # between vertices
    degrees: NDArray[np.float32]  # (vertices,): the sum of each one's weights
    rows: NDArray[np.int32]  # (vertices,): the row behind each vertex
    vertices: NDArray[np.int32]  # (rows,): the vertex of each row, which copies share
    component_starts: NDArray[np.int64]  # (components + 1,); vertices without edges come last

    @property
    def n_joined(self) -> int:
        """How many vertices have edges."""
        return len(self.rows) - int((np.diff(self.component_starts) == 1).sum())


def build(graph: Csr, components: Groups, originals: NDArray[np.int32]) -> Adjacency:
    rows = components.members
    has_copies = len(rows) < len(originals)
    vertices = np.full(len(originals), -1, np.int32)
    vertices[rows] = row_numbers(len(rows))

    edge_counts = np.diff(graph.indptr)
    if has_copies:
        _discount_copies.over(len(rows), graph, rows, vertices, edge_counts, grain=GRAIN)
    indptr = offsets(edge_counts[rows])
    n_edges = int(indptr[-1])
    edges = Csr(indptr, indices=storage.allocate((n_edges,), np.int32), data=storage.allocate((n_edges,), np.float32))
    degrees = np.empty(len(rows), np.float32)
    _renumber.over(len(rows), graph, rows, vertices, edges, degrees, grain=GRAIN)
    return Adjacency(
        edges=edges,
        degrees=degrees,
        rows=rows,
        vertices=vertices[originals] if has_copies else vertices,
        component_starts=components.starts,
    )


def components_of(graph: Csr, order: NDArray[np.int32]) -> Groups:
    """The rows of `order`, by connected component, and in that order within each. Rows without edges come last."""
    n_rows = len(graph.indptr) - 1
    roots = roots_of(graph, order, is_symmetric=True)
    sizes = np.bincount(roots)
    ordered_roots = np.append(np.flatnonzero(sizes > 1), np.flatnonzero(sizes == 1))
    component_of_root = np.empty(n_rows, np.int32)
    component_of_root[ordered_roots] = row_numbers(len(ordered_roots))
    return group_by(component_of_root[roots], len(ordered_roots), order)


def roots_of(graph: Csr, order: NDArray[np.int32], is_symmetric: bool) -> NDArray[np.int32]:
    """For the rows of `order`, the first row that each is connected to."""
    parents = row_numbers(len(graph.indptr) - 1)
    _join_components.over(len(order), graph, order, is_symmetric, parents, grain=GRAIN)
    roots = np.empty(len(order), np.int32)
    _find_roots.over(len(order), order, parents, roots, grain=GRAIN)
    return roots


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
            ends = (min(row, other) << 32) | max(row, other)
            code = mix(mix(ends) ^ as_int(graph.data[at])) >> 8
            balances[row] += code if row <= other else -code


@helper
def _root(parents: I32, row: np.int64) -> np.int64:
    """Halves the path on the way, so that later searches are short."""
    while True:
        parent = element(parents, row)
        grandparent = element(parents, parent)
        if grandparent == parent:
            return np.int64(parent)
        swap_if(parents, row, parent, grandparent)
        row = grandparent


@helper
def prefetch_row(graph: Csr, rows: I32, visit: int) -> None:
    """For a kernel that visits `rows` in turn, and has come to that position."""
    prefetch(graph.indptr, rows[min(visit + 2 * LOOKAHEAD, len(rows) - 1)])
    start = graph.indptr[rows[min(visit + LOOKAHEAD, len(rows) - 1)]]
    for at in (start, start + WORDS_PER_CACHE_LINE):
        prefetch(graph.indices, at)
        prefetch(graph.data, at)


@kernel
def _join_components(graph: Csr, order: I32, is_symmetric: int, parents: I32, first: int, last: int) -> None:
    """Lock-free union-find. A root always joins a smaller one, so each component ends under its first row."""
    for visit in range(first, last):
        prefetch_row(graph, order, visit)
        row = order[visit]
        for at in range(graph.indptr[row], graph.indptr[row + 1]):
            ours = np.int64(row)
            theirs = np.int64(element(graph.indices, at))
            if is_symmetric and theirs > row:  # the other end joins them
                continue
            while True:
                ours = _root(parents, ours)
                theirs = _root(parents, theirs)
                larger = max(ours, theirs)
                if ours == theirs or swap_if(parents, larger, larger, min(ours, theirs)):
                    break


@kernel
def _find_roots(order: I32, parents: I32, roots: I32, first: int, last: int) -> None:
    for visit in range(first, last):
        roots[visit] = _root(parents, np.int64(order[visit]))


@kernel
def _discount_copies(graph: Csr, rows: I32, vertices: I32, counts: I64, first: int, last: int) -> None:
    for vertex in range(first, last):
        row = rows[vertex]
        for at in range(graph.indptr[row], graph.indptr[row + 1]):
            counts[row] -= vertices[graph.indices[at]] < 0


@kernel
def _renumber(graph: Csr, rows: I32, vertices: I32, edges: Csr, degrees: F32, first: int, last: int) -> None:
    for vertex in range(first, last):
        prefetch_row(graph, rows, vertex)
        row = rows[vertex]
        place = edges.indptr[vertex]
        degree = 0.0
        for at in range(graph.indptr[row], graph.indptr[row + 1]):
            other = element(vertices, element(graph.indices, at))
            if other >= 0:
                weight = element(graph.data, at)
                edges.indices[place] = other
                edges.data[place] = weight
                degree += weight
                place += 1
        degrees[vertex] = degree
