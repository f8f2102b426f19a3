"""Giving each connected component of a graph a disc near where it belongs, without overlap."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Graph
from umapcli.numerics.grouping import Groups, group_means

# The discs together cover about this share of the disc that their centres span.
COVERAGE = 0.15
# Separates components whose centroids coincide, or that have none.
JITTER = 1e-6
# The distances between so many of the largest components are matched, in so many rounds.
MAX_MATCHED = 128
MATCHING_ROUNDS = 30
MIN_LENGTH = 1e-30
# Each placing looks at all earlier ones. Components beyond this many are tiny, and the layout moves them aside.
MAX_PLACED = 2048


class Discs(NamedTuple):
    centres: NDArray[np.float64]  # (components, dimensions)
    radii: NDArray[np.float64]  # (components,)


def arrange(graph: Graph, n_dimensions: int, rng: np.random.Generator) -> Discs:
    components = Groups(graph.adjacency.component_starts, graph.adjacency.rows)
    sizes = components.sizes
    wanted = JITTER * (rng.random((len(sizes), n_dimensions)) - 0.5)
    if graph.coarse.sketch is not None and len(sizes) > 1:
        wanted += _flatten(group_means(graph.coarse.sketch, components).astype(np.float64), sizes, n_dimensions)
    return _without_overlap(wanted, sizes)


def _flatten(centroids: NDArray[np.float64], sizes: NDArray[np.int64], n_dimensions: int) -> NDArray[np.float64]:
    """The leading coordinates, with the largest components' moved to match their distances (stress majorisation)."""
    n_missing = n_dimensions - centroids.shape[1]
    if n_missing >= 0:
        return np.pad(centroids, [(0, 0), (0, n_missing)])

    largest = _largest_first(sizes)[:MAX_MATCHED]
    shares = sizes[largest, None] / sizes[largest].sum()
    true_lengths = _lengths(centroids[largest, None] - centroids[largest])
    flat = centroids[:, :n_dimensions].copy()
    points = flat[largest]
    for _ in range(MATCHING_ROUNDS):
        gaps = points[:, None] - points
        proposals = points + gaps * true_lengths / np.maximum(_lengths(gaps), MIN_LENGTH)
        points = (proposals * shares).sum(axis=1)
    flat[largest] = points
    return flat


def _without_overlap(wanted: NDArray[np.float64], sizes: NDArray[np.int64]) -> Discs:
    """A disc's area follows its size. The largest get their wanted centres, and later ones move out until clear."""
    shares = sizes / sizes.sum()
    centres = wanted - (wanted * shares[:, None]).sum(axis=0)
    spread = math.sqrt((centres * centres * shares[:, None]).sum())
    centres /= spread or 1
    radii = np.sqrt(COVERAGE * shares) if wanted.shape[1] > 1 else COVERAGE * shares

    order = _largest_first(sizes)[:MAX_PLACED]
    placed = Discs(centres=centres[order], radii=radii[order])
    for turn in range(1, len(order)):
        forbidden = Discs(centres=placed.centres[:turn], radii=placed.radii[:turn] + placed.radii[turn])
        placed.centres[turn] = _first_clear(placed.centres[turn], forbidden)
    centres[order] = placed.centres
    return Discs(centres=centres, radii=radii)


def _first_clear(start: NDArray[np.float64], discs: Discs) -> NDArray[np.float64]:
    """The first point outside all the discs, going straight away from the one that `start` lies deepest in."""
    offsets = discs.centres - start
    depths = discs.radii * discs.radii - (offsets * offsets).sum(axis=1)
    if depths.max() <= 0:
        return start
    away = -offsets[depths.argmax()]
    length = math.sqrt((away * away).sum())
    direction = away / length if length else np.eye(len(start))[0]

    # The line enters each disc that it crosses half a chord before passing its centre, and leaves half a chord after.
    along = (offsets * direction).sum(axis=1)
    squared_half_chords = along * along + depths
    is_crossed = squared_half_chords > 0
    half_chords = np.sqrt(squared_half_chords[is_crossed])
    entries = along[is_crossed] - half_chords
    exits = along[is_crossed] + half_chords

    order = np.argsort(entries, kind="stable")
    covered_until = np.maximum.accumulate(np.append(0, exits[order]))
    is_followed_by_gap = np.append(entries[order], np.inf) > covered_until
    return start + direction * covered_until[is_followed_by_gap.argmax()]


def _largest_first(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.argsort(-sizes, kind="stable")


def _lengths(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True))
