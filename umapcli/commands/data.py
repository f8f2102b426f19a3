"""Reading the data of a command, and everything else that shapes its graph."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from umapcli import __version__, runtime
from umapcli.artifacts import Features, Lineage
from umapcli.commands import metric as metrics
from umapcli.commands.job import Job
from umapcli.errors import InputError, TooLargeError, UsageError
from umapcli.io import archive, digests, reading, stored
from umapcli.io.source import Choice, Purpose, Source
from umapcli.numerics.metrics import PRECOMPUTED
from umapcli.numerics.space import MetricChoice
from umapcli.options.commands import DataOptions
from umapcli.options.declaring import split_names
from umapcli.options.groups import GraphOptions, PrepareOptions, SelectOptions
from umapcli.report import Report
from umapcli.settings import flatten
from umapcli.stages import budget
from umapcli.stages.graph import ALGORITHM_VERSION, REWEIGHTING, GraphBuilder
from umapcli.stages.prepare import DEFAULT_COMPONENTS, PCA_METRICS


class Data(NamedTuple):
    features: Features
    source: Source | None  # None if the input was one of our graphs
    options: DataOptions
    metric: MetricChoice
    origin: Lineage

    def builder(self, report: Report) -> GraphBuilder:
        return GraphBuilder(self.features, self.options, self.metric, self.origin, report)


def side_files(options: DataOptions) -> dict[Path, str]:
    """The files that the options name, with the option that names each."""
    columns: dict[str, list] = {
        "id": [options.select.id],
        "keep": split_names(options.select.keep),
        "target": [options.graph.target],
    }
    named = {
        Path(name): option for option, names in columns.items() for name in names if name and name.endswith(".npy")
    }
    return named | metrics.files_of(options.graph.metric, options.graph.metric_arg)


def purpose_of(metric: str, target: str | None) -> Purpose:
    return Purpose(metric in PCA_METRICS, metric == PRECOMPUTED, target, (target,))


def read(job: Job, options: DataOptions, metric: MetricChoice, n_components: int = 2) -> Data:
    """The job's main input: data, or one of our graphs, whose neighbour lists then stand in for a search."""
    source, purpose = None, purpose_of(metric.name, options.graph.target)
    with job.report.stage("read"):
        if archive.kind_of(job.source):
            features, seed = _from_graph(job, options)
        else:
            source, seed = reading.open_source(job.source, options.select), job.common.seed_or()
            choice = reading.choose(source, purpose, job.report)
            refuse_if_too_large(job.source, size_of(source, choice, options, n_components))
            features = reading.read_features(source, choice, purpose, job.report)
            add_to_record(job, "input", features, source, purpose)
    for path, option in side_files(options).items():
        job.add_file(path, option)
    job.confirm_data(features.sha256)
    options = replace(options, graph=replace(options.graph, target=_file_name(options.graph.target)))
    return Data(features, source, options, metric, _origin(features, options, metric, seed))


def add_to_record(job: Job, option: str, features: Features, source: Source, purpose: Purpose) -> None:
    """With all that `verify` needs to read the same data again."""
    facts = {"format": source.format, "selected": features.selection, "shape": list(features.matrix.shape)}
    how = {"select": flatten(source.select), "purpose": purpose._asdict()}
    carried = digests.of_columns(features)
    job.add_input(
        source.path,
        option,
        **facts,
        data_sha256=features.sha256,
        columns_sha256=carried,
        has_ids=features.rows.ids is not None,
        read_as=how,
    )


def size_of(source: Source, choice: Choice, options: DataOptions, n_components: int) -> budget.Size:
    (n, width), n_stored = choice.candidate.shape, choice.candidate.n_stored
    is_reduced = options.prepare.preprocess in ("lognorm", "tfidf") or (
        choice.kind == "expression" and options.graph.metric in PCA_METRICS
    )
    searched = min(
        width, options.select.dims or width, options.prepare.pca or (DEFAULT_COMPONENTS if is_reduced else width)
    )
    n_values = n * width if n_stored is None else n_stored
    return budget.Size(n, n_values, searched, min(options.graph.n_neighbors, n), n_components, source.format == "NPY")


def refuse_if_too_large(path: Path, size: budget.Size) -> None:
    needed, limit = budget.estimate(size)[0], runtime.limits().memory
    if needed > limit:
        raise TooLargeError(
            f"{path}: {size.n_rows:,} rows need about {budget.in_words(needed)} of memory, but the limit is "
            f"{budget.in_words(limit)}. Raise --max-memory or the job's allotment, or embed fewer rows."
        )


def _from_graph(job: Job, options: DataOptions) -> tuple[Features, int]:
    graph = stored.read_graph(job.source)
    assert graph.neighbors is not None
    given, default = flatten(options), flatten(SelectOptions(), PrepareOptions(), GraphOptions())
    settled = graph.lineage.options | graph.lineage.parameters
    for name, value in given.items():
        if name not in (*REWEIGHTING, "n_neighbors") and value not in (
            default[name],
            settled.get(name),
            graph.lineage.options.get(name),
            PRECOMPUTED,
        ):
            raise UsageError(
                f"{job.source} is a graph, whose neighbours are settled. "
                f"Leave out --{name.replace('_', '-')}, or start from the data."
            )
    target = options.graph.target
    if target and target not in graph.rows.kept:
        raise InputError(f"{job.source}: has no kept column {target!r}. Build it with --keep {target}.")
    job.add_file(
        job.source,
        "input",
        selected="knn_indices",
        shape=list(graph.neighbors.indices.shape),
        data_sha256=graph.lineage.data_sha256,
    )
    job.report.note(
        f"Taking the neighbours from a graph built with k={graph.neighbors.indices.shape[1]}; no search is needed."
    )
    features = Features(graph.neighbors.distances, graph.rows, kind="neighbors", sha256=graph.lineage.data_sha256)
    return replace(features, target=graph.rows.kept.get(target or ""), graph=graph), job.common.seed_or(
        graph.lineage.seed
    )


def _origin(features: Features, options: DataOptions, metric: MetricChoice, seed: int) -> Lineage:
    """The lineage before anything is computed. Its digest covers all that will shape the graph, even our code."""
    given = flatten(_without_folders(options.select), options.prepare)
    shaping = [
        features.sha256,
        features.graph and features.graph.lineage.digest,
        [features.kind, features.has_pca, features.selection, features.names],
        digests.of_columns(features),
        given | flatten(options.graph) | {"metric": metric.name, "metric_arg": metric.plain_arguments},
        [metric.source_sha256, seed, __version__, ALGORITHM_VERSION],
    ]
    if features.graph:
        return Lineage(seed, features.sha256, digests.of_json(shaping), features.graph.lineage.options, {}, {})
    resolved = flatten(_without_folders(options.select)) | {"use": features.selection}
    return Lineage(seed, features.sha256, digests.of_json(shaping), given, resolved, {})


def _without_folders(select: SelectOptions) -> SelectOptions:
    keep = select.keep and ",".join(str(_file_name(name)) for name in split_names(select.keep))
    return replace(select, id=_file_name(select.id), keep=keep)


def _file_name(column: str | None) -> str | None:
    """A column that is a file goes into the graph by its name alone, so that moving it changes no byte."""
    return Path(column).name if column and column.endswith(".npy") else column
