"""Names for the types that cross every layer. scipy and pyarrow are slow to import, so only type checkers load them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow
    import scipy.sparse
    from numpy.typing import NDArray

# Rows sorted, no entry repeated, and no zero stored.
type SparseMatrix = scipy.sparse.csr_array
# Rows by columns. A dense one may be of any real type, and mapped from a file.
type Matrix = NDArray | SparseMatrix
# One value for each row: its id, its label, or something to carry along.
type Column = pyarrow.ChunkedArray
# Values that JSON can hold, by name: parameters, diagnostics, the parts of a record.
type JsonDict = dict[str, Any]

# numpy's kinds for booleans, signed and unsigned integers, and floats.
REAL_KINDS = "biuf"
