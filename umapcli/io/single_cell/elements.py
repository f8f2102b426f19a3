"""The elements that an AnnData is stored as: arrays, sparse matrices and data frames.

They are decoded here because importing anndata takes longer than a small run.
"""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.errors import InputError
from umapcli.io import sparse
from umapcli.io.single_cell.hdf5 import load_filters
from umapcli.io.source import MatrixInfo
from umapcli.numerics import parallel, storage
from umapcli.types import REAL_KINDS, Column, Matrix, SparseMatrix

SPARSE_PARTS = ("data", "indices", "indptr")
ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
BLOCK_VALUES = 1 << 22
SAMPLE_VALUES = 1 << 16


class Element(Protocol):
    """A group or an array, of HDF5, of Zarr or in memory. Only an array has a shape and a type."""

    name: str
    attrs: Mapping[str, Any]
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: object) -> Any: ...

    def __contains__(self, key: str) -> bool: ...

    def __iter__(self) -> Iterator[str]: ...


def is_group(element: Element) -> bool:
    return hasattr(element, "keys")


def as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def encoding_of(element: Element) -> str:
    """R stores it as an array of one text."""
    return as_text(np.ravel(element.attrs.get("encoding-type", ""))[0])


def is_sparse(element: Element) -> bool:
    return encoding_of(element) in ("csr_matrix", "csc_matrix")


def is_frame(element: Element) -> bool:
    return encoding_of(element) == "dataframe"


def member_names(group: Element) -> list[str]:
    """Zarr's own listing opens every member, and so fails on one that it cannot read."""
    if not hasattr(group, "store_path"):
        return sorted(group)
    folder = Path(group.store_path.store.root, group.store_path.path)
    return sorted(entry.name for entry in folder.iterdir() if any((entry / name).exists() for name in ZARR_METADATA))


def find(group: Element, location: str) -> Element | None:
    """None if nothing is there, or if it has a type or a codec that the library does not know."""
    try:
        element = group[location]
    except KeyError, ValueError, TypeError:
        return None
    return None if encoding_of(element) == "null" else element


def readable(array: Element) -> Element:
    """The array, with its compression filters loaded."""
    if missing := load_filters(array):
        raise InputError(
            f"{array.file.filename}: {array.name} is compressed with HDF5 filter {missing[0]}, "  # type: ignore[attr-defined]
            "which hdf5plugin lacks. Write it again with gzip or zstd."
        )
    return array


def rows_per_block(array: Element) -> int:
    """A whole number of the array's chunks, so that none is unpacked twice."""
    chunk_rows = (getattr(array, "chunks", None) or (1,))[0]
    chunk_values = chunk_rows * math.prod(array.shape[1:])
    return chunk_rows * max(1, BLOCK_VALUES // max(chunk_values, 1))


def describe_matrix(element: Element, name: str) -> MatrixInfo | None:
    """None if the element is no matrix of numbers."""
    if is_sparse(element):
        values = find(element, "data")
        if values is None:
            return None
        return MatrixInfo(name, sparse_shape(element), values.dtype.name, n_stored=values.shape[0])
    if is_frame(element):
        n_rows = frame_length(element)
        return MatrixInfo(name, (n_rows, len(frame_columns(element))), "dataframe")
    if is_group(element) or not element.shape or element.dtype.kind not in REAL_KINDS:
        return None
    return MatrixInfo(name, (element.shape[0], math.prod(element.shape[1:])), element.dtype.name)


def sparse_shape(element: Element) -> tuple[int, int]:
    n_rows, n_columns = element.attrs["shape"]
    return int(n_rows), int(n_columns)


def read_matrix(element: Element) -> Matrix:
    if is_sparse(element):
        return _read_encoded_sparse(element)
    shape = (element.shape[0], math.prod(element.shape[1:]))
    dtype = element.dtype.newbyteorder("=")
    if getattr(element, "is_in_memory", False):
        return np.ascontiguousarray(element[:], dtype).reshape(shape)
    readable(element)
    matrix = storage.allocate(shape, dtype)

    def copy(rows: slice) -> None:
        matrix[rows] = element[rows].reshape(matrix[rows].shape)
        storage.release_passed(matrix, rows)

    parallel.each_block(copy, len(matrix), rows_per_block(element))
    return matrix


def read_matrix_rows(element: Element, rows: NDArray) -> Matrix | None:
    """None for a matrix that is stored column by column."""
    if encoding_of(element) == "csr_matrix":
        return read_sparse_rows(element, sparse_shape(element), rows)
    if is_group(element):
        return None
    return np.asarray(readable(element)[rows], element.dtype.newbyteorder("=")).reshape(len(rows), -1)


def read_sparse_rows(group: Element, shape: tuple[int, int], rows: NDArray) -> SparseMatrix:
    return sparse.some_rows({name: readable(group[name]) for name in SPARSE_PARTS}, shape, rows)


def read_sparse(group: Element, shape: tuple[int, int], by_rows: bool) -> SparseMatrix:
    return sparse.from_stored({name: readable(group[name]) for name in SPARSE_PARTS}, shape, by_rows)


def _read_encoded_sparse(element: Element) -> SparseMatrix:
    return read_sparse(element, sparse_shape(element), by_rows=encoding_of(element) == "csr_matrix")


def first_values(element: Element) -> NDArray:
    """Enough of a matrix's values to tell what kind they are."""
    array = readable(element["data"] if is_sparse(element) else element)
    return np.ravel(array[: 1 + SAMPLE_VALUES // max(math.prod(array.shape[1:]), 1)])


def read_single_value(element: Element | None) -> str | int | float | None:
    """A number or a text, also one that is stored as an array of one value. None for anything else."""
    if element is None or is_group(element) or math.prod(element.shape) != 1:
        return None
    value = np.ravel(readable(element)[()]).tolist()[0]
    if isinstance(value, bytes | str):
        return as_text(value)
    return value if isinstance(value, int | float) else None


def frame_columns(frame: Element) -> list[str]:
    order = frame.attrs.get("column-order", [])
    is_null = getattr(order, "shape", ()) is None  # HDF5's empty attribute
    return [] if is_null else [as_text(name) for name in np.atleast_1d(order)]


def index_name(frame: Element) -> str:
    return as_text(np.ravel(frame.attrs.get("_index", "_index"))[0])


def frame_length(frame: Element) -> int:
    index = frame[index_name(frame)]
    if is_group(index):
        index = index["codes" if "codes" in index else "values"]
    return index.shape[0]


def read_index(frame: Element) -> Column:
    return read_frame_column(frame, index_name(frame))


def read_frame_column(frame: Element, name: str) -> Column:
    element = frame[name]
    if "categories" in element.attrs:  # as anndata 0.7 stores them
        categories = frame[element.attrs["categories"]]
        values = _categorical(element, categories, categories.attrs.get("ordered", False))
    elif encoding_of(element) == "categorical":
        values = _categorical(element["codes"], element["categories"], element.attrs.get("ordered", False))
    else:
        values = _plain_or_nullable(element)
    return pa.chunked_array([values])


def _plain_or_nullable(element: Element) -> pa.Array:
    if not is_group(element):
        return arrow.from_numpy(readable(element)[:]).chunk(0)
    is_missing = np.asarray(readable(element["mask"])[:], bool)
    return arrow.with_nulls(_plain_or_nullable(element["values"]), is_missing)


def _categorical(codes: Element, categories: Element, is_ordered: object) -> pa.Array:
    numbers = readable(codes)[:]
    indices = arrow.with_nulls(arrow.from_numpy(np.maximum(numbers, 0)).chunk(0), numbers < 0)
    return pa.DictionaryArray.from_arrays(indices, _plain_or_nullable(categories), ordered=bool(is_ordered))
