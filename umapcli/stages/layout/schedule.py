"""How the descent changes from its first step to its last.

It starts warm, with edges that do not let go, so that groups form whole and find their places. It then cools while
the number of negative samples rises, which sorts near neighbours. The coarse levels stay at its start throughout.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.options.groups import LayoutOptions
from umapcli.stages.layout.curve import DECIMALS, Curve, significant
from umapcli.stages.layout.forces import VOLLEY
from umapcli.stages.layout.stepping import PULLS, Steps

# In umap-learn an edge moves a vertex twice for every five negative samples.
PULLS_PER_EDGE = 2
PUSHES_PER_EDGE = 5
# A step follows fewer edges than an epoch of umap-learn does; this many make up the difference.
STEPS_PER_EPOCH = 2
# Up to so many rows, so many times the usual epochs and negative samples. Few rows are quick anyway, and among very
# many the coarse levels have done more of the work.
EFFORT_BY_SIZE = {10_000: 2, 200_000: 1, math.inf: 0.75}
# A vertex has as many negative samples among many rows as among few, so each pair repels less and groups pack ever
# tighter. The repulsion therefore grows as this power of the number of rows, between these counts. The guide and the
# grip keep pace with it.
CROWDING_POWER = 0.2
USUAL_ROWS = 4500
MAX_CROWDED_ROWS = 1_000_000
# Stronger springs than this would make the guide overshoot.
MAX_GUIDE = 0.5
# Against the guide, edges have this many times their first grip.
COARSE_GRIP = 7
# Below a usual `min_dist` the last core shrinks with it, down to this. A blunt one would let knots of rows collapse.
SHARPEST_CORE = 1e-4
USUAL_MIN_DIST = 0.1
# The furthest that one push may move a point, in units of the curve's b. The default pushes stay below it.
LONGEST_PUSH = 1.0
# Keeps an interpolated 12.000000000000002 from being rounded up to another volley.
ROUNDING_NOISE = 1e-9
# Under any curve, a push is longest between points that are less than two spreads apart.
PUSH_RADII = np.arange(1, 41) ** 2 / 800


class Schedule(NamedTuple):
    """Each field's values at a few knots. Between the knots they are interpolated linearly."""

    progress: Sequence[float] = (0, 0.35, 0.65, 1)  # where the knots are
    rate: Sequence[float] = (0.3, 0.22, 0.07, 0)
    momentum: Sequence[float] = (0.8, 0.8, 0.2, 0.2)
    negatives: Sequence[float] = (12, 12, 40, 40)
    core: Sequence[float] = (0.02, 0.02, 0.003, 0.003)  # added to r^2 in the repulsion
    grip: Sequence[float] = (0.15, 0, 0, 0)  # keeps the pull of a long edge from fading
    repulsion: float = 0.9  # throughout; umap-learn's is 1
    guide: float = 0.16  # the strength of its springs, which act on the coarse levels only

    @classmethod
    def of(cls, options: LayoutOptions, n_rows: int, rate_share: float = 1) -> Schedule:
        usual = cls()
        sampling = options.negative_sample_rate / PUSHES_PER_EDGE
        crowding = (min(max(n_rows, USUAL_ROWS), MAX_CROWDED_ROWS) / USUAL_ROWS) ** CROWDING_POWER
        bluntness = min(options.min_dist / options.spread / USUAL_MIN_DIST, 1) ** 2
        last_core = significant(max(usual.core[-1] * bluntness, SHARPEST_CORE))
        return usual._replace(
            rate=_times(usual.rate, options.learning_rate * rate_share),
            repulsion=significant(usual.repulsion * (options.repulsion_strength * sampling * crowding)),
            guide=significant(usual.guide * crowding),
            negatives=_times(usual.negatives, sampling * effort_for(n_rows)),
            grip=_times(usual.grip, crowding * crowding),  # it is under a root
            core=[last_core if core == usual.core[-1] else core for core in usual.core],
        )

    @property
    def repulsion_weight(self) -> float:
        """Of the mean repulsion against the mean attraction, in the loss that the steps lower."""
        return self.repulsion * PUSHES_PER_EDGE / PULLS_PER_EDGE

    def coarse_steps(self, count: int, curve: Curve) -> Steps:
        return self._replace(grip=_times(self.grip, COARSE_GRIP)).steps(np.zeros(count), curve)

    def steps(self, progress: NDArray[np.float64], curve: Curve) -> Steps:
        """One step at each of those shares of the whole run."""

        def interpolated(values: Sequence[float]) -> NDArray[np.float64]:
            return _interpolate(self.progress, values, progress)

        rate = interpolated(self.rate)
        n_volleys = np.ceil(interpolated(self.negatives) / VOLLEY - ROUNDING_NOISE).astype(np.int64)
        push = rate * self.repulsion * PUSHES_PER_EDGE / (VOLLEY * np.maximum(n_volleys, 1))
        return Steps(
            n_volleys=n_volleys,
            pull=(rate * PULLS_PER_EDGE / PULLS).astype(np.float32),
            push=push.astype(np.float32),
            momentum=interpolated(self.momentum).astype(np.float32),
            core=np.maximum(interpolated(self.core), _bounding_core(push, curve)).astype(np.float32),
            grip=interpolated(self.grip).astype(np.float32),
            guide=np.minimum(rate * self.guide, MAX_GUIDE).astype(np.float32),
        )


def effort_for(n_rows: int) -> float:
    return next(effort for size, effort in EFFORT_BY_SIZE.items() if n_rows <= size)


def _bounding_core(push: NDArray[np.float64], curve: Curve) -> NDArray[np.float64]:
    """The least core with which no push is longer than LONGEST_PUSH.

    A push moves a point by push * 2b r q(r) / (r^2 + core). Pulls fade with distance, so a point that is thrown far
    from its neighbours never returns, and its group dissolves. A wider core shortens the pushes between close points,
    as clipping the gradient would, and leaves the force between distant ones as strong as was asked for.
    """
    similarities = np.round(1 / (1 + curve.a * PUSH_RADII ** (2 * curve.b)), DECIMALS)
    excess = 2 * push / LONGEST_PUSH
    core = np.zeros(len(push))
    for radius, q in zip(PUSH_RADII, similarities, strict=True):
        core = np.maximum(core, excess * (radius * q) - radius * radius)
    return core


def _times(values: Sequence[float], factor: float) -> list[float]:
    return [significant(value * factor) for value in values]


def _interpolate(knots: Sequence[float], values: Sequence[float], at: NDArray[np.float64]) -> NDArray[np.float64]:
    """As `np.interp`, whose last bits may depend on how numpy was compiled."""
    after = np.clip(np.searchsorted(knots, at, side="right"), 1, len(knots) - 1)
    before = after - 1
    share = (at - np.take(knots, before)) / (np.take(knots, after) - np.take(knots, before))
    return np.take(values, before) * (1 - share) + np.take(values, after) * share
