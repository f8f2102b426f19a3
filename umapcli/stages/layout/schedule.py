"""How the descent changes from its first step to its last. Values between the knots are interpolated linearly.

It starts hot, with weak repulsion and much momentum, so that groups form whole and find their places. It then cools
while repulsion and the number of negative samples rise, which spreads each group out and sorts near neighbours.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.stages.layout.forces import PULLS

# In the reference optimiser an edge moves a vertex twice for every five negative samples.
EDGE_WEIGHT, DEFAULT_NEGATIVE_RATE = 2, 5
# The guide acts on whole groups, and the more rows one has the more easily it tears. So the guide weakens with the
# square root of the largest component's size beyond this, down to this share.
GUIDE_ROWS, MIN_GUIDE_SHARE = 1000, 0.18
# A step follows fewer edges than an epoch of the reference optimiser does; this many make up the difference.
STEPS_PER_EPOCH = 3
# A shorter run has no time to recover from the full heat, so its first rate and its momentum are lowered.
FULL_HEAT_EPOCHS = 200


class Schedule(NamedTuple):
    progress: Any = (0, 0.3, 0.55, 0.75, 1)
    rate: Any = (1.25, 0.55, 0.5, 0.05, 0)
    repulsion: Any = (0.3, 0.6, 1, 1.5, 1.5)
    negatives: Any = (12, 12, 16, 40, 40)
    momentum: Any = (0.8, 0.955, 0.79, 0.3, 0.3)
    core: Any = (0.02, 0.02, 0.02, 0.004, 0.004)
    guide: Any = (0.05, 0.05, 0.04, 0, 0)

    def scaled(self, learning_rate: float, repulsion_strength: float, negative_rate: int, largest: int) -> "Schedule":
        share = negative_rate / DEFAULT_NEGATIVE_RATE

        def times(values: Any, factor: float) -> list[float]:
            return [float(f"{value * factor:.6g}") for value in values]

        return self._replace(
            rate=times(self.rate, learning_rate),
            repulsion=times(self.repulsion, repulsion_strength * share),
            negatives=times(self.negatives, share),
            guide=times(self.guide, np.clip(np.sqrt(GUIDE_ROWS / largest), MIN_GUIDE_SHARE, 1)),
        )

    def shortened(self, n_epochs: int) -> "Schedule":
        heat = min(1, n_epochs / FULL_HEAT_EPOCHS)
        first = self.rate[1] + (self.rate[0] - self.rate[1]) * heat
        momentum = [min(value, round(1 - 1 / (1 + heat * value / (1 - value)), 4)) for value in self.momentum]
        return self._replace(rate=(round(first, 4), *self.rate[1:]), momentum=momentum)

    def at(self, progress: NDArray[np.float64]) -> "Schedule":
        knots = np.array(self.progress)
        after = np.clip(np.searchsorted(knots, progress, side="right"), 1, len(knots) - 1)
        share = (progress - knots[after - 1]) / (knots[after] - knots[after - 1])
        return Schedule(*(np.take(values, after - 1) * (1 - share) + np.take(values, after) * share for values in self))

    def samples(self) -> tuple[NDArray, NDArray, NDArray]:
        """The number of pushes in each step, and the step size of each pull and each push."""
        n_pushes = np.ceil(self.negatives - 1e-9).astype(np.int64)
        push = self.rate * self.repulsion * DEFAULT_NEGATIVE_RATE / np.maximum(n_pushes, 1)
        return n_pushes, self.rate * EDGE_WEIGHT / PULLS, push
