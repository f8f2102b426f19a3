"""The loop over steps, for a whole layout or for new rows among fixed ones. Distances are in units of `spread`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import evenly_spaced
from umapcli.stages.layout import forces
from umapcli.stages.layout.densmap import DensityTerm
from umapcli.stages.layout.forces import PULLS, SLOTS, TILE, Curve, Field, Step
from umapcli.stages.layout.guide import Guide
from umapcli.stages.layout.schedule import Schedule
from umapcli.stages.layout.strays import draw_in_strays

# Negatives come from this many values a step, so that they stay in a core's cache.
POOL_VALUES, MIN_POOL_POINTS = 1 << 15, 2048
# Edges are drawn afresh this often in a run, so that light ones get their turn.
N_DRAWS = 8
GUIDE_INTERVAL = 4
STRAY_INTERVAL, STRAY_SAMPLE = 64, 20_000
# Samples that repay waking a thread.
SAMPLES_PER_TASK = 300_000


class Problem(NamedTuple):
    edges: Csr
    degrees: NDArray[np.float32]
    identities: NDArray[np.int32]  # seed each vertex's draws
    curve: Curve
    anchors: NDArray[np.float32] | None = None  # if given, the edges lead to these fixed points, which also repel
    guide: Guide | None = None
    density: DensityTerm | None = None
    density_from: int = 0  # the first step with that term


def padded(count: int) -> int:
    return -(-count // TILE) * TILE


def descend(
    start: NDArray[np.float32],
    problem: Problem,
    schedule: Schedule,
    rng: np.random.Generator,
    watch: Callable[[int, Field], None] = lambda step, field: None,
) -> NDArray[np.float32]:
    """`schedule` has a value for each step. `watch` sees the state before each step, and after the last."""
    (n, d), n_steps = start.shape, len(schedule.rate)
    n_tiles, (n_pushes, pulls, pushes) = padded(n) // TILE, schedule.samples()
    buffers = [storage.allocate((padded(n), d), np.float32) for _ in range(2)]
    buffers[0][:n] = buffers[1][:n] = start
    fields, shuffled = _fields(problem, buffers, n_pushes, rng)
    kernel, pool = forces.advance.get(d, forces.advance[forces.ANY_DIMENSION]), fields[0].pool
    runs = [kernel.bind(fields[side], buffers[side], buffers[1 - side]) for side in range(2)]
    fills = [forces.fill_pool.bind(field.partners, shuffled, pool) for field in fields]
    salts = rng.integers(1 << 62, size=(n_steps, 2)).tolist()
    columns = (column.tolist() for column in (n_pushes, pulls, pushes, schedule.momentum, schedule.core))

    for step, (pushed, pull, push, momentum, core) in enumerate(zip(*columns, strict=True)):
        side, has_density = step % 2, problem.density is not None and step >= problem.density_from
        if step % -(-n_steps // N_DRAWS) == 0:
            forces.draw_edges.over(n_tiles, *problem[:3], fields[0].table, salts[step][1], grain=16)
        if problem.density and has_density and (step - problem.density_from) % (SLOTS // PULLS) == 0:
            problem.density.update(fields[side])
        watch(step, fields[side])
        fills[side](pool.shape[1], step * pool.shape[1], grain=1 << 13)
        sizes = Step(step, salts[step][0], pushed, pull, push, momentum, core, has_density)
        runs[side](n_tiles, *sizes, grain=1 + 2 * SAMPLES_PER_TASK // (TILE * d * (pushed + 2 * PULLS)))
        if problem.guide and schedule.guide[step] > 0 and step % GUIDE_INTERVAL == 0:
            strength = GUIDE_INTERVAL * schedule.guide[step] * schedule.rate[step]
            problem.guide.apply(buffers[side], buffers[1 - side], strength)
        if problem.anchors is None and (step + 1) % STRAY_INTERVAL == 0 and momentum > 0.5:
            for buffer in buffers:
                draw_in_strays(buffer[:n], buffer[evenly_spaced(n, STRAY_SAMPLE)])
    watch(n_steps, fields[n_steps % 2])
    return buffers[n_steps % 2][:n]


def _fields(
    problem: Problem, buffers: list[NDArray[np.float32]], n_pushes: NDArray, rng: np.random.Generator
) -> tuple[list[Field], NDArray[np.int32]]:
    """A field for each buffer to be read, and the order in which points enter the pool."""
    n, (n_padded, d) = len(problem.degrees), buffers[0].shape
    if problem.anchors is None:
        shuffled = rng.permutation(n).astype(np.int32)
        pool_size = min(n, max(POOL_VALUES // d, MIN_POOL_POINTS)) + TILE
    else:  # every new row meets the same negatives, so its position does not depend on its place in a batch
        pool_size = max(int(n_pushes.max()), 1) * TILE
        shuffled = rng.integers(len(problem.anchors), size=len(n_pushes) * pool_size // TILE, dtype=np.int32).repeat(
            TILE
        )
    table, pool = storage.allocate((n_padded // TILE * SLOTS, TILE), np.int32), np.empty((d, pool_size), np.float32)
    density = np.zeros((n_padded if problem.density else 0, 2), np.float32)
    partners = buffers if problem.anchors is None else [problem.anchors] * 2
    return [
        Field(points, table, pool, density, problem.curve, problem.anchors is not None) for points in partners
    ], shuffled
