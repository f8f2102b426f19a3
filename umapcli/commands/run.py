"""`run`: the whole pipeline, with its files."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli import plotting
from umapcli.artifacts import CLUSTER, CLUSTER_NAME, Graph
from umapcli.commands.support import clusters, dataset, metric, pictures
from umapcli.commands.support.destination import Destination, check_output, is_h5ad
from umapcli.commands.support.job import Job, default_path
from umapcli.commands.support.joins import JoinedFile
from umapcli.commands.support.pictures import Preprocessed
from umapcli.commands.support.start import read_start
from umapcli.errors import InputError
from umapcli.io import stored
from umapcli.io.atomic import is_part_of
from umapcli.io.formats import GRAPH_ENDING
from umapcli.io.results import Results, has_by_products
from umapcli.io.source import Source
from umapcli.io.stored import archive
from umapcli.options.commands import RunOptions
from umapcli.options.groups import STDOUT
from umapcli.options.values import flatten
from umapcli.pipeline import Embedding, Keepable, Pipeline, Start, find_clusters
from umapcli.report import Display, Report
from umapcli.stages.cluster.naming import Measurements
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.transform.model import Model
from umapcli.types import JsonDict


class Inputs(NamedTuple):
    """What is embedded. From Python, these may be in memory."""

    data: list[Path] | Source
    metric: MetricSpec
    start: NDArray[np.float32] | None = None
    columns: dataset.GivenColumns | None = None
    is_annotated: bool = False  # whether the data is an AnnData that gets the results
    may_reuse_graph: bool = True

    @property
    def paths(self) -> Sequence[Path | None]:
        return self.data if isinstance(self.data, list) else [part.path for part in self.data.inputs()]


class Outcome(NamedTuple):
    results: Results
    record: JsonDict


def run(sources: list[Path], options: RunOptions, display: Display, default_output: Path | None = None) -> JsonDict:
    dataset.require_output(sources, options.common.output)
    graph_options = options.embedding.data.graph
    inputs = Inputs(sources, metric.resolve(graph_options.metric, graph_options.metric_arg))
    return run_on(inputs, options, display, default_output or default_path(sources[0], "parquet")).record


def run_on(inputs: Inputs, options: RunOptions, display: Display, default_output: Path | None) -> Outcome:
    """Without a `default_output`, only the files that the options name are written."""
    shaping = options.embedding
    check_output(options.common.output, shaping.data.select.takes_subset, shaping.key, inputs.is_annotated)
    files_read = [*inputs.paths, shaping.init.file, *dataset.side_files(shaping.data)]
    with Job("run", options, options.common, files_read, display) as job:
        output = _claim_outputs(job, options, default_output)
        found = dataset.read(job, inputs.data, shaping.data, inputs.metric, shaping.init.n_dimensions, inputs.columns)
        rows = found.dataset.features.rows
        fills_anndata = inputs.is_annotated or bool(output and is_h5ad(output))
        pipeline = Pipeline(found.dataset, job.report, _to_keep(options, fills_anndata, rows.count))
        if options.model or shaping.init.init == "pca":
            pipeline.require_rows("--model" if options.model else "--init pca")
        destination = Destination(job, output, rows, found.source) if output else None
        evidence = clusters.evidence_for(job, shaping.clustering.name_by, rows, _naming_data(found))
        pictures.check_size(options.plot, rows.count)
        _check_colour(found, options, job.report)

        _build_or_reuse_graph(job, pipeline, options, output, inputs.may_reuse_graph)
        embedding = pipeline.embed(shaping.init, shaping.layout, _given_start(job, pipeline, inputs, options))
        results = _results_of(embedding, pipeline, found, shaping.key, fills_anndata)
        if shaping.cluster:
            groups = find_clusters(embedding.graph, shaping.clustering, evidence, embedding.seed, job.report)
            results = results._replace(clusters=groups, parameters=results.parameters | flatten(shaping.clustering))
            clusters.write_summary(job, options.summary, groups)

        if destination:
            destination.write(results)
        if options.model:
            job.write(options.model, "model", partial(archive.write, artifact=_model_of(embedding, pipeline, found)))
        if options.plot:
            pictures.draw(job, options.plot, _picture_of(results, found, options, job.report))
        return Outcome(results, job.finish(embedding.seed))


def _claim_outputs(job: Job, options: RunOptions, default_output: Path | None) -> Path | None:
    """All but the graph that is not named, which may turn out to need no writing."""
    output = options.common.output or default_output
    if output:
        job.claim_output(output)
    else:
        job.claim_record(default=None)
    job.claim_archive(options.graph, "--graph")
    job.claim_archive(options.model, "--model")
    pictures.claim_picture(job, options.plot)
    clusters.claim_summary(job, options.summary)
    return output


def _to_keep(options: RunOptions, fills_anndata: bool, n_rows: int) -> set[Keepable]:
    shaping = options.embedding
    keep: set[Keepable] = {"neighbors", "prepared"} if fills_anndata else set()
    if options.model:
        keep |= {"prepared"} if shaping.data.prepare.integrate else {"index", "neighbors"}
    if _shows_neighbors(options, n_rows):
        keep.add("neighbors")
    if shaping.init.init == "pca":
        keep.add("prepared")
    return keep


def _naming_data(found: dataset.Input) -> clusters.NamingData | None:
    if found.source is None:
        return None
    features = found.dataset.features
    measured = Measurements(features, places=None, prepare=found.dataset.options.prepare)
    return clusters.NamingData(JoinedFile(found.source, features.rows.numbers), lambda: measured)


def _check_colour(found: dataset.Input, options: RunOptions, report: Report) -> None:
    """A mistyped name is refused before the work. The scale of a gene is known only after it."""
    is_computed = options.embedding.cluster and options.color in (CLUSTER, CLUSTER_NAME)
    if options.color and not is_computed:
        rows = found.dataset.features.rows
        pictures.colouring_of_input(options.color, rows, found.source, Preprocessed(found.dataset.parameters), report)


def _results_of(
    embedding: Embedding, pipeline: Pipeline, found: dataset.Input, key: str | None, fills_anndata: bool
) -> Results:
    features = found.dataset.features if found.source else None
    needs_prepared = fills_anndata and found.dataset.has_rows and has_by_products(embedding.parameters)
    prepared = pipeline.prepared if needs_prepared else None
    return Results(
        embedding.coordinates, embedding.graph, embedding.parameters, embedding.seed, key, features, prepared
    )


def _model_of(embedding: Embedding, pipeline: Pipeline, found: dataset.Input) -> Model:
    model = pipeline.fit_model(embedding)
    if samples := pipeline.report.diagnostics.get("samples"):
        diagnostics = model.lineage.diagnostics | {"samples": samples}
        model = replace(model, lineage=replace(model.lineage, diagnostics=diagnostics))
    selection = found.dataset.features.selection
    if found.source is None or not selection.startswith("obsm/"):
        return model
    from umapcli.io.single_cell.loadings import loadings_of

    loadings = loadings_of(found.source, selection)
    fits = loadings is not None and len(loadings.projection.offset) == model.n_features
    return replace(model, loadings=loadings) if fits else model


def _build_or_reuse_graph(
    job: Job, pipeline: Pipeline, options: RunOptions, output: Path | None, may_reuse: bool
) -> None:
    path = options.graph or _companion_graph(job, options, output)
    with job.report.stage("read"):
        earlier = _stored_graph(path, pipeline.lineage.digest) if path and may_reuse else None
    job.report.diagnostics["graph_reused"] = earlier is not None
    if path and earlier:
        job.report.note(f"Reusing the graph in {path}: its data, options and seed are the same.")
        pipeline.reuse(earlier)
        job.add_output(path, "graph", path)
    elif path:
        if not options.graph:
            job.claim(path, "--graph", is_named=False)
        job.write_meanwhile(path, "graph", partial(stored.write_graph, graph=pipeline.graph))


def _stored_graph(path: Path, digest: str) -> Graph | None:
    """None unless the file holds, whole, the graph with that digest."""
    with suppress(InputError):
        if archive.kind_of(path) == "Graph" and archive.read(path, "lineage").digest == digest:
            return stored.read_graph(path)
    return None


def _companion_graph(job: Job, options: RunOptions, output: Path | None) -> Path | None:
    """Beside the output, unless that is the very graph that was read."""
    if output is None or output == STDOUT or options.embedding.no_graph:
        return None
    path = output.with_suffix(GRAPH_ENDING)
    return None if job.source and is_part_of(path, job.source) else path


def _given_start(job: Job, pipeline: Pipeline, inputs: Inputs, options: RunOptions) -> Start | None:
    init = options.embedding.init
    if init.file:
        return read_start(job, pipeline.graph, init.file, init.n_components)
    return None if inputs.start is None else Start(inputs.start)


def _shows_neighbors(options: RunOptions, n_rows: int) -> bool:
    return pictures.is_page(options.plot) and n_rows <= pictures.MAX_UNASKED_NEIGHBOR_ROWS


def _picture_of(results: Results, found: dataset.Input, options: RunOptions, report: Report) -> plotting.Picture:
    picture = pictures.picture_of(results.table, None, results.parameters, results.seed)
    rows = picture.coordinates.rows
    run = Preprocessed.of(results.parameters, found.dataset.features)
    if colouring := pictures.colouring_of_input(options.color, rows, found.source, run, report):
        picture = picture._replace(colourings=[colouring])
    if _shows_neighbors(options, rows.count) and results.graph and results.graph.neighbors:
        return picture._replace(neighbors=pictures.true_neighbors(results.graph.neighbors, results.coordinates.values))
    return picture
