"""Scanning cells under a user's own distance function."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.grouping import Groups
from umapcli.stages.metrics.custom import distances
from umapcli.stages.metrics.families import Points
from umapcli.stages.neighbors.scan import Visits
from umapcli.stages.neighbors.shortlist import Shortlist, offer_scores


@dataclass(frozen=True, eq=False)
class CustomScanner:
    points: Points
    cells: Groups

    def scan(self, queries: NDArray[np.float32], visits: Visits, shortlist: Shortlist) -> None:
        for cell in np.flatnonzero(visits.stops > visits.starts):
            visitors = visits.queries[visits.starts[cell] : visits.stops[cell]]
            members = self.cells.members[None, self.cells.starts[cell] : self.cells.starts[cell + 1]]
            offer_scores(shortlist, visitors, members, distances(self.points, queries[visitors], members))
