"""Starting coordinates, one for each row of a graph. Copies start where their originals do."""

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Graph
from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.init import arrangement, shapes
from umapcli.stages.prepare import recipes
from umapcli.types import Matrix

# Starts span about this far from the origin, as umap-learn's do.
RADIUS = 10


def random_start(graph: Graph, n_dimensions: int, seed: int) -> NDArray[np.float32]:
    uniform = stage_rng(seed, "init").random((graph.rows.count, n_dimensions), np.float32)
    return ((2 * uniform - 1) * RADIUS)[graph.coarse.originals]


def pca_start(graph: Graph, prepared: Matrix, n_dimensions: int) -> NDArray[np.float32]:
    n_axes = min(n_dimensions, prepared.shape[1])
    scores = recipes.fit(prepared, recipes.Preparation(), n_axes).matrix
    padded = np.pad(scores, [(0, 0), (0, n_dimensions - n_axes)])
    return _to_radius(padded)[graph.coarse.originals]


def spectral_start(graph: Graph, n_dimensions: int, seed: int, report: Report) -> NDArray[np.float32]:
    """Each connected component's eigenmap, turned to agree with the sketch and set near its centroid there."""
    rng = stage_rng(seed, "init")
    sizes = np.diff(graph.adjacency.component_starts)
    discs = arrangement.arrange(graph, n_dimensions, rng)
    positions = shapes.random_clouds(len(graph.adjacency.rows), n_dimensions, rng)
    shapes.fill_with_eigenmaps(positions, graph, seed, report)
    if len(sizes) > 1:
        positions *= discs.radii.astype(np.float32).repeat(sizes)[:, None]
        positions += discs.centres.astype(np.float32).repeat(sizes, axis=0)
    return _to_radius(positions).take(graph.adjacency.vertices, axis=0)


def _to_radius(values: NDArray[np.float32]) -> NDArray[np.float32]:
    furthest = max(values.max(), -values.min())
    return values / np.float32(furthest or 1) * np.float32(RADIUS)
