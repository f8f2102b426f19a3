"""Nearest neighbours in three steps, so that shards can share the first and last: plan, search, complete."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Neighbors, Target
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.numerics.grouping import row_numbers
from umapcli.options.groups import GraphOptions
from umapcli.report import Report, counted
from umapcli.stages import stage_rng
from umapcli.stages.metrics.families import Points
from umapcli.stages.metrics.fitted import MetricSpec, fit_metric
from umapcli.stages.neighbors import cells, duplicates
from umapcli.stages.neighbors import finder as search
from umapcli.stages.neighbors.cells import CellIndex, Cells
from umapcli.stages.neighbors.finder import NeighborFinder
from umapcli.stages.neighbors.plan import SearchPlan, Shard
from umapcli.stages.neighbors.sketch import sketch
from umapcli.stages.prepare import Prepared

# Cells that miss the target by more than this do not suit the user's own metric at all.
MAX_CUSTOM_SHORTFALL = 0.1


@dataclass(frozen=True, eq=False)
class IndexedRows:
    """A plan, with the rows and the index that carry it out."""

    plan: SearchPlan
    points: Points
    index: CellIndex

    @classmethod
    def resume(cls, plan: SearchPlan, raw_matrix: Any, metric: MetricSpec) -> "IndexedRows":
        points = plan.metric.points(plan.metric.transform(plan.preparation.apply(raw_matrix)), metric.function)
        return cls(plan, points, cells.build_index(points, plan.cells))


def plan_search(
    prepared: Prepared,
    target: Target | None,
    metric: MetricSpec,
    options: GraphOptions,
    seed: int,
    report: Report,
) -> IndexedRows:
    (preparation, matrix), rng = prepared, stage_rng(seed, "neighbors")
    space = fit_metric(matrix, metric)
    points = space.points(space.transform(matrix), metric.function)
    prints = duplicates.fingerprints(points)
    labels = None if target is None else np.unique(target.values, return_inverse=True)[1]
    originals = duplicates.originals(points, prints.hashes, labels)
    is_original = originals == row_numbers(len(originals))
    is_void = prints.is_zero & space.definition.zero_is_void
    members, voids = (np.flatnonzero(is_original & mask).astype(np.int32) for mask in (~is_void, is_void))

    finder = NeighborFinder(points, prints.salts, clamp_k(options.n_neighbors, len(originals), report))
    method = _choose_method(points, len(members), options)
    partition = cells.cluster(points, members, rng) if method == "cells" else Cells.of_runs(members)
    index = cells.build_index(points, partition)
    sample = np.sort(rng.choice(members, 0 if method == "exact" else min(len(members), cells.SAMPLE_SIZE), False))
    true_rows, true_scores = finder.truth(index, sample)
    if method == "cells":
        index = cells.plan_probes(index, points.rows[sample], true_rows, options.recall)
        if metric.function and options.knn == "auto":
            reached = search.recall(finder.through(index, sample)[1], true_scores)
            method = "pynndescent" if reached < options.recall - MAX_CUSTOM_SHORTFALL else method
    coarse = CoarseStructure(originals, np.append(cells.locality_order(index), voids), sketch(points))
    truth = sample, space.distances(true_scores)
    return IndexedRows(
        SearchPlan(preparation, space, coarse, index.partition, finder.salts, method, finder.k, *truth), points, index
    )


def search_all(indexed: IndexedRows, recall: float, seed: int, report: Report) -> Neighbors:
    plan = indexed.plan
    rows = share_of(plan, 1, 1)
    neighbors = unfilled(row_numbers(len(plan.salts)), plan.k)
    find(indexed, rows, neighbors, rows, seed, report)
    complete(plan, neighbors, recall, report)
    return neighbors


def search_some(indexed: IndexedRows, rows: NDArray[np.int32], seed: int, report: Report) -> Neighbors:
    """The neighbours of one shard's rows."""
    if indexed.plan.method == "pynndescent":
        raise DataError("pynndescent's search cannot be split. Pass --knn exact, or --pca 50 for cells.")
    neighbors = unfilled(rows, indexed.plan.k)
    find(indexed, rows, neighbors, row_numbers(len(rows)), seed, report)
    return neighbors


def merge_shards(plan: SearchPlan, shards: list[Shard], recall: float, report: Report) -> Neighbors:
    neighbors = unfilled(row_numbers(len(plan.salts)), plan.k)
    for shard in shards:
        neighbors.indices[shard.searched] = shard.neighbors.indices
        neighbors.distances[shard.searched] = shard.neighbors.distances
    complete(plan, neighbors, recall, report)
    return neighbors


def clamp_k(wanted: int, n_rows: int, report: Report) -> int:
    if wanted > n_rows:
        report.note(f"Only {counted(n_rows, 'row')}: n_neighbors is clamped from {wanted} to {n_rows}.")
    return min(wanted, n_rows)


def share_of(plan: SearchPlan, number: int, count: int) -> NDArray[np.int32]:
    """The rows that shard `number` of `count` searches for: a run of whole neighbourhoods."""
    n_members = len(plan.cells.members)
    return plan.coarse.order[n_members * (number - 1) // count : n_members * number // count]


def unfilled(own_rows: NDArray[np.int32], k: int) -> Neighbors:
    """Lists that hold only each row itself."""
    lists = Neighbors(storage.allocate((len(own_rows), k), np.int32), storage.allocate((len(own_rows), k), np.float32))

    def clear(rows: slice) -> None:
        lists.indices[rows], lists.distances[rows] = -1, np.inf
        lists.indices[rows, 0], lists.distances[rows, 0] = own_rows[rows], 0

    storage.each_row_block(clear, lists.indices)
    return lists


def find(
    indexed: IndexedRows, rows: NDArray[np.int32], into: Neighbors, places: NDArray, seed: int, report: Report
) -> None:
    """Write the neighbours of `rows` at `places`."""
    plan = indexed.plan
    finder, candidates = NeighborFinder(indexed.points, plan.salts, plan.k), None
    if plan.method == "pynndescent":
        from umapcli.stages.neighbors import nndescent

        own_seed = int(stage_rng(seed, "pynndescent").integers(2**31))
        candidates = nndescent.candidates(indexed.points, rows, plan.metric.definition.in_pynndescent, plan.k, own_seed)

    def fill(batch: slice) -> None:
        some = rows[batch]
        found, scores = (
            finder.through(indexed.index, some) if candidates is None else finder.among(some, candidates[batch])
        )
        distances = plan.metric.distances(scores)
        into.indices[places[batch], 1:] = np.where(np.isfinite(distances), found, -1)
        into.distances[places[batch], 1:] = distances
        report.advance(len(some) / len(rows))

    if plan.k > 1:
        finder.in_batches(fill, len(rows))


def complete(plan: SearchPlan, neighbors: Neighbors, wanted_recall: float, report: Report) -> None:
    """Measure the recall, and give each copy its original and then the original's neighbours."""
    recall = search.recall(neighbors.distances[plan.sample, 1:], plan.sample_distances)
    if recall < wanted_recall:
        shown = math.floor(recall * 1000) / 1000
        report.warn(
            f"The search reached a recall of {shown}, short of {wanted_recall:g}, within its work cap. "
            "A higher --recall raises the cap, and --knn exact lifts it."
        )
    report.parameters |= {"knn": plan.method, "n_neighbors": plan.k}
    report.diagnostics |= {"knn_recall": round(recall, 4), "knn_recall_sample": len(plan.sample)}
    if plan.method == "cells":
        report.parameters |= {"n_cells": len(plan.cells.starts) - 1, "n_probes": plan.cells.n_probes}

    originals = plan.coarse.originals
    is_tied = originals != row_numbers(len(originals))
    is_tied[np.isin(originals, plan.coarse.order[len(plan.cells.members) :])] = False  # void rows get no edges
    copies = np.flatnonzero(is_tied)
    neighbors.indices[copies, 1:] = neighbors.indices[originals[copies], :-1]
    neighbors.distances[copies, 1:] = neighbors.distances[originals[copies], :-1]


def for_new_rows(indexed: IndexedRows, recall: float, seed: int) -> Cells:
    """pynndescent leaves no index behind, so a model of dense rows gets cells instead."""
    plan, points = indexed.plan, indexed.points
    if plan.method != "pynndescent" or points.is_sparse or points.function:
        return plan.cells if plan.method != "pynndescent" else replace(plan.cells, centres=None)
    index = cells.build_index(points, cells.cluster(points, plan.cells.members, stage_rng(seed, "model")))
    true_rows = NeighborFinder(points, plan.salts, plan.k).truth(index, plan.sample)[0]
    return cells.plan_probes(index, points.rows[plan.sample], true_rows, recall).partition


def _choose_method(points: Points, n_members: int, options: GraphOptions) -> str:
    if options.knn == "cells" and points.is_sparse:
        raise DataError("--knn cells needs dense rows, and these are too many to expand. Pass --pca 50, or --knn auto.")
    if n_members <= options.n_neighbors or (options.knn != "pynndescent" and options.recall == 1):
        return "exact"
    return search.choose_method(points, n_members) if options.knn == "auto" else options.knn
