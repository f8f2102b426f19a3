"""Setting up the descent of a whole graph: its forces, its steps and its first positions."""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Graph
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.rowwise import divide_rows, row_sums
from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.layout import densmap
from umapcli.stages.layout.descent import Problem, descend
from umapcli.stages.layout.guide import Guide
from umapcli.stages.layout.loss import LossLog
from umapcli.stages.layout.plan import LayoutPlan

# Whatever its scale, a start is brought to this median radius.
START_RADIUS = 2.6
# Its far rows are brought to within this many such radii.
MAX_START_RADII = 3
# The start's centre and radius are measured on this many rows.
START_SAMPLE = 8192
# Separates rows that start at one point.
JITTER = 1e-3


def optimise(
    graph: Graph, start: NDArray[np.float32], plan: LayoutPlan, seed: int, report: Report
) -> NDArray[np.float32]:
    """The positions of the vertices that have edges, in units of `spread`."""
    adjacency = graph.adjacency
    rows = adjacency.rows[: adjacency.n_joined]
    rng = stage_rng(seed, "layout")
    sketch = graph.coarse.sketch
    problem = Problem(
        edges=adjacency.edges,
        degrees=adjacency.degrees[: len(rows)],
        identities=rows,
        curve=plan.curve,
        guide=None if sketch is None else Guide(sketch, rows, rng),
        density=_density_term(graph, plan),
    )
    if problem.density:
        progress = problem.density.delayed_progress(plan.n_steps)
    else:
        progress = np.arange(plan.n_steps) / plan.n_steps

    steps = plan.schedule.steps(progress, plan.curve)
    loss_log = LossLog(len(rows), plan.n_epochs, plan.schedule.final_repulsion_weight, seed, report)
    positions = descend(_normalised(start, rows, rng), problem, steps, rng, loss_log.watch)
    report.diagnostics["loss"] = loss_log.entries
    return positions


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
    log_radii = densmap.data_log_radii(graph.edges.to_scipy(), graph.neighbors.to_scipy())
    first_step = plan.n_steps - n_density_steps
    return densmap.DensityTerm(log_radii[adjacency.rows[joined]], adjacency.degrees[joined], options, first_step)


def _normalised(start: NDArray[np.float32], rows: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.float32]:
    """Those rows of the start, centred and brought to the scale for which the schedule is made."""
    sample = start[rows[evenly_spaced(len(rows), START_SAMPLE)]]
    middle = len(sample) // 2
    centre = np.sort(sample, axis=0)[middle]
    squared_radii = np.sort(row_sums(sample - centre).squares)
    unit = math.sqrt(squared_radii[middle] or squared_radii[-1] or 1) / START_RADIUS
    positions = rng.random((len(rows), start.shape[1]), np.float32)

    def fill(block: slice) -> None:
        jitter = (positions[block] - 0.5) * np.float32(JITTER)
        offsets = start.take(rows[block], axis=0) - centre
        radii = np.sqrt(row_sums(offsets).squares)
        divisors = np.maximum(unit, radii / (START_RADIUS * MAX_START_RADII))
        positions[block] = divide_rows(offsets, divisors) + jitter

    storage.each_row_block(fill, positions)
    return positions
