"""What this process may use: CPUs, memory and a place for compiled kernels. Imports neither numpy nor numba."""

import functools
import math
import os
import resource
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
MIB = 1 << 20
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",  # Grid Engine
    "LSB_DJOB_NUMPROC",  # LSF
    "NCPUS",  # PBS
    "PBS_NUM_PPN",  # Torque
)
# `ulimit -d`, `-v` and `-m`. Linux does not enforce the last, but schedulers set it to the size at which they kill.
MEMORY_ULIMITS = (resource.RLIMIT_DATA, resource.RLIMIT_AS, resource.RLIMIT_RSS)
# Address space that is reserved but hardly touched, which only `ulimit -v` counts: the libraries' code, and each
# thread's stack and malloc arena.
LIBRARY_ADDRESS_BYTES = 500 * MIB
THREAD_ADDRESS_BYTES = 72 * MIB


@dataclass(frozen=True)
class Limits:
    threads: int
    memory: int  # bytes
    tmp_dir: Path | None = None

    @classmethod
    def allotted(cls, threads: int | None = None, memory: int | None = None, tmp_dir: Path | None = None) -> Limits:
        """What is not given is what this process has been allotted."""
        return cls(threads or allotted_cpus(), memory or allotted_memory(), tmp_dir)


# Each call has its own, so that two threads of one program can embed under different limits.
_limits: ContextVar[Limits] = ContextVar("limits")
_announcer: ContextVar[Callable[[str], None] | None] = ContextVar("announcer", default=None)
_exit_actions: list[Callable[[], None]] = []


def limits() -> Limits:
    return _limits.get(None) or _default_limits()


@functools.cache
def _default_limits() -> Limits:
    """Every call of a kernel asks, and finding out takes a dozen files."""
    return Limits.allotted()


@contextmanager
def within(new_limits: Limits) -> Iterator[None]:
    token = _limits.set(new_limits)
    try:
        yield
    finally:
        _limits.reset(token)


def narrow(new_limits: Limits) -> None:
    """Change the limits until the enclosing `within` ends."""
    _limits.set(new_limits)


@contextmanager
def announcing(announcer: Callable[[str], None]) -> Iterator[None]:
    token = _announcer.set(announcer)
    try:
        yield
    finally:
        _announcer.reset(token)


def announce(text: str) -> None:
    """Tell the user why the machine is busy. Unlike a note, this is no part of any result."""
    if announcer := _announcer.get():
        announcer(text)


def configure_libraries(threads: int) -> None:
    """Only for a process of our own. Libraries read their thread counts when they load, so this comes first."""
    if space := address_space():
        # Arrow has two pools, and aborts if a thread cannot start. Together they may take half of what is spare.
        threads = max(1, min(threads, (space - LIBRARY_ADDRESS_BYTES) // (4 * THREAD_ADDRESS_BYTES)))
    os.environ["OMP_NUM_THREADS"] = str(threads)  # Arrow reads this too
    os.environ["ARROW_IO_THREADS"] = str(threads)
    if "numba" not in sys.modules:  # once loaded, numba refuses a change
        os.environ["NUMBA_NUM_THREADS"] = str(threads)
    # Aids to debugging other programs, under which a custom metric or pynndescent would crawl or fail.
    for name in ("NUMBA_DISABLE_JIT", "NUMBA_BOUNDSCHECK", "NUMBA_OPT", "NUMBA_DEBUGINFO"):
        os.environ.pop(name, None)
    # BLAS is only ever called from our own worker threads.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"


def before_exit_now(action: Callable[[], None]) -> None:
    """`exit_now` skips Python's own exit handlers, so what must still be done is registered here."""
    _exit_actions.append(action)


def exit_now(code: int) -> NoReturn:
    """Every file is closed by now, and tearing down the libraries would take a tenth of a small run."""
    for action in _exit_actions:
        action()
    for stream in (sys.stdout, sys.stderr):
        if stream is None or stream.closed:
            continue
        try:
            stream.flush()
        except OSError:
            code = code or 1
    os._exit(code)


def allotted_cpus() -> int:
    """The least of the affinity mask, the cgroup quota and what the scheduler or the user has exported."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    counts += filter(None, map(_exported, THREAD_VARIABLES))
    for folder in _cgroups("cpu"):
        numbers = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if len(numbers) == 2:
            quota, period = numbers
            counts.append(math.ceil(quota / period))
    return min(counts)


def allotted_memory() -> int:
    """The least of the machine's memory and the limits of the cgroup, the shell and the scheduler, in bytes."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups("memory"):
        sizes += _numbers(folder / "memory.max", folder / "memory.high", folder / "memory.limit_in_bytes")
    sizes += map(_ulimit, MEMORY_ULIMITS)
    slurm_cpus = _exported("SLURM_CPUS_ON_NODE") or _exported("SLURM_CPUS_PER_TASK") or 1
    sizes.append(_exported("SLURM_MEM_PER_CPU") * slurm_cpus * MIB)
    sizes.append(_exported("SLURM_MEM_PER_NODE") * MIB)
    sizes.append(_exported("LSB_CG_MEMLIMIT"))
    return min(size for size in sizes if size)


def address_space() -> int:
    """The bytes that `ulimit -v` allows, or 0 for no limit. Mapped files and idle threads count against it."""
    return _ulimit(resource.RLIMIT_AS)


def peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _ulimit(kind: int) -> int:
    """0 for no limit."""
    soft, _ = resource.getrlimit(kind)
    return 0 if soft == resource.RLIM_INFINITY else soft


def _exported(name: str) -> int:
    """A variable's number, or 0 if it has none. OpenMP's may be a list, and LSF's is hexadecimal."""
    first = os.environ.get(name, "").split(",")[0]
    try:
        return max(0, int(first, 16 if first.startswith("0x") else 10))
    except ValueError:
        return 0


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup folders, version 1 or 2, with their ancestors: a limit may sit at any level."""
    with suppress(OSError):
        for line in os.fsdecode(CGROUP_MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (CGROUP_ROOT / controllers / level for level in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """The non-negative integers in those files that exist. "max" and "-1" mean no limit, and are left out."""
    words: list[str] = []
    for file in files:
        with suppress(OSError):
            words += file.read_text().split()
    return [int(word) for word in words if word.isdecimal()]


def cache_folders() -> Iterator[Path]:
    """Where compiled kernels are looked for, in order. New ones go to the first that is writable."""
    if named := os.environ.get("UMAPCLI_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(named)
    elif base := os.environ.get("XDG_CACHE_HOME"):
        yield Path(base, "umapcli")
    elif home := os.environ.get("HOME"):
        yield Path(home, ".cache", "umapcli")
    temporary = Path(os.environ.get("TMPDIR") or "/tmp", f"umapcli-cache-{os.getuid()}")
    if _is_private(temporary):
        yield temporary


def _is_private(folder: Path) -> bool:
    """Kernels are machine code, so a folder in a shared place counts only if nobody else can write to it."""
    try:
        status = folder.lstat()
    except OSError:  # it will be ours once it is made
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


# A forked child may be given other CPUs.
os.register_at_fork(after_in_child=_default_limits.cache_clear)
