"""Turning a CSC matrix into CSR a chunk at a time."""

from umapcli.numerics.jit import I64, kernel
from umapcli.numerics.linalg import Csr


@kernel
def scatter_columns(chunk: Csr, offset: int, cursors: I64, out: Csr) -> None:
    """`chunk` has the whole CSC indptr, and the entries from `offset` on. `cursors` are the rows' next free places."""
    column = 0
    for at in range(len(chunk.indices)):
        while chunk.indptr[column + 1] <= offset + at:
            column += 1
        place = cursors[chunk.indices[at]]
        cursors[chunk.indices[at]] = place + 1
        out.indices[place], out.data[place] = column, chunk.data[at]
