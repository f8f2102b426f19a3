"""Nearest neighbours of rows or of new queries: choosing a method, running it, and measuring its recall."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.stages.metrics.families import MAXIMUM, Points
from umapcli.stages.neighbors import cells
from umapcli.stages.neighbors.cells import CellIndex
from umapcli.stages.neighbors.rescore import rescore
from umapcli.stages.neighbors.shortlist import Shortlist
from umapcli.types import Matrix

Result = TypeVar("Result")

# Comparing all pairs costs about as much as building cells: always up to the first count, and for narrow rows up to
# the second.
ALWAYS_EXACT_ROWS = 4096
MAX_EXACT_ROWS = 12_000
MAX_EXACT_WORDS = 8e9
# Sparse rows have no cells, and pynndescent takes longer to compile than a search of this many products.
MAX_EXACT_SPARSE_WORDS = 2e12
# Of comparing sparse rows one pair at a time, as a maximum must.
PAIRWISE_SLOWDOWN = 100
# Beyond the k wanted, so that rounding in the shortlist cannot cost the last neighbour its place.
SPARE_CANDIDATES = 1


class ScoredRows(NamedTuple):
    """For each query, nearest first."""

    rows: NDArray[np.int32]  # -1 pads
    scores: NDArray[np.float32]  # infinity pads


def choose_method(points: Points, n_rows: int) -> str:
    words = n_rows * n_rows * points.words_per_row
    if points.is_sparse:
        slowdown = PAIRWISE_SLOWDOWN if points.family is MAXIMUM else 1
        return "exact" if words * slowdown <= MAX_EXACT_SPARSE_WORDS else "pynndescent"
    is_small = n_rows <= ALWAYS_EXACT_ROWS or (n_rows <= MAX_EXACT_ROWS and words <= MAX_EXACT_WORDS)
    return "exact" if is_small else "cells"


def best_of(
    points: Points, queries: Matrix, salts: NDArray[np.int32], candidates: NDArray[np.int32], count: int
) -> ScoredRows:
    best = Shortlist.empty(salts, count)
    rescore(points, queries, candidates, best)
    nearest = ScoredRows(best.rows(), best.scores())
    if np.isinf(nearest.scores[nearest.rows >= 0]).any():
        raise DataError("some rows lie so far from the rest that their distances overflow. Remove or rescale them.")
    return nearest


@dataclass(frozen=True, eq=False)
class NeighborFinder:
    """Finds each row's k - 1 nearest other rows."""

    points: Points
    salts: NDArray[np.int32]  # (n,)
    k: int

    def among(self, rows: NDArray[np.int32], candidates: NDArray[np.int32]) -> ScoredRows:
        """Compare each row with its own candidates."""
        return self._best_others(rows, self.points.rows[rows], candidates)

    def through(self, index: CellIndex, rows: NDArray[np.int32]) -> ScoredRows:
        """Compare each row with the members that the index proposes."""
        queries = self.points.rows[rows]
        shortlist = index.shortlist(queries, self.salts[rows], self.k + SPARE_CANDIDATES)
        return self._best_others(rows, queries, shortlist.rows())

    def truth(self, index: CellIndex, rows: NDArray[np.int32]) -> ScoredRows:
        """Compare each row with every member."""
        shape = (len(rows), self.k - 1)
        truth = ScoredRows(np.empty(shape, np.int32), np.empty(shape, np.float32))

        def fill(batch: slice) -> None:
            nearest = self.through(index.exhaustive(), rows[batch])
            truth.rows[batch] = nearest.rows
            truth.scores[batch] = nearest.scores

        self.in_batches(fill, len(rows))
        return truth

    def in_batches(self, function: Callable[[slice], Result], count: int) -> list[Result]:
        return cells.in_batches(function, count, self.points.words_per_row + 2 * self.k)

    def _best_others(self, rows: NDArray[np.int32], queries: Matrix, candidates: NDArray[np.int32]) -> ScoredRows:
        others = np.where(candidates == rows[:, None], np.int32(-1), candidates)
        return best_of(self.points, queries, self.salts[rows], others, self.k - 1)


def recall_of(found: NDArray[np.float32], true: NDArray[np.float32]) -> float:
    """The share of true neighbours found, judged by distance so that a tied neighbour counts as well as another."""
    is_wanted = np.isfinite(true)
    radius = np.where(is_wanted, true, -1).max(axis=1, keepdims=True, initial=-1)
    return float((found <= radius).sum() / is_wanted.sum()) if is_wanted.any() else 1.0
