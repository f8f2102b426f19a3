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
from umapcli.numerics.jit import F32, I32, I64, F32x2, I32x2, helper, kernel
from umapcli.numerics.jit.lanes import (
    bitmask,
    element,
    fetch_add,
    load_some,
    lowest_bit,
    popcount,
    prefetch,
    put,
    scratch,
    store,
)
from umapcli.options.groups import GraphOptions
from umapcli.stages.graph.calibration import memberships

ROWS_PER_TASK = 2048
# Rows are visited out of storage order, so ask for each this many rows early.
LOOKAHEAD = 4
# Rows of up to this many edges are sorted in lanes.
RANKED = 48


class Directed(NamedTuple):
    indices: I32x2  # (n, k); column 0 is the row itself, and -1 pads
    # (n, k). Joining leaves each edge's final weight here: negated if the other end does not list it, zero if none.
    weights: F32x2
    originals: I32  # (n,): the first row equal to each
    mix_ratio: float


def fuzzy_edges(neighbors: Neighbors, coarse: CoarseStructure, options: GraphOptions) -> Csr:
    """Each row writes the edges that it lists from its start, and others add theirs from its end.

    Threads claim those places in any order; sorting the rows afterwards makes the result the same.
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

    counts = np.zeros(n_rows, np.int32)
    _join_directions.over(n_rows, directed, order, counts, grain=ROWS_PER_TASK)
    _count_listed.over(n_rows, directed.weights, counts, grain=ROWS_PER_TASK)
    indptr = offsets(counts)
    shape = (indptr[-1],)
    edges = Csr(indptr=indptr, indices=storage.allocate(shape, np.int32), data=storage.allocate(shape, np.float32))
    _place_edges.over(n_rows, directed, order, indptr[1:].copy(), edges, grain=ROWS_PER_TASK)
    _sort_rows.over(n_rows, edges, grain=ROWS_PER_TASK)
    return edges


@helper
def _prefetch_lists(directed: Directed, row: int) -> None:
    k = directed.indices.shape[1]
    for at in (row * k, row * k + k - 1):
        prefetch(directed.indices, at)
        prefetch(directed.weights, at)


@helper
def place_in_list(indices: I32x2, owner: int, row: int) -> int:
    """Where `owner` lists `row`, as an offset into the lists; -1 if it does not."""
    k = indices.shape[1]
    place = -1
    for at in range(owner * k, (owner + 1) * k, WIDTH):
        matches = bitmask(load_some(indices, at, indices.size - at, WIDTH) == row)
        match = at + lowest_bit(matches | 1 << WIDTH)
        place = match if match < min(at + WIDTH, (owner + 1) * k) else place
    return place


@kernel
def _join_directions(directed: Directed, order: I32, n_unlisted: I32, first: int, last: int) -> None:
    """Also counts, for each row, the edges that only their other end lists."""
    k = directed.indices.shape[1]
    for visit in range(first, last):
        _prefetch_lists(directed, order[min(visit + 2 * LOOKAHEAD, last - 1)])
        upcoming = order[min(visit + LOOKAHEAD, last - 1)]
        row = order[visit]
        is_copy = directed.originals[row] != row
        for column in range(1, k):
            _prefetch_lists(directed, element(directed.indices, upcoming * k + column))
            prefetch(n_unlisted, element(directed.indices, upcoming * k + column))
            here = row * k + column
            other = element(directed.indices, here)
            if other < 0 or (is_copy and column > 1):  # a copy lists its original first
                put(directed.weights, here, 0)
                continue
            there = place_in_list(directed.indices, other, row)
            is_mutual = there >= 0
            if is_mutual and other < row:  # the other end joins the two
                continue
            u = np.float64(element(directed.weights, here))
            v = np.float64(element(directed.weights, there)) if is_mutual else np.float64(0)
            weight = np.float32(1 if is_copy else directed.mix_ratio * (u + v - 2 * u * v) + u * v)
            if is_mutual:
                put(directed.weights, here, weight)
                put(directed.weights, there, weight)
            else:
                put(directed.weights, here, -weight)
                fetch_add(n_unlisted, other, weight > 0)


@kernel
def _count_listed(weights: F32x2, counts: I32, first: int, last: int) -> None:
    for row in range(first, last):
        count = 0
        for column in range(1, weights.shape[1]):
            count += weights[row, column] != 0
        counts[row] += count


@kernel
def _place_edges(directed: Directed, order: I32, ends: I64, edges: Csr, first: int, last: int) -> None:
    k = directed.indices.shape[1]
    places = scratch(k, np.int64)
    unlisted = scratch(k, np.int64)
    for visit in range(first, last):
        far_ahead = order[min(visit + 2 * LOOKAHEAD, last - 1)]
        _prefetch_lists(directed, far_ahead)
        prefetch(edges.indptr, far_ahead)
        upcoming = order[min(visit + LOOKAHEAD, last - 1)]
        for at in (edges.indptr[upcoming], edges.indptr[upcoming] + k - 1):
            prefetch(edges.indices, at)
            prefetch(edges.data, at)

        row = order[visit]
        n_unlisted = 0
        for column in range(1, k):
            prefetch(ends, element(directed.indices, upcoming * k + column))
            put(unlisted, n_unlisted, row * k + column)
            n_unlisted += element(directed.weights, row * k + column) < 0
        # An atomic operation waits for all earlier stores, so the places are claimed before any is written.
        for edge in range(n_unlisted):
            place = fetch_add(ends, element(directed.indices, element(unlisted, edge)), -1) - 1
            prefetch(edges.indices, place)
            prefetch(edges.data, place)
            put(places, edge, place)
        place = edges.indptr[row]
        for here in range(row * k + 1, (row + 1) * k):
            if element(directed.weights, here) != 0:
                put(edges.indices, place, element(directed.indices, here))
                put(edges.data, place, abs(element(directed.weights, here)))
                place += 1
        for edge in range(n_unlisted):
            put(edges.indices, element(places, edge), row)
            put(edges.data, element(places, edge), -element(directed.weights, element(unlisted, edge)))


@helper
def _sort_by_rank(matrix: Csr, start: int, count: int, columns: I32, weights: F32) -> None:
    """Each entry goes to the place that the number of smaller ones gives."""
    loaded = load_some(matrix.indices, start, len(matrix.indices) - start, RANKED)
    store(columns, 0, loaded)
    store(weights, 0, load_some(matrix.data, start, len(matrix.data) - start, RANKED))
    is_own = (1 << count) - 1
    taken = 0
    for at in range(count):
        rank = popcount(bitmask(loaded < element(columns, at)) & is_own)
        place = lowest_bit(~taken & (-1 << rank))  # a list from elsewhere may name a neighbour twice
        taken |= 1 << place
        put(matrix.indices, start + place, element(columns, at))
        put(matrix.data, start + place, element(weights, at))


@helper
def _shell_sort(matrix: Csr, start: int, stop: int) -> None:
    """With Knuth's gaps."""
    gap = 1
    while 9 * gap < stop - start:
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


@kernel
def _sort_rows(matrix: Csr, first: int, last: int) -> None:
    columns = scratch(RANKED, np.int32)
    weights = scratch(RANKED, np.float32)
    for row in range(first, last):
        start = matrix.indptr[row]
        stop = matrix.indptr[row + 1]
        if stop - start <= RANKED:
            _sort_by_rank(matrix, start, stop - start, columns, weights)
        else:
            _shell_sort(matrix, start, stop)
