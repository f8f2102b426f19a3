"""The loss over the course of a layout, estimated on a fixed sample. It is recorded, and steers nothing."""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.layout.forces import SLOTS, Field
from umapcli.stages.layout.schedule import STEPS_PER_EPOCH
from umapcli.stages.layout.tiles import TILE

N_ENTRIES = 20
N_PAIRS = 8192
# Keeps -log(1 - q) finite for coincident points.
MIN_SQUARED_GAP = 1e-3
DECIMALS = 5


class LossLog:
    """Also advances the progress bar, which needs the same few looks at the descent."""

    def __init__(self, n_vertices: int, n_epochs: int, repulsion_weight: float, seed: int, report: Report) -> None:
        self.entries: list[dict[str, float]] = []
        self._n_epochs = n_epochs
        self._interval = math.ceil(n_epochs / N_ENTRIES)
        self._repulsion_weight = repulsion_weight
        self._report = report
        self._vertices, self._strangers = stage_rng(seed, "loss").integers(n_vertices, size=(2, N_PAIRS))

    def watch(self, step: int, field: Field) -> None:
        epoch, step_in_epoch = divmod(step, STEPS_PER_EPOCH)
        is_due = epoch % self._interval == 0 or epoch == self._n_epochs
        if is_due and step_in_epoch == 0:
            self.entries.append({"epoch": epoch, **self._measure(field)})
            self._report.advance(self._interval / self._n_epochs)

    def _measure(self, field: Field) -> dict[str, float]:
        """The mean of -log q over drawn edges and of -log(1 - q) over random pairs, and their weighted sum."""
        tiles, lanes = np.divmod(self._vertices, TILE)
        any_slots = self._strangers % SLOTS
        neighbors = field.drawn[tiles * SLOTS + any_slots, lanes]
        attraction = float(np.log1p(self._odds(field, neighbors)).mean())
        is_pair = self._vertices != self._strangers
        repulsion = float((np.log1p(1 / self._odds(field, self._strangers)) * is_pair).mean())
        loss = attraction + self._repulsion_weight * repulsion
        terms = {"attraction": attraction, "repulsion": repulsion, "loss": loss}
        return {name: round(value, DECIMALS) for name, value in terms.items()}

    def _odds(self, field: Field, others: NDArray) -> NDArray:
        """(1 - q) / q, between each sampled vertex and its counterpart."""
        gaps = field.partners.take(self._vertices, axis=0) - field.partners.take(others, axis=0)
        squares = np.maximum(np.einsum("ij,ij->i", gaps, gaps), MIN_SQUARED_GAP)
        return field.curve.a * squares**field.curve.b
