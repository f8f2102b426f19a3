"""Placing the connected components of a graph near where they belong, without overlap."""

import math

import numpy as np
from numpy.typing import NDArray

# The components' discs together cover about this share of the disc that their centres span.
COVERAGE = 0.15
MAX_SCALED, SCALING_ROUNDS = 128, 30
# Each placing looks at all earlier ones. Components beyond this many are tiny, and the layout moves them aside.
MAX_PLACED = 2048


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
