"""Checks of single stored values and arrays. Each fault is a ValueError."""

import math

import numpy as np
from numpy.typing import DTypeLike, NDArray

from umapcli.io.sparse import check_indices

# In a shape: any length will do.
ANY = None
MAX_INT32 = 2**31 - 1

type Shape = tuple[int | None, ...]


def require(condition: bool | np.bool_, name: str) -> None:
    if not condition:
        raise ValueError(f"{name} does not fit the rest of the file")


def check_type(value: object, name: str, kind: type) -> None:
    require(isinstance(value, kind), name)


def check_integer(value: object, name: str, lowest: int, highest: int = MAX_INT32) -> None:
    require(type(value) is int and lowest <= value <= highest, name)


def check_positive(value: object, name: str) -> None:
    require(isinstance(value, int | float) and 0 < float(value) < math.inf, name)


def check_array(array: object, name: str, dtype: DTypeLike, shape: Shape) -> None:
    if not isinstance(array, np.ndarray):
        raise ValueError(f"{name} is not an array")
    require(array.dtype == dtype and array.ndim == len(shape), name)
    require(all(wanted in (ANY, found) for wanted, found in zip(shape, array.shape, strict=True)), name)


def check_finite(array: NDArray, name: str, dtype: DTypeLike, shape: Shape) -> None:
    check_array(array, name, dtype, shape)
    require(np.isfinite(array).all(), name)


def check_row_numbers(array: NDArray, name: str, n_rows: int, length: int | None = ANY) -> None:
    check_array(array, name, np.int32, (length,))
    check_indices(array, n_rows, name)


def check_equal(array: NDArray, name: str, expected: NDArray) -> None:
    check_array(array, name, expected.dtype, expected.shape)
    require(np.array_equal(array, expected), name)
