"""Every metric against scipy or its definition, on every search; Mahalanobis on hard columns; custom metrics."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from helpers import blobs, normal
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.metrics.pairwise import haversine_distances

from umapcli.stages.metrics.fitted import MetricSpec, fit_metric
from umapcli.stages.metrics.table import ALIASES, METRICS

N_ROWS = 400
N_COLUMNS = 45
N_OTHERS = 14
WEIGHTS = np.linspace(0.5, 3, N_COLUMNS)
ARGUMENTS = {"minkowski": ["p=3"], "wminkowski": ["p=1.5", f"w={','.join(map(str, WEIGHTS))}"]}
APPROXIMATE_RECALL = 0.95


def rows_for(metric):
    domain = METRICS[metric].domain
    if domain == "places":
        return np.random.default_rng(0).uniform([-1.5, -3], [1.5, 3], (N_ROWS, 2))
    values = np.maximum(blobs(N_ROWS, N_COLUMNS, apart=1)[0] - 0.3, 0).astype(np.float64)
    if domain == "sets":
        return values > 0
    return np.ceil(values) if domain == "codes" else values


def true_distances(metric, rows):
    shares = rows / rows.sum(axis=1, keepdims=True)
    special = {
        "manhattan": lambda: cdist(rows, rows, "cityblock"),
        "minkowski": lambda: cdist(rows, rows, "minkowski", p=3),
        "wminkowski": lambda: cdist(rows, rows, "minkowski", p=1.5, w=WEIGHTS),
        "mahalanobis": lambda: mahalanobis_of(rows),
        "seuclidean": lambda: cdist(rows, rows, "seuclidean", V=rows.var(axis=0, ddof=1)),
        "spearman": lambda: cdist(rankdata(rows, axis=1), rankdata(rows, axis=1), "correlation"),
        "hellinger": lambda: np.sqrt(np.maximum(1 - np.sqrt(shares) @ np.sqrt(shares).T, 0)),
        "haversine": lambda: haversine_distances(rows),
        "matching": lambda: cdist(rows, rows, "hamming"),
        "sokalmichener": lambda: cdist(rows, rows, "rogerstanimoto"),
    }
    return special.get(metric, lambda: cdist(rows, rows, metric))()


def mahalanobis_of(independent):
    return cdist(independent, independent, "mahalanobis", VI=np.linalg.inv(np.cov(independent.T)))


def assert_neighbors(graph, truth, recall=1, tolerance=2e-4):
    """The distances are the true ones, and that share of them is among the nearest."""
    indices = graph["knn_indices"][:, 1:]
    distances = graph["knn_distances"][:, 1:]
    assert (indices >= 0).all()
    np.testing.assert_allclose(distances, np.take_along_axis(truth, indices, axis=1), rtol=tolerance, atol=1e-5)
    np.fill_diagonal(truth, np.inf)
    radii = np.sort(truth, axis=1)[:, N_OTHERS - 1, None]
    assert (distances <= radii * (1 + tolerance) + 1e-6).mean() >= recall


def options_for(metric):
    return ["--metric", metric, *(f"--metric-arg={argument}" for argument in ARGUMENTS.get(metric, []))]


@pytest.fixture
def kept_sparse(cli, monkeypatch):
    """Saves rows as a sparse matrix that is not expanded, small as it is."""
    monkeypatch.setattr("umapcli.stages.metrics.fitted.MAX_EXPANDED_BYTES", 0)
    monkeypatch.setattr("umapcli.stages.metrics.fitted.MAX_EXPANSION", 0)

    def save(rows):
        scipy.sparse.save_npz("rows.npz", scipy.sparse.csr_array(rows))
        return "rows.npz"

    return save


@pytest.mark.parametrize("metric", METRICS)
def test_metric_matches_scipy(cli, metric, knn):
    rows = rows_for(metric)
    graph = cli.graph(rows, *options_for(metric), *knn)
    assert_neighbors(graph, true_distances(metric, rows), APPROXIMATE_RECALL if "cells" in knn else 1)


@pytest.mark.parametrize("metric", METRICS)
def test_metric_matches_scipy_on_sparse_rows(cli, kept_sparse, metric):
    rows = rows_for(metric)
    assert_neighbors(cli.graph(kept_sparse(rows), *options_for(metric)), true_distances(metric, rows))


# Each of pynndescent's metrics takes long to compile, so one of ours stands for all that use it.
@pytest.mark.slow
@pytest.mark.parametrize("metric", {entry.in_pynndescent: name for name, entry in METRICS.items()}.values())
def test_metric_matches_scipy_through_pynndescent(cli, metric):
    rows = rows_for(metric)
    graph = cli.graph(rows, *options_for(metric), "--knn", "pynndescent")
    assert_neighbors(graph, true_distances(metric, rows), APPROXIMATE_RECALL)


@pytest.mark.slow
def test_sparse_rows_match_scipy_through_pynndescent(cli, kept_sparse):
    rows = rows_for("cosine")
    graph = cli.graph(kept_sparse(rows), "--metric", "cosine", "--knn", "pynndescent")
    assert_neighbors(graph, true_distances("cosine", rows), APPROXIMATE_RECALL)


@pytest.mark.parametrize("alias, name", ALIASES.items())
def test_aliases_are_recorded_by_their_metrics_name(cli, alias, name):
    cli.graph(rows_for(name), "--metric", alias)
    assert cli.record("built.npz")["parameters"]["metric"] == name


@pytest.mark.parametrize(
    "metric, argument, in_scipy",
    [
        ("seuclidean", "sigma=weights.npy", {"metric": "seuclidean", "V": WEIGHTS}),
        ("wminkowski", "w=weights.npy", {"metric": "minkowski", "w": WEIGHTS}),
        ("wminkowski", "p=3", {"metric": "minkowski", "p": 3}),
        ("minkowski", "p=inf", {"metric": "chebyshev"}),
        ("minkowski", "p=1", {"metric": "cityblock"}),
    ],
)
def test_metric_arguments(cli, metric, argument, in_scipy):
    rows = rows_for(metric)
    cli.save(WEIGHTS, "weights.npy")
    assert_neighbors(cli.graph(rows, "--metric", metric, "--metric-arg", argument), cdist(rows, rows, **in_scipy))


def test_weights_must_be_one_for_each_column(cli):
    source = cli.save(rows_for("wminkowski"))
    assert "45 values" in cli.fails("graph", source, "--metric", "wminkowski", "--metric-arg", "w=1,2")


def test_ties_do_not_make_the_first_rows_hubs(cli, knn):
    indegree = np.bincount(cli.graph(np.eye(600), *knn)["knn_indices"][:, 1:].ravel())
    assert indegree.max() < 60


def mixed(free, n_columns=40):
    return free @ np.random.default_rng(1).normal(size=(free.shape[1], n_columns))


def with_total(free):
    shares = (np.column_stack([free, -free.sum(axis=1)]) / 100 + 1 / 7).astype(np.float32)
    return np.column_stack([shares, shares.sum(axis=1)])


# Each adds columns that say nothing new, or changes their units, so the distances stay those of the free columns.
DISGUISES = {
    "mixed": mixed,
    "mixed in float32": lambda free: mixed(free).astype(np.float32),
    "offset in float32": lambda free: (mixed(free) + 1000).astype(np.float32),
    "offset in float64": lambda free: mixed(free) + 1e9,
    "repeated": lambda free: np.tile(free, 2),
    "constant": lambda free: np.column_stack([np.full(len(free), 0.1), free, np.zeros(len(free))]),
    "shares and their total": with_total,
    "scales": lambda free: free * np.logspace(-15, 15, free.shape[1]),
    "mixed scales": lambda free: (mixed(free) * np.logspace(-8, 8, 40)).astype(np.float32),
    "nearly repeated": lambda free: np.column_stack([free[:, 0], free[:, :1] + 1e-3 * free[:, 1:]]),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_mahalanobis_sees_through_dependent_columns(cli, disguise):
    free = np.random.default_rng(0).normal(size=(300, 6))
    graph = cli.graph(DISGUISES[disguise](free), "--metric", "mahalanobis")
    assert_neighbors(graph, mahalanobis_of(free), tolerance=3e-3)


def test_mahalanobis_with_more_columns_than_rows(cli):
    free = np.random.default_rng(0).normal(size=(60, 6))
    assert_neighbors(cli.graph(mixed(free, 200), "--metric", "mahalanobis"), mahalanobis_of(free))
    assert "equally far" not in cli.last.err

    rows = normal(60, 200).astype(np.float64)
    truth = cdist(rows, rows, "mahalanobis", VI=np.linalg.pinv(np.cov(rows.T), hermitian=True, rcond=1e-10))
    assert_neighbors(cli.graph(rows, "--metric", "mahalanobis"), truth)
    assert "equally far" in cli.last.err


def test_mahalanobis_measures_rows_outside_the_span_by_the_pseudo_inverse():
    rows = mixed(np.random.default_rng(0).normal(size=(300, 6)))
    new_rows = normal(20, 40).astype(np.float64)
    whitened = fit_metric(rows, MetricSpec("mahalanobis", {})).transform(new_rows)
    truth = cdist(new_rows, new_rows, "mahalanobis", VI=np.linalg.pinv(np.cov(rows.T), rcond=1e-10))
    np.testing.assert_allclose(cdist(whitened, whitened), truth, rtol=1e-4)


def test_mahalanobis_refuses_scales_that_float32_cannot_hold_together(cli):
    rows = normal(50, 2) * np.array([1e-20, 1e20])
    assert "Rescale" in cli.fails("graph", cli.save(rows), "--metric", "mahalanobis")


def test_mahalanobis_of_equal_rows_is_finite(cli):
    assert np.isfinite(cli.embed(np.full((30, 4), 0.1), "--metric", "mahalanobis")).all()


@pytest.mark.parametrize("rank", [N_COLUMNS, 7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mahalanobis_with_a_given_inverse(cli, rank, dtype):
    units = np.logspace(-3, 3, N_COLUMNS)
    rows = rows_for("mahalanobis")
    inverse = np.linalg.pinv(np.cov(mixed(normal(200, rank), N_COLUMNS).T), rcond=1e-12)
    cli.save((inverse / np.outer(units, units)).astype(dtype), "inverse.npy")
    graph = cli.graph(rows * units, "--metric", "mahalanobis", "--metric-arg", "VI=inverse.npy")
    assert_neighbors(graph, cdist(rows, rows, "mahalanobis", VI=inverse), tolerance=2e-3)


def test_a_given_inverse_must_be_one(cli):
    arguments = ("graph", cli.save(normal(50, 2)), "--metric", "mahalanobis", "--metric-arg")
    assert "semi-definite" in cli.fails(*arguments, "vinv=-1,0,0,-1")
    assert "semi-definite" in cli.fails(*arguments, "vinv=1,2,2,1")
    assert "semi-definite" in cli.fails(*arguments, "vinv=0,1,1,0")
    assert "2 x 2" in cli.fails(*arguments, "vinv=1,0,1")


def test_mahalanobis_refuses_too_many_columns(cli):
    assert "4096" in cli.follow("graph", cli.save(normal(80, 4097)), "--metric", "mahalanobis")


CUSTOM_SOURCE = """
import numba
import numpy as np

open("imported", "w").close()

@numba.njit
def gap(x, y):
    return abs(x - y)

def weighted(x, y, first=1.0):
    return first * gap(x[0], y[0]) + np.abs(x[1:] - y[1:]).sum()

def broken(x, y):
    return np.nan
"""


@pytest.fixture
def custom(cli):
    Path("mine.py").write_text(CUSTOM_SOURCE)
    return "mine.py:weighted"


@pytest.mark.parametrize("search", ["exact", "cells", pytest.param("pynndescent", marks=pytest.mark.slow)])
def test_custom_metric(cli, custom, search):
    rows = rows_for("euclidean")
    graph = cli.graph(rows, "--metric", custom, "--metric-arg", "first=5", "--knn", search)
    truth = cdist(rows, rows, "cityblock", w=np.r_[5, np.ones(N_COLUMNS - 1)])
    assert_neighbors(graph, truth, APPROXIMATE_RECALL)
    recorded = cli.record("built.npz")["parameters"]["metric_source_sha256"]
    assert recorded == hashlib.sha256(CUSTOM_SOURCE.encode()).hexdigest()


def test_a_custom_metric_may_be_annotated_with_names_that_only_a_type_checker_has(cli):
    Path("typed.py").write_text(
        "import numpy as np\ndef gap(x: Row, y: Row) -> float:\n    return np.abs(x - y).sum()\n"
    )
    rows = rows_for("euclidean")
    graph = cli.graph(rows, "--metric", "typed.py:gap", "--knn", "exact")
    assert_neighbors(graph, cdist(rows, rows, "cityblock"), APPROXIMATE_RECALL)


@pytest.mark.slow
def test_custom_metric_by_module_name(cli, custom):
    assert cli.process("graph", cli.save(rows_for("euclidean")), "--metric", "mine:weighted").returncode == 0


def test_faults_of_a_custom_metric(cli, custom):
    source = cli.save(rows_for("euclidean"))
    Path("imported").touch()
    assert "NaN" in cli.fails("graph", source, "--metric", "mine.py:broken")
    assert "no function" in cli.fails("graph", source, "--metric", "mine.py:absent", code=2)


def test_code_is_loaded_only_when_the_command_line_names_it(cli, custom):
    source = cli.save(rows_for("euclidean"))
    layout = cli.embed(source, "--metric", custom, "--model", "m.npz", "--n-epochs", 20)
    Path("imported").unlink()
    Path("c.toml").write_text(f'metric = "{custom}"')
    cli("layout", "embedded.graph.npz", "--n-epochs", 5, out="again.npy")
    for command in (
        ("transform", source, "--model", "m.npz"),
        ("evaluate", "embedded.npy", "--data", source),
        ("verify", "embedded.npy.json", "--rerun"),
        ("run", source, "--config", "embedded.npy.json"),
        ("run", source, "--config", "c.toml"),
    ):
        assert "Pass --metric mine.py:weighted" in cli.fails(*command, code=2)
    assert not Path("imported").exists()

    placed = cli("transform", source, "--model", "m.npz", "--metric", custom, out="placed.npy")
    assert np.array_equal(np.load(placed), layout)
    cli("verify", "embedded.npy.json", "--rerun", "--metric", custom)
    Path("mine.py").write_text(CUSTOM_SOURCE + "# edited")
    assert "other code" in cli.fails("transform", source, "--model", "m.npz", "--metric", custom)
