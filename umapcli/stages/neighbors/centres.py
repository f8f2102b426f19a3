"""The centres of groups of rows, and evening out the groups' sizes."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.grouping import Groups, evenly_spaced, group_by, group_means, row_numbers
from umapcli.numerics.jit import I32x2, kernel
from umapcli.stages.metrics.families import BITS_PER_WORD, Points
from umapcli.stages.neighbors.rescore import pair_scores

CELLS_PER_TASK = 8
# Of the usual size of a cell: below the first its centre is better used elsewhere, and from the second it is cut up.
SPARE_SHARE = 0.25
CROWDED_SHARE = 2


def cell_centres(points: Points, cells: Groups) -> NDArray[np.float32]:
    """For the cells that have members: the mean, or for bits the commonest ones, as many as a member has."""
    filled = Groups(np.append(0, cells.starts[1:][cells.sizes > 0]), cells.members)
    if not points.is_packed:
        return group_means(points.rows, filled)
    counts = np.zeros((len(filled.sizes), BITS_PER_WORD * points.rows.shape[1]), np.int32)
    _count_bits.over(len(counts), points.rows.view(np.int32), filled, counts, grain=CELLS_PER_TASK)
    ranks = np.argsort(np.argsort(-counts, axis=1, kind="stable"), axis=1, kind="stable")
    bits_per_member = counts.sum(axis=1) / filled.sizes
    return np.packbits(ranks < bits_per_member[:, None], axis=1, bitorder="little").view(np.float32)


def balanced(points: Points, cells: Groups, rng: np.random.Generator) -> Groups:
    """As many cells, with the largest cut up in the place of the smallest, whose members are left out.

    In many dimensions a crowded cell's mean lies near every row, so left alone it draws ever more of them.
    """
    sizes = cells.sizes
    usual = len(cells.members) / len(sizes)
    by_size = np.argsort(sizes, kind="stable")
    spare = by_size[sizes[by_size] < SPARE_SHARE * usual].tolist()
    labels = row_numbers(len(sizes)).repeat(sizes)
    for cell in by_size[sizes[by_size] >= CROWDED_SHARE * usual][::-1]:
        n_taken = min(int(sizes[cell] / usual) - 1, len(spare))
        if n_taken == 0:
            break
        taken = spare[:n_taken]
        del spare[:n_taken]
        for small in taken:
            labels[cells.starts[small] : cells.starts[small + 1]] = -1
        slots = slice(cells.starts[cell], cells.starts[cell + 1])
        labels[slots] = np.take([cell, *taken], _parts(points, cells.members[slots], 1 + n_taken, rng))
    return group_by(labels, len(sizes), cells.members)


def _parts(points: Points, members: NDArray[np.int32], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Which of so many parts of equal size each member goes to. Each cut runs between two random members."""
    if count == 1:
        return np.zeros(len(members), np.int64)
    poles = rng.choice(members, 2, replace=False)
    scores = pair_scores(points._replace(function=None), points.rows, poles, np.tile(members, (2, 1)))
    order = np.argsort(scores[0] - scores[1], kind="stable")
    n_first = count // 2
    first, second = np.split(order, [len(members) * n_first // count])
    parts = np.empty(len(members), np.int64)
    parts[first] = _parts(points, members[first], n_first, rng)
    parts[second] = n_first + _parts(points, members[second], count - n_first, rng)
    return parts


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
