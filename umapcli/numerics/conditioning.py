"""Narrowing data to float32 without losing the differences between rows, and column statistics.

Every choice here depends on the values alone, so one matrix gives one result whatever its type or format.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.jit import F64x2, kernel

SAMPLE_ROWS, SAMPLE_VALUES = 255, 1 << 18
# A column this far from zero, relative to its spread, would lose a byte of precision.
MAX_OFFSET = 256
# Spreads within this range leave room for squares of both tiny gaps and far outliers.
SAFE_SPREADS = 2.0**-12, 2.0**20
# A block's result may be as wide as the matrix, so a block holds many values for each column.
MIN_BLOCK_VALUES, MIN_BLOCK_VALUES_PER_COLUMN = 1 << 20, 32

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Conditioning:
    """(x - shift) * scale. The scale is a power of two, so it rounds nothing."""

    shift: NDArray[np.float64] | None = None
    scale: float = 1.0

    @classmethod
    def fit(cls, matrix: Any, always_scale: bool = False, may_fill: bool = False) -> "Conditioning":
        """A shift fills a sparse matrix, so it gets one only if `may_fill`."""
        sample = matrix[evenly_spaced(matrix.shape[0], min(SAMPLE_ROWS, 15 + SAMPLE_VALUES // matrix.shape[1]))]
        is_dense = isinstance(sample, np.ndarray)
        sample = (sample if is_dense else sample.toarray()).astype(np.float64)
        middle = np.sort(sample, axis=0)[len(sample) // 2]
        gaps = np.abs(sample - middle)
        ranked, sizes = np.sort(gaps, axis=0), gaps.max(axis=1)
        usual = ranked[len(gaps) * 9 // 10]
        offset = np.abs(middle) > MAX_OFFSET * np.where(usual > 0, usual, ranked[-1])
        shift = np.where(offset, middle, 0) if offset.any() and (is_dense or may_fill) else None
        sizes = np.sort(sizes[sizes > 0])
        spread = float(sizes[len(sizes) // 2]) if len(sizes) else 1.0
        is_safe = SAFE_SPREADS[0] <= spread <= SAFE_SPREADS[1] and not always_scale
        return cls(shift, 1.0 if is_safe else math.ldexp(1, -max(math.frexp(spread)[1], -1000)))

    def block(self, values: NDArray) -> NDArray[np.float32]:
        """Dense rows, or with no shift any values."""
        if self.shift is not None or self.scale != 1:
            values = (values.astype(np.float64) - (0 if self.shift is None else self.shift)) * self.scale
        with np.errstate(over="ignore"):  # the distances that result are refused
            return np.ascontiguousarray(values, np.float32)

    def apply(self, matrix: Any) -> Any:
        """As contiguous float32, or float32 CSR; the matrix itself if it is that already."""
        if not isinstance(matrix, np.ndarray) and self.shift is None:
            return with_values(matrix, self.block(matrix.data))
        if self.shift is None and self.scale == 1 and matrix.dtype == np.float32 and matrix.flags.c_contiguous:
            return matrix
        return storage.map_rows(self.block, matrix)


def with_values(matrix: Any, values: NDArray) -> Any:
    """A CSR matrix with the same pattern, which it shares."""
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def each_sparse_block(function: Callable[[Any], Result], matrix: Any) -> list[Result]:
    """Call on all threads with blocks of a CSR matrix's rows, so that temporaries stay small."""

    def visit(rows: slice) -> Result:
        starts = matrix.indptr[rows.start : rows.stop + 1]
        span, shape = slice(starts[0], starts[-1]), (len(starts) - 1, matrix.shape[1])
        return function(type(matrix)((matrix.data[span], matrix.indices[span], starts - starts[0]), shape))

    block_values = max(MIN_BLOCK_VALUES, MIN_BLOCK_VALUES_PER_COLUMN * matrix.shape[1])
    return parallel.each_block(visit, matrix.shape[0], max(1, block_values * matrix.shape[0] // max(matrix.nnz, 1)))


def column_moments(matrix: Any, transform: Callable[[Any], Any] = lambda block: block) -> tuple[NDArray, NDArray]:
    """The means and sample variances, to float32 precision, of the columns that `transform` makes of float32 rows."""

    def block_sums(block: Any) -> NDArray[np.float64]:
        if isinstance(block := transform(block), np.ndarray):
            wide = block.astype(np.float64)
            return np.column_stack([wide.sum(axis=0), (wide * wide).sum(axis=0)])
        _add_moments(Csr.of(block), sums := np.zeros((block.shape[1], 2)))
        return sums

    if isinstance(matrix, np.ndarray):
        parts = storage.each_row_block(lambda rows: block_sums(matrix[rows]), matrix)
    else:
        parts = each_sparse_block(block_sums, matrix)
    n_rows, (sums, squares) = matrix.shape[0], functools.reduce(np.add, parts).T
    means = sums / n_rows
    variances = (squares - sums * means) / max(n_rows - 1, 1)
    return _rounded(means), _rounded(np.where(variances > 1e-12 * squares / n_rows, variances, 0))


def _rounded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Drop the last bits, in which dense and sparse sums differ, but keep the range."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(mantissas.astype(np.float32).astype(np.float64), exponents)


@kernel
def _add_moments(matrix: Csr, sums: F64x2) -> None:
    for at in range(len(matrix.data)):
        value, column = np.float64(matrix.data[at]), np.uint64(matrix.indices[at])
        sums[column, 0] += value
        sums[column, 1] += value * value
