"""Records: `verify`, `--config`, links, and damage."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT
from fuzzing import for_a_while
from helpers import blobs, normal
from mutations import assert_is_plain, corrupted, mutated, pick

from umapcli.commands.verify import failure_of
from umapcli.io import records
from umapcli.io.records import provenance

N_ROWS = 100
QUICK = ("--n-epochs", 20)


def write_table(path):
    data, labels = blobs(N_ROWS, 6)
    table = pa.table({"id": [f"r{number}" for number in range(N_ROWS)], "v": list(data), "label": labels})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
    return table


def rewrite(record_path, record):
    Path(record_path).write_text(json.dumps(record))


def link(target, folder, name=None):
    """As a workflow manager stages an input."""
    path = Path(folder, name or Path(target).name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(Path(target).absolute())
    return path


def statuses(result):
    return {Path(file["path"]).name: file["status"] for file in result["files"]}


@pytest.fixture
def moved_chain(cli):
    """Three stages, made in a folder that was then renamed. Returns the last record."""
    write_table("old/t.parquet")
    cli.save(np.arange(N_ROWS) % 2, "old/y.npy")
    cli("graph", "old/t.parquet", "--keep", "label", "--target", "old/y.npy", out="old/graphs/g.npz")
    cli("init", "old/graphs/g.npz", out="old/start.npy")
    cli("layout", "old/graphs/g.npz", "--init", "old/start.npy", *QUICK, out="old/out/x.csv")
    os.rename("old", "new")
    return "new/out/x.csv.json"


def test_a_moved_folder_verifies_and_reruns_without_a_trace(cli, moved_chain):
    before = sorted(cli.folder.rglob("*"))
    result = cli.json("verify", moved_chain, "--rerun")
    assert statuses(result) == dict.fromkeys(["x.csv", "g.npz", "start.npy", "t.parquet", "y.npy"], "ok")
    assert [output["same_bytes"] for output in result["rerun"]["outputs"]] == [True] * 3
    assert sorted(cli.folder.rglob("*")) == before


def test_verify_names_what_changed(cli, moved_chain):
    table = pq.read_table("new/t.parquet")
    pq.write_table(table.append_column("unread", table["id"]), "new/t.parquet")
    cli("verify", moved_chain)

    pq.write_table(table.set_column(2, "label", pa.array([0] * N_ROWS)), "new/t.parquet")
    assert "t.parquet" in cli.fails("verify", moved_chain)
    assert "changed: the kept columns" in cli.last.out

    pq.write_table(table[1:], "new/t.parquet")
    Path("new/out/x.csv").write_text("edited")
    os.remove("new/start.npy")
    cli.fails("verify", moved_chain, "--json")
    result = json.loads(cli.last.out)
    assert statuses(result)["start.npy"] == "missing"
    assert failure_of(result) == "changed or missing: x.csv, start.npy, t.parquet"


def test_unchanged_bytes_verify_however_they_are_read_now(cli):
    write_table("t.parquet")
    cli("run", "t.parquet", *QUICK, out="x.npy")
    record = cli.record("x.npy")
    record["inputs"][0]["data_sha256"] = "0" * 64
    rewrite("x.npy.json", record)
    assert statuses(cli.json("verify", "x.npy"))["t.parquet"] == "ok"


@pytest.mark.parametrize("target", ["store/t.parquet", "store/0a1b2c"], ids=["same name", "content-addressed"])
@pytest.mark.parametrize("publishes_graph", [True, False])
def test_published_copies_verify_once_the_work_folder_is_gone(cli, monkeypatch, target, publishes_graph):
    monkeypatch.setattr(provenance, "MAX_HASHED_DATA_BYTES", 0)  # as for a large file, which is read again
    write_table(target)
    cli("graph", link(target, "work/a", "t.parquet"), out="work/a/g.npz")
    link("work/a/g.npz.json", "work/b")
    cli("layout", link("work/a/g.npz", "work/b"), *QUICK, out="work/b/x.csv")
    os.makedirs("far/results")
    for output in ["b/x.csv", "b/x.csv.json", *["a/g.npz"] * publishes_graph]:
        shutil.copy(f"work/{output}", "far/results")
    shutil.rmtree("work")

    result = cli.json("verify", "far/results/x.csv", "--rerun")
    assert statuses(result)["g.npz"].startswith("ok" if publishes_graph else "not kept")
    assert statuses(result)[Path(target).name] == "ok"
    assert [output["same_bytes"] for output in result["rerun"]["outputs"]] == [True, True]
    jsonschema.validate(cli.record("far/results/x.csv"), json.loads((ROOT / "umapcli/record.schema.json").read_text()))

    pq.write_table(pq.read_table(target)[1:], target)
    assert Path(target).name in cli.fails("verify", "far/results/x.csv")


def test_a_folder_moves_with_the_target_of_its_link(cli):
    write_table("old/store/t.parquet")
    cli("run", link("old/store/t.parquet", "old/work"), *QUICK)
    os.rename("old", "new")
    cli("verify", "new/work/t.umap.parquet", "--rerun")


def test_a_linked_input_is_the_same_input_on_a_second_run(cli):
    write_table("store/t.parquet")
    staged = link("store/t.parquet", "work")
    cli("run", staged, *QUICK)
    cli("run", staged, *QUICK, "-k", 5)
    assert cli.record("work/t.umap.parquet")["parameters"]["n_neighbors"] == 5


def test_every_output_of_a_run_and_a_transform_is_made_again(cli):
    cli("run", cli.save(normal(N_ROWS, 4)), *QUICK, "--model", "m.npz", "--plot", "p.png", out="x.npy")
    cli("transform", "data.npy", "--model", "m.npz", out="placed.npy")
    for name, others in {"x.npy": ["x.graph.npz", "m.npz", "p.png"], "placed.npy": []}.items():
        outputs = cli.json("verify", name, "--rerun")["rerun"]["outputs"]
        assert {output["path"] for output in outputs} == {name, *others}


@pytest.mark.parametrize(
    "data, options",
    [
        (np.corrcoef(normal(40, 30)), "--metric precomputed --assume similarities"),
        (normal(8, 40), "--transpose --dims 2:5"),
        (np.packbits(normal(40, 64) > 0, axis=1), "--unpack-bits --metric jaccard"),
        (np.vstack([normal(40, 4), [[np.nan] * 4]]), "--drop-invalid"),
    ],
)
def test_data_is_read_again_as_it_was_read(cli, data, options):
    cli("run", cli.save(data), *options.split(), *QUICK, out="x.csv")
    assert statuses(cli.json("verify", "x.csv", "--rerun"))["data.npy"] == "ok"


def test_a_rerun_that_differs_names_the_versions(cli):
    cli.embed(normal(N_ROWS, 4), *QUICK)
    record = cli.record()
    record["environment"]["options"]["min_dist"] = 0.2
    record["environment"]["versions"]["numpy"] = "0.1"
    rewrite("embedded.npy.json", record)
    assert "other bytes" in cli.fails("verify", "embedded.npy.json", "--rerun")
    assert "numpy 0.1 then" in cli.last.out


def test_coordinates_on_stdout_are_compared_by_their_loss(cli):
    cli("run", cli.save(normal(N_ROWS, 4)), *QUICK, "-o", "-", "--provenance", "run.json")
    cli("verify", "run.json", "--rerun")
    assert "their bytes cannot be compared" in cli.last.err
    record = cli.record("run")
    record["environment"]["options"]["min_dist"] = 0.2
    rewrite("run.json", record)
    assert "other bytes" in cli.fails("verify", "run.json", "--rerun")


def test_saved_baselines_verify_but_cannot_be_repeated(cli):
    cli.embed(normal(N_ROWS, 4), *QUICK)
    cli("evaluate", "embedded.npy", "--data", "data.npy", "--baseline", "pca", "--save-baselines", "saved")
    (record,) = Path("saved").glob("*.json")
    assert "`evaluate` cannot be repeated" in cli.fails("verify", record, "--rerun", code=2)
    assert set(statuses(cli.json("verify", record)).values()) == {"ok"}


def test_data_that_was_in_memory_cannot_be_checked(cli):
    cli.embed(normal(N_ROWS, 4), *QUICK)
    record = cli.record()
    record["inputs"][0] |= provenance.file_entry(records.IN_MEMORY, "input", Path("embedded.npy.json"))
    rewrite("embedded.npy.json", record)
    assert "in memory" in cli.fails("verify", "embedded.npy", "--rerun", code=2)
    assert statuses(cli.json("verify", "embedded.npy"))["(in memory)"].startswith("cannot be checked")


def test_config_from_toml_or_a_record_and_the_command_line_wins(cli):
    data = cli.save(normal(200, 5))
    options = "-k 8 --metric minkowski --metric-arg p=3 --seed 5 --min-dist 0.3 --densmap --n-epochs 20"
    expected = np.load(cli("run", data, *options.split(), out="x.npy"))
    Path("c.toml").write_text(
        'n-neighbors = 8\nmetric = "minkowski"\nmetric_arg = {p = 3}\nseed = 5\n'
        "[layout]\nmin_dist = 0.3\ndensmap = true\nn_epochs = 20\n"
    )
    graph = cli("graph", data, "--config", "c.toml", out="g.npz")
    cli("layout", graph, "--config", "c.toml", out="staged.npy")
    for config in ("c.toml", "x.npy.json", "staged.npy.json"):
        assert np.array_equal(cli.embed(data, "--config", config), expected)
    cli.embed(data, "--config", "c.toml", "-k", 15, "--no-densmap")
    assert {"n_neighbors": 15, "densmap": False, "min_dist": 0.3}.items() <= cli.record()["parameters"].items()


@pytest.mark.parametrize(
    "text, fact",
    [
        ("min_dsit = 1", "Is it min_dist"),
        ("n_neighbors = 1", "from 2"),
        ("n_epochs = 1.5", "whole number"),
        ("knn = 3", "one of"),
        ("k =", "TOML"),
    ],
)
def test_a_faulty_config_is_refused(cli, text, fact):
    Path("c.toml").write_text(text)
    assert fact in cli.fails("run", cli.save(normal(N_ROWS, 4)), "--config", "c.toml", code=2)


@pytest.mark.parametrize(
    "keys, value, fact",
    [
        (["schema_version"], 2, "Upgrade"),
        (["seed"], "42", "seed is not of type integer"),
        (["inputs"], [], "inputs is too short"),
        (["inputs", 0, "relative_path"], "a\0b", "relative_path is malformed"),
        (["outputs", 0], {}, "lacks"),
        (["inputs", 0, "read_as", "purpose"], {}, "lacks accepts_pca"),
        (["parameters", "local_connectivity"], -1, "local_connectivity is out of range"),
        (["parameters", "a"], float("nan"), "not finite"),
        (["environment", "options", "where"], "a=b", "where is not of type array"),
        (["environment", "given"], ["absent"], "has no value"),
        (["parents"], [{}], "lacks schema_version"),
    ],
)
def test_a_record_is_checked_as_it_is_read(cli, keys, value, fact):
    cli.embed(normal(N_ROWS, 4), *QUICK)
    record = cli.record()
    container = record
    for key in keys[:-1]:
        container = container[key]
    container[keys[-1]] = value
    rewrite("embedded.npy.json", record)
    assert fact in cli.fails("verify", "embedded.npy.json")


def test_a_later_release_may_add_keys_and_commands(cli):
    cli.embed(normal(N_ROWS, 4), *QUICK)
    rewrite("embedded.npy.json", cli.record() | {"command": "later", "signature": {"by": "me"}})
    assert set(statuses(cli.json("verify", "embedded.npy")).values()) == {"ok"}


def test_reading_records_does_not_import_numpy():
    program = "import sys, umapcli.io.records; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


# Each reads the record of t.umap.parquet.
RECORD_READERS = [
    "verify t.umap.parquet.json",
    "verify t.umap.parquet.json --rerun",
    "inspect t.umap.parquet.json",
    "inspect t.umap.parquet.json --json",
    "run t.parquet --config t.umap.parquet.json --n-epochs 2 --no-graph -o other.csv",
    "plot t.umap.parquet --data t.parquet --color label --dpi 50 -o picture.png",
    "layout g.npz --init t.umap.parquet --n-epochs 2 -o other.csv",
    "run t.parquet --n-epochs 2 --no-graph",
]
RECORD_WRITERS = [
    "run t.parquet -k 5 --keep label --target y.npy --where label=0,1,2 --n-epochs 2",
    "init g.npz -o t.umap.parquet",
    "layout g.npz --init start.npy --data t.parquet --n-epochs 2 -o t.umap.parquet",
]


@pytest.mark.filterwarnings("ignore")
def test_fuzz_records(cli):
    write_table("t.parquet")
    cli.save(np.arange(N_ROWS) % 2, "y.npy")
    cli("graph", "t.parquet", "-k", 5, out="g.npz")
    cli("init", "g.npz", out="start.npy")
    originals = []
    for command in RECORD_WRITERS:
        cli(*command.split())
        originals.append((Path("t.umap.parquet").read_bytes(), cli.record("t.umap.parquet")))
    for rng in for_a_while():
        coordinates, record = pick(rng, originals)
        # Without the file's own digest, `verify` goes on to read its data.
        text = json.dumps(mutated(rng, record, skipped=pick(rng, [(), ("loss", "parameters", "options")])))
        content = text.replace("file_sha256", pick(rng, ["file_sha256", "unknown"])).encode()
        Path("t.umap.parquet").write_bytes(coordinates)
        Path("t.umap.parquet.json").write_bytes(corrupted(rng, content) if rng.random() < 0.1 else content)
        for command in sorted(rng.choice(RECORD_READERS, 2, replace=False), key=RECORD_READERS.index):
            assert_is_plain(cli.attempt(*command.split(), "--threads", 1))


def test_a_folder_of_links_is_followed_to_the_folder_of_their_targets(cli):
    for folder in ("shards", "staged"):
        Path(folder).mkdir()
    for name, rows in zip(("0.parquet", "1.parquet"), np.split(normal(60, 4), 2), strict=True):
        pq.write_table(pa.table({"vector": rows.tolist()}), f"shards/{name}")
        Path("staged", name).symlink_to(f"../shards/{name}")
    cli("run", "staged", "--n-epochs", 5, out="out.parquet")
    shutil.rmtree("staged")
    assert cli.json("verify", "out.parquet", "--rerun")["rerun"]["same_bytes"]
