"""The fuzzy graph, plain and supervised: against its definition, and against umap-learn."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from helpers import blobs, label_agreement, nearest, normal
from scipy.optimize import brentq
from scipy.spatial.distance import cdist

N_ROWS = 500
GRAPH_PARAMETERS = [
    {},
    {"metric": "cosine"},
    {"metric": "correlation", "n_neighbors": 40},
    {"local_connectivity": 2.5},
    {"local_connectivity": 0.5, "set_op_mix_ratio": 0.3},
    {"set_op_mix_ratio": 0.0},
]


def against_umap_learn(test):
    return pytest.mark.slow(pytest.mark.xdist_group("umap")(test))


@pytest.fixture(scope="module")
def data(digits):
    """Digits without tied distances, which any two programs break differently."""
    pixels, _ = digits
    return pixels[:N_ROWS] + 0.01 * normal(N_ROWS, pixels.shape[1])


def our_graph(cli, data, **parameters):
    cli.graph(data, *(f"--{name.replace('_', '-')}={value}" for name, value in parameters.items()))
    return scipy.sparse.load_npz("built.npz").toarray()


def defined_memberships(ascending_distances, local_connectivity):
    ranks = np.arange(len(ascending_distances) + 1)
    rho = np.interp(local_connectivity, ranks, np.append(0, ascending_distances))
    gaps = np.maximum(ascending_distances - rho, 0)
    sigma = brentq(lambda sigma: np.exp(-gaps / sigma).sum() - np.log2(len(ranks)), 1e-9, 1e9)
    return np.exp(-gaps / sigma)


def defined_graph(data, n_neighbors=15, metric="euclidean", local_connectivity=1, set_op_mix_ratio=1):
    distances = cdist(data, data, metric)
    directed = np.zeros_like(distances)
    for row, to_all in enumerate(distances):
        neighbors = np.argsort(to_all)[1:n_neighbors]
        directed[row, neighbors] = defined_memberships(to_all[neighbors], local_connectivity)
    intersection = directed * directed.T
    union = directed + directed.T - intersection
    return set_op_mix_ratio * union + (1 - set_op_mix_ratio) * intersection


def umap_learns_graph(data, target=None, **parameters):
    import umap

    return umap.UMAP(transform_mode="graph", compatibility_layout=True, **parameters).fit(data, target).graph_


@pytest.mark.parametrize("parameters", GRAPH_PARAMETERS, ids=str)
def test_graph_follows_its_definition(cli, data, parameters):
    difference = our_graph(cli, data, **parameters) - defined_graph(data, **parameters)
    assert np.abs(difference).max() < 1e-3


@against_umap_learn
@pytest.mark.parametrize("parameters", GRAPH_PARAMETERS, ids=str)
def test_graph_equals_umap_learns(cli, data, parameters):
    difference = our_graph(cli, data, **parameters) - umap_learns_graph(data, **parameters)
    assert np.abs(difference).max() < 1e-3


@against_umap_learn
@pytest.mark.parametrize("weight", [0.2, 0.5, 0.9])
def test_labels_reweight_the_graph_as_in_umap_learn(cli, data, digits, weight):
    _, all_labels = digits
    labels = all_labels[:N_ROWS].astype(int)
    labels[::5] = -1
    ours = our_graph(cli, data, target=cli.save(labels, "labels.npy"), target_weight=weight)
    assert np.abs(ours - umap_learns_graph(data, labels, target_weight=weight)).max() < 1e-3


@against_umap_learn
@pytest.mark.parametrize("weight", [0.2, 0.5, 0.9])
def test_measurements_reweight_the_graph_by_umap_learns_formulas(cli, data, weight):
    """Its `fit` leaves the target's own graph directed. Ours joins the two directions, as for any other graph."""
    from umap.umap_ import general_simplicial_set_intersection, reset_local_connectivity

    values = normal(N_ROWS, 1, seed=1)
    mixed = general_simplicial_set_intersection(umap_learns_graph(data), umap_learns_graph(values), weight)
    ours = our_graph(cli, data, target=cli.save(values, "values.npy"), target_weight=weight)
    assert np.abs(ours - reset_local_connectivity(mixed)).max() < 1e-3


def test_labels_pull_classes_apart_as_far_as_they_are_weighted(cli, knn):
    data, labels = blobs(1200, apart=0.4)
    some_labels = [None if row % 3 == 0 else f"class {label}" for row, label in enumerate(labels)]
    pq.write_table(pa.table({"vector": list(data), "all": labels, "some": some_labels}), "rows.parquet")

    def agreement(*options):
        return label_agreement(cli.embed("rows.parquet", *knn, *options), labels)

    unsupervised = agreement()
    partly = agreement("--target", "some")
    lightly = agreement("--target", "all", "--target-weight", 0)
    heavily = agreement("--target", "all", "--target-weight", 0.9)
    assert unsupervised <= partly <= lightly <= heavily
    assert unsupervised < 0.6
    assert heavily > 0.98


def test_a_continuous_target_orders_the_layout(cli, knn):
    data = normal(800, 6)
    values = normal(800, 1, seed=1).ravel()
    with_gaps = values.copy()
    with_gaps[::50] = np.nan

    def roughness(*options):
        neighbors = nearest(cli.embed(data, *knn, *options))
        return np.abs(values[neighbors] - values[:, None]).mean()

    assert roughness("--target", cli.save(with_gaps, "values.npy")) < 0.6 * roughness()


def test_a_target_without_any_label_is_refused(cli):
    data = cli.save(normal(60, 3))
    assert "missing in every row" in cli.fails("graph", data, "--target", cli.save(np.full(60, -1), "none.npy"))
    cli("graph", data, "--target", cli.save(np.arange(60) % 2, "some.npy"))
