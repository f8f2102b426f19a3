"""`run`: the three stages in turn."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from umapcli import plotting
from umapcli.artifacts import Graph
from umapcli.commands import data, plot, results
from umapcli.commands import metric as metrics
from umapcli.commands.graph import adopt
from umapcli.commands.job import Job
from umapcli.commands.start import DEFAULT_COMPONENTS, starting_coordinates
from umapcli.errors import InputError, UsageError
from umapcli.io import archive, coordinates, stored
from umapcli.numerics.metrics import PRECOMPUTED
from umapcli.options.commands import RunOptions
from umapcli.report import Display, Report
from umapcli.stages.layout import lay_out
from umapcli.stages.neighbors import Searcher
from umapcli.stages.prepare import prepare


def run(source: Path, options: RunOptions, display: Display) -> dict[str, Any]:
    embedding = options.embedding
    metric = metrics.resolve(embedding.data.graph.metric, embedding.data.graph.metric_arg)
    results.check_output(options.common.output, embedding.data.select.takes_subset, embedding.key)
    inputs = [source, embedding.init.file, *data.side_files(embedding.data)]
    with Job("run", options, options.common, inputs, display) as job:
        output, graph_path = _claim(job, options)
        found = data.read(job, embedding.data, metric, embedding.init.n_components or DEFAULT_COMPONENTS)
        seed, rows = found.origin.seed, found.features.rows
        if (options.model or embedding.init.init == "pca") and (found.features.graph or metric.name == PRECOMPUTED):
            raise UsageError(
                f"{'--model' if options.model else '--init pca'} needs the rows themselves, not their distances."
            )
        destination = results.Destination(job, output, rows, found.source, embedding.key)
        colouring = plot.colouring_of_input(options.color, rows, found.source, job.report) if options.plot else None
        graph, searcher = _obtain_graph(job, found, graph_path, keep_searcher=bool(options.model))
        job.report.diagnostics["rows_have_ids"] = rows.ids is not None
        if not (options.model or embedding.layout.densmap or results.is_h5ad(output)):
            graph = graph.without_neighbors()

        def prepared() -> Any:
            return prepare(found.features, embedding.data.prepare, metric.name, Report())[1]

        start = starting_coordinates(job, graph, embedding.init, seed, prepared)
        with job.report.stage("layout"):
            result = lay_out(graph, start, embedding.layout, seed, job.report)
        destination.write(result, graph, seed, data.purpose_of(metric.name, embedding.data.graph.target))
        if options.model and searcher:
            from umapcli.stages.transform import fit_model

            model = fit_model(found.features, searcher, graph, result, metric, job.report)
            job.write(options.model, "model", partial(archive.write, artifact=model))
        if options.plot:
            picture = plotting.Picture(result, colouring, plotting.caption_for(rows.count, job.report.parameters, seed))
            job.write(
                options.plot,
                "plot",
                partial(plotting.draw, suffix=options.plot.suffix.lower(), picture=picture, report=job.report),
            )
        return job.finish(seed)


def _claim(job: Job, options: RunOptions) -> tuple[Path, Path | None]:
    for path, option in ((options.graph, "--graph"), (options.model, "--model")):
        if path:
            coordinates.check_suffix(path, (".npz",), option)
    output = job.claim_output("parquet")
    graph_path = None if options.embedding.no_graph else options.graph or output.with_suffix(".graph.npz")
    if graph_path:
        job.claim(graph_path, "--graph", is_named=bool(options.graph))
    if options.model:
        job.claim(options.model, "--model")
    if options.plot:
        plot.check_picture_path(options.plot, "--plot")
        job.claim(options.plot, "--plot")
    return output, graph_path


def _obtain_graph(job: Job, found: data.Data, path: Path | None, keep_searcher: bool) -> tuple[Graph, Searcher | None]:
    builder = found.builder(job.report)
    searcher = builder.plan() if keep_searcher else None
    graph = _reusable(path, found, job.report) if path else None
    job.report.diagnostics["graph_reused"] = graph is not None
    if path and graph:
        job.report.note(f"Reusing the graph in {path}: its data, options and seed are the same.")
        for warning in graph.lineage.diagnostics["warnings"]:
            job.report.warn(warning)
        job.add_output(path, "graph", path)
    else:
        graph = builder.join(builder.search(searcher), searcher.plan.outline) if searcher else builder.build()
        if path:
            job.write_meanwhile(path, "graph", partial(stored.write_graph, graph=graph))
    adopt(job.report, graph.lineage)
    return graph, searcher


def _reusable(path: Path, found: data.Data, report: Report) -> Graph | None:
    with suppress(InputError), report.stage("read"):  # a damaged graph is simply built again
        if archive.kind_of(path) == "Graph" and archive.read(path, "lineage").digest == found.origin.digest:
            return replace(stored.read_graph(path), rows=found.features.rows)
    return None
