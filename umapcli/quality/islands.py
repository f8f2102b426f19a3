"""An independent check of the layout's islands: found by density clustering, then judged in the data alone."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.quality.scores import View
from umapcli.stages.prepare import recipes

CLUSTERED_ROWS = 8000
MIN_ISLAND_ROWS, MIN_ISLAND_SHARE = 15, 1 / 400
CHECKED_ROWS = 2000  # in all, shared among the islands
# An island is supported if it holds this share of its rows' true neighbours, and the data thins out towards the next.
MIN_CONTAINMENT = 0.6
# The valley holds at most this share of the lower peak, and the difference is this many standard deviations.
MAX_VALLEY, MIN_SIGNIFICANCE = 0.5, 3.8
# A much smaller island is too few rows to show a valley, so it is passed over as the nearest.
MIN_PEER_SHARE = 0.25
# The tube around the line between two islands is wide enough for this share of their rows.
TUBE_SHARE = 0.9
# In many dimensions that tube holds everything, so a row must also not be much further from the line than from its
# own island's centre: by this share of the line's squared length.
MAX_DETOUR = 0.3
# In units of the distance between the two centres.
WINDOW = 0.3
WINDOW_PLACES = np.linspace(-0.2, 1.2, 29)
MAX_DIMENSIONS = 50


class Islands(NamedTuple):
    rows: NDArray  # those that were clustered
    labels: NDArray  # their islands, largest first
    tree: Any

    @property
    def n_islands(self) -> int:
        return int(self.labels.max()) + 1

    def of(self, positions: NDArray) -> NDArray:
        return self.labels[self.tree.query(positions)[1]]


def find(positions: NDArray[np.float32], rng: np.random.Generator) -> Islands:
    """Rows that HDBSCAN calls noise join the nearest island."""
    from scipy.spatial import cKDTree
    from sklearn.cluster import HDBSCAN

    rows = np.sort(rng.choice(len(positions), min(len(positions), CLUSTERED_ROWS), replace=False))
    some, labels = positions[rows], np.zeros(len(rows), int)
    if len(rows) >= 2 * MIN_ISLAND_ROWS:
        with warnings.catch_warnings(action="ignore"):
            found = HDBSCAN(max(MIN_ISLAND_ROWS, round(len(rows) * MIN_ISLAND_SHARE)), copy=True).fit_predict(some)
        if (is_member := found >= 0).any():
            labels = found[is_member][cKDTree(some[is_member]).query(some)[1]]
            labels = np.where(is_member, found, labels)
            labels = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
    return Islands(rows, labels, cKDTree(some))


def check(
    islands: Islands, data: View, positions: NDArray[np.float32], rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Nothing if the layout is one piece."""
    if islands.n_islands < 2:
        return []
    quota = len(islands.rows) if data.sample.is_exact else max(30, CHECKED_ROWS // islands.n_islands)
    checked = np.concatenate(
        [rng.permutation(np.flatnonzero(islands.labels == at))[:quota] for at in range(islands.n_islands)]
    )
    inside = (
        islands.of(positions[data.geometry.nearest(islands.rows[checked], data.sample.k)[0]])
        == islands.labels[checked, None]
    )
    vectors = data.geometry.vectors(islands.rows)
    if vectors.shape[1] > MAX_DIMENSIONS:
        vectors = recipes.fit(vectors, recipes.Preparation(), MAX_DIMENSIONS, 0)[1]
    vectors = vectors.astype(np.float64)
    centres = np.array([vectors[islands.labels == at].mean(axis=0) for at in range(islands.n_islands)])
    from_own_centre = np.square(vectors - centres[islands.labels]).sum(axis=1)
    reports, sizes = [], np.bincount(islands.labels)
    for at, size in enumerate(sizes):
        others = np.flatnonzero(np.arange(len(sizes)) != at)
        others = others[sizes[others] >= min(MIN_PEER_SHARE * size, sizes[others].max())]
        other = int(others[np.square(centres[others] - centres[at]).sum(axis=1).argmin()])
        containment = float(inside[islands.labels[checked] == at].mean())
        is_bimodal = _is_bimodal(_along_line(vectors, islands.labels, centres, from_own_centre, at, other))
        reports.append(
            {
                "island": at + 1,
                "rows": round(size * len(positions) / len(islands.rows)),
                "centre": np.median(positions[islands.rows[islands.labels == at]], axis=0)
                .astype(float)
                .round(2)
                .tolist(),
                "containment": round(containment, 3),
                "nearest": other + 1,
                "bimodal": is_bimodal,
                "supported": is_bimodal and containment >= MIN_CONTAINMENT,
            }
        )
    return reports


def _along_line(
    vectors: NDArray, labels: NDArray, centres: NDArray, from_own_centre: NDArray, ours: int, theirs: int
) -> NDArray:
    """Where the rows in a tube around the line from our centre (0) to theirs (1) lie along it.

    Other islands' rows count too, or two cells of a continuum would look apart. Each half of the rows is measured
    along the direction that best separates the other half (Fisher's), or in many dimensions any two groups would.
    """
    line, offsets, is_member = centres[theirs] - centres[ours], vectors - centres[ours], np.isin(labels, (ours, theirs))
    length = max(line @ line, 1e-300)
    away = np.square(offsets).sum(axis=1) - np.square(offsets @ line) / length
    is_near = (away <= np.quantile(away[is_member], TUBE_SHARE)) & (away - from_own_centre <= MAX_DETOUR * length)
    is_odd = (
        np.where(
            labels == ours,
            np.cumsum(labels == ours),
            np.where(labels == theirs, np.cumsum(labels == theirs), np.arange(len(labels))),
        )
        % 2
        == 1
    )
    places = []
    for half in (is_odd, ~is_odd):
        groups = [vectors[~half & (labels == island)] for island in (ours, theirs)]
        within = sum(np.atleast_2d(np.cov(group, rowvar=False)) for group in groups)
        shrinkage = max(len(line) / min(map(len, groups)), 0.01) * np.trace(within) / len(line) + 1e-12 * length
        along = vectors @ np.linalg.solve(
            within + shrinkage * np.eye(len(line)), groups[1].mean(axis=0) - groups[0].mean(axis=0)
        )
        start, end = (along[half & (labels == island)].mean() for island in (ours, theirs))
        places.append((along[half & is_near] - start) / (end - start or 1))
    return np.concatenate(places)


def _is_bimodal(places: NDArray) -> bool:
    """Whether some window between the two centres holds far fewer rows than the fullest window on each side."""
    counts = (np.abs(places - WINDOW_PLACES[:, None]) < WINDOW / 2).sum(axis=1)
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    is_valley = (counts <= MAX_VALLEY * peaks) & (peaks - counts > MIN_SIGNIFICANCE * np.sqrt(peaks + counts))
    return bool(is_valley[np.abs(WINDOW_PLACES - 0.5) < 0.31].any())
