"""Every metric against scipy or its definition, on every search; custom and precomputed distances."""

import hashlib

import numpy as np
import pytest
import scipy.sparse
from helpers import blobs, normal
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import kneighbors_graph

from umapcli.stages.metrics.table import ALIASES, METRICS

N, D = 400, 45
WEIGHTS = np.linspace(0.5, 3, D)
SETS = ["jaccard", "dice", "sokalsneath", "matching", "rogerstanimoto", "sokalmichener", "russellrao", "yule"]
ARGUMENTS = {"minkowski": ["p=3"], "wminkowski": ["p=1.5", f"w={','.join(map(str, WEIGHTS))}"]}


def rows_for(metric):
    if metric == "haversine":
        return np.random.default_rng(0).uniform([-1.5, -3], [1.5, 3], (N, 2))
    values = np.maximum(blobs(N, D, apart=1)[0] - 0.3, 0).astype(np.float64)
    return values > 0 if metric in SETS else np.ceil(values) if metric == "hamming" else values


def true_distances(metric, rows):
    shares = rows / rows.sum(axis=1, keepdims=True)
    special = {
        "manhattan": lambda: cdist(rows, rows, "cityblock"),
        "minkowski": lambda: cdist(rows, rows, "minkowski", p=3),
        "wminkowski": lambda: cdist(rows, rows, "minkowski", p=1.5, w=WEIGHTS),
        "mahalanobis": lambda: cdist(rows, rows, "mahalanobis", VI=np.linalg.inv(np.cov(rows.T))),
        "seuclidean": lambda: cdist(rows, rows, "seuclidean", V=rows.var(axis=0, ddof=1)),
        "spearman": lambda: cdist(rankdata(rows, axis=1), rankdata(rows, axis=1), "correlation"),
        "hellinger": lambda: np.sqrt(np.maximum(1 - np.sqrt(shares) @ np.sqrt(shares).T, 0)),
        "haversine": lambda: haversine_distances(rows),
        "matching": lambda: cdist(rows, rows, "hamming"),
        "sokalmichener": lambda: cdist(rows, rows, "rogerstanimoto"),
    }
    return special.get(metric, lambda: cdist(rows, rows, metric))()


def check(graph, truth, recall):
    indices, distances = graph["knn_indices"][:, 1:], graph["knn_distances"][:, 1:]
    assert (indices >= 0).all()
    assert distances == pytest.approx(np.take_along_axis(truth, indices, axis=1), rel=2e-4, abs=1e-5)
    np.fill_diagonal(truth, np.inf)
    assert (distances <= np.sort(truth, axis=1)[:, 13:14] * (1 + 2e-4) + 1e-6).mean() >= recall


def options_for(metric):
    return ["--metric", metric, *(f"--metric-arg={argument}" for argument in ARGUMENTS.get(metric, []))]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("path", ["exact", "cells", "sparse"])
def test_metric_matches_scipy(cli, monkeypatch, metric, path):
    rows = rows_for(metric)
    if path == "sparse":
        monkeypatch.setattr("umapcli.stages.metrics.fitted.MAX_EXPANDED_BYTES", 0)
        monkeypatch.setattr("umapcli.stages.metrics.fitted.MAX_EXPANSION", 0)
        scipy.sparse.save_npz("rows.npz", scipy.sparse.csr_array(rows))
    graph = cli.graph(
        "rows.npz" if path == "sparse" else rows, *options_for(metric), "--knn", path.replace("sparse", "exact")
    )
    check(graph, true_distances(metric, rows), 0.95 if path == "cells" else 1)


@pytest.mark.parametrize("metric, is_sparse", [*((metric, False) for metric in METRICS), ("cosine", True)])
@pytest.mark.slow
@pytest.mark.xdist_group("pynndescent")
def test_metric_matches_scipy_through_pynndescent(cli, monkeypatch, metric, is_sparse):
    rows = rows_for(metric)
    if is_sparse:
        monkeypatch.setattr("umapcli.stages.metrics.fitted.MAX_EXPANDED_BYTES", 0)
        monkeypatch.setattr("umapcli.stages.metrics.fitted.MAX_EXPANSION", 0)
        scipy.sparse.save_npz("rows.npz", scipy.sparse.csr_array(rows))
    graph = cli.graph("rows.npz" if is_sparse else rows, *options_for(metric), "--knn", "pynndescent")
    check(graph, true_distances(metric, rows), 0.95)


@pytest.mark.parametrize("alias, name", ALIASES.items())
def test_aliases_are_recorded_by_their_metrics_name(cli, alias, name):
    cli.graph(rows_for(name), "--metric", alias)
    assert cli.record("built.npz")["parameters"]["metric"] == name


def test_metric_arguments(cli):
    rows, inverse = rows_for("euclidean"), np.linalg.inv(np.cov(normal(200, D).T)) * 7
    cases = {
        ("mahalanobis", f"VI={cli.save(inverse, 'vi.npy')}"): cdist(rows, rows, "mahalanobis", VI=inverse),
        ("seuclidean", f"sigma={cli.save(WEIGHTS, 'v.npy')}"): cdist(rows, rows, "seuclidean", V=WEIGHTS),
        ("wminkowski", "w=v.npy"): cdist(rows, rows, "minkowski", w=WEIGHTS),
        ("minkowski", "p=inf"): cdist(rows, rows, "chebyshev"),
        ("minkowski", "p=1"): cdist(rows, rows, "cityblock"),
    }
    for (metric, argument), truth in cases.items():
        check(cli.graph(rows, "--metric", metric, "--metric-arg", argument), truth, 1)
    places = rows_for("haversine")
    check(
        cli.graph(np.degrees(places), "--metric", "haversine", "--metric-arg", "degrees=1"),
        haversine_distances(places),
        1,
    )
    assert "degrees=1" in cli.fails("graph", "data.npy", "--metric", "haversine")
    assert "45 values" in cli.fails("graph", cli.save(rows), "--metric", "wminkowski", "--metric-arg", "w=1,2")
    assert "semi-definite" in cli.fails(
        "graph", "data.npy", "--metric=mahalanobis", f"--metric-arg=vinv={cli.save(-inverse, 'n.npy')}"
    )
    assert "negative" in cli.fails("graph", cli.save(-rows), "--metric", "hellinger")


def test_ties_do_not_make_the_first_rows_hubs(cli, knn):
    indegree = np.bincount(cli.graph(np.eye(600), *knn)["knn_indices"][:, 1:].ravel())
    assert indegree.max() < 60


CUSTOM = """
import numpy as np

open("imported", "w").close()

def weighted(x, y, first=1.0):
    return first * abs(x[0] - y[0]) + np.abs(x[1:] - y[1:]).sum()

def broken(x, y):
    return np.nan
"""


@pytest.fixture
def custom(cli):
    (cli.folder / "mine.py").write_text(CUSTOM)
    return "mine.py:weighted"


def test_custom_metric(cli, custom, knn):
    rows = rows_for("euclidean")
    graph = cli.graph(rows, "--metric", custom, "--metric-arg", "first=5", *knn)
    check(graph, cdist(rows, rows, "cityblock", w=np.r_[5, np.ones(D - 1)]), 0.95)
    assert cli.record("built.npz")["parameters"]["metric_source_sha256"] == hashlib.sha256(CUSTOM.encode()).hexdigest()


def test_custom_metric_by_module_name_and_its_errors(cli, custom):
    source = cli.save(rows_for("euclidean"))
    assert cli.process("graph", source, "--metric", "mine:weighted").returncode == 0
    assert "NaN" in cli.fails("graph", source, "--metric", "mine.py:broken", "-o", "g.npz")
    assert "no function" in cli.fails("graph", source, "--metric", "mine.py:absent", code=2)


def test_code_is_loaded_only_when_the_command_line_names_it(cli, custom):
    source = cli.save(rows_for("euclidean"))
    layout = cli.embed(source, "--metric", custom, "--model", "m.npz", "--n-epochs", 20)
    (cli.folder / "imported").unlink()
    (cli.folder / "c.toml").write_text(f'metric = "{custom}"')
    cli("layout", "embedded.graph.npz", "--n-epochs", 5, out="again.npy")
    for command in (
        ("transform", source, "--model", "m.npz"),
        ("evaluate", "embedded.npy", "--data", source),
        ("verify", "embedded.npy.json", "--rerun"),
        ("run", source, "--config", "embedded.npy.json"),
        ("run", source, "--config", "c.toml"),
    ):
        assert "Pass --metric mine.py:weighted" in cli.fails(*command, code=2)
    assert not (cli.folder / "imported").exists()
    assert np.array_equal(
        np.load(cli("transform", source, "--model", "m.npz", "--metric", custom, out="t.npy")), layout
    )
    cli("verify", "embedded.npy.json", "--rerun", "--metric", custom)
    (cli.folder / "mine.py").write_text(CUSTOM + "# edited")
    assert "other code" in cli.fails("transform", source, "--model", "m.npz", "--metric", custom)


def test_precomputed_distances_give_the_same_graph(cli):
    rows = normal(300, 6)
    cli.graph(rows)
    expected = scipy.sparse.load_npz("built.npz")
    scipy.sparse.save_npz("sparse.npz", kneighbors_graph(rows, 20, mode="distance"))
    for source in (cli.save(cdist(rows, rows), "dense.npy"), "sparse.npz"):
        cli.graph(source, "--metric", "precomputed")
        assert abs(scipy.sparse.load_npz("built.npz") - expected).max() < 1e-4
    assert "square" in cli.fails("run", "data.npy", "--metric", "precomputed")
    assert "not similarities" in cli.fails("run", cli.save(np.exp(-cdist(rows, rows))), "--metric", "precomputed")


@pytest.mark.parametrize("first, last, padding", [(0, 30, 0), (1, 30, 0), (1, 15, 0), (0, 15, 5)])
def test_neighbour_lists_of_any_length_give_the_same_layout(cli, first, last, padding):
    graph = cli.graph(normal(300, 6), "-k", 30)

    def embed(first, last, padding):
        indices, distances = (graph[f"knn_{name}"][:, first:last] for name in ("indices", "distances"))
        pad = [(0, 0), (0, padding)]
        np.savez(
            "lists.npz",
            indices=np.pad(indices, pad, constant_values=-1),
            distances=np.pad(distances, pad, constant_values=np.nan),
        )
        return cli.embed("lists.npz", "--metric", "precomputed")

    assert np.array_equal(embed(first, last, padding), embed(0, 15, 0))
    assert "Pass -k 15" in cli.fails("run", "lists.npz", "--metric", "precomputed", "-k", 16)
    assert "--metric precomputed" in cli.fails("run", "lists.npz")


def test_bad_neighbour_lists_are_refused(cli):
    np.savez("lists.npz", indices=np.arange(40).reshape(10, 4), distances=np.ones((10, 4)))
    assert "from 0 to 9" in cli.fails("run", "lists.npz", "--metric", "precomputed", "-k", 3)


def test_a_graph_serves_any_smaller_k(cli, monkeypatch):
    rows = normal(300, 6)[np.arange(320) % 300]
    direct = cli.embed(rows, "-k", 8, "--metric", "cosine", "--seed", 3)
    wide = cli("graph", "data.npy", "-k", 30, "--metric", "cosine", "--seed", 3, out="wide.npz")
    monkeypatch.setattr("umapcli.stages.neighbors.plan_search", None)
    assert np.array_equal(cli.embed(wide, "-k", 8), direct)
    assert {"metric": "cosine", "n_neighbors": 8}.items() <= cli.record()["parameters"].items()
    assert "k=30" in cli.fails("graph", wide, "-k", 31)
    assert "--metric" in cli.fails("graph", wide, "--metric", "manhattan", code=2)
