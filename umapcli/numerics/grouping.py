"""Sorting items into groups, in linear time."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.jit import I32, I64, F32x2, I32x2, I64x2, kernel
from umapcli.numerics.jit.lanes import element, put, scratch

LABELS_PER_TASK = 1 << 16
GROUPS_PER_TASK = 8
SUMMED_COLUMNS = 1024


class Groups(NamedTuple):
    starts: I64  # group g is members[starts[g]:starts[g + 1]]
    members: I32

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.diff(self.starts)

    def some(self, groups: slice) -> Groups:
        """A run of the groups. Their members stay where they are."""
        return Groups(self.starts[groups.start : groups.stop + 1], self.members)

    def without_empty(self) -> Groups:
        return Groups(np.append(0, self.starts[1:][self.sizes > 0]), self.members)

    def spans(self, at_most: int) -> list[tuple[int, slice]]:
        """Runs of up to that many positions in `members`, each with the one group that it lies in."""
        return [
            (group, slice(first, min(first + at_most, stop)))
            for group, (start, stop) in enumerate(itertools.pairwise(self.starts.tolist()))
            for first in range(start, stop, at_most)
        ]


def group_by(labels: NDArray[np.int32], n_groups: int, items: NDArray[np.int32]) -> Groups:
    """Each group's items, in their given order. An item has one label, or a row of them; a negative one is ignored.

    This is a counting sort, in which each thread has a block of the items and counts of its own.
    """
    table = labels if labels.ndim == 2 else labels[:, None]
    n_blocks = max(1, min(parallel.thread_count(), table.size // max(LABELS_PER_TASK, n_groups)))
    counts = np.zeros((n_blocks, n_groups), np.int64)
    _counting_sort.over(n_blocks, table, items, counts, items[:0], grain=1)
    starts = np.empty(n_groups + 1, np.int64)
    _to_cursors(counts, starts)
    members = storage.allocate((starts[-1],), np.int32)
    _counting_sort.over(n_blocks, table, items, counts, members, grain=1)
    return Groups(starts, members)


def sums_by(labels: NDArray[np.integer], values: NDArray[np.floating], n_labels: int = 0) -> NDArray[np.float64]:
    """For each label, of at least that many, the sum of its values in their order."""
    return np.asarray(np.bincount(labels, values, minlength=n_labels), np.float64)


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


def majority(votes: NDArray) -> NDArray:
    """The commonest code in each row, and of those the first. -1 is no vote, and the result if there is none."""
    n_agreeing = np.zeros(votes.shape, np.int16)
    for column in range(votes.shape[1]):
        n_agreeing += votes == votes[:, column, None]
    return votes[np.arange(len(votes)), np.where(votes >= 0, n_agreeing, 0).argmax(axis=1)]


def quantile(values: NDArray, share: float) -> float:
    """The least of the values that more than that share of them do not exceed."""
    return float(np.sort(values, axis=None)[min(int(share * values.size), values.size - 1)])


@kernel
def _counting_sort(labels: I32x2, items: I32, cursors: I64x2, members: I32, first: int, last: int) -> None:
    """Advance a cursor for each label, writing the item there unless `members` is empty."""
    n_blocks = len(cursors)
    for block in range(first, last):
        for at in range(len(labels) * block // n_blocks, len(labels) * (block + 1) // n_blocks):
            for column in range(labels.shape[1]):
                label = labels[at, column]
                if label >= 0:
                    if len(members):
                        members[cursors[block, label]] = items[at]
                    cursors[block, label] += 1


@kernel
def _to_cursors(counts: I64x2, starts: I64) -> None:
    """Replace each count by where that block's items of that group begin."""
    reached = 0
    for group in range(counts.shape[1]):
        starts[group] = reached
        for block in range(len(counts)):
            count = counts[block, group]
            counts[block, group] = reached
            reached += count
    starts[counts.shape[1]] = reached


def group_means(rows: NDArray[np.float32], groups: Groups) -> NDArray[np.float32]:
    means = np.empty((len(groups.starts) - 1, rows.shape[1]), np.float32)
    _average_rows.over(len(means), rows, groups, means, grain=GROUPS_PER_TASK)
    return means


@kernel
def _average_rows(rows: F32x2, groups: Groups, means: F32x2, first: int, last: int) -> None:
    """In float64, a run of columns at a time."""
    sums = scratch(SUMMED_COLUMNS, np.float64)
    for group in range(first, last):
        for start in range(0, rows.shape[1], SUMMED_COLUMNS):
            n_columns = min(SUMMED_COLUMNS, rows.shape[1] - start)
            for column in range(n_columns):
                put(sums, column, 0)
            for at in range(groups.starts[group], groups.starts[group + 1]):
                origin = groups.members[at] * rows.shape[1] + start
                for column in range(n_columns):
                    put(sums, column, element(sums, column) + element(rows, origin + column))
            for column in range(n_columns):
                means[group, start + column] = element(sums, column) / (groups.starts[group + 1] - groups.starts[group])
