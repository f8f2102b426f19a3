"""Reading a command's data, and everything else that shapes its graph."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from umapcli import digests, runtime
from umapcli.artifacts import Features
from umapcli.commands.support import metric as metric_files
from umapcli.commands.support.job import Job
from umapcli.commands.support.recorded_data import table_facts
from umapcli.dataset import Dataset
from umapcli.errors import UsageError
from umapcli.io import reading, records, samples, stored
from umapcli.io.selecting.features import BITS_PER_BYTE
from umapcli.io.source import MatrixChoice, MatrixRequest, Source
from umapcli.io.stored import archive
from umapcli.numerics import parallel
from umapcli.options.commands import DataOptions
from umapcli.options.declaring import split_names
from umapcli.options.groups import DEFAULT_DIMENSIONS
from umapcli.options.values import flatten
from umapcli.report import Report, counted
from umapcli.stages import budget
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.metrics.table import PRECOMPUTED
from umapcli.stages.prepare import DEFAULT_COMPONENTS, PCA_METRICS
from umapcli.stages.prepare.recipes import COUNT_METHODS
from umapcli.stages.validate import Intent
from umapcli.types import Column


class Input(NamedTuple):
    dataset: Dataset
    source: Source | None  # None if the input was one of our graphs


class GivenColumns(NamedTuple):
    """From Python: a value for each row of the source, in place of the column that an option names."""

    target: Column | None = None
    batches: Column | None = None


class Survey(NamedTuple):
    """What can be told of a job before its matrix is read."""

    request: MatrixRequest
    choice: MatrixChoice
    size: budget.Size
    intent: Intent


def side_files(options: DataOptions) -> dict[Path, str]:
    """The files that the options name, with the option that names each."""
    columns = [("id", options.select.id), ("target", options.graph.target), ("integrate", options.prepare.integrate)]
    columns += [("keep", name) for name in split_names(options.select.keep)]
    files = {Path(name): option for option, name in columns if name and name.endswith(".npy")}
    return files | metric_files.files_of(options.graph.metric, options.graph.metric_arg)


def request_for(metric: str, target: str | None, integrate: str | None = None) -> MatrixRequest:
    return MatrixRequest(
        accepts_pca=metric in PCA_METRICS,
        is_precomputed=metric == PRECOMPUTED,
        target=target,
        reserved=(target, integrate) if integrate else (target,),
        integrate=integrate,
    )


def require_output(sources: list[Path], output: Path | None) -> None:
    if len(sources) > 1 and output is None:
        raise UsageError("Several inputs make one map, which needs -o PATH. For a map of each, use `umapcli batch`.")


def read(
    job: Job,
    data: list[Path] | Source,
    options: DataOptions,
    metric: MetricSpec,
    n_dimensions: int = DEFAULT_DIMENSIONS,
    given: GivenColumns | None = None,
) -> Input:
    """The job's main input: data, or one of our graphs, whose neighbours then stand in for a search."""
    with job.report.stage("read"):
        if isinstance(data, list) and len(data) == 1 and archive.kind_of(data[0]):
            if given and given.target is not None:
                raise UsageError("With a graph, --target must name one of its kept columns.")
            found = Input(_read_graph(job, data[0], options, metric), source=None)
        else:
            source = samples.open_inputs(data, options.select) if isinstance(data, list) else data
            job.use(source)
            features, request = read_data(source, options, metric.name, n_dimensions, job.report, given)
            if source.is_one_input:
                add_to_record(job, "input", features, source, request)
            else:
                add_by_bytes(job, "input", source)
            found = Input(Dataset(features, options, metric, job.common.seed_or()), source)
    for path, option in side_files(options).items():
        job.add_file(path, option)
    return found


def read_data(
    source: Source,
    options: DataOptions,
    metric: str,
    n_dimensions: int,
    report: Report,
    given: GivenColumns | None = None,
) -> tuple[Features, MatrixRequest]:
    given = given or GivenColumns()
    if given.target is not None:
        options = replace(options, graph=replace(options.graph, target=None))
    if given.batches is not None:
        options = replace(options, prepare=replace(options.prepare, integrate=None))
    found = survey(source, options, metric, n_dimensions, report)
    n_rows = found.choice.candidate.shape[0]
    for flag, column in zip(("--target", "--integrate"), given, strict=True):
        if column is not None and len(column) != n_rows:
            raise source.error(f"has {counted(n_rows, 'row')}, but {flag} has {counted(len(column), 'value')}.")
    features = reading.read_features(source, found.choice, found.request, report, found.intent)
    source.review(features, found.intent, report)
    numbers = features.rows.numbers
    for name, column in given._asdict().items():
        if column is not None:
            features = replace(features, **{name: column if numbers is None else column.take(numbers)})
    return features, found.request


def survey(source: Source, options: DataOptions, metric: str, n_dimensions: int, report: Report) -> Survey:
    """Also fits the threads to the memory, or refuses a job that cannot fit."""
    request = request_for(metric, options.graph.target, options.prepare.integrate)
    if options.prepare.preprocess in COUNT_METHODS:
        request = request._replace(accepts_pca=False)
    choice = reading.choose(source, request, report)
    size = _size_of(source, choice, options, metric, n_dimensions)
    runtime.narrow(budget.limits_for(size))
    return Survey(request, choice, size, Intent(metric, options.prepare))


def add_to_record(job: Job, option: str, features: Features, source: Source, request: MatrixRequest) -> None:
    """With all that `verify` needs to read the same data again."""
    job.add_input(
        source.path or records.IN_MEMORY,
        option,
        format=source.format,
        selected=features.selection,
        shape=list(features.matrix.shape),
        data_sha256=features.sha256,
        columns_sha256=digests.of_columns(features),
        has_ids=features.rows.ids is not None,
        read_as={"select": flatten(source.select), "purpose": request._asdict()},
        **table_facts(features, source, request),
    )


def add_by_bytes(job: Job, option: str, source: Source) -> None:
    """For inputs of which more is read than one matrix with its columns. Each is recorded once."""
    recorded = {entry["path"] for entry in job.files["inputs"] if entry.keys() & {"sha256", "files_sha256"}}
    parts = [part for part in source.inputs() if str(part.path) not in recorded]
    for part, facts in zip(parts, parallel.each(_digest_of_files, parts), strict=True):
        job.add_input(part.path or records.IN_MEMORY, option, format=part.format, **facts)


def _digest_of_files(source: Source) -> dict[str, str]:
    if source.path is None:
        return {}
    if source.files() == [source.path]:
        return {"sha256": digests.of_file(source.path)}
    return {"files_sha256": digests.of_files(source.files())}


def _size_of(source: Source, choice: MatrixChoice, options: DataOptions, metric: str, n_dimensions: int) -> budget.Size:
    n_rows, width = choice.candidate.shape
    n_stored = choice.candidate.n_stored
    if options.select.unpack_bits:
        width *= BITS_PER_BYTE
    n_searched = len(range(width)[options.select.column_range or slice(None)])
    is_reduced = options.prepare.preprocess in COUNT_METHODS
    is_reduced |= choice.kind == "expression" and metric in PCA_METRICS
    if options.prepare.pca or is_reduced:
        n_searched = min(n_searched, options.prepare.pca or DEFAULT_COMPONENTS)
    is_in_place = source.format == "NPY" or source.path is None
    return budget.Size(
        n_rows=n_rows,
        n_values=n_rows * width if n_stored is None else n_stored,
        n_prepared=n_searched,
        k=min(options.graph.n_neighbors, n_rows),
        n_components=n_dimensions,
        is_mapped=is_in_place and source.is_one_input and not options.select.unpack_bits,
    )


def _read_graph(job: Job, path: Path, options: DataOptions, metric: MetricSpec) -> Dataset:
    graph = stored.read_graph(path)
    assert graph.neighbors is not None
    dataset = Dataset.of_graph(graph, options, metric, job.common.seed_or(graph.lineage.seed))
    shape = list(graph.neighbors.indices.shape)
    job.add_file(path, "input", selected="knn_indices", shape=shape, data_sha256=graph.lineage.data_sha256)
    job.report.note(f"Taking the neighbours from a graph built with k={graph.neighbors.k}; no search is needed.")
    return dataset
