"""Drawing what acts on each vertex: edges in proportion to their weights, and a pool of negative samples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import mix
from umapcli.numerics.jit import F32, I32, F32x2, I32x2, helper
from umapcli.numerics.jit.lanes import element, put, splat, store
from umapcli.stages.layout.tiles import TILE, count_tiles

# Edges that are drawn for each vertex at a time. Successive steps take them in turn.
SLOTS = 32
# A pool holds this many values, so that it stays in a core's cache, but in many dimensions at least this many points.
POOL_VALUES = 1 << 14
MIN_POOL_POINTS = 2048
# A salt leaves room to add a vertex's number within 63 bits.
MAX_SALT = 1 << 62
# Coprime with SLOTS and near its golden section, so that any run of slots is spread over a vertex's edges.
SLOT_STRIDE = 13
# The top bits of a 63-bit hash that make a float32 between 0 and 1.
FRACTION_BITS = 23
FRACTION_SHIFT = 63 - FRACTION_BITS
FRACTION_UNIT = 2.0**-FRACTION_BITS


class Ties(NamedTuple):
    """The vertices' edges, and those that are drawn from them for the time being."""

    edges: Csr
    degrees: F32  # (vertices,): the sum of each one's weights
    identities: I32  # (vertices,): seed each one's draws
    drawn: I32x2  # (tiles * SLOTS, TILE): the partner at the other end of each drawn edge

    @classmethod
    def of(cls, edges: Csr, degrees: NDArray[np.float32], identities: NDArray[np.int32]) -> Ties:
        return cls(edges, degrees, identities, storage.allocate((count_tiles(len(degrees)) * SLOTS, TILE), np.int32))


class Negatives(NamedTuple):
    """Each step's pool holds the positions of the next points of the queue, which wraps around.

    The queue is shuffled, so a contiguous run of a pool is a random sample.
    """

    queue: I32
    pool: F32x2  # (dimensions, size)


def pooled(queue: NDArray[np.int32], n_points: int, n_dimensions: int) -> Negatives:
    n_pooled = min(n_points, max(POOL_VALUES // n_dimensions, MIN_POOL_POINTS))
    return Negatives(queue, np.empty((n_dimensions, n_pooled + TILE), np.float32))


def shared_negatives(anchors: NDArray[np.float32], n_steps: int, n_pushes: int, rng: np.random.Generator) -> Negatives:
    """Each sample fills a whole run, so that a new row meets the same ones wherever it is in its batch."""
    n_anchors, n_dimensions = anchors.shape
    n_runs = max(n_pushes, 1)
    queue = rng.integers(n_anchors, size=n_steps * n_runs, dtype=np.int32).repeat(TILE)
    return Negatives(queue, np.empty((n_dimensions, n_runs * TILE), np.float32))


@helper
def fill_pool(positions: F32x2, first_row: int, negatives: Negatives, step: int, first: int, last: int) -> None:
    """Fill the places `first` to `last` of that step's pool."""
    queue, pool = negatives
    n_dimensions = positions.shape[1]
    size = pool.shape[1]
    for axis in range(n_dimensions):
        at = (step * size + first) % len(queue)
        for place in range(first, min(last, size)):
            put(pool, axis * size + place, element(positions, (first_row + element(queue, at)) * n_dimensions + axis))
            at = at + 1 if at + 1 < len(queue) else 0


@helper
def draw_edges(ties: Ties, tile: int, salt: int, slots: I32) -> None:
    """Fill a tile's slots by systematic sampling. The last tile's padding draws vertex 0."""
    edges = ties.edges
    for vertex in range(tile * TILE, (tile + 1) * TILE):
        is_padding = vertex >= len(ties.degrees)
        random = 0 if is_padding else mix(salt + ties.identities[vertex])
        store(slots, 0, splat(np.int32(0), SLOTS))
        if not is_padding and ties.degrees[vertex] > 0:
            reached = np.float32(random >> FRACTION_SHIFT) * np.float32(FRACTION_UNIT)
            slots_per_weight = np.float32(SLOTS) / ties.degrees[vertex]
            for at in range(edges.indptr[vertex], edges.indptr[vertex + 1]):
                # Each edge takes all the remaining slots, and the next overwrites those beyond its share.
                store(slots, min(int(reached), SLOTS), splat(element(edges.indices, at), SLOTS))
                reached += element(edges.data, at) * slots_per_weight
        origin = tile * SLOTS * TILE + vertex % TILE
        for slot in range(SLOTS):
            put(ties.drawn, origin + slot * TILE, element(slots, (random + slot * SLOT_STRIDE) & (SLOTS - 1)))
