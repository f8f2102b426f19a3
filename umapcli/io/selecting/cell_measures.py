"""n_genes, n_counts and pct_mito, computed from the counts of a file that has no such columns."""

import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features, Rows
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixRequest, Source
from umapcli.numerics import storage
from umapcli.stages.prepare.values import ValueSample, row_totals
from umapcli.types import Matrix

NAMES = ("n_genes", "n_counts", "pct_mito")
# MT-CO1, mt-Co1, the fly's mt:CoI, R's MT.CO1, and those after a genome's name, as in GRCh38_MT-CO1.
MITOCHONDRIAL = re.compile(r"(.*_)?mt[-:.]", re.IGNORECASE)


class CellMeasures:
    """They are over all genes, whatever --use, --feature-type, --columns and --dims select."""

    def __init__(self, source: Source, choice: MatrixChoice, load: Callable[[], LoadedMatrix]) -> None:
        self.source = source
        self.choice = choice
        self.load = load

    def compute(self, name: str) -> NDArray:
        counts = next(self._count_matrices(), None)
        if counts is None:
            raise self.source.error(
                f"has no column {name!r}, and no counts to compute it from. Add that column, or the raw counts."
            )
        if name == "n_genes":
            return _count_nonzero(counts.matrix)
        if name == "pct_mito":
            return self._percent_mitochondrial()
        totals = row_totals(counts.matrix)
        return totals.astype(np.int64) if (totals == np.rint(totals)).all() else totals

    def _percent_mitochondrial(self) -> NDArray[np.float64]:
        """NaN for a cell without counts."""
        for counts in self._count_matrices():
            genes = [place for place, name in enumerate(counts.names or []) if MITOCHONDRIAL.match(name)]
            if genes:
                with np.errstate(invalid="ignore"):
                    return 100 * row_totals(counts.matrix[:, genes]) / row_totals(counts.matrix)
        raise self.source.error(
            "has no column 'pct_mito', and no gene whose name starts with MT- to compute it from. Add that column."
        )

    def _count_matrices(self) -> Iterator[LoadedMatrix]:
        """The best first. Fractions come last, since they may be per million, with the true counts beside them."""
        has_genes = self.choice.kind == "expression" and self.source.select.feature_type in (None, "all")
        if has_genes and self._sample.is_whole_counts:
            yield self._whole_matrix
        if self._raw_counts is not None:
            yield self._raw_counts
        if self.choice.kind != "neighbors" and self._sample.is_counts:
            yield self._whole_matrix

    @cached_property
    def _sample(self) -> ValueSample:
        matrix = self._whole_matrix.matrix
        return ValueSample(Features(matrix, Rows(matrix.shape[0])))

    @cached_property
    def _whole_matrix(self) -> LoadedMatrix:
        if self.choice.kind != "table" or not self.source.select.columns:
            return self.load()
        # A table applies --columns as it loads.
        uncut = copy.copy(self.source)
        uncut.select = replace(uncut.select, columns=None)
        return uncut.load(uncut.choose(MatrixRequest()))

    @cached_property
    def _raw_counts(self) -> LoadedMatrix | None:
        return self.source.raw_counts()


def _count_nonzero(matrix: Matrix) -> NDArray[np.int64]:
    if isinstance(matrix, np.ndarray):
        return storage.map_rows(lambda block: np.count_nonzero(block, axis=1), matrix)
    return np.diff(matrix.indptr).astype(np.int64)
