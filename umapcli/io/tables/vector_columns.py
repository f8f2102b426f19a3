"""Finding the columns of a table that hold a vector in each row, and reading one as a matrix."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from umapcli.columns import arrow
from umapcli.io.source import LoadedMatrix
from umapcli.io.tables import text_vectors, vectors
from umapcli.io.tables.table import Table
from umapcli.io.tables.text_vectors import Spelling
from umapcli.numerics import storage

CHUNK_VALUES = 1 << 18
# With fewer of its first rows equally long, a column holds lists of things, such as tokens.
MIN_REGULAR_SHARE = 0.9
# Text with so few numbers may be a place, a shape, a colour or a box that describes the row.
MAX_DESCRIPTIVE_WIDTH = 4


class VectorColumn(NamedTuple):
    name: str
    width: int
    dtype: str
    is_regular: bool
    has_fractions: bool
    spelling: Spelling | None = None  # if it is stored as text
    is_cut_short: bool = False
    is_nested: bool = False  # in a struct, or in a list of one


def float_dtype(kinds: list[pa.DataType]) -> str:
    """A float type that holds them all exactly, and NaN for their nulls."""

    def is_narrow(kind: pa.DataType) -> bool:
        return kind == pa.float32() or (pa.types.is_primitive(kind) and kind.bit_width <= 16)

    return "float32" if all(map(is_narrow, set(kinds))) else "float64"


def find(table: Table, with_bytes: bool = False) -> list[VectorColumn]:
    """Those that have any values. `with_bytes` counts binary columns, which may hold packed bits."""
    head = table.head()
    names = [name for name in table.names if name not in head.numbers and name not in table.key_names]
    names = [name for name in names if with_bytes or not arrow.is_bytes(table.type_of(name))]
    table.read_ahead(as_typed=[name for name in head.texts if not head.present_texts(name)])
    found = (_from_text(table, name) if name in head.texts else _from_lists(table, name) for name in names)
    return [column for column in found if column]


def with_nested_lists(table: Table) -> list[str]:
    """The columns that have lists of numbers inside structs or other lists."""
    return [name for name in table.names if name not in table.head().numbers and _is_nested(table.type_of(name))]


def best(columns: list[VectorColumn], n_numeric: int) -> list[VectorColumn]:
    """Those with the best claim to be the matrix of a table that also has so many numeric columns.

    Lists win over text, and columns whose rows are equally long over ragged ones. Short text and nested vectors
    give way to a wider vector.
    """
    widest = max((column.width for column in columns if column.is_regular), default=0)

    def is_descriptive(column: VectorColumn) -> bool:
        is_short_text = column.spelling is not None and column.width <= MAX_DESCRIPTIVE_WIDTH
        return (is_short_text or column.is_nested) and column.width < widest

    columns = [column for column in columns if not is_descriptive(column)]
    regular = [column for column in columns if column.is_regular]
    lists = [column for column in regular if column.spelling is None]
    ragged = [column for column in columns if column.has_fractions or not n_numeric]
    return lists or regular or ragged


def load(table: Table, column: VectorColumn) -> LoadedMatrix:
    if any(map(vectors.is_spark, vectors.vector_types(table.type_of(column.name)))):
        chunks = list(map(vectors.unwrapped, table.column(column.name).chunks))
        if any(map(vectors.has_sparse_rows, chunks)):
            import scipy.sparse

            blocks = [vectors.sparse_rows(chunk, column.width) for chunk in chunks]
            return LoadedMatrix(scipy.sparse.vstack(blocks, format="csr"))
    matrix = storage.allocate((table.n_rows(), column.width), column.dtype)
    faults = {}

    def fill(chunk: pa.Array, start: int) -> None:
        chunk = vectors.unwrapped(chunk)
        found = text_vectors.unpack(chunk, column.spelling) if column.spelling else vectors.unpack(chunk)
        for row in np.flatnonzero(found.lengths != column.width).tolist():
            faults[start + row] = _describe_fault(column, found.lengths[row])
        rows = slice(start, start + len(chunk))
        matrix[rows] = found.dense(column.width)
        storage.release_passed(matrix, rows)

    table.each_chunk(fill, column.name, max(1, CHUNK_VALUES // column.width))
    return LoadedMatrix(matrix, faults=faults)


def _from_lists(table: Table, name: str) -> VectorColumn | None:
    kind = table.type_of(name)
    elements = [pa.uint8()] if arrow.is_bytes(kind) else list(map(vectors.element_type, vectors.vector_types(kind)))
    try:
        lengths = table.sample_lengths(name) if len(elements) == 1 else []
    except vectors.SeveralVectorsError:
        return None
    if not lengths:
        return None
    column = _with_lengths(name, lengths, float_dtype(elements), has_fractions=pa.types.is_floating(elements[0]))
    return column._replace(is_nested=_is_nested(kind))


def _is_nested(kind: pa.DataType) -> bool:
    return vectors.element_type(kind) is None and bool(vectors.vector_types(kind))


def _from_text(table: Table, name: str) -> VectorColumn | None:
    texts = table.head().present_texts(name) or table.sample_texts(name)
    sample = text_vectors.examine(texts)
    if sample is None:
        return None
    dtype = "float32" if sample.spelling.separator == text_vectors.BITS else "float64"
    column = _with_lengths(name, sample.lengths, dtype, sample.has_fractions)
    return column._replace(spelling=sample.spelling, is_cut_short=sample.is_cut_short)


def _with_lengths(name: str, lengths: list[int], dtype: str, has_fractions: bool) -> VectorColumn:
    width, count = Counter(lengths).most_common(1)[0]
    is_regular = count >= MIN_REGULAR_SHARE * len(lengths)
    return VectorColumn(name=name, width=width, dtype=dtype, is_regular=is_regular, has_fractions=has_fractions)


def _describe_fault(column: VectorColumn, length: int) -> str:
    found = "a null" if length == vectors.NULL_LENGTH else f"{length} values, not {column.width},"
    return f"{found} in column {column.name!r}"
