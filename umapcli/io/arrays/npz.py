"""NPZ files: numpy's named arrays, scipy's sparse matrices, and lists of neighbours."""

import math
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.io import sparse
from umapcli.io.arrays import npy
from umapcli.io.arrays.named import NamedArraysSource
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source
from umapcli.options.reading import SelectOptions
from umapcli.types import REAL_KINDS, SparseMatrix


class NeighborArrays(NamedTuple):
    indices: str
    distances: str


NEIGHBOR_ARRAYS = (
    NeighborArrays(indices="knn_indices", distances="knn_distances"),
    NeighborArrays(indices="knn_indices", distances="knn_dists"),
    NeighborArrays(indices="indices", distances="distances"),
)
# scipy writes the first three for every layout.
SPARSE_MARKS = ("format", "shape", "data")
SPARSE_ARRAYS = (*SPARSE_MARKS, "indices", "indptr", "row", "col", "coords", "offsets")
# In most layouts an empty row takes no room in the file, yet it takes memory when it is read.
MAX_EMPTY_ROWS = 1 << 24


def open_file(path: Path, select: SelectOptions) -> Source:
    arrays = npy.member_headers(path)
    # A dense array may be called `data`, but scipy's `format` is a single string.
    is_sparse = arrays.keys() >= set(SPARSE_MARKS) and arrays["format"].shape == ()
    return (SparseNpzSource if is_sparse else NpzSource)(path, select, arrays)


class NpzSource(NamedArraysSource):
    format = "NPZ"
    remedy_if_no_matrix = "Object arrays are never unpickled; save numbers."

    def __init__(self, path: Path, select: SelectOptions, arrays: dict[str, npy.ArrayInfo]) -> None:
        super().__init__(path, select)
        self.arrays = arrays
        self.archive = zipfile.ZipFile(path)
        self.neighbors = next((pair for pair in NEIGHBOR_ARRAYS if arrays.keys() >= set(pair)), None)

    def read(self, name: str) -> NDArray:
        with self.archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        if self.neighbors is None or self.select.use:
            return super().choose(request)
        if not request.is_precomputed:
            raise self.error("holds neighbour lists. Pass --metric precomputed.")
        note = f"Using the neighbour lists {self.neighbors.indices} and {self.neighbors.distances}."
        return MatrixChoice(self.named(self.neighbors.distances), notes=(note,), kind="neighbors")

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        loaded = super().load(choice)
        if self.neighbors is None or choice.kind != "neighbors":
            return loaded
        info = self.arrays[self.neighbors.indices]
        if info.shape != loaded.matrix.shape or info.dtype.kind not in "iu":
            raise self.error(
                f"{self.neighbors.indices} must be integers in the shape of {self.neighbors.distances}. Save them so."
            )
        return loaded._replace(neighbor_indices=self.read(self.neighbors.indices).astype(np.int64))

    def load_sample(self, choice: MatrixChoice, rows: NDArray) -> LoadedMatrix | None:
        start = self._read_start(choice.candidate.name, len(rows))
        return None if start is None else LoadedMatrix(start.reshape(len(rows), -1))

    def _read_start(self, name: str, count: int) -> NDArray | None:
        """So many along the first axis, unless that is the innermost."""
        with self.archive.open(f"{name}.npy") as member:
            header = npy.read_header(member)
            if header.is_fortran:
                return None
            start = header._replace(shape=(count, *header.shape[1:]))
            return np.frombuffer(member.read(start.n_bytes), start.dtype).reshape(start.shape)


class SparseNpzSource(NpzSource):
    def __init__(self, path: Path, select: SelectOptions, arrays: dict[str, npy.ArrayInfo]) -> None:
        super().__init__(path, select, arrays)
        self.layout = self.read("format").astype(str).item()
        self.matrix_info = self._describe()

    def candidates(self) -> list[MatrixInfo]:
        return [self.matrix_info]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        return MatrixChoice(self.named(self.select.use or self.matrix_info.name))

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        if self.layout in ("csr", "csc"):
            parts = {name: self.read(name) for name in ("data", "indices", "indptr")}
            return LoadedMatrix(sparse.from_stored(parts, self.matrix_info.shape, by_rows=self.layout == "csr"))
        return LoadedMatrix(sparse.from_scipy(self._in_own_layout()))

    def load_sample(self, choice: MatrixChoice, rows: NDArray) -> LoadedMatrix | None:
        if self.layout != "csr":
            return None
        indptr = self._integers("indptr")[: len(rows) + 1]
        data = self._read_start("data", int(indptr[-1]))
        indices = self._read_start("indices", int(indptr[-1]))
        if data is None or indices is None:
            return None
        parts = {"data": data, "indices": indices, "indptr": indptr}
        return LoadedMatrix(sparse.from_stored(parts, (len(rows), self.matrix_info.shape[1]), by_rows=True))

    def column_names(self) -> list[str]:
        return [name for name in super().column_names() if name not in SPARSE_ARRAYS]

    def _describe(self) -> MatrixInfo:
        data = self.arrays["data"]
        if self.arrays["shape"].shape != (2,):
            raise self.error("the sparse array does not have two axes. Reshape it to rows by columns.")
        if data.dtype.kind not in REAL_KINDS:
            raise self.error(f"the sparse matrix holds {data.dtype}, not real numbers. Save real ones.")
        n_rows, n_columns = self._integers("shape").tolist()
        if min(n_rows, n_columns) < 0:
            raise ValueError(f"the shape is {n_rows} x {n_columns}")
        sparse.check_width(n_columns)
        n_stored = math.prod(data.shape)
        if self.layout != "csr" and n_rows - n_stored > MAX_EMPTY_ROWS:
            raise self.error(
                f"{n_rows:,} rows hold only {n_stored:,} values, and at most {MAX_EMPTY_ROWS:,} rows may be empty. "
                "Drop the empty ones."
            )
        return MatrixInfo(name="matrix", shape=(n_rows, n_columns), dtype=data.dtype.name, n_stored=n_stored)

    def _in_own_layout(self) -> SparseMatrix:
        import scipy.sparse

        shape = self.matrix_info.shape
        data = self.read("data")
        # scipy computes with neither half precision nor a foreign byte order.
        data = data.astype(np.float32 if data.dtype.char == "e" else data.dtype.newbyteorder("="), copy=False)
        if self.layout == "coo":
            has_coords = "coords" in self.arrays
            rows, columns = self._integers("coords") if has_coords else map(self._integers, ("row", "col"))
            sparse.check_indices(rows, shape[0], "rows")
            sparse.check_indices(columns, shape[1], "columns")
            return scipy.sparse.coo_array((data, (rows, columns)), shape)
        if self.layout == "bsr" and data.ndim == 3 and all(data.shape[1:]):
            return scipy.sparse.bsr_array((data, self._integers("indices"), self._integers("indptr")), shape)
        if self.layout == "dia":
            offsets = self._integers("offsets")
            is_inside = (offsets > -shape[0]) & (offsets < shape[1])
            return scipy.sparse.dia_array((data[is_inside], offsets[is_inside]), shape)
        raise ValueError(f"no sparse layout {self.layout!r} has values of shape {data.shape}")

    def _integers(self, name: str) -> NDArray:
        if self.arrays[name].dtype.kind not in "iu":
            raise ValueError(f"{name} holds {self.arrays[name].dtype}, not integers")
        return self.read(name)
