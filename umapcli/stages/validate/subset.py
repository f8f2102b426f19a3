"""Some of the rows, with all that belongs to them."""

from dataclasses import replace

from numpy.typing import NDArray

from umapcli.artifacts import Features
from umapcli.errors import DataError
from umapcli.numerics import stacking
from umapcli.stages.metrics import pairwise


def take_rows(features: Features, rows: NDArray, holds_distances: bool) -> Features:
    """`rows` ascend. Distances lose the same columns."""
    n_rows, n_columns = features.matrix.shape
    if len(rows) == n_rows:
        return features
    if features.kind == "neighbors":
        raise DataError("neighbour lists cannot be subset. Search again among the rows that you want.")
    if holds_distances and n_rows != n_columns:
        raise DataError(f"precomputed distances must be square, not {n_rows:,} x {n_columns:,}. Check the matrix.")
    if holds_distances:
        features = pairwise.in_row_order(features)
    matrix = stacking.take_rows(features.matrix, rows)
    names = features.names
    if holds_distances:
        matrix = matrix[:, rows]
        names = names and [names[row] for row in rows]
    return replace(take_all_but_matrix(features, rows), matrix=matrix, names=names)


def take_all_but_matrix(features: Features, rows: NDArray) -> Features:
    target = None if features.target is None else features.target.take(rows)
    batches = None if features.batches is None else features.batches.take(rows)
    return replace(features, rows=features.rows.take(rows), target=target, batches=batches)
