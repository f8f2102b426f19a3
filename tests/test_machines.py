"""Other CPUs, caches, quotas, signals and full disks, with real processes."""

import hashlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anndata
import numpy as np
import pytest
from conftest import COMMAND
from helpers import normal

from umapcli import runtime

# Of the graph's arrays and the coordinates. Any change to them changes users' pictures: say so in the changelog.
PINNED = {
    "exact": "8801ba1d2bdc1f82",
    "cells": "a06f8a1b023ab010",
    "pca": "2c76b09866e1d64c",
}


def pinned_runs(cli):
    """Inputs from integers alone, so that they too are the same everywhere."""
    rng = np.random.default_rng(0)
    rows = rng.integers(40, size=(12, 40))[rng.integers(12, size=14_000)] + rng.integers(50, size=(14_000, 40))
    counts = rng.integers(5, size=(4, 2500))[np.arange(400) % 4] * rng.integers(4, size=(400, 2500)) // 3
    anndata.AnnData(counts.astype(np.float32)).write_h5ad("counts.h5ad")
    return {
        "exact": (cli.save(rows[:1500], "few.npy"), "--metric", "cosine"),
        "cells": (cli.save(rows),),
        "pca": ("counts.h5ad",),
    }


def dispatched_features():
    from numpy._core._multiarray_umath import __cpu_dispatch__

    return " ".join(__cpu_dispatch__)


@pytest.mark.parametrize("machine", ["this", "portable", "generic"])
def test_pinned_runs_have_the_same_bytes_on_any_cpu(cli, machine):
    env = (
        {"NUMBA_CPU_NAME": "generic", "NPY_DISABLE_CPU_FEATURES": dispatched_features()} if machine == "generic" else {}
    )
    env["UMAPCLI_PORTABLE"], digests = str(int(machine == "portable")), {}
    for name, arguments in pinned_runs(cli).items():
        result = cli.process("run", *arguments, "-o", f"{name}.npy", env=env)
        assert result.returncode == 0, result.stderr
        graph, record = np.load(f"{name}.graph.npz"), cli.record(f"{name}.npy")
        arrays = [
            *(graph[key] for key in ("indptr", "indices", "data", "knn_indices", "knn_distances")),
            np.load(f"{name}.npy"),
        ]
        digests[name] = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
        assert record["parameters"]["knn"] == ("cells" if name == "cells" else "exact")
        assert (record["environment"]["cpu"] == "generic") == (machine == "generic")
    assert digests == PINNED


def kernels_compiled(cli, output):
    return cli.record(output)["environment"]["kernels_compiled"]


def test_a_warm_run_does_not_even_import_numba(cli):
    arguments = ["run", cli.save(normal(100, 4)), "-o", "x.parquet", "--no-graph"]
    cli.process(*arguments)
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", COMMAND, *arguments], capture_output=True, text=True
    ).stderr
    assert kernels_compiled(cli, "x.parquet") == 0 and not {"numba", "scipy", "pandas"} & set(imports.split())


def test_cold_starts_share_one_cache_and_a_bad_entry_is_rebuilt(cli):
    env, source = os.environ | {"UMAPCLI_CACHE_DIR": "cache", "TMPDIR": str(cli.folder)}, cli.save(normal(100, 4))
    processes = [subprocess.Popen([COMMAND, "graph", source, "-q", "-o", f"{at}.npz"], env=env) for at in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    for entry in sorted(Path("cache").glob("*/*"))[:2]:
        entry.write_bytes(entry.read_bytes()[:100])
    for at, expected in ((8, 2), (9, 0)):
        assert cli.process("graph", source, "-o", f"{at}.npz", env=env).returncode == 0
        assert kernels_compiled(cli, f"{at}.npz") == expected
    assert len({Path(f"{at}.npz").read_bytes() for at in range(10)}) == 1


def run_unprivileged(arguments, env, folder):
    """Root becomes nobody, and keeps only its right to read: Python may be installed in root's home."""
    setpriv = [
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "--inh-caps=+dac_read_search",
        "--ambient-caps=+dac_read_search",
    ]
    prefix = setpriv if os.geteuid() == 0 else []
    return subprocess.run(
        [*prefix, COMMAND, *map(str, arguments)],
        env=env | {"PATH": os.environ["PATH"]},
        cwd=folder,
        capture_output=True,
        text=True,
    )


def test_a_warmed_read_only_cache_is_used_by_a_user_without_a_home(cli, tmp_path):
    cache, source = tmp_path / "cache", cli.save(normal(300, 20))
    assert cli.process("warmup", env={"UMAPCLI_CACHE_DIR": str(cache), "TMPDIR": str(tmp_path)}).returncode == 0
    for path in (*cache.rglob("*"), cache):
        path.chmod(0o555)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        for options in (
            ("--metric", "canberra", "--densmap"),
            ("--knn", "cells", "--pca", 18, "--n-components", 3),
            ("--metric", "dice"),
        ):
            result = run_unprivileged(
                ["run", source, *options, "-o", "x.npy"], {"UMAPCLI_CACHE_DIR": str(cache), "TMPDIR": folder}, folder
            )
            assert result.returncode == 0, result.stderr
            assert json.loads(Path(folder, "x.npy.json").read_text())["environment"]["kernels_compiled"] == 0
        assert run_unprivileged(["graph", source, "-o", "g.npz"], {"TMPDIR": str(cache)}, folder).returncode == 0


def test_a_temporary_cache_that_others_can_write_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (folder := tmp_path / f"umapcli-cache-{os.getuid()}").mkdir(0o755)
    assert folder in runtime.cache_folders()
    folder.chmod(0o777)
    assert folder not in runtime.cache_folders()


OBSERVER = """
import json, pathlib, sys
from umapcli import runtime
from umapcli.cli.main import execute
runtime.CGROUP_ROOT, runtime.CGROUP_MEMBERSHIP = pathlib.Path("cgroup"), pathlib.Path("membership")
assert execute(["run", "data.npy", "-o", "x.parquet"]) == 0
import numba, pyarrow, threadpoolctl
blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
arrow = [pyarrow.cpu_count(), pyarrow.io_thread_count()]
print(json.dumps([runtime.limits().threads, numba.get_num_threads(), blas, *arrow]))
"""


@pytest.mark.parametrize("limit", ["OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "affinity", "cgroup 1", "cgroup 2"])
def test_a_cpu_limit_reaches_every_library(cli, limit):
    cli.save(normal(100, 4))
    files = {
        "cgroup 1": {
            "membership": "3:cpu,cpuacct:/job\n",
            "cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
            "cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
        },
        "cgroup 2": {
            "membership": "0::/job/step\n",
            "cgroup/job/cpu.max": "50000 100000",
            "cgroup/job/step/cpu.max": "max 100000",
        },
    }
    for name, text in files.get(limit, {}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    env = {name: value for name, value in os.environ.items() if "THREADS" not in name} | (
        {limit: "1"} if limit.isupper() else {}
    )
    pin = (lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])) if limit == "affinity" else None
    result = subprocess.run([sys.executable, "-c", OBSERVER], env=env, preexec_fn=pin, capture_output=True, text=True)
    assert json.loads(result.stdout) == [1] * 5, result.stderr


def visible_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if not path.name.startswith(".")}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_earlier_outputs_intact(cli, number):
    cli("run", cli.save(normal(3000, 4)))
    before = visible_files()
    process = subprocess.Popen(
        [COMMAND, "run", "data.npy", "-k", "9", "--n-epochs", "100000"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not any(path.stat().st_size for path in Path().glob(".*.part") if path.exists()):
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1] and visible_files() == before
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number and len(os.listdir()) == len(before)


@pytest.mark.parametrize("output", ["x.parquet", "x.npy", "x.csv", "x.h5ad"])
@pytest.mark.parametrize("graph", [(), ("--no-graph",)])
def test_a_full_disk_leaves_earlier_outputs_intact(cli, output, graph):
    arguments = ("run", cli.save(normal(3000, 4)), *graph, "--n-epochs", 5, "-o", output)
    cli(*arguments)
    before = visible_files()
    result = cli.process(
        *arguments, "--seed", 1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    )
    assert result.returncode == 1 and "cannot be written" in result.stderr and len(result.stderr.splitlines()) == 1
    assert visible_files() == before and len(os.listdir()) == len(before)


def test_a_job_that_cannot_fit_is_refused_with_the_estimate(cli):
    np.lib.format.open_memmap("huge.npy", "w+", np.float32, (50_000_000, 50)).flush()
    assert "50,000,000 rows need about" in cli.fails("run", "huge.npy", "--max-memory", "2G")
    os.remove("huge.npy")


def test_scratch_files_change_no_byte_and_leave_nothing(cli, monkeypatch):
    source = cli.save(normal(5000, 20).astype(float))
    expected = cli.embed(source, "--metric", "cosine", "--knn", "cells", "--no-graph", "--n-epochs", 10)
    monkeypatch.setattr("umapcli.numerics.storage.MAX_RESIDENT_BYTES", 1000)
    monkeypatch.setattr("umapcli.numerics.storage.MAX_STREAMED_BYTES", 1000)
    os.mkdir("scratch")
    assert np.array_equal(
        cli.embed(source, "--metric", "cosine", "--knn", "cells", "--tmp-dir", "scratch", "--n-epochs", 10), expected
    )
    assert os.listdir("scratch") == []
