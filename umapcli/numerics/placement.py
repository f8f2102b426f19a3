"""Arranging the parts of a layout: components without overlap, strays drawn in, and rows with no edges set aside."""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel

# The components' discs together cover about this share of the disc that their centres span.
COVERAGE = 0.15
MAX_SCALED, SCALING_ROUNDS = 128, 30
# Each placing looks at all earlier ones. Components beyond this many are tiny, and the layout moves them aside.
MAX_PLACED = 2048
CENTRAL_SHARE = 0.99
# Past the central rows by this share of their extent, positions are compressed into as much again.
FREE_MARGIN = 0.15
ASIDE_MARGIN = 0.15


def flatten_centroids(
    centroids: NDArray[np.float64], sizes: NDArray[np.int64], n_dimensions: int
) -> NDArray[np.float64]:
    """The leading coordinates, with the largest components' moved to match their distances (stress majorisation)."""
    flat = np.pad(centroids[:, :n_dimensions], [(0, 0), (0, max(0, n_dimensions - centroids.shape[1]))])
    largest = np.argsort(-sizes, kind="stable")[:MAX_SCALED]
    points, shares = flat[largest], sizes[largest, None] / sizes[largest].sum()
    wanted = np.sqrt(np.square(centroids[largest, None] - centroids[largest]).sum(axis=2, keepdims=True))
    for _ in range(SCALING_ROUNDS if n_dimensions < centroids.shape[1] else 0):
        gaps = points[:, None] - points
        lengths = np.sqrt(np.square(gaps).sum(axis=2, keepdims=True))
        points = ((points + gaps * wanted / np.maximum(lengths, 1e-30)) * shares).sum(axis=1)
    flat[largest] = points
    return flat


def arrange(wanted: NDArray[np.float64], sizes: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Centres near the wanted ones, and radii by size. The largest go first; later ones move out until clear."""
    shares = sizes / sizes.sum()
    centres = wanted - (wanted * shares[:, None]).sum(axis=0)
    spread = math.sqrt((centres * centres * shares[:, None]).sum())
    centres /= spread or 1
    radii = np.sqrt(COVERAGE * shares) if wanted.shape[1] > 1 else COVERAGE * shares
    order = np.argsort(-sizes, kind="stable")[:MAX_PLACED]
    placed, placed_radii = centres[order], radii[order]
    for at in range(1, len(order)):
        placed[at] = _first_clear(placed[at], placed[:at], placed_radii[:at] + placed_radii[at])
    centres[order] = placed
    return centres, radii


def _first_clear(start: NDArray[np.float64], others: NDArray[np.float64], reach: NDArray[np.float64]) -> NDArray:
    """The first point clear of all the discs, going straight away from the one that `start` lies deepest in."""
    offsets = others - start
    depths = reach * reach - (offsets * offsets).sum(axis=1)
    if depths.max() <= 0:
        return start
    away = -offsets[depths.argmax()]
    length = math.sqrt((away * away).sum())
    direction = away / length if length else np.eye(len(start))[0]
    along = (offsets * direction).sum(axis=1)
    crossed = along * along + depths > 0
    half_chords = np.sqrt((along * along + depths)[crossed])
    entries, exits = along[crossed] - half_chords, along[crossed] + half_chords
    order = np.argsort(entries, kind="stable")
    cleared = np.maximum.accumulate(np.append(0, exits[order]))
    return start + direction * cleared[(np.append(entries[order], np.inf) > cleared).argmax()]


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
