"""Starting coordinates, against scipy and scikit-learn."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.csgraph
import scipy.sparse.linalg
from helpers import blobs, label_agreement, normal
from sklearn.decomposition import PCA


def start_of_graph(cli, *options):
    return np.load(cli("init", "built.npz", *options, out="start.npy"))


@pytest.mark.parametrize("n_rows, n_components", [(12, 2), (1797, 2), (1797, 5), (600, 20)])
def test_spectral_start_spans_scipys_eigenvectors(cli, digits, n_rows, n_components):
    pixels, _ = digits
    cli.graph(pixels[:n_rows], "-k", 30)
    start = start_of_graph(cli, "--n-components", n_components)
    laplacian = scipy.sparse.csgraph.laplacian(scipy.sparse.load_npz("built.npz").toarray(), normed=True)
    _, vectors = scipy.linalg.eigh(laplacian, subset_by_index=(1, n_components))
    assert np.cos(scipy.linalg.subspace_angles(start, vectors)).min() > 0.999


def test_the_start_of_a_large_graph_spans_scipys_eigenvectors(cli):
    cli.graph(normal(60_000, 6) * [4, 2.5, 1, 1, 1, 1])
    laplacian = scipy.sparse.csgraph.laplacian(scipy.sparse.load_npz("built.npz").astype(float), normed=True)
    walk = scipy.sparse.eye(60_000) - laplacian
    _, vectors = scipy.sparse.linalg.eigsh(walk, k=4, which="LA", tol=1e-6, v0=np.ones(60_000))
    assert np.cos(scipy.linalg.subspace_angles(start_of_graph(cli), vectors[:, :3])).min() > 0.99
    assert "did not converge" not in cli.last.err


def test_components_start_without_overlap(cli):
    data, labels = blobs(1600, centres=20, apart=50)
    cli.graph(data)
    assert label_agreement(start_of_graph(cli), labels, k=3) > 0.99


def test_pca_start_is_the_principal_components(cli, digits):
    pixels, _ = digits
    cli.graph(pixels)
    start = start_of_graph(cli, "--init", "pca", "--data", "data.npy")
    for ours, theirs in zip(start.T, PCA(2).fit_transform(pixels).T, strict=True):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) > 0.9999
