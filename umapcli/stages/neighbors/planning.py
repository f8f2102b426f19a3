"""Making a search plan: fit the metric, set aside the rows that need no search, choose a method and build its index."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Target
from umapcli.errors import DataError
from umapcli.numerics.grouping import row_numbers
from umapcli.options.groups import GraphOptions
from umapcli.report import Report
from umapcli.stages import stage_rng
from umapcli.stages.metrics.families import Points
from umapcli.stages.metrics.fitted import FittedMetric, MetricSpec, fit_metric
from umapcli.stages.neighbors import cells, duplicates
from umapcli.stages.neighbors.cells import CellIndex, Cells
from umapcli.stages.neighbors.finder import NeighborFinder, ScoredRows, choose_method, recall_of
from umapcli.stages.neighbors.lists import clamp_k
from umapcli.stages.neighbors.plan import SearchPlan
from umapcli.stages.neighbors.sketch import sketch
from umapcli.stages.prepare import Prepared
from umapcli.types import Matrix

# Cells that miss the target by more than this do not suit the user's own metric at all.
MAX_CUSTOM_SHORTFALL = 0.1


@dataclass(frozen=True, eq=False)
class IndexedRows:
    """A plan, with the rows and the index that carry it out."""

    plan: SearchPlan
    points: Points
    index: CellIndex

    @classmethod
    def resume(cls, plan: SearchPlan, raw_matrix: Matrix, metric: MetricSpec) -> "IndexedRows":
        rows = plan.metric.transform(plan.preparation.apply(raw_matrix))
        points = plan.metric.points(rows, metric.function)
        return cls(plan, points, cells.build_index(points, plan.cells))


class _Triage(NamedTuple):
    """Which rows are searched."""

    salts: NDArray[np.int32]  # (n,)
    originals: NDArray[np.int32]  # (n,): the first row equal to each
    members: NDArray[np.int32]  # the originals that are searched
    voids: NDArray[np.int32]  # the originals that have no distance to any row


@dataclass(frozen=True, eq=False)
class _TunedSearch:
    method: str
    index: CellIndex
    sample: NDArray[np.int32]
    truth: ScoredRows  # of the sample


def plan_search(
    prepared: Prepared, target: Target | None, metric: MetricSpec, options: GraphOptions, seed: int, report: Report
) -> IndexedRows:
    fitted = fit_metric(prepared.matrix, metric)
    points = fitted.points(fitted.transform(prepared.matrix), metric.function)
    triage = _triage(points, fitted, target)
    if metric.name == "mahalanobis" and not metric.arguments:
        _warn_if_equidistant(fitted, len(triage.members), report)
    k = clamp_k(options.n_neighbors, len(triage.originals), report)
    finder = NeighborFinder(points, triage.salts, k)
    search = _tune_search(finder, triage.members, options, stage_rng(seed, "neighbors"))
    order = np.append(cells.locality_order(search.index), triage.voids)
    plan = SearchPlan(
        preparation=prepared.preparation,
        metric=fitted,
        coarse=CoarseStructure(originals=triage.originals, order=order, sketch=sketch(points)),
        cells=search.index.cells,
        salts=triage.salts,
        method=search.method,
        k=k,
        sample=search.sample,
        sample_distances=fitted.distances(search.truth.scores),
    )
    return IndexedRows(plan, points, search.index)


def for_new_rows(indexed: IndexedRows, recall: float, seed: int) -> Cells:
    """The cells that a model keeps. pynndescent leaves no index behind, so dense rows get one made here."""
    plan = indexed.plan
    points = indexed.points
    if plan.method != "pynndescent":
        return plan.cells
    if points.is_sparse or points.function:
        return replace(plan.cells, centres=None)
    index = cells.build_index(points, cells.cluster(points, plan.cells.members, stage_rng(seed, "model")))
    truth = NeighborFinder(points, plan.salts, plan.k).truth(index, plan.sample)
    return cells.plan_probes(index, points.rows[plan.sample], truth.rows, recall).cells


def _triage(points: Points, fitted: FittedMetric, target: Target | None) -> _Triage:
    row_hashes = duplicates.hash_rows(points)
    labels = None if target is None else np.unique(target.values, return_inverse=True)[1]
    originals = duplicates.originals(points, row_hashes.hashes, labels)
    is_original = originals == row_numbers(len(originals))
    is_void = row_hashes.is_zero & fitted.definition.zero_is_void
    return _Triage(
        salts=row_hashes.salts,
        originals=originals,
        members=np.flatnonzero(is_original & ~is_void).astype(np.int32),
        voids=np.flatnonzero(is_original & is_void).astype(np.int32),
    )


def _warn_if_equidistant(fitted: FittedMetric, n_distinct: int, report: Report) -> None:
    assert fitted.mixing is not None
    n_directions = int(fitted.mixing.any(axis=0).sum())
    if n_directions >= n_distinct - 1 > 1:
        report.warn(
            f"Under mahalanobis, {n_distinct:,} distinct rows in {n_directions:,} independent directions are all "
            "equally far apart. Keep far fewer directions than rows, with --pca."
        )


def _tune_search(
    finder: NeighborFinder, members: NDArray[np.int32], options: GraphOptions, rng: np.random.Generator
) -> _TunedSearch:
    """Choose a method, and try it on a sample whose true neighbours are known."""
    points = finder.points
    method = _method_for(points, len(members), options)
    grouped = cells.cluster(points, members, rng) if method == "cells" else Cells.of_runs(members)
    index = cells.build_index(points, grouped)
    n_sampled = 0 if method == "exact" else min(len(members), cells.SAMPLE_SIZE)
    sample = np.sort(rng.choice(members, n_sampled, replace=False))
    truth = finder.truth(index, sample)
    if method == "cells":
        index = cells.plan_probes(index, points.rows[sample], truth.rows, options.recall)
        if points.function and options.knn == "auto":
            reached = recall_of(finder.through(index, sample).scores, truth.scores)
            if reached < options.recall - MAX_CUSTOM_SHORTFALL:
                method = "pynndescent"
    return _TunedSearch(method, index, sample, truth)


def _method_for(points: Points, n_members: int, options: GraphOptions) -> str:
    if options.knn == "cells" and points.is_sparse:
        raise DataError("--knn cells needs dense rows, and these are too sparse to expand. Pass --knn auto.")
    if n_members <= options.n_neighbors or (options.knn != "pynndescent" and options.recall == 1):
        return "exact"
    return choose_method(points, n_members) if options.knn == "auto" else options.knn
