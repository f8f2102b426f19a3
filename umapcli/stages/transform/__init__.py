"""Fitting a model to a finished layout, and placing new rows with it. No row's position depends on another's."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Coordinates, Features, Graph, Lineage
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import evenly_spaced
from umapcli.options.groups import LayoutOptions
from umapcli.options.values import inherit
from umapcli.report import Report, counted, listed
from umapcli.stages import neighbors, stage_rng
from umapcli.stages.graph.calibration import memberships
from umapcli.stages.layout import curve, strays
from umapcli.stages.layout.descent import Problem, descend
from umapcli.stages.layout.schedule import Schedule
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.neighbors import IndexedRows, cells, duplicates
from umapcli.stages.neighbors import finder as search
from umapcli.stages.prepare import holds_counts
from umapcli.stages.transform.model import Model
from umapcli.stages.transform.novelty import MAX_NOVELTY, mean_finite, novelty

# New rows start beside their neighbours, so they need only the cool end of the schedule.
N_STEPS, FROM_PROGRESS = 64, 0.7
# A new row is flagged if it is more novel than this share of the training rows.
FAR_QUANTILE, FAR_SAMPLE = 0.99, 100_000
MIN_FAR_NOVELTY = 1.1
MAX_MISSING_GENE_SHARE = 0.5


class Placed(NamedTuple):
    positions: NDArray[np.float32]
    novelty: NDArray[np.float32]
    is_far: NDArray[np.bool_]


def fit_model(
    features: Features,
    indexed: IndexedRows,
    graph: Graph,
    coordinates: Coordinates,
    metric: MetricSpec,
    lineage: Lineage,
) -> Model:
    assert graph.neighbors is not None
    plan, lists = indexed.plan, graph.neighbors
    spacing = mean_finite(lists.distances[:, 1:])
    some = plan.cells.members[evenly_spaced(len(plan.cells.members), FAR_SAMPLE)]
    own = np.sort(novelty(lists.indices[some, 1:], lists.distances[some, 1:], spacing))
    own = own[own < MAX_NOVELTY]
    return Model(
        features.names,
        features.matrix.shape[1],
        features.kind == "expression",
        plan.preparation,
        plan.metric,
        indexed.points.rows,
        neighbors.for_new_rows(indexed, lineage.parameters["recall"], lineage.seed),
        coordinates.values,
        spacing,
        max(float(own[int(len(own) * FAR_QUANTILE)]) if len(own) else 0, MIN_FAR_NOVELTY),
        metric.plain_arguments if metric.function else {},
        lineage,
    )


def place(features: Features, model: Model, metric: MetricSpec, seed: int, report: Report) -> Placed:
    points, parameters = model.metric.points(model.points, metric.function), model.lineage.parameters
    with report.stage("index"):
        index = cells.build_index(points, model.cells)
    options, n = inherit(LayoutOptions(), parameters), features.rows.count
    if model.preparation.method == "lognorm" and not holds_counts(features):
        report.warn(
            "The model normalises raw counts, but these values are not whole. If they are normalised, pass --use."
        )
    anchors, arrange = model.coordinates / np.float32(options.spread), _column_arranger(features, model, report)
    aside = strays.beside(anchors, np.array([0.5]))[0] * np.float32(options.spread)
    placed = Placed(np.empty((n, anchors.shape[1]), np.float32), np.empty(n, np.float32), np.empty(n, bool))
    k = max(parameters["n_neighbors"], 2)

    def visit(batch: slice) -> None:
        queries = model.metric.transform(model.preparation.apply(arrange(features.matrix[batch])))
        prints = duplicates.fingerprints(points._replace(rows=queries))
        candidates = index.shortlist(queries, prints.salts, k + search.SPARE_CANDIDATES).rows()
        found, scores = search.best_of(points, queries, prints.salts, candidates, k - 1)
        distances = model.metric.distances(scores)
        distances[prints.is_zero & model.metric.definition.zero_is_void] = np.inf
        settled = _settle(found, distances, prints.salts, anchors, parameters, seed) * np.float32(options.spread)
        is_known = _equals_nearest(points.rows, queries, found[:, 0]) & np.isfinite(distances[:, 0])
        settled[is_known], settled[np.isinf(distances[:, 0])] = model.coordinates[found[is_known, 0]], aside
        placed.positions[batch] = settled
        placed.novelty[batch] = np.where(is_known, 0, novelty(found, distances, model.spacing))
        storage.release_passed(features.matrix, batch)
        report.advance(len(found) / n)

    with report.stage("transform"):
        cells.in_batches(visit, n, max(points.words_per_row, features.matrix.size // n))
    placed.is_far[:] = placed.novelty > model.far_above
    n_far = int(placed.is_far.sum())
    report.diagnostics |= {"n_far_rows": n_far, "far_above": model.far_above}
    if n_far:
        report.note(f"Far from the training data, so placed with little to go on: {counted(n_far, 'row')} of {n:,}.")
    return placed


def _settle(
    found: NDArray, distances: NDArray, salts: NDArray, anchors: NDArray, parameters: dict[str, Any], seed: int
) -> NDArray:
    """Start at the neighbour that the others lie closest to, since their mean may fall between two groups."""
    options, (n, width) = inherit(LayoutOptions(), parameters), found.shape
    weights = memberships(np.pad(distances, [(0, 0), (1, 0)]), parameters["local_connectivity"])[:, 1:]
    found = np.maximum(found, 0)
    near, costs = anchors[found], np.zeros(found.shape, np.float32)
    for other in range(min(width, 16)):
        costs += weights[:, other, None] * np.sqrt(
            sum(np.square(axis - axis[:, other, None]) for axis in np.moveaxis(near, 2, 0))
        )
    start = near[np.arange(n), np.where(weights > 0, costs, np.inf).argmin(axis=1)]
    edges = Csr(np.arange(n + 1) * width, found.ravel(), weights.ravel())
    problem = Problem(
        edges,
        np.cumsum(weights, axis=1)[:, -1].copy(),
        salts,
        curve.unit_curve(options.min_dist, options.spread),
        anchors,
    )
    schedule = Schedule().scaled(
        options.learning_rate, options.repulsion_strength, options.negative_sample_rate, len(anchors)
    )
    progress = FROM_PROGRESS + (1 - FROM_PROGRESS) * np.arange(N_STEPS) / N_STEPS
    return descend(start, problem, schedule.at(progress), stage_rng(seed, "transform"))


def _equals_nearest(rows: Any, queries: Any, nearest: NDArray[np.int32]) -> NDArray[np.bool_]:
    theirs = rows[np.maximum(nearest, 0)]
    if isinstance(rows, np.ndarray):  # packed bits may read as NaN
        return ((theirs == queries) | (theirs.view(np.int32) == queries.view(np.int32))).all(axis=1)
    return (theirs != queries).sum(axis=1) == 0


def _column_arranger(features: Features, model: Model, report: Report) -> Any:
    """A function that gives a block of new rows the model's columns: by name if both sides have names."""
    width = features.matrix.shape[1]
    if model.names is None or features.names is None or features.names == model.names:
        if width != model.n_features:
            raise DataError(
                f"has {counted(width, 'column')}, but the model was fitted on {model.n_features:,}. "
                "Select the same features."
            )
        return lambda block: block
    places = {name: at for at, name in enumerate(features.names)}
    missing = [name for name in model.names if name not in places]
    if len(places) < width or len({*model.names}) < len(model.names):
        raise DataError("some feature names repeat, so they cannot be matched with the model's. Make them unique.")
    if missing and (not model.names_are_genes or len(missing) > MAX_MISSING_GENE_SHARE * len(model.names)):
        raise DataError(
            f"lacks {len(missing):,} of the model's {len(model.names):,} features: {listed(missing, 4)}. "
            "Check that they are named alike."
        )
    if missing:
        report.warn(f"Counting {counted(len(missing), 'missing gene')} as zero: {listed(missing)}.")
        report.diagnostics["missing_features"] = missing
    sources, is_present = (
        np.array([places.get(name, 0) for name in model.names]),
        np.array([name in places for name in model.names]),
    )

    def arrange(block: Any) -> Any:
        if isinstance(block, np.ndarray):
            return np.ascontiguousarray(block[:, sources] * is_present)
        block = block[:, sources]
        block.data *= is_present[block.indices]
        block.eliminate_zeros()
        block.sort_indices()
        return block

    return arrange
