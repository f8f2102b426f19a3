"""What this process may use: CPUs, memory and a place for compiled kernels. Imports neither numpy nor numba."""

import math
import os
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "SLURM_CPUS_PER_TASK")


@dataclass(frozen=True)
class Limits:
    threads: int
    memory: int  # bytes
    tmp_dir: Path | None = None

    @classmethod
    def allotted(cls, threads: int | None = None, memory: int | None = None, tmp_dir: Path | None = None) -> "Limits":
        """What is not given is what this process has been allotted."""
        return cls(threads or allotted_cpus(), memory or allotted_memory(), tmp_dir)


# Each call has its own, so that two threads of one program can embed under different limits.
_limits: ContextVar[Limits] = ContextVar("limits")
_announcer: ContextVar[Callable[[str], None] | None] = ContextVar("announcer", default=None)


def limits() -> Limits:
    return _limits.get(None) or Limits.allotted()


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
    os.environ["OMP_NUM_THREADS"] = str(threads)  # Arrow reads this too
    os.environ["ARROW_IO_THREADS"] = str(threads)
    if "numba" not in sys.modules:  # once loaded, numba refuses a change
        os.environ["NUMBA_NUM_THREADS"] = str(threads)
    for name in ("NUMBA_DISABLE_JIT", "NUMBA_BOUNDSCHECK", "NUMBA_OPT", "NUMBA_DEBUGINFO"):
        os.environ.pop(name, None)  # aids to debugging other programs; a kernel cannot be built under them
    # BLAS is only ever called from our own worker threads.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"


def exit_now(code: int) -> NoReturn:
    """Every file is closed by now, and tearing down the libraries would take a tenth of a small run."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            code = code or 1
    os._exit(code)


def allotted_cpus() -> int:
    """The least of the affinity mask, the cgroup quota and what the scheduler or the user has exported."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    exported = (os.environ.get(name, "").split(",")[0] for name in THREAD_VARIABLES)
    counts += [int(value) for value in exported if value.isdecimal() and int(value) > 0]
    for folder in _cgroups("cpu"):
        quota = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if len(quota) == 2:
            counts.append(math.ceil(quota[0] / quota[1]))
    return min(counts)


def allotted_memory() -> int:
    """The least of the machine's memory, the cgroup limit and the limit on anonymous memory, in bytes."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups("memory"):
        sizes += _numbers(folder / "memory.max", folder / "memory.limit_in_bytes")
    if (anonymous := resource.getrlimit(resource.RLIMIT_DATA)[0]) != resource.RLIM_INFINITY:
        sizes.append(anonymous)
    return min(sizes)


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup folders, version 1 or 2, with their ancestors: a limit may sit at any level."""
    with suppress(OSError):
        for line in CGROUP_MEMBERSHIP.read_text().splitlines():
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
    yield from _private_temporary_folder()


def _private_temporary_folder() -> Iterator[Path]:
    """Kernels are machine code, so a folder in a shared place counts only if nobody else can write to it."""
    folder = Path(os.environ.get("TMPDIR", "/tmp"), f"umapcli-cache-{os.getuid()}")
    with suppress(OSError):
        status = folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            return
    yield folder
