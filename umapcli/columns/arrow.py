"""Between Arrow and numpy through their buffers: pyarrow's converters import pandas, which outlasts a small run."""

import sys
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli.numerics.csr import narrowest
from umapcli.numerics.grouping import offsets
from umapcli.types import Column

# How R, pandas, databases and spreadsheets write a missing number, in lower case.
MISSING_MARKS = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n")
# Up to here a float64 holds every whole number.
MAX_EXACT_FLOAT = 2**53


def from_numpy(values: NDArray) -> Column:
    """From one-dimensional numbers, booleans or text."""
    if values.dtype.kind == "U":
        _check_code_points(values)
    if values.dtype.kind in "USOT":
        return from_strings([text if isinstance(text, bytes) else str(text).encode() for text in values.tolist()])
    if values.dtype.kind == "b":
        bits = pa.py_buffer(np.packbits(values, bitorder="little"))
        return pa.chunked_array([pa.Array.from_buffers(pa.bool_(), len(values), [None, bits])])
    if values.dtype.kind not in "iuf":
        return pa.chunked_array([pa.array(values)])
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.chunked_array([pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])])


def from_strings(encoded: Sequence[bytes]) -> Column:
    ends = offsets(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    ends = narrowest(ends)
    kind = pa.string() if ends.dtype == np.int32 else pa.large_string()
    array = pa.Array.from_buffers(kind, len(encoded), [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))])
    array.validate(full=True)
    return pa.chunked_array([array])


def from_codes(codes: NDArray) -> Column:
    """As int32, with null for -1."""
    return pa.chunked_array([with_nulls(from_numpy(np.maximum(codes, 0).astype(np.int32)).chunk(0), codes < 0)])


def from_numbers(numbers: NDArray[np.float64]) -> Column:
    """With null for NaN, and as integers if all are whole."""
    known = np.nan_to_num(numbers)
    are_whole = ((known == np.rint(known)) & (np.abs(known) < MAX_EXACT_FLOAT)).all()
    values = from_numpy(known.astype(np.int64) if are_whole else numbers)
    return pa.chunked_array([with_nulls(values.chunk(0), np.isnan(numbers))])


def with_nulls(values: pa.Array, is_missing: NDArray[np.bool_]) -> pa.Array:
    if is_missing.shape != (len(values),):
        raise ValueError("a column's mask does not fit its values")
    if not is_missing.any():
        return values
    validity = pa.py_buffer(np.packbits(~is_missing, bitorder="little"))
    return pa.Array.from_buffers(values.type, len(values), [validity, *values.buffers()[1:]])


def concatenated(columns: list[Column]) -> Column:
    """In a type that holds all their values as they are, which at worst is text."""
    kind = columns[0].type
    if len({column.type for column in columns}) > 1 or (pa.types.is_dictionary(kind) and not kind.ordered):
        columns = [decoded(column) for column in columns]
    try:
        tables = [pa.Table.from_arrays([column], ["values"]) for column in columns]
        return pa.concat_tables(tables, promote_options="permissive")["values"]
    except pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError:
        return pa.chunked_array([chunk for column in columns for chunk in as_text(column).chunks], pa.large_string())


def to_numpy(array: pa.Array | Column) -> NDArray:
    """The numbers of an array or chunked array, with NaN for null."""
    if isinstance(array, pa.ChunkedArray):
        return np.concatenate([to_numpy(chunk) for chunk in array.chunks] or [np.empty(0)])
    if array.null_count or not _is_plain_number(array.type):
        array = array.cast(pa.float64(), safe=False)
    dtype = np.dtype(array.type.to_pandas_dtype())
    if len(array) == 0:
        return np.empty(0, dtype)
    validity, data = array.buffers()
    values = np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    return np.where(_unpack_bitmap(validity, array), values, np.nan) if array.null_count else values


def to_mask(column: pa.Array | Column) -> NDArray[np.bool_]:
    """Where a boolean column is true. A null is not."""
    return to_numpy(column.cast(pa.uint8())) == 1


def is_number(kind: pa.DataType) -> bool:
    return _is_plain_number(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind)


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_bytes(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    is_variable = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)
    return is_variable or pa.types.is_fixed_size_binary(kind)


def decoded(column: Column) -> Column:
    """With a dictionary's values in place of its codes."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def as_text(column: Column) -> Column:
    """Bytes that are not UTF-8, such as UUIDs, become hexadecimal."""
    column = decoded(column)
    try:
        return column.cast(pa.large_string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return pa.chunked_array([[_spell(value) for value in column.to_pylist()]], pa.large_string())


def as_numbers(column: Column) -> NDArray[np.float64] | None:
    """Numbers, or text that is numbers and marks for missing ones, which become NaN. None for anything else."""
    column = decoded(column)
    if is_number(column.type):
        return to_numpy(column).astype(np.float64, copy=False)
    if not is_text(column.type):
        return None
    import pyarrow.compute as pc

    texts = pc.utf8_trim_whitespace(as_text(column))
    is_present = without_missing_marks(texts).is_valid()
    try:
        present = to_numpy(texts.filter(is_present).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    numbers = np.full(len(column), np.nan)
    numbers[to_mask(is_present)] = present
    return numbers if len(present) else None


def without_missing_marks(texts: Column) -> Column:
    """With null in place of each."""
    import pyarrow.compute as pc

    marks = from_strings([mark.encode() for mark in MISSING_MARKS]).cast(texts.type)
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), marks.chunk(0)), pa.nulls(1, texts.type)[0], texts)


def to_bytes(columns: dict[str, Column]) -> NDArray[np.uint8]:
    """As an Arrow IPC stream, which keeps every type exactly and holds no pickles."""
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.unify_dictionaries().combine_chunks())
    return np.frombuffer(sink.getvalue(), np.uint8)


def from_bytes(stored: NDArray[np.uint8]) -> dict[str, Column]:
    table = pa.ipc.open_stream(pa.py_buffer(stored)).read_all()
    table.validate(full=True)
    return dict(zip(table.column_names, table.columns, strict=True))


def equal_to(column: Column, text: str) -> NDArray[np.bool_]:
    """Where a column has the value that a user typed."""
    import pyarrow.compute as pc

    column = as_text(column) if is_text(column.type) else decoded(column)
    for spelling in (text, text.removesuffix(".0")):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return to_mask(pc.equal(column, typed_value(spelling, column.type)))
    return np.zeros(len(column), bool)


def typed_value(text: str, kind: pa.DataType) -> pa.Scalar:
    """Raises ArrowInvalid if the text is no value of that type."""
    return from_strings([text.encode(errors="surrogateescape")]).cast(kind)[0]


def content(column: Column) -> list[NDArray]:
    """A column's values as arrays that do not depend on how it is chunked, sliced or serialised."""
    if column.null_count == 0 and _is_plain_number(column.type):
        return [to_numpy(column)]
    if column.null_count or column.type not in (pa.string(), pa.large_string()):
        return [np.frombuffer(repr(_as_list(column)).encode(), np.uint8)]
    offset_type = np.int32 if column.type == pa.string() else np.int64
    lengths = [np.empty(0, np.int64)]
    texts = [np.empty(0, np.uint8)]
    for chunk in filter(len, column.chunks):
        _, offset_buffer, text_buffer = chunk.buffers()
        ends = np.frombuffer(offset_buffer, offset_type)[chunk.offset : chunk.offset + len(chunk) + 1]
        lengths.append(np.diff(ends))
        texts.append(np.frombuffer(text_buffer or b"", np.uint8)[ends[0] : ends[-1]])
    return [np.concatenate(lengths), np.concatenate(texts)]


def _as_list(column: Column) -> list:
    """Arrow is slow to list a dictionary's values one by one."""
    return (decoded(column) if is_text(column.type) else column).to_pylist()


def _check_code_points(texts: NDArray) -> None:
    """numpy trusts those that it has read from a file."""
    code_points = np.ascontiguousarray(texts).view(f"{texts.dtype.byteorder}u4")
    if code_points.max(initial=0) > sys.maxunicode:
        raise ValueError("its text is not Unicode")


def _is_plain_number(kind: pa.DataType) -> bool:
    """Whether numpy lays it out as Arrow does."""
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _unpack_bitmap(bitmap: pa.Buffer, array: pa.Array) -> NDArray[np.bool_]:
    first_byte, first_bit = divmod(array.offset, 8)
    packed = np.frombuffer(bitmap, np.uint8)[first_byte:]
    return np.unpackbits(packed, count=first_bit + len(array), bitorder="little")[first_bit:].view(bool)


def _spell(value: object) -> str | None:
    if value is None:
        return None
    return value.hex() if isinstance(value, bytes) else str(value)
