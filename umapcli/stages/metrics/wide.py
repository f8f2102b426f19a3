"""Very wide sparse rows, such as hashed words. Whatever needs room for every column is given only those in use."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.csr import Csr
from umapcli.numerics.rowwise import like
from umapcli.types import Matrix, SparseMatrix

# Up to here, a few dozen numbers for each column cost next to nothing.
MAX_NARROW_COLUMNS = 1 << 15
# Principal components take some hundred bytes for each column, and rare columns hardly move them.
MAX_PROJECTED_COLUMNS = 1 << 14


class UsedColumns(NamedTuple):
    numbers: NDArray[np.integer]  # ascending, and at least one

    def renumber(self, matrix: SparseMatrix) -> SparseMatrix:
        """With these columns side by side. All others share one further column, where a row may have many values."""
        count = len(self.numbers)
        places = np.searchsorted(self.numbers, matrix.indices).astype(np.int32)
        places[self.numbers.take(places, mode="clip") != matrix.indices] = count
        return Csr.of(matrix)._replace(indices=places).to_scipy(count + 1)

    def select(self, matrix: SparseMatrix) -> SparseMatrix:
        """These columns alone. scipy's own selection would take time for every column."""
        return self.renumber(matrix)[:, :-1]

    def as_row(self, values: NDArray, n_columns: int) -> SparseMatrix:
        """One row of the full width, with a value for each of these columns."""
        is_stored = values != 0
        indptr = np.array([0, is_stored.sum()])
        indices = self.numbers[is_stored].astype(np.int32)
        return Csr(indptr, indices, values[is_stored].astype(np.float32)).to_scipy(n_columns)


def is_very_wide(matrix: Matrix) -> bool:
    return not isinstance(matrix, np.ndarray) and matrix.shape[1] > MAX_NARROW_COLUMNS


def used_columns(matrix: Matrix, at_most: int | None = None) -> UsedColumns | None:
    """Those that hold a value, or the commonest of them. None unless the matrix is very wide and most are empty."""
    if isinstance(matrix, np.ndarray) or not is_very_wide(matrix):
        return None
    numbers, counts = _count_columns(matrix)
    if 2 * len(numbers) > matrix.shape[1]:
        return None
    if at_most and len(numbers) > at_most:
        numbers = np.sort(numbers[np.argsort(-counts, kind="stable")[:at_most]])
    return UsedColumns(numbers if len(numbers) else np.zeros(1, np.int32))


def without_unused_columns(matrix: Matrix, at_most: int | None = None) -> Matrix:
    used = used_columns(matrix, at_most)
    return matrix if used is None else used.select(matrix)


def scale_columns(matrix: SparseMatrix, factors: SparseMatrix) -> SparseMatrix:
    """By a single sparse row of factors."""
    places = np.searchsorted(factors.indices, matrix.indices)
    has_factor = np.append(factors.indices, -1)[places] == matrix.indices
    return like(matrix, matrix.data * np.append(factors.data, np.float32(0))[places] * has_factor)


def _count_columns(matrix: SparseMatrix) -> tuple[NDArray[np.integer], NDArray[np.int64]]:
    """The columns in use, and how many values each holds."""
    if matrix.nnz < matrix.shape[1]:
        return np.unique(matrix.indices, return_counts=True)
    counts = np.zeros(matrix.shape[1], np.int64)
    np.add.at(counts, matrix.indices, 1)
    numbers = np.flatnonzero(counts).astype(np.int32)
    return numbers, counts[numbers]
