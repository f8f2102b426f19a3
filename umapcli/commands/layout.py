"""`init` and `layout`, which begin from a graph: ours, or one that an h5ad holds."""

from dataclasses import replace
from pathlib import Path

from umapcli import pipeline, runtime
from umapcli.artifacts import Graph
from umapcli.commands.support.destination import Destination, check_output, is_h5ad
from umapcli.commands.support.graph_data import GraphData, read_foreign_graph
from umapcli.commands.support.job import Job, default_path
from umapcli.commands.support.recorded_data import RecordedData
from umapcli.commands.support.start import read_start
from umapcli.errors import UsageError
from umapcli.io import stored
from umapcli.io.arrays import npy
from umapcli.io.formats import format_of, translating
from umapcli.io.results import Results
from umapcli.io.stored import archive
from umapcli.options.commands import InitCommandOptions, LayoutCommandOptions
from umapcli.options.groups import LayoutOptions
from umapcli.pipeline import Start
from umapcli.report import Display
from umapcli.stages import budget
from umapcli.stages.graph import diagnose
from umapcli.types import JsonDict


def init(source: Path, options: InitCommandOptions, display: Display) -> JsonDict:
    return _from_graph(source, options, None, display)


def layout(source: Path, options: LayoutCommandOptions, display: Display) -> JsonDict:
    return _from_graph(source, options, options.layout, display)


def _from_graph(path: Path, options: InitCommandOptions, descent: LayoutOptions | None, display: Display) -> JsonDict:
    """Without a `descent`, the start is the result."""
    check_output(options.common.output, takes_subset=False, key=options.key)
    if not (options.data or options.init.file):
        options.read.refuse_given(tuple(sorted(options.read.given)), "is for reading --data or an --init file.")
    command = "layout" if descent else "init"
    with Job(command, options, options.common, [path, options.data, options.init.file], display) as job:
        is_foreign = format_of(path) in ("HDF5", "folder")
        data_path = options.data or (path if is_foreign else None)
        if options.init.init == "pca" and data_path is None:
            raise UsageError("--init pca needs the rows themselves. Pass --data INPUT.")
        output = job.claim_output(default_path(path, "parquet" if descent else "init.npy"))
        with job.report.stage("read"):
            graph, recorded = (_read_foreign(job, path, options), None) if is_foreign else _read_own(job, path, options)
        pipeline.adopt(job.report, graph.lineage)
        data = None
        if data_path and (options.data or is_h5ad(output) or options.init.init == "pca"):
            data = GraphData(job, graph, data_path, options.read, recorded)
        rows = graph.rows
        if descent is None and output.suffix == ".npy":  # a start is matched with its graph by position
            rows = replace(rows, numbers=None)
        destination = Destination(job, output, rows, data.source if data else None)

        seed = options.common.seed_or(graph.lineage.seed)
        embedding = pipeline.lay_out(graph, _start(job, graph, data, options, seed), descent, seed, job.report)

        new_graph = None if is_foreign and data_path == path else graph
        features = data.for_new_anndata() if data and is_h5ad(output) else None
        destination.write(Results(embedding.coordinates, new_graph, embedding.parameters, seed, options.key, features))
        if data:
            data.add_to_record()
        return job.finish(seed)


def _start(job: Job, graph: Graph, data: GraphData | None, options: InitCommandOptions, seed: int) -> Start:
    if options.init.file:
        read = None if options.data else options.read
        return read_start(job, graph, options.init.file, options.init.n_components, read)
    prepared = data.prepared() if data and options.init.init == "pca" else None
    return pipeline.make_start(graph, options.init, seed, job.report, prepared)


def _read_own(job: Job, path: Path, options: InitCommandOptions) -> tuple[Graph, RecordedData | None]:
    """With what its record, if it has one, says of its data."""
    if options.neighbors_key:
        raise UsageError("--neighbors-key picks a graph inside an h5ad. Leave it out.")
    if archive.kind_of(path) == "Graph":
        with translating(path):
            n_rows, k = npy.member_headers(path)["knn_indices"][0]
        size = budget.Size(n_rows, n_values=0, n_prepared=0, k=k, n_components=options.init.n_dimensions)
        runtime.narrow(budget.limits_for(size))
    graph = stored.read_graph(path)
    shape = [graph.rows.count] * 2
    record = job.add_file(path, "input", selected="graph", shape=shape, data_sha256=graph.lineage.data_sha256)
    return graph, RecordedData.of(record) if record else None


def _read_foreign(job: Job, path: Path, options: InitCommandOptions) -> Graph:
    graph = read_foreign_graph(path, options.neighbors_key, job.report)
    job.add_input(
        path,
        "input",
        selected="graph",
        shape=[graph.rows.count] * 2,
        data_sha256=graph.lineage.data_sha256,
        read_as={"neighbors_key": options.neighbors_key},
    )
    diagnose(graph, job.report)
    return graph
