"""Room for large arrays: memory while they are modest, a scratch file beyond that."""

import math
import mmap
import os
import tempfile
from collections.abc import Callable
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from umapcli import runtime
from umapcli.errors import OutputError
from umapcli.numerics import parallel

Result = TypeVar("Result")

# An array above either bound is mapped from a file, which the system can page out.
MAX_RESIDENT_BYTES = 2 << 30
MAX_RESIDENT_SHARE = 1 / 8
# Blocks of rows this large stay in a core's cache through several numpy passes.
BLOCK_BYTES = 1 << 20
CACHE_LINE = 64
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
    count, size = math.prod(shape), np.dtype(dtype).itemsize
    if is_resident(n_bytes := count * size):
        roomy = np.zeros(count + CACHE_LINE // size, dtype)
        return roomy[-roomy.ctypes.data % CACHE_LINE // size :][:count].reshape(shape)
    try:
        with tempfile.TemporaryFile(dir=runtime.limits().tmp_dir) as file:
            if hasattr(os, "posix_fallocate"):  # so that a full disk is an error now, not a bus error later
                os.posix_fallocate(file.fileno(), 0, n_bytes)
            file.truncate(n_bytes)
            return np.frombuffer(FileMapping(file.fileno(), n_bytes), dtype).reshape(shape)
    except OSError as error:
        folder = runtime.limits().tmp_dir or tempfile.gettempdir()
        raise OutputError(
            f"{folder}: cannot hold a scratch file of {n_bytes / 1e9:.1f} GB ({error.strerror}). "
            "Pass another --tmp-dir."
        ) from error


def release(array: NDArray) -> None:
    """Hand a mapped array's pages back to the system. They return from the file if they are read again."""
    owner: Any = array
    while owner is not None and not isinstance(owner, FileMapping):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if owner is not None and array.size and array.flags.c_contiguous:
        offset = array.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data
        owner.madvise(mmap.MADV_DONTNEED, offset - offset % mmap.PAGESIZE, array.nbytes + offset % mmap.PAGESIZE)


def release_passed(matrix: Any, rows: slice) -> None:
    """Keep a pass over a large mapped matrix from leaving all of it in this process's memory."""
    if isinstance(matrix, np.ndarray) and matrix.nbytes > MAX_STREAMED_BYTES:
        release(matrix[rows])


def each_row_block(function: Callable[[slice], Result], *matrices: Any) -> list[Result]:
    """Call on all threads with blocks of the matrices' rows. Large mapped ones are released as they are passed."""

    def visit(rows: slice) -> Result:
        result = function(rows)
        for matrix in matrices:
            release_passed(matrix, rows)
        return result

    n_rows, n_columns = matrices[0].shape[0], math.prod(matrices[0].shape[1:])
    return parallel.each_block(visit, n_rows, max(1, BLOCK_BYTES // (4 * max(n_columns, 1))))


def map_rows(function: Callable[[NDArray], NDArray], matrix: Any) -> NDArray:
    """Apply a row-wise function block by block. It sees dense blocks, even of a sparse matrix."""
    is_dense = isinstance(matrix, np.ndarray)
    first = function(matrix[:1] if is_dense else matrix[:1].toarray())
    out = allocate((matrix.shape[0], *first.shape[1:]), first.dtype)

    def fill(rows: slice) -> None:
        out[rows] = function(matrix[rows] if is_dense else matrix[rows].toarray())

    each_row_block(fill, matrix, out)
    return out


def take_rows(matrix: Any, rows: NDArray) -> Any:
    if not isinstance(matrix, np.ndarray):
        return matrix[rows]
    out = allocate((len(rows), matrix.shape[1]), matrix.dtype)
    each_row_block(lambda part: np.copyto(out[part], matrix[rows[part]]), out)
    return out
