"""The stages in order, from artifacts in memory to artifacts in memory.

Features -> prepare -> neighbors -> graph -> init -> layout -> Coordinates
                                          -> cluster -> Clusters
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Clusters, CoarseStructure, Coordinates, Graph, Lineage, Neighbors, Rows, Target
from umapcli.dataset import REWEIGHTING, Dataset
from umapcli.errors import DataError, UsageError
from umapcli.numerics import storage
from umapcli.numerics.grouping import row_numbers
from umapcli.options.declaring import without_folder
from umapcli.options.groups import ClusterOptions, GraphOptions, InitOptions, LayoutOptions
from umapcli.options.values import inherit
from umapcli.report import Report
from umapcli.stages import cluster, graph, init, layout, neighbors, prepare, transform
from umapcli.stages.cluster import naming
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.metrics.table import PRECOMPUTED
from umapcli.stages.neighbors import IndexedRows, precomputed
from umapcli.stages.neighbors.plan import Shard, SharedPlan
from umapcli.stages.transform.model import Model
from umapcli.types import Column, JsonDict, Matrix

# The large things that a pipeline lets go of after their last ordinary use, unless it is told to keep them.
type Keepable = Literal["prepared", "index", "neighbors"]
# Reads what clusters are named by: a text for each row, or features.
type Evidence = Callable[[], Column | naming.Measurements]


class Start(NamedTuple):
    """Starting coordinates, one for each row of a graph."""

    values: NDArray[np.float32]
    method: str = "file"


class Embedding(NamedTuple):
    coordinates: Coordinates
    graph: Graph
    parameters: JsonDict  # of every stage, as resolved
    seed: int


class Pipeline:
    """The stages for one data set. Each runs when its result is first needed."""

    def __init__(self, dataset: Dataset, report: Report, keep: Collection[Keepable] = ()) -> None:
        self.dataset = dataset
        self.report = report
        self.keep = keep
        # What is decided up to the graph is stored with it, so it is gathered apart from the rest.
        self.findings = report.branch()
        self.findings.parameters |= dataset.parameters

    @property
    def lineage(self) -> Lineage:
        """Of what has been computed so far."""
        return _with_findings(self.dataset.lineage, self.findings)

    @cached_property
    def target(self) -> Target | None:
        column = self.dataset.features.target
        if column is None:
            return None
        without_paths = replace(self.dataset.options.graph, target=self.dataset.parameters["target"])
        return graph.read_target(column, without_paths, self.findings)

    @cached_property
    def prepared(self) -> prepare.Prepared:
        dataset = self.dataset
        return prepare.prepare(dataset.features, dataset.options.prepare, dataset.metric.name, self.findings)

    @cached_property
    def index(self) -> IndexedRows:
        dataset = self.dataset
        target = self.target
        prepared = self.prepared
        self._let_go("prepared")
        with self.report.stage("index"):
            return neighbors.plan_search(
                prepared, target, dataset.metric, dataset.options.graph, dataset.seed, self.findings
            )

    @cached_property
    def graph(self) -> Graph:
        if self.dataset.earlier_graph:
            built = self._graph_from_earlier(self.dataset.earlier_graph)
        elif self.dataset.metric.name == PRECOMPUTED:
            built = self._graph_from_distances()
        else:
            built = self._graph_from_rows()
        adopt(self.report, built.lineage)
        return built

    def foretell(self) -> prepare.Recipe:
        """Make the choices and refusals that come before any arithmetic, and report them."""
        dataset = self.dataset
        _ = self.target
        recipe, _ = prepare.settle(dataset.features, dataset.options.prepare, dataset.metric.name, self.findings)
        self.report.absorb(self.findings.parameters, self.findings.diagnostics)
        return recipe

    def reuse(self, stored: Graph) -> None:
        """Take a graph with this data set's digest, instead of building the same again."""
        self.graph = replace(stored, rows=self.dataset.features.rows)
        for warning in stored.lineage.diagnostics["warnings"]:
            self.report.warn(warning)
        adopt(self.report, stored.lineage)

    def embed(self, init_options: InitOptions, layout_options: LayoutOptions, start: Start | None = None) -> Embedding:
        if init_options.init == "pca":
            self.keep = {*self.keep, "prepared"}
            self.require_rows("--init pca")
        if start:
            _check_start(start, self.dataset.features.rows.count, init_options.n_components)
        if "neighbors" not in self.keep and not layout_options.densmap:
            self.graph = self.graph.without_neighbors()
        seed = self.dataset.seed
        if start is None:
            matrix = self.prepared.matrix if init_options.init == "pca" else None
            start = make_start(self.graph, init_options, seed, self.report, matrix)
        return lay_out(self.graph, start, layout_options, seed, self.report)

    def fit_model(self, embedding: Embedding) -> Model:
        """For a pipeline that keeps its index and its neighbours; or, if it integrates, its prepared rows."""
        dataset = self.dataset
        lineage = replace(embedding.graph.lineage, parameters=embedding.parameters)
        if dataset.options.prepare.integrate:
            index, found = self._search_uncorrected()
        else:
            assert embedding.graph.neighbors is not None
            index, found = self.index, embedding.graph.neighbors
        return transform.fit_model(dataset.features, index, found, embedding.coordinates, dataset.metric, lineage)

    def require_rows(self, what: str) -> None:
        if not self.dataset.has_rows:
            raise UsageError(f"{what} needs the rows themselves, not their distances.")

    def plan(self) -> SharedPlan:
        """What all shards of the search share."""
        return SharedPlan(self.index.plan, self.lineage)

    def resume(self, shared: SharedPlan) -> None:
        """Take a plan with this data set's digest, instead of making the same again."""
        self.findings.absorb(shared.lineage.parameters, shared.lineage.diagnostics)
        dataset = self.dataset
        fitted = shared.plan.preparation
        with self.report.stage("index"):
            prepared = prepare.prepare_again(dataset.features, fitted, dataset.options.prepare, dataset.metric.name)
            self.index = IndexedRows.resume(shared.plan, prepared.matrix, dataset.metric)

    def search_shard(self, number: int, count: int) -> Shard:
        index = self.index
        dataset = self.dataset
        rows = dataset.features.rows
        share = neighbors.Share(number, count)
        with self.report.stage("neighbors"):
            found = neighbors.search_some(index, share, dataset.seed, self.findings)
        shard = Shard(number, count, rows.count, found, neighbors.points_for_merging(index, share), self.lineage)
        if number > 1:
            return shard
        return replace(
            shard, plan=index.plan, rows=rows, target=self.target, metric_arguments=dataset.metric.custom_arguments
        )

    def _search_uncorrected(self) -> tuple[IndexedRows, Neighbors]:
        """A new row's correction would depend on its batch, so a model has the rows as they were before theirs."""
        dataset = self.dataset
        uncorrected = prepare.Prepared(self.prepared.preparation, self.prepared.uncorrected)
        with self.report.stage("model"):
            findings = Report()
            index = neighbors.plan_search(
                uncorrected, self.target, dataset.metric, dataset.options.graph, dataset.seed, findings
            )
            return index, neighbors.search_all(index, dataset.seed, findings)

    def _graph_from_rows(self) -> Graph:
        coarse = self.index.plan.coarse
        with self.report.stage("neighbors"):
            found = neighbors.search_all(self.index, self.dataset.seed, self.findings)
        self._let_go("index")
        storage.release_passed(self.dataset.features.matrix, slice(None))
        return self._join(found, coarse)

    def _graph_from_distances(self) -> Graph:
        dataset = self.dataset
        prepare.choose_recipe(dataset.features, dataset.options.prepare, PRECOMPUTED)  # refuses any preprocessing
        with self.report.stage("neighbors"):
            found = precomputed.from_distances(dataset.features, dataset.options.graph.n_neighbors, self.findings)
        return self._join(found, coarse=None)

    def _graph_from_earlier(self, earlier: Graph) -> Graph:
        """A graph's neighbours serve any smaller k, and any other weighting."""
        assert earlier.neighbors is not None
        if self.dataset.repeats_earlier_graph:
            return earlier
        k = neighbors.clamp_k(self.dataset.options.graph.n_neighbors, earlier.rows.count, self.findings)
        if k > earlier.neighbors.k:
            raise DataError(
                f"was built with k={earlier.neighbors.k}, which is too few for -k {k}. Start from the data."
            )
        if self.target and not _is_same_for_copies(self.target, earlier.coarse):
            raise DataError("joins equal rows that differ in the target. Start from the data.")
        self.findings.parameters["n_neighbors"] = k
        for name in ("knn_recall", "knn_recall_sample"):
            self.findings.diagnostics[name] = earlier.lineage.diagnostics[name]
        return self._join(earlier.neighbors.first(k), earlier.coarse)

    def _join(self, found: Neighbors, coarse: CoarseStructure | None) -> Graph:
        searched = _Searched(found, coarse, self.dataset.features.rows, self.target)
        return _build_graph(searched, self.dataset.options.graph, self.dataset.lineage, self.findings)

    def _let_go(self, name: Keepable) -> None:
        if name not in self.keep:
            vars(self).pop(name, None)


def merge(shards: list[Shard], metric: MetricSpec, report: Report) -> Graph:
    """The graph of all the shards of one search, which must be in order. The list is emptied, to free their memory."""
    first = shards[0]
    assert first.plan is not None and first.rows is not None
    stored = first.lineage.parameters
    options = inherit(GraphOptions(), {name: stored[name] for name in REWEIGHTING})
    findings = report.branch()
    findings.absorb(stored, first.lineage.diagnostics)
    with report.stage("neighbors"):
        found = neighbors.merge_shards(first.plan, shards, metric, findings)
    built = _build_graph(
        _Searched(found, first.plan.coarse, first.rows, first.target), options, first.lineage, findings
    )
    adopt(report, built.lineage)
    return built


def make_start(of: Graph, options: InitOptions, seed: int, report: Report, prepared: Matrix | None = None) -> Start:
    """Only the method `pca` needs the `prepared` matrix that the graph was built from."""
    with report.stage("init"):
        if options.init == "spectral":
            values = init.spectral_start(of, options.n_dimensions, seed, report)
        elif options.init == "random":
            values = init.random_start(of, options.n_dimensions, seed)
        else:
            assert prepared is not None
            values = init.pca_start(of, prepared, options.n_dimensions)
    return Start(values, options.init)


def lay_out(of: Graph, start: Start, options: LayoutOptions | None, seed: int, report: Report) -> Embedding:
    """Without `options`, the start itself is the result."""
    findings = report.branch()
    findings.parameters |= {"init": start.method, "n_components": start.values.shape[1]}
    if options is None:
        coordinates = Coordinates(start.values, of.rows)
    else:
        with report.stage("layout"):
            coordinates = layout.lay_out(of, start.values, options, seed, findings)
    report.absorb(findings.parameters, findings.diagnostics | {"rows_have_ids": of.rows.ids is not None})
    return Embedding(coordinates, of, of.lineage.parameters | findings.parameters, seed)


def find_clusters(of: Graph, options: ClusterOptions, evidence: Evidence | None, seed: int, report: Report) -> Clusters:
    """With `evidence`, they are named."""
    with report.stage("cluster"):
        clusters = cluster.cluster(of, options.resolution, seed, report)
    report.parameters["name_by"] = options.name_by and without_folder(options.name_by)
    if evidence is None:
        return clusters
    with report.stage("name"):
        return naming.named(clusters, evidence(), report)


def adopt(report: Report, lineage: Lineage) -> None:
    """Carry an artifact's parameters and findings into the report, so that the last record tells the whole story."""
    identity = {"data_sha256": lineage.data_sha256, "graph_digest": lineage.digest, "graph_seed": lineage.seed}
    report.absorb(lineage.parameters, lineage.diagnostics | identity)


class _Searched(NamedTuple):
    neighbors: Neighbors
    coarse: CoarseStructure | None  # None if there were no rows to learn it from
    rows: Rows
    target: Target | None


def _build_graph(searched: _Searched, options: GraphOptions, origin: Lineage, findings: Report) -> Graph:
    with findings.stage("fuzzy"):
        every_row = row_numbers(searched.rows.count)
        without_copies = CoarseStructure(originals=every_row, order=every_row)
        edges = graph.edges_of(searched.neighbors, searched.coarse or without_copies, searched.target, options)
        coarse = searched.coarse or precomputed.coarse_structure_of(edges)
        built = Graph(edges, coarse, searched.rows, searched.neighbors, _with_findings(origin, findings))
        graph.diagnose(built, findings)
    return built


def _check_start(start: Start, n_rows: int, n_components: int | None) -> None:
    wanted = (n_rows, n_components or start.values.shape[1])
    if start.values.shape != wanted:
        raise UsageError(
            f"--init has the shape {start.values.shape}, but the rows and --n-components ask for {wanted}."
        )


def _with_findings(origin: Lineage, findings: Report) -> Lineage:
    return replace(origin, parameters=findings.parameters, diagnostics=findings.diagnostics)


def _is_same_for_copies(target: Target, coarse: CoarseStructure) -> bool:
    return np.array_equal(target.values, target.values[coarse.originals], equal_nan=True)
