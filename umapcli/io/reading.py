"""From a path and the selecting options to checked `Features`, whatever the format."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from umapcli import digests
from umapcli.artifacts import Features, Rows
from umapcli.errors import DataError, InputError
from umapcli.io.arrays import npy, npz
from umapcli.io.formats import format_of, translating
from umapcli.io.selecting import cell_measures
from umapcli.io.selecting.cell_measures import CellMeasures
from umapcli.io.selecting.features import select_features
from umapcli.io.selecting.rows import EVERYTHING_ELSE, ColumnReader, columns_in_other_use
from umapcli.io.selecting.transposed import TransposedSource
from umapcli.io.source import FORMAT_OPTIONS, LoadedMatrix, MatrixChoice, MatrixRequest, Source
from umapcli.numerics.grouping import evenly_spaced
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions
from umapcli.report import Report, counted
from umapcli.stages.prepare.values import SAMPLE_ROWS
from umapcli.stages.validate import Intent, validate
from umapcli.stages.validate.facts import ReadingFacts
from umapcli.stages.validate.subset import take_all_but_matrix
from umapcli.types import REAL_KINDS, Column

# Row numbers are 32-bit, and kernels pad them to whole blocks.
MAX_ROWS = 2**31 - 1024


def open_source(path: Path, select: SelectOptions) -> Source:
    format_name = format_of(path)
    with translating(path):
        return adapt(_open_folder(path, select) if format_name == "folder" else _open_file(path, select, format_name))


def adapt(source: Source) -> Source:
    """Refuse the options that the format cannot use, and apply --transpose. `open_source` does this itself."""
    unusable = tuple(name for name in FORMAT_OPTIONS if name not in source.format_options)
    source.select.refuse_given(unusable, f"has no use for {source.name}, which is {source.format}. Leave it out.")
    if source.select.transpose and not isinstance(source, TransposedSource):
        return TransposedSource(source)
    return source


def choose(source: Source, request: MatrixRequest, report: Report) -> MatrixChoice:
    """Which matrix will be embedded. Nothing large is read."""
    with translating(source.path):
        choice = source.choose(request._replace(reserved=(*request.reserved, *columns_in_other_use(source))))
    n_rows, n_columns = choice.candidate.shape
    if n_rows == 0 or n_columns == 0:
        lacking = "columns" if n_rows else "rows"
        raise source.error(f"{choice.candidate.name} has no {lacking}. Check the step that wrote it.")
    if n_rows > MAX_ROWS:
        raise source.error(f"{n_rows:,} rows, where at most {MAX_ROWS:,} are supported. Embed a sample.")
    for note in choice.notes:
        report.note(note)
    return choice


def read_features(
    source: Source, choice: MatrixChoice, request: MatrixRequest, report: Report, intent: Intent | None = None
) -> Features:
    """`load_features`, with their digest."""
    features = load_features(source, choice, request, report, intent)
    return replace(features, sha256=digests.of_data(features.matrix, features.neighbor_indices, features.rows.ids))


def load_features(
    source: Source, choice: MatrixChoice, request: MatrixRequest, report: Report, intent: Intent | None = None
) -> Features:
    """Invalid values and the source's own doubts are refused; with an `intent`, so is all in doubt for that use."""
    features, facts = _load_all_rows(source, choice, request, report)
    try:
        features = validate(features, source.select, intent, choice.doubts, report, facts)
    except DataError as error:
        raise source.error(str(error)) from error
    n_in_file = choice.candidate.shape[0]
    if features.rows.count < n_in_file:
        report.note(f"Embedding {features.rows.count:,} of {counted(n_in_file, 'row')}.")
    return features


def load_sample(source: Source, choice: MatrixChoice, intent: Intent) -> Features | None:
    """The rows by which the preprocessing is chosen, without ids. None if not to be had alone, or in doubt."""
    rows = evenly_spaced(choice.candidate.shape[0], SAMPLE_ROWS)
    with suppress(InputError, DataError), translating(source.path):
        if loaded := source.load_sample(choice, rows):
            loaded = select_features(source, choice, loaded)
            features = _as_features(source, choice, loaded, Rows(loaded.matrix.shape[0]))
            facts = ReadingFacts(holds_distances=False, faults=loaded.faults)
            return validate(features, source.select, intent, choice.doubts, Report(), facts)
    return None


def load_unchecked(source: Source, choice: MatrixChoice) -> Features:
    """All rows, without ids, of a matrix that is not embedded."""
    with translating(source.path):
        loaded = select_features(source, choice, source.load(choice))
    return _as_features(source, choice, loaded, Rows(loaded.matrix.shape[0]))


def other_matrix(source: Source, name: str, embedded: Features) -> tuple[Source, MatrixChoice]:
    """Another of an AnnData's matrices. --dims is for it too only if it has the same columns."""
    other = source.using(name)
    if embedded.kind != "expression":
        other.select = replace(other.select, dims=None, columns=None)
    return other, choose(other, MatrixRequest(), Report())


def with_batches(features: Features, source: Source, name: str) -> Features:
    """For features that were read without the column that --integrate names."""
    column = read_column(source, name, source.n_rows(), "--integrate")
    numbers = features.rows.numbers
    return replace(features, batches=column if numbers is None else column.take(numbers))


def read_rows(source: Source, count: int, with_kept: bool = True) -> Rows:
    """The ids and kept columns of all rows. The matrix is loaded only if a kept column is computed from it."""
    kept = split_names(source.select.keep) if with_kept else []
    needs_matrix = any(name in (EVERYTHING_ELSE, *cell_measures.NAMES) and not source.has_column(name) for name in kept)
    if needs_matrix:
        choice = choose(source, MatrixRequest(), Report())
        reader = ColumnReader(source, count, CellMeasures(source, choice, lambda: source.load(choice)))
        return reader.with_kept(reader.named_rows(), choice)
    reader = ColumnReader(source, count)
    return reader.with_kept(reader.named_rows(), choice=None) if kept else reader.named_rows()


def read_column(source: Source, name: str, count: int, option: str) -> Column:
    """One of the file's columns, or a `.npy` file of one value a row. `option` is the flag that named it."""
    return ColumnReader(source, count).column(name, option)


def _load_all_rows(
    source: Source, choice: MatrixChoice, request: MatrixRequest, report: Report
) -> tuple[Features, ReadingFacts]:
    """The columns come first, so that a mistyped name is refused before a large matrix is read."""

    @cache
    def load() -> LoadedMatrix:
        return source.load(choice)

    with translating(source.path):
        reader = ColumnReader(source, choice.candidate.shape[0], CellMeasures(source, choice, load))
        rows = reader.with_kept(reader.named_rows(), choice)
        target = None if request.target is None else reader.column(request.target, "--target")
        batches = None if request.integrate is None else reader.column(request.integrate, "--integrate")
        wanted = reader.rows_wanted(rows, report) if source.select.where else None
        subset = None if wanted is None or len(wanted) == rows.count else source.load_subset(wanted)
        loaded = select_features(source, choice, subset or load())
    features = replace(_as_features(source, choice, loaded, rows), target=target, batches=batches)
    if subset and wanted is not None:
        features = take_all_but_matrix(features, wanted)
        wanted = None
    facts = ReadingFacts(holds_distances=request.is_precomputed, wanted_rows=wanted, faults=loaded.faults)
    leading = next(iter(source.column_names()), None) if choice.columns else None
    if leading is not None and leading not in (choice.columns or []):
        facts = facts._replace(read_leading_column=lambda: (leading, reader.column(leading, "--id")))
    return features, facts


def _as_features(source: Source, choice: MatrixChoice, loaded: LoadedMatrix, rows: Rows) -> Features:
    return Features(
        matrix=loaded.matrix,
        rows=rows,
        names=loaded.names,
        kind="array" if source.select.unpack_bits else choice.kind,
        selection=choice.candidate.name,
        has_pca=choice.has_pca,
        neighbor_indices=loaded.neighbor_indices,
        usual_cofactor=choice.usual_cofactor,
    )


def _open_file(path: Path, select: SelectOptions, format_name: str) -> Source:
    """Most readers are slow to import, so each waits until a file needs it."""
    if format_name == "NPY":
        return _open_npy(path, select)
    if format_name == "NPZ":
        return npz.open_file(path, select)
    if format_name == "safetensors":
        from umapcli.io.arrays.tensors import SafetensorsSource

        return SafetensorsSource(path, select)
    if format_name == "FCS":
        from umapcli.io.fcs.source import FcsSource

        return FcsSource(path, select)
    if format_name in ("HDF5", "Matrix Market"):
        from umapcli.io import single_cell

        return single_cell.open_file(path, select, format_name)
    from umapcli.io import tables

    return tables.open_file(path, select, format_name)


def _open_npy(path: Path, select: SelectOptions) -> Source:
    """An array with named fields, whose kind is V, is a table."""
    array = npy.map_array(path, REAL_KINDS + "V")
    if array.dtype.kind in REAL_KINDS:
        return npy.NpySource(path, select, array)
    from umapcli.io.arrays import structured

    return structured.open_table(path, select, array)


def _open_folder(path: Path, select: SelectOptions) -> Source:
    from umapcli.io import single_cell, tables

    source = single_cell.open_folder(path, select) or tables.open_folder(path, select)
    if source is None:
        raise InputError(
            f"{path}: the folder holds no Parquet or Arrow shards, Zarr store or matrix.mtx. Name a file in it."
        )
    return source
