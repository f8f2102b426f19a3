"""One data set of a batch, as a worker embeds it."""

import re
from pathlib import Path
from typing import NamedTuple

from umapcli import __version__
from umapcli.commands.batch.naming import is_input_of
from umapcli.errors import OutputError, TooLargeError, describe
from umapcli.io import records
from umapcli.io.records.summary import DONE, FAILED, UP_TO_DATE
from umapcli.options.commands import RunOptions
from umapcli.options.groups import TELLING_OPTIONS
from umapcli.options.values import build, flatten
from umapcli.report import Display
from umapcli.types import JsonDict

# `run` names a file with each of these. In a batch, -o is the way to put it elsewhere.
FILE_FLAGS_OF_RUN = re.compile(r"(?<=[Pp]ass )--(graph|provenance)\b|(?<=with )--(graph|provenance)\b")


class Task(NamedTuple):
    source: Path
    name: str
    output: Path
    options: JsonDict  # of `run`, as given


class Outcome(NamedTuple):
    status: str
    message: str = ""
    seconds: float | None = None
    input_entry: JsonDict | None = None  # from its record
    is_too_large: bool = False

    @property
    def n_rows(self) -> int | None:
        return self.input_entry.get("shape", [None])[0] if self.input_entry else None


def perform(task: Task) -> Outcome:
    try:
        return _embed(task)
    except OutputError as error:
        return Outcome(FAILED, FILE_FLAGS_OF_RUN.sub("-o", describe(error)))
    except Exception as error:
        return Outcome(FAILED, describe(error), is_too_large=isinstance(error, TooLargeError))


def _embed(task: Task) -> Outcome:
    from umapcli.commands.run import run

    options = build(RunOptions, task.options)
    if not options.common.force:
        for earlier in records.near(task.output):
            if _is_up_to_date(earlier, task, options):
                return Outcome(UP_TO_DATE, input_entry=earlier.content["inputs"][0])
    record = run([task.source], options, Display(), default_output=task.output)
    warnings = " ".join(record["diagnostics"]["warnings"])
    return Outcome(DONE, warnings, seconds=record["timings"]["total"], input_entry=record["inputs"][0])


def _is_up_to_date(record: records.Record, task: Task, options: RunOptions) -> bool:
    from umapcli.commands.support import checking

    content = record.content
    recorded = content["environment"]["options"]
    recorded_as_given = set(content["environment"].get("given", []))
    return (
        content["umapcli_version"] == __version__
        and content["seed"] == options.common.seed_or()
        and all(recorded.get(name) == value for name, value in flatten(options.embedding).items())
        and recorded_as_given & TELLING_OPTIONS == task.options.keys() & TELLING_OPTIONS
        and is_input_of(record, task.source)
        and record.entry_for(task.output) is not None
        and all(file.status == checking.OK for file in checking.check_files(record))
    )
