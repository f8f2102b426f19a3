"""Many rounds of tasks in one native call on each thread, where a round may begin only when the last is done.

Each thread has its own share of every round's tasks, so that what it wrote is still in its core's cache. It then
takes what is left of the others' shares. A thread that waits holds no task, and the threads need not all be running,
or even come at all. So more threads than cores cost little, and so does one that the system has put aside.

A kernel begins with `arrive`. In each round it does the tasks that `take_task` gives, and then calls `await_round`.
"""

import ctypes
from typing import NamedTuple

import numpy as np

from umapcli.numerics import parallel
from umapcli.numerics.jit import I64, I64x2, Kernel, helper
from umapcli.numerics.jit.lanes import call, fetch_add, observe, swap_if

# Each counter has a row of this many, and so a cache line to itself.
COUNTER_STRIDE = 16
# The first counts the threads that have come, and the second the tasks of all rounds that are done. Each later one
# holds a round's number times this, plus the tasks that are taken from one share of it.
ARRIVED = 0
DONE = COUNTER_STRIDE
N_COMMON_COUNTERS = 2
ROUND_UNIT = 1 << 32
# What a thread keeps track of: its own share, the shares that it has emptied in this round, the tasks that it has
# taken in this round, and the tasks of all rounds that it has seen.
OWN_SHARE = 0
N_EMPTIED = 1
N_TAKEN = 2
N_SEEN = 3
STATE_SIZE = 4
# A waiting thread looks this many times before it offers its core to another.
LOOKS = 2000
YIELD_ADDRESS = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0


class Rounds(NamedTuple):
    first: int
    last: int
    counters: I64x2
    yield_address: int


def run_rounds(kernel: Kernel, arguments: tuple, numbers: range, n_threads: int) -> None:
    """The kernel's last parameter is the `Rounds`."""
    n_shares = max(1, min(n_threads, parallel.thread_count()))
    counters = np.zeros((N_COMMON_COUNTERS + n_shares, COUNTER_STRIDE), np.int64)
    rounds = Rounds(numbers.start, numbers.stop, counters, YIELD_ADDRESS)
    call_kernel = kernel.bind(*arguments, rounds)
    parallel.each(lambda _: call_kernel(), range(n_shares))


@helper
def arrive(rounds: Rounds, state: I64) -> None:
    """`state` is the thread's own, of STATE_SIZE."""
    state[OWN_SHARE] = fetch_add(rounds.counters, ARRIVED, 1)
    state[N_EMPTIED] = 0
    state[N_TAKEN] = 0
    state[N_SEEN] = 0


@helper
def take_task(rounds: Rounds, state: I64, number: int, n_tasks: int) -> int:
    """-1 if none is left."""
    n_shares = len(rounds.counters) - N_COMMON_COUNTERS
    while state[N_EMPTIED] < n_shares:
        share = (state[OWN_SHARE] + state[N_EMPTIED]) % n_shares
        at = (N_COMMON_COUNTERS + share) * COUNTER_STRIDE
        counter = observe(rounds.counters, at)
        n_taken = max(counter - number * ROUND_UNIT, 0)
        task = n_tasks * share // n_shares + n_taken
        if task >= n_tasks * (share + 1) // n_shares:
            state[N_EMPTIED] += 1
        elif swap_if(rounds.counters, at, counter, number * ROUND_UNIT + n_taken + 1):
            state[N_TAKEN] += 1
            return task
    return -1


@helper
def await_round(rounds: Rounds, state: I64, n_tasks: int) -> None:
    if state[N_TAKEN]:
        fetch_add(rounds.counters, DONE, state[N_TAKEN])
    state[N_EMPTIED] = 0
    state[N_TAKEN] = 0
    state[N_SEEN] += n_tasks
    n_looks = 0
    while observe(rounds.counters, DONE) < state[N_SEEN]:
        n_looks += 1
        if n_looks > LOOKS:
            call(rounds.yield_address)
