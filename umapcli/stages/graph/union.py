"""The fuzzy union of directed memberships, as a symmetric CSR matrix with sorted rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import WIDTH
from umapcli.numerics.grouping import offsets
from umapcli.numerics.jit import I32, I64, F32x2, I32x2, helper, kernel
from umapcli.numerics.jit.lanes import bitmask, element, fetch_add, load_some, lowest_bit, put

GRAIN = 2048
ABSENT = -1.0


class Directed(NamedTuple):
    indices: I32x2  # (n, k); column 0 is the row itself, and -1 pads
    weights: F32x2  # (n, k)
    originals: I32  # (n,): the first row equal to each
    mix_ratio: float


def fuzzy_union(directed: Directed, order: NDArray[np.int32]) -> Csr:
    """p = mix (u + v - uv) + (1 - mix) uv. A copy has one edge, of weight one, to its original.

    `order` lists every row once, and only serves the cache. Threads claim places in a row in any order; sorting
    the rows afterwards makes the result the same.
    """
    n = len(order)
    counts, nowhere = np.zeros(n, np.int64), Csr(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
    _place_edges.over(n, directed, order, counts, nowhere, grain=GRAIN)
    indptr = offsets(counts)
    union = Csr(indptr, storage.allocate((indptr[-1],), np.int32), storage.allocate((indptr[-1],), np.float32))
    _place_edges.over(n, directed, order, indptr[:-1].copy(), union, grain=GRAIN)
    _sort_rows.over(n, union, grain=GRAIN)
    return union


@helper
def _reverse_weight(directed: Directed, row: int, other: int) -> float:
    k = directed.indices.shape[1]
    for column in range(0, k, WIDTH):
        misses = bitmask(load_some(directed.indices, other * k + column, k - column, WIDTH) != row)
        if misses != (1 << WIDTH) - 1 and column + lowest_bit(~misses) < k:
            return element(directed.weights, other * k + column + lowest_bit(~misses))
    return np.float32(ABSENT)  # type: ignore[return-value]


@helper
def _place(union: Csr, at: int, column: int, weight: np.float32) -> None:
    if len(union.indices):
        union.indices[at], union.data[at] = column, weight


@kernel
def _place_edges(directed: Directed, order: I32, cursors: I64, union: Csr, first: int, last: int) -> None:
    """Advance each row's cursor once for each of its edges, writing the edge there unless `union` is empty."""
    for visit in range(first, last):
        row = order[visit]
        is_copy = directed.originals[row] != row
        for column in range(1, 2 if is_copy else directed.indices.shape[1]):
            other = directed.indices[row, column]
            if other < 0:
                continue
            reverse = _reverse_weight(directed, row, other)
            if reverse >= 0 and other < row:  # the other end places this edge
                continue
            u, v = np.float64(directed.weights[row, column]), np.float64(max(reverse, 0))
            weight = np.float32(1 if is_copy else directed.mix_ratio * (u + v - 2 * u * v) + u * v)
            if weight > 0:
                _place(union, fetch_add(cursors, row, 1), other, weight)
                _place(union, fetch_add(cursors, other, 1), row, weight)


@kernel
def _sort_rows(matrix: Csr, first: int, last: int) -> None:
    """Shell sort: plain insertion for ordinary rows, and still quick for a hub."""
    for row in range(first, last):
        start, stop = matrix.indptr[row], matrix.indptr[row + 1]
        gap = 1
        while 32 * gap < stop - start:
            gap = 3 * gap + 1
        while gap:
            for source in range(start + gap, stop):
                column, weight, at = element(matrix.indices, source), element(matrix.data, source), source
                while at - gap >= start and element(matrix.indices, at - gap) > column:
                    put(matrix.indices, at, element(matrix.indices, at - gap))
                    put(matrix.data, at, element(matrix.data, at - gap))
                    at -= gap
                matrix.indices[at], matrix.data[at] = column, weight
            gap //= 3
