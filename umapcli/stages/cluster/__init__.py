"""Clusters of the fuzzy graph, and names for them.

leiden   finds communities, from the moves of single vertices that `moves` makes
naming   names them after their `markers`: features, or the `words` of a text
"""

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Clusters, Graph
from umapcli.numerics.grouping import row_numbers, sums_by
from umapcli.report import Report, counted
from umapcli.stages import stage_rng
from umapcli.stages.cluster import leiden

DECIMALS = 6


def cluster(graph: Graph, resolution: float, seed: int, report: Report) -> Clusters:
    """Copies go with their originals, and rows without edges get no cluster."""
    adjacency = graph.adjacency
    degrees = adjacency.degrees + _weights_within_copies(graph)
    if degrees.any():
        found = leiden.communities_of(adjacency.edges, degrees, resolution, stage_rng(seed, "cluster"))
    else:
        found = leiden.Communities(row_numbers(len(degrees)), modularity=0.0)
    clusters = Clusters(_largest_first(np.where(degrees > 0, found.labels, -1)[adjacency.vertices]))

    n_left_out = graph.rows.count - int(clusters.sizes.sum())
    report.parameters["resolution"] = resolution
    report.diagnostics |= {"n_clusters": clusters.count, "modularity": round(found.modularity, DECIMALS)}
    left_out = f" Without edges, and so in none: {counted(n_left_out, 'row')}." if n_left_out else ""
    report.note(f"Found {counted(clusters.count, 'cluster')} at resolution {resolution:g}.{left_out}")
    return clusters


def _weights_within_copies(graph: Graph) -> NDArray[np.float64]:
    """For each vertex, a copy's one edge is a loop, which counts at both ends."""
    edges = graph.edges
    is_copy = graph.coarse.originals != row_numbers(graph.rows.count)
    copies = np.flatnonzero(is_copy & (np.diff(edges.indptr) > 0))
    vertices = graph.adjacency.vertices[copies]
    return 2 * sums_by(vertices, edges.data[edges.indptr[copies]], len(graph.adjacency.rows))


def _largest_first(labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """-1 stays."""
    sizes = np.bincount(labels + 1)[1:]
    numbers = np.full(len(sizes) + 1, -1, np.int32)
    numbers[np.argsort(-sizes, kind="stable")] = row_numbers(len(sizes))
    return numbers[labels]
