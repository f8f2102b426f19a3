"""Sums of each column over each group of rows, in one pass, and in no more memory than the matrix takes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel
from umapcli.numerics.conditioning import MIN_RELATIVE_VARIANCE
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import Groups
from umapcli.numerics.jit import I64, F32x2, F64x2, helper, kernel
from umapcli.types import Matrix

VALUES_PER_TASK = 1 << 20


class ColumnSums(NamedTuple):
    n_rows: int
    table: NDArray[np.float64]  # (columns, 3): the values, their squares, and how many are above zero

    @property
    def means(self) -> NDArray[np.float64]:
        return self.table[:, 0] / max(self.n_rows, 1)

    @property
    def variances(self) -> NDArray[np.float64]:
        """Of a sample: divided by n - 1."""
        squares = self.table[:, 1]
        deviations = squares - self.table[:, 0] * self.means
        return np.where(deviations > MIN_RELATIVE_VARIANCE * squares, deviations, 0) / max(self.n_rows - 1, 1)

    @property
    def positive_shares(self) -> NDArray[np.float64]:
        return self.table[:, 2] / max(self.n_rows, 1)

    def without(self, part: ColumnSums) -> ColumnSums:
        return ColumnSums(self.n_rows - part.n_rows, self.table - part.table)

    def take(self, columns: NDArray[np.int64]) -> ColumnSums:
        return ColumnSums(self.n_rows, self.table[columns])


class _Part(NamedTuple):
    """Of some rows of one group, and only of the columns in which they have a value."""

    columns: NDArray[np.int64]
    table: NDArray[np.float64]


class GroupSums:
    def __init__(self, matrix: Matrix, groups: Groups, transform: Callable[[Matrix], Matrix]) -> None:
        """`transform` makes float32 of a block of rows, and keeps its columns."""
        self._sizes = groups.sizes
        self._width = matrix.shape[1]
        block_rows = 1 + max(VALUES_PER_TASK, self._width) * matrix.shape[0] // max(matrix.size, 1)
        spans = groups.spans(block_rows)
        parts = parallel.each(lambda span: _part_of(transform(matrix[groups.members[span[1]]])), spans)
        self._parts: list[list[_Part]] = [[] for _ in self._sizes]
        for (group, _), part in zip(spans, parts, strict=True):
            self._parts[group].append(part)

    def of(self, group: int) -> ColumnSums:
        return self._added(self._parts[group], self._sizes[group])

    def of_all(self) -> ColumnSums:
        return self._added([part for parts in self._parts for part in parts], int(self._sizes.sum()))

    def _added(self, parts: list[_Part], n_rows: int) -> ColumnSums:
        table = np.zeros((self._width, 3))
        for part in parts:
            _add_part(part.columns, part.table, table)
        return ColumnSums(int(n_rows), table)


def _part_of(block: Matrix) -> _Part:
    table = np.zeros((block.shape[1], 3))
    if isinstance(block, np.ndarray):
        _add_dense(block, table)
    else:
        _add_sparse(Csr.of(block), table)
    columns = np.flatnonzero(table[:, 1])
    return _Part(columns, table.take(columns, axis=0))


@helper
def _add_value(table: F64x2, column: int, value: float) -> None:
    place = np.uint64(column)  # unsigned, so that indexing need not allow for a negative
    table[place, 0] += np.float64(value)
    table[place, 1] += np.float64(value) * np.float64(value)
    table[place, 2] += value > 0


@kernel
def _add_dense(block: F32x2, table: F64x2) -> None:
    for row in range(len(block)):
        for column in range(block.shape[1]):
            _add_value(table, column, block[row, column])


@kernel
def _add_sparse(block: Csr, table: F64x2) -> None:
    for at in range(len(block.data)):
        _add_value(table, block.indices[at], block.data[at])


@kernel
def _add_part(columns: I64, part: F64x2, table: F64x2) -> None:
    for at in range(len(columns)):
        for kind in range(part.shape[1]):
            table[columns[at], kind] += part[at, kind]
