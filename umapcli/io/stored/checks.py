"""Whether the parts of a stored artifact have their types, and fit each other. Each fault is a ValueError.

Kernels check no bounds, so every shape and every index is checked here first.
"""

import re
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Graph, Lineage, Neighbors, Rows, Target
from umapcli.errors import DataError, UsageError
from umapcli.io.records import structure
from umapcli.io.sparse import check_indices, checked_indptr
from umapcli.io.stored.values import (
    ANY,
    MAX_INT32,
    check_array,
    check_finite,
    check_integer,
    check_positive,
    check_row_numbers,
    check_type,
    require,
)
from umapcli.numerics import adjacency
from umapcli.numerics.conditioning import Conditioning
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import row_numbers
from umapcli.numerics.pca import Projection
from umapcli.options.commands import DataOptions
from umapcli.options.declaring import is_custom_metric
from umapcli.options.groups import MAX_COMPONENTS, MAX_NEIGHBORS, MAX_SEED, GraphOptions, LayoutOptions, PrepareOptions
from umapcli.options.reading import SelectOptions
from umapcli.options.values import inherit
from umapcli.stages.metrics.fitted import FittedMetric
from umapcli.stages.metrics.table import METRICS
from umapcli.stages.neighbors.cells import Cells
from umapcli.stages.neighbors.join import Join, Sample
from umapcli.stages.neighbors.plan import Candidates, SearchPlan, Shard
from umapcli.stages.neighbors.shortlist import whole_lanes
from umapcli.stages.neighbors.sketch import SKETCH_WIDTH
from umapcli.stages.prepare.recipes import Preparation
from umapcli.stages.transform.basis import Loadings
from umapcli.stages.transform.excess import Profile
from umapcli.stages.transform.model import Model
from umapcli.types import REAL_KINDS, JsonDict, Matrix

DIGEST = re.compile("[0-9a-f]{64}")
# What later stages take from a lineage.
NEEDED_PARAMETERS = (
    "use",
    "metric",
    "n_neighbors",
    "recall",
    "local_connectivity",
    "set_op_mix_ratio",
    "target_weight",
)
NEEDED_DIAGNOSTICS = ("knn_recall", "knn_recall_sample")
PREPARATIONS = ("none", "lognorm", "tfidf", "scale", "arcsinh")
SEARCHES = ("exact", "cells", "pynndescent")
# A weight is at most one, but for rounding.
MAX_WEIGHT = 1.001
# No metric packs more features into one column of its rows.
MAX_FEATURES_PER_COLUMN = 32
# As in --shard I/N.
MAX_SHARDS = 999_999


def check_lineage(lineage: Lineage) -> None:
    check_type(lineage, "lineage", Lineage)
    check_integer(lineage.seed, "seed", lowest=0, highest=MAX_SEED)
    require(all(DIGEST.fullmatch(digest) for digest in (lineage.data_sha256, lineage.digest)), "digest")
    parameters = lineage.parameters
    structure.check_findings(parameters, lineage.diagnostics)
    for name in NEEDED_PARAMETERS:
        require(parameters.get(name) is not None, name)
    require({"target", "target_type"} <= parameters.keys(), "target")
    check_integer(parameters["n_neighbors"], "n_neighbors", lowest=1, highest=MAX_NEIGHBORS)
    structure.check_plain_json(lineage.options)
    structure.check_options(DataOptions, lineage.options)
    try:  # each group checks itself as it is made
        inherit(SelectOptions(), lineage.options)
        inherit(PrepareOptions(), parameters)
        inherit(GraphOptions(), {"target_type": parameters["target_type"]})
        inherit(LayoutOptions(), parameters)
    except UsageError as error:
        raise ValueError(str(error)) from error


def check_graph(graph: Graph) -> None:
    _check_rows(graph.rows)
    n_rows = graph.rows.count
    _check_coarse_structure(graph.coarse, n_rows)
    _check_edges(graph.edges, n_rows)
    _check_neighbors(graph.neighbors, n_rows)
    for name in NEEDED_DIAGNOSTICS:
        require(name in graph.lineage.diagnostics, name)


def check_model(model: Model) -> None:
    check_integer(model.n_features, "n_features", lowest=1)
    check_type(model.names_are_genes, "names_are_genes", bool)
    if model.names is not None:
        check_type(model.names, "names", list)
        require(len(model.names) == model.n_features and all(isinstance(name, str) for name in model.names), "names")
    _check_metric(model.metric)
    _check_preparation(model.preparation, model.n_features, model.metric.n_features)
    _check_points(model.points, model.metric)
    n_rows, width = model.points.shape
    _check_cells(model.cells, n_rows, width)
    require(model.cells.centres is None or not model.metric.is_sparse, "centres")
    check_finite(model.coordinates, "coordinates", np.float32, (n_rows, model.lineage.parameters["n_components"]))
    require(n_rows > 0 and model.coordinates.shape[1] <= MAX_COMPONENTS, "coordinates")
    check_finite(model.spacing, "spacing", np.float32, (n_rows,))
    check_positive(model.far_above, "far_above")
    _check_metric_source(model.lineage, model.metric, model.metric_arguments)
    if model.rows is None:  # format 1
        require(
            all(part is None for part in (model.far_distance, model.neighbors, model.profile, model.loadings)), "rows"
        )
        return
    _check_rows(model.rows)
    require(model.rows.count == n_rows, "rows")
    require(isinstance(model.far_distance, float) and 0 <= model.far_distance < np.inf, "far_distance")
    _check_neighbors(model.neighbors, n_rows)
    require(model.neighbors is not None and model.neighbors.k == model.lineage.parameters["n_neighbors"], "n_neighbors")
    if model.profile is not None:
        check_type(model.profile, "profile", Profile)
        check_finite(model.profile.totals, "totals", np.float64, (model.n_features,))
        check_finite(model.profile.excess, "excess", np.float32, (n_rows,))
        check_positive(model.profile.far_above, "far_above")
    if model.loadings is not None:
        _check_loadings(model.loadings, model.n_features)


def check_plan(plan: SearchPlan) -> None:
    check_type(plan, "plan", SearchPlan)
    check_row_numbers(plan.salts, "salts", MAX_INT32 + 1)
    n_rows = len(plan.salts)
    require(plan.method in SEARCHES, "method")
    check_integer(plan.k, "k", lowest=1, highest=min(n_rows, MAX_NEIGHBORS))
    check_positive(plan.recall, "recall")
    _check_metric(plan.metric)
    _check_preparation(plan.preparation, ANY, plan.metric.n_features)
    _check_coarse_structure(plan.coarse, n_rows)
    _check_join(plan.join, n_rows, plan.k)
    cells = plan.join.cells
    _check_sample(plan.held_out, len(cells.members), plan.k)
    require((cells.centres is not None) == (plan.method == "cells"), "centres")
    if cells.centres is not None:
        _check_points(cells.centres, plan.metric)
    require(np.array_equal(plan.coarse.order[: len(cells.members)], cells.members), "members")


def check_shard(shard: Shard) -> None:
    check_integer(shard.count, "count", lowest=1, highest=MAX_SHARDS)
    check_integer(shard.number, "number", lowest=1, highest=shard.count)
    check_integer(shard.n_rows, "n_rows", lowest=1)
    _check_candidates(shard.candidates, shard.n_rows)
    if shard.points is not None:
        check_array(shard.points, "points", np.float32, (ANY, ANY))
    if shard.number > 1:
        return
    if shard.plan is None or shard.rows is None:
        raise ValueError("the first part lacks its plan or its rows")
    check_plan(shard.plan)
    _check_rows(shard.rows)
    _check_metric_source(shard.lineage, shard.plan.metric, shard.metric_arguments)
    require(len(shard.plan.salts) == shard.rows.count == shard.n_rows, "rows")
    if shard.target is not None:
        check_type(shard.target, "target", Target)
        check_type(shard.target.is_categorical, "target", bool)
        check_array(shard.target.values, "target", np.float64, (shard.n_rows,))
        require(not np.isinf(shard.target.values).any(), "target")


def check_sparse_parts(parts: Csr, shape: Collection[int]) -> None:
    n_rows, n_columns = shape
    check_integer(n_rows, "shape", lowest=0)
    check_integer(n_columns, "shape", lowest=1)
    check_type(parts, "sparse matrix", Csr)
    check_array(parts.indptr, "indptr", np.int64, (n_rows + 1,))
    check_array(parts.indices, "indices", np.int32, (parts.indptr[-1],))
    check_finite(parts.data, "data", np.float32, parts.indices.shape)


def _check_rows(rows: Rows) -> None:
    check_type(rows, "rows", Rows)
    check_integer(rows.count, "count", lowest=1)
    check_type(rows.id_name, "id_name", str)
    rows.id_name.encode()  # refuses text that no output could hold
    check_type(rows.kept, "kept", dict)
    columns = list(rows.kept.values()) if rows.ids is None else [rows.ids, *rows.kept.values()]
    for column in columns:
        import pyarrow as pa

        require(isinstance(column, pa.ChunkedArray) and len(column) == rows.count, "rows")
    if rows.numbers is not None:
        check_array(rows.numbers, "numbers", np.int64, (rows.count,))
        check_indices(rows.numbers, MAX_INT32, "numbers")


def _check_edges(edges: Csr, n_rows: int) -> None:
    check_array(edges.data, "data", np.float32, (ANY,))
    check_row_numbers(edges.indices, "indices", n_rows, len(edges.data))
    _check_offsets(edges.indptr, "indptr", n_rows, len(edges.data))
    is_in_range = 0 < edges.data.min(initial=1) <= edges.data.max(initial=1) <= MAX_WEIGHT
    if not is_in_range or not adjacency.is_symmetric(edges):
        raise ValueError("its weights are not between 0 and 1 and symmetric")


def _check_offsets(offsets: NDArray, name: str, n_groups: int, n_members: int) -> None:
    check_array(offsets, name, np.int64, (n_groups + 1,))
    require(checked_indptr(offsets, n_groups, n_members)[-1] == n_members, name)


def _check_neighbors(neighbors: Neighbors | None, n_rows: int) -> None:
    if not isinstance(neighbors, Neighbors):
        raise ValueError("it has no neighbour lists")
    check_array(neighbors.indices, "knn_indices", np.int32, (n_rows, ANY))
    check_array(neighbors.distances, "knn_distances", np.float32, neighbors.indices.shape)
    check_indices(neighbors.indices, n_rows, "knn_indices", lowest=-1)
    require(1 <= neighbors.k <= MAX_NEIGHBORS, "knn_indices")
    require(neighbors.distances.min(initial=0) >= 0, "knn_distances")


def _check_coarse_structure(coarse: CoarseStructure, n_rows: int) -> None:
    check_type(coarse, "outline", CoarseStructure)
    check_row_numbers(coarse.originals, "originals", n_rows, length=n_rows)
    check_row_numbers(coarse.order, "order", n_rows)
    is_original = coarse.originals == row_numbers(n_rows)
    require(is_original[coarse.originals].all(), "originals")
    require((np.bincount(coarse.order, minlength=n_rows) == is_original).all(), "order")
    if coarse.sketch is not None:
        check_finite(coarse.sketch, "sketch", np.float32, (n_rows, SKETCH_WIDTH))


def _check_cells(cells: Cells, n_rows: int, width: int | None) -> None:
    check_type(cells, "partition", Cells)
    check_row_numbers(cells.members, "members", n_rows)
    require(np.bincount(cells.members).max(initial=0) <= 1, "members")
    n_cells = len(cells.starts) - 1
    _check_offsets(cells.starts, "starts", n_cells, len(cells.members))
    check_integer(cells.n_probes, "n_probes", lowest=1)
    if cells.centres is None:
        require((np.diff(cells.starts) > 0).all(), "starts")  # only k-means leaves a cell empty
    else:
        check_array(cells.centres, "centres", np.float32, (n_cells, width))
        require(cells.n_probes <= n_cells, "n_probes")


def _check_join(join: Join, n_rows: int, k: int) -> None:
    check_type(join, "join", Join)
    cells = join.cells
    _check_cells(cells, n_rows, ANY)
    _check_sample(join.tuning, len(cells.members), k)
    check_type(join.goal, "goal", float)
    check_integer(join.max_passes, "max_passes", lowest=0)
    check_array(join.probes, "probes", np.int32, (0 if cells.centres is None else len(cells.members), ANY))
    if cells.centres is not None:
        width = join.probes.shape[1]
        require(len(cells.members) > 0 and 0 < width == whole_lanes(width), "probes")
        check_indices(join.probes, cells.count, "probes", lowest=-1)
        require(np.array_equal(join.probes[:, 0], row_numbers(cells.count).repeat(cells.groups.sizes)), "probes")


def _check_sample(sample: Sample, n_members: int, k: int) -> None:
    check_type(sample, "sample", Sample)
    check_row_numbers(sample.slots, "sample", n_members)
    check_array(sample.scores, "sample", np.float32, (len(sample.slots), k - 1))
    require(sample.scores.min(initial=0) >= 0, "sample")


def _check_candidates(candidates: Candidates, n_rows: int) -> None:
    check_type(candidates, "candidates", Candidates)
    check_row_numbers(candidates.slots, "slots", n_rows)
    check_array(candidates.rows, "candidates", np.int32, (len(candidates.slots), ANY))
    check_indices(candidates.rows, n_rows, "candidates", lowest=-1)
    check_array(candidates.scores, "scores", np.float32, candidates.rows.shape)
    require(candidates.scores.min(initial=0) >= 0, "scores")


def _check_preparation(preparation: Preparation, n_features: int | None, n_prepared: int) -> None:
    """That it turns rows of `n_features` columns into rows of `n_prepared`. A plan does not know the former."""
    check_type(preparation, "preparation", Preparation)
    require(preparation.method in PREPARATIONS, "method")
    check_positive(preparation.row_total, "row_total")
    check_positive(preparation.cofactor, "cofactor")
    width = n_prepared
    if preparation.projection is not None:
        _check_projection(preparation.projection, ANY, n_prepared)
        width = len(preparation.projection.axes)
    if preparation.columns is None:
        require(n_features in (ANY, width), "n_features")
    else:
        require(preparation.method != "none" or preparation.projection is not None, "columns")
        check_array(preparation.columns, "columns", np.int64, (width,))
        check_indices(preparation.columns, n_features or MAX_INT32, "columns")
    _check_conditioning(preparation.conditioning, width)
    require(preparation.weights is not None or preparation.method not in ("tfidf", "scale"), "weights")
    _check_per_column(preparation.weights, "weights", width)
    _check_per_column(preparation.means, "means", width)


def _check_loadings(loadings: Loadings, n_components: int) -> None:
    check_type(loadings, "loadings", Loadings)
    check_type(loadings.genes, "genes", list)
    require(all(isinstance(name, str) for name in loadings.genes), "genes")
    if loadings.row_total is not None:
        check_positive(loadings.row_total, "row_total")
    check_type(loadings.usual_sum, "usual_sum", float)
    check_finite(loadings.ceilings, "ceilings", np.float32, (len(loadings.genes),))
    _check_projection(loadings.projection, len(loadings.genes), n_components)


def _check_projection(projection: Projection, n_columns: int | None, n_components: int) -> None:
    check_type(projection, "projection", Projection)
    check_finite(projection.axes, "axes", np.float32, (n_columns, n_components))
    check_finite(projection.offset, "offset", np.float32, (n_components,))


def _check_metric(metric: FittedMetric) -> None:
    check_type(metric, "space", FittedMetric)
    check_type(metric.metric, "metric", str)
    require(metric.metric in METRICS or is_custom_metric(metric.metric), "metric")
    check_integer(metric.n_features, "n_features", lowest=1)
    check_type(metric.is_sparse, "is_sparse", bool)
    require(not (metric.is_sparse and metric.definition.needs_dense), "is_sparse")
    check_positive(metric.unit, "unit")
    # A custom metric may have an argument `p` of its own, which means nothing to the search.
    require(isinstance(metric.power, float) and (metric.power > 0 or is_custom_metric(metric.metric)), "power")
    _check_conditioning(metric.conditioning, metric.n_features)
    if metric.is_sparse and metric.weights is not None and hasattr(metric.weights, "indptr"):  # for very wide rows
        require(metric.weights.shape == (1, metric.n_features), "weights")
    else:
        _check_per_column(metric.weights, "weights", metric.n_features)
    if metric.mixing is not None:
        check_finite(metric.mixing, "mixing", np.float64, (metric.n_features, ANY))
        require(not metric.is_sparse, "mixing")


def _check_conditioning(conditioning: Conditioning, width: int) -> None:
    check_type(conditioning, "conditioning", Conditioning)
    check_positive(conditioning.scale, "scale")
    _check_per_column(conditioning.shift, "shift", width)


def _check_per_column(values: NDArray | None, name: str, width: int) -> None:
    if values is not None:
        check_finite(values, name, np.float64, (width,))


def _check_points(points: Matrix, metric: FittedMetric) -> None:
    """That they are laid out as the metric would lay out new rows."""
    if metric.is_sparse:
        require(hasattr(points, "indptr") and points.shape[1] == metric.n_features, "points")
        require(metric.conditioning.shift is None, "shift")
        return
    check_array(points, "points", np.float32, (ANY, ANY))
    width = points.shape[1]
    # The trial row then costs no more than the file does.
    may_fit = len(points) > 0 and metric.n_features <= width * MAX_FEATURES_PER_COLUMN
    require(may_fit or metric.mixing is not None, "points")
    try:
        trial = metric.transform(np.zeros((1, metric.n_features), np.float32))
    except DataError as error:
        raise ValueError("the metric does not fit the rest of the file") from error
    require(trial.shape[1] == width, "points")


def _check_metric_source(lineage: Lineage, metric: FittedMetric, arguments: JsonDict | None) -> None:
    """A custom metric comes with the digest of its code, and with arguments that are numbers."""
    parameters = lineage.parameters
    is_custom = is_custom_metric(parameters["metric"])
    require(is_custom == is_custom_metric(metric.metric), "metric")
    require("metric_source_sha256" in parameters if is_custom else parameters["metric"] in METRICS, "metric")
    check_type(arguments, "metric_arguments", dict)
    for name, value in (arguments or {}).items():
        require(np.array(value).dtype.kind in REAL_KINDS, name)
