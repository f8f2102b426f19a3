"""The fuzzy graph of the neighbours, and what can be said of it."""

import numpy as np

from umapcli.artifacts import CoarseStructure, Graph, Neighbors
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import row_numbers
from umapcli.options.groups import GraphOptions
from umapcli.report import Report, counted
from umapcli.stages.graph.calibration import memberships
from umapcli.stages.graph.union import Directed, fuzzy_union


def fuzzy_edges(neighbors: Neighbors, coarse: CoarseStructure, options: GraphOptions) -> Csr:
    weights = memberships(neighbors.distances, options.local_connectivity)
    rows = row_numbers(len(coarse.originals))
    every_row = np.append(coarse.order, rows[coarse.originals != rows])
    return fuzzy_union(Directed(neighbors.indices, weights, coarse.originals, options.set_op_mix_ratio), every_row)


def diagnose(graph: Graph, report: Report) -> None:
    n_copies = graph.rows.count - len(graph.coarse.order)
    has_no_edge = np.diff(graph.edges.indptr) == 0
    n_isolated = int(has_no_edge.sum())
    n_loose_copies = n_isolated - int(has_no_edge[graph.coarse.order].sum())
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
