"""What sets each cluster apart from all other rows. There are no p-values: the clusters came from the same data."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Marker
from umapcli.numerics import parallel
from umapcli.numerics.group_sums import ColumnSums, GroupSums

N_MARKERS = 20
# A feature that is constant on both sides has no spread to measure its difference by.
MIN_RELATIVE_SPREAD = 0.01

# From the sums within a cluster and elsewhere, a score for each column. Only one above zero makes a marker.
type Scoring = Callable[[ColumnSums, ColumnSums], NDArray[np.float64]]


def markers_of(sums: GroupSums, n_clusters: int, names: list[str], score: Scoring) -> list[list[Marker]]:
    everywhere = sums.of_all()

    def of_cluster(cluster: int) -> list[Marker]:
        inside = sums.of(cluster)
        elsewhere = everywhere.without(inside)
        if elsewhere.n_rows == 0:
            return []
        higher = np.flatnonzero(inside.means > elsewhere.means)
        scores = score(inside.take(higher), elsewhere.take(higher))
        best = higher[np.argsort(-scores, kind="stable")[: min(N_MARKERS, np.count_nonzero(scores > 0))]]
        return _described([names[column] for column in best], inside.take(best), elsewhere.take(best))

    return parallel.each(of_cluster, range(n_clusters))


def welch_scores(inside: ColumnSums, elsewhere: ColumnSums) -> NDArray[np.float64]:
    """Welch's t, by which scanpy ranks genes."""
    ours, theirs = _variances(inside, elsewhere)
    return (inside.means - elsewhere.means) / np.sqrt(ours / inside.n_rows + theirs / elsewhere.n_rows)


def _variances(inside: ColumnSums, elsewhere: ColumnSums) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    least = np.square(MIN_RELATIVE_SPREAD * (inside.means - elsewhere.means))
    return np.maximum(inside.variances, least), np.maximum(elsewhere.variances, least)


def _described(names: list[str], inside: ColumnSums, elsewhere: ColumnSums) -> list[Marker]:
    ours, theirs = _variances(inside, elsewhere)
    effect_sizes = (inside.means - elsewhere.means) / np.sqrt((ours + theirs) / 2)
    figures = (effect_sizes, inside.means, elsewhere.means, inside.positive_shares, elsewhere.positive_shares)
    return [Marker(name, *row) for name, row in zip(names, np.column_stack(figures).tolist(), strict=True)]
