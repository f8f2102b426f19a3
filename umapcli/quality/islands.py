"""An independent check of the layout's islands: found by density clustering, then judged in the data alone."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.quality.scores import View

CLUSTERED_ROWS = 8000
MIN_ISLAND_ROWS, MIN_ISLAND_SHARE = 15, 1 / 400
CHECKED_ROWS = 2000  # in all, shared among the islands
# An island is supported if it holds this share of its rows' true neighbours, and the data thins out towards the next.
MIN_CONTAINMENT = 0.6
# The valley holds at most this share of the lower peak, and the difference is this many standard deviations.
MAX_VALLEY, MIN_SIGNIFICANCE = 0.5, 3
# In units of the distance between the two centres.
WINDOW = 0.3
VALLEY_PLACES = np.linspace(0.25, 0.75, 11)
PEAK_PLACES = np.linspace(-0.15, 0.15, 3)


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
    vectors = data.geometry.vectors(islands.rows).astype(np.float64)
    centres = np.array([vectors[islands.labels == at].mean(axis=0) for at in range(islands.n_islands)])
    reports = []
    for at, size in enumerate(np.bincount(islands.labels)):
        other = int(
            np.where(np.arange(islands.n_islands) == at, np.inf, np.square(centres - centres[at]).sum(axis=1)).argmin()
        )
        containment = float(inside[islands.labels[checked] == at].mean())
        is_bimodal = _is_bimodal(_along_line(vectors, islands.labels, centres, at, other))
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


def _along_line(vectors: NDArray, labels: NDArray, centres: NDArray, ours: int, theirs: int) -> NDArray:
    """Where rows lie on the line from our centre (0) to theirs (1).

    A row is left out of its own centre, or in many dimensions any two groups would look apart. Other islands' rows
    count if they lie as close to the line as a typical member, or two cells of a continuum would look apart too.
    """
    direction, offsets = centres[theirs] - centres[ours], vectors - centres[ours]
    length = max(direction @ direction, 1e-300)
    along, squares = offsets @ direction, np.einsum("ij,ij->i", offsets, offsets)
    is_ours, is_theirs = labels == ours, labels == theirs
    away = squares - along * along / length
    is_near = is_ours | is_theirs | (away <= np.median(away[is_ours | is_theirs]))
    to_theirs = squares - 2 * along + length
    squares = squares * np.where(is_ours, (is_ours.sum() / max(is_ours.sum() - 1, 1)) ** 2, 1)
    to_theirs = to_theirs * np.where(is_theirs, (is_theirs.sum() / max(is_theirs.sum() - 1, 1)) ** 2, 1)
    return (0.5 + (squares - to_theirs) / (2 * length))[is_near]


def _is_bimodal(places: NDArray) -> bool:
    """Whether some window between the two groups holds far fewer rows than the fuller window of each."""

    def counts(centres: NDArray) -> NDArray:
        return (np.abs(places - centres[:, None]) < WINDOW / 2).sum(axis=1)

    peak, valley = min(counts(PEAK_PLACES).max(), counts(1 + PEAK_PLACES).max()), counts(VALLEY_PLACES).min()
    return bool(valley <= MAX_VALLEY * peak and peak - valley >= MIN_SIGNIFICANCE * np.sqrt(peak + valley) > 0)
