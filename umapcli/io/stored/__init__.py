"""Our own graphs, models, plans and parts. Kernels check no bounds, so every index in them is checked here first."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Graph, Neighbors, Rows
from umapcli.errors import InputError
from umapcli.io.formats import translating
from umapcli.io.sparse import check_indices, checked_indptr
from umapcli.io.stored import archive
from umapcli.numerics import adjacency
from umapcli.numerics.csr import narrowest
from umapcli.numerics.grouping import row_numbers
from umapcli.options.groups import MAX_COMPONENTS, MAX_NEIGHBORS
from umapcli.stages.neighbors.cells import Cells
from umapcli.stages.neighbors.plan import SearchPlan, Shard, SharedPlan
from umapcli.stages.neighbors.sketch import SKETCH_WIDTH
from umapcli.stages.transform.model import Model

MAKERS = {
    "Graph": ("graph", "`umapcli graph` or `umapcli merge`"),
    "Model": ("model", "`umapcli run --model`"),
    "Part": ("part of a graph", "`umapcli graph --shard`"),
    "SharedPlan": ("plan", "`umapcli plan`"),
}


def write_graph(path: Path, graph: Graph) -> None:
    n = graph.rows.count
    for_scipy = {"format": np.array(b"csr"), "shape": np.array([n, n]), "_is_array": np.array(True)}
    archive.write(path, graph, for_scipy | {"indptr": narrowest(graph.edges.indptr)})


def read_graph(path: Path) -> Graph:
    graph = _read(path, "Graph")
    with translating(path):
        n, edges = _check_rows(graph.rows), graph.edges
        edges = edges._replace(indptr=checked_indptr(edges.indptr, n, len(edges.data)))
        _check_array(edges.data, "data", np.float32, edges.indptr[-1])
        check_indices(edges.indices, n)
        edges = edges._replace(indices=edges.indices.astype(np.int32, copy=False))
        _check_array(edges.indices, "indices", np.int32, len(edges.data))
        if not 0 < edges.data.min(initial=1) <= edges.data.max(initial=1) < np.inf or not adjacency.is_symmetric(edges):
            raise ValueError("its weights are not positive and symmetric")
        _check_outline(graph.coarse, n)
        _check_neighbors(graph.neighbors, n, n)
    return replace(graph, edges=edges)


def read_model(path: Path) -> Model:
    model = _read(path, "Model")
    with translating(path):
        n, width = model.points.shape
        if isinstance(model.points, np.ndarray):
            _check_array(model.points, "points", np.float32, n, None)
        _check_array(model.coordinates, "coordinates", np.float32, n, None)
        _check_array(model.spacing, "spacing", np.float32, n)
        _check_partition(model.cells, n, width)
        _require(
            np.isfinite(model.coordinates).all() and 1 <= model.coordinates.shape[1] <= MAX_COMPONENTS, "coordinates"
        )
        _require(1 <= model.lineage.parameters["n_neighbors"] <= MAX_NEIGHBORS, "n_neighbors")
        trial = model.metric.transform(model.preparation.apply(np.zeros((1, model.n_features), np.float32)))
        _require(trial.shape[1] == width and type(trial) is type(model.points), "points")
    return model


def read_plan(path: Path) -> SharedPlan:
    shared = _read(path, "SharedPlan")
    with translating(path):
        _check_plan(shared.plan)
    return shared


def read_shard(path: Path) -> Shard:
    part = _read(path, "Part")
    with translating(path):
        _check_array(part.searched, "searched", np.int32, None)
        _check_neighbors(part.neighbors, len(part.searched), part.n_rows)
        if part.number == 1:
            _require(_check_plan(part.plan) == _check_rows(part.rows) == part.n_rows, "rows")
            _require(part.target is None or part.target.values.shape == (part.n_rows,), "target")
    return part


def _read(path: Path, kind: str) -> Any:
    if (found := archive.kind_of(path)) != kind:
        fact = f"holds a {MAKERS[found][0]}, not" if found in MAKERS else "is not"
        raise InputError(f"{path}: {fact} a {MAKERS[kind][0]} of umapcli's. Make one with {MAKERS[kind][1]}.")
    return archive.read(path)


def _require(condition: Any, name: str) -> None:
    if not condition:
        raise ValueError(f"{name} does not fit the rest of the file")


def _check_array(array: NDArray, name: str, dtype: Any, *shape: int | None) -> None:
    fits = array.ndim == len(shape) and all(
        size in (None, found) for size, found in zip(shape, array.shape, strict=False)
    )
    _require(fits and array.dtype == dtype, name)


def _check_rows(rows: Rows) -> int:
    columns = [rows.ids, rows.numbers, *rows.kept.values()]
    _require(rows.count > 0 and all(column is None or len(column) == rows.count for column in columns), "rows")
    return rows.count


def _check_outline(coarse: CoarseStructure, n: int) -> None:
    _check_array(coarse.originals, "originals", np.int32, n)
    _check_array(coarse.order, "order", np.int32, None)
    check_indices(coarse.originals, n, "originals")
    check_indices(coarse.order, n, "order")
    is_original = coarse.originals == row_numbers(n)
    _require(
        is_original[coarse.originals].all() and (np.bincount(coarse.order, minlength=n) == is_original).all(), "order"
    )
    if coarse.sketch is not None:
        _check_array(coarse.sketch, "sketch", np.float32, n, SKETCH_WIDTH)
        _require(np.isfinite(coarse.sketch).all(), "sketch")


def _check_neighbors(neighbors: Neighbors, count: int, n: int) -> None:
    _check_array(neighbors.indices, "knn_indices", np.int32, count, None)
    _check_array(neighbors.distances, "knn_distances", np.float32, *neighbors.indices.shape)
    check_indices(neighbors.indices, n, "knn_indices", lowest=-1)
    _require(
        1 <= neighbors.indices.shape[1] <= MAX_NEIGHBORS and neighbors.distances.min(initial=0) >= 0, "knn_distances"
    )


def _check_partition(partition: Cells, n: int, width: int | None) -> None:
    _check_array(partition.members, "members", np.int32, None)
    _check_array(partition.starts, "starts", np.int64, None)
    checked_indptr(partition.starts, len(partition.starts) - 1, len(partition.members))
    check_indices(partition.members, n, "members")
    if partition.centres is not None:
        _check_array(partition.centres, "centres", np.float32, len(partition.starts) - 1, width)
        _require(1 <= partition.n_probes <= len(partition.centres), "n_probes")


def _check_plan(plan: SearchPlan) -> int:
    n = len(plan.salts)
    _check_array(plan.salts, "salts", np.int32, n)
    _check_array(plan.sample_distances, "sample", np.float32, len(plan.sample), plan.k - 1)
    check_indices(plan.salts, 2**31, "salts")
    check_indices(plan.sample, n, "sample")
    _check_outline(plan.coarse, n)
    _check_partition(plan.cells, n, None)
    _require(1 <= plan.k <= MAX_NEIGHBORS, "k")
    return n
