"""A few principal components of the rows, kept with the graph so that later stages know the coarse geometry."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import pca, storage
from umapcli.numerics.grouping import evenly_spaced
from umapcli.stages.metrics.families import BIT_FAMILIES, MISMATCHES, Points
from umapcli.stages.metrics.table import unpack_bits

SKETCH_WIDTH = 8
SAMPLE_ROWS, SAMPLE_VALUES = 4096, 1 << 22
ITERATIONS = 3
# Rows further out than this many typical radii are left out of the fit, or one outlier would take an axis.
MAX_RADIUS = 10


def sketch(points: Points) -> NDArray[np.float32] | None:
    """Scaled so that the typical row has length one. None where Euclidean geometry says nothing of the metric."""
    if points.function or points.family is MISMATCHES:
        return None
    is_packed = points.family in BIT_FAMILIES and not points.is_sparse
    count = min(SAMPLE_ROWS, 256 + SAMPLE_VALUES // (points.words_per_row * (32 if is_packed else 1)))
    sample = points.rows[evenly_spaced(points.rows.shape[0], count)]
    if not points.is_sparse:
        sample = _without_outliers(unpack_bits(sample) if is_packed else sample)
    projection = pca.fit(sample, SKETCH_WIDTH, pca.column_means(sample), ITERATIONS)
    lengths = np.sort(np.sqrt(np.square(projection.apply(sample), dtype=np.float64).sum(axis=1)))
    typical = lengths[len(lengths) // 2] or lengths[-1]
    if not 0 < typical < np.inf:
        return None

    def reduce(block: NDArray[np.float32]) -> NDArray[np.float32]:
        scores = projection.apply(unpack_bits(block) if is_packed else block) / np.float32(typical)
        return np.fmax(np.fmin(scores, MAX_RADIUS), -MAX_RADIUS)

    return reduce(points.rows) if points.is_sparse else storage.map_rows(reduce, points.rows)


def _without_outliers(sample: NDArray[np.float32]) -> NDArray[np.float32]:
    some = np.sort(sample[evenly_spaced(len(sample), 31)], axis=0)
    sizes = np.abs(sample - some[len(some) // 2]).max(axis=1)
    usual = np.sort(sizes)[len(sizes) * 9 // 10]
    return sample[sizes <= MAX_RADIUS * usual] if usual > 0 else sample
