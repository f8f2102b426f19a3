"""Joining coordinates with --data, and reading a column for their rows from either."""

import difflib
from pathlib import Path
from typing import NamedTuple

from umapcli.artifacts import Features, Rows
from umapcli.commands.support.coordinates_file import CoordinatesFile, is_numbered_table, rows_of
from umapcli.errors import InputError
from umapcli.io.arrays import npy
from umapcli.io.coordinates import formulas
from umapcli.io.formats import translating
from umapcli.io.joining import matching
from umapcli.io.joining.matching import Match, Parties, Places
from umapcli.io.source import Gene, Source, offered
from umapcli.options.reading import SelectOptions
from umapcli.report import Report, counted
from umapcli.types import Column

MAX_OFFERED_COLUMNS = 15
MIN_LIKENESS = 0.75


class JoinedFile(NamedTuple):
    """A file that has the rows in hand among its own."""

    source: Source
    places: Places = None
    is_the_layout: bool = False
    is_joined_by_column: bool = False
    may_be_defused: bool = False  # whether its text may have the ' that we write before a formula

    @property
    def spellings(self) -> dict[str, str]:
        """Each column's name, and how the file spells it."""
        names = self.source.column_names()
        return {formulas.restore_name(name) if self.may_be_defused else name: name for name in names}

    def column(self, name: str) -> Column | None:
        spelling = self.spellings.get(name, name)
        if not self.source.has_column(spelling):
            return None
        with translating(self.source.path):
            column = self.source.column(spelling)
        return take(formulas.restore(column) if self.may_be_defused else column, self.places)

    def gene(self, name: str, preferred: str | None) -> Gene | None:
        with translating(self.source.path):
            gene = self.source.gene(name, preferred)
        if gene is None or self.places is None:
            return gene
        return gene._replace(
            values=gene.values[self.places], totals=None if gene.totals is None else gene.totals[self.places]
        )


class FoundColumn(NamedTuple):
    values: Column
    gene: Gene | None = None


def with_itself(layout: CoordinatesFile) -> JoinedFile:
    return JoinedFile(layout.source, is_the_layout=True, may_be_defused=formulas.may_be_defused(layout.path))


def join(layout: CoordinatesFile, data: Source, has_changed: bool, report: Report, subset: Places = None) -> JoinedFile:
    """`has_changed` says that this should be the embedded data, and that by the record it is not."""
    parties = Parties(offering=data.name, wanting=str(layout.path))
    found = _match(layout, data, parties, subset)
    if has_changed and found.basis != "id":
        raise changed_data(layout, data)
    if found.id_name is None and _is_of_all_rows(layout) and not data.select.takes_subset:
        _check_length(layout, data, parties)
    if found.basis != "id" or found.id_name != layout.coordinates.rows.id_name:
        report.note(parties.describe(found))
    is_our_text = formulas.may_be_defused(data.path) and data.has_column("umap_1")
    return JoinedFile(data, found.places, is_joined_by_column=bool(found.id_name), may_be_defused=is_our_text)


def changed_data(layout: CoordinatesFile, data: Source) -> InputError:
    return data.error(
        f"is not the data that {layout.path} was made from: by the record, its rows or their order have changed, "
        "and there are no ids to match. Use the data as it was, or embed it again."
    )


def refuse_if_renumbered(layout: CoordinatesFile, path: Path, given: SelectOptions) -> None:
    """The embedded table, if its rows have changed under a bare index, which would match the layout's ids anyway."""
    recorded = layout.recorded_data
    rows = layout.coordinates.rows
    if recorded is None or rows.ids is None or not str(rows.label(0)).isdecimal():
        return
    source = recorded.open_if_same(path, given)
    if source and is_numbered_table(source) and recorded.read_unchanged(source, Report()) is None:
        raise changed_data(layout, source)


def join_unchanged(data: Source, features: Features, layout: CoordinatesFile, report: Report) -> JoinedFile:
    """For coordinates without ids, and the very data that they were made from."""
    report.note(f"{data.name} is the data in the record of {layout.path}, so its rows are matched by position.")
    return JoinedFile(data, features.rows.numbers)


def find_column(name: str, option: str, rows: Rows, files: list[JoinedFile], matrix: str | None = None) -> FoundColumn:
    """For `rows`: one that is kept with them, a column or gene of the first file that has it, or a `.npy` file.

    A gene comes from that `matrix` if it can.
    """
    from umapcli.columns import arrow

    if name in rows.kept:
        return FoundColumn(rows.kept[name])
    for file in files:
        column = file.column(name)
        if column is not None:
            return FoundColumn(column)
    for file in files:
        if gene := file.gene(name, matrix):
            return FoundColumn(arrow.from_numpy(gene.values), gene)
    if name.endswith(".npy"):
        return FoundColumn(_read_side_file(Path(name), rows, files[0]))
    names = list(dict.fromkeys([*rows.kept, *(name for file in files for name in file.spellings)]))
    if similar := _nearly(name, [*names, *(gene for file in files for gene in file.source.gene_names())]):
        raise InputError(
            f"{files[0].source.name}: no column or gene {name!r}. Pass {option} one of: {offered(similar)}"
        )
    remedy = f"Pass {option} one of: {offered(names, MAX_OFFERED_COLUMNS)}; or name" if names else "Name"
    raise InputError(f"{files[0].source.name}: no column or gene {name!r}. {remedy} a file that has it with --data.")


def _nearly(name: str, names: list[str]) -> list[str]:
    """Those that a slip of the hand or of case may have meant."""
    by_lower_case = {other.lower(): other for other in names if other != name}
    if name.lower() in by_lower_case:
        return [by_lower_case[name.lower()]]
    return [
        by_lower_case[match] for match in difflib.get_close_matches(name.lower(), by_lower_case, cutoff=MIN_LIKENESS)
    ]


def take(column: Column, places: Places) -> Column:
    from umapcli.columns import arrow

    return column if places is None else column.take(arrow.from_numpy(places))


def _match(layout: CoordinatesFile, data: Source, parties: Parties, subset: Places) -> Match:
    from umapcli.io.joining.id_search import Searchable

    wanted = Searchable(layout.coordinates.rows, layout.source, skipped=tuple(layout.axes.columns or []))
    return matching.match(wanted, Searchable(rows_of(data), data), parties, subset)


def _is_of_all_rows(layout: CoordinatesFile) -> bool:
    """By its record; or else because its rows are counted, and not with our own row numbers, which a filter keeps."""
    if recorded := layout.recorded_data:
        return not (recorded.select.get("where") or recorded.select.get("drop_invalid"))
    from umapcli.io.joining import ids

    rows = layout.coordinates.rows
    if rows.ids is None or not ids.count_the_rows(rows.ids):
        return False
    return not layout.source.has_column(rows.id_name) or str(rows.label(0)) != "0"


def _check_length(layout: CoordinatesFile, data: Source, parties: Parties) -> None:
    """Row numbers would index a longer file too, but its rows are then not those of the data."""
    n_rows = layout.coordinates.rows.count
    if data.n_rows() != n_rows:
        raise parties.error(f"has {counted(data.n_rows(), 'row')}, but {layout.path} has {n_rows:,}")


def _read_side_file(path: Path, rows: Rows, first: JoinedFile) -> Column:
    """It has a value for each row of the data, or else for each of `rows`."""
    with translating(path):
        column = npy.read_column(path)
    if not first.is_the_layout and len(column) == first.source.n_rows():
        return take(column, first.places)
    return take(column, matching.locate(rows, Rows(len(column)), path, "the layout"))
