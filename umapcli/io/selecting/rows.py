"""The options that name columns: --id, --keep, --where and --target."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Rows
from umapcli.io.arrays import npy
from umapcli.io.formats import translating
from umapcli.io.selecting import cell_measures
from umapcli.io.selecting.cell_measures import CellMeasures
from umapcli.io.source import MatrixChoice, Source, names_like, offered
from umapcli.options.declaring import split_names
from umapcli.report import Report, counted
from umapcli.types import Column

# What --keep takes for every column that is not embedded.
EVERYTHING_ELSE = "*"
GLOB_CHARACTERS = frozenset("*?[")
MAX_OFFERED_COLUMNS = 20


class ColumnReader:
    """Finds a column by name: in the source, in a `.npy` file of one value a row, or among the measures of cells."""

    def __init__(self, source: Source, n_rows: int, measures: CellMeasures | None = None) -> None:
        self.source = source
        self.n_rows = n_rows
        self.measures = measures

    def column(self, name: str, option: str) -> Column:
        with translating(self.source.path):
            if self.source.has_column(name):
                return self._checked(self.source.column(name), name, option)
            from umapcli.columns import arrow

            if self.measures and name in cell_measures.NAMES:
                return self._checked(arrow.from_numpy(self.measures.compute(name)), name, option)
        if not name.endswith(".npy"):
            raise self.source.error(f"no column {name!r}. {self._remedy_for_missing(option)}")
        with translating(Path(name)):
            return self._checked(npy.read_column(Path(name)), name, option)

    def named_rows(self) -> Rows:
        """With their ids, and nothing kept."""
        requested = self.source.requested_ids
        with translating(self.source.path):
            named = (requested, self.column(requested, "--id")) if requested else self.source.ids()
        if named is None:
            return Rows(self.n_rows)
        id_name, ids = named
        return Rows(self.n_rows, id_name=self._output_name(id_name), ids=ids)

    def with_kept(self, rows: Rows, choice: MatrixChoice | None) -> Rows:
        """`choice` tells which columns are embedded."""
        kept = {}
        for pattern in split_names(self.source.select.keep):
            for name in self._kept_by(pattern, choice):
                column = self.column(name, "--keep")
                if self._output_name(name) == rows.id_name:
                    self._require_ids(column, name, rows)
                elif pattern == name or not self._is_renamed_to_ids(column, rows, choice):
                    kept[self._output_name(name)] = column
        return replace(rows, kept=kept)

    def rows_wanted(self, rows: Rows, report: Report) -> NDArray[np.int64]:
        """Those that meet every --where."""
        from umapcli.columns import conditions

        is_wanted = np.ones(self.n_rows, bool)
        for condition in self.source.select.conditions:
            column = self._tested_column(condition.column, rows)
            with translating(self.source.path):
                meets = conditions.rows_meeting(column, condition)
            is_wanted &= meets
            if not is_wanted.any():
                values = conditions.describe_values(column)
                raise self.source.error(f"no row is left where {condition}. That column holds: {values}")
            if condition.operator == "!=" and meets.all():
                report.warn(f"--where {condition} leaves out no row. It holds: {conditions.describe_values(column)}.")
        return np.flatnonzero(is_wanted)

    def _tested_column(self, name: str, rows: Rows) -> Column:
        """The ids can be tested too, and spaces may surround the operator."""
        if not self.source.has_column(name):
            name = name.strip()
        if name == rows.id_name and not self.source.has_column(name):
            return rows.ids_or_numbers()
        return self.column(name, "--where")

    def _kept_by(self, pattern: str, choice: MatrixChoice | None) -> list[str]:
        if not is_glob(self.source, pattern):
            return [pattern]
        names = self.source.column_names()
        if pattern != EVERYTHING_ELSE:
            return self.source.matching([pattern], names, "--keep")
        embedded = set(self._embedded_columns(choice) if choice else [])
        return [name for name in names if name not in embedded]

    def _embedded_columns(self, choice: MatrixChoice) -> list[str]:
        if choice.kind == "expression":  # obs may have a column called X too
            return []
        if choice.columns is None:
            return [choice.candidate.name]
        select = self.source.select
        return choice.columns if select.unpack_bits else choice.columns[select.column_range or slice(None)]

    def _require_ids(self, column: Column, name: str, rows: Rows) -> None:
        """The output has room for only one column of their name."""
        if rows.ids is None or not column.equals(rows.ids):
            raise self.source.error(
                f"the kept column {name!r} has the name of the ids. Pass --id {offered([name])} to name the rows by it."
            )

    def _is_renamed_to_ids(self, column: Column, rows: Rows, choice: MatrixChoice | None) -> bool:
        """A table's unnamed index is already in the output, under the name of the ids."""
        is_table = choice is not None and choice.kind == "table"
        return (
            is_table and rows.ids is not None and not self.source.has_column(rows.id_name) and column.equals(rows.ids)
        )

    def _output_name(self, name: str) -> str:
        return name if self.source.has_column(name) else column_title(name)

    def _checked(self, column: Column, name: str, option: str) -> Column:
        if len(column) != self.n_rows:
            raise self.source.error(
                f"has {counted(self.n_rows, 'row')}, but {name} has {counted(len(column), 'value')}. "
                f"Give {option} a column with one value a row."
            )
        return column

    def _remedy_for_missing(self, option: str) -> str:
        names = self.source.column_names()
        if not names:
            return f"Give {option} a .npy file with one value a row."
        if option == "--where":
            return f"Test one of: {offered(names, MAX_OFFERED_COLUMNS)}"
        return f"Pass {option} one of: {offered(names, MAX_OFFERED_COLUMNS)}"


def column_title(name: str) -> str:
    """The file `cells.labels.npy` gives `labels`."""
    return Path(name).stem.rpartition(".")[2] if name.endswith(".npy") else name


def is_glob(source: Source, pattern: str) -> bool:
    """A column's own name is never one, whatever characters it has."""
    return not (GLOB_CHARACTERS.isdisjoint(pattern) or pattern.endswith(".npy") or source.has_column(pattern))


def columns_in_other_use(source: Source) -> list[str]:
    """Those that --keep and --where name. They are not features of a table."""
    names = [condition.column.strip() for condition in source.select.conditions]
    for pattern in split_names(source.select.keep):
        if not is_glob(source, pattern):
            names.append(pattern)
        elif pattern != EVERYTHING_ELSE:
            names += names_like(pattern, source.column_names())
    return names
