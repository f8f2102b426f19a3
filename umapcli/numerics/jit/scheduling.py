"""Compiling on all cores.

A run asks for its kernels one at a time, so only one worker would have anything to do. While the caller waits, the
others therefore compile what it will probably ask for later.
"""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import wait

from umapcli import runtime
from umapcli.numerics.jit import cache
from umapcli.numerics.jit.declarations import KERNELS, KernelSource, MachineCode
from umapcli.numerics.jit.workers import Worker, can_compile

# With more, starting the workers takes longer than their share of the work.
MAX_WORKERS = 8
WORKER_BYTES = 256 << 20
# Idle workers are kept this long, since the next stage may need another kernel.
IDLE_SECONDS = 10
# A run works from the first stage on, so guessing from the last stage back seldom compiles what is wanted right now.
GUESSING_ORDER = (
    "umapcli.stages.layout",
    "umapcli.stages.init",
    "umapcli.numerics.adjacency",
    "umapcli.stages.graph",
    "umapcli.stages.neighbors",
    "umapcli.numerics",
)


class Scheduler:
    def __init__(self, lock: AbstractContextManager) -> None:
        """Callers hold `lock`. The timer that stops idle workers takes it too."""
        self.lock = lock
        self.workers: list[Worker] = []
        self.guesses: list[KernelSource] = []
        self.unsaved: dict[str, MachineCode] = {}  # what no cache folder would take
        self.failed: set[str] = set()  # the kernels that a worker could not compile
        self.idle_timer: threading.Timer | None = None

    def compile(self, kernel: KernelSource, upcoming: Sequence[KernelSource] | None) -> MachineCode:
        if can_compile(kernel):
            try:
                self._wait_for(kernel, upcoming)
            except BaseException:  # an interrupt may have left half a message in a pipe
                self.stop()
                raise
            self._stop_when_idle()
        return self._find(kernel) or self._compile_here(kernel)

    def stop(self) -> None:
        if self.idle_timer:
            self.idle_timer.cancel()
        while self.workers:
            self.workers.pop().stop()

    def disown(self) -> None:
        """In a forked child, whose parent goes on using the workers."""
        self.idle_timer = None
        while self.workers:
            self.workers.pop().disown()

    def _wait_for(self, kernel: KernelSource, upcoming: Sequence[KernelSource] | None) -> None:
        for worker in [worker for worker in self.workers if not worker.is_alive]:
            self._dismiss(worker)
        if not self.workers:
            self.guesses = _usual_kernels_if_cold()
        wanted = [kernel, *(self.guesses if upcoming is None else upcoming)]
        while self._is_missing(kernel):
            self._hand_out(filter(self._is_unclaimed, wanted))
            busy = {worker.connection: worker for worker in self.workers if worker.task}
            if not busy:
                return
            for connection in wait(list(busy)):
                self._collect(busy[connection])  # type: ignore[index]

    def _hand_out(self, kernels: Iterator[KernelSource]) -> None:
        idle = [worker for worker in self.workers if not worker.task]
        n_startable = max(0, _worker_count() - len(self.workers))
        for _, kernel in zip(range(len(idle) + n_startable), kernels, strict=False):
            if not idle:
                try:
                    self.workers.append(Worker())
                except OSError:  # as under a limit on processes
                    return
                idle.append(self.workers[-1])
            idle.pop().begin(kernel)

    def _collect(self, worker: Worker) -> None:
        assert worker.task is not None
        name = worker.task.name
        if code := worker.finish():
            self._save(name, code)
        else:
            self.failed.add(name)
            self._dismiss(worker)

    def _dismiss(self, worker: Worker) -> None:
        self.workers.remove(worker)
        worker.stop()

    def _compile_here(self, kernel: KernelSource) -> MachineCode:
        """The last resort, and where a faulty kernel shows its error."""
        from umapcli.numerics.jit.compiler import compile_kernel

        code = compile_kernel(kernel.function, kernel.name)
        self._save(kernel.name, code)
        return code

    def _save(self, name: str, code: MachineCode) -> None:
        cache.compiled.append(name)
        if cache.write(name, code):
            return
        if not self.unsaved:
            runtime.announce("No cache folder can be written, so every run compiles. Set UMAPCLI_CACHE_DIR.")
        self.unsaved[name] = code

    def _find(self, kernel: KernelSource) -> MachineCode | None:
        return self.unsaved.get(kernel.name) or cache.read(kernel.name)

    def _is_missing(self, kernel: KernelSource) -> bool:
        """The cache is asked each time, since other processes may be filling it too."""
        return kernel.name not in self.failed and self._find(kernel) is None

    def _is_unclaimed(self, kernel: KernelSource) -> bool:
        in_hand = {worker.task.name for worker in self.workers if worker.task}
        return can_compile(kernel) and kernel.name not in in_hand and self._is_missing(kernel)

    def _stop_when_idle(self) -> None:
        if self.idle_timer:
            self.idle_timer.cancel()
        self.idle_timer = threading.Timer(IDLE_SECONDS, self._stop_unless_used)
        self.idle_timer.daemon = True
        with suppress(RuntimeError):  # without a thread to spare, the workers last until this process ends
            self.idle_timer.start()

    def _stop_unless_used(self) -> None:
        with self.lock:
            if self.idle_timer is threading.current_thread():
                self.stop()


@functools.cache
def scheduler(lock: AbstractContextManager) -> Scheduler:
    """The one of this process."""
    created = Scheduler(lock)
    runtime.before_exit_now(created.stop)
    os.register_at_fork(after_in_child=created.disown)
    return created


def _worker_count() -> int:
    limits = runtime.limits()
    spare_bytes = limits.memory - runtime.peak_memory()
    # Half is left for the run itself, which goes on growing while the workers live.
    return max(1, min(limits.threads, MAX_WORKERS, spare_bytes // 2 // WORKER_BYTES))


def _usual_kernels_if_cold() -> list[KernelSource]:
    """Once a run has filled the cache, those that it lacks are the ones that runs here do not need."""
    usual = [
        kernel
        for prefix in GUESSING_ORDER
        for kernel in KERNELS
        if kernel.is_usual and kernel.module.startswith(prefix)
    ]
    usual = list(dict.fromkeys(usual))
    missing = [kernel for kernel in usual if cache.read(kernel.name) is None]
    return missing if 2 * len(missing) > len(usual) else []
