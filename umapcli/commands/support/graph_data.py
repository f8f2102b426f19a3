"""The data behind a graph, and graphs that lie in their data's file."""

from dataclasses import replace
from pathlib import Path

from umapcli import digests
from umapcli.artifacts import Features, Graph, Lineage
from umapcli.commands.support import dataset
from umapcli.commands.support.coordinates_file import is_numbered_table, open_like, places_in
from umapcli.commands.support.job import Job, blaming
from umapcli.commands.support.recorded_data import RecordedData
from umapcli.errors import InputError
from umapcli.io import reading
from umapcli.io.coordinates.axes import is_annotated
from umapcli.io.formats import translating
from umapcli.io.joining import matching
from umapcli.options.groups import DEFAULT_SEED, IMPLIED_PARAMETERS, PrepareOptions
from umapcli.options.reading import ReadOptions, SelectOptions
from umapcli.options.values import inherit
from umapcli.report import Report
from umapcli.stages.neighbors import precomputed
from umapcli.stages.prepare import prepare
from umapcli.types import Matrix, cached_property


class GraphData:
    """--data, checked to hold the graph's rows. Its matrix is read only if something needs it."""

    def __init__(self, job: Job, graph: Graph, path: Path, read: ReadOptions, recorded: RecordedData | None) -> None:
        """`recorded` is what the graph's record says of its data."""
        self.job = job
        self.graph = graph
        self.path = path
        self.recorded = recorded
        self.source = open_like(path, graph.lineage.options | {"keep": None}, graph.rows, read)
        self.metric = str(graph.lineage.parameters.get("metric", "euclidean"))
        reserved = (graph.lineage.parameters.get("target"), *graph.rows.kept)
        columns = recorded.columns_in(self.source) if recorded else None
        self.request = dataset.request_for(self.metric, target=None)._replace(reserved=reserved, features=columns)
        job.use(self.source)
        self.goes_by_position = graph.rows.ids is None or is_numbered_table(self.source)
        if self.goes_by_position:
            self._check_is_unchanged()
        if graph.rows.ids is not None:
            places_in(self.source, graph.rows, "the graph")

    @cached_property
    def features(self) -> Features:
        report = self.job.report
        choice = reading.choose(self.source, self.request, report)
        return reading.read_features(self.source, choice, self.request, report)

    def prepared(self) -> Matrix:
        """The matrix that the graph was built from, in the graph's order."""
        self._check_is_unchanged()
        options = inherit(PrepareOptions(), IMPLIED_PARAMETERS | self.graph.lineage.parameters)
        with blaming(self.path):
            return self._in_graph_order(prepare(self.features, options, self.metric, Report()).matrix)

    def for_new_anndata(self) -> Features | None:
        """None if the data is an AnnData already, which is copied instead."""
        if is_annotated(self.source):
            return None
        return replace(self.features, matrix=self._in_graph_order(self.features.matrix), rows=self.graph.rows)

    def add_to_record(self) -> None:
        option = "input" if self.path == self.job.source else "data"
        if "features" in vars(self):
            dataset.add_to_record(self.job, option, self.features, self.source, self.request)
        elif option == "data":
            self.job.add_input(self.path, option, format=self.source.format)

    def _in_graph_order(self, matrix: Matrix) -> Matrix:
        places = matching.locate(self.graph.rows, self.features.rows, self.path, "the graph")
        return matrix if places is None else matrix[places]

    def _check_is_unchanged(self) -> None:
        is_foreign_graph = not self.graph.lineage.options
        if is_foreign_graph or self.features.sha256 == self.graph.lineage.data_sha256:
            return
        if self.recorded and self.recorded.describes(self.features):
            return
        if self.goes_by_position or self.features.rows.ids is None:
            raise InputError(
                f"{self.path}: is not the data that the graph was built from, and has no ids to match. Pass that data."
            )
        self.job.report.warn("--data differs from what the graph was built from; its rows are matched by id.")


def read_foreign_graph(path: Path, key: str | None, report: Report) -> Graph:
    """The graph that another tool has stored in an AnnData."""
    from umapcli.io.single_cell import scanpy
    from umapcli.io.single_cell.annotated import AnnDataSource

    source = reading.open_source(path, SelectOptions())
    if not isinstance(source, AnnDataSource):
        raise InputError(f"{path}: holds data, not a graph. Make one with `umapcli graph`, or use `umapcli run`.")
    edges, neighbors, parameters = scanpy.read_graph(source, key, report)
    with translating(path):
        rows = reading.read_rows(source, source.n_rows())
    digest = digests.of_data(edges.indptr, edges.indices, edges.data, rows.ids)
    lineage = Lineage(
        seed=DEFAULT_SEED,
        data_sha256=digest,
        digest=digest,
        options={},
        parameters=parameters | {"neighbors_key": key},
        diagnostics={"knn_recall": None},
    )
    return Graph(edges, precomputed.coarse_structure_of(edges), rows, neighbors, lineage)
