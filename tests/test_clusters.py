"""Leiden on the fuzzy graph, against igraph's, and the `cluster` command."""

import random

import anndata
import igraph
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.sparse
from cells import QUICK, counts, write_cells
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score

import umapcli
from umapcli.numerics.csr import Csr
from umapcli.stages.cluster import leiden


def as_igraph(matrix):
    edges = scipy.sparse.triu(matrix).tocoo()
    return igraph.Graph(matrix.shape[0], np.column_stack([edges.row, edges.col])), edges.data.tolist()


def modularity(matrix, labels, resolution=1):
    graph, weights = as_igraph(matrix)
    return graph.modularity(list(labels), weights, resolution=resolution)


def igraphs_modularity(matrix, resolution=1):
    graph, weights = as_igraph(matrix)
    random.seed(0)
    found = graph.community_leiden("modularity", weights=weights, resolution=resolution, n_iterations=2)
    return modularity(matrix, found.membership, resolution)


def are_connected(matrix, labels):
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return all(connected_components(matrix[rows][:, rows])[0] == 1 for rows in members)


def clustered(cli, data, *options, graph_options=()):
    """The graph and the table."""
    graph = cli("graph", cli.save(data), *graph_options, out="g.npz")
    return scipy.sparse.load_npz(graph), pd.read_parquet(cli("cluster", graph, *options, out="c.parquet"))


@pytest.fixture(params=["in turn", "in batches"])
def either_sweep(request, monkeypatch):
    if request.param == "in batches":
        monkeypatch.setattr("umapcli.stages.cluster.moves.MAX_IN_TURN", 200)
        monkeypatch.setattr("umapcli.stages.cluster.moves.VERTICES_PER_TASK", 4)


@pytest.mark.parametrize("resolution", [0.2, 1, 5])
def test_modularity_matches_igraph(cli, digits, either_sweep, resolution):
    graph, table = clustered(cli, digits[0], "--resolution", resolution)
    labels = table["cluster"].to_numpy()
    found = modularity(graph, labels, resolution)
    assert found >= igraphs_modularity(graph, resolution) - 0.002
    assert cli.record("c.parquet")["diagnostics"]["modularity"] == pytest.approx(found, abs=1e-4)
    assert are_connected(graph, labels)
    assert list(table) == ["id", "cluster"]
    assert (np.diff(np.bincount(labels)) <= 0).all()


@given(st.integers(2, 300), st.floats(0.002, 0.2), st.sampled_from([0.01, 1, 30]), st.integers(0, 99))
def test_any_graph_gives_connected_communities(n_vertices, density, resolution, seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((n_vertices, n_vertices)) * (rng.random((n_vertices, n_vertices)) < density), 1)
    upper[0, 1] = 1
    matrix = scipy.sparse.csr_array(upper + upper.T, dtype=np.float32)
    found = leiden.communities_of(Csr.of(matrix), matrix.sum(axis=1, dtype=np.float64), resolution, rng)
    assert are_connected(matrix, found.labels)
    assert found.modularity == pytest.approx(modularity(matrix, found.labels, resolution), abs=1e-4)
    assert found.modularity >= igraphs_modularity(matrix, resolution) - 0.03


def test_any_threads_give_the_same_clusters(cli):
    data = np.random.default_rng(0).normal(size=(12_000, 4)).astype(np.float32)
    graph = cli("graph", cli.save(data), out="g.npz")
    outputs = {cli("cluster", graph, "--threads", count, out="c.parquet").read_bytes() for count in (1, 2, 7)}
    assert len(outputs) == 1
    assert cli("cluster", graph, "--seed", 1, out="c.parquet").read_bytes() not in outputs


def test_equal_rows_share_a_cluster_and_count_in_the_modularity(cli, digits):
    originals = np.append(np.arange(600), np.random.default_rng(0).integers(30, size=900))
    graph, table = clustered(cli, digits[0][originals], "--resolution", 3)
    labels = table["cluster"].to_numpy()
    assert np.array_equal(labels, labels[originals])
    assert modularity(graph, labels, 3) >= igraphs_modularity(graph, 3) - 0.002


def test_rows_without_edges_get_no_cluster(cli, digits):
    data = digits[0][:200].copy()
    data[[3, 50]] = 0
    _, table = clustered(cli, data, graph_options=("--metric", "cosine"))
    assert table["cluster"].isna().to_numpy().nonzero()[0].tolist() == [3, 50]
    assert "in none: 2 rows" in cli.last.err
    cli("cluster", "g.npz", out="-")
    assert cli.last.out.splitlines()[4] == "3,"


@pytest.mark.parametrize("data, expected", [([[1, 2]], [-1]), ([[1, 2], [3, 4]], [0, 0]), ([[1, 2]] * 3, [0, 0, 0])])
def test_the_smallest_graphs(cli, data, expected):
    frame = pd.DataFrame(np.array(data, float) + 0.5, columns=["a", "b"])
    frame.to_parquet("t.parquet")
    options = ("--cluster", "--name-by", "features", "--summary", "s.csv", "--plot", "p.png")
    assert (
        pd.read_parquet(cli("run", "t.parquet", *options, out="x.parquet"))["cluster"].fillna(-1).tolist() == expected
    )
    cli("run", "t.parquet", *options, out="x.h5ad")


def test_run_its_stages_and_python_agree(cli, digits_file):
    options = ("--resolution", 2, "--seed", 5)
    direct = pd.read_parquet(cli("run", digits_file, "--cluster", *options, *QUICK, out="x.parquet"))
    assert list(direct) == ["id", "umap_1", "umap_2", "cluster"]
    cli("cluster", "x.graph.npz", "--resolution", 2)
    assert pd.read_parquet("x.clusters.parquet").equals(direct[["id", "cluster"]])
    result = umapcli.embed(digits_file, cluster=True, resolution=2, seed=5, n_epochs=5)
    assert np.array_equal(result.clusters, direct["cluster"])
    assert result.table.to_pandas().equals(direct)
    for record in ("x.parquet.json", "x.clusters.parquet.json"):
        cli("verify", record, "--rerun")
        again = pd.read_parquet(cli("run", digits_file, "--config", record, *QUICK, out="y.parquet"))
        assert again.equals(direct)
    cli("batch", digits_file, "--cluster", *options, *QUICK, out="all")
    assert pd.read_parquet("all/digits.umap.parquet").equals(direct)


def test_a_graph_within_an_h5ad(cli):
    cells = anndata.read_h5ad(write_cells(counts()))
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    scanpy.pp.neighbors(cells, use="X")
    cells.write_h5ad("theirs.h5ad")
    written = anndata.read_h5ad(cli("cluster", "theirs.h5ad", "--name-by", "features", out="x.h5ad"))
    assert adjusted_rand_score(written.obs["type"], written.obs["cluster"]) > 0.9
    assert "X_umap" not in written.obsm
    assert written.obs["cluster_name"].cat.codes.equals(written.obs["cluster"].cat.codes)
    scanpy.tl.rank_genes_groups(written, "cluster")
    cli("verify", "x.h5ad.json", "--rerun")
    keyed = anndata.read_h5ad(cli("cluster", "x.h5ad", "--resolution", 5, "--key", "fine", out="y.h5ad"))
    assert keyed.obs["fine_cluster"].nunique() > keyed.obs["cluster"].nunique()


def test_the_inputs_own_clusters_are_not_lost(cli, digits):
    pd.DataFrame({"vector": list(digits[0][:100]), "cluster": "mine"}).to_parquet("t.parquet")
    table = pd.read_parquet(cli("run", "t.parquet", "--keep", "cluster", "--cluster", *QUICK, out="x.parquet"))
    assert set(table["cluster_input"]) == {"mine"}
    assert table["cluster"].min() == 0


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "data.npy", "--resolution", 1),
        ("run", "data.npy", "--name-by", "features"),
        ("run", "data.npy", "--summary", "s.csv"),
        ("run", "data.npy", "--cluster", "--summary", "s.txt"),
        ("cluster", "g.npz", "--resolution", 0),
        ("cluster", "g.npz", "--data", "data.npy"),
        ("cluster", "g.npz", "--id", "name"),
        ("cluster", "g.npz", "--name-by", "text"),
        ("cluster", "g.npz", "-o", "c.npy"),
    ],
)
def test_options_that_cannot_be_used_are_refused(cli, digits, arguments):
    cli("graph", cli.save(digits[0][:50]), out="g.npz")
    cli.fails(*arguments, code=2)


def test_topics_of_real_text(cli, shared):
    path = shared / "text/clinc150_minilm.parquet"
    options = ("--metric", "cosine", "--keep", "label", "--cluster", "--resolution", 4, "--name-by", "text")
    table = pd.read_parquet(cli("run", path, *options, "--n-epochs", 0, out="x.parquet"))
    assert adjusted_rand_score(table["label"], table["cluster"]) >= 0.53
    assert table["cluster_name"].nunique() == table["cluster"].nunique()
    names = table.groupby("label")["cluster_name"].agg(lambda names: names.mode()[0])
    assert "coin" in names["flip_coin"]
    assert "luggage" in names["lost_luggage"]


def test_clusters_of_our_own_anndata_leave_its_story_true(cli, shared):
    cli("run", shared / "cytometry" / "cytof_stim.fcs", "--cluster", "--name-by", "features", out="first.h5ad")
    cli("cluster", "first.h5ad", "--name-by", "features", "--summary", "s.parquet", out="named.h5ad")
    assert "after arcsinh" in cli.last.err
    assert "--use" not in cli.last.err

    cli("cluster", "named.h5ad", "--resolution", 0.2, out="again.h5ad")
    obs = anndata.read_h5ad("again.h5ad").obs
    assert "cluster_name" not in obs
    assert obs["cluster"].cat.categories[0] == "0"
    cli("run", "first.h5ad", "--config", "first.h5ad.json", "--no-cluster", out="plain.parquet")
