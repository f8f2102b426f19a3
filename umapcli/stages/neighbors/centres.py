"""The centre of each group of rows."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.grouping import Groups, group_means
from umapcli.numerics.jit import I32x2, kernel
from umapcli.stages.metrics.families import BIT_FAMILIES, Points


def cell_centres(points: Points, cells: Groups) -> NDArray[np.float32]:
    """For the cells that have members: the mean, or for bits the commonest ones, as many as a member has."""
    filled = Groups(np.unique(cells.starts), cells.members)
    if points.family not in BIT_FAMILIES:
        return group_means(points.rows, filled).astype(np.float32)
    counts = np.zeros((len(filled.sizes), 32 * points.rows.shape[1]), np.int32)
    _count_bits.over(len(counts), points.rows.view(np.int32), filled, counts, grain=8)
    ranks = np.argsort(np.argsort(-counts, axis=1, kind="stable"), axis=1, kind="stable")
    commonest = ranks < (counts.sum(axis=1) / filled.sizes)[:, None]
    return np.packbits(commonest, axis=1, bitorder="little").view(np.float32)


@kernel
def _count_bits(rows: I32x2, groups: Groups, counts: I32x2, first: int, last: int) -> None:
    for group in range(first, last):
        for at in range(groups.starts[group], groups.starts[group + 1]):
            for bit in range(counts.shape[1]):
                counts[group, bit] += (rows[groups.members[at], bit >> 5] >> (bit & 31)) & 1
