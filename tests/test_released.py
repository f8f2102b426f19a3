"""The graphs, models and records that earlier releases wrote keep working."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import axes_of

RELEASED = Path(__file__).with_name("released") / "v1"
RECORDS = sorted(str(path.relative_to(RELEASED)) for path in RELEASED.rglob("*.json"))
# Each one's data and coordinates.
FITTED = {
    "model.npz": ("rows.csv", "rows.umap.parquet"),
    "counts/model.npz": ("counts/cells.h5ad", "counts/cells.umap.parquet"),
    "sparse/model.npz": ("sparse/words.npz", "sparse/words.umap.parquet"),
}
EMBEDDED = [
    *FITTED.values(),
    ("subset/rows.csv", "subset/rows.umap.parquet"),
    ("staged/rows.npy", "staged/rows.umap.parquet"),
    ("sweep/rows.npy", "sweep/grid/k5_min_dist0.5_seed42.parquet"),
]


@pytest.fixture(autouse=True)
def copies(cli):
    shutil.copytree(RELEASED, cli.folder, dirs_exist_ok=True)


@pytest.mark.parametrize("record", RECORDS)
def test_records_of_unchanged_files_verify(cli, record):
    assert {file["status"] for file in cli.json("verify", record)["files"]} == {"ok"}
    assert cli.json("inspect", record)["umapcli_version"] == "0.1.0"


def test_a_column_that_was_added_since_changes_nothing(cli):
    header, *rows = Path("choices/numbers.csv").read_text().splitlines()
    Path("choices/numbers.csv").write_text("\n".join([f"{header},added", *(f"{row},0.5" for row in rows)]))
    cli("verify", "choices/numbers.umap.parquet")


def test_a_table_that_reads_differently_is_neither_passed_nor_said_to_have_changed(cli):
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace("0.13", "0.14"))
    cli.fails("verify", "rows.umap.parquet.json", "--json")
    status = json.loads(cli.last.out)["files"][-1]["status"]
    assert status.startswith("unconfirmed")
    assert "Verify it with umapcli 0.1.0" in status


def test_an_array_that_differs_has_changed(cli):
    np.save("staged/rows.npy", np.load("staged/rows.npy")[::-1])
    cli.fails("verify", "staged/rows.umap.parquet.json")
    assert "rows.npy: changed" in cli.last.out


def test_a_chain_of_records_can_be_repeated(cli):
    cli.attempt("verify", "staged/rows.umap.parquet.json", "--rerun", "--json")
    rerun = json.loads(cli.last.out)["rerun"]
    assert len(rerun["outputs"]) == 3
    assert rerun["differing_versions"]["umapcli"]["recorded"] == "0.1.0"


@pytest.mark.parametrize("model", FITTED)
def test_models_put_their_training_rows_where_they_were(cli, model):
    data, coordinates = FITTED[model]
    placed = cli("transform", data, "--model", model, out="placed.parquet")
    assert np.array_equal(axes_of(placed), axes_of(coordinates))


def test_a_graph_keeps_its_ids_and_columns(cli):
    layout = pd.read_parquet(cli("layout", "rows.umap.graph.npz", "--densmap", out="again.parquet"))
    assert layout[["id", "kind"]].to_numpy().tolist() == pd.read_csv("rows.csv")[["id", "kind"]].to_numpy().tolist()


def test_a_supervised_graph_of_a_subset_keeps_its_rows_and_edges(cli):
    layout = pd.read_parquet(cli("layout", "subset/rows.umap.graph.npz", out="again.parquet"))
    assert layout["id"].tolist() == pd.read_csv("subset/rows.csv").query("part == 'in'").index.tolist()
    again = cli("graph", "subset/rows.umap.graph.npz", out="again.npz")
    assert (scipy.sparse.load_npz(again) != scipy.sparse.load_npz("subset/rows.umap.graph.npz")).nnz == 0


def test_a_start_still_serves_its_graph(cli):
    cli("layout", "staged/rows.umap.graph.npz", "--init", "staged/rows.umap.init.npy", out="again.npy")
    assert [parent["command"] for parent in cli.record("again.npy")["parents"]] == ["graph", "init"]
    cli("verify", "again.npy")


@pytest.mark.parametrize("data, coordinates", EMBEDDED)
def test_records_serve_as_a_config(cli, data, coordinates):
    cli("run", data, "--config", f"{coordinates}.json", out="again.parquet")
    then = cli.record(coordinates)
    now = cli.record("again.parquet")
    assert now["seed"] == then["seed"]
    for name in ("n_neighbors", "metric", "min_dist", "n_epochs", "preprocess", "pca", "where", "target"):
        assert now["parameters"][name] == then["parameters"][name]


@pytest.mark.parametrize("data, coordinates", EMBEDDED)
def test_coordinates_are_evaluated_as_they_were_made(cli, data, coordinates):
    result = cli.json("evaluate", coordinates, "--data", data)
    assert result["metric"] == cli.record(coordinates)["parameters"]["metric"]
    assert result["n_rows"] == len(axes_of(coordinates))


def test_a_run_replaces_its_earlier_outputs(cli):
    cli("run", "rows.csv", "--n-epochs", 5)
    assert cli.record("rows.umap.parquet")["parameters"]["n_epochs"] == 5


def test_a_batch_takes_up_its_earlier_folder_unless_the_summary_was_edited(cli):
    batch = ("batch", "choices/numbers.csv", "choices/vectors.csv", "--n-epochs", 5, "-o", "choices/out")
    summary = Path("choices/out/summary.csv")
    as_written = summary.read_text()
    summary.write_text(as_written.replace(",,", ",looks odd,", 1))
    assert "summary.csv" in cli.fails(*batch)
    summary.write_text(as_written)
    cli(*batch)
    assert pd.read_csv(summary)["name"].tolist() == ["numbers", "vectors"]
    assert cli.record("choices/out/numbers.umap.parquet")["parameters"]["n_epochs"] == 5
