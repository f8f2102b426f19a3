"""The cell search: k-means cuts the rows into cells, and a query is compared with the members of its nearest cells.

Finding the nearest cells is itself a search, among the centres, so with many cells the index recurses. How many
cells to probe is read off a sample whose true neighbours are known. A query's answer never depends on the other
queries, which is what lets threads, shards and new points share this code.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel
from umapcli.numerics.grouping import Groups, evenly_spaced, group_by, row_numbers
from umapcli.stages.metrics import families
from umapcli.stages.metrics.families import ROUNDED_SQUARES, SQUARES, Points
from umapcli.stages.neighbors.centres import cell_centres
from umapcli.stages.neighbors.rescore import rescore
from umapcli.stages.neighbors.scan import CellScanner, DenseScanner, Visits
from umapcli.stages.neighbors.shortlist import Shortlist
from umapcli.stages.neighbors.sparse_scan import SparseScanner

Result = TypeVar("Result")

# A cell of this many rows stays in a core's cache and repays the cost of visiting it.
CELL_SIZE = 256
MIN_CELL_SIZE = 32
TRAINING_ROWS_PER_CELL = 24
TRAINING_ROUNDS = 4
# Up to this many centres, comparing a query with all of them is cheaper than another level.
MAX_FLAT_CENTRES = 1536
ROUTING_NEIGHBORS, ROUTING_RECALL = 16, 0.95
# Gives recall to about half a percent.
SAMPLE_SIZE = 384
# Probes are chosen on the sample and aim to miss this share of what the target allows, which covers its error.
MISS_MARGIN = 0.6
# In few dimensions one cell holds nearly all neighbours, yet the few that it lacks are what joins it to the next.
MIN_PROBES = 4
# The work cap at the default recall: words compared per row, but at least this many candidates.
MAX_WORDS_PER_ROW, MIN_CANDIDATE_CAP = 5_000_000, 12_000
# Narrower rows gain nothing from integer arithmetic.
MIN_ROUNDED_COLUMNS = 17
# Integer scores serve only if, for nearly every row, they are this close relative to its neighbours' scores.
MAX_ROUNDING_ERROR = 0.01
MIN_BATCH, MAX_BATCH, MAX_BATCH_WORDS = 16, 4096, 1 << 21
# Euclidean cells serve these families as well as their own would, and are quicker to find.
ROUTED_AS_EUCLIDEAN = (families.ABSOLUTES, families.MAXIMUM, families.POWERS, families.MISMATCHES)


@dataclass(frozen=True, eq=False)
class Cells:
    """All that must be stored to build an index again. Without centres it stands for an exact search."""

    starts: NDArray[np.int64]  # cell c is members[starts[c]:starts[c + 1]]
    members: NDArray[np.int32]
    centres: NDArray[np.float32] | None = None
    n_probes: int = 1

    @classmethod
    def of_runs(cls, members: NDArray[np.int32]) -> "Cells":
        return cls(np.append(np.arange(0, len(members), CELL_SIZE), len(members)), members)

    @property
    def cells(self) -> Groups:
        return Groups(self.starts, self.members)


@dataclass(frozen=True, eq=False)
class CellIndex:
    partition: Cells
    scanner: CellScanner
    router: "CellIndex | None" = None  # over the centres; without one, every query sees every cell

    def shortlist(self, queries: Any, salts: NDArray[np.int32], length: int) -> Shortlist:
        best, rounds = Shortlist.empty(salts, length), list[Any]([None])
        if self.router is not None:
            probes = self.router.nearest(queries, self.partition.n_probes)
            rounds = [probes[:, :1], probes[:, 1:]]  # the nearest cell first, so most later candidates are turned away
        for cells in rounds:
            self.scanner.scan(queries, Visits.of(cells, len(salts), len(self.partition.starts) - 1), best)
        return best

    def nearest(self, queries: NDArray[np.float32], count: int) -> NDArray[np.int32]:
        return self.shortlist(queries, np.zeros(len(queries), np.int32), count).rows()

    def exhaustive(self) -> "CellIndex":
        return replace(self, router=None)


def in_batches(function: Callable[[slice], Result], count: int, width: int) -> list[Result]:
    """Call on all threads with runs of queries: long, so that queries share cells, yet enough to go round."""
    longest = max(MIN_BATCH, min(MAX_BATCH, MAX_BATCH_WORDS // width))
    n_batches = max(1, math.ceil(count / longest / parallel.thread_count())) * parallel.thread_count()
    return parallel.each_block(function, count, max(MIN_BATCH, -(-count // n_batches)))


def cluster(points: Points, members: NDArray[np.int32], rng: np.random.Generator) -> Cells:
    """A few rounds of k-means on a sample; then every member goes to its nearest centre."""
    n_cells = max(1, len(members) // min(CELL_SIZE, max(MIN_CELL_SIZE, math.isqrt(len(members)))))
    training = rng.choice(members, min(len(members), n_cells * TRAINING_ROWS_PER_CELL), replace=False)
    centres = points.rows[training[:n_cells]]
    training.sort()
    for _ in range(TRAINING_ROUNDS):
        centres = cell_centres(points, _assign(points, training, centres))
    return Cells(*_assign(points, members, centres), centres)


def build_index(points: Points, partition: Cells) -> CellIndex:
    router = None if partition.centres is None else _build_router(points, partition.centres)
    return _index(points, partition, router)


def plan_probes(index: CellIndex, queries: NDArray[np.float32], truth: NDArray[np.int32], recall: float) -> CellIndex:
    """The index with the fewest probes that find that share of the queries' true neighbours, within the work cap."""
    assert index.router is not None
    sizes = index.partition.cells.sizes
    allowed_misses = max(1 - recall, 1e-3)
    cap = max(MIN_CANDIDATE_CAP, MAX_WORDS_PER_ROW / queries.shape[1]) * max(1, 0.05 / allowed_misses)
    probes = index.router.nearest(queries, min(len(sizes), math.ceil(cap / sizes.mean())))
    work = np.where(probes >= 0, sizes[probes], 0).sum(axis=0).cumsum() / len(queries)

    cell_of = np.full(index.partition.members.max() + 2, -2, np.int32)  # the spare entry serves missing neighbours
    cell_of[index.partition.members] = row_numbers(len(sizes)).repeat(sizes)
    found = sum((probes == cells[:, None]).sum(axis=0) for cells in cell_of[truth].T)
    missed = (truth >= 0).sum() - np.cumsum(found)
    wanting = (missed > (truth >= 0).sum() * (1 - recall) * MISS_MARGIN) & (work < cap)
    return replace(
        index,
        partition=replace(index.partition, n_probes=min(max(int(wanting.sum()) + 1, MIN_PROBES), probes.shape[1])),
    )


def locality_order(index: CellIndex) -> NDArray[np.int32]:
    """The members, cell by cell, with cells that the router keeps together next to each other."""
    starts, members = index.partition.cells
    if index.router is None or index.router.router is None:
        return members
    return np.concatenate([members[starts[cell] : starts[cell + 1]] for cell in locality_order(index.router)])


def _build_router(points: Points, rows: NDArray[np.float32]) -> CellIndex:
    """An index over the centres. It depends on nothing else, so it need not be stored."""
    centres = Points(rows, SQUARES if points.family in ROUTED_AS_EUCLIDEAN else points.family, points.constants)
    members = row_numbers(len(rows))
    if len(rows) > MAX_FLAT_CENTRES:
        index = build_index(centres, cluster(centres, members, np.random.default_rng(0)))
        sample = rows[evenly_spaced(len(rows), SAMPLE_SIZE)]
        return plan_probes(index, sample, index.exhaustive().nearest(sample, ROUTING_NEIGHBORS), ROUTING_RECALL)
    runs, some = Cells.of_runs(members), rows[evenly_spaced(len(rows), 15)]
    median = np.sort(some, axis=0)[len(some) // 2]
    return _index(centres, replace(runs, centres=np.tile(median, (len(runs.starts) - 1, 1))), None)


def _index(points: Points, partition: Cells, router: CellIndex | None) -> CellIndex:
    if points.function:
        from umapcli.stages.neighbors.custom_scan import CustomScanner

        return CellIndex(partition, CustomScanner(points, partition.cells), router)
    if points.is_sparse:
        return CellIndex(partition, SparseScanner(points, partition.members))
    if partition.centres is not None and points.family is SQUARES and points.rows.shape[1] >= MIN_ROUNDED_COLUMNS:
        panels = DenseScanner.pack(points._replace(family=ROUNDED_SQUARES), partition.cells, partition.centres)
        if _resolves_neighbors(CellIndex(replace(partition, n_probes=1), panels, router), points):
            return CellIndex(partition, panels, router)
        del panels
    no_centres = np.zeros((len(partition.starts) - 1, 0), np.float32)
    return CellIndex(partition, DenseScanner.pack(points, partition.cells, no_centres), router)


def _assign(points: Points, rows: NDArray[np.int32], centres: NDArray[np.float32]) -> Groups:
    router = _build_router(points, centres)

    def nearest_cells(batch: slice) -> NDArray[np.int32]:
        queries = points.rows[rows[batch]]
        cells = router.nearest(queries, 1)[:, 0]
        if (lost := cells < 0).any():  # the router's own cells can be empty
            cells[lost] = router.exhaustive().nearest(queries[lost], 1)[:, 0]
        return cells

    return group_by(np.concatenate(in_batches(nearest_cells, len(rows), centres.shape[1])), len(centres), rows)


def _resolves_neighbors(index: CellIndex, points: Points) -> bool:
    """Rounding blurs neighbours that are very close compared with their distance from the centre."""
    members = index.partition.members
    queries = points.rows[members[evenly_spaced(len(members), 64)]]
    rough = index.shortlist(queries, np.zeros(len(queries), np.int32), 4)
    true = Shortlist.empty(rough.salts, rough.length)
    rescore(points, queries, rough.rows(), true)
    full = rough.rows()[:, -1] >= 0
    error = np.abs(rough.scores()[full] - true.scores()[full]).max(axis=1)
    return bool((error > MAX_ROUNDING_ERROR * true.scores()[full, -1]).sum() <= 0.05 * len(error))
