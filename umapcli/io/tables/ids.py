"""Which columns of a table name its rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from umapcli.columns import arrow
from umapcli.columns.arrow import MAX_EXACT_FLOAT
from umapcli.columns.names import is_acquisition_time
from umapcli.io.tables import numerals, text_vectors, vector_columns, whole_numbers
from umapcli.io.tables.table import Table
from umapcli.io.tables.whole_numbers import ID_NAME, INDEX_NAME
from umapcli.types import Column

# Between the levels of an index that names the rows only as a whole.
LEVEL_SEPARATOR = "_"
# Text with more words than this, on average, is prose.
MAX_WORDS_IN_NAME = 3
# Up to here Python counts distinct values faster than Arrow's functions load.
MAX_ROWS_COUNTED_IN_PYTHON = 20_000


def find(table: Table, embedded: set[str]) -> list[str]:
    """One column, the levels of an index, or none. The values of `embedded` columns make none of them the ids."""
    scalars = _possible_names(table)
    called_id = [name for name in scalars if name.lower() == "id" and not _has_fractions(table, name)]
    if called_id:
        return called_id[:1]
    if not all(map(INDEX_NAME.fullmatch, table.index_names)):
        return _naming_levels(table)
    # In PLINK's files, FID names the family.
    named = sorted(filter(ID_NAME.fullmatch, scalars), key=lambda name: name.endswith("FID"))
    found = _first_unique(table, named)
    if not found and len(table.index_names) > 1:
        return _naming_levels(table)
    found = found or _first_unique(table, [*table.index_names, *filter(INDEX_NAME.fullmatch, scalars)])
    return found or next(_by_values(table, embedded), [])


def find_for_features(table: Table) -> list[str]:
    """In a table whose rows are features, and whose other columns may be called anything. Names may repeat."""
    head = table.head()
    first = table.names[0]
    if table.index_names:
        return table.index_names[:1]
    if first in head.texts:
        return [first]
    is_named = bool(ID_NAME.fullmatch(first) or INDEX_NAME.fullmatch(first)) and first not in head.fractional
    if is_named or first in whole_numbers.find_ids(table, list(head.numbers)).evident:
        return _first_unique(table, [first])
    return _first_unique(table, list(head.texts))


def likely_columns(table: Table) -> list[str]:
    """The columns that `find` may ask for."""
    named = [name for name in _possible_names(table) if ID_NAME.fullmatch(name) or INDEX_NAME.fullmatch(name)]
    texts = [name for name, values in table.head().texts.items() if _could_be_names(values)]
    return [*table.index_names, *named, *texts, *whole_numbers.suspected_ids(table, plain_numeric_names(table))]


def plain_numeric_names(table: Table) -> list[str]:
    """The numeric columns that only their values could make ids."""
    others = whole_numbers.excluded_by_name(table).union(table.index_names)
    return [name for name in table.head().numbers if name not in others and not is_acquisition_time(name)]


def read(table: Table, names: list[str]) -> tuple[str, Column]:
    """The name and the values of the ids that those columns make."""
    is_unnamed = any(not name or name.startswith(("__index", "Unnamed")) for name in names)
    title = "id" if is_unnamed else LEVEL_SEPARATOR.join(names)
    if len(names) == 1:
        return title, table.column(names[0])
    import pyarrow.compute as pc

    levels = [arrow.as_text(table.column(name)) for name in names]
    separator = arrow.typed_value(LEVEL_SEPARATOR, pa.large_string())
    return title, pc.binary_join_element_wise(*levels, separator, null_handling="replace")


def _possible_names(table: Table) -> list[str]:
    """The columns that a name can make the ids: neither fractions nor nested values."""
    head = table.head()

    def is_scalar(name: str) -> bool:
        kind = table.type_of(name)
        return not pa.types.is_nested(getattr(kind, "storage_type", kind)) and not pa.types.is_null(kind)

    names = [name for name in table.names if name not in head.fractional and name not in table.key_names]
    return [name for name in names if name in head.numbers or is_scalar(name)]


def _naming_levels(table: Table) -> list[str]:
    levels = table.index_names
    return levels if len(levels) == 1 else _first_unique(table, levels) or levels


def _by_values(table: Table, embedded: set[str]) -> Iterator[list[str]]:
    """The columns without repeats that could name the rows, best first."""
    head = table.head()
    first = table.names[0]
    texts = [name for name, values in head.texts.items() if _could_be_names(values)]
    # Prose beside a vector is what was embedded, not its name.
    is_name = first in texts and not (_is_prose(head.texts[first]) and vector_columns.find(table))
    if is_name and _is_unique(table, first):
        yield [first]
    numeric = [name for name in plain_numeric_names(table) if name not in embedded]
    numbered = _first_unique(table, whole_numbers.find_ids(table, numeric).evident)
    if first in numbered:
        yield [first]
    short = [name for name in texts if not _is_prose(head.texts[name])]
    table.read_ahead(as_typed=short)
    unique = [name for name in short if _is_unique(table, name)]
    if len(unique) == 1:
        yield unique
    if numbered:
        yield numbered


def _could_be_names(texts: list[str]) -> bool:
    if not all(texts) or len(set(texts)) < len(texts) or text_vectors.examine(texts):
        return False
    return not numerals.are_numbers(texts) or numerals.are_digits(texts)


def _has_fractions(table: Table, name: str) -> bool:
    """On all rows."""
    return pa.types.is_floating(table.type_of(name)) and not whole_numbers.is_whole(table, name)


def _is_prose(texts: list[str]) -> bool:
    return sum(len(text.split()) for text in texts) > MAX_WORDS_IN_NAME * len(texts)


def _first_unique(table: Table, names: list[str]) -> list[str]:
    unique = (name for name in names if _is_unique(table, name))
    return next(([name] for name in unique if name in table.index_names or not _has_fractions(table, name)), [])


def _is_unique(table: Table, name: str) -> bool:
    head = table.head()
    first_values = head.numbers[name].tolist() if name in head.numbers else head.texts.get(name, [])
    # Long ids that differ may be equal as floats.
    is_exact = name not in head.numbers or np.abs(head.numbers[name]).max(initial=0) < MAX_EXACT_FLOAT
    if is_exact and len(set(first_values)) < len(first_values):
        return False
    column = table.column(name)
    if column.null_count:
        return False
    if pa.types.is_integer(column.type):
        return bool(np.diff(np.sort(arrow.to_numpy(column))).all())
    if len(column) <= MAX_ROWS_COUNTED_IN_PYTHON:
        return len(set(column.to_pylist())) == len(column)
    return len(arrow.as_text(column).unique()) == len(column)
