"""Delimited text as a table. Opening it reads the first lines, and each pass takes only the columns asked for."""

import codecs
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from umapcli.io import delimited
from umapcli.io.formats import open_bytes
from umapcli.io.tables import blocks, dialect, numerals, text_vectors
from umapcli.io.tables.table import MAX_HEAD_ROWS, Head, Misfit, Table
from umapcli.numerics import parallel, storage
from umapcli.numerics.grouping import offsets
from umapcli.options.reading import ReadOptions
from umapcli.types import Column

# Arrow spends some time on each column of each block, so a wide table needs large blocks.
MIN_BLOCK_BYTES = 1 << 20
MAX_BLOCK_BYTES = 128 << 20
BLOCK_BYTES_PER_COLUMN = 4096
# Marks of missing values that Arrow need not stop for. Any other takes a slower road.
COMMON_MISSING = ["", "NA", "N/A", "#N/A", "NULL", "null"]
# A caller who has asked for so many columns one by one will ask for more, which are then read along.
PASSES_BEFORE_READING_ALONG = 2
MAX_COLUMNS_READ_ALONG = 32


class _Block(NamedTuple):
    numbers: NDArray[np.float64]  # (rows, numeric columns)
    texts: list[pa.Array]
    misfits: dict[str, Misfit]  # with rows counted within the block


class _NumberStore(NamedTuple):
    """The numeric columns of one pass."""

    positions: dict[str, int]
    blocks: list[NDArray[np.float64]]


class TextTable(Table):
    declares_types = False

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
        self._decimal = options.decimal
        self._dialect = dialect.detect(path, options)
        self.names = self._dialect.names
        self.notes = self._dialect.notes
        self.index_names = _unnamed_leading(self.names)
        # With one column, Arrow would take a line of spaces for a row.
        self._is_regular = len(self.names) > 1
        self._n_rows: int | None = None
        self._n_passes = 0
        self._texts: dict[str, Column] = {}
        self._store = _NumberStore({}, [])
        self._misfits: dict[str, Misfit] = {}

    def n_rows(self) -> int:
        return len(self._text(self.names[0])) if self._n_rows is None else self._n_rows

    def head(self) -> Head:
        return self._head

    def type_of(self, name: str) -> pa.DataType:
        return pa.float64() if name in self._head.numbers else pa.string()

    def column(self, name: str) -> Column:
        return numerals.as_typed(self._text(name), self._decimal)

    def numbers(self, name: str) -> NDArray[np.float64]:
        if name in self._store.positions:
            return np.concatenate([block[:, self._store.positions[name]] for block in self._store.blocks])
        texts = self._text(name)
        parsed = numerals.parse(texts, self._decimal)
        if parsed.is_misfit.any():
            row = int(parsed.is_misfit.argmax())
            self._misfits[name] = Misfit(row, texts[row].as_py())
        return parsed.values

    def sample_texts(self, name: str) -> list[str]:
        return numerals.sample(self._text(name), MAX_HEAD_ROWS)

    def fill(self, matrix: NDArray, names: list[str]) -> None:
        self.read_ahead(numeric=names)
        positions, number_blocks = self._store
        stored = [target for target, name in enumerate(names) if name in positions]
        targets = _as_index(stored)
        sources = _as_index([positions[names[target]] for target in stored])
        others = {target: self.numbers(name) for target, name in enumerate(names) if name not in positions}
        bounds = offsets(np.array([len(block) for block in number_blocks], np.int64))

        def fill_rows(number: int) -> None:
            rows = slice(bounds[number], bounds[number + 1])
            matrix[rows, targets] = number_blocks[number][:, sources]
            storage.release_passed(matrix, rows)

        for target, values in others.items():
            matrix[:, target] = values
        parallel.each(fill_rows, range(len(number_blocks)))
        # The numbers are as large as the matrix, and are not asked for again.
        self._store = _NumberStore({}, [])

    def each_chunk(self, function: Callable[[pa.Array, int], None], name: str, size: int) -> None:
        chunks = self._text(name).chunks
        starts = offsets(np.array([len(chunk) for chunk in chunks])).tolist()
        parallel.each(lambda number: function(chunks[number], starts[number]), range(len(chunks)))
        del self._texts[name]

    def read_ahead(self, numeric: Sequence[str] = (), as_typed: Sequence[str] = ()) -> None:
        textual = dict.fromkeys(name for name in as_typed if name not in self._texts)
        numeric = [name for name in numeric if name not in self._texts and name not in textual]
        if all(name in self._store.positions for name in numeric):
            numeric = []
        if numeric or textual:
            self._read(numeric, list(textual))

    def misfit(self, name: str) -> Misfit | None:
        if name not in self._store.positions:
            self.numbers(name)
        return self._misfits.get(name)

    def describe_row(self, row: int) -> str:
        return f"line {next(islice(self._data_rows(), row, None)).line}"

    def _data_rows(self) -> Iterator[delimited.Row]:
        """Among bare numbers, whose rows only their position names, a row of empty fields keeps its place."""
        is_bare = not self._head.texts and not self.index_names
        return dialect.data_rows(self._path, self._dialect, with_empty=is_bare)

    @cached_property
    def _head(self) -> Head:
        numbers = {}
        texts = {}
        floats = set()
        rows = self._dialect.head
        columns = zip(*rows, strict=True) if rows else [()] * len(self.names)
        for name, fields in zip(self.names, map(list, columns), strict=True):
            values = numerals.parse_few(fields, self._decimal)
            if _are_numbers(fields, values) and not (name == self.names[0] and _are_mixed_ids(fields)):
                numbers[name] = values
                if self._decimal in "".join(fields):
                    floats.add(name)
            else:
                texts[name] = fields
        matrix = np.array(list(numbers.values())).reshape(len(numbers), len(rows)).T
        return Head(list(numbers), matrix, texts, floats)

    def _text(self, name: str) -> Column:
        if name not in self._texts:
            along = []
            if self._n_passes >= PASSES_BEFORE_READING_ALONG:
                along = self.names[self.names.index(name) :][:MAX_COLUMNS_READ_ALONG]
            self.read_ahead(as_typed=[name, *along])
        return self._texts[name]

    def _read(self, numeric: list[str], textual: list[str]) -> None:
        """One pass over the file."""
        parsed = self._parse_file(numeric, textual)
        self._n_passes += 1
        self._n_rows = 0
        for block in parsed:
            for name, misfit in block.misfits.items():
                self._misfits.setdefault(name, misfit._replace(row=self._n_rows + misfit.row))
            self._n_rows += len(block.numbers)
        for position, name in enumerate(textual):
            texts = pa.chunked_array([block.texts[position] for block in parsed], pa.string())
            self._texts[name] = pc.utf8_trim_whitespace(texts) if self._dialect.is_padded else texts
        if numeric:
            positions = {name: position for position, name in enumerate(numeric)}
            self._store = _NumberStore(positions, [block.numbers for block in parsed])

    def _parse_file(self, numeric: list[str], textual: list[str]) -> list[_Block]:
        width = len(self.names)
        size = min(MAX_BLOCK_BYTES, max(MIN_BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN * width))
        first_row = dict(zip(self.names, next(iter(self._dialect.head), []), strict=False))
        logical = {name for name in numeric if first_row.get(name, "").lower() in numerals.TRUTH_VALUES}
        parser = _BlockParser(self.names, numeric, logical, textual, self._decimal)

        def parse_regular(block: bytes) -> _Block:
            blocks.check_regular(block, self._dialect.separator, width)
            return parser.parse(block, self._dialect.separator)

        if self._is_regular:
            try:
                found = blocks.of_lines(self._path, self._first_byte(), size, pairs_quotes=True)
                return blocks.parse_all(parse_regular, found)
            except blocks.IrregularTextError, pa.ArrowInvalid:
                self._is_regular = False
        rows = (row.fields for row in self._data_rows())
        return blocks.parse_all(partial(parser.parse, separator=blocks.TAB), blocks.of_fields(rows, size))

    def _first_byte(self) -> int:
        """Of the first row."""
        with open_bytes(self._path) as file:
            has_mark = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        above = islice(delimited.read_lines(self._path), self._dialect.first_line - 1)
        return has_mark * len(codecs.BOM_UTF8) + sum(len(line.text.encode()) for line in above)


class _BlockParser:
    """Takes some columns of a block as numbers and some as text. `logical` are numeric ones that say true or false."""

    def __init__(
        self, names: list[str], numeric: list[str], logical: set[str], textual: list[str], decimal: str
    ) -> None:
        self._names = names
        self._numeric = numeric
        self._logical = logical
        self._textual = textual
        self._decimal = decimal
        types = {name: pa.bool_() if name in logical else pa.float64() for name in numeric}
        self._conversion = self._converting_to(types)

    def parse(self, block: bytes, separator: str) -> _Block:
        misfits: dict[str, Misfit] = {}
        try:
            batch = self._read(block, separator, self._conversion)
            numbers = self._stack(batch)
        except pa.ArrowInvalid:
            batch = self._read(block, separator, self._converting_to(dict.fromkeys(self._numeric, pa.string())))
            numbers, misfits = self._parse_leniently(batch)
        return _Block(numbers, [batch[name] for name in self._textual], misfits)

    def _converting_to(self, numeric_types: dict[str, pa.DataType]) -> pyarrow.csv.ConvertOptions:
        types = numeric_types | dict.fromkeys(self._textual, pa.string())
        return pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), decimal_point=self._decimal, null_values=COMMON_MISSING
        )

    def _read(self, block: bytes, separator: str, conversion: pyarrow.csv.ConvertOptions) -> pa.RecordBatch:
        reading = pyarrow.csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(block) + 1)
        parsing = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=blocks.QUOTE in block)
        table = pyarrow.csv.read_csv(pa.BufferReader(block), reading, parsing, conversion)
        batches = table.to_batches()
        if not batches:
            raise blocks.IrregularTextError
        return batches[0] if len(batches) == 1 else pa.concat_batches(batches)

    def _stack(self, batch: pa.RecordBatch) -> NDArray[np.float64]:
        if not self._numeric:
            return np.empty((len(batch), 0))
        numeric = batch.select(range(len(self._numeric))) if self._textual else batch
        if self._logical:
            numeric = numeric.cast(pa.schema(dict.fromkeys(self._numeric, pa.float64())))
        return numeric.to_tensor(null_to_nan=True, row_major=False).to_numpy()

    def _parse_leniently(self, batch: pa.RecordBatch) -> tuple[NDArray[np.float64], dict[str, Misfit]]:
        """The numbers, and the first value of each column that is none."""
        shape = (len(self._numeric), len(batch))
        parsed = numerals.parse(pa.concat_arrays(batch.columns[: len(self._numeric)]), self._decimal)
        is_misfit = parsed.is_misfit.reshape(shape)
        misfits = {}
        for position in np.flatnonzero(is_misfit.any(axis=1)).tolist():
            row = int(is_misfit[position].argmax())
            misfits[self._numeric[position]] = Misfit(row, batch[position][row].as_py())
        return parsed.values.reshape(shape).T, misfits


def _are_numbers(fields: list[str], values: list[float]) -> bool:
    """Whether a column's first fields, which were read as these values, make it a numeric one."""
    if not fields:
        return False
    if math.isnan(sum(values)):
        unread = (field for field, value in zip(fields, values, strict=True) if math.isnan(value))
        n_words = sum(not numerals.is_missing(field) and not numerals.is_numeral(field) for field in unread)
        fields = [field for field in fields if not numerals.is_missing(field)]
        if 2 * n_words >= len(fields):
            return False
    is_bits = all(map(text_vectors.BIT_STRING.fullmatch, fields))
    return not is_bits and not numerals.are_codes(fields)


def _are_mixed_ids(fields: list[str]) -> bool:
    """Such as 1001, 1002, 1002b."""
    has_words = not all(numerals.is_numeral(field) or numerals.is_missing(field) for field in fields)
    return has_words and len(set(fields)) == len(fields) and numerals.are_digits(fields)


def _unnamed_leading(names: list[str]) -> list[str]:
    """The levels of an index that pandas or R wrote."""
    count = next((at for at, name in enumerate(names) if name != (f"Unnamed: {at}" if at else "")), len(names))
    return names[:count]


def _as_index(positions: list[int]) -> slice | list[int]:
    """A slice if they follow one another, which spares numpy a copy."""
    if positions and positions == list(range(positions[0], positions[0] + len(positions))):
        return slice(positions[0], positions[-1] + 1)
    return positions
