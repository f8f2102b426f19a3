"""One Parquet or Arrow file, or a table in memory, as groups of rows that can be read apart."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from umapcli.errors import InputError
from umapcli.io.formats import format_of, translating
from umapcli.io.tables.listing import Listing
from umapcli.io.tables.table import check_distinct

READ_BUFFER_BYTES = 1 << 20
# A table in memory is shared among the threads in groups of about this many values, counting a narrow row as wider.
GROUP_VALUES = 1 << 22
MIN_GROUP_WIDTH = 64
UNNAMED_INDEX = "__index_level_0__"


class RowGroup(NamedTuple):
    n_rows: int
    read: Callable[[list[str], int], Iterable[pa.RecordBatch]]  # those columns, at most so many rows at a time


class Shard(NamedTuple):
    types: dict[str, pa.DataType]  # of the stored columns
    groups: list[RowGroup]
    index_names: list[str]  # of pandas' index
    ranges: dict[str, range]  # an index that pandas describes instead of storing it
    keys: Mapping[str, str | None]  # values that hold for all of its rows


def from_table(table: pa.Table, place: Path | str) -> Shard:
    """`place` is for messages."""
    size = max(1, GROUP_VALUES // max(table.num_columns, MIN_GROUP_WIDTH))

    def read(rows: pa.Table, names: list[str], batch_rows: int) -> list[pa.RecordBatch]:
        return rows.select(names).to_batches(batch_rows)

    slices = [table.slice(start, size) for start in range(0, table.num_rows, size)]
    return _describe(table.schema, [RowGroup(rows.num_rows, partial(read, rows)) for rows in slices], place)


def from_file(path: Path) -> Shard:
    return _from_arrow(path) if format_of(path) == "Arrow" else _from_parquet(path)


def from_listing(listing: Listing) -> list[Shard]:
    """Those that have rows. Unless a manifest vouches for them, they must have the same columns."""
    shards: list[Shard] = []
    for member in listing.members:
        with translating(member.path):
            shard = from_file(member.path)._replace(keys=member.keys)
        if not shard.groups:
            continue
        differing = _data_names(shard) ^ _data_names(shards[0]) if shards else set()
        if differing and not member.may_lack_columns:
            raise InputError(
                f"{member.path}: column {min(differing)!r} is in only some shards. Keep one table in a folder."
            )
        shards.append(shard)
    return shards


def _data_names(shard: Shard) -> set[str]:
    return set(shard.types) - {UNNAMED_INDEX, *shard.index_names}


def _from_arrow(path: Path) -> Shard:
    # Arrow takes a name that is not UTF-8 only as bytes.
    mapped = pa.memory_map(os.fsencode(path))
    is_stream = mapped.read_at(6, 0) != b"ARROW1"
    table = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(mapped).read_all()
    table.validate(full=True)
    return from_table(table, path)


def _from_parquet(path: Path) -> Shard:
    import pyarrow.parquet as pq

    with pa.OSFile(os.fsencode(path)) as file:
        parquet = pq.ParquetFile(file)
        metadata = parquet.metadata
        schema = parquet.schema_arrow

    def read(group: int, names: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        with translating(path), pa.OSFile(os.fsencode(path)) as file:
            parquet = pq.ParquetFile(
                file,
                metadata=metadata,
                buffer_size=READ_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            yield from parquet.iter_batches(batch_rows, [group], names, use_threads=metadata.num_row_groups == 1)

    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return _describe(schema, [RowGroup(size, partial(read, group)) for group, size in enumerate(sizes) if size], path)


def _describe(schema: pa.Schema, groups: list[RowGroup], place: Path | str) -> Shard:
    check_distinct(schema.names, place)
    types = dict(zip(schema.names, schema.types, strict=True))
    n_rows = sum(group.n_rows for group in groups)
    index_names = []
    ranges = {}
    for level in json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", []):
        if isinstance(level, str):
            index_names += [level] if level in types else []
            continue
        name = UNNAMED_INDEX if level["name"] is None else str(level["name"])
        values = range(level["start"], level["stop"], level["step"])
        is_default = name == UNNAMED_INDEX and values == range(n_rows)
        # Tools that filter a table pass its description on unchanged.
        if not is_default and len(values) == n_rows and name not in types:
            index_names.append(name)
            ranges[name] = values
    return Shard(types=types, groups=groups, index_names=index_names, ranges=ranges, keys={})
