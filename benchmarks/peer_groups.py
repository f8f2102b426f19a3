"""One whole run of the peers that integrate and cluster: python peer_groups.py TOOL FILE...

Its last line is JSON, with the seconds of the calls that matter.
"""

import json
import random
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np


def leiden(path):
    """Two iterations, as scanpy recommends. Loading the graph is not timed."""
    import igraph
    import scipy.sparse

    edges = scipy.sparse.triu(scipy.sparse.load_npz(path)).tocoo()
    graph = igraph.Graph(edges.shape[0], np.column_stack([edges.row, edges.col]))
    weights = edges.data.tolist()
    random.seed(0)
    began = time.perf_counter()
    found = graph.community_leiden("modularity", weights=weights, n_iterations=2)
    return {"seconds": time.perf_counter() - began, "modularity": graph.modularity(found.membership, weights)}


def harmonised(rows, batches):
    import harmonypy

    return np.asarray(harmonypy.run_harmony(rows, {"batch": np.asarray(batches, str)}, "batch", verbose=False).Z_corr)


def harmony(rows, batches, output):
    import harmonypy  # noqa: F401  (so that it is not timed)

    began = time.perf_counter()
    corrected = harmonised(np.load(rows), np.load(batches))
    seconds = time.perf_counter() - began
    np.save(output, corrected)
    return {"seconds": seconds}


def samples_to_groups(output, *paths, is_fast):
    """scanpy's recipe. If `is_fast`, it takes PCA by covariance and umap-learn fast, which are much quicker."""
    import anndata
    import scanpy

    seconds = {}

    def step(name, function, *arguments, **options):
        began = time.perf_counter()
        result = function(*arguments, **options)
        seconds[name] = round(seconds.get(name, 0) + time.perf_counter() - began, 1)
        return result

    parts = {Path(path).stem: step("read", anndata.read_h5ad, path) for path in paths}
    cells = step("read", anndata.concat, parts, label="sample", index_unique="_")
    del parts
    cells.var["mito"] = cells.var_names.str.startswith("MT-")
    step("filter", scanpy.pp.calculate_qc_metrics, cells, qc_vars=["mito"], percent_top=None, log1p=False, inplace=True)
    cells = step("filter", cells[cells.obs["pct_counts_mito"] < 10].copy)
    step("prepare", scanpy.pp.normalize_total, cells)
    step("prepare", scanpy.pp.log1p, cells)
    step("prepare", scanpy.pp.highly_variable_genes, cells, n_top_genes=2000, batch_key="sample")
    step("pca", scanpy.pp.pca, cells, 50, svd_solver="covariance_eigh" if is_fast else None)
    cells.obsm["X_pca_harmony"] = step("harmony", harmonised, cells.obsm["X_pca"], cells.obs["sample"])
    if is_fast:
        import umap

        model = umap.UMAP(compatibility_layout=False, random_state=1)
        cells.obsm["X_umap"] = step("umap", model.fit_transform, cells.obsm["X_pca_harmony"])
        cells.obsp["connectivities"] = model.graph_.tocsr()
    else:
        step("neighbors", scanpy.pp.neighbors, cells, use_rep="X_pca_harmony")
        step("umap", scanpy.tl.umap, cells)
    step("leiden", scanpy.tl.leiden, cells, flavor="igraph", n_iterations=2, obsp="connectivities")
    step("markers", scanpy.tl.rank_genes_groups, cells, "leiden", n_genes=20)
    step("write", cells.write_h5ad, output)
    figure = step("plot", scanpy.pl.umap, cells, color="leiden", return_fig=True)
    step("plot", figure.savefig, Path(output).with_suffix(".png"))
    return seconds


TOOLS = {
    "leiden": leiden,
    "harmony": harmony,
    "scanpy": partial(samples_to_groups, is_fast=False),
    "scanpy-fast": partial(samples_to_groups, is_fast=True),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(TOOLS[sys.argv[1]](*sys.argv[2:])))
