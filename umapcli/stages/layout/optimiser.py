"""The descent of a whole graph, from its coarsest level to its own vertices.

The cross-entropy says almost nothing about where loosely joined groups should lie. On the coarse levels a weak guide
settles that, by springs as long as the groups lie apart in the sketch. Edges keep their grip meanwhile, so the guide
turns and places groups but cannot pull them from their neighbours.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Graph
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.numerics.coarsening import Level
from umapcli.numerics.grouping import evenly_spaced, group_means, row_numbers
from umapcli.numerics.rowwise import divide_rows, row_sums
from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.layout import densmap, sampling
from umapcli.stages.layout.descent import NO_ROWS, Descent, with_spare_rows
from umapcli.stages.layout.loss import LossLog
from umapcli.stages.layout.plan import LayoutPlan
from umapcli.stages.layout.stepping import Steps

# Whatever its scale, a start is brought to this median radius.
START_RADIUS = 4
# Its far rows are brought to within this many such radii.
MAX_START_RADII = 3
# The sketch is brought to this mean distance between two rows, about that of a usual layout. A larger one
# would stretch a lineage until it broke.
SKETCH_SIZE = 11
# Both are measured on this many rows.
SAMPLE_ROWS = 8192
# Separates vertices that start at one point.
JITTER = 0.01
# A coarse level's negative samples are the groups of this many rows.
COARSE_QUEUE = 1 << 16
# A coarse level with more vertices than this has only detail to add, and gets fewer steps, down to this share.
FULLY_STEPPED = 25_000
MIN_STEP_SHARE = 0.2


class _Stage(NamedTuple):
    """A level, with what its vertices have from their rows."""

    level: Level
    sketch: NDArray[np.float32]  # (vertices, SKETCH_WIDTH), or empty
    queue: NDArray[np.int32]  # of negative samples: each vertex is in it about as often as it has rows


def optimise(
    graph: Graph, start: NDArray[np.float32], plan: LayoutPlan, seed: int, report: Report
) -> NDArray[np.float32]:
    """The positions of the vertices that have edges, in units of `spread`."""
    rows = graph.adjacency.rows[: graph.adjacency.n_joined]
    rng = stage_rng(seed, "layout")
    density = _density_term(graph, plan)
    loss_log = LossLog(graph.levels[0], plan, seed, report)
    positions = _normalised(start, rows)
    loss_log.measure(0, positions)

    finest = _Stage(graph.levels[0], _scaled_sketch(graph, rows, plan), rng.permutation(row_numbers(len(rows))))
    positions = _through_coarse_levels(positions, finest, graph.levels[1:], plan, rng)
    graph.let_go_of_levels()
    finest = finest._replace(sketch=NO_ROWS)  # on single rows the guide would tear

    progress = density.delayed_progress(plan.n_steps) if density else np.arange(plan.n_steps) / plan.n_steps
    descent = _begin(positions, finest, plan.schedule.steps(progress, plan.curve), plan, rng)
    _finish(descent, density, loss_log)
    report.diagnostics["loss"] = loss_log.entries
    return descent.positions


def n_coarse_steps(plan: LayoutPlan, n_vertices: int) -> int:
    return math.ceil(plan.n_steps * min(max(FULLY_STEPPED / n_vertices, MIN_STEP_SHARE), 1))


def _through_coarse_levels(
    positions: NDArray[np.float32], finest: _Stage, levels: list[Level], plan: LayoutPlan, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Each group starts at the mean of its members, and each member then starts where its group has come to."""
    stages = [finest]
    for level in levels:
        finer = stages[-1]
        positions = group_means(positions, level.groups)
        sketch = group_means(finer.sketch, level.groups) if finer.sketch.size else NO_ROWS
        stages.append(_Stage(level, sketch, queue=level.parents.take(finer.queue[:COARSE_QUEUE])))

    for stage in reversed(stages[1:]):
        n_steps = n_coarse_steps(plan, len(positions))
        descent = _begin(positions, stage, plan.schedule.coarse_steps(n_steps, plan.curve), plan, rng)
        descent.step_until(n_steps)
        positions = storage.take_rows(descent.positions, stage.level.parents)
    return positions


def _begin(
    positions: NDArray[np.float32], stage: _Stage, steps: Steps, plan: LayoutPlan, rng: np.random.Generator
) -> Descent:
    n_vertices, n_dimensions = positions.shape
    positions += rng.random(positions.shape, np.float32) * np.float32(JITTER)
    ties = sampling.Ties.of(stage.level.edges, stage.level.degrees, identities=row_numbers(n_vertices))
    negatives = sampling.pooled(stage.queue, n_vertices, n_dimensions)
    sketch = with_spare_rows(stage.sketch) if stage.sketch.size else NO_ROWS
    return Descent(positions, ties, negatives, plan.curve, steps, rng, sketch=sketch)


def _finish(descent: Descent, density: densmap.DensityTerm | None, loss_log: LossLog) -> None:
    """The steps run in native code, but for the stops at which something is measured."""
    density_stops = density.stops(descent.n_steps) if density else range(0)
    for stop in sorted({*loss_log.stops, *density_stops}):
        descent.step_until(stop)
        if density and stop in density_stops:
            density.update(descent)
        if stop in loss_log.stops:
            loss_log.measure(stop, descent.positions)


def _scaled_sketch(graph: Graph, rows: NDArray[np.int32], plan: LayoutPlan) -> NDArray[np.float32]:
    sketch = graph.coarse.sketch
    if sketch is None:
        return NO_ROWS
    sample = sketch[np.random.default_rng(0).choice(rows, SAMPLE_ROWS)]
    distances = np.sqrt(row_sums(sample[1:] - sample[:-1]).squares)
    if not distances.any():
        return NO_ROWS
    size = SKETCH_SIZE * math.sqrt(plan.schedule.repulsion)  # a layout grows about so with its repulsion
    scale = np.float32(size * len(distances) / math.fsum(distances))
    return storage.map_rows(lambda some: sketch.take(some, axis=0) * scale, rows)


def _density_term(graph: Graph, plan: LayoutPlan) -> densmap.DensityTerm | None:
    options = plan.options
    n_density_steps = round(plan.n_steps * options.dens_frac)
    if not options.densmap or options.dens_lambda == 0 or n_density_steps == 0:
        return None
    if graph.neighbors is None:
        raise DataError(
            "--densmap needs the neighbours' distances, which this graph lacks. Build it with `umapcli graph`."
        )
    adjacency = graph.adjacency
    joined = slice(adjacency.n_joined)
    log_radii = densmap.data_log_radii(graph.edges, graph.neighbors, adjacency.rows[joined])
    first_step = max(plan.n_steps - n_density_steps, 1)  # the first step draws the edges
    return densmap.DensityTerm(log_radii, adjacency.degrees[joined], options, first_step)


def _normalised(start: NDArray[np.float32], rows: NDArray[np.int32]) -> NDArray[np.float32]:
    """Those rows of the start, centred and brought to the scale for which the schedule is made."""
    sample = start[rows[evenly_spaced(len(rows), SAMPLE_ROWS)]]
    middle = len(sample) // 2
    centre = np.sort(sample, axis=0)[middle]
    squared_radii = np.sort(row_sums(sample - centre).squares)
    unit = math.sqrt(squared_radii[middle] or squared_radii[-1] or 1) / START_RADIUS

    def normalise(some: NDArray[np.int32]) -> NDArray[np.float32]:
        offsets = start.take(some, axis=0) - centre
        radii = np.sqrt(row_sums(offsets).squares)
        return divide_rows(offsets, np.maximum(unit, radii / (START_RADIUS * MAX_START_RADII)))

    return storage.map_rows(normalise, rows)
