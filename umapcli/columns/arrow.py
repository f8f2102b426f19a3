"""Between Arrow and numpy through their buffers: pyarrow's converters import pandas, which outlasts a small run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli.numerics.csr import narrowest
from umapcli.numerics.grouping import offsets


def from_numpy(values: NDArray) -> Any:
    """A chunked array from one-dimensional numbers, booleans or text."""
    if values.dtype.kind in "USOT":
        return from_strings([text if isinstance(text, bytes) else str(text).encode() for text in values.tolist()])
    if values.dtype.kind == "b":
        bits = pa.py_buffer(np.packbits(values, bitorder="little"))
        return pa.chunked_array([pa.Array.from_buffers(pa.bool_(), len(values), [None, bits])])
    if values.dtype.kind not in "iuf":
        return pa.chunked_array([pa.array(values)])
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    return pa.chunked_array(
        [pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])]
    )


def from_strings(encoded: Sequence[bytes]) -> Any:
    ends = offsets(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    kind = pa.string() if ends[-1] < 2**31 else pa.large_string()
    array = pa.Array.from_buffers(
        kind, len(encoded), [None, pa.py_buffer(narrowest(ends)), pa.py_buffer(b"".join(encoded))]
    )
    array.validate(full=True)
    return pa.chunked_array([array])


def to_numpy(array: Any) -> NDArray:
    """The numbers of an array or chunked array, with NaN for null."""
    if isinstance(array, pa.ChunkedArray):
        return np.concatenate([to_numpy(chunk) for chunk in array.chunks] or [np.empty(0)])
    if array.null_count or not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    dtype = np.dtype(array.type.to_pandas_dtype())
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def is_number(kind: Any) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    )


def is_text(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return any(test(kind) for test in (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view))


def is_bytes(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return any(test(kind) for test in (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary))


def as_text(column: Any) -> Any:
    """Bytes that are not UTF-8, such as UUIDs, become hexadecimal."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    try:
        return column.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        texts = [
            None if value is None else value.hex() if isinstance(value, bytes) else str(value)
            for value in column.to_pylist()
        ]
        return pa.chunked_array([texts], pa.large_string())


def to_bytes(columns: dict[str, Any]) -> NDArray[np.uint8]:
    """As an Arrow IPC stream, which keeps every type exactly and holds no pickles."""
    table, sink = pa.Table.from_arrays(list(columns.values()), list(columns)), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.unify_dictionaries().combine_chunks())
    return np.frombuffer(sink.getvalue(), np.uint8)


def from_bytes(stored: NDArray[np.uint8]) -> dict[str, Any]:
    table = pa.ipc.open_stream(pa.py_buffer(stored)).read_all()
    table.validate(full=True)
    return dict(zip(table.column_names, table.columns, strict=True))


def equal_to(column: Any, text: str) -> NDArray[np.bool_]:
    """Where a column has the value that a user typed."""
    import pyarrow.compute as pc

    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    for spelling in (text, text.removesuffix(".0")):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return pc.equal(column, pa.scalar(spelling).cast(column.type)).fill_null(False).to_numpy()
    return np.zeros(len(column), bool)


def content(column: Any) -> list[NDArray]:
    """A column's values as arrays that do not depend on how it is chunked, sliced or serialised."""
    if column.null_count == 0 and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return [to_numpy(column)]
    if column.null_count or column.type not in (pa.string(), pa.large_string()):
        return [np.frombuffer(repr(column.to_pylist()).encode(), np.uint8)]
    lengths, texts = [np.empty(0, np.int64)], [np.empty(0, np.uint8)]
    for chunk in filter(len, column.chunks):
        ends = np.frombuffer(chunk.buffers()[1], np.int32 if column.type == pa.string() else np.int64)
        ends = ends[chunk.offset : chunk.offset + len(chunk) + 1]
        lengths.append(np.diff(ends))
        texts.append(np.frombuffer(chunk.buffers()[2] or b"", np.uint8)[ends[0] : ends[-1]])
    return [np.concatenate(lengths), np.concatenate(texts)]
