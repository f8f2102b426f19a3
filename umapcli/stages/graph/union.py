"""The fuzzy union of directed memberships, as a symmetric CSR matrix with sorted rows.

Two directions of weights u and v are joined as m (u + v - uv) + (1 - m) uv, where m is the mix ratio. A copy has one
edge, of weight one, to its original.
"""

from typing import NamedTuple

import numpy as np

from umapcli.artifacts import CoarseStructure, Neighbors
from umapcli.numerics import storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import WIDTH
from umapcli.numerics.grouping import offsets, row_numbers
from umapcli.numerics.jit import I32, I64, F32x2, I32x2, helper, kernel
from umapcli.numerics.jit.lanes import bitmask, element, fetch_add, load_some, lowest_bit, put
from umapcli.options.groups import GraphOptions
from umapcli.stages.graph.calibration import memberships

ROWS_PER_TASK = 2048
# The reverse weight of an edge that only one end lists.
NOT_LISTED = -1.0
ALL_LANES = (1 << WIDTH) - 1
# Up to this many entries, plain insertion is the quickest sort.
MAX_INSERTED = 32


class Directed(NamedTuple):
    indices: I32x2  # (n, k); column 0 is the row itself, and -1 pads
    weights: F32x2  # (n, k)
    originals: I32  # (n,): the first row equal to each
    mix_ratio: float


def fuzzy_edges(neighbors: Neighbors, coarse: CoarseStructure, options: GraphOptions) -> Csr:
    """One pass counts each row's edges, and a second writes them.

    Threads claim places in a row in any order; sorting the rows afterwards makes the result the same.
    """
    directed = Directed(
        indices=neighbors.indices,
        weights=memberships(neighbors.distances, options.local_connectivity),
        originals=coarse.originals,
        mix_ratio=options.set_op_mix_ratio,
    )
    n_rows = len(coarse.originals)
    rows = row_numbers(n_rows)
    order = np.append(coarse.order, rows[coarse.originals != rows])  # visiting neighbours together serves the cache

    counts = np.zeros(n_rows, np.int64)
    _place_edges.over(n_rows, directed, order, counts, _room_for(counts[:0]), grain=ROWS_PER_TASK)
    edges = _room_for(counts)
    _place_edges.over(n_rows, directed, order, edges.indptr[:-1].copy(), edges, grain=ROWS_PER_TASK)
    _sort_rows.over(n_rows, edges, grain=ROWS_PER_TASK)
    return edges


def _room_for(counts: I64) -> Csr:
    indptr = offsets(counts)
    shape = (indptr[-1],)
    return Csr(indptr=indptr, indices=storage.allocate(shape, np.int32), data=storage.allocate(shape, np.float32))


@helper
def _reverse_weight(directed: Directed, row: int, other: int) -> np.float32:
    """The weight that `other` gives to `row`."""
    k = directed.indices.shape[1]
    for column in range(0, k, WIDTH):
        misses = bitmask(load_some(directed.indices, other * k + column, k - column, WIDTH) != row)
        if misses != ALL_LANES:
            match = column + lowest_bit(~misses)
            if match < k:  # lanes past the end hold zeros, which match row 0
                return element(directed.weights, other * k + match)
    return np.float32(NOT_LISTED)


@helper
def _append(edges: Csr, cursors: I64, row: int, other: int, weight: np.float32) -> None:
    at = fetch_add(cursors, row, 1)
    if len(edges.indices):
        edges.indices[at] = other
        edges.data[at] = weight


@kernel
def _place_edges(directed: Directed, order: I32, cursors: I64, edges: Csr, first: int, last: int) -> None:
    """Advance each row's cursor once for each of its edges, writing the edge there unless `edges` is empty."""
    for visit in range(first, last):
        row = order[visit]
        is_copy = directed.originals[row] != row
        n_listed = 1 if is_copy else directed.indices.shape[1] - 1  # a copy lists its original first
        for column in range(1, 1 + n_listed):
            other = directed.indices[row, column]
            if other < 0:
                continue
            reverse = _reverse_weight(directed, row, other)
            is_mutual = reverse != NOT_LISTED
            if is_mutual and other < row:  # the other end places this edge
                continue
            u = np.float64(directed.weights[row, column])
            v = np.float64(reverse) if is_mutual else np.float64(0)
            weight = np.float32(1 if is_copy else directed.mix_ratio * (u + v - 2 * u * v) + u * v)
            if weight > 0:
                _append(edges, cursors, row, other, weight)
                _append(edges, cursors, other, row, weight)


@kernel
def _sort_rows(matrix: Csr, first: int, last: int) -> None:
    """Shell sort with Knuth's gaps: plain insertion for ordinary rows, and still quick for a hub."""
    for row in range(first, last):
        start = matrix.indptr[row]
        stop = matrix.indptr[row + 1]
        gap = 1
        while MAX_INSERTED * gap < stop - start:
            gap = 3 * gap + 1
        while gap:
            for source in range(start + gap, stop):
                column = element(matrix.indices, source)
                weight = element(matrix.data, source)
                at = source
                while at - gap >= start and element(matrix.indices, at - gap) > column:
                    put(matrix.indices, at, element(matrix.indices, at - gap))
                    put(matrix.data, at, element(matrix.data, at - gap))
                    at -= gap
                matrix.indices[at] = column
                matrix.data[at] = weight
            gap //= 3
