"""The cell search: k-means cuts the rows into cells, and a query is compared with the members of its nearest cells.

Finding the nearest cells is itself a search, among the centres, so with many cells the index recurses. How many
cells to probe is read off a sample whose true neighbours are known. A query's answer never depends on the other
queries, which is what lets threads, shards and new points share this code.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel
from umapcli.numerics.grouping import Groups, evenly_spaced, group_by, row_numbers
from umapcli.stages.metrics import families
from umapcli.stages.metrics.families import ROUNDED_SQUARES, SQUARES, Points
from umapcli.stages.neighbors.centres import cell_centres, median_row
from umapcli.stages.neighbors.rescore import rescore
from umapcli.stages.neighbors.scan import CellScanner, DenseScanner, Visits
from umapcli.stages.neighbors.shortlist import Shortlist
from umapcli.stages.neighbors.sparse_scan import SparseScanner
from umapcli.types import Matrix

Result = TypeVar("Result")

# A cell of this many rows stays in a core's cache and repays the cost of visiting it.
CELL_SIZE = 256
MIN_CELL_SIZE = 32
TRAINING_ROWS_PER_CELL = 24
TRAINING_ROUNDS = 4

# Up to this many centres, comparing a query with all of them is cheaper than another level.
MAX_FLAT_CENTRES = 1536
# A further level is tuned to find this share of a query's nearest centres.
ROUTING_NEIGHBORS = 16
ROUTING_RECALL = 0.95
# Euclidean cells serve these families as well as their own would, and are quicker to find.
ROUTED_AS_EUCLIDEAN = (families.ABSOLUTES, families.MAXIMUM, families.POWERS, families.MISMATCHES)

# Gives recall to about half a percent.
SAMPLE_SIZE = 384
# Probes are chosen on the sample and aim to miss this share of what the target allows, which covers its error.
MISS_MARGIN = 0.6
# In few dimensions one cell holds nearly all neighbours, yet the few that it lacks are what joins it to the next.
MIN_PROBES = 4
# The work cap: words compared per row, but at least this many candidates.
MAX_WORDS_PER_ROW = 5_000_000
MIN_CANDIDATE_CAP = 12_000
# The cap grows as the share of neighbours that may be missed falls from the first of these to the second.
USUAL_MISS_SHARE = 0.05
MIN_MISS_SHARE = 1e-3

# Narrower rows gain nothing from integer arithmetic.
MIN_ROUNDED_COLUMNS = 17
# Integer scores serve only if, for nearly every row of a trial, they are this close relative to its neighbours' scores.
MAX_ROUNDING_ERROR = 0.01
MAX_BLURRED_SHARE = 0.05
TRIAL_ROWS = 64
TRIAL_NEIGHBORS = 4
# Centres are rounded relative to the median of this many of them.
MEDIAN_CENTRES = 15

MIN_BATCH = 16
MAX_BATCH = 4096
MAX_BATCH_WORDS = 1 << 21


@dataclass(frozen=True, eq=False)
class Cells:
    """All that must be stored to build an index again. Without centres it stands for an exact search."""

    starts: NDArray[np.int64]  # cell c is members[starts[c]:starts[c + 1]]
    members: NDArray[np.int32]
    centres: NDArray[np.float32] | None = None
    n_probes: int = 1

    @classmethod
    def of_runs(cls, members: NDArray[np.int32]) -> "Cells":
        """The members as they come, cut into cells of even size."""
        return cls(np.append(np.arange(0, len(members), CELL_SIZE), len(members)), members)

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def groups(self) -> Groups:
        return Groups(self.starts, self.members)


@dataclass(frozen=True, eq=False)
class CellIndex:
    cells: Cells
    scanner: CellScanner
    router: "CellIndex | None" = None  # over the centres; without one, every query sees every cell

    def shortlist(self, queries: Matrix, salts: NDArray[np.int32], length: int) -> Shortlist:
        best = Shortlist.empty(salts, length)
        if self.router is None:
            self.scanner.scan(queries, Visits.everywhere(len(salts), self.cells.count), best)
            return best
        probes = self.router.nearest(queries, self.cells.n_probes)
        # The nearest cell comes first, so that most later candidates are turned away.
        for probed in (probes[:, :1], probes[:, 1:]):
            self.scanner.scan(queries, Visits.of_probes(probed, self.cells.count), best)
        return best

    def nearest(self, queries: NDArray[np.float32], count: int) -> NDArray[np.int32]:
        return self.shortlist(queries, np.zeros(len(queries), np.int32), count).rows()

    def exhaustive(self) -> "CellIndex":
        return replace(self, router=None)


def in_batches(function: Callable[[slice], Result], count: int, width: int) -> list[Result]:
    """Call on all threads with runs of queries: long, so that queries share cells, yet enough to go round."""
    longest = max(MIN_BATCH, min(MAX_BATCH, MAX_BATCH_WORDS // width))
    n_threads = parallel.thread_count()
    n_batches = max(1, math.ceil(count / longest / n_threads)) * n_threads
    return parallel.each_block(function, count, max(MIN_BATCH, math.ceil(count / n_batches)))


def cluster(points: Points, members: NDArray[np.int32], rng: np.random.Generator) -> Cells:
    """A few rounds of k-means on a sample; then every member goes to its nearest centre."""
    cell_size = min(CELL_SIZE, max(MIN_CELL_SIZE, math.isqrt(len(members))))
    n_cells = max(1, len(members) // cell_size)
    training = rng.choice(members, min(len(members), n_cells * TRAINING_ROWS_PER_CELL), replace=False)
    centres = points.rows[training[:n_cells]]
    training.sort()
    for _ in range(TRAINING_ROUNDS):
        centres = cell_centres(points, _assign(points, training, centres))
    groups = _assign(points, members, centres)
    return Cells(groups.starts, groups.members, centres)


def build_index(points: Points, cells: Cells) -> CellIndex:
    router = None if cells.centres is None else _build_router(points, cells.centres)
    return _index_with(router, points, cells)


def plan_probes(index: CellIndex, queries: NDArray[np.float32], truth: NDArray[np.int32], recall: float) -> CellIndex:
    """The index with the fewest probes that find that share of the queries' true neighbours, within the work cap."""
    assert index.router is not None
    cells = index.cells
    sizes = cells.groups.sizes
    cap = _candidate_cap(queries.shape[1], recall)
    probes = index.router.nearest(queries, min(cells.count, math.ceil(cap / sizes.mean())))
    candidates_so_far = np.where(probes >= 0, sizes[probes], 0).sum(axis=0).cumsum() / len(queries)

    # A missing neighbour is -1, so it reads the spare last entry, which matches no probe.
    cell_of = np.full(cells.members.max() + 2, -2, np.int32)
    cell_of[cells.members] = row_numbers(cells.count).repeat(sizes)
    found_by_probe = sum((probes == true_cells[:, None]).sum(axis=0) for true_cells in cell_of[truth].T)
    n_wanted = (truth >= 0).sum()
    missed_so_far = n_wanted - np.cumsum(found_by_probe)

    needs_another = (missed_so_far > n_wanted * (1 - recall) * MISS_MARGIN) & (candidates_so_far < cap)
    n_probes = min(max(int(needs_another.sum()) + 1, MIN_PROBES), probes.shape[1])
    return replace(index, cells=replace(cells, n_probes=n_probes))


def locality_order(index: CellIndex) -> NDArray[np.int32]:
    """The members, cell by cell, with cells that the router keeps together next to each other."""
    cells = index.cells
    if index.router is None or index.router.router is None:
        return cells.members
    runs = [cells.members[cells.starts[cell] : cells.starts[cell + 1]] for cell in locality_order(index.router)]
    return np.concatenate(runs)


def _candidate_cap(n_words: int, recall: float) -> float:
    usual_cap = max(MIN_CANDIDATE_CAP, MAX_WORDS_PER_ROW / n_words)
    return usual_cap * max(1, USUAL_MISS_SHARE / max(1 - recall, MIN_MISS_SHARE))


def _build_router(points: Points, centres: NDArray[np.float32]) -> CellIndex:
    """An index over the centres. It depends on nothing else, so it need not be stored."""
    family = SQUARES if points.family in ROUTED_AS_EUCLIDEAN else points.family
    as_points = Points(centres, family, points.constants)
    members = row_numbers(len(centres))
    if len(centres) > MAX_FLAT_CENTRES:
        index = build_index(as_points, cluster(as_points, members, np.random.default_rng(0)))
        sample = centres[evenly_spaced(len(centres), SAMPLE_SIZE)]
        return plan_probes(index, sample, index.exhaustive().nearest(sample, ROUTING_NEIGHBORS), ROUTING_RECALL)
    runs = Cells.of_runs(members)
    origins = np.tile(median_row(centres, MEDIAN_CENTRES), (runs.count, 1))
    return _index_with(None, as_points, replace(runs, centres=origins))


def _index_with(router: CellIndex | None, points: Points, cells: Cells) -> CellIndex:
    """With the quickest scanner that suits the points."""
    if points.function:
        from umapcli.stages.neighbors.custom_scan import CustomScanner

        return CellIndex(cells, CustomScanner(points, cells.groups), router)
    if points.is_sparse:
        return CellIndex(cells, SparseScanner.of(points, cells.members))
    scanner = _rounded_scanner(router, points, cells)
    if scanner is None:
        no_centres = np.zeros((cells.count, 0), np.float32)
        scanner = DenseScanner.pack(points, cells.groups, no_centres)
    return CellIndex(cells, scanner, router)


def _rounded_scanner(router: CellIndex | None, points: Points, cells: Cells) -> DenseScanner | None:
    """One that works in integers, unless that gains nothing or is too coarse."""
    if cells.centres is None or points.family is not SQUARES or points.rows.shape[1] < MIN_ROUNDED_COLUMNS:
        return None
    scanner = DenseScanner.pack(points._replace(family=ROUNDED_SQUARES), cells.groups, cells.centres)
    trial = CellIndex(replace(cells, n_probes=1), scanner, router)
    return scanner if _resolves_neighbors(trial, points) else None


def _resolves_neighbors(index: CellIndex, points: Points) -> bool:
    """Rounding blurs neighbours that are very close compared with their distance from the centre."""
    members = index.cells.members
    queries = points.rows[members[evenly_spaced(len(members), TRIAL_ROWS)]]
    rough = index.shortlist(queries, np.zeros(len(queries), np.int32), TRIAL_NEIGHBORS)
    true = Shortlist.empty(rough.salts, rough.length)
    rescore(points, queries, rough.rows(), true)
    is_full = rough.rows()[:, -1] >= 0
    errors = np.abs(rough.scores()[is_full] - true.scores()[is_full]).max(axis=1)
    is_blurred = errors > MAX_ROUNDING_ERROR * true.scores()[is_full, -1]
    return bool(is_blurred.sum() <= MAX_BLURRED_SHARE * len(errors))


def _assign(points: Points, rows: NDArray[np.int32], centres: NDArray[np.float32]) -> Groups:
    """The rows, grouped by their nearest centre."""
    router = _build_router(points, centres)

    def nearest_cells(batch: slice) -> NDArray[np.int32]:
        queries = points.rows[rows[batch]]
        cells = router.nearest(queries, 1)[:, 0]
        is_lost = cells < 0  # the router's own cells can be empty
        if is_lost.any():
            cells[is_lost] = router.exhaustive().nearest(queries[is_lost], 1)[:, 0]
        return cells

    return group_by(np.concatenate(in_batches(nearest_cells, len(rows), centres.shape[1])), len(centres), rows)
