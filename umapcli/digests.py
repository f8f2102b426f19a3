"""SHA-256 digests of files, and of data as it was read. Records hold them, so their values must never change."""

import hashlib
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features
from umapcli.numerics import parallel, storage
from umapcli.types import Column, Matrix

# After each chunk of a file, a thread must wait its turn at the interpreter. So they are large.
CHUNK_BYTES = 1 << 23


def of_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        buffer = np.empty(CHUNK_BYTES, np.uint8).data
        while n_read := file.readinto(buffer):
            digest.update(buffer[:n_read])
    return digest.hexdigest()


def of_files(paths: list[Path]) -> str:
    """Of an input that is made of several."""
    return of_json(parallel.each(of_file, paths))


def of_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def of_data(*parts: Matrix | Column | None) -> str:
    """Blocks of rows are hashed on all threads, and then their digests."""
    arrays = [array for part in parts if part is not None for array in _arrays_of(part)]
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(b"".join(_block_digests(array)))
    return digest.hexdigest()


def of_columns(features: Features) -> str:
    """Of all that is read besides the matrix and the ids."""
    kept = features.rows.kept
    described = [features.rows.id_name, *(f"{name} {column.type}" for name, column in kept.items())]
    return of_json([described, of_data(*kept.values(), features.target, features.batches, features.rows.numbers)])


def _block_digests(array: NDArray) -> list[bytes]:
    def hash_block(rows: slice) -> bytes:
        return hashlib.sha256(np.ascontiguousarray(array[rows]).data).digest()

    return storage.each_row_block(hash_block, array)


def _arrays_of(part: Matrix | Column) -> list[NDArray]:
    if isinstance(part, np.ndarray):
        return [part]
    if hasattr(part, "indptr"):
        return [np.array(part.shape), np.asarray(part.indptr, np.int64), np.asarray(part.indices, np.int32), part.data]
    from umapcli.columns import arrow

    return arrow.content(part)
