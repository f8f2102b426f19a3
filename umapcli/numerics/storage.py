"""Room for large arrays: memory while they are modest, a scratch file beyond that."""

import errno
import math
import mmap
import os
import tempfile
from collections.abc import Callable
from typing import IO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from umapcli import runtime
from umapcli.errors import OutputError
from umapcli.numerics import parallel
from umapcli.types import Matrix, SparseMatrix

# An array above either bound is mapped from a file, which the system can page out.
MAX_RESIDENT_BYTES = 2 << 30
MAX_RESIDENT_SHARE = 1 / 8
# More memory than this keeps no further array in it.
MAX_USEFUL_MEMORY = int(MAX_RESIDENT_BYTES / MAX_RESIDENT_SHARE)
# Blocks of rows this large stay in a core's cache through several numpy passes.
BLOCK_BYTES = 1 << 20
CACHE_LINE = 64
FLOAT32_BYTES = 4
# A mapped matrix above this size is released behind a pass over it.
MAX_STREAMED_BYTES = 64 << 20


class FileMapping(mmap.mmap):
    """A mapping that we made, whose file holds all of its content. A caller's may hold edits that its file lacks."""


def map_file(file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype, is_fortran: bool) -> NDArray:
    """A read-only array over part of an open file."""
    mapping = FileMapping(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(mapping, dtype, math.prod(shape), offset).reshape(shape, order="F" if is_fortran else "C")


def is_resident(n_bytes: float) -> bool:
    return n_bytes <= min(MAX_RESIDENT_BYTES, runtime.limits().memory * MAX_RESIDENT_SHARE)


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """A zeroed array that starts on a cache line. A scratch file has no name, so it goes when the process does."""
    count = math.prod(shape)
    item_bytes = np.dtype(dtype).itemsize
    if not is_resident(count * item_bytes):
        return np.frombuffer(_scratch_file(count * item_bytes), dtype).reshape(shape)
    padded = np.zeros(count + CACHE_LINE // item_bytes, dtype)
    start = (-padded.ctypes.data % CACHE_LINE) // item_bytes
    return padded[start : start + count].reshape(shape)


def _scratch_file(n_bytes: int) -> FileMapping:
    folder = runtime.limits().tmp_dir
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            if hasattr(os, "posix_fallocate"):  # so that a full disk is an error now, not a bus error later
                os.posix_fallocate(file.fileno(), 0, n_bytes)
            file.truncate(n_bytes)
            return FileMapping(file.fileno(), n_bytes)
    except OSError as error:
        if error.errno == errno.ENOMEM:  # no room for the mapping, which no other folder would mend
            raise MemoryError from error
        raise OutputError(
            f"{folder or tempfile.gettempdir()}: cannot hold a scratch file of {n_bytes / 1e9:.1f} GB "
            f"({error.strerror}). Pass another --tmp-dir."
        ) from error


def release(array: NDArray) -> None:
    """Hand a mapped array's pages back to the system. They return from the file if they are read again."""
    mapping = _mapping_behind(array)
    if mapping is None or not array.size or not array.flags.c_contiguous:
        return
    offset = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
    into_page = offset % mmap.PAGESIZE
    mapping.madvise(mmap.MADV_DONTNEED, offset - into_page, array.nbytes + into_page)


def _mapping_behind(array: NDArray) -> FileMapping | None:
    owner: object = array
    while owner is not None and not isinstance(owner, FileMapping):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return owner


def release_passed(matrix: Matrix, rows: slice) -> None:
    """Keep a pass over a large mapped matrix from leaving all of it in this process's memory."""
    if isinstance(matrix, np.ndarray) and matrix.nbytes > MAX_STREAMED_BYTES:
        release(matrix[rows])


def each_row_block[Result](function: Callable[[slice], Result], *matrices: Matrix) -> list[Result]:
    """Call on all threads with blocks of the matrices' rows. Large mapped ones are released as they are passed."""

    def visit(rows: slice) -> Result:
        result = function(rows)
        for matrix in matrices:
            release_passed(matrix, rows)
        return result

    n_rows, *row_shape = matrices[0].shape
    row_bytes = FLOAT32_BYTES * max(math.prod(row_shape), 1)
    return parallel.each_block(visit, n_rows, max(1, BLOCK_BYTES // row_bytes))


def map_rows(function: Callable[[NDArray], NDArray], matrix: Matrix) -> NDArray:
    """Apply a row-wise function block by block. It sees dense blocks, even of a sparse matrix."""

    def mapped(rows: slice) -> NDArray:
        block = matrix[rows]
        return function(block if isinstance(block, np.ndarray) else block.toarray())

    def fill(rows: slice) -> None:
        out[rows] = mapped(rows)

    first = mapped(slice(1))
    out = allocate((matrix.shape[0], *first.shape[1:]), first.dtype)
    each_row_block(fill, matrix, out)
    return out


def copy_rows(rows: NDArray, into: NDArray) -> None:
    """To the start of `into`, on all threads."""
    each_row_block(lambda block: np.copyto(into[block], rows[block]), rows)


def as_sparse(matrix: Matrix) -> SparseMatrix:
    """A dense matrix becomes float32 CSR, block by block."""
    import scipy.sparse

    if not isinstance(matrix, np.ndarray):
        return matrix
    blocks = each_row_block(lambda rows: scipy.sparse.csr_array(np.asarray(matrix[rows], np.float32)), matrix)
    return scipy.sparse.vstack(blocks, format="csr")


def take_rows(matrix: Matrix, rows: NDArray) -> Matrix:
    """`matrix[rows]`, in a scratch file if it is large."""
    if not isinstance(matrix, np.ndarray):
        return matrix[rows]
    out = allocate((len(rows), matrix.shape[1]), matrix.dtype)
    each_row_block(lambda part: np.copyto(out[part], _taken(matrix, rows[part])), out)
    return out


def _taken(matrix: NDArray, rows: NDArray) -> NDArray:
    """`take` is the quicker, but would first copy all of a matrix that is not contiguous."""
    return matrix.take(rows, axis=0) if matrix.flags.c_contiguous else matrix[rows]
