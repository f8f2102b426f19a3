"""The 15 nearest rows to each, itself included, by another tool: python peer_search.py TOOL INPUT METRIC OUTPUT.npy

pynndescent and rinnd have the settings that umap-learn's fast pipeline gives them.
"""

import sys
import warnings

import numpy as np

K = 15
DESCENT = {"n_neighbors": K, "n_trees": 8, "max_candidates": 22, "random_state": 1}


def with_pynndescent(matrix, metric):
    from pynndescent import NNDescent

    arguments = {"p": 3} if metric == "minkowski" else {}
    name = metric.replace("jensenshannon", "jensen_shannon")
    return NNDescent(matrix, metric=name, metric_kwds=arguments, n_jobs=-1, **DESCENT).neighbor_graph[0]


def with_rinnd(matrix, metric):
    from rinnd import RINND

    return RINND(matrix, metric=metric, graph_only=True, **DESCENT).neighbor_graph[0]


def with_deglib(matrix, metric):
    """It builds a graph for searching, so each row is then looked up in it."""
    import deglib

    if metric == "cosine":
        matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-30)
    graph = deglib.build_from_data(matrix, edges_per_vertex=16, extend_eps=0, seed=1)
    return graph.explore(
        np.arange(len(matrix), dtype=np.uint32), k=K, eps=0, threads=0, max_distance_computation_count=500
    )[0]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tool, source, metric, output = sys.argv[1:]
    searches = {"pynndescent": with_pynndescent, "rinnd": with_rinnd, "deglib": with_deglib}
    np.save(output, np.asarray(searches[tool](np.load(source), metric), np.int32))
