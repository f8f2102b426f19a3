"""Carrying out a search plan, whole or in shards."""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Neighbors
from umapcli.errors import DataError
from umapcli.numerics.grouping import row_numbers
from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.neighbors.finder import NeighborFinder, recall_of
from umapcli.stages.neighbors.lists import unfilled
from umapcli.stages.neighbors.plan import SearchPlan, Shard
from umapcli.stages.neighbors.planning import IndexedRows


def search_all(indexed: IndexedRows, recall: float, seed: int, report: Report) -> Neighbors:
    plan = indexed.plan
    rows = share_of(plan, number=1, count=1)
    neighbors = unfilled(row_numbers(len(plan.salts)), plan.k)
    _find(indexed, rows, into=neighbors, places=rows, seed=seed, report=report)
    _complete(plan, neighbors, recall, report)
    return neighbors


def search_some(indexed: IndexedRows, rows: NDArray[np.int32], seed: int, report: Report) -> Neighbors:
    """The neighbours of one shard's rows."""
    if indexed.plan.method == "pynndescent":
        raise DataError("pynndescent's search cannot be split. Pass --knn exact, or --pca 50 for cells.")
    neighbors = unfilled(rows, indexed.plan.k)
    _find(indexed, rows, into=neighbors, places=row_numbers(len(rows)), seed=seed, report=report)
    return neighbors


def merge_shards(plan: SearchPlan, shards: list[Shard], recall: float, report: Report) -> Neighbors:
    neighbors = unfilled(row_numbers(len(plan.salts)), plan.k)
    for shard in shards:
        neighbors.indices[shard.searched] = shard.neighbors.indices
        neighbors.distances[shard.searched] = shard.neighbors.distances
    _complete(plan, neighbors, recall, report)
    return neighbors


def share_of(plan: SearchPlan, number: int, count: int) -> NDArray[np.int32]:
    """The rows that shard `number` of `count` searches for: a run of whole neighbourhoods."""
    n_members = len(plan.cells.members)
    return plan.coarse.order[n_members * (number - 1) // count : n_members * number // count]


def _find(
    indexed: IndexedRows, rows: NDArray[np.int32], into: Neighbors, places: NDArray[np.int32], seed: int, report: Report
) -> None:
    """Write the neighbours of `rows` at `places`."""
    plan = indexed.plan
    if plan.k == 1:
        return
    finder = NeighborFinder(indexed.points, plan.salts, plan.k)
    candidates = _from_pynndescent(indexed, rows, seed) if plan.method == "pynndescent" else None

    def fill(batch: slice) -> None:
        if candidates is None:
            nearest = finder.through(indexed.index, rows[batch])
        else:
            nearest = finder.among(rows[batch], candidates[batch])
        distances = plan.metric.distances(nearest.scores)
        into.indices[places[batch], 1:] = np.where(np.isfinite(distances), nearest.rows, -1)
        into.distances[places[batch], 1:] = distances
        report.advance(len(distances) / len(rows))

    finder.in_batches(fill, len(rows))


def _from_pynndescent(indexed: IndexedRows, rows: NDArray[np.int32], seed: int) -> NDArray[np.int32]:
    from umapcli.stages.neighbors import nndescent

    plan = indexed.plan
    own_seed = int(stage_rng(seed, "pynndescent").integers(2**31))
    return nndescent.candidates(indexed.points, rows, plan.metric.definition.in_pynndescent, plan.k, own_seed)


def _complete(plan: SearchPlan, neighbors: Neighbors, wanted_recall: float, report: Report) -> None:
    recall = recall_of(neighbors.distances[plan.sample, 1:], plan.sample_distances)
    if recall < wanted_recall:
        rounded_down = math.floor(recall * 1000) / 1000
        report.warn(
            f"The search reached a recall of {rounded_down}, short of {wanted_recall:g}, within its work cap. "
            "A higher --recall raises the cap, and --knn exact lifts it."
        )
    report.parameters |= {"knn": plan.method, "n_neighbors": plan.k}
    report.diagnostics |= {"knn_recall": round(recall, 4), "knn_recall_sample": len(plan.sample)}
    if plan.method == "cells":
        report.parameters |= {"n_cells": plan.cells.count, "n_probes": plan.cells.n_probes}
    _fill_in_copies(plan, neighbors)


def _fill_in_copies(plan: SearchPlan, neighbors: Neighbors) -> None:
    """Give each copy its original, and then the original's neighbours. Copies of a void row get no edges."""
    originals = plan.coarse.originals
    voids = plan.coarse.order[len(plan.cells.members) :]
    is_copy = originals != row_numbers(len(originals))
    copies = np.flatnonzero(is_copy & ~np.isin(originals, voids))
    neighbors.indices[copies, 1:] = neighbors.indices[originals[copies], :-1]
    neighbors.distances[copies, 1:] = neighbors.distances[originals[copies], :-1]
