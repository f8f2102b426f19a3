"""Narrowing data to float32 without losing the differences between rows, and column statistics.

Every choice here depends on the values alone, so one matrix gives one result whatever its type or format.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.jit import F64, F64x2, kernel
from umapcli.numerics.linalg import Csr

SAMPLE_ROWS, SAMPLE_VALUES = 255, 1 << 18
# A column this far from zero, relative to its spread, would lose a byte of precision.
MAX_OFFSET = 256
# Spreads within this range leave room for squares of both tiny gaps and far outliers.
SAFE_SPREADS = 2.0**-12, 2.0**20
MOMENT_STRIPES = 32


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


def column_moments(matrix: Any, row_factors: NDArray[np.float64] | None = None) -> tuple[NDArray, NDArray]:
    """The means and sample variances of a float32 matrix's columns, to float32 precision.

    `row_factors` scales the rows of a CSR matrix first.
    """
    n_rows, n_columns = matrix.shape
    if isinstance(matrix, np.ndarray):

        def block_sums(rows: slice) -> list[NDArray]:
            block = matrix[rows].astype(np.float64)
            return [block.sum(axis=0), (block * block).sum(axis=0)]

        sums, squares = np.sum(storage.each_row_block(block_sums, matrix), axis=0)
    else:
        partial = np.zeros((MOMENT_STRIPES, 2 * n_columns))
        factors = np.ones(n_rows) if row_factors is None else row_factors
        _sparse_moments.over(MOMENT_STRIPES, Csr.of(matrix), factors, partial, grain=1)
        sums, squares = partial.sum(axis=0).reshape(n_columns, 2).T
    means = sums / n_rows
    variances = (squares - sums * means) / max(n_rows - 1, 1)
    return _rounded(means), _rounded(np.where(variances > 1e-12 * squares / n_rows, variances, 0))


def _rounded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Drop the last bits, in which dense and sparse sums differ, but keep the range."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(mantissas.astype(np.float32).astype(np.float64), exponents)


@kernel
def _sparse_moments(matrix: Csr, factors: F64, partial: F64x2, first: int, last: int) -> None:
    for stripe in range(first, last):
        for row in range(len(factors) * stripe // len(partial), len(factors) * (stripe + 1) // len(partial)):
            for at in range(matrix.indptr[row], matrix.indptr[row + 1]):
                value, place = matrix.data[at] * factors[row], np.uint64(2 * matrix.indices[at])
                partial[stripe, place] += value
                partial[stripe, place + np.uint64(1)] += value * value
