"""Feature-barcode matrices: what all their forms share, and Cell Ranger's `.h5`."""

from abc import abstractmethod
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.columns.names import made_unique
from umapcli.io.single_cell import elements
from umapcli.io.single_cell.elements import Element
from umapcli.io.single_cell.variables import Variables, choose_variables
from umapcli.io.source import Gene, LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source, VariableTable
from umapcli.options.reading import SelectOptions
from umapcli.report import listed
from umapcli.stages.prepare.values import GENES
from umapcli.types import Column, SparseMatrix


class FeatureBarcodeSource(Source):
    format_options = ("use", "feature_type")
    barcodes: list[str]
    symbols: list[str]
    types: list[str]
    gene_ids: list[str] | None = None
    n_stored: int
    _is_taken: NDArray[np.bool_]  # of each feature, once `choose` has been called

    @abstractmethod
    def counts(self) -> SparseMatrix:
        """Cells by all features."""

    def candidates(self) -> list[MatrixInfo]:
        return [MatrixInfo("X", (len(self.barcodes), len(self.symbols)), "int32", self.n_stored)]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        self._is_taken = choose_variables(self._variables, self, request)
        shape = (len(self.barcodes), int(self._is_taken.sum()))
        chosen = self.named(self.select.use or "X")._replace(shape=shape)
        note = f"Using {listed(self._variables.types_among(self._is_taken))} ({shape[0]:,} x {shape[1]:,})."
        return MatrixChoice(chosen, (note + self._variables.describe_left_out(self._is_taken),), "expression")

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        return self._variables.take(self.counts(), self._is_taken)

    def ids(self) -> tuple[str, Column]:
        return "id", arrow.from_strings([barcode.encode() for barcode in self.barcodes])

    def gene(self, name: str, preferred: str | None = None) -> Gene | None:
        for names in (self.symbols, self.gene_ids or []):
            if name in names:
                return Gene.of(self.counts(), names.index(name), self._variables.is_gene())
        return None

    def gene_names(self) -> list[str]:
        return self.symbols

    def raw_counts(self) -> LoadedMatrix:
        return self._variables.take(self.counts(), self._variables.is_gene())

    def variable_table(self) -> VariableTable:
        """Under the names that scanpy gives them."""
        texts = {"gene_ids": self.gene_ids, "feature_types": self.types}
        columns = {name: arrow.from_strings([*map(str.encode, values)]) for name, values in texts.items() if values}
        return VariableTable(self._variables.names, columns)

    @cached_property
    def _variables(self) -> Variables:
        return Variables(made_unique(self.symbols), self.types)


class CellRangerHdf5(FeatureBarcodeSource):
    format = "Cell Ranger HDF5"

    def __init__(self, path: Path, select: SelectOptions, root: Element) -> None:
        super().__init__(path, select)
        genomes = [name for name in root if elements.is_group(root[name]) and "barcodes" in root[name]]
        if not genomes:
            raise self.error("neither AnnData nor a Cell Ranger matrix. Convert the matrix that you want to h5ad.")
        if len(genomes) > 1:
            raise self.error(f"holds several genomes ({listed(genomes)}). Convert the one that you want to h5ad.")
        self._group = root[genomes[0]]
        self.barcodes = self._texts("barcodes")
        self.n_stored = self._group["data"].shape[0]
        if "features" in self._group:  # since Cell Ranger 3
            self.symbols = self._texts("features/name")
            self.types = self._texts("features/feature_type")
        else:
            self.symbols = self._texts("gene_names")
            self.types = [GENES] * len(self.symbols)
        if ids := next((name for name in ("features/id", "genes") if name in self._group), None):
            self.gene_ids = self._texts(ids)
        if not len(self.symbols) == len(self.types) == len(self.gene_ids or self.symbols):
            raise ValueError("the features' names, ids and types differ in number")

    def counts(self) -> SparseMatrix:
        return elements.read_sparse(self._group, (len(self.barcodes), len(self.symbols)), by_rows=True)

    def load_sample(self, choice: MatrixChoice, rows: NDArray) -> LoadedMatrix:
        counts = elements.read_sparse_rows(self._group, (len(self.barcodes), len(self.symbols)), rows)
        return self._variables.take(counts, self._is_taken)

    def _texts(self, location: str) -> list[str]:
        return [text.decode() for text in elements.readable(self._group[location])[:].tolist()]

    def close(self) -> None:
        self._group.file.close()
