"""densMAP: a term that raises the correlation between local radii in the data and in the layout.

A vertex's squared radius is the mean squared length of its edges: weighted by p in the data, by p q in the layout.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.elementary import log
from umapcli.numerics.jit import F32x2, kernel
from umapcli.numerics.jit.lanes import load, scratch, splat, store
from umapcli.stages.layout.forces import LANES, SLOTS, TILE, Field, gather, load_tile, similarity, squared_gap

# Relative to a typical squared radius; keeps the logarithm of a zero radius from dominating the correlation.
MIN_SQUARED_RADIUS = 1e-8


def data_log_radii(edges: Any, distances: Any) -> NDArray[np.float32]:
    """From scipy matrices of the fuzzy weights and of the directed neighbour distances. Zero lengths are ignored."""
    lengths = distances.maximum(distances.T).astype(np.float64)
    lengths.eliminate_zeros()
    lengths.data /= np.median(lengths.data) if lengths.nnz else 1
    weighted = edges.multiply(lengths * lengths).sum(axis=1)
    total = edges.multiply(lengths > 0).sum(axis=1, dtype=np.float64)
    return log(np.minimum(weighted / np.maximum(total, 1e-30) + MIN_SQUARED_RADIUS, 1e30))


class DensityTerm:
    def __init__(
        self, log_radii: NDArray[np.float32], degrees: NDArray[np.float32], weight: float, shift: float
    ) -> None:
        centred = log_radii - log_radii.mean(dtype=np.float64)
        self.wanted = centred / (math.sqrt((centred * centred).mean()) or 1)
        self.factors, self.shift = weight * degrees.mean(dtype=np.float64) / degrees, shift

    def update(self, field: Field) -> None:
        """Measure the layout's radii on the drawn edges, and set the factors that the next steps use."""
        n, sums = len(self.wanted), np.empty((2, len(field.density)), np.float32)
        _sum_edges.over(len(field.density) // TILE, field, sums, grain=16)
        masses = sums[0, :n] / SLOTS
        squared_radii = sums[1, :n] / sums[0, :n] + np.float32(MIN_SQUARED_RADIUS)
        radii = log(squared_radii).astype(np.float64)
        radii -= radii.mean()
        variance = (radii * radii).mean() + self.shift + MIN_SQUARED_RADIUS
        slopes = (self.wanted - (self.wanted * radii).mean() / variance * radii) / math.sqrt(variance)
        field.density[:n, 1] = self.factors * slopes / masses
        field.density[:n, 0] = field.density[:n, 1] / squared_radii


@kernel
def _sum_edges(field: Field, sums: F32x2, first: int, last: int) -> None:
    """The sums of q, and of q r^2."""
    d = field.partners.shape[1]
    own, others = scratch(d * TILE, np.float32), scratch(d * TILE, np.float32)
    for tile in range(first, last):
        load_tile(field.partners, tile, d, own)
        for slot in range(SLOTS):
            gather(field.partners, field.table, tile * SLOTS + slot, d, others)
            for at in range(0, TILE, LANES):
                square = squared_gap(own, at, others, at, TILE, d)
                q, mass, moment = similarity(square, field.curve), tile * TILE + at, sums.shape[1] + tile * TILE + at
                store(sums, mass, q + (load(sums, mass, LANES) if slot else splat(0.0, LANES)))
                store(sums, moment, q * square + (load(sums, moment, LANES) if slot else splat(0.0, LANES)))
