"""Groups of rows in the graph of nearest neighbours: which share edges, and which rows lie near their border."""

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse.csgraph import dijkstra

from umapcli.numerics import storage
from umapcli.numerics.grouping import group_by, majority, row_numbers

# In many dimensions this many steps from a border reach all of a group. Along a curve they stay where it is straight.
MAX_STEPS = 6


class GroupGraph:
    def __init__(self, neighbors: NDArray[np.int32], codes: NDArray[np.int32], n_groups: int) -> None:
        self.groups = group_by(codes, n_groups, row_numbers(len(codes)))
        self.sizes = self.groups.sizes
        directed = _edges_between(neighbors, codes, n_groups)
        self.containments = directed.diagonal() / np.maximum(directed.sum(axis=1), 1)
        self._shared = (directed + directed.T).tocsr()
        self._neighbors = neighbors
        self._codes = codes
        # A stray's neighbours are mostly of another group. A few wrong labels must not look like a bridge.
        self._is_stray = storage.map_rows(lambda block: majority(codes[block]), neighbors) != codes
        self._slots = np.zeros(len(codes), np.int64)  # of each row within its group
        self._slots[self.groups.members] = np.arange(self.sizes.sum()) - self.groups.starts[:-1].repeat(self.sizes)

    def partner_of(self, group: int, min_rows: int) -> int | None:
        """The one that it shares most edges with. One of under `min_rows` serves only if there is no other."""
        entries = slice(*self._shared.indptr[group : group + 2])
        is_other = self._shared.indices[entries] != group
        others = self._shared.indices[entries][is_other]
        ranking = np.lexsort([self._shared.data[entries][is_other], self.sizes[others] >= min_rows])
        return int(others[ranking[-1]]) if len(others) else None

    def members(self, group: int) -> NDArray[np.int32]:
        return self.groups.members[self.groups.starts[group] : self.groups.starts[group + 1]]

    def border_between(self, first: int, second: int) -> NDArray[np.int32]:
        """The rows at either end of an edge from one to the other, unless a stray is at the other end."""
        starts, ends = np.hstack([self._edges(first, second), self._edges(second, first)])
        is_bridge = ~(self._is_stray[starts] | self._is_stray[ends])
        return np.union1d(starts[is_bridge], ends[is_bridge])

    def n_mutual(self, first: int, second: int) -> int:
        """The pairs of rows, one from each, that are among each other's neighbours."""
        starts, ends = self._edges(first, second)
        return int(np.count_nonzero(self._neighbors[ends] == starts[:, None]))

    def rows_near(self, border: NDArray[np.int32], group: int) -> NDArray[np.int32]:
        """Those of a group within a few steps of its rows on the border, the nearest first."""
        size = int(self.sizes[group])
        starts, ends = self._slots[self._edges(group, group)]
        edges = scipy.sparse.csr_array((np.ones(len(starts)), (starts, ends)), (size, size))
        sources = self._slots[border[self._codes[border] == group]]
        steps = dijkstra(edges, directed=False, indices=sources, unweighted=True, limit=MAX_STEPS, min_only=True)
        return self.members(group)[np.argsort(steps, kind="stable")[: np.isfinite(steps).sum()]]

    def _edges(self, group: int, other: int) -> NDArray[np.int32]:
        """(2, edges): the rows of one group, and those of the other among their neighbours."""
        members = self.members(group)
        listed = self._neighbors[members]
        slots, columns = np.nonzero(self._codes[listed] == other)
        return np.array([members[slots], listed[slots, columns]])


def _edges_between(neighbors: NDArray[np.int32], codes: NDArray[np.int32], n_groups: int) -> scipy.sparse.csr_array:
    """How many lead from each group to each."""

    def count(rows: slice) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        ends = codes[neighbors[rows]]
        starts = codes[rows, None].astype(np.int64)
        return np.unique(starts * n_groups + ends, return_counts=True)

    pairs, counts = np.hstack(storage.each_row_block(count, neighbors))
    return scipy.sparse.csr_array((counts, np.divmod(pairs, n_groups)), (n_groups, n_groups))
