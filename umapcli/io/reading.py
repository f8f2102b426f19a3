"""From a path and the selecting options to checked `Features`, whatever the format."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli import digests
from umapcli.artifacts import Features, Rows
from umapcli.errors import DataError, InputError
from umapcli.io.arrays import npy
from umapcli.io.formats import format_of, translating
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixRequest, Source
from umapcli.numerics import storage
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions
from umapcli.report import Report, counted, listed
from umapcli.stages.validate import Intent, validate

# Row numbers are 32-bit.
MAX_ROWS = 2**31 - 1024
LARGEST = float(np.finfo(np.float32).max)
MAX_LISTED_IN_RECORD = 10_000


def open_source(path: Path, select: SelectOptions) -> Source:
    format_name = format_of(path)
    with translating(path):
        if format_name == "NPY":
            return npy.NpySource(path, select)
        if format_name == "NPZ":
            return npy.NpzSource(path, select)
        if format_name == "folder":
            return _open_folder(path, select)
        if format_name in ("HDF5", "Matrix Market"):
            from umapcli.io import single_cell

            return single_cell.open_file(path, select, format_name)
        from umapcli.io import tables

        return tables.open_file(path, select, format_name)


def adapt(source: Source) -> Source:
    """What `open_source` does to any source that it has opened, for one that holds data in memory."""
    return source


def _open_folder(path: Path, select: SelectOptions) -> Source:
    from umapcli.io import single_cell, tables

    source = single_cell.open_folder(path, select) or tables.open_folder(path, select)
    if source is None:
        raise InputError(
            f"{path}: the folder holds no Parquet or Arrow shards, Zarr store or matrix.mtx. Name a file in it."
        )
    return source


def choose(source: Source, request: MatrixRequest, report: Report) -> MatrixChoice:
    with translating(source.path):
        choice = source.choose(request)
    n_rows, n_columns = choice.candidate.shape
    if n_rows == 0 or n_columns == 0:
        raise source.error(
            f"{choice.candidate.name} has no {'columns' if n_rows else 'rows'}. Check the step that wrote it."
        )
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
    """With an `intent`, what is in doubt for that use is refused."""
    select, target, is_distances = source.select, request.target, request.is_precomputed
    with translating(source.path):
        rows = read_rows(source, choice.candidate.shape[0])
        labels = None if target is None else read_column(source, target, rows.count, "--target")
        wanted = _matching_rows(source, rows.count)
        loaded = select_columns(source, choice, source.load(choice))
    is_invalid = _invalid_rows(loaded, allow_infinity=is_distances) & wanted
    if is_invalid.any():
        _drop_or_refuse(source, loaded, rows, np.flatnonzero(is_invalid), report)
    matrix, kept = loaded.matrix, np.flatnonzero(wanted & ~is_invalid) if select.takes_subset else None
    if kept is not None and len(kept) < rows.count:
        if choice.kind == "neighbors" or len(kept) == 0:
            raise source.error(
                "neighbour lists cannot be subset." if len(kept) else "no valid row is left. Check the data."
            )
        report.note(f"Embedding {len(kept):,} of {counted(rows.count, 'row')}.")
        matrix, rows = storage.take_rows(matrix, kept), rows.take(kept)
        matrix, labels = matrix[:, kept] if is_distances else matrix, None if labels is None else labels.take(kept)
    name = choice.candidate.name
    features = Features(
        matrix,
        rows,
        loaded.names,
        choice.kind,
        name,
        "",
        choice.has_pca,
        labels,
        loaded.neighbor_indices,
        choice.usual_cofactor,
    )
    try:
        return validate(features, select, intent, choice.doubts, report)
    except DataError as error:
        raise source.error(str(error)) from error


def read_rows(source: Source, count: int, with_kept: bool = True) -> Rows:
    select = source.select
    named = (select.id, read_column(source, select.id, count, "--id")) if select.id else source.ids()
    rows = Rows(count) if named is None else Rows(count, _column_name(source, named[0]), named[1])
    if not with_kept:
        return rows
    kept = {_column_name(source, name): read_column(source, name, count, "--keep") for name in split_names(select.keep)}
    if rows.id_name in kept and (rows.ids is None or not kept.pop(rows.id_name).equals(rows.ids)):
        raise source.error(
            f"the kept column {rows.id_name!r} has the name of the ids. Pass --id {rows.id_name} instead."
        )
    return replace(rows, kept=kept)


def read_column(source: Source, name: str, count: int, option: str) -> Any:
    """One of the file's columns, or a `.npy` file of one value a row."""
    with translating(source.path):
        if name in source.column_names():
            column = source.column(name)
        elif name.endswith(".npy"):
            from umapcli.columns import arrow

            with translating(Path(name)):
                column = arrow.from_numpy(npy.map_array(Path(name), "biufUS").reshape(-1))
        else:
            names = source.column_names()
            remedy = f"one of: {listed(names, 20)}" if names else "a .npy file with one value a row."
            raise source.error(f"no column {name!r}. Pass {option} {remedy}")
    if len(column) != count:
        raise source.error(
            f"has {counted(count, 'row')}, but {name} has {counted(len(column), 'value')}. "
            f"Pass {option} a matching column."
        )
    return column


def select_columns(source: Source, choice: MatrixChoice, loaded: LoadedMatrix) -> LoadedMatrix:
    """Apply --dims, and --columns where the source has not."""
    select, matrix, names = source.select, loaded.matrix, loaded.names
    if select.columns and choice.kind != "table":
        if names is None:
            raise source.error(
                f"the columns of {choice.candidate.name} have no names. Pass --dims N instead of --columns."
            )
        chosen = set(source.matching(split_names(select.columns), names))
        places = [at for at, name in enumerate(names) if name in chosen]
        matrix, names = matrix[:, places], [names[at] for at in places]
    columns = select.column_range
    if columns and columns.stop > matrix.shape[1]:
        raise source.error(
            f"{choice.candidate.name} has only {counted(matrix.shape[1], 'column')}. Pass a smaller --dims."
        )
    if columns and columns.stop - columns.start < matrix.shape[1]:
        matrix, names = matrix[:, columns], names and names[columns]
    return loaded._replace(matrix=matrix, names=names)


def _column_name(source: Source, name: str) -> str:
    return Path(name).stem.rpartition(".")[2] if name.endswith(".npy") and name not in source.column_names() else name


def _matching_rows(source: Source, count: int) -> NDArray[np.bool_]:
    wanted = np.ones(count, bool)
    for name, _, value in source.select.conditions:
        from umapcli.columns import arrow

        column = read_column(source, name, count, "--where")
        matches = arrow.equal_to(column, value)
        if not matches.any():
            matches = np.any([arrow.equal_to(column, item) for item in value.split(",")], axis=0)
        if not (wanted := wanted & matches).any():
            others = listed(arrow.as_text(column).unique().to_pylist())
            raise source.error(f"no row is left where {name}={value}. That column holds: {others}")
    return wanted


def _invalid_rows(loaded: LoadedMatrix, allow_infinity: bool) -> NDArray[np.bool_]:
    matrix = loaded.matrix
    is_dense, invalid = isinstance(matrix, np.ndarray), np.zeros(matrix.shape[0], bool)
    values = matrix if is_dense else matrix.data

    def check(part: slice) -> None:
        block = values[part]
        if float(block.min()) >= -LARGEST and float(block.max()) <= LARGEST:
            return
        is_bad = ~_is_valid(block) & ~(np.isposinf(block) & allow_infinity)
        if loaded.neighbor_indices is not None:
            is_bad &= loaded.neighbor_indices[part] >= 0
        if is_dense:
            invalid[part] = is_bad.any(axis=1)
        else:
            invalid[np.searchsorted(matrix.indptr, part.start + np.flatnonzero(is_bad), side="right") - 1] = True

    if values.dtype.kind == "f":
        storage.each_row_block(check, values)
    return invalid


def _is_valid(values: NDArray) -> NDArray[np.bool_]:
    return np.abs(values.astype(np.float64)) <= LARGEST


def _drop_or_refuse(source: Source, loaded: LoadedMatrix, rows: Rows, invalid: NDArray, report: Report) -> None:
    if source.select.drop_invalid:
        ids = [
            label if isinstance(label := rows.label(row), int) else str(label) for row in invalid[:MAX_LISTED_IN_RECORD]
        ]
        report.warn(f"Leaving out {counted(len(invalid), 'invalid row')}: {listed(ids)}.")
        report.diagnostics |= {"n_dropped_rows": len(invalid), "dropped_rows": ids}
        return
    row = loaded.matrix[invalid[:1]]
    values = (row if isinstance(row, np.ndarray) else row.toarray())[0]
    column = int(_is_valid(values).argmin())
    value = "a missing value or NaN" if np.isnan(values[column]) else f"{values[column]} (infinite, or beyond float32)"
    fault = (loaded.faults or {}).get(
        int(invalid[0])
    ) or f"{value} in column {repr(loaded.names[column]) if loaded.names else column}"
    more = f", and {counted(len(invalid) - 1, 'more row')} like it" if len(invalid) > 1 else ""
    raise source.error(f"{rows.describe(invalid[0])} has {fault}{more}. Correct the data, or pass --drop-invalid.")
