"""All that placing new rows needs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Lineage
from umapcli.stages.metrics.fitted import FittedMetric
from umapcli.stages.neighbors.cells import Cells
from umapcli.stages.prepare.recipes import Preparation
from umapcli.types import JsonDict, Matrix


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
    far_above: float  # the novelty that few training rows exceed
    metric_arguments: JsonDict  # of a custom metric, as numbers and lists
    lineage: Lineage
