"""Nearest neighbours of rows or of new queries: choosing a method, running it, and measuring its recall."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.stages.metrics.families import MAXIMUM, Points
from umapcli.stages.neighbors import cells
from umapcli.stages.neighbors.cells import CellIndex
from umapcli.stages.neighbors.rescore import rescore
from umapcli.stages.neighbors.shortlist import Shortlist

# Up to here, comparing all pairs costs about as much as building cells.
ALWAYS_EXACT_ROWS, MAX_EXACT_ROWS, MAX_EXACT_WORDS = 4096, 12_000, 8e9
# Sparse rows have no cells, and pynndescent takes longer to compile than a search of this many products.
MAX_EXACT_SPARSE_WORDS = 2e12
PAIRWISE_SLOWDOWN = 100
# Beyond the k wanted, so that rounding in the shortlist cannot cost the last neighbour its place.
SPARE_CANDIDATES = 1

Lists = tuple[NDArray[np.int32], NDArray[np.float32]]  # rows and scores, nearest first


def choose_method(points: Points, n_rows: int) -> str:
    words = n_rows * n_rows * points.words_per_row
    if points.is_sparse:
        slowdown = PAIRWISE_SLOWDOWN if points.family is MAXIMUM else 1
        return "exact" if words * slowdown <= MAX_EXACT_SPARSE_WORDS else "pynndescent"
    is_small = n_rows <= ALWAYS_EXACT_ROWS or (n_rows <= MAX_EXACT_ROWS and words <= MAX_EXACT_WORDS)
    return "exact" if is_small else "cells"


def best_of(points: Points, queries: Any, salts: NDArray[np.int32], candidates: NDArray[np.int32], count: int) -> Lists:
    best = Shortlist.empty(salts, count)
    rescore(points, queries, candidates, best)
    rows, scores = best.rows(), best.scores()
    if np.isinf(scores[rows >= 0]).any():
        raise DataError("some rows lie so far from the rest that their distances overflow. Remove or rescale them.")
    return rows, scores


@dataclass(frozen=True, eq=False)
class NeighborFinder:
    """Finds each row's k - 1 nearest other rows."""

    points: Points
    salts: NDArray[np.int32]  # (n,)
    k: int

    def among(self, rows: NDArray[np.int32], candidates: NDArray[np.int32]) -> Lists:
        return self._finish(rows, self.points.rows[rows], candidates)

    def through(self, index: CellIndex, rows: NDArray[np.int32]) -> Lists:
        queries = self.points.rows[rows]
        return self._finish(rows, queries, index.shortlist(queries, self.salts[rows], self.k + SPARE_CANDIDATES).rows())

    def truth(self, index: CellIndex, rows: NDArray[np.int32]) -> Lists:
        """Compare the rows with every member."""
        found, scores = np.empty((len(rows), self.k - 1), np.int32), np.empty((len(rows), self.k - 1), np.float32)

        def fill(batch: slice) -> None:
            found[batch], scores[batch] = self.through(index.exhaustive(), rows[batch])

        self.in_batches(fill, len(rows))
        return found, scores

    def in_batches(self, function: Callable[[slice], Any], count: int) -> list[Any]:
        return cells.in_batches(function, count, self.points.words_per_row + 2 * self.k)

    def _finish(self, rows: NDArray[np.int32], queries: Any, candidates: NDArray[np.int32]) -> Lists:
        others = np.where(candidates == rows[:, None], np.int32(-1), candidates)
        return best_of(self.points, queries, self.salts[rows], others, self.k - 1)


def recall(found: NDArray[np.float32], true: NDArray[np.float32]) -> float:
    """The share of true neighbours found, judged by distance so that a tied neighbour counts as well as another."""
    wanted = np.isfinite(true)
    radius = np.where(wanted, true, -1).max(axis=1, keepdims=True, initial=-1)
    return float((found <= radius).sum() / wanted.sum()) if wanted.any() else 1.0
