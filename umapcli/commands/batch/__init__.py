"""`batch`: `run` on many data sets, in worker processes that each start once."""

import os
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from umapcli import digests
from umapcli.commands.batch.naming import choose_names
from umapcli.commands.batch.scheduling import run_tasks
from umapcli.commands.batch.task import Outcome, Task
from umapcli.commands.support import metric
from umapcli.errors import OutputError, UmapcliError, UsageError, unnamed_code
from umapcli.io import records
from umapcli.io.atomic import PARTIAL_SUFFIX, Staging, partials_of
from umapcli.io.config import overridden
from umapcli.io.formats import GRAPH_ENDING
from umapcli.io.overwriting import Claimant
from umapcli.io.records import provenance, summary
from umapcli.io.records.summary import FAILED, SummaryLine
from umapcli.io.sheets import Sample, read_samples
from umapcli.options.commands import BatchOptions, RunOptions
from umapcli.options.declaring import is_custom_metric, refuse_url
from umapcli.options.groups import DEFAULT_SEED
from umapcli.options.values import build, given_values
from umapcli.report import Display, Report, counted
from umapcli.types import JsonDict

SUMMARY = "summary.csv"


def batch(sources: list[Path], options: BatchOptions, display: Display) -> None:
    began = time.perf_counter()
    folder = options.output
    if folder is None or not (sources or options.sheet):
        raise UsageError("batch needs -o DIR, and inputs or --sheet FILE.")
    report = Report(display)
    tasks = _tasks(_samples(sources, options, report), options, folder)
    summary_path = folder / SUMMARY
    record_path = records.beside(summary_path)
    with Staging([options.sheet]) as staging:
        _claim_summary(staging, summary_path, tasks, options.force)
        leftovers = set(folder.glob(f".*{PARTIAL_SUFFIX}"))
        with report.stage("batch"):
            outcomes = run_tasks(tasks, report)
        lines = [_summary_line(task, outcomes[task.name]) for task in tasks]
        written = staging.write(summary_path, partial(summary.write, lines=lines))
        files = {
            "inputs": _input_entries(tasks, outcomes, options.sheet, record_path),
            "outputs": [provenance.file_entry(summary_path, "output", record_path, sha256=digests.of_file(written))],
            "parents": [],
        }
        seed = DEFAULT_SEED if options.seed is None else options.seed
        record = provenance.record_of("batch", seed, options, files, report, time.perf_counter() - began)
        staging.write(record_path, partial(provenance.write, record=record))
        staging.commit()
    if leftovers:
        _remove_settled(leftovers, tasks, outcomes, summary_path)
    _conclude(lines, summary_path, report)


def _samples(sources: list[Path], options: BatchOptions, report: Report) -> list[Sample]:
    for source in sources:
        refuse_url(source)
    from_sheet = read_samples(options.sheet, report) if options.sheet else []
    for sample in from_sheet:
        name = sample.options.get("metric", "")
        if is_custom_metric(name) and name != options.embedding.data.graph.metric:
            raise unnamed_code(f"{options.sheet}, line {sample.line}", name)
    return [Sample(line=0, source=source, name="", options={}) for source in dict.fromkeys(sources)] + from_sheet


def _tasks(samples: list[Sample], options: BatchOptions, folder: Path) -> list[Task]:
    def output_for(name: str) -> Path:
        return folder / f"{name}.umap.{options.format}"

    shared = given_values(options.embedding) | {"seed": options.seed, "force": options.force}
    tasks = []
    for sample, name in zip(samples, choose_names(samples, output_for), strict=True):
        task = Task(
            source=sample.source, name=name, output=output_for(name), options=overridden(shared, sample.options)
        )
        try:
            _check_options(task)
        except UsageError as error:
            if not sample.options:
                raise
            raise UsageError(f"{options.sheet}, line {sample.line}, {name}: {error}") from error
        tasks.append(task)
    return tasks


def _check_options(task: Task) -> None:
    """Before any work is done. Only a worker loads a user's code."""
    graph = build(RunOptions, task.options).embedding.data.graph
    if not is_custom_metric(graph.metric):
        metric.resolve(graph.metric, graph.metric_arg)


def _claim_summary(staging: Staging, path: Path, tasks: list[Task], is_forced: bool) -> None:
    """The summary is of its folder, so a call with other inputs may replace it, unless it was edited."""
    record_path = records.beside(path)
    claimant = Claimant(source=None, named_output=path, record_path=record_path)

    def may_replace(existing: Path) -> None:
        if existing == path and not record_path.exists() and summary.is_unedited(path):
            return
        claimant.check(existing, "-o")

    if os.path.realpath(path) in {os.path.realpath(task.source) for task in tasks}:
        raise OutputError(f"{path}: is one of the inputs, and the summary goes there. Leave it out, or change -o.")
    for claimed in (path, record_path):
        staging.reserve(claimed, "-o", None if is_forced else may_replace)


def _summary_line(task: Task, outcome: Outcome) -> SummaryLine:
    return SummaryLine(
        name=task.name,
        input=str(task.source),
        status=outcome.status,
        rows=outcome.n_rows,
        seconds=outcome.seconds,
        message=outcome.message,
        output=str(task.output),
    )


def _input_entries(
    tasks: list[Task], outcomes: dict[str, Outcome], sheet: Path | None, record_path: Path
) -> list[JsonDict]:
    """The data sets' records lie in the same folder, so their relative paths serve as they are."""
    entries = [
        outcomes[task.name].input_entry or provenance.file_entry(task.source, "input", record_path) for task in tasks
    ]
    if sheet:
        entries.append(provenance.file_entry(sheet, "sheet", record_path, sha256=digests.of_file(sheet)))
    return entries


def _remove_settled(leftovers: set[Path], tasks: list[Task], outcomes: dict[str, Outcome], summary_path: Path) -> None:
    """Of the hidden files that a killed call left. Those of a data set that failed may still vouch for its outputs."""

    def left_by(output: Path) -> set[Path]:
        paths = (output, records.beside(output), output.with_suffix(GRAPH_ENDING))
        return {file for path in paths for file in partials_of(path)}

    settled = left_by(summary_path)
    unsettled: set[Path] = set()
    for task in tasks:
        (unsettled if outcomes[task.name].status == FAILED else settled).update(left_by(task.output))
    for file in (leftovers & settled) - unsettled:
        with suppress(OSError):
            file.unlink()


def _conclude(lines: list[SummaryLine], summary_path: Path, report: Report) -> None:
    counts = Counter(line.status for line in lines)
    tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    if failure := next((line for line in lines if line.status == FAILED), None):
        raise UmapcliError(
            f"Of {counted(len(lines), 'data set')}: {tally}. See {summary_path}. The first failure: {failure.message}"
        )
    report.note(f"{tally}. See {summary_path}.")
