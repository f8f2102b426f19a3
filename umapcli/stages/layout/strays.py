"""Rows outside the picture: strays are drawn in, and rows with no edges are set aside."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel
from umapcli.numerics.grouping import evenly_spaced

# The central rows of a picture are this share of a sample of this many.
CENTRAL_SHARE = 0.99
CENTRAL_SAMPLE = 50_000
# Past the central rows by this share of their extent, positions are compressed into as much again.
FREE_MARGIN = 0.15
# Rows without edges lie below the rest by this share of the picture's height.
ASIDE_MARGIN = 0.15


def draw_in(positions: NDArray[np.float32], among: NDArray[np.float32]) -> None:
    """Compress, in place and keeping their order, positions far outside the central rows of those `among`."""
    sample = among[evenly_spaced(len(among), CENTRAL_SAMPLE)]
    n_outer = int(len(sample) * (1 - CENTRAL_SHARE) / 2)
    if n_outer == 0:
        return
    central_ranks = [n_outer, len(sample) - 1 - n_outer]

    def compress(axis: int) -> None:
        low, high = np.partition(sample[:, axis], central_ranks)[central_ranks]
        margin = np.float32(FREE_MARGIN) * (high - low)
        values = positions[:, axis]
        strays = np.flatnonzero((values < low - margin) | (values > high + margin))
        border = np.clip(values[strays], low - margin, high + margin)
        excess = values[strays] - border
        values[strays] = border + margin * excess / (margin + np.abs(excess))

    parallel.each(compress, range(positions.shape[1]))


def line_beside(others: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """So many evenly spaced points on a line below the others, where nobody takes them for members of a group."""
    n_dimensions = others.shape[1]
    if len(others) == 0:
        others = np.zeros((1, n_dimensions), np.float32)
    low = np.array([axis.min() for axis in others.T])
    high = np.array([axis.max() for axis in others.T])
    extent = np.maximum(high - low, 1)
    shares = (np.arange(count) + 0.5) / count

    line = np.tile((low + high) / 2, (count, 1))
    if n_dimensions == 1:
        line[:, 0] = low[0] - ASIDE_MARGIN * extent[0] * (1 + shares)
    else:
        line[:, 0] = low[0] + shares * extent[0]
        line[:, -1] = low[-1] - ASIDE_MARGIN * extent[-1]
    return line
