"""The data behind a graph, and graphs that lie in their data's file."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from umapcli import digests, pipeline, runtime
from umapcli.artifacts import Features, Graph, Lineage
from umapcli.commands.support import dataset
from umapcli.commands.support.coordinates_file import is_numbered_table, open_like, places_in
from umapcli.commands.support.job import Job, blaming
from umapcli.commands.support.recorded_data import RecordedData
from umapcli.errors import InputError, UsageError
from umapcli.io import reading, stored
from umapcli.io.arrays import npy
from umapcli.io.coordinates.axes import is_annotated
from umapcli.io.formats import format_of, translating
from umapcli.io.joining import matching
from umapcli.io.results import Results, has_by_products
from umapcli.io.source import Source
from umapcli.io.stored import archive
from umapcli.options.groups import DEFAULT_DIMENSIONS, DEFAULT_SEED, IMPLIED_PARAMETERS, PrepareOptions
from umapcli.options.reading import ReadOptions, SelectOptions
from umapcli.options.values import build, inherit
from umapcli.report import Report
from umapcli.stages import budget
from umapcli.stages.cluster.naming import Measurements
from umapcli.stages.graph import diagnose
from umapcli.stages.neighbors import precomputed
from umapcli.stages.prepare import Prepared, prepare
from umapcli.types import Matrix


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
        parameters = graph.lineage.parameters
        reserved = (parameters.get("target"), parameters.get("integrate"), *graph.rows.kept)
        columns = recorded.columns_in(self.source) if recorded else None
        self.request = dataset.request_for(self.metric, target=None)._replace(reserved=reserved, features=columns)
        job.use(self.source)
        self.goes_by_position = graph.rows.ids is None or is_numbered_table(self.source)
        if self.goes_by_position:
            self._check_is_unchanged()
        # Of the graph's rows among all of the file's.
        self.places = graph.rows.numbers if graph.rows.ids is None else places_in(self.source, graph.rows, "the graph")

    @cached_property
    def features(self) -> Features:
        choice = reading.choose(self.source, self.request, Report())  # its hints are for options of `run`
        return reading.read_features(self.source, choice, self.request, self.job.report)

    @cached_property
    def prepared(self) -> Prepared:
        """What the graph was built from, in the graph's order."""
        self._check_is_unchanged()
        with blaming(self.path):
            prepared = prepare(self._with_batches(), self._options, self.metric, Report())
        uncorrected = None if prepared.uncorrected is None else self._in_graph_order(prepared.uncorrected)
        return prepared._replace(matrix=self._in_graph_order(prepared.matrix), uncorrected=uncorrected)

    def measurements(self) -> Measurements:
        is_foreign_graph = not self.graph.lineage.options
        options = preparation_noted_in(self.source) if is_foreign_graph else self._options
        return Measurements(self.features, self._places_in_features, options)

    def completing(self, results: Results) -> Results:
        """With what an h5ad output takes from the data. An AnnData is copied, and may have the graph already."""
        if self.path == self.job.source:
            return results._replace(graph=None)
        lineage = self.graph.lineage
        if has_by_products(lineage.parameters) and self.features.sha256 == lineage.data_sha256:
            return results._replace(features=self._with_batches(), prepared=self.prepared)
        if is_annotated(self.source):
            return results
        matrix = self._in_graph_order(self.features.matrix)
        return results._replace(features=replace(self.features, matrix=matrix, rows=self.graph.rows))

    def add_to_record(self) -> None:
        option = "input" if self.path == self.job.source else "data"
        if "features" in vars(self):
            dataset.add_to_record(self.job, option, self.features, self.source, self.request)
        elif option == "data":
            self.job.add_input(self.path, option, format=self.source.format)

    @property
    def _options(self) -> PrepareOptions:
        return inherit(PrepareOptions(), IMPLIED_PARAMETERS | self.graph.lineage.parameters)

    @cached_property
    def _places_in_features(self) -> matching.Places:
        return matching.locate(self.graph.rows, self.features.rows, self.path, "the graph")

    def _in_graph_order(self, matrix: Matrix) -> Matrix:
        return matrix if self._places_in_features is None else matrix[self._places_in_features]

    def _with_batches(self) -> Features:
        name = (self.recorded and self.recorded.integrate) or self._options.integrate
        return reading.with_batches(self.features, self.source, name) if name else self.features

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


def preparation_noted_in(source: Source) -> PrepareOptions:
    """In an h5ad that we wrote, nothing else tells a cytometer's raw channels from other values."""
    if not is_annotated(source):
        return PrepareOptions()
    from umapcli.io.single_cell import scanpy

    noted = scanpy.our_parameters(source)
    if noted.get("preprocess") != "arcsinh":
        return PrepareOptions()
    return build(PrepareOptions, {"preprocess": "arcsinh", "cofactor": noted.get("cofactor")})


def is_foreign(path: Path) -> bool:
    """Whether a graph lies in an AnnData, rather than in a file of ours."""
    return format_of(path) in ("HDF5", "folder")


def read_graph(
    job: Job, path: Path, neighbors_key: str | None, n_dimensions: int = DEFAULT_DIMENSIONS
) -> tuple[Graph, RecordedData | None]:
    """The job's main input, with what its record, if it has one, says of its data."""
    with job.report.stage("read"):
        if is_foreign(path):
            graph, recorded = _read_foreign(job, path, neighbors_key), None
        elif neighbors_key:
            raise UsageError("--neighbors-key picks a graph inside an h5ad. Leave it out.")
        else:
            graph, recorded = _read_own(job, path, n_dimensions)
    pipeline.adopt(job.report, graph.lineage)
    return graph, recorded


def _read_own(job: Job, path: Path, n_dimensions: int) -> tuple[Graph, RecordedData | None]:
    if archive.kind_of(path) == "Graph":
        with translating(path):
            n_rows, k = npy.member_headers(path)["knn_indices"][0]
        runtime.narrow(budget.limits_for(budget.Size(n_rows, n_values=0, n_prepared=0, k=k, n_components=n_dimensions)))
    graph = stored.read_graph(path)
    shape = [graph.rows.count] * 2
    record = job.add_file(path, "input", selected="graph", shape=shape, data_sha256=graph.lineage.data_sha256)
    return graph, RecordedData.of(record) if record else None


def _read_foreign(job: Job, path: Path, neighbors_key: str | None) -> Graph:
    graph = read_foreign_graph(path, neighbors_key, job.report)
    job.add_input(
        path,
        "input",
        selected="graph",
        shape=[graph.rows.count] * 2,
        data_sha256=graph.lineage.data_sha256,
        read_as={"neighbors_key": neighbors_key},
    )
    diagnose(graph, job.report)
    return graph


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
