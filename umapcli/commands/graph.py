"""`graph`, and the commands that spread it over machines: `plan`, `graph --shard` and `merge`."""

from pathlib import Path
from typing import Any

from umapcli.artifacts import Graph, Lineage, Part, SharedPlan
from umapcli.commands import data
from umapcli.commands import metric as metrics
from umapcli.commands.job import Job
from umapcli.errors import InputError, UsageError
from umapcli.io import archive, coordinates, stored
from umapcli.numerics.metrics import PRECOMPUTED
from umapcli.options.commands import GraphCommandOptions, PlanOptions
from umapcli.options.groups import CommonOptions
from umapcli.report import Display, Report, listed
from umapcli.stages import graph as stage
from umapcli.stages.neighbors import Searcher, share_of


def graph(source: Path, options: GraphCommandOptions, display: Display) -> dict[str, Any]:
    metric = metrics.resolve(options.data.graph.metric, options.data.graph.metric_arg)
    number, count = options.part
    with Job("graph", options, options.common, [source, options.plan, *data.side_files(options.data)], display) as job:
        output = _claim_npz(job, f"part-{number}-of-{count}.npz" if options.shard else "graph.npz")
        found = data.read(job, options.data, metric)
        builder = found.builder(job.report)
        if options.shard:
            part = builder.search_shard(_searcher(job, found, builder, options.plan), number, count)
            adopt(job.report, part.lineage)
            job.write(output, "output", lambda partial: archive.write(partial, part))
        elif options.plan:
            searcher = _searcher(job, found, builder, options.plan)
            _write_graph(job, output, builder.join(builder.search(searcher), searcher.plan.outline))
        else:
            _write_graph(job, output, builder.build())
        return job.finish(found.origin.seed)


def plan(source: Path, options: PlanOptions, display: Display) -> dict[str, Any]:
    metric = metrics.resolve(options.data.graph.metric, options.data.graph.metric_arg)
    with Job("plan", options, options.common, [source, *data.side_files(options.data)], display) as job:
        output = _claim_npz(job, "plan.npz")
        found = data.read(job, options.data, metric)
        builder = found.builder(job.report)
        shared = SharedPlan(_searcher(job, found, builder, None).plan, builder.lineage)
        adopt(job.report, shared.lineage)
        job.write(output, "output", lambda partial: archive.write(partial, shared))
        return job.finish(found.origin.seed)


def merge(sources: list[Path], options: CommonOptions, display: Display) -> dict[str, Any]:
    if options.output is None:
        raise UsageError("merge needs -o GRAPH.npz.")
    with Job("merge", options, options, [*sources], display) as job:
        output = _claim_npz(job, "graph.npz")
        with job.report.stage("read"):
            parts = _in_order([(path, stored.read_part(path)) for path in sources])
            for path, part in parts:
                job.add_file(path, "input", data_sha256=part.lineage.data_sha256)
        lineage = parts[0][1].lineage
        if options.seed_or(lineage.seed) != lineage.seed:
            raise UsageError(f"The parts were made with seed {lineage.seed}. Leave out --seed.")
        _write_graph(job, output, stage.merge([part for _, part in parts], job.report))
        return job.finish(lineage.seed)


def adopt(report: Report, lineage: Lineage) -> None:
    """Carry an artifact's parameters and findings into the record, so that the last record tells the whole story."""
    identity = {"data_sha256": lineage.data_sha256, "graph_digest": lineage.digest, "graph_seed": lineage.seed}
    report.absorb(lineage.parameters, lineage.diagnostics | identity)


def _claim_npz(job: Job, ending: str) -> Path:
    if job.common.output:
        coordinates.check_suffix(job.common.output, (".npz",))
    return job.claim_output(ending)


def _write_graph(job: Job, output: Path, built: Graph) -> None:
    adopt(job.report, built.lineage)
    job.write(output, "output", lambda partial: stored.write_graph(partial, built))


def _searcher(job: Job, found: data.Data, builder: stage.GraphBuilder, path: Path | None) -> Searcher:
    if found.metric.name == PRECOMPUTED or found.features.graph:
        raise UsageError("With precomputed distances there is no search to split. Run `umapcli graph` once.")
    if path is None:
        return builder.plan()
    shared = stored.read_plan(path)
    if shared.lineage.digest != found.origin.digest:
        raise InputError(
            f"{path}: was made from {_difference(shared.lineage, builder.lineage)}. "
            "Give `plan` and `graph` the same options."
        )
    job.add_file(path, "plan")
    builder.report.absorb(shared.lineage.parameters, shared.lineage.diagnostics)
    with job.report.stage("index"):
        return Searcher.resume(shared.plan, found.features.matrix, found.metric)


def _in_order(parts: list[tuple[Path, Part]]) -> list[tuple[Path, Part]]:
    """Refuses parts that are foreign, repeated or missing."""
    (first_path, first), seen = parts[0], dict[int, Path]()
    for path, part in parts:
        if part.lineage.digest != first.lineage.digest:
            raise InputError(
                f"{path}: does not belong with {first_path}, being made from "
                f"{_difference(part.lineage, first.lineage)}. Merge the parts of one search."
            )
        if part.count != first.count:
            raise InputError(
                f"{path}: is one of {part.count} parts, but {first_path} is one of {first.count}. "
                "Merge the parts of one search."
            )
        if part.number in seen:
            raise InputError(
                f"{path}: part {part.number} is repeated ({seen[part.number]} is the same). Pass each part once."
            )
        seen[part.number] = path
    if missing := [f"{number}/{first.count}" for number in range(1, first.count + 1) if number not in seen]:
        raise InputError(
            f"{first_path}: part {listed(missing)} is missing. "
            f"Run `umapcli graph --shard {missing[0]}`, and pass all parts."
        )
    parts = sorted(parts, key=lambda pair: pair[1].number)
    shared = parts[0][1].plan
    assert shared is not None
    for path, part in parts:
        own = share_of(shared, part.number, part.count)
        if (
            part.n_rows != len(shared.salts)
            or part.neighbors.indices.shape != (len(own), shared.k)
            or (part.searched != own).any()
        ):
            raise InputError(f"{path}: does not hold the rows that part 1 expects of it. Run its shard again.")
    return parts


def _difference(theirs: Lineage, ours: Lineage) -> str:
    if theirs.data_sha256 != ours.data_sha256:
        return "other data"
    differing = [
        name
        for name, value in ours.parameters.items()
        if theirs.parameters.get(name) != value and value not in (None, "auto")
    ]
    return (
        f"other options ({listed(differing + ['seed'] * (theirs.seed != ours.seed))})"
        if differing or theirs.seed != ours.seed
        else "other options, columns or another release"
    )
