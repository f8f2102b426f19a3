"""Harmony (Korsunsky et al., 2019): taking the differences between batches out of principal components.

Rows belong softly to clusters, by their angle to each centre, and by a weight that draws a batch to the clusters where
it is scarce. Within each cluster, a ridge regression gives every batch an offset. A row loses its batch's offsets, in
proportion to its memberships, and the corrected rows are clustered again.

The paper updates the memberships in random blocks of rows. Here all rows of a batch share one set of weights, which is
brought to the same balance in damped steps. So the result depends on no seed, and equal rows of a batch stay equal.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import linalg, parallel, pca, storage
from umapcli.numerics.grouping import Groups, evenly_spaced, group_by, group_means, row_numbers
from umapcli.numerics.rowwise import unit_rows
from umapcli.stages.prepare import memberships

MAX_CLUSTERS = 100
ROWS_PER_CLUSTER = 30
# The first centres come from k-means on a sample.
SAMPLE_ROWS = 10_000
KMEANS_ROUNDS = 10
# A batch's offset is shrunk as if it had further rows without one: this share of those expected of it in the cluster.
RIDGE_SHARE = 0.2
BALANCING_STEPS = 3
# The rounds end when one has moved the rows by less than this share of their root-mean-square radius.
SETTLED_SHARE = 0.01
MAX_ROUNDS = 10
ROWS_PER_TASK = 2048


class Run(NamedTuple):
    """Rows of one batch, which one task works on."""

    batch: int
    rows: slice


class Corrected(NamedTuple):
    matrix: NDArray[np.float32]
    n_rounds: int


def correct(matrix: NDArray[np.float32], batches: Groups) -> Corrected:
    mean = pca.column_means(matrix).astype(np.float32)
    centred = storage.take_rows(matrix, batches.members)
    centred -= mean
    harmony = _Harmony(centred, batches)
    n_rounds = harmony.run()

    out = storage.allocate(matrix.shape, np.float32)

    def put_back(rows: slice) -> None:
        out[batches.members[rows]] = harmony.corrected[rows] + mean

    storage.each_row_block(put_back, harmony.corrected)
    return Corrected(out, n_rounds)


class _Harmony:
    """Its rows are centred, and in the order of their batches."""

    def __init__(self, rows: NDArray[np.float32], batches: Groups) -> None:
        self.rows = rows
        self.corrected = storage.map_rows(np.copy, rows)
        self.batch_shares = batches.sizes[:, None] / len(rows)
        self.runs = [Run(batch, span) for batch, span in batches.spans(ROWS_PER_TASK)]
        self.centres = _first_centres(rows)
        self.weights = np.ones((len(batches.sizes), len(self.centres)), np.float32)
        self.affinities = storage.allocate((len(rows), len(self.centres)), np.float32)

    def run(self) -> int:
        """Returns the number of rounds."""
        spread = sum(storage.each_row_block(lambda rows: _sum_of_squares(self.rows[rows]), self.rows))
        for number in range(1, MAX_ROUNDS + 1):
            parallel.each(self._find_affinities, self.runs)
            for _ in range(BALANCING_STEPS):
                self._balance()
            if self._remove(self._fit_offsets()) <= SETTLED_SHARE**2 * spread:
                return number
        return MAX_ROUNDS

    def _find_affinities(self, run: Run) -> None:
        cosines = linalg.multiply(unit_rows(self.corrected[run.rows]), self.centres.T)
        memberships.to_affinities(cosines, self.affinities[run.rows])

    def _balance(self) -> None:
        """The weights are in balance at ((2E + 1) / (O + E + 1))^2, for O rows observed and E expected.

        A full step would overshoot, so each goes to the geometric mean of that and the last weight.
        """
        parts = parallel.each(
            lambda run: memberships.occupancy(self.affinities[run.rows], self.weights[run.batch]), self.runs
        )
        observed = self._by_batch(parts)
        expected = self.batch_shares * observed.sum(axis=0)
        self.weights = (np.sqrt(self.weights) * (2 * expected + 1) / (observed + expected + 1)).astype(np.float32)

    def _fit_offsets(self) -> NDArray[np.float64]:
        """(batches, clusters, columns). With one column of batches the regression has this closed form.

        Its intercepts become the next centres.
        """
        totals = self._by_batch(parallel.each(self._weighted_totals, self.runs))
        sums = totals[..., :-1]
        observed = totals[..., -1:]
        expected = self.batch_shares[..., None] * observed.sum(axis=0)
        ridge = RIDGE_SHARE * expected + np.finfo(np.float32).tiny
        say = ridge / (observed + ridge)  # of each of a batch's rows in the intercept
        intercepts = (say * sums).sum(axis=0) / np.maximum((say * observed).sum(axis=0), np.finfo(np.float32).tiny)
        self.centres = unit_rows(intercepts.astype(np.float32))
        return (sums - observed * intercepts) / (observed + ridge)

    def _weighted_totals(self, run: Run) -> NDArray[np.float64]:
        """For each cluster, the sum of the rows, and in a last column their number."""
        rows = self.rows[run.rows]
        with_ones = np.column_stack([rows, np.ones(len(rows), np.float32)])
        shares = memberships.shares(self.affinities[run.rows], self.weights[run.batch])
        return linalg.multiply_transposed(shares, with_ones)

    def _remove(self, offsets: NDArray[np.float64]) -> float:
        """Correct the rows anew. Returns the sum of the squares of how far they have moved since the last time."""

        def remove_from(run: Run) -> float:
            shares = memberships.shares(self.affinities[run.rows], self.weights[run.batch])
            corrected = self.rows[run.rows] - linalg.multiply(shares, offsets[run.batch])
            moved = _sum_of_squares(corrected - self.corrected[run.rows])
            self.corrected[run.rows] = corrected
            return moved

        return sum(parallel.each(remove_from, self.runs))

    def _by_batch(self, parts: list[NDArray]) -> NDArray[np.float64]:
        """The sums of the runs' parts."""
        sums = np.zeros((len(self.weights), *parts[0].shape))
        for run, part in zip(self.runs, parts, strict=True):
            sums[run.batch] += part
        return sums


def _sum_of_squares(values: NDArray[np.float32]) -> float:
    return float(np.square(values).sum(dtype=np.float64))


def _first_centres(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """By spherical k-means."""
    sample = unit_rows(rows[evenly_spaced(len(rows), SAMPLE_ROWS)])
    n_clusters = min(max(round(len(rows) / ROWS_PER_CLUSTER), 1), MAX_CLUSTERS)
    centres = _spread_out(sample, n_clusters)
    for _ in range(KMEANS_ROUNDS):
        homes = linalg.multiply(sample, centres.T).argmax(axis=1).astype(np.int32)
        clusters = group_by(homes, len(centres), row_numbers(len(sample)))
        centres = unit_rows(group_means(sample, clusters.without_empty()))
    return centres


def _spread_out(sample: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """As in k-means++, each is drawn by its squared distance from the earlier ones. So a rare type gets its own."""
    squares = np.ones(len(sample))
    chosen = []
    for draw in np.random.default_rng(0).random(count):
        cumulative = np.cumsum(squares)
        chosen.append(np.searchsorted(cumulative, draw * cumulative[-1]))
        cosines = linalg.multiply(sample, sample[chosen[-1], :, None])[:, 0]
        squares = np.clip(1 - cosines, 0, squares)
    return sample[chosen]
