"""Making a search plan: fit the metric, set aside the rows that need no search, choose a method and build its index."""

from dataclasses import dataclass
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
from umapcli.stages.neighbors import duplicates, tuning
from umapcli.stages.neighbors.cells import Cells
from umapcli.stages.neighbors.finder import NeighborFinder, choose_method
from umapcli.stages.neighbors.join import Join, Sample
from umapcli.stages.neighbors.lists import clamp_k
from umapcli.stages.neighbors.plan import SearchPlan
from umapcli.stages.neighbors.sketch import sketch
from umapcli.stages.neighbors.tuning import Aim
from umapcli.stages.prepare import Prepared
from umapcli.types import Matrix

# Cells whose scan misses the recall by more than this do not suit the user's own metric at all.
MAX_CUSTOM_SHORTFALL = 0.15


@dataclass(frozen=True, eq=False)
class IndexedRows:
    """A plan, with the rows that it is for."""

    plan: SearchPlan
    points: Points

    @property
    def finder(self) -> NeighborFinder:
        return NeighborFinder(self.points, self.plan.salts, self.plan.k)

    @classmethod
    def resume(cls, plan: SearchPlan, prepared: Matrix, metric: MetricSpec) -> IndexedRows:
        return cls(plan, plan.metric.points(plan.metric.transform(prepared), metric.function))


class Triage(NamedTuple):
    """Which rows are searched."""

    salts: NDArray[np.int32]  # (n,)
    originals: NDArray[np.int32]  # (n,): the first row equal to each
    members: NDArray[np.int32]  # the originals that are searched
    voids: NDArray[np.int32]  # the originals that have no distance to any row


class _Search(NamedTuple):
    method: str
    join: Join
    held_out: Sample


def plan_search(
    prepared: Prepared, target: Target | None, metric: MetricSpec, options: GraphOptions, seed: int, report: Report
) -> IndexedRows:
    fitted = fit_metric(prepared.matrix, metric)
    points = fitted.points(fitted.transform(prepared.matrix), metric.function)
    triage = triage_of(points, fitted, target)
    if metric.name == "mahalanobis" and not metric.arguments:
        _warn_if_equidistant(fitted, len(triage.members), report)
    k = clamp_k(options.n_neighbors, len(triage.originals), report)
    finder = NeighborFinder(points, triage.salts, k)
    search = _choose_search(finder, triage.members, options, stage_rng(seed, "neighbors"))
    order = np.append(search.join.cells.members, triage.voids)
    plan = SearchPlan(
        preparation=prepared.preparation,
        metric=fitted,
        coarse=CoarseStructure(originals=triage.originals, order=order, sketch=sketch(points)),
        join=search.join,
        salts=triage.salts,
        method=search.method,
        k=k,
        recall=options.wanted_recall,
        held_out=search.held_out,
    )
    return IndexedRows(plan, points)


def for_new_rows(indexed: IndexedRows, seed: int) -> Cells:
    """The cells that a model keeps. pynndescent leaves no index behind, so dense rows get one made here."""
    plan = indexed.plan
    points = indexed.points
    if plan.method != "pynndescent" or points.is_sparse or points.function:
        return plan.join.cells
    return tuning.tune(indexed.finder, plan.join.cells.members, Aim(plan.recall), stage_rng(seed, "model")).join.cells


def triage_of(points: Points, fitted: FittedMetric, target: Target | None) -> Triage:
    row_hashes = duplicates.hash_rows(points)
    labels = None if target is None else np.unique(target.values, return_inverse=True)[1]
    originals = duplicates.originals(points, row_hashes.hashes, labels)
    is_original = originals == row_numbers(len(originals))
    is_void = row_hashes.is_zero & fitted.definition.zero_is_void
    return Triage(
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


def _choose_search(
    finder: NeighborFinder, members: NDArray[np.int32], options: GraphOptions, rng: np.random.Generator
) -> _Search:
    points = finder.points
    method = _method_for(points, len(members), options)
    if method == "cells":
        aim = Aim(options.wanted_recall, is_asked=options.recall is not None)
        tuned = tuning.tune(finder, members, aim, rng)
        is_unsuited = points.function and tuned.scan_recall < aim.recall - MAX_CUSTOM_SHORTFALL
        if options.knn == "cells" or not is_unsuited:
            return _Search(method, tuned.join, tuned.held_out)
        method = "pynndescent"
    join = Join.without_cells(members, finder.k)
    if method == "exact":
        return _Search(method, join, held_out=join.tuning)
    slots = tuning.draw_slots(len(members), tuning.HELD_OUT_ROWS, rng)
    return _Search(method, join, Sample(slots, finder.exactly(members, members[slots]).scores))


def _method_for(points: Points, n_members: int, options: GraphOptions) -> str:
    if options.knn == "cells" and points.is_sparse:
        raise DataError("--knn cells needs dense rows, and these are too sparse to expand. Pass --knn auto.")
    if n_members <= options.n_neighbors or (options.knn != "pynndescent" and options.recall == 1):
        return "exact"
    return choose_method(points, n_members) if options.knn == "auto" else options.knn
