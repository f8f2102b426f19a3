"""Scores for every row: of one layout against the data, and of several layouts against each other."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import linalg, storage
from umapcli.numerics.grouping import row_numbers
from umapcli.quality.geometry import Geometry, MetricGeometry
from umapcli.quality.labels import agreement
from umapcli.stages.transform.novelty import mean_finite, novelty

STABILITY_NEIGHBORS = 15
# Rows are still together if they are within this share of the layout's root-mean-square radius.
TOGETHER = 0.1


def row_scores(data: Geometry, layout: Geometry, k: int, codes: NDArray | None) -> dict[str, NDArray[np.float32]]:
    (true, distances), rows = data.nearest_of_all(k), row_numbers(data.count)
    scores = {
        "neighbors_kept": (data.between(rows, layout.nearest_of_all(k)[0]) <= distances[:, -1:]).mean(axis=1),
        "outlier_score": novelty(true, distances, mean_finite(distances)),
    }
    if codes is not None:
        scores["label_disagreement"] = 1 - agreement(codes, rows, true)
    return {name: values.astype(np.float32) for name, values in scores.items()}


def aligned(layout: NDArray[np.float32], reference: NDArray[np.float32]) -> NDArray[np.float32]:
    """Moved, turned and perhaps mirrored onto the reference (Procrustes), but never scaled."""
    centres = [points.mean(axis=0, dtype=np.float64).astype(np.float32) for points in (layout, reference)]
    rotation = linalg.nearest_rotation(linalg.multiply_transposed(layout - centres[0], reference - centres[1]))
    return linalg.multiply(layout - centres[0], rotation) + centres[1]


class Stability:
    """Gathers aligned layouts one at a time, so that only the first is kept."""

    def __init__(self, first: NDArray[np.float32]) -> None:
        self.companions = MetricGeometry(first).nearest_of_all(min(STABILITY_NEIGHBORS, len(first) - 1))[0]
        self.count, self.together = 0, np.zeros(len(first))
        self.sums, self.squares = np.zeros(first.shape), np.zeros(len(first))

    def add(self, layout: NDArray[np.float32]) -> None:
        centred = layout - layout.mean(axis=0, dtype=np.float64)
        unit = (centred / (np.sqrt(np.square(centred).sum(axis=1).mean()) or 1)).astype(np.float32)
        self.count, self.sums, self.squares = (
            self.count + 1,
            self.sums + unit,
            self.squares + np.square(unit).sum(axis=1),
        )

        def visit(rows: slice) -> None:
            gaps = unit.take(self.companions[rows], axis=0) - unit[rows, None]
            self.together[rows] += (np.einsum("ijk,ijk->ij", gaps, gaps) <= TOGETHER**2).mean(axis=1)

        storage.each_row_block(visit, self.companions)

    def scores(self) -> dict[str, NDArray[np.float32]]:
        variances = self.squares / self.count - np.square(self.sums / self.count).sum(axis=1)
        return {
            "stability": (self.together / self.count).astype(np.float32),
            "displacement": np.sqrt(np.maximum(variances, 0)).astype(np.float32),
        }
