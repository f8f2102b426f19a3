"""Names for the types that cross every layer. scipy and pyarrow are slow to import, so only type checkers load them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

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

Value = TypeVar("Value")


class cached_property(Generic[Value]):
    """As in functools, but without the lock that Python 3.11 shares among all instances.

    That lock makes threads with different data take turns, and a child that is forked meanwhile waits for ever.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute

    def __get__(self, instance: object, owner: type) -> Value:
        value = vars(instance)[self.compute.__name__] = self.compute(instance)
        return value
