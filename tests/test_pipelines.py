"""`batch`, shards, `verify` and `--config`."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import COMMAND
from helpers import blobs, normal

from umapcli.commands.support.workers import run_all
from umapcli.runtime import Limits

QUICK = ("--n-epochs", 20)


def statuses():
    return pd.read_csv("out/summary.csv", index_col="name", dtype=str)["status"].to_dict()


def test_batch_gives_runs_bytes_and_survives_a_bad_file(cli):
    for folder in "ab":
        os.mkdir(folder)
    sources = [cli.save(normal(200, 5, seed), name) for seed, name in enumerate(["a/x.npy", "b/x.npy", "y.npy"])]
    Path("=bad.npy").write_text("not an array")
    result = cli.process("batch", *sources, "=bad.npy", "absent.npy", "-k", 9, *QUICK, "-o", "out")
    assert result.returncode == 1 and "wrongly named" in result.stderr and "Traceback" not in result.stderr
    assert statuses() == {"a_x": "done", "b_x": "done", "y": "done", "'=bad": "failed", "absent": "failed"}
    for source, name in zip(sources, ("a_x", "b_x", "y"), strict=True):
        assert (
            cli("run", source, "-k", 9, *QUICK, out="one.parquet").read_bytes()
            == Path(f"out/{name}.umap.parquet").read_bytes()
        )
        assert Path("one.graph.npz").read_bytes() == Path(f"out/{name}.umap.graph.npz").read_bytes()


def test_batch_skips_only_what_is_up_to_date(cli):
    sources = [cli.save(normal(100, 5, seed), f"{name}.npy") for seed, name in enumerate("abcde")]

    def done(*options):
        assert cli.process("batch", *sources, *QUICK, *options, "-o", "out").returncode == 0
        return "".join(name for name, status in statuses().items() if status == "done")

    assert done() == "abcde" and done("--threads", 1) == ""
    cli.save(normal(100, 5, 9), "a.npy")
    Path("out/b.umap.parquet").write_text("truncated")
    os.remove("out/c.umap.parquet.json")
    os.remove("out/d.umap.graph.npz")
    assert cli.process("batch", *sources, *QUICK, "-o", "out").returncode == 1
    assert statuses() == {"a": "done", "b": "failed", "c": "failed", "d": "done", "e": "up to date"}
    assert done("--force") == "abcde" and done("--min-dist", 0.2) == "abcde"
    os.mkdir("later")
    kept, sources = Path("out/a.umap.parquet").read_bytes(), [cli.save(normal(100, 5, 7), "later/a.npy")]
    assert done() == "later_a" and Path("out/a.umap.parquet").read_bytes() == kept


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_batch_resumes_after_a_kill(cli, number):
    arguments = ["batch", *(cli.save(normal(2000, 5, seed), f"{seed}.npy") for seed in range(16)), "-o", "out"]
    process = subprocess.Popen([COMMAND, *arguments], stderr=subprocess.DEVNULL, start_new_session=True)
    while not list(Path().glob("out/*.json")):
        assert process.poll() is None
        time.sleep(0.01)
    (os.killpg if number == signal.SIGKILL else os.kill)(process.pid, number)
    assert process.wait() == (-number if number == signal.SIGKILL else 128 + number)
    assert cli.process(*arguments).returncode == 0 and set(statuses().values()) == {"done", "up to date"}


def test_a_worker_that_dies_costs_only_its_task():
    results = {}
    run_all(signal.raise_signal, [signal.SIGKILL, signal.SIGWINCH], 1, Limits(1, 1 << 30, None), results.__setitem__)
    assert "killed" in results[signal.SIGKILL] and results[signal.SIGWINCH] is None


def test_batch_takes_a_sample_sheet(cli):
    os.mkdir("in")
    cli.save(normal(100, 5), "in/x.npy")
    Path("in/sheet.csv").write_text(
        "\ufeffname;input;k;min-dist;densmap\r\n007;x.npy;5;;\r\nwide;x.npy;;0.5;true\r\n;;;;\r\n"
    )
    assert (
        cli.process("batch", "--sheet", "in/sheet.csv", "-k", 8, "--format", "npy", *QUICK, "-o", "out").returncode == 0
    )
    assert np.array_equal(np.load("out/007.umap.npy"), cli.embed("in/x.npy", "-k", 5, *QUICK))
    assert np.array_equal(
        np.load("out/wide.umap.npy"), cli.embed("in/x.npy", "-k", 8, "--min-dist", 0.5, "--densmap", *QUICK)
    )
    for text, fact in (
        ("input,mindist\nx.npy,1", "min_dist"),
        ("input,k\nx.npy,1", "x: --n-neighbors"),
        ("input,name\nx.npy,a\nx.npy,a", "Two rows"),
    ):
        Path("in/sheet.csv").write_text(text)
        assert fact in cli.fails("batch", "--sheet", "in/sheet.csv", "-o", "other", code=2)


@pytest.fixture
def table(cli):
    data, labels = blobs(3000, 24, apart=1)
    data[100:110], data[200] = data[0], 0
    pq.write_table(pa.table({"id": [f"r{at}" for at in range(3000)], "v": list(data), "label": labels}), "t.parquet")
    return "t.parquet"


@pytest.mark.parametrize("with_plan", [False, True])
@pytest.mark.parametrize("options", [("--metric", "cosine"), ("--pca", 5, "--target", "label")])
def test_merged_shards_have_the_bytes_of_one_search(cli, table, knn, with_plan, options):
    options = (table, *knn, *options, "--keep", "label", "--seed", 3)
    plan = ("--plan", cli("plan", *options, out="plan.npz")) if with_plan else ()
    parts = [cli("graph", *options, *plan, "--shard", f"{at}/3", out=f"part{at}.npz") for at in (2, 3, 1)]
    assert cli("merge", *parts, out="merged.npz").read_bytes() == cli("graph", *options, out="whole.npz").read_bytes()
    assert [len(np.load(part)["searched"]) for part in parts] == pytest.approx([996] * 3, abs=2)
    cli("verify", "merged.npz.json", "--rerun")


def test_merge_refuses_missing_repeated_and_foreign_parts(cli, table):
    one, two = (cli("graph", table, "--shard", f"{at}/2", out=f"{at}.npz") for at in (1, 2))
    cli("graph", table, "--shard", "2/2", "-k", 9, out="k.npz")
    cli("graph", table, "--shard", "2/3", out="third.npz")
    cli("graph", cli.save(normal(3000, 24)), "--shard", "2/2", out="data.npz")
    cases = {
        "2/2 is missing": [one],
        "repeated": [one, two, two],
        "n_neighbors": [one, "k.npz"],
        "one of 3": [one, "third.npz"],
        "other data": [one, "data.npz"],
    }
    for fact, parts in cases.items():
        assert fact in cli.fails("merge", *parts, "-o", "g.npz")
    assert "merge" in cli.fails("layout", one)
    assert "same options" in cli.fails(
        "graph", table, "--shard", "1/2", "-k", 9, "--plan", cli("plan", table, out="plan.npz")
    )
    assert "I/N" in cli.fails("graph", table, "--shard", "0/2", code=2)


def test_verify_names_what_changed_also_after_a_move(cli, table):
    os.mkdir("old")
    shutil.move(table, "old")
    cli.save(np.arange(3000) % 2, "old/y.npy")
    cli("graph", "old/t.parquet", "--keep", "label", "--target", "old/y.npy", out="old/graphs/g.npz")
    cli("init", "old/graphs/g.npz", out="old/start.npy")
    cli("layout", "old/graphs/g.npz", "--init", "old/start.npy", *QUICK, out="old/out/x.csv")
    os.rename("old", "new")
    before = sorted(cli.folder.rglob("*"))
    result = cli.json("verify", "new/out/x.csv.json", "--rerun")
    assert len(result["files"]) == 5 and result["rerun"]["same_bytes"] and len(result["rerun"]["outputs"]) == 3
    assert sorted(cli.folder.rglob("*")) == before

    data = pq.read_table("new/t.parquet")
    pq.write_table(data.append_column("unread", data["id"]), "new/t.parquet")
    cli("verify", "new/out/x.csv.json")
    pq.write_table(data.set_column(2, "label", pa.array([0] * 3000)), "new/t.parquet")
    assert "t.parquet" in cli.fails("verify", "new/out/x.csv.json") and "kept columns" in cli.last.out
    pq.write_table(data[1:], "new/t.parquet")
    Path("new/out/x.csv").write_text("edited")
    os.remove("new/start.npy")
    assert "x.csv, start.npy, t.parquet" in cli.fails("verify", "new/out/x.csv.json") and "missing" in cli.last.out


def test_a_rerun_that_differs_names_the_versions(cli):
    cli("run", cli.save(normal(100, 4)), *QUICK, "--model", "m.npz", "--plot", "p.png", out="x.npy")
    cli("verify", "x.npy.json", "--rerun")
    cli("verify", cli("transform", "data.npy", "--model", "m.npz", out="t.npy"), "--rerun")
    record = cli.record("x.npy")
    record["environment"]["options"]["min_dist"], record["environment"]["versions"]["numpy"] = 0.2, "0.1"
    Path("x.npy.json").write_text(json.dumps(record))
    assert "other bytes" in cli.fails("verify", "x.npy.json", "--rerun") and "numpy 0.1 then" in cli.last.out
    Path("x.npy.json").write_text("{}")
    assert "not a whole record" in cli.fails("verify", "x.npy.json")


def test_config_from_toml_or_a_record_and_the_command_line_wins(cli):
    data = cli.save(normal(200, 5))
    options = (
        "-k",
        8,
        "--metric",
        "minkowski",
        "--metric-arg",
        "p=3",
        "--seed",
        5,
        "--min-dist",
        0.3,
        "--densmap",
        *QUICK,
    )
    expected = np.load(cli("run", data, *options, out="x.npy"))
    Path("c.toml").write_text(
        'n-neighbors = 8\nmetric = "minkowski"\nmetric_arg = {p = 3}\nseed = 5\n'
        "[layout]\nmin_dist = 0.3\ndensmap = true\nn_epochs = 20\n"
    )
    cli("layout", cli("graph", data, "--config", "c.toml", out="g.npz"), "--config", "c.toml", out="staged.npy")
    for config in ("c.toml", "x.npy.json", "staged.npy.json"):
        assert np.array_equal(cli.embed(data, "--config", config), expected)
    cli.embed(data, "--config", "c.toml", "-k", 15, "--no-densmap")
    assert {"n_neighbors": 15, "densmap": False, "min_dist": 0.3}.items() <= cli.record()["parameters"].items()
    for text, fact in (
        ("min_dsit = 1", "Is it min_dist"),
        ("n_neighbors = 1", "from 2"),
        ("n_epochs = 1.5", "int"),
        ("knn = 3", "one of"),
        ("k =", "TOML"),
    ):
        Path("c.toml").write_text(text)
        assert fact in cli.fails("run", data, "--config", "c.toml", code=2)
