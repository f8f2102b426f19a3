"""SHA-256 digests of files, and of data as it was read."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from umapcli.artifacts import Features
from umapcli.numerics import storage


def of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def of_data(*parts: Any) -> str:
    """Of arrays, sparse matrices and Arrow columns. Blocks of rows are hashed on all threads, then their digests."""
    digest = hashlib.sha256()
    for array in (array for part in parts if part is not None for array in _arrays(part)):
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(b"".join(_block_digests(array)))
    return digest.hexdigest()


def _block_digests(array: np.ndarray) -> list[bytes]:
    return storage.each_row_block(lambda rows: hashlib.sha256(np.ascontiguousarray(array[rows]).data).digest(), array)


def _arrays(part: Any) -> list[np.ndarray]:
    if isinstance(part, np.ndarray):
        return [part]
    if hasattr(part, "indptr"):
        return [np.array(part.shape), np.asarray(part.indptr, np.int64), np.asarray(part.indices, np.int32), part.data]
    from umapcli.columns import arrow

    return arrow.content(part)


def of_columns(features: Features) -> str:
    """Of all that is read besides the matrix and the ids."""
    kept = features.rows.kept
    described = [features.rows.id_name, *(f"{name} {column.type}" for name, column in kept.items())]
    return of_json([described, of_data(*kept.values(), features.target, features.rows.numbers)])
