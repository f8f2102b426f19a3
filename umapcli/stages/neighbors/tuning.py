"""Planning a cell search: making the cells, and reading off a sample how many each row must visit.

Work is counted for each row, in words compared. Its cap does not depend on the number of rows, so neither does the
time that a row takes.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.grouping import group_by, quantile, row_numbers
from umapcli.stages.metrics.families import Points
from umapcli.stages.neighbors import cells, join, probing
from umapcli.stages.neighbors.cells import CellIndex, Cells, probe_ranks, probes_needed
from umapcli.stages.neighbors.comparisons import comparison_for
from umapcli.stages.neighbors.finder import NeighborFinder
from umapcli.stages.neighbors.join import Join, Sample
from umapcli.stages.neighbors.shortlist import whole_lanes

# The rows that choose the probes, and those on which the recall is then measured, to about half a percent.
TUNING_ROWS = 160
HELD_OUT_ROWS = 256
# The search aims to miss this share of what the recall allows, which covers the sample's error. It is refined
# while it misses more than the second.
MISS_MARGIN = 0.5
REFINED_MARGIN = 0.7
# A pass of refinement is expected to leave this share of the neighbours that the scan missed.
LEFT_BY_REFINEMENT = 0.5
# In few dimensions one cell holds nearly all neighbours, yet the few that it lacks are what joins it to the next.
MIN_PROBES = 4
# Rows are routed to this many cells before it is known how many they need.
USUAL_PROBES = 16
# They are routed again only if they need this many times more.
REROUTING_FACTOR = 1.25
# As far as its route goes, a row may make at least this many times the mean number of probes.
HEADROOM = 1.25

# Besides its words, comparing a pair costs as much as this many. A pass costs two probes, and this many words a pair.
PAIR_OVERHEAD = 15
PASS_PROBES = 2
PASS_OVERHEAD = 150
# The work cap: so many words against each member of a cell, but at least so many probes.
CAP_WORDS = 600
MIN_CAP_PROBES = 15
# Large cells draw more visitors, so the cell that is visited is larger than the mean, usually by less than this.
USUAL_CROWDING = 1.5
# A recall that the user asks for raises the cap this much, and further as the share that may be missed falls from
# the first of these to the second.
ASKED_FACTOR = 8
USUAL_MISS_SHARE = 0.05
MIN_MISS_SHARE = 1e-3
# A new row is found by no other and is not refined, so it may visit this many times as many cells.
NEW_ROW_FACTOR = 3


class Aim(NamedTuple):
    recall: float
    is_asked: bool = False

    @property
    def goal(self) -> float:
        return 1 - (1 - self.recall) * MISS_MARGIN

    @property
    def cap_factor(self) -> float:
        rarity = USUAL_MISS_SHARE / max(1 - self.recall, MIN_MISS_SHARE)
        return ASKED_FACTOR * max(1, rarity) if self.is_asked else 1


class Tuned(NamedTuple):
    join: Join
    held_out: Sample
    scan_recall: float  # of the tuning rows, before any refinement


class _Budget(NamedTuple):
    """In probes."""

    cap: float
    pass_cost: float

    @classmethod
    def of(cls, points: Points, aim: Aim, sizes: NDArray[np.int64], visited: NDArray[np.int32]) -> _Budget:
        """`visited` are typical cells to visit. A visit to a small or a crowded one counts for less or more."""
        usual_size = max(sizes.mean(), sizes[visited[visited >= 0]].mean() / USUAL_CROWDING)
        probe_cost = comparison_for(points).packing(points.rows.shape[1]).n_words + PAIR_OVERHEAD
        cap = max(MIN_CAP_PROBES, CAP_WORDS / probe_cost) * aim.cap_factor * cells.CELL_SIZE / usual_size
        return cls(cap, pass_cost=PASS_PROBES + PASS_OVERHEAD / probe_cost)

    def probes_for(self, efforts: NDArray[np.float64], goal: float) -> float:
        """Enough for the scan alone, unless fewer and a pass of refinement cost less."""
        alone = quantile(efforts, goal)
        before_a_pass = min(quantile(efforts, 1 - (1 - goal) / LEFT_BY_REFINEMENT), self.cap - self.pass_cost)
        return max(alone if alone <= before_a_pass + self.pass_cost else before_a_pass, MIN_PROBES)


class _Reach(NamedTuple):
    """What it takes for each of some rows to meet each of its true neighbours."""

    ranks: NDArray[np.int64]  # of the neighbour's cell in the row's route
    efforts: NDArray[np.float64]  # the mean number of probes at which either visits the other's cell


def tune(finder: NeighborFinder, members: NDArray[np.int32], aim: Aim, rng: np.random.Generator) -> Tuned:
    points = finder.points
    centres = cells.train_centres(points, members, rng)
    router = cells.build_router(points, centres)
    routes = cells.route(router, points, members, USUAL_PROBES)
    homes = storage.map_rows(lambda block: block[:, 0], routes.cells)
    by_home = group_by(homes, len(centres), row_numbers(len(members)))
    grouped = Cells(by_home.starts, members[by_home.members], centres)

    slots = draw_slots(len(members), TUNING_ROWS + HELD_OUT_ROWS, rng)
    truth = join.true_neighbors(finder, grouped, slots)
    n_tuning = max(1, len(slots) * TUNING_ROWS // (TUNING_ROWS + HELD_OUT_ROWS))
    budget = _Budget.of(points, aim, by_home.sizes, visited=routes.cells[by_home.members[slots]])
    most_probes = min(max(int(NEW_ROW_FACTOR * budget.cap), USUAL_PROBES), len(centres))
    reach = _reach(router, points, grouped.members[slots[:n_tuning]], truth.rows[:n_tuning], most_probes)
    n_probes = min(budget.probes_for(reach.efforts, aim.goal), len(centres))
    n_new_row_probes = min(max(probes_needed(reach.ranks, aim.goal), MIN_PROBES), most_probes)

    width = whole_lanes(math.ceil(HEADROOM * n_probes))
    if n_probes > REROUTING_FACTOR * USUAL_PROBES:
        routes = cells.route(router, points, members, width)
    planned = Join(
        cells=replace(grouped, n_probes=n_new_row_probes),
        probes=probing.probes_of(routes, by_home.members, n_probes, min(width, routes.cells.shape[1])),
        tuning=Sample(slots[:n_tuning], truth.scores[:n_tuning]),
        goal=1 - (1 - aim.recall) * REFINED_MARGIN,
        max_passes=max(int((budget.cap - n_probes) / budget.pass_cost), 1),
    )
    held_out = Sample(slots[n_tuning:], truth.scores[n_tuning:])
    return Tuned(planned, held_out, scan_recall=float((reach.efforts <= n_probes).mean()))


def draw_slots(n_members: int, at_most: int, rng: np.random.Generator) -> NDArray[np.int32]:
    return rng.choice(n_members, min(n_members, at_most), replace=False).astype(np.int32)


def _reach(
    router: CellIndex, points: Points, rows: NDArray[np.int32], neighbors: NDArray[np.int32], n_probes: int
) -> _Reach:
    is_present = neighbors >= 0
    others, positions = np.unique(neighbors[is_present], return_inverse=True)
    typical = cells.route(router, points, rows, n_probes)
    ours = typical.take(np.nonzero(is_present)[0])
    theirs = cells.route(router, points, others, n_probes).take(positions)
    outward = probe_ranks(ours.cells, theirs.cells[:, :1])[:, 0]
    inward = probe_ranks(theirs.cells, ours.cells[:, :1])[:, 0]
    efforts = np.minimum(probing.efforts_of(ours, outward, typical), probing.efforts_of(theirs, inward, typical))
    return _Reach(outward, efforts)
