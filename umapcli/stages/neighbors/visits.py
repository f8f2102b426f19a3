"""Which queries a scan compares with which cells."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.grouping import group_by, row_numbers
from umapcli.numerics.jit import I32, I64, I32x2
from umapcli.stages.neighbors.shortlist import Shortlist
from umapcli.types import Matrix

NO_PROBES = np.empty((0, 0), np.int32)


class Visits(NamedTuple):
    """Cell c is visited by queries[starts[c]:stops[c]]. A query goes by the number of its shortlist."""

    starts: I64
    stops: I64
    queries: I32
    rows: I32  # (queries,): where each is in the matrix of queries
    # In a join the queries are the members themselves, numbered by their slots, and a pair counts for both its ends.
    # This then has the cells that each one visits, its own first, and -1 up to whole lanes.
    probes: I32x2 = NO_PROBES

    @classmethod
    def everywhere(cls, rows: NDArray[np.int32], n_cells: int) -> Visits:
        starts = np.zeros(n_cells, np.int64)
        return cls(starts=starts, stops=starts + len(rows), queries=row_numbers(len(rows)), rows=rows)

    @classmethod
    def of_probes(cls, rows: NDArray[np.int32], probes: NDArray[np.int32], n_cells: int) -> Visits:
        """Each query visits the cells in its row of `probes`."""
        by_cell = group_by(np.ascontiguousarray(probes), n_cells, row_numbers(len(rows)))
        return cls(starts=by_cell.starts[:-1], stops=by_cell.starts[1:], queries=by_cell.members, rows=rows)

    @property
    def counts(self) -> NDArray[np.int64]:
        """Of each cell's visitors."""
        return self.stops - self.starts

    def to(self, cells: slice) -> Visits:
        return self._replace(starts=self.starts[cells], stops=self.stops[cells])


class CellScanner(Protocol):
    def scan(self, matrix: Matrix, visits: Visits, shortlist: Shortlist) -> None:
        """Offer each query the members of the cells that it visits."""
