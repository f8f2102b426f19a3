"""A caller's numpy array or scipy sparse matrix, read as the same data would be from a file."""

import numpy as np

from umapcli.io import sparse
from umapcli.io.arrays.shapes import as_candidate, flattening_notes
from umapcli.io.formats import translating
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions
from umapcli.report import counted
from umapcli.types import REAL_KINDS, Column, Matrix


class ArraySource(Source):
    """A dense array is seen through a read-only view and a sparse one is copied, so the caller's never changes."""

    format = "array"

    def __init__(self, matrix: Matrix, select: SelectOptions, names: list[str] | None = None) -> None:
        super().__init__(None, select)
        if matrix.dtype.kind not in REAL_KINDS:
            raise self.error(f"holds {matrix.dtype}, not real numbers. Convert it to a numeric array.")
        self.original_shape = matrix.shape
        self.matrix = self._dense(matrix) if isinstance(matrix, np.ndarray) else self._sparse(matrix)
        self.names = names
        if names is not None and not len(set(names)) == len(names) == self.matrix.shape[1]:
            raise self.error(f"has {counted(self.matrix.shape[1], 'column')}. Give each a name of its own.")

    def candidates(self) -> list[MatrixInfo]:
        if self.names is not None:
            # As a table's columns are read.
            is_narrow = self.matrix.dtype.itemsize <= 2 or self.matrix.dtype == np.float32
            return [as_candidate("columns", self.matrix.shape, "float32" if is_narrow else "float64")]
        if isinstance(self.matrix, np.ndarray):
            return [as_candidate("array", self.matrix.shape, self.matrix.dtype.name)]
        return [as_candidate("matrix", self.matrix.shape, self.matrix.dtype.name)._replace(n_stored=self.matrix.nnz)]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        candidate = self.named(self.select.use) if self.select.use else self.candidates()[0]
        if self.names is None:
            return MatrixChoice(candidate, notes=flattening_notes(self.original_shape))
        if self.select.columns:
            columns = self.matching(split_names(self.select.columns), self.names)
        else:
            columns = request.features or [name for name in self.names if name not in request.reserved]
        self.require_columns(columns, self.names)
        return MatrixChoice(candidate._replace(shape=(candidate.shape[0], len(columns))), kind="table", columns=columns)

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        if self.names is None or choice.columns is None:
            return LoadedMatrix(self.matrix)
        matrix = self.matrix
        if choice.columns != self.names:
            place_of = {name: place for place, name in enumerate(self.names)}
            matrix = matrix[:, [place_of[name] for name in choice.columns]]
        if isinstance(matrix, np.ndarray):
            return LoadedMatrix(np.ascontiguousarray(matrix, choice.candidate.dtype), choice.columns)
        return LoadedMatrix(sparse.canonical(matrix), choice.columns)

    def column_names(self) -> list[str]:
        return self.names or []

    def column(self, name: str) -> Column:
        from umapcli.columns import arrow

        values = self.matrix[:, [self.column_names().index(name)]]
        return arrow.from_numpy((values if isinstance(values, np.ndarray) else values.toarray()).ravel())

    def _dense(self, array: np.ndarray) -> Matrix:
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            array = np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
        shape = as_candidate("array", array.shape, array.dtype.name).shape
        return sparse.read_only(np.asarray(array).reshape(shape))

    def _sparse(self, matrix: Matrix) -> Matrix:
        if matrix.ndim != 2:
            raise self.error(f"a sparse array of shape {matrix.shape} is no matrix. Reshape it to rows by columns.")
        with translating(None):
            return sparse.from_scipy(matrix)
