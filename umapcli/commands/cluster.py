"""`cluster`: the communities of a graph, ours or one that an h5ad holds, and their names."""

from pathlib import Path

import numpy as np

from umapcli import pipeline
from umapcli.artifacts import Coordinates, Graph
from umapcli.commands.support import clusters, dataset, graph_data
from umapcli.commands.support.clusters import NamingData
from umapcli.commands.support.coordinates_file import as_select, named_like, places_in
from umapcli.commands.support.destination import Destination, check_output, is_h5ad
from umapcli.commands.support.graph_data import GraphData
from umapcli.commands.support.job import Job, default_path
from umapcli.commands.support.joins import JoinedFile
from umapcli.commands.support.recorded_data import RecordedData
from umapcli.errors import UsageError
from umapcli.io import coordinates, reading
from umapcli.io.results import Results
from umapcli.io.source import MatrixRequest
from umapcli.options.commands import ClusterCommandOptions
from umapcli.options.groups import BY_FEATURES, STDOUT
from umapcli.options.reading import ReadOptions
from umapcli.report import Display, Report
from umapcli.stages.cluster.naming import Measurements
from umapcli.types import JsonDict

SUFFIXES = (*coordinates.TABLE_SUFFIXES, ".h5ad")


def cluster(path: Path, options: ClusterCommandOptions, display: Display) -> JsonDict:
    output = options.common.output
    name_by = options.clustering.name_by
    check_output(output, takes_subset=False, key=options.key)
    if output and output != STDOUT:
        coordinates.check_suffix(output, SUFFIXES)
    writes_anndata = output is not None and is_h5ad(output)
    if options.data and not (name_by or writes_anndata):
        raise UsageError("--data is for --name-by, or for -o with .h5ad. Leave it out.")

    with Job("cluster", options, options.common, [path, options.data], display) as job:
        output = job.claim_output(default_path(path, "parquet", middle="clusters"))
        clusters.claim_summary(job, options.summary)
        graph, recorded = graph_data.read_graph(job, path, options.neighbors_key)
        data_path = options.data or (path if graph_data.is_foreign(path) else None)
        data = None
        naming_data = None
        if data_path and (writes_anndata or (name_by and _is_embedded(data_path, graph, recorded, options.read))):
            data = GraphData(job, graph, data_path, options.read, recorded)
            naming_data = NamingData(JoinedFile(data.source, data.places), data.measurements)
        elif data_path and name_by:
            naming_data = _side_table(job, graph, data_path, options.read, reads_matrix=name_by == BY_FEATURES)
        destination = Destination(job, output, graph.rows, data.source if data else None)
        evidence = clusters.evidence_for(job, name_by, graph.rows, naming_data)

        seed = options.common.seed_or(graph.lineage.seed)
        found = pipeline.find_clusters(graph, options.clustering, evidence, seed, job.report)

        no_axes = Coordinates(np.empty((graph.rows.count, 0), np.float32), graph.rows)
        results = Results(no_axes, graph, job.report.parameters, seed, options.key, features=None, clusters=found)
        destination.write(data.completing(results) if data and writes_anndata else results)
        clusters.write_summary(job, options.summary, found)
        if data and data.path != path:
            data.add_to_record()
        elif data and name_by:
            dataset.add_by_bytes(job, "name_by", data.source)
        job.report.diagnostics["rows_have_ids"] = graph.rows.ids is not None
        return job.finish(seed)


def _is_embedded(path: Path, graph: Graph, recorded: RecordedData | None, read: ReadOptions) -> bool:
    """Whether it should be the graph's own data, rather than another table about the same rows."""
    if recorded:
        return recorded.open_if_same(path, as_select(read)) is not None
    matrices = reading.open_source(path, as_select(read)).candidates()
    return graph.lineage.parameters.get("use") in [info.name for info in matrices]


def _side_table(job: Job, graph: Graph, path: Path, read: ReadOptions, reads_matrix: bool) -> NamingData:
    source = named_like(reading.open_source(path, as_select(read)), graph.rows)
    job.use(source)
    places = places_in(source, graph.rows, "the graph")

    def measure() -> Measurements:
        request = MatrixRequest()
        features = reading.read_features(source, reading.choose(source, request, Report()), request, job.report)
        if path == job.source:
            dataset.add_by_bytes(job, "name_by", source)
        else:
            dataset.add_to_record(job, "data", features, source, request)
        return Measurements(features, places, graph_data.preparation_noted_in(source))

    if not reads_matrix and path != job.source:
        job.add_input(path, "data", format=source.format)
    return NamingData(JoinedFile(source, places), measure)
