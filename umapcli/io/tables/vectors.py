"""Arrow columns that hold a vector in each row: lists of every kind, tensors and Spark vectors."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.io import sparse
from umapcli.numerics.grouping import offsets

SPARK_FIELDS = ["type", "size", "indices", "values"]
SPARK_SPARSE = 0


def element_type(kind: Any) -> Any | None:
    """The type of a vector column's numbers; None for any other column."""
    kind = getattr(kind, "storage_type", kind)
    if is_spark(kind):
        return pa.float64()
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return kind.value_type if is_list and arrow.is_number(kind.value_type) else None


def is_spark(kind: Any) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == SPARK_FIELDS


def lengths(array: Any) -> NDArray[np.int64]:
    """Of each row's vector; -1 for a null."""
    if is_spark(array.type):
        own = np.where(_is_sparse(array), arrow.to_numpy(array.field("size")), lengths(array.field("values")))
    else:
        own = np.diff(_starts(array))
    return np.where(_is_null(array), -1, own).astype(np.int64)


def dense_rows(array: Any, width: int) -> NDArray:
    """(rows, width). A row of another length is all NaN."""
    starts, fits = _starts(array), lengths(array) == width
    values = arrow.to_numpy(getattr(array, "storage", array).values.slice(starts[0], starts[-1] - starts[0]))
    if fits.all():
        return values.reshape(len(array), width)
    block = np.full((len(array), width), np.nan)
    block[fits] = values[(starts[:-1] - starts[0])[fits, None] + np.arange(width)]
    return block


def has_sparse_rows(array: Any) -> bool:
    return is_spark(array.type) and bool(_is_sparse(array).any())


def sparse_rows(array: Any, width: int) -> Any:
    """Spark vectors as CSR. A row of another length holds one NaN."""
    fits, is_sparse, values = lengths(array) == width, _is_sparse(array), array.field("values")
    counts = np.where(fits, lengths(values), 1)
    indptr, in_fitting_row = offsets(counts), fits.repeat(counts)
    data, indices = np.full(indptr[-1], np.nan), np.arange(indptr[-1]) - indptr[:-1].repeat(counts)
    data[in_fitting_row] = arrow.to_numpy(values.filter(fits).flatten())
    indices[(fits & is_sparse).repeat(counts)] = arrow.to_numpy(
        array.field("indices").filter(fits & is_sparse).flatten()
    )
    return sparse.from_stored({"data": data, "indices": indices, "indptr": indptr}, (len(array), width), by_rows=True)


def _starts(array: Any) -> NDArray[np.int64]:
    array = getattr(array, "storage", array)
    if pa.types.is_fixed_size_list(array.type):
        return (np.arange(len(array) + 1) + array.offset) * array.type.list_size
    return arrow.to_numpy(array.offsets).astype(np.int64)


def _is_null(array: Any) -> NDArray[np.bool_]:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else np.zeros(len(array), bool)


def _is_sparse(array: Any) -> NDArray[np.bool_]:
    return arrow.to_numpy(array.field("type")) == SPARK_SPARSE
