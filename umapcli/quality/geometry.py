"""The distances among rows, whether they come from data under a metric, from a matrix, or from a layout."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.numerics import parallel, pca, storage
from umapcli.numerics.grouping import evenly_spaced, row_numbers
from umapcli.stages.metrics.families import BIT_FAMILIES
from umapcli.stages.metrics.fitted import MetricSpec, fit_metric
from umapcli.stages.metrics.table import PRECOMPUTED, unpack_bits
from umapcli.stages.neighbors import cells, duplicates
from umapcli.stages.neighbors import finder as search
from umapcli.stages.neighbors.rescore import pair_scores

Lists = tuple[NDArray[np.int32], NDArray[np.float32]]  # rows and distances, nearest first

BLOCK_VALUES = 1 << 18
# Where rows have no coordinates of their own, this many stand in.
N_STAND_INS = 50
RECALL = 0.95
MIN_ROWS = 4


class Geometry(ABC):
    count: int

    @abstractmethod
    def between(self, rows: NDArray, others: NDArray) -> NDArray[np.float32]:
        """From each row to its row of `others`, or to all of a one-dimensional `others`."""

    @abstractmethod
    def nearest(self, rows: NDArray, k: int) -> Lists:
        """Exactly, and without the row itself."""

    def nearest_of_all(self, k: int) -> Lists:
        """May be approximate."""
        return self.nearest(row_numbers(self.count), k)

    def vectors(self, rows: NDArray) -> NDArray[np.float32]:
        """Coordinates in which a straight line means something."""
        return self.between(rows, evenly_spaced(self.count, N_STAND_INS))


class MetricGeometry(Geometry):
    def __init__(self, matrix: Any, metric: MetricSpec | None = None) -> None:
        metric = metric or MetricSpec("euclidean", {})
        self.space, self.count = fit_metric(matrix, metric), matrix.shape[0]
        self.points = self.space.points(self.space.transform(matrix), metric.function)

    def between(self, rows: NDArray, others: NDArray) -> NDArray[np.float32]:
        others = np.broadcast_to(others, (len(rows), others.shape[-1]))

        def block(part: slice) -> NDArray[np.float32]:
            candidates = np.ascontiguousarray(others[part], np.int32)
            return self._distances(pair_scores(self.points, self.points.rows[rows[part]], candidates))

        return np.concatenate(
            parallel.each_block(block, len(rows), 1 + BLOCK_VALUES // (others.shape[1] + self.points.words_per_row))
        )

    def nearest(self, rows: NDArray, k: int) -> Lists:
        found, scores = self._search(k).truth(self._exact_index, np.asarray(rows, np.int32))
        return found, self._distances(scores)

    def nearest_of_all(self, k: int) -> Lists:
        if search.choose_method(self.points, self.count) != "cells":
            return super().nearest_of_all(k)
        finder, sample = self._search(k), evenly_spaced(self.count, cells.SAMPLE_SIZE).astype(np.int32)
        index = cells.build_index(
            self.points, cells.cluster(self.points, row_numbers(self.count), np.random.default_rng(0))
        )
        index = cells.plan_probes(index, self.points.rows[sample], finder.truth(index, sample)[0], RECALL)
        order, found, distances = (
            cells.locality_order(index),
            np.empty((self.count, k), np.int32),
            np.empty((self.count, k), np.float32),
        )

        def fill(batch: slice) -> None:
            found[order[batch]], scores = finder.through(index, order[batch])
            distances[order[batch]] = self._distances(scores)

        finder.in_batches(fill, self.count)
        return found, distances

    def vectors(self, rows: NDArray) -> NDArray[np.float32]:
        if self.points.function:
            return super().vectors(rows)
        some = self.points.rows[rows]
        if self.points.is_sparse:
            return pca.fit(some, N_STAND_INS, pca.column_means(some)).apply(some)
        return storage.map_rows(unpack_bits, some) if self.points.family in BIT_FAMILIES else some

    def _distances(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.minimum(self.space.distances(scores), np.float32(self.space.definition.farthest))

    def _search(self, k: int) -> search.NeighborFinder:
        return search.NeighborFinder(self.points, self._salts, k + 1)

    @cached_property
    def _salts(self) -> NDArray[np.int32]:
        return duplicates.fingerprints(self.points).salts

    @cached_property
    def _exact_index(self) -> cells.CellIndex:
        return cells.build_index(self.points, cells.Cells.of_runs(row_numbers(self.count)))


class MatrixGeometry(Geometry):
    """A dense matrix of precomputed distances."""

    def __init__(self, matrix: NDArray) -> None:
        self.matrix, self.count = matrix, len(matrix)

    def between(self, rows: NDArray, others: NDArray) -> NDArray[np.float32]:
        return self.matrix[rows[:, None], others].astype(np.float32)

    def nearest(self, rows: NDArray, k: int) -> Lists:
        def block(part: slice) -> NDArray:
            distances = self.matrix[rows[part]].astype(np.float32)
            distances[np.arange(len(distances)), rows[part]] = np.inf
            best = np.argpartition(distances, k - 1, axis=1)[:, :k]
            return np.take_along_axis(best, np.take_along_axis(distances, best, axis=1).argsort(axis=1), axis=1)

        found = np.concatenate(parallel.each_block(block, len(rows), 1 + BLOCK_VALUES // self.count)).astype(np.int32)
        return found, self.between(rows, found)


def geometry_of(matrix: Any, metric: MetricSpec) -> Geometry:
    if matrix.shape[0] < MIN_ROWS:
        raise DataError(f"scores need at least {MIN_ROWS} rows, and there are {matrix.shape[0]}.")
    if metric.name != PRECOMPUTED:
        return MetricGeometry(matrix, metric)
    if not isinstance(matrix, np.ndarray) or matrix.shape[0] != matrix.shape[1]:
        raise DataError("scores need every distance. Pass the data, or a dense square matrix of distances.")
    return MatrixGeometry(matrix)
