"""Distances that the user already has, and what is refused as doubtful about them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import blobs, normal, overlap
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

N_ROWS = 200
PRECOMPUTED = ("--metric", "precomputed")
ROWS = blobs(N_ROWS, 8, apart=2)[0]
DISTANCES = cdist(ROWS, ROWS, "cosine")
SIMILARITIES = 1 - DISTANCES
NEAREST = DISTANCES.argsort(axis=1)
OFF_DIAGONAL = ~np.eye(N_ROWS, dtype=bool)
BELOW_DIAGONAL = np.tri(N_ROWS, k=-1, dtype=bool)
IS_NEAR = DISTANCES.argsort(axis=1).argsort(axis=1) < 25
IDS = [f"s{row}" for row in range(N_ROWS)]


def dense(matrix):
    np.save("given.npy", matrix)
    return "given.npy"


def sparse(matrix):
    scipy.sparse.save_npz("given.npz", scipy.sparse.csr_array(matrix))
    return "given.npz"


def table(matrix, order=slice(None)):
    pd.DataFrame(matrix, IDS, IDS).iloc[:, order].to_csv("given.csv")
    return "given.csv"


def lists(matrix, ranks):
    indices = NEAREST[:, ranks]
    np.savez("given.npz", indices=indices, distances=np.take_along_axis(matrix, indices, axis=1))
    return "given.npz"


def padded_as_by_faiss():
    indices = NEAREST[:, :30].copy()
    scores = np.take_along_axis(SIMILARITIES, indices, axis=1).astype(np.float32)
    indices[::2, 20:] = -1
    scores[::2, 20:] = np.finfo(np.float32).min
    np.savez("given.npz", indices=indices, distances=scores)
    return "given.npz"


def assert_true_neighbors(path="built.npz"):
    assert overlap(np.load(path)["knn_indices"], NEAREST[:, :15]) == 1


def follow(cli, source, *options):
    return cli.follow("graph", source, *options, "-o", "built.npz")


def test_precomputed_distances_give_the_same_graph(cli):
    rows = normal(300, 6)
    cli.graph(rows)
    expected = scipy.sparse.load_npz("built.npz")
    for source in (dense(cdist(rows, rows)), sparse(kneighbors_graph(rows, 20, mode="distance"))):
        cli.graph(source, *PRECOMPUTED)
        assert abs(scipy.sparse.load_npz("built.npz") - expected).max() < 1e-4


TRUE_DISTANCES = {
    "dense": lambda: dense(DISTANCES),
    "Fortran order": lambda: dense(np.asfortranarray(DISTANCES)),
    "squared": lambda: dense(DISTANCES**2),
    "a diagonal above zero": lambda: dense(1 / (2 + SIMILARITIES)),
    "infinite diagonal": lambda: dense(np.where(OFF_DIAGONAL, DISTANCES, np.inf)),
    "NaN diagonal": lambda: table(np.where(OFF_DIAGONAL, DISTANCES, np.nan)),
    "infinite where far": lambda: dense(np.where(IS_NEAR, DISTANCES, np.inf)),
    "zero where far": lambda: dense(DISTANCES * IS_NEAR),
    "sparse": lambda: sparse(DISTANCES * IS_NEAR * OFF_DIAGONAL),
    "sparse and symmetric": lambda: sparse(DISTANCES * (IS_NEAR | IS_NEAR.T)),
    "sparse but complete": lambda: sparse(DISTANCES),
    "table": lambda: table(DISTANCES),
    "table with its columns in another order": lambda: table(DISTANCES, np.argsort(IDS)),
    "lists": lambda: lists(DISTANCES, slice(0, 30)),
    "lists without the row itself": lambda: lists(DISTANCES, slice(1, 30)),
    "lists, farthest first": lambda: lists(DISTANCES, slice(29, None, -1)),
}


@pytest.mark.parametrize("form", TRUE_DISTANCES)
def test_distances_are_taken_without_doubt(cli, form):
    cli.graph(TRUE_DISTANCES[form](), *PRECOMPUTED)
    assert_true_neighbors()


@pytest.mark.parametrize(
    "rows",
    [
        normal(150, 1),
        normal(150, 500),
        normal(150, 50) * np.random.default_rng(0).lognormal(size=(150, 1)),
        normal(3, 4)[(np.arange(150) % 50).clip(max=2)],
        np.eye(150),
    ],
    ids=["a line", "noise", "uneven lengths", "mostly copies", "all equally far"],
)
def test_distances_of_awkward_data_are_taken_without_doubt(cli, rows):
    distances = cdist(rows, rows)
    graph = cli.graph(dense(distances), *PRECOMPUTED)
    np.testing.assert_allclose(graph["knn_distances"], np.sort(distances)[:, :15], rtol=1e-6)


def test_sparse_graphs_of_noise_are_taken_without_doubt(cli):
    rows = normal(300, 60)
    directed = kneighbors_graph(rows, 20, mode="distance")
    for graph in (directed, directed.maximum(directed.T), radius_neighbors_graph(rows, 10, mode="distance")):
        found = cli.graph(sparse(graph), *PRECOMPUTED)["knn_indices"][:, 1]
        assert (found == cdist(rows, rows).argsort(axis=1)[:, 1]).mean() > 0.9


TRUE_SIMILARITIES = {
    "dense": lambda: dense(SIMILARITIES),
    "percent": lambda: table(100 * SIMILARITIES),
    "negated distances": lambda: dense(-DISTANCES),
    "zero diagonal": lambda: dense((SIMILARITIES + 1) * OFF_DIAGONAL),
    "NaN diagonal": lambda: dense(np.where(OFF_DIAGONAL, SIMILARITIES + 1, np.nan)),
    "zero where far": lambda: dense(SIMILARITIES * IS_NEAR),
    "sparse": lambda: sparse(SIMILARITIES * IS_NEAR),
    "sparse without a diagonal": lambda: sparse(np.exp(-DISTANCES) * IS_NEAR * OFF_DIAGONAL),
    "lists": lambda: lists(SIMILARITIES, slice(0, 30)),
    "lists without the row itself": lambda: lists(SIMILARITIES, slice(1, 30)),
    "lists from argsort": lambda: lists(SIMILARITIES, slice(29, 0, -1)),
    "padded lists": padded_as_by_faiss,
}


@pytest.mark.parametrize("form", TRUE_SIMILARITIES)
def test_similarities_are_refused_and_then_converted(cli, form):
    source = TRUE_SIMILARITIES[form]()
    assert "Pass --assume similarities" in cli.fails("graph", source, *PRECOMPUTED)
    cli.graph(source, *PRECOMPUTED, "--assume", "similarities")
    assert_true_neighbors()


def test_cosine_similarities_become_cosine_distances(cli):
    follow(cli, lists(SIMILARITIES, slice(1, 30)), *PRECOMPUTED)
    np.testing.assert_allclose(np.load("built.npz")["knn_distances"], np.sort(DISTANCES)[:, :15], atol=1e-6)


def test_a_user_can_insist_on_distances(cli):
    graph = cli.graph(dense(SIMILARITIES + 1), *PRECOMPUTED, "--assume", "distances")
    assert overlap(graph["knn_indices"][:, 1:], NEAREST[:, -14:]) == 1


@pytest.mark.parametrize("save", [dense, lambda matrix: lists(matrix, slice(0, 30))], ids=["dense", "lists"])
def test_negative_inner_products_are_shifted_on_request(cli, save):
    assert "negative" in follow(cli, save(-SIMILARITIES), *PRECOMPUTED)
    assert_true_neighbors()


def test_a_negative_distance_outside_the_sample_is_refused(cli):
    distances = DISTANCES.copy()
    distances[-1, -2] = -1
    assert "negative" in follow(cli, dense(distances), *PRECOMPUTED)


TRIANGLES = {
    "zeros above": lambda: dense(np.tril(DISTANCES)),
    "zeros below": lambda: table(np.triu(DISTANCES)),
    "NaN above and on the diagonal": lambda: dense(np.where(BELOW_DIAGONAL, DISTANCES, np.nan)),
    "an empty last column": lambda: table(np.where(BELOW_DIAGONAL, DISTANCES, np.nan)),
    "an empty first column": lambda: table(np.where(BELOW_DIAGONAL.T, DISTANCES, np.nan)),
    "empty fields": lambda: table(np.where(BELOW_DIAGONAL, np.nan, DISTANCES)),
    "sparse": lambda: sparse(np.triu(DISTANCES * (IS_NEAR | IS_NEAR.T), 1)),
    "similarities": lambda: dense(np.tril(SIMILARITIES)),
}


@pytest.mark.parametrize("form", TRIANGLES)
@pytest.mark.parametrize("options", [PRECOMPUTED, ()], ids=["as distances", "as features"])
def test_a_triangle_is_refused_and_then_mirrored(cli, form, options):
    assert "--assume symmetric" in follow(cli, TRIANGLES[form](), *options)
    assert_true_neighbors()


def test_mirroring_keeps_a_true_zero(cli):
    rows = normal(40, 3)[np.arange(41) % 40]
    triangle = np.where(np.tri(41, dtype=bool), cdist(rows, rows), np.nan)
    graph = cli.graph(dense(triangle), *PRECOMPUTED, "--assume", "symmetric")
    assert list(graph["knn_indices"][[0, 40], 1]) == [40, 0]


PAIRS_AS_FEATURES = {
    "distances": lambda: table(DISTANCES),
    "columns in another order": lambda: table(DISTANCES, np.argsort(IDS)),
    "similarities": lambda: dense(SIMILARITIES),
    "sparse distances": lambda: sparse(DISTANCES * IS_NEAR * OFF_DIAGONAL),
}


@pytest.mark.parametrize("form", PAIRS_AS_FEATURES)
def test_pairs_as_features_are_refused(cli, form):
    source = PAIRS_AS_FEATURES[form]()
    assert "--metric precomputed" in follow(cli, source)
    assert_true_neighbors()
    cli.graph(source, "--assume", "features")
    assert cli.record("built.npz")["parameters"]["metric"] == "euclidean"


@pytest.mark.parametrize("n_rows", [1, 2, 3, 5, 8, 30, 100])
def test_square_tables_of_features_are_taken_without_doubt(cli, n_rows):
    rng = np.random.default_rng(0)
    shape = (n_rows, n_rows)
    for rows in (rng.random(shape), rng.poisson(0.3, shape), rng.poisson(4, shape), np.tri(n_rows), np.ones(shape)):
        assert len(cli.graph(rows)["knn_indices"]) == n_rows


def test_features_as_distances_are_refused(cli):
    assert "square" in follow(cli, dense(ROWS), *PRECOMPUTED)
    assert "diagonal" in follow(cli, dense(np.random.default_rng(0).random((50, 50))), *PRECOMPUTED)


def test_a_condensed_matrix_is_refused_until_it_is_square(cli):
    condensed = pdist(ROWS, "cosine")
    assert "squareform" in cli.fails("run", dense(condensed), *PRECOMPUTED)
    assert overlap(cli.graph(dense(squareform(condensed)), *PRECOMPUTED)["knn_indices"], NEAREST[:, :15]) == 1


def test_a_subset_of_a_table_with_its_columns_in_another_order(cli):
    frame = pd.DataFrame(DISTANCES, pd.Index(IDS, name="id"), IDS)[sorted(IDS)]
    frame.assign(batch=np.where(np.arange(N_ROWS) < 120, "a", "b")).to_csv("given.csv")
    graph = cli.graph("given.csv", *PRECOMPUTED, "--where", "batch=a")
    assert overlap(graph["knn_indices"], DISTANCES[:120, :120].argsort(axis=1)[:, :15]) == 1


def test_columns_of_other_rows_are_refused(cli):
    frame = pd.DataFrame(DISTANCES, IDS, IDS)
    frame.iloc[1:, :-1].to_csv("given.csv")
    assert "same ids" in cli.fails("graph", "given.csv", *PRECOMPUTED, "--assume", "distances")
    frame.iloc[1:, 1:].to_csv("given.csv")
    assert len(cli.graph("given.csv", *PRECOMPUTED)["knn_indices"]) == N_ROWS - 1


@pytest.mark.parametrize("first, last, n_padded", [(0, 30, 0), (1, 30, 0), (1, 15, 0), (0, 15, 5)])
def test_neighbour_lists_of_any_length_give_the_same_layout(cli, first, last, n_padded):
    graph = cli.graph(normal(300, 6), "-k", 30)

    def embed(ranks, n_padded):
        padding = [(0, 0), (0, n_padded)]
        indices = np.pad(graph["knn_indices"][:, ranks], padding, constant_values=-1)
        distances = np.pad(graph["knn_distances"][:, ranks], padding, constant_values=np.nan)
        np.savez("lists.npz", indices=indices, distances=distances)
        return cli.embed("lists.npz", *PRECOMPUTED, "--n-epochs", 20)

    assert np.array_equal(embed(slice(first, last), n_padded), embed(slice(0, 15), n_padded=0))


def test_neighbour_lists_need_their_metric_and_enough_neighbours(cli):
    source = lists(DISTANCES, slice(0, 10))
    assert "--metric precomputed" in follow(cli, source, "-k", 10)
    assert "Pass -k 10" in follow(cli, source, *PRECOMPUTED)


def test_bad_neighbour_lists_are_refused(cli):
    distances = np.sort(DISTANCES)[:, :15]
    np.savez("lists.npz", indices=NEAREST[:, :15] + 1, distances=distances)
    assert "subtract 1" in cli.fails("graph", "lists.npz", *PRECOMPUTED)
    np.savez("lists.npz", indices=NEAREST[:, np.arange(15).clip(max=12)], distances=distances)
    assert "twice" in cli.fails("graph", "lists.npz", *PRECOMPUTED)


def test_a_graph_serves_any_smaller_k(cli, monkeypatch):
    rows = normal(300, 6)[np.arange(320) % 300]
    direct = cli.embed(rows, "-k", 8, "--metric", "cosine", "--seed", 3)
    wide = cli("graph", "data.npy", "-k", 30, "--metric", "cosine", "--seed", 3, out="wide.npz")
    monkeypatch.setattr("umapcli.stages.neighbors.plan_search", None)
    assert np.array_equal(cli.embed(wide, "-k", 8), direct)
    assert {"metric": "cosine", "n_neighbors": 8}.items() <= cli.record()["parameters"].items()
    assert "k=30" in cli.fails("graph", wide, "-k", 31)
    assert "--metric" in cli.fails("graph", wide, "--metric", "manhattan", code=2)


def test_a_graph_takes_options_that_are_true_of_it(cli):
    pd.DataFrame(ROWS, pd.Index(IDS, name="name")).to_csv("rows.csv")
    cli("graph", "rows.csv", out="g.npz")
    expected = cli.embed("g.npz", "--n-epochs", 5)
    assert np.array_equal(cli.embed("g.npz", "--id", "name", "--knn", "auto", "--n-epochs", 5), expected)
    assert "settled" in cli.fails("run", "g.npz", "--id", "other", code=2)
