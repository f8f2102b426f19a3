"""NPY files, memory-mapped, and NPZ files from numpy or scipy."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import InputError
from umapcli.io import sparse
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source
from umapcli.numerics import storage
from umapcli.options.reading import SelectOptions
from umapcli.report import listed

NEIGHBOR_LISTS = [("knn_indices", "knn_distances"), ("knn_indices", "knn_dists"), ("indices", "distances")]
ID_ARRAYS = ("id", "ids")


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype, bool]:
    """The shape, the type, and whether the order is Fortran's."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    shape, is_fortran, dtype = (
        np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    )(file)
    return shape, dtype, is_fortran


def member_headers(path: Path) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """The shape and type of each array in an NPZ."""
    headers = {}
    with zipfile.ZipFile(path) as archive:
        for member in filter(lambda name: name.endswith(".npy"), archive.namelist()):
            with archive.open(member) as file:
                headers[member.removesuffix(".npy")] = read_header(file)[:2]
    return headers


def map_array(path: Path, kinds: str = "biuf") -> NDArray:
    with path.open("rb") as file:
        shape, dtype, is_fortran = read_header(file)
        offset = file.tell()
    missing = offset + math.prod(shape) * dtype.itemsize - path.stat().st_size
    if dtype.hasobject:
        raise InputError(
            f"{path}: an object array, which only unpickling could read. Save it with a numeric or str dtype."
        )
    if dtype.kind not in kinds:
        raise InputError(f"{path}: holds {dtype}, not real numbers. Save a numeric array.")
    if missing > 0:
        raise InputError(f"{path}: truncated, {missing:,} bytes short of its header's shape. Write or copy it again.")
    with path.open("rb") as file:
        return storage.map_file(file, offset, shape, dtype, is_fortran)


def _candidate(name: str, shape: tuple[int, ...], dtype: np.dtype) -> MatrixInfo:
    return MatrixInfo(name, (shape[0] if shape else 1, math.prod(shape[1:])), dtype.name)


def _flattening(shape: tuple[int, ...]) -> tuple[str, ...]:
    return () if len(shape) == 2 else (f"Reading the {shape} array as rows of {math.prod(shape[1:])} values.",)


class NpySource(Source):
    format = "NPY"

    def __init__(self, path: Path, select: SelectOptions) -> None:
        super().__init__(path, select)
        self.array = map_array(path)

    def candidates(self) -> list[MatrixInfo]:
        return [_candidate("array", self.array.shape, self.array.dtype)]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        return MatrixChoice(self.named(self.select.use or "array"), _flattening(self.array.shape))

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        return LoadedMatrix(self.array.reshape(choice.candidate.shape))


class NpzSource(Source):
    format = "NPZ"

    def __init__(self, path: Path, select: SelectOptions) -> None:
        super().__init__(path, select)
        self.headers = member_headers(path)
        self.arrays = np.load(path)
        self.is_sparse = {"format", "shape", "data"} <= self.headers.keys()
        self.lists = next((pair for pair in NEIGHBOR_LISTS if set(pair) <= self.headers.keys()), None)

    def candidates(self) -> list[MatrixInfo]:
        if self.is_sparse:
            (n_stored, *_), dtype = self.headers["data"]
            return [_candidate("matrix", tuple(self.arrays["shape"].tolist()), dtype)._replace(n_stored=n_stored)]
        numeric = {name: header for name, header in self.headers.items() if header[1].kind in "biuf" and header[0]}
        wide = {name: header for name, header in numeric.items() if len(header[0]) > 1}
        return [_candidate(name, *header) for name, header in (wide or numeric).items()]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        candidates = self.candidates()
        if self.lists and not self.select.use:
            if not request.is_precomputed:
                raise self.error("holds neighbour lists. Pass --metric precomputed.")
            return MatrixChoice(
                self.named(self.lists[1]), (f"Using the neighbour lists {' and '.join(self.lists)}.",), "neighbors"
            )
        if not candidates:
            raise self.error(
                f"no numeric array among: {listed(self.headers)}. Object arrays are never unpickled; save numbers."
            )
        if len(candidates) > 1 and not self.select.use:
            raise self.error(f"holds several arrays. Pass --use one of: {listed(c.name for c in candidates)}")
        chosen = self.named(self.select.use) if self.select.use else candidates[0]
        if self.is_sparse:
            return MatrixChoice(chosen)
        said = () if self.select.use or len(self.headers) == 1 else (f"Using the array {chosen.name!r}.",)
        return MatrixChoice(chosen, said + _flattening(self.headers[chosen.name][0]))

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        if self.is_sparse:
            return LoadedMatrix(self._sparse(choice.candidate.shape))
        matrix = self.arrays[choice.candidate.name].reshape(choice.candidate.shape)
        if self.lists is None or choice.kind != "neighbors":
            return LoadedMatrix(matrix)
        indices = self.arrays[self.lists[0]]
        if indices.shape != matrix.shape or indices.dtype.kind not in "iu":
            raise self.error(f"{self.lists[0]} must be integers in the shape of {self.lists[1]}.")
        return LoadedMatrix(matrix, neighbor_indices=indices.astype(np.int64))

    def n_rows(self) -> int:
        return self.choose(MatrixRequest(is_precomputed=True)).candidate.shape[0]

    def column_names(self) -> list[str]:
        lengths, own = {c.shape[0] for c in self.candidates()}, ("data", "indices", "indptr", "shape", "row", "col")
        return [
            name
            for name, (shape, dtype) in self.headers.items()
            if len(shape) == 1
            and shape[0] in lengths
            and dtype.kind in "biufUS"
            and not (self.is_sparse and name in own)
        ]

    def column(self, name: str) -> Any:
        from umapcli.columns import arrow

        return arrow.from_numpy(self.arrays[name])

    def ids(self) -> tuple[str, Any] | None:
        return next(((name, self.column(name)) for name in self.column_names() if name in ID_ARRAYS), None)

    def _sparse(self, shape: tuple[int, int]) -> Any:
        import scipy.sparse

        layout = self.arrays["format"].astype(str).item()
        if layout in ("csr", "csc"):
            return sparse.from_stored(
                {name: self.arrays[name] for name in ("data", "indices", "indptr")}, shape, layout == "csr"
            )
        matrix = scipy.sparse.load_npz(self.path)
        if layout == "bsr":
            matrix.check_format(full_check=True)
        matrix = matrix.tocsr()
        return sparse.from_stored(vars(matrix), shape, by_rows=True)
