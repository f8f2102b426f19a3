"""Compressed sparse rows as kernels read them, without scipy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.grouping import offsets
from umapcli.numerics.jit import F32, I32, I64, kernel
from umapcli.numerics.jit.lanes import bitmask, load_some, lowest_bit
from umapcli.types import SparseMatrix

PICKED_LANES = 32
MIN_ROWS_PER_TASK = 1024


class Csr(NamedTuple):
    indptr: I64
    indices: I32
    data: F32

    @classmethod
    def of(cls, matrix: SparseMatrix) -> Csr:
        """Shares those of the matrix's arrays that have the right type already."""
        return cls(
            indptr=np.asarray(matrix.indptr, np.int64),
            indices=np.asarray(matrix.indices, np.int32),
            data=np.asarray(matrix.data, np.float32),
        )

    def some_rows(self, rows: slice) -> Csr:
        """A run of them, which shares their entries."""
        indptr = self.indptr[rows.start : rows.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return Csr(indptr - indptr[0], self.indices[entries], self.data[entries])

    def take(self, rows: NDArray[np.integer]) -> Csr:
        starts = self.indptr[rows]
        lengths = self.indptr[rows + 1] - starts
        indptr = offsets(lengths)
        entries = (starts - indptr[:-1]).repeat(lengths) + np.arange(indptr[-1])
        return Csr(indptr, self.indices[entries], self.data[entries])

    def row_totals(self) -> NDArray[np.float32]:
        totals = np.empty(len(self.indptr) - 1, np.float32)
        _add_rows.over(len(totals), self, totals, grain=MIN_ROWS_PER_TASK)
        return totals

    def to_scipy(self, n_columns: int | None = None) -> SparseMatrix:
        """Square unless told otherwise. Shares the indices and the values."""
        import scipy.sparse

        n_rows = len(self.indptr) - 1
        indptr = narrowest(self.indptr)
        matrix = scipy.sparse.csr_array((n_rows, n_columns or n_rows), dtype=np.float32)
        # Its constructor would copy arrays that are a small part of larger ones.
        matrix.indptr = indptr
        matrix.indices = self.indices.astype(indptr.dtype, copy=False)
        matrix.data = self.data
        return matrix


def stacked(blocks: list[Csr]) -> Csr:
    """One block of rows below the other."""
    indptr = offsets(np.concatenate([np.diff(block.indptr) for block in blocks]))
    starts = offsets(np.array([len(block.data) for block in blocks]))
    whole = Csr(indptr, storage.allocate((indptr[-1],), np.int32), storage.allocate((indptr[-1],), np.float32))

    def copy(number: int) -> None:
        entries = slice(starts[number], starts[number + 1])
        whole.indices[entries] = blocks[number].indices
        whole.data[entries] = blocks[number].data

    parallel.each(copy, range(len(blocks)))
    return whole


def narrowest(indptr: NDArray[np.int64]) -> NDArray:
    """Offsets are 64-bit only where they must be; otherwise scipy widens the indices to match."""
    return indptr.astype(np.int32) if indptr[-1] <= np.iinfo(np.int32).max else indptr


def scatter_columns(chunk: Csr, offset: int, cursors: NDArray[np.int64], out: Csr) -> None:
    """`chunk` has the whole CSC indptr, and the entries from `offset` on. `cursors` are the rows' next free places.

    If `out` has no entries, the cursors only advance. Each thread picks the entries of its own rows from the chunk.
    """
    grain = max(len(cursors) // parallel.thread_count(), MIN_ROWS_PER_TASK)
    _scatter_columns.over(len(cursors), chunk, offset, cursors, out, grain=grain)


@kernel
def _add_rows(matrix: Csr, totals: F32, first: int, last: int) -> None:
    for row in range(first, last):
        total = 0.0
        for at in range(matrix.indptr[row], matrix.indptr[row + 1]):
            total += matrix.data[at]
        totals[row] = total


@kernel
def _scatter_columns(chunk: Csr, offset: int, cursors: I64, out: Csr, first: int, last: int) -> None:
    column = 0
    for start in range(0, len(chunk.indices), PICKED_LANES):
        n_left = len(chunk.indices) - start
        rows = load_some(chunk.indices, start, n_left, PICKED_LANES)
        wanted = bitmask((rows >= first) & (rows < last)) & ((1 << min(n_left, PICKED_LANES)) - 1)
        while wanted:
            at = start + lowest_bit(wanted)
            wanted &= wanted - 1
            place = cursors[chunk.indices[at]]
            cursors[chunk.indices[at]] = place + 1
            if len(out.indices):
                while chunk.indptr[column + 1] <= offset + at:
                    column += 1
                out.indices[place] = column
                out.data[place] = chunk.data[at]
