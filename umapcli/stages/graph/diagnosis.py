"""Counting a graph's copies, isolated rows, components and edges, and telling the user of the first two."""

import numpy as np

from umapcli.artifacts import Graph
from umapcli.report import Report, counted


def diagnose(graph: Graph, report: Report) -> None:
    originals = graph.coarse.order
    n_copies = graph.rows.count - len(originals)
    is_isolated = np.diff(graph.edges.indptr) == 0
    n_isolated = int(is_isolated.sum())
    # The components leave copies out, but one without an edge is a component of the stored graph.
    n_isolated_copies = n_isolated - int(is_isolated[originals].sum())
    n_components = len(graph.components.sizes) + n_isolated_copies
    report.diagnostics |= {
        "n_duplicate_rows": n_copies,
        "n_isolated_rows": n_isolated,
        "n_graph_components": n_components,
        "n_edges": len(graph.edges.indices) // 2,
    }
    if n_copies:
        report.note(f"Repeats of an earlier row, placed with it: {counted(n_copies, 'row')}.")
    if n_isolated and graph.rows.count > 1:
        first = graph.rows.describe(int(is_isolated.argmax()))
        report.warn(
            f"Without any neighbour, and set in a line beside the rest: {counted(n_isolated, 'row')}, from {first}."
        )
