"""The layout: from a graph and a start to coordinates."""

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Coordinates, Graph
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.options.groups import LayoutOptions
from umapcli.report import Report
from umapcli.stages.layout import strays
from umapcli.stages.layout.optimiser import optimise
from umapcli.stages.layout.plan import plan_layout


def lay_out(graph: Graph, start: NDArray[np.float32], options: LayoutOptions, seed: int, report: Report) -> Coordinates:
    """Rows with edges are optimised, rows without are set aside, and each copy shares its original's place."""
    n_dimensions = start.shape[1]
    plan = plan_layout(len(graph.coarse.order), options, n_dimensions)
    report.parameters |= plan.parameters
    report.diagnostics["loss"] = []
    if plan.n_epochs == 0:
        return Coordinates(start[graph.coarse.originals], graph.rows)

    adjacency = graph.adjacency
    positions = storage.allocate((len(adjacency.rows), n_dimensions), np.float32)
    joined = positions[: adjacency.n_joined]
    isolated = positions[adjacency.n_joined :]
    if len(joined):
        joined[:] = optimise(graph, start, plan, seed, report)
        strays.draw_in(joined, among=joined)
    if len(isolated):
        isolated[:] = strays.line_beside(joined, len(isolated))

    values = storage.take_rows(positions, adjacency.vertices)
    values *= np.float32(options.spread)
    if not np.isfinite(values).all():
        raise DataError("the layout diverged. Lower --learning-rate or --repulsion-strength.")
    return Coordinates(values, graph.rows)
