"""Shards with declared types as one table."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.io.tables import casting, numerals, vectors
from umapcli.io.tables.shards import UNNAMED_INDEX, RowGroup, Shard, from_table
from umapcli.io.tables.table import MAX_HEAD_ROWS, Head, Table, head_rows_for
from umapcli.numerics import parallel, storage
from umapcli.types import Column

COLUMN_BATCH_ROWS = 1 << 16
# Enough to tell a vector column's width.
VECTOR_SAMPLE_ROWS = 64
# A batch of many columns costs some time for each, so it needs many rows.
BATCH_VALUES = 1 << 18
MIN_WIDE_BATCH_ROWS = 4096


class _PlacedGroup(NamedTuple):
    group: RowGroup
    shard: Shard
    start: int  # its first row's number in the table
    start_in_shard: int


class _Batch(NamedTuple):
    start: int  # its first row's number in the table
    n_rows: int
    arrays: list[pa.Array]  # with the types of their own shard


class TypedTable(Table):
    def __init__(self, shards: list[Shard]) -> None:
        self._groups = list(_place_groups(shards))
        self._types = _common_types(shards)
        self.index_names = [name for name in shards[0].index_names if name in self._types] if shards else []
        keys = [key for shard in shards for key in shard.keys if key not in self._types]
        self.key_names = frozenset(keys)
        self._types |= dict.fromkeys(keys, pa.string())
        self.names = list(self._types)
        self._head: Head | None = None
        self._columns: dict[str, Column] = {}

    def n_rows(self) -> int:
        return sum(placed.group.n_rows for placed in self._groups)

    def head(self) -> Head:
        self._head = self._head or self._read_head()
        return self._head

    def type_of(self, name: str) -> pa.DataType:
        return self._types[name]

    def column(self, name: str) -> Column:
        if name not in self._columns:
            kind = self._types[name]
            chunks = self._each_batch(lambda batch: casting.conform(batch.arrays[0], kind), [name], COLUMN_BATCH_ROWS)
            column = pa.chunked_array(chunks, kind)
            self._columns[name] = numerals.as_typed(column) if name in self.key_names else column
        return self._columns[name]

    def numbers(self, name: str) -> NDArray[np.float64]:
        return np.concatenate([_numbers_of(chunk) for chunk in self.column(name).chunks], dtype=np.float64)

    def sample_texts(self, name: str) -> list[str]:
        return self.head().present_texts(name) or numerals.sample(self.column(name), MAX_HEAD_ROWS)

    def sample_lengths(self, name: str) -> list[int]:
        for placed in self._groups:
            for batch in _read(placed, [name], VECTOR_SAMPLE_ROWS):
                lengths = vectors.lengths(vectors.unwrapped(batch.arrays[0]))
                if (lengths > 0).any():
                    return lengths[lengths > 0].tolist()
        return []

    def first_rows(self, names: list[str], count: int) -> Table:
        batch = next(_read(self._groups[0], names, count))
        return TypedTable([from_table(pa.Table.from_arrays(batch.arrays, names), "the first rows")])

    def fill(self, matrix: NDArray, names: list[str]) -> None:
        def fill_rows(batch: _Batch) -> None:
            rows = slice(batch.start, batch.start + batch.n_rows)
            matrix[rows] = np.array([_numbers_of(array) for array in batch.arrays], matrix.dtype).T
            storage.release_passed(matrix, rows)

        self._each_batch(fill_rows, names, max(MIN_WIDE_BATCH_ROWS, BATCH_VALUES // len(names)))

    def each_chunk(self, function: Callable[[pa.Array, int], None], name: str, size: int) -> None:
        self._each_batch(lambda batch: function(casting.without_views(batch.arrays[0]), batch.start), [name], size)

    def _each_batch[Result](self, function: Callable[[_Batch], Result], names: list[str], size: int) -> list[Result]:
        """Call on all threads."""
        by_group = parallel.each(lambda placed: list(map(function, _read(placed, names, size))), self._groups)
        return [result for results in by_group for result in results]

    def _read_head(self) -> Head:
        numeric = [name for name, kind in self._types.items() if arrow.is_number(kind)]
        textual = [name for name, kind in self._types.items() if arrow.is_text(kind) and name not in self.key_names]
        size = head_rows_for(len(self.names))
        blocks = []
        texts: dict[str, list[str]] = {name: [] for name in textual}
        for batch in (batch for placed in self._groups for batch in _read(placed, numeric + textual, size)):
            count = min(batch.n_rows, size - batch.start)
            columns = [_numbers_of(array)[:count] for array in batch.arrays[: len(numeric)]]
            blocks.append(np.array(columns, np.float64).reshape(len(numeric), count).T)
            for name, array in zip(textual, batch.arrays[len(numeric) :], strict=True):
                texts[name] += [text or "" for text in casting.conform(array[:count], self._types[name]).to_pylist()]
            if batch.start + count == size:
                break
        floats = {name for name in numeric if pa.types.is_floating(self._types[name])}
        return Head(numeric, np.vstack(blocks), texts, floats)


def _place_groups(shards: list[Shard]) -> Iterator[_PlacedGroup]:
    start = 0
    for shard in shards:
        shard_start = start
        for group in shard.groups:
            yield _PlacedGroup(group, shard, start=start, start_in_shard=start - shard_start)
            start += group.n_rows


def _read(placed: _PlacedGroup, names: list[str], size: int) -> Iterator[_Batch]:
    """Columns that the shard does not store are made up from its ranges and keys, or else are null."""
    shard = placed.shard
    stored = [name for name in names if name in shard.types]
    if not stored:
        arrays = [_unstored(shard, name, placed.start_in_shard, placed.group.n_rows) for name in names]
        yield _Batch(placed.start, placed.group.n_rows, arrays)
        return
    done = 0
    for batch in placed.group.read(stored, size):
        found = dict(zip(batch.schema.names, batch.columns, strict=True))
        first = placed.start_in_shard + done
        arrays = [found[name] if name in found else _unstored(shard, name, first, len(batch)) for name in names]
        yield _Batch(placed.start + done, len(batch), arrays)
        done += len(batch)
    if done != placed.group.n_rows:
        raise ValueError("it has fewer rows than its metadata says")


def _unstored(shard: Shard, name: str, first: int, count: int) -> pa.Array:
    if name in shard.ranges:
        values = shard.ranges[name][first : first + count]
        return arrow.from_numpy(np.arange(values.start, values.stop, values.step)).chunk(0)
    key = shard.keys.get(name)
    return pa.nulls(count) if key is None else pa.repeat(arrow.typed_value(key, pa.string()), count)


def _common_types(shards: list[Shard]) -> dict[str, pa.DataType]:
    """For each column, a type that holds the values of every shard."""
    declared: dict[str, list[pa.DataType]] = {}
    for shard in shards:
        for name, kind in (shard.types | dict.fromkeys(shard.ranges, pa.int64())).items():
            declared.setdefault(name, []).append(kind)
    if len(declared.get(UNNAMED_INDEX, shards)) < len(shards):
        del declared[UNNAMED_INDEX]
    return {name: casting.common_type(kinds) for name, kinds in declared.items()}


def _numbers_of(array: pa.Array) -> NDArray:
    if arrow.is_number(array.type):
        return arrow.to_numpy(array)
    return numerals.parse(casting.conform(array, pa.large_string())).values
