"""What a search settles before it begins, and what each shard of it finds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Lineage, Neighbors, Rows, Target
from umapcli.stages.metrics.fitted import FittedMetric
from umapcli.stages.neighbors.cells import Cells
from umapcli.stages.prepare.recipes import Preparation


@dataclass(frozen=True, eq=False)
class SearchPlan:
    """The preparation that all shards of a search share."""

    preparation: Preparation
    metric: FittedMetric
    coarse: CoarseStructure
    cells: Cells
    salts: NDArray[np.int32]  # (n,): break each row's ties
    method: str
    k: int
    sample: NDArray[np.int32]  # rows whose true neighbours are known
    sample_distances: NDArray[np.float32]  # (sample, k - 1)


@dataclass(frozen=True, eq=False)
class SharedPlan:
    """A plan as `umapcli plan` hands it to the shards."""

    plan: SearchPlan
    lineage: Lineage


@dataclass(frozen=True, eq=False)
class Shard:
    """The neighbours of one share of the rows."""

    number: int  # from 1
    count: int
    n_rows: int  # of the whole graph
    searched: NDArray[np.int32]
    neighbors: Neighbors  # one row for each of `searched`
    lineage: Lineage
    # Only the first shard carries what is common to all.
    plan: SearchPlan | None = None
    rows: Rows | None = None
    target: Target | None = None
