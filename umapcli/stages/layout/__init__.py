"""The layout: from a graph and a start to coordinates."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Coordinates, Graph
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.rowwise import divide_rows, row_sums
from umapcli.options.groups import LayoutOptions
from umapcli.options.values import flatten
from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.layout import curve, strays
from umapcli.stages.layout.densmap import DensityTerm, data_log_radii
from umapcli.stages.layout.descent import Problem, descend, padded
from umapcli.stages.layout.forces import SLOTS, TILE, Field
from umapcli.stages.layout.guide import Guide
from umapcli.stages.layout.schedule import DEFAULT_NEGATIVE_RATE, EDGE_WEIGHT, STEPS_PER_EPOCH, Schedule

# Up to so many rows, so many epochs.
EPOCHS_BY_SIZE = {10_000: 400, 200_000: 300, math.inf: 200}
# densMAP has more to do, and needs the layout still warm when its term sets in.
DENSMAP_EPOCH_FACTOR, DENSMAP_FROM_PROGRESS = 1.4, 0.45
# Whatever its scale, a start is brought to this median radius, and its far rows to within this many such radii.
START_RADIUS, MAX_START_RADII = 2.6, 3
# On a line every pair that passes collides, which heats the layout.
ONE_DIMENSION_RATE = 0.5
# Separates rows that start at one point.
JITTER = 1e-3
SCALE_SAMPLE = 8192
LOSS_POINTS, LOSS_SAMPLES = 20, 8192


def default_epochs(n_rows: int, options: LayoutOptions) -> int:
    epochs = next(epochs for size, epochs in EPOCHS_BY_SIZE.items() if n_rows <= size)
    return round(epochs * DENSMAP_EPOCH_FACTOR) if options.densmap else epochs


def lay_out(graph: Graph, start: NDArray[np.float32], options: LayoutOptions, seed: int, report: Report) -> Coordinates:
    adjacency, rng = graph.adjacency, stage_rng(seed, "layout")
    n, n_epochs = (
        adjacency.n_joined,
        default_epochs(graph.rows.count, options) if options.n_epochs is None else options.n_epochs,
    )
    largest = int(np.diff(adjacency.component_starts).max())
    rate = options.learning_rate * (ONE_DIMENSION_RATE if start.shape[1] == 1 else 1)
    unit_curve = curve.unit_curve(options.min_dist, options.spread)
    schedule = (
        Schedule().shortened(n_epochs).scaled(rate, options.repulsion_strength, options.negative_sample_rate, largest)
    )
    report.parameters |= flatten(options) | curve.in_layout_units(unit_curve, options.spread)._asdict()
    report.parameters |= {"n_epochs": n_epochs} | {
        f"schedule_{name}": list(knots) for name, knots in schedule._asdict().items()
    }
    report.diagnostics["loss"] = losses = list[dict[str, float]]()
    if n_epochs == 0:
        return Coordinates(start[graph.coarse.originals], graph.rows)

    positions = storage.allocate((len(adjacency.rows), start.shape[1]), np.float32)
    if n:
        problem, progress = _problem(graph, options, n_epochs * STEPS_PER_EPOCH, rng)
        weight = schedule.repulsion[-1] * DEFAULT_NEGATIVE_RATE / EDGE_WEIGHT
        pairs = stage_rng(seed, "loss").integers(n, size=(2, LOSS_SAMPLES))

        interval = -(-n_epochs // LOSS_POINTS)

        def watch(step: int, field: Field) -> None:
            epoch, within = divmod(step, STEPS_PER_EPOCH)
            if not within and (epoch % interval == 0 or epoch == n_epochs):
                losses.append({"epoch": epoch, **_sampled_loss(field, pairs, weight)})
                report.advance(interval / n_epochs)

        begin = _normalised(start, adjacency.rows[:n], rng)
        positions[:n] = descend(begin, problem, schedule.at(progress), rng, watch)
        strays.draw_in_strays(positions[:n], positions[:n])
    if n_alone := len(positions) - n:
        positions[n:] = strays.beside(positions[:n], (np.arange(n_alone) + 0.5) / n_alone)
    values = storage.take_rows(positions, adjacency.vertices)
    values *= np.float32(options.spread)
    if not np.isfinite(values).all():
        raise DataError("the layout diverged. Lower --learning-rate or --repulsion-strength.")
    return Coordinates(values, graph.rows)


def _problem(graph: Graph, options: LayoutOptions, n_steps: int, rng: np.random.Generator) -> tuple[Problem, NDArray]:
    """Also gives how far along the schedule each step is."""
    adjacency, sketch = graph.adjacency, graph.coarse.sketch
    rows, progress = adjacency.rows[: adjacency.n_joined], np.arange(n_steps) / n_steps
    guide = None if sketch is None else Guide(sketch, rows, padded(len(rows)), rng)
    problem = Problem(
        adjacency.edges,
        adjacency.degrees[: len(rows)],
        rows,
        curve.unit_curve(options.min_dist, options.spread),
        guide=guide,
    )
    first = n_steps - round(n_steps * options.dens_frac)
    if not options.densmap or options.dens_lambda == 0 or first == n_steps:
        return problem, progress
    if graph.neighbors is None:
        raise DataError(
            "--densmap needs the neighbours' distances, which this graph lacks. Build it with `umapcli graph`."
        )
    radii = data_log_radii(graph.edges.to_scipy(), graph.neighbors.to_scipy())[rows]
    term = DensityTerm(radii, problem.degrees, options.dens_lambda, options.dens_var_shift)
    turn, steps = min(DENSMAP_FROM_PROGRESS, first / n_steps), np.arange(n_steps)
    progress = np.where(
        steps < first, steps / max(first, 1) * turn, turn + (steps - first) / (n_steps - first) * (1 - turn)
    )
    return problem._replace(density=term, density_from=first), progress


def _normalised(start: NDArray[np.float32], rows: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.float32]:
    sample = start[rows[evenly_spaced(len(rows), SCALE_SAMPLE)]]
    centre = np.sort(sample, axis=0)[len(sample) // 2]
    squares = np.sort(row_sums(sample - centre)[1])
    unit = math.sqrt(squares[len(squares) // 2] or squares[-1] or 1) / START_RADIUS
    out = rng.random((len(rows), start.shape[1]), np.float32)

    def fill(part: slice) -> None:
        offsets = start.take(rows[part], axis=0) - centre
        divisors = np.maximum(unit, np.sqrt(row_sums(offsets)[1]) / (START_RADIUS * MAX_START_RADII))
        out[part] = divide_rows(offsets, divisors) + (out[part] - 0.5) * np.float32(JITTER)

    storage.each_row_block(fill, out)
    return out


def _sampled_loss(field: Field, pairs: NDArray, weight: float) -> dict[str, Any]:
    """The mean of -log q over drawn edges and of -log(1 - q) over random pairs, and the sum that is being lowered."""
    ours, theirs = pairs
    neighbors = field.table[ours // TILE * SLOTS + theirs % SLOTS, ours % TILE]

    def odds(others: NDArray) -> NDArray:
        gaps = field.partners.take(ours, axis=0) - field.partners.take(others, axis=0)
        return field.curve.a * np.maximum(np.einsum("ij,ij->i", gaps, gaps), 1e-3) ** field.curve.b

    attraction = float(np.log1p(odds(neighbors)).mean())
    repulsion = float((np.log1p(1 / odds(theirs)) * (ours != theirs)).mean())
    terms = {"attraction": attraction, "repulsion": repulsion, "loss": attraction + weight * repulsion}
    return {name: round(value, 5) for name, value in terms.items()}
