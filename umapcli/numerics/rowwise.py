"""Sums and scalings of the rows of a float32 matrix, dense or CSR."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.conditioning import with_values
from umapcli.numerics.jit import F32, F64, I64, F64x2, kernel

VALUES_PER_TASK = 1 << 19


def row_sums(matrix: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Of the values, and of their squares."""
    values, starts = _segments(matrix)
    sums = np.empty((2, matrix.shape[0]))
    _sum_segments.over(matrix.shape[0], values, starts, sums, grain=_grain(matrix))
    return sums[0], sums[1]


def divide_rows(matrix: Any, divisors: NDArray[np.float64]) -> Any:
    """A row whose divisor is zero becomes zero."""
    values, starts = _segments(matrix)
    out = np.empty_like(values)
    _scale_segments.over(matrix.shape[0], values, starts, reciprocal(divisors), out, grain=_grain(matrix))
    return like(matrix, out)


def unit_rows(matrix: Any) -> Any:
    return divide_rows(matrix, np.sqrt(row_sums(matrix)[1]))


def scale_columns(matrix: Any, factors: NDArray[np.float64]) -> Any:
    by_value = factors if isinstance(matrix, np.ndarray) else factors[matrix.indices]
    return like(matrix, (values_of(matrix) * by_value).astype(np.float32))


def reciprocal(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.divide(1, values, out=np.zeros(len(values)), where=values != 0)


def values_of(matrix: Any) -> NDArray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def like(matrix: Any, values: NDArray) -> Any:
    """The matrix with other values, given as `values_of` gives them."""
    return values.reshape(matrix.shape) if isinstance(matrix, np.ndarray) else with_values(matrix, values)


def _segments(matrix: Any) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    if isinstance(matrix, np.ndarray):
        return matrix.reshape(-1), np.arange(len(matrix) + 1) * matrix.shape[1]
    return matrix.data, matrix.indptr.astype(np.int64)


def _grain(matrix: Any) -> int:
    return 1 + VALUES_PER_TASK * matrix.shape[0] // max(matrix.size, 1)


@kernel
def _sum_segments(values: F32, starts: I64, sums: F64x2, first: int, last: int) -> None:
    for row in range(first, last):
        summed = squares = 0.0
        for at in range(starts[row], starts[row + 1]):
            value = np.float64(values[np.uint64(at)])
            summed += value
            squares += value * value
        sums[0, row], sums[1, row] = summed, squares


@kernel
def _scale_segments(values: F32, starts: I64, factors: F64, out: F32, first: int, last: int) -> None:
    for row in range(first, last):
        factor = factors[row]
        for at in range(starts[row], starts[row + 1]):
            out[np.uint64(at)] = values[np.uint64(at)] * factor
