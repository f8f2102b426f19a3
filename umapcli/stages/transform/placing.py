"""Placing one batch of new rows in a model's layout."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.csr import Csr
from umapcli.options.groups import LayoutOptions
from umapcli.options.values import inherit
from umapcli.stages import stage_rng
from umapcli.stages.graph.calibration import memberships
from umapcli.stages.layout import sampling, strays
from umapcli.stages.layout.curve import unit_curve
from umapcli.stages.layout.descent import Descent, with_spare_rows
from umapcli.stages.layout.forces import VOLLEY
from umapcli.stages.layout.schedule import Schedule
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.neighbors import cells, duplicates, finder, unfilled
from umapcli.stages.transform import novelty
from umapcli.stages.transform.excess import excess_of
from umapcli.stages.transform.known_rows import KnownRows
from umapcli.stages.transform.model import Model
from umapcli.types import Matrix

# New rows start beside their neighbours, so they need only a few steps, from the cool end of the schedule.
N_STEPS = 64
FROM_PROGRESS = 0.7
# So many of a new row's nearest neighbours choose where it starts.
MAX_VOTERS = 16


class Placed(NamedTuple):
    positions: NDArray[np.float32]  # (n, d)
    novelty: NDArray[np.float32]  # (n,)
    is_far: NDArray[np.bool_]  # (n,)
    nearest: NDArray[np.int32]  # (n,): a training row; -1 if it shares nothing with any

    @classmethod
    def empty(cls, n_rows: int, n_dimensions: int) -> Placed:
        """With the novelty of training rows: none."""
        positions = np.empty((n_rows, n_dimensions), np.float32)
        return cls(positions, np.zeros(n_rows, np.float32), np.zeros(n_rows, bool), np.empty(n_rows, np.int32))

    def put(self, rows: slice | NDArray[np.int64], some: Placed) -> None:
        for whole, part in zip(self, some, strict=True):
            whole[rows] = part


class Nearest(NamedTuple):
    """The training rows nearest to each new row."""

    rows: NDArray[np.int32]  # (n, k - 1); -1 pads
    distances: NDArray[np.float32]  # (n, k - 1), ascending; infinite where rows share nothing


class Placer:
    """A model made ready for use. It does not change afterwards, so all threads can share it."""

    def __init__(self, model: Model, metric: MetricSpec, seed: int) -> None:
        parameters = model.lineage.parameters
        self.points = model.metric.points(model.points, metric.function)
        self.limits = novelty.Limits.of(model)
        self._model = model
        self._seed = seed
        self._index = cells.build_index(self.points, model.cells)
        self._known_rows = KnownRows(self.points)
        self._k = max(parameters["n_neighbors"], 2)
        self._local_connectivity = parameters["local_connectivity"]

        options = inherit(LayoutOptions(), parameters)
        progress = FROM_PROGRESS + (1 - FROM_PROGRESS) * np.arange(N_STEPS) / N_STEPS
        self._curve = unit_curve(options.min_dist, options.spread)
        self._steps = Schedule.of(options, len(model.cells.members)).steps(progress, self._curve)
        self._spread = np.float32(options.spread)
        self._anchors = model.coordinates / self._spread
        self._spare_anchors = with_spare_rows(self._anchors)
        self._aside = strays.line_beside(self._anchors, 1)[0]

    def place(self, block: Matrix) -> tuple[Placed, Nearest]:
        """For rows with the model's columns. One that equals a training row gets that row's coordinates."""
        placed, nearest = self._place_points(self._model.points_of(block))
        if profile := self._model.profile:
            ratios = novelty.excess_ratios(excess_of(block, profile.totals), *nearest, profile)
            placed.is_far[(ratios > profile.far_above) & (placed.novelty > 0)] = True
        return placed, nearest

    def _place_points(self, queries: Matrix) -> tuple[Placed, Nearest]:
        model = self._model
        row_hashes = duplicates.hash_rows(self.points._replace(rows=queries))
        equal_rows = self._known_rows.find(queries, row_hashes.salts)
        is_known = equal_rows >= 0
        if not is_known.any():
            return self._place_unseen(queries, row_hashes)

        placed = Placed.empty(len(is_known), model.coordinates.shape[1])
        placed.positions[is_known] = model.coordinates[equal_rows[is_known]]
        placed.nearest[:] = equal_rows
        nearest = self._lists_of(equal_rows)
        unseen = np.flatnonzero(~is_known)
        if len(unseen):
            their_hashes = row_hashes._replace(hashes=row_hashes.hashes[unseen])
            some, their_nearest = self._place_unseen(queries[unseen], their_hashes)
            nearest.rows[unseen] = their_nearest.rows
            nearest.distances[unseen] = their_nearest.distances
            placed.put(unseen, some)
        return placed, nearest

    def _lists_of(self, training_rows: NDArray[np.int64]) -> Nearest:
        """Each row itself, and then its neighbours if the model has them."""
        lists = self._model.neighbors
        width = self._k - 1
        if lists is None:
            own = unfilled(training_rows.astype(np.int32), width)
            return Nearest(own.indices, own.distances)
        return Nearest(lists.indices[training_rows, :width], lists.distances[training_rows, :width])

    def _place_unseen(self, queries: Matrix, row_hashes: duplicates.RowHashes) -> tuple[Placed, Nearest]:
        nearest = self._search(queries, row_hashes)
        positions = self._settle(nearest, row_hashes.salts)
        shares_nothing = np.isinf(nearest.distances[:, 0])
        positions[shares_nothing] = self._aside
        scores = novelty.scores_of(nearest.rows, nearest.distances, self._model.spacing)
        placed = Placed(
            positions=positions * self._spread,
            novelty=scores.novelty.astype(np.float32),
            is_far=self.limits.are_exceeded_by(scores),
            nearest=np.where(shares_nothing, np.int32(-1), nearest.rows[:, 0]),
        )
        return placed, nearest

    def _search(self, queries: Matrix, row_hashes: duplicates.RowHashes) -> Nearest:
        metric = self._model.metric
        rows, scores = finder.nearest_in(self._index, self.points, queries, row_hashes.salts, self._k - 1)
        distances = metric.distances(scores)
        if metric.definition.zero_is_void:
            distances[row_hashes.is_zero] = np.inf
        return Nearest(rows, distances)

    def _settle(self, nearest: Nearest, salts: NDArray[np.int32]) -> NDArray[np.float32]:
        """Descend along each row's edges into the fixed layout. The salts come from the rows' own values."""
        n_rows, n_neighbors = nearest.rows.shape
        with_own_column = np.pad(nearest.distances, [(0, 0), (1, 0)])
        weights = memberships(with_own_column, self._local_connectivity)[:, 1:]
        rows = np.maximum(nearest.rows, 0)  # padding has no weight
        ties = sampling.Ties.of(
            edges=Csr(indptr=np.arange(n_rows + 1) * n_neighbors, indices=rows.ravel(), data=weights.ravel()),
            degrees=np.cumsum(weights, axis=1)[:, -1].copy(),  # unlike `sum`, adds in one order for any shape
            identities=salts,
        )
        rng = stage_rng(self._seed, "transform")
        negatives = sampling.shared_negatives(self._anchors, N_STEPS, VOLLEY * int(self._steps.n_volleys.max()), rng)
        start = _most_central(self._anchors[rows], weights)
        descent = Descent(start, ties, negatives, self._curve, self._steps, rng, anchors=self._spare_anchors)
        descent.step_until(N_STEPS)
        return descent.positions


def _most_central(positions: NDArray[np.float32], weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of each row's neighbours, the one that the others lie closest to. Their mean may fall between two groups."""
    n_rows, n_neighbors, _ = positions.shape
    axes = np.moveaxis(positions, 2, 0)
    costs = np.zeros((n_rows, n_neighbors), np.float32)
    for voter in range(min(n_neighbors, MAX_VOTERS)):
        squares = sum(np.square(axis - axis[:, voter, None]) for axis in axes)
        costs += weights[:, voter, None] * np.sqrt(squares)
    chosen = np.where(weights > 0, costs, np.inf).argmin(axis=1)
    return positions[np.arange(n_rows), chosen]
