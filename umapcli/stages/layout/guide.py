"""A weak early force that keeps far things far: it raises the correlation of layout distances with the sketch's.

The cross-entropy says almost nothing about where loosely joined groups should lie. This force settles that while
the layout is still hot, and is gone before the fine structure forms. It is the same however the layout is turned.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.elementary import mix
from umapcli.numerics.jit import F32, F32x2, helper, variants
from umapcli.numerics.jit.lanes import element, least, put, scratch, splat, sqrt, store
from umapcli.numerics.rowwise import row_sums
from umapcli.stages.layout.forces import ANY_DIMENSION, LANES, TILE, load_tile, move, squared_gap
from umapcli.stages.neighbors.sketch import SKETCH_WIDTH

LANDMARKS = 8  # other vertices that each one is compared with in a step
N_PAIRS = 1024
# The gradient of the correlation leaves the layout's size alone, and loose groups would drift apart until they were
# dots. Scaling its layout term widens a layout whose mean distance is below the usual size, and narrows a larger one.
USUAL_SIZE, SCALING_PER_UNIT, SCALING_RANGE = 14, 0.05, (0.85, 1.5)
# No pair is pushed further apart than this, or one outlying group would shrink the rest of the picture.
MAX_REACH = 22
# Keeping that term above this holds together a layout that cannot match the sketch well.
MIN_CORRELATION = 0.5
# In units of `spread`: keeps the force mild on a collapsed layout, and finite on coincident points.
MIN_DEVIATION, CORE = 0.5, 1e-4


class Guide:
    def __init__(
        self, sketch: NDArray[np.float32], rows: NDArray[np.int32], n_padded: int, rng: np.random.Generator
    ) -> None:
        self.n, self.rng = len(rows), rng
        self.sketch = storage.take_rows(sketch, np.pad(rows, (0, n_padded - len(rows))))
        self.pairs = rng.integers(self.n, size=(2, N_PAIRS))
        self.mean, self.deviation, self.offsets = self._spacing(self.sketch)

    def apply(self, old: NDArray[np.float32], new: NDArray[np.float32], strength: float) -> None:
        """Push along each sampled pair by its standard score in the sketch less its standard score in the layout."""
        if self.deviation == 0:
            return
        mean, deviation, offsets = self._spacing(old)
        deviation = max(deviation, MIN_DEVIATION)
        correlation = (offsets * self.offsets).sum() / (N_PAIRS * deviation * self.deviation)
        scaling = min(max(1 + (mean - USUAL_SIZE) * SCALING_PER_UNIT, SCALING_RANGE[0]), SCALING_RANGE[1])
        by_sketch, by_layout = 1 / self.deviation, max(scaling * correlation, MIN_CORRELATION) / deviation
        weights = (
            strength / LANDMARKS * term for term in (by_sketch, by_layout, by_layout * mean - by_sketch * self.mean)
        )
        _guide.get(old.shape[1], _guide[ANY_DIMENSION]).over(
            len(old) // TILE, self.sketch, old, new, self.n, self.rng.integers(1 << 62), *weights, grain=64
        )

    def _spacing(self, points: NDArray[np.float32]) -> tuple[float, float, NDArray[np.float64]]:
        """The mean and standard deviation of the sampled pairs' distances, and each one's offset from the mean."""
        squares = row_sums(points.take(self.pairs[0], axis=0) - points.take(self.pairs[1], axis=0))[1]
        offsets = np.sqrt(squares)
        offsets -= (mean := offsets.sum() / N_PAIRS)
        return mean, math.sqrt((offsets * offsets).sum() / N_PAIRS), offsets


@helper
def _broadcast(rows: F32x2, row: int, out: F32) -> None:
    for column in range(rows.shape[1]):
        store(out, column * LANES, splat(rows[row, column], LANES))


@variants([2, ANY_DIMENSION])
def _guide(fixed_dimensions: int) -> Callable[..., None]:
    def guide(
        sketch: F32x2,
        old: F32x2,
        new: F32x2,
        n: int,
        salt: int,
        by_sketch: float,
        by_layout: float,
        offset: float,
        first: int,
        last: int,
    ) -> None:
        d, width = fixed_dimensions if fixed_dimensions else old.shape[1], SKETCH_WIDTH
        own, other = scratch(d * TILE, np.float32), scratch(d * LANES, np.float32)
        own_sketch, other_sketch = scratch(width * TILE, np.float32), scratch(width * LANES, np.float32)
        for tile in range(first, last):
            load_tile(new, tile, d, own)
            load_tile(sketch, tile, width, own_sketch)
            for sample in range(LANDMARKS):
                landmark = mix(salt + tile * LANDMARKS + sample) % n
                _broadcast(old, landmark, other)
                _broadcast(sketch, landmark, other_sketch)
                for at in range(0, TILE, LANES):
                    wanted = sqrt(squared_gap(own_sketch, at, other_sketch, 0, LANES, width))
                    distance = sqrt(squared_gap(own, at, other, 0, LANES, d) + CORE)
                    move(
                        own,
                        at,
                        other,
                        0,
                        LANES,
                        d,
                        least(by_sketch * wanted + offset, by_layout * MAX_REACH) / distance - by_layout,
                    )
            for lane in range(TILE):
                for axis in range(d):
                    put(new, (tile * TILE + lane) * d + axis, element(own, axis * TILE + lane))

    return guide
