"""Which files a command may replace, and inputs that change under it."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import COMMAND
from helpers import normal

from umapcli import pipeline
from umapcli.errors import Terminated

QUICK = ("--n-epochs", 5)


@pytest.fixture
def data(cli):
    return cli.save(normal(60, 3), "a.npy").name


@pytest.fixture
def namesake(cli):
    """Other data, whose default outputs have the names of `data`'s."""
    pq.write_table(pa.table({"v": list(normal(50, 3))}), "a.parquet")
    return "a.parquet"


@pytest.fixture
def during_the_layout(monkeypatch):
    def arrange(event):
        lay_out = pipeline.lay_out

        def interrupted(*arguments):
            monkeypatch.setattr(pipeline, "lay_out", lay_out)
            event()
            return lay_out(*arguments)

        monkeypatch.setattr(pipeline, "lay_out", interrupted)

    return arrange


def test_an_input_is_never_overwritten_even_by_force(cli, data):
    os.link(data, "hard.npy")
    os.symlink(data, "soft.npy")
    for name in (data, "hard.npy", "soft.npy"):
        assert "input" in cli.fails("run", data, "-o", name, "--force")
    assert "both" in cli.fails("run", data, "-o", "x.npy", "--provenance", "x.npy")
    assert "cannot be written" in cli.fails("run", data, "-o", "a.npy/x.npy")


def test_outputs_of_the_same_input_are_replaced(cli, data):
    cli("run", data, *QUICK)
    first = Path("a.umap.graph.npz").read_bytes()
    cli("run", data, "-k", 5, *QUICK)
    assert Path("a.umap.graph.npz").read_bytes() != first
    cli("layout", "a.umap.graph.npz", *QUICK)
    cli("run", data, *QUICK)
    assert Path("a.umap.graph.npz").read_bytes() == first


def test_outputs_of_another_input_are_kept_unless_forced(cli, data, namesake):
    cli("run", data, *QUICK)
    assert "was made from a.npy" in cli.fails("run", namesake)
    assert "--graph" in cli.fails("run", namesake, "-o", "a.umap.csv")
    cli("run", namesake, "-o", "a.umap.csv", "--graph", "other.npz", *QUICK)
    cli("run", namesake, "--force", *QUICK)
    assert pq.read_table("a.umap.parquet").num_rows == 50


@pytest.mark.parametrize("name", ["a.umap.parquet", "a.umap.graph.npz", "a.umap.parquet.json"])
def test_an_edited_output_is_kept_unless_forced(cli, data, name):
    cli("run", data, *QUICK)
    Path(name).write_text("edited")
    assert "--force" in cli.fails("run", data)
    assert Path(name).read_text() == "edited"
    cli("run", data, "--force", *QUICK)
    cli("verify", "a.umap.parquet.json")


def test_the_companions_of_a_named_output_go_with_it(cli, data, namesake):
    cli("run", data, *QUICK, out="x.csv")
    cli("run", namesake, *QUICK, out="x.csv")
    assert len(np.load("x.graph.npz")["knn_indices"]) == 50
    Path("mine.graph.npz").write_text("precious")
    assert "--graph" in cli.fails("run", data, "-o", "mine.npy")
    Path("notes.npy.json").write_text('{"precious": true}')
    assert "--provenance" in cli.fails("run", data, "-o", "notes.npy")


def test_a_graph_without_a_record_is_reused_but_not_replaced(cli, data):
    cli("run", data, *QUICK, out="x.csv")
    os.remove("x.csv.json")
    assert "no record lists it" in cli.fails("run", data, "-k", 5, "-o", "x.csv")
    cli("run", data, *QUICK, out="x.csv")
    assert cli.record("x.csv")["diagnostics"]["graph_reused"]


def test_a_run_that_was_killed_between_its_renames_is_repeated(cli, data):
    cli("run", data, *QUICK)
    os.rename("a.umap.parquet.json", ".a.umap.parquet.json.0badf00d.part")
    cli("run", data, "-k", 5, *QUICK)
    assert cli.record("a.umap.parquet")["parameters"]["n_neighbors"] == 5


def test_a_sweep_keeps_an_edited_table(cli, data):
    arguments = ("sweep", data, *QUICK, "-o", "out")
    cli(*arguments)
    cli(*arguments)
    Path("out/scores.csv").write_text("my notes")
    assert "scores.csv" in cli.fails(*arguments)
    cli(*arguments, "--force")


def test_a_file_that_appears_during_the_run_is_kept(cli, data, during_the_layout):
    during_the_layout(lambda: Path("a.umap.parquet").write_text("somebody else's"))
    assert cli.attempt("run", data, *QUICK).code == 1
    assert sorted(os.listdir()) == ["a.npy", "a.umap.parquet"]
    assert Path("a.umap.parquet").read_text() == "somebody else's"


def test_of_two_runs_for_one_default_output_the_first_to_finish_stands(cli, data, namesake, during_the_layout):
    during_the_layout(lambda: cli.process("run", namesake, *QUICK))
    assert "was made from a.parquet" in cli.attempt("run", data, *QUICK).err
    cli("verify", "a.umap.parquet.json")


@pytest.mark.parametrize("changed", ["a.npy", "labels.npy"])
def test_an_input_that_changes_during_the_run_is_an_error(cli, data, during_the_layout, changed):
    cli.save(np.arange(60) % 2, "labels.npy")
    during_the_layout(lambda: np.save(changed, np.load(changed)[::-1]))
    assert f"{changed}: changed while it was in use" in cli.fails("run", data, "--target", "labels.npy", *QUICK)


def test_a_shard_that_changes_during_the_run_is_an_error(cli, during_the_layout):
    def write(number):
        pq.write_table(pa.table({"v": list(normal(30, 3, number))}), f"shards/{number}.parquet")

    os.mkdir("shards")
    write(0)
    write(1)
    during_the_layout(lambda: write(1))
    assert "1.parquet: changed" in cli.fails("run", "shards", *QUICK)


@contextmanager
def stopped_after_reading(*arguments):
    with subprocess.Popen([COMMAND, *arguments, "-v", "--threads", "1"], stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("read:") for line in process.stderr)
        process.send_signal(signal.SIGSTOP)
        try:
            yield process
        finally:
            process.kill()


def test_a_mapped_input_that_is_cut_short_is_an_error_and_no_crash(cli):
    cli.save(normal(20_000, 50))
    with stopped_after_reading("run", "data.npy", "-o", "new/x.npy") as process:
        os.truncate("data.npy", 1000)
        process.send_signal(signal.SIGCONT)
        assert "data.npy: changed" in process.stderr.read()
        assert process.wait() == 1
    assert os.listdir() == ["data.npy"]


def test_a_signal_between_the_renames_leaves_no_file_without_its_record(cli, data, monkeypatch):
    rename = Path.replace

    def rename_and_stop(partial, path):
        monkeypatch.setattr(Path, "replace", rename)
        rename(partial, path)
        raise Terminated(signal.SIGTERM)

    cli("run", data, *QUICK)  # compiled kernels are renamed into place too
    monkeypatch.setattr(Path, "replace", rename_and_stop)
    assert cli.attempt("run", data, "-k", 5, *QUICK).code == 128 + signal.SIGTERM
    cli("verify", "a.umap.parquet.json")
