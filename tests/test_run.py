"""`run` and its stages: what they write, and that every option arrives."""

import hashlib
import json
import os
from importlib.resources import files

import anndata
import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from helpers import axes_of, blobs, label_agreement, nearest, normal

SCHEMA = json.loads(files("umapcli").joinpath("record.schema.json").read_text())


@pytest.fixture
def data(cli):
    return cli.save(blobs(400, apart=2)[0])


@pytest.mark.parametrize("init", ["spectral", "random", "pca"])
@pytest.mark.parametrize("suffix", ["parquet", "npy"])
def test_run_equals_its_stages(cli, digits_file, knn, init, suffix):
    graph_options = (*knn, "--metric", "cosine", "--keep", "digit", "--seed", 7)
    graph = cli("graph", digits_file, *graph_options, out="g.npz")
    start = cli("init", graph, "--init", init, "--data", digits_file, out="start.npy")
    staged = cli("layout", graph, "--init", start, "--n-epochs", 50, out=f"staged.{suffix}")
    direct = cli("run", digits_file, *graph_options, "--init", init, "--n-epochs", 50, out=f"direct.{suffix}")
    assert direct.read_bytes() == staged.read_bytes()
    assert graph.read_bytes() == (cli.folder / "direct.graph.npz").read_bytes()
    assert cli.record(staged.name)["parameters"] == cli.record(direct.name)["parameters"]


def test_default_outputs_and_nothing_else(cli, digits_file):
    (cli.folder / "dir").mkdir()
    (cli.folder / "dir/cells.parquet").symlink_to(digits_file)
    cli("run", "dir/cells.parquet", "--keep", "digit")
    assert cli.last.out == ""
    written = {"cells.parquet", "cells.umap.parquet", "cells.umap.graph.npz", "cells.umap.parquet.json"}
    assert set(os.listdir("dir")) == written
    table = pq.read_table("dir/cells.umap.parquet")
    assert table.column_names == ["id", "umap_1", "umap_2", "digit"]
    assert table["umap_1"].type == pa.float32()
    assert table["digit"].equals(pq.read_table(digits_file)["digit"])
    cli("graph", "dir/cells.parquet")
    cli("init", "dir/cells.umap.graph.npz")
    cli("layout", "dir/cells.umap.graph.npz", "--init", "dir/cells.umap.init.npy")
    assert set(os.listdir("dir")) - written == {
        "cells.umap.graph.npz.json",
        "cells.umap.init.npy",
        "cells.umap.init.npy.json",
    }


def test_every_format_holds_the_same_coordinates(cli, data):
    expected = np.load(cli("run", data, out="new/folder/x.npy"))
    assert expected.dtype == np.float32
    assert expected.shape == (400, 2)
    assert np.array_equal(axes_of(cli("run", data, out="x.parquet")), expected)
    assert np.array_equal(anndata.read_h5ad(cli("run", data, out="x.h5ad")).obsm["X_umap"], expected)
    for name, delimiter in (("x.csv", ","), ("x.tsv", "\t")):
        table = pyarrow.csv.read_csv(
            cli("run", data, out=name), parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter)
        )
        assert table["id"].to_pylist() == list(range(400))
        assert np.array_equal(np.column_stack([table["umap_1"], table["umap_2"]]).astype(np.float32), expected)


def test_graph_file_is_what_scipy_and_numpy_expect(cli, data, knn):
    stored = cli.graph(data, *knn)
    graph = scipy.sparse.load_npz("built.npz")
    assert graph.shape == (400, 400)
    assert (graph != graph.T).nnz == 0
    assert not graph.diagonal().any()
    assert graph.has_canonical_format
    assert stored["format_version"] == 1
    indices = stored["knn_indices"]
    distances = stored["knn_distances"]
    rows = np.load(data)
    assert indices.shape == (400, 15)
    assert np.array_equal(indices[:, 0], np.arange(400))
    assert distances == pytest.approx(np.linalg.norm(rows[indices] - rows[:, None], axis=2), rel=1e-5)
    assert (np.diff(distances) >= 0).all()


def test_records_follow_the_schema_and_tell_the_whole_story(cli, data):
    cli("graph", data, "-k", 9, "--seed", 5, out="g.npz")
    cli("init", "g.npz", "--n-components", 3, out="s.npy")
    output = cli("layout", "g.npz", "--init", "s.npy", out="x.parquet")
    cli("run", data, out="r.parquet")
    for name in ("g.npz", "s.npy", "x.parquet", "r.parquet"):
        jsonschema.validate(cli.record(name), SCHEMA)
    record = cli.record("x.parquet")
    assert [parent["command"] for parent in record["parents"]] == ["graph", "init"]
    assert record["seed"] == 5
    expected = {"n_neighbors": 9, "metric": "euclidean", "n_components": 3, "init": "spectral", "n_epochs": 400}
    assert expected.items() <= record["parameters"].items()
    assert record["outputs"][0]["sha256"] == hashlib.sha256(output.read_bytes()).hexdigest()
    assert record["parents"][0]["inputs"][0]["shape"] == [400, 10]


def test_graph_is_reused_only_while_all_that_shaped_it_matches(cli):
    def write(values=None, ids=range(300), labels="a"):
        vectors = list(normal(300, 5) if values is None else values)
        pq.write_table(pa.table({"id": list(ids), "tag": [labels] * 300, "v": vectors}), "t.parquet")

    def is_reused(*options):
        cli("run", "t.parquet", "--keep", "tag", "--n-epochs", 5, *options)
        assert ("Reusing" in cli.last.err) == cli.record("t.umap.parquet")["diagnostics"]["graph_reused"]
        return "Reusing" in cli.last.err

    write()
    assert not is_reused()
    fresh = (cli.folder / "t.umap.parquet").read_bytes()
    assert is_reused("--min-dist", 0.5, "--threads", 1, "--n-components", 3)
    assert is_reused()
    assert (cli.folder / "t.umap.parquet").read_bytes() == fresh
    for change in (("-k", 8), ("--seed", 1), ("--metric", "cosine"), ("--pca", 3), ("--dims", 4), ("--keep", "")):
        assert not is_reused(*change)
        assert not is_reused()
    for change in ({"values": normal(300, 5, seed=1)}, {"ids": range(1, 301)}, {"labels": "b"}):
        write(**change)
        assert not is_reused()
        write()
        assert not is_reused()
    (cli.folder / "t.umap.graph.npz").write_bytes((cli.folder / "t.umap.graph.npz").read_bytes()[:-500])
    assert "--force" in cli.fails("run", "t.parquet", "--keep", "tag")
    assert not is_reused("--force")


GRAPH_OPTIONS = [
    "-k 8",
    "--metric cosine",
    "--metric minkowski --metric-arg p=3",
    "--local-connectivity 2",
    "--set-op-mix-ratio 0.5",
    "--dims 5",
    "--pca 3",
    "--preprocess scale",
    "--preprocess arcsinh",
    "--knn cells --recall 0.3",
]
LAYOUT_OPTIONS = [
    "--seed 1",
    "--init random",
    "--init pca",
    "--min-dist 0.5",
    "--spread 2",
    "--n-epochs 77",
    "--learning-rate 0.5",
    "--repulsion-strength 2",
    "--negative-sample-rate 2",
    "--densmap",
]


@pytest.mark.parametrize("options", GRAPH_OPTIONS + LAYOUT_OPTIONS)
def test_every_option_changes_its_own_stage(cli, data, options):
    plain = cli.embed(data)
    plain_graph = scipy.sparse.load_npz("embedded.graph.npz")
    assert not np.array_equal(cli.embed(data, *options.split()), plain)
    assert ((scipy.sparse.load_npz("embedded.graph.npz") != plain_graph).nnz > 0) == (options in GRAPH_OPTIONS)


def test_layout_options_have_their_familiar_effects(cli, digits):
    def spacing(*options):
        layout = cli.embed(digits[0], *options)
        return np.median(np.linalg.norm(layout[nearest(layout, 1)[:, 0]] - layout, axis=1))

    usual = spacing()
    assert spacing("--min-dist", 0) < usual < spacing("--min-dist", 0.5) / 1.5
    assert spacing("--min-dist", 0.3, "--spread", 3) == pytest.approx(3 * usual, rel=1e-3)
    assert spacing("--repulsion-strength", 0.2) < usual < spacing("--negative-sample-rate", 20)


@pytest.mark.parametrize("n_components", [1, 3, 10, 100])
def test_any_number_of_components(cli, digits, n_components):
    layout = cli.embed(digits[0][:900], "--n-components", n_components, "--n-epochs", 200)
    assert layout.shape == (900, n_components)
    assert label_agreement(layout, digits[1][:900]) > 0.9


def test_a_start_from_a_file_is_matched_by_id(cli, digits_file):
    graph = cli("graph", digits_file, out="g.npz")
    start = cli("run", digits_file, out="first.parquet")
    pq.write_table(pq.read_table(start).take(np.arange(1797)[::-1]), "reversed.parquet")
    kept = cli("layout", graph, "--init", "reversed.parquet", "--n-epochs", 0, out="same.npy")
    assert np.array_equal(np.load(kept), axes_of(start))


def test_a_start_from_another_graph_is_refused(cli, data):
    cli("init", cli("graph", data, out="g.npz"), out="start.npy")
    other_data = cli("graph", cli.save(normal(400, 10), "other.npy"), out="other.npz")
    assert "other data" in cli.fails("layout", other_data, "--init", "start.npy")
    narrower = cli("graph", data, "-k", 8, out="k8.npz")
    assert "n_neighbors 15, not 8" in cli.fails("layout", narrower, "--init", "start.npy")
    short = cli.save(normal(30, 2), "short.npy")
    assert "has 30 rows, but the graph has 400" in cli.fails("layout", "g.npz", "--init", short)
    assert "has 2 dimensions" in cli.fails("layout", "g.npz", "--init", "start.npy", "--n-components", 3)


@pytest.fixture
def supervised(cli):
    """A table, and the options of a graph that departs from the defaults in everything that can still change."""
    data, labels = blobs(300, apart=1)
    pq.write_table(pa.table({"v": list(data), "kind": labels}), "t.parquet")
    return "t.parquet", "--metric", "cosine", "-k", 20, "--target", "kind", "--set-op-mix-ratio", 0.5, "--seed", 3


def test_run_on_a_graph_keeps_its_options(cli, supervised):
    direct = cli("run", *supervised, "--n-epochs", 20, out="direct.npy")
    staged = cli("run", cli("graph", *supervised, out="g.npz"), "--n-epochs", 20, out="staged.npy")
    assert staged.read_bytes() == direct.read_bytes()
    assert cli.record("staged.npy")["parameters"] == cli.record("direct.npy")["parameters"]
    assert "--keep kind" in cli.fails("run", "g.npz", "-k", 10)


@pytest.mark.parametrize("change", [("-k", 15), ("--set-op-mix-ratio", 1), ("--target-weight", 0.9)])
def test_an_option_given_for_a_graph_replaces_only_itself(cli, supervised, change):
    graph = cli("graph", *supervised, "--keep", "kind", out="g.npz")
    expected = cli.embed(*supervised, *change, "--n-epochs", 20)
    assert np.array_equal(np.load(cli("run", graph, *change, "--n-epochs", 20, out="x.npy")), expected)
    cli("verify", "x.npy.json", "--rerun")


def test_a_graphs_settled_options_may_be_repeated_but_not_changed(cli, supervised):
    cli("graph", *supervised)
    graph = "t.umap.graph.npz"
    cli("run", graph, *supervised[1:], "--n-epochs", 5)
    for option in (("--metric", "euclidean"), ("--pca", 3), ("--keep", "kind")):
        assert option[0] in cli.fails("run", graph, *option, code=2)


def test_data_for_a_graph_without_ids_must_be_unchanged(cli, data):
    graph = cli("graph", data, out="g.npz")
    reordered = cli.save(np.load(data)[::-1], "reordered.npy")
    for options in (("--init", "pca"), ("-o", "x.h5ad"), ()):
        assert "not the data" in cli.fails("layout", graph, "--data", reordered, *options)


def test_inspect_foretells_what_run_does(cli):
    matrix = normal(90, 6)
    matrix[4] = np.nan
    source = cli.save(matrix)
    assert cli.json("inspect", source)["run"]["refused"] == cli.fails("run", source).removeprefix("Error: ")
    options = ("--drop-invalid", "--dims", "2:5", "--pca", 3)
    foretold = cli.json("inspect", source, *options)["run"]
    cli("run", source, *options, "--n-epochs", 5, out="x.csv")
    record = cli.record("x.csv")
    assert foretold["shape"] == record["inputs"][0]["shape"] == [89, 4]
    assert foretold["pca"] == record["parameters"]["pca"] == 3
    assert set(foretold["notes"]) <= {*record["diagnostics"]["notes"], *record["diagnostics"]["warnings"]}
