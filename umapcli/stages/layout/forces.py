"""One step of the layout: every vertex reads the last step's positions and writes only its own.

With q = 1 / (1 + a r^(2b)), an edge pulls down the gradient of -log q, and a negative sample (a random vertex) pushes
down that of -log(1 - q). Each force is given divided by r, so that times the offset between two points it is a vector.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umapcli.numerics.elementary import mix, rough_power
from umapcli.numerics.jit import F32, F32x2, I32x2, helper, variants
from umapcli.numerics.jit.lanes import Lanes, element, greatest, least, load, put, scratch, sqrt
from umapcli.stages.layout.curve import Curve
from umapcli.stages.layout.tiles import COMPILED_DIMENSIONS, LANES, TILE, gather, load_tile, move, squared_gap

# Edges that each vertex follows in a step.
PULLS = 4
# Edges that are drawn for each vertex at a time. Successive steps take them in turn.
SLOTS = 32
# densMAP's force is unbounded for tight neighbourhoods; this is about the most that repulsion reaches.
MAX_DENSITY_FORCE = 4
# The columns of `Field.density`: what multiplies the gradients of a vertex's sum of q r^2, and of its sum of q.
BY_MOMENT = 0
BY_MASS = 1
DENSITY_COLUMNS = 2


class Field(NamedTuple):
    """All that acts on the vertices in a step."""

    partners: F32x2  # (vertices, dimensions): the positions that edges lead to
    drawn: I32x2  # (tiles * SLOTS, TILE): the partner at the other end of each drawn edge
    pool: F32x2  # (dimensions, size + TILE): shuffled positions, so that a contiguous run is a random sample
    density: F32x2  # (vertices, DENSITY_COLUMNS); empty without densMAP
    curve: Curve
    shares_negatives: int  # whether the pool instead holds one run for each push, which every tile meets


class Step(NamedTuple):
    number: int
    salt: int  # chooses the runs of the pool
    n_pushes: int
    pull: float
    push: float
    momentum: float
    core: float
    has_density: int


@helper
def similarity(square: Lanes, curve: Curve) -> Lanes:
    return 1 / (curve.a * rough_power(square, curve.b) + 1)


@helper
def attraction(square: Lanes, curve: Curve) -> Lanes:
    """-d(-log q)/dr / r."""
    odds = curve.a * rough_power(square, curve.b)
    return (-2 * curve.b) * odds / (square * (odds + 1))


@helper
def repulsion(square: Lanes, curve: Curve, core: float) -> Lanes:
    """-d(-log(1 - q))/dr / r when `core` is zero. A positive core bounds the force on close pairs."""
    odds = curve.a * rough_power(square, curve.b)
    return (2 * curve.b) / ((square + core) * (odds + 1))


@helper
def _density_force(square: Lanes, curve: Curve, own: F32, others: F32, at: int) -> Lanes:
    """Both ends' log radii depend on this edge's length, and their factors say how much each one matters.

    The outward bound fades with q, or rows in sparse regions would be flung ever further.
    """
    q = similarity(square, curve)
    slope = curve.b * (1 - q)
    by_moment = load(own, BY_MOMENT * TILE + at, LANES) + load(others, BY_MOMENT * TILE + at, LANES)
    by_mass = load(own, BY_MASS * TILE + at, LANES) + load(others, BY_MASS * TILE + at, LANES)
    force = q * (by_moment * (1 - slope) + by_mass * slope / square)
    bound = MAX_DENSITY_FORCE / sqrt(square)
    return least(greatest(force, 0 - bound), bound * q)


@helper
def _pool_offset(field: Field, step: Step, tile: int, sample: int) -> int:
    """Where the run of the pool begins that pushes this tile."""
    n_offsets = field.pool.shape[1] - TILE
    random_31_bits = mix(step.salt + tile * step.n_pushes + sample) >> 32
    anywhere = random_31_bits * n_offsets >> 31
    return sample * TILE if field.shares_negatives else anywhere


@variants(COMPILED_DIMENSIONS)
def advance(fixed_dimensions: int) -> Callable[..., None]:
    def advance(field: Field, old: F32x2, new: F32x2, step: Step, first: int, last: int) -> None:
        """Move the tiles `first` to `last`. `new` comes in holding the positions before `old`, for the momentum."""
        n_axes = fixed_dimensions if fixed_dimensions else old.shape[1]
        own = scratch(n_axes * TILE, np.float32)
        others = scratch(n_axes * TILE, np.float32)
        own_density = scratch(DENSITY_COLUMNS * TILE, np.float32)
        other_density = scratch(DENSITY_COLUMNS * TILE, np.float32)
        pool = field.pool
        pool_size = pool.shape[1]
        curve = field.curve

        for tile in range(first, last):
            load_tile(old, tile, n_axes, own)
            if step.has_density:
                load_tile(field.density, tile, DENSITY_COLUMNS, own_density)
            n_pushed = 0
            for n_pulled in range(PULLS):
                slot = tile * SLOTS + (step.number * PULLS + n_pulled) % SLOTS
                gather(field.partners, field.drawn, slot, n_axes, others)
                if step.has_density:
                    gather(field.density, field.drawn, slot, DENSITY_COLUMNS, other_density)

                # Each pull follows an equal share of the pushes.
                while n_pushed * PULLS < (n_pulled + 1) * step.n_pushes:
                    start = _pool_offset(field, step, tile, n_pushed)
                    for at in range(0, TILE, LANES):
                        square = squared_gap(own, at, pool, start + at, pool_size, n_axes)
                        push = step.push * repulsion(square, curve, step.core)
                        move(own, at, pool, start + at, pool_size, n_axes, push)
                    n_pushed += 1

                for at in range(0, TILE, LANES):
                    square = squared_gap(own, at, others, at, TILE, n_axes)
                    force = attraction(square, curve)
                    if step.has_density:
                        force += _density_force(square, curve, own_density, other_density, at)
                    move(own, at, others, at, TILE, n_axes, step.pull * force)

            for lane in range(TILE):
                for axis in range(n_axes):
                    at = (tile * TILE + lane) * n_axes + axis
                    drift = step.momentum * (element(old, at) - element(new, at))
                    put(new, at, element(own, axis * TILE + lane) + drift)

    return advance
