"""Sums and scalings of the rows of a float32 matrix, dense or CSR."""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.conditioning import with_values
from umapcli.numerics.jit import F32, F64, I64, F64x2, kernel
from umapcli.types import Matrix

VALUES_PER_TASK = 1 << 19

# A result is dense or sparse as the argument is.


class RowSums(NamedTuple):
    values: NDArray[np.float64]
    squares: NDArray[np.float64]


def row_sums(matrix: Matrix) -> RowSums:
    values, starts = _segments(matrix)
    sums = np.empty((2, matrix.shape[0]))
    _sum_segments.over(matrix.shape[0], values, starts, sums, grain=_grain(matrix))
    return RowSums(values=sums[0], squares=sums[1])


def divide_rows[SameStorage: Matrix](matrix: SameStorage, divisors: NDArray[np.float64]) -> SameStorage:
    """A row whose divisor is zero becomes zero."""
    values, starts = _segments(matrix)
    out = np.empty_like(values)
    _scale_segments.over(matrix.shape[0], values, starts, reciprocal(divisors), out, grain=_grain(matrix))
    return like(matrix, out)


def unit_rows[SameStorage: Matrix](matrix: SameStorage) -> SameStorage:
    return divide_rows(matrix, np.sqrt(row_sums(matrix).squares))


def scale_columns[SameStorage: Matrix](matrix: SameStorage, factors: NDArray[np.float64]) -> SameStorage:
    by_value = factors if isinstance(matrix, np.ndarray) else factors[matrix.indices]
    return like(matrix, (values_of(matrix) * by_value).astype(np.float32))


def reciprocal(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Zero stays zero."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values != 0)


def values_of(matrix: Matrix) -> NDArray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def like[SameStorage: Matrix](matrix: SameStorage, values: NDArray) -> SameStorage:
    """The matrix with other values, given as `values_of` gives them."""
    if isinstance(matrix, np.ndarray):
        return cast(SameStorage, values.reshape(matrix.shape))
    return with_values(matrix, values)


def _segments(matrix: Matrix) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The stored values, and where each row starts among them."""
    if isinstance(matrix, np.ndarray):
        return matrix.reshape(-1), np.arange(len(matrix) + 1) * matrix.shape[1]
    return matrix.data, matrix.indptr.astype(np.int64)


def _grain(matrix: Matrix) -> int:
    return 1 + VALUES_PER_TASK * matrix.shape[0] // max(matrix.size, 1)


@kernel
def _sum_segments(values: F32, starts: I64, sums: F64x2, first: int, last: int) -> None:
    for row in range(first, last):
        summed = 0.0
        squares = 0.0
        for at in range(starts[row], starts[row + 1]):
            value = np.float64(values[np.uint64(at)])  # unsigned, so that indexing need not allow for a negative
            summed += value
            squares += value * value
        sums[0, row] = summed
        sums[1, row] = squares


@kernel
def _scale_segments(values: F32, starts: I64, factors: F64, out: F32, first: int, last: int) -> None:
    for row in range(first, last):
        factor = factors[row]
        for at in range(starts[row], starts[row + 1]):
            out[np.uint64(at)] = values[np.uint64(at)] * factor
