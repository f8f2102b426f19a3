"""Taking rows of a stored awkward array, without the awkward library.

Such an array is a tree of nodes, its form, and a flat buffer for each part of each node.
"""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.grouping import offsets
from umapcli.types import JsonDict

type RowNumbers = NDArray[np.int64]
# Gives a buffer by its name.
type BufferReader = Callable[[str], NDArray]
type NamedBuffers = Iterator[tuple[str, NDArray]]


def take_rows(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    """The buffers that hold only these rows, under the same form. An unknown node raises NotImplementedError."""
    if form["class"] not in _TAKERS:
        raise NotImplementedError(form["class"])
    return _TAKERS[form["class"]](form, rows, read)


def _buffer_name(form: JsonDict, part: str) -> str:
    return f"{form['form_key']}-{part}"


def _ranges(starts: RowNumbers, lengths: RowNumbers) -> RowNumbers:
    """`length` numbers from each start, one run after another."""
    return np.repeat(starts - offsets(lengths)[:-1], lengths) + np.arange(lengths.sum())


def _numbers(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    name = _buffer_name(form, "data")
    width = int(np.prod(form.get("inner_shape", [])))
    yield name, read(name).ravel()[_ranges(rows * width, np.full(len(rows), width))]


def _equal_lists(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    size = form["size"]
    yield from take_rows(form["content"], _ranges(rows * size, np.full(len(rows), size)), read)


def _lists(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    name = _buffer_name(form, "offsets")
    stored = read(name)
    bounds = stored.astype(np.int64)
    lengths = bounds[rows + 1] - bounds[rows]
    yield name, offsets(lengths).astype(stored.dtype)
    yield from take_rows(form["content"], _ranges(bounds[rows], lengths), read)


def _records(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    fields = form["contents"]
    for field in fields.values() if isinstance(fields, dict) else fields:
        yield from take_rows(field, rows, read)


def _indexed(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    """A negative index marks a missing value."""
    name = _buffer_name(form, "index")
    index = read(name)[rows]
    is_present = index >= 0
    used, index[is_present] = np.unique(index[is_present], return_inverse=True)
    yield name, index
    yield from take_rows(form["content"], used.astype(np.int64), read)


def _unmasked(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    yield from take_rows(form["content"], rows, read)


def _byte_masked(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    name = _buffer_name(form, "mask")
    yield name, read(name)[rows]
    yield from take_rows(form["content"], rows, read)


def _bit_masked(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    name = _buffer_name(form, "mask")
    order: Literal["little", "big"] = "little" if form["lsb_order"] else "big"
    bits = np.unpackbits(read(name), bitorder=order)
    yield name, np.packbits(bits[rows], bitorder=order)
    yield from take_rows(form["content"], rows, read)


def _union(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    tags = read(_buffer_name(form, "tags"))[rows]
    index = read(_buffer_name(form, "index"))[rows]
    for tag, content in enumerate(form["contents"]):
        has_tag = tags == tag
        yield from take_rows(content, index[has_tag].astype(np.int64), read)
        index[has_tag] = np.arange(has_tag.sum())
    yield _buffer_name(form, "tags"), tags
    yield _buffer_name(form, "index"), index


def _nothing(form: JsonDict, rows: RowNumbers, read: BufferReader) -> NamedBuffers:
    yield from ()


# anndata packs an array before storing it, which leaves only these kinds of node.
_TAKERS = {
    "NumpyArray": _numbers,
    "RegularArray": _equal_lists,
    "ListOffsetArray": _lists,
    "RecordArray": _records,
    "IndexedArray": _indexed,
    "IndexedOptionArray": _indexed,
    "UnmaskedArray": _unmasked,
    "ByteMaskedArray": _byte_masked,
    "BitMaskedArray": _bit_masked,
    "UnionArray": _union,
    "EmptyArray": _nothing,
}
