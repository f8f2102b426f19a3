"""One step of the layout: every vertex reads the last step's positions and writes only its own.

With q = 1 / (1 + a r^(2b)), an edge pulls down the gradient of -log q and a sampled non-neighbour pushes down that
of -log(1 - q). Each lane holds one vertex, which moves after every sample, so no sum is ever reordered.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import mix, rough_power
from umapcli.numerics.jit import F32, I32, F32x2, I32x2, helper, kernel, variants
from umapcli.numerics.jit.lanes import Lanes, element, greatest, least, load, put, scratch, splat, sqrt, store

TILE = 128  # vertices that take each step together: enough independent work to hide latency
LANES = 32
PULLS = 4  # edges followed by each vertex in a step
SLOTS = 32  # edges drawn for each vertex at a time
# Coprime with SLOTS and near its golden section, so that any run of slots is spread over a vertex's edges.
SLOT_STRIDE = 13
# Keeps r^(2b) a normal float32 for every b, and the forces finite at r = 0.
MIN_SQUARE = 1e-12
# The density term is unbounded for tight neighbourhoods; this is about the most that repulsion reaches. Its push
# also fades with q, or rows in sparse regions would be flung ever further.
MAX_DENSITY_FORCE = 4
ANY_DIMENSION = 0


class Curve(NamedTuple):
    a: float
    b: float


class Field(NamedTuple):
    partners: F32x2  # (vertices, dimensions): where the other ends of the edges are
    table: I32x2  # (tiles * SLOTS, TILE): the other ends of the drawn edges
    pool: F32x2  # (dimensions, size + TILE): shuffled positions, so that a contiguous run is a random sample
    density: F32x2  # (vertices, 2): each one's factors in densMAP's gradient; empty without it
    curve: Curve
    shares_negatives: int  # whether the pool is instead one run a sample, the same for all vertices


class Step(NamedTuple):
    number: int
    salt: int
    n_pushes: int
    pull: float  # the step size for each sample
    push: float
    momentum: float
    core: float
    density: float


@helper
def attraction(square: Lanes, curve: Curve) -> Lanes:
    """-d(-log q)/dr / r: times the offset from the other point, it is the force."""
    power = curve.a * rough_power(square, curve.b)
    return (-2 * curve.b) * power / (square * (power + 1))


@helper
def repulsion(square: Lanes, curve: Curve, core: float) -> Lanes:
    """-d(-log(1 - q))/dr / r when `core` is zero. A positive core bounds the force on close pairs."""
    return (2 * curve.b) / ((square + core) * (curve.a * rough_power(square, curve.b) + 1))


@helper
def similarity(square: Lanes, curve: Curve) -> Lanes:
    return 1 / (curve.a * rough_power(square, curve.b) + 1)


@helper
def _density_force(square: Lanes, curve: Curve, own: F32, others: F32, at: int) -> Lanes:
    """Both ends' log radii depend on this edge's length; `density` has worked out how much each one matters."""
    q = similarity(square, curve)
    slope = curve.b * (1 - q)
    by_radius = load(own, at, LANES) + load(others, at, LANES)
    by_mass = load(own, TILE + at, LANES) + load(others, TILE + at, LANES)
    bound = MAX_DENSITY_FORCE / sqrt(square)
    return least(greatest(q * (by_radius * (1 - slope) + by_mass * slope / square), 0 - bound), bound * q)


@helper
def squared_gap(own: F32, at: int, others: F32, other_at: int, stride: int, n_dimensions: int) -> Lanes:
    square = splat(MIN_SQUARE, LANES)
    for axis in range(n_dimensions):
        offset = load(own, axis * TILE + at, LANES) - load(others, axis * stride + other_at, LANES)
        square += offset * offset
    return square


@helper
def move(own: F32, at: int, others: F32, other_at: int, stride: int, n_dimensions: int, factor: Lanes) -> None:
    for axis in range(n_dimensions):
        position = load(own, axis * TILE + at, LANES)
        store(own, axis * TILE + at, position + factor * (position - load(others, axis * stride + other_at, LANES)))


@helper
def load_tile(rows: F32x2, tile: int, n_columns: int, out: F32) -> None:
    """Transpose a tile's rows, so that each column is a run of lanes."""
    for lane in range(TILE):
        for column in range(n_columns):
            out[np.uint64(column * TILE + lane)] = element(rows, (tile * TILE + lane) * n_columns + column)


@helper
def gather(rows: F32x2, table: I32x2, slot: int, n_columns: int, out: F32) -> None:
    """`load_tile` for the other ends of one slot's edges."""
    for lane in range(TILE):
        start = element(table, slot * TILE + lane) * n_columns
        for column in range(n_columns):
            out[np.uint64(column * TILE + lane)] = element(rows, start + column)


@variants([2, ANY_DIMENSION])
def advance(fixed_dimensions: int) -> Callable[..., None]:
    def advance(field: Field, old: F32x2, new: F32x2, step: Step, first: int, last: int) -> None:
        """`new` comes in holding the positions before `old`, which give the momentum."""
        d = fixed_dimensions if fixed_dimensions else old.shape[1]
        own, others = scratch(d * TILE, np.float32), scratch(d * TILE, np.float32)
        own_density, other_density = scratch(2 * TILE, np.float32), scratch(2 * TILE, np.float32)
        pool, stride, curve = field.pool, field.pool.shape[1], field.curve
        for tile in range(first, last):
            load_tile(old, tile, d, own)
            if step.density:
                load_tile(field.density, tile, 2, own_density)
            pushed = 0
            for pulled in range(PULLS):
                slot = tile * SLOTS + (step.number * PULLS + pulled) % SLOTS
                gather(field.partners, field.table, slot, d, others)
                if step.density:
                    gather(field.density, field.table, slot, 2, other_density)
                while pushed * PULLS < (pulled + 1) * step.n_pushes:
                    anywhere = (mix(step.salt + tile * step.n_pushes + pushed) >> 32) * (stride - TILE) >> 31
                    start = pushed * TILE if field.shares_negatives else anywhere
                    for at in range(0, TILE, LANES):
                        square = squared_gap(own, at, pool, start + at, stride, d)
                        move(own, at, pool, start + at, stride, d, step.push * repulsion(square, curve, step.core))
                    pushed += 1
                for at in range(0, TILE, LANES):
                    square = squared_gap(own, at, others, at, TILE, d)
                    force = attraction(square, curve)
                    if step.density:
                        force += _density_force(square, curve, own_density, other_density, at)
                    move(own, at, others, at, TILE, d, step.pull * force)
            for lane in range(TILE):
                for axis in range(d):
                    at = (tile * TILE + lane) * d + axis
                    drift = step.momentum * (element(old, at) - element(new, at))
                    put(new, at, element(own, axis * TILE + lane) + drift)

    return advance


@kernel
def fill_pool(positions: F32x2, shuffled: I32, pool: F32x2, start: int, first: int, last: int) -> None:
    n_dimensions, size = pool.shape
    for axis in range(n_dimensions):
        at = (start + first) % len(shuffled)
        for place in range(first, last):
            put(pool, axis * size + place, element(positions, element(shuffled, at) * n_dimensions + axis))
            at = at + 1 if at + 1 < len(shuffled) else 0


@kernel
def draw_edges(edges: Csr, degrees: F32, identities: I32, table: I32x2, salt: int, first: int, last: int) -> None:
    """Fill each vertex's slots in proportion to weight, by systematic sampling. Padding draws vertex 0."""
    drawn = scratch(2 * SLOTS, np.int32)
    for vertex in range(first * TILE, last * TILE):
        random = mix(salt + identities[vertex]) if vertex < len(degrees) else 0
        store(drawn, 0, splat(np.int32(0), SLOTS))
        if vertex < len(degrees) and degrees[vertex] > 0:
            reached, scale = np.float32(random >> 40) * np.float32(2.0**-23), np.float32(SLOTS) / degrees[vertex]
            for at in range(edges.indptr[vertex], edges.indptr[vertex + 1]):  # later edges overwrite the excess
                store(drawn, min(int(reached), SLOTS), splat(element(edges.indices, at), SLOTS))
                reached += element(edges.data, at) * scale
        origin = vertex // TILE * SLOTS * TILE + vertex % TILE
        for slot in range(SLOTS):
            put(table, origin + slot * TILE, element(drawn, (random + slot * SLOT_STRIDE) & (SLOTS - 1)))
