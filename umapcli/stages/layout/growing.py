"""Making room in a finished layout for further rows.

First the new rows that are mostly tied to each other find places as whole groups, among fixed old rows. Then all new
rows settle. Last, all rows take the coolest steps together, which sorts near neighbours and moves no group.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import coarsening
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import group_by, group_means, offsets, row_numbers
from umapcli.options.groups import LayoutOptions
from umapcli.stages import stage_rng
from umapcli.stages.layout import sampling, strays
from umapcli.stages.layout.descent import Descent
from umapcli.stages.layout.filling import filled_in
from umapcli.stages.layout.optimiser import JITTER, n_coarse_steps
from umapcli.stages.layout.plan import LayoutPlan, plan_layout
from umapcli.stages.layout.stepping import Steps

# A new row is of a new kind if more than this share of its degree leads to other new rows.
MIN_INNER_SHARE = 0.5
# Where in the schedule all new rows join in, and where all rows do.
NEW_PROGRESS = 0.35
ALL_PROGRESS = 0.8
# The last steps are fewer if under this share of the rows is new, but make at least this many moves of a vertex.
FULL_SHARE = 0.2
MIN_MOVES = 10_000_000


class Growth(NamedTuple):
    """A graph, some of whose vertices have their places already."""

    edges: Csr
    coordinates: NDArray[np.float32]  # of each vertex; those of the new ones mean nothing
    is_new: NDArray[np.bool_]
    moves_old: bool


def lay_out_new(growth: Growth, options: LayoutOptions, seed: int) -> NDArray[np.float32]:
    """The coordinates of all vertices. New ones without edges are set aside."""
    has_edges = np.diff(growth.edges.indptr) > 0
    new = np.flatnonzero(growth.is_new & has_edges).astype(np.int32)
    values = growth.coordinates.copy()
    if len(new):
        spread = np.float32(options.spread)
        start = filled_in(growth.edges, values / spread, new)
        plan = plan_layout(len(values), options, values.shape[1])
        mover = _Mover(growth.edges, start, plan, seed)
        if plan.n_steps:
            mover.place(new)
        if plan.n_steps and growth.moves_old:
            mover.sort_all(share_new=len(new) / len(values))
            np.multiply(mover.positions, spread, out=values, where=has_edges[:, None])
        placed = mover.positions[new]
        strays.draw_in(placed, among=mover.positions)
        values[new] = placed * spread
    isolated = growth.is_new & ~has_edges
    if isolated.any():
        values[isolated] = strays.line_beside(values[has_edges], int(np.count_nonzero(isolated)))
    return values


class _Mover:
    """Positions are in units of `spread`."""

    def __init__(self, edges: Csr, positions: NDArray[np.float32], plan: LayoutPlan, seed: int) -> None:
        self.positions = positions
        self._edges = edges
        self._degrees = edges.row_totals()
        self._plan = plan
        self._rng = stage_rng(seed, "update")
        self._queue = self._rng.permutation(row_numbers(len(positions)))

    def place(self, new: NDArray[np.int32]) -> None:
        plan = self._plan
        novel = new[self._edges_among(new).row_totals() > MIN_INNER_SHARE * self._degrees[new]]
        if len(novel):
            groupings = [row_numbers(len(novel))]
            for level in coarsening.levels_of(self._edges_among(novel), self._degrees[novel])[1:]:
                groupings.append(level.parents[groupings[-1]])
            for groups in reversed(groupings[1:] or groupings):
                n_steps = n_coarse_steps(plan, int(groups.max()) + 1)
                self._move(novel, groups, plan.schedule.coarse_steps(n_steps, plan.curve))
        self._move(new, row_numbers(len(new)), self._steps_from(NEW_PROGRESS))

    def sort_all(self, share_new: float) -> None:
        n_vertices, n_dimensions = self.positions.shape
        ties = sampling.Ties.of(self._edges, self._degrees, identities=row_numbers(n_vertices))
        negatives = sampling.pooled(self._queue, n_vertices, n_dimensions)
        effort = max(share_new / FULL_SHARE, MIN_MOVES / (n_vertices * self._plan.n_steps * (1 - ALL_PROGRESS)))
        steps = self._steps_from(ALL_PROGRESS, effort=min(effort, 1))
        descent = Descent(self.positions, ties, negatives, self._plan.curve, steps, self._rng)
        descent.step_until(descent.n_steps)
        self.positions = descent.positions

    def _steps_from(self, progress: float, effort: float = 1) -> Steps:
        count = math.ceil(self._plan.n_steps * (1 - progress) * effort)
        return self._plan.schedule.steps(progress + (1 - progress) * np.arange(count) / count, self._plan.curve)

    def _edges_among(self, vertices: NDArray[np.int32]) -> Csr:
        """Numbered by their places in that list."""
        numbers = np.full(len(self.positions), -1, np.int32)
        numbers[vertices] = row_numbers(len(vertices))
        own = self._edges.take(vertices)
        ends = numbers[own.indices]
        is_inner = ends >= 0
        return Csr(offsets(is_inner)[own.indptr], ends[is_inner], own.data[is_inner])

    def _move(self, vertices: NDArray[np.int32], groups: NDArray[np.int32], steps: Steps) -> None:
        """Each group of those vertices moves as one, among all the others, which stay."""
        n_fixed, n_dimensions = self.positions.shape
        n_groups = int(groups.max()) + 1
        members = group_by(groups, n_groups, vertices)
        numbers = row_numbers(n_fixed)
        numbers[vertices] = n_fixed + groups
        own = self._edges.take(members.members)
        edges = Csr(own.indptr[members.starts], numbers[own.indices], own.data)

        start = group_means(self.positions, members)
        start += self._rng.random(start.shape, np.float32) * np.float32(JITTER)
        ties = sampling.Ties.of(edges, edges.row_totals(), identities=row_numbers(n_groups))
        negatives = sampling.pooled(numbers[self._queue], n_fixed, n_dimensions)
        descent = Descent(start, ties, negatives, self._plan.curve, steps, self._rng, fixed=self.positions)
        descent.step_until(descent.n_steps)
        self.positions[vertices] = descent.positions[groups]
