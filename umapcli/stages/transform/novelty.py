"""How unlike the training rows a row is, by two measures of its mean distance to the nearest of them.

Its *novelty* sets that distance against the *spacing* of those neighbours, their own mean distance to theirs. This
finds a row just off a dense group. But the nearest rows to pure noise are outliers, whose spacing is wide too, so the
distance is also taken as it is. By either measure, a row is far if hardly any training row is as unusual.
"""

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Neighbors
from umapcli.numerics.grouping import evenly_spaced, quantile

# For a row with no neighbours at all: finite, so that every format can hold it.
MAX_NOVELTY = 1e6
# The share of the training rows that each measure takes as usual, on a sample of this many.
USUAL_SHARE = 0.99
CALIBRATION_ROWS = 100_000
# On a regular grid every row's novelty is 1, and a hair more is not unusual.
MIN_UNUSUAL_NOVELTY = 1.1


def mean_finite(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of each row; zero if it has no finite value."""
    is_finite = np.isfinite(values)
    sums = np.where(is_finite, values, 0).sum(axis=1, dtype=np.float64)
    counts = np.maximum(is_finite.sum(axis=1), 1)
    return (sums / counts).astype(np.float32)


def novelty(
    neighbors: NDArray[np.int32], distances: NDArray[np.float32], spacing: NDArray[np.float32]
) -> NDArray[np.float64]:
    """A row's mean distance to its neighbours, over those neighbours' mean spacing."""
    spacings = np.where(np.isfinite(distances), spacing[neighbors], np.inf)
    usual = mean_finite(spacings).astype(np.float64)
    ratios = np.divide(mean_finite(distances), usual, out=np.full(len(usual), MAX_NOVELTY), where=usual > 0)
    return np.minimum(ratios, MAX_NOVELTY)


def unusual_novelty(neighbors: Neighbors, spacing: NDArray[np.float32], searched: NDArray[np.int32]) -> float:
    """The novelty that few of the `searched` training rows exceed."""
    sample = _sample_of(searched)
    scores = novelty(neighbors.indices[sample, 1:], neighbors.distances[sample, 1:], spacing)
    return max(_highest_usual(scores[scores < MAX_NOVELTY]), MIN_UNUSUAL_NOVELTY)


def unusual_distance(spacing: NDArray[np.float32], searched: NDArray[np.int32]) -> float:
    """The mean distance to their neighbours that few of the `searched` training rows exceed."""
    return _highest_usual(spacing[_sample_of(searched)])


def _sample_of(rows: NDArray[np.int32]) -> NDArray[np.int32]:
    return rows[evenly_spaced(len(rows), CALIBRATION_ROWS)]


def _highest_usual(values: NDArray[np.floating]) -> float:
    return quantile(values, USUAL_SHARE) if len(values) else 0.0
