"""A weak early force that keeps far things far: it raises the correlation of layout distances with the sketch's.

The cross-entropy says almost nothing about where loosely joined groups should lie. This force settles that while
the layout is still hot, and is gone before the fine structure forms. It is the same however the layout is turned.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.elementary import mix
from umapcli.numerics.jit import F32, F32x2, helper, variants
from umapcli.numerics.jit.lanes import element, least, put, scratch, splat, sqrt, store
from umapcli.numerics.rowwise import row_sums
from umapcli.stages.layout.sampling import MAX_SALT
from umapcli.stages.layout.tiles import (
    COMPILED_DIMENSIONS,
    LANES,
    TILE,
    count_tiles,
    for_dimensions,
    load_tile,
    move,
    squared_gap,
)
from umapcli.stages.neighbors.sketch import SKETCH_WIDTH

# The random vertices that each tile is compared with at a time.
N_LANDMARKS = 8
# The random pairs on which the correlation is measured.
N_PAIRS = 1024
# The gradient of the correlation leaves the layout's size alone, and loose groups would drift apart until they were
# dots. Scaling its layout term widens a layout whose mean distance is below the usual size, and narrows a larger one.
USUAL_SIZE = 14
SCALING_PER_UNIT = 0.05
MIN_SCALING = 0.85
MAX_SCALING = 1.5
# Keeping the layout term above this holds together a layout that cannot match the sketch well.
MIN_CORRELATION = 0.5
# No pair is pushed further apart than this, or one outlying group would shrink the rest of the picture.
MAX_REACH = 22
# Keeps the force mild on a collapsed layout.
MIN_DEVIATION = 0.5
# Added to r^2, to keep the force finite on coincident points.
CORE = 1e-4
TILES_PER_TASK = 64


class PairDistances(NamedTuple):
    mean: float
    deviation: float
    centred: NDArray[np.float64]  # (N_PAIRS,): each distance less the mean


class Spring(NamedTuple):
    """A pair is pushed apart by `by_sketch * (distance in the sketch) + offset - by_layout * (distance here)`."""

    by_sketch: float
    by_layout: float
    offset: float


class Guide:
    def __init__(self, sketch: NDArray[np.float32], rows: NDArray[np.int32], rng: np.random.Generator) -> None:
        """`rows` has the row of the sketch for each vertex."""
        self._n_vertices = len(rows)
        self._n_tiles = count_tiles(len(rows))
        self._rng = rng
        self._sketch = storage.take_rows(sketch, np.pad(rows, (0, self._n_tiles * TILE - len(rows))))
        self._left, self._right = rng.integers(len(rows), size=(2, N_PAIRS))
        self._in_sketch = self._measure(self._sketch)

    def apply(self, old: NDArray[np.float32], new: NDArray[np.float32], strength: float) -> None:
        """Move `new` by the forces from landmarks at their `old` positions."""
        if self._in_sketch.deviation == 0:
            return
        spring = self._spring(self._measure(old), strength / N_LANDMARKS)
        salt = self._rng.integers(MAX_SALT)
        kernel = for_dimensions(_guide, old.shape[1])
        kernel.over(self._n_tiles, self._sketch, old, new, spring, self._n_vertices, salt, grain=TILES_PER_TASK)

    def _spring(self, in_layout: PairDistances, strength: float) -> Spring:
        """The gradient of the correlation: a pair's standard score in the sketch, less r times that in the layout."""
        in_sketch = self._in_sketch
        deviation = max(in_layout.deviation, MIN_DEVIATION)
        correlation = (in_layout.centred * in_sketch.centred).sum() / (N_PAIRS * deviation * in_sketch.deviation)
        scaling = 1 + (in_layout.mean - USUAL_SIZE) * SCALING_PER_UNIT
        scaling = min(max(scaling, MIN_SCALING), MAX_SCALING)

        by_sketch = 1 / in_sketch.deviation
        by_layout = max(scaling * correlation, MIN_CORRELATION) / deviation
        offset = by_layout * in_layout.mean - by_sketch * in_sketch.mean
        return Spring(by_sketch=strength * by_sketch, by_layout=strength * by_layout, offset=strength * offset)

    def _measure(self, points: NDArray[np.float32]) -> PairDistances:
        gaps = points.take(self._left, axis=0) - points.take(self._right, axis=0)
        distances = np.sqrt(row_sums(gaps).squares)
        mean = distances.sum() / N_PAIRS
        centred = distances - mean
        deviation = math.sqrt((centred * centred).sum() / N_PAIRS)
        return PairDistances(mean=mean, deviation=deviation, centred=centred)


@helper
def _broadcast(rows: F32x2, row: int, out: F32) -> None:
    """Fill a run of lanes with each of the row's values."""
    for column in range(rows.shape[1]):
        store(out, column * LANES, splat(rows[row, column], LANES))


@variants(COMPILED_DIMENSIONS)
def _guide(fixed_dimensions: int) -> Callable[..., None]:
    def guide(
        sketch: F32x2, old: F32x2, new: F32x2, spring: Spring, n_vertices: int, salt: int, first: int, last: int
    ) -> None:
        n_axes = fixed_dimensions if fixed_dimensions else old.shape[1]
        own = scratch(n_axes * TILE, np.float32)
        own_sketch = scratch(SKETCH_WIDTH * TILE, np.float32)
        other = scratch(n_axes * LANES, np.float32)
        other_sketch = scratch(SKETCH_WIDTH * LANES, np.float32)

        for tile in range(first, last):
            load_tile(new, tile, n_axes, own)
            load_tile(sketch, tile, SKETCH_WIDTH, own_sketch)
            for sample in range(N_LANDMARKS):
                landmark = mix(salt + tile * N_LANDMARKS + sample) % n_vertices
                _broadcast(old, landmark, other)
                _broadcast(sketch, landmark, other_sketch)
                for at in range(0, TILE, LANES):
                    in_sketch = sqrt(squared_gap(own_sketch, at, other_sketch, 0, LANES, SKETCH_WIDTH))
                    distance = sqrt(squared_gap(own, at, other, 0, LANES, n_axes) + CORE)
                    outward = least(spring.by_sketch * in_sketch + spring.offset, spring.by_layout * MAX_REACH)
                    move(own, at, other, 0, LANES, n_axes, outward / distance - spring.by_layout)

            for lane in range(TILE):
                for axis in range(n_axes):
                    put(new, (tile * TILE + lane) * n_axes + axis, element(own, axis * TILE + lane))

    return guide
