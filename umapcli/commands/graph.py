"""`graph`, and `plan`, which prepares its shards."""

from functools import partial
from pathlib import Path

from umapcli.artifacts import Lineage
from umapcli.commands.support import dataset, metric
from umapcli.commands.support.job import Job, default_path
from umapcli.errors import InputError, UsageError
from umapcli.io import coordinates, stored
from umapcli.io.stored import archive
from umapcli.options.commands import GraphCommandOptions, PlanOptions
from umapcli.pipeline import Pipeline, adopt
from umapcli.report import Display, listed
from umapcli.types import JsonDict


def graph(sources: list[Path], options: GraphCommandOptions, display: Display) -> JsonDict:
    dataset.require_output(sources, options.common.output)
    ending = f"part-{options.shard_number}-of-{options.n_shards}.npz" if options.shard else "graph.npz"
    spec = metric.resolve(options.data.graph.metric, options.data.graph.metric_arg)
    with Job(
        "graph", options, options.common, [*sources, options.plan, *dataset.side_files(options.data)], display
    ) as job:
        output = claim_archive(job, default_path(sources[0], ending))
        pipeline = Pipeline(dataset.read(job, sources, options.data, spec).dataset, job.report)
        if options.shard or options.plan:
            _require_search(pipeline)
        if options.plan:
            _resume(job, pipeline, options.plan)
        if options.shard:
            shard = pipeline.search_shard(options.shard_number, options.n_shards)
            adopt(job.report, shard.lineage)
            job.write(output, "output", partial(archive.write, artifact=shard))
        else:
            job.write(output, "output", partial(stored.write_graph, graph=pipeline.graph))
        return job.finish(pipeline.dataset.seed)


def plan(sources: list[Path], options: PlanOptions, display: Display) -> JsonDict:
    dataset.require_output(sources, options.common.output)
    spec = metric.resolve(options.data.graph.metric, options.data.graph.metric_arg)
    with Job("plan", options, options.common, [*sources, *dataset.side_files(options.data)], display) as job:
        output = claim_archive(job, default_path(sources[0], "plan.npz"))
        pipeline = Pipeline(dataset.read(job, sources, options.data, spec).dataset, job.report)
        _require_search(pipeline)
        shared = pipeline.plan()
        adopt(job.report, shared.lineage)
        job.write(output, "output", partial(archive.write, artifact=shared))
        return job.finish(pipeline.dataset.seed)


def claim_archive(job: Job, default: Path) -> Path:
    coordinates.check_suffix(job.common.output or default, (".npz",))
    return job.claim_output(default)


def difference(theirs: Lineage, ours: Lineage) -> str:
    """Why two digests differ, in words."""
    if theirs.data_sha256 != ours.data_sha256:
        return "other data"
    settled = {name: value for name, value in ours.parameters.items() if value not in (None, "auto")}
    differing = [name for name, value in settled.items() if theirs.parameters.get(name) != value]
    if theirs.seed != ours.seed:
        differing.append("seed")
    return f"other options ({listed(differing)})" if differing else "other options, columns or another release"


def _require_search(pipeline: Pipeline) -> None:
    if not pipeline.dataset.has_rows:
        raise UsageError("With precomputed distances there is no search to split. Run `umapcli graph` once.")


def _resume(job: Job, pipeline: Pipeline, path: Path) -> None:
    shared = stored.read_plan(path)
    if shared.lineage.digest != pipeline.lineage.digest:
        raise InputError(
            f"{path}: was made from {difference(shared.lineage, pipeline.lineage)}. "
            "Give `plan` and `graph` the same options."
        )
    job.add_file(path, "plan")
    pipeline.resume(shared)
