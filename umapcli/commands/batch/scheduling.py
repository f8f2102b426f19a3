"""Sharing the threads and the memory among the data sets of a batch."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from umapcli import runtime
from umapcli.commands.batch.task import Outcome, Task, perform
from umapcli.commands.support.workers import Death, run_all
from umapcli.io.records.summary import FAILED
from umapcli.report import Report

# Python, the libraries and a small data set.
MIN_WORKER_BYTES = 400 << 20
# A data set with more than this many threads' shares of the work would keep the others waiting.
MAX_SHARES = 1.5


def run_tasks(tasks: list[Task], report: Report) -> dict[str, Outcome]:
    """By name. Data sets run side by side, but one that outweighs a share of the work, or of the memory, runs alone."""
    limits = runtime.limits()
    sizes = {task.name: _bytes_in(task.source) for task in tasks}
    largest_first = sorted(tasks, key=lambda task: -sizes[task.name])
    share_of_work = sum(sizes.values()) / min(limits.threads, len(tasks))
    outcomes: dict[str, Outcome] = {}

    def run_together(some: list[Task], n_workers: int) -> None:
        def finished(task: Task, result: Outcome | Death) -> None:
            outcome = Outcome(FAILED, result.message) if isinstance(result, Death) else result
            if outcome.is_too_large and n_workers > 1:
                return
            outcomes[task.name] = outcome
            report.display.message(f"{task.name}: {outcome.status}. {outcome.message}".strip(), bool(outcome.message))
            report.advance(1 / len(tasks))

        share = replace(limits, threads=max(1, limits.threads // n_workers), memory=limits.memory // n_workers)
        run_all(perform, some, n_workers, share, finished)

    light = [task for task in largest_first if sizes[task.name] <= MAX_SHARES * share_of_work]
    run_together(light, n_workers=max(1, min(limits.threads, len(light), limits.memory // MIN_WORKER_BYTES)))
    run_together([task for task in largest_first if task.name not in outcomes], n_workers=1)
    return outcomes


def _bytes_in(path: Path) -> int:
    with suppress(OSError):
        files = path.rglob("*") if path.is_dir() else [path]
        return sum(file.stat().st_size for file in files)
    return 0
