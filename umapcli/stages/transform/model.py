"""All that placing and adding new rows needs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Lineage, Neighbors, Rows
from umapcli.errors import DataError
from umapcli.stages.metrics.fitted import FittedMetric
from umapcli.stages.neighbors.cells import Cells
from umapcli.stages.prepare.recipes import Preparation
from umapcli.stages.transform.basis import Loadings
from umapcli.stages.transform.excess import Profile
from umapcli.types import JsonDict, Matrix

MAKE_A_NEW_MODEL = "Make a new model with `umapcli run --model`; `--config RECORD.json` repeats the old one's options."


@dataclass(frozen=True, eq=False)
class Model:
    names: list[str] | None  # of the features
    n_features: int
    names_are_genes: bool  # if so, new rows may lack some, which count as zero
    preparation: Preparation
    metric: FittedMetric
    points: Matrix  # the training rows as the metric transforms them
    cells: Cells
    coordinates: NDArray[np.float32]  # (n, d)
    spacing: NDArray[np.float32]  # (n,): each training row's mean distance to its neighbours
    far_above: float  # the novelty that few familiar rows exceed
    metric_arguments: JsonDict  # of a custom metric, as numbers and lists
    lineage: Lineage
    # Format 1 lacks the rest.
    far_distance: float | None = None  # the mean distance to their neighbours that few familiar rows exceed
    rows: Rows | None = None
    neighbors: Neighbors | None = None
    profile: Profile | None = None  # if the features are counts
    loadings: Loadings | None = None  # if the features are a file's principal components, and it showed their making

    def points_of(self, block: Matrix) -> Matrix:
        """For rows with the model's columns."""
        return self.metric.transform(self.preparation.apply(block))

    def rows_and_neighbors(self, needed_for: str) -> tuple[Rows, Neighbors]:
        if self.rows is None or self.neighbors is None:
            raise DataError(f"has format 1, which lacks what {needed_for} needs. {MAKE_A_NEW_MODEL}")
        return self.rows, self.neighbors
