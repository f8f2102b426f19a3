"""JSON Lines: an object on each line. A field of a nested object becomes the column `outer.inner`."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json

from umapcli.columns import arrow
from umapcli.errors import InputError
from umapcli.io import delimited
from umapcli.io.tables import blocks
from umapcli.types import JsonDict

BLOCK_BYTES = 4 << 20
# The column of a file whose lines are bare arrays.
VECTOR = "vector"
# Arrow rounds a whole number from here on to a float.
INTEGER_LIMIT = 2.0**63


def read(path: Path) -> pa.Table:
    try:
        tables = blocks.parse_all(_parse_block, blocks.of_lines(path, 0, BLOCK_BYTES))
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowInvalid, pa.ArrowTypeError, blocks.IrregularTextError:
        table = _read_line_by_line(path)
    return _unwrapped(table)


def _unwrapped(table: pa.Table) -> pa.Table:
    """Embedding services answer with a list of one vector, or of one object that holds it."""
    for position, field in enumerate(table.schema):
        if pa.types.is_list(field.type) and pa.types.is_nested(field.type.value_type):
            import pyarrow.compute as pc

            lists = table.column(position)
            if pc.list_value_length(lists).drop_null().unique().to_pylist() == [1]:
                elements = pc.list_element(lists, arrow.typed_value("0", pa.int64()))
                return _unwrapped(_without_structs(table.set_column(position, field.name, elements)))
    return table


def _without_structs(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _parse_block(block: bytes) -> pa.Table:
    # Arrow cannot make a row of `null`, and does not always say so.
    if not block.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        raise blocks.IrregularTextError
    table = _parse_as(block, schema=None)
    as_typed = pa.schema([field.with_type(_without_times(field.type)) for field in table.schema])
    if as_typed != table.schema:
        table = _parse_as(block, as_typed)
    table.validate(full=True)
    table = _without_structs(table)
    floats = (column for column in table.columns if pa.types.is_floating(column.type))
    if any((np.abs(arrow.to_numpy(column)) >= INTEGER_LIMIT).any() for column in floats):
        raise blocks.IrregularTextError
    return table


def _parse_as(block: bytes, schema: pa.Schema | None) -> pa.Table:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    return pyarrow.json.read_json(pa.BufferReader(block), reading, pyarrow.json.ParseOptions(explicit_schema=schema))


def _without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow takes any text that looks like a date for a timestamp."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _read_line_by_line(path: Path) -> pa.Table:
    """For what Arrow does not take: fields of mixed types, huge integers, bare arrays, and lines to be refused."""
    rows = [dict(_flattened(row)) for row in _objects(path)]
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: _to_array([row.get(name) for row in rows]) for name in names})


def _objects(path: Path) -> Iterator[JsonDict]:
    for number, text in delimited.read_lines(path):
        if text.isspace():
            continue
        try:
            value = json.loads(text)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}: line {number} is not JSON ({error.msg.lower()}). Write one whole object on each line."
            ) from error
        if isinstance(value, list) and not any(isinstance(element, dict) for element in value):
            value = {VECTOR: value}
        if not isinstance(value, dict):
            raise InputError(f"{path}: line {number} is not a JSON object. Write one whole object on each line.")
        yield value


def _flattened(row: JsonDict, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _to_array(values: list[object]) -> pa.Array:
    """Values that share no type become text."""
    try:
        return pa.array(values)
    except pa.ArrowInvalid, pa.ArrowTypeError, OverflowError, UnicodeEncodeError:
        return pa.array([None if value is None else _spell(value) for value in values])


def _spell(value: object) -> str:
    """JSON allows half of an emoji, where a text was cut. UTF-8 does not, so it stays an escape."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else json.dumps(value)
