"""The headline scores of a layout, on a sample of rows whose true neighbours are found exactly."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel
from umapcli.quality.geometry import Geometry

# Up to this many rows, ranks are exact. Above it, they are estimated against this many rows.
EXACT_ROWS = 5000
N_PAIRS = 20_000
# True neighbours are torn if they lie further apart than this share of the layout's median distance.
TORN_SHARE = 0.25
# A correlation's standard error comes from how it varies among this many equal batches.
N_BATCHES = 10
SORTED_BLOCK_ROWS = 256

MEANINGS = {
    "trustworthiness": "Whether neighbours in the layout are near in the data. Blind to neighbours pulled apart.",
    "continuity": "Whether neighbours in the data stay near in the layout. Blind to strangers that were put together.",
    "neighbors_kept": "The share of the k nearest that are the same in both. It always falls as rows grow.",
    "torn": "The share of true neighbours set far apart; lower is better. It exposes split groups, not merged ones.",
    "global": "Rank correlation of distances between random rows. When it is low, gaps between groups mean little.",
    "density": "Rank correlation of local radii. When it is low, a group's size in the picture means nothing.",
}


class Estimate(NamedTuple):
    value: float | None  # None where it is not defined, as for a correlation with a constant
    error: float  # one standard error; 0 if nothing was sampled


class Sample:
    """The rows that are scored, the rows that they are ranked against, and random pairs."""

    def __init__(self, count: int, k: int, size: int, rng: np.random.Generator, is_forced: bool = False) -> None:
        """Of up to EXACT_ROWS rows all are scored, unless the `size` is forced."""
        self.count = count
        self.k = min(k, (count - 1) // 2)  # trustworthiness is defined for k below half the rows
        self.has_exact_ranks = count <= EXACT_ROWS
        self.is_whole = self.has_exact_ranks and not (is_forced and size < count)
        self.rows = np.arange(count) if self.is_whole else rng.choice(count, min(size, count), replace=False)
        if self.has_exact_ranks:
            self.references = np.arange(count)
        else:
            self.references = np.sort(rng.choice(count, EXACT_ROWS, replace=False))
        pairs = rng.integers(count, size=(2, N_PAIRS))
        self.pairs = pairs[:, pairs[0] != pairs[1]]

    def mean(self, per_row: NDArray) -> Estimate:
        unsampled_share = 1 - len(per_row) / self.count
        error = per_row.std() * np.sqrt(unsampled_share / len(per_row))
        return Estimate(float(per_row.mean()), float(error))


class View:
    """One geometry as the sampled rows see it."""

    def __init__(self, geometry: Geometry, sample: Sample) -> None:
        self.geometry = geometry
        self.sample = sample
        self.nearest = geometry.nearest(sample.rows, sample.k)
        firsts, seconds = sample.pairs
        self.pair_distances = geometry.between(firsts, seconds[:, None])[:, 0]
        # Ascending along each row, so that a rank is a binary search.
        self.to_references = geometry.between(sample.rows, sample.references)
        self.to_references[sample.rows[:, None] == sample.references] = np.inf
        parallel.each_block(lambda block: self.to_references[block].sort(axis=1), len(sample.rows), SORTED_BLOCK_ROWS)

    def distances_to(self, others: NDArray[np.int32]) -> NDArray[np.float32]:
        return self.geometry.between(self.sample.rows, others)

    def are_neighbors(self, distances: NDArray[np.float32]) -> NDArray[np.bool_]:
        """A row that ties with the kth nearest counts."""
        return distances <= self.nearest.distances[:, -1:]

    def ranks_of(self, distances: NDArray[np.float32]) -> NDArray[np.float64]:
        """Among each sampled row's distances to all rows. 1 is the nearest, and ties share a rank."""
        sample = self.sample
        ranks = (self._n_references(distances, "left") + self._n_references(distances, "right") + 1) / 2
        if sample.has_exact_ranks:
            return ranks
        estimated = np.maximum(ranks * sample.count / len(sample.references), sample.k + 1)
        return np.where(self.are_neighbors(distances), 1, estimated)

    def _n_references(self, distances: NDArray[np.float32], side: Literal["left", "right"]) -> NDArray[np.int64]:
        """How many are nearer than each distance; on the right side, how many are no further."""
        rows = zip(self.to_references, distances, strict=True)
        return np.array([np.searchsorted(references, own, side) for references, own in rows])


def score(data: View, layout: View) -> dict[str, Estimate]:
    """By the names in MEANINGS."""
    sample = data.sample
    drawn_neighbors_in_data = data.distances_to(layout.nearest.indices)
    true_neighbors_in_layout = layout.distances_to(data.nearest.indices)
    is_torn = true_neighbors_in_layout > TORN_SHARE * np.median(layout.pair_distances)
    density = _estimate_correlation(data.nearest.distances.mean(axis=1), layout.nearest.distances.mean(axis=1))
    return {
        "trustworthiness": _rank_score(data.ranks_of(drawn_neighbors_in_data), sample),
        "continuity": _rank_score(layout.ranks_of(true_neighbors_in_layout), sample),
        "neighbors_kept": sample.mean(data.are_neighbors(drawn_neighbors_in_data).mean(axis=1)),
        "torn": sample.mean(is_torn.mean(axis=1)),
        "global": _estimate_correlation(data.pair_distances, layout.pair_distances),
        "density": density._replace(error=0.0) if sample.is_whole else density,
    }


def _rank_score(ranks: NDArray[np.float64], sample: Sample) -> Estimate:
    """Venna and Kaski's: 1, less how far the ranks exceed k as a share of the most that they could."""
    k = sample.k
    excess = np.maximum(ranks - k, 0).sum(axis=1)
    worst_excess = k * (2 * sample.count - 3 * k - 1) / 2
    return sample.mean(1 - excess / worst_excess)


def _estimate_correlation(left: NDArray, right: NDArray) -> Estimate:
    batches = [_rank_correlation(left[start::N_BATCHES], right[start::N_BATCHES]) for start in range(N_BATCHES)]
    defined = [value for value in batches if value is not None]
    error = float(np.std(defined) / np.sqrt(len(defined))) if defined else 0.0
    return Estimate(_rank_correlation(left, right), error)


def _rank_correlation(left: NDArray, right: NDArray) -> float | None:
    left_ranks = _centred_ranks(left)
    right_ranks = _centred_ranks(right)
    scale = np.sqrt((left_ranks @ left_ranks) * (right_ranks @ right_ranks))
    return float(left_ranks @ right_ranks / scale) if scale else None


def _centred_ranks(values: NDArray) -> NDArray[np.float64]:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[places] - len(values) / 2
