"""The cell search of all members among each other. Each visits its nearest cells, and a pair counts for both its ends.

The work goes cell by cell: a cell's members are packed while its visitors come, and are then let go. Shortlists do
not depend on the order of offers, so threads and shards may share out the cells in any way.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.grouping import group_by, offsets, row_numbers
from umapcli.report import Report
from umapcli.stages.metrics.families import Points
from umapcli.stages.neighbors.cells import CELL_SIZE, Cells, scanner_of
from umapcli.stages.neighbors.finder import NeighborFinder, ScoredRows
from umapcli.stages.neighbors.shortlist import Shortlist
from umapcli.stages.neighbors.visits import NO_PROBES, Visits

# A task packs about this many words of rows, so that they stay in a core's cache, but leaves each thread this many.
WORDS_PER_TASK = 1 << 20
TASKS_PER_THREAD = 8
# A scan and an exact measure add in different orders, so their scores can differ by this factor.
SUMMING_ERROR = np.float32(1.001)


class Share(NamedTuple):
    """One of several even parts of some work."""

    number: int = 1  # from 1
    total: int = 1

    def of(self, count: int) -> slice:
        return slice(count * (self.number - 1) // self.total, count * self.number // self.total)


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows whose true neighbours are known."""

    slots: NDArray[np.int32]
    scores: NDArray[np.float32]  # (slots, k - 1)


@dataclass(frozen=True, eq=False)
class Join:
    """How the members meet. Unless the cells have centres, all meet all, and the other fields are empty."""

    cells: Cells
    probes: NDArray[np.int32]  # (slots, whole lanes): the cells that each member visits, its own first; -1 pads
    # Refinement goes on until this sample reaches this recall, for at most so many passes.
    tuning: Sample
    goal: float = 0.0
    max_passes: int = 0

    @classmethod
    def without_cells(cls, members: NDArray[np.int32], k: int) -> "Join":
        return cls(Cells.of_runs(members), NO_PROBES, Sample(members[:0], np.empty((0, k - 1), np.float32)))

    @property
    def n_probes(self) -> int:
        return int((self.probes[self.tuning.slots] >= 0).any(axis=0).sum())

    def visits(self) -> tuple[Visits, Visits]:
        """To the members' own cells, and to the others."""
        cells = self.cells
        slots = row_numbers(len(self.probes))
        visitors = group_by(storage.map_rows(lambda block: block[:, 1:], self.probes), cells.count, slots)
        at_home = Visits(cells.starts[:-1], cells.starts[1:], slots, cells.members, self.probes)
        away = Visits(visitors.starts[:-1], visitors.starts[1:], visitors.members, cells.members, self.probes)
        return at_home, away


def scan(points: Points, join: Join, best: Shortlist, share: Share, report: Report) -> None:
    """Offer each slot the candidates that the visits to a share of the cells turn up. Their scores may be rough."""
    at_home, away = join.visits()
    work = offsets(join.cells.groups.sizes * (at_home.counts + away.counts))
    wanted = share.of(int(work[-1]))
    some_cells = range(*np.searchsorted(work[:-1], [wanted.start, wanted.stop]))
    n_visits = int((at_home.counts + away.counts)[some_cells].sum())

    def advance(visits: Visits) -> None:
        report.advance(visits.counts.sum() / max(n_visits, 1))

    # The home cells come first, so that most later candidates are turned away.
    for visits in (at_home, away):
        _visit(points, join.cells, some_cells, visits, best, after_each=advance)


def true_neighbors(finder: NeighborFinder, cells: Cells, slots: NDArray[np.int32]) -> ScoredRows:
    """Of those members, which visit every cell. Their neighbours among the next few slots bound the search."""
    rows = cells.members[slots]
    n_beside = min(max(CELL_SIZE, finder.k), len(cells.members))
    firsts = np.clip(slots - n_beside // 2, 0, len(cells.members) - n_beside)
    beside = cells.members[firsts[:, None] + np.arange(n_beside)]
    limits = finder.among_each(rows, beside).scores[:, -1] * SUMMING_ERROR
    best = Shortlist.within(finder.salts[rows], finder.exact_length, limits)
    _visit(finder.points, cells, range(cells.count), Visits.everywhere(rows, cells.count), best, is_exact=True)
    return finder.among_each(rows, best.rows())


def _visit(
    points: Points,
    cells: Cells,
    some_cells: range,
    visits: Visits,
    best: Shortlist,
    is_exact: bool = False,
    after_each: Callable[[Visits], None] | None = None,
) -> None:
    centres = cells.centres
    assert centres is not None

    def scan_block(block: slice) -> None:
        run = slice(some_cells.start + block.start, some_cells.start + block.stop)
        scanner_of(points, cells.groups.some(run), centres[run], is_exact).scan(points.rows, visits.to(run), best)
        if after_each:
            after_each(visits.to(run))

    n_fitting = WORDS_PER_TASK // (CELL_SIZE * points.words_per_row)
    n_shared_out = len(some_cells) // (TASKS_PER_THREAD * parallel.thread_count())
    size = max(1, min(n_fitting, n_shared_out))
    blocks = [slice(first, min(first + size, len(some_cells))) for first in range(0, len(some_cells), size)]
    # Cells that are next to each other share visitors, so the threads work far apart.
    stride = math.ceil(len(blocks) / parallel.thread_count())
    parallel.each(scan_block, [block for turn in range(stride) for block in blocks[turn::stride]])
