"""How far a row lies from its neighbours, relative to how far they lie from theirs."""

import numpy as np
from numpy.typing import NDArray

# For a row with no neighbours at all: finite, so that every format can hold it.
MAX_NOVELTY = 1e6


def mean_finite(values: NDArray[np.float32]) -> NDArray[np.float32]:
    is_finite = np.isfinite(values)
    return (np.where(is_finite, values, 0).sum(axis=1, dtype=np.float64) / np.maximum(is_finite.sum(axis=1), 1)).astype(
        np.float32
    )


def novelty(found: NDArray[np.int32], distances: NDArray[np.float32], spacing: NDArray[np.float32]) -> NDArray:
    """A row's mean distance to its neighbours, over those neighbours' mean distance to their own."""
    theirs = mean_finite(np.where(np.isfinite(distances), spacing[found], np.inf)).astype(np.float64)
    ratios = np.divide(mean_finite(distances), theirs, out=np.full(len(found), MAX_NOVELTY), where=theirs > 0)
    return np.minimum(ratios, MAX_NOVELTY)
