"""Candidate neighbours from pynndescent, which runs in a process of its own.

Its result depends on how many threads numba says there are, and it cannot be imported without a writable cache.
Both are settled by the environment in which numba first loads, which is ours to choose only in a new process.
"""

import importlib.util
import io
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from umapcli import runtime
from umapcli.errors import DataError
from umapcli.stages.metrics import wide
from umapcli.stages.metrics.families import POWERS, YULE, Points
from umapcli.stages.metrics.table import unpack_bits
from umapcli.types import Matrix

# pynndescent draws one random stream for each thread that it sees, so it is always shown this many.
STREAMS = 16
# Its recall is poor with short lists.
MIN_LENGTH = 24
WORKER = Path(__file__).with_name("nndescent_worker.py")


def candidates(points: Points, members: NDArray[np.int32], metric: str, length: int, seed: int) -> NDArray[np.int32]:
    """For each member, at least `length` rows that may be its neighbours; -1 pads."""
    if points.is_sparse and points.family is YULE:
        metric = "jaccard"  # pynndescent has no sparse yule
    settings = {
        "metric": points.function or metric,
        "metric_kwds": {"p": points.constants.power} if points.family is POWERS else None,
        "n_neighbors": min(max(length, MIN_LENGTH), len(members)),
        "random_state": seed,
    }
    with _cache_folder() as cache, _running_worker(cache) as worker:
        assert worker.stdin is not None
        # The pipe is between two processes of ours, and pickle is numba's way to send a user's compiled function.
        with suppress(BrokenPipeError):  # the worker's own last words say more
            pickle.dump(settings | {"data": _plain_rows(points, members)}, worker.stdin, pickle.HIGHEST_PROTOCOL)
        answer, complaints = worker.communicate()
    if worker.returncode:
        last_words = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        raise DataError(f"pynndescent failed ({last_words or f'status {worker.returncode}'}). Pass --knn exact.")
    found = np.sort(np.load(io.BytesIO(answer)), axis=1)
    found[:, 1:][found[:, 1:] == found[:, :-1]] = -1
    return np.where(found >= 0, members[found], np.int32(-1))


def _plain_rows(points: Points, members: NDArray[np.int32]) -> Matrix:
    rows = points.rows[members]
    if points.is_packed:
        return np.ascontiguousarray(unpack_bits(rows)[:, : int(points.constants.n_features)])
    return wide.without_unused_columns(rows)


@contextmanager
def _running_worker(cache: Path | None) -> Iterator[subprocess.Popen[bytes]]:
    n_threads = str(runtime.limits().threads)
    settings = {
        "NUMBA_NUM_THREADS": str(STREAMS),
        # OpenMP can run numba's many threads on fewer real ones.
        "NUMBA_THREADING_LAYER_PRIORITY": "omp tbb workqueue",
        "OMP_THREAD_LIMIT": n_threads,
        "LOKY_MAX_CPU_COUNT": n_threads,
        "OPENBLAS_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    if cache:
        settings["NUMBA_CACHE_DIR"] = str(cache)
    command = [sys.executable, "-P", "-W", "ignore", str(WORKER), n_threads]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | settings) as worker:
        try:
            yield worker
        finally:
            worker.kill()


@contextmanager
def _cache_folder() -> Iterator[Path | None]:
    """Where numba is to keep pynndescent's code. None if it can do so beside the package, as it does by default."""
    package = importlib.util.find_spec("pynndescent")
    if package and package.origin and _is_writable(Path(package.origin).with_name("__pycache__")):
        yield None
    elif lasting := next(filter(_make_writable, runtime.cache_folders()), None):
        yield lasting / "pynndescent"
    else:
        with tempfile.TemporaryDirectory(dir=runtime.limits().tmp_dir) as passing:
            yield Path(passing)


def _make_writable(cache: Path) -> bool:
    """Whether pynndescent's folder in that cache can be made and written."""
    with suppress(OSError):
        cache.mkdir(0o755, parents=True, exist_ok=True)
        (cache / "pynndescent").mkdir(0o755, exist_ok=True)
    return _is_writable(cache / "pynndescent")


def _is_writable(folder: Path) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.W_OK)
