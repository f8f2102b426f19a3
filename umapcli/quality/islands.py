"""An independent check of the layout's islands: found by density clustering, then judged in the data alone."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.numerics import storage
from umapcli.quality.spanning_tree import reachability_tree
from umapcli.quality.verdicts import DISTINCT, Judge

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

CLUSTERED_ROWS = 8000
MIN_ISLAND_ROWS = 15
MIN_ISLAND_SHARE = 1 / 400
# An island is named after each class that holds this share of its rows, or else after the commonest.
MIN_NAMING_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Islands:
    positions: NDArray[np.float32]  # of all rows
    rows: NDArray  # those that were clustered
    labels: NDArray  # their islands, from 0, largest first
    tree: cKDTree  # of their positions

    @property
    def n_islands(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def of_rows(self) -> NDArray:
        """Any row is on the island of the nearest one that was clustered."""
        return storage.map_rows(lambda block: self.labels[self.tree.query(block)[1]], self.positions)

    def centre_of(self, island: int) -> NDArray[np.float64]:
        return np.median(self.positions[self.rows[self.labels == island]], axis=0).astype(float)

    @property
    def sizes(self) -> list[int]:
        return np.bincount(self.of_rows, minlength=self.n_islands).tolist()

    def names(self, classes: Categories | None) -> list[str | None]:
        """After the classes that their rows are in."""
        if classes is None:
            return [None] * self.n_islands
        counts = np.zeros((self.n_islands, len(classes.names) + 1), np.int64)
        np.add.at(counts, (self.of_rows, classes.codes), 1)
        return [_name_of(own, classes.names) for own in counts[:, :-1]]  # the last is for rows without a class


class IslandScores(NamedTuple):
    """The fields are the keys that `evaluate --json` prints."""

    island: int  # from 1
    name: str | None
    rows: int
    centre: list[float]
    verdict: str
    nearest: int | None
    containment: float
    valley: float
    supported: bool  # whether it is distinct


def find(positions: NDArray[np.float32], rng: np.random.Generator, n_clustered: int = CLUSTERED_ROWS) -> Islands:
    from scipy.spatial import cKDTree

    rows = np.sort(rng.choice(len(positions), min(len(positions), n_clustered), replace=False))
    return Islands(positions, rows=rows, labels=_cluster(positions[rows]), tree=cKDTree(positions[rows]))


def check(islands: Islands, judge: Judge, classes: Categories | None) -> list[IslandScores]:
    """Nothing if the layout is one piece. The `classes` name the islands."""
    if islands.n_islands == 1:
        return []
    sizes = islands.sizes
    names = islands.names(classes)
    return [
        IslandScores(
            island=island + 1,
            name=names[island],
            rows=sizes[island],
            centre=islands.centre_of(island).round(2).tolist(),
            verdict=found.verdict,
            nearest=None if found.nearest is None else found.nearest + 1,
            containment=found.containment,
            valley=found.valley,
            supported=found.verdict == DISTINCT,
        )
        for island, found in enumerate(judge.verdicts(islands.of_rows, islands.n_islands))
    ]


def _name_of(counts: NDArray[np.int64], names: list[str]) -> str | None:
    if counts.max(initial=0) <= 1:  # as with free text
        return None
    ranking = np.argsort(-counts, kind="stable")
    main = [names[code] for code in ranking[counts[ranking] >= MIN_NAMING_SHARE * counts.sum()]]
    return " + ".join(main or [names[ranking[0]], "others"])


def _cluster(positions: NDArray[np.float32]) -> NDArray:
    """Rows that HDBSCAN calls noise join the nearest island."""
    from scipy.spatial import cKDTree
    from sklearn.cluster import HDBSCAN

    one_island = np.zeros(len(positions), int)
    if len(positions) < 2 * MIN_ISLAND_ROWS:
        return one_island
    min_rows = max(MIN_ISLAND_ROWS, round(len(positions) * MIN_ISLAND_SHARE))
    # The tree's lengths hold the core distances already, so HDBSCAN is to add none.
    clusterer = HDBSCAN(min_rows, min_samples=1, metric="precomputed", copy=False)
    with warnings.catch_warnings(action="ignore"):
        labels = clusterer.fit_predict(reachability_tree(positions, min_rows))
    is_noise = labels < 0
    if is_noise.all():
        return one_island
    _, nearest = cKDTree(positions[~is_noise]).query(positions[is_noise])
    labels[is_noise] = labels[~is_noise][nearest]
    largest_first = np.argsort(-np.bincount(labels), kind="stable")
    return np.argsort(largest_first)[labels]
