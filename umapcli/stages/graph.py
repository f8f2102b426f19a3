"""From features to the graph: preparation, search and fuzzy union, whole or in shards."""

from dataclasses import replace

import numpy as np

from umapcli.artifacts import Features, Graph, Lineage, Neighbors, Outline, Part, Rows, Target
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.numerics.grouping import positions
from umapcli.numerics.metrics import PRECOMPUTED
from umapcli.numerics.space import MetricChoice
from umapcli.options.commands import DataOptions
from umapcli.options.groups import GraphOptions
from umapcli.report import Report
from umapcli.settings import build, flatten
from umapcli.stages import fuzzy, neighbors, precomputed, supervision
from umapcli.stages.neighbors import Searcher
from umapcli.stages.prepare import choose_recipe, prepare

# Part of every graph's digest. Raise it when the same data and options would give another graph, so none is reused.
ALGORITHM_VERSION = 2
# The graph options that act after the search.
REWEIGHTING = ("local_connectivity", "set_op_mix_ratio", "target", "target_type", "target_weight")


class GraphBuilder:
    """Holds what the steps share. Their findings gather in `report`, and are stored in the graph's lineage."""

    def __init__(
        self, features: Features, options: DataOptions, metric: MetricChoice, origin: Lineage, report: Report
    ) -> None:
        self.features, self.options, self.metric, self.origin = features, options, metric, origin
        self.report = report.branch()
        named = {"metric": metric.name, "metric_arg": metric.argument_summary, "target_type": None}
        self.report.parameters |= origin.parameters | flatten(options.graph) | named
        if metric.source_sha256:
            self.report.parameters["metric_source_sha256"] = metric.source_sha256
        self.target = None
        if features.target is not None:
            self.target = supervision.read_target(features.target, options.graph, self.report)

    @property
    def lineage(self) -> Lineage:
        return replace(self.origin, parameters=self.report.parameters, diagnostics=self.report.diagnostics)

    def plan(self) -> Searcher:
        with self.report.stage("prepare"):
            prepared = prepare(self.features, self.options.prepare, self.metric.name, self.report)
        with self.report.stage("index"):
            return neighbors.plan_search(
                prepared, self.target, self.metric, self.options.graph, self.origin.seed, self.report
            )

    def search(self, searcher: Searcher) -> Neighbors:
        with self.report.stage("neighbors"):
            lists, rows = (
                neighbors.unfilled(positions(self.features.rows.count), searcher.plan.k),
                neighbors.share_of(searcher.plan, 1, 1),
            )
            neighbors.find(searcher, rows, lists, rows, self.origin.seed, self.report)
            neighbors.complete(searcher.plan, lists, self.options.graph.recall, self.report)
        return lists

    def search_shard(self, searcher: Searcher, number: int, count: int) -> Part:
        plan = searcher.plan
        if plan.method == "pynndescent":
            raise DataError("pynndescent's search cannot be split. Pass --knn exact, or --pca 50 for cells.")
        with self.report.stage("neighbors"):
            rows = neighbors.share_of(plan, number, count)
            lists = neighbors.unfilled(rows, plan.k)
            neighbors.find(searcher, rows, lists, positions(len(rows)), self.origin.seed, self.report)
        part = Part(number, count, self.features.rows.count, rows, lists, self.lineage)
        return replace(part, plan=plan, rows=self.features.rows, target=self.target) if number == 1 else part

    def build(self) -> Graph:
        if stored := self.features.graph:
            return self._from_stored(stored)
        if self.metric.name == PRECOMPUTED:
            choose_recipe(self.features, self.features.matrix.shape, self.options.prepare, PRECOMPUTED)
            with self.report.stage("neighbors"):
                lists = precomputed.from_distances(self.features, self.options.graph.n_neighbors, self.report)
            return self.join(lists, None)
        searcher = self.plan()
        lists, outline = self.search(searcher), searcher.plan.outline
        del searcher  # its index and the rows are the largest things in memory
        storage.release_passed(self.features.matrix, slice(None))
        return self.join(lists, outline)

    def join(self, lists: Neighbors, outline: Outline | None) -> Graph:
        return _join(lists, outline, self.features.rows, self.target, self.origin, self.report)

    def _from_stored(self, stored: Graph) -> Graph:
        """A graph's lists serve any smaller k."""
        assert stored.neighbors is not None
        k, available = (
            neighbors.clamp_k(self.options.graph.n_neighbors, stored.rows.count, self.report),
            stored.neighbors.indices.shape[1],
        )
        if k > available:
            raise DataError(f"was built with k={available}, which is too few for -k {k}. Start from the data.")
        if self.target and not np.array_equal(
            self.target.values, self.target.values[stored.outline.originals], equal_nan=True
        ):
            raise DataError("joins equal rows that differ in the target. Start from the data.")
        reweighted = {name: self.report.parameters[name] for name in REWEIGHTING}
        self.report.parameters |= stored.lineage.parameters | reweighted | {"n_neighbors": k}
        self.report.diagnostics |= {
            name: stored.lineage.diagnostics[name] for name in ("knn_recall", "knn_recall_sample")
        }
        return self.join(stored.neighbors.first(k), stored.outline)


def merge(parts: list[Part], report: Report) -> Graph:
    """`parts` are all the shards of one search, in order."""
    first, report = parts[0], report.branch()
    assert first.plan is not None and first.rows is not None
    report.absorb(first.lineage.parameters, first.lineage.diagnostics)
    with report.stage("neighbors"):
        lists = neighbors.unfilled(positions(first.rows.count), first.plan.k)
        for part in parts:
            lists.indices[part.searched], lists.distances[part.searched] = (
                part.neighbors.indices,
                part.neighbors.distances,
            )
        neighbors.complete(first.plan, lists, report.parameters["recall"], report)
    return _join(lists, first.plan.outline, first.rows, first.target, first.lineage, report)


def _join(
    lists: Neighbors, outline: Outline | None, rows: Rows, target: Target | None, origin: Lineage, report: Report
) -> Graph:
    options = build(GraphOptions, {name: report.parameters[name] for name in REWEIGHTING})
    with report.stage("fuzzy"):
        known = outline or Outline(positions(rows.count), positions(rows.count))
        edges = fuzzy.fuzzy_edges(lists, known, options)
        if target is not None and lists.indices.shape[1] > 1:
            edges = supervision.supervise(edges, known, target, lists.indices.shape[1], options.target_weight)
        lineage = replace(origin, parameters=report.parameters, diagnostics=report.diagnostics)
        graph = Graph(edges, outline or precomputed.outline_of(edges), rows, lists, lineage)
        fuzzy.diagnose(graph, report)
    return graph
