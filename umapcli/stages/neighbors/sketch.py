"""A few principal components of the rows, kept with the graph so that later stages know the coarse geometry."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import pca, storage
from umapcli.numerics.grouping import evenly_spaced, quantile
from umapcli.stages.metrics import wide
from umapcli.stages.metrics.families import BITS_PER_WORD, MISMATCHES, Points
from umapcli.stages.metrics.table import unpack_bits
from umapcli.stages.neighbors.centres import median_row
from umapcli.types import Matrix

SKETCH_WIDTH = 8
# The components are fitted to a sample, which has fewer rows the wider they are.
MIN_SAMPLE_ROWS = 256
MAX_SAMPLE_ROWS = 4096
SAMPLE_VALUES = 1 << 20
ITERATIONS = 3
# Rows further out than this many typical radii are left out of the fit, or one outlier would take an axis.
MAX_RADIUS = 10
# The radii are measured from the median of this many rows.
MEDIAN_ROWS = 31


def sketch(points: Points) -> NDArray[np.float32] | None:
    """Scaled so that the typical row has length one. None where Euclidean geometry says nothing of the metric."""
    if points.function or points.family is MISMATCHES:
        return None
    sample = _sample_of(points)
    used = wide.used_columns(sample, wide.MAX_PROJECTED_COLUMNS)
    if used:
        sample = used.select(sample)
    projection = pca.fit(sample, SKETCH_WIDTH, pca.column_means(sample), ITERATIONS)
    lengths = np.sort(np.sqrt(np.square(projection.apply(sample), dtype=np.float64).sum(axis=1)))
    typical = lengths[len(lengths) // 2] or lengths[-1]
    if not 0 < typical < np.inf:
        return None

    def project(block: Matrix) -> NDArray[np.float32]:
        scores = projection.apply(unpack_bits(block) if points.is_packed else block) / np.float32(typical)
        return np.fmax(np.fmin(scores, MAX_RADIUS), -MAX_RADIUS)

    if points.is_sparse:
        return project(used.select(points.rows) if used else points.rows)
    return storage.map_rows(project, points.rows)


def _sample_of(points: Points) -> Matrix:
    values_per_row = points.words_per_row * (BITS_PER_WORD if points.is_packed else 1)
    count = min(MAX_SAMPLE_ROWS, MIN_SAMPLE_ROWS + SAMPLE_VALUES // values_per_row)
    sample = points.rows[evenly_spaced(points.rows.shape[0], count)]
    if points.is_sparse:
        return sample
    return _without_outliers(unpack_bits(sample) if points.is_packed else sample)


def _without_outliers(sample: NDArray[np.float32]) -> NDArray[np.float32]:
    median = median_row(sample, MEDIAN_ROWS)
    radii = storage.map_rows(lambda block: np.abs(block - median).max(axis=1), sample)
    ninth_decile = np.float32(quantile(radii, 0.9))
    is_outlier = radii > MAX_RADIUS * ninth_decile
    return sample[~is_outlier] if ninth_decile > 0 and is_outlier.any() else sample
