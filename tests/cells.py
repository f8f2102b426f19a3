"""Made-up cells of three types, for the tests of single-cell data."""

import anndata
import numpy as np
import pandas as pd

QUICK = ("--n-epochs", 5)
N_CELLS = 300
TYPES = np.arange(N_CELLS) % 3
CELL_NAMES = [f"c{number}" for number in range(N_CELLS)]


def counts(n_genes=400):
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, 1, n_genes) * np.exp(0.7 * rng.normal(size=(3, n_genes)))
    return rng.poisson(rates[TYPES] * rng.uniform(0.3, 3, (N_CELLS, 1))).astype(np.float32)


def logged(matrix):
    return np.log1p(1e4 * matrix / matrix.sum(axis=1, keepdims=True))


def words(count):
    """Names that are no numbered family."""
    return ["g" + "".join(chr(ord("a") + int(digit)) for digit in str(number)) for number in range(count)]


def annotated(matrix=None, **parts):
    obs = pd.DataFrame({"type": pd.Categorical(np.array(list("abc"))[TYPES]), "depth": np.arange(N_CELLS) / 2})
    return anndata.AnnData(matrix, obs.set_axis(CELL_NAMES), **parts)


def write_cells(matrix=None, name="cells.h5ad", **parts):
    data = annotated(matrix, **parts)
    if name.endswith(".zarr"):
        data.write_zarr(name)
    else:
        data.write_h5ad(name)
    return name


def recipe_of(cli, *arguments):
    """The matrix, the preprocessing and the number of components that `run` records."""
    cli.embed(*arguments, *QUICK)
    parameters = cli.record()["parameters"]
    return parameters["use"], parameters["preprocess"], parameters["pca"]
