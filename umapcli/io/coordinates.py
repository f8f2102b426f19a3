"""Coordinates as Parquet, CSV, TSV or NPY: writing ours, and reading any tool's."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from umapcli.artifacts import Coordinates, Rows
from umapcli.errors import InputError, UsageError
from umapcli.io import reading
from umapcli.io.delimited import FORMULA
from umapcli.io.source import MatrixRequest, Source
from umapcli.options.groups import MAX_COMPONENTS
from umapcli.options.reading import SelectOptions
from umapcli.report import Report, counted, listed

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv")
SUFFIXES = (*TABLE_SUFFIXES, ".npy", ".h5ad")
AXIS_NAMES = [r"umap_\d+", r"(x_)?(umap|t-?sne|pacmap|phate)[ _.-]?(\d+|[xyz])", r"[xyz]"]
# These start like a formula, but a spreadsheet runs nothing for them.
PLAIN_NUMBER = r"^[+-]([0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?)?$"
# Columns that we add to coordinates, and that are measurements even when they happen to be whole.
SCORE_COLUMNS = ("novelty", "neighbors_kept", "outlier_score", "label_disagreement", "stability", "displacement")


def is_axis(name: str) -> bool:
    return any(re.fullmatch(rule, name, re.I) for rule in AXIS_NAMES)


def check_suffix(path: Path, allowed: tuple[str, ...] = SUFFIXES, option: str = "-o") -> None:
    if path.suffix.lower() not in allowed:
        raise UsageError(f"{option} {path}: the suffix chooses the format, and must be one of {', '.join(allowed)}.")


def check_names_rows(path: Path, is_subset: bool) -> None:
    if path.suffix.lower() == ".npy" and is_subset:
        raise UsageError(
            f"{path}: an NPY file cannot name the rows of a subset. Pass -o with .parquet, .csv, .tsv or .h5ad."
        )


def check_writable(path: Path, rows: Rows) -> None:
    """Refuse before the work what could not be written after it."""
    if clash := [name for name in (rows.id_name, *rows.kept) if re.fullmatch(AXIS_NAMES[0], name)]:
        raise UsageError(f"The column {clash[0]!r} has the name of a coordinate. Leave it out of --keep and --id.")
    check_names_rows(path, rows.numbers is not None)
    nested = [
        name
        for name, column in ({rows.id_name: rows.ids} | rows.kept).items()
        if column is not None and column.type.num_fields
    ]
    if nested and path.suffix.lower() not in (".parquet", ".npy"):
        raise UsageError(f"{path}: this format cannot hold the nested column {nested[0]!r}. Pass -o with .parquet.")


def write(path: Path, suffix: str, coordinates: Coordinates, report: Report) -> None:
    if suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, coordinates.values)
        return
    from umapcli.columns import arrow

    axes = {f"umap_{number}": arrow.from_numpy(axis) for number, axis in enumerate(coordinates.values.T, 1)}
    write_table(
        path,
        suffix,
        {
            coordinates.rows.id_name: coordinates.rows.ids_or_numbers(),
            **axes,
            **coordinates.rows.kept,
            **coordinates.scores,
        },
        report,
    )


def write_table(path: Path, suffix: str, columns: dict[str, Any], report: Report) -> None:
    import pyarrow as pa

    from umapcli.columns import arrow

    table = pa.Table.from_arrays(list(columns.values()), list(columns)).unify_dictionaries().combine_chunks()
    if suffix == ".parquet":
        import pyarrow.parquet as pq

        labels = [name for name in list(columns)[1:] if not pa.types.is_floating(columns[name].type)]
        pq.write_table(table, path, use_dictionary=labels, write_page_checksum=True)
        return
    import pyarrow.csv

    names = _defused(arrow.from_strings([name.encode() for name in columns]), report).to_pylist()
    cells = [
        _defused(arrow.as_text(column), report) if arrow.is_text(column.type) or arrow.is_bytes(column.type) else column
        for column in table.columns
    ]
    options = pyarrow.csv.WriteOptions(delimiter="," if suffix == ".csv" else "\t")
    pyarrow.csv.write_csv(pa.Table.from_arrays(cells, names), path, options)


def read(path: Path, use: str | None = None) -> tuple[Coordinates, Source]:
    """Also gives the open file, whose other columns the caller may want."""
    source, report = reading.open_source(path, SelectOptions()), Report()
    names, matrices = source.column_names(), [candidate.name for candidate in source.candidates()]
    if any(name.startswith("obsm/") or name == "X" for name in matrices):
        if not use and "obsm/X_umap" not in matrices:
            raise source.error(
                f"has no obsm/X_umap. Pass --key one of: {listed(name for name in matrices if 'obsm/' in name)}"
            )
        source.select = SelectOptions(use=use or "obsm/X_umap")
    elif axes := next(
        filter(None, ([name for name in names if re.fullmatch(rule, name, re.I)] for rule in AXIS_NAMES)), None
    ):
        is_ours = axes[0] == "umap_1" and names.index(axes[0]) == 1
        source.select = SelectOptions(columns=",".join(axes), id=names[0] if is_ours and names[0] else None)
    features = reading.read_features(source, reading.choose(source, MatrixRequest(), report), MatrixRequest(), report)
    if not isinstance(features.matrix, np.ndarray) or features.matrix.shape[1] > MAX_COMPONENTS:
        raise InputError(
            f"{path}: {counted(features.matrix.shape[1], 'column')} are not coordinates. Pass the layout, not the data."
        )
    rows = features.rows
    if source.format == "CSV" and rows.ids is not None:
        rows = replace(rows, ids=_restored(rows.ids))
    return Coordinates(np.array(features.matrix, np.float32, order="C"), rows), source


def _defused(texts: Any, report: Report) -> Any:
    import pyarrow.compute as pc

    is_formula = pc.and_not(pc.match_substring_regex(texts, FORMULA), pc.match_substring_regex(texts, PLAIN_NUMBER))
    if not pc.any(is_formula).as_py():
        return texts
    report.warn(
        "Text that a spreadsheet would run as a formula is written with a leading '. Parquet keeps it as it is."
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _restored(ids: Any) -> Any:
    import pyarrow.compute as pc

    from umapcli.columns import arrow

    return pc.replace_substring_regex(ids, f"^'({FORMULA[1:]})", r"\1") if arrow.is_text(ids.type) else ids
