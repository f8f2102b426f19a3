"""Parquet and Arrow files, or folders of them, as one table that can be read a piece at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from umapcli.columns.categories import natural_key
from umapcli.errors import InputError
from umapcli.io.formats import SUFFIXES, format_of, suffix_of, translating

READ_BUFFER_BYTES = 1 << 20


class RowGroup(NamedTuple):
    n_rows: int
    batches: Callable[[list[str], int], Iterable[Any]]  # record batches of those columns, of at most so many rows
    keys: dict[str, str]  # from folders named KEY=VALUE


class ChunkedTable(NamedTuple):
    schema: Any
    pieces: list[RowGroup]


def from_table(table: Any) -> ChunkedTable:
    piece_rows = max(1, (1 << 22) // max(table.num_columns, 64))
    parts = [table.slice(start, piece_rows) for start in range(0, table.num_rows, piece_rows)]
    return ChunkedTable(table.schema, [RowGroup(part.num_rows, partial(_table_batches, part), {}) for part in parts])


def from_file(path: Path) -> ChunkedTable:
    if format_of(path) == "Arrow":
        mapped = pa.memory_map(str(path))
        is_stream = mapped.read_at(6, 0) != b"ARROW1"
        table = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(mapped).read_all()
        table.validate(full=True)
        return from_table(table)
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow

    def batches(group: int, columns: list[str], size: int) -> Iterator[Any]:
        options = {"buffer_size": READ_BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
        with translating(path), pq.ParquetFile(path, metadata=metadata, **options) as file:
            yield from file.iter_batches(size, [group], columns, use_threads=metadata.num_row_groups == 1)

    groups = range(metadata.num_row_groups)
    return ChunkedTable(
        schema, [RowGroup(metadata.row_group(group).num_rows, partial(batches, group), {}) for group in groups]
    )


def shards_in(folder: Path) -> list[Path]:
    """In natural order, so 2 comes before 10. Markers, hidden files and our own outputs are not shards."""
    shards = [
        Path(root, name)
        for root, _, names in _walk(folder)
        for name in names
        if not name.startswith((".", "_")) and ".umap." not in name
        if SUFFIXES.get(suffix_of(Path(name))) in ("Parquet", "Arrow")
    ]
    return sorted(shards, key=lambda shard: [natural_key(part) for part in shard.relative_to(folder).parts])


def from_folder(folder: Path, shards: list[Path]) -> ChunkedTable:
    schema, pieces = None, []
    for shard in shards:
        with translating(shard):
            own = from_file(shard)
        if not any(piece.n_rows for piece in own.pieces) and (schema is not None or shard != shards[-1]):
            continue
        schema = own.schema if schema is None else schema
        if differing := sorted({*own.schema.names} ^ {*schema.names}):
            raise InputError(f"{shard}: column {differing[0]!r} is in only some shards. Keep one table in a folder.")
        keys = dict(unquote(part).split("=", 1) for part in shard.relative_to(folder).parts[:-1] if "=" in part)
        pieces += [piece._replace(keys=keys) for piece in own.pieces]
    return ChunkedTable(schema, pieces)


def _walk(folder: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    def fail(error: OSError) -> None:
        raise error

    for root, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if "=" in name or not name.startswith((".", "_"))]
        yield root, folders, names


def _table_batches(table: Any, columns: list[str], size: int) -> list[Any]:
    return table.select(columns).to_batches(size)
