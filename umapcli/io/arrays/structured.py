"""A numpy array with named fields, as the table that it is."""

import math
from pathlib import Path

import pyarrow as pa
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.errors import InputError
from umapcli.io import tables
from umapcli.io.source import Source
from umapcli.options.reading import SelectOptions
from umapcli.types import REAL_KINDS, Column

# Real numbers, text, bytes and dates.
FIELD_KINDS = REAL_KINDS + "USM"


def open_table(path: Path, select: SelectOptions, records: NDArray) -> Source:
    names = records.dtype.names
    if not names or any(records.dtype[name].base.kind not in FIELD_KINDS for name in names):
        raise InputError(f"{path}: holds {records.dtype}, not real numbers. Save a numeric array.")
    records = records.reshape(-1)
    table = pa.Table.from_arrays([_as_column(records[name]) for name in names], list(names))
    source = tables.open_in_memory(table, select)
    source.path = path
    source.format = "structured NPY"
    return source


def _as_column(field: NDArray) -> Column:
    """A field with a shape of its own is a vector column."""
    values = arrow.from_numpy(field.reshape(-1))
    width = math.prod(field.shape[1:])
    if width == 0:
        return pa.chunked_array([pa.nulls(len(field))])
    return values if field.ndim == 1 else pa.chunked_array([pa.FixedSizeListArray.from_arrays(values.chunk(0), width)])
