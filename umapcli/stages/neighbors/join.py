"""The cell search of all members among each other. Each visits its nearest cells, and a pair counts for both its ends.

The work goes cell by cell: a cell's members are packed when its visitors come, and are then let go. Shortlists do
not depend on the order of offers, so threads and shards may share out the cells in any way.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.grouping import group_by, offsets, row_numbers
from umapcli.report import Report
from umapcli.stages.metrics.families import Points
from umapcli.stages.neighbors.cells import CELL_SIZE, Cells, scanner_of
from umapcli.stages.neighbors.comparisons import CODES, comparison_for
from umapcli.stages.neighbors.finder import NeighborFinder, ScoredRows
from umapcli.stages.neighbors.shortlist import Shortlist
from umapcli.stages.neighbors.visits import NO_PROBES, CellScanner, Visits

# A task packs about this many words of rows, so that they stay in a core's cache, but leaves each thread this many.
WORDS_PER_TASK = 1 << 20
TASKS_PER_THREAD = 16
# The codes of wide rows are dear to make. Up to this size of the rows, they are kept for the second round of visits.
MIN_KEPT_COLUMNS = 128
MAX_KEPT_BYTES = 256 << 20
# A true search begins with a bound from this many slots around its own.
BOUNDING_SLOTS = 128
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
    def without_cells(cls, members: NDArray[np.int32], k: int) -> Join:
        return cls(Cells.of_runs(members), NO_PROBES, Sample(members[:0], np.empty((0, k - 1), np.float32)))

    @property
    def n_probes(self) -> int:
        """Of a typical member."""
        return round((self.probes[self.tuning.slots] >= 0).sum(axis=1).mean())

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

    runs = _runs_of(some_cells, points)
    is_wide = comparison_for(points) is CODES and points.words_per_row >= MIN_KEPT_COLUMNS
    may_keep = is_wide and points.rows.nbytes <= MAX_KEPT_BYTES
    kept: dict[int, CellScanner] = {}

    def visit(visits: Visits, run: slice) -> None:
        scanner = kept.pop(run.start, None) or _scanner_for(points, join.cells, run)
        scanner.scan(points.rows, visits.to(run), best)
        report.advance(visits.to(run).counts.sum() / max(n_visits, 1))
        if may_keep and visits is at_home:
            kept[run.start] = scanner

    # The home cells come first, so that most later candidates are turned away.
    for visits in (at_home, away):
        parallel.each(partial(visit, visits), runs)


def true_neighbors(finder: NeighborFinder, cells: Cells, slots: NDArray[np.int32]) -> ScoredRows:
    """Of those members, which visit every cell. Their neighbours among the next few slots bound the search."""
    points = finder.points
    rows = cells.members[slots]
    n_beside = min(max(BOUNDING_SLOTS, finder.k), len(cells.members))
    firsts = np.clip(slots - n_beside // 2, 0, len(cells.members) - n_beside)
    beside = cells.members[firsts[:, None] + np.arange(n_beside)]
    limits = finder.among_each(rows, beside).scores[:, -1] * SUMMING_ERROR
    best = Shortlist.within(finder.salts[rows], finder.exact_length, limits)
    visits = Visits.everywhere(rows, cells.count)

    def visit(run: slice) -> None:
        _scanner_for(points, cells, run, is_exact=True).scan(points.rows, visits.to(run), best)

    parallel.each(visit, _runs_of(range(cells.count), points))
    return finder.among_each(rows, best.rows())


def _scanner_for(points: Points, cells: Cells, run: slice, is_exact: bool = False) -> CellScanner:
    assert cells.centres is not None
    return scanner_of(points, cells.groups.some(run), cells.centres[run], is_exact)


def _runs_of(cells: range, points: Points) -> list[slice]:
    """One for each task. Cells that are next to each other share visitors, so tasks that follow lie far apart."""
    n_threads = parallel.thread_count()
    n_fitting = WORDS_PER_TASK // (CELL_SIZE * points.words_per_row)
    size = max(1, min(n_fitting, len(cells) // (TASKS_PER_THREAD * n_threads)))
    runs = [slice(first, min(first + size, cells.stop)) for first in cells[::size]]
    stride = math.ceil(len(runs) / n_threads)
    return [run for turn in range(stride) for run in runs[turn::stride]]
