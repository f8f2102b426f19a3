"""The loss over the course of a layout, estimated on a fixed sample. It is recorded, and steers nothing."""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.coarsening import Level
from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.layout.plan import LayoutPlan
from umapcli.stages.layout.schedule import STEPS_PER_EPOCH

N_ENTRIES = 20
N_PAIRS = 4096
# Keeps -log(1 - q) finite for coincident points.
MIN_SQUARED_GAP = 1e-3
DECIMALS = 5


class LossLog:
    """Also advances the progress bar, which needs the same few looks at the descent."""

    def __init__(self, level: Level, plan: LayoutPlan, seed: int, report: Report) -> None:
        self.entries: list[dict[str, float]] = []
        interval = math.ceil(plan.n_epochs / N_ENTRIES) * STEPS_PER_EPOCH
        self.stops = [*range(interval, plan.n_steps, interval), plan.n_steps]
        self._plan = plan
        self._report = report

        rng = stage_rng(seed, "loss")
        edges = np.sort(rng.integers(len(level.edges.data), size=N_PAIRS))
        self._vertices = np.searchsorted(level.edges.indptr, edges, side="right") - 1
        self._neighbors = level.edges.indices[edges]
        self._shares = level.edges.data[edges] / level.degrees[self._vertices]
        self._strangers = rng.integers(len(level.degrees), size=(2, N_PAIRS))

    def measure(self, step: int, positions: NDArray[np.float32]) -> None:
        """The mean of -log q over each vertex's edges and of -log(1 - q) over random pairs, and their weighted sum."""
        left, right = self._strangers
        attraction = float(
            np.average(np.log1p(self._odds(positions, self._vertices, self._neighbors)), weights=self._shares)
        )
        repulsion = float((np.log1p(1 / self._odds(positions, left, right)) * (left != right)).mean())
        loss = attraction + self._plan.schedule.repulsion_weight * repulsion
        terms = {"attraction": attraction, "repulsion": repulsion, "loss": loss}
        self.entries.append(
            {"epoch": step // STEPS_PER_EPOCH} | {name: round(value, DECIMALS) for name, value in terms.items()}
        )
        self._report.advance(1 / (1 + len(self.stops)))

    def _odds(self, positions: NDArray[np.float32], left: NDArray, right: NDArray) -> NDArray:
        """(1 - q) / q, for each pair."""
        gaps = positions.take(left, axis=0) - positions.take(right, axis=0)
        squares = np.maximum(np.einsum("ij,ij->i", gaps, gaps), MIN_SQUARED_GAP)
        return self._plan.curve.a * squares**self._plan.curve.b
