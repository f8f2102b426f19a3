"""Scanning cells under a user's own distance function."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.grouping import Groups
from umapcli.stages.metrics.custom import distances
from umapcli.stages.metrics.families import Points
from umapcli.stages.neighbors.shortlist import Shortlist, offer_scores
from umapcli.stages.neighbors.visits import Visits

# A cell is compared with this many queries at a time.
VISITORS = 512


@dataclass(frozen=True, eq=False)
class CustomScanner:
    points: Points
    cells: Groups

    def scan(self, matrix: NDArray[np.float32], visits: Visits, shortlist: Shortlist) -> None:
        for cell in np.flatnonzero(visits.counts):
            slots = np.arange(self.cells.starts[cell], self.cells.starts[cell + 1], dtype=np.int32)
            for start in range(visits.starts[cell], visits.stops[cell], VISITORS):
                visitors = visits.queries[start : min(start + VISITORS, visits.stops[cell])]
                self._compare(matrix, visits, visitors, slots, shortlist)

    def _compare(
        self,
        matrix: NDArray[np.float32],
        visits: Visits,
        visitors: NDArray[np.int32],
        slots: NDArray[np.int32],
        shortlist: Shortlist,
    ) -> None:
        rows = visits.rows[visitors]
        members = self.cells.members[None, slots]
        scores = distances(self.points, matrix[rows], members)
        if len(visits.probes) == 0:
            offer_scores(shortlist, visitors, members, scores)
            return
        offer_scores(shortlist, visitors, np.where(members == rows[:, None], np.int32(-1), members), scores)
        # A member that visits the query's cell meets it there.
        meets_there = (visits.probes[slots, :, None] == visits.probes[visitors, 0]).any(axis=1)
        offer_scores(shortlist, slots, np.where(meets_there, np.int32(-1), rows), scores.T.copy())
