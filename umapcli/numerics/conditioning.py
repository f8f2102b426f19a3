"""Narrowing data to float32 without losing the differences between rows, and column statistics.

Every choice here depends on the values alone, so one matrix gives one result whatever its type or format.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.jit import I32, I64, F64x2, kernel
from umapcli.types import Matrix, SparseMatrix

# The shift and the scale are judged on a sample of rows, which is smaller if the rows are long.
MIN_SAMPLE_ROWS = 15
MAX_SAMPLE_ROWS = 255
SAMPLE_VALUES = 1 << 18
# A column this far from zero, relative to its spread, would lose a byte of precision.
MAX_OFFSET = 256
# Spreads within this range leave room for squares of both tiny gaps and far outliers.
MIN_SAFE_SPREAD = 2.0**-12
MAX_SAFE_SPREAD = 2.0**20
# Keeps the scale itself a finite float64.
MIN_EXPONENT = -1000
# A variance this small beside the mean square is rounding error.
MIN_RELATIVE_VARIANCE = 1e-12
# A block's result may be as wide as the matrix, so a block holds many values for each column.
MIN_BLOCK_VALUES = 1 << 20
MIN_BLOCK_VALUES_PER_COLUMN = 32


@dataclass(frozen=True, eq=False)
class Conditioning:
    """(x - shift) * scale. The scale is a power of two, so it rounds nothing."""

    shift: NDArray[np.float64] | None = None
    scale: float = 1.0

    @classmethod
    def fit(cls, matrix: Matrix, always_scale: bool = False, may_fill: bool = False) -> Conditioning:
        """A shift fills a sparse matrix, so it gets one only if `may_fill`."""
        sample, columns = _sample_of(matrix)
        medians = np.sort(sample, axis=0)[len(sample) // 2]
        gaps = np.abs(sample - medians)
        is_offset = np.abs(medians) > MAX_OFFSET * _column_spreads(gaps)
        shift = None
        if is_offset.any() and (may_fill or isinstance(matrix, np.ndarray)):
            shift = np.zeros(matrix.shape[1])
            shift[columns] = np.where(is_offset, medians, 0)
        spread = _row_spread(gaps)
        if MIN_SAFE_SPREAD <= spread <= MAX_SAFE_SPREAD and not always_scale:
            return cls(shift)
        _, exponent = math.frexp(spread)
        return cls(shift, scale=math.ldexp(1, -max(exponent, MIN_EXPONENT)))

    def block(self, values: NDArray) -> NDArray[np.float32]:
        """Dense rows, or with no shift any values."""
        if self._changes_values:
            shift = 0 if self.shift is None else self.shift
            values = (values.astype(np.float64) - shift) * self.scale
        with np.errstate(over="ignore"):  # the distances that result are refused
            return np.ascontiguousarray(values, np.float32)

    def apply(self, matrix: Matrix) -> Matrix:
        """As contiguous float32, or float32 CSR; the matrix itself if it is that already."""
        if not isinstance(matrix, np.ndarray) and self.shift is None:
            return with_values(matrix, self.block(matrix.data))
        if not self._changes_values and matrix.dtype == np.float32 and matrix.flags.c_contiguous:
            return matrix
        return storage.map_rows(self.block, matrix)

    def dense(self, matrix: Matrix) -> NDArray[np.float32]:
        """`apply`, but never sparse."""
        return self.apply(matrix) if isinstance(matrix, np.ndarray) else storage.map_rows(self.block, matrix)

    @property
    def _changes_values(self) -> bool:
        return self.shift is not None or self.scale != 1


def _sample_of(matrix: Matrix) -> tuple[NDArray[np.float64], NDArray[np.integer]]:
    """Some rows, and the columns that they show. Of a sparse matrix, those are the ones that hold a value there."""
    n_rows, n_columns = matrix.shape
    sample = matrix[evenly_spaced(n_rows, min(MAX_SAMPLE_ROWS, MIN_SAMPLE_ROWS + SAMPLE_VALUES // n_columns))]
    if isinstance(sample, np.ndarray):
        return sample.astype(np.float64), np.arange(n_columns)
    columns, renumbered = np.unique(sample.indices, return_inverse=True)
    narrow = type(sample)((sample.data, renumbered, sample.indptr), shape=(sample.shape[0], len(columns)))
    return narrow.toarray().astype(np.float64), columns


def _column_spreads(gaps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each column's ninth decile of gaps, or its largest gap if that is zero."""
    ranked = np.sort(gaps, axis=0)
    ninth_decile = ranked[len(gaps) * 9 // 10]
    return np.where(ninth_decile > 0, ninth_decile, ranked[-1])


def _row_spread(gaps: NDArray[np.float64]) -> float:
    """The median of the rows' largest gaps, among the rows that have any."""
    largest = gaps.max(axis=1, initial=0)
    positive = np.sort(largest[largest > 0])
    return float(positive[len(positive) // 2]) if len(positive) else 1.0


def with_values(matrix: SparseMatrix, values: NDArray) -> SparseMatrix:
    """A CSR matrix with the same pattern, which it shares."""
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def each_sparse_block[Result](function: Callable[[SparseMatrix], Result], matrix: SparseMatrix) -> list[Result]:
    """Call on all threads with blocks of a CSR matrix's rows, so that temporaries stay small."""
    n_rows, n_columns = matrix.shape

    def visit(rows: slice) -> Result:
        starts = matrix.indptr[rows.start : rows.stop + 1]
        stored = slice(starts[0], starts[-1])
        parts = (matrix.data[stored], matrix.indices[stored], starts - starts[0])
        return function(type(matrix)(parts, shape=(len(starts) - 1, n_columns)))

    block_rows = max(1, _block_values(matrix) * n_rows // max(matrix.nnz, 1))
    return parallel.each_block(visit, n_rows, block_rows)


class Moments(NamedTuple):
    means: NDArray[np.float64]
    variances: NDArray[np.float64]  # of a sample: divided by n - 1


def column_moments(matrix: Matrix, transform: Callable[[Matrix], Matrix] = lambda block: block) -> Moments:
    """To float32 precision, of the columns that `transform` makes of blocks of float32 rows."""
    if isinstance(matrix, np.ndarray):
        parts = storage.each_row_block(lambda rows: _column_sums(transform(matrix[rows])), matrix)
    else:
        parts = each_sparse_block(lambda block: _column_sums(transform(block)), matrix)
    sums, squares = functools.reduce(np.add, parts).T
    n_rows = matrix.shape[0]
    means = sums / n_rows
    variances = (squares - sums * means) / max(n_rows - 1, 1)
    variances = np.where(variances > MIN_RELATIVE_VARIANCE * squares / n_rows, variances, 0)
    return Moments(means=_rounded(means), variances=_rounded(variances))


def column_counts(matrix: SparseMatrix) -> NDArray[np.int64]:
    """How many values each column stores."""
    columns = Csr.of(matrix).indices

    def count(stored: slice) -> NDArray[np.int64]:
        counts = np.zeros(matrix.shape[1], np.int64)
        _add_counts(columns[stored], counts)
        return counts

    parts = parallel.each_block(count, len(columns), _block_values(matrix))
    return sum(parts, np.zeros(matrix.shape[1], np.int64))


def _block_values(matrix: SparseMatrix) -> int:
    return max(MIN_BLOCK_VALUES, MIN_BLOCK_VALUES_PER_COLUMN * matrix.shape[1])


def _column_sums(block: Matrix) -> NDArray[np.float64]:
    """(columns, 2): of the values, and of their squares."""
    if isinstance(block, np.ndarray):
        wide = block.astype(np.float64)
        return np.column_stack([wide.sum(axis=0), (wide * wide).sum(axis=0)])
    sums = np.zeros((block.shape[1], 2))
    _add_moments(Csr.of(block), sums)
    return sums


def _rounded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Drop the last bits, in which dense and sparse sums differ, but keep the range."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(mantissas.astype(np.float32).astype(np.float64), exponents)


@kernel
def _add_moments(matrix: Csr, sums: F64x2) -> None:
    for at in range(len(matrix.data)):
        value = np.float64(matrix.data[at])
        column = np.uint64(matrix.indices[at])  # unsigned, so that indexing need not allow for a negative
        sums[column, 0] += value
        sums[column, 1] += value * value


@kernel
def _add_counts(columns: I32, counts: I64) -> None:
    for at in range(len(columns)):
        counts[np.uint64(columns[at])] += 1
