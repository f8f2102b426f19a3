"""A table as an input: its matrix is one vector column, or many numeric ones."""

from functools import cached_property
from pathlib import Path

from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.errors import InputError
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source, names_like, offered
from umapcli.io.tables import doubts, features, ids, numerals, text_vectors, vector_columns, vectors, whole_numbers
from umapcli.io.tables.features import Selection
from umapcli.io.tables.table import Table
from umapcli.io.tables.vector_columns import VectorColumn
from umapcli.numerics import storage
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions
from umapcli.report import counted, listed
from umapcli.stages.validate.facts import ColumnDoubt
from umapcli.types import Column

# The name of the matrix that the numeric columns make.
WIDE = "columns"
MAX_NAMES_IN_NOTE = 20


class TableSource(Source):
    def __init__(
        self, path: Path | None, select: SelectOptions, table: Table, format_name: str, files: list[Path] | None = None
    ) -> None:
        """`files` are those of a folder."""
        super().__init__(path, select)
        self.format = format_name
        self.table = table
        self._files = files
        # By --columns, which callers may change after opening.
        self._id_names: dict[str | None, list[str]] = {}
        if table.declares_types and table.n_rows() == 0:
            raise self.error("the table has no rows. Check the step that wrote it.")

    def files(self) -> list[Path]:
        return self._files or super().files()

    def n_rows(self) -> int:
        return self.table.n_rows()

    def column_names(self) -> list[str]:
        return list(self.table.names)

    def column(self, name: str) -> Column:
        return self.table.column(name)

    def ids(self) -> tuple[str, Column] | None:
        names = self._find_ids()
        return ids.read(self.table, names) if names else None

    def candidates(self) -> list[MatrixInfo]:
        numeric = list(self.table.head().numbers)
        found = [self._describe_vectors(column) for column in self._vectors.values()]
        return [*found, self._describe_wide(numeric)] if numeric else found

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        wanted = self._wanted(request)
        if wanted:
            return self._take_named(wanted, request)
        reserved = self._reserved(request)
        column = None if self.select.use == WIDE else self._best_vectors(reserved, request)
        if column is None:
            return self._take_numeric(reserved, request)
        note = f"Using the vector column {column.name!r} ({column.width:,} values a row)."
        numeric = [repr(name) for name in ids.plain_numeric_names(self.table) if name not in reserved]
        if numeric:
            note += f" Numeric columns left out: {listed(numeric, MAX_NAMES_IN_NOTE)}; --columns takes them instead."
        return self._take_vectors(column, request, (note,))

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        return self._load_from(self.table, choice)

    def load_sample(self, choice: MatrixChoice, rows: NDArray) -> LoadedMatrix | None:
        first_rows = self.table.first_rows(choice.columns or [choice.candidate.name], len(rows))
        return None if first_rows is None else self._load_from(first_rows, choice)

    def _load_from(self, table: Table, choice: MatrixChoice) -> LoadedMatrix:
        if choice.columns is None:
            try:
                return vector_columns.load(table, self._vectors[choice.candidate.name])
            except text_vectors.CutShortError:
                raise self._cut_short(choice.candidate.name) from None
            except vectors.SeveralVectorsError:
                raise self.error(
                    f"some rows of column {choice.candidate.name!r} hold several vectors. "
                    "Save one vector a row, or name other columns with --columns."
                ) from None
        matrix = storage.allocate((table.n_rows(), len(choice.columns)), choice.candidate.dtype)
        table.fill(matrix, choice.columns)
        return LoadedMatrix(matrix, choice.columns)

    @cached_property
    def _vectors(self) -> dict[str, VectorColumn]:
        return {column.name: column for column in vector_columns.find(self.table, self.select.unpack_bits)}

    def _wanted(self, request: MatrixRequest) -> list[str]:
        """The columns that the options or a model ask for."""
        if self.select.columns and self.select.use not in (WIDE, self.select.columns):
            self.select.refuse_given(("use",), "and --columns both choose a table's columns. Leave one out.")
        patterns = split_names(self.select.columns or self.select.use)
        if patterns:
            return [] if patterns == [WIDE] and self.select.use == WIDE else self.matching(patterns, self.table.names)
        if request.features:
            self.require_columns(request.features, self.table.names)
            return request.features
        return [request.selection] if request.selection and request.selection in self._vectors else []

    def _reserved(self, request: MatrixRequest) -> set[str]:
        """The columns that are in another use."""
        names = {self.select.id, request.target, *request.reserved}
        return {name for name in self.table.names if name in names}

    def _read_ahead(self, request: MatrixRequest, numeric: list[str], textual: list[str]) -> None:
        """Announce all that a run will ask for, with the columns of its matrix."""
        head = self.table.head()
        as_typed = [*textual, *self._reserved(request)]
        if self.select.id is None:
            as_typed += ids.likely_columns(self.table)
        keeps_everything_else = "*" in split_names(self.select.keep)
        if keeps_everything_else:
            embedded = set(numeric) - whole_numbers.excluded_by_name(self.table)
            as_typed += [name for name in self.table.names if name not in embedded]
        self.table.read_ahead([name for name in numeric if name in head.numbers], as_typed)

    def _best_vectors(self, reserved: set[str], request: MatrixRequest) -> VectorColumn | None:
        head = self.table.head()
        if not all(map(head.present_texts, head.texts)):
            # A column that starts empty is judged on all rows, and that pass may as well serve the whole run.
            self._read_ahead(request, list(head.numbers), list(head.texts))
        free = [column for column in self._vectors.values() if column.name not in reserved]
        n_numeric = len(set(ids.plain_numeric_names(self.table)) - reserved)
        usable = vector_columns.best(free, n_numeric)
        if len(usable) > 1:
            names = offered([column.name for column in usable])
            raise self.error(f"has several vector columns. Pass --columns one of: {names}")
        return usable[0] if usable else None

    def _take_vectors(self, column: VectorColumn, request: MatrixRequest, notes: tuple[str, ...] = ()) -> MatrixChoice:
        if column.is_cut_short:
            raise self._cut_short(column.name)
        self._read_ahead(request, [], [column.name])
        return MatrixChoice(self._describe_vectors(column), notes=(*self.table.notes, *notes), kind="table")

    def _take_named(self, names: list[str], request: MatrixRequest) -> MatrixChoice:
        head = self.table.head()
        if len(names) == 1 and names[0] not in head.numbers and names[0] in self._vectors:
            return self._take_vectors(self._vectors[names[0]], request)
        self._read_ahead(request, names, [name for name in names if name in head.texts])
        for name in names:
            self._check_holds_numbers(name)
        return MatrixChoice(self._describe_wide(names), notes=self.table.notes, kind="table", columns=names)

    def _check_holds_numbers(self, name: str) -> None:
        head = self.table.head()
        spells_numbers = name in head.texts and numerals.are_numbers(self.table.sample_texts(name))
        if name not in head.numbers and not spells_numbers:
            content = "text" if name in head.texts else self.table.type_of(name)
            raise self.error(
                f"column {name!r} holds {content}. Give --columns only numeric columns, or one vector column."
            )
        if self.table.misfit(name):
            remedy = doubts.decimal_remedy(self.table, name) or "Correct it, or leave the column out of --columns."
            raise self.error(f"{doubts.describe_misfit(self.table, name)}. {remedy}")

    def _take_numeric(self, reserved: set[str], request: MatrixRequest) -> MatrixChoice:
        head = self.table.head()
        self._read_ahead(request, list(head.numbers), list(head.texts))
        selection = self._select(reserved.union(self._find_ids()), request)
        nested = vector_columns.with_nested_lists(self.table)
        unread = tuple(name for name in nested if name not in reserved and name not in self._vectors)
        selection = selection._replace(nested=unread)
        described = self._describe_doubts(selection)
        if described and not selection.names:
            raise self.error(described[0])
        if not selection.names:
            has_bytes = any(arrow.is_bytes(self.table.type_of(name)) for name in self.table.names)
            remedy = "Name some with --columns, or check the file."
            if has_bytes and not self.select.unpack_bits:
                remedy = "Pass --unpack-bits if its bytes hold packed bits."
            raise self.error(f"no numeric or vector column to embed among: {listed(self.table.names)}. {remedy}")
        embedded = set(selection.names)
        left_out = [repr(name) for name in self.table.names if name not in embedded]
        note = f"Using {counted(len(selection.names), 'numeric column')}"
        note += f"; not embedded: {listed(left_out, MAX_NAMES_IN_NOTE)}." if left_out else "."
        return MatrixChoice(
            self._describe_wide(selection.names),
            notes=(*self.table.notes, note),
            kind="table",
            columns=selection.names,
            doubts=described,
        )

    def _select(self, reserved: set[str], request: MatrixRequest) -> Selection:
        if self.select.transpose:
            return features.select_samples(self.table, reserved)
        if request.is_precomputed:
            selection = features.select_all(self.table, reserved)
            if len(selection.names) == self.n_rows():
                return selection
        return features.select(self.table, reserved)

    def _describe_doubts(self, selection: Selection) -> tuple[str, ...]:
        """A wrong decimal mark is refused at once, as it leaves no values to go on with."""
        if not selection.doubtful:
            return ()
        first = selection.doubtful[0]
        remedy = doubts.decimal_remedy(self.table, first)
        if remedy:
            raise self.error(f"{doubts.describe_misfit(self.table, first)}. {remedy}")
        kept = None if self.select.transpose else split_names(self.select.keep)
        return (ColumnDoubt(doubts.describe(self.table, selection, kept)),)

    def _find_ids(self) -> list[str]:
        select = self.select
        if select.id in self.table.names:
            return [select.id]
        if select.columns not in self._id_names:
            if select.transpose:
                found = ids.find_for_features(self.table)
            else:
                patterns = split_names(select.columns)
                embedded = {name for pattern in patterns for name in names_like(pattern, self.table.names)}
                found = ids.find(self.table, embedded.union(patterns))
            self._id_names[select.columns] = found
        return self._id_names[select.columns]

    def _describe_vectors(self, column: VectorColumn) -> MatrixInfo:
        return MatrixInfo(column.name, (self.n_rows(), column.width), column.dtype)

    def _describe_wide(self, names: list[str]) -> MatrixInfo:
        dtype = vector_columns.float_dtype([self.table.type_of(name) for name in names])
        return MatrixInfo(WIDE, (self.n_rows(), len(names)), dtype)

    def _cut_short(self, name: str) -> InputError:
        return self.error(
            f"the vectors in column {name!r} were cut short when they were printed, as numpy does with '...'. "
            "Write them again in full, with `.tolist()` or as Parquet."
        )
