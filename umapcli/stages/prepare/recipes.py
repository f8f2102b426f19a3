"""Preprocessing recipes. Fitting gives a `Preparation`, which then treats every row alike and alone."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.numerics import pca, storage
from umapcli.numerics.conditioning import Conditioning, column_moments, each_sparse_block
from umapcli.numerics.elementary import log
from umapcli.numerics.rowwise import divide_rows, like, reciprocal, row_sums, scale_columns, unit_rows, values_of

MEAN_PERCENTILES = range(10, 100, 5)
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
    columns: NDArray[np.int64] | None = None  # those that lognorm keeps
    means: NDArray[np.float64] | None = None  # that scale subtracts
    weights: NDArray[np.float64] | None = None  # inverse document frequencies, or inverse standard deviations
    projection: pca.Projection | None = None

    def apply(self, matrix: Any) -> Any:
        return self.project(self.normalise(matrix))

    def normalise(self, matrix: Any) -> Any:
        """All but the projection."""
        if self.method in ("lognorm", "tfidf"):
            return _map_sparse(self.log_frequencies, _counts(matrix, self.method))
        if self.method == "none":
            return matrix if self.projection is None else self.conditioning.apply(matrix)
        function = self._standardised if self.method == "scale" else self._arcsinh
        stays_sparse = not isinstance(matrix, np.ndarray) and self.means is None
        return _map_sparse(function, matrix) if stays_sparse else storage.map_rows(function, matrix)

    def project(self, normalised: Any) -> Any:
        if self.projection is None:
            return normalised
        scores = self.projection.apply(normalised)
        if self.method == "tfidf":
            return unit_rows(scores)
        return scores / np.float32(self.conditioning.scale) if self.method == "none" else scores

    def log_frequencies(self, counts: Any) -> Any:
        totals = row_sums(counts)[0] / self.row_total
        shares = divide_rows(counts if self.columns is None else counts[:, self.columns], totals)
        if self.weights is None:
            return like(shares, log(shares.data + 1))
        return unit_rows(like(shares, log(scale_columns(shares, self.weights).data + 1)))

    def _standardised(self, block: Any) -> Any:
        assert self.weights is not None
        block = like(block, self.conditioning.block(values_of(block)))
        return scale_columns(block if self.means is None else block - self.means, self.weights)

    def _arcsinh(self, block: Any) -> Any:
        values = np.asarray(values_of(block), np.float32) / np.float32(self.cofactor)
        size = np.abs(values)
        capped = np.minimum(size, MAX_SQUARED)
        return like(block, np.copysign(log(size + np.maximum(np.sqrt(capped * capped + 1), size)), values))


def fit(matrix: Any, start: Preparation, n_components: int, n_top_genes: int) -> tuple[Preparation, Any]:
    """Complete `start`, which names the method. Also returns the prepared matrix."""
    fitted, method = start, start.method
    if method == "lognorm":
        fitted = _fit_lognorm(matrix := _counts(matrix, method), n_top_genes)
    elif method == "tfidf":
        in_rows = column_moments(matrix := _counts(matrix, method))[0]
        fitted = Preparation(method, row_total=TFIDF_SCALE, weights=reciprocal(in_rows))
    elif method == "scale":
        conditioning = Conditioning.fit(matrix)
        means, variances = column_moments(conditioning.apply(matrix))
        # The projection centres the data itself, and so lets sparse rows stay sparse.
        centre = None if n_components else means
        fitted = Preparation(method, conditioning, means=centre, weights=reciprocal(np.sqrt(variances)))
    elif method == "none" and n_components:
        fitted = Preparation(method, Conditioning.fit(matrix))
    if not n_components:
        return fitted, fitted.normalise(matrix)
    normalised = fitted.conditioning.apply(matrix) if method == "none" else fitted.normalise(matrix)
    fitted = replace(fitted, projection=_fit_projection(normalised, n_components, is_lsi=method == "tfidf"))
    return fitted, fitted.project(normalised)


def _fit_projection(normalised: Any, count: int, is_lsi: bool) -> pca.Projection:
    if not is_lsi:
        return pca.fit(normalised, count, pca.column_means(normalised))
    # LSI does not centre. Its first component then follows sequencing depth, and is left out.
    axes, offset = pca.fit(normalised, count + 1, np.zeros(normalised.shape[1]))
    return pca.Projection(np.ascontiguousarray(axes[:, 1:]), offset[1:])


def _fit_lognorm(counts: Any, n_top_genes: int) -> Preparation:
    totals = row_sums(counts)[0]
    row_total = float(np.median(totals[totals > 0])) if totals.any() else 1.0
    if counts.shape[1] <= n_top_genes:
        return Preparation("lognorm", row_total=row_total)
    all_genes = Preparation("lognorm", row_total=row_total)
    return replace(all_genes, columns=_variable_genes(*column_moments(counts, all_genes.log_frequencies), n_top_genes))


def _variable_genes(means: NDArray[np.float64], variances: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """Cell Ranger's rule: the highest dispersions, in robust standard scores among genes of similar mean."""
    dispersions, scores = variances * reciprocal(means), np.full(len(means), -np.inf)
    bins = np.searchsorted(np.percentile(means, MEAN_PERCENTILES), means)
    for alike in (bins == number for number in np.unique(bins)):
        deviations = dispersions[alike] - np.median(dispersions[alike])
        if (spread := np.median(np.abs(deviations))) > 0:
            scores[alike] = deviations / spread
    return np.sort(np.lexsort([-dispersions, -scores])[:count])


def _counts(matrix: Any, method: str) -> Any:
    """As float32 CSR, however they were stored."""
    import scipy.sparse

    if isinstance(matrix, np.ndarray):
        dense = matrix
        blocks = storage.each_row_block(lambda rows: scipy.sparse.csr_array(np.asarray(dense[rows], np.float32)), dense)
        matrix = scipy.sparse.vstack(blocks, format="csr")
    if matrix.data.min(initial=0) < 0:
        raise DataError(
            f"--preprocess {method} needs counts, but there are negative values. Pass --use to pick counts."
        )
    return like(matrix, np.asarray(matrix.data, np.float32))


def _map_sparse(function: Any, matrix: Any) -> Any:
    import scipy.sparse

    return scipy.sparse.vstack(each_sparse_block(function, matrix), format="csr")
