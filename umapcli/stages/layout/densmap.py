"""densMAP: a term that raises the correlation between local radii in the data and in the layout.

A vertex's squared radius is the mean squared length of its edges: weighted by p in the data, by p q in the layout.
"""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Neighbors
from umapcli.numerics import parallel
from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import log
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.jit import F32, I32, F32x2, I32x2, helper, kernel
from umapcli.numerics.jit.lanes import element, load, scratch, store
from umapcli.options.groups import LayoutOptions
from umapcli.stages.graph.union import place_in_list
from umapcli.stages.layout.descent import Descent, with_spare_rows
from umapcli.stages.layout.forces import BY_MASS, BY_MOMENT, DENSITY_COLUMNS, similarity
from umapcli.stages.layout.sampling import SLOTS
from umapcli.stages.layout.stepping import PULLS, Field, first_row_of
from umapcli.stages.layout.tiles import LANES, TILE, count_tiles, gather, name_in_order, squared_gap, tile_space

# The typical length of an edge is read off this many rows.
SAMPLE_ROWS = 4096
# Relative to a typical squared radius; keeps the logarithm of a zero radius from dominating the correlation.
MIN_SQUARED_RADIUS = 1e-8
# Keep a squared radius within float32, and the mean over no edges finite.
MAX_SQUARED_RADIUS = 1e30
MIN_TOTAL_WEIGHT = 1e-30
# The term needs the layout still warm, so the schedule is no further along than this when it sets in.
LATEST_ONSET = 0.45
# The radii are measured again once every drawn edge has had its turn.
MEASURE_INTERVAL = SLOTS // PULLS
# Sums over the vertices are taken in blocks of this many, so that the threads do not change them.
BLOCK_VERTICES = 64 * TILE


def data_log_radii(edges: Csr, neighbors: Neighbors, rows: NDArray[np.int32]) -> NDArray[np.float32]:
    """Of those rows, from the fuzzy graph and the neighbours' distances. Edges of length zero are ignored."""
    sample = neighbors.distances[rows[evenly_spaced(len(rows), SAMPLE_ROWS)]]
    lengths = np.sort(sample[(sample > 0) & np.isfinite(sample)])
    typical = lengths[len(lengths) // 2] if len(lengths) else 1
    squared_radii = np.empty(len(rows), np.float32)
    _mean_squares.over(
        len(rows), edges, neighbors.indices, neighbors.distances, rows, typical, squared_radii, grain=TILE
    )
    return log(squared_radii)


class DensityTerm:
    def __init__(
        self, log_radii: NDArray[np.float32], degrees: NDArray[np.float32], options: LayoutOptions, first_step: int
    ) -> None:
        centred = log_radii - log_radii.mean(dtype=np.float64)
        deviation = math.sqrt((centred * centred).mean())
        self._data_scores = centred / (deviation or 1)
        self._weights = options.dens_lambda * degrees.mean(dtype=np.float64) / degrees
        self._variance_shift = options.dens_var_shift
        self._first_step = first_step
        self._factors = with_spare_rows(np.zeros((len(degrees), DENSITY_COLUMNS), np.float32))

    def delayed_progress(self, n_steps: int) -> NDArray[np.float64]:
        """How far along the schedule each step is: slowly up to the term's onset, and then through the rest."""
        first = self._first_step
        onset = min(LATEST_ONSET, first / n_steps)
        steps = np.arange(n_steps)
        before = steps / max(first, 1) * onset
        after = onset + (steps - first) / max(n_steps - first, 1) * (1 - onset)
        return np.where(steps < first, before, after)

    def stops(self, n_steps: int) -> range:
        """The steps before which to `update`."""
        return range(self._first_step, n_steps, MEASURE_INTERVAL)

    def update(self, descent: Descent) -> None:
        """Set the factors by the slope of the correlation in each vertex's log radius, as the drawn edges give it."""
        n_vertices = len(self._data_scores)
        masses, moments = np.zeros((2, count_tiles(n_vertices) * TILE), np.float32)
        squared_radii, log_radii = np.empty((2, n_vertices), np.float32)

        def measure(block: slice) -> list[float]:
            _sum_edges(descent.field, descent.n_taken, masses, moments, block.start // TILE, count_tiles(block.stop))
            squared_radii[block] = moments[block] / masses[block] + np.float32(MIN_SQUARED_RADIUS)
            log_radii[block] = log(squared_radii[block])
            logs = log_radii[block].astype(np.float64)
            return [logs.sum(), (logs * logs).sum(), (logs * self._data_scores[block]).sum()]

        sums = np.sum(parallel.each_block(measure, n_vertices, BLOCK_VERTICES), axis=0)
        mean, mean_square, covariance = sums / n_vertices  # the data's scores have a mean of zero
        variance = max(mean_square - mean * mean, 0) + self._variance_shift + MIN_SQUARED_RADIUS

        def set_factors(block: slice) -> None:
            residuals = self._data_scores[block] - covariance / variance * (log_radii[block] - mean)
            slopes = residuals / math.sqrt(variance)
            self._factors[block, BY_MASS] = self._weights[block] * slopes * SLOTS / masses[block]
            self._factors[block, BY_MOMENT] = self._factors[block, BY_MASS] / squared_radii[block]

        parallel.each_block(set_factors, n_vertices, BLOCK_VERTICES)
        descent.field = descent.field._replace(density=self._factors)


@helper
def _listed_distance(indices: I32x2, distances: F32x2, owner: int, row: int) -> np.float32:
    place = place_in_list(indices, owner, row)
    return element(distances, place) if place >= 0 else np.float32(0)


@kernel
def _mean_squares(
    edges: Csr, indices: I32x2, distances: F32x2, rows: I32, unit: float, out: F32, first: int, last: int
) -> None:
    for vertex in range(first, last):
        row = rows[vertex]
        squares = 0.0
        weights = 0.0
        for at in range(edges.indptr[row], edges.indptr[row + 1]):
            other = edges.indices[at]
            length = max(
                _listed_distance(indices, distances, row, other), _listed_distance(indices, distances, other, row)
            )
            relative = np.float64(length) / unit
            squares += edges.data[at] * relative * relative
            weights += edges.data[at] * (length > 0)
        out[vertex] = min(squares / max(weights, MIN_TOTAL_WEIGHT) + MIN_SQUARED_RADIUS, MAX_SQUARED_RADIUS)


@kernel
def _sum_edges(field: Field, step: int, masses: F32, moments: F32, first: int, last: int) -> None:
    """Over each vertex's drawn edges, add q to its mass and q r^2 to its moment."""
    n_axes = field.positions.shape[1]
    first_row = first_row_of(field, step)
    own = scratch(tile_space(n_axes), np.float32)
    others = scratch(tile_space(n_axes), np.float32)
    in_order = scratch(TILE, np.int32)
    name_in_order(in_order)
    for tile in range(first, last):
        gather(field.positions, first_row + tile * TILE, in_order, 0, n_axes, own)
        for slot in range(SLOTS):
            gather(field.positions, first_row, field.ties.drawn, (tile * SLOTS + slot) * TILE, n_axes, others)
            for at in range(0, TILE, LANES):
                square = squared_gap(own, others, at, n_axes)
                q = similarity(square, field.curve)
                vertex = tile * TILE + at
                store(masses, vertex, q + load(masses, vertex, LANES))
                store(moments, vertex, q * square + load(moments, vertex, LANES))
