"""How the descent changes from its first step to its last.

It starts hot, with weak repulsion and much momentum, so that groups form whole and find their places. It then cools
while repulsion and the number of negative samples rise, which spreads each group out and sorts near neighbours.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.options.groups import LayoutOptions
from umapcli.stages.layout.curve import DECIMALS, Curve, significant
from umapcli.stages.layout.forces import PULLS

# In umap-learn an edge moves a vertex twice for every five negative samples.
PULLS_PER_EDGE = 2
PUSHES_PER_EDGE = 5
# A step follows fewer edges than an epoch of umap-learn does; this many make up the difference.
STEPS_PER_EPOCH = 3
# A shorter run has no time to recover from the full heat, so its first rate and its momentum are lowered.
FULL_HEAT_EPOCHS = 200
SHORTENED_DECIMALS = 4
# The guide acts on whole groups, and the more rows one has the more easily it tears. So the guide weakens with the
# square root of the largest component's size beyond this many rows, down to this share.
FULL_GUIDE_ROWS = 1000
MIN_GUIDE_SHARE = 0.18
# Keeps an interpolated 12.000000000000002 from being rounded up to 13 samples.
ROUNDING_NOISE = 1e-9
# Under any curve, a push is longest between points that are less than two spreads apart.
PUSH_RADII = np.arange(1, 41) / 20


class StepSizes(NamedTuple):
    """What the schedule comes to in one step."""

    n_pushes: int
    pull: float  # the step size along each edge
    push: float  # the step size away from each negative sample
    momentum: float
    core: float
    guide: float


class Schedule(NamedTuple):
    """Each field's values at a few knots. Between the knots they are interpolated linearly."""

    progress: Sequence[float] = (0, 0.3, 0.55, 0.75, 1)  # where the knots are
    rate: Sequence[float] = (1.25, 0.55, 0.5, 0.05, 0)
    repulsion: Sequence[float] = (0.3, 0.6, 1, 1.5, 1.5)
    negatives: Sequence[float] = (12, 12, 16, 40, 40)
    momentum: Sequence[float] = (0.8, 0.955, 0.79, 0.3, 0.3)
    core: Sequence[float] = (0.02, 0.02, 0.02, 0.004, 0.004)  # added to r^2 in the repulsion
    guide: Sequence[float] = (0.05, 0.05, 0.04, 0, 0)
    # The furthest that one push may move a point, in units of the curve's b, to which the pulls are proportional too.
    # The default pushes stay just below it.
    longest_push: Sequence[float] = (1.25, 1.25, 1.25, 0.3, 0.3)

    @property
    def final_repulsion_weight(self) -> float:
        """Of the mean repulsion against the mean attraction, in the loss that the last steps lower."""
        return self.repulsion[-1] * PUSHES_PER_EDGE / PULLS_PER_EDGE

    def shortened(self, n_epochs: int) -> "Schedule":
        heat = min(1, n_epochs / FULL_HEAT_EPOCHS)
        hottest, *later = self.rate
        first_rate = round(later[0] + (hottest - later[0]) * heat, SHORTENED_DECIMALS)
        momentum = [_shortened_momentum(value, heat) for value in self.momentum]
        return self._replace(rate=(first_rate, *later), momentum=momentum)

    def scaled(self, options: LayoutOptions, rate_share: float = 1) -> "Schedule":
        """By the learning rate, the repulsion strength and the negative sample rate."""
        sampling = options.negative_sample_rate / PUSHES_PER_EDGE
        repulsion = options.repulsion_strength * sampling
        return self._replace(
            rate=_times(self.rate, options.learning_rate * rate_share),
            repulsion=_times(self.repulsion, repulsion),
            negatives=_times(self.negatives, sampling),
            # A layout grows with about the square root of the repulsion, and its pulls weaken as much. The guide
            # holds a layout to the usual size, so at full strength it would squeeze the groups into each other.
            guide=_times(self.guide, 1 / math.sqrt(max(repulsion, 1))),
            # More pushes in a step share the same distance.
            longest_push=_times(self.longest_push, 1 / max(sampling, 1)),
        )

    def with_guide_for(self, largest_component: int) -> "Schedule":
        share = math.sqrt(FULL_GUIDE_ROWS / largest_component)
        return self._replace(guide=_times(self.guide, min(max(share, MIN_GUIDE_SHARE), 1)))

    def steps(self, progress: NDArray[np.float64], curve: Curve) -> list[StepSizes]:
        """One step at each of those shares of the whole run."""

        def interpolated(values: Sequence[float]) -> NDArray[np.float64]:
            return _interpolate(self.progress, values, progress)

        rate = interpolated(self.rate)
        n_pushes = np.ceil(interpolated(self.negatives) - ROUNDING_NOISE).astype(np.int64)
        push = rate * interpolated(self.repulsion) * PUSHES_PER_EDGE / np.maximum(n_pushes, 1)
        needed_core = _bounding_core(push, interpolated(self.longest_push), curve)
        columns = {
            "n_pushes": n_pushes,
            "pull": rate * PULLS_PER_EDGE / PULLS,
            "push": push,
            "momentum": interpolated(self.momentum),
            "core": np.maximum(interpolated(self.core), needed_core),
            "guide": interpolated(self.guide) * rate,
        }
        in_field_order = [columns[name].tolist() for name in StepSizes._fields]
        return list(map(StepSizes._make, zip(*in_field_order, strict=True)))


def _bounding_core(push: NDArray[np.float64], longest: NDArray[np.float64], curve: Curve) -> NDArray[np.float64]:
    """The least core with which no push is longer than `longest` times b.

    A push moves a point by push * 2b r q(r) / (r^2 + core). Pulls fade with distance, so a point that is thrown far
    from its neighbours never returns, and its group dissolves. A wider core shortens the pushes between close points,
    as clipping the gradient would, and leaves the force between distant ones as strong as was asked for.
    """
    similarities = np.round(1 / (1 + curve.a * PUSH_RADII ** (2 * curve.b)), DECIMALS)
    excess = 2 * push / longest
    core = np.zeros(len(push))
    for radius, q in zip(PUSH_RADII, similarities, strict=True):
        core = np.maximum(core, excess * (radius * q) - radius * radius)
    return core


def _shortened_momentum(momentum: float, heat: float) -> float:
    """A momentum m carries a move on for m / (1 - m) further steps. This one carries it `heat` times as far."""
    further_steps = heat * momentum / (1 - momentum)
    return min(momentum, round(1 - 1 / (1 + further_steps), SHORTENED_DECIMALS))


def _times(values: Sequence[float], factor: float) -> list[float]:
    return [significant(value * factor) for value in values]


def _interpolate(knots: Sequence[float], values: Sequence[float], at: NDArray[np.float64]) -> NDArray[np.float64]:
    """As `np.interp`, whose last bits may depend on how numpy was compiled."""
    after = np.clip(np.searchsorted(knots, at, side="right"), 1, len(knots) - 1)
    before = after - 1
    share = (at - np.take(knots, before)) / (np.take(knots, after) - np.take(knots, before))
    return np.take(values, before) * (1 - share) + np.take(values, after) * share
