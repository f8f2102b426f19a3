"""Nearest neighbours in three steps, so that shards can share the first and last: plan, search, complete."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Neighbors, Outline, Plan, Target
from umapcli.errors import DataError
from umapcli.numerics import cells, duplicates, search, storage
from umapcli.numerics.cells import Index, Partition
from umapcli.numerics.families import Points
from umapcli.numerics.grouping import positions
from umapcli.numerics.preprocessing import Preparation
from umapcli.numerics.search import Search
from umapcli.numerics.sketch import sketch
from umapcli.numerics.space import MetricChoice, fit_space
from umapcli.options.groups import GraphOptions
from umapcli.report import Report, counted
from umapcli.stages import stage_rng

# Cells that miss the target by more than this do not suit the user's own metric at all.
MAX_CUSTOM_SHORTFALL = 0.1


@dataclass(frozen=True, eq=False)
class Searcher:
    """A plan, with the rows and the index that carry it out."""

    plan: Plan
    points: Points
    index: Index

    @classmethod
    def resume(cls, plan: Plan, raw_matrix: Any, metric: MetricChoice) -> "Searcher":
        points = plan.space.points(plan.space.transform(plan.preparation.apply(raw_matrix)), metric.function)
        return cls(plan, points, cells.build_index(points, plan.partition))


def plan_search(
    prepared: tuple[Preparation, Any],
    target: Target | None,
    metric: MetricChoice,
    options: GraphOptions,
    seed: int,
    report: Report,
) -> Searcher:
    (preparation, matrix), rng = prepared, stage_rng(seed, "neighbors")
    space = fit_space(matrix, metric)
    points = space.points(space.transform(matrix), metric.function)
    prints = duplicates.fingerprints(points)
    labels = None if target is None else np.unique(target.values, return_inverse=True)[1]
    originals = duplicates.originals(points, prints.hashes, labels)
    is_original = originals == positions(len(originals))
    is_void = prints.is_zero & space.definition.zero_is_void
    members, voids = (np.flatnonzero(is_original & mask).astype(np.int32) for mask in (~is_void, is_void))

    finder = Search(points, prints.salts, clamp_k(options.n_neighbors, len(originals), report))
    method = _choose_method(points, len(members), options)
    partition = cells.cluster(points, members, rng) if method == "cells" else Partition.of_runs(members)
    index = cells.build_index(points, partition)
    sample = np.sort(rng.choice(members, 0 if method == "exact" else min(len(members), cells.SAMPLE_SIZE), False))
    true_rows, true_scores = finder.truth(index, sample)
    if method == "cells":
        index = cells.plan_probes(index, points.rows[sample], true_rows, options.recall)
        if metric.function and options.knn == "auto":
            reached = search.recall(finder.through(index, sample)[1], true_scores)
            method = "pynndescent" if reached < options.recall - MAX_CUSTOM_SHORTFALL else method
    outline = Outline(originals, np.append(cells.locality_order(index), voids), sketch(points))
    truth = sample, space.distances(true_scores)
    return Searcher(
        Plan(preparation, space, outline, index.partition, finder.salts, method, finder.k, *truth), points, index
    )


def clamp_k(wanted: int, n_rows: int, report: Report) -> int:
    if wanted > n_rows:
        report.note(f"Only {counted(n_rows, 'row')}: n_neighbors is clamped from {wanted} to {n_rows}.")
    return min(wanted, n_rows)


def share_of(plan: Plan, number: int, count: int) -> NDArray[np.int32]:
    """The rows that shard `number` of `count` searches for: a run of whole neighbourhoods."""
    n_members = len(plan.partition.members)
    return plan.outline.order[n_members * (number - 1) // count : n_members * number // count]


def unfilled(own_rows: NDArray[np.int32], k: int) -> Neighbors:
    """Lists that hold only each row itself."""
    lists = Neighbors(storage.allocate((len(own_rows), k), np.int32), storage.allocate((len(own_rows), k), np.float32))

    def clear(rows: slice) -> None:
        lists.indices[rows], lists.distances[rows] = -1, np.inf
        lists.indices[rows, 0], lists.distances[rows, 0] = own_rows[rows], 0

    storage.each_row_block(clear, lists.indices)
    return lists


def find(
    searcher: Searcher, rows: NDArray[np.int32], into: Neighbors, places: NDArray, seed: int, report: Report
) -> None:
    """Write the neighbours of `rows` at `places`."""
    plan = searcher.plan
    finder, candidates = Search(searcher.points, plan.salts, plan.k), None
    if plan.method == "pynndescent":
        from umapcli.numerics import nndescent

        own_seed = int(stage_rng(seed, "pynndescent").integers(2**31))
        candidates = nndescent.candidates(searcher.points, rows, plan.space.definition.in_pynndescent, plan.k, own_seed)

    def fill(batch: slice) -> None:
        some = rows[batch]
        found, scores = (
            finder.through(searcher.index, some) if candidates is None else finder.among(some, candidates[batch])
        )
        distances = plan.space.distances(scores)
        into.indices[places[batch], 1:] = np.where(np.isfinite(distances), found, -1)
        into.distances[places[batch], 1:] = distances
        report.advance(len(some) / len(rows))

    if plan.k > 1:
        finder.in_batches(fill, len(rows))


def complete(plan: Plan, neighbors: Neighbors, wanted_recall: float, report: Report) -> None:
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
        report.parameters |= {"n_cells": len(plan.partition.starts) - 1, "n_probes": plan.partition.n_probes}

    originals = plan.outline.originals
    is_tied = originals != positions(len(originals))
    is_tied[np.isin(originals, plan.outline.order[len(plan.partition.members) :])] = False  # void rows get no edges
    copies = np.flatnonzero(is_tied)
    neighbors.indices[copies, 1:] = neighbors.indices[originals[copies], :-1]
    neighbors.distances[copies, 1:] = neighbors.distances[originals[copies], :-1]


def for_new_rows(searcher: Searcher, recall: float, seed: int) -> Partition:
    """pynndescent leaves no index behind, so a model of dense rows gets cells instead."""
    plan, points = searcher.plan, searcher.points
    if plan.method != "pynndescent" or points.is_sparse or points.function:
        return plan.partition if plan.method != "pynndescent" else replace(plan.partition, centres=None)
    index = cells.build_index(points, cells.cluster(points, plan.partition.members, stage_rng(seed, "model")))
    true_rows = Search(points, plan.salts, plan.k).truth(index, plan.sample)[0]
    return cells.plan_probes(index, points.rows[plan.sample], true_rows, recall).partition


def _choose_method(points: Points, n_members: int, options: GraphOptions) -> str:
    if options.knn == "cells" and points.is_sparse:
        raise DataError("--knn cells needs dense rows, and these are too many to expand. Pass --pca 50, or --knn auto.")
    if n_members <= options.n_neighbors or (options.knn != "pynndescent" and options.recall == 1):
        return "exact"
    return search.choose_method(points, n_members) if options.knn == "auto" else options.knn
