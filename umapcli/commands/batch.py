"""`batch`: `run` on many data sets, in worker processes that each start once."""

import hashlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from umapcli import __version__, runtime
from umapcli.commands.support.workers import run_all
from umapcli.errors import InputError, TooLargeError, UmapcliError, UnnamedCodeError, UsageError, describe
from umapcli.io import records, sheets
from umapcli.io.atomic import Staging
from umapcli.io.formats import stem_of
from umapcli.options.commands import BatchOptions, EmbeddingOptions, RunOptions
from umapcli.options.declaring import is_custom_metric
from umapcli.options.groups import DEFAULT_SEED, NOT_INHERITED
from umapcli.options.values import build, declared_options, flatten, given_values, normalise_names
from umapcli.report import Display, Report

SUMMARY = "summary.csv"
# Python, the libraries and a small data set.
MIN_WORKER_BYTES = 400 << 20
DONE, UP_TO_DATE, FAILED, TOO_LARGE = "done", "up to date", "failed", "too large"


class Task(NamedTuple):
    source: Path
    name: str
    options: dict[str, Any]
    is_forced: bool = False


class Outcome(NamedTuple):
    status: str
    rows: int | None = None
    seconds: float | None = None
    message: str = ""


def batch(sources: list[Path], options: BatchOptions, display: Display) -> None:
    if (folder := options.output) is None or not (sources or options.sheet):
        raise UsageError("batch needs -o DIR, and inputs or --sheet FILE.")
    tasks, report = _tasks(sources, options, folder), Report(display)
    with Staging([options.sheet, *(task.source for task in tasks)]) as staging:
        staging.reserve(folder / SUMMARY, "-o")
        sheets.check_is_summary(folder / SUMMARY)
        with report.stage("batch"):
            outcomes = _run_tasks(tasks, report)
        lines = [[task.name, task.source, *outcomes[task.name], task.options["output"]] for task in tasks]
        staging.write(folder / SUMMARY, lambda partial: sheets.write_summary(partial, lines))
        staging.commit()
    counts = Counter(outcome.status for outcome in outcomes.values())
    summary = f"{', '.join(f'{count} {status}' for status, count in sorted(counts.items()))}. See {folder / SUMMARY}."
    if counts[FAILED]:
        raise UmapcliError(f"Of {len(tasks)} data sets: {summary}")
    report.note(summary)


def _tasks(sources: list[Path], options: BatchOptions, folder: Path) -> list[Task]:
    shared = given_values(options.embedding) | {"seed": options.seed}
    tasks = [Task(source, "", shared) for source in dict.fromkeys(sources)]
    if options.sheet:
        known = {field.name for field in declared_options(EmbeddingOptions)} | {"seed"}
        for line, source, name, cells in sheets.read_samples(options.sheet):
            cells = normalise_names(cells, known, options.sheet)
            if is_custom_metric(cells.get("metric", "")) and cells["metric"] != shared.get("metric"):
                raise UnnamedCodeError(f"{options.sheet}, line {line}", cells["metric"])
            tasks.append(Task(source, name, shared | cells))
    named = []
    for task, name in zip(tasks, _names(tasks, folder, options.format), strict=True):
        named.append(
            Task(
                task.source,
                name,
                task.options | {"output": str(folder / f"{name}.umap.{options.format}")},
                options.force,
            )
        )
        try:
            _check(build(RunOptions, named[-1].options))
        except UsageError as error:
            raise UsageError(f"{name}: {error}") if options.sheet else error from error
    return named


def _check(options: RunOptions) -> None:
    from umapcli.commands.support import metric

    if not is_custom_metric((graph := options.embedding.data.graph).metric):
        metric.resolve(graph.metric, graph.metric_arg)


def _names(tasks: list[Task], folder: Path, suffix: str) -> list[str]:
    """The shortest of its candidate names that no other input wants, or has from an earlier call."""
    candidates = [
        [task.name] if task.name else _candidate_names(task.source, number) for number, task in enumerate(tasks, 1)
    ]
    wanted = Counter(name.lower() for names in candidates for name in set(names))
    chosen: dict[str, str] = {}
    for task, names in zip(tasks, candidates, strict=True):
        owners = {
            name: _input_of(folder / f"{name}.umap.{suffix}.json") for name in names if name.lower() not in chosen
        }
        own = [
            name
            for name, owner in owners.items()
            if owner == records.place_of(task.source) and (task.name or name not in {t.name for t in tasks})
        ]
        free = [name for name, owner in owners.items() if task.name or (owner is None and wanted[name.lower()] == 1)]
        if not own + free:
            raise UsageError(f"Two rows of the sheet are named {names[0]!r}. Give each its own name.")
        chosen[(own + free)[0].lower()] = (own + free)[0]
    return list(chosen.values())


def _candidate_names(source: Path, number: int) -> list[str]:
    place, stem = records.place_of(source), stem_of(source)
    folders = place.parts[1:-1]
    with_folders = ["_".join([*folders[-depth:], stem]) for depth in range(1, min(len(folders), 3) + 1)]
    code = hashlib.sha256(bytes(place)).hexdigest()[:8]
    return [stem, *with_folders, source.name.replace(".", "_"), f"{stem}_{code}", f"{stem}_{code}_{number}"]


def _input_of(record_path: Path) -> Path | None:
    with suppress(InputError, IndexError):
        record = records.read(record_path)
        return record.place_of(record.content["inputs"][0])
    return None


def _run_tasks(tasks: list[Task], report: Report) -> dict[str, Outcome]:
    """Data sets run side by side. One that outweighs a thread's share of the work, or of the memory, runs alone."""
    threads, memory, outcomes = runtime.limits().threads, runtime.limits().memory, dict[str, Outcome]()
    sizes = {task.name: _size(task.source) for task in tasks}

    def run_together(some: list[Task], n_workers: int) -> None:
        def finished(task: Task, outcome: Outcome | str) -> None:
            outcome = Outcome(FAILED, message=outcome) if isinstance(outcome, str) else outcome
            outcomes[task.name] = (
                outcome._replace(status=FAILED) if outcome.status == TOO_LARGE and n_workers == 1 else outcome
            )
            if (status := outcomes[task.name].status) != TOO_LARGE:
                report.display.message(f"{task.name}: {status}. {outcome.message}".strip(), bool(outcome.message))
                report.advance(1 / len(tasks))

        share = runtime.Limits(max(1, threads // n_workers), memory // n_workers, runtime.limits().tmp_dir)
        run_all(_perform, sorted(some, key=lambda task: -sizes[task.name]), n_workers, share, finished)

    light = [task for task in tasks if sizes[task.name] * min(threads, len(tasks)) <= 1.5 * sum(sizes.values())]
    run_together(light, max(1, min(threads, len(light), memory // MIN_WORKER_BYTES)))
    run_together([task for task in tasks if task.name not in outcomes or outcomes[task.name].status == TOO_LARGE], 1)
    return outcomes


def _size(path: Path) -> int:
    with suppress(OSError):
        return sum(file.stat().st_size for file in path.rglob("*")) if path.is_dir() else path.stat().st_size
    return 0


def _perform(task: Task) -> Outcome:
    """In a worker."""
    from umapcli.commands.run import run

    try:
        output = Path(task.options["output"])
        options = build(RunOptions, task.options | {"output": None, "force": task.is_forced})
        earlier = next(iter(records.near(output)), None)
        if earlier and not task.is_forced and _is_up_to_date(earlier, task.source, options):
            return Outcome(UP_TO_DATE, earlier.content["inputs"][0]["shape"][0])
        record = run(task.source, options, Display(), output)
        return Outcome(
            DONE,
            record["inputs"][0]["shape"][0],
            record["timings"]["total"],
            " ".join(record["diagnostics"]["warnings"]),
        )
    except Exception as error:
        return Outcome(TOO_LARGE if isinstance(error, TooLargeError) else FAILED, message=describe(error))


def _is_up_to_date(record: records.Record, source: Path, options: RunOptions) -> bool:
    from umapcli.commands import verify

    def shaping(values: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value for name, value in values.items() if name not in NOT_INHERITED - {"key", "no_graph"} | {"seed"}
        }

    content = record.content
    is_same_job = (
        content["umapcli_version"] == __version__
        and content["seed"] == options.common.seed_or(DEFAULT_SEED)
        and shaping(content["environment"].get("options", {})) == shaping(flatten(options))
        and record.place_of(content["inputs"][0]) == records.place_of(source)
    )
    return is_same_job and all(file["status"] == verify.OK for file in verify.check_files(record))
