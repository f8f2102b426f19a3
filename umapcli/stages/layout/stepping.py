"""The steps of the layout: every vertex reads the last step's positions and writes only its own."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umapcli.numerics.elementary import WIDTH, mix
from umapcli.numerics.jit import F32, I32, I64, F32x2, helper, variants
from umapcli.numerics.jit.lanes import element, greatest, least, load, prefetch, put, scratch, splat, sqrt, store
from umapcli.numerics.lockstep import STATE_SIZE, Rounds, arrive, await_round, take_task
from umapcli.stages.layout import forces
from umapcli.stages.layout.curve import Curve
from umapcli.stages.layout.forces import DENSITY_COLUMNS, VOLLEY
from umapcli.stages.layout.sampling import SLOTS, Negatives, Ties, draw_edges, fill_pool
from umapcli.stages.layout.tiles import (
    COMPILED_DIMENSIONS,
    LANES,
    TILE,
    gather,
    move,
    name_in_order,
    squared_gap,
    tile_space,
)
from umapcli.stages.neighbors.sketch import SKETCH_WIDTH

# Edges that each vertex follows in a step.
PULLS = 4
# Edges are drawn afresh after this many steps, so that light ones get their turn.
DRAW_INTERVAL = 48
# The random vertices that the guide compares a tile with in a step.
LANDMARKS = 4
# Added to r^2, to keep the guide finite on coincident points.
GUIDE_CORE = 1e-2
# A spring that is off by more than this pulls no harder: a group that cannot be where the sketch has it stays attached.
MAX_STRAIN = 2
POOL_POINTS_PER_TASK = 512
ROUNDS_PER_STEP = 2


class Steps(NamedTuple):
    """What the schedule comes to in each step."""

    n_volleys: I64
    pull: F32  # the step size along each edge
    push: F32  # the step size away from each negative sample
    momentum: F32
    core: F32
    grip: F32
    guide: F32


class Field(NamedTuple):
    """All that acts on the vertices."""

    # (2 * (fixed + padded vertices) + spare, dimensions). Each step reads one half, and writes the other.
    positions: F32x2
    n_fixed: int  # so many vertices come first in each half, and never move
    anchors: F32x2  # if not empty, the edges lead to these fixed points, and every tile meets the same negatives
    ties: Ties
    negatives: Negatives
    sketch: F32x2  # (padded vertices, SKETCH_WIDTH), in the layout's units; empty without a guide
    density: F32x2  # (padded vertices, DENSITY_COLUMNS); empty unless densMAP's term acts
    curve: Curve
    salt: int
    tiles_per_task: int


class _Scratch(NamedTuple):
    in_order: I32
    own: F32
    others: F32
    own_extras: F32  # the sketch, or the density factors
    other_extras: F32
    slots: I32


@helper
def first_row_of(field: Field, step: int) -> int:
    """Of the half that holds the positions before that step."""
    return step % 2 * (field.n_fixed + len(field.ties.drawn) // SLOTS * TILE)


@helper
def _run_of(field: Field, salt: int, sample: int) -> int:
    """Where in the pool the run begins that makes one push on a tile."""
    random_31_bits = mix(salt + sample) >> 32
    anywhere = random_31_bits * (field.negatives.pool.shape[1] - TILE) >> 31
    return sample * TILE if len(field.anchors) else anywhere


@helper
def _broadcast(rows: F32x2, row: int, n_columns: int, out: F32) -> None:
    for column in range(n_columns):
        store(out, column * TILE, splat(rows[row, column], TILE))


@helper
def _guide_tile(field: Field, step: int, tile: int, salt: int, strength: float, n_axes: int, space: _Scratch) -> None:
    """Springs to a few random vertices, each as long as the two lie apart in the sketch."""
    queue = field.negatives.queue
    gather(field.sketch, tile * TILE, space.in_order, 0, SKETCH_WIDTH, space.own_extras)
    for sample in range(LANDMARKS):
        landmark = queue[mix(salt - 1 - sample) % len(queue)]
        _broadcast(field.positions, first_row_of(field, step) + landmark, n_axes, space.others)
        _broadcast(field.sketch, landmark, SKETCH_WIDTH, space.other_extras)
        for at in range(0, TILE, LANES):
            wanted = sqrt(squared_gap(space.own_extras, space.other_extras, at, SKETCH_WIDTH))
            distance = sqrt(squared_gap(space.own, space.others, at, n_axes) + GUIDE_CORE)
            strain = least(greatest(wanted - distance, -MAX_STRAIN), MAX_STRAIN)
            move(space.own, space.others, at, n_axes, strain / distance * (strength / LANDMARKS))


@helper
def _pull_tile(field: Field, steps: Steps, step: int, slot: int, n_axes: int, space: _Scratch) -> None:
    drawn = field.ties.drawn
    has_anchors = len(field.anchors) > 0
    partners = field.anchors if has_anchors else field.positions
    gather(partners, 0 if has_anchors else first_row_of(field, step), drawn, slot * TILE, n_axes, space.others)
    if len(field.density):
        gather(field.density, 0, drawn, slot * TILE, DENSITY_COLUMNS, space.other_extras)
    for at in range(0, TILE, WIDTH):
        prefetch(drawn, (slot + SLOTS) * TILE + at)  # the next tile's
    pull = steps.pull[step]
    grip = steps.grip[step]
    for at in range(0, TILE, LANES):
        square = squared_gap(space.own, space.others, at, n_axes)
        force = forces.attraction(square, field.curve, grip)
        if len(field.density):
            force += forces.density_force(square, field.curve, space.own_extras, space.other_extras, at)
        move(space.own, space.others, at, n_axes, pull * force)


@helper
def _step_tile(field: Field, steps: Steps, step: int, tile: int, n_axes: int, space: _Scratch) -> None:
    step_salt = mix(field.salt + step) >> 1
    tile_salt = mix(step_salt + tile) >> 1
    if step % DRAW_INTERVAL == 0:
        draw_edges(field.ties, tile, step_salt, space.slots)
    old = first_row_of(field, step) + field.n_fixed + tile * TILE
    gather(field.positions, old, space.in_order, 0, n_axes, space.own)
    if len(field.sketch):
        _guide_tile(field, step, tile, tile_salt, steps.guide[step], n_axes, space)
    if len(field.density):
        gather(field.density, tile * TILE, space.in_order, 0, DENSITY_COLUMNS, space.own_extras)

    push = forces.push_of(field.curve, steps.core[step], steps.push[step])
    n_volleys = 0
    for n_pulled in range(PULLS):
        # Each pull follows an equal share of the pushes.
        while n_volleys * PULLS < (n_pulled + 1) * steps.n_volleys[step]:
            sample = n_volleys * VOLLEY
            runs = (
                _run_of(field, tile_salt, sample),
                _run_of(field, tile_salt, sample + 1),
                _run_of(field, tile_salt, sample + 2),
                _run_of(field, tile_salt, sample + 3),
            )
            forces.push_tile(space.own, field.negatives.pool, runs, n_axes, push)
            n_volleys += 1
        _pull_tile(field, steps, step, tile * SLOTS + (step * PULLS + n_pulled) % SLOTS, n_axes, space)

    # The half that is written still holds the positions before the old ones, which give the momentum.
    new = first_row_of(field, step + 1) + field.n_fixed + tile * TILE
    for lane in range(TILE):
        for axis in range(n_axes):
            put(space.others, lane * n_axes + axis, element(space.own, axis * TILE + lane))
    momentum = steps.momentum[step]
    for at in range(0, n_axes * TILE, LANES):
        drift = load(field.positions, old * n_axes + at, LANES) - load(field.positions, new * n_axes + at, LANES)
        store(field.positions, new * n_axes + at, load(space.others, at, LANES) + momentum * drift)


@helper
def _fill_pool(field: Field, step: int, task: int) -> None:
    has_anchors = len(field.anchors) > 0
    source = field.anchors if has_anchors else field.positions
    first = task * POOL_POINTS_PER_TASK
    fill_pool(
        source,
        0 if has_anchors else first_row_of(field, step),
        field.negatives,
        step,
        first,
        first + POOL_POINTS_PER_TASK,
    )


@variants(COMPILED_DIMENSIONS)
def take_steps(fixed_dimensions: int) -> Callable[..., None]:
    def take_steps(field: Field, steps: Steps, rounds: Rounds) -> None:
        """A step is two rounds: one fills the pool, and the other moves the tiles."""
        n_axes = fixed_dimensions if fixed_dimensions else field.positions.shape[1]
        space = _Scratch(
            in_order=scratch(TILE, np.int32),
            own=scratch(tile_space(n_axes), np.float32),
            others=scratch(tile_space(n_axes), np.float32),
            own_extras=scratch(tile_space(SKETCH_WIDTH), np.float32),
            other_extras=scratch(tile_space(SKETCH_WIDTH), np.float32),
            slots=scratch(2 * SLOTS, np.int32),
        )
        name_in_order(space.in_order)
        n_tiles = len(field.ties.drawn) // SLOTS
        n_moving = (n_tiles + field.tiles_per_task - 1) // field.tiles_per_task
        n_filling = (field.negatives.pool.shape[1] + POOL_POINTS_PER_TASK - 1) // POOL_POINTS_PER_TASK
        state = scratch(STATE_SIZE, np.int64)
        arrive(rounds, state)
        for number in range(rounds.first, rounds.last):
            step = number // ROUNDS_PER_STEP
            is_filling = number % ROUNDS_PER_STEP == 0
            n_tasks = n_filling if is_filling else n_moving
            task = take_task(rounds, state, number, n_tasks)
            while task >= 0:
                if is_filling:
                    _fill_pool(field, step, task)
                else:
                    for tile in range(task * field.tiles_per_task, min((task + 1) * field.tiles_per_task, n_tiles)):
                        _step_tile(field, steps, step, tile, n_axes, space)
                task = take_task(rounds, state, number, n_tasks)
            await_round(rounds, state, n_tasks)

    return take_steps
