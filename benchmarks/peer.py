"""One whole run of another tool: python peer.py TOOL INPUT OUTPUT.npy '{"metric": "cosine", ...}'

Besides UMAP's own parameters, the JSON may hold `target`, `new` (rows to transform), `lists` (where to save
the neighbours), `grid` or `files`.
"""

import json
import sys
import warnings

import numpy as np


def load(path):
    """With the format's own library."""
    if path.endswith(".npy"):
        return np.load(path)
    if path.endswith(".npz"):
        import scipy.sparse

        return scipy.sparse.load_npz(path)
    if path.endswith(".h5ad"):
        import anndata

        data = anndata.read_h5ad(path)
        return data.obsm.get("X_pca", data.X)
    import pyarrow.csv
    import pyarrow.feather
    import pyarrow.parquet

    readers = {
        "csv": pyarrow.csv.read_csv,
        "feather": pyarrow.feather.read_table,
        "parquet": pyarrow.parquet.read_table,
    }
    table = readers[path.rpartition(".")[2]](path)
    if "vector" in table.column_names:
        return table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return np.column_stack(table.columns)


def manifolds(matrix, random_state, metric="euclidean", **parameters):
    import manifolds_rs

    sized = {"n_epochs": 500} if len(matrix) <= 10_000 else {"n_epochs": 200, "ann": "nndescent"}
    return manifolds_rs.UMAP(min_dist=0.1, metric=metric, seed=random_state, **sized, **parameters).fit_transform(
        matrix
    )


def umap_learn(matrix, is_fast, target=None, new=None, lists=None, **parameters):
    import umap

    if parameters.get("metric") == "custom":
        import numba
        from custom_metric import weighted

        parameters["metric"] = numba.njit(weighted)
    model = umap.UMAP(compatibility_layout=not is_fast, **parameters)
    matrix = matrix.toarray() if hasattr(matrix, "toarray") else matrix  # its dense search is the faster
    layout = model.fit_transform(matrix, None if target is None else np.load(target))
    if lists:
        np.save(lists, model._knn_indices)
    return layout if new is None else np.vstack([layout, model.transform(np.load(new))])


def scanpy(path):
    """scanpy's preprocessing, then umap-learn fast, which is quicker than scanpy's own neighbours and layout."""
    import scanpy
    from inputs import scanpy_recipe

    data = scanpy.read_h5ad(path)
    scanpy_recipe(data)
    return umap_learn(data.obsm["X_pca"], True, random_state=1)


def main(tool, source, output, text):
    warnings.simplefilter("ignore")
    parameters = json.loads(text)
    if tool == "scanpy":
        np.save(output, scanpy(source))
        return
    grid = parameters.pop("grid", [{}])
    for path in parameters.pop("files", [source]):
        matrix = load(path)
        for setting in grid:
            chosen = parameters | setting
            np.save(
                output,
                manifolds(matrix, **chosen) if tool == "manifolds" else umap_learn(matrix, tool == "fast", **chosen),
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
