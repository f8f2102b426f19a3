"""`merge`: join the shards of a search into one graph."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from umapcli import pipeline
from umapcli.commands.graph import claim_archive, difference
from umapcli.commands.support import metric
from umapcli.commands.support.job import Job
from umapcli.errors import InputError, UsageError
from umapcli.io import stored
from umapcli.options.commands import MergeOptions
from umapcli.report import Display, listed
from umapcli.stages.neighbors.plan import Shard
from umapcli.types import JsonDict


class ShardFile(NamedTuple):
    path: Path
    shard: Shard


def merge(sources: list[Path], options: MergeOptions, display: Display) -> JsonDict:
    common = options.common
    if common.output is None:
        raise UsageError("merge needs -o GRAPH.npz.")
    code_files = metric.files_of(options.metric or "", None)
    with Job("merge", options, common, [*sources, *code_files], display) as job:
        output = claim_archive(job, common.output)
        with job.report.stage("read"):
            first_path, shards = _read_all(job, sources)
        lineage = shards[0].lineage
        if common.seed_or(lineage.seed) != lineage.seed:
            raise UsageError(f"The parts were made with seed {lineage.seed}. Leave out --seed.")
        spec = metric.of_stored(first_path, lineage, shards[0].metric_arguments or {}, options.metric)
        for path, option in code_files.items():
            job.add_file(path, option)
        graph = pipeline.merge(shards, spec, job.report)
        job.write(output, "output", partial(stored.write_graph, graph=graph))
        return job.finish(lineage.seed)


def _read_all(job: Job, sources: list[Path]) -> tuple[Path, list[Shard]]:
    """The first part's path, and all the parts in order."""
    files = _in_order([ShardFile(path, stored.read_shard(path)) for path in sources])
    _check_rows(files)
    for path, shard in files:
        job.add_file(path, "input", data_sha256=shard.lineage.data_sha256)
    return files[0].path, [file.shard for file in files]


def _in_order(files: list[ShardFile]) -> list[ShardFile]:
    """Refuses shards that are foreign, repeated or missing."""
    first = files[0]
    count = first.shard.count
    by_number: dict[int, ShardFile] = {}
    for file in files:
        _check_belong_together(file, first)
        if earlier := by_number.get(file.shard.number):
            raise InputError(
                f"{file.path}: part {file.shard.number} is repeated ({earlier.path} is the same). Pass each part once."
            )
        by_number[file.shard.number] = file
    if missing := [f"{number}/{count}" for number in range(1, count + 1) if number not in by_number]:
        raise InputError(
            f"{first.path}: part {listed(missing)} is missing. "
            f"Run `umapcli graph --shard {missing[0]}`, and pass all parts."
        )
    return [by_number[number] for number in sorted(by_number)]


def _check_belong_together(file: ShardFile, first: ShardFile) -> None:
    if file.shard.lineage.digest != first.shard.lineage.digest:
        raise InputError(
            f"{file.path}: does not belong with {first.path}, being made from "
            f"{difference(file.shard.lineage, first.shard.lineage)}. Merge the parts of one search."
        )
    if file.shard.count != first.shard.count:
        raise InputError(
            f"{file.path}: is one of {file.shard.count} parts, but {first.path} is one of {first.shard.count}. "
            "Merge the parts of one search."
        )


def _check_rows(files: list[ShardFile]) -> None:
    plan = files[0].shard.plan
    assert plan is not None
    for path, shard in files:
        if not plan.expects(shard):
            raise InputError(f"{path}: does not hold the rows that part 1 expects of it. Run its shard again.")
