"""A new AnnData, for results whose input was not one AnnData. Its X is the matrix as it was read."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata.io import write_elem

from umapcli.artifacts import Features
from umapcli.columns import arrow
from umapcli.errors import OutputError
from umapcli.io import reading
from umapcli.io.coordinates import axes
from umapcli.io.results import Results
from umapcli.io.samples.source import Samples
from umapcli.io.selecting.rows import column_title
from umapcli.io.single_cell import keys
from umapcli.io.single_cell.elements import SPARSE_PARTS
from umapcli.io.single_cell.hdf5 import editing_hdf5
from umapcli.io.source import Source
from umapcli.numerics import stacking
from umapcli.report import Report, listed
from umapcli.types import Column, Matrix

EMPTY_PARTS = ("layers", "obsm", "obsp", "uns", "varm", "varp")


def create(path: Path, results: Results, source: Source | None, report: Report) -> None:
    obs_names = [str(name) for name in results.coordinates.rows.ids_or_numbers().to_pylist()]
    obs = _frame(_obs_columns(results, source), obs_names)
    with editing_hdf5(path, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        write_elem(file, "obs", obs)
        for name in EMPTY_PARTS:
            write_elem(file, name, {})
        var = _frame({}, [])
        for location, features in _matrices(results.features, source, report):
            _write_matrix(file, location, features.matrix)
            if location == "X":
                var = _var_of(features, source)
        write_elem(file, "var", var)


def _obs_columns(results: Results, source: Source | None) -> dict[str, Column]:
    """The kept ones and the batches. Single-cell samples bring all of theirs, as one AnnData does."""
    rows = results.coordinates.rows
    features = results.features
    columns = {}
    if isinstance(source, Samples) and features and (features.kind == "expression" or _are_annotated(source)):
        columns = {name: source.column(name) for name in source.column_names()}
        if rows.numbers is not None:
            columns = {name: column.take(arrow.from_numpy(rows.numbers)) for name, column in columns.items()}
    columns |= rows.kept
    if features and features.batches is not None:
        columns[column_title(results.parameters["integrate"])] = features.batches
    if "_index" in columns:
        raise OutputError("An h5ad cannot hold a column called '_index'. Pass -o coordinates.parquet to keep it.")
    return columns


def _matrices(embedded: Features | None, source: Source | None, report: Report) -> Iterator[tuple[str, Features]]:
    """By their locations, and one at a time. Several AnnData also give the X and the layers that they all have."""
    if embedded is None:
        return
    if not (isinstance(source, Samples) and _are_annotated(source)):
        yield "X", embedded
        return
    shared = [] if embedded.selection == "raw" else [info.name for info in source.candidates()]
    others = [name for name in shared if name.startswith(("X", "layers/")) and name != embedded.selection]
    is_x = embedded.kind == "expression" and "X" not in others
    yield ("X" if is_x else embedded.selection), embedded
    for name in others:
        other = reading.load_unchecked(*reading.other_matrix(source, name, embedded))
        numbers = embedded.rows.numbers
        yield name, other if numbers is None else replace(other, matrix=stacking.take_rows(other.matrix, numbers))
    held = dict.fromkeys(info.name for part in source.parts.values() for info in part.candidates())
    if left_out := [name for name in held if name not in (embedded.selection, *others)]:
        report.note(f"The output lacks what belongs to single inputs: {listed(left_out)}.")


def _are_annotated(samples: Samples) -> bool:
    return all(map(axes.is_annotated, samples.parts.values()))


def _var_of(features: Features, source: Source | None) -> pd.DataFrame:
    names = features.names or [str(place) for place in range(features.matrix.shape[1])]
    table = source.variable_table() if source and features.names else None
    return _frame(table.take(names).columns if table else {}, names)


def _frame(columns: dict[str, Column], index: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: keys.for_obs(column) for name, column in columns.items()}, pd.Index(index, dtype=object))


def _write_matrix(file: h5py.File, location: str, matrix: Matrix) -> None:
    """anndata would cut a sparse one into small chunks, which take twice as long to write."""
    if isinstance(matrix, np.ndarray):
        parent, _, name = location.rpartition("/")
        is_float = matrix.dtype in (np.float32, np.float64)
        write_elem(file[parent or "/"], name, np.asarray(matrix, None if is_float else np.float32))
        return
    group = file.create_group(location)
    group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": matrix.shape})
    for name in SPARSE_PARTS:
        group[name] = getattr(matrix, name)
