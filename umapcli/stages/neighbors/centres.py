"""The centres of groups of rows, and evening out the groups' sizes."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.grouping import Groups, evenly_spaced, group_means, offsets, row_numbers
from umapcli.numerics.jit import I32x2, kernel
from umapcli.stages.metrics.families import BITS_PER_WORD, Points
from umapcli.stages.neighbors.rescore import pair_scores

CELLS_PER_TASK = 8
# Of the usual size of a cell: below the first its centre is better used elsewhere, and from the second it is cut up.
SPARE_SHARE = 0.25
CROWDED_SHARE = 2


def cell_centres(points: Points, cells: Groups) -> NDArray[np.float32]:
    """For the cells that have members: the mean, or for bits the commonest ones, as many as a member has."""
    filled = cells.without_empty()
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
    spare = by_size[sizes[by_size] < SPARE_SHARE * usual]
    crowded = by_size[sizes[by_size] >= CROWDED_SHARE * usual][::-1]
    wanted = offsets((sizes[crowded] / usual).astype(np.int64) - 1)
    granted = np.minimum(wanted, len(spare))
    n_parts = np.ones(len(sizes), np.int64)
    n_parts[crowded] += np.diff(granted)
    n_parts[spare[: granted[-1]]] = 0

    whole = _only(cells, n_parts == 1)
    parts = _cut_up(points, _only(cells, n_parts > 1), n_parts[n_parts > 1], rng)
    return Groups(offsets(np.append(whole.sizes, parts.sizes)), np.append(whole.members, parts.members))


def _only(groups: Groups, is_kept: NDArray[np.bool_]) -> Groups:
    return Groups(offsets(groups.sizes[is_kept]), groups.members[is_kept.repeat(groups.sizes)])


def _cut_up(points: Points, groups: Groups, n_parts: NDArray[np.int64], rng: np.random.Generator) -> Groups:
    """Each group into its number of equal parts. Each cut runs between two random members."""
    while (n_parts > 1).any():
        sizes = groups.sizes
        owners = row_numbers(len(sizes)).repeat(sizes)
        places = rng.integers(sizes)
        opposite_places = (places + sizes // 2) % sizes
        poles = groups.members[groups.starts[:-1, None] + np.column_stack([places, opposite_places])]
        scores = pair_scores(points._replace(function=None), points.rows, groups.members, poles[owners])
        order = np.lexsort((scores[:, 0] - scores[:, 1], owners))

        first_parts = n_parts // 2
        first_sizes = sizes * first_parts // n_parts
        half_parts = np.column_stack([first_parts, n_parts - first_parts])
        half_sizes = np.column_stack([first_sizes, sizes - first_sizes])
        groups = Groups(offsets(half_sizes[half_parts > 0]), groups.members[order])
        n_parts = half_parts[half_parts > 0]
    return groups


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
