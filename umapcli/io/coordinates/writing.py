"""Writing coordinates, and other tables of ours, as Parquet, CSV, TSV or NPY."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from umapcli.artifacts import Coordinates, Rows
from umapcli.errors import UsageError
from umapcli.io.coordinates import formulas
from umapcli.report import Report
from umapcli.types import Column

if TYPE_CHECKING:
    import pyarrow as pa

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv")
SUFFIXES = (*TABLE_SUFFIXES, ".npy", ".h5ad")
SEPARATORS = {".csv": ",", ".tsv": "\t"}
OUR_AXIS = re.compile(r"umap_[0-9]+")
# Columns that we add to coordinates, and that are measurements even when they happen to be whole.
SCORE_COLUMNS = (
    "novelty",
    "neighbors_kept",
    "outlier_score",
    "label_disagreement",
    "nearest_distance",
    "stability",
    "displacement",
)
# A column of the input gets this ending if it has the name of one of ours.
INPUT_ENDING = "_input"


def check_suffix(path: Path, allowed: tuple[str, ...] = SUFFIXES, option: str = "-o") -> None:
    if path.suffix.lower() not in allowed:
        raise UsageError(f"{option} {path}: the suffix chooses the format, and must be one of {', '.join(allowed)}.")


def check_names_rows(path: Path, is_subset: bool) -> None:
    if path.suffix.lower() == ".npy" and is_subset:
        raise UsageError(
            f"{path}: an NPY file cannot name the rows of a subset. End its name in .parquet, .csv, .tsv or .h5ad."
        )


def check_writable(path: Path, rows: Rows) -> None:
    """Refuse before the work what could not be written after it."""
    check_names_rows(path, rows.numbers is not None)
    if path.suffix.lower() in (".parquet", ".npy"):
        return
    for name, column in ({rows.id_name: rows.ids} | rows.kept).items():
        if column is not None and column.type.num_fields:
            raise UsageError(f"{path}: this format cannot hold the nested column {name!r}. End its name in .parquet.")


def as_table(coordinates: Coordinates) -> pa.Table:
    """The table that a Parquet output holds."""
    return _table_of(_columns_of(coordinates, ".parquet", Report()))


def write(path: Path, suffix: str, coordinates: Coordinates, report: Report) -> None:
    """The suffix chooses the format, whatever the path is called."""
    if suffix != ".npy":
        write_table(path, suffix, _columns_of(coordinates, suffix, report), report)
        return
    with path.open("wb") as file:
        np.save(file, coordinates.values)


def write_table(path: Path, suffix: str, columns: dict[str, Column], report: Report) -> None:
    table = _table_of(columns)
    with path.open("wb") as file:  # Arrow itself cannot open a name that is not UTF-8
        if suffix == ".parquet":
            _write_parquet(file, table)
        else:
            _write_text(file, table, SEPARATORS[suffix], report)


def _columns_of(coordinates: Coordinates, suffix: str, report: Report) -> dict[str, Column]:
    from umapcli.columns import arrow, categories

    rows = coordinates.rows
    taken = {rows.id_name, *rows.kept}

    def output_name(name: str) -> str:
        if not (OUR_AXIS.fullmatch(name) or name in coordinates.scores):
            return name
        new_name = name + INPUT_ENDING
        while new_name in taken:
            new_name += INPUT_ENDING
        report.warn(f"The input's column {name!r} is written as {new_name!r}, since the result has that name.")
        return new_name

    ids = {output_name(rows.id_name): rows.ids_or_numbers()}
    axes = {f"umap_{number}": arrow.from_numpy(axis) for number, axis in enumerate(coordinates.values.T, 1)}
    kept = {output_name(name): column for name, column in rows.kept.items()}
    if suffix == ".parquet":
        kept = {name: categories.with_measurements_as_floats(column) for name, column in kept.items()}
    return ids | axes | kept | coordinates.scores


def _table_of(columns: dict[str, Column]) -> pa.Table:
    """In one piece, so that a file's bytes do not depend on how its input was split."""
    import pyarrow as pa

    arrays = [_without_views(column) for column in columns.values()]
    return pa.Table.from_arrays(arrays, list(columns)).unify_dictionaries().combine_chunks()


def _without_views(column: Column) -> Column:
    """Not every writer, and few readers, know Arrow's view types."""
    import pyarrow as pa

    plain_types = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    kind = column.type
    if pa.types.is_dictionary(kind) and kind.value_type in plain_types:
        return column.cast(pa.dictionary(kind.index_type, plain_types[kind.value_type], kind.ordered))
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return column.cast(plain_types[kind])
    return column


def _write_parquet(file: BinaryIO, table: pa.Table) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    _ids, *others = table.schema
    may_repeat = [field.name for field in others if not pa.types.is_floating(field.type)]
    pq.write_table(table, file, use_dictionary=may_repeat, write_page_checksum=True)


def _write_text(file: BinaryIO, table: pa.Table, separator: str, report: Report) -> None:
    import pyarrow as pa
    import pyarrow.csv

    from umapcli.columns import arrow

    names = _as_cells(arrow.from_strings([name.encode() for name in table.column_names]), report)
    cells = [_as_cells(column, report) for column in table.columns]
    options = pyarrow.csv.WriteOptions(delimiter=separator)
    pyarrow.csv.write_csv(pa.Table.from_arrays(cells, names.to_pylist()), file, options)


def _as_cells(column: Column, report: Report) -> Column:
    import pyarrow as pa

    from umapcli.columns import arrow

    column = arrow.decoded(column)
    if arrow.is_number(column.type) or pa.types.is_temporal(column.type):
        return column
    texts = arrow.as_text(column)
    defused = formulas.defuse(texts)
    if defused is not texts:
        report.warn(
            "Text that a spreadsheet would run as a formula is written with a leading '. Parquet keeps it as it is."
        )
    return defused
