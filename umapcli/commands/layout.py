"""`init` and `layout`, which begin from a graph: ours, or one that an h5ad holds."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from umapcli.artifacts import Coordinates, Graph, Lineage
from umapcli.commands import data, results
from umapcli.commands.graph import adopt
from umapcli.commands.job import Job, blaming
from umapcli.commands.layouts import open_like
from umapcli.commands.start import DEFAULT_COMPONENTS, starting_coordinates
from umapcli.errors import InputError, UsageError
from umapcli.io import archive, digests, matching, npy, reading, stored
from umapcli.io.formats import format_of, translating
from umapcli.io.source import Purpose, Source
from umapcli.options.commands import LayoutCommandOptions, StartOptions
from umapcli.options.groups import DEFAULT_SEED, LayoutOptions, PrepareOptions, SelectOptions
from umapcli.report import Display, Report
from umapcli.settings import build, flatten
from umapcli.stages import fuzzy, precomputed
from umapcli.stages.budget import Size
from umapcli.stages.layout import lay_out
from umapcli.stages.prepare import prepare


def init(source: Path, options: StartOptions, display: Display) -> dict[str, Any]:
    return _from_graph("init", source, options, None, display)


def layout(source: Path, options: LayoutCommandOptions, display: Display) -> dict[str, Any]:
    return _from_graph("layout", source, options.start, options.layout, display)


def _from_graph(
    command: str, path: Path, options: StartOptions, descent: LayoutOptions | None, display: Display
) -> dict[str, Any]:
    results.check_output(options.common.output, False, options.key)
    with Job(command, options, options.common, [path, options.data, options.init.file], display) as job:
        job.options |= flatten(descent) if descent else {}
        is_foreign = format_of(path) in ("HDF5", "folder")
        if options.init.init == "pca" and not (options.data or is_foreign):
            raise UsageError("--init pca needs the rows themselves. Pass --data INPUT.")
        output = job.claim_output("parquet" if descent else "init.npy")
        with job.report.stage("read"):
            graph = _foreign_graph(job, options) if is_foreign else _own_graph(job, options)
        adopt(job.report, graph.lineage)
        job.report.diagnostics["rows_have_ids"] = graph.rows.ids is not None
        seed, data_path = options.common.seed_or(graph.lineage.seed), options.data or (path if is_foreign else None)
        source = (
            open_like(data_path, graph.lineage.options | {"keep": None}, graph.rows)
            if data_path and (results.is_h5ad(output) or options.init.init == "pca")
            else None
        )
        # A start is matched with its graph by position, so it need not name its rows.
        rows = graph.rows if descent or output.suffix != ".npy" else replace(graph.rows, numbers=None)
        destination = results.Destination(job, output, rows, source, options.key)
        start = starting_coordinates(job, graph, options.init, seed, lambda: _prepared(job, graph, source))
        if source and options.data and options.init.init != "pca":
            job.add_input(options.data, "data", format=source.format)
        with job.report.stage("layout" if descent else "init"):
            result = lay_out(graph, start, descent, seed, job.report) if descent else Coordinates(start, rows)
        destination.write(result, None if is_foreign and data_path == path else graph, seed, _purpose_of(graph))
        return job.finish(seed)


def _own_graph(job: Job, options: StartOptions) -> Graph:
    if options.neighbors_key:
        raise UsageError("--neighbors-key picks a graph inside an h5ad. Leave it out.")
    if archive.kind_of(job.source) == "Graph":
        with translating(job.source):
            n_rows, k = npy.member_headers(job.source)["knn_indices"][0]
        data.refuse_if_too_large(job.source, Size(n_rows, 0, 0, k, options.init.n_components or DEFAULT_COMPONENTS))
    graph = stored.read_graph(job.source)
    job.add_file(
        job.source, "input", selected="graph", shape=[graph.rows.count] * 2, data_sha256=graph.lineage.data_sha256
    )
    return graph


def read_foreign(path: Path, key: str | None, report: Report) -> Graph:
    from umapcli.io import scanpy
    from umapcli.io.single_cell import AnnDataSource

    source = reading.open_source(path, SelectOptions())
    if not isinstance(source, AnnDataSource):
        raise InputError(f"{path}: holds data, not a graph. Make one with `umapcli graph`, or use `umapcli run`.")
    edges, neighbors, parameters = scanpy.read_graph(source, key, report)
    with translating(path):
        rows = reading.read_rows(source, source.n_rows())
    digest = digests.of_data(*edges, rows.ids)
    lineage = Lineage(DEFAULT_SEED, digest, digest, {}, parameters | {"neighbors_key": key}, {"knn_recall": None})
    return Graph(edges, precomputed.outline_of(edges), rows, neighbors, lineage)


def _foreign_graph(job: Job, options: StartOptions) -> Graph:
    graph = read_foreign(job.source, options.neighbors_key, job.report)
    how = {"neighbors_key": options.neighbors_key}
    job.add_input(
        job.source,
        "input",
        selected="graph",
        shape=[graph.rows.count] * 2,
        data_sha256=graph.lineage.data_sha256,
        read_as=how,
    )
    fuzzy.diagnose(graph, job.report)
    return graph


def _purpose_of(graph: Graph) -> Purpose:
    """To pick from --data the matrix that the graph was built from."""
    parameters = graph.lineage.parameters
    purpose = data.purpose_of(str(parameters.get("metric", "euclidean")), None)
    return purpose._replace(reserved=(parameters.get("target"), *graph.rows.kept))


def _prepared(job: Job, graph: Graph, source: Source | None) -> Any:
    assert source is not None
    metric, purpose = str(graph.lineage.parameters.get("metric", "euclidean")), _purpose_of(graph)
    features = reading.read_features(source, reading.choose(source, purpose, job.report), purpose, job.report)
    data.add_to_record(job, "data" if source.path != job.source else "input", features, source, purpose)
    places = matching.locate(graph.rows, features.rows, source.path, "the graph")
    if graph.lineage.options and features.sha256 != graph.lineage.data_sha256:
        if graph.rows.ids is None or features.rows.ids is None:
            raise InputError(
                f"{source.path}: is not the data that the graph was built from, and has no ids to match. "
                "Pass that data."
            )
        job.report.warn("--data differs from what the graph was built from; its rows are matched by id.")
    with blaming(source.path):
        matrix = prepare(features, build(PrepareOptions, graph.lineage.options), metric, Report())[1]
    return matrix if places is None else matrix[places]
