"""Tables: Parquet, Arrow and text, as one file, a folder of shards, or in memory."""

from pathlib import Path

import pyarrow as pa

from umapcli.io.source import Source
from umapcli.io.tables import chunks
from umapcli.io.tables.table import TableSource
from umapcli.options.reading import SelectOptions


def open_file(path: Path, select: SelectOptions, format_name: str) -> Source:
    """`format_name` is what `formats.format_of` says."""
    if format_name != "text":
        return TableSource(path, select, chunks.from_file(path), format_name)
    from umapcli.io.tables import text

    table, notes = text.read_table(path, select)
    source = TableSource(path, select, chunks.from_table(table), "CSV", notes)
    source.format_options = ("use", "header", "skip_lines", "decimal")
    return source


def open_folder(path: Path, select: SelectOptions) -> Source | None:
    """None if the folder holds no table."""
    shards = chunks.shards_in(path)
    return TableSource(path, select, chunks.from_folder(path, shards), "table shards") if shards else None


def open_in_memory(table: pa.Table, select: SelectOptions) -> Source:
    return TableSource(None, select, chunks.from_table(table), "table")
