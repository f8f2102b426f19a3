"""One pool of threads for all kernels. Callers cut work so that results never depend on which thread does what."""

import contextvars
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from umapcli import runtime

Item = TypeVar("Item")
Result = TypeVar("Result")

# Spans per thread: enough to even out uneven work, few enough that Python's share of it stays small.
SPANS_PER_THREAD = 4
_state = threading.local()


def thread_count() -> int:
    """How many threads the caller may use: one, if it is already a task of the pool."""
    return 1 if getattr(_state, "busy", False) else runtime.limits().threads


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` on all threads, the calling one included. A failure stops the tasks that have not begun."""
    n_threads = min(thread_count(), len(items))
    if n_threads <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    tickets, failures = itertools.count(), list[BaseException]()

    def work() -> None:
        try:
            with _busy():
                while not failures and (ticket := next(tickets)) < len(items):
                    results[ticket] = function(items[ticket])
        except BaseException as failure:
            failures.append(failure)

    helpers = [
        _pool(runtime.limits().threads).submit(contextvars.copy_context().run, work) for _ in range(n_threads - 1)
    ]
    work()
    wait([helper for helper in helpers if not helper.cancel()])
    if failures:
        raise failures[0]
    return results


def each_block(function: Callable[[slice], Result], count: int, size: int) -> list[Result]:
    """Call on blocks of a fixed size, so that the blocks are the same at any thread count."""
    return each(function, [slice(first, min(first + size, count)) for first in range(0, count, size)])


def each_span(function: Callable[[int, int], Any], count: int, grain: int) -> None:
    """Call on spans that cover 0..count. `grain` is the least number of items worth waking a thread for."""
    n_threads = thread_count()
    n_spans = max(1, min(count // max(grain, 1), n_threads * SPANS_PER_THREAD)) if n_threads > 1 else 1
    if n_spans > n_threads:
        n_spans -= n_spans % n_threads
    each(lambda span: function(count * span // n_spans, count * (span + 1) // n_spans), range(n_spans))


@contextmanager
def _busy() -> Iterator[None]:
    _state.busy = True
    try:
        yield
    finally:
        _state.busy = False


@cache
def _pool(n_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads - 1)


# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=_pool.cache_clear)
