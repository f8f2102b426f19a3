"""How unlike the training rows a row is, by two measures of its mean distance to the nearest of them.

Its *novelty* sets that distance against the *spacing* of those neighbours, their own mean distance to theirs. This
finds a row just off a dense group. But the nearest rows to pure noise are outliers, whose spacing is wide too, so the
distance is also taken as it is. Counts have a third measure, their `excess` over that of those neighbours. By any
measure, a row is far if hardly any familiar row is as unusual.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Neighbors
from umapcli.numerics import storage
from umapcli.numerics.grouping import evenly_spaced, quantile
from umapcli.stages.transform.excess import Profile
from umapcli.stages.transform.model import Model

# For a row with no neighbours at all: finite, so that every format can hold it.
MAX_NOVELTY = 1e6
# The share of familiar rows that each measure calls far, on a sample of this many. Of counts, the excess tells most.
UNUSUAL_SHARE = 0.01
UNUSUAL_SHARE_BESIDE_EXCESS = 0.002
CALIBRATION_ROWS = 100_000
# On a regular grid every row's novelty is 1, and a hair more is not unusual.
MIN_UNUSUAL_NOVELTY = 1.1


class Scores(NamedTuple):
    novelty: NDArray[np.float64]
    distances: NDArray[np.float32]  # the mean of each row's


class Limits(NamedTuple):
    """Above either, a row is far."""

    novelty: float
    distance: float

    @classmethod
    def above(cls, familiar: Scores, has_profile: bool) -> Limits:
        share = UNUSUAL_SHARE_BESIDE_EXCESS if has_profile else UNUSUAL_SHARE
        ratio = _highest_usual(familiar.novelty[familiar.novelty < MAX_NOVELTY], share)
        return cls(max(ratio, MIN_UNUSUAL_NOVELTY), _highest_usual(familiar.distances, share))

    @classmethod
    def of(cls, model: Model) -> Limits:
        if model.far_distance is None:
            return cls(model.far_above, _highest_usual(model.spacing[_sample_of(model.cells.members)]))
        return cls(model.far_above, model.far_distance)

    def are_exceeded_by(self, scores: Scores) -> NDArray[np.bool_]:
        return (scores.novelty.astype(np.float32) > self.novelty) | (scores.distances > self.distance)


def spacing_of(neighbors: Neighbors) -> NDArray[np.float32]:
    return storage.map_rows(lambda block: mean_finite(block[:, 1:]), neighbors.distances)


def scores_of(neighbors: NDArray[np.int32], distances: NDArray[np.float32], spacing: NDArray[np.float32]) -> Scores:
    """Of rows that have those training rows as their neighbours."""
    usual = mean_finite(np.where(np.isfinite(distances), spacing[neighbors], np.inf)).astype(np.float64)
    means = mean_finite(distances)
    ratios = np.divide(means, usual, out=np.full(len(usual), MAX_NOVELTY), where=usual > 0)
    return Scores(np.minimum(ratios, MAX_NOVELTY), means)


def limits_of(
    neighbors: Neighbors, spacing: NDArray[np.float32], searched: NDArray[np.int32], has_profile: bool
) -> Limits:
    """Those that few of the `searched` training rows exceed."""
    sample = _sample_of(searched)
    return Limits.above(scores_of(neighbors.indices[sample, 1:], neighbors.distances[sample, 1:], spacing), has_profile)


def limits_after_growth(
    old: Model, neighbors: Neighbors, spacing: NDArray[np.float32], searched: NDArray[np.int32]
) -> Limits:
    """The old rows keep their correction for having shaped the components. The added rows need none."""
    has_profile = old.profile is not None
    limits = limits_of(neighbors, spacing, searched, has_profile)
    if old.preparation.projection is None or old.neighbors is None:
        return limits
    old_share = len(old.spacing) / len(spacing)
    corrected = Limits.of(old)
    plain = limits_of(old.neighbors, old.spacing, old.cells.members, has_profile)

    def adjusted(limit: float, old_corrected: float, old_plain: float) -> float:
        return limit * (1 + old_share * (old_corrected / old_plain - 1)) if old_plain else limit

    return Limits(
        novelty=adjusted(limits.novelty, corrected.novelty, plain.novelty),
        distance=adjusted(limits.distance, corrected.distance, plain.distance),
    )


def excess_ratios(
    excess: NDArray[np.float32], neighbors: NDArray[np.int32], distances: NDArray[np.float32], profile: Profile
) -> NDArray[np.float32]:
    """Of rows with that excess and those neighbours, against the neighbours' mean."""
    usual = mean_finite(np.where(np.isfinite(distances), profile.excess[neighbors], np.inf))
    return np.divide(excess, usual, out=np.zeros_like(excess), where=usual > 0)


def with_limit(profile: Profile, neighbors: Neighbors, searched: NDArray[np.int32]) -> Profile:
    sample = _sample_of(searched)
    ratios = excess_ratios(
        profile.excess[sample], neighbors.indices[sample, 1:], neighbors.distances[sample, 1:], profile
    )
    return replace(profile, far_above=max(_highest_usual(ratios), MIN_UNUSUAL_NOVELTY))


def mean_finite(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of each row; zero if it has no finite value."""
    is_finite = np.isfinite(values)
    sums = np.where(is_finite, values, 0).sum(axis=1, dtype=np.float64)
    counts = np.maximum(is_finite.sum(axis=1), 1)
    return (sums / counts).astype(np.float32)


def _sample_of(rows: NDArray[np.int32]) -> NDArray[np.int32]:
    return rows[evenly_spaced(len(rows), CALIBRATION_ROWS)]


def _highest_usual(values: NDArray[np.floating], share: float = UNUSUAL_SHARE) -> float:
    return quantile(values, 1 - share) if len(values) else 0.0
