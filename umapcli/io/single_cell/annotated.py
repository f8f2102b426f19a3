"""AnnData, in HDF5, in Zarr or in memory. Only the elements that are needed are read."""

import re
import shlex
import tempfile
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from umapcli import runtime
from umapcli.artifacts import MatrixKind
from umapcli.columns import arrow
from umapcli.io.single_cell import elements, in_memory
from umapcli.io.single_cell.elements import Element
from umapcli.io.single_cell.hdf5 import open_hdf5
from umapcli.io.single_cell.variables import Variables, choose_variables, declares_genes
from umapcli.io.source import (
    Gene,
    LoadedMatrix,
    MatrixChoice,
    MatrixInfo,
    MatrixRequest,
    Source,
    VariableTable,
    offered,
)
from umapcli.options.groups import MAX_PRINCIPAL_COMPONENTS
from umapcli.options.reading import SelectOptions
from umapcli.report import listed
from umapcli.types import Column, Matrix

if TYPE_CHECKING:
    import h5py
    from anndata import AnnData

# scanpy embeds an X of up to this many variables itself, and a wider one through its principal components.
MAX_DIRECT_VARIABLES = 50
PCA_KEYS = ("obsm/x_pca", "obsm/pca")
BATCH_CORRECTED = re.compile(r"obsm/.*(harmony|scvi|scanvi|scanorama|mnn|totalvi|integrated)", re.IGNORECASE)
# Other layers of whole numbers, such as the unspliced reads, hold only a part of each cell.
COUNTS_LAYER = re.compile(r"layers/.*(count|raw|umi)", re.IGNORECASE)
SYMBOL_COLUMN = re.compile(r"feature_name|(gene[_.]?)?symbols?|gene[_.]?(short_)?names?", re.IGNORECASE)
# Joining samples appends each one's label to the name.
TYPE_COLUMN = re.compile(r"feature[_. ]?types?(-.+)?", re.IGNORECASE)
# These hold feature types only if one of their values is that of genes.
POSSIBLE_TYPE_COLUMN = re.compile(r"type|modality|assay", re.IGNORECASE)


class AnnDataSource(Source):
    """A matrix goes by its place in the file, except that `raw/X` is called `raw`."""

    format_options = ("use", "feature_type")

    def __init__(self, path: Path | None, select: SelectOptions, root: Element) -> None:
        super().__init__(path, select)
        self.root = root
        self._variables: dict[str, Variables | None] = {}
        self._held: dict[str, Matrix] = {}
        self._is_taken: dict[str, NDArray[np.bool_]] = {}

    def candidates(self) -> list[MatrixInfo]:
        return [found for name in self._matrix_names() if (found := self.describe(name))]

    def describe(self, name: str) -> MatrixInfo | None:
        element = elements.find(self.root, _location(name))
        return None if element is None else elements.describe_matrix(element, name)

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        chosen = self._choose_matrix(request)
        left_out = ""
        variables = self._variables_of(chosen)
        # A type that is inherited from a run may meet that run's output, which holds only the features taken.
        if "feature_type" in self.select.given and not (variables and variables.types):
            raise self.error(f"the columns of {chosen.name} have no feature types. Leave out --feature-type.")
        if variables:
            is_taken = choose_variables(variables, self, request)
            self._is_taken[chosen.name] = is_taken
            chosen = chosen._replace(shape=(chosen.shape[0], int(is_taken.sum())))
            left_out = variables.describe_left_out(is_taken)
        hint = "" if request.selection else self._corrected_hint()
        notes = [f"Using {chosen.name} ({chosen.shape[0]:,} x {chosen.shape[1]:,}).{left_out}{hint}"]
        if self.select.where and chosen.name.startswith("obsm/") and "pca" in chosen.name.lower():
            notes.append(self._subset_hint(chosen))
        kind: MatrixKind = "expression" if _is_expression(chosen.name) else "array"
        return MatrixChoice(chosen, tuple(notes), kind, has_pca=self._components is not None)

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        name = choice.candidate.name
        n_rows = choice.candidate.shape[0]
        if n_rows != self.n_rows():
            raise ValueError(f"{name} has {n_rows} rows, but obs has {self.n_rows()}")
        element = self.root[_location(name)]
        if elements.is_frame(element):
            return self._load_frame(element, name)
        return self._with_variables(elements.read_matrix(element), name)

    def load_sample(self, choice: MatrixChoice, rows: NDArray) -> LoadedMatrix | None:
        name = choice.candidate.name
        matrix = elements.read_matrix_rows(self.root[_location(name)], rows)
        return None if matrix is None else self._with_variables(matrix, name)

    def _with_variables(self, matrix: Matrix, name: str) -> LoadedMatrix:
        variables = self._variables.get(_var_location(name))
        if variables and name in self._is_taken:
            return variables.take(matrix, self._is_taken[name])
        return LoadedMatrix(matrix)

    def n_rows(self) -> int:
        return elements.frame_length(self.root["obs"])

    def column_names(self) -> list[str]:
        return elements.frame_columns(self.root["obs"])

    def column(self, name: str) -> Column:
        return elements.read_frame_column(self.root["obs"], name)

    def ids(self) -> tuple[str, Column]:
        return "id", self._obs_names

    def gene(self, name: str, preferred: str | None = None) -> Gene | None:
        """From the matrix that --use names; or else the preferred one unless it is scaled, then `raw`, then X."""
        used = self.named(self.select.use).name if self.select.use else None
        if used and not _is_expression(used) and (column := self._column_of_embedding(used, name)):
            return column
        first = [preferred] if preferred and _is_expression(preferred) and self._is_unscaled(preferred) else []
        for matrix_name in [used] if used and _is_expression(used) else [*first, "raw", "X"]:
            info = self.describe(matrix_name)
            variables = info and self._variables_of(info)
            for names in self._ways_to_name(matrix_name) if variables else []:
                if variables and name in names:
                    return Gene.of(self._whole_matrix(matrix_name), names.index(name), variables.is_gene(), matrix_name)
        return None

    def gene_names(self) -> list[str]:
        return [name for matrix in ("X", "raw") for names in self._ways_to_name(matrix) for name in names]

    def _ways_to_name(self, matrix_name: str) -> Iterator[list[str]]:
        """The index of its variables, their symbols, and any other column of text that mostly tells them apart."""
        var = elements.find(self.root, _var_location(matrix_name))
        if var is None:
            return
        yield variable_names(var)
        for column in sorted(elements.frame_columns(var), key=lambda column: not SYMBOL_COLUMN.fullmatch(column)):
            if arrow.is_text(elements.read_frame_column(var, column).type):
                names = _texts(var, column)
                if SYMBOL_COLUMN.fullmatch(column) or 2 * len(set(names)) > len(names):
                    yield names

    def _is_unscaled(self, matrix_name: str) -> bool:
        if not self.describe(matrix_name):
            return False
        return not self.describe("raw") or bool((elements.first_values(self.root[_location(matrix_name)]) >= 0).all())

    def _column_of_embedding(self, matrix_name: str, name: str) -> Gene | None:
        """By its name in a data frame, and otherwise by its number from 1."""
        element = self.root[matrix_name]
        loaded = self._load_frame(element, matrix_name) if elements.is_frame(element) else None
        matrix = loaded.matrix if loaded else self._whole_matrix(matrix_name)
        names = (loaded and loaded.names) or [str(number) for number in range(1, matrix.shape[1] + 1)]
        return Gene.of(matrix, names.index(name), name=matrix_name)._replace(totals=None) if name in names else None

    def _whole_matrix(self, name: str) -> Matrix:
        """The last one is held, since several genes may be asked for."""
        if name not in self._held:
            self._held = {name: elements.read_matrix(self.root[_location(name)])}
        return self._held[name]

    def variable_table(self) -> VariableTable | None:
        var = elements.find(self.root, "var")
        if var is None:
            return None
        columns = {name: elements.read_frame_column(var, name) for name in elements.frame_columns(var)}
        return VariableTable(variable_names(var), columns)

    def raw_counts(self) -> LoadedMatrix | None:
        counts = self._counts
        if counts is None:
            return None
        matrix = elements.read_matrix(self.root[_location(counts.name)])
        variables = self._variables_of(counts)
        if variables is None:
            return LoadedMatrix(matrix)
        var = self.root[_var_location(counts.name)]
        if symbol_columns := _columns_like(SYMBOL_COLUMN, var):
            variables = variables._replace(names=_texts(var, symbol_columns[0]))
        return variables.take(matrix, variables.is_gene())

    def _choose_matrix(self, request: MatrixRequest) -> MatrixInfo:
        """As scanpy does: X if it is narrow, else the principal components, else X for `prepare` to reduce."""
        if self.select.use:
            return self.named(self.select.use)
        if request.selection and (fitted_on := self.describe(request.selection)):
            return fitted_on
        matrix = self.describe("X")
        if request.is_precomputed and not (matrix and matrix.shape[0] == matrix.shape[1]):
            graphs = [name for name in self._matrix_names() if name.startswith("obsp/")]
            graphs.sort(key=lambda name: "distances" not in name)
            remedy = f"Pass --use one of: {offered(graphs)}" if graphs else "Leave out --metric precomputed."
            raise self.error(f"X holds no distances. {remedy}")
        needs_variables = self.select.columns or self.select.feature_type or not request.accepts_pca
        is_narrow = matrix and matrix.shape[1] <= MAX_DIRECT_VARIABLES
        if self._components and not needs_variables and not is_narrow:
            return self._components
        if matrix:
            return matrix
        if others := [candidate.name for candidate in self.candidates()]:
            raise self.error(f"has no X that can be read as numbers. Pass --use one of: {offered(others)}")
        raise self.error("has no X that can be read as numbers, and no other matrix. Add X, or an embedding to obsm.")

    def named(self, name: str) -> MatrixInfo:
        return super().named("raw" if name == "raw/X" else name)

    def _matrix_names(self) -> list[str]:
        names = ["X", "raw"]
        for parent in ("layers", "obsm", "obsp"):
            group = elements.find(self.root, parent)
            if group is not None:
                names += [f"{parent}/{name}" for name in elements.member_names(group)]
        return names

    def _corrected_hint(self) -> str:
        corrected = [name for name in self._matrix_names() if BATCH_CORRECTED.match(name)]
        if self.select.use or not corrected:
            return ""
        use = shlex.quote(corrected[0])
        return f" The file also holds the corrected {listed(corrected)}: pass --use {use} to embed that."

    def _subset_hint(self, components: MatrixInfo) -> str:
        fact = f"{components.name} is the PCA of the whole file, not of the rows that --where takes."
        origin = self._counts or self.describe("X") or self.describe("raw")
        if origin is None:
            return fact
        columns = self.select.column_range
        count = min(columns.stop if columns else components.shape[1], MAX_PRINCIPAL_COMPONENTS)
        condition = ", and leave out --dims" if columns else ""
        return f"{fact} To compute theirs, pass --use {shlex.quote(origin.name)} --pca {count}{condition}."

    def _variables_of(self, matrix: MatrixInfo) -> Variables | None:
        """None unless `var` describes the matrix's columns."""
        if not _is_expression(matrix.name):
            return None
        location = _var_location(matrix.name)
        if location not in self._variables:
            var = elements.find(self.root, location)
            self._variables[location] = None if var is None else _read_variables(var)
        variables = self._variables[location]
        return variables if variables and len(variables.names) == matrix.shape[1] else None

    def _load_frame(self, frame: Element, name: str) -> LoadedMatrix:
        columns = {column: elements.read_frame_column(frame, column) for column in elements.frame_columns(frame)}
        if texts := [column for column, values in columns.items() if not arrow.is_number(values.type)]:
            raise self.error(f"{name} has columns that are not numbers: {listed(texts)}. Name another with --use.")
        matrix = np.stack([arrow.to_numpy(values) for values in columns.values()], axis=1, dtype=np.float64)
        return LoadedMatrix(matrix, list(columns))

    @cached_property
    def _obs_names(self) -> Column:
        return elements.read_index(self.root["obs"])

    @cached_property
    def _components(self) -> MatrixInfo | None:
        names = self._matrix_names()
        # Reversed, so that scanpy's own spelling comes before X_PCA.
        spellings = [name for key in PCA_KEYS for name in reversed(names) if name.lower() == key]
        return next(filter(None, map(self.describe, spellings)), None)

    @cached_property
    def _counts(self) -> MatrixInfo | None:
        """The first matrix of whole, non-negative numbers."""
        layers = [name for name in self._matrix_names() if COUNTS_LAYER.match(name)]
        for matrix in filter(None, map(self.describe, ["X", *layers, "raw"])):
            values = elements.first_values(self.root[_location(matrix.name)])
            if ((values >= 0) & (values == np.rint(values))).all():
                return matrix
        return None


class H5adSource(AnnDataSource):
    format = "h5ad"

    def __init__(self, path: Path, select: SelectOptions, file: h5py.File) -> None:
        self.is_legacy = not elements.is_group(file["obs"])
        self._file = _upgraded(path, file) if self.is_legacy else file
        super().__init__(path, select, self._file)

    def close(self) -> None:
        self._file.close()


class ZarrSource(AnnDataSource):
    format = "AnnData Zarr"

    def files(self) -> list[Path]:
        return sorted(file for file in Path(str(self.path)).rglob("*") if file.is_file())


class AnnDataInMemory(AnnDataSource):
    format = "AnnData"

    def __init__(self, adata: AnnData, select: SelectOptions) -> None:
        super().__init__(None, select, in_memory.elements_of(adata))
        self.adata = adata


def variable_names(var: Element) -> list[str]:
    return _texts(var, elements.index_name(var))


def _is_expression(matrix_name: str) -> bool:
    return not matrix_name.startswith(("obsm/", "obsp/"))


def _location(matrix_name: str) -> str:
    return "raw/X" if matrix_name == "raw" else matrix_name


def _var_location(matrix_name: str) -> str:
    return "raw/var" if matrix_name == "raw" else "var"


def _columns_like(pattern: re.Pattern[str], frame: Element) -> list[str]:
    return [name for name in elements.frame_columns(frame) if pattern.fullmatch(name)]


def _texts(frame: Element, column: str) -> list[str]:
    return ["" if value is None else str(value) for value in elements.read_frame_column(frame, column).to_pylist()]


def _read_variables(var: Element) -> Variables:
    """CELLxGENE's `feature_type` holds biotypes. None of them is the type of genes, so all are taken by default."""
    names = variable_names(var)
    declared = [_texts(var, column) for column in _columns_like(TYPE_COLUMN, var)]
    possible = [_texts(var, column) for column in _columns_like(POSSIBLE_TYPE_COLUMN, var)]
    with_genes = [types for types in declared + possible if declares_genes(types)]
    return Variables(names, next(iter(with_genes + declared), None))


def _upgraded(path: Path, file: h5py.File) -> h5py.File:
    """A file from before anndata 0.7 has no separately readable elements, so anndata rewrites it to a scratch file."""
    import anndata

    file.close()
    scratch = tempfile.TemporaryFile(dir=runtime.limits().tmp_dir)  # noqa: SIM115  (lives as long as the result)
    upgraded = open_hdf5(scratch, "w")
    with warnings.catch_warnings(action="ignore"):  # of the old format
        anndata.io.write_elem(upgraded, "/", anndata.read_h5ad(path))
    return upgraded
