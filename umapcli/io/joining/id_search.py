"""Finding the columns by which two files name the same rows."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from umapcli.artifacts import Rows
from umapcli.columns import arrow
from umapcli.errors import InputError
from umapcli.io.formats import translating
from umapcli.io.joining import ids
from umapcli.io.source import MatrixRequest, Source, offered
from umapcli.io.tables.source import TableSource
from umapcli.types import Column

# In a table of more columns than this, those that would be embedded are not searched.
MAX_SEARCHED_COLUMNS = 100
# A column that holds this share of the ids is taken for them, and so the rest are reported as lacking.
MIN_SHARE_HELD = 0.5
# What an index without a title is called in a file.
UNTITLED = re.compile(r"$|Unnamed|__index")


class SharedIds(NamedTuple):
    """Two files' rows, named by ids of one kind."""

    wanted: Rows
    other: Rows


class Searchable:
    """A file's rows, and its other columns, which are read only when they are searched."""

    def __init__(self, rows: Rows, source: Source | None = None, skipped: tuple[str, ...] = ()) -> None:
        self.rows = rows
        self.source = source
        self._skipped = skipped
        self._columns = dict(rows.kept)

    def named_by(self, name: str) -> Rows:
        if name not in self._columns:
            assert self.source is not None
            with translating(self.source.path):
                self._columns[name] = self.source.column(name)
        return replace(self.rows, id_name=name, ids=self._columns[name])

    def column(self, name: str) -> Column:
        return self.named_by(name).ids_or_numbers()

    @cached_property
    def has_bare_index(self) -> bool:
        """Whether its ids are the untitled count of the rows that pandas and R save with any table."""
        rows = self.rows
        if rows.ids is None or self.source is None or self.source.has_column(rows.id_name):
            return False
        return ids.count_the_rows(rows.ids)

    @cached_property
    def names(self) -> list[str]:
        """None at all if the user has said which column names the rows."""
        source = self.source
        if source is None:
            return list(self.rows.kept)
        if "id" in source.select.given:
            return []
        names = source.column_names()
        with translating(source.path):
            skipped = {*self._skipped, *(info.name for info in source.candidates())}
            if self.has_bare_index:
                skipped.update(filter(UNTITLED.match, names))
            if len(names) > MAX_SEARCHED_COLUMNS:
                with suppress(InputError):
                    skipped.update(source.choose(MatrixRequest()).columns or [])
        return [name for name in names if name not in skipped]

    def names_to_search(self, for_fractions: bool = False) -> list[str]:
        """Only fractions can be in a column of fractions. A text file reads all the others in one pass."""
        if not isinstance(self.source, TableSource):
            return self.names
        table = self.source.table
        with translating(self.source.path):
            fractional = set() if for_fractions else set(table.head().fractional)
            names = [name for name in self.names if name not in fractional]
            table.read_ahead(as_typed=names)
        return names


def shared_ids(wanted: Searchable, other: Searchable) -> SharedIds | None:
    """None if there are none, or only row numbers."""
    has_ids = wanted.rows.ids is not None
    if has_ids and not may_be_row_numbers(wanted.rows) and (holder := holder_of(wanted.rows, other)):
        return SharedIds(wanted=wanted.rows, other=holder)
    if _has_telling_ids(other.rows) and (holder := holder_of(other.rows, wanted)):
        return SharedIds(wanted=holder, other=other.rows)
    if other.names:
        for name in wanted.names_to_search():
            named = wanted.named_by(name)
            if ids.could_name_rows(wanted.column(name)) and (holder := holder_of(named, other)):
                return SharedIds(wanted=named, other=holder)
            if name in other.names and _are_serial_numbers(named) and _names_each(named, other.named_by(name)):
                return SharedIds(wanted=named, other=other.named_by(name))
    if has_ids and may_be_row_numbers(wanted.rows):
        holder = holder_of(wanted.rows, other)
        if holder and not _differ_only_in_base(wanted.rows, holder):
            return SharedIds(wanted=wanted.rows, other=holder)
    return None


def may_be_row_numbers(rows: Rows) -> bool:
    """Whole-number ids of unknown origin are also given as `numbers`."""
    if rows.ids is None or rows.numbers is None:
        return False
    values = ids.whole_numbers(rows.ids)
    return values is not None and np.array_equal(values, rows.numbers)


def holder_of(named: Rows, other: Searchable) -> Rows | None:
    """The other file's rows, named by the column that holds these ids, or most of them."""
    if not other.has_bare_index:
        return _best_column(named, other, likely=[] if other.rows.ids is None else [other.rows])
    # A bare index holds any small numbers, so it yields to a titled column, unless the ids came from such an index.
    index_holds_all = _n_held(named, other.rows) == named.count
    if index_holds_all and named.id_name == other.rows.id_name:
        return other.rows
    titled = _best_column(named, other, likely=[])
    if titled and (not index_holds_all or _names_each(named, titled)):
        return titled
    return other.rows if index_holds_all else None


def _best_column(named: Rows, other: Searchable, likely: list[Rows]) -> Rows | None:
    """The `likely` ones, and one with the ids' own name, are tried before any other is read."""
    if named.id_name in other.names:
        likely = [*likely, other.named_by(named.id_name)]
    for candidate in likely:
        if _n_held(named, candidate) == named.count:
            return candidate
    names = other.names_to_search(for_fractions=ids.are_fractions(named.ids_or_numbers()))
    candidates = likely + [other.named_by(name) for name in names if name != named.id_name]
    counts = [_n_held(named, candidate) for candidate in candidates]
    complete = [candidate for candidate, count in zip(candidates, counts, strict=True) if count == named.count]
    if complete:
        return _only_one(named, complete, other)
    enough = MIN_SHARE_HELD * min(named.count, other.rows.count)
    for count, candidate in sorted(zip(counts, candidates, strict=True), key=lambda pair: -pair[0]):
        if count >= enough and not _is_tally(candidate.ids_or_numbers()):
            return candidate
    return None


def _names_each(named: Rows, other: Rows) -> bool:
    return _n_held(named, other) == named.count and not ids.has_repeats(other.ids_or_numbers())


def _are_serial_numbers(rows: Rows) -> bool:
    """Distinct whole numbers that are too large to be ranks."""
    column = rows.ids_or_numbers()
    return ids.whole_numbers(column) is not None and _has_telling_ids(rows) and not ids.has_repeats(column)


def _n_held(named: Rows, other: Rows) -> int:
    theirs = other.ids_or_numbers()
    if theirs.type.num_fields:
        return 0
    return int(np.count_nonzero(ids.find(named.ids_or_numbers(), theirs) != ids.MISSING))


def _is_tally(column: Column) -> bool:
    """Numbers that repeat hold many small ids by chance."""
    return arrow.as_numbers(column) is not None and ids.has_repeats(column)


def _has_telling_ids(rows: Rows) -> bool:
    """Ids that merely count the rows could be in any column of ranks."""
    if rows.ids is None or may_be_row_numbers(rows):
        return False
    values = ids.whole_numbers(rows.ids)
    return values is None or int(values.max()) > rows.count


def _differ_only_in_base(numbered: Rows, other: Rows) -> bool:
    """Row numbers from 0, against a file that counts its rows from 1, as R does."""
    assert numbered.numbers is not None
    theirs = ids.whole_numbers(other.ids_or_numbers())
    return theirs is not None and numbered.numbers.min() == 0 and np.array_equal(theirs, np.arange(1, other.count + 1))


def _only_one(named: Rows, holders: list[Rows], other: Searchable) -> Rows:
    """Refuses columns that all hold the ids, but in different rows."""
    distinct = [holder for holder in holders if not ids.has_repeats(holder.ids_or_numbers())] or holders
    first, *rest = (ids.find(named.ids_or_numbers(), holder.ids_or_numbers()) for holder in distinct)
    if other.source is None or all(np.array_equal(first, places) for places in rest):
        return distinct[0]
    names = offered([holder.id_name for holder in distinct])
    raise other.source.error(f"several columns hold the ids, in different orders. Pass --id one of: {names}")
