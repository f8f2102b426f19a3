"""Preprocessing recipes. Fitting gives a `Preparation`, which then treats every row alike and alone."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.numerics import pca, storage
from umapcli.numerics.conditioning import Conditioning, column_moments, each_sparse_block
from umapcli.numerics.elementary import log
from umapcli.numerics.group_sums import GroupSums
from umapcli.numerics.grouping import Groups
from umapcli.numerics.rowwise import divide_rows, like, reciprocal, row_sums, scale_columns, unit_rows, values_of
from umapcli.stages.metrics.wide import is_very_wide
from umapcli.stages.prepare.columns import (
    most_variable,
    most_variable_within,
    occupied_columns,
    take_columns,
    telling_batches,
    widely_seen_genes,
)
from umapcli.stages.prepare.values import row_totals
from umapcli.types import Matrix, SparseMatrix

# The methods that take counts.
COUNT_METHODS = ("lognorm", "tfidf")
# Term frequencies are per ten thousand, as in Signac, so that the logarithm compresses them.
TFIDF_SCALE = 1e4
# Beyond this, squaring would overflow float32, and arcsinh is a logarithm anyway.
MAX_SQUARED = 1e18


@dataclass(frozen=True, eq=False)
class Preparation:
    method: str = "none"
    conditioning: Conditioning = field(default_factory=Conditioning)
    row_total: float = 1.0  # lognorm and tfidf scale each row to this
    cofactor: float = 1.0
    columns: NDArray[np.int64] | None = None  # those that are kept; the fields below are of these alone
    means: NDArray[np.float64] | None = None  # that scale subtracts
    weights: NDArray[np.float64] | None = None  # inverse document frequencies, or inverse standard deviations
    projection: pca.Projection | None = None

    def apply(self, matrix: Matrix) -> Matrix:
        if self.method == "none" and self.projection is None:
            return matrix
        return self.project(self.normalise(matrix))

    def normalise(self, matrix: Matrix) -> Matrix:
        """All but the projection."""
        if self.method in COUNT_METHODS:
            return _map_sparse(self.log_frequencies, _as_counts(matrix, self.method))
        matrix = take_columns(matrix, self.columns)
        if self.method == "none":
            return self.conditioning.apply(matrix)
        function = self._standardised if self.method == "scale" else self._arcsinh
        stays_sparse = not isinstance(matrix, np.ndarray) and self.means is None and self.conditioning.shift is None
        return _map_sparse(function, matrix) if stays_sparse else storage.map_rows(function, matrix)

    def project(self, normalised: Matrix) -> Matrix:
        if self.projection is None:
            return normalised
        scores = self.projection.apply(normalised)
        if self.method == "tfidf":
            return unit_rows(scores)
        if self.method == "none":  # back to the data's own scale
            return scores / np.float32(self.conditioning.scale)
        return scores

    def log_frequencies(self, counts: SparseMatrix) -> SparseMatrix:
        totals, _ = row_sums(counts)
        shares = divide_rows(take_columns(counts, self.columns), totals / self.row_total)
        if self.weights is None:
            return _log1p(shares)
        return unit_rows(_log1p(scale_columns(shares, self.weights)))

    def _standardised(self, block: Matrix) -> Matrix:
        assert self.weights is not None
        block = like(block, self.conditioning.block(values_of(block)))
        return scale_columns(block if self.means is None else block - self.means, self.weights)

    def _arcsinh(self, block: Matrix) -> Matrix:
        """log(x + sqrt(x^2 + 1)), with a logarithm that is the same on every CPU."""
        values = np.asarray(values_of(block), np.float32) / np.float32(self.cofactor)
        size = np.abs(values)
        capped = np.minimum(size, MAX_SQUARED)
        root = np.maximum(np.sqrt(capped * capped + 1), size)
        return like(block, np.copysign(log(size + root), values))


class Prepared(NamedTuple):
    preparation: Preparation
    matrix: Matrix
    uncorrected: Matrix | None = None  # the same before its batches were integrated, if they were
    total_variance: float = 0.0  # of the columns that principal components were taken from


class GeneChoice(NamedTuple):
    """Which genes lognorm keeps."""

    n_top_genes: int = 0
    min_cells: int = 0
    batches: Groups | None = None  # within which they are to vary


def fit(matrix: Matrix, start: Preparation, n_components: int, genes: GeneChoice | None = None) -> Prepared:
    """Complete `start`, which names the method. With no components, there is no projection."""
    if start.method in COUNT_METHODS:
        matrix = _as_counts(matrix, start.method)
        fitted = _fit_lognorm(matrix, genes or GeneChoice()) if start.method == "lognorm" else _fit_tfidf(matrix)
    else:
        fitted = _fit_columnwise(matrix, start, is_projected=n_components > 0)
    if not n_components:
        return Prepared(fitted, fitted.apply(matrix))
    normalised = fitted.normalise(matrix)
    if start.method == "tfidf":
        fitted = replace(fitted, projection=_fit_lsi(normalised, n_components))
        return Prepared(fitted, fitted.project(normalised))
    mean = pca.column_means(normalised)
    fitted = replace(fitted, projection=pca.fit(normalised, n_components, mean))
    return Prepared(fitted, fitted.project(normalised), total_variance=_total_variance(fitted, normalised, mean))


def median_total(counts: Matrix, rows: NDArray[np.int64] | None = None) -> float:
    """Of all rows, or of those, but for the empty ones."""
    totals = row_totals(counts)[slice(None) if rows is None else rows]
    return float(np.median(totals[totals > 0])) if (totals > 0).any() else 1.0


def _fit_columnwise(matrix: Matrix, start: Preparation, is_projected: bool) -> Preparation:
    """For none, scale and arcsinh. A projection has no use for empty columns."""
    stays_sparse = is_projected or (start.method == "scale" and is_very_wide(matrix))
    fitted = replace(start, columns=occupied_columns(matrix)) if stays_sparse else start
    if start.method == "arcsinh" or (start.method == "none" and not is_projected):
        return fitted
    kept = take_columns(matrix, fitted.columns)
    fitted = Preparation(start.method, Conditioning.fit(kept), columns=fitted.columns)
    if start.method == "none":
        return fitted
    means, variances = column_moments(kept, fitted.conditioning.apply)
    # A projection centres the data itself. Very wide sparse rows go uncentred, which changes no length between them.
    return replace(fitted, means=None if stays_sparse else means, weights=reciprocal(np.sqrt(variances)))


def _fit_tfidf(counts: SparseMatrix) -> Preparation:
    columns = occupied_columns(counts)
    means, _ = column_moments(take_columns(counts, columns))
    return Preparation("tfidf", row_total=TFIDF_SCALE, columns=columns, weights=reciprocal(means))


def _fit_lognorm(counts: SparseMatrix, choice: GeneChoice) -> Preparation:
    fitted = Preparation("lognorm", row_total=median_total(counts))
    occupied = occupied_columns(counts)
    narrowed = take_columns(counts, occupied)
    genes = widely_seen_genes(narrowed, choice.min_cells)
    if len(genes) > choice.n_top_genes and choice.batches is None:
        means, variances = column_moments(narrowed, fitted.log_frequencies)
        genes = genes[most_variable(means[genes], variances[genes], choice.n_top_genes)]
    elif len(genes) > choice.n_top_genes and choice.batches:
        sums = GroupSums(narrowed, choice.batches, fitted.log_frequencies)
        by_batch = (sums.of(batch).take(genes) for batch in telling_batches(choice.batches))
        genes = genes[most_variable_within(by_batch, len(genes), choice.n_top_genes)]
    if len(genes) == counts.shape[1]:
        return fitted
    return replace(fitted, columns=genes if occupied is None else occupied[genes])


def _total_variance(fitted: Preparation, normalised: Matrix, mean: NDArray[np.float64]) -> float:
    """On the scale of the scores."""
    n_rows = normalised.shape[0]
    deviations = row_sums(normalised).squares.sum() - n_rows * np.square(mean).sum()
    scale = fitted.conditioning.scale if fitted.method == "none" else 1.0
    return float(deviations / max(n_rows - 1, 1)) / scale / scale


def _fit_lsi(normalised: Matrix, count: int) -> pca.Projection:
    """LSI does not centre. Its first component then follows sequencing depth, and is left out."""
    full = pca.fit(normalised, count + 1, mean=np.zeros(normalised.shape[1]))
    return pca.Projection(axes=np.ascontiguousarray(full.axes[:, 1:]), offset=full.offset[1:])


def _as_counts(matrix: Matrix, method: str) -> SparseMatrix:
    """As float32 CSR, however they were stored."""
    matrix = storage.as_sparse(matrix)
    if matrix.data.min(initial=0) < 0:
        raise DataError(f"{method} needs counts, but there are negative values. Pick the matrix of counts with --use.")
    return like(matrix, np.asarray(matrix.data, np.float32))


def _log1p(matrix: SparseMatrix) -> SparseMatrix:
    return like(matrix, log(matrix.data + 1))


def _map_sparse(function: Callable[[SparseMatrix], Matrix], matrix: SparseMatrix) -> SparseMatrix:
    import scipy.sparse

    return scipy.sparse.vstack(each_sparse_block(function, matrix), format="csr")
