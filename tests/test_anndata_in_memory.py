"""An AnnData object gives what its file gives, and gets the same keys."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from cells import N_CELLS, QUICK, TYPES, annotated, counts, write_cells
from helpers import normal

import umapcli

pytestmark = pytest.mark.filterwarnings("ignore")


def untidy(matrix):
    """CSR with its rows in reverse order of columns, and a stored zero."""
    backwards = scipy.sparse.csr_matrix(matrix[:, ::-1] + (np.arange(matrix.size) == 0).reshape(matrix.shape))
    backwards.data[0] = matrix[0, -1]
    return scipy.sparse.csr_matrix((backwards.data, matrix.shape[1] - 1 - backwards.indices, backwards.indptr))


@pytest.mark.parametrize("store", [np.asfortranarray, scipy.sparse.csr_matrix, scipy.sparse.csc_array, untidy])
@pytest.mark.parametrize("form", ["whole", "view", "backed"])
def test_an_object_gives_the_bytes_of_its_file(cli, store, form):
    matrix = store(counts())
    expected = cli.embed(write_cells(matrix), *QUICK)
    data = annotated(matrix)
    if form == "view":
        data = anndata.concat([data, data])[:N_CELLS]
    elif form == "backed":
        data = anndata.read_h5ad("cells.h5ad", backed="r")
    result = umapcli.embed(data, n_epochs=5)
    assert np.array_equal(data.obsm["X_umap"], expected)
    assert result.record["inputs"][0]["data_sha256"] == cli.record()["inputs"][0]["data_sha256"]


def test_the_callers_matrix_is_not_tidied():
    data = annotated(untidy(counts()))
    before = data.X.copy()
    umapcli.embed(data, n_epochs=5)
    assert np.array_equal(data.X.indices, before.indices)
    assert np.array_equal(data.X.data, before.data)


@pytest.mark.parametrize("key", [None, "mine"])
def test_an_object_gets_the_keys_of_the_file(cli, key):
    parts = {"obsm": {"X_pca": normal(N_CELLS, 10)}}
    name = write_cells(normal(N_CELLS, 60), **parts)
    written = anndata.read_h5ad(cli("run", name, "--dims", "2:8", *(["--key", key] if key else []), out="out.h5ad"))
    data = annotated(normal(N_CELLS, 60), **parts)
    umapcli.embed(data, dims="2:8", key=key)
    assert dict(data.uns) == dict(written.uns)
    assert data.uns[key or "neighbors"]["params"]["n_pcs"] == 8
    assert np.array_equal(data.obsm[key or "X_umap"], written.obsm[key or "X_umap"])
    assert set(data.obsp) == set(written.obsp)
    for graph in written.obsp:
        assert (data.obsp[graph] != written.obsp[graph]).nnz == 0


def test_rows_that_are_left_out_get_nan_and_no_edges(cli):
    data = annotated(normal(N_CELLS, 5))
    data.obs["note"] = np.where(TYPES == 0, None, "text")
    data.obs["visits"] = pd.array([None, 1, 2] * (N_CELLS // 3), "Int64")
    types_before = data.obs.dtypes
    umapcli.embed(data, where="visits=1", keep="note", n_epochs=5, output="subset.h5ad")
    subset = anndata.read_h5ad("subset.h5ad")
    is_taken = TYPES == 1
    assert np.array_equal(subset.X, data.X[is_taken])
    assert np.array_equal(data.obsm["X_umap"][is_taken], subset.obsm["X_umap"])
    assert np.isnan(data.obsm["X_umap"][~is_taken]).all()
    assert data.obs.dtypes.equals(types_before)
    for graph in ("connectivities", "distances"):
        assert data.obsp[graph].nnz == subset.obsp[graph].nnz
        assert (data.obsp[graph][is_taken][:, is_taken] != subset.obsp[graph]).nnz == 0
