"""Starting coordinates."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Graph
from umapcli.numerics import linalg, parallel
from umapcli.numerics.grouping import Groups, group_means
from umapcli.numerics.rowwise import row_sums
from umapcli.report import Report, counted
from umapcli.stages import stage_rng
from umapcli.stages.init import spectral
from umapcli.stages.init.components import arrange, flatten_centroids
from umapcli.stages.prepare import recipes

# Starts span about this far from the origin, as umap-learn's do.
RADIUS = 10
# The layout unfolds a smaller component by itself, so only the largest ones are solved.
MIN_SOLVED_SIZE, MAX_SOLVED = 65, 256
# A component this large keeps all threads busy alone. Smaller ones are solved side by side.
MIN_THREADED_SIZE = 1 << 17
# The share of noise in the first guess, so that it leans towards every eigenvector.
GUESS_NOISE = 0.3


def random_start(graph: Graph, n_components: int, seed: int) -> NDArray[np.float32]:
    uniform = stage_rng(seed, "init").random((graph.rows.count, n_components), np.float32)
    return ((2 * uniform - 1) * RADIUS)[graph.coarse.originals]


def pca_start(graph: Graph, prepared: Any, n_components: int) -> NDArray[np.float32]:
    count = min(n_components, prepared.shape[1])
    scores = recipes.fit(prepared, recipes.Preparation(), count, 0)[1]
    return _scaled(np.pad(scores, [(0, 0), (0, n_components - count)]))[graph.coarse.originals]


def spectral_start(graph: Graph, n_components: int, seed: int, report: Report) -> NDArray[np.float32]:
    """Each component's eigenmap, turned to agree with the sketch and set at its centroid there."""
    adjacency, rng = graph.adjacency, stage_rng(seed, "init")
    starts, sizes = adjacency.component_starts, np.diff(adjacency.component_starts)
    wanted = _centroids(graph, n_components) + 1e-6 * (rng.random((len(sizes), n_components)) - 0.5)
    centres, radii = arrange(wanted, sizes)
    shapes = (2 * rng.random((len(adjacency.rows), n_components), np.float32) - 1) / np.float32(math.sqrt(n_components))

    def solve(number: int) -> bool:
        span = slice(starts[number], starts[number + 1])
        shapes[span], converged = _eigenmap(graph, span, n_components, stage_rng(seed, f"component {number}"))
        report.advance(sizes[number] / starts[-1])
        return converged

    largest = np.argsort(-sizes, kind="stable")[:MAX_SOLVED]
    solved = [number for number in largest if sizes[number] >= max(2, min(MIN_SOLVED_SIZE, sizes.max()))]
    n_threaded = max(int((sizes[solved] >= MIN_THREADED_SIZE).sum()), 1)
    converged = [solve(number) for number in solved[:n_threaded]] + parallel.each(solve, solved[n_threaded:])
    if not all(converged):
        report.note(
            f"The spectral start of {counted(converged.count(False), 'component')} did not converge within its "
            "work bound; falling back on the smoothest vectors found."
        )
    if len(sizes) > 1:
        shapes *= radii.astype(np.float32).repeat(sizes)[:, None]
        shapes += centres.astype(np.float32).repeat(sizes, axis=0)
    return _scaled(shapes).take(adjacency.vertices, axis=0)


def _centroids(graph: Graph, n_components: int) -> NDArray[np.float64]:
    components = Groups(graph.adjacency.component_starts, graph.adjacency.rows)
    if graph.coarse.sketch is None or len(components.sizes) == 1:
        return np.zeros((len(components.sizes), n_components))
    return flatten_centroids(group_means(graph.coarse.sketch, components), components.sizes, n_components)


def _eigenmap(graph: Graph, span: slice, n_components: int, rng: np.random.Generator) -> tuple[NDArray, bool]:
    """Within the unit ball."""
    adjacency, size = graph.adjacency, span.stop - span.start
    guess = (rng.random((size, spectral.block_width(n_components)), np.float32) - 0.5) * np.float32(GUESS_NOISE)
    sketch = None
    if graph.coarse.sketch is not None:
        sketch = graph.coarse.sketch.take(adjacency.rows[span], axis=0)
        sketch -= (linalg.multiply_transposed(sketch, np.ones((size, 1), np.float32))[:, 0] / size).astype(np.float32)
        variances = linalg.multiply_transposed(sketch, sketch).diagonal() / size
        sketch /= np.float32(math.sqrt(variances.max()) or 1)
        count = min(sketch.shape[1], guess.shape[1] - spectral.MIN_SPARE_VECTORS)
        guess[:, 1 : count + 1] += sketch[:, :count]
    vectors, converged = spectral.eigenmap(
        spectral.Component(adjacency.edges, adjacency.degrees, span.start), guess, n_components
    )
    if sketch is not None:
        count, turn = min(n_components, sketch.shape[1]), np.eye(n_components)
        turn[:count, :count] = linalg.nearest_rotation(linalg.multiply_transposed(vectors, sketch)[:count, :count])
        vectors = linalg.multiply(vectors, turn)
    longest = math.sqrt(row_sums(vectors)[1].max())
    return vectors / np.float32(longest or 1), converged


def _scaled(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return values / np.float32(max(values.max(), -values.min()) or 1) * np.float32(RADIUS)
