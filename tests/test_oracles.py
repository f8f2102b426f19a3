"""The mathematics, against umap-learn, scipy and scikit-learn."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.csgraph
from helpers import blobs, label_agreement, nearest, normal, overlap
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness

from umapcli.numerics import elementary, linalg, pca
from umapcli.numerics.jit import F32, F32x2, Kernel
from umapcli.numerics.jit.lanes import load, store
from umapcli.stages.layout import curve, forces
from umapcli.stages.layout.forces import Curve


def reference_graph(data, n_neighbors=15, **parameters):
    import umap

    return umap.UMAP(n_neighbors, transform_mode="graph", compatibility_layout=True, **parameters).fit(data).graph_


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"metric": "cosine"},
        {"metric": "correlation", "n_neighbors": 40},
        {"local_connectivity": 2.5},
        {"local_connectivity": 0.5, "set_op_mix_ratio": 0.3},
        {"set_op_mix_ratio": 0.0},
    ],
)
@pytest.mark.xdist_group("umap")
def test_graph_equals_umap_learns(cli, digits, parameters):
    data = digits[0][:500] + 0.01 * normal(500, 64)  # without ties, which the two break differently
    cli.graph(data, *(f"--{name.replace('_', '-')}={value}" for name, value in parameters.items()))
    assert abs(scipy.sparse.load_npz("built.npz") - reference_graph(data, **parameters)).max() < 1e-3


@pytest.mark.parametrize("weight", [0.2, 0.5, 0.9])
@pytest.mark.xdist_group("umap")
def test_supervised_graph_equals_umap_learns(cli, digits, weight):
    import umap

    data, values = digits[0][:500] + 0.01 * normal(500, 64), normal(500, 1, seed=1)
    labels = np.where(np.arange(500) % 5, digits[1][:500], -1)
    model = umap.UMAP(target_weight=weight, transform_mode="graph", compatibility_layout=True)
    mixed = umap.umap_.general_simplicial_set_intersection(reference_graph(data), reference_graph(values), weight)
    for target, expected in (
        (labels, model.fit(data, labels).graph_),
        (values, umap.umap_.reset_local_connectivity(mixed)),
    ):
        cli.graph(data, "--target", cli.save(target, "y.npy"), "--target-weight", weight)
        assert abs(scipy.sparse.load_npz("built.npz") - expected).max() < 1e-3


@pytest.mark.parametrize("min_dist, spread", [(0.1, 1), (0, 1), (0.5, 1), (1, 1), (0.3, 2.5), (0.05, 0.5)])
@pytest.mark.xdist_group("umap")
def test_a_and_b_match_umap_learns(min_dist, spread):
    from umap.umap_ import find_ab_params

    fitted = curve.in_layout_units(curve.unit_curve(min_dist, spread), spread)
    assert fitted == pytest.approx(find_ab_params(spread, min_dist), rel=1e-3)


@pytest.mark.parametrize("n_rows, n_components", [(12, 2), (1797, 2), (1797, 5), (600, 20)])
def test_spectral_start_spans_scipys_eigenvectors(cli, digits, n_rows, n_components):
    cli.graph(digits[0][:n_rows], "-k", 30)
    start = np.load(cli("init", "built.npz", "--n-components", n_components, out="start.npy"))
    laplacian = scipy.sparse.csgraph.laplacian(scipy.sparse.load_npz("built.npz").toarray(), normed=True)
    vectors = scipy.linalg.eigh(laplacian)[1][:, 1 : n_components + 1]
    assert np.cos(scipy.linalg.subspace_angles(start, vectors)).min() > 0.999


def test_pca_start_is_the_principal_components(cli, digits):
    cli.graph(digits[0])
    start = np.load(cli("init", "built.npz", "--init", "pca", "--data", "data.npy", out="start.npy"))
    for ours, theirs in zip(start.T, PCA(2).fit_transform(digits[0]).T, strict=True):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) > 0.9999


def _evaluate_forces(squares: F32, fitted: Curve, core: float, out: F32x2) -> None:
    for at in range(0, len(squares), 16):
        square = load(squares, at, 16) + forces.MIN_SQUARE
        store(out, at, forces.attraction(square, fitted))
        store(out, len(squares) + at, forces.repulsion(square, fitted, core))


@pytest.fixture(scope="module")
def force_terms():
    """The layout kernel's own two terms, as forces along the line between two points: positive pushes apart."""
    kernel = Kernel(_evaluate_forces)

    def terms(radii, fitted, core=0.0):
        out = np.empty((2, len(radii)), np.float32)
        kernel(np.square(radii).astype(np.float32), fitted, core, out)
        return out * radii

    return terms


@pytest.mark.parametrize("min_dist", [0, 0.1, 0.5, 1])
def test_forces_are_the_gradient_of_the_cross_entropy(force_terms, min_dist):
    fitted, radii = curve.unit_curve(min_dist, 1), np.geomspace(0.01, 100, 160)

    def similarity(r):
        return 1 / (1 + fitted.a * r ** (2 * fitted.b))

    def downhill(loss):
        return -(loss(similarity(radii * 1.0001)) - loss(similarity(radii * 0.9999))) / (radii * 0.0002)

    pull, push = force_terms(radii, fitted)
    assert pull == pytest.approx(downhill(lambda q: -np.log(q)), rel=0.01)
    assert push == pytest.approx(downhill(lambda q: -np.log1p(-q)), rel=0.01)
    for p in (0.05, 0.5, 0.95):
        net, excess = p * pull + (1 - p) * push, p - similarity(radii)
        assert (net[excess > 0.01] < 0).all() and (net[excess < -0.01] > 0).all()
    assert np.isfinite(force_terms(np.zeros(16), fitted)).all()
    assert np.isfinite(force_terms(np.zeros(16), fitted, core=0.01)).all()


def test_digits_make_a_good_picture(cli, digits):
    data, labels = digits
    layout = cli.embed(data)
    assert trustworthiness(data, layout, n_neighbors=15) > 0.986
    assert overlap(nearest(layout), nearest(data)) > 0.54
    assert label_agreement(layout, labels) > 0.97
    losses = [point["loss"] for point in cli.record()["diagnostics"]["loss"]]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize("search", ["cells", "pynndescent"])
@pytest.mark.xdist_group("pynndescent")
def test_recorded_recall_is_the_true_one(cli, search):
    data = blobs(6000, 20, apart=1)[0]
    found = cli.graph(data, "--knn", search, "--recall", 0.8)["knn_indices"][:, 1:]
    true = overlap(found, nearest(data, 14))
    assert true >= 0.8
    assert cli.record("built.npz")["diagnostics"]["knn_recall"] == pytest.approx(true, abs=0.02)


def test_falling_short_of_the_recall_is_said_and_recorded(cli, monkeypatch):
    monkeypatch.setattr("umapcli.stages.neighbors.cells.MIN_CANDIDATE_CAP", 300)
    monkeypatch.setattr("umapcli.stages.neighbors.cells.MAX_WORDS_PER_ROW", 0)
    cli.graph(normal(5000, 60), "--knn", "cells")
    diagnostics = cli.record("built.npz")["diagnostics"]
    assert diagnostics["knn_recall"] < 0.95
    assert "short of 0.95" in cli.last.err and "short of 0.95" in diagnostics["warnings"][0]


def test_two_levels_of_cells_reach_the_recall(cli, monkeypatch):
    monkeypatch.setattr("umapcli.stages.neighbors.cells.MAX_FLAT_CENTRES", 40)
    data = blobs(30_000, 6, centres=20, apart=3)[0]
    assert overlap(cli.graph(data)["knn_indices"][:, 1:], nearest(data, 14)) > 0.95


@given(st.integers(2, 300), st.integers(1, 40), st.integers(0, 99))
def test_products_match_numpy_and_ignore_the_storage(n, d, seed):
    matrix, right = normal(n, d, seed) * (normal(n, d, seed + 1) > 0), normal(d, 19, seed)
    product, stored = linalg.multiply(matrix, right), scipy.sparse.csr_array(matrix)
    assert product == pytest.approx(matrix @ right, abs=1e-4)
    assert linalg.multiply_transposed(matrix, product) == pytest.approx(matrix.T @ product, rel=1e-3, abs=1e-2)
    assert np.array_equal(linalg.multiply(stored, right), product)
    assert np.array_equal(linalg.multiply_transposed(stored, product), linalg.multiply_transposed(matrix, product))


@given(st.integers(1, 30), st.integers(0, 99))
def test_eigenvalues_match_lapack(size, seed):
    matrix = normal(size, size, seed).astype(float)
    values, vectors = linalg.eigen(matrix := matrix + matrix.T)
    assert values == pytest.approx(np.linalg.eigvalsh(matrix))
    assert matrix @ vectors == pytest.approx(vectors * values, abs=1e-9)


def test_principal_components_match_scikit_learns(digits):
    scores = pca.fit(digits[0], 20, pca.column_means(digits[0])).apply(digits[0])
    assert scores.var(axis=0, ddof=1) == pytest.approx(PCA(20).fit(digits[0]).explained_variance_, rel=1e-3)


def test_logarithm_has_float32_precision():
    values = np.geomspace(1e-30, 1e30, 5001).astype(np.float32)
    assert elementary.log(values) == pytest.approx(np.log(values.astype(float)), rel=3e-7, abs=2e-7)
