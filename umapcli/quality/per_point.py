"""Scores for every row: of one layout against the data, and of several layouts against each other."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.numerics import linalg, storage
from umapcli.numerics.grouping import majority, row_numbers
from umapcli.quality.geometry import Geometry, MetricGeometry, Nearest
from umapcli.quality.islands import Islands
from umapcli.quality.labels import agreement
from umapcli.stages.transform.novelty import mean_finite, scores_of

STABILITY_NEIGHBORS = 15
# Rows are still together if they are within this share of the layout's root-mean-square radius.
TOGETHER = 0.1


class RowScores(NamedTuple):
    scores: dict[str, NDArray[np.float32]]
    islands: NDArray[np.integer]  # from 1
    nearest: Nearest  # one for each row
    suggested: Categories | None  # the commonest label among each row's neighbours


def row_scores(data: Geometry, layout: Geometry, k: int, islands: Islands, classes: Categories | None) -> RowScores:
    rows = row_numbers(data.count)
    true = data.nearest_of_all(k)
    drawn = layout.nearest_of_all(k)
    is_kept = data.between(rows, drawn.indices) <= true.distances[:, -1:]
    scores = {
        "neighbors_kept": is_kept.mean(axis=1),
        "outlier_score": scores_of(true.indices, true.distances, mean_finite(true.distances)).novelty,
    }
    suggested = None
    if classes:
        scores["label_disagreement"] = 1 - agreement(classes.codes, rows, true.indices)
        codes = np.append(classes.codes, -1)  # padding reads the last
        suggested = classes._replace(codes=storage.map_rows(lambda block: majority(codes[block]), true.indices))
    return RowScores(
        scores={name: values.astype(np.float32) for name, values in scores.items()},
        islands=islands.of_rows.astype(np.int32) + 1,
        nearest=Nearest(true.indices[:, 0], true.distances[:, 0]),
        suggested=suggested,
    )


def aligned(layout: NDArray[np.float32], reference: NDArray[np.float32]) -> NDArray[np.float32]:
    """Moved, turned and perhaps mirrored onto the reference (Procrustes), but never scaled."""
    centred = layout - _centre_of(layout)
    target_centre = _centre_of(reference)
    rotation = linalg.nearest_rotation(linalg.multiply_transposed(centred, reference - target_centre))
    return linalg.multiply(centred, rotation) + target_centre


class Stability:
    """Sums over aligned layouts, which are added one at a time."""

    def __init__(self, first: NDArray[np.float32]) -> None:
        k = min(STABILITY_NEIGHBORS, len(first) - 1)
        self.first_neighbors = MetricGeometry(first).nearest_of_all(k).indices
        self.n_layouts = 0
        self.sum_of_shares_together = np.zeros(len(first))
        self.sum_of_positions = np.zeros(first.shape)
        self.sum_of_squares = np.zeros(len(first))

    def add(self, layout: NDArray[np.float32]) -> None:
        positions = _with_unit_radius(layout)
        self.n_layouts += 1
        self.sum_of_positions += positions
        self.sum_of_squares += np.square(positions).sum(axis=1)

        def count_together(rows: slice) -> None:
            gaps = positions.take(self.first_neighbors[rows], axis=0) - positions[rows, None]
            is_together = np.einsum("ijk,ijk->ij", gaps, gaps) <= TOGETHER**2
            self.sum_of_shares_together[rows] += is_together.mean(axis=1)

        storage.each_row_block(count_together, self.first_neighbors)

    def scores(self) -> dict[str, NDArray[np.float32]]:
        mean_positions = self.sum_of_positions / self.n_layouts
        variances = self.sum_of_squares / self.n_layouts - np.square(mean_positions).sum(axis=1)
        return {
            "stability": (self.sum_of_shares_together / self.n_layouts).astype(np.float32),
            "displacement": np.sqrt(np.maximum(variances, 0)).astype(np.float32),
        }


def _centre_of(layout: NDArray[np.float32]) -> NDArray[np.float32]:
    return layout.mean(axis=0, dtype=np.float64).astype(np.float32)


def _with_unit_radius(layout: NDArray[np.float32]) -> NDArray[np.float32]:
    centred = layout - layout.mean(axis=0, dtype=np.float64)
    radius = np.sqrt(np.square(centred).sum(axis=1).mean())
    return (centred / (radius or 1)).astype(np.float32)
