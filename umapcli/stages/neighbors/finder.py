"""Nearest neighbours of rows or of new queries: choosing a method, running it, and measuring its recall."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.numerics.grouping import row_numbers
from umapcli.stages.metrics.families import MAXIMUM, Points
from umapcli.stages.neighbors import cells
from umapcli.stages.neighbors.cells import CellIndex
from umapcli.stages.neighbors.rescore import rescore
from umapcli.stages.neighbors.shortlist import Shortlist, whole_lanes
from umapcli.types import Matrix

# Comparing all pairs costs about as much as building cells: always up to the first count, and for narrow rows up to
# the second.
ALWAYS_EXACT_ROWS = 4096
MAX_EXACT_ROWS = 12_000
MAX_EXACT_WORDS = 8e9
# Sparse rows have no cells, and pynndescent takes longer to compile than a search of this many products.
MAX_EXACT_SPARSE_WORDS = 2e12
# Of comparing sparse rows one pair at a time, as a maximum must.
PAIRWISE_SLOWDOWN = 100
# A shortlist is longer than the list wanted by this share, and at least this count, to make up for rough scores.
SPARE_SHARE = 1 / 8
MIN_SPARE = 2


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


def shortlist_length(n_wanted: int) -> int:
    return whole_lanes(n_wanted + max(MIN_SPARE, int(SPARE_SHARE * n_wanted)))


def best_of(
    points: Points,
    matrix: Matrix,
    rows: NDArray[np.int32],
    salts: NDArray[np.int32],
    candidates: NDArray[np.int32],
    count: int,
) -> ScoredRows:
    """For those rows of the matrix, each with its salt and its candidates."""
    best = Shortlist.empty(salts, count)
    rescore(points, matrix, rows, candidates, best)
    return first_of(best, slice(None), count)


def nearest_in(index: CellIndex, points: Points, queries: Matrix, salts: NDArray[np.int32], count: int) -> ScoredRows:
    """For queries from outside, each with its salt."""
    every_query = row_numbers(len(salts))
    candidates = index.shortlist(queries, every_query, salts, shortlist_length(count)).rows()
    return best_of(points, queries, every_query, salts, candidates, count)


def nearest_exactly(points: Points, queries: Matrix, count: int) -> ScoredRows:
    """Among all the points, on all threads."""
    index = cells.build_index(points, cells.Cells.of_runs(row_numbers(points.rows.shape[0])))
    salts = np.zeros(queries.shape[0], np.int32)
    parts = cells.in_batches(
        lambda batch: nearest_in(index, points, queries[batch], salts[batch], count), len(salts), points.words_per_row
    )
    return ScoredRows(*map(np.concatenate, zip(*parts, strict=True)))


def first_of(best: Shortlist, queries: slice | NDArray[np.int32], count: int) -> ScoredRows:
    """Of lists with true scores."""
    shortened = best._replace(length=count)
    nearest = ScoredRows(shortened.rows(queries), shortened.scores(queries))
    if (np.isinf(nearest.scores) & (nearest.rows >= 0)).any():
        raise DataError("some rows lie so far from the rest that their distances overflow. Remove or rescale them.")
    return nearest


@dataclass(frozen=True, eq=False)
class NeighborFinder:
    """Finds each row's k - 1 nearest other rows."""

    points: Points
    salts: NDArray[np.int32]  # (n,)
    k: int

    @property
    def exact_length(self) -> int:
        """Of the shortlist of an exact search: the row itself, its neighbours, and one against the last bits."""
        return self.k + 1

    def among(self, rows: NDArray[np.int32], candidates: NDArray[np.int32]) -> ScoredRows:
        """Compare each row with its own candidates."""
        others = np.where(candidates == rows[:, None], np.int32(-1), candidates)
        return best_of(self.points, self.points.rows, rows, self.salts[rows], others, self.k - 1)

    def through(self, index: CellIndex, rows: NDArray[np.int32]) -> ScoredRows:
        """Compare each row with the members that the index proposes."""
        return self.among(rows, index.shortlist(self.points.rows, rows, self.salts[rows], self.exact_length).rows())

    def exactly(self, members: NDArray[np.int32], rows: NDArray[np.int32]) -> ScoredRows:
        """Compare each row with every member."""
        return self.through_each(cells.build_index(self.points, cells.Cells.of_runs(members)), rows)

    def through_each(self, index: CellIndex, rows: NDArray[np.int32]) -> ScoredRows:
        """`through`, on all threads."""
        return self._gathered(lambda batch: self.through(index, rows[batch]), len(rows))

    def among_each(self, rows: NDArray[np.int32], candidates: NDArray[np.int32]) -> ScoredRows:
        """`among`, on all threads."""
        return self._gathered(lambda batch: self.among(rows[batch], candidates[batch]), len(rows))

    def _gathered(self, function: Callable[[slice], ScoredRows], count: int) -> ScoredRows:
        shape = (count, self.k - 1)
        gathered = ScoredRows(np.empty(shape, np.int32), np.empty(shape, np.float32))

        def fill(batch: slice) -> None:
            gathered.rows[batch], gathered.scores[batch] = function(batch)

        self.in_batches(fill, count)
        return gathered

    def in_batches[Result](self, function: Callable[[slice], Result], count: int) -> list[Result]:
        return cells.in_batches(function, count, self.points.words_per_row + 2 * self.k)


def recall_of(found: NDArray[np.float32], true: NDArray[np.float32]) -> float:
    """The share of true neighbours found, judged by distance so that a tied neighbour counts as well as another."""
    is_wanted = np.isfinite(true)
    radius = np.where(is_wanted, true, -1).max(axis=1, keepdims=True, initial=-1)
    return float((found <= radius).sum() / is_wanted.sum()) if is_wanted.any() else 1.0
