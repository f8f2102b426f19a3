"""The forces on a tile of vertices.

With q = 1 / (1 + a r^(2b)), an edge pulls down the gradient of -log q, and a negative sample (a random vertex) pushes
down that of -log(1 - q). Each force is given divided by r, so that times the offset between two points it is a vector.
"""

from typing import NamedTuple

from umapcli.numerics.elementary import WIDTH, bits_of_factor, crude_power, rough_power
from umapcli.numerics.jit import F32, F32x2, helper
from umapcli.numerics.jit.lanes import Lanes, greatest, least, load, splat, sqrt, store
from umapcli.stages.layout.curve import Curve
from umapcli.stages.layout.tiles import LANES, MIN_SQUARE, TILE

# Negative samples that push a vertex at once.
VOLLEY = 4
# densMAP's force is unbounded for tight neighbourhoods; this is about the most that repulsion reaches.
MAX_DENSITY_FORCE = 4
# The columns of a vertex's density factors: what multiplies the gradients of its sum of q r^2, and of its sum of q.
BY_MOMENT = 0
BY_MASS = 1
DENSITY_COLUMNS = 2


class Push(NamedTuple):
    """What `repulsion` needs, worked out once for a step."""

    b: float
    a_bits: float
    core: float
    scale: float


@helper
def similarity(square: Lanes, curve: Curve) -> Lanes:
    return 1 / (curve.a * rough_power(square, curve.b) + 1)


@helper
def attraction(square: Lanes, curve: Curve, grip: float) -> Lanes:
    """-d(-log q)/dr / r when `grip` is zero. That force fades as 1 / r, but with a grip it levels off instead."""
    odds = curve.a * rough_power(square, curve.b)
    return (-2 * curve.b) * odds * sqrt(grip * square + 1) / (square * (odds + 1))


@helper
def push_of(curve: Curve, core: float, size: float) -> Push:
    return Push(b=curve.b, a_bits=bits_of_factor(curve.a, curve.b), core=core, scale=2 * curve.b * size)


@helper
def repulsion(square: Lanes, push: Push) -> Lanes:
    """-d(-log(1 - q))/dr / r when the core is zero. A positive core bounds the force on close pairs."""
    odds = crude_power(square, push.b, push.a_bits)
    return push.scale / ((square + push.core) * (odds + 1))


@helper
def density_force(square: Lanes, curve: Curve, own: F32, others: F32, at: int) -> Lanes:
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
def _offsets(
    position: Lanes, pool: F32x2, runs: tuple[int, int, int, int], at: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    return (
        position - load(pool, runs[0] + at, WIDTH),
        position - load(pool, runs[1] + at, WIDTH),
        position - load(pool, runs[2] + at, WIDTH),
        position - load(pool, runs[3] + at, WIDTH),
    )


@helper
def push_tile(own: F32, pool: F32x2, runs: tuple[int, int, int, int], n_axes: int, push: Push) -> None:
    """One volley, from those runs of the pool. Its four pushes are written out, so that they stay in registers."""
    stride = pool.shape[1]
    for at in range(0, TILE, WIDTH):
        square0 = square1 = square2 = square3 = splat(MIN_SQUARE, WIDTH)
        for axis in range(n_axes):
            offsets = _offsets(load(own, axis * TILE + at, WIDTH), pool, runs, axis * stride + at)
            square0 += offsets[0] * offsets[0]
            square1 += offsets[1] * offsets[1]
            square2 += offsets[2] * offsets[2]
            square3 += offsets[3] * offsets[3]
        force0 = repulsion(square0, push)
        force1 = repulsion(square1, push)
        force2 = repulsion(square2, push)
        force3 = repulsion(square3, push)
        for axis in range(n_axes):
            position = load(own, axis * TILE + at, WIDTH)
            offsets = _offsets(position, pool, runs, axis * stride + at)
            moved = (force0 * offsets[0] + force1 * offsets[1]) + (force2 * offsets[2] + force3 * offsets[3])
            store(own, axis * TILE + at, position + moved)
