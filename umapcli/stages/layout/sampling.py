"""Drawing what acts on each vertex: edges in proportion to their weights, and a pool of negative samples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import mix
from umapcli.numerics.jit import F32, I32, F32x2, I32x2, kernel
from umapcli.numerics.jit.lanes import element, put, scratch, splat, store
from umapcli.stages.layout.forces import SLOTS
from umapcli.stages.layout.tiles import TILE

# A pool holds this many values, so that it stays in a core's cache, but in many dimensions at least this many points.
POOL_VALUES = 1 << 15
MIN_POOL_POINTS = 2048
# A salt leaves room to add a vertex's number within 63 bits.
MAX_SALT = 1 << 62
# Coprime with SLOTS and near its golden section, so that any run of slots is spread over a vertex's edges.
SLOT_STRIDE = 13
# The top bits of a 63-bit hash that make a float32 between 0 and 1.
FRACTION_BITS = 23
FRACTION_SHIFT = 63 - FRACTION_BITS
FRACTION_UNIT = 2.0**-FRACTION_BITS


class Negatives(NamedTuple):
    """Each step fills the pool with the next points of the queue, which wraps around."""

    queue: NDArray[np.int32]
    pool: NDArray[np.float32]  # (dimensions, size)


def shuffled_negatives(n_points: int, n_dimensions: int, rng: np.random.Generator) -> Negatives:
    n_pooled = min(n_points, max(POOL_VALUES // n_dimensions, MIN_POOL_POINTS))
    queue = rng.permutation(n_points).astype(np.int32)
    return Negatives(queue, np.empty((n_dimensions, n_pooled + TILE), np.float32))


def shared_negatives(anchors: NDArray[np.float32], n_steps: int, n_pushes: int, rng: np.random.Generator) -> Negatives:
    """Each sample fills a whole run, so that a new row meets the same ones wherever it is in its batch."""
    n_anchors, n_dimensions = anchors.shape
    n_runs = max(n_pushes, 1)
    queue = rng.integers(n_anchors, size=n_steps * n_runs, dtype=np.int32).repeat(TILE)
    return Negatives(queue, np.empty((n_dimensions, n_runs * TILE), np.float32))


@kernel
def fill_pool(positions: F32x2, queue: I32, pool: F32x2, start: int, first: int, last: int) -> None:
    """Fill the places `first` to `last`, with the queue from `start` on."""
    n_dimensions, size = pool.shape
    for axis in range(n_dimensions):
        at = (start + first) % len(queue)
        for place in range(first, last):
            put(pool, axis * size + place, element(positions, element(queue, at) * n_dimensions + axis))
            at = at + 1 if at + 1 < len(queue) else 0


@kernel
def draw_edges(edges: Csr, degrees: F32, identities: I32, drawn: I32x2, salt: int, first: int, last: int) -> None:
    """Fill the slots of the tiles `first` to `last` by systematic sampling. The last tile's padding draws vertex 0."""
    slots = scratch(2 * SLOTS, np.int32)
    for vertex in range(first * TILE, last * TILE):
        is_padding = vertex >= len(degrees)
        random = 0 if is_padding else mix(salt + identities[vertex])
        store(slots, 0, splat(np.int32(0), SLOTS))
        if not is_padding and degrees[vertex] > 0:
            reached = np.float32(random >> FRACTION_SHIFT) * np.float32(FRACTION_UNIT)
            slots_per_weight = np.float32(SLOTS) / degrees[vertex]
            for at in range(edges.indptr[vertex], edges.indptr[vertex + 1]):
                # Each edge takes all the remaining slots, and the next overwrites those beyond its share.
                store(slots, min(int(reached), SLOTS), splat(element(edges.indices, at), SLOTS))
                reached += element(edges.data, at) * slots_per_weight
        origin = vertex // TILE * SLOTS * TILE + vertex % TILE
        for slot in range(SLOTS):
            put(drawn, origin + slot * TILE, element(slots, (random + slot * SLOT_STRIDE) & (SLOTS - 1)))
