"""The index of the cell search: k-means cuts the rows into cells, and a query visits its nearest cells.

Finding the nearest cells is itself a search, among the centres, so with many cells the index recurses. A query's
answer never depends on the other queries, which is what lets threads, shards and new rows share this code.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.grouping import Groups, evenly_spaced, group_by, quantile, row_numbers
from umapcli.stages.metrics import families
from umapcli.stages.metrics.families import SQUARES, Points
from umapcli.stages.neighbors.centres import balanced, cell_centres, median_row
from umapcli.stages.neighbors.comparisons import comparison_for
from umapcli.stages.neighbors.scan import RUN_LENGTH, DenseScanner
from umapcli.stages.neighbors.shortlist import EMPTY, ROW_MASK, SCRAMBLE, Shortlist, whole_lanes
from umapcli.stages.neighbors.sparse_scan import SparseScanner
from umapcli.stages.neighbors.visits import CellScanner, Visits
from umapcli.types import Matrix

# A cell of this many rows stays in a core's cache and repays the cost of visiting it.
CELL_SIZE = 256
MIN_CELL_SIZE = 32
TRAINING_ROWS_PER_CELL = 24
TRAINING_ROUNDS = 4

# Up to this many centres, comparing a query with all of them is cheaper than another level.
MAX_FLAT_CENTRES = 1536
# A further level is tuned to find this share of the nearest few centres to each of a sample of rows.
ROUTING_NEIGHBORS = 8
ROUTING_RECALL = 0.95
ROUTING_SAMPLE = 256
MAX_ROUTING_PROBES = 48
# A visit to a cell costs as much as comparing with this many more members.
VISIT_COST = 40
# Euclidean cells serve these families as well as their own would, and are quicker to find.
ROUTED_AS_EUCLIDEAN = (families.ABSOLUTES, families.MAXIMUM, families.POWERS, families.MISMATCHES)

# Without centres, members are scanned in runs of about this many words, and coded from the median of this many rows.
RUN_WORDS = 1 << 16
MEDIAN_ROWS = 15

MIN_BATCH = 16
MAX_BATCH = 4096
MAX_BATCH_WORDS = 1 << 21


@dataclass(frozen=True, eq=False)
class Cells:
    """All that must be stored to build an index again. Without centres it stands for an exact search.

    A member's slot is its position in `members`.
    """

    starts: NDArray[np.int64]  # cell c is members[starts[c]:starts[c + 1]]
    members: NDArray[np.int32]
    centres: NDArray[np.float32] | None = None
    n_probes: int = 1  # for a query from outside

    @classmethod
    def of_runs(cls, members: NDArray[np.int32], size: int = CELL_SIZE) -> Cells:
        """The members as they come, cut into cells of even size."""
        return cls(np.append(np.arange(0, len(members), size), len(members)), members)

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def groups(self) -> Groups:
        return Groups(self.starts, self.members)

    def slots(self, n_rows: int) -> NDArray[np.int32]:
        """Of each row; -1 if it is not a member."""
        slots = np.full(n_rows, -1, np.int32)
        slots[self.members] = row_numbers(len(self.members))
        return slots


@dataclass(frozen=True, eq=False)
class CellIndex:
    cells: Cells
    scanner: CellScanner
    router: CellIndex | None = None  # over the centres; without one, every query sees every cell

    def shortlist(self, matrix: Matrix, rows: NDArray[np.int32], salts: NDArray[np.int32], length: int) -> Shortlist:
        """For those rows of the matrix, each with its salt."""
        best = Shortlist.empty(salts, length)
        if self.router is None:
            self.scanner.scan(matrix, Visits.everywhere(rows, self.cells.count), best)
            return best
        probes = self.router.shortlist(matrix, rows, salts, self.cells.n_probes).rows()
        # The nearest cell comes first, so that most later candidates are turned away.
        for probed in (probes[:, :1], probes[:, 1:]):
            self.scanner.scan(matrix, Visits.of_probes(rows, probed, self.cells.count), best)
        return best

    def nearest(self, matrix: Matrix, rows: NDArray[np.int32], count: int) -> Shortlist:
        """Each row breaks ties in its own way, so no cell gets them all."""
        return self.shortlist(matrix, rows, rows * np.int32(SCRAMBLE) & ROW_MASK, count)


class Routes(NamedTuple):
    """Each row's nearest cells, the first of which is its home."""

    cells: NDArray[np.int32]  # -1 where there are too few
    scores: NDArray[np.float32]  # from the row to their centres

    def take(self, rows: NDArray[np.integer], width: int | None = None) -> Routes:
        return Routes(self.cells.take(rows, axis=0)[:, :width], self.scores.take(rows, axis=0)[:, :width])


def in_batches[Result](function: Callable[[slice], Result], count: int, width: int) -> list[Result]:
    """Call on all threads with runs of queries: long, so that queries share cells, yet enough to go round."""
    longest = max(MIN_BATCH, min(MAX_BATCH, MAX_BATCH_WORDS // width))
    n_threads = parallel.thread_count()
    n_batches = max(1, math.ceil(count / longest / n_threads)) * n_threads
    return parallel.each_block(function, count, max(MIN_BATCH, math.ceil(count / n_batches)))


def train_centres(points: Points, members: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.float32]:
    """A few rounds of k-means on a sample. Centres that lie close together come close in the order too."""
    cell_size = min(CELL_SIZE, max(MIN_CELL_SIZE, math.isqrt(len(members))))
    n_cells = max(1, len(members) // cell_size)
    training = rng.choice(members, min(len(members), n_cells * TRAINING_ROWS_PER_CELL), replace=False)
    centres = points.rows[training[:n_cells]]
    training.sort()
    for _ in range(TRAINING_ROUNDS):
        homes = route(build_router(points, centres), points, training, n_probes=1).cells[:, 0]
        centres = cell_centres(points, balanced(points, group_by(homes, len(centres), training), rng))
    return centres[build_router(points, centres).cells.members]


def route(router: CellIndex, points: Points, rows: NDArray[np.int32], n_probes: int) -> Routes:
    shape = (len(rows), n_probes)
    routes = Routes(storage.allocate(shape, np.int32), storage.allocate(shape, np.float32))

    def fill(batch: slice) -> None:
        found = router.nearest(points.rows, rows[batch], n_probes)
        is_lost = found.keys[:, 0] == EMPTY  # the router's own cells can be empty
        if is_lost.any():
            unrouted = replace(router, router=None)
            found.keys[is_lost] = unrouted.nearest(points.rows, rows[batch][is_lost], n_probes).keys
        routes.cells[batch] = found.rows()
        routes.scores[batch] = found.scores()

    in_batches(fill, len(rows), points.words_per_row + 2 * whole_lanes(n_probes))
    return routes


def build_index(points: Points, cells: Cells) -> CellIndex:
    if cells.centres is None:
        return _flat_index(points, cells.members, is_exact=True)
    return CellIndex(cells, scanner_of(points, cells.groups, cells.centres), build_router(points, cells.centres))


def build_router(points: Points, centres: NDArray[np.float32]) -> CellIndex:
    """An index over the centres. It depends on them and the points alone, so it need not be stored."""
    family = SQUARES if points.family in ROUTED_AS_EUCLIDEAN else points.family
    as_points = Points(centres, family, points.constants)
    members = row_numbers(len(centres))
    flat = _flat_index(as_points, members, is_exact=False)
    if len(centres) <= MAX_FLAT_CENTRES:
        return flat

    upper_centres = train_centres(as_points, members, np.random.default_rng(0))
    upper_router = build_router(as_points, upper_centres)
    homes = route(upper_router, as_points, members, n_probes=1).cells[:, 0]
    groups = group_by(homes, len(upper_centres), members)
    sample = evenly_spaced(len(points.rows), ROUTING_SAMPLE).astype(np.int32)
    wanted_cells = homes[flat.nearest(points.rows, sample, ROUTING_NEIGHBORS).rows()]
    most_probes = min(MAX_ROUTING_PROBES, len(upper_centres))
    ranks = probe_ranks(upper_router.nearest(points.rows, sample, most_probes).rows(), wanted_cells)
    n_probes = min(probes_needed(ranks, ROUTING_RECALL), most_probes)
    if n_probes * (len(centres) / len(upper_centres) + VISIT_COST) > len(centres):
        return _flat_index(as_points, groups.members, is_exact=False)
    cells = Cells(groups.starts, groups.members, upper_centres, n_probes)
    return CellIndex(cells, scanner_of(as_points, groups, upper_centres), upper_router)


def probes_needed(ranks: NDArray[np.int64], share: float) -> int:
    """To reach that share of the wanted cells, given their `probe_ranks`."""
    return int(quantile(ranks, share)) + 1


def probe_ranks(probes: NDArray[np.int32], wanted: NDArray[np.int32]) -> NDArray[np.int64]:
    """Where each of a row's `wanted` cells comes among its probes; one past the last if it does not."""
    matches = probes[..., None, :] == wanted[..., None]
    return np.where(matches.any(axis=-1), matches.argmax(axis=-1), probes.shape[-1])


def scanner_of(points: Points, cells: Groups, origins: NDArray[np.float32], is_exact: bool = False) -> CellScanner:
    if points.function:
        from umapcli.stages.neighbors.custom_scan import CustomScanner

        return CustomScanner(points, cells)
    return DenseScanner.pack(points, cells, origins, is_exact)


def _flat_index(points: Points, members: NDArray[np.int32], is_exact: bool) -> CellIndex:
    if points.is_sparse:
        return CellIndex(Cells.of_runs(members), SparseScanner.of(points, members))
    n_words = comparison_for(points).packing(points.rows.shape[1]).n_words
    n_runs = math.ceil(len(members) / min(max(RUN_WORDS // n_words, CELL_SIZE), RUN_LENGTH))
    runs = Cells.of_runs(members, size=math.ceil(len(members) / n_runs) if n_runs else 1)
    median = median_row(points.rows, MEDIAN_ROWS)
    return CellIndex(runs, scanner_of(points, runs.groups, np.tile(median, (runs.count, 1)), is_exact))
