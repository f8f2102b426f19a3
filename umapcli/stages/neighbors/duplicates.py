"""Finding equal rows, so that only one of each is searched and laid out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel
from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import mix
from umapcli.numerics.grouping import row_numbers
from umapcli.numerics.jit import I32, I64, I32x2, kernel
from umapcli.numerics.jit.lanes import as_int, element, swap_if
from umapcli.stages.metrics.families import Points

ROWS_PER_TASK = 8192
WORDS_PER_TASK = 1 << 18
# The bits of -0.0, which equals 0.0 and so must hash alike.
NEGATIVE_ZERO = -(1 << 31)
# Each column has a random odd factor. Sparse rows that are wider than this many bits' worth derive the rest.
DRAWN_COLUMN_BITS = 18
# Any large odd number: it keeps equal rows with different labels apart.
LABEL_FACTOR = 0x1E3779B97F4A7C15


class RowHashes(NamedTuple):
    hashes: NDArray[np.int64]  # (n,): equal for equal rows, and zero for a row of zeros

    @property
    def is_zero(self) -> NDArray[np.bool_]:
        return self.hashes == 0

    @property
    def salts(self) -> NDArray[np.int32]:
        """A number for each row that depends on its values alone, to break ties and to seed its random draws."""
        return (self.hashes >> 32).astype(np.int32)


def hash_rows(points: Points) -> RowHashes:
    n_rows, n_columns = points.rows.shape
    hashes = np.empty(n_rows, np.int64)
    if points.is_sparse:
        factors = _column_factors(min(n_columns, 1 << DRAWN_COLUMN_BITS))
        _hash_sparse.over(n_rows, Csr.of(points.rows), factors, hashes, grain=ROWS_PER_TASK)
    else:
        words = points.rows.view(np.int32)
        counts_as_zero = 0 if points.is_packed else NEGATIVE_ZERO
        _hash_dense.over(n_rows, words, _column_factors(n_columns), counts_as_zero, hashes, grain=ROWS_PER_TASK)
    return RowHashes(hashes)


def originals(points: Points, hashes: NDArray[np.int64], labels: NDArray[np.int64] | None) -> NDArray[np.int32]:
    """For each row, the first row with the same values and label."""
    keys = hashes if labels is None else hashes + labels * LABEL_FACTOR
    table = np.full(2 << len(keys).bit_length(), -1, np.int32)
    first = np.empty(len(keys), np.int32)
    for _ in range(2):  # the first pass settles the table, and the second reads it
        _claim_slots.over(len(keys), keys, table, first, grain=ROWS_PER_TASK)
    copies = np.flatnonzero(first != row_numbers(len(keys)))
    # Packed bits may read as NaN, which equals nothing.
    rows = points.rows.view(np.int32) if points.is_packed else points.rows

    def undo_collisions(part: slice) -> None:
        suspects = copies[part]
        collided = suspects[(rows[suspects] != rows[first[suspects]]).sum(axis=1) > 0]
        first[collided] = collided

    parallel.each_block(undo_collisions, len(copies), 1 + WORDS_PER_TASK // points.words_per_row)
    return first


def _column_factors(count: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(1 << 62, size=count) * 2 + 1


@kernel
def _hash_dense(words: I32x2, factors: I64, counts_as_zero: int, hashes: I64, first: int, last: int) -> None:
    for row in range(first, last):
        summed = 0
        for column in range(words.shape[1]):
            word = np.int64(words[row, column])
            summed += (0 if word == counts_as_zero else word) * factors[column]
        hashes[row] = mix(summed)


@kernel
def _hash_sparse(rows: Csr, factors: I64, hashes: I64, first: int, last: int) -> None:
    for row in range(first, last):
        summed = 0
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            column = rows.indices[at]
            drawn = factors[column & ((1 << DRAWN_COLUMN_BITS) - 1)]
            derived = mix(column >> DRAWN_COLUMN_BITS) | 1  # one, for the columns whose factors are drawn
            word = np.int64(as_int(rows.data[at]))
            summed += (0 if word == NEGATIVE_ZERO else word) * drawn * derived
        hashes[row] = mix(summed)


@kernel
def _claim_slots(keys: I64, table: I32, holders: I32, first: int, last: int) -> None:
    """Open addressing. Each key's slot ends up with its first row, whichever thread comes first."""
    for row in range(first, last):
        slot = keys[row] & (len(table) - 1)
        while True:
            holder = element(table, slot)
            if holder >= 0 and element(keys, holder) != keys[row]:
                slot = (slot + 1) & (len(table) - 1)
            elif 0 <= holder <= row or swap_if(table, slot, holder, row):
                holders[row] = holder if 0 <= holder < row else row
                break
