"""The shape in which each connected component starts, within the unit ball: its eigenmap, or a random cloud."""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Graph
from umapcli.numerics import linalg, parallel, pca
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.rowwise import row_sums
from umapcli.report import Report, counted
from umapcli.stages import stage_rng
from umapcli.stages.init import spectral

# The layout unfolds a small component by itself, so only so many are solved, and only from this size on.
MAX_SOLVED = 256
MIN_SOLVED_SIZE = 65
# A component this large keeps all threads busy alone. Smaller ones are solved side by side.
MIN_THREADED_SIZE = 1 << 17
# A shape is turned to agree with the sketch on this many of its vertices.
TURNING_SAMPLE = 4096


def random_clouds(n_vertices: int, n_dimensions: int, rng: np.random.Generator) -> NDArray[np.float32]:
    in_cube = 2 * rng.random((n_vertices, n_dimensions), np.float32) - 1
    return in_cube / np.float32(math.sqrt(n_dimensions))


def fill_with_eigenmaps(positions: NDArray[np.float32], graph: Graph, seed: int, report: Report) -> None:
    """Overwrite the positions of the largest components' vertices."""
    starts = graph.adjacency.component_starts
    sizes = np.diff(starts)

    def solve(component: int) -> bool:
        vertices = slice(int(starts[component]), int(starts[component + 1]))
        eigenmap = _shape_of(graph, vertices, positions.shape[1], stage_rng(seed, f"component {component}"))
        positions[vertices] = eigenmap.vectors
        report.advance(sizes[component] / len(positions))
        return eigenmap.has_converged

    components = _worth_solving(sizes)
    n_one_by_one = max(int((sizes[components] >= MIN_THREADED_SIZE).sum()), 1)
    outcomes = [solve(component) for component in components[:n_one_by_one]]
    outcomes += parallel.each(solve, components[n_one_by_one:])
    if not all(outcomes):
        report.note(
            f"The spectral start of {counted(outcomes.count(False), 'component')} did not converge within its "
            "work bound; falling back on the smoothest vectors found."
        )


def _worth_solving(sizes: NDArray[np.int64]) -> list[int]:
    """Largest first. If all components are small, those of the greatest size are solved all the same."""
    largest = np.argsort(-sizes, kind="stable")[:MAX_SOLVED]
    least_size = min(MIN_SOLVED_SIZE, int(sizes.max()))
    return [int(component) for component in largest if sizes[component] >= least_size > 1]


def _shape_of(graph: Graph, vertices: slice, n_dimensions: int, rng: np.random.Generator) -> spectral.Eigenmap:
    vectors, has_converged = spectral.eigenmap(graph.levels, vertices, n_dimensions, rng)
    if graph.coarse.sketch is not None:
        sample = evenly_spaced(len(vectors), TURNING_SAMPLE)
        sketch = graph.coarse.sketch.take(graph.adjacency.rows[vertices][sample], axis=0)
        vectors = linalg.multiply(vectors, _rotation_towards(sketch, vectors[sample]))
    longest = math.sqrt(row_sums(vectors).squares.max())
    return spectral.Eigenmap(vectors / np.float32(longest or 1), has_converged)


def _rotation_towards(sketch: NDArray[np.float32], vectors: NDArray[np.float32]) -> NDArray[np.float64]:
    n_dimensions = vectors.shape[1]
    shared = slice(min(n_dimensions, sketch.shape[1]))
    centred = sketch - pca.column_means(sketch).astype(np.float32)
    rotation = np.eye(n_dimensions)
    rotation[shared, shared] = linalg.nearest_rotation(linalg.multiply_transposed(vectors, centred)[shared, shared])
    return rotation
