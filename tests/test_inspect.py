"""`inspect` on a matrix that is too large to read: a sample must tell what all rows would."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from cells import N_CELLS, counts, logged, write_cells
from helpers import normal

from umapcli.commands import inspect


def as_npy(matrix):
    np.save("x.npy", matrix)
    return "x.npy"


def as_npz(matrix):
    if scipy.sparse.issparse(matrix):
        scipy.sparse.save_npz("x.npz", matrix)
    else:
        np.savez_compressed("x.npz", values=matrix)
    return "x.npz"


def as_vectors(matrix):
    pd.DataFrame({"vector": list(matrix)}).to_parquet("x.parquet")
    return "x.parquet"


def as_columns(matrix, names):
    pd.DataFrame(matrix, columns=names).to_parquet("x.parquet")
    return "x.parquet"


def as_cell_ranger(matrix):
    rows = scipy.sparse.csr_array(matrix)
    with h5py.File("x.h5", "w") as file:
        for name in ("data", "indices", "indptr"):
            file[f"genome/{name}"] = getattr(rows, name)
        file["genome/barcodes"] = np.arange(matrix.shape[0]).astype("S")
        file["genome/gene_names"] = np.char.add(b"g", np.arange(matrix.shape[1]).astype("S"))
    return "x.h5"


def droplets():
    is_cell = np.arange(N_CELLS) % 5 == 0
    return scipy.sparse.csr_matrix(counts() * is_cell[:, None])


SAMPLED = {
    "array": lambda: as_npy(normal(500, 8)),
    "archive": lambda: as_npz(counts()),
    "sparse archive": lambda: as_npz(scipy.sparse.csr_array(counts())),
    "vectors": lambda: as_vectors(normal(500, 8)),
    "components": lambda: as_columns(normal(500, 3), ["PC_1", "PC_2", "PC_3"]),
    "dense counts": lambda: write_cells(counts()),
    "sparse counts": lambda: write_cells(scipy.sparse.csr_matrix(counts())),
    "logarithms": lambda: write_cells(scipy.sparse.csr_matrix(logged(counts()))),
    "Cell Ranger": lambda: as_cell_ranger(counts()),
}
READ_WHOLE = {
    "mixed units": lambda: as_columns(normal(500, 3) * [1, 1, 99], ["age", "height", "income"]),
    "by columns": lambda: write_cells(scipy.sparse.csc_matrix(counts())),
    "archive by columns": lambda: as_npz(np.asfortranarray(counts())),
    "droplets": lambda: write_cells(droplets()),
    "gaps": lambda: as_npy(np.where(normal(500, 8) > 1, np.nan, 1)),
}


@pytest.mark.parametrize("kind", SAMPLED | READ_WHOLE)
def test_a_large_matrix_is_foretold_as_a_small_one_is(cli, monkeypatch, kind):
    path = (SAMPLED | READ_WHOLE)[kind]()
    as_small = cli.json("inspect", path)["run"]
    monkeypatch.setattr(inspect, "MAX_VALUES_READ", 0)
    as_large = cli.json("inspect", path)["run"]
    if kind in SAMPLED:
        assert as_large["notes"].pop().startswith("Only 200 rows were read")
    assert as_large == as_small
