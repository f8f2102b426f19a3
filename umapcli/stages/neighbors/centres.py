"""The centres of groups of rows."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.grouping import Groups, evenly_spaced, group_means
from umapcli.numerics.jit import I32x2, kernel
from umapcli.stages.metrics.families import BITS_PER_WORD, Points

CELLS_PER_TASK = 8


def cell_centres(points: Points, cells: Groups) -> NDArray[np.float32]:
    """For the cells that have members: the mean, or for bits the commonest ones, as many as a member has."""
    filled = Groups(np.unique(cells.starts), cells.members)
    if not points.is_packed:
        return group_means(points.rows, filled).astype(np.float32)
    counts = np.zeros((len(filled.sizes), BITS_PER_WORD * points.rows.shape[1]), np.int32)
    _count_bits.over(len(counts), points.rows.view(np.int32), filled, counts, grain=CELLS_PER_TASK)
    ranks = np.argsort(np.argsort(-counts, axis=1, kind="stable"), axis=1, kind="stable")
    bits_per_member = counts.sum(axis=1) / filled.sizes
    return np.packbits(ranks < bits_per_member[:, None], axis=1, bitorder="little").view(np.float32)


def median_row(rows: NDArray[np.float32], n_sampled: int) -> NDArray[np.float32]:
    """Each column's middle value among a few of the rows."""
    ascending = np.sort(rows[evenly_spaced(len(rows), n_sampled)], axis=0)
    return ascending[len(ascending) // 2]


@kernel
def _count_bits(rows: I32x2, groups: Groups, counts: I32x2, first: int, last: int) -> None:
    for group in range(first, last):
        for at in range(groups.starts[group], groups.starts[group + 1]):
            for bit in range(counts.shape[1]):
                word = rows[groups.members[at], bit // BITS_PER_WORD]
                counts[group, bit] += (word >> (bit % BITS_PER_WORD)) & 1
