"""Whether the data thins out between two of the layout's islands."""

import numpy as np
from numpy.typing import NDArray

from umapcli.quality.geometry import principal_components

MAX_DIMENSIONS = 50
# A much smaller island is too few rows to show a valley, so it is passed over as the nearest.
MIN_PEER_SHARE = 0.25
# The tube around the line between two islands is wide enough for this share of their rows.
TUBE_SHARE = 0.9
# In many dimensions that tube holds everything, so a row must also not be much further from the line than from its
# own island's centre: by this share of the line's squared length.
MAX_DETOUR = 0.3
# A covariance is shrunk by at least this share of its mean variance, and by more the fewer rows it rests on.
MIN_SHRINKAGE = 0.01
# These two keep the arithmetic finite where islands coincide or have no spread.
MIN_SQUARED_LENGTH = 1e-300
MIN_RELATIVE_VARIANCE = 1e-12
# Rows are counted in windows along the line, on which one centre is at 0 and the other at 1.
WINDOW_WIDTH = 0.3
WINDOW_PLACES = np.linspace(-0.2, 1.2, 29)
IS_BETWEEN_CENTRES = np.abs(WINDOW_PLACES - 0.5) < 0.31
# A valley holds at most this share of the lower peak, and the difference is at least this many standard deviations.
MAX_VALLEY = 0.5
MIN_SIGNIFICANCE = 3.8


class IslandsInData:
    """The rows' vectors in the data, and the island of each in the layout."""

    def __init__(self, vectors: NDArray[np.float32], labels: NDArray) -> None:
        if vectors.shape[1] > MAX_DIMENSIONS:
            vectors = principal_components(vectors, MAX_DIMENSIONS)
        self.vectors = vectors.astype(np.float64)
        self.labels = labels
        self.sizes = np.bincount(labels)
        self.centres = np.array([self.vectors[labels == island].mean(axis=0) for island in range(len(self.sizes))])
        self.squares_from_centre = np.square(self.vectors - self.centres[labels]).sum(axis=1)

    def nearest_peer(self, island: int) -> int:
        others = np.delete(np.arange(len(self.sizes)), island)
        min_size = min(MIN_PEER_SHARE * self.sizes[island], self.sizes[others].max())
        peers = others[self.sizes[others] >= min_size]
        return int(peers[np.square(self.centres[peers] - self.centres[island]).sum(axis=1).argmin()])

    def has_valley_between(self, ours: int, theirs: int) -> bool:
        """Each half of the rows is measured along the direction that best separates the other half.

        In many dimensions, any two groups look apart along a direction that was fitted to them.
        """
        is_in_tube = self._tube(ours, theirs)
        is_odd = self._odd_half(ours, theirs)
        places = []
        for is_measured in (is_odd, ~is_odd):
            along = self.vectors @ self._separating_direction(ours, theirs, is_fitted=~is_measured)
            start = along[is_measured & (self.labels == ours)].mean()
            end = along[is_measured & (self.labels == theirs)].mean()
            places.append((along[is_measured & is_in_tube] - start) / (end - start or 1))
        return _is_bimodal(np.concatenate(places))

    def _squared_length(self, ours: int, theirs: int) -> float:
        line = self.centres[theirs] - self.centres[ours]
        return max(line @ line, MIN_SQUARED_LENGTH)

    def _tube(self, ours: int, theirs: int) -> NDArray[np.bool_]:
        """The rows near the line. Other islands' rows count too, or two pieces of a continuum would look apart."""
        line = self.centres[theirs] - self.centres[ours]
        squared_length = self._squared_length(ours, theirs)
        offsets = self.vectors - self.centres[ours]
        squares_from_line = np.square(offsets).sum(axis=1) - np.square(offsets @ line) / squared_length
        squared_radius = np.quantile(squares_from_line[np.isin(self.labels, (ours, theirs))], TUBE_SHARE)
        detours = squares_from_line - self.squares_from_centre
        return (squares_from_line <= squared_radius) & (detours <= MAX_DETOUR * squared_length)

    def _odd_half(self, ours: int, theirs: int) -> NDArray[np.bool_]:
        """Every other row, counted within each of the two islands so that both are halved evenly."""
        numbers = np.arange(len(self.labels))
        for island in (ours, theirs):
            numbers[self.labels == island] = np.arange(1, self.sizes[island] + 1)
        return numbers % 2 == 1

    def _separating_direction(self, ours: int, theirs: int, is_fitted: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Fisher's discriminant, with a shrunken covariance."""
        our_rows = self.vectors[is_fitted & (self.labels == ours)]
        their_rows = self.vectors[is_fitted & (self.labels == theirs)]
        within = np.atleast_2d(np.cov(our_rows, rowvar=False) + np.cov(their_rows, rowvar=False))
        width = len(within)
        shrinkage = max(width / min(len(our_rows), len(their_rows)), MIN_SHRINKAGE)
        ridge = shrinkage * np.trace(within) / width + MIN_RELATIVE_VARIANCE * self._squared_length(ours, theirs)
        return np.linalg.solve(within + ridge * np.eye(width), their_rows.mean(axis=0) - our_rows.mean(axis=0))


def _is_bimodal(places: NDArray[np.float64]) -> bool:
    """Whether some window between the two centres holds far fewer rows than the fullest window on each side."""
    counts = (np.abs(places - WINDOW_PLACES[:, None]) < WINDOW_WIDTH / 2).sum(axis=1)
    peaks_before = np.maximum.accumulate(counts)
    peaks_after = np.maximum.accumulate(counts[::-1])[::-1]
    peaks = np.minimum(peaks_before, peaks_after)
    is_deep = counts <= MAX_VALLEY * peaks
    is_significant = peaks - counts > MIN_SIGNIFICANCE * np.sqrt(peaks + counts)
    return bool((is_deep & is_significant & IS_BETWEEN_CENTRES).any())
