"""The distances among rows, whether they come from data under a metric, from a matrix, or from a layout."""

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.numerics import parallel, pca, storage
from umapcli.numerics.grouping import evenly_spaced, row_numbers
from umapcli.report import Display, Report
from umapcli.stages.metrics import wide
from umapcli.stages.metrics.families import BIT_FAMILIES
from umapcli.stages.metrics.fitted import MetricSpec, fit_metric
from umapcli.stages.metrics.table import PRECOMPUTED, unpack_bits
from umapcli.stages.neighbors import duplicates, finder, join, refinement, tuning
from umapcli.stages.neighbors.rescore import pair_scores
from umapcli.stages.neighbors.shortlist import Shortlist
from umapcli.stages.prepare import recipes
from umapcli.types import Matrix

# A thread works on about this many values at a time.
BLOCK_VALUES = 1 << 18
# Where rows have no dense coordinates of their own, this many stand in.
N_STAND_INS = 50
# The share of the true neighbours that the approximate search aims to find.
RECALL = 0.95
MIN_ROWS = 4


class Nearest(NamedTuple):
    """The k nearest of some rows, without the rows themselves."""

    indices: NDArray[np.int32]  # (rows, k)
    distances: NDArray[np.float32]  # (rows, k), ascending along each row


class Geometry(ABC):
    count: int

    @abstractmethod
    def between(self, rows: NDArray, others: NDArray) -> NDArray[np.float32]:
        """From each row to its row of `others`, or to all of a one-dimensional `others`."""

    @abstractmethod
    def nearest(self, rows: NDArray, k: int) -> Nearest:
        """Found exactly."""

    def nearest_of_all(self, k: int) -> Nearest:
        """May be approximate."""
        return self.nearest(row_numbers(self.count), k)

    def without_copies(self) -> tuple[NDArray[np.int32], Geometry]:
        """The first of each set of equal rows, and the geometry of those alone."""
        return row_numbers(self.count), self

    def vectors(self, rows: NDArray) -> NDArray[np.float32]:
        """Coordinates in which a straight line means something."""
        return self.between(rows, evenly_spaced(self.count, N_STAND_INS))


class MetricGeometry(Geometry):
    """Rows under a metric, which is Euclidean unless another is given."""

    def __init__(self, matrix: Matrix, metric: MetricSpec | None = None) -> None:
        metric = metric or MetricSpec("euclidean", {})
        self.count = matrix.shape[0]
        self.metric = fit_metric(matrix, metric)
        self.points = self.metric.points(self.metric.transform(matrix), metric.function)
        self._nearest_of_all: dict[int, Nearest] = {}  # by k

    def between(self, rows: NDArray, others: NDArray) -> NDArray[np.float32]:
        distances = np.empty((len(rows), others.shape[-1]), np.float32)
        others = np.broadcast_to(others.astype(np.int32, copy=False), distances.shape)

        def measure(block: slice) -> None:
            scores = pair_scores(self.points, self.points.rows, rows[block].astype(np.int32), others[block].copy())
            distances[block] = self._distances(scores)

        block_rows = 1 + BLOCK_VALUES // (others.shape[1] + self.points.words_per_row)
        parallel.each_block(measure, len(rows), block_rows)
        return distances

    def nearest(self, rows: NDArray, k: int) -> Nearest:
        indices, scores = self._finder_of(k).exactly(row_numbers(self.count), np.asarray(rows, np.int32))
        return Nearest(indices, self._distances(scores))

    def nearest_of_all(self, k: int) -> Nearest:
        if k not in self._nearest_of_all:
            self._nearest_of_all[k] = self._search_all(k)
        return self._nearest_of_all[k]

    def without_copies(self) -> tuple[NDArray[np.int32], Geometry]:
        originals = duplicates.originals(self.points, duplicates.hash_rows(self.points).hashes, labels=None)
        rows = np.flatnonzero(originals == row_numbers(self.count)).astype(np.int32)
        if len(rows) == self.count:
            return rows, self
        distinct = copy.copy(self)
        distinct.count = len(rows)
        distinct.points = self.points._replace(rows=storage.take_rows(self.points.rows, rows))
        distinct._salts = self._salts[rows]
        distinct._nearest_of_all = {}
        return rows, distinct

    def _search_all(self, k: int) -> Nearest:
        if finder.choose_method(self.points, self.count) != "cells":
            return super().nearest_of_all(k)
        search = self._finder_of(k)
        planned = tuning.tune(search, row_numbers(self.count), tuning.Aim(RECALL), np.random.default_rng(0)).join
        best = Shortlist.empty(self._salts[planned.cells.members], finder.shortlist_length(k))
        join.scan(self.points, planned, best, join.Share(), Report(Display()))
        refinement.settle(self.points, planned, best)
        indices, scores = finder.first_of(best, planned.cells.slots(self.count), k)
        return Nearest(indices, storage.map_rows(self._distances, scores))

    def vectors(self, rows: NDArray) -> NDArray[np.float32]:
        if self.points.function:
            return super().vectors(rows)
        values = self.points.rows[rows]
        if self.points.is_sparse:
            values = wide.without_unused_columns(values, wide.MAX_PROJECTED_COLUMNS)
            return pca.fit(values, N_STAND_INS, pca.column_means(values)).apply(values)
        return storage.map_rows(unpack_bits, values) if self.points.family in BIT_FAMILIES else values

    def _distances(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.minimum(self.metric.distances(scores), np.float32(self.metric.definition.farthest))

    def _finder_of(self, k: int) -> finder.NeighborFinder:
        return finder.NeighborFinder(self.points, self._salts, k + 1)  # its k counts the row itself

    @cached_property
    def _salts(self) -> NDArray[np.int32]:
        return duplicates.hash_rows(self.points).salts


class PrecomputedGeometry(Geometry):
    """A dense square matrix of distances."""

    def __init__(self, distances: NDArray) -> None:
        self.distances = distances
        self.count = len(distances)

    def between(self, rows: NDArray, others: NDArray) -> NDArray[np.float32]:
        return self.distances[rows[:, None], others].astype(np.float32)

    def nearest(self, rows: NDArray, k: int) -> Nearest:
        def search(block: slice) -> NDArray:
            distances = self.distances[rows[block]].astype(np.float32)
            distances[np.arange(len(distances)), rows[block]] = np.inf
            # Ties go to the earlier row: the order in which numpy leaves them differs between CPUs.
            keys = distances.view(np.int32).astype(np.int64) << 32 | np.arange(self.count)
            keys.partition(k - 1, axis=1)
            return np.sort(keys[:, :k], axis=1).astype(np.int32)  # the lower half of a key is its row

        block_rows = 1 + BLOCK_VALUES // self.count
        indices = np.concatenate(parallel.each_block(search, len(rows), block_rows))
        return Nearest(indices, self.between(rows, indices))


def geometry_of(matrix: Matrix, metric: MetricSpec) -> Geometry:
    if matrix.shape[0] < MIN_ROWS:
        raise DataError(f"scores need at least {MIN_ROWS} rows, and there are {matrix.shape[0]}.")
    if metric.name != PRECOMPUTED:
        return MetricGeometry(matrix, metric)
    if not isinstance(matrix, np.ndarray) or matrix.shape[0] != matrix.shape[1]:
        raise DataError("scores need every distance. Pass the data, or a dense square matrix of distances.")
    return PrecomputedGeometry(matrix)


def principal_components(vectors: NDArray[np.float32], n_components: int) -> NDArray[np.float32]:
    return recipes.fit(vectors, recipes.Preparation(), n_components).matrix
