"""The headline scores of a layout, on a sample of rows whose true neighbours are found exactly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel
from umapcli.quality.geometry import Geometry

# Up to this many rows nothing but the pairs is sampled. Above it, ranks are estimated against this many rows.
EXACT_ROWS = 5000
N_PAIRS = 20_000
# True neighbours are torn if they lie further apart than this share of the layout's median distance.
TORN_SHARE = 0.25
N_BATCHES = 10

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


class View:
    """One geometry as the sampled rows see it."""

    def __init__(self, geometry: Geometry, sample: "Sample") -> None:
        self.geometry, self.sample = geometry, sample
        self.neighbors, self.distances = geometry.nearest(sample.rows, sample.k)
        self.pair_distances = geometry.between(sample.pairs[0], sample.pairs[1][:, None])[:, 0]
        self.to_references = geometry.between(sample.rows, sample.references)
        self.to_references[sample.rows[:, None] == sample.references] = np.inf
        parallel.each_block(lambda part: self.to_references[part].sort(axis=1), len(sample.rows), 256)

    def ranks(self, others: NDArray[np.int32]) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
        """The rank (1 is nearest) of each row's `others` among all rows, and their distances. Ties share a rank."""
        distances, sample = self.geometry.between(self.sample.rows, others), self.sample
        below, up_to = (
            np.array(
                [np.searchsorted(known, own, side) for known, own in zip(self.to_references, distances, strict=True)]
            )
            for side in ("left", "right")
        )
        ranks = (below + up_to + 1) / 2
        if sample.is_exact:
            return ranks, distances
        scaled = np.maximum(ranks * self.geometry.count / len(sample.references), sample.k + 1)
        return np.where(distances <= self.distances[:, -1:], 1, scaled), distances


class Sample:
    def __init__(self, count: int, k: int, size: int, rng: np.random.Generator) -> None:
        self.count, self.is_exact = count, count <= EXACT_ROWS
        self.k = min(k, (count - 1) // 2)  # trustworthiness is defined for k below half the rows
        self.rows = np.arange(count) if self.is_exact else rng.choice(count, min(size, count), replace=False)
        self.references = np.arange(count) if self.is_exact else np.sort(rng.choice(count, EXACT_ROWS, replace=False))
        self.pairs = rng.integers(count, size=(2, N_PAIRS))
        self.pairs = self.pairs[:, self.pairs[0] != self.pairs[1]]

    def mean(self, per_row: NDArray) -> Estimate:
        unsampled = 1 - len(per_row) / self.count
        return Estimate(float(per_row.mean()), float(per_row.std() * np.sqrt(unsampled / len(per_row))))


def score(data: View, layout: View) -> dict[str, Estimate]:
    sample = data.sample
    n, k = sample.count, sample.k
    (data_ranks, in_data), (layout_ranks, in_layout) = data.ranks(layout.neighbors), layout.ranks(data.neighbors)

    def faithfulness(ranks: NDArray) -> Estimate:
        return sample.mean(1 - 2 * np.maximum(ranks - k, 0).sum(axis=1) / (k * (2 * n - 3 * k - 1)))

    density = _batched(_rank_correlation, data.distances.mean(axis=1), layout.distances.mean(axis=1))
    return {
        "trustworthiness": faithfulness(data_ranks),
        "continuity": faithfulness(layout_ranks),
        "neighbors_kept": sample.mean((in_data <= data.distances[:, -1:]).mean(axis=1)),
        "torn": sample.mean((in_layout > TORN_SHARE * np.median(layout.pair_distances)).mean(axis=1)),
        "global": _batched(_rank_correlation, data.pair_distances, layout.pair_distances),
        "density": density._replace(error=0.0) if sample.is_exact else density,
    }


def _batched(statistic: Callable[..., float | None], *columns: NDArray) -> Estimate:
    """The error comes from how the statistic varies among equal batches."""
    batches = [statistic(*(column[start::N_BATCHES] for column in columns)) for start in range(N_BATCHES)]
    defined = [value for value in batches if value is not None]
    return Estimate(statistic(*columns), float(np.std(defined) / np.sqrt(len(defined))) if defined else 0.0)


def _rank_correlation(left: NDArray, right: NDArray) -> float | None:
    def ranks(values: NDArray) -> NDArray:
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        return (np.cumsum(counts) - counts / 2)[places] - len(values) / 2

    left, right = ranks(left), ranks(right)
    scale = np.sqrt((left @ left) * (right @ right))
    return float(left @ right / scale) if scale else None
