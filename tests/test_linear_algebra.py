"""Our own products, eigenvectors, principal components and logarithm, against numpy and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
from helpers import normal
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from umapcli.numerics import elementary, linalg, pca

SEEDS = st.integers(0, 99)


@given(n_rows=st.integers(2, 300), n_columns=st.integers(1, 40), seed=SEEDS)
def test_products_match_numpy_and_ignore_the_storage(n_rows, n_columns, seed):
    is_stored = normal(n_rows, n_columns, seed + 1) > 0
    dense = normal(n_rows, n_columns, seed) * is_stored
    sparse = scipy.sparse.csr_array(dense)
    right = normal(n_columns, 19, seed)

    product = linalg.multiply(dense, right)
    assert np.allclose(product, dense @ right, rtol=0, atol=1e-4)
    assert np.array_equal(linalg.multiply(sparse, right), product)

    transposed_product = linalg.multiply_transposed(dense, product)
    assert transposed_product == pytest.approx(dense.T @ product, rel=1e-3, abs=1e-2)
    assert np.array_equal(linalg.multiply_transposed(sparse, product), transposed_product)


@given(size=st.integers(1, 30), seed=SEEDS)
def test_eigenvalues_match_lapack(size, seed):
    half = normal(size, size, seed).astype(float)
    symmetric = half + half.T
    values, vectors = linalg.eigen(symmetric)
    assert values == pytest.approx(np.linalg.eigvalsh(symmetric))
    assert symmetric @ vectors == pytest.approx(vectors * values, abs=1e-9)


def test_principal_components_match_scikit_learns(digits):
    pixels, _ = digits
    scores = pca.fit(pixels, 20, pca.column_means(pixels)).apply(pixels)
    assert scores.var(axis=0, ddof=1) == pytest.approx(PCA(20).fit(pixels).explained_variance_, rel=1e-3)


def test_logarithm_has_float32_precision():
    values = np.geomspace(1e-30, 1e30, 5001).astype(np.float32)
    assert elementary.log(values) == pytest.approx(np.log(values.astype(float)), rel=3e-7, abs=2e-7)
