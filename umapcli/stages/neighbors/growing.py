"""Adding rows to a finished search.

The new rows are searched for, and the old learn of them from their lists. If many are new, all are searched for again.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Neighbors
from umapcli.numerics import storage
from umapcli.numerics.grouping import group_by, row_numbers
from umapcli.options.groups import GraphOptions
from umapcli.stages.metrics.families import Points
from umapcli.stages.metrics.fitted import FittedMetric
from umapcli.stages.neighbors import cells, tuning
from umapcli.stages.neighbors.cells import Cells
from umapcli.stages.neighbors.finder import NeighborFinder, choose_method
from umapcli.stages.neighbors.lists import fill_in_copies, unfilled
from umapcli.stages.neighbors.planning import triage_of
from umapcli.stages.neighbors.shortlist import Shortlist, offer_scores

# An old row may count a new one among its nearest without being among that one's, so new rows look this much further.
REACH = 2
# That still misses some. With more new rows than this share of the old, the old are searched for again.
MAX_TOLD_SHARE = 0.4
# The cells are made anew once a row's own has this many times their usual size, on average.
MAX_CROWDING = 3


class Searched(NamedTuple):
    cells: Cells
    neighbors: Neighbors


class Grown(NamedTuple):
    cells: Cells
    neighbors: Neighbors
    coarse: CoarseStructure


def grow(points: Points, metric: FittedMetric, old: Searched, options: GraphOptions, rng: np.random.Generator) -> Grown:
    """`points` are the old rows, followed by the new."""
    n_old = len(old.neighbors.indices)
    triage = triage_of(points, metric, target=None)
    triage.originals[old.cells.members] = old.cells.members  # a target may have kept equal rows apart
    added = triage.members[triage.members >= n_old]
    k = min(options.n_neighbors, len(triage.originals))
    finder = NeighborFinder(points, triage.salts, k)
    grown = _with_members(old.cells, added, finder, options, rng)

    neighbors = unfilled(row_numbers(len(triage.originals)), k)
    storage.copy_rows(old.neighbors.indices, neighbors.indices[:, : old.neighbors.k])
    storage.copy_rows(old.neighbors.distances, neighbors.distances[:, : old.neighbors.k])
    if len(added):
        is_sought = (grown.members >= n_old) | (len(added) > MAX_TOLD_SHARE * n_old)
        sought = grown.members[is_sought]  # cell by cell, so that a batch shares its visits
        found = replace(finder, k=REACH * k).through_each(cells.build_index(points, grown), sought)
        distances = storage.map_rows(metric.distances, found.scores)
        rows = np.where(np.isfinite(distances), found.rows, np.int32(-1))
        neighbors.indices[sought, 1:] = rows[:, : k - 1]
        neighbors.distances[sought, 1:] = distances[:, : k - 1]
        if not is_sought.all():
            _tell_old_rows(neighbors, sought, np.where(rows < n_old, rows, np.int32(-1)), distances, triage.salts)
    coarse = CoarseStructure(triage.originals, order=np.append(grown.members, triage.voids))
    fill_in_copies(neighbors, triage.originals, triage.voids)
    return Grown(grown, neighbors, coarse)


def _with_members(
    old: Cells, added: NDArray[np.int32], finder: NeighborFinder, options: GraphOptions, rng: np.random.Generator
) -> Cells:
    """Each goes to its nearest cell. A search that was exact only because it was small gets cells in its turn."""
    points = finder.points
    members = np.append(old.members, added)
    if old.centres is None:
        methods = [choose_method(points, count) for count in (len(old.members), len(members))]
        if methods != ["exact", "cells"] or points.function or options.recall == 1:
            return Cells.of_runs(members)
    elif len(added) == 0:
        return old
    else:
        homes = cells.route(cells.build_router(points, old.centres), points, added, n_probes=1).cells[:, 0]
        groups = group_by(np.append(row_numbers(old.count).repeat(old.groups.sizes), homes), old.count, members)
        if np.square(groups.sizes).sum() <= MAX_CROWDING * cells.CELL_SIZE * len(members):
            return replace(old, starts=groups.starts, members=groups.members)
    return tuning.tune(finder, np.sort(members), tuning.Aim(options.wanted_recall), rng).join.cells


def _tell_old_rows(
    neighbors: Neighbors,
    added: NDArray[np.int32],
    found: NDArray[np.int32],
    distances: NDArray[np.float32],
    salts: NDArray[np.int32],
) -> None:
    """`found` has the old rows near each added one, and -1 in the other places."""
    radii = np.ascontiguousarray(neighbors.distances[:, -1])
    is_nearer = (found >= 0) & (distances < radii[found])
    told = found[is_nearer]
    news = added.repeat(is_nearer.sum(axis=1))[:, None]
    gaps = distances[is_nearer][:, None]
    by_row = group_by(told, len(radii), row_numbers(len(told)))
    changed = np.flatnonzero(by_row.sizes)

    def merge(batch: slice) -> None:
        rows = changed[batch]
        queries = row_numbers(len(rows))
        best = Shortlist.empty(salts[rows], neighbors.k - 1)
        own_rows = np.ascontiguousarray(neighbors.indices.take(rows, axis=0)[:, 1:])
        own_distances = np.ascontiguousarray(neighbors.distances.take(rows, axis=0)[:, 1:])
        offer_scores(best, queries, own_rows, own_distances)
        offers = by_row.members[by_row.starts[rows[0]] : by_row.starts[rows[-1] + 1]]
        offer_scores(best, queries.repeat(by_row.starts[rows + 1] - by_row.starts[rows]), news[offers], gaps[offers])
        neighbors.indices[rows, 1:] = best.rows()
        neighbors.distances[rows, 1:] = best.scores()

    cells.in_batches(merge, len(changed), 4 * neighbors.k)
