"""Copying an AnnData, or some of its rows, into an h5ad. Elements keep their encodings, and go through in blocks."""

import itertools
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from umapcli.io import sparse
from umapcli.io.formats import translating
from umapcli.io.single_cell import elements, ragged
from umapcli.io.single_cell.annotated import AnnDataInMemory, AnnDataSource, H5adSource
from umapcli.io.single_cell.elements import Element
from umapcli.io.single_cell.hdf5 import editing_hdf5, load_filters
from umapcli.numerics.grouping import offsets
from umapcli.report import Report
from umapcli.types import REAL_KINDS

# Where the elements with a row for each cell lie. Early scanpy kept its graphs under uns.
SQUARE = re.compile(r"obsp/[^/]+|uns/neighbors/(connectivities|distances)")
ROW_ALIGNED = re.compile(rf"X|obs|raw/X|(layers|obsm)/[^/]+|{SQUARE.pattern}")
# Groups whose members do not depend on each other.
CONTAINERS = ("", "anndata", "dict", "raw")
# Their members, but for the categories, have a value for each row. A slash in a column's name makes a bare one.
GROUPS_OF_COLUMNS = ("dataframe", "categorical", "")
MAX_CHUNK_VALUES = 1 << 18


def copy_anndata(source: AnnDataSource, path: Path, rows: NDArray[np.int64] | None, report: Report) -> None:
    """`rows` must ascend."""
    if rows is None and isinstance(source, H5adSource) and not source.is_legacy:
        shutil.copyfile(str(source.path), path)
        return
    with editing_hdf5(path, "w") as file:
        if isinstance(source, AnnDataInMemory):
            _write_object(source, file, rows)
            return
        # A failed write is held back until the file closes, so what fails in here is the reading.
        with translating(source.path):
            _Copier(source, rows, report).copy_members(source.root, file)


def _write_object(source: AnnDataInMemory, file: h5py.File, rows: NDArray[np.int64] | None) -> None:
    from anndata.io import write_elem

    # A new object over the same arrays, so that the caller's columns keep their types.
    written = (source.adata if rows is None else source.adata[rows]).to_memory()
    written.strings_to_categoricals()
    write_elem(file, "/", written)


class _Copier:
    def __init__(self, source: AnnDataSource, rows: NDArray[np.int64] | None, report: Report) -> None:
        self.source = source
        self.rows = rows
        self.report = report

    def copy_members(self, container: Element, out: h5py.Group) -> None:
        _copy_attributes(container, out)
        for name in elements.member_names(container):
            location = f"{container.name}/{name}".strip("/")
            try:
                element = container[name]
            except KeyError, ValueError, TypeError:
                self.report.warn(f"{location} is stored in a form that cannot be read, so the output lacks it.")
                continue
            if self.rows is not None and ROW_ALIGNED.fullmatch(location) and elements.encoding_of(element) != "null":
                self._cut(element, out, name, self.rows, is_square=bool(SQUARE.fullmatch(location)))
            elif elements.is_group(element) and elements.encoding_of(element) in CONTAINERS:
                self.copy_members(element, out.create_group(name))
            else:
                _copy_whole(element, out, name)

    def _cut(self, element: Element, out: h5py.Group, name: str, rows: NDArray[np.int64], is_square: bool) -> None:
        try:
            _copy_rows(element, out, name, rows, columns=rows if is_square else None)
        except NotImplementedError as error:
            raise self.source.error(
                f"rows cannot be taken from {element.name.strip('/')}, which is stored as {error}. "
                "Pass -o subset.parquet for the coordinates alone, or remove that element."
            ) from error


def _copy_whole(element: Element, out: h5py.Group, name: str) -> None:
    if elements.is_group(element):
        copy = out.create_group(name)
        for member in elements.member_names(element):
            _copy_whole(element[member], copy, member)
        _copy_attributes(element, copy)
        _link_categories(copy)
    elif isinstance(element, h5py.Dataset):
        load_filters(element)  # numbers are copied still compressed, but text is not
        out.copy(element, name)
    elif element.shape and element.dtype.kind in REAL_KINDS:
        _copy_array_rows(element, out, name, np.arange(element.shape[0]))
    else:
        values = np.asarray(element[...])
        _copy_attributes(element, out.create_dataset(name, data=values.astype(_hdf5_type(values.dtype))))


def _copy_rows(element: Element, out: h5py.Group, name: str, rows: NDArray, columns: NDArray | None = None) -> None:
    """An encoding that is not known raises NotImplementedError."""
    if not elements.is_group(element):
        _copy_array_rows(element, out, name, rows, columns)
        return
    copy = out.create_group(name)
    _copy_attributes(element, copy)
    encoding = elements.encoding_of(element)
    if elements.is_sparse(element):
        _copy_sparse_rows(element, copy, rows, columns)
    elif encoding == "awkward-array":
        _copy_ragged_rows(element, copy, rows)
    elif encoding in GROUPS_OF_COLUMNS or encoding.startswith("nullable-"):
        categories = "__categories" if encoding == "dataframe" else "categories"
        for member in elements.member_names(element):
            if member == categories:
                _copy_whole(element[member], copy, member)
            else:
                _copy_rows(element[member], copy, member, rows)
        _link_categories(copy)
    else:
        raise NotImplementedError(encoding)


def _copy_array_rows(array: Element, out: h5py.Group, name: str, rows: NDArray, columns: NDArray | None = None) -> None:
    if not array.shape or rows.max(initial=-1) >= array.shape[0]:
        raise ValueError(f"{array.name} has fewer rows than obs")
    elements.readable(array)
    row_shape = array.shape[1:] if columns is None else (len(columns),)
    dtype = array.dtype if isinstance(array, h5py.Dataset) else _hdf5_type(array.dtype)
    copy = out.create_dataset(name, (len(rows), *row_shape), dtype)
    _copy_attributes(array, copy)
    if not copy.size:
        return
    block_numbers = rows // elements.rows_per_block(array)
    n_written = 0
    for block in np.split(rows, np.flatnonzero(np.diff(block_numbers)) + 1):
        values = array[int(block[0]) : int(block[-1]) + 1][block - block[0]]
        if columns is not None:
            values = values[:, columns]
        copy[n_written : n_written + len(block)] = values.astype(dtype, copy=False)
        n_written += len(block)


def _copy_sparse_rows(matrix: Element, out: h5py.Group, rows: NDArray, columns: NDArray | None) -> None:
    """A line is a row of a CSR matrix, or a column of a CSC one."""
    n_rows, n_columns = elements.sparse_shape(matrix)
    new_rows = _new_numbers(n_rows, rows)
    new_columns = _new_numbers(n_columns, columns)
    by_rows = elements.encoding_of(matrix) == "csr_matrix"
    new_lines = new_rows if by_rows else new_columns
    new_indices = new_columns if by_rows else new_rows
    data, indices, stored_indptr = (elements.readable(matrix[name]) for name in elements.SPARSE_PARTS)
    indptr = sparse.checked_indptr(stored_indptr[:], len(new_lines), data.shape[0])
    # h5py's own choice of chunks is so small that writing them takes several times as long.
    chunks = (min(max(int(indptr[-1]), 1), MAX_CHUNK_VALUES),)
    out_data = out.create_dataset("data", (0,), data.dtype, maxshape=(None,), chunks=chunks)
    out_indices = out.create_dataset("indices", (0,), indices.dtype, maxshape=(None,), chunks=chunks)
    keeps_all_indices = by_rows and columns is None
    lengths = np.diff(indptr) * (new_lines >= 0)
    for lines in _blocks_of_lines(indptr):
        if new_lines[lines].max() < 0:
            continue
        bounds = indptr[lines.start : lines.stop + 1]
        span = slice(int(bounds[0]), int(bounds[-1]))
        in_kept_line = np.repeat(new_lines[lines] >= 0, np.diff(bounds))
        places = indices[span][in_kept_line]
        values = data[span][in_kept_line]
        sparse.check_indices(places, len(new_indices))
        if not keeps_all_indices:
            places = new_indices[places]
            is_kept = places >= 0
            lengths[lines] = np.diff(offsets(is_kept)[offsets(lengths[lines])])
            places = places[is_kept]
            values = values[is_kept]
        _append(out_indices, places)
        _append(out_data, values)
    out["indptr"] = offsets(lengths[new_lines >= 0]).astype(stored_indptr.dtype)
    out.attrs["shape"] = (len(rows), n_columns if columns is None else len(columns))


def _new_numbers(count: int, kept: NDArray | None) -> NDArray[np.int32]:
    """The place of each item among the kept ones, or -1."""
    if kept is None:
        return np.arange(count, dtype=np.int32)
    numbers = np.full(count, -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    return numbers


def _blocks_of_lines(indptr: NDArray[np.int64]) -> Iterator[slice]:
    starts = np.flatnonzero(np.diff(indptr[:-1] // elements.BLOCK_VALUES, prepend=-1))
    return itertools.starmap(slice, itertools.pairwise([*starts, len(indptr) - 1]))


def _append(dataset: h5py.Dataset, values: NDArray) -> None:
    start = len(dataset)
    dataset.resize((start + len(values),))
    dataset[start:] = values


def _copy_ragged_rows(array: Element, out: h5py.Group, rows: NDArray) -> None:
    form = json.loads(array.attrs["form"])
    for name, values in ragged.take_rows(form, rows, lambda name: elements.readable(array[name])[...]):
        _copy_attributes(array[name], out.create_dataset(name, data=values))
    out.attrs["length"] = len(rows)


def _link_categories(frame: h5py.Group) -> None:
    """anndata 0.7 ties a column to its categories by a reference, which means nothing in another file."""
    for name, categories in frame.get("__categories", {}).items():
        if name in frame:
            frame[name].attrs["categories"] = categories.ref


def _copy_attributes(element: Element, copy: h5py.HLObject) -> None:
    for name, value in element.attrs.items():
        if isinstance(value, h5py.Reference):
            continue
        try:
            copy.attrs[name] = value
        except TypeError, ValueError:  # Zarr's attributes are any JSON
            copy.attrs[name] = json.dumps(value)


def _hdf5_type(dtype: np.dtype) -> np.dtype:
    """HDF5 has its own type for text."""
    if dtype.names:
        return np.dtype([(name, _hdf5_type(dtype[name])) for name in dtype.names])
    return h5py.string_dtype() if dtype.kind in "UOT" else dtype
