"""Carrying out a search plan, whole or in shards."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Neighbors
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.numerics.grouping import row_numbers
from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.metrics.families import Points
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.neighbors import cells, join, refinement
from umapcli.stages.neighbors.finder import ScoredRows, first_of, recall_of, shortlist_length
from umapcli.stages.neighbors.join import Share
from umapcli.stages.neighbors.lists import fill_in_copies, unfilled
from umapcli.stages.neighbors.plan import Candidates, SearchPlan, Shard
from umapcli.stages.neighbors.planning import IndexedRows
from umapcli.stages.neighbors.shortlist import Shortlist, offer_scores


def search_all(indexed: IndexedRows, seed: int, report: Report) -> Neighbors:
    return _complete(indexed.plan, indexed.points, _propose(indexed, Share(), seed, report), report)


def search_some(indexed: IndexedRows, share: Share, seed: int, report: Report) -> Candidates:
    if indexed.plan.method == "pynndescent":
        raise DataError("pynndescent's search cannot be split. Pass --knn exact, or --pca 50 for cells.")
    best = _propose(indexed, share, seed, report)
    slots = best.filled()
    return Candidates(slots, storage.map_rows(best.rows, slots), storage.map_rows(best.scores, slots))


def points_for_merging(indexed: IndexedRows, share: Share) -> NDArray[np.float32] | None:
    rows = indexed.points.rows
    return rows[share.of(rows.shape[0])] if indexed.plan.method == "cells" else None


def merge_shards(plan: SearchPlan, shards: list[Shard], metric: MetricSpec, report: Report) -> Neighbors:
    """Empties the list of shards."""
    best = _empty_lists(plan)
    centres = plan.join.cells.centres
    n_rows = len(plan.salts)
    rows = storage.allocate((n_rows, 0 if centres is None else centres.shape[1]), np.float32)
    while shards:
        shard = shards.pop()
        _offer_all(best, shard.candidates)
        if shard.points is not None:
            rows[Share(shard.number, shard.count).of(n_rows)] = shard.points
    return _complete(plan, plan.metric.points(rows, metric.function), best, report)


def _empty_lists(plan: SearchPlan) -> Shortlist:
    return Shortlist.empty(plan.salts[plan.join.cells.members], shortlist_length(plan.k - 1))


def _offer_all(best: Shortlist, found: Candidates) -> None:
    storage.each_row_block(
        lambda part: offer_scores(best, found.slots[part], found.rows[part], found.scores[part]), found.rows
    )


def _propose(indexed: IndexedRows, share: Share, seed: int, report: Report) -> Shortlist:
    """Each slot's best candidates from a share of the work."""
    plan = indexed.plan
    best = _empty_lists(plan)
    if plan.method == "cells":
        join.scan(indexed.points, plan.join, best, share, report)
    elif plan.k > 1:
        _propose_row_by_row(indexed, best, share, seed, report)
    return best


def _propose_row_by_row(indexed: IndexedRows, best: Shortlist, share: Share, seed: int, report: Report) -> None:
    finder = indexed.finder
    members = indexed.plan.join.cells.members
    slots = row_numbers(len(members))[share.of(len(members))]
    find = _way_to_find(indexed, seed)

    def fill(batch: slice) -> None:
        nearest = find(slots[batch])
        offer_scores(best, slots[batch], nearest.rows, nearest.scores)
        report.advance(len(nearest.rows) / len(slots))

    finder.in_batches(fill, len(slots))


def _way_to_find(indexed: IndexedRows, seed: int) -> Callable[[NDArray[np.int32]], ScoredRows]:
    """From some slots to their neighbours."""
    plan = indexed.plan
    members = plan.join.cells.members
    if plan.method == "exact":
        index = cells.build_index(indexed.points, plan.join.cells)
        return lambda slots: indexed.finder.through(index, members[slots])

    from umapcli.stages.neighbors import nndescent

    own_seed = int(stage_rng(seed, "pynndescent").integers(2**31))
    found = nndescent.candidates(indexed.points, members, plan.metric.definition.in_pynndescent, plan.k, own_seed)
    return lambda slots: indexed.finder.among(members[slots], found[slots])


def _complete(plan: SearchPlan, points: Points, best: Shortlist, report: Report) -> Neighbors:
    report.parameters |= {"knn": plan.method, "n_neighbors": plan.k}
    if plan.method == "cells":
        n_passes = refinement.settle(points, plan.join, best)
        report.parameters |= {
            "n_cells": plan.join.cells.count,
            "n_probes": plan.join.n_probes,
            "n_refinements": n_passes,
        }
    neighbors = _as_neighbors(plan, best)
    _report_recall(plan, neighbors, report)
    fill_in_copies(neighbors, plan.coarse.originals, voids=plan.coarse.order[len(plan.join.cells.members) :])
    return neighbors


def _as_neighbors(plan: SearchPlan, best: Shortlist) -> Neighbors:
    members = plan.join.cells.members
    neighbors = unfilled(row_numbers(len(plan.salts)), plan.k)

    def fill(slots: slice) -> None:
        nearest = first_of(best, slots, plan.k - 1)
        distances = plan.metric.distances(nearest.scores)
        neighbors.indices[members[slots], 1:] = np.where(np.isfinite(distances), nearest.rows, -1)
        neighbors.distances[members[slots], 1:] = distances

    cells.in_batches(fill, len(members), 4 * plan.k)
    return neighbors


def _report_recall(plan: SearchPlan, neighbors: Neighbors, report: Report) -> None:
    rows = plan.join.cells.members[plan.held_out.slots]
    recall = recall_of(neighbors.distances[rows, 1:], plan.metric.distances(plan.held_out.scores))
    if recall < plan.recall:
        rounded_down = math.floor(recall * 1000) / 1000
        report.warn(
            f"The search reached a recall of {rounded_down}, short of {plan.recall:g}, within its work cap. "
            "Giving --recall raises the cap, the more the higher it is, and --knn exact lifts it."
        )
    report.diagnostics |= {"knn_recall": round(recall, 4), "knn_recall_sample": len(rows)}
