"""Compressed sparse matrices from stored arrays, checked before any compiled code indexes with them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.csr import Csr, narrowest, scatter_columns
from umapcli.numerics.grouping import offsets

CHUNK = 1 << 22
MAX_COLUMNS = 1 << 26


def checked_indptr(indptr: Any, n_major: int, n_stored: int) -> NDArray[np.int64]:
    indptr = np.asarray(indptr)
    if indptr.dtype.kind not in "iu" or indptr.shape != (n_major + 1,):
        raise ValueError(f"indptr has shape {indptr.shape} where {n_major + 1} integers are needed")
    indptr = indptr.astype(np.int64)
    if indptr[0] != 0 or indptr[-1] > n_stored or (np.diff(indptr) < 0).any():
        raise ValueError("indptr has overflowed, or does not fit the stored values")
    return indptr


def check_indices(indices: NDArray, bound: int, name: str = "indices", lowest: int = 0) -> None:
    if indices.dtype.kind not in "iu" or (indices.size and not lowest <= indices.min() <= indices.max() < bound):
        raise ValueError(f"{name} out of range")


def from_stored(parts: Any, shape: tuple[int, int], by_rows: bool, n_rows: int | None = None) -> Any:
    """A canonical scipy CSR array from a mapping of `data`, `indices` and `indptr`, which may be on disk.

    They are read in chunks, so a CSC matrix or wide indices never need a second copy.
    """
    import scipy.sparse

    data, indices = parts["data"], parts["indices"]
    n_major, n_minor = shape if by_rows else shape[::-1]
    if data.shape != indices.shape or len(data.shape) != 1 or data.dtype.kind not in "biuf":
        raise ValueError("the sparse matrix's values and indices do not match")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(f"{shape[1]:,} columns, where at most {MAX_COLUMNS:,} are supported")
    indptr = checked_indptr(parts["indptr"][:], n_major, data.shape[0])
    if by_rows and n_rows is not None:
        indptr, shape = indptr[: n_rows + 1], (min(n_rows, shape[0]), shape[1])
    if by_rows and isinstance(data, np.ndarray) and (data.dtype, indices.dtype) == (np.float32, np.int32):
        check_indices(indices, n_minor)
        return canonical(scipy.sparse.csr_array((data, indices, narrowest(indptr)), shape))
    chunks = [slice(start, min(start + CHUNK, int(indptr[-1]))) for start in range(0, indptr[-1], CHUNK)]
    # Whole numbers beyond float32's reach are not counts, and are too rare in sparse data to double its memory for.
    out = Csr(indptr, storage.allocate((indptr[-1],), np.int32), storage.allocate((indptr[-1],), np.float32))

    def read_indices(chunk: slice) -> NDArray:
        check_indices(values := indices[chunk], n_minor)
        return values

    def read_values(chunk: slice) -> NDArray[np.float32]:
        with np.errstate(over="ignore"):  # infinities are reported with their row
            return np.asarray(data[chunk], np.float32)

    def copy(chunk: slice) -> None:
        out.indices[chunk], out.data[chunk] = read_indices(chunk), read_values(chunk)

    if by_rows:
        parallel.each(copy, chunks)
    else:
        counts = sum(
            (np.bincount(read_indices(c).astype(np.intp), minlength=n_minor) for c in chunks), np.zeros(n_minor, int)
        )
        out, cursors = out._replace(indptr=offsets(counts)), offsets(counts)
        for chunk in chunks:
            scatter_columns(
                Csr(indptr, read_indices(chunk).astype(np.int32), read_values(chunk)), chunk.start, cursors, out
            )
    return canonical(scipy.sparse.csr_array((out.data, out.indices, narrowest(out.indptr)), shape))


def canonical(matrix: Any) -> Any:
    """In place: sorted rows, repeated entries added up, and no stored zeros."""
    matrix.sum_duplicates()
    if not matrix.data.all():
        matrix.eliminate_zeros()
    return matrix
