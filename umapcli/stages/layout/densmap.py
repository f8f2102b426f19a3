"""densMAP: a term that raises the correlation between local radii in the data and in the layout.

A vertex's squared radius is the mean squared length of its edges: weighted by p in the data, by p q in the layout.
"""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.elementary import log
from umapcli.numerics.jit import F32, kernel
from umapcli.numerics.jit.lanes import load, scratch, store
from umapcli.options.groups import LayoutOptions
from umapcli.stages.layout.forces import BY_MASS, BY_MOMENT, PULLS, SLOTS, Field, similarity
from umapcli.stages.layout.tiles import LANES, TILE, gather, load_tile, squared_gap
from umapcli.types import SparseMatrix

# Relative to a typical squared radius; keeps the logarithm of a zero radius from dominating the correlation.
MIN_SQUARED_RADIUS = 1e-8
# Keep a squared radius within float32, and the mean over no edges finite.
MAX_SQUARED_RADIUS = 1e30
MIN_TOTAL_WEIGHT = 1e-30
# The term needs the layout still warm, so the schedule is no further along than this when it sets in.
LATEST_ONSET = 0.45
# The radii are measured again once every drawn edge has had its turn.
MEASURE_INTERVAL = SLOTS // PULLS
TILES_PER_TASK = 16


def data_log_radii(weights: SparseMatrix, distances: SparseMatrix) -> NDArray[np.float32]:
    """From the fuzzy graph and the directed neighbour distances. Edges of length zero are ignored."""
    lengths = distances.maximum(distances.T).astype(np.float64)
    lengths.eliminate_zeros()
    if lengths.nnz:
        lengths.data /= np.median(lengths.data)
    weighted_squares = weights.multiply(lengths * lengths).sum(axis=1)
    total_weights = weights.multiply(lengths > 0).sum(axis=1, dtype=np.float64)
    squared_radii = weighted_squares / np.maximum(total_weights, MIN_TOTAL_WEIGHT) + MIN_SQUARED_RADIUS
    return log(np.minimum(squared_radii, MAX_SQUARED_RADIUS))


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

    def delayed_progress(self, n_steps: int) -> NDArray[np.float64]:
        """How far along the schedule each step is: slowly up to the term's onset, and then through the rest."""
        first = self._first_step
        onset = min(LATEST_ONSET, first / n_steps)
        steps = np.arange(n_steps)
        before = steps / max(first, 1) * onset
        after = onset + (steps - first) / (n_steps - first) * (1 - onset)
        return np.where(steps < first, before, after)

    def prepare_step(self, step: int, field: Field) -> bool:
        """Keep `field.density` up to date. Returns whether the term acts in this step."""
        age = step - self._first_step
        if age >= 0 and age % MEASURE_INTERVAL == 0:
            self._set_factors(field)
        return age >= 0

    def _set_factors(self, field: Field) -> None:
        """From the slope of the correlation in each vertex's log radius, as measured on the drawn edges."""
        n_vertices = len(self._data_scores)
        n_padded = len(field.density)
        masses = np.zeros(n_padded, np.float32)
        moments = np.zeros(n_padded, np.float32)
        _sum_edges.over(n_padded // TILE, field, masses, moments, grain=TILES_PER_TASK)
        mean_similarities = masses[:n_vertices] / SLOTS
        squared_radii = moments[:n_vertices] / masses[:n_vertices] + np.float32(MIN_SQUARED_RADIUS)

        log_radii = log(squared_radii).astype(np.float64)
        log_radii -= log_radii.mean()
        variance = (log_radii * log_radii).mean() + self._variance_shift + MIN_SQUARED_RADIUS
        covariance = (self._data_scores * log_radii).mean()
        slopes = (self._data_scores - covariance / variance * log_radii) / math.sqrt(variance)

        factors = field.density[:n_vertices]
        factors[:, BY_MASS] = self._weights * slopes / mean_similarities
        factors[:, BY_MOMENT] = factors[:, BY_MASS] / squared_radii


@kernel
def _sum_edges(field: Field, masses: F32, moments: F32, first: int, last: int) -> None:
    """Over each vertex's drawn edges, add q to its mass and q r^2 to its moment."""
    n_axes = field.partners.shape[1]
    own = scratch(n_axes * TILE, np.float32)
    others = scratch(n_axes * TILE, np.float32)
    for tile in range(first, last):
        load_tile(field.partners, tile, n_axes, own)
        for slot in range(SLOTS):
            gather(field.partners, field.drawn, tile * SLOTS + slot, n_axes, others)
            for at in range(0, TILE, LANES):
                square = squared_gap(own, at, others, at, TILE, n_axes)
                q = similarity(square, field.curve)
                vertex = tile * TILE + at
                store(masses, vertex, q + load(masses, vertex, LANES))
                store(moments, vertex, q * square + load(moments, vertex, LANES))
