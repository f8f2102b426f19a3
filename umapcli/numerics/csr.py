"""Compressed sparse rows as kernels read them, without scipy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.jit import F32, I32, I64, kernel
from umapcli.types import SparseMatrix


class Csr(NamedTuple):
    indptr: I64
    indices: I32
    data: F32

    @classmethod
    def of(cls, matrix: SparseMatrix) -> "Csr":
        """Shares those of the matrix's arrays that have the right type already."""
        return cls(
            indptr=np.asarray(matrix.indptr, np.int64),
            indices=np.asarray(matrix.indices, np.int32),
            data=np.asarray(matrix.data, np.float32),
        )

    def to_scipy(self, n_columns: int | None = None) -> SparseMatrix:
        """Square unless told otherwise. Shares the indices and the values."""
        import scipy.sparse

        n_rows = len(self.indptr) - 1
        return scipy.sparse.csr_array((self.data, self.indices, narrowest(self.indptr)), (n_rows, n_columns or n_rows))


def narrowest(indptr: NDArray[np.int64]) -> NDArray:
    """Offsets are 64-bit only where they must be; otherwise scipy widens the indices to match."""
    return indptr.astype(np.int32) if indptr[-1] <= np.iinfo(np.int32).max else indptr


@kernel
def scatter_columns(chunk: Csr, offset: int, cursors: I64, out: Csr) -> None:
    """`chunk` has the whole CSC indptr, and the entries from `offset` on. `cursors` are the rows' next free places."""
    column = 0
    for at in range(len(chunk.indices)):
        while chunk.indptr[column + 1] <= offset + at:
            column += 1
        row = chunk.indices[at]
        place = cursors[row]
        cursors[row] = place + 1
        out.indices[place] = column
        out.data[place] = chunk.data[at]
