"""An independent check of the layout's islands: found by density clustering, then judged in the data alone."""

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.quality.scores import View
from umapcli.quality.valleys import IslandsInData

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

CLUSTERED_ROWS = 8000
MIN_ISLAND_ROWS = 15
MIN_ISLAND_SHARE = 1 / 400
# The rows whose true neighbours are searched: so many in all, shared among the islands.
CHECKED_ROWS = 2000
MIN_CHECKED_PER_ISLAND = 30
# An island is supported if it holds this share of its rows' true neighbours, and the data thins out towards the next.
MIN_CONTAINMENT = 0.6


class Islands(NamedTuple):
    positions: NDArray[np.float32]  # of all rows
    rows: NDArray  # those that were clustered
    labels: NDArray  # their islands, from 0, largest first
    tree: "cKDTree"  # of their positions

    @property
    def n_islands(self) -> int:
        return int(self.labels.max()) + 1

    def of(self, rows: NDArray) -> NDArray:
        """Any row is on the island of the nearest one that was clustered."""
        _, nearest = self.tree.query(self.positions[rows])
        return self.labels[nearest]


class IslandScores(NamedTuple):
    """The fields are the keys that `evaluate --json` prints."""

    island: int  # from 1
    rows: int
    centre: list[float]
    containment: float
    nearest: int
    bimodal: bool
    supported: bool


def find(positions: NDArray[np.float32], rng: np.random.Generator) -> Islands:
    from scipy.spatial import cKDTree

    rows = np.sort(rng.choice(len(positions), min(len(positions), CLUSTERED_ROWS), replace=False))
    return Islands(positions, rows=rows, labels=_cluster(positions[rows]), tree=cKDTree(positions[rows]))


def check(islands: Islands, data: View, rng: np.random.Generator) -> list[IslandScores]:
    """Nothing if the layout is one piece."""
    if islands.n_islands == 1:
        return []
    containments = _containments(islands, data, rng)
    in_data = IslandsInData(data.geometry.vectors(islands.rows), islands.labels)
    checked = []
    for island, containment in enumerate(containments):
        members = islands.rows[islands.labels == island]
        nearest = in_data.nearest_peer(island)
        is_bimodal = in_data.has_valley_between(island, nearest)
        scores = IslandScores(
            island=island + 1,
            rows=round(len(members) * len(islands.positions) / len(islands.rows)),
            centre=np.median(islands.positions[members], axis=0).astype(float).round(2).tolist(),
            containment=round(containment, 3),
            nearest=nearest + 1,
            bimodal=is_bimodal,
            supported=is_bimodal and containment >= MIN_CONTAINMENT,
        )
        checked.append(scores)
    return checked


def _cluster(positions: NDArray[np.float32]) -> NDArray:
    """Rows that HDBSCAN calls noise join the nearest island."""
    from scipy.spatial import cKDTree
    from sklearn.cluster import HDBSCAN

    one_island = np.zeros(len(positions), int)
    if len(positions) < 2 * MIN_ISLAND_ROWS:
        return one_island
    min_rows = max(MIN_ISLAND_ROWS, round(len(positions) * MIN_ISLAND_SHARE))
    with warnings.catch_warnings(action="ignore"):
        labels = HDBSCAN(min_rows, copy=True).fit_predict(positions)
    is_noise = labels < 0
    if is_noise.all():
        return one_island
    _, nearest = cKDTree(positions[~is_noise]).query(positions[is_noise])
    labels[is_noise] = labels[~is_noise][nearest]
    largest_first = np.argsort(-np.bincount(labels), kind="stable")
    return np.argsort(largest_first)[labels]


def _containments(islands: Islands, data: View, rng: np.random.Generator) -> list[float]:
    """For each island, the share of its rows' true neighbours that are on it."""
    every_island = range(islands.n_islands)
    quota = None if data.sample.is_whole else max(MIN_CHECKED_PER_ISLAND, CHECKED_ROWS // islands.n_islands)
    samples = [rng.permutation(np.flatnonzero(islands.labels == island))[:quota] for island in every_island]
    checked = np.concatenate(samples)
    labels = islands.labels[checked]
    neighbors = data.geometry.nearest(islands.rows[checked], data.sample.k).indices
    is_inside = islands.of(neighbors) == labels[:, None]
    return [float(is_inside[labels == island].mean()) for island in every_island]
