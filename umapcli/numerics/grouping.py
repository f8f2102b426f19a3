"""Sorting items into groups, in linear time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.jit import I32, I64, F32x2, F64x2, kernel

GROUPS_PER_TASK = 8


class Groups(NamedTuple):
    starts: I64  # group g is members[starts[g]:starts[g + 1]]
    members: I32

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.diff(self.starts)


def group_by(labels: NDArray[np.int32], n_groups: int, items: NDArray[np.int32]) -> Groups:
    """Each group's items, in their given order. An item with a negative label is in no group."""
    starts = np.zeros(n_groups + 2, np.int64)
    members = np.empty(len(labels), np.int32)
    _counting_sort(labels, items, starts, members)
    return Groups(starts=starts[:-1], members=members[: starts[-1]])


def offsets(counts: NDArray) -> NDArray[np.int64]:
    """Where each run starts when runs of these lengths are laid end to end, and where the last one stops."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def row_numbers(count: int) -> NDArray[np.int32]:
    return np.arange(count, dtype=np.int32)


def evenly_spaced(count: int, at_most: int) -> NDArray[np.int64]:
    """Positions that are spread over 0..count."""
    taken = min(count, at_most)
    return np.arange(taken) * count // taken


@kernel
def _counting_sort(labels: I32, items: I32, starts: I64, members: I32) -> None:
    """Group g is counted at g + 2 and filled from a cursor at g + 1, which so ends as the next group's start."""
    for at in range(len(labels)):
        if labels[at] >= 0:
            starts[labels[at] + 2] += 1
    for group in range(2, len(starts)):
        starts[group] += starts[group - 1]
    for at in range(len(labels)):
        if labels[at] >= 0:
            members[starts[labels[at] + 1]] = items[at]
            starts[labels[at] + 1] += 1


def group_means(rows: NDArray[np.float32], groups: Groups) -> NDArray[np.float64]:
    sums = np.zeros((len(groups.sizes), rows.shape[1]))
    _add_rows.over(len(sums), rows, groups, sums, grain=GROUPS_PER_TASK)
    return sums / groups.sizes[:, None]


@kernel
def _add_rows(rows: F32x2, groups: Groups, sums: F64x2, first: int, last: int) -> None:
    for group in range(first, last):
        for at in range(groups.starts[group], groups.starts[group + 1]):
            row = groups.members[at]
            for column in range(rows.shape[1]):
                sums[group, column] += rows[row, column]
