"""Arrow columns that hold a vector in each row: lists of every kind, tensors, Spark vectors and bytes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.io import sparse
from umapcli.numerics.grouping import offsets
from umapcli.types import SparseMatrix

SPARK_FIELDS = ["type", "size", "indices", "values"]
SPARK_SPARSE = 0
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
LIST_VIEW_TYPES = (pa.ListViewType, pa.LargeListViewType)
NULL_LENGTH = -1


class SeveralVectorsError(Exception):
    """A row holds a list of more than one vector."""


class Vectors(NamedTuple):
    """A vector for each row, of any length."""

    values: NDArray
    starts: NDArray[np.int64]  # of each row in `values`
    lengths: NDArray[np.int64]  # NULL_LENGTH for a null

    def dense(self, width: int) -> NDArray:
        """(rows, width). A row of another length is all NaN."""
        fits = self.lengths == width
        if fits.all() and len(self.values) == len(fits) * width:
            return self.values.reshape(len(fits), width)
        block = np.full((len(fits), width), np.nan)
        block[fits] = self.values[self.starts[fits, None] + np.arange(width)]
        return block


def element_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of a vector column's numbers; None for any other column."""
    kind = getattr(kind, "storage_type", kind)
    if is_spark(kind):
        return pa.float64()
    is_list = isinstance(kind, LIST_TYPES + LIST_VIEW_TYPES)
    return kind.value_type if is_list and arrow.is_number(kind.value_type) else None


def vector_types(kind: pa.DataType) -> list[pa.DataType]:
    """The type itself if it is a vector's, or else those of the vectors inside its structs and lists."""
    kind = getattr(kind, "storage_type", kind)
    if element_type(kind) is not None:
        return [kind]
    return [found for at in range(kind.num_fields) for found in vector_types(kind.field(at).type)]


def unwrapped(array: pa.Array) -> pa.Array:
    """The vectors inside structs and lists of one element, of a type that has only one of `vector_types`."""
    array = getattr(array, "storage", array)
    if element_type(array.type) is not None or not vector_types(array.type):
        return array
    if pa.types.is_struct(array.type):
        return unwrapped(next(field for field in array.flatten() if vector_types(field.type)))
    array = without_views(array)
    counts = lengths(array)
    if (counts > 1).any():
        raise SeveralVectorsError
    return unwrapped(array.values.take(pa.array(_bounds(array)[:-1], mask=counts < 1)))


def is_spark(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == SPARK_FIELDS


def unpack(array: pa.Array) -> Vectors:
    """Spark's vectors must all be dense."""
    array = getattr(array, "storage", array)
    if pa.types.is_null(array.type):
        return Vectors(np.empty(0), np.zeros(len(array), np.int64), lengths(array))
    if is_spark(array.type):
        return unpack(array.field("values"))._replace(lengths=lengths(array))
    array = _as_lists(array) if arrow.is_bytes(array.type) else without_views(array)
    bounds = _bounds(array)
    values = arrow.to_numpy(array.values.slice(bounds[0], bounds[-1] - bounds[0]))
    return Vectors(values, bounds[:-1] - bounds[0], lengths(array))


def lengths(array: pa.Array) -> NDArray[np.int64]:
    """Of each row's vector."""
    array = getattr(array, "storage", array)
    if pa.types.is_null(array.type):
        return np.full(len(array), NULL_LENGTH)
    if is_spark(array.type):
        own = np.where(_is_sparse(array), arrow.to_numpy(array.field("size")), lengths(array.field("values")))
    elif isinstance(array.type, LIST_VIEW_TYPES):
        own = arrow.to_numpy(array.sizes)
    elif arrow.is_bytes(array.type):
        own = np.diff(_bounds(_as_lists(array)))
    else:
        own = np.diff(_bounds(array))
    if array.null_count:
        own = np.where(arrow.to_mask(array.is_null()), NULL_LENGTH, own)
    return np.nan_to_num(own, nan=NULL_LENGTH).astype(np.int64)


def without_views(array: pa.Array) -> pa.Array:
    """A list view, whose rows may overlap and lie in any order, as a list."""
    if not isinstance(array.type, LIST_VIEW_TYPES):
        return array
    bounds = arrow.from_numpy(offsets(np.maximum(lengths(array), 0)))
    return pa.LargeListArray.from_arrays(bounds.chunk(0), array.flatten(), mask=array.is_null())


def has_sparse_rows(array: pa.Array) -> bool:
    return is_spark(array.type) and bool(_is_sparse(array).any())


def sparse_rows(array: pa.Array, width: int) -> SparseMatrix:
    """Spark vectors as CSR. A row of another length holds one NaN."""
    fits = lengths(array) == width
    has_indices = fits & _is_sparse(array)
    counts = np.where(fits, lengths(array.field("values")), 1)
    indptr = offsets(counts)
    data = np.full(indptr[-1], np.nan)
    data[fits.repeat(counts)] = _flattened(array.field("values"), fits)
    indices = np.arange(indptr[-1]) - indptr[:-1].repeat(counts)
    indices[has_indices.repeat(counts)] = _flattened(array.field("indices"), has_indices)
    return sparse.from_stored({"data": data, "indices": indices, "indptr": indptr}, (len(array), width), by_rows=True)


def _as_lists(blobs: pa.Array) -> pa.Array:
    blobs = blobs.cast(pa.large_binary())
    validity, bounds, content = blobs.buffers()
    values = arrow.from_numpy(np.frombuffer(content or b"", np.uint8)).chunk(0)
    kind = pa.large_list(pa.uint8())
    return pa.Array.from_buffers(kind, len(blobs), [validity, bounds], offset=blobs.offset, children=[values])


def _flattened(lists: pa.Array, is_wanted: NDArray[np.bool_]) -> NDArray:
    return arrow.to_numpy(lists.filter(arrow.from_numpy(is_wanted).chunk(0)).flatten())


def _bounds(array: pa.Array) -> NDArray[np.int64]:
    """Where each list starts among the array's values, and where the last one ends."""
    if pa.types.is_fixed_size_list(array.type):
        return (np.arange(len(array) + 1) + array.offset) * array.type.list_size
    return arrow.to_numpy(array.offsets).astype(np.int64)


def _is_sparse(array: pa.Array) -> NDArray[np.bool_]:
    return arrow.to_numpy(array.field("type")) == SPARK_SPARSE
