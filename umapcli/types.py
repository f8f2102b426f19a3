"""Names for the types that cross every layer. scipy and pyarrow are slow to import, so only type checkers load them."""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import pyarrow
    import scipy.sparse
    from numpy.typing import NDArray

    # Rows sorted, no entry repeated, and no zero stored.
    SparseMatrix: TypeAlias = scipy.sparse.csr_array
    # Rows by columns. A dense one may be of any real type, and mapped from a file.
    Matrix: TypeAlias = NDArray | SparseMatrix
    # One value for each row: its id, its label, or something to carry along.
    Column: TypeAlias = pyarrow.ChunkedArray
else:
    SparseMatrix = Matrix = Column = object

# Values that JSON can hold, by name: parameters, diagnostics, the parts of a record.
JsonDict: TypeAlias = dict[str, Any]
