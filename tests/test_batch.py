"""`batch`: its results, what it skips, what it keeps, and how it resumes."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import COMMAND
from helpers import normal

from umapcli.commands.batch import scheduling
from umapcli.commands.support.workers import run_all
from umapcli.runtime import Limits

QUICK = ("--n-epochs", 20)
BATCH = ("batch", "a.npy", *QUICK, "-o", "out")


@pytest.fixture
def without_workers(monkeypatch):
    """Tasks run in this process, which spares a start-up for each call."""

    def run_here(function, tasks, n_workers, share, finished):
        for task in tasks:
            finished(task, function(task))

    monkeypatch.setattr(scheduling, "run_all", run_here)


@pytest.fixture
def one_input(cli, without_workers):
    cli.save(normal(100, 5), "a.npy")


def statuses():
    return pd.read_csv("out/summary.csv", index_col="name", dtype=str)["status"].to_dict()


def save_all(cli, names, n_rows=100):
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
    return [cli.save(normal(n_rows, 5, seed), name) for seed, name in enumerate(names)]


def test_batch_gives_runs_bytes_and_survives_a_bad_file(cli):
    sources = save_all(cli, ["a/x.npy", "b/x.npy", "y.npy"])
    Path("=bad.npy").write_text("not an array")
    result = cli.process("batch", *sources, "=bad.npy", "absent.npy", "-k", 9, *QUICK, "-o", "out")
    assert result.returncode == 1
    assert "wrongly named" in result.stderr
    assert "Traceback" not in result.stderr
    assert statuses() == {"a_x": "done", "b_x": "done", "y": "done", "'=bad": "failed", "absent": "failed"}
    for source, name in zip(sources, ("a_x", "b_x", "y"), strict=True):
        alone = cli("run", source, "-k", 9, *QUICK, out="one.parquet")
        assert alone.read_bytes() == Path(f"out/{name}.umap.parquet").read_bytes()
        assert Path("one.graph.npz").read_bytes() == Path(f"out/{name}.umap.graph.npz").read_bytes()


def test_batch_skips_only_what_is_up_to_date(cli, without_workers):
    sources = save_all(cli, ["a.npy", "b.npy", "c.npy", "d.npy"])

    def done(*options):
        cli("batch", *sources, *QUICK, *options, "-o", "out")
        return "".join(name for name, status in statuses().items() if status == "done")

    assert done() == "abcd"
    assert done("--threads", 1) == ""
    cli.save(normal(100, 5, seed=9), "a.npy")
    os.remove("out/b.umap.parquet")
    os.remove("out/c.umap.graph.npz")
    assert done() == "abc"
    assert done("--force") == "abcd"
    assert done("--min-dist", 0.2) == "abcd"
    assert done("--min-dist", 0.2, "--seed", 1) == "abcd"


def test_a_later_input_with_the_same_stem_gets_another_name(cli, one_input):
    cli(*BATCH)
    earlier = Path("out/a.umap.parquet").read_bytes()
    cli("batch", *save_all(cli, ["later/a.npy"], n_rows=50), "-o", "out")
    assert statuses() == {"later_a": "done"}
    assert Path("out/a.umap.parquet").read_bytes() == earlier


@pytest.mark.parametrize("name", ["a.umap.parquet", "a.umap.graph.npz", "a.umap.parquet.json", "summary.csv"])
@pytest.mark.parametrize("after_a_batch", [False, True], ids=["foreign", "edited"])
def test_a_file_that_no_record_lists_is_kept_until_forced(cli, one_input, name, after_a_batch):
    path = Path("out", name)
    path.parent.mkdir()
    if after_a_batch:
        cli(*BATCH)
    with path.open("ab") as file:
        file.write(b"my notes\n")
    mine = path.read_bytes()
    outcome = cli.attempt(*BATCH, "--seed", 1)
    assert outcome.code == 1
    assert path.read_bytes() == mine
    assert f"out/{name.removesuffix('.json')}" in outcome.err.splitlines()[-1]
    assert "--force" in outcome.err
    assert "--graph" not in outcome.err
    assert "--provenance" not in outcome.err
    cli(*BATCH, "--seed", 1, "--force")
    assert path.read_bytes() != mine


def test_a_summary_is_never_written_over_an_input(cli, one_input):
    cli(*BATCH)
    assert "one of the inputs" in cli.fails(*BATCH, "out/summary.csv", "--force")


def test_the_summary_has_a_record_that_verifies(cli, one_input):
    cli(*BATCH)
    assert [Path(file["path"]).name for file in cli.json("verify", "out/summary.csv")["files"]] == [
        "summary.csv",
        "a.npy",
    ]
    assert "Leave out --rerun" in cli.fails("verify", "out/summary.csv", "--rerun", code=2)
    cli.save(normal(100, 5, seed=1), "a.npy")
    assert "a.npy" in cli.fails("verify", "out/summary.csv")


def test_a_url_is_refused_before_anything_is_made(cli, one_input):
    assert "URLs are not supported" in cli.fails(*BATCH, "s3://bucket/b.npy", code=2)


def test_a_file_name_that_is_not_utf8_survives(cli, without_workers):
    name = os.fsdecode(b"caf\xe9")
    arguments = ("batch", cli.save(normal(100, 5), f"{name}.npy"), *QUICK, "-o", "out")
    cli(*arguments)
    cli(*arguments)
    assert statuses() == {r"caf\xe9": "up to date"}
    cli("verify", f"out/{name}.umap.parquet", "--rerun")


def test_batch_follows_a_sample_sheet(cli, without_workers):
    save_all(cli, ["in/x.npy"])
    Path("in/sheet.csv").write_text("name,input,k,min-dist,densmap\n007,x.npy,5,,\nwide,x.npy,,0.5,true\n")
    cli("batch", "--sheet", "in/sheet.csv", "-k", 8, "--format", "npy", *QUICK, "-o", "out")
    assert np.array_equal(np.load("out/007.umap.npy"), cli.embed("in/x.npy", "-k", 5, *QUICK))
    wide = cli.embed("in/x.npy", "-k", 8, "--min-dist", 0.5, "--densmap", *QUICK)
    assert np.array_equal(np.load("out/wide.umap.npy"), wide)


def test_a_hidden_record_vouches_for_the_outputs_of_a_killed_call(cli, one_input):
    cli(*BATCH)
    os.rename("out/a.umap.parquet.json", "out/.a.umap.parquet.json.0123abcd.part")
    os.rename("out/summary.csv.json", "out/.summary.csv.json.0123abcd.part")
    Path("out/.other.umap.parquet.0123abcd.part").touch()
    cli(*BATCH)
    assert statuses() == {"a": "done"}
    assert [path.name for path in Path("out").glob(".*")] == [".other.umap.parquet.0123abcd.part"]


@pytest.mark.parametrize(
    "send, number, code",
    [(os.killpg, signal.SIGKILL, -signal.SIGKILL), (os.kill, signal.SIGTERM, 128 + signal.SIGTERM)],
    ids=["SIGKILL", "SIGTERM"],
)
def test_batch_resumes_after_a_signal(cli, without_workers, send, number, code):
    arguments = ["batch", *save_all(cli, [f"{seed}.npy" for seed in range(16)], n_rows=300), "-o", "out"]
    process = subprocess.Popen([COMMAND, *arguments], stderr=subprocess.DEVNULL, start_new_session=True)
    while not list(Path().glob("out/*.json")):
        assert process.poll() is None
        time.sleep(0.005)
    send(process.pid, number)
    assert process.wait() == code
    cli(*arguments)
    assert set(statuses().values()) == {"done", "up to date"}
    assert list(Path("out").glob(".*")) == []


def test_a_worker_that_dies_costs_only_its_task():
    results = {}
    share = Limits(threads=1, memory=1 << 30)
    run_all(signal.raise_signal, [signal.SIGKILL, signal.SIGWINCH], 1, share, results.__setitem__)
    assert "killed" in results[signal.SIGKILL].message
    assert results[signal.SIGWINCH] is None
