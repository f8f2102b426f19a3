"""The search on very wide sparse rows, and pynndescent's process."""

import os
import shutil
import tracemalloc
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from helpers import blobs, label_agreement, nearest, overlap
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import HashingVectorizer

import umapcli
from umapcli.stages.metrics.fitted import MetricSpec, fit_metric
from umapcli.stages.metrics.table import METRICS
from umapcli.stages.neighbors import nndescent
from umapcli.stages.neighbors.cells import Cells, build_index
from umapcli.stages.neighbors.finder import best_of

WIDEST = 1 << 26
N_USED = 120
# A byte for each of the widest matrix's columns would exceed this.
MAX_TRACED_BYTES = 48 << 20
SPARSE_METRICS = [name for name, definition in METRICS.items() if not definition.needs_dense]


def narrow_rows(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.random((n_rows, N_USED)) * (rng.random((n_rows, N_USED)) < 0.3)).astype(np.float32)


def widened(rows, n_columns=WIDEST):
    narrow = scipy.sparse.csr_array(rows)
    indices = narrow.indices * (n_columns // N_USED)
    return scipy.sparse.csr_array((narrow.data, indices, narrow.indptr), (len(rows), n_columns))


def save(matrix, name="wide.npz"):
    scipy.sparse.save_npz(name, matrix)
    return name


def peak_bytes_of(action):
    action()  # loads the libraries and kernels
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_memory_follows_the_stored_values(cli, metric):
    source = save(widened(narrow_rows(60)))
    assert peak_bytes_of(lambda: cli("graph", source, "--metric", metric, "--force")) < MAX_TRACED_BYTES


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean", "jaccard"])
def test_a_model_of_the_widest_rows_gives_them_their_places(cli, metric):
    source = save(widened(narrow_rows(100)))
    layout = cli.embed(source, "--metric", metric, "--model", "model.npz", "--n-epochs", 10)
    assert Path("model.npz").stat().st_size < 1 << 20
    assert np.array_equal(np.load(cli("transform", source, "--model", "model.npz", out="placed.npy")), layout)


@pytest.mark.parametrize(
    "metric", ["euclidean", "seuclidean", "chebyshev", "cosine", "canberra", "braycurtis", "jensenshannon", "jaccard"]
)
def test_new_rows_may_use_columns_that_training_lacked(metric):
    training = narrow_rows(100)
    training[:, ::3] = 0
    new_rows = narrow_rows(20, seed=1)
    fitted = fit_metric(widened(training), MetricSpec(metric, {}))
    points = fitted.points(fitted.transform(widened(training)))
    queries = fitted.transform(widened(new_rows))
    salts = np.zeros(len(new_rows), np.int32)
    index = build_index(points, Cells.of_runs(np.arange(len(training), dtype=np.int32)))
    rows = np.arange(len(new_rows), dtype=np.int32)
    found = best_of(points, queries, rows, salts, index.shortlist(queries, rows, salts, 6).rows(), 5)

    if metric == "jaccard":
        truth = cdist(new_rows > 0, training > 0, metric)
    elif metric == "seuclidean":
        variances = training.var(axis=0, ddof=1)
        truth = cdist(new_rows, training, metric, V=np.where(variances > 0, variances, np.inf))
    else:
        truth = cdist(new_rows, training, metric)
    np.testing.assert_allclose(fitted.distances(found.scores), np.sort(truth)[:, :5], rtol=1e-4)


def test_wide_rows_that_share_a_few_bits_are_neighbours_under_russellrao(cli):
    bits = narrow_rows(100) > 0
    graph = cli.graph(save(widened(bits, 1 << 24)), "--metric", "russellrao")
    shared = bits.astype(int) @ bits.T * ~np.eye(len(bits), dtype=bool)
    assert np.array_equal((1 - graph["knn_distances"][:, 1]) * (1 << 24), shared.max(axis=1))


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
def test_hashed_texts_fall_into_their_topics(cli, metric):
    rng = np.random.default_rng(0)
    topics = np.arange(200) % 4
    texts = [" ".join(f"word{word}" for word in 60 * topic + rng.integers(100, size=25)) for topic in topics]
    source = save(HashingVectorizer().transform(texts))
    assert label_agreement(cli.embed(source, "--metric", metric), topics) > 0.95


def test_evaluating_the_widest_rows_follows_the_stored_values(cli):
    source = save(widened(narrow_rows(100)))
    cli.embed(source, "--metric", "cosine", "--n-epochs", 10)
    assert peak_bytes_of(lambda: cli("evaluate", "embedded.npy", "--data", source)) < MAX_TRACED_BYTES


def test_wide_rows_refuse_what_needs_them_dense(cli):
    source = save(widened(narrow_rows(100)))
    assert "dense rows" in cli.follow("graph", source, "--metric", "spearman", "--max-memory", "2G")
    assert "dense rows" in cli.follow("graph", source, "--knn", "cells")


def test_a_failure_of_pynndescent_is_reported(cli, monkeypatch):
    Path("failing.py").write_text("raise RuntimeError('no luck')")
    monkeypatch.setattr(nndescent, "WORKER", Path("failing.py"))
    assert "no luck" in cli.follow("graph", cli.save(blobs(5000)[0]), "--knn", "pynndescent")


@pytest.mark.slow
def test_pynndescent_gives_the_same_graph_under_any_threads(cli, monkeypatch):
    rows = blobs(3000, 40, apart=0.3)[0]
    environment = dict(os.environ)
    expected = umapcli.embed(rows, knn="pynndescent", threads=1, n_epochs=1).graph
    assert dict(os.environ) == environment
    for layer in ("default", "workqueue"):
        monkeypatch.setenv("NUMBA_THREADING_LAYER", layer)
        graph = umapcli.embed(rows, knn="pynndescent", threads=3, n_epochs=1).graph
        assert (graph != expected).nnz == 0


@pytest.mark.slow
def test_pynndescent_takes_a_function_from_python():
    rows = blobs(400)[0]

    def squared(x, y):
        return np.square(x - y).sum()

    graph = umapcli.embed(rows, metric=squared, knn="pynndescent", n_epochs=1).graph
    assert overlap(nearest(rows, 1), graph.toarray().argsort(axis=1)[:, -14:]) > 0.95


@pytest.mark.slow
def test_pynndescent_needs_no_home_and_no_writable_install(cli, monkeypatch):
    """A file in the place of __pycache__ stops even root from caching there."""
    install = cli.folder / "install" / "pynndescent"
    shutil.copytree(Path(find_spec("pynndescent").origin).parent, install, ignore=shutil.ignore_patterns("__pycache__"))
    (install / "__pycache__").touch()
    for name in ("XDG_CACHE_HOME", "UMAPCLI_CACHE_DIR", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    environment = {"PYTHONPATH": str(install.parent), "HOME": os.devnull, "TMPDIR": str(cli.folder)}
    done = cli.process("graph", cli.save(blobs(400)[0]), "--knn", "pynndescent", env=environment)
    assert done.returncode == 0, done.stderr
    assert list(cli.folder.glob("umapcli-cache-*/pynndescent/*/*.nbi"))
