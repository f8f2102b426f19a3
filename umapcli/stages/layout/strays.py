"""Rows outside the picture: strays are drawn in, and rows with no edges are set aside."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel

CENTRAL_SHARE = 0.99
# Past the central rows by this share of their extent, positions are compressed into as much again.
FREE_MARGIN = 0.15
ASIDE_MARGIN = 0.15


def draw_in_strays(positions: NDArray[np.float32], sample: NDArray[np.float32]) -> None:
    """Compress, in place and keeping their order, positions far outside the central rows of `sample`."""
    n_outer = int(len(sample) * (1 - CENTRAL_SHARE) / 2)

    def compress(axis: int) -> None:
        ranks = [n_outer, len(sample) - 1 - n_outer]
        low, high = np.partition(sample[:, axis], ranks)[ranks]
        margin, column = np.float32(FREE_MARGIN) * (high - low), positions[:, axis]
        strays = np.flatnonzero((column < low - margin) | (column > high + margin))
        edge = np.clip(column[strays], low - margin, high + margin)
        excess = column[strays] - edge
        column[strays] = edge + margin * excess / (margin + np.abs(excess))

    if n_outer:
        parallel.each(compress, range(positions.shape[1]))


def beside(others: NDArray[np.float32], shares: NDArray) -> NDArray[np.float32]:
    """Points at those shares of the way along a line below the others, where nobody takes them for members."""
    others = others if len(others) else np.zeros((1, others.shape[1]), np.float32)
    low, high = (np.array([pick(column) for column in others.T]) for pick in (np.min, np.max))
    line, sizes = np.tile((low + high) / 2, (len(shares), 1)), np.maximum(high - low, 1)
    line[:, 0] = low[0] + shares * sizes[0]
    line[:, -1] = low[-1] - ASIDE_MARGIN * sizes[-1] * (1 if len(low) > 1 else 1 + shares)
    return line
