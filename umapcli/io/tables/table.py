"""A table from any file: its matrix is one vector column, or many numeric ones."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source
from umapcli.io.tables import columns, vectors
from umapcli.io.tables.chunks import ChunkedTable, RowGroup
from umapcli.numerics import parallel, storage
from umapcli.numerics.grouping import offsets
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions
from umapcli.report import counted, listed

# Enough rows to tell a code from a measurement, and a vector column's width.
HEAD_ROWS, VECTOR_HEAD_ROWS = 2048, 64
BATCH_VALUES, MIN_WIDE_BATCH_ROWS = 1 << 18, 4096
WIDE = "columns"


class TableSource(Source):
    def __init__(
        self,
        path: Path | None,
        select: SelectOptions,
        table: ChunkedTable,
        format_name: str,
        notes: tuple[str, ...] = (),
    ) -> None:
        super().__init__(path, select)
        self.format, self.notes, self.schema = format_name, notes, table.schema
        self.pieces = [piece for piece in table.pieces if piece.n_rows]
        self.types = dict(zip(self.schema.names, self.schema.types, strict=True))
        if len(self.types) < len(self.schema.names):
            repeated = Counter(self.schema.names).most_common(1)[0][0]
            raise self.error(f"several columns are called {repeated!r}. Give each its own name.")
        if not self.pieces:
            raise self.error("the table has no rows. Check the step that wrote it.")

    def n_rows(self) -> int:
        return sum(piece.n_rows for piece in self.pieces)

    def candidates(self) -> list[MatrixInfo]:
        numeric = [name for name, kind in self.types.items() if arrow.is_number(kind)]
        return [candidate for candidate, _ in self._vectors] + ([self._wide(numeric)] if numeric else [])

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        wanted = split_names(self.select.columns or self.select.use)
        by_name = {candidate.name: candidate for candidate, _ in self._vectors}
        if not wanted and request.features:
            if missing := [name for name in request.features if name not in self.types]:
                raise self.error(
                    f"the model needs the column {listed(map(repr, missing))}. Add it, or correct its name."
                )
            wanted = request.features
        elif not wanted and request.selection in by_name:
            wanted = [str(request.selection)]
        if wanted and wanted != [WIDE] * (self.select.use == WIDE):
            return self._chosen(self.matching(wanted, list(self.types)), by_name)
        reserved = {
            *request.reserved,
            *split_names(self.select.keep),
            *(test.column for test in self.select.conditions),
        }
        free = [
            (candidate, is_regular)
            for candidate, is_regular in self._vectors
            if candidate.name not in reserved and not wanted
        ]
        usable = [candidate for candidate, is_regular in free if is_regular] or [candidate for candidate, _ in free]
        if len(usable) > 1:
            raise self.error(f"has several vector columns. Pass --columns one of: {listed(c.name for c in usable)}")
        if usable:
            return MatrixChoice(
                usable[0],
                (*self.notes, f"Using the vector column {usable[0].name!r} ({usable[0].shape[1]:,} values a row)."),
                "table",
            )
        features = columns.feature_columns(self._head, [*reserved, self._id_name], self.name)
        if not features:
            raise self.error(
                f"no numeric or vector column to embed among: {listed(self.types)}. Pass --columns, or check the file."
            )
        left_out = [repr(name) for name in self.types if name not in {*features}]
        note = f"Using {counted(len(features), 'numeric column')}" + (
            f"; not embedded: {listed(left_out, 20)}." if left_out else "."
        )
        return MatrixChoice(self._wide(features), (*self.notes, note), "table", features)

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        (n, width), name, faults = choice.candidate.shape, choice.candidate.name, dict[int, str]()
        is_spark = choice.columns is None and vectors.is_spark(self.types[name])
        if is_spark and any(map(vectors.has_sparse_rows, (stored := self.column(name)).chunks)):
            import scipy.sparse

            return LoadedMatrix(
                scipy.sparse.vstack([vectors.sparse_rows(chunk, width) for chunk in stored.chunks], format="csr")
            )
        matrix = storage.allocate((n, width), choice.candidate.dtype)

        def block_of(batch: Any, start: int) -> NDArray:
            if choice.columns:
                return np.array([arrow.to_numpy(batch[column]) for column in choice.columns], matrix.dtype).T
            lengths = vectors.lengths(array := batch[name].field("values") if is_spark else batch[name])
            for row in np.flatnonzero(lengths != width).tolist():
                faults[start + row] = (
                    f"a null in column {name!r}"
                    if lengths[row] < 0
                    else f"{lengths[row]} values, not {width}, in column {name!r}"
                )
            return vectors.dense_rows(array, width)

        def fill(batch: Any, start: int) -> None:
            matrix[start : start + batch.num_rows] = block_of(batch, start)
            storage.release_passed(matrix, slice(start, start + batch.num_rows))

        batch_rows = max(MIN_WIDE_BATCH_ROWS if choice.columns else 1, BATCH_VALUES // max(width, 1))
        self._each_batch(fill, choice.columns or [name], batch_rows)
        return LoadedMatrix(matrix, choice.columns, faults)

    def column_names(self) -> list[str]:
        return list(dict.fromkeys([*self.types, *(key for piece in self.pieces for key in piece.keys)]))

    def column(self, name: str) -> Any:
        if name not in self.types:
            keys = pa.chunked_array(
                [pa.repeat(pa.scalar(p.keys.get(name), pa.string()), p.n_rows) for p in self.pieces]
            )
            return as_typed(keys)
        chunks = self._each_batch(lambda batch, start: batch[name], [name], 1 << 16)
        kind = next((chunk.type for chunk in chunks if not pa.types.is_null(chunk.type)), self.types[name])
        column = pa.chunked_array([chunk if chunk.type == kind else chunk.cast(kind) for chunk in chunks])
        return column.cast(pa.large_string()) if pa.types.is_string_view(kind) else column

    def ids(self) -> tuple[str, Any] | None:
        name = self._id_name
        is_unnamed = not name or name.startswith(("__index", "Unnamed"))
        return None if name is None else ("id" if is_unnamed else name, self.column(name))

    def _chosen(self, names: list[str], by_name: dict[str, MatrixInfo]) -> MatrixChoice:
        if len(names) == 1 and names[0] in by_name:
            return MatrixChoice(by_name[names[0]], self.notes, "table")
        if other := [name for name in names if not arrow.is_number(self.types[name])]:
            raise self.error(
                f"column {other[0]!r} holds {self.types[other[0]]}. "
                "Pass --columns numeric columns, or one vector column."
            )
        return MatrixChoice(self._wide(names), self.notes, "table", names)

    def _wide(self, names: list[str]) -> MatrixInfo:
        return MatrixInfo(WIDE, (self.n_rows(), len(names)), _dtype_for([self.types[name] for name in names]))

    @cached_property
    def _vectors(self) -> list[tuple[MatrixInfo, bool]]:
        """Each vector column that has values, and whether nearly all of its first rows are equally long."""
        found = []
        for name, kind in self.types.items():
            if (element := vectors.element_type(kind)) is None:
                continue
            batches = (batch for piece in self.pieces for batch in piece.batches([name], VECTOR_HEAD_ROWS))
            lengths = next(
                (own[own > 0] for batch in batches if ((own := vectors.lengths(batch[name])) > 0).any()), None
            )
            if lengths is not None:
                width, count = Counter(lengths.tolist()).most_common(1)[0]
                found.append(
                    (MatrixInfo(name, (self.n_rows(), width), _dtype_for([element])), count >= 0.9 * len(lengths))
                )
        return found

    @cached_property
    def _head(self) -> Any:
        names = [name for name, kind in self.types.items() if vectors.element_type(kind) is None]
        schema, batches = pa.schema([self.schema.field(name) for name in names], self.schema.metadata), list[Any]()
        for batch in (batch for piece in self.pieces for batch in piece.batches(names, HEAD_ROWS) if names):
            batches.append(batch if batch.schema.equals(schema) else batch.select(names).cast(schema))
            if sum(map(len, batches)) >= HEAD_ROWS:
                break
        return pa.Table.from_batches(batches, schema).slice(0, HEAD_ROWS)

    @cached_property
    def _id_name(self) -> str | None:
        return self.select.id or columns.id_column(self._head, is_wide=not self._vectors)

    def _each_batch(self, function: Callable[[Any, int], Any], names: list[str], batch_rows: int) -> list[Any]:
        """Call with each batch and its first row's number, on all threads."""

        def visit(item: tuple[RowGroup, int]) -> list[Any]:
            (piece, start), results = item, []
            for batch in piece.batches(names, batch_rows):
                results.append(function(batch, start))
                start += batch.num_rows
            if start != item[1] + piece.n_rows:
                raise ValueError("it has fewer rows than its metadata says")
            return results

        starts = offsets(np.array([piece.n_rows for piece in self.pieces])).tolist()
        return [
            result
            for results in parallel.each(visit, list(zip(self.pieces, starts, strict=False)))
            for result in results
        ]


def as_typed(texts: Any) -> Any:
    """Text as numbers, but only if they would be written back the same: `007` stays as it is."""
    for kind in (pa.int64(), pa.float64()):
        try:
            numbers = texts.cast(kind)
        except pa.ArrowInvalid:
            continue
        if numbers.cast(texts.type).equals(texts):
            return numbers
    return texts


def _dtype_for(kinds: list[Any]) -> str:
    """A float type that holds them all exactly, and NaN for their nulls."""
    is_narrow = all(kind == pa.float32() or (not pa.types.is_decimal(kind) and kind.bit_width <= 16) for kind in kinds)
    return "float32" if is_narrow else "float64"
