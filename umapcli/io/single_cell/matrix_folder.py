"""A Matrix Market file with its barcodes and features beside it, as from Cell Ranger, Parse, kallisto or GEO."""

import csv
import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from umapcli.errors import InputError
from umapcli.io.formats import open_text, translating
from umapcli.io.single_cell import matrix_market
from umapcli.io.single_cell.cellranger import FeatureBarcodeSource
from umapcli.io.single_cell.variables import Variables
from umapcli.io.source import Source
from umapcli.options.reading import SelectOptions
from umapcli.report import listed
from umapcli.stages.prepare.values import GENES
from umapcli.types import Column, SparseMatrix

MATRIX_ENDING = re.compile(r"\.mtx(\.gz)?$", re.IGNORECASE)
LIST_ENDING = re.compile(r"\.(tsv|csv|txt|bed)(\.gz)?$", re.IGNORECASE)
# A name's words end at punctuation, and at the word for a matrix, as in GSM1matrix.
WORD_BREAK = re.compile(r"[-_. ]+|(matrix|counts)")
# The words in a list's name that tell its role, the most usual first. The rest of the name tells its sample.
BARCODE_WORDS = ("barcodes", "cell_metadata")
FEATURE_WORDS = ("features", "all_genes", "genes", "peaks", "motifs")
# What a header calls the column that is wanted. R calls a lone column x; pandas calls it 0, and
# gives an index no heading.
BARCODE_HEADINGS = ("bc_wells", "barcode", "barcodes", "cell_barcode", "cell_id", "x", "0", "")
SYMBOL_HEADINGS = ("gene_name", "gene_symbol", "symbol", "feature_name", "gene", "gene_id", "x", "0", "")
ID_HEADINGS = ("gene_id", "gene_ids", "feature_id", "id")
TYPE_HEADINGS = ("feature_type", "feature_types")
# Where a list without a header has them: after the id.
SYMBOL_FIELD = 1
TYPE_FIELD = 2
# Parse and kallisto put cells in rows. Only a square matrix needs its name to tell.
CELLS_IN_ROWS = re.compile(r"count_matrix|dge|cells_x_", re.IGNORECASE)
MAX_LISTED_MATRICES = 20


class _List(NamedTuple):
    """A file with a line for each barcode or feature."""

    headings: list[str]  # in lower case; empty without a header
    lines: list[list[str]]

    def field(self, place: int) -> list[str]:
        """A line that lacks it gives its first."""
        return [fields[place] if place < len(fields) and fields[place] else fields[0] for fields in self.lines]

    def place_of(self, headings: tuple[str, ...]) -> int | None:
        return next((self.headings.index(heading) for heading in headings if heading in self.headings), None)


class MatrixFolder(FeatureBarcodeSource):
    format = "Cell Ranger folder"

    def __init__(self, path: Path, select: SelectOptions, matrix: Path) -> None:
        """`path` is what the user named: the folder, or the matrix itself."""
        super().__init__(path, select)
        self._matrix = matrix
        with translating(matrix):
            header = matrix_market.read_header(matrix)
        self.n_stored = header.n_entries
        self._barcodes_file = self._companion(BARCODE_WORDS, may_be_shared=False)
        self._features_file = self._companion(FEATURE_WORDS, may_be_shared=True)
        barcodes = _as_list(_read_lines(self._barcodes_file), BARCODE_HEADINGS, header.shape)
        self.barcodes = barcodes.field(barcodes.place_of(BARCODE_HEADINGS) or 0)
        self._has_cell_columns = len(barcodes.headings) > 1
        features, self.gene_ids = _read_features(self._features_file, header.shape)
        self.symbols = features.names
        self.types = features.types or [GENES] * len(features.names)
        self._has_cells_in_rows = self._orientation(header.shape)

    def counts(self) -> SparseMatrix:
        with translating(self._matrix):
            return matrix_market.read_matrix(self._matrix, transposed=not self._has_cells_in_rows)

    def files(self) -> list[Path]:
        return [self._matrix, self._barcodes_file, self._features_file]

    def column_names(self) -> list[str]:
        return self._cell_table.column_names() if self._has_cell_columns else []

    def column(self, name: str) -> Column:
        return self._cell_table.column(name)

    @cached_property
    def _cell_table(self) -> Source:
        from umapcli.io import tables

        return tables.open_file(self._barcodes_file, SelectOptions(header="yes"), "text")

    def _companion(self, role_words: tuple[str, ...], may_be_shared: bool) -> Path:
        """The list whose name says most of what the matrix's says, and nothing else; or the only one there is."""
        folder = self._matrix.parent
        by_sample = _lists_by_sample(folder, role_words)
        stem = MATRIX_ENDING.sub("", self._matrix.name)
        if fitting := [sample for sample in by_sample if _occur_in_order(sample, _words_of(stem))]:
            return by_sample[max(fitting, key=len)]
        if len(by_sample) == 1 and (may_be_shared or len(matrices_in(folder)) == 1):
            return next(iter(by_sample.values()))
        prefix = stem.removesuffix("matrix") if stem.endswith("matrix") else f"{stem}_"
        raise self.error(f"{prefix}{role_words[0]}.tsv.gz is missing. Put it beside {self._matrix.name}.")

    def _orientation(self, shape: tuple[int, int]) -> bool:
        """Whether the matrix has cells in its rows."""
        n_cells = len(self.barcodes)
        n_features = len(self.symbols)
        if sorted(shape) != sorted([n_cells, n_features]):
            raise self.error(
                f"the matrix is {shape[0]:,} x {shape[1]:,}, but {self._features_file.name} has {n_features:,} "
                f"features and {self._barcodes_file.name} has {n_cells:,} barcodes. "
                "Put the three files of one sample together, and remove any header from the lists."
            )
        if n_cells == n_features:
            return bool(CELLS_IN_ROWS.search(self._matrix.name)) and "features" not in self._features_file.name
        return shape[0] == n_cells


def open_only_matrix(folder: Path, select: SelectOptions) -> MatrixFolder | None:
    matrices = matrices_in(folder)
    if len(matrices) > 1:
        names = listed(matrices, MAX_LISTED_MATRICES)
        raise InputError(f"{folder}: holds several matrices. Name one in place of the folder: {names}")
    return MatrixFolder(folder, select, matrices[0]) if matrices else None


def matrices_in(folder: Path) -> list[Path]:
    """Beside one sample's matrix.mtx, the others are variants of it, such as STARsolo writes."""
    by_name = {MATRIX_ENDING.sub("", file.name): file for file in _visible_files(folder, MATRIX_ENDING)}
    main_ones = [file for name, file in by_name.items() if name.endswith("matrix")]
    is_one_sample = len(_lists_by_sample(folder, BARCODE_WORDS)) == 1
    return sorted(main_ones if main_ones and is_one_sample else by_name.values())


def _visible_files(folder: Path, ending: re.Pattern[str]) -> list[Path]:
    """A gzipped file comes before its unpacked copy."""
    files = [file for file in folder.iterdir() if ending.search(file.name) and not file.name.startswith(".")]
    return sorted(files, reverse=True)


def _lists_by_sample(folder: Path, role_words: tuple[str, ...]) -> dict[tuple[str, ...], Path]:
    """The lists in one role, by the other words of their names."""
    files = _visible_files(folder, LIST_ENDING)
    by_sample: dict[tuple[str, ...], Path] = {}
    for role_word in role_words:
        for file in files:
            before, found, after = LIST_ENDING.sub("", file.name).lower().rpartition(role_word)
            if found:
                by_sample.setdefault(_words_of(f"{before} {after}"), file)
    return by_sample


def _words_of(stem: str) -> tuple[str, ...]:
    return tuple(filter(None, WORD_BREAK.split(stem.lower())))


def _occur_in_order(words: tuple[str, ...], among: tuple[str, ...]) -> bool:
    remaining = iter(among)
    return all(word in remaining for word in words)


def _read_lines(path: Path) -> list[list[str]]:
    """The fields of each line that is not blank."""
    with translating(path), open_text(path) as file:
        lines = [line for line in file if not line.isspace()]
        delimiter = "," if ".csv" in path.name.lower() else "\t"
        if lines and '" "' in lines[-1]:  # as R's write.table has it by default
            delimiter = " "
        try:
            return list(csv.reader(lines, delimiter=delimiter))
        except csv.Error as error:
            raise ValueError(error) from error


def _as_list(lines: list[list[str]], known_headings: tuple[str, ...], matrix_shape: tuple[int, int]) -> _List:
    """A first line is a header if it has a known heading, and is one line more than the matrix needs."""
    if len(lines) - 1 in matrix_shape:
        headings = [field.lower() for field in lines[0]]
        if any(heading in known_headings for heading in headings):
            n_unnamed = len(lines[-1]) - len(headings)  # R gives its row names no field in the header
            return _List([""] * n_unnamed + headings, lines[1:])
    return _List([], lines)


def _is_interval(fields: list[str]) -> bool:
    """A chromosome, a start and an end, as in a BED file."""
    return len(fields) >= 3 and fields[1].isdecimal() and fields[2].isdecimal()


def _read_features(path: Path, matrix_shape: tuple[int, int]) -> tuple[Variables, list[str] | None]:
    """With their ids, if the list has those besides the symbols."""
    lines = _read_lines(path)
    if "peaks" in path.name.lower() and any(map(_is_interval, lines)):
        peaks = [f"{chromosome}:{start}-{end}" for chromosome, start, end, *_ in filter(_is_interval, lines)]
        return Variables(peaks, ["Peaks"] * len(peaks)), None
    features = _as_list(lines, SYMBOL_HEADINGS, matrix_shape)
    symbol_place = features.place_of(SYMBOL_HEADINGS) if features.headings else SYMBOL_FIELD
    type_place = features.place_of(TYPE_HEADINGS) if features.headings else TYPE_FIELD
    symbols = features.field(symbol_place or 0)
    id_place = features.place_of(ID_HEADINGS) if features.headings else 0
    ids = None if id_place is None or features.field(id_place) == symbols else features.field(id_place)
    if type_place is None or any(len(fields) <= type_place for fields in features.lines):
        return Variables(symbols, types=None), ids
    return Variables(symbols, features.field(type_place)), ids
