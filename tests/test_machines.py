"""Other CPUs, caches, signals and full disks, with real processes; and the image."""

import hashlib
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import anndata
import numpy as np
import pytest
from conftest import COMMAND, ROOT
from helpers import normal
from numpy._core._multiarray_umath import __cpu_dispatch__ as NUMPY_CPU_FEATURES
from packaging.markers import Marker

from umapcli import runtime

# Of the graph's arrays and the coordinates. Any change to them changes users' pictures: say so in the changelog.
PINNED = {
    "exact": "d195b03e5b74e860",
    "cells": "f30696bc8e823a4e",
    "pca": "1870f8dc78df242b",
    "filtered": "bbe6418f2fc79b55",
}
PINNED_GROUPS = "384c9c032a5039e2"

MACHINES = {
    "this": {"UMAPCLI_PORTABLE": "0"},
    "portable": {"UMAPCLI_PORTABLE": "1"},
    "generic": {"NUMBA_CPU_NAME": "generic", "NPY_DISABLE_CPU_FEATURES": " ".join(NUMPY_CPU_FEATURES)},
}
GRAPH_ARRAYS = ("indptr", "indices", "data", "knn_indices", "knn_distances")


def succeed(cli, *arguments, **options):
    result = cli.process(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


# The same bytes everywhere


def pinned_runs(cli):
    """Inputs from integers alone, so that they too are the same everywhere."""
    rng = np.random.default_rng(0)
    rows = rng.integers(40, size=(12, 40))[rng.integers(12, size=14_000)] + rng.integers(50, size=(14_000, 40))
    counts = rng.integers(5, size=(4, 2500))[np.arange(400) % 4] * rng.integers(4, size=(400, 2500)) // 3
    anndata.AnnData(counts.astype(np.float32)).write_h5ad("counts.h5ad")
    return {
        "exact": (cli.save(rows[:1500], "few.npy"), "--metric", "cosine"),
        "cells": (cli.save(rows),),
        "pca": ("counts.h5ad", "--min-cells", 0),
        "filtered": ("counts.h5ad",),
    }


def digest_of_run(name):
    graph = np.load(f"{name}.graph.npz")
    arrays = [*(graph[key] for key in GRAPH_ARRAYS), np.load(f"{name}.npy")]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


@pytest.mark.parametrize(
    "machine",
    ["this", pytest.param("portable", marks=pytest.mark.slow), pytest.param("generic", marks=pytest.mark.slow)],
)
def test_pinned_runs_have_the_same_bytes_on_any_cpu(cli, machine):
    digests = {}
    for name, arguments in pinned_runs(cli).items():
        succeed(cli, "run", *arguments, "-o", f"{name}.npy", env=MACHINES[machine])
        digests[name] = digest_of_run(name)
        record = cli.record(f"{name}.npy")
        assert record["parameters"]["knn"] == ("cells" if name == "cells" else "exact")
        assert (record["environment"]["cpu"] == "generic") == (machine == "generic")
    assert digests == PINNED


@pytest.mark.parametrize(
    "machine",
    ["this", pytest.param("portable", marks=pytest.mark.slow), pytest.param("generic", marks=pytest.mark.slow)],
)
def test_pinned_groups_have_the_same_bytes_on_any_cpu(cli, machine):
    """Enough rows for Leiden to move them in batches."""
    rng = np.random.default_rng(0)
    types = rng.integers(5, size=(6, 120))
    for name in "ab":
        counts = (types + rng.integers(2, size=120))[np.arange(4500) % 6] * rng.integers(4, size=(4500, 120)) // 3
        anndata.AnnData(counts.astype(np.float32)).write_h5ad(f"{name}.h5ad")
    options = ("--n-top-genes", 80, "--pca", 10, "--integrate", "sample", "--cluster", "--name-by", "features")
    succeed(cli, "run", "a.h5ad", "b.h5ad", *options, "--summary", "s.csv", "-o", "x.csv", env=MACHINES[machine])
    assert hashlib.sha256(Path("x.csv").read_bytes() + Path("s.csv").read_bytes()).hexdigest()[:16] == PINNED_GROUPS


def test_verdicts_do_not_depend_on_how_numpy_sorts_ties(cli, digits_file):
    arguments = ("evaluate", cli("run", digits_file, out="x.parquet"), "--data", digits_file, "--json")
    plain = succeed(cli, *arguments, env={"NPY_DISABLE_CPU_FEATURES": " ".join(NUMPY_CPU_FEATURES)})
    assert json.loads(plain.stdout)["islands"] == json.loads(succeed(cli, *arguments).stdout)["islands"]


# The kernel cache


def kernels_compiled(record_path):
    return json.loads(Path(record_path).read_text())["environment"]["kernels_compiled"]


def own_cache(cli):
    return {"UMAPCLI_CACHE_DIR": str(cli.folder / "cache"), "TMPDIR": str(cli.folder)}


def test_a_warm_run_does_not_even_import_numba(cli):
    arguments = ["run", cli.save(normal(100, 4)), "-o", "x.parquet", "--no-graph"]
    succeed(cli, *arguments)
    stderr = succeed(cli, *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert kernels_compiled("x.parquet.json") == 0
    assert "Compiling" not in stderr
    assert {"numpy", "numba", "scipy", "pandas"} & set(stderr.split()) == {"numpy"}


@pytest.mark.slow
def test_a_first_run_says_once_why_it_is_slow_and_leaves_no_process(cli):
    command = [COMMAND, "run", cli.save(normal(100, 4))]
    env = os.environ | own_cache(cli)
    process = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True, start_new_session=True)
    _, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert stderr.count("Compiling for this machine") == 1
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


@pytest.mark.slow
def test_cold_starts_share_one_cache_and_a_bad_entry_is_rebuilt(cli):
    source = cli.save(normal(100, 4))
    env = os.environ | own_cache(cli)
    processes = [subprocess.Popen([COMMAND, "graph", source, "-q", "-o", f"{at}.npz"], env=env) for at in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    for kernel in ("counting_sort", "find_roots"):
        (entry,) = Path("cache").glob(f"*/{kernel}_*")
        entry.write_bytes(entry.read_bytes()[:100])
    succeed(cli, "graph", source, "--threads", 1, "-o", "8.npz", env=env)
    assert kernels_compiled("8.npz.json") == 2
    succeed(cli, "graph", source, "-o", "9.npz", env=env)
    assert kernels_compiled("9.npz.json") == 0
    assert len({Path(f"{at}.npz").read_bytes() for at in range(10)}) == 1


# Root becomes nobody, and keeps only its right to read: Python may be installed in root's home.
AS_NOBODY = [
    "setpriv",
    "--reuid=65534",
    "--regid=65534",
    "--clear-groups",
    "--inh-caps=+dac_read_search",
    "--ambient-caps=+dac_read_search",
]


def succeed_unprivileged(arguments, env, folder):
    prefix = AS_NOBODY if os.geteuid() == 0 else []
    command = [*prefix, COMMAND, *map(str, arguments)]
    result = subprocess.run(command, env=env | {"PATH": os.environ["PATH"]}, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_a_warmed_read_only_cache_is_used_by_a_user_without_a_home(cli):
    cache = cli.folder / "cache"
    source = cli.save(np.maximum(normal(300, 20), 0))
    succeed(cli, "warmup", env=own_cache(cli))
    for path in (*cache.rglob("*"), cache):
        path.chmod(0o555)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        env = {"UMAPCLI_CACHE_DIR": str(cache), "TMPDIR": folder}
        for options in (
            ("--metric", "canberra", "--densmap"),
            ("--knn", "cells", "--pca", 18, "--n-components", 3),
            ("--metric", "dice"),
        ):
            succeed_unprivileged(["run", source, *options, "-o", "x.npy"], env, folder)
            assert kernels_compiled(Path(folder, "x.npy.json")) == 0
        without_a_cache = succeed_unprivileged(["graph", source, "-o", "g.npz"], {"TMPDIR": str(cache)}, folder)
        assert without_a_cache.stderr.count("No cache folder can be written") == 1


def test_a_temporary_cache_that_others_can_write_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    folder = tmp_path / f"umapcli-cache-{os.getuid()}"
    folder.mkdir(0o755)
    assert folder in runtime.cache_folders()
    folder.chmod(0o777)
    assert folder not in runtime.cache_folders()


# Endings


@pytest.mark.parametrize("mishap", ["sys.stdout = None", "sys.stderr = None", "sys.stdout.close()"])
def test_a_missing_stream_does_not_change_the_exit_code(mishap):
    program = f"import sys; from umapcli import runtime; {mishap}; runtime.exit_now(7)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 7


def visible_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if not path.name.startswith(".")}


def limit_files_to_20_kb():
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def is_writing():
    return any(path.stat().st_size for path in Path().glob(".*.part") if path.exists())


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
    while not is_writing():
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(number)
    _, stderr = process.communicate()
    assert "Traceback" not in stderr
    assert visible_files() == before
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert len(os.listdir()) == len(before)


@pytest.mark.parametrize("output", ["x.parquet", "x.npy", "x.csv", "x.h5ad"])
@pytest.mark.parametrize("graph", [(), ("--no-graph",)])
def test_a_full_disk_leaves_earlier_outputs_intact(cli, output, graph):
    arguments = ("run", cli.save(normal(3000, 4)), *graph, "--n-epochs", 5, "-o", output)
    cli(*arguments)
    before = visible_files()
    result = cli.process(*arguments, "--seed", 1, preexec_fn=limit_files_to_20_kb)
    assert result.returncode == 1
    assert "cannot be written" in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert visible_files() == before
    assert len(os.listdir()) == len(before)


# The image

IMAGE_PYTHON = {"python_version": "3.14", "python_full_version": "3.14.0", "sys_platform": "linux", "os_name": "posix"}


def extras_in_image(architecture):
    """Those that the Dockerfile asks for on every machine, or on this kind."""
    extras = set()
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        if "uv sync" in line and ("uname -m" not in line or architecture in line):
            assert "--all-extras" not in line
            extras.update(re.findall(r"--extra (\S+)", line))
    return extras


def locked_dependencies(architecture):
    packages = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    environment = IMAGE_PYTHON | {"platform_machine": architecture}
    waiting = [{"name": "umapcli", "extra": extras_in_image(architecture)}]
    found = {}
    while waiting:
        wanted = waiting.pop()
        if "marker" in wanted and not Marker(wanted["marker"]).evaluate(environment):
            continue
        named = [package for package in packages if package["name"] == wanted["name"]]
        package = next(package for package in named if wanted.get("version") in (None, package.get("version")))
        for extra in wanted.get("extra", ()):
            waiting += package["optional-dependencies"][extra]
        if package["name"] not in found:
            found[package["name"]] = package
            waiting += package.get("dependencies", [])
    del found["umapcli"]
    return found


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_the_image_needs_no_compiler(architecture):
    fitting = re.compile(rf"-(py3-none|cp314-cp314|cp3\d+-abi3)-(any|.*manylinux\w+_{architecture})\.whl$")
    packages = locked_dependencies(architecture)
    assert "llvmlite" in packages
    del packages["flowio"]  # plain Python, published only as source
    for name, package in packages.items():
        urls = [wheel["url"].replace("py2.py3", "py3") for wheel in package.get("wheels", [])]
        assert any(map(fitting.search, urls)), f"{name} has no wheel"
