"""Principal components that a file brought along: computing them for new rows, and telling another file's from them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features
from umapcli.columns.names import places_among
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.numerics.elementary import exp
from umapcli.numerics.grouping import quantile
from umapcli.numerics.linalg import multiply_transposed
from umapcli.numerics.pca import Projection
from umapcli.numerics.rowwise import like, row_sums
from umapcli.report import Report, counted, listed
from umapcli.stages.prepare.recipes import Preparation
from umapcli.stages.prepare.values import ValueSample
from umapcli.types import Matrix, SparseMatrix

# Loadings serve if they give the file's own components again, but for this share of their variance.
MAX_UNEXPLAINED = 0.02
# Rows whose totals agree this well were normalised over these genes, and at most a few rare ones more.
TOTAL_TOLERANCE = 0.1
# Logarithms that cannot be normalised again serve as they are, if their scale is within this factor of the reference's.
MAX_SCALE_RATIO = 1.4
FIT_ON_COUNTS = "A model that is fitted on counts, with `run --use`, takes any file's."
MAX_MISSING_GENE_SHARE = 0.5
# The components of a file's own PCA are at right angles over its rows. In any other basis the cosines between them are
# about one over the root of the number of rows, and never this share of it.
MAX_CHANCE_SHARE = 0.02
MIN_TELLING_COMPONENTS = 5
MAX_COMPARED = 10


@dataclass(frozen=True, eq=False)
class Loadings:
    genes: list[str]
    row_total: float | None  # that the rows had before their logarithm was taken, if it is known
    usual_sum: float  # the median, over the reference's rows, of these genes' share of that
    ceilings: NDArray[np.float32]  # (genes,): the logarithms were clipped at these
    projection: Projection

    def project(self, genes: Features, report: Report) -> NDArray[np.float32]:
        """From counts, or from the logarithms of normalised counts."""
        places = places_among(genes.names or [], self.genes)
        missing = [self.genes[place] for place in np.flatnonzero(places < 0)]
        if len(missing) > MAX_MISSING_GENE_SHARE * len(places):
            raise DataError(
                f"{genes.selection} lacks {len(missing):,} of the {len(places):,} genes behind the model's components: "
                f"{listed(missing, 4)}. Name them alike, or fit a model on the genes that both have."
            )
        if missing:
            report.warn(f"Counting {counted(len(missing), 'missing gene')} as zero: {listed(missing)}.")
        is_present = places >= 0
        logarithms = self.logarithms(genes, places[is_present])
        clipped = like(logarithms, np.minimum(logarithms.data, self.ceilings[is_present][logarithms.indices]))
        return self.projection._replace(axes=self.projection.axes[is_present]).apply(clipped)

    def accepts(self, genes: Features) -> bool:
        values = ValueSample(genes)
        return values.is_logged or (values.is_counts and self.row_total is not None)

    def n_shared(self, genes: Features) -> int:
        return int(np.count_nonzero(places_among(genes.names or [], self.genes) >= 0))

    def logarithms(self, genes: Features, columns: NDArray[np.int64]) -> SparseMatrix:
        """Of those columns, on the reference's scale. Each file may have been normalised to a total of its own."""
        if not self.accepts(genes):
            raise DataError(f"{genes.selection} is not on a scale that the model's loadings take. {FIT_ON_COUNTS}")
        matrix = storage.as_sparse(genes.matrix)
        matrix = like(matrix, np.asarray(matrix.data, np.float32))
        is_logged = ValueSample(genes).is_logged
        can_normalise = self.row_total is not None and (not is_logged or common_total(matrix) is not None)
        if can_normalise and self.row_total:
            matrix = Preparation("lognorm", row_total=self.row_total).normalise(
                _undone(matrix) if is_logged else matrix
            )
        taken = matrix[:, columns]
        taken.sort_indices()
        if can_normalise or not self.usual_sum:
            return taken
        if not 1 / MAX_SCALE_RATIO <= usual_sum(taken) / self.usual_sum <= MAX_SCALE_RATIO:
            raise DataError(
                f"{genes.selection} was normalised to another total than the model's reference, and one of the two "
                f"has too few genes left to tell which. Normalise both alike. {FIT_ON_COUNTS}"
            )
        return taken


def fit_loadings(guess: Loadings, genes: Features, components: NDArray) -> Loadings | None:
    """With the offset by which `guess` gives these rows their components. None if no offset does."""
    places = places_among(genes.names or [], guess.genes)
    if not guess.accepts(genes) or (places < 0).any():
        return None
    errors = guess.project(genes, Report()).astype(np.float64) - components
    if not errors.var(axis=0).sum() <= MAX_UNEXPLAINED * components.var(axis=0, dtype=np.float64).sum():
        return None
    projection = guess.projection._replace(offset=errors.mean(axis=0).astype(np.float32))
    logarithms = guess.logarithms(genes, places)
    return replace(guess, usual_sum=usual_sum(logarithms), projection=projection)


def usual_sum(logarithms: SparseMatrix) -> float:
    return float(np.median(row_sums(_undone(logarithms)).values))


def common_total(logarithms: Matrix) -> float | None:
    """That all rows had before their logarithm was taken. None if many genes have been dropped since."""
    totals = row_sums(_undone(storage.as_sparse(logarithms))).values
    totals = totals[totals > 0]
    is_common = len(totals) and quantile(totals, 0.05) >= (1 - TOTAL_TOLERANCE) * totals.max()
    return float(totals.max()) if is_common else None


def is_own_pca(matrix: Matrix) -> bool:
    """Whether the columns are principal components that were computed from exactly these rows."""
    n_rows, width = matrix.shape
    if not isinstance(matrix, np.ndarray) or not MIN_TELLING_COMPONENTS <= width < n_rows:
        return False
    leading = np.ascontiguousarray(matrix[:, :MAX_COMPARED], np.float32)
    products = multiply_transposed(leading, leading)
    squares = np.diagonal(products)
    if not (np.diff(squares) < 0).all() or not squares[-1] > 0:
        return False
    cosines = (products / np.sqrt(squares[:, None] * squares))[np.triu_indices(len(squares), 1)]
    return bool(np.square(cosines).mean() * n_rows <= MAX_CHANCE_SHARE**2)


def _undone(logarithms: SparseMatrix) -> SparseMatrix:
    return like(logarithms, exp(np.asarray(logarithms.data, np.float32)) - 1)
