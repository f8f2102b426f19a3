"""Compressed sparse matrices from stored arrays, checked before any compiled code indexes with them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from umapcli.errors import DataError
from umapcli.numerics import parallel, storage
from umapcli.numerics.csr import Csr, narrowest, scatter_columns
from umapcli.numerics.grouping import offsets
from umapcli.types import REAL_KINDS, SparseMatrix

# Stored values that are read and converted at a time.
CHUNK = 1 << 22
MAX_COLUMNS = 1 << 26


class StoredArray(Protocol):
    """An array of numpy, HDF5 or Zarr. Slicing reads it."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, part: slice, /) -> NDArray: ...


class StoredEntries(NamedTuple):
    """The values of a CSR or CSC matrix, and their places along its other axis."""

    data: StoredArray
    indices: StoredArray
    bound: int  # of the indices

    def read_indices(self, chunk: slice) -> NDArray:
        indices = self.indices[chunk]
        check_indices(indices, self.bound)
        return indices

    def read_values(self, chunk: slice) -> NDArray[np.float32]:
        """Whole numbers beyond float32's reach are not counts, and too rare in sparse data to double its memory for."""
        with np.errstate(over="ignore"):  # infinities are reported with their row
            return np.asarray(self.data[chunk], np.float32)


def checked_indptr(indptr: ArrayLike, n_major: int, n_stored: int) -> NDArray[np.int64]:
    starts = np.asarray(indptr)
    if starts.dtype.kind not in "iu" or starts.shape != (n_major + 1,):
        raise ValueError(f"indptr has shape {starts.shape} where {n_major + 1} integers are needed")
    starts = starts.astype(np.int64)
    if starts[0] != 0 or starts[-1] > n_stored or (starts[1:] < starts[:-1]).any():
        raise ValueError("indptr has overflowed, or does not fit the stored values")
    return starts


def check_indices(indices: NDArray, bound: int, name: str = "indices", lowest: int = 0) -> None:
    if indices.dtype.kind not in "iu" or (indices.size and not lowest <= indices.min() <= indices.max() < bound):
        raise ValueError(f"{name} out of range")


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise DataError(f"{n_columns:,} columns, where at most {MAX_COLUMNS:,} are supported. Drop the empty ones.")


def from_stored(parts: Mapping[str, StoredArray], shape: tuple[int, int], by_rows: bool) -> SparseMatrix:
    """A canonical matrix from `data`, `indices` and `indptr`, which may be on disk.

    They are read in chunks, so a CSC matrix or wide indices never need a second copy. Writable numpy arrays of the
    right types become the matrix's own, and may be reordered.
    """
    import scipy.sparse

    n_major, n_minor = shape if by_rows else shape[::-1]
    entries = StoredEntries(data=parts["data"], indices=parts["indices"], bound=n_minor)
    if entries.data.shape != entries.indices.shape or len(entries.data.shape) != 1:
        raise ValueError("the sparse matrix's values and indices do not match")
    if entries.data.dtype.kind not in REAL_KINDS:
        raise DataError(f"the sparse matrix holds {entries.data.dtype}, not real numbers. Save real ones.")
    check_width(shape[1])
    indptr = checked_indptr(parts["indptr"][:], n_major, entries.data.shape[0])
    rows = _read_rows(entries, indptr) if by_rows else _read_columns(entries, indptr)
    arrays = (rows.data, rows.indices, narrowest(rows.indptr))
    return canonical(scipy.sparse.csr_array(arrays, shape))


def some_rows(parts: Mapping[str, StoredArray], shape: tuple[int, int], rows: NDArray) -> SparseMatrix:
    """Of a CSR matrix on disk."""
    indptr = checked_indptr(parts["indptr"][:], shape[0], parts["data"].shape[0])
    spans = [slice(indptr[row], indptr[row + 1]) for row in rows]
    taken = {name: np.concatenate([parts[name][span] for span in spans]) for name in ("data", "indices")}
    taken["indptr"] = offsets(np.diff(indptr)[rows])
    return from_stored(taken, (len(rows), shape[1]), by_rows=True)


def from_scipy(matrix: Any) -> SparseMatrix:
    """A canonical copy of a matrix in any of scipy's layouts, which share no base class that has their arrays."""
    check_width(matrix.shape[1])
    if matrix.format == "coo":
        check_indices(matrix.row, matrix.shape[0], "rows")
        check_indices(matrix.col, matrix.shape[1], "columns")
    if matrix.format == "bsr":
        block_height, block_width = matrix.blocksize
        checked_indptr(matrix.indptr, matrix.shape[0] // block_height, min(len(matrix.data), len(matrix.indices)))
        check_indices(matrix.indices, matrix.shape[1] // block_width)
    if matrix.format not in ("csr", "csc"):
        matrix = matrix.tocsr()
    parts = {name: read_only(getattr(matrix, name)) for name in ("data", "indices", "indptr")}
    return from_stored(parts, matrix.shape, by_rows=matrix.format == "csr")


def canonical(matrix: SparseMatrix) -> SparseMatrix:
    """In place: sorted rows, repeated entries added up, and no stored zeros."""
    matrix.sum_duplicates()
    if not matrix.data.all():
        matrix.eliminate_zeros()
    return matrix


def read_only(array: NDArray) -> NDArray:
    """A view through which the array cannot be changed."""
    view = array.view()
    view.flags.writeable = False
    return view


def _read_rows(entries: StoredEntries, indptr: NDArray[np.int64]) -> Csr:
    if _can_be_adopted(entries.data, np.float32) and _can_be_adopted(entries.indices, np.int32):
        used = slice(int(indptr[-1]))
        return Csr(indptr=indptr, indices=entries.read_indices(used), data=entries.read_values(used))
    rows = _allocate(indptr)

    def copy(chunk: slice) -> None:
        rows.indices[chunk] = entries.read_indices(chunk)
        rows.data[chunk] = entries.read_values(chunk)

    parallel.each(copy, _chunks(indptr))
    return rows


def _read_columns(entries: StoredEntries, indptr: NDArray[np.int64]) -> Csr:
    """One pass counts each row's entries, and another puts them in their places."""
    row_lengths = np.zeros(entries.bound, np.int64)
    nothing = _allocate(np.zeros(1, np.int64))
    for chunk in _chunks(indptr):
        places = nothing._replace(indices=entries.read_indices(chunk).astype(np.int32))
        scatter_columns(places, chunk.start, row_lengths, nothing)
    rows = _allocate(offsets(row_lengths))
    next_free = rows.indptr[:-1].copy()
    for chunk in _chunks(indptr):
        indices = entries.read_indices(chunk).astype(np.int32)
        scatter_columns(
            Csr(indptr=indptr, indices=indices, data=entries.read_values(chunk)), chunk.start, next_free, rows
        )
    return rows


def _can_be_adopted(array: StoredArray, dtype: type) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == dtype and array.flags.writeable


def _allocate(indptr: NDArray[np.int64]) -> Csr:
    shape = (int(indptr[-1]),)
    return Csr(indptr=indptr, indices=storage.allocate(shape, np.int32), data=storage.allocate(shape, np.float32))


def _chunks(indptr: NDArray[np.int64]) -> list[slice]:
    n_stored = int(indptr[-1])
    return [slice(start, min(start + CHUNK, n_stored)) for start in range(0, n_stored, CHUNK)]
