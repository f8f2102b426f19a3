"""The loop over steps, for a whole layout or for new rows among fixed ones. Distances are in units of `spread`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import evenly_spaced
from umapcli.stages.layout import forces, sampling, strays
from umapcli.stages.layout.curve import Curve
from umapcli.stages.layout.densmap import DensityTerm
from umapcli.stages.layout.forces import DENSITY_COLUMNS, PULLS, SLOTS, Field, Step
from umapcli.stages.layout.guide import Guide
from umapcli.stages.layout.schedule import StepSizes
from umapcli.stages.layout.tiles import TILE, count_tiles, for_dimensions

# Edges are drawn afresh this often in a run, so that light ones get their turn.
N_DRAWS = 8
# The guide acts once in this many steps, and as much more strongly.
GUIDE_INTERVAL = 4
# While the momentum is above this, it can carry rows out of the picture. They are drawn in every so many steps.
STRAY_MOMENTUM = 0.5
STRAY_INTERVAL = 64
STRAY_SAMPLE = 20_000
# The work that repays waking a thread. A move is one push along one axis, and a pull costs about two.
MOVES_PER_TASK = 600_000
PULL_COST = 2
DRAWN_TILES_PER_TASK = 16
POOL_POINTS_PER_TASK = 1 << 13

Watcher = Callable[[int, Field], None]


class Problem(NamedTuple):
    edges: Csr
    degrees: NDArray[np.float32]  # (vertices,): the sum of each one's weights
    identities: NDArray[np.int32]  # (vertices,): seed each one's draws
    curve: Curve
    anchors: NDArray[np.float32] | None = None  # if given, the edges lead to these fixed points, which also repel
    guide: Guide | None = None
    density: DensityTerm | None = None


class _Buffer(NamedTuple):
    """One of two sets of positions, with kernels that read it. Each step reads one and writes the other."""

    positions: NDArray[np.float32]  # padded to whole tiles
    field: Field
    fill_pool: Callable[..., None]
    advance: Callable[..., None]


def descend(
    start: NDArray[np.float32],
    problem: Problem,
    steps: list[StepSizes],
    rng: np.random.Generator,
    watch: Watcher | None = None,
) -> NDArray[np.float32]:
    """The positions after those steps. `watch` sees the field before each step, and after the last."""
    n_vertices = len(start)
    current, following = _make_buffers(start, problem, steps, rng)
    salts = rng.integers(sampling.MAX_SALT, size=(len(steps), 2)).tolist()
    draw_interval = math.ceil(len(steps) / N_DRAWS)

    for number, sizes in enumerate(steps):
        push_salt, draw_salt = salts[number]
        if number % draw_interval == 0:
            _draw_edges(problem, current.field, draw_salt)
        has_density = problem.density is not None and problem.density.prepare_step(number, current.field)
        if watch:
            watch(number, current.field)

        _take_step(current, number, push_salt, sizes, has_density)
        if problem.guide and sizes.guide > 0 and number % GUIDE_INTERVAL == 0:
            problem.guide.apply(current.positions, following.positions, GUIDE_INTERVAL * sizes.guide)
        if problem.anchors is None and (number + 1) % STRAY_INTERVAL == 0 and sizes.momentum > STRAY_MOMENTUM:
            _draw_in_strays(current.positions[:n_vertices])
            _draw_in_strays(following.positions[:n_vertices])
        current, following = following, current

    if watch:
        watch(len(steps), current.field)
    return current.positions[:n_vertices]


def _make_buffers(
    start: NDArray[np.float32], problem: Problem, steps: list[StepSizes], rng: np.random.Generator
) -> tuple[_Buffer, _Buffer]:
    n_vertices, n_dimensions = start.shape
    n_tiles = count_tiles(n_vertices)
    if problem.anchors is None:
        negatives = sampling.shuffled_negatives(n_vertices, n_dimensions, rng)
    else:
        most_pushes = max(sizes.n_pushes for sizes in steps)
        negatives = sampling.shared_negatives(problem.anchors, len(steps), most_pushes, rng)
    drawn = storage.allocate((n_tiles * SLOTS, TILE), np.int32)
    density = np.zeros((n_tiles * TILE if problem.density else 0, DENSITY_COLUMNS), np.float32)

    def padded_start() -> NDArray[np.float32]:
        positions = storage.allocate((n_tiles * TILE, n_dimensions), np.float32)
        positions[:n_vertices] = start
        return positions

    def make_buffer(read: NDArray[np.float32], written: NDArray[np.float32]) -> _Buffer:
        field = Field(
            partners=read if problem.anchors is None else problem.anchors,
            drawn=drawn,
            pool=negatives.pool,
            density=density,
            curve=problem.curve,
            shares_negatives=problem.anchors is not None,
        )
        fill_pool = sampling.fill_pool.bind(field.partners, negatives.queue, negatives.pool)
        advance = for_dimensions(forces.advance, n_dimensions).bind(field, read, written)
        return _Buffer(positions=read, field=field, fill_pool=fill_pool, advance=advance)

    even = padded_start()
    odd = padded_start()
    return make_buffer(even, odd), make_buffer(odd, even)


def _draw_edges(problem: Problem, field: Field, salt: int) -> None:
    n_tiles = count_tiles(len(problem.degrees))
    sampling.draw_edges.over(
        n_tiles, problem.edges, problem.degrees, problem.identities, field.drawn, salt, grain=DRAWN_TILES_PER_TASK
    )


def _take_step(buffer: _Buffer, number: int, salt: int, sizes: StepSizes, has_density: bool) -> None:
    n_dimensions, pool_size = buffer.field.pool.shape
    buffer.fill_pool(pool_size, number * pool_size, grain=POOL_POINTS_PER_TASK)
    step = Step(
        number=number,
        salt=salt,
        n_pushes=sizes.n_pushes,
        pull=sizes.pull,
        push=sizes.push,
        momentum=sizes.momentum,
        core=sizes.core,
        has_density=has_density,
    )
    moves_per_tile = TILE * n_dimensions * (sizes.n_pushes + PULL_COST * PULLS)
    buffer.advance(len(buffer.positions) // TILE, *step, grain=1 + MOVES_PER_TASK // moves_per_tile)


def _draw_in_strays(positions: NDArray[np.float32]) -> None:
    strays.draw_in(positions, sample=positions[evenly_spaced(len(positions), STRAY_SAMPLE)])
