"""AnnData in HDF5 or Zarr. Only the elements that are needed are read."""

import tempfile
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli import runtime
from umapcli.columns import arrow
from umapcli.io import sparse
from umapcli.io.single_cell.hdf5 import open_hdf5
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source
from umapcli.numerics import parallel, storage
from umapcli.options.reading import SelectOptions
from umapcli.report import listed

MAX_DIRECT_VARIABLES = 50
PCA_KEYS = ("obsm/X_pca", "obsm/pca")
CORRECTED = ("harmony", "scvi", "scanvi", "scanorama", "mnn", "totalvi", "integrated")
GENE_SYMBOLS = ("feature_name", "gene_symbols", "gene_name")
BLOCK_VALUES = 1 << 22


def read_element(element: Any) -> Any:
    from anndata.io import read_elem

    with warnings.catch_warnings(action="ignore"):  # of old formats and repeated names
        try:
            return read_elem(element)
        except Exception as error:  # anndata's error for an unknown encoding has no public class
            raise ValueError(f"cannot decode {element.name}: {error}") from error


def is_group(element: Any) -> bool:
    return hasattr(element, "keys")


def sparse_layout(element: Any) -> str | None:
    """ "csr" or "csc", for a sparse matrix of any vintage."""
    name = _text(element.attrs.get("encoding-type", element.attrs.get("h5sparse_format", "")))
    return name[:3] if is_group(element) and name[:3] in ("csr", "csc") else None


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


class AnnDataSource(Source):
    def __init__(self, path: Path, select: SelectOptions, root: Any, format_name: str) -> None:
        super().__init__(path, select)
        self.format = format_name
        self.is_legacy = not is_group(root["obs"])
        self.root = _upgraded(path, root) if self.is_legacy else root

    def candidates(self) -> list[MatrixInfo]:
        nested = [
            f"{group}/{key}" for group in ("layers", "obsm", "obsp") if group in self.root for key in self.root[group]
        ]
        return [found for name in ("X", "raw", *nested) if (found := self.describe(name))]

    def describe(self, name: str) -> MatrixInfo | None:
        if (location := "raw/X" if name == "raw" else name) not in self.root:
            return None
        element = self.root[location]
        if sparse_layout(element):
            n_rows, n_columns = element.attrs.get("shape", element.attrs.get("h5sparse_shape"))
            return MatrixInfo(name, (int(n_rows), int(n_columns)), element["data"].dtype.name, element["data"].shape[0])
        if is_group(element):
            is_frame = element.attrs.get("encoding-type") == "dataframe"
            return MatrixInfo(name, (self.n_rows(), len(_frame_columns(element))), "dataframe") if is_frame else None
        if element.dtype.kind not in "biuf" or not element.shape:
            return None
        return MatrixInfo(name, (element.shape[0], int(np.prod(element.shape[1:]))), element.dtype.name)

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        """As scanpy does: X if it is narrow, else the principal components, else X for `prepare` to reduce."""
        candidates = {candidate.name: candidate for candidate in self.candidates()}
        components = next((candidates[key] for key in PCA_KEYS if key in candidates), None)
        matrix = candidates.get("X")
        if name := self.select.use or (request.selection if request.selection in candidates else None):
            chosen = self.named(name.removesuffix("/X") if name == "raw/X" else name)
        elif request.is_precomputed and not (matrix and matrix.shape[0] == matrix.shape[1]):
            raise self.error(
                f"X holds no distances. Pass --use one of: {listed(n for n in candidates if n.startswith('obsp/'))}"
            )
        elif (
            components
            and request.accepts_pca
            and not self.select.columns
            and not (matrix and matrix.shape[1] <= MAX_DIRECT_VARIABLES)
        ):
            chosen = components
        elif matrix:
            chosen = matrix
        else:
            remedy = f"Pass --use one of: {listed(candidates)}" if candidates else "Add X, or an embedding under obsm."
            raise self.error(f"has no X{'' if candidates else ', and no other matrix'}. {remedy}")
        note = f"Using {chosen.name} ({chosen.shape[0]:,} x {chosen.shape[1]:,})."
        corrected = [
            key for key in candidates if key.startswith("obsm/") and any(word in key.lower() for word in CORRECTED)
        ]
        if corrected and not self.select.use:
            note += f" The file also holds the corrected {listed(corrected)}: pass --use {corrected[0]} to embed that."
        kind: Any = "array" if chosen.name.startswith("obs") else "expression"
        return MatrixChoice(chosen, (note,), kind, has_pca=components is not None)

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        name, shape = choice.candidate.name, choice.candidate.shape
        if shape[0] != self.n_rows():
            raise ValueError(f"{name} has {shape[0]} rows, but obs has {self.n_rows()}")
        if choice.candidate.dtype == "dataframe":
            frame = read_element(self.root[name])
            if text := [column for column in frame if frame[column].dtype.kind not in "biuf"]:
                raise self.error(f"{name} has columns that are not numbers: {listed(text)}. Pass --use another matrix.")
            return LoadedMatrix(frame.to_numpy(np.float64, na_value=np.nan), list(frame.columns))
        names = self.gene_names(name) if choice.kind == "expression" else None
        return LoadedMatrix(self.matrix(choice.candidate), names if names and len(names) == shape[1] else None)

    def matrix(self, candidate: MatrixInfo, n_rows: int | None = None) -> Any:
        element, shape = self.root["raw/X" if candidate.name == "raw" else candidate.name], candidate.shape
        if layout := sparse_layout(element):
            if layout == "csc" and n_rows is not None:  # its first rows are spread over the whole matrix
                return sparse.from_stored(element, shape[::-1], True, n_rows)
            return sparse.from_stored(element, shape, layout == "csr", n_rows)
        out = storage.allocate((min(shape[0], n_rows or shape[0]), shape[1]), element.dtype.newbyteorder("="))
        chunk_rows = (getattr(element, "chunks", None) or (1,))[0]

        def copy(rows: slice) -> None:
            out[rows] = element[rows].reshape(rows.stop - rows.start, shape[1])
            storage.release_passed(out, rows)

        parallel.each_block(copy, len(out), chunk_rows * max(1, BLOCK_VALUES // max(shape[1] * chunk_rows, 1)))
        return out

    def n_rows(self) -> int:
        return len(self._names)

    def column_names(self) -> list[str]:
        return _frame_columns(self.root["obs"])

    def column(self, name: str) -> Any:
        return _frame_column(self.root["obs"], name)

    def ids(self) -> tuple[str, Any]:
        return "id", self._names

    def gene_names(self, matrix_name: str, column: str | None = None) -> list[str] | None:
        location = "raw/var" if matrix_name == "raw" else "var"
        if location not in self.root or (column and column not in _frame_columns(self.root[location])):
            return None
        return [str(name) for name in _frame_column(self.root[location], column).to_pylist()]

    def gene(self, name: str) -> NDArray | None:
        """From `raw` if it is there, as scanpy plots it, unless --use names a matrix."""
        use = self.select.use if self.select.use and not self.named(self.select.use).name.startswith("obs") else None
        for candidate in filter(None, [self.named(use)] if use else map(self.describe, ("raw", "X"))):
            for column in (None, *GENE_SYMBOLS):
                if name in (names := self.gene_names(candidate.name, column) or []):
                    element = self.root["raw/X" if candidate.name == "raw" else candidate.name]
                    if not sparse_layout(element):
                        return np.asarray(element[:, names.index(name)])
                    return self.matrix(candidate)[:, [names.index(name)]].toarray()[:, 0]
        return None

    @cached_property
    def _names(self) -> Any:
        return _frame_column(self.root["obs"], None)


def _frame_columns(frame: Any) -> list[str]:
    return [_text(name) for name in np.atleast_1d(frame.attrs.get("column-order", []))]


def _frame_column(frame: Any, name: str | None) -> Any:
    """A column, or with no name the index. Plain arrays need no decoding, and so not anndata's slow import."""
    element = frame[name or _text(frame.attrs.get("_index", "_index"))]
    if not is_group(element) and "categories" not in element.attrs:
        return arrow.from_numpy(element[:])
    import pyarrow as pa

    values = read_element(element) if is_group(element) else read_element(frame)[name]
    column = pa.array(values, from_pandas=True)
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _upgraded(path: Path, opened: Any) -> Any:
    """A file from before anndata 0.7 has no separately readable elements, so anndata rewrites it to a scratch file."""
    import anndata

    opened.close()
    with warnings.catch_warnings(action="ignore"):
        old = anndata.read_h5ad(path)
        root = open_hdf5(tempfile.TemporaryFile(dir=runtime.limits().tmp_dir), "w")  # noqa: SIM115  (lives as long as `root`)
        anndata.io.write_elem(root, "/", old)
    return root
