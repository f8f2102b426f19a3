"""How far the data thins out between two sets of rows, along the line that best separates them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.quality.geometry import principal_components

# Wider rows are reduced to so many principal components.
MAX_DIMENSIONS = 400
N_COMPONENTS = 50
# With more folds, a direction rests on more rows, and so changes less when a few rows change sides.
N_FOLDS = 5
# A covariance is shrunk by at least this share of its mean variance, and by more the fewer rows it rests on.
MIN_SHRINKAGE = 0.01
# Keeps the arithmetic finite where the rows have no spread.
MIN_RIDGE = 1e-30
# Rows are counted in windows along the line, on which one centre is at 0 and the other at 1.
WINDOW_WIDTH = 0.3
WINDOW_PLACES = np.linspace(-0.2, 1.2, 29)
IS_BETWEEN_CENTRES = np.abs(WINDOW_PLACES - 0.5) < 0.31


class Valley(NamedTuple):
    floor: int  # the rows in the emptiest window between the centres
    peak: int  # in the fullest window on its emptier side

    @property
    def height(self) -> float:
        """1 if there is no valley, and 0 if it is empty."""
        return self.floor / self.peak if self.peak else 1.0

    @property
    def significance(self) -> float:
        """The drop, in standard deviations of two counts."""
        return (self.peak - self.floor) / max(self.peak + self.floor, 1) ** 0.5


def valley_between(vectors: NDArray[np.float32], is_ours: NDArray[np.bool_]) -> Valley:
    """Each fold of the rows is measured along the direction that best separates the other folds.

    In many dimensions, any two groups look apart along a direction that was fitted to them.
    """
    if vectors.shape[1] > MAX_DIMENSIONS:
        vectors = principal_components(vectors, N_COMPONENTS)
    points = vectors.astype(np.float64)
    folds = np.where(is_ours, np.cumsum(is_ours), np.cumsum(~is_ours)) % N_FOLDS
    places = np.empty(len(points))
    for fold in range(N_FOLDS):
        is_measured = folds == fold
        ours = points[is_ours & ~is_measured]
        theirs = points[~is_ours & ~is_measured]
        direction = _separating_direction(ours, theirs)
        places[is_measured] = _between(points[is_measured] @ direction, ours @ direction, theirs @ direction)
    return _deepest(_between(places, places[is_ours], places[~is_ours]))


def _between(places: NDArray[np.float64], ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> NDArray:
    """On the scale that has the mean of ours at 0, and that of theirs at 1."""
    return (places - ours.mean()) / (theirs.mean() - ours.mean() or 1)


def _separating_direction(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Fisher's discriminant, with a shrunken covariance."""
    within = np.atleast_2d(np.cov(ours, rowvar=False) + np.cov(theirs, rowvar=False))
    width = len(within)
    shrinkage = max(width / min(len(ours), len(theirs)), MIN_SHRINKAGE)
    ridge = shrinkage * np.trace(within) / width + MIN_RIDGE
    return np.linalg.solve(within + ridge * np.eye(width), theirs.mean(axis=0) - ours.mean(axis=0))


def _deepest(places: NDArray[np.float64]) -> Valley:
    counts = (np.abs(places - WINDOW_PLACES[:, None]) < WINDOW_WIDTH / 2).sum(axis=1)
    peaks_before = np.maximum.accumulate(counts)
    peaks_after = np.maximum.accumulate(counts[::-1])[::-1]
    peaks = np.minimum(peaks_before, peaks_after)
    valleys = map(Valley, counts[IS_BETWEEN_CENTRES].tolist(), peaks[IS_BETWEEN_CENTRES].tolist(), strict=True)
    return min(valleys, key=lambda valley: valley.height)
