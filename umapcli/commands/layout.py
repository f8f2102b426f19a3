"""`init` and `layout`, which begin from a graph: ours, or one that an h5ad holds."""

from dataclasses import replace
from pathlib import Path

from umapcli import pipeline
from umapcli.artifacts import Graph
from umapcli.commands.support import graph_data
from umapcli.commands.support.destination import Destination, check_output, is_h5ad
from umapcli.commands.support.graph_data import GraphData
from umapcli.commands.support.job import Job, default_path
from umapcli.commands.support.start import read_start
from umapcli.errors import UsageError
from umapcli.io.results import Results
from umapcli.options.commands import InitCommandOptions, LayoutCommandOptions
from umapcli.options.groups import LayoutOptions
from umapcli.pipeline import Start
from umapcli.report import Display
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
        data_path = options.data or (path if graph_data.is_foreign(path) else None)
        if options.init.init == "pca" and data_path is None:
            raise UsageError("--init pca needs the rows themselves. Pass --data INPUT.")
        output = job.claim_output(default_path(path, "parquet" if descent else "init.npy"))
        graph, recorded = graph_data.read_graph(job, path, options.neighbors_key, options.init.n_dimensions)
        data = None
        if data_path and (options.data or is_h5ad(output) or options.init.init == "pca"):
            data = GraphData(job, graph, data_path, options.read, recorded)
        rows = graph.rows
        if descent is None and output.suffix == ".npy":  # a start is matched with its graph by position
            rows = replace(rows, numbers=None)
        destination = Destination(job, output, rows, data.source if data else None)

        seed = options.common.seed_or(graph.lineage.seed)
        embedding = pipeline.lay_out(graph, _start(job, graph, data, options, seed), descent, seed, job.report)

        results = Results(embedding.coordinates, graph, embedding.parameters, seed, options.key, features=None)
        destination.write(data.completing(results) if data and is_h5ad(output) else results)
        if data:
            data.add_to_record()
        return job.finish(seed)


def _start(job: Job, graph: Graph, data: GraphData | None, options: InitCommandOptions, seed: int) -> Start:
    if options.init.file:
        read = None if options.data else options.read
        return read_start(job, graph, options.init.file, options.init.n_components, read)
    prepared = data.prepared.matrix if data and options.init.init == "pca" else None
    return pipeline.make_start(graph, options.init, seed, job.report, prepared)
