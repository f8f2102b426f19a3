"""Worker processes that outlive their tasks, and whose death costs only the task at hand."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

from umapcli import runtime
from umapcli.commands.support import signals
from umapcli.errors import Terminated


class Death(NamedTuple):
    """In place of the result of a task whose worker did not live to give one."""

    message: str


class Worker[Task, Result]:
    def __init__(self, function: Callable[[Task], Result], share: runtime.Limits) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(function, far_end, share))
        self.process.start()
        far_end.close()

    def send(self, task: Task) -> None:
        with suppress(OSError):  # its death shows when the answer is read
            self.connection.send(task)

    def receive(self) -> Result | Death:
        try:
            return self.connection.recv()
        except EOFError, OSError:
            self.process.join()
        if self.process.exitcode == -signal.SIGKILL:
            return Death("Its process was killed, perhaps for its memory. Pass --max-memory.")
        return Death(f"Its process ended with code {self.process.exitcode}. Try `umapcli run` on it.")


def run_all[Task, Result](
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    n_workers: int,
    share: runtime.Limits,
    finished: Callable[[Task, Result | Death], None],
) -> None:
    """Each worker keeps within `share`. `finished` gets each task with its result, as they come."""
    waiting = deque(tasks)
    idle: list[Worker[Task, Result]] = []
    busy: dict[Worker[Task, Result], Task] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < n_workers:
                worker = idle.pop() if idle else Worker(function, share)
                busy[worker] = waiting.popleft()
                worker.send(busy[worker])
            ready = wait([worker.connection for worker in busy])
            for worker in [worker for worker in busy if worker.connection in ready]:
                result = worker.receive()
                if not isinstance(result, Death):
                    idle.append(worker)
                finished(busy.pop(worker), result)
    finally:
        _stop(idle, list(busy))


def _stop(idle: list[Worker], busy: list[Worker]) -> None:
    """An idle worker leaves when its connection closes."""
    for worker in busy:
        worker.process.terminate()
    for worker in idle + busy:
        worker.connection.close()
    for worker in idle + busy:
        worker.process.join()


def _serve[Task, Result](function: Callable[[Task], Result], connection: Connection, share: runtime.Limits) -> None:
    signals.install()
    runtime.configure_libraries(share.threads)
    with runtime.within(share), suppress(EOFError, OSError, Terminated):  # the parent has finished, or has gone
        while True:
            connection.send(function(connection.recv()))
    runtime.exit_now(0)
