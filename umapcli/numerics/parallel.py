"""One pool of threads for all kernels. Callers cut work so that results never depend on which thread does what."""

import contextvars
import itertools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from umapcli import runtime

# Enough to even out uneven work, and few enough that Python's share of it stays small.
SPANS_PER_THREAD = 4


class _ThreadState(threading.local):
    is_in_task = False


_this_thread = _ThreadState()


def thread_count() -> int:
    """How many threads the caller may use: one, if it is already a task of the pool."""
    return 1 if _this_thread.is_in_task else runtime.limits().threads


def each[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` on all threads, the calling one included. A failure stops the tasks that have not begun."""
    n_threads = min(thread_count(), len(items))
    if n_threads <= 1:
        return [function(item) for item in items]
    tasks = _Tasks(function, items)
    _pool.invite(tasks.work, n_threads - 1)
    tasks.work()
    return tasks.results()


def each_block[Result](function: Callable[[slice], Result], count: int, size: int) -> list[Result]:
    """Call on blocks of a fixed size, so that the blocks are the same at any thread count."""
    return each(function, [slice(first, min(first + size, count)) for first in range(0, count, size)])


def each_span(function: Callable[[int, int], object], count: int, grain: int) -> None:
    """Call on spans that cover 0..count. `grain` is the least number of items worth waking a thread for."""
    n_threads = thread_count()
    n_spans = min(count // max(grain, 1), n_threads * SPANS_PER_THREAD)
    if n_threads == 1 or n_spans <= 1:
        function(0, count)
        return
    if n_spans > n_threads:
        n_spans -= n_spans % n_threads
    each(lambda span: function(count * span // n_spans, count * (span + 1) // n_spans), range(n_spans))


class _Tasks[Item, Result]:
    """The items of one call of `each`. Any thread may come to work on them, even when none is left."""

    def __init__(self, function: Callable[[Item], Result], items: Sequence[Item]) -> None:
        self._function = function
        self._items = items
        self._positions = itertools.count()
        self._results: dict[int, Result] = {}
        self._failures: list[BaseException] = []
        self._working: list[threading.Lock] = []  # one for each thread that came, held until it leaves

    def work(self) -> None:
        lock = threading.Lock()
        with lock:
            self._working.append(lock)
            _this_thread.is_in_task = True
            try:
                self._take_items()
            except BaseException as failure:
                self._failures.append(failure)
            finally:
                _this_thread.is_in_task = False

    def results(self) -> list[Result]:
        """For a thread that has worked until no item was left."""
        for lock in self._working:
            with lock:
                pass
        if self._failures:
            raise self._failures[0]
        return [self._results.pop(position) for position in range(len(self._items))]

    def _take_items(self) -> None:
        for position in self._positions:
            if self._failures or position >= len(self._items):
                return
            self._results[position] = self._function(self._items[position])


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._invitations: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._n_threads = 0
        self._growing = threading.Lock()

    def invite(self, work: Callable[[], None], n_threads: int) -> None:
        """Have up to that many threads call `work`. The caller works too, so fewer threads cost only speed."""
        with self._growing, suppress(RuntimeError):  # the system may refuse another thread
            while self._n_threads < n_threads:
                threading.Thread(target=self._serve, name="umapcli", daemon=True).start()
                self._n_threads += 1
        for _ in range(min(n_threads, self._n_threads)):
            self._invitations.put(partial(contextvars.copy_context().run, work))

    def _serve(self) -> None:
        while True:
            self._invitations.get()()


_pool = _Pool()
# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=_pool.reset)
