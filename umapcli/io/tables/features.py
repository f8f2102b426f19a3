"""Which of a table's scalar columns are features, and what is in doubt about that."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from umapcli.columns.names import is_acquisition_time
from umapcli.io.tables import codes, ids, numerals, whole_numbers
from umapcli.io.tables.table import Table

# Tables of counts describe their genes with these, beside their samples.
GENE_ANNOTATION = re.compile(
    r"chr(om(osome)?)?|start|end|stop|strand|width|((gene|transcript)[ _.]?)?length|entrez.*|gene[ _.]?id", re.I
)


class Selection(NamedTuple):
    names: list[str]
    unreadable: list[str]  # other columns of numbers: stored as text, or with a word among them
    possible_codes: list[str]  # other columns of whole numbers, which may or may not measure something
    nested: tuple[str, ...] = ()  # columns with lists of numbers that are not one vector a row

    @property
    def doubtful(self) -> list[str]:
        return [*self.unreadable, *self.possible_codes, *self.nested]


def select(table: Table, reserved: set[str]) -> Selection:
    """The numeric columns that measure something."""
    names = [name for name in _numeric_names(table, reserved) if not is_acquisition_time(name)]
    named = whole_numbers.excluded_by_name(table)
    numbered = whole_numbers.find_ids(table, ids.plain_numeric_names(table))
    names = [name for name in names if name not in named or not whole_numbers.is_whole(table, name)]
    names = [name for name in names if name not in numbered.evident]
    readable = _by_readability(table, names)
    suspects = {*numbered.doubtful, *codes.find(table, readable.names)}
    return readable._replace(
        names=[name for name in readable.names if name not in suspects],
        possible_codes=[name for name in readable.names if name in suspects],
    )


def select_all(table: Table, reserved: set[str]) -> Selection:
    """Every numeric column, whatever it is called: they stand for cells, or for the table's own rows."""
    return _by_readability(table, _numeric_names(table, reserved))


def select_samples(table: Table, reserved: set[str]) -> Selection:
    """In a table whose rows are features."""
    named = filter(GENE_ANNOTATION.fullmatch, table.names)
    annotations = [name for name in named if name not in table.head().numbers or whole_numbers.is_whole(table, name)]
    return select_all(table, reserved.union(annotations))


def _numeric_names(table: Table, reserved: set[str]) -> list[str]:
    """The columns that hold numbers, as numbers or as text, and are neither empty, reserved nor an index."""
    head = table.head()
    starts_empty = set(head.names_where(np.all(np.isnan(head.values), axis=0)))

    def holds_numbers(name: str) -> bool:
        if name in head.numbers:
            return name not in starts_empty or not np.isnan(table.numbers(name)).all() or bool(table.misfit(name))
        if name not in head.texts or pa.types.is_dictionary(table.type_of(name)):
            return False
        texts = table.sample_texts(name)
        # Digits that are declared to be text are codes.
        are_codes = numerals.are_digits(texts) if table.declares_types else numerals.are_codes(texts)
        return numerals.are_numbers(texts) and not are_codes

    others = reserved.union(table.index_names)
    return [name for name in table.names if name not in others and holds_numbers(name)]


def _by_readability(table: Table, names: list[str]) -> Selection:
    declared_text = table.head().texts if table.declares_types else {}
    unreadable = dict.fromkeys(name for name in names if name in declared_text or table.misfit(name))
    return Selection([name for name in names if name not in unreadable], unreadable=list(unreadable), possible_codes=[])
