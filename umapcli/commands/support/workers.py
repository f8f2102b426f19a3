"""Worker processes that outlive their tasks, and whose death costs only the task at hand."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from umapcli import runtime
from umapcli.errors import Terminated, raise_on_signals


def run_all(
    function: Callable[[Any], Any],
    tasks: Sequence[Any],
    n_workers: int,
    share: runtime.Limits,
    finished: Callable[[Any, Any], None],
) -> None:
    """`finished` gets each task with its result, or with a sentence on how its worker died."""
    context, waiting = multiprocessing.get_context("spawn"), list(reversed(tasks))
    processes: dict[Any, Any] = {}
    busy: dict[Any, Any] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < n_workers:
                if (line := next((line for line in processes if line not in busy), None)) is None:
                    line, far_end = context.Pipe()
                    processes[line] = context.Process(target=_serve, args=(function, far_end, share))
                    processes[line].start()
                    far_end.close()
                busy[line] = waiting.pop()
                with suppress(OSError):  # its death shows when the answer is read
                    line.send(busy[line])
            for line in wait(list(busy)):
                finished(busy.pop(line), _answer(line, processes))
    finally:
        for line, process in processes.items():
            line.close()
            if line in busy:
                process.terminate()
        for process in processes.values():
            process.join()


def _answer(line: Any, processes: dict[Any, Any]) -> Any:
    try:
        return line.recv()
    except (EOFError, OSError):
        (process := processes.pop(line)).join()
        cause = (
            "was killed, perhaps for its memory. Pass --max-memory"
            if process.exitcode == -signal.SIGKILL
            else f"ended with code {process.exitcode}. Try `umapcli run` on it"
        )
        return f"Its process {cause}."


def _serve(function: Callable[[Any], Any], line: Connection, share: runtime.Limits) -> None:
    raise_on_signals()
    runtime.configure_libraries(share.threads)
    with runtime.within(share), suppress(EOFError, OSError, Terminated):  # the parent has finished, or has gone
        while True:
            line.send(function(line.recv()))
    runtime.exit_now(0)
