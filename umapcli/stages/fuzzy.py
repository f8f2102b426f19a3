"""The fuzzy graph of the neighbours, and what can be said of it."""

import numpy as np

from umapcli.artifacts import Graph, Neighbors, Outline
from umapcli.numerics.calibration import memberships
from umapcli.numerics.grouping import positions
from umapcli.numerics.linalg import Csr
from umapcli.numerics.union import Directed, fuzzy_union
from umapcli.options.groups import GraphOptions
from umapcli.report import Report, counted


def fuzzy_edges(neighbors: Neighbors, outline: Outline, options: GraphOptions) -> Csr:
    weights = memberships(neighbors.distances, options.local_connectivity)
    rows = positions(len(outline.originals))
    every_row = np.append(outline.order, rows[outline.originals != rows])
    return fuzzy_union(Directed(neighbors.indices, weights, outline.originals, options.set_op_mix_ratio), every_row)


def diagnose(graph: Graph, report: Report) -> None:
    n_copies = graph.rows.count - len(graph.outline.order)
    has_no_edge = np.diff(graph.edges.indptr) == 0
    n_isolated = int(has_no_edge.sum())
    n_loose_copies = n_isolated - int(has_no_edge[graph.outline.order].sum())
    n_components = len(graph.adjacency.component_starts) - 1 + n_loose_copies
    report.diagnostics |= {
        "n_duplicate_rows": n_copies,
        "n_isolated_rows": n_isolated,
        "n_graph_components": n_components,
        "n_edges": len(graph.edges.indices) // 2,
    }
    if n_copies:
        report.note(f"Repeats of an earlier row, placed with it: {counted(n_copies, 'row')}.")
    if n_isolated and graph.rows.count > 1:
        first = graph.rows.describe(int(has_no_edge.argmax()))
        report.warn(
            f"Without any neighbour, and set in a line beside the rest: {counted(n_isolated, 'row')}, from {first}."
        )
