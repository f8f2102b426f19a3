"""What a search settles before it begins, and what each shard of it finds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Lineage, Rows, Target
from umapcli.stages.metrics.fitted import FittedMetric
from umapcli.stages.neighbors.join import Join, Sample, Share
from umapcli.stages.prepare.recipes import Preparation
from umapcli.types import JsonDict


@dataclass(frozen=True, eq=False)
class SearchPlan:
    """The preparation that all shards of a search share."""

    preparation: Preparation
    metric: FittedMetric
    coarse: CoarseStructure
    join: Join
    salts: NDArray[np.int32]  # (n,): break each row's ties
    method: str
    k: int
    recall: float  # that is wanted
    held_out: Sample  # on which the recall is measured

    def expects(self, shard: Shard) -> bool:
        """Whether a shard, sound in itself, fits this plan."""
        cells = self.join.cells
        n_rows = len(self.salts)
        found = shard.candidates
        if shard.n_rows != n_rows or found.slots.max(initial=-1) >= len(cells.members):
            return False
        is_member = np.append(cells.slots(n_rows) >= 0, True)  # padding reads the last
        share = Share(shard.number, shard.count).of(n_rows)
        wanted_shape = None if cells.centres is None else (share.stop - share.start, cells.centres.shape[1])
        shape = None if shard.points is None else shard.points.shape
        return shape == wanted_shape and bool(is_member[found.rows].all())


@dataclass(frozen=True, eq=False)
class SharedPlan:
    """A plan as `umapcli plan` hands it to the shards."""

    plan: SearchPlan
    lineage: Lineage


@dataclass(frozen=True, eq=False)
class Candidates:
    """The shortlists that are not empty."""

    slots: NDArray[np.int32]
    rows: NDArray[np.int32]  # (slots, length); -1 pads
    scores: NDArray[np.float32]  # (slots, length)


@dataclass(frozen=True, eq=False)
class Shard:
    """What one share of the search has found."""

    number: int  # from 1
    count: int
    n_rows: int  # of the whole graph
    candidates: Candidates
    points: NDArray[np.float32] | None  # after a cell search: one share of the rows, which refinement needs all of
    lineage: Lineage
    # Only the first shard carries what is common to all.
    plan: SearchPlan | None = None
    rows: Rows | None = None
    target: Target | None = None
    metric_arguments: JsonDict | None = None  # of a custom metric, as numbers and lists
