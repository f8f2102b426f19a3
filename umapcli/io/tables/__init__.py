"""Tables: Parquet, Arrow, JSON Lines and delimited text, as one file, a folder of shards, or in memory.

A `Table` gives columns, whatever holds them. `TableSource` decides which of them are the matrix and the ids.
"""

from pathlib import Path

import pyarrow as pa

from umapcli.io.source import Source
from umapcli.io.tables import folders, shards
from umapcli.io.tables.source import TableSource
from umapcli.io.tables.typed import TypedTable
from umapcli.options.reading import SelectOptions


def open_file(path: Path, select: SelectOptions, format_name: str) -> Source:
    """`format_name` is what `formats.format_of` says."""
    if format_name == "text":
        from umapcli.io.tables.text import TextTable

        source = TableSource(path, select, TextTable(path, select), "CSV")
        source.format_options = ("use", "header", "skip_lines", "decimal")
        return source
    if format_name == "JSON Lines":
        from umapcli.io.tables import json_lines

        shard = shards.from_table(json_lines.read(path), path)
    else:
        shard = shards.from_file(path)
    return TableSource(path, select, TypedTable([shard]), format_name)


def open_folder(path: Path, select: SelectOptions) -> Source | None:
    """None if the folder holds no table."""
    listing = folders.list_folder(path)
    if not listing.members:
        return None
    table = TypedTable(shards.from_listing(listing))
    return TableSource(path, select, table, "table shards", listing.files())


def open_in_memory(table: pa.Table, select: SelectOptions) -> Source:
    return TableSource(None, select, TypedTable([shards.from_table(table, "data")]), "table")
