"""`merge`: join the shards of a search into one graph."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from umapcli import pipeline
from umapcli.commands.graph import claim_archive, difference
from umapcli.commands.support.job import Job
from umapcli.errors import InputError, UsageError
from umapcli.io import stored
from umapcli.options.groups import CommonOptions
from umapcli.report import Display, listed
from umapcli.stages.neighbors import share_of
from umapcli.stages.neighbors.plan import Shard
from umapcli.types import JsonDict


class ShardFile(NamedTuple):
    path: Path
    shard: Shard


def merge(sources: list[Path], options: CommonOptions, display: Display) -> JsonDict:
    if options.output is None:
        raise UsageError("merge needs -o GRAPH.npz.")
    with Job("merge", options, options, [*sources], display) as job:
        output = claim_archive(job, options.output)
        with job.report.stage("read"):
            files = _in_order([ShardFile(path, stored.read_shard(path)) for path in sources])
            _check_rows(files)
            for path, shard in files:
                job.add_file(path, "input", data_sha256=shard.lineage.data_sha256)
        seed = files[0].shard.lineage.seed
        if options.seed_or(seed) != seed:
            raise UsageError(f"The parts were made with seed {seed}. Leave out --seed.")
        graph = pipeline.merge([file.shard for file in files], job.report)
        job.write(output, "output", partial(stored.write_graph, graph=graph))
        return job.finish(seed)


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
        expected = share_of(plan, shard.number, shard.count)
        fits = shard.n_rows == len(plan.salts) and shard.neighbors.k == plan.k
        if not (fits and np.array_equal(shard.searched, expected)):
            raise InputError(f"{path}: does not hold the rows that part 1 expects of it. Run its shard again.")
