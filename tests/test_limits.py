"""The CPUs and the memory that a job has been allotted, and fitting into them."""

import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import normal

from umapcli import runtime
from umapcli.stages import budget

MIB = 1 << 20
GIB = 1 << 30


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


# What the job has been allotted


@pytest.fixture
def large_machine(cli, monkeypatch):
    """With 64 CPUs, and no scheduler or cgroup until the test sets one up."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(runtime, "CGROUP_ROOT", Path("cgroup"))
    monkeypatch.setattr(runtime, "CGROUP_MEMBERSHIP", Path("membership"))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"NSLOTS": "3"}, 3),
        ({"LSB_DJOB_NUMPROC": "4"}, 4),
        ({"NCPUS": "5"}, 5),
        ({"PBS_NUM_PPN": "6"}, 6),
        ({"SLURM_CPUS_ON_NODE": "8"}, 8),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "2"}, 2),
        ({"OMP_NUM_THREADS": "7,2"}, 7),
        ({"NSLOTS": "200"}, 64),
        ({"NSLOTS": "", "NCPUS": "many", "OMP_NUM_THREADS": "0", "PBS_NUM_PPN": "-1"}, 64),
    ],
)
def test_a_schedulers_cpus_count(large_machine, variables, expected):
    os.environ.update(variables)
    assert runtime.allotted_cpus() == expected


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_MEM_PER_NODE": "600"},
        {"SLURM_MEM_PER_CPU": "150", "SLURM_CPUS_ON_NODE": "4"},
        {"SLURM_MEM_PER_CPU": "200", "SLURM_CPUS_PER_TASK": "3", "SLURM_MEM_PER_NODE": "0"},
        {"LSB_CG_MEMLIMIT": "0x25800000"},
    ],
)
def test_a_schedulers_memory_counts(large_machine, variables):
    os.environ.update(variables)
    assert runtime.allotted_memory() == 600 * MIB


@pytest.mark.parametrize("kind", [resource.RLIMIT_DATA, resource.RLIMIT_AS, resource.RLIMIT_RSS])
def test_ulimits_on_memory_count(large_machine, monkeypatch, kind):
    unlimited = resource.RLIM_INFINITY
    monkeypatch.setattr(resource, "getrlimit", lambda asked: (600 * MIB if asked == kind else unlimited, unlimited))
    assert runtime.allotted_memory() == 600 * MIB


CGROUP_1 = {
    "membership": "3:cpu,cpuacct:/job\n4:memory:/job\n",
    "cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
    "cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    "cgroup/memory/job/memory.limit_in_bytes": str(600 * MIB),
}
CGROUP_2 = {
    "membership": "0::/job/step\n",
    "cgroup/job/cpu.max": "50000 100000",
    "cgroup/job/step/cpu.max": "max 100000",
    "cgroup/job/step/memory.max": "max",
}


@pytest.mark.parametrize(
    "files",
    [
        CGROUP_1,
        CGROUP_2 | {"cgroup/job/memory.max": str(600 * MIB), "cgroup/job/memory.high": "max"},
        CGROUP_2 | {"cgroup/job/memory.max": str(900 * MIB), "cgroup/job/memory.high": str(600 * MIB)},
    ],
    ids=["version 1", "memory.max", "memory.high"],
)
def test_a_cgroups_limits_count_at_any_level(large_machine, files):
    write_files(files)
    assert runtime.Limits.allotted() == runtime.Limits(threads=1, memory=600 * MIB)


OBSERVER = """
import json, pathlib
from umapcli import runtime
from umapcli.cli.main import execute
runtime.CGROUP_ROOT = pathlib.Path("cgroup")
runtime.CGROUP_MEMBERSHIP = pathlib.Path("membership")
assert execute(["run", "data.npy", "-o", "x.parquet"]) == 0
import numba, pyarrow, threadpoolctl
blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
arrow = [pyarrow.cpu_count(), pyarrow.io_thread_count()]
print(json.dumps([runtime.limits().threads, numba.get_num_threads(), blas, *arrow]))
"""


def pin_to_one_cpu():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


@pytest.mark.parametrize("limit", ["OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "affinity", "cgroup"])
def test_a_cpu_limit_reaches_every_library(cli, limit):
    cli.save(normal(100, 4))
    env = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    if limit == "cgroup":
        write_files(CGROUP_2)
    elif limit != "affinity":
        env[limit] = "1"
    setup = pin_to_one_cpu if limit == "affinity" else None
    result = subprocess.run([sys.executable, "-c", OBSERVER], env=env, preexec_fn=setup, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == [1] * 5


# Fitting the memory


def test_threads_are_lowered_to_fit_the_memory(cli):
    source = cli.save(normal(200, 4))
    expected = cli.embed(source, "--no-graph")
    found = cli.embed(source, "--no-graph", "--threads", 64, "--max-memory", "300M")
    assert "Using 4 threads of 64" in cli.last.err
    assert cli.record()["environment"]["threads"] == 4
    np.testing.assert_array_equal(found, expected)


def test_threads_that_fit_are_kept():
    limits = runtime.Limits(threads=64, memory=8 * GIB)
    with runtime.within(limits):
        assert budget.limits_for(budget.Size(n_rows=200, n_values=800, n_prepared=4, k=15, n_components=2)) == limits


def test_too_low_a_limit_is_refused_with_one_that_suffices(cli):
    assert "but the limit is 100 MiB" in cli.follow("run", cli.save(normal(200, 4)), "--max-memory", "100M")


@pytest.fixture
def huge_file(cli):
    """Of 10 GB, all of it a hole."""
    np.lib.format.open_memmap("huge.npy", "w+", np.float32, (50_000_000, 50)).flush()
    yield "huge.npy"
    os.remove("huge.npy")


def test_a_job_that_cannot_fit_is_refused_with_the_estimate(cli, huge_file):
    assert "50,000,000 rows need about" in cli.fails("run", huge_file, "--max-memory", "2G")


def test_a_job_over_its_allotment_is_told_how_much_to_ask_for(cli, monkeypatch):
    source = cli.save(normal(200, 4))
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    wanted = re.search(r"Give the job (\d+) MiB", cli.fails("run", source))
    monkeypatch.setenv("SLURM_MEM_PER_NODE", wanted[1])
    cli("run", source)


def test_mapped_files_count_against_the_address_space(monkeypatch):
    size = budget.Size(n_rows=100_000, n_values=1_050_000_000, n_prepared=50, k=15, n_components=2, is_mapped=True)
    monkeypatch.setattr(runtime, "address_space", lambda: 4 * GIB)
    with runtime.within(runtime.Limits(threads=2, memory=4 * GIB)):
        with pytest.raises(ValueError, match=r"4\.\d GiB of address space"):
            budget.limits_for(size)
        monkeypatch.setattr(runtime, "address_space", lambda: 5 * GIB)
        assert budget.limits_for(size).threads == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces `ulimit -v`")
def test_many_threads_in_a_small_address_space_give_the_usual_bytes(cli):
    arguments = ("run", cli.save(normal(14_000, 8)), "--n-epochs", 5, "--no-graph")
    expected = cli(*arguments, out="free.parquet")
    result = cli.process(
        *arguments,
        "--threads",
        64,
        "-o",
        "x.parquet",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (GIB, GIB)),
    )
    assert result.returncode == 0, result.stderr
    assert "threads of 64" in result.stderr
    assert Path("x.parquet").read_bytes() == expected.read_bytes()


def test_scratch_files_change_no_byte_and_leave_nothing(cli, monkeypatch):
    source = cli.save(normal(5000, 20).astype(float))
    options = ("--metric", "cosine", "--knn", "cells", "--n-epochs", 10)
    expected = cli.embed(source, *options, "--no-graph")
    monkeypatch.setattr("umapcli.numerics.storage.MAX_RESIDENT_BYTES", 1000)
    monkeypatch.setattr("umapcli.numerics.storage.MAX_STREAMED_BYTES", 1000)
    os.mkdir("scratch")
    np.testing.assert_array_equal(cli.embed(source, *options, "--tmp-dir", "scratch"), expected)
    assert os.listdir("scratch") == []
